"""Records the endings that only an orchestrator knows of, such as a task that a person marked as failed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal

from patternops_core.contracts.plan import Plan
from patternops_core.contracts.results import Action, Decision, StageResult, Status
from patternops_core.echo.history import RunRecord, recent_runs
from patternops_core.echo.journal import Journal, Overruling
from patternops_core.echo.states import stopped
from patternops_core.runtime.request import RunRequest, bare_run
from patternops_core.runtime.telemetry import Telemetry
from patternops_core.runtime.workspace import Workspace

_UNDER_WAY = (Status.RUNNING, Status.RETRYING)


@dataclass(frozen=True)
class TaskEnd:
    """How the task of one stage ended in the orchestrator."""

    state: Literal["success", "failed", "skipped"]
    tries: int
    began_at: datetime | None
    """When its last try was handed to a worker. None if it never was."""
    ended_at: datetime


@dataclass(frozen=True, kw_only=True)
class Ending:
    """What an orchestrator knows of one of its runs."""

    orchestrator: str
    began_at: datetime
    ended_at: datetime | None
    """None while the run goes on."""
    valid_until: datetime
    """An attempt that starts later belongs to something that this does not know of."""
    tasks: Mapping[str, TaskEnd | None]
    """By stage, in order. None for a task that has not ended."""
    failure: str | None = None
    """Why the run failed, if it did."""
    failed_elsewhere: bool = False
    """A task that is no stage of this pipeline has failed."""
    link: str | None = None
    refusal: str | None = None
    """What is wrong with the run's parameters. The orchestrator may have seen it before any stage could."""

    @property
    def has_failed(self) -> bool:
        return bool(self.failure) or any(each and each.state == "failed" for each in self.tasks.values())


def record_ending(workspace: Workspace, plan: Plan, run_ids: Sequence[str], ending: Ending) -> None:
    """Make the record of these runs, oldest window first, agree with the orchestrator. It can be repeated."""
    with Telemetry(workspace, plan if plan.stages else None) as telemetry:
        records = _records(workspace, plan, run_ids) or _begun(workspace, plan, run_ids, ending)
        starts = (event.at for each in records for event in each.events if event.kind == "started")
        if any(at > ending.valid_until for at in starts):
            return
        for record, change in zip(records, _changes(records, ending), strict=True):
            if change.failures or change.skips or change.failure != record.failure:
                telemetry.journal(plan.name, record.run_id, ending.link).overrule(change)


def _records(workspace: Workspace, plan: Plan, run_ids: Sequence[str]) -> list[RunRecord]:
    found = {
        each.run_id: each for each in recent_runs(workspace.state, len(run_ids), [plan.name], among=run_ids)
    }
    return [found[run_id] for run_id in run_ids if run_id in found]


def _begun(workspace: Workspace, plan: Plan, run_ids: Sequence[str], ending: Ending) -> list[RunRecord]:
    """Put on record a run that failed before any stage started."""
    # A task that succeeded has left its record in another database, and this one must not contradict it.
    elsewhere = any(each and each.state == "success" and each.began_at for each in ending.tasks.values())
    if elsewhere or not (run_ids and ending.tasks and ending.has_failed):
        return []
    run = replace(bare_run(plan, RunRequest(run_id=run_ids[0])), now=ending.began_at)
    positions = {name: position for position, name in enumerate(ending.tasks)}
    Journal(workspace.state, plan.name, run.id).join(run, ending.orchestrator, positions, fix=False)
    return _records(workspace, plan, run_ids)


def _changes(records: Sequence[RunRecord], ending: Ending) -> list[Overruling]:
    failures: dict[str, dict[str, StageResult]] = {each.run_id: {} for each in records}
    unrecorded_tries = set()
    for stage, task in ending.tasks.items():
        having = [each for each in records if stage in each.stages]
        if not (task and task.state == "failed" and having):
            continue
        if any(each.stages[stage].halts_run and _heard_from(each, stage, task) for each in having):
            continue
        # A task takes its windows in order, so it failed in the first that it had not finished.
        unfinished = (each for each in having if each.stages[stage].status in (*_UNDER_WAY, Status.PENDING))
        halted = (each for each in having if each.stages[stage].halts_run)
        record = next(unfinished, None) or next(halted, having[-1])
        if not _heard_from(record, stage, task):
            unrecorded_tries.add((record.run_id, stage))
        failures[record.run_id][stage] = _failed(record, stage, task, ending)

    changes = []
    for record in records:
        own, skips = failures[record.run_id], {}
        for stage, result in record.stages.items() if ending.ended_at else ():
            if stage not in own and result.status in _UNDER_WAY:
                own[stage] = _cut_short(result, ending)
            elif stage not in own and result.status is Status.PENDING:
                skips[stage] = _skip(ending.tasks.get(stage), ending)
        ends = [each.ended_at for name, each in ending.tasks.items() if each and name in own]
        changes.append(
            Overruling(
                events_seen=len(record.events),
                at=max([record.last_heard_at, ending.ended_at or record.started_at, *ends]),
                failures=own,
                unrecorded_tries={stage for run_id, stage in unrecorded_tries if run_id == record.run_id},
                skips=skips,
                failure=None if ending.ended_at else record.failure,
            )
        )
    return _with_failure(records, changes, ending) if ending.failure else changes


def _with_failure(
    records: Sequence[RunRecord], changes: list[Overruling], ending: Ending
) -> list[Overruling]:
    """Fail the runs that were left unfinished, though none of their stages failed."""
    any_failed = False
    for index, (record, change) in enumerate(zip(records, changes, strict=True)):
        halted = change.failures or any(each.halts_run for each in record.stages.values())
        last_chance = record is records[-1] and not (any_failed or ending.failed_elsewhere)
        if not halted and (change.skips or record.failure or last_chance):
            changes[index] = replace(change, failure=ending.failure)
        any_failed |= bool(halted or changes[index].failure)
    return changes


def _heard_from(record: RunRecord, stage: str, task: TaskEnd) -> bool:
    """Whether the task's last try, if it had one, got as far as the record."""
    began = task.began_at
    return began is None or any(each.stage == stage and each.at >= began for each in record.events)


def _failed(record: RunRecord, stage: str, task: TaskEnd, ending: Ending) -> StageResult:
    result, name = record.stages[stage], ending.orchestrator.title()
    blank = StageResult(pipeline=record.pipeline, stage=stage, run_id=record.run_id, status=Status.FAILED)
    if not _heard_from(record, stage, task):
        error = ending.refusal or (
            f"its task failed in {name}, or was marked as failed, before the stage could start; "
            "see the task's log"
        )
        # The number that makes this try the orchestrator's own, even if earlier ones left no trace either.
        attempt = record.last_attempt(stage) + max(1, task.tries - record.tries(stage))
        return stopped(blank.model_copy(update={"attempts": attempt}), error)
    if result.status in _UNDER_WAY:
        return _cut_short(result, ending)
    if result.delivered:
        return stopped(
            result, f"its task failed in {name}, or was marked as failed, after the stage wrote its rows"
        )
    return stopped(
        result, "; ".join(filter(None, [f"its task was marked as failed in {name}", result.error]))
    )


def _cut_short(result: StageResult, ending: Ending) -> StageResult:
    name = ending.orchestrator.title()
    if result.status is Status.RETRYING:
        return stopped(result, f"{name} ended its task before the retry; the last error was: {result.error}")
    return stopped(
        result, f"{name} ended its task while it ran: it was killed, timed out, or was marked by a person"
    )


def _skip(task: TaskEnd | None, ending: Ending) -> Decision:
    name = ending.orchestrator.title()
    if task and task.state == "success":
        return Decision(action=Action.SKIP, reason=f"its task was marked as successful in {name}")
    return Decision(action=Action.SKIP, reason=ending.failure or f"the run ended in {name} without it")
