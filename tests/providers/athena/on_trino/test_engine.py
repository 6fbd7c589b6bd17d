"""Athena as the engine, with Trino behind its API: only the profile changes, and the guarantees hold."""

import re

import pytest

from patternops_core.contracts.errors import StageTimeoutError, TerminalError, TransientError
from patternops_core.providers.athena import service, session
from patternops_core.providers.athena.backend import AthenaBackend
from patternops_core.runtime.clocks import repeating
from patternops_core.runtime.workspace import Workspace
from patternops_core.sql.build import select
from tests.support import engines
from tests.support.engines import DUCKDB, all_in, found_in, loaded, payments, query
from tests.support.remote_engines import RemoteGuarantees, sessions
from tests.support.s3 import write_profile

pytestmark = pytest.mark.trino


@pytest.fixture
def use(project, athena, bucket):
    def choose(engine=athena.engine):
        write_profile(project, engine=engine, store=bucket.place("delta", "store"))

    choose()
    return choose


@pytest.fixture
def backend(project, use):
    project.pipeline("s: {transform: select 1 as n}")
    with sessions(project.plan().environment) as (remote, _):
        yield remote


@pytest.fixture
def kept(athena, bucket):
    return lambda: athena.history().encode() + all_in(bucket)


class TestGuarantees(RemoteGuarantees):
    session = AthenaBackend


def test_the_payments_example_gives_the_same_datasets_and_quarantines(tmp_path, athena, bucket, kept):
    own = payments(tmp_path / "own", engine=athena.engine, store=bucket.place("delta", "athena"))

    assert own == payments(tmp_path / "embedded")
    assert "insert into" in athena.history()
    assert (bucket.keys("athena/_work"), athena.tables()) == ([], [])
    assert found_in(kept(), "@example.com", "Customer ") == []


def test_a_dataset_of_which_athena_skips_a_file_is_not_read_as_a_smaller_one(project, use, monkeypatch):
    project.pipeline("s: {transform: select 1 as n, write: append}\nt: {transform: from s}")
    use(DUCKDB)
    project.complete()
    project.complete(stages=["s"])
    use()
    over_files = session.Session.over_files
    # Trino has no archive, so it is not told of one file.
    monkeypatch.setattr(
        session.Session, "over_files", lambda self, paths, types: over_files(self, paths[:1], types)
    )

    assert "Athena finds 1 of the 2 rows of p.s" in project.error("t", stages=["t"])


def test_a_run_that_another_overtakes_at_its_commit_loses_and_doubles_nothing(project, use, monkeypatch):
    engines.assert_an_overtaken_run_loses_and_doubles_nothing(project, use, monkeypatch)


def test_quarantined_rows_are_replayed_and_a_person_is_erased(project, use, kept):
    erased = engines.assert_quarantined_rows_are_replayed_and_a_person_is_erased(project, use)

    assert found_in(kept(), *erased) == []


def test_an_interrupt_stops_the_query_and_leaves_the_session_usable(backend, athena):
    rows = loaded(backend, n=list(range(5000)))

    with repeating(backend.interrupt, first=0.5, every=0.2), pytest.raises(StageTimeoutError):
        backend.fetch(query("select max(a.n % (b.n + c.n + 1)) as n from t a, t b, t c", t=rows))

    assert list(athena.queries.values())[-1].is_stopped
    assert backend.fetch(query("select count(*) as n from t", t=rows)) == (5000,)


def test_files_that_are_cleared_or_doubled_are_noticed(backend, project, bucket, monkeypatch):
    rows, run = loaded(backend, n=[1, 2]), service.Athena.run
    with monkeypatch.context() as patch:
        patch.setattr(service.Athena, "run", lambda *given: [run(*given), run(*given)][1])
        with pytest.raises(TransientError, match="reports 2 rows, but its files hold 4"):
            backend.stream(select(["n"], rows))

    Workspace(project.plan().environment).staging_area.clear()

    with pytest.raises(TransientError, match="work folder was cleared"):
        backend.fetch(query("select count(*) as n from t", t=rows))


def test_an_athena_that_reads_timestamps_otherwise_is_refused(project, use, monkeypatch):
    project.pipeline("a: {transform: select now() as seen}\ns: {transform: select seen from a}")
    run = service.Athena.run
    monkeypatch.setattr(session, "_READ_MICROSECONDS", set())
    monkeypatch.setattr(
        service.Athena,
        "run",
        lambda athena, sql, results: run(athena, sql.replace('"c0" as', '"c0" / 1000 as'), results),
    )

    assert "does not read the store's timestamps exactly" in project.error()


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("cast(word as integer)", "a value could not be converted to INTEGER; use try_cast()"),
        ("cast(word as json)", "a value could not be converted to JSON"),
        ("cast(n as decimal(18,0)) * 9000", "a number overflowed its type"),
        ("n * n", "a number overflowed its type"),
        ("n // (n - n)", "a number was divided by zero"),
        ("strptime(word, '%Y')", "a value does not fit the date format"),
        ("try_cast('2024/1/2' || left(word, 0) as date)", "may read otherwise than DuckDB"),
    ],
)
def test_errors_name_their_cause_and_neither_they_nor_the_history_a_value(backend, athena, value, cause):
    rows = loaded(backend, word=["hunter2"], n=[987654321987654321])

    with pytest.raises(TerminalError, match=re.escape(cause)) as caught:
        backend.fetch(query(f"select {value} as v from t", t=rows))

    assert not re.search("hunter2|987654321|8888888", f"{caught.value} {athena.history()}")
