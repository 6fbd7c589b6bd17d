"""A SQL warehouse as the engine, with Spark behind its API: only the profile changes, and the guarantees hold."""

import re

import pytest

from patternops_core.contracts.errors import StageTimeoutError, TerminalError
from patternops_core.providers.databricks import meaning
from patternops_core.providers.databricks.backend import DatabricksBackend
from patternops_core.runtime.clocks import repeating
from tests.support import engines
from tests.support.databricks import TOKEN
from tests.support.engines import all_in, found_in, loaded, payments, query
from tests.support.remote_engines import RemoteGuarantees, sessions
from tests.support.s3 import write_profile

pytestmark = pytest.mark.databricks


@pytest.fixture
def use(project, workspace, bucket):
    def choose(engine=workspace.engine):
        write_profile(project, engine=engine, store=bucket.place("delta", "store"))

    choose()
    return choose


@pytest.fixture
def backend(project, use):
    project.pipeline("s: {transform: select 1 as n}")
    with sessions(project.plan().environment) as (remote, _):
        yield remote


@pytest.fixture
def kept(workspace, bucket):
    def results():
        return [each.table.to_pylist() for each in workspace.statements.values() if each.table]

    return lambda: f"{workspace.history()} {results()}".encode() + all_in(bucket)


class TestGuarantees(RemoteGuarantees):
    session = DatabricksBackend


def test_the_payments_example_gives_the_same_datasets_and_quarantines(tmp_path, workspace, bucket, kept):
    own = payments(tmp_path / "own", engine=workspace.engine, store=bucket.place("delta", "store"))

    assert own == payments(tmp_path / "embedded")
    assert "version as of" in workspace.history()
    assert found_in(kept(), "@example.com", "Customer ", TOKEN) == []


def test_a_run_that_another_overtakes_at_its_commit_loses_and_doubles_nothing(project, use, monkeypatch):
    engines.assert_an_overtaken_run_loses_and_doubles_nothing(project, use, monkeypatch)


def test_quarantined_rows_are_replayed_and_a_person_is_erased(project, use, kept):
    erased = engines.assert_quarantined_rows_are_replayed_and_a_person_is_erased(project, use)

    assert found_in(kept(), *erased) == []


def test_an_interrupt_cancels_the_statement_and_leaves_the_session_usable(backend, workspace):
    rows = loaded(backend, n=list(range(5000)))

    with repeating(backend.interrupt, first=0.5, every=0.2), pytest.raises(StageTimeoutError):
        backend.fetch(query("select max(a.n % (b.n + c.n + 1)) as n from t a, t b, t c", t=rows))

    statement = list(workspace.statements.values())[-1]
    assert statement.ended.wait(60)
    assert statement.status == {"state": "CANCELED"}
    assert backend.fetch(query("select count(*) as n from t", t=rows)) == (5000,)


def test_a_warehouse_out_of_ansi_mode_is_refused(project, use, warehouse, monkeypatch):
    project.pipeline("s: {transform: select 1 as n}")
    monkeypatch.setattr(meaning, "_FIT", set())
    warehouse.spark.conf.set("spark.sql.ansi.enabled", "false")
    try:
        assert "set ANSI_MODE to true" in project.error()
    finally:
        warehouse.spark.conf.unset("spark.sql.ansi.enabled")


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("cast(word as integer)", "a value could not be converted to INTEGER; use try_cast()"),
        ("cast(n as decimal(18,0)) * 9000", "a number overflowed its type"),
        ("n * n", "a number overflowed its type"),
        ("n // (n - n)", "a number was divided by zero"),
        ("strptime(word, '%Y')", "a value does not fit the date format"),
    ],
)
def test_errors_name_their_cause_and_neither_they_nor_the_history_a_value(backend, workspace, value, cause):
    rows = loaded(backend, word=["hunter2"], n=[987654321987654321])

    with pytest.raises(TerminalError, match=re.escape(cause)) as caught:
        backend.fetch(query(f"select {value} as v from t", t=rows))

    assert not re.search("hunter2|987654321|8888888", f"{caught.value} {workspace.history()}")
