"""The sensor for `on_arrival`, on a real instance. `test_dagster_live` has the daemon."""

import json
from datetime import datetime, timedelta

import dagster as dg
import pytest
from dagster._core.test_utils import create_run_for_test

from patternops_core.policy.arrival import PATIENCE
from patternops_dagster import PipelinesComponent, load_definitions
from tests.support import telemetry
from tests.support.arriving import ON_ARRIVAL, arriving_project

pytestmark = pytest.mark.dagster

FILES = "s: {acquire: {object: inbox/*.csv, incremental: files}, columns: {n: integer}}"


class Daemon:
    """Only the cursor lasts: each tick loads the Component anew, as after a restart."""

    def __init__(self, project, instance, name="p"):
        self.project, self.instance, self.name, self.cursor = project, instance, name, None

    def tick(self):
        component = PipelinesComponent(path=str(self.project.root))
        self.definitions = component.build_defs(dg.ComponentTree.for_test().load_context)
        self.sensor = self.definitions.resolve_sensor_def(f"{self.name}_on_arrival")
        return self.tick_again()

    def tick_again(self):
        """The request, or why there is none."""
        context = dg.build_sensor_context(self.instance, self.cursor, definitions=self.definitions)
        tick = self.sensor.evaluate_tick(context)
        self.cursor = tick.cursor
        assert len(tick.run_requests) == (0 if tick.skip_message else 1)
        return tick.skip_message or tick.run_requests[0]

    def execute(self, request):
        job = self.definitions.resolve_job_def(self.name)
        return job.execute_in_process(instance=self.instance, tags=request.tags, raise_on_error=False).success


@pytest.fixture
def instance():
    with dg.DagsterInstance.ephemeral() as instance:
        yield instance


@pytest.fixture
def daemon(project, instance):
    project.pipeline(FILES, header=ON_ARRIVAL)
    project.write("inbox/1.csv", "n\n1\n")
    return Daemon(project, instance)


def test_each_arrival_starts_one_run_of_the_last_complete_windows_partition(project, daemon):
    project.pipeline(
        FILES + "\nt: {transform: 'select n, $window_start as opens from s'}",
        header="schedule: {on_arrival: true, poll: 2m, window: day, timezone: Asia/Tokyo}",
    )
    request = daemon.tick()
    assert daemon.execute(request)

    assert daemon.sensor.minimum_interval_seconds == 120
    (record,) = project.history()
    assert request.partition_key == f"{record.window.start + timedelta(hours=9):%Y-%m-%d}"
    assert (
        timedelta(0)
        <= datetime.fromisoformat(request.tags["patternops/tick"]) - record.window.end
        < timedelta(days=1)
    )
    assert project.rows("from p.t") == [(1, record.window.start)]
    assert daemon.tick_again() == "nothing is waiting"
    project.write("inbox/2.csv", "n\n2\n")
    assert daemon.tick_again().run_key != request.run_key


def test_what_a_run_failed_to_take_starts_another_only_with_more_or_in_time(project, daemon):
    project.write("inbox/1.csv", "other\n1\n")
    assert not daemon.execute(daemon.tick())
    assert "nothing more has arrived" in daemon.tick()

    project.write("inbox/2.csv", "n\n2\n")
    second = daemon.tick()
    assert "nothing more has arrived" in daemon.tick()

    last = json.loads(daemon.cursor)
    daemon.cursor = json.dumps(last | {"at": (datetime.fromisoformat(last["at"]) - PATIENCE).isoformat()})
    assert daemon.tick().run_key != second.run_key, "or Dagster would drop the request"


def test_a_run_in_hand_holds_an_arrival_back_but_a_backfill_does_not(daemon, instance):
    started = {"job_name": "p", "status": dg.DagsterRunStatus.STARTED}
    create_run_for_test(instance, **started, tags={"dagster/backfill": "abc"})
    run = create_run_for_test(instance, **started)

    assert daemon.tick() == f"the run {run.run_id} has not ended"
    instance.report_run_failed(run)
    assert isinstance(daemon.tick_again(), dg.RunRequest)


@pytest.mark.parametrize("cursor", ["words", "[]", '{"format": 2, "at": "2026-01-01T00:00:00Z"}'])
def test_a_cursor_that_cannot_be_read_is_replaced(daemon, cursor):
    daemon.cursor = cursor

    assert isinstance(daemon.tick(), dg.RunRequest)
    assert "nothing more has arrived" in daemon.tick_again()


def test_a_source_that_cannot_be_reached_skips_the_tick_until_it_can(tmp_path, instance, monkeypatch):
    daemon = Daemon(arriving_project(tmp_path), instance, "arriving")
    assert "set the environment variable PATTERNOPS_CONNECTION_INBOX_PATH" in daemon.tick()

    monkeypatch.setenv(
        "PATTERNOPS_CONNECTION_INBOX_PATH", str(daemon.project.write("in/1.csv", "n\n1\n").parent)
    )
    assert isinstance(daemon.tick_again(), dg.RunRequest)


def test_an_unexpected_error_is_named_but_not_quoted(daemon, monkeypatch):
    def fail(*arguments):
        raise RuntimeError("password=hunter2")

    monkeypatch.setattr("patternops_core.runtime.arrivals.listing_of", fail)

    assert daemon.tick() == "p cannot look for arrivals: unexpected RuntimeError"


def test_nothing_starts_before_the_schedules_start(project, daemon):
    project.pipeline(FILES, header="schedule: {on_arrival: true, start: 2200-01-01}")

    assert "before the schedule's start" in daemon.tick()


def test_a_sensor_finds_a_pipeline_late_whose_file_is_broken(project, instance, monkeypatch):
    telemetry.late_project(project)
    assert load_definitions(project.root).resolve_sensor_def("p_late")
    project.write("p.yaml", (project.root / "p.yaml").read_text().replace("select 1 as n", "from absent"))
    sensor = load_definitions(project.root).resolve_sensor_def("p_late")

    with telemetry.backend() as backend:
        monkeypatch.setenv("HOOK", backend.settings["HOOK"])
        ticks = [sensor.evaluate_tick(dg.build_sensor_context(instance)) for _ in range(2)]

    assert sensor.default_status is dg.DefaultSensorStatus.RUNNING
    assert all(each.skip_message.startswith("late") for each in ticks)
    assert [(each["event"], "file is broken" in each["text"]) for each in backend.messages] == [
        ("late", True)
    ]
