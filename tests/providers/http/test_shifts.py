"""Rows that move while pages are read by number or offset come once, or the read is tried again."""

import pytest

from tests.support.api import Reply, connect, rows, stored_ids

STYLES = {"offset": "pagination: offset", "page": "pagination: {type: page, start: 1}", "link": ""}
BEFORE = [1, 2, 3, 4, 5]


def serve(api, later, *, after=1, states_total=True):
    """Two records a page. The list changes after that many requests."""

    def answer(request):
        ids, query = BEFORE if len(api.requests) <= after else later, request.query
        start = int(query["offset"]) if "offset" in query else 2 * (int(query.get("page", 1)) - 1)
        link = f"<?page={start // 2 + 2}>; rel=next" if start + 2 < len(ids) else None
        total = len(ids) if states_total else None
        return Reply(rows(*ids[start : start + 2]), headers={"X-Total-Count": total, "Link": link})

    api.answer = answer


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize(
    ("later", "stored"),
    [
        ([*BEFORE, 6], [*BEFORE, 6]),
        ([1, 2, 3, 4], [1, 2, 3, 4]),
        ([9, *BEFORE], BEFORE),
        ([9, 8, *BEFORE], BEFORE),
    ],
    ids=["added behind", "removed behind", "added ahead", "a page added ahead"],
)
def test_a_list_that_changes_harmlessly_gives_each_row_once(project, api, style, later, stored):
    connect(project, api.url, STYLES[style])
    serve(api, later)

    assert stored_ids(project) == stored


@pytest.mark.parametrize(
    ("style", "later", "arguments"),
    [
        ("offset", [3, 4, 5], {"states_total": False}),
        ("offset", [9, 8, 7, *BEFORE], {}),
        ("page", [5, 1, 2, 3, 4], {}),
        ("link", [5, 1, 2, 3, 4], {"states_total": False}),
    ],
)
def test_a_read_that_may_miss_a_row_is_tried_again(project, api, style, later, arguments, caplog):
    connect(project, api.url, STYLES[style])
    project.pipeline("s: {acquire: {from: api, object: o}}")
    serve(api, later, **arguments)

    assert stored_ids(project) == sorted(later)
    assert "rows moved between pages" in caplog.text


@pytest.mark.parametrize("states_total", [True, False])
@pytest.mark.parametrize(
    ("style", "later", "after"),
    [*((style, [2, 3, 4, 5], 1) for style in STYLES), ("offset", [1, 3, 4, 5], 1), ("page", [2, 3, 4, 5], 2)],
)
def test_a_row_that_slides_onto_a_page_which_was_read_is_taken(
    project, api, style, later, after, states_total
):
    connect(project, api.url, STYLES[style])
    serve(api, later, after=after, states_total=states_total)

    assert stored_ids(project) == BEFORE


@pytest.mark.parametrize("key", ["id", "sku"])
def test_a_list_that_loses_a_row_at_every_request_is_read_at_once(project, api, key):
    def answer(request):
        start, left = int(request.query["offset"]), range(len(api.requests), 61)
        return [{key: each} for each in left[start : start + 10]]

    connect(project, api.url, STYLES["offset"])
    api.answer = answer
    project.complete()

    assert project.column(f"select {key} from p.s order by 1") == list(range(1, 61))


def test_a_row_that_an_update_sends_to_the_end_hides_none_behind_a_cursor(project, api):
    def answer(request):
        ids, start = BEFORE if len(api.requests) == 1 else [2, 3, 4, 5, 1], int(request.query["offset"])
        records = [{"id": each, "at": 6 if each == ids[-1] == 1 else each} for each in ids]
        return Reply(records[start : start + 2], headers={"X-Total-Count": 5})

    write = "write: {mode: merge, key: id, order_by: at}"
    connect(project, api.url, STYLES["offset"], "incremental: {cursor: at}", write)
    api.answer = answer

    assert stored_ids(project) == BEFORE


@pytest.mark.parametrize("changing", [BEFORE, [1, 3]])
def test_records_with_no_id_that_differ_in_each_answer_are_read_once(project, api, changing):
    def answer(request):
        asked, start = len(api.requests), int(request.query["offset"])
        return [{"sku": each, "link": asked * (each in changing)} for each in BEFORE[start : start + 3]]

    connect(project, api.url, STYLES["offset"])
    api.answer = answer
    project.complete()

    assert project.column("select sku from p.s order by 1") == BEFORE


def test_equal_records_on_both_sides_of_a_page_break_are_kept(project, api):
    connect(project, api.url, STYLES["offset"])
    serve(api, [1, 2, 2, 3], after=0)

    assert stored_ids(project) == [1, 2, 2, 3]


@pytest.mark.parametrize("later", [[1, 2, 4, 5, 3, 6], [1, 4, 2, 3, 5, 6]])
def test_tied_rows_that_change_places_are_not_lost_behind_a_cursor(project, api, later):
    def answer(request):
        ids, start = [1, 2, 3, 4, 5, 6] if len(api.requests) == 1 else later, int(request.query["offset"])
        return Reply([{"id": each, "at": 1} for each in ids[start : start + 3]])

    connect(project, api.url, STYLES["offset"])
    project.pipeline(
        "s: {acquire: {from: api, object: o, incremental: {cursor: at}}, policy: {retry: {delay: 0s}}}"
    )
    api.answer = answer

    assert sorted(stored_ids(project)) == [1, 2, 3, 4, 5, 6]


def test_a_growing_list_whose_records_differ_in_each_answer_is_read_at_once(project, api):
    def answer(request):
        asked, start = len(api.requests), int(request.query["offset"])
        records = [{"id": each, "views": asked} for each in BEFORE[start : start + 2]]
        return Reply(records, headers={"X-Total-Count": 4 if asked == 1 else 5})

    connect(project, api.url, STYLES["offset"])
    project.pipeline("s: {acquire: {from: api, object: o}, policy: {retry: {max: 0}}}")
    api.answer = answer

    assert stored_ids(project) == BEFORE


@pytest.mark.parametrize(("total", "acquire"), [("count", ""), ("total", "incremental: {cursor: sku}")])
def test_the_empty_last_page_shows_no_change_of_the_total(project, api, total, acquire):
    def answer(request):
        skus = [1, 2][int(request.query["offset"]) :]
        return {total: 2, "data": [{"sku": each, "link": len(api.requests)} for each in skus]}

    connect(project, api.url, STYLES["offset"], f"read: {{records: data}}, {acquire}")
    api.answer = answer

    assert project.complete()["s"].rows_written == 2


@pytest.mark.parametrize("key", ["Id", "_id", "uuid"])
def test_a_last_record_that_differs_in_each_answer_is_known_by_its_id(project, api, key):
    def answer(request):
        asked, start = len(api.requests), int(request.query["offset"])
        return [{key: each, "link": asked * (each == 3)} for each in BEFORE[start : start + 3]]

    connect(project, api.url, STYLES["offset"])
    api.answer = answer

    assert project.complete()["s"].rows_written == 5


@pytest.mark.parametrize("style", ["page", "offset"])
@pytest.mark.parametrize("states_total", [True, False])
def test_rows_that_fill_a_short_page_after_it_was_read_come_once(project, api, style, states_total):
    def answer(request):
        has_ended = any(each.query in ({"page": "4"}, {"offset": "5"}) for each in api.requests)
        ids, query = [*BEFORE, 6, 7] if has_ended else BEFORE, request.query
        start = int(query["offset"]) if "offset" in query else 2 * (int(query["page"]) - 1)
        return Reply(
            rows(*ids[start : start + 2]), headers={"X-Total-Count": len(ids) if states_total else None}
        )

    connect(project, api.url, STYLES[style])
    api.answer = answer

    assert stored_ids(project) == [*BEFORE, 6, 7]
