"""`per`: a request for each row of a parent."""

import logging
import threading

import pytest

from tests.support.api import Reply, rows, write_profile
from tests.support.project import hashed

ONCE = "policy: {retry: {max: 0}}"
CHANGES = "incremental: {changes: orders}"


def family(project, api, options="", parent="", acquire="", stage="", name="orders/{id}/items"):
    write_profile(project, api.url, options)
    project.pipeline(
        f"""
        orders: {{acquire: {{object: orders.csv}}, {parent}}}
        s: {{acquire: {{from: api, object: "{name}", per: orders, {acquire}}}, {stage}}}
        """,
        header=ONCE,
    )


def serve(api, items):
    api.answer = lambda request: items.get(request.path.split("/")[2], Reply(status=404))


def asked(project, api, **arguments):
    api.requests.clear()
    project.complete(**arguments)
    return sorted(request.path.split("/")[2] for request in api.requests)


@pytest.mark.parametrize(
    ("parent", "write"),
    [
        ("", "append"),
        ("write: {mode: merge, key: id, missing: delete}", "{mode: merge, key: [parent_id, id]}"),
    ],
)
def test_only_changed_parents_are_fetched_and_the_children_follow(project, api, parent, write):
    stage = f"columns: {{id: {{type: integer, min: 0}}, parent_state: text}}, write: {write}"
    family(project, api, parent=parent, acquire=CHANGES, stage=stage)
    serve(api, items := {"1": rows(10, 11), "2": rows(20, -1, 21), "3": rows(30), "4": rows(40), "5": []})
    project.write("orders.csv", "id,state\n1,open\n2,open\n3,open\n4,open\n5,open\n,open\n")
    assert asked(project, api) == ["1", "2", "3", "4", "5"]
    assert asked(project, api) == []
    assert project.column("select id from p.s__quarantine") == ["-1"]

    project.write("orders.csv", "id,state\n1,open\n2,paid\n4,void\n5,open\n6,open\n")
    items |= {"2": rows(21, 22), "4": [], "6": rows(60)}

    assert asked(project, api) == ["2", "4", "6"]
    assert project.rows("select id, parent_id, parent_state from p.s order by id") == [
        (10, 1, "open"),
        (11, 1, "open"),
        (21, 2, "paid"),
        (22, 2, "paid"),
        (60, 6, "open"),
    ]
    assert project.column("select id from p.s__quarantine") == []

    # Another request has other children, of unchanged parents too.
    family(project, api, parent=parent, acquire=f"{CHANGES}, query: {{only: new}}", stage=stage)
    items |= {"1": rows(11)}
    assert asked(project, api) == ["1", "2", "4", "5", "6"]
    assert project.column("select id from p.s order by id") == [11, 21, 22, 60]


def test_a_child_of_two_parents_outlives_one_of_them(project, api):
    family(project, api, acquire=CHANGES, stage="write: {mode: merge, key: [parent_id, id]}")
    serve(api, {"a": rows(7), "b": rows(7)})

    for parents in ("a", "a\nb", "a"):
        project.write("orders.csv", f"id\n{parents}\n")
        project.complete()

    assert project.rows("select id, parent_id from p.s") == [(7, "a")]


def test_children_can_be_kept_and_a_parent_that_has_gone_can_be_passed_over(project, api):
    keep = {"acquire": CHANGES, "stage": "write: {mode: merge, key: id, missing: keep}"}
    family(project, api, **keep)
    serve(api, {"1": rows(10), "2": rows(20)})
    project.write("orders.csv", "id\n1\n")
    project.complete()
    project.write("orders.csv", "id\n2\n77\n")

    error = project.error()
    assert "`orders/{id}/items` (parent 2 of 2, by `id`) answered 404" in error
    assert ("`empty_on: [404]`" in error, "77" in error) == (True, False)

    family(project, api, "endpoints: {'orders/{id}/items': {empty_on: [404]}}", **keep)
    (warning,) = project.complete()["s"].warnings
    assert "(parent 2 of 2, by `id`) answered with a status in `empty_on`" in warning
    assert project.column("select id from p.s order by id") == [10, 20]


@pytest.mark.parametrize("name", ["orders/{id}/items", "orders/{id}/items.jsonl"])
def test_neither_a_rate_limit_nor_lost_access_is_taken_for_no_children(project, api, slept, name):
    options = "checkpoint_every: 0, endpoints: {'orders/*': {empty_on: [403, %s]}}"
    family(project, api, options % 429, acquire=CHANGES, name=name)
    assert "429 says that the request was not answered" in project.problems()[0]
    family(project, api, options % 404, acquire=CHANGES, name=name)
    child = b'{"id": 1}' if name.endswith("jsonl") else rows(1)
    serve(api, {"1": child, "2": child})
    project.write("orders.csv", "id,state\n1,open\n2,open\n")
    project.complete()
    project.write("orders.csv", "id,state\n1,paid\n2,paid\n")

    serve(api, {"1": Reply({"message": "API rate limit exceeded"}, 403), "2": child})
    assert "tells of a rate limit" in project.error()
    serve(api, {})
    assert "all 2 parents answered with a status in `empty_on`" in project.error()
    serve(api, {"1": child, "2": child})

    assert asked(project, api) == ["1", "2"]
    assert project.column("select count(*) from p.s") == [2]


EMPTY_ON = "concurrent_requests: 1, endpoints: {'orders/*': {empty_on: [404]}}"


def write_parents(project, **states):
    project.write("orders.csv", "id,state\n" + "".join(f"{key},{each}\n" for key, each in states.items()))


@pytest.mark.parametrize(
    "keys",
    [
        {"acquire": CHANGES},
        {},
        {"stage": "columns: {parent_id: {type: text, mask: hash}}"},
        {"stage": "write: {mode: history, key: id}"},
    ],
    ids=["incremental", "replace", "masked", "history"],
)
def test_a_refusal_removes_stored_children_only_with_consent(project, api, keys):
    family(project, api, EMPTY_ON, **keys)
    current = "select id from p.s" + " where valid_to is null" * ("history" in str(keys)) + " order by id"
    serve(api, items := {"a": rows(1), "b": rows(2)})
    write_parents(project, a="open", b="open", c="open")
    project.complete()
    write_parents(project, a="open", b="open", c="paid", d="open")
    project.complete()  # These never had children.

    write_parents(project, a="open", b="paid", c="paid", d="open")
    del items["b"]
    assert "would remove stored children" in project.error()
    assert project.column(current) == [1, 2]

    project.cli("run", "p.yaml", "--yes")
    assert project.column(current) == [1]
    project.complete()


def test_allow_empty_accepts_a_deleted_parent_but_not_lost_access(project, api):
    family(project, api, EMPTY_ON, acquire=CHANGES, stage="write: {mode: append, allow_empty: true}")
    serve(api, {"a": rows(1), "b": rows(2)})
    write_parents(project, a="open", b="open")
    project.complete()
    write_parents(project, a="open", b="paid")

    serve(api, {})
    assert "as if access were lost" in project.error()
    serve(api, {"a": rows(1)})
    project.complete()

    assert project.column("select id from p.s") == [1]


@pytest.mark.parametrize("every", ["0", "1m"])
@pytest.mark.parametrize("lost", [range(3, 99), range(3, 5)], ids=["for good", "for a while"])
def test_access_that_is_lost_partway_leaves_no_parent_without_its_children(project, api, lost, every):
    family(project, api, f"{EMPTY_ON}, checkpoint_every: {every}", acquire=CHANGES)
    write_parents(project, **dict.fromkeys("abcdef", "open"))
    api.answer = lambda request: Reply(status=404) if len(api.requests) in lost else rows(1)

    assert "access may have been lost" in project.error()
    api.answer = lambda request: rows(1)
    project.complete()

    assert project.column("select parent_id from p.s order by 1") == list("abcdef")


def test_null_for_a_parent_in_graphql_is_no_proof_that_its_children_have_gone(project, api):
    body = "body: {query: 'query($key: ID) { order(id: $key) { items { id } } }', variables: {key: $id}}"
    family(project, api, acquire=f"{body}, read: {{records: data.order.items}}", name="graphql")
    write_parents(project, a="open", b="open", c="open")
    orders = {"a": {"items": rows(1)}, "b": {"items": rows(2)}}
    api.answer = lambda request: {"data": {"order": orders.get(request.json["variables"]["key"])}}
    project.complete()

    del orders["b"]
    assert "would remove stored children" in project.error()
    orders["b"] = {"items": None}
    project.complete()

    assert project.column("select id from p.s") == [1]


def test_a_lone_parent_that_was_not_found_is_asked_for_again(project, api):
    family(project, api, EMPTY_ON, acquire=CHANGES, stage="columns: {id: integer}")
    write_parents(project, a="open")
    project.complete()
    serve(api, {"a": rows(1)})
    project.complete()

    assert project.column("select id from p.s") == [1]


def test_a_parent_may_have_children_in_one_window_and_none_in_the_next(project, api):
    stage = "columns: {day: date}, write: {mode: window, column: day}"
    family(project, api, EMPTY_ON, acquire="query: {day: '{window_start:%Y-%m-%d}'}", stage=stage)
    write_parents(project, a="open", b="open")
    first, second = [{"day": "2024-05-01"}], [{"day": "2024-05-02"}]
    serve(api, {"a": first, "b": first})
    project.complete(window="2024-05-01")

    serve(api, {"a": second})
    project.complete(window="2024-05-02")
    serve(api, {"a": first})
    assert "would remove stored children" in project.error(window="2024-05-01")
    assert project.column("select count(*) from p.s") == [3]


def test_a_null_passes_a_parent_over_only_if_it_then_refers_to_nothing(project, api):
    family(project, api, acquire=f"{CHANGES}, query: {{state: $state}}")
    serve(api, {"a": rows(1), "b": rows(2)})
    project.write("orders.csv", "id,state\na,open\nb,open\n,open\n")
    (warning,) = project.complete()["s"].warnings
    assert "1 rows of p.orders were not asked for" in warning

    write_parents(project, a="open", b="")
    assert "1 rows of p.orders may have children, but lack a value for `state`" in project.error()
    project.write("orders.csv", "id,state\n,open\n,open\n")
    assert "would remove every stored child" in project.error()
    assert project.column("select id from p.s order by id") == [1, 2]


def test_requests_run_side_by_side_up_to_the_bound_and_share_one_pause(project, api, slept):
    family(project, api, "concurrent_requests: 3, max_wait: 8s")
    project.write("orders.csv", "id\n" + "".join(f"{each}\n" for each in range(9)))
    together, lock, running = threading.Barrier(3, timeout=60), threading.Lock(), [0]

    def answer(request):
        with lock:
            running.append(running[-1] + 1)
            number = len(api.requests)
        if number <= 6:
            together.wait()
        with lock:
            running.append(running[-1] - 1)
        if number <= 3:
            return Reply(status=429, headers={"Retry-After": "7"})
        is_first = [each.path for each in api.requests].count(request.path) == 1
        return Reply(status=502) if is_first and "/8/" in request.path else rows(1)

    api.answer = answer
    project.complete()

    assert (max(running), sum(slept)) == (3, 7 + 1)
    assert project.column("select parent_id from p.s order by _source") == list(range(9))


def test_a_wrong_password_is_tried_once_for_all_threads(project, api):
    family(project, api, "auth: {type: login, endpoint: in, user: me}")
    project.write("orders.csv", "id\n1\n2\n3\n4\n")
    api.answer = lambda request: Reply(status=401)

    assert ("the login answered 401" in project.error(), api.targets) == (True, ["/in"])


def test_one_rate_limit_holds_for_all_threads_and_stages(project, api, slept, monkeypatch):
    monkeypatch.setattr("patternops_core.providers.http.pacing.time", lambda: 1000.0)
    write_profile(project, api.url, "rate_limit: 30/m")
    project.pipeline(
        """
        orders: {acquire: {from: api, object: orders}}
        s: {acquire: {from: api, object: "orders/{id}", per: orders}}
        """
    )
    api.answer = lambda request: rows(1, 2, 3)

    project.complete()

    assert sum(slept) == 2 + 4 + 6  # The clock stands still, so each request waits for all before it.


def test_values_stay_text_in_the_path_the_query_and_the_body(project, api):
    acquire = "query: {shop: $name, state: [a, $id]}, body: {filter: {id: $id, on: $day}}"
    stage = "columns: {reply_to: {type: integer, source: parent_id}}, other_columns: drop"
    project.write(
        "orders.csv", "id,name,day,note\n1,a/b?c#{id} %,2026-03-01,x\n1,a/b?c#{id} %,2026-03-01,y\n"
    )
    api.answer = lambda request: [{"parent_id": 9, "more": 1}]
    family(project, api)
    assert "has a `parent_id` of its own" in project.error()
    api.requests.clear()

    family(project, api, acquire=acquire, stage=stage, name="shops/{name}/{day:%Y/%m}")
    project.complete()

    (request,), name = api.requests, "a%2Fb%3Fc%23%7Bid%7D%20%25"
    assert request.target == f"/shops/{name}/2026/03?shop={name}&state=a&state=1"
    assert request.json == {"filter": {"id": 1, "on": "2026-03-01"}}
    assert project.rows("select * exclude (parent_day) from p.s") == [(9, "a/b?c#{id} %", 1)]

    project.write("orders.csv", "id,name,day\n1,../admin,2026-03-01\n")
    family(project, api, name="shops/{name}")
    assert "the value for `{name}` holds `..`" in project.error()
    family(project, api, name="shops/{nmae}")
    assert "p.orders has no column `nmae` to send; did you mean `name`?" in project.error()


def test_a_protected_column_is_sent_only_where_it_is_cleared_and_keeps_its_class(project, api, caplog):
    people = ["ann@example.com", "bob@example.com"]
    project.write("orders.csv", "id,email\n1,{}\n2,{}\n".format(*people))
    by_email, classified = {"name": "people/{email}"}, "columns: {email: {type: text, class: pii}}"
    api.answer = lambda request: Reply(status=400) if "bob" in request.path else rows(1)

    family(project, api, **by_email)
    assert "undeclared columns look like personal data" in project.run().stages["s"].error
    family(project, api, parent=classified, **by_email)
    assert "`email` of p.orders is `pii`, and would be sent to `api`" in project.problems()[0]
    family(project, api, "cleared: [pii]", parent="columns: {email: {type: text, mask: hash}}", **by_email)
    assert "`email` is masked in p.orders" in project.problems()[0]
    assert api.requests == []

    family(project, api, "cleared: [pii]", parent=classified, **by_email)
    with caplog.at_level(logging.DEBUG):
        assert "example.com" not in project.error() + caplog.text
    api.answer = lambda request: rows(1)
    (column,) = (each for each in project.complete()["s"].columns if each.name == "parent_email")
    assert column.classes == ("pii",)
    assert "p.orders.email" in project.cli("lineage", "p.s.parent_email").stdout
    assert "no change" in project.cli("plan").stdout.lower()

    project.cli("erase", "--column", "email", "--value", people[0], "--yes")
    assert project.column("select parent_email from p.s") == [people[1]]
    assert project.files_holding([people[0]], inputs=["orders.csv"]) == []


def test_a_parents_column_can_be_masked_on_its_way_and_a_record_can_be_the_whole_answer(project, api):
    stage = "columns: {total: integer, parent_name: {type: text, mask: hash}}"
    given = "given: {source: [{total: 1, parent_name: a, parent_id: 2}]}, expect: [{total: 1}]"
    family(project, api, stage=f"{stage}, tests: {{t: {{{given}}}}}", name="orders/{id}")
    project.write("orders.csv", "id,name\n1,Ann\n")
    api.answer = lambda request: {"total": 5}

    project.complete()

    assert project.rows("select total, parent_name from p.s") == [(5, hashed("Ann"))]
    project.cli("test")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"stage": "policy: {on_failure: pass_through}"}, "would store the parents"),
        ({"acquire": "query: {q: 'after:$window_start'}"}, "`$window_start` is not replaced within a text"),
        ({"name": "items"}, "no column of the parent is used"),
        ({"parent": "columns: {key: text}, other_columns: drop"}, "unknown placeholder `{id}`"),
        ({"acquire": "incremental: {cursor: id}"}, "one cursor for all parents would miss"),
        ({"acquire": f"{CHANGES}, query: {{from: $window_start}}"}, "each window has other children"),
        ({"acquire": CHANGES, "stage": "write: {mode: history, key: id}"}, "a history must see all children"),
        ({"acquire": CHANGES, "stage": "write: {mode: merge, key: id}"}, "add `parent_id` to `write.key`"),
        ({"acquire": CHANGES, "stage": "columns: {parent_id: {type: text, mask: hash}}"}, "cannot be found"),
    ],
)
def test_what_would_miss_rows_is_refused(project, api, keys, message):
    family(project, api, **keys)

    (problem,) = project.problems()
    assert message in problem
