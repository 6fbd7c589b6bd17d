"""An endpoint gives all of its rows, exactly, or the stage fails."""

import gzip
from decimal import Decimal

import pytest

from tests.support.api import Reply, connect, rows, stored_ids
from tests.support.project import hashed

DATA = "read: {records: data}"


def page(*ids, **envelope):
    return {"data": rows(*ids), **envelope}


def linked(body, link):
    return Reply(body, headers={"Link": link})


STYLES = {
    "the Link header, by default, and past an empty page": (
        "",
        [
            linked(
                page(1), '</v1/orders?p=9>; title="rel=next, too"; rel="last", </v1/orders?p=2;a,b>; rel=next'
            ),
            linked(page(), '<?p=3>; rel="next last"'),
            linked(page(2, 3), '<?p=2>; rel="prev"'),
        ],
        ["", "?p=2;a,b", "?p=3"],
    ),
    "page numbers, past a short page": (
        "pagination: {type: page, start: 1, query: {size: 2}}",
        [page(1), page(2, 3), page()],
        ["?size=2&page=1", "?size=2&page=2", "?size=2&page=3"],
    ),
    "page numbers, past an empty page that says there is more": (
        "pagination: {type: page, parameter: p, start: 0}",
        [page(1), page(has_more=True), page(2, 3), Reply(status=204)],
        ["?p=0", "?p=1", "?p=2", "?p=3"],
    ),
    "page numbers, up to a marked last page": (
        "pagination: {type: page, start: 1, more: next}",
        [page(1, next="x"), page(2, 3, next=None)],
        ["?page=1", "?page=2"],
    ),
    "offsets, by the rows that came": (
        "pagination: offset",
        [page(1), page(2, 3), page(total=4)],
        ["?offset=0", "?offset=1", "?offset=3"],
    ),
    "cursors, digit for digit": (
        "pagination: {type: cursor, parameter: after, next: meta.cursor}",
        [
            page(1, meta={"cursor": "a+b/="}),
            Reply(b'{"data":[],"meta":{"cursor":1.10}}'),
            page(2, 3, meta={}),
        ],
        ["", "?after=a%2Bb%2F%3D", "?after=1.10"],
    ),
    "the last record as the cursor": (
        "pagination: {type: cursor, parameter: after, last: id, more: has_more}",
        [page(1, 2, has_more=True), page(3, has_more=False)],
        ["", "?after=2"],
    ),
    "addresses in the body, for one endpoint": (
        "pagination: {type: page, start: 1}, endpoints: {v1/*: {pagination: {type: url, next: '@odata.nextLink'}}}",
        [page(1, **{"@odata.nextLink": "orders?$skip=a%2Fb"}), page(2, 3)],
        ["", "?$skip=a%2Fb"],
    ),
    "none, whatever the body says": ("pagination: none", [page(1, 2, 3, has_more=True)], [""]),
    "a cursor that is said to be the last": ("", [page(1, 2, 3, next_cursor="x", has_more=False)], [""]),
}


@pytest.mark.parametrize(("options", "replies", "queries"), STYLES.values(), ids=STYLES)
def test_every_page_is_fetched(project, api, options, replies, queries):
    connect(project, api.url, options, DATA)
    api.pages(*replies)

    assert stored_ids(project) == [1, 2, 3]
    # Only numbered pages are read again.
    asked = list(dict.fromkeys(api.targets)) if queries[0] else api.targets
    assert asked == [f"/v1/orders{query}" for query in queries]


CURSOR = "pagination: {type: cursor, parameter: c, next: cursor}"
DOUBTS = [
    ("", [page(1, next="/more")], "says there is more (`next`)"),
    ("", [page(1, meta={"paging": {"nextPageToken": "x"}})], "(`nextPageToken`)"),
    ("", [page(has_more=True)], "(`has_more`)"),
    ("", [page(1, links=[{"rel": "next", "href": "/more"}])], "(`next`)"),
    ("", [page(1, total_count=2)], "(`total_count`)"),
    ("", [Reply(page(1), headers={"X-Next-Page": "2"})], "(`x-next-page`)"),
    (CURSOR, [page(1, next_cursor="a")], "the pagination `cursor` finds no next page"),
    (CURSOR, [page(1, cursor="a"), page(2, cursor="b"), page(3, cursor="a")], "read already"),
    (CURSOR, [page(1, cursor={"after": "a"})], "is not text or a number"),
    ("", [linked(page(), "</v1/orders>; rel=next")], "read already"),
    ("pagination: {type: page, start: 1}", [page(1, at=1), page(1, at=2)], "may ignore the parameter"),
    ("pagination: {type: page, start: 1}", [page(1), Reply(status=404)], "as `pagination.more`"),
    ("pagination: offset", [page(1), page(has_more=True)], "finds no next page"),
    ("pagination: {type: page, start: 1}, max_pages: 2", [page(1), page(2)], "over the limit of 2 pages"),
    ("pagination: {type: page, start: 1, query: {page: 3}}", [], "remove it from `query`"),
    (
        "pagination: {type: page, start: 1}",
        [page(1), {"error": "busy"}],
        "page 2 of `v1/orders` has no list of records at `data`",
    ),
    ("", [{"data": None}], "no list of records"),
    ("", [{"data": [1, 2]}], "no record of `v1/orders` is a JSON object"),
    ("", [Reply(b"<html>")], "is not JSON"),
    ("", [Reply(b"")], "is not JSON"),
    ("", [Reply(b'{"data": [{"id": 1},]}')], "is not JSON"),
    ("", [Reply(b'{"data": [{"id": 1}]}\n{"data": [{"id": 2}]}')], "is not JSON"),
    ("", [Reply(b'{"data": ' + b"[" * 100_000)], "nested too deeply"),
    ("", [Reply(page(1), status=206)], "only a part"),
    ("max_page_mb: 1", [Reply(b" " * (2 << 20))], "over the limit of 1 MB"),
    (
        "max_page_mb: 1",
        [Reply(gzip.compress(b" " * (2 << 20)), headers={"Content-Encoding": "gzip"})],
        "over the limit of 1 MB",
    ),
]


@pytest.mark.parametrize(("options", "replies", "expected"), DOUBTS)
def test_what_may_not_be_all_rows_is_an_error(project, api, options, replies, expected):
    connect(project, api.url, options, DATA)
    api.pages(*replies)

    assert expected in project.error()
    assert len(set(api.targets)) == len(replies)


@pytest.mark.parametrize("reply", [Reply(status=204), page(total=0, next=None)])
def test_nothing_is_no_rows(project, api, reply):
    connect(project, api.url, acquire=DATA, stage="columns: {id: integer}")
    api.replies(reply)

    assert stored_ids(project) == []


def test_an_object_is_a_record_only_if_it_has_the_declared_columns(project, api):
    api.replies({"error": "busy"}, {"id": 7, "count": 3})

    connect(project, api.url)
    assert "give the path to its records" in project.error()
    connect(project, api.url, stage="columns: {id: integer}")
    assert stored_ids(project) == [7]


def test_records_are_read_as_those_of_a_file_are(project, api):
    first = b"""{"result": [{"items": [\r
        {"id": 12345678901234567, "amount": 12345678901234567890.10,\r
         "customer": {"email": "ada@example.com", "score": 0.10}}, "stray"]}]}"""
    second = '{"result": [{"items": [{"id": 2, "amount": 0.1, "late": "Zo\xeb \\"]\\n"}]}]}'
    api.replies(
        Reply(gzip.compress(first), headers={"Content-Encoding": "gzip", "Link": "<?p=2>; rel=next"}),
        Reply(second.encode("latin-1"), headers={"Content-Type": "application/json; charset=latin-1"}),
    )
    columns = "{amount: 'decimal(22,2)', email: {type: text, path: customer.email, mask: hash}}"
    connect(project, api.url, acquire="read: {records: result.0.items}", stage=f"columns: {columns}")

    project.complete()

    assert project.rows("select id, amount, email, customer, late, _source from p.s order by id") == [
        (2, Decimal("0.10"), None, None, 'Zo\xeb "]\n', "v1/orders:3"),
        (
            12345678901234567,
            Decimal("12345678901234567890.10"),
            hashed("ada@example.com"),
            '{"score":0.10}',
            None,
            "v1/orders:1",
        ),
    ]
    assert project.rows("select _reasons, _source from p.s__quarantine") == [(["malformed"], "v1/orders:2")]
    assert project.files_holding(["ada@example.com"]) == []


def test_fetched_pages_are_in_no_file_with_a_name(project, api):
    connect(project, api.url, "pagination: {type: page, start: 1}")
    found = []

    def answer(request):
        found.append(project.files_holding(["unmasked-value"]))
        return [{"id": 1, "memo": "unmasked-value" * 10_000}] if request.query["page"] == "1" else []

    api.answer = answer

    assert stored_ids(project) == [1]
    assert found == [[], [], []]


def test_the_query_is_sent_as_text_and_the_cursor_as_its_parameter(project, api):
    query = "query: {status: 'a&b=c #d', code: 007, day: $window_start}"
    connect(project, f"{api.url}/base/", acquire=f"{query}, incremental: {{cursor: id, parameter: since}}")
    api.replies(rows(1, 2), rows(2, 3))

    project.complete(window="2024-05-01")

    assert stored_ids(project) == [1, 2, 3]
    first, second = api.requests
    assert first.path == "/base/v1/orders"
    assert first.query.pop("day").startswith("2024-05-01T00:00:00")
    assert (first.query["status"], first.query["code"]) == ("a&b=c #d", "007")
    assert (first.query.get("since"), second.query["since"]) == (None, "1"), (
        "just before, for the sake of ties"
    )


def test_an_increment_may_lack_an_optional_key_unless_it_may_have_been_renamed(project, api):
    connect(project, api.url)
    project.pipeline(
        "s: {acquire: {from: api, object: o, incremental: {cursor: id}}, columns: {mail: {type: text, mask: redact}}}"
    )
    api.replies(
        [{"id": 1, "mail": "a", "coupon": "x"}, {"id": 2}], [{"id": 2}, {"id": 3}], [{"id": 4, "email": "b"}]
    )

    project.complete()
    project.complete()

    assert project.rows("select id, mail from p.s order by id") == [(1, "[REDACTED]"), (2, None), (3, None)]
    assert "lacks the declared column `mail`" in project.error()
