"""Every way in which a run ends, and the trigger form, on a real scheduler and API server."""

import json
from decimal import Decimal
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from patternops_core.services.setup.sandbox import start_sandbox
from tests.support.airflow import Airflow
from tests.support.browser import CHROMIUM, log_in_to_airflow, open_page
from tests.support.pages import text_of
from tests.support.project import Project, eventually

pytestmark = [pytest.mark.airflow, pytest.mark.xdist_group("airflow_tab_live")]

CODE = """
    import os
    import signal
    import time

    def slow(context):
        time.sleep(600)

    def dies(context):
        os.kill(os.getpid(), signal.SIGKILL)
"""
HOSTS = """
    from datetime import timedelta
    from pathlib import Path

    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.providers.standard.sensors.time_delta import WaitSensor
    from airflow.sdk import DAG
    from patternops_airflow import build_dag, build_task_group

    def unless_told(context):
        assert not Path(__file__).with_name("fail_early").exists()

    early = build_dag("plain.yaml", dag_id="early", default_args={"pre_execute": unless_told})

    with DAG("host") as host:
        BashOperator(task_id="before", bash_command="false") >> build_task_group("plain.yaml")

    with DAG("late", dagrun_timeout=timedelta(seconds=1)) as late:
        WaitSensor(task_id="wait", time_to_wait=10, deferrable=True) >> build_task_group("plain.yaml")
"""
ONE = "s: {transform: select 1 as n, policy: {retry: {max: 0}}}"


def tab_project(root):
    project = Project(root)
    project.code(CODE)
    project.write("hosts.py", HOSTS)
    project.write(".airflowignore", "own_stages.py\n")
    project.pipeline(ONE, name="plain")
    project.pipeline("s: {use: slow}\nlater: {transform: from s}", name="slow")
    project.pipeline("s: {use: dies, policy: {retry: {max: 0}}}", name="dies")
    project.pipeline(
        "s: {transform: 'select $factor as factor, $id as id'}",
        name="form",
        header="""
        parameters:
          factor: {type: "decimal(38,18)", default: 1}
          id: {type: integer, default: 0}
          share: {type: "decimal(4,2)", default: 1}
        """,
    )
    project.pipeline(
        """
        s:
          transform: select $window_start as day
          checks: {not_the_second: "day(day) <> 2"}
          write: {mode: window, column: day}
        """,
        name="days",
    )
    return project


@pytest.fixture(scope="module")
def airflow(tmp_path_factory):
    project = tab_project(tmp_path_factory.mktemp("dags"))
    with start_sandbox("airflow", project.root, port=0) as sandbox:
        yield started(Airflow(sandbox, project))


def started(airflow):
    """Most of a run is waiting, so these start together."""
    for dag in ("slow", "dies", "host", "late", "early", "plain"):
        airflow.trigger(dag, dag)
    airflow.trigger("form", "rounded", factor=1.5)
    eventually(lambda: airflow.find("dags/days"))
    interval = {"data_interval_start": "2025-01-01T00:00:00Z", "data_interval_end": "2025-01-04T00:00:00Z"}
    airflow.call(
        "dags/days/dagRuns", {"dag_run_id": "days", "logical_date": "2025-01-04T00:00:00Z", **interval}
    )
    return airflow


def send(airflow, method, path, body=None):
    headers = {"Authorization": f"Bearer {airflow.token}", "Content-Type": "application/json"}
    request = Request(
        f"{airflow.sandbox.url}/{path}", body and json.dumps(body).encode(), headers, method=method
    )
    with build_opener(ProxyHandler({})).open(request) as answer:
        return answer.read().decode()


def tab(airflow, dag, run_id):
    return text_of(send(airflow, "GET", f"patternops/dags/{dag}?only={run_id}"))


def recorded(airflow, run_id, status):
    """Wait for the record to say so, without opening the tab, which would put it right too."""
    return eventually(
        lambda: next(
            (each for each in airflow.project.history() if (each.run_id, each.status) == (run_id, status)),
            None,
        )
    )


def test_a_run_that_is_marked_as_failed_while_it_runs(airflow):
    recorded(airflow, "slow", "running")

    send(airflow, "PATCH", "api/v2/dags/slow/dagRuns/slow", {"state": "failed"})

    text = tab(airflow, "slow", "slow")
    assert "slow failed Run slow" in text
    assert "s failed Why Airflow ended its task while it ran" in text
    assert [each.status for each in recorded(airflow, "slow", "failed").stages.values()] == [
        "failed",
        "skipped",
    ]


def test_a_task_that_is_killed_on_its_last_try(airflow):
    assert airflow.ended("dies")["state"] == "failed"

    assert recorded(airflow, "dies", "failed").stages["s"].error_kind == "stopped"
    assert "dies failed Run dies" in tab(airflow, "dies", "dies")


@pytest.mark.parametrize(
    ("dag", "why"),
    [
        ("host", "the task `before` failed in Airflow"),
        ("late", "the run took longer than the DAG's `dagrun_timeout`"),
    ],
)
def test_a_run_that_fails_before_any_stage_starts(airflow, dag, why):
    assert airflow.ended(dag)["state"] == "failed"

    assert recorded(airflow, f"{dag}/{dag}", "failed").failure == why
    assert f"The run failed Why {why.replace('`', '')}" in tab(airflow, dag, dag)


def test_a_cleared_task_that_fails_before_its_stage_and_then_succeeds(airflow):
    def clear():
        airflow.call("dags/early/dagRuns/early/clear", {"dry_run": False})
        return airflow.ended("early")["state"]

    assert airflow.ended("early")["state"] == "success"
    told = airflow.project.write("fail_early", "")
    send(airflow, "PATCH", "api/v2/dags/early/dagRuns/early/taskInstances/s", {"new_state": "failed"})
    assert "after the stage wrote its rows" in recorded(airflow, "early/early", "failed").stages["s"].error

    assert clear() == "failed"
    tries = airflow.tasks("early", "early")["s"]["try_number"]
    assert f"s failed after {tries} attempts Why its task failed in Airflow" in tab(airflow, "early", "early")

    told.unlink()
    assert clear() == "success"
    text = tab(airflow, "early", "early")
    assert "plain completed Run early/early" in text
    assert f"Attempt {airflow.tasks('early', 'early')['s']['try_number']} " in text


def test_a_deleted_runs_record_is_not_that_of_the_next_run_with_its_id(airflow):
    assert airflow.ended("plain")["state"] == "success"
    send(airflow, "PATCH", "api/v2/dags/plain", {"is_paused": True})
    send(airflow, "DELETE", "api/v2/dags/plain/dagRuns/plain")

    airflow.trigger("plain", "plain")
    assert "plain queued No stage of plain has started" in tab(airflow, "plain", "plain")
    send(airflow, "PATCH", "api/v2/dags/plain/dagRuns/plain", {"state": "failed"})

    assert "The run failed Why the run was marked as failed in Airflow" in tab(airflow, "plain", "plain")
    assert airflow.project.history("plain")[0].status == "completed"


def test_a_run_of_several_windows_lists_them_and_opens_at_the_one_that_failed(airflow):
    assert airflow.ended("days")["state"] == "failed"

    text = tab(airflow, "days", "days")
    assert "days failed 3 windows: 1 completed, 1 failed, 1 not started" in text
    assert "Window 2025-01-02 00:00 to 2025-01-03 00:00 UTC" in text
    first = tab(airflow, "days", "days&window=days@2025-01-01")
    assert "Window 2025-01-01 00:00 to 2025-01-02 00:00 UTC" in first


def test_a_bad_parameter_is_refused_by_the_form_or_has_its_reason_in_the_tab(airflow):
    with pytest.raises(HTTPError, match="400"):
        airflow.trigger("form", "too_long", share="1.234")

    assert airflow.ended("form", dag_run_id="rounded")["state"] == "failed"
    assert "Why the parameter factor is wrong: it came as a floating-point" in tab(airflow, "form", "rounded")


@pytest.mark.browser
@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_the_form_keeps_every_digit(airflow):
    with open_page() as page:
        log_in_to_airflow(page, airflow.sandbox)
        page.goto(f"{airflow.sandbox.url}/dags/form")
        page.get_by_role("button", name="Trigger").first.click()
        page.fill("#element_factor", "1.000000000000000001")
        page.fill("#element_id", "9007199254740993")
        with page.expect_response(lambda each: each.request.method == "POST") as answer:
            page.get_by_role("dialog").get_by_role("button", name="Trigger").last.click()
        run_id = answer.value.json()["dag_run_id"]

    assert airflow.ended("form", dag_run_id=run_id)["state"] == "success"
    assert airflow.project.rows("from form.s") == [(Decimal("1.000000000000000001"), 9007199254740993)]
