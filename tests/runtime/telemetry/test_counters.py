"""Each attempt and each row counts once, however its process ends."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from patternops_core.contracts.results import StageResult, Status
from patternops_core.echo.journal import Journal
from patternops_core.echo.metrics import all_totals
from patternops_core.runtime.request import RunRequest, proposed_run
from patternops_core.runtime.stage import run_stage
from patternops_core.services.project.definitions import open_project
from tests.support import processes

APPEND = "s: {transform: 'select unnest([1, 2, 3]) as n', write: append}"


def totals(project):
    """Of the runs, and of the first stage."""
    runs, stage, *_ = all_totals(open_project(project.root, None).state)
    return runs.runs, stage


def started(project, run_id="r", attempt_id="00000000000000a1"):
    plan = project.plan()
    journal = Journal(open_project(project.root, None).state, "p", run_id)
    journal.join(proposed_run(plan, RunRequest(run_id=run_id)), "local", {"s": 0})
    journal.start("s", 1, attempt_id)
    return journal


def completed(run_id="r"):
    return StageResult(
        pipeline="p", stage="s", run_id=run_id, status=Status.COMPLETED, attempts=1, rows_written=3, version=1
    )


def test_a_killed_attempt_gets_its_fail_event_span_message_and_count_once_when_echo_resolves_it(
    project, backend
):
    project.write("patternops.yaml", "profiles: {a: {telemetry: [{type: webhook, url: '${env:HOOK}'}]}}")
    project.pipeline(APPEND + "\nt: {transform: from s}")
    processes.killed(project.root, "patternops_core.runtime.lifecycle:commit", "before", "run", ".")

    project.history()
    project.history()

    assert [each for each in backend.story if each[1] != "START"] == [("p.s", "FAIL"), ("p", "FAIL")]
    starts = {event["run"]["runId"] for event in backend.events if event["eventType"] == "START"}
    assert starts <= {event["run"]["runId"] for event in backend.events if event["eventType"] == "FAIL"}
    stage, root = backend.spans
    assert (stage.parent, stage.error) == (root.id, "its process ended without a word")
    assert [each["envelope"]["cause"] for each in backend.messages] == ["stopped"]
    runs, total = totals(project)
    assert (runs, total.executions, total.failed_by, sum(total.durations)) == (
        {"failed": 1},
        {"failed": 1},
        "stopped",
        0,
    )


def test_rows_committed_just_before_a_kill_count_once_and_outlive_maintenance(project):
    project.pipeline(APPEND)
    processes.killed(
        project.root, "patternops_core.runtime.lifecycle:commit", "after", "run", ".", "--run-id", "r"
    )

    assert project.complete(run_id="r")["s"].already_committed
    before = totals(project)
    project.cli("maintain", "--keep", "0s")

    assert (before[1].executions, before[1].rows["written"]) == ({"completed": 2}, 3)
    assert totals(project) == before


@pytest.mark.parametrize("lease", [0, 30])
def test_a_killed_attempt_that_the_orchestrator_retries_fails_no_run_and_pages_nobody(
    project, backend, monkeypatch, lease
):
    project.write("patternops.yaml", "profiles: {a: {telemetry: [{type: webhook, url: '${env:HOOK}'}]}}")
    project.pipeline(APPEND)
    with monkeypatch.context() as patch:
        patch.setattr("patternops_core.echo.journal.LEASE", timedelta(seconds=lease))
        started(project)

    run_stage(project.plan(), "s", RunRequest(run_id="r", attempt=2))

    assert backend.story == [("p.s", "FAIL"), ("p.s", "START"), ("p.s", "COMPLETE"), ("p", "COMPLETE")]
    runs, total = totals(project)
    assert (runs, total.executions, total.retries) == ({"completed": 1}, {"retrying": 1, "completed": 1}, 1)
    assert backend.messages == []


def test_an_attempt_that_was_taken_for_dead_adds_its_rows_but_is_not_counted_again(project, monkeypatch):
    project.pipeline(APPEND)
    monkeypatch.setattr("patternops_core.echo.journal.LEASE", timedelta(0))
    journal = started(project)
    project.history()

    journal.finish("00000000000000a1", completed(), {})

    _, total = totals(project)
    assert (total.executions, total.rows["written"], total.failed_by) == ({"failed": 1}, 3, None)


@pytest.mark.postgres
def test_runs_that_end_at_once_lose_no_count(project, postgres_state):
    project.pipeline(APPEND)
    journals = {run_id: started(project, run_id) for run_id in "abcdef"}

    with ThreadPoolExecutor(len(journals)) as pool:
        list(
            pool.map(
                lambda run_id: journals[run_id].finish("00000000000000a1", completed(run_id), {}), journals
            )
        )

    runs, total = totals(project)
    assert (runs, total.executions, total.rows["written"]) == ({"completed": 6}, {"completed": 6}, 18)


def test_otlp_counters_are_cumulative_under_one_resource_whichever_machine_sends_them(
    project, backend, monkeypatch
):
    monkeypatch.setenv("OPENLINEAGE_DISABLED", "true")
    monkeypatch.setenv("OTEL_SERVICE_NAME", "payments")
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "parentbased_always_off")
    project.pipeline(APPEND)

    for host in ("one", "two"):
        monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", f"host.name={host}")
        project.complete()

    first, second = backend.counter("pipeline_stage_rows_total", outcome="written")
    assert (first.as_int, second.as_int, first.start_time_unix_nano) == (3, 6, second.start_time_unix_nano)
    resources = {
        tuple((each.key, each.value.string_value) for each in sent.resource.attributes)
        for sent in backend.metrics
    }
    assert resources == {(("service.name", "payments"),)}
    assert backend.spans == backend.events == []
