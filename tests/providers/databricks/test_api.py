"""The Databricks engine against a server that speaks the documented API. No SQL is run."""

import logging
import time
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import pyarrow as pa
import pytest

from patternops_core.contracts.errors import StageTimeoutError, TerminalError, ThrottledError, TransientError
from patternops_core.contracts.provider import Site
from patternops_core.providers.databricks import meaning, service
from patternops_core.providers.databricks.backend import DatabricksBackend
from patternops_core.registry import providers
from patternops_core.sql.analysis import parse_query
from tests.support.databricks import TOKEN, StatementError, Workspace, refusal
from tests.support.s3 import serving, with_tls, write_profile

NUMBERS = pa.table({"n": range(25)})


@pytest.fixture
def workspace(monkeypatch):
    monkeypatch.setattr(service, "FIRST_PAUSE", 0.002)
    monkeypatch.setattr(meaning, "_FIT", set())
    with serving(Workspace(lambda statement: NUMBERS)) as fresh:
        fresh.chunk_rows, fresh.second = 10, 0.02
        yield fresh


def engine(workspace, **options):
    given = {key: value for key, value in workspace.engine.items() if key != "type"}
    return providers.create("engine", "databricks", given | options, Site(Path(), Path()))


@pytest.fixture
def warehouse(workspace):
    with closing(engine(workspace).connect()) as connected:
        yield connected


@pytest.fixture
def backend(workspace, tmp_path):
    store = providers.create("store", "delta", {}, Site(tmp_path, tmp_path))
    meaning._FIT.add((workspace.host, workspace.engine["warehouse"]))
    with closing(DatabricksBackend(engine(workspace).connect(), store, "UTC")) as opened:
        yield opened


def numbers(warehouse, result):
    return [int(each) for table in warehouse.tables(result) for each in table[0].to_pylist()]


def spoil(workspace, sign, *answers):
    """The next requests with the sign in their line get these answers."""
    left = list(answers)
    workspace.spoil = lambda line: left.pop(0) if left and sign in line else None


def until_cancelled(statement):
    statement.cancelled.wait(10)
    return NUMBERS


def slowly(statement):
    time.sleep(0.3)
    return NUMBERS


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("rows", [0, 10, 25])
def test_chunks_come_whole_and_in_order_as_often_as_they_are_read(workspace, warehouse, large, rows):
    workspace.run = lambda statement: NUMBERS.slice(0, rows)

    result = warehouse.run("select 1", large=large)

    assert numbers(warehouse, result) == numbers(warehouse, result) == list(range(rows))
    assert any("/storage/" in each for each in workspace.seen) == bool(large and rows)


def test_a_link_that_has_expired_is_asked_for_again(workspace, warehouse):
    result = warehouse.run("select 1", large=True)
    workspace.links.clear()

    assert numbers(warehouse, result) == list(range(25))
    assert f"GET /api/2.0/sql/statements/{result.statement}/result/chunks/0" in workspace.seen


def test_a_result_that_has_expired_is_a_passing_error(workspace, warehouse):
    result = warehouse.run("select 1")
    workspace.statements.clear()

    with pytest.raises(TransientError, match="keeps a result for an hour"):
        numbers(warehouse, result)


@pytest.mark.parametrize(("closes", "statements"), [(False, 1), (True, 2)])
def test_a_stream_is_read_twice_and_run_again_only_if_it_was_closed(workspace, backend, closes, statements):
    workspace.closes_when_read = closes
    rows = backend.compute(backend.view(parse_query("select 1::bigint as n", "p").tree, ["n"]))

    assert [pa.Table.from_batches(rows.open()) for _ in range(2)] == [NUMBERS, NUMBERS]
    assert len(workspace.statements) == statements


def test_a_result_that_is_closed_midway_is_a_passing_error(workspace, warehouse):
    result = warehouse.run("select 1")
    workspace.statements[result.statement].status = {"state": "CLOSED"}

    with pytest.raises(TransientError, match="no longer has it"):
        numbers(warehouse, result)


def test_a_hiccup_in_the_last_download_needs_no_new_link(workspace, warehouse):
    workspace.closes_when_read, workspace.chunk_rows = True, 25
    spoil(workspace, "/storage/", "hang up", (503, {}, b""))

    assert numbers(warehouse, warehouse.run("select 1", large=True)) == list(range(25))


def test_a_workspace_without_tls_is_refused_at_validation(project, workspace):
    plain = workspace.engine | {"host": "http://workspace.invalid"}
    write_profile(project, engine=plain, store={"type": "delta", "path": "s3://lake/store"})
    project.pipeline("s: {transform: select 1 as n}")

    (problem,) = project.problems()

    assert "the token would travel unencrypted" in problem


def test_a_result_that_lacks_rows_is_never_taken_for_whole(workspace, warehouse):
    result = warehouse.run("select 1")
    spoil(workspace, "/chunks/1", (200, {}, {"data_array": [["10"]]}))
    with pytest.raises(TransientError, match="has 25 rows, but 11 came"):
        numbers(warehouse, result)

    workspace.most_linked_rows = 20
    with pytest.raises(TerminalError, match="was cut short"):
        warehouse.run("select 1", large=True)


def test_limits_on_size_are_named(workspace, warehouse):
    with pytest.raises(TerminalError, match="Databricks takes 16,777,216"):
        warehouse.run("é" * (8 << 20) + " ")
    assert workspace.seen == []

    workspace.run = lambda statement: pa.table({"text": ["x" * (26 << 20)]})
    with pytest.raises(TerminalError, match="more than the 25 MiB"):
        warehouse.run("select 1")


def test_a_stopped_warehouse_is_waited_for_with_growing_pauses(workspace, warehouse, monkeypatch):
    workspace.state, pauses = "STOPPED", []

    def pause(seconds):
        pauses.append(seconds)
        if len(pauses) == 30:
            workspace.started.set()
            next(iter(workspace.statements.values())).ended.wait(10)

    monkeypatch.setattr(warehouse, "_pause", pause)

    assert warehouse.run("select 1").rows == 25
    assert pauses == sorted(pauses)
    assert (len(pauses), pauses[0], pauses[-1]) == (30, service.FIRST_PAUSE, 5)


def test_an_interrupt_cancels_the_statement_and_no_later_one(workspace, warehouse):
    workspace.run = until_cancelled
    spoil_nothing = workspace.spoil
    workspace.spoil = lambda line: warehouse.interrupt()

    with pytest.raises(StageTimeoutError):
        warehouse.run("select 1")

    assert [each.cancelled.is_set() for each in workspace.statements.values()] == [True]
    workspace.run, workspace.spoil = slowly, spoil_nothing
    assert warehouse.run("select 1").rows == 25


def test_a_statement_that_someone_else_cancels_is_not_retried(workspace, warehouse):
    workspace.run = lambda statement: statement.cancelled.set() or NUMBERS

    with pytest.raises(TerminalError, match="was cancelled in Databricks"):
        warehouse.run("select 1")


def test_hiccups_do_not_end_a_running_statement_but_an_outage_does(workspace, warehouse):
    workspace.run = slowly
    spoil(
        workspace, "GET", refusal(429, "REQUEST_LIMIT_EXCEEDED", Retry_After=0), "hang up", refusal(502, "")
    )
    assert warehouse.run("select 1").rows == 25

    workspace.run = until_cancelled
    spoil(workspace, "GET", *[refusal(503, "TEMPORARILY_UNAVAILABLE")] * service.TRIES)
    with pytest.raises(TransientError, match="cannot follow the statement"):
        warehouse.run("select 1")
    assert [each.cancelled.is_set() for each in workspace.statements.values()] == [False, True]


@pytest.mark.parametrize(
    ("answer", "kind", "words", "seconds"),
    [
        (refusal(429, "REQUEST_LIMIT_EXCEEDED", Retry_After=90), ThrottledError, "429 REQUEST_LIMIT", 90),
        (refusal(429, "", Retry_After="soon"), ThrottledError, "429", 30),
        (refusal(503, "TEMPORARILY_UNAVAILABLE", Retry_After=7), ThrottledError, "503", 7),
        ((500, {}, b"<html>"), TransientError, "500", None),
        ("hang up", TransientError, "there was no answer", None),
        (refusal(401, "UNAUTHENTICATED"), TerminalError, "check `token`", None),
        (refusal(403, "PERMISSION_DENIED"), TerminalError, "CAN USE", None),
        (refusal(404, "RESOURCE_DOES_NOT_EXIST"), TerminalError, "check `host` and `warehouse`", None),
        ((303, {"Location": "/login"}, b""), TerminalError, "check `host`", None),
        ((200, {}, b"<html>"), TerminalError, "not Databricks'", None),
        ((200, {}, {"statement_id": "../x"}), TerminalError, "not Databricks'", None),
    ],
)
def test_a_refused_statement_is_classified_and_not_sent_again(
    workspace, warehouse, answer, kind, words, seconds
):
    spoil(workspace, "POST", answer)

    with pytest.raises(kind, match=words) as caught:
        warehouse.run("select 1")

    assert getattr(caught.value, "pause", None) == (seconds and timedelta(seconds=seconds))
    assert len(workspace.seen) == 1
    assert TOKEN not in str(caught.value)


@pytest.mark.parametrize(
    ("message", "code", "kind", "words"),
    [
        ("[CAST_INVALID_INPUT] The value 'hunter2'", "BAD_REQUEST", TerminalError, "use try_cast()"),
        ("[USER_RAISED_EXCEPTION] patternops_fault conversion date", "BAD_REQUEST", TerminalError, "to DATE"),
        ("[INSUFFICIENT_PERMISSIONS] hunter2", "BAD_REQUEST", TerminalError, "grant READ FILES"),
        ("[FAILED_READ_FILE.FILE_NOT_EXIST] hunter2", "BAD_REQUEST", TransientError, "cannot find a file"),
        ("[NEW_ONE] hunter2\n== SQL ==\n'DIVIDE_BY_ZERO'", "BAD_REQUEST", TerminalError, "with NEW_ONE"),
        ("a value [HUNTER2]", "UNKNOWN", TerminalError, "with UNKNOWN"),
        ("hunter2", "SERVICE_UNDER_MAINTENANCE", TransientError, "SERVICE_UNDER_MAINTENANCE"),
        ("hunter2", "RESOURCE_EXHAUSTED", ThrottledError, "has no room"),
    ],
)
def test_a_failed_statement_is_classified_without_its_words(workspace, warehouse, message, code, kind, words):
    def failing(statement):
        raise StatementError(message, code)

    workspace.run = failing

    with pytest.raises(kind) as caught:
        warehouse.run("select 1")

    assert words in str(caught.value)
    assert next(iter(workspace.statements)) in str(caught.value)
    assert "hunter2" not in str(caught.value).lower()


def test_no_log_or_error_shows_the_token_or_a_link(workspace, warehouse, caplog):
    caplog.set_level(logging.DEBUG)
    result = warehouse.run("select 1", large=True)
    workspace.spoil = lambda line: "hang up" if "/storage/" in line else None

    with pytest.raises(TransientError, match="workspace's storage") as caught:
        numbers(warehouse, result)

    shown = f"{caplog.text} {caught.getrepr(style='native')} {result!r} {vars(warehouse)}"
    assert caplog.text
    assert [each for each in (TOKEN, "signature=", "a-key-for-the-link") if each in shown] == []


def test_doctor_checks_the_settings_of_a_running_warehouse_and_starts_no_other(workspace):
    workspace.state = "STOPPED"
    assert "not running" in engine(workspace).check()
    assert workspace.statements == {}

    workspace.state, workspace.run = "RUNNING", lambda statement: pa.table({"c0": [False], "c1": [True]})
    with pytest.raises(TerminalError, match="set ANSI_MODE to true"):
        engine(workspace).check()

    workspace.run = lambda statement: pa.table({"c0": [True], "c1": [True]})
    assert engine(workspace).check() == "the SQL warehouse Starter, running in ANSI mode"


def test_a_private_authority_is_trusted_only_if_it_is_named(tmp_path):
    workspace = Workspace(None)
    authority = with_tls(workspace, tmp_path)
    workspace.host, workspace.state = workspace.host.replace("http:", "https:"), "STOPPED"

    with serving(workspace):
        with pytest.raises(TerminalError, match="set `ca_file`"):
            engine(workspace).check()
        assert "Starter" in engine(workspace, ca_file=authority).check()


@pytest.mark.parametrize(
    ("sql", "words"),
    [
        ("select 1::decimal(38,10) + 1::decimal(38,10) as n", "cast its parts to narrower decimals"),
        ("select upper(x || (select $word)) as n from (select 'a' as x)", "select it as a column in a CTE"),
        ("select now() + span as n from (select interval 1 day as span)", "write it where it is added"),
    ],
)
def test_sql_that_needs_a_setting_is_refused_at_validation(project, workspace, sql, words):
    write_profile(project, engine=workspace.engine, store={"type": "delta", "path": "s3://lake/store"})
    project.pipeline(f's: {{transform: "{sql}"}}', header="parameters: {word: {type: text, default: a}}")

    (problem,) = project.problems()

    assert words in problem
    assert workspace.seen == []
