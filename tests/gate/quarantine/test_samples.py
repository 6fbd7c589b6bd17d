"""Only metadata leaves a stage, unless the profile asks for a sample of failing rows."""

import json
import logging
import sqlite3
from types import SimpleNamespace

import pytest
from sqlalchemy import text

from patternops_core.contracts.errors import TransientError
from patternops_core.contracts.sample import Sample
from patternops_core.echo import samples
from patternops_core.services.project.definitions import open_project
from tests.support.project import hashed

STAGE = """
    s:
      acquire: {object: in.csv}
      columns:
        id: integer
        memo: %s
        email: {type: text, class: pii, mask: hash}
        card: {type: text, class: pci, mask: partial}
        city: {type: text, class: pii}
      policy: {quarantine: {limit: %s}}
"""
HEADER = "id,memo,email,card,city,extra\n"
REST = "ann@x.example,4111111111117777,Oslo,undeclared"
MEMO = "\x1b[2J[red]<b>::group::http://x.example"
RECORD = {"id": "bad-id", "memo": f"\\x1b{MEMO[1:]}", "email": hashed("ann@x.example"), "_reasons": "id.type"}


def sampled(project, rows=3, *, memo="text", limit="100%"):
    project.write(
        "patternops.yaml", f"profiles: {{dev: {{samples: {rows}}}}}" if rows else "profiles: {dev: {}}"
    )
    project.write("in.csv", f"{HEADER}1,fine,{REST}\nbad-id,{MEMO},{REST}\n")
    project.pipeline(STAGE % (memo, limit))


def sample_of(project, run_id="r", stage="s"):
    sample = project.history(run_id)[0].samples.get(stage)
    return sample and sample.records


def state_file(project):
    return (project.root / ".patternops/state.db").read_bytes()


@pytest.mark.parametrize(("limit", "status"), [("100%", "completed"), ("0", "failed")])
def test_a_sample_has_only_declared_columns_with_no_class_and_is_not_in_the_result(project, limit, status):
    sampled(project, limit=limit)

    report = project.run(run_id="r")

    assert (report.status, sample_of(project)) == (status, [RECORD])
    assert "bad-id" not in report.model_dump_json() + project.history()[0].model_dump_json()
    values = (b"ann@", b"11117777", b"*7777", b"Oslo", b"undeclared")  # Four digits alone occur in times.
    assert [each for each in values if each in state_file(project)] == []


def test_status_shows_it_as_text(project):
    sampled(project)
    project.complete(run_id="r")

    shown = project.cli("status", "--run-id", "r").stdout

    assert (RECORD["memo"] in shown, "\x1b" in shown) == (True, False)


def test_nothing_leaves_unless_the_profile_asks(project, caplog):
    sampled(project, rows=0)

    with caplog.at_level(logging.DEBUG, "patternops"):
        report = project.run(run_id="r")

    assert report.stages["s"].rows_quarantined == 1
    assert "bad-id" not in caplog.text + report.model_dump_json() + project.history("r")[0].model_dump_json()
    assert b"bad-id" not in state_file(project)


def test_rows_and_cells_are_cut_and_a_secret_is_hidden_first(project, monkeypatch):
    sampled(project)
    monkeypatch.setenv("PATTERNOPS_MASK_KEY", "top-secret-key-of-some-length")
    project.write("in.csv", HEADER + f"x,{'a' * 80}top-secret-key-of-some-length{'b' * 50},{REST}\n" * 9)

    project.complete(run_id="r")

    assert [each["memo"] for each in sample_of(project)] == [f"{'a' * 80}[mask key]{'b' * 9}…"] * 3
    project.write("patternops.yaml", "profiles: {dev: {samples: 21}}")
    assert "`samples` is at most 20" in project.problems()[0]


def test_a_malformed_row_shows_no_cell(project):
    sampled(project)
    project.write("in.csv", "name,id\nAnn,1\nBo,2\nDoe,Jane,3\n")
    project.pipeline("s: {acquire: {object: in.csv}, columns: {id: integer}}")

    project.complete(run_id="r")

    assert sample_of(project) == [{"id": None, "_reasons": "malformed"}]


def test_classes_follow_sql_and_user_code_shows_only_what_is_declared(project):
    project.code("def made(context):\n    return [{'n': 1, 'other': 'x'}]", "profiles: {dev: {samples: 1}}")
    project.pipeline(
        """
        a: {transform: "select 1 as n, 'Oslo' as city", columns: {city: {type: text, class: pii}}}
        s: {transform: "select n, upper(city) as loud from a", checks: {big: n > 1}, policy: {on_failure: pass_through}}
        u: {use: made, columns: {n: {type: integer, min: 2}}, policy: {on_failure: continue}}
        """
    )

    project.run(run_id="r")

    assert sample_of(project) == [{"n": "1", "_reasons": "big"}]
    assert sample_of(project, stage="u") == [{"n": "1", "_reasons": "n.min"}]


def test_a_sample_goes_when_its_run_is_fixed_or_a_column_gains_a_class(project):
    sampled(project)
    project.complete(run_id="earlier")
    project.complete(run_id="r")
    project.write("in.csv", f"{HEADER}1,fine,{REST}\n")

    project.complete(run_id="r")
    assert (sample_of(project), sample_of(project, "earlier")) == (None, [RECORD])

    project.pipeline(STAGE % ("{type: text, class: pii}", "100%"))
    project.complete()
    assert b"::group::" not in state_file(project)


def test_trouble_with_a_sample_does_not_hide_a_breach(project, monkeypatch):
    def fail(*arguments):
        raise TransientError("the database is busy")

    sampled(project, limit="0")
    monkeypatch.setattr(samples, "keep", fail)

    result = project.run().stages["s"]

    assert ("over the limit" in result.error, project.waits) == (True, [])
    assert result.warnings == ("no sample of failing rows was kept: the database is busy",)


def fill(database):
    for run in range(samples.KEPT_RUNS + 2):
        for dataset in ("p.gone", "p.kept"):
            sample = Sample(
                columns=("a", "_reasons"), rows=((f"value of {dataset}", "why"),) * 20 * (run + 1)
            )
            samples.keep(database, dataset, f"run{run}", sample, ["a"])


def left(database, run_id):
    with database.transaction() as connection:
        return list(samples.of_run(connection, "p", run_id))


def test_forgotten_samples_are_gone_from_the_file_as_are_those_that_aged_out(project, monkeypatch):
    connect = sqlite3.dbapi2.connect

    def as_most_builds_do(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.execute("PRAGMA secure_delete = OFF")
        return connection

    monkeypatch.setattr(sqlite3.dbapi2, "connect", as_most_builds_do)
    database = open_project(project.root, None).state
    fill(database)
    assert (left(database, "run1"), left(database, "run2")) == ([], ["gone", "kept"])

    assert samples.forget(database, ["p.gone"]) == samples.KEPT_RUNS

    assert (left(database, "run2"), b"value of p.gone" in state_file(project)) == (["kept"], False)


@pytest.mark.postgres
@pytest.mark.usefixtures("postgres_state")
def test_forgetting_gives_the_table_a_new_file_in_postgresql(project):
    def file():
        with database.transaction() as connection:
            return connection.scalar(text("select pg_relation_filepath('patternops_samples')"))

    database = open_project(project.root, None).state
    fill(database)
    before = file()

    assert samples.forget(database, ["p.gone"]) == samples.KEPT_RUNS

    assert (left(database, "run2"), file() != before) == (["kept"], True)


@pytest.mark.dagster
@pytest.mark.parametrize(("rows", "limit"), [(3, "100%"), (3, "0"), (0, "100%")])
def test_dagster_shows_it_as_a_table(project, rows, limit):
    from patternops_dagster import load_definitions

    sampled(project, rows, limit=limit)

    result = load_definitions(project.root).resolve_job_def("p").execute_in_process(raise_on_error=False)

    if result.success:
        metadata = result.get_asset_materialization_events()[0].materialization.metadata
    else:
        metadata = result.get_step_failure_events()[0].step_failure_data.user_failure_data.metadata
    if rows:
        assert [each.data for each in metadata["failing_rows"].records] == [RECORD]
    else:
        assert "bad-id" not in repr(result.all_events)


@pytest.mark.airflow
@pytest.mark.parametrize(("rows", "expected"), [(3, [RECORD]), (0, [])])
def test_airflow_logs_it_and_keeps_it_out_of_xcom(project, monkeypatch, rows, expected):
    from datetime import UTC, datetime

    from patternops_airflow import build_dag

    sampled(project, rows)
    task, lines = build_dag(project.root / "p.yaml").get_task("s"), []
    monkeypatch.setattr(type(task), "log", SimpleNamespace(info=lambda form, line: lines.append(line)))
    now = datetime.now(UTC)
    run = SimpleNamespace(
        dag_id="p",
        conf={},
        run_id="r",
        logical_date=now,
        run_after=now,
        run_type="manual",
        triggering_user_name=None,
        data_interval_start=None,
        data_interval_end=None,
    )
    event = SimpleNamespace()
    context = {
        "ti": SimpleNamespace(max_tries=3, try_number=1),
        "dag_run": run,
        "dag": task.dag,
        "params": {},
        "outlet_events": {task.outlets[0]: event},
    }

    xcom = type(task).execute.__wrapped__(task, context)

    assert [json.loads(line) for line in lines] == expected
    assert [line for line in lines if "::" in line or "://" in line] == []
    assert (xcom["rows_quarantined"], "bad-id" in json.dumps([xcom, event.extra])) == (1, False)
