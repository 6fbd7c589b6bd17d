"""Maps an orchestrator's run, a launch, to the core's runs: one for each window that it covers.

The first task to ask fixes the answer in the state database, so that all tasks of the launch agree.
"""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from patternops_core.contracts.attempt import Run
from patternops_core.contracts.context import Window
from patternops_core.contracts.data import Data
from patternops_core.contracts.errors import StageError
from patternops_core.contracts.plan import Plan
from patternops_core.contracts.results import Status
from patternops_core.definition.problems import UsageError, listed
from patternops_core.echo.history import RunRecord, recent_runs
from patternops_core.echo.journal import Journal
from patternops_core.echo.marks import EchoMarks, LockedMarks
from patternops_core.policy.after import Update, WindowRun, take_due
from patternops_core.policy.windows import window_name
from patternops_core.runtime.request import RunRequest, overruled, proposed_run
from patternops_core.runtime.workspace import Workspace


@dataclass(frozen=True, kw_only=True)
class Launch:
    created: str = ""
    """Tells it from an earlier launch that had the same id, and was deleted."""
    settings: Mapping[str, object] = field(default_factory=dict)
    """What a person has given it. An orchestrator may change these, and run it again."""
    windows: Sequence[Window] = ()
    events: Mapping[str, Sequence[Update]] | None = None
    """For `schedule.after`, in place of `windows`: each event's updates, by a name that sorts by time."""


class _Record(Data):
    format: int = 1
    number: int = 1
    """How many launches have had this id."""
    created: str
    settings: str
    runs: tuple[WindowRun, ...] = ()


class _Followed(Data):
    format: int = 1
    seen: tuple[str, ...] = ()
    waiting: tuple[Update, ...] = ()


def requests_of(workspace: Workspace, plan: Plan, request: RunRequest, launch: Launch) -> list[RunRequest]:
    """Make a request for each window of the launch whose id is `request.run_id`, oldest first."""
    marks, name = EchoMarks(workspace.state), _name(plan.name, request.run_id)
    settings = hashlib.sha256(repr(sorted(launch.settings.items())).encode()).hexdigest()[:16]
    before = _record(marks.get(name))
    starts_anew = bool(before and before.created != launch.created)
    if not (starts_anew or request.refusal) and (before is None or before.settings != settings):
        try:
            starts_anew = _is_asked_anew(workspace, plan, request, launch, before)
        except UsageError as error:
            request = replace(request, refusal=str(error))
    with marks.locked(f"launch {plan.name}") as own:
        stored = _record(own.get(name))
        record = stored or _Record(created=launch.created, settings=settings)
        if starts_anew and stored == before:  # Otherwise another task of the launch has just done this.
            record = _Record(number=record.number + 1, created=launch.created, settings=settings)
        if not record.runs or (launch.events is None and not request.refusal):
            run_id = request.run_id if record.number == 1 else f"{request.run_id}~{record.number}"
            if launch.events is None:
                runs = _named(plan, run_id, [(each, False) for each in launch.windows])
            else:
                runs = record.runs if record is stored else _after(own, plan, run_id, launch.events)
            record = record.model_copy(update={"runs": runs})
        if not request.refusal:
            record = record.model_copy(update={"settings": settings})
        if record != stored:
            own.set(name, record.model_dump_json())
    return [
        replace(request, run_id=each.run_id, window=each.window, backfill=request.backfill or each.backfill)
        for each in record.runs
    ]


def run_ids_of(workspace: Workspace, pipeline: str, launch_id: str) -> list[str]:
    """The ids under which a launch is recorded, or will be."""
    record = _record(EchoMarks(workspace.state).get(_name(pipeline, launch_id)))
    return [each.run_id for each in record.runs] if record else [launch_id]


def run_id_after(workspace: Workspace, plan: Plan, run_id: str, causes: Sequence[str]) -> str:
    """The id for a run that follows these updates: `run_id`, unless a run has followed them before."""
    with EchoMarks(workspace.state).locked(f"launch {plan.name}") as own:
        return _same_run(own, plan, run_id, causes)


def attempts_cut_short(plan: Plan, request: RunRequest) -> dict[str, int]:
    """How many attempts each stage had made that was running, or waiting for a retry."""
    try:
        state = Workspace(plan.environment, request.secret).state
        results = Journal(state, plan.name, request.run_id, lambda notice: None).results()
    except (StageError, OSError):
        return {}  # The first stage meets the same trouble, and reports it.
    open_ended = (Status.RUNNING, Status.RETRYING)
    return {name: each.attempts for name, each in results.items() if each.status in open_ended}


def _is_asked_anew(
    workspace: Workspace, plan: Plan, request: RunRequest, launch: Launch, record: _Record | None
) -> bool:
    """Whether a launch that has run is now given other values, as when a backfill is reprocessed."""
    ids = [each.run_id for each in record.runs] if record else [request.run_id]
    earlier = [each for each in recent_runs(workspace.state, len(ids), [plan.name], among=ids) if each.fixed]
    proposed_run(plan, request)
    changed = {name for each in earlier for name in _changed(plan, request, launch, each)}
    if not (changed if record else changed & launch.settings.keys()):
        return False
    appending = {
        name
        for name, stage in plan.stages.items()
        if stage.definition.output_mode == "append" and not stage.definition.incremental
    }
    same_window = (each for each in earlier if each.window in launch.windows)
    delivered = {name for each in same_window for name, result in each.stages.items() if result.delivered}
    if appended := sorted(appending & delivered):
        raise UsageError(
            f"{listed(appended)} has appended this run's rows, made with another {listed(sorted(changed))}, "
            "and cannot take them back; reprocess with the earlier values, or write it by `window` or `merge`"
        )
    return True


def _changed(plan: Plan, request: RunRequest, launch: Launch, earlier: RunRecord) -> list[str]:
    kept = {name: text for name, text in earlier.parameters.items() if name in plan.definition.parameters}
    same_window = launch.events is not None or earlier.window in launch.windows
    asked = replace(request, window=None if same_window else launch.windows[0])
    return overruled(plan, asked, Run(plan.name, earlier.run_id, earlier.window, earlier.started_at, kept))


def _after(
    marks: LockedMarks, plan: Plan, run_id: str, events: Mapping[str, Sequence[Update]]
) -> tuple[WindowRun, ...]:
    name = f"followed {plan.name}"
    state = _Followed.model_validate_json(marks.get(name) or "{}")
    fresh = [update for event in sorted(events.keys() - set(state.seen)) for update in events[event]]
    due, waiting = take_due(plan, [*state.waiting, *fresh])
    # A later launch is shown no event that is older than this one's first.
    seen = {*events, *(each for each in state.seen if each >= min(events, default=""))}
    marks.set(name, _Followed(seen=tuple(sorted(seen)), waiting=tuple(waiting)).model_dump_json())
    runs = _named(plan, run_id, [(each.window, each.backfill) for each in due])
    return tuple(
        run.model_copy(update={"run_id": _same_run(marks, plan, run.run_id, each.causes)})
        for run, each in zip(runs, due, strict=True)
    )


def _same_run(marks: LockedMarks, plan: Plan, run_id: str, causes: Sequence[str]) -> str:
    """Clearing an upstream run repeats the run that followed it, so that nothing is appended twice."""
    names = [f"cause {plan.name} {each}" for each in causes]
    earlier = [marks.get(name) for name in names]
    if earlier and all(earlier):
        return str(earlier[0])
    for name in names:
        marks.set(name, run_id)
    return run_id


def _named(plan: Plan, run_id: str, windows: Sequence[tuple[Window, bool]]) -> tuple[WindowRun, ...]:
    return tuple(
        WindowRun(
            run_id=f"{run_id}@{window_name(plan.windows, window)}" if windows[1:] else run_id,
            window=window,
            backfill=backfill,
        )
        for window, backfill in windows
    )


def _name(pipeline: str, launch_id: str) -> str:
    return f"launch {pipeline} {launch_id}"


def _record(text: str | None) -> _Record | None:
    return _Record.model_validate_json(text) if text else None
