"""Tells the core how Airflow's runs ended. As a program, it reads their DAG and run ids from its input."""

import json
import logging
import sys
import time
from datetime import timedelta
from typing import Literal

from patternops_airflow.internals import look_up
from patternops_airflow.operator import connection_secret
from patternops_airflow.runs import page_of, recorded_run_ids, run_id_in
from patternops_airflow.sources import open_source
from patternops_airflow.stored_runs import Source, StoredRun, StoredTask
from patternops_core.contracts.errors import StageError
from patternops_core.contracts.plan import Plan
from patternops_core.definition.parameters import given_parameters
from patternops_core.definition.problems import UsageError, listed
from patternops_core.echo.history import recent_runs
from patternops_core.runtime.endings import Ending, TaskEnd, record_ending
from patternops_core.runtime.request import typed_parameters, without_parameters
from patternops_core.runtime.workspace import Workspace

log = logging.getLogger("patternops")

_STATES: dict[str | None, Literal["success", "failed", "skipped"]] = {
    "success": "success",
    "failed": "failed",
    "skipped": "skipped",
    "upstream_failed": "skipped",
    "removed": "skipped",
}
# A task that was starting as its run was ended lives on until its next heartbeat.
_LATE_START = timedelta(seconds=30)
_COMMIT_PATIENCE_SECONDS = 10


def own_run_ids(workspace: Workspace, plan: Plan, source: Source, run: StoredRun) -> list[str]:
    """List the core's runs for an Airflow run, leaving out those of a deleted run that had the same id."""
    ids = recorded_run_ids(workspace, plan, run.dag_id, run.run_id)
    if any(each.state == "success" and each.began_at for each in run.stages_of(source).values()):
        return ids
    records = recent_runs(workspace.state, len(ids), [plan.name], among=ids)
    if records and all(each.last_heard_at < run.born_at for each in records):
        # No task has got far enough to take a new id.
        return [f"{run_id_in(run.dag_id, plan, run.run_id)}~{run.born_at:%Y%m%dT%H%M%S}"]
    return ids


def ending_of(plan: Plan, source: Source, run: StoredRun) -> Ending:
    tasks = run.stages_of(source)
    valid_until = run.read_at
    if run.ended_at:
        # A later `after` run may repeat this one, under the same id in the core.
        grace = timedelta() if run.run_type == "asset_triggered" else _LATE_START
        ends = (each.ended_at for each in tasks.values() if each.ended_at)
        valid_until = min(valid_until, max([run.ended_at, *ends]) + grace)
    return Ending(
        orchestrator="airflow",
        began_at=run.began_at,
        ended_at=run.ended_at,
        valid_until=valid_until,
        tasks={stage: _end(task, run) for stage, task in tasks.items()},
        failure=failure_of(run),
        failed_elsewhere=any(each.state == "failed" and each not in tasks.values() for each in run.tasks),
        link=page_of(run.dag_id, run.run_id),
        refusal=_refusal(plan, run),
    )


def failure_of(run: StoredRun) -> str | None:
    if run.state != "failed":
        return None
    if failed := dict.fromkeys(each.task_id for each in run.tasks if each.state == "failed"):
        return f"the task{'s' * (len(failed) > 1)} {listed(failed, 5)} failed in Airflow"
    if run.timed_out:
        return "the run took longer than the DAG's `dagrun_timeout`"
    return "the run was marked as failed in Airflow"


def _end(task: StoredTask, run: StoredRun) -> TaskEnd | None:
    if task.state not in _STATES:
        return None
    ended_at = max(filter(None, [task.ended_at, task.began_at]), default=run.read_at)
    return TaskEnd(_STATES[task.state], task.tries, task.began_at, ended_at)


def _refusal(plan: Plan, run: StoredRun) -> str | None:
    """Airflow checks a run's conf against the form before it starts the operator."""
    if run.dag_id != plan.name:  # A host DAG may have defaults of its own.
        return None
    given = given_parameters(plan.definition, run.conf)
    try:
        typed_parameters(plan, given)
    except UsageError as error:
        return without_parameters(str(error), plan, given)
    return None


def record(dag_id: str, run_id: str, deadline: float = 0) -> None:
    """Record how a run ended. A listener hears of that before it is committed, so wait until `deadline`."""
    sources, run = look_up(dag_id, run_id)
    while run and not run.ended_at and time.monotonic() < deadline:
        time.sleep(1)
        sources, run = look_up(dag_id, run_id)
    for source in sources:
        opened = open_source(source)
        if not (run and (plan := opened.plan)):
            continue
        workspace, ending = Workspace(plan.environment, connection_secret), ending_of(plan, source, run)
        try:
            # Only a definition that would run is trusted to say where a new database belongs.
            if workspace.has_state or (ending.has_failed and plan.stages and not opened.problem):
                record_ending(workspace, plan, own_run_ids(workspace, plan, source, run), ending)
        except (StageError, UsageError, OSError) as error:
            reason = workspace.secrets.redact(str(error))
            log.warning("The end of the run `%s` of `%s` is not recorded: %s", run_id, dag_id, reason)


def main() -> None:
    deadline = time.monotonic() + _COMMIT_PATIENCE_SECONDS
    for dag_id, run_id in json.load(sys.stdin):
        try:
            record(dag_id, run_id, deadline)
        except LookupError:
            continue  # The run has been deleted since.
        except Exception as error:  # One run's trouble must not cost the others their record.
            log.warning(
                "The end of the run `%s` of `%s` is not recorded: %s", run_id, dag_id, type(error).__name__
            )


if __name__ == "__main__":
    main()
