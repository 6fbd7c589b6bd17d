"""Against a real scheduler, dag-processor, triggerer and API server, as `patternops up airflow` starts them."""

import json
import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from urllib.parse import quote
from zoneinfo import ZoneInfo

import pytest

from patternops_core import disk
from patternops_core.services.setup.sandbox import start_sandbox
from tests.support import processes, scenarios, windows
from tests.support.airflow import Airflow
from tests.support.arriving import arriving_project
from tests.support.pooled import CountingApi, pooled_pipeline
from tests.support.project import Project, eventually
from tests.support.replica import Replica, new_databases

pytestmark = [pytest.mark.airflow, pytest.mark.xdist_group("airflow")]

# Over a hundred tasks fork from the scheduler. In the other live tests each does these imports itself.
PRELOAD = """
    import sys

    if "scheduler" in sys.orig_argv:
        import deltalake, duckdb, pyarrow.compute, pyarrow.parquet
        import patternops_core.compiler.pipeline, patternops_core.runtime.stage
        import patternops_core.providers.delta.store, patternops_core.providers.duckdb.engine
"""


@pytest.fixture(scope="module")
def airflow(tmp_path_factory):
    project = scenarios.scenario_project(tmp_path_factory.mktemp("dags"))
    arriving_project(project.root / "arriving")
    for folder in (".patternops", ".patternops/.up"):
        disk.make_folder(project.root / folder)
    # Airflow would ignore an edit for 30 seconds.
    project.write(".patternops/.up/airflow/airflow.cfg", "[core]\nmin_serialized_dag_update_interval = 0\n")
    with (
        processes.starting_with(PRELOAD, tmp_path_factory.mktemp("preload")),
        start_sandbox("airflow", project.root, port=0) as sandbox,
    ):
        airflow = Airflow(sandbox, project)
        extra = json.dumps({"path": str(project.root / "sent")})
        connection = {"connection_id": "outbox", "conn_type": "generic", "extra": extra}
        airflow.call("connections", connection | {"password": scenarios.SECRET_PASSWORD})
        # Started together, since most of a run is waiting.
        for dag in ("transient", "terminal", "soft", "leaky", "killed"):
            airflow.trigger(dag, dag)
        yield airflow


def test_a_yaml_dropped_in_is_scheduled_and_triggers_those_that_come_after(airflow):
    project = airflow.project
    project.write("broken.yaml", "pipeline: broken\nstages:\n  s: {acquire: {object: a.csv}, colums: {}}\n")
    project.write("dbt_project.yml", "name: other\nmodels: {{ not_yaml\n")
    source = "numbers: {transform: 'select unnest([1, 2, 3]) as n'}\n"
    project.pipeline(source, name="dropped", header='schedule: {cron: "0 2 * * *", catch_up: latest}')
    project.pipeline(
        """
        total: {transform: select sum(n) as total from dropped.numbers}
        sent: {publish: {dataset: total, to: outbox, object: total.csv}}
        """,
        name="follower",
        header="schedule: {after: [dropped.numbers]}",
    )

    assert airflow.ended("dropped", run_type="scheduled")["state"] == "success"
    eventually(lambda: airflow.find("dags/follower"))
    airflow.run("dropped", "once_the_follower_is_known")
    assert airflow.ended("follower", run_type="asset_triggered")["state"] == "success"
    assert (project.root / "sent" / "total.csv").read_text() == "total\n6\n"

    (error,) = eventually(lambda: airflow.call("importErrors")["import_errors"])
    assert error["filename"] == "broken.yaml"
    assert "broken.yaml:3:33: unknown key `colums`; did you mean `columns`?" in error["stack_trace"]
    assert "unnest([1, 2, 3])" in airflow.call("dagSources/dropped")["content"]


def test_a_transient_error_is_retried_by_airflow_with_the_policys_delays(airflow):
    assert airflow.ended("transient")["state"] == "success"

    assert airflow.tasks("transient", "transient")["wobbly"]["try_number"] == 3
    waits = scenarios.retry_waits(airflow.project.history("transient")[0])
    assert [decided for decided, _ in waits] == [2, 4]
    assert all(passed >= decided for decided, passed in waits)
    assert airflow.project.column("select noted from transient.later") == [3]


def test_a_terminal_error_is_not_retried(airflow):
    assert airflow.ended("terminal")["state"] == "failed"

    tasks = airflow.tasks("terminal", "terminal")
    assert (tasks["doomed"]["state"], tasks["doomed"]["try_number"]) == ("failed", 1)
    assert tasks["reader"]["state"] == "upstream_failed"
    (record,) = airflow.project.history("terminal")
    assert (record.status, scenarios.statuses(record)) == (
        "failed",
        {"doomed": "failed", "reader": "skipped"},
    )


def test_fail_soft_behaves_as_it_does_locally(airflow):
    assert airflow.ended("soft")["state"] == "success"

    (record,) = airflow.project.history("soft")
    assert (record.status, scenarios.statuses(record)) == ("completed", scenarios.FAIL_SOFT_OUTCOME)
    skipped = {name for name, task in airflow.tasks("soft", "soft").items() if task["state"] == "skipped"}
    assert skipped == {"extra", "reads_extra"}
    assert airflow.project.rows("select * from soft.reads_enriched") == [(1, "[REDACTED]", None)]


def test_a_killed_task_is_retried(airflow):
    assert airflow.ended("killed")["state"] == "success"
    assert airflow.project.column("select attempt from killed.s") == [2]


def test_same_rows_everywhere_as_under_the_local_runner(airflow, tmp_path):
    local = scenarios.scenario_project(tmp_path)
    local.complete("parity", window=scenarios.PARITY_DAY, factor="1.5")

    run = airflow.run("parity", "parity", logical_date="2024-03-31T01:00:00Z", factor=1.5)

    assert run["state"] == "success"
    (record,) = airflow.project.history("parity")
    assert record.window == local.history()[0].window
    expected, stored = scenarios.parity_state(local), scenarios.parity_state(airflow.project)
    assert stored == expected
    assert [len(rows) for rows in stored.values()] == [4, 3, 2, 1, 0]


def test_the_triggerer_outlasts_trouble_and_starts_one_run_for_each_arrival(airflow):
    """It comes early, since a failed arrival is run again after ten minutes."""
    project, log = Project(airflow.project.root / "arriving"), airflow.sandbox.folder / "triggerer.log"

    def states(dag):
        return [run["state"] for run in airflow.runs(dag)]

    # Both have been looked at each second, since Airflow started.
    eventually(lambda: "Airflow has no connection `inbox`" in log.read_text())
    airflow.ended("indigestible")
    assert (states("arriving"), states("indigestible")) == ([], ["failed"])

    project.write("fixed.csv", "n\n2\n").replace(project.root / "odd.csv")
    project.write("inbox/1.csv", "n\n1\n")
    extra = json.dumps({"path": str(project.root / "inbox")})
    airflow.call("connections", {"connection_id": "inbox", "conn_type": "generic", "extra": extra})

    assert airflow.ended("arriving")["run_type"] == "asset_triggered"
    airflow.ended("indigestible", state="success")
    assert (states("arriving"), states("indigestible")) == (["success"], ["failed", "success"])
    assert project.rows("select a.n, b.n as m from arriving.s a, indigestible.s b") == [(1, 2)]
    assert str(project.root / "inbox") not in log.read_text()


def test_a_backfill_runs_each_window_and_a_cleared_task_doubles_nothing(airflow):
    airflow.project.pipeline(
        "s: {transform: select $window_start as opens, write: append}",
        name="refilled",
        header='schedule: {cron: "30 2 1 4,5 *", timezone: Europe/Berlin, catch_up: none}',
    )
    eventually(lambda: airflow.find("dags/refilled"))
    span = {"from_date": "2024-03-01T00:00:00Z", "to_date": "2024-06-01T00:00:00Z"}
    airflow.call("backfills", {"dag_id": "refilled", **span})
    runs = [airflow.ended("refilled", logical_date=f"2024-0{month}-01T00:30:00Z") for month in (4, 5)]
    assert [run["state"] for run in runs] == ["success", "success"]

    run_id = runs[0]["dag_run_id"]
    clearing = {"dag_run_id": run_id, "dry_run": False, "only_failed": False, "task_ids": ["s"]}
    airflow.call("dags/refilled/clearTaskInstances", clearing)
    eventually(
        lambda: (
            (task := airflow.tasks("refilled", run_id)["s"])["try_number"] == 2 and task["state"] == "success"
        )
    )

    stored = airflow.project.column("select opens from refilled.s where _run_id like 'backfill%' order by 1")
    assert stored == [datetime(2023, 5, 1, 0, 30, tzinfo=UTC), datetime(2024, 4, 1, 0, 30, tzinfo=UTC)]
    result = airflow.project.history(run_id)[0].stages["s"]
    assert (result.already_committed, result.attempts) == (True, 1)


def sales(airflow, name, **arguments):
    """Gives a project in which the pipeline's follower is known before the pipeline can run."""
    project = windows.windowed_project(airflow.project.root / name)
    windows.add_sales(project, name, cron=windows.IDLE_CRON)
    eventually(lambda: airflow.find(f"dags/{name}") and airflow.find(f"dags/{name}_after"))
    if arguments:
        windows.add_sales(project, name, **arguments)
        airflow.reparse(name)
    return project


def idle(airflow, *dags):
    return all(run["state"] in ("success", "failed") for dag in dags for run in airflow.runs(dag))


@pytest.mark.usefixtures("reprocessed")
def test_the_schedule_gives_the_rows_of_a_backfill(airflow, tmp_path):
    today = datetime.now(ZoneInfo("Europe/Berlin")).date()
    first, last = (str(today - timedelta(days)) for days in (2, 1))

    project = sales(airflow, "timed", schedule=f"start: {first}, catch_up: all", cron="0 0 * * *")

    eventually(lambda: windows.followed(project, "timed", 2) and idle(airflow, "timed", "timed_after"), 300)
    assert windows.stored(project, "timed") == windows.backfilled(tmp_path, first, last)


def test_the_forms_interval_gives_the_rows_of_a_backfill_and_conflicts_are_refused(airflow, tmp_path):
    project = sales(airflow, "asked")

    def run(run_id, day, end="2025-04-01T00:00:00+02:00", **conf):
        interval = {"data_interval_start": "2025-03-29T00:00:00+01:00", "data_interval_end": end}
        body = {"dag_run_id": run_id, "logical_date": f"2026-01-0{day}T10:00:00Z", "conf": conf}
        airflow.call("dags/asked/dagRuns", body | interval)
        return airflow.ended("asked", dag_run_id=run_id)["state"]

    assert run("three_days", 1, openlineage={"parentRunId": "r"}) == "success"
    eventually(lambda: windows.followed(project, "asked", 3) and idle(airflow, "asked_after"))
    assert run("conflict", 2, window_start="2025-01-05") == run("cut", 3, "2025-03-31T12:00:00Z") == "failed"

    assert windows.stored(project, "asked") == windows.backfilled(tmp_path, *windows.DAYS[::2])
    assert "give only one of the two" in project.history("conflict")[0].stages["got"].error
    assert "cuts through windows" in project.history("cut")[0].stages["got"].error


def test_a_backfill_and_a_clear_give_the_rows_of_a_local_backfill(airflow, tmp_path):
    project, expected = sales(airflow, "refill"), windows.backfilled(tmp_path, *windows.DAYS[::2])
    span = {"from_date": "2025-03-30T00:00:00+01:00", "to_date": "2025-04-01T23:59:00+02:00"}

    airflow.call("backfills", {"dag_id": "refill", "max_active_runs": 1, **span})
    eventually(
        lambda: windows.followed(project, "refill", 3) and idle(airflow, "refill", "refill_after"), 300
    )
    assert windows.stored(project, "refill") == expected

    oldest, followers = (
        min(each["dag_run_id"] for each in airflow.runs("refill")),
        len(airflow.runs("refill_after")),
    )
    airflow.call(f"dags/refill/dagRuns/{quote(oldest)}/clear", {"dry_run": False})
    eventually(
        lambda: len(airflow.runs("refill_after")) > followers and idle(airflow, "refill", "refill_after")
    )
    # The scheduler may queue a follower's run just after both DAGs were seen to be idle.
    eventually(
        lambda: (
            {run["state"] for dag in ("refill", "refill_after") for run in airflow.runs(dag)} == {"success"}
        )
    )
    assert windows.stored(project, "refill") == expected


@pytest.fixture(scope="module")
def reprocessed(airflow):
    """Three backfills of one day, made beside other tests: Airflow looks for ended ones every 30 seconds."""
    airflow.project.pipeline(
        "s: {transform: 'select $window_start as w, $n as n', write: {mode: window, column: w}}",
        name="redone",
        header=f"schedule: {{cron: '{windows.IDLE_CRON}', window: day, catch_up: none}}\n"
        "parameters: {n: {type: integer, default: 1}}",
    )

    def backfill(**conf):
        eventually(lambda: airflow.find("dags/redone"))
        span = {"from_date": "2025-03-02T00:00:00Z", "to_date": "2025-03-02T23:59:00Z"}
        body = {"dag_id": "redone", "reprocess_behavior": "completed", "dag_run_conf": conf, **span}
        made = airflow.call("backfills", body)
        eventually(lambda: airflow.call(f"backfills/{made['id']}")["completed_at"])
        return airflow.ended("redone")["state"], airflow.project.column("select n from redone.s")

    with ThreadPoolExecutor(1) as thread:
        confs = ({"n": 1}, {"n": 2}, {"n": 3, "window_start": "2025-01-01"})
        yield [thread.submit(backfill, **conf) for conf in confs]


def test_the_id_of_a_deleted_run_can_be_used_again(airflow):
    project = airflow.project
    project.pipeline("s: {acquire: {object: again/*.csv, incremental: files}}", name="again")
    for number in (1, 2):
        project.write(f"again/{number}.csv", f"n\n{number}\n")
        assert airflow.run("again", "mine")["state"] == "success"
        airflow.send("DELETE", "dags/again/dagRuns/mine")

    assert project.rows("select n, _run_id from again.s order by n") == [(1, "mine"), (2, "mine~2")]


def test_catch_up_runs_all_missed_ticks_or_none(airflow):
    since = f"{datetime.now(UTC).year - 2}-01-01"
    for catch_up in ("all", "none"):
        # Yearly, at a minute that is not within the last hour.
        cron = f"0 {(datetime.now(UTC).hour + 12) % 24} 1 1 *"
        header = f'schedule: {{cron: "{cron}", start: {since}, catch_up: {catch_up}}}'
        airflow.project.pipeline("s: {transform: select 1 as n}", name=f"missed_{catch_up}", header=header)

    assert airflow.ended("missed_all")["logical_date"].startswith(str(int(since[:4]) + 1))
    waiting = eventually(lambda: airflow.find("dags/missed_none"))
    assert datetime.fromisoformat(waiting["next_dagrun_run_after"]) > datetime.now(UTC)
    assert airflow.runs("missed_none") == []


def test_max_concurrent_is_a_pool_that_comes_into_being_holds_and_follows_the_profile(airflow):
    project = Project(airflow.project.root / "limited")
    with CountingApi() as api:
        pool = pooled_pipeline(project, api.url, 1)
        assert airflow.run("pooled", "pooled")["state"] == "success"

    assert (len(api.requests), api.most_at_once) == (2, 1)
    assert {task["pool"] for task in airflow.tasks("pooled", "pooled").values()} == {pool.name}
    wider = pooled_pipeline(project, api.url, 3, name="wider")  # A known file is parsed only every 30 s.
    assert eventually(lambda: airflow.find(f"pools/{wider.name}"))["slots"] == 3
    assert airflow.call("dags/wider/tasks/a")["pool"] == wider.name


def test_reprocessing_takes_a_new_parameter_but_no_other_window(reprocessed):
    assert [each.result() for each in reprocessed] == [("success", [1]), ("success", [2]), ("failed", [2])]


def test_a_mistyped_conf_key_fails_the_run(airflow):
    assert airflow.run("parity", "mistyped", factr=2)["state"] == "failed"
    assert airflow.project.files_holding(["no parameter `factr`; did you mean `factor`?"])


def test_an_edit_to_a_base_reaches_its_pipelines(airflow):
    def tasks():
        return {each["task_id"] for each in (airflow.find("dags/heir/tasks") or {"tasks": []})["tasks"]}

    airflow.project.write("bases/shared.yaml", "stages: {a: {transform: select 1 as n}}")
    airflow.project.write("heir.yaml", "pipeline: heir\nextends: bases/shared.yaml\n")
    eventually(lambda: tasks() == {"a"})
    airflow.project.write("bases/shared.yaml", "stages: {b: {transform: select 2 as n}}")
    airflow.reparse("heir")
    eventually(lambda: tasks() == {"b"})
    assert airflow.run("heir", "edited")["state"] == "success"
    assert airflow.project.column("select n from heir.b") == [2]


@pytest.mark.long
@pytest.mark.postgres
def test_a_database_is_mirrored_from_its_log_while_it_is_written_to_and_tasks_are_killed(
    airflow, postgres_server
):
    project, killed = Project(airflow.project.root / "replica"), set()

    def kill_some_until_the_end():
        for name, task in airflow.tasks("shop", "first").items():
            if name in ("customers", "orders", "stock", "orders_out") and name not in killed and task["pid"]:
                with suppress(ProcessLookupError):
                    os.kill(task["pid"], signal.SIGKILL)
                    killed.add(name)
        return airflow.call("dags/shop/dagRuns/first")["end_date"]

    with new_databases(postgres_server, 2) as urls:
        replica = Replica(project, *urls)
        # Only the test starts runs.
        project.write("shop.yaml", re.sub("schedule: .*", "", (project.root / "shop.yaml").read_text()))
        with replica.written_to():
            project.complete("shop", stages=["customers", "orders"])
            airflow.trigger("shop", "first")
            eventually(kill_some_until_the_end, 600)
        assert airflow.ended("shop")["state"] == "success"
        assert any(airflow.tasks("shop", "first")[name]["try_number"] > 1 for name in killed)
        airflow.trigger("shop", "last")
        eventually(lambda: airflow.call("dags/shop/dagRuns/last")["end_date"], 600)
        replica.assert_equal()


def test_protected_values_do_not_leak_into_airflows_logs_or_database(airflow):
    assert airflow.ended("leaky")["state"] == "failed"

    assert airflow.project.files_holding(["cannot be evaluated"]), (
        "Airflow's logs are among the files searched"
    )
    own_database = ["airflow.db", "airflow.db-wal"]  # It keeps the connection itself.
    scenarios.assert_nothing_leaked(airflow.project, keeps_passwords=own_database)
