"""The trigger's rules, with a stand-in for the triggerer. `test_airflow_live` has the real one."""

import asyncio
import json
import threading
from contextlib import aclosing, suppress
from datetime import datetime, timedelta
from unittest import mock

import pytest
from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

from patternops_airflow import build_dag
from patternops_airflow.arrivals import ArrivalTrigger
from patternops_core.policy.arrival import PATIENCE
from tests.support.arriving import ON_ARRIVAL, arriving_project

pytestmark = pytest.mark.airflow

FILES = "s: {acquire: {object: inbox/*.csv, incremental: files}}"


def trigger_of(dag):
    (asset,) = dag.timetable.asset_condition.objects
    (watcher,) = asset.watchers
    return watcher.trigger


class Triggerer:
    """Keeps what Airflow's database would: the states of the DAG's runs, and the asset's state."""

    def __init__(self, file):
        self.arguments = trigger_of(build_dag(file)).serialize()[1] | {"poll_seconds": 0}
        self.runs, self.state, self.threads = [], {}, set()
        self.get, self.set = self.state.get, self.state.__setitem__
        self.between_looks, self.log = [], mock.Mock()

    def let_pass(self, time):
        (last,) = self.state.values()
        last["at"] = (datetime.fromisoformat(last["at"]) - time).isoformat()

    def events(self, looks=3):
        """Starts the trigger anew, and lets it look so many times."""
        trigger = ArrivalTrigger(**json.loads(json.dumps(self.arguments)))
        trigger.asset_state_store, trigger._log = self, self.log
        steps = [*self.between_looks, *[lambda: None] * (looks - 1)]

        async def sleep(seconds):
            if not steps:
                raise EOFError
            steps.pop(0)()

        async def collect(fired):
            with suppress(EOFError):
                async with aclosing(trigger.run()) as events:
                    async for event in events:
                        fired.append(event)
            return len(fired)

        with (
            mock.patch.object(RuntimeTaskInstance, "get_dr_count", self._count),
            mock.patch("asyncio.sleep", sleep),
        ):
            return asyncio.run(collect([]))

    def _count(self, dag_id, states=None):
        self.threads.add(threading.current_thread())
        return len([state for state in self.runs if not states or state in states])


@pytest.fixture
def triggerer(project):
    project.write("inbox/1.csv", "n\n1\n")
    return Triggerer(project.pipeline(FILES, header=ON_ARRIVAL))


def test_the_stored_trigger_only_names_the_pipeline_and_each_dag_has_its_own(tmp_path):
    file = arriving_project(tmp_path).root / "arriving.yaml"

    assert trigger_of(build_dag(file)).serialize() == (
        "patternops_airflow.arrivals.ArrivalTrigger",
        {"dag_id": "arriving", "file": str(file), "profile": "dev", "poll_seconds": 1},
    )
    renamed = build_dag(file, dag_id="renamed")
    assert trigger_of(renamed).dag_id == "renamed"
    assert [asset.name for asset in renamed.timetable.asset_condition.objects] == ["renamed._arrivals"]


def test_an_arrival_fires_once_across_restarts_and_what_comes_during_its_run_fires_after(project, triggerer):
    assert [triggerer.events(), triggerer.events()] == [1, 0]
    assert threading.current_thread() not in triggerer.threads

    project.complete()
    project.write("inbox/2.csv", "n\n2\n")
    for state, events in {"queued": 0, "running": 0, "success": 1}.items():
        triggerer.runs = [state]
        assert triggerer.events() == events

    project.complete()
    triggerer.runs.append("success")
    triggerer.let_pass(PATIENCE)
    assert triggerer.events() == 0


def test_what_a_run_failed_to_take_fires_again_only_with_more_or_in_time(project, triggerer):
    def events_after_a_failure():
        triggerer.runs.append("failed")
        return triggerer.events()

    assert [triggerer.events(), events_after_a_failure()] == [1, 0]
    project.write("inbox/2.csv", "n\n2\n")
    assert [triggerer.events(), events_after_a_failure()] == [1, 0]
    triggerer.let_pass(PATIENCE / 2)
    assert triggerer.events() == 0
    triggerer.let_pass(PATIENCE / 2)
    assert triggerer.events() == 1


def test_an_event_that_gave_no_run_is_fired_again(triggerer):
    assert triggerer.events() == 1
    triggerer.let_pass(timedelta(minutes=1))
    assert triggerer.events() == 1


def test_a_file_that_cannot_be_used_is_logged_once_and_an_edit_needs_no_restart(project, triggerer):
    project.write("p.yaml", "pipeline: [")
    triggerer.between_looks = [
        lambda: None,
        lambda: project.pipeline(FILES.replace("inbox", "empty"), header=ON_ARRIVAL),
        lambda: project.pipeline(FILES, header=ON_ARRIVAL),
    ]

    assert triggerer.events() == 1
    (warning,) = triggerer.log.warning.call_args_list
    assert "The triggerer needs the pipeline's files" in warning.args[1]


def test_nothing_fires_before_the_schedules_start(project, triggerer):
    project.pipeline(FILES, header="schedule: {on_arrival: true, start: 2200-01-01}")

    assert triggerer.events() == 0
    assert not triggerer.log.warning.called
