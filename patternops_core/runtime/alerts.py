"""Works out which alerts the end of an attempt gives, and what they say."""

import shlex
from contextlib import suppress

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


def alerts_of(ended: AttemptEnded, plan: Plan | None) -> list[Alert]:
    """List the alerts of what has gone wrong. `plan` is the attempt's own, or None if that cannot be read."""
    if not (found := _event(ended)):
        return []
    (event, said), result, envelope = found, ended.result, ended.envelope
    model = plan.stages[result.stage].model if plan and result.stage in plan.stages else None
    if model and result.error_kind is ErrorKind.QUALITY:  # There is no batch, and nothing is held back.
        said = "was written, and failed a test" if result.build and model.table else "failed a test"
    alert = Alert(
        event=event,
        pipeline=result.pipeline,
        stage=result.stage,
        headline=said,
        details=details_of(ended, plan),
        link=ended.round.link,
        owner=plan.definition.owner if plan else None,
        model_owner=model.owner if model else None,
        tags=_stage_tags(plan, result.stage) if plan else None,
        envelope=envelope.model_copy(update={"error": envelope.error and without_message(envelope.error)}),
    )
    return [alert]


def details_of(ended: AttemptEnded, plan: Plan | None) -> tuple[str, ...]:
    result, envelope, window = ended.result, ended.envelope, ended.round.window
    error = envelope.error and without_message(envelope.error)
    reasons = [f"{name}: {rows:,}" for name, rows in result.quarantined_by_reason.items()]
    details = {
        "Run": f"{envelope.run_id} ({envelope.orchestrator}, attempt {envelope.attempt})",
        "Window": plan and plan.has_windows and window and shown(plan.windows, window),
        "Error": error,
        "Decision": envelope.reason,
        "Rows": envelope.rows.read and result.tally,
        "Reasons": not error and ", ".join(reasons[:_MOST_REASONS]),
        "More": not ended.round.link and f"patternops status --run-id {shlex.quote(envelope.run_id)}",
    }
    return tuple(f"{label}: {text}" for label, text in details.items() if text)


def tags_of(pipeline: Pipeline) -> tuple[str, ...]:
    """List the tags by which an alert about the whole pipeline is routed: its own and its stages'."""
    return (*pipeline.tags, *(tag for stage in pipeline.stages.values() for tag in stage.tags))


def _event(ended: AttemptEnded) -> tuple[AlertEvent, str] | None:
    """Give the event with its headline."""
    result = ended.result
    if result.status is Status.FAILED:
        event = _EVENTS.get(result.error_kind, "failure")
        return event, _HEADLINES[event]
    # The rows of a reused batch, and those that a replay leaves, were told when they first came.
    is_news = ended.has_new_rows and not (result.reused or result.run_id.startswith(REPLAY_PREFIX))
    if result.status is Status.COMPLETED and result.rows_quarantined and is_news:
        return "quarantine", f"quarantined {result.rows_quarantined:,} of {result.rows_read:,} rows"
    return None


def _stage_tags(plan: Plan, name: str) -> tuple[str, ...]:
    stage = plan.stages.get(name)
    return (*plan.definition.tags, *(stage.definition.tags if stage else ()))


def look_up(environment: Environment, pipeline: str) -> Plan | None:
    with suppress(DefinitionError, UsageError, OSError, LookupError):
        project = Project(environment.root, environment.profile)
        return project.compile(project.files_by_name[pipeline][0])
    return None
