"""What is waited for, what the orchestrator retries, and what is refused before anything is asked."""

import gzip
import subprocess
import sys
import threading

import pytest

from patternops_core.contracts.connection import Reading
from patternops_core.contracts.errors import StageTimeoutError, TerminalError, ThrottledError, TransientError
from patternops_core.contracts.provider import Site
from patternops_core.definition.pipeline import Acquire
from patternops_core.registry import providers
from patternops_core.services.setup.doctor import diagnose
from tests.support.api import Reply, connect, rows, stored_ids

GZIP = {"Content-Encoding": "gzip"}


@pytest.fixture
def failure(api, tmp_path, request):
    def read(check_deadline=lambda: None, **options):
        source = providers.create("connection", "http", {"url": api.url, **options}, Site(tmp_path, tmp_path))
        reading = Reading(
            acquire=Acquire(object="v1/orders"),
            scratch=tmp_path,
            query={"who": "marked-value"},
            check_deadline=check_deadline,
            on_close=request.addfinalizer,
        )
        with pytest.raises((TerminalError, TransientError, StageTimeoutError)) as caught:
            assert source.parts(reading)[0].columns
        assert "marked" not in str(caught.value)
        return caught.value

    return read


def busy(after, status=429, **headers):
    return Reply(status=status, headers={"Retry-After": after, **headers})


@pytest.mark.parametrize(
    ("reply", "kind", "expected"),
    [
        (Reply(b"marked-body", 500), TransientError, "answered 500"),
        (Reply(b"marked-body", 429), TransientError, "answered 429"),
        (busy("soon", 503), TransientError, "answered 503"),
        (Reply(status=0, hang_up=True), TransientError, "connection broke"),
        (Reply(b"[]", headers={"Content-Length": 99}, hang_up=True), TransientError, "connection broke"),
        (Reply(b'[{"marked', headers={"Content-Length": None}, hang_up=True), TransientError, "cut short"),
        (Reply(gzip.compress(b"[]")[:-4], headers=GZIP), TransientError, "cut short"),
        (Reply(b"marked-body", 400), TerminalError, "400 Bad Request; check `query`"),
        (Reply(b"marked-body", 401), TerminalError, "401 Unauthorized; check `auth`"),
        (
            Reply(b"marked", 403, {"X-RateLimit-Remaining": "4999", "X-RateLimit-Reset": "1714564807"}),
            TerminalError,
            "403 Forbidden; check that the credentials",
        ),
        (Reply({"error": {"reason": "userRateLimitExceeded"}}, 403), TransientError, "a rate limit"),
        (Reply([{"errorCode": "REQUEST_LIMIT_EXCEEDED"}], 403), TransientError, "a rate limit"),
        (Reply(b"marked-body", 404), TerminalError, "404 Not Found; check `object`"),
        (Reply(b"marked-body"), TerminalError, "is not JSON"),
    ],
)
def test_a_failure_is_classified_and_not_tried_again(api, failure, reply, kind, expected):
    api.replies(reply)

    error = failure()

    assert (type(error), len(api.requests)) == (kind, 1)
    assert expected in str(error)


def test_silence_is_transient(api, failure):
    given_up = threading.Event()
    api.answer = lambda request: given_up.wait() and []

    error = failure(timeout="20ms")
    given_up.set()

    assert (type(error), "`timeout` of 20ms" in str(error)) == (TransientError, True)


def test_a_pause_is_waited_out_and_the_pages_so_far_are_kept(project, api, slept):
    connect(project, api.url, "pagination: {type: page, start: 1, recheck: false}, max_wait: 10s")
    dated = busy("Wed, 01 May 2024 00:00:07 GMT", 503, Date="Wed, 01 May 2024 00:00:00 GMT")
    api.replies(rows(1), busy("3"), dated, rows(2), [])

    assert stored_ids(project) == [1, 2]
    assert [request.query["page"] for request in api.requests] == ["1", "2", "2", "2", "3"]
    assert sum(slept) == 10


NOON = {"Date": "Wed, 01 May 2024 12:00:00 GMT"}


@pytest.mark.parametrize(
    ("status", "headers"),
    [
        (403, {"Retry-After": "7"}),
        (403, {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "1714564807"}),
        (429, {"X-Rate-Limit-Reset": "1714564807000"}),
        (429, {"X-RateLimit-Reset": "2024-05-01T12:00:07Z"}),
        (429, {"RateLimit-Remaining": "0", "RateLimit-Reset": "7"}),
    ],
)
def test_a_rate_limit_is_waited_out(api, failure, slept, status, headers):
    api.replies(Reply(status=status, headers=NOON | headers), Reply(status=404))

    assert ("answered 404" in str(failure()), sum(slept)) == (True, 7)


@pytest.mark.parametrize(("asked", "waited", "pause"), [("4", 8, 4), ("0", 10, 1), ("9" * 400, 0, 86_400)])
def test_waiting_has_a_limit_in_all(api, failure, slept, asked, waited, pause):
    api.answer = lambda request: busy(asked)

    error = failure(max_wait="10s")

    assert (type(error), error.pause.total_seconds(), sum(slept)) == (ThrottledError, pause, waited)


def test_the_stages_timeout_ends_a_wait(api, failure, slept):
    def check_deadline():
        if sum(slept) >= 2:
            raise StageTimeoutError("out of time")

    api.replies(busy("60"))

    assert (type(failure(check_deadline)), sum(slept)) == (StageTimeoutError, 2)


@pytest.mark.parametrize(
    ("options", "acquire", "expected"),
    [
        ("", "read: {delimiter: ';'}", "`delimiter` is for files"),
        ("", "read: {format: csv, sheet: a}", "`sheet` is for xlsx files"),
        ("", "query: {a: {b: c}}", "JSON goes in `body`"),
        ("", "body: {a: [$b]}", "unknown parameter `$b`"),
        ("", "query: {a: '{window_start}'}", "write `$window_start`"),
        ("", "body: {a: 1}, incremental: {cursor: id, parameter: a.b}", "`body` has no mapping there"),
        ("", "incremental: {changes: s}", "names the dataset of `per`"),
        ("rate_limit: fast", "", "like 10/s"),
        ("auth: {type: login, endpoint: in, cookie: sid}", "", "add `token_path`"),
        ("", "read: {records: a..b}", "empty step"),
        ("auth: {type: bearer}", "", "the type `bearer` needs `token`"),
        ("auth: {type: key, key: k}", "", "needs either `header` or `parameter`"),
        ("pagination: {type: link, start: 1}", "", "`start` is not for the type `link`"),
        ("endpoints: {a: {pagination: {type: pages}}}", "", "did you mean `page`"),
        ("headers: {'X Key': k}", "", "one word"),
    ],
)
def test_slips_are_found_at_validation(project, api, options, acquire, expected):
    connect(project, api.url, options, acquire)

    (problem,) = project.problems()

    assert expected in problem


def test_validation_imports_neither_the_client_nor_an_engine(project, api):
    connect(project, api.url)
    script = """
import pathlib, sys
from patternops_core.compiler.project import compile_file
compile_file(pathlib.Path("p.yaml").absolute())
sys.exit(" ".join({"httpx", "pyarrow", "duckdb"} & set(sys.modules)) or 0)
"""
    subprocess.run([sys.executable, "-c", script], cwd=project.root, check=True)


@pytest.mark.parametrize(("status", "state"), [(404, "ok"), (401, "failed"), (502, "failed")])
def test_doctor_asks_the_base_address(project, api, status, state):
    connect(project, api.url)
    api.replies(Reply(status=status))

    finding = next(each for each in diagnose(project.root, None) if each.subject == "connection api")

    assert (finding.state, str(status) in finding.detail) == (state, True)
