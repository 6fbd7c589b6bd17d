"""The answers of well-known APIs give all rows, or an error that names the field which says otherwise."""

import pytest
import yaml

from patternops_core.contracts.connection import Reading
from patternops_core.contracts.errors import TerminalError, TransientError
from patternops_core.contracts.provider import Site
from patternops_core.definition.pipeline import Acquire
from patternops_core.registry import providers
from tests.support.api import Api, Reply, rows


@pytest.fixture
def read(tmp_path, request):
    def count(options, replies, records="data", **acquire):
        with Api() as api:
            api.pages(*replies)
            given = {"url": api.url, **yaml.safe_load(f"{{{options}}}")}
            source = providers.create("connection", "http", given, Site(tmp_path, tmp_path))
            reading = Reading(
                acquire=Acquire.model_validate({"object": "o", "read": {"records": records}, **acquire}),
                scratch=tmp_path,
                query=acquire.get("query", {}),
                check_deadline=lambda: None,
                on_close=request.addfinalizer,
            )
            (part,) = source.parts(reading)
            batches = part.read({0: None}, print) if part.columns else []
            found = sum(batch.num_rows for batch in batches)
            assert len(set(api.targets)) == len(replies)
            return found

    return count


def page(*ids, **envelope):
    return {"data": rows(*ids), **envelope}


def cursor(path, rest=""):
    return f"pagination: {{type: cursor, parameter: c, next: '{path}', {rest}}}"


PAGES = "pagination: {type: page, start: 1}"
OFFSETS = "pagination: offset"

# The options, a first page of two records, the last of one, and the field that is named without the options.
VENDORS = {
    "Airtable": (cursor("offset"), {"offset": "itr8/rec2"}, {}, "offset"),
    "Google": (cursor("nextPageToken"), {"nextPageToken": "a"}, {"nextSyncToken": "s"}, "nextPageToken"),
    "HubSpot": (cursor("paging.next.after"), {"paging": {"next": {"after": "2"}}}, {}, "next"),
    "Jira": (
        "pagination: {type: offset, more: isLast}",
        {"startAt": 0, "total": 3, "isLast": False},
        {"startAt": 2, "total": 3, "isLast": True},
        "isLast",
    ),
    "Kubernetes": (
        cursor("metadata.continue"),
        {"metadata": {"continue": "a"}},
        {"metadata": {}},
        "continue",
    ),
    "Notion": (
        cursor("next_cursor"),
        {"next_cursor": "a", "has_more": True},
        {"next_cursor": None, "has_more": False},
        "has_more",
    ),
    "OData": (
        "pagination: {type: url, next: '@odata.nextLink'}",
        {"@odata.count": 3, "@odata.nextLink": "o?p=2"},
        {"@odata.deltaLink": "o?d=1"},
        "@odata.nextLink",
    ),
    "Pipedrive": (
        "pagination: {type: offset, more: additional_data.more_items_in_collection}",
        {"success": True, "additional_data": {"more_items_in_collection": True}},
        {"success": True, "additional_data": {"more_items_in_collection": False}},
        "more_items_in_collection",
    ),
    "Salesforce": (
        "pagination: {type: url, next: nextRecordsUrl}",
        {"totalSize": 3, "done": False, "nextRecordsUrl": "/q/2"},
        {"totalSize": 3, "done": True},
        "done",
    ),
    "Slack": (
        cursor("response_metadata.next_cursor"),
        {"ok": True, "response_metadata": {"next_cursor": "a"}},
        {"ok": True, "warning": "superfluous_charset", "response_metadata": {"next_cursor": ""}},
        "next_cursor",
    ),
    "Square": (cursor("cursor"), {"cursor": "a", "errors": []}, {}, "cursor"),
    "Stripe": (
        "pagination: {type: cursor, parameter: c, last: id, more: has_more}",
        {"has_more": True},
        {"has_more": False},
        "has_more",
    ),
    "Zendesk": (
        cursor("after_cursor"),
        {"after_cursor": "a", "end_of_stream": False},
        {"after_cursor": "a", "end_of_stream": True},
        "end_of_stream",
    ),
}


@pytest.mark.parametrize(("options", "first", "last", "field"), VENDORS.values(), ids=VENDORS)
def test_a_known_api_gives_all_rows_or_asks_for_its_pagination(read, options, first, last, field):
    assert read(options, [page(1, 2, **first), page(3, **last)]) == 3
    with pytest.raises(TerminalError, match=f"more \\(`{field}`\\).*set `pagination`"):
        read("", [page(1, 2, **first)])


WHOLE = {
    "a total that grows": (OFFSETS, [page(1, total=2), page(2, total=3), page(total=3)]),
    "a total that shrinks": (OFFSETS, [page(1, total=3), page(2, total=2), page(total=2)]),
    "a count of each page": (OFFSETS, [page(1, count=1), page(2, count=1), page(count=0)]),
    "a page size called count": ("", [page(1, 2, paging={"count": 100, "total": 2, "pages": 1})]),
    "a page size beside a start": ("", [page(1, 2, paging={"count": 10, "start": 0})]),
    "a total of something else": ("", [page(1, 2, _shards={"total": 5}, rate_limit={"total": 60})]),
    "an ignored total": ("ignore_fields: [total]", [page(1, 2, total=1999)]),
    "an endpoint's own": ("endpoints: {o: {ignore_fields: [status]}}", [page(1, 2, status="error")]),
    "the first offset": ("", [page(1, 2, offset=0, limit=50)]),
    "a full page that is all": ("", [page(1, 2, limit=2, total=2, cursor="a")]),
    "cursors on every page": ("", [page(1, 2, paging={"cursors": {"before": "a", "after": "b"}})]),
    "the same cursor again": (cursor("mark"), [page(1, 2, mark="a"), page(mark="a")]),
    "a 404 past the total": (PAGES, [page(1, 2, total_pages=1), Reply(status=404)]),
    "null on the last page": (PAGES, [page(1, 2), {"data": None}]),
    "null after a cursor": (
        cursor("next"),
        [page(1, 2, next="a", msg="fine"), {"data": None, "msg": "fine"}],
    ),
    "no list on the last page": (cursor("next"), [page(1, 2, kind="k", next="a"), {"kind": "k"}]),
    "no error": ("", [page(1, 2, error=None, errors=[], error_code=0, status="success", code=200)]),
    "a job that failed": ("", [page(1, 2, id=7, status="failed", error="out of memory")]),
    "its last page": (PAGES, [page(1, 2, id=7, status="failed"), page(id=7, status="failed")]),
    "a code of zeros": ("", [page(1, 2, errorCode="0000")]),
    "an ok in words": ("", [page(1, 2, errcode=0, errmsg="request:ok")]),
    "any words beside a zero": ("", [page(1, 2, errcode=0, errmsg="all is well")]),
    "no errors in words": ("", [page(1, 2, success=True, errorCode=0, errorMessage="No errors")]),
    "a later offset": ("pagination: {type: offset, start: 3}", [page(4, 5, total=5), page(total=5)]),
    "a later page": ("pagination: {type: page, start: 2}", [page(4, 5, total=5, pages=2), page(total=5)]),
    "null that is said to be last": (PAGES, [page(1, 2, has_more=True), {"data": None, "has_more": False}]),
}


@pytest.mark.parametrize(("options", "replies"), WHOLE.values(), ids=WHOLE)
def test_an_ordinary_answer_raises_no_alarm(read, options, replies):
    assert read(options, replies) == 2


def test_what_repeats_the_query_is_no_sign(read):
    query = {"status": "failed", "count": "50", "cursor": "a"}

    assert read("", [page(1, **query)], query=query) == 1


@pytest.mark.parametrize("last", [{}, {"data": None}])
def test_a_promised_page_with_no_list_is_retried(read, last):
    with pytest.raises(TransientError, match="the page before says there is more"):
        read(cursor("next"), [page(1, next="a", has_more=True), last])


def test_a_first_page_with_no_list_is_no_rows_if_that_is_plain(read):
    assert read("", [{"data": None, "has_more": False}]) == 0
    assert read("", [{"resultSizeEstimate": 0}]) == 0
    assert read("", [{"data": None}], incremental={"cursor": "id"}) == 0
    assert read("ignore_fields: [data]", [{"data": None}]) == 0
    assert read(PAGES, [rows(1), Reply(b"null")], records=None) == 1


PARTS = [
    (PAGES, [page(1, total=3), page(2, total=3), page(total=0)], "after 2 of 3 records"),
    (cursor("next", "more: more"), [page(1, next="a", more=True, count=3), page(2, more=False)], "2 of 3"),
    (cursor("next"), [page(1, next="a", meta={"total_pages": 3}), page(2)], "after 2 of 3 pages"),
    (PAGES, [page(1, total=2), {"data": None}], "after 1 of 2 records"),
    (PAGES, [page(1, total=2), Reply(status=404)], "answered 404"),
    (OFFSETS, [Reply(page(1), headers={"X-WP-Total": "2"}), page()], "(`x-wp-total`)"),
    ("", [Reply(page(1), headers={"Content-Range": "0-0/2"})], "(`content-range`)"),
    ("", [page(1, total={"value": 2, "relation": "eq"})], "(`total`)"),
    ("", [page(1, 2, offset=2)], "(`offset`)"),
    ("", [page(1, 2, offset=0, limit=2)], "(`limit`)"),
    ("", [page(1, exceededTransferLimit=True)], "(`exceededTransferLimit`)"),
    ("", [page(1, link=[{"relation": "next", "url": "o?p=2"}])], "(`next`)"),
    (cursor("next"), [page(1, offset="itr8/rec2")], "(`offset`)"),
    (cursor("c"), [page(1, c="a"), page(c="a", has_more=True)], "read already"),
    (PAGES, [page(1), page(ok=False, error="marked")], "page 2 of `o` reports a failure in `ok`"),
    ("pagination: none", [page(1, success=False)], "a failure in `success`"),
    ("", [page(id="req-1", success=False)], "a failure in `success`"),
    ("", [{"id": "req-1", "error": "marked", "data": None}], "a failure in `error`"),
    ("", [{"data": None, "error_type": "auth"}], "a failure in `error_type`"),
    ("", [{"data": None, "errcode": 0, "errmsg": "marked"}], "may report a failure in `errmsg`"),
    ("pagination: {type: offset, start: 3}", [page(4, total=5), page(total=5)], "after 4 of 5 records"),
    ("pagination: {type: offset, start: 1}", [page(1, total=2), page(total=2)], "after 1 of 2 records"),
    ("", [page(status="error")], "a failure in `status`"),
    ("", [page(status="REQUEST_DENIED")], "a failure in `status`"),
    ("", [page(meta={"code": 500})], "a failure in `code`"),
    ("", [page(1, errors=[{"message": "marked"}])], "a failure in `errors`"),
    (PAGES, [page(1), {"data": None, "errors": ["marked"]}], "a failure in `errors`"),
    (PAGES, [page(1, code=0), {"data": None, "code": 50001}], "may report a failure in `code`"),
    (PAGES, [page(1), {"marked": "later"}], "no list of records"),
    ("", [{"items": rows(1), "has_more": False}], "check `read.records`"),
]


@pytest.mark.parametrize(("options", "replies", "expected"), PARTS)
def test_a_part_of_the_rows_is_an_error(read, options, replies, expected):
    with pytest.raises(TerminalError) as caught:
        read(options, replies)

    assert expected in str(caught.value)
    assert "marked" not in str(caught.value)


@pytest.mark.parametrize(
    "reply",
    [
        page(1, incomplete_results=True),
        {"ok": False, "error": "ratelimited"},
        page(status="OVER_QUERY_LIMIT"),
    ],
)
def test_a_failure_that_will_pass_is_retried(read, reply):
    with pytest.raises(TransientError):
        read("", [reply])
