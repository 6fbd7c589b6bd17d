"""POST bodies, and GraphQL."""

import pytest

from patternops_core.definition.printer import to_yaml
from tests.support.api import Reply, connect, rows, stored_ids

ISSUES = "read: {records: data.issues.nodes}, body: {query: 'query($next: String) { issues(after: $next) }'}"


def test_a_body_keeps_its_types_and_takes_the_page_and_the_cursor(project, api):
    body = (
        "body: {size: 2, code: '007', text: '2', on: true, off: null, of: [$year, $$year], since: [{at: 0}]}"
    )
    incremental = "incremental: {cursor: id, parameter: since.0.at}"
    style = "pagination: {type: cursor, parameter: page.after, next: next, query: {v: 1}}"
    header = "parameters: {year: {type: integer, default: 2026}}"
    connect(project, api.url, style, f"{body}, {incremental}, read: {{records: items}}", header=header)
    project.write("p.yaml", to_yaml(project.plan().definition))
    moved = Reply(status=302, headers={"Location": "/v2/orders"})
    api.replies({"items": rows(5), "next": 12345678901234567890}, moved, {"items": rows(6)}, {"items": []})

    assert stored_ids(project) == stored_ids(project) == [5, 6]

    sent = {"size": 2, "code": "007", "text": "2", "on": True, "off": None, "of": [2026, "$year"]}
    first, second = sent | {"since": [{"at": 0}]}, {"page": {"after": 12345678901234567890}}
    assert [each.json for each in api.requests] == [
        first,
        *[first | second] * 2,
        sent | {"since": [{"at": 5}]},
    ]
    assert {(each.method, each.headers["Content-Type"]) for each in api.requests} == {
        ("POST", "application/json")
    }
    assert api.targets[0] == "/v1/orders?v=1"


def test_a_page_number_can_stay_in_the_address(project, api):
    connect(project, api.url, "pagination: {type: page, start: 1, parameter: '?p'}", "body: {}")
    api.pages(rows(1), [])

    assert stored_ids(project) == [1]
    assert [(each.target, each.json) for each in api.requests] == [
        (f"/v1/orders?p={n}", {}) for n in (1, 2, 1)
    ]


def test_the_window_can_be_sent_in_the_apis_own_format(project, api):
    dates = "query: {q: 'on:{window_start:%Y-%m-%d} {a:b}'}, body: {until: '{window_end:%s}'}"
    connect(project, api.url, acquire=dates, header="schedule: {window: day, timezone: Europe/Berlin}")
    api.replies(rows(1))

    project.complete(window="2026-03-01")

    assert project.plan().stages["s"].per_window
    assert (api.requests[0].query, api.requests[0].json) == (
        {"q": "on:2026-03-01 {a:b}"},
        {"until": "1772406000"},
    )


def issues(**beside):
    return {"data": {"issues": {"nodes": rows(1), **beside}}}


LAST = {"pageInfo": {"hasNextPage": False, "endCursor": "a"}}
FAULT = {"message": "marked", "extensions": {"code": "FORBIDDEN"}, "locations": [{"line": 1, "column": 24}]}


@pytest.mark.parametrize(
    ("reply", "kind", "message"),
    [
        (
            issues(**LAST) | {"errors": [FAULT]},
            "terminal",
            "`errors` (FORBIDDEN at line 1, column 24 of the query)",
        ),
        ({"data": None, "errors": [{"message": "marked"}]}, "terminal", "reports a failure in `errors`"),
        ({"errors": [{"type": "RATE_LIMITED"}]}, "transient", "tells of a rate limit"),
        (issues(), "terminal", "select `pageInfo { hasNextPage endCursor }` beside `nodes`"),
        (issues(totalCount=2, **LAST), "terminal", "after 1 of 2 records"),
    ],
)
def test_a_graphql_answer_that_is_not_whole_stores_nothing(project, api, reply, kind, message):
    connect(project, api.url, acquire=ISSUES)
    api.replies(reply)

    result = project.run().stages["s"]

    assert (result.status, result.error_kind) == ("failed", kind)
    assert (message in result.error, "marked" in result.error) == (True, False)


def test_a_query_that_takes_no_cursor_cannot_stop_at_its_first_page(project, api):
    connect(project, api.url, acquire="read: {records: data.issues.nodes}, body: {query: '{ issues }'}")
    api.replies(issues(pageInfo={"hasNextPage": True, "endCursor": "a"}))

    assert "pass `after: $cursor` in the query" in project.error()


@pytest.mark.parametrize("selection", ["query: {shop: $shop}", "body: {a: [$shop]}", "where: $shop <> ''"])
def test_a_cursor_belongs_to_the_values_of_the_parameters_that_select_its_rows(
    project, api, monkeypatch, selection
):
    acquire = f"{selection}, incremental: {{cursor: id}}"
    connect(project, api.url, acquire=acquire, header="parameters: {shop: text, other: text}")
    api.answer = lambda request: [{"id": len(api.requests)}]
    with monkeypatch.context() as earlier:  # The first release recorded no values.
        earlier.setattr("patternops_core.runtime.migrating._selecting_names", lambda acquire: [])
        project.complete(shop="a", other="x")
    project.complete(shop="a", other="x")
    project.complete(shop="a", other="y")

    assert "the parameter `shop` has another value" in project.error(shop="b", other="y")
    assert project.column("select id from p.s order by id") == [1, 2, 3]
