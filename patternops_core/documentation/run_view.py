"""One run, arranged for someone who must find out what went wrong."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from patternops_core.contracts.plan import Plan
from patternops_core.contracts.profiles import BatchProfile
from patternops_core.contracts.results import Action, StageResult, Status
from patternops_core.contracts.telemetry import trace_id_of
from patternops_core.documentation.graph import Graph, draw
from patternops_core.echo.history import Event, RunRecord
from patternops_core.echo.states import numbered_on
from patternops_core.services.runs.run_history import QuarantineExcerpt, RunHistory

MAX_SHOWN_ATTEMPTS = 25


@dataclass
class AttemptView:
    number: int
    """Counted on after a clear."""
    started_at: datetime
    ended_at: datetime
    events: list[Event] = field(default_factory=list)

    @property
    def status(self) -> str:
        kinds = {each.kind for each in self.events}
        return next((kind for kind in ("failed", "completed", "superseded") if kind in kinds), "running")

    @property
    def seconds(self) -> float:
        return (self.ended_at - self.started_at).total_seconds()

    def repeats(self, event: Event) -> bool:
        """Tell whether an error only repeats the attempt's rejection or denial."""
        return event.kind == "failed" and any(
            each.action and each.message == event.message for each in self.events
        )


@dataclass(frozen=True)
class StageView:
    result: StageResult
    attempts: list[AttemptView]
    """The latest, including those before the stage was cleared and run again."""
    earlier_attempts: int
    profile: BatchProfile | None
    tries: int
    command: str | None
    """Shows the rows that it quarantined. None if no command would."""
    still_quarantined: bool | None
    """None if that is not known."""
    excerpt: QuarantineExcerpt | None
    silent: bool
    """Its lease has ended, and nobody has yet asked the store whether it committed."""

    @property
    def name(self) -> str:
        return self.result.stage

    @property
    def troubled(self) -> bool:
        return self.silent or self.result.status in (Status.FAILED, Status.RETRYING)

    @property
    def rejected(self) -> bool:
        return any(event.action is Action.REJECT for each in self.attempts[-1:] for event in each.events)


@dataclass(frozen=True)
class RunView:
    record: RunRecord
    stages: list[StageView]
    graph: Graph | None
    again: str
    """The command that runs it again."""
    parameters: dict[str, str | None]
    """None for a value that is not shown."""
    zone: str
    """The schedule's, in which the window is shown."""

    @property
    def seconds(self) -> float:
        return run_seconds(self.record)

    @property
    def trace_id(self) -> str:
        return trace_id_of(self.record.pipeline, self.record.run_id, self.record.started_at)

    def share(self, instant: datetime) -> float:
        """Give how far into the run an instant lies, in per cent."""
        passed = (instant - self.record.started_at).total_seconds()
        return round(min(100, max(0, 100 * passed / (self.seconds or 1))), 2)


def view_run(
    plan: Plan,
    history: RunHistory,
    record: RunRecord,
    excerpts: Mapping[str, QuarantineExcerpt] | None = None,
) -> RunView:
    """Arrange a run for its page. The plan is today's, and may lack stages that the run had."""
    stages = []
    for name, result in record.stages.items():
        attempts = _attempts([each for each in record.events if each.stage == name])
        profile = history.profiles.get((f"{plan.name}.{name}", record.run_id))
        quarantined = record.run_id in history.in_quarantine[name] if name in history.in_quarantine else None
        listable = name in plan.stages and quarantined is not False
        stages.append(
            StageView(
                result,
                attempts[-MAX_SHOWN_ATTEMPTS:],
                max(0, len(attempts) - MAX_SHOWN_ATTEMPTS),
                profile if result.rows_read else None,
                record.tries(name),
                _command(plan, record, "quarantine list", "--stage", name) if listable else None,
                quarantined,
                (excerpts or {}).get(name),
                (record.run_id, name) in history.silent,
            )
        )
    parameters = {name: _shown(plan, name, value) for name, value in record.parameters.items()}
    results = {each.name: each.result.model_copy(update={"attempts": each.tries}) for each in stages}
    graph = draw(plan, results) if results.keys() <= plan.stages.keys() else None
    again = _command(plan, record, "run")
    return RunView(record, stages, graph, again, parameters, plan.windows.timezone)


def run_seconds(record: RunRecord) -> float:
    return (record.last_heard_at - record.started_at).total_seconds()


def _shown(plan: Plan, name: str, value: str) -> str | None:
    """Give a parameter's value only if it is a default or a boolean. Others may be personal."""
    declared = plan.definition.parameters.get(name)
    return value if declared and (declared.default == value or declared.type == "boolean") else None


def _attempts(events: list[Event]) -> list[AttemptView]:
    attempts: list[AttemptView] = []
    latest: dict[int, AttemptView] = {}
    numbers = iter(numbered_on(each.attempt for each in events if each.kind == "started"))
    for event in events:
        if event.kind == "started":
            latest[event.attempt] = AttemptView(next(numbers), event.at, event.at)
            attempts.append(latest[event.attempt])
        elif attempts and event.action is not Action.SKIP:
            # A slow attempt may end after the next has begun.
            own = attempts[-1] if event.kind == "superseded" else latest.get(event.attempt, attempts[-1])
            own.events.append(event)
            own.ended_at = event.at
    return attempts


def _command(plan: Plan, record: RunRecord, command: str, *options: str) -> str:
    """Build a command for this run, to be typed in the project's folder."""
    file, profile = str(plan.file.relative_to(plan.environment.root)), plan.environment.profile
    words = [f"./{file}" if file.startswith("-") else file, *options, "--run-id", record.run_id]
    return f"patternops {command} {shlex.join([*words, *(['--profile', profile] if profile else [])])}"
