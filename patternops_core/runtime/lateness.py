"""Checks whether a pipeline has succeeded in time, and tells each sink once when that changes."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Self
from zoneinfo import ZoneInfo

from pydantic import BaseModel

from patternops_core.compiler.cache.folder import CacheFolder
from patternops_core.compiler.project import Project
from patternops_core.contracts.alerts import Alert
from patternops_core.contracts.data import Data
from patternops_core.contracts.environment import Environment
from patternops_core.contracts.errors import StageError, TransientError, classify_os_error
from patternops_core.contracts.plan import Plan
from patternops_core.definition.discovery import project_root
from patternops_core.definition.pipeline import Pipeline, Schedule
from patternops_core.definition.problems import DefinitionError, listed
from patternops_core.definition.reader import read_leniently
from patternops_core.echo import outbox
from patternops_core.echo.history import first_runs, last_successes, recent_runs
from patternops_core.echo.marks import EchoMarks, LockedMarks
from patternops_core.policy.lateness import answerable, deadlines
from patternops_core.runtime.alerts import tags_of
from patternops_core.runtime.telemetry import Telemetry
from patternops_core.runtime.workspace import Workspace


@dataclass(frozen=True)
class Watched:
    """What a check needs of a pipeline. A broken file has it too, and is a common reason to be late."""

    environment: Environment
    definition: Pipeline
    windows: Schedule
    stages: Collection[str]
    """Those that must succeed."""
    is_broken: bool = False

    @classmethod
    def of(cls, plan: Plan) -> Self:
        needed = plan.stages.keys() - plan.skippable_stages()
        return cls(plan.environment, plan.definition, plan.windows, needed or plan.stages.keys())

    @classmethod
    def at(cls, file: Path, profile: str | None) -> Self:
        project = Project(project_root(file.parent), profile, CacheFolder.configured(), accepted=True)
        with suppress(DefinitionError):
            return cls.of(project.compile(file))
        reading = read_leniently(file)
        if reading.damaged_keys & {"pipeline", "schedule"}:
            reading.document.raise_problems()
        pipeline = reading.pipeline
        return cls(project.settings.environment, pipeline, pipeline.schedule, pipeline.stages.keys(), True)

    @property
    def has_deadline(self) -> bool:
        return bool(self.definition.schedule.late_after and self.stages)

    def by_stage(
        self, times: Mapping[str, datetime], pick: Callable[[list[datetime]], datetime]
    ) -> dict[str, datetime]:
        """Give each of its stages one of the times that are recorded under its present and former names."""
        pipeline, found = self.definition, {}
        for name in self.stages:
            was = pipeline.stages[name].was if name in pipeline.stages else ()
            names = (name, *(each.removeprefix(f"{pipeline.pipeline}.") for each in was))
            if own := [times[each] for each in names if each in times]:
                found[name] = pick(own)
        return found


class Verdict(Data):
    pipeline: str
    late: bool
    due_at: datetime
    """The deadline that it has missed, or else the next."""
    succeeded_at: datetime | None
    summary: str
    told: tuple[str, ...] = ()
    """The sinks that this check has told."""
    undelivered: tuple[str, ...] = ()
    """The sinks that the next check tries again."""


class _Mark(BaseModel):
    format: int = 1
    watched_since: datetime
    checked_at: datetime
    told: list[str] = []
    """The ids of the sinks whose last alert, sent or waiting, says that it is late."""


def check_file(
    file: Path, profile: str | None, secret: Callable[[str], str] | None = None, link: str | None = None
) -> str:
    """Check a pipeline for its orchestrator, and say how it stands. It fails if a sink was not reached."""
    watched = Watched.at(file, profile)
    if not watched.has_deadline:
        return "it has no `late_after`"
    workspace = Workspace(watched.environment, secret)
    try:
        verdict = check(workspace, watched, link)
    except (StageError, OSError) as error:
        known = error if isinstance(error, StageError) else classify_os_error(error, "use the home folder")
        raise TransientError(workspace.secrets.redact(str(known))) from None
    if verdict.undelivered:
        raise TransientError(f"{verdict.summary}, and {listed(verdict.undelivered)} could not be told")
    return verdict.summary


def tell_recovery(workspace: Workspace, plan: Plan, link: str | None) -> None:
    """Tell those who heard that the pipeline is late, if a stage's success or an edit has ended that."""
    with suppress(StageError):  # The next check tells them.
        marks, watched = EchoMarks(workspace.state), Watched.of(plan)
        stored = (marks.get(_mark_name(each)) for each in (plan.name, *plan.definition.was))
        if not any(each and _Mark.model_validate_json(each).told for each in stored):
            return
        if watched.has_deadline:
            check(workspace, watched, link)
            return
        alert = _alert(plan.definition, False, ["It has no `late_after` any more."], link)
        _tell(workspace, plan.definition, alert, datetime.now(UTC))


def check(
    workspace: Workspace, watched: Watched, link: str | None = None, now: datetime | None = None
) -> Verdict:
    """Judge the pipeline, and tell the sinks that do not know yet. Any number of checks may run at once."""
    now = now or datetime.now(UTC)
    with _locked(workspace, watched.definition.pipeline, now) as (mark, _):
        watched_since = mark.watched_since
    verdict, alert = _judge(workspace, watched, now, watched_since, link)
    telemetry = _tell(workspace, watched.definition, alert, now)
    reached, undelivered = tuple(sorted(telemetry.reached)), tuple(sorted(telemetry.undelivered))
    return verdict.model_copy(update={"told": reached, "undelivered": undelivered})


def _tell(workspace: Workspace, pipeline: Pipeline, alert: Alert, now: datetime) -> Telemetry:
    is_late = alert.event == "late"
    with Telemetry(workspace) as telemetry:
        routes = telemetry.routes
        # An incident ends under the name that it began with.
        for name in (pipeline.pipeline, *(() if is_late else pipeline.was)):
            with _locked(workspace, name, now) as (mark, marks):
                if mark.checked_at > now:  # A check that began later knows better.
                    continue
                told = [
                    sink
                    for sink, route in routes.items()
                    if (sink in mark.told) != is_late and route.takes(alert, has_heard=not is_late)
                ]
                mark.checked_at, mark.told = now, [*mark.told, *told] if is_late else []
                # In the mark's own transaction, so that the alert is neither lost nor added by another check.
                for sink in told:
                    outbox.add(marks, sink, [replace(alert, pipeline=name)])
        telemetry.send_waiting()
    return telemetry


def _judge(
    workspace: Workspace, watched: Watched, now: datetime, watched_since: datetime, link: str | None
) -> tuple[Verdict, Alert]:
    pipeline, state = watched.definition, workspace.state
    names, schedule = [pipeline.pipeline, *pipeline.was], pipeline.schedule

    def shown(instant: datetime) -> str:
        return f"{instant.astimezone(ZoneInfo(schedule.timezone)):%Y-%m-%d %H:%M} {schedule.timezone}"

    stages = answerable(schedule, now, watched.by_stage(first_runs(state, names), min))
    times = watched.by_stage(last_successes(state, names), max)
    succeeded = min(times[each] for each in stages) if stages and times.keys() >= set(stages) else None
    passed, upcoming = deadlines(schedule, watched.windows, now, succeeded, watched_since)
    missing = []
    if passed:
        # A backfill of older windows does not make up for this one.
        recent = watched.by_stage(last_successes(state, names, passed.window_end), max)
        missing = [each for each in stages if each not in recent or recent[each] < passed.since]
        passed = passed if missing or not stages else None
    details = [f"Last success: {shown(succeeded) if succeeded else 'never'}"]
    if passed:
        runs = recent_runs(state, 1, names)
        details.insert(0, f"Due: {shown(passed.at)}")
        details[1] += ", of an earlier window" * bool(succeeded and succeeded > passed.since)
        details += [f"Waiting for: {listed(missing, 10)}"] if missing else []
        details += [f"Latest run: {run.run_id}, {run.status}, from {shown(run.started_at)}" for run in runs]
        if watched.is_broken:
            details.append("Its file is broken; `patternops validate` says why.")
        elif not (runs and runs[0].last_heard_at >= passed.since):
            details.append("No run has started. Check that its schedule is on, and its orchestrator is up.")
    summary = f"late: it was due at {shown(passed.at)}" if passed else f"next due at {shown(upcoming)}"
    verdict = Verdict(
        pipeline=pipeline.pipeline,
        late=passed is not None,
        due_at=passed.at if passed else upcoming,
        succeeded_at=succeeded,
        summary=summary,
    )
    return verdict, _alert(pipeline, verdict.late, details, link)


def _alert(pipeline: Pipeline, is_late: bool, details: list[str], link: str | None) -> Alert:
    return Alert(
        event="late" if is_late else "recovered",
        pipeline=pipeline.pipeline,
        headline="is late" if is_late else "is no longer late",
        details=tuple(details),
        link=link,
        owner=pipeline.owner,
        tags=tags_of(pipeline),
        resolves=None if is_late else "late",
    )


@contextmanager
def _locked(workspace: Workspace, pipeline: str, now: datetime) -> Iterator[tuple[_Mark, LockedMarks]]:
    name = _mark_name(pipeline)
    with EchoMarks(workspace.state).locked(outbox.LOCK) as marks:
        stored = marks.get(name)
        mark = _Mark.model_validate_json(stored) if stored else _Mark(watched_since=now, checked_at=now)
        yield mark, marks
        if mark.model_dump_json() != stored:
            marks.set(name, mark.model_dump_json())


def _mark_name(pipeline: str) -> str:
    return f"late {pipeline}"
