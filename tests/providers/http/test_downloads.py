"""Files that are served over HTTP."""

import gzip

import pytest

from tests.support.api import Reply, connect, stored_ids, write_profile

CSV = b"id;price\n1;1,5\n2;2,5\n"


@pytest.mark.parametrize(
    ("name", "read", "reply"),
    [
        ("export", "read: {format: csv}", gzip.compress(CSV, mtime=0)),
        ("a.csv.gz", "", Reply(gzip.compress(CSV), headers={"Content-Encoding": "gzip"})),
    ],
)
def test_the_content_says_whether_a_file_is_packed(project, api, name, read, reply):
    connect(project, api.url, acquire=read, name=name)
    api.replies(reply)

    assert stored_ids(project) == [1, 2]
    assert api.requests[0].headers["Accept"] == "*/*"


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (Reply(CSV, headers={"Content-Length": 99}, hang_up=True), "connection broke"),
        (Reply(b"<!DOCTYPE html>\n<p>Log in"), "is a web page"),
        ({"error": "no such report"}, "is JSON, which may report a failure"),
        (Reply(CSV, headers={"Link": "<?p=2>; rel=next"}), "names a next page"),
        (Reply(gzip.compress(b"1\n" * 2**20), headers={"Content-Encoding": "gzip"}), "raise `max_file_mb`"),
    ],
)
def test_what_is_not_the_whole_file_is_refused(project, api, reply, message):
    connect(project, api.url, "max_file_mb: 1", name="a.csv")
    api.replies(reply)

    assert message in project.error()


def test_each_parent_can_have_a_file(project, api):
    write_profile(project, api.url)
    project.pipeline(
        """
        years: {transform: "select unnest([2024, 2025, 2026]) as year"}
        s: {acquire: {from: api, object: "reports/{year}.csv", per: years}}
        """
    )
    files = {"2024": b"id\n1\n2\n", "2025": Reply(status=204), "2026": b"more,id\nx,3\n"}
    api.answer = lambda request: files[request.path[-8:-4]]

    project.complete()

    assert project.rows("select id, more, parent_year from p.s order by id") == [
        (1, None, 2024),
        (2, None, 2024),
        (3, "x", 2026),
    ]
