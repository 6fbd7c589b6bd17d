"""Works out which alerts the end of an attempt gives, and what they say."""

import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from patternops_core.compiler.project import Project
from patternops_core.contracts.alerts import Alert, AlertEvent
from patternops_core.contracts.environment import Environment
from patternops_core.contracts.errors import ErrorKind
from patternops_core.contracts.plan import Plan
from patternops_core.contracts.results import Status
from patternops_core.contracts.telemetry import AttemptEnded
from patternops_core.definition.pipeline import Pipeline
from patternops_core.definition.problems import DefinitionError, UsageError
from patternops_core.gate.quarantine.store import REPLAY_PREFIX
from patternops_core.pathway.raised import without_message
from patternops_core.policy.windows import shown

_EVENTS: dict[ErrorKind | None, AlertEvent] = {ErrorKind.DENIAL: "denial", ErrorKind.QUALITY: "breach"}
_HEADLINES = {"failure": "failed", "denial": "was denied by governance", "breach": "had its batch rejected"}
_MOST_REASONS = 10


def alerts_of(ended: AttemptEnded, environment: Environment, plan: Plan | None) -> list[Alert]:
    """List the alerts. `plan` is the one at hand, which is another pipeline's if this attempt was killed."""
    if not (events := list(_events(ended))):
        return []
    result, envelope = ended.result, ended.envelope
    if plan is None or plan.name != result.pipeline:
        plan = look_up(environment, result.pipeline)
    error = envelope.error and without_message(envelope.error)
    reasons = [f"{name}: {rows:,}" for name, rows in result.quarantined_by_reason.items()]
    link, window = ended.round.link, ended.round.window
    details = {
        "Run": f"{envelope.run_id} ({envelope.orchestrator}, attempt {envelope.attempt})",
        "Window": plan and plan.has_windows and window and shown(plan.windows, window),
        "Error": error,
        "Decision": envelope.reason,
        "Rows": envelope.rows.read and result.tally,
        "Reasons": not error and ", ".join(reasons[:_MOST_REASONS]),
        "More": not link and f"patternops status --run-id {shlex.quote(envelope.run_id)}",
    }
    model = plan.stages[result.stage].model if plan and result.stage in plan.stages else None
    if model and result.error_kind is ErrorKind.QUALITY:  # There is no batch, and nothing is held back.
        said = "was written, and failed a test" if result.build and model.table else "failed a test"
        events = [(event, said, over) for event, _, over in events]
    common = Alert(
        event="failure",
        pipeline=result.pipeline,
        stage=result.stage,
        headline="",
        details=tuple(f"{label}: {text}" for label, text in details.items() if text),
        link=link,
        owner=plan.definition.owner if plan else None,
        model_owner=model.owner if model else None,
        tags=_stage_tags(plan, result.stage) if plan else None,
        envelope=envelope.model_copy(update={"error": error}),
    )
    return [replace(common, event=event, headline=said, resolves=over) for event, said, over in events]


def tags_of(pipeline: Pipeline) -> tuple[str, ...]:
    """List the tags by which an alert about the whole pipeline is routed: its own and its stages'."""
    return (*pipeline.tags, *(tag for stage in pipeline.stages.values() for tag in stage.tags))


def _events(ended: AttemptEnded) -> Iterator[tuple[AlertEvent, str, AlertEvent | None]]:
    """Give each event with its headline, and the event that it resolves."""
    result = ended.result
    if result.status is Status.FAILED:
        event = _EVENTS.get(result.error_kind, "failure")
        yield event, _HEADLINES[event], None
    if result.status is not Status.COMPLETED:
        return
    for cause in ended.recovered_from:
        yield "recovered", "has recovered", _EVENTS.get(cause, "failure")
    # The rows of a reused batch, and those that a replay leaves, were told when they first came.
    is_news = ended.has_new_rows and not (result.reused or result.run_id.startswith(REPLAY_PREFIX))
    if result.rows_quarantined and is_news:
        yield "quarantine", f"quarantined {result.rows_quarantined:,} of {result.rows_read:,} rows", None


def _stage_tags(plan: Plan, name: str) -> tuple[str, ...]:
    stage = plan.stages.get(name)
    return (*plan.definition.tags, *(stage.definition.tags if stage else ()))


def look_up(environment: Environment, pipeline: str) -> Plan | None:
    with suppress(DefinitionError, UsageError, OSError, LookupError):
        project = Project(environment.root, environment.profile)
        return project.compile(project.files_by_name[pipeline][0])
    return None
