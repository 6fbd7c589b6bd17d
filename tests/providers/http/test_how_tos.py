"""Runs the how-to pages against servers that behave as the APIs of real data teams do."""

import io
import json
import re
import zipfile

import openpyxl
import pytest

from tests.support.api import Reply
from tests.support.project import REPOSITORY, hashed

SECRET = "marked-secret"


@pytest.fixture
def follow(project, api, other, monkeypatch):
    def write_files(page):
        text = (REPOSITORY / "docs/how-to" / page).read_text()
        text = text.replace("https://api.example.com", api.url).replace(
            "https://files.example.com", other.url
        )
        for name, content in re.findall(r"^```yaml\n# (\S+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
            project.write(name, content)

    monkeypatch.setenv("API_SECRET", SECRET)
    return write_files


def test_the_paged_reviews_of_each_course(project, api, follow):
    follow("child-endpoints.md")
    courses = [{"id": each, "name": f"c{each}", "reviews": 2} for each in (1, 2, 3)]
    reviews = {"1": [{"stars": 5}, {"stars": 4}], "2": [{"stars": 1}, {"stars": 2}]}

    def answer(request):
        items = courses if request.path == "/v1/courses" else reviews.get(request.path.split("/")[3])
        if request.headers["X-Api-Key"] != SECRET or items is None:
            return Reply(status=404)
        page = int(request.query.get("page", 1))
        return {"items": items[page - 1 : page], "meta": {"next_page": page + 1 if items[page:] else None}}

    api.answer = answer
    assert project.complete("school")["reviews"].counts.written == 4
    assert api.targets[0] == "/v1/courses?state=published&state=archived"

    courses[1]["reviews"], reviews["2"] = 1, [{"stars": 3}]
    api.requests.clear()
    project.complete("school")

    assert api.targets[3:] == ["/v1/courses/2/reviews"]
    assert project.rows("select parent_id, parent_name, stars from school.reviews order by stars") == [
        (2, "c2", 3),
        (1, "c1", 4),
        (1, "c1", 5),
    ]


def test_the_issues_of_a_repository_by_graphql(project, api, follow):
    follow("graphql.md")
    issues = [
        {
            "number": each,
            "title": "old",
            "updatedAt": f"2026-03-0{each}T00:00:00Z",
            "author": {"login": "ann"},
        }
        for each in (1, 2, 3)
    ]

    def answer(request):
        variables = request.json["variables"]
        found = [each for each in issues if each["updatedAt"] > variables.get("since", "")]
        at = int(variables.get("cursor", "c0")[1:])
        info = {"hasNextPage": at + 2 < len(found), "endCursor": f"c{at + 2}"}
        return {"data": {"repository": {"issues": {"pageInfo": info, "nodes": found[at : at + 2]}}}}

    api.answer = answer
    project.complete("code")
    issues[0] |= {"title": "new", "updatedAt": "2026-03-09T00:00:00Z"}
    project.complete("code")

    assert [each.json["variables"] for each in api.requests] == [
        {"size": 100},
        {"size": 100, "cursor": "c2"},
        {"size": 100, "since": "2026-03-02T23:59:59Z"},
    ]
    assert project.column("select title from code.issues order by number") == ["new", "old", "old"]
    assert project.column("select distinct login from code.issues") == [hashed("ann")]


def test_a_session_that_runs_out_and_a_dated_archive(project, api, follow):
    follow("api-login.md")
    sessions = []

    def answer(request):
        if request.body and request.json == {"user": "reports", "password": SECRET, "operator": 66}:
            sessions.append(f"marked-{len(sessions)}")
            return {"session": {"id": sessions[-1]}, "error": None}
        offset = int(request.query["offset"])
        if request.headers["Cookie"] != f"sid={sessions[-1]}" or (offset, len(sessions)) == (1, 1):
            return Reply(status=401)
        return {"list": [{"device": offset, "day": request.path.split("/")[3]}] * (offset < 2), "error": None}

    api.answer = answer
    project.complete("fleet", window="2026-03-01")

    lines = (project.root / "archive/dt=2026-03-01/devices.jsonl").read_text().splitlines()
    assert list(map(json.loads, lines)) == [{"device": each, "day": "2026-03-01"} for each in (0, 1)]
    assert (len(sessions), project.files_holding(["marked"])) == (2, [])


def test_a_feed_a_workbook_and_an_export(project, api, other, follow):
    follow("download-files.md")
    feed, report, book = io.BytesIO(), io.BytesIO(), openpyxl.Workbook()
    with zipfile.ZipFile(feed, "w") as archive:
        archive.writestr("feed/stops.txt", "stop_id,stop_name\n007,Main St\n")
        archive.writestr("feed/stop_times.txt", "trip_id,stop_id\n1,007\n")
    book.active.append(["Read me"])
    sheet = book.create_sheet("Monthly")
    for row in (["Month", "Trips"], ["May", 12]):
        sheet.append(row)
    book.save(report)
    other.answer = lambda request: feed.getvalue()
    api.answer = lambda request: {
        "/open-data/feed.zip": Reply(status=302, headers={"Location": f"{other.url}/a1?signature=b"}),
        "/open-data/reports/2025/ridership.xlsx": report.getvalue(),
        "/open-data/export?table=fares": b"zone,cents\nA,250\n",
    }[request.target]

    project.complete("transit", year="2025")

    assert project.rows("from transit.stops, transit.ridership, transit.fares") == [
        ("007", "Main St", "May", 12, "A", 250)
    ]
