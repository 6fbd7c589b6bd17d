"""A load that was cut short goes on from its last checkpoint, if that gives the rows of a whole read."""

import os
import subprocess

import pytest

from tests.support.api import Reply, connect, rows, stored_ids, write_profile
from tests.support.project import COMMAND, hashed

BY_OFFSET = "pagination: offset"


class Listing:
    """Two records a page, by offset. It fails once, at `fails_at`."""

    def __init__(self, api, records, fails_at):
        self.api, self.records, self.fails_at = api, records, fails_at
        api.answer = self

    def __call__(self, request):
        offset = int(request.query["offset"])
        if offset == self.fails_at:
            self.fails_at = None
            self.api.requests.clear()
            return Reply(status=500)
        return Reply(self.records[offset : offset + 2], headers={"X-Total-Count": len(self.records)})

    @property
    def offsets(self):
        return [int(request.query["offset"]) for request in self.api.requests]


def test_a_killed_load_goes_on_and_has_kept_no_masked_value_or_token(project, api):
    style = (
        "pagination: {type: url, next: next}, checkpoint_every: 0, auth: {type: bearer, token: marked-token}"
    )
    connect(project, api.url, style, "read: {records: data}", "columns: {email: {type: text, mask: hash}}")
    people = [f"marked{number}@example.com" for number in range(5)]

    def answer(request):
        at = people.index(request.query["after"]) + 1 if request.query else 0
        if at == 3 and process.poll() is None:
            process.kill()
        following = f"?after={people[at]}&token=marked-token" if at < 4 else None
        return {"data": [{"id": at, "email": people[at]}], "next": following}

    api.answer = answer
    process = subprocess.Popen([COMMAND, "run", "p.yaml", "--run-id", "r"], cwd=project.root, env=os.environ)
    assert process.wait() == -9
    assert project.files_holding(["marked"], inputs=["patternops.yaml"]) == []
    api.requests.clear()

    result = project.complete(run_id="r")["s"]

    assert [request.query["after"] for request in api.requests] == people[1:4]
    assert "resumed: 3 pages had been staged by an earlier attempt" in result.warnings
    assert project.rows("select id, email, _source from p.s order by id") == [
        (at, hashed(each), f"v1/orders:{at + 1}") for at, each in enumerate(people)
    ]
    api.requests.clear()
    assert (stored_ids(project), len(api.requests)) == ([0, 1, 2, 3, 4], 5)


@pytest.mark.parametrize(
    ("options", "later", "offsets"),
    [
        ("", rows(1, 2, 3, 4, 5), [2, 4, 5]),
        ("", rows(2, 3, 4, 5), [2, 0, 2, 4]),
        (", resume_within: 0", rows(1, 2, 3, 4, 5), [0, 2, 4, 5]),
        ("", rows(1, 2, 3, 4, 4.5), [2, 4, 5, 0, 2, 4, 5]),
    ],
    ids=["same", "shifted", "stale", "other type"],
)
def test_a_failed_load_begins_again_where_going_on_could_be_wrong(project, api, options, later, offsets):
    connect(project, api.url, BY_OFFSET + options)
    listing = Listing(api, rows(1, 2, 3, 4, 5), fails_at=4)
    assert "page 3 of `v1/orders` answered 500" in project.error(run_id="r")
    listing.records = later

    assert stored_ids(project, run_id="r") == [each["id"] for each in later]
    assert listing.offsets == offsets


def test_a_later_run_takes_no_page_of_an_earlier_snapshot(project, api):
    connect(project, api.url, BY_OFFSET)
    listing = Listing(api, rows(1, 2, 3, 4, 5), fails_at=4)
    project.error()
    listing.records = rows(0, 2, 3, 4, 5)

    assert stored_ids(project) == [0, 2, 3, 4, 5]


def test_without_credentials_it_takes_the_mask_key_to_read_where_a_load_stopped(project, api, monkeypatch):
    connect(project, api.url, BY_OFFSET)
    listing = Listing(api, rows(1, 2, 3, 4, 5), fails_at=4)
    project.error(run_id="r")
    monkeypatch.setenv("PATTERNOPS_MASK_KEY", "another-key-for-tests-only-90b2e1")

    assert (stored_ids(project, run_id="r"), listing.offsets) == ([1, 2, 3, 4, 5], [0, 2, 4, 5])


def test_force_reads_all_anew(project, api):
    connect(project, api.url, BY_OFFSET)
    listing = Listing(api, rows(1, 2, 3, 4, 5), fails_at=4)
    project.error(run_id="r")

    project.complete(run_id="r", force=True)

    assert listing.offsets == [0, 2, 4, 5]


def test_a_row_that_changed_during_the_break_comes_with_the_next_run(project, api):
    stage = "write: {mode: merge, key: id, order_by: at}"
    connect(project, api.url, BY_OFFSET, "incremental: {cursor: at}", stage)
    records = [{"id": each, "at": each} for each in range(1, 6)]
    Listing(api, records, fails_at=4)
    project.error()
    records[0]["at"], records[4]["at"] = 8, 9

    project.complete()
    project.complete()

    assert project.column('select "at" from p.s order by id') == [8, 2, 3, 4, 9]


def test_parents_whose_children_are_staged_are_not_asked_for_again_unless_they_changed(project, api, slept):
    write_profile(project, api.url, "concurrent_requests: 1")
    project.pipeline(
        """
        orders: {acquire: {object: orders.csv}}
        s: {acquire: {from: api, object: "{id}", per: orders, incremental: {changes: orders}}}
        """,
        header="policy: {retry: {max: 0}}",
    )

    def fails_at(number, state="open"):
        api.requests.clear()
        project.write("orders.csv", f"id,state\n1,{state}\n2,open\n3,open\n4,open\n")
        api.answer = lambda request: Reply(status=503) if request.path == f"/{number}" else rows(state)
        assert project.run().stages["s"].status == ("failed" if number else "completed")
        return api.targets[0]

    assert [fails_at(3), fails_at(2, "paid"), fails_at(4, "paid"), fails_at(None, "paid")] == [
        "/1",
        "/1",
        "/2",
        "/4",
    ]
    assert project.rows("select id, parent_id from p.s order by 2") == [
        ("paid", each) for each in (1, 2, 3, 4)
    ]
