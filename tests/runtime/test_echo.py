import socket
import sqlite3
import subprocess
import threading
from contextlib import closing

import pytest
from sqlalchemy import create_engine, inspect

from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.results import StageResult, Status
from patternops_core.echo.database import Database, migrate, state_url
from patternops_core.echo.journal import Journal
from patternops_core.echo.states import IllegalMoveError, check_move
from patternops_core.runtime.request import RunRequest, proposed_run
from patternops_core.runtime.workspace import Workspace
from tests.support.project import COMMAND


def test_a_stage_cannot_end_without_having_started():
    check_move("s", Status.PENDING, Status.RUNNING)
    with pytest.raises(IllegalMoveError, match="from pending to completed"):
        check_move("s", Status.PENDING, Status.COMPLETED)


def test_a_superseded_attempt_cannot_overwrite_its_successor(project):
    project.pipeline("s: {transform: select 1}")
    journal = Journal(Workspace(project.plan().environment).state, "p", "r")
    journal.join(proposed_run(project.plan(), RunRequest(run_id="r")), "local", {"s": 0})
    assert project.history()[0].status == "waiting"
    journal.start("s", 1, "old")
    journal.start("s", 2, "new")

    journal.finish("old", StageResult(pipeline="p", stage="s", run_id="r", status=Status.COMPLETED), {})

    assert project.history()[0].status == "running"


def test_parallel_runs_trip_over_neither_the_lock_nor_each_others_commits(project):
    # A run whose input has been overtaken must compute `t` again, and only that takes a retry.
    project.pipeline("""
        s: {transform: select 1 as n, write: append, policy: {retry: {max: 0}}}
        t: {transform: "select now() as at_, count(*) as n from s", policy: {retry: {max: 5, delay: 1s}}}
    """)
    run_ids = ["a", "b", "c", "d", "twin", "twin"]

    runs = [
        subprocess.Popen([COMMAND, "run", project.root, "--run-id", each], stdout=subprocess.DEVNULL)
        for each in run_ids
    ]

    assert [run.wait() for run in runs] == [0] * len(runs)
    assert sorted(project.column("select _run_id from p.s")) == sorted(set(run_ids))
    assert {run.status for run in project.history()} == {"completed"}


def test_migrations_run_once_in_order_and_a_newer_format_is_refused(tmp_path):
    Database(state_url(None, tmp_path, tmp_path))
    steps = [
        lambda connection: connection.exec_driver_sql("create table second (a)"),
        lambda connection: connection.exec_driver_sql("alter table second rename to third"),
    ]
    engine = create_engine(f"sqlite:///{tmp_path}/state.db")

    for _ in range(2):
        with engine.begin() as connection:
            migrate(connection, steps)

    assert "third" in inspect(engine).get_table_names()
    engine.dispose()
    with pytest.raises(TerminalError, match="format 3, newer than 1; upgrade"):
        Database(state_url(None, tmp_path, tmp_path))


def test_a_failure_that_cannot_be_recorded_is_never_soft(project):
    project.pipeline("s: {transform: select 1, policy: {on_failure: continue}}")
    project.write(".patternops/state.db", "not a database, by any means" * 10)

    report = project.run()

    assert report.status == "failed"
    assert "state database is damaged" in report.stages["s"].error


def test_a_lock_held_elsewhere_only_delays_a_stage(project):
    project.pipeline("s: {transform: select 1, policy: {retry: {max: 0}}}")
    project.complete()
    with closing(sqlite3.connect(project.root / ".patternops/state.db", check_same_thread=False)) as other:
        other.execute("begin exclusive")
        threading.Timer(0.5, other.rollback).start()

        project.complete()


@pytest.mark.postgres
def test_state_in_postgresql_holds_parallel_runs_from_its_very_first(project, postgres_state):
    project.pipeline(
        "s: {transform: select 1 as n, write: append, policy: {retry: {max: 0}}}\nt: {transform: from s}"
    )
    run_ids = ["a", "b", "twin", "twin"]

    runs = [
        subprocess.Popen([COMMAND, "run", project.root, "--run-id", each], stdout=subprocess.DEVNULL)
        for each in run_ids
    ]

    assert [run.wait() for run in runs] == [0] * len(runs)
    assert {(run.run_id, run.status) for run in project.history()} == {
        (each, "completed") for each in run_ids
    }
    assert project.history("a")[0].window == project.complete(run_id="a")["s"].window
    assert not (project.root / ".patternops/state.db").exists()


@pytest.mark.postgres
def test_a_state_database_that_refuses_us_is_terminal_and_one_that_is_away_is_retried(
    project, postgres_state, monkeypatch
):
    project.pipeline("s: {transform: select 1, policy: {retry: {max: 1}}}")
    monkeypatch.setenv("STATE", postgres_state.set(password="not-the-password").render_as_string(False))

    assert "authentication failed" in (error := project.error())
    assert (project.waits, "not-the-password" in error) == ([], False)

    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        monkeypatch.setenv("STATE", postgres_state.set(port=unheard.getsockname()[1]).render_as_string(False))
        assert "the state database cannot be used" in project.error()
    assert project.waits == [2]


@pytest.mark.parametrize(
    ("url", "mode"),
    [
        ("postgres://db.example/x", "verify-full"),
        ("postgresql+psycopg2://db.example/x?sslmode=disable", "disable"),
        ("postgresql://localhost/x", None),
    ],
)
def test_state_on_another_machine_needs_tls_unless_the_url_says_otherwise(tmp_path, url, mode):
    assert state_url(url, tmp_path, tmp_path).query.get("sslmode") == mode
