"""What a runner tells the core about the run that a stage is part of."""

import re
import threading
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from patternops_core.contracts.attempt import Consent, Run
from patternops_core.contracts.audit import Identity, own_identity
from patternops_core.contracts.backend import TypedValues
from patternops_core.contracts.context import Window
from patternops_core.contracts.manifest import QuarantineBatch
from patternops_core.contracts.plan import Plan, StagePlan
from patternops_core.contracts.relation import Rows
from patternops_core.contracts.sample import Sample
from patternops_core.contracts.telemetry import Sink
from patternops_core.definition.parameters import WINDOW_PARAMETER, parameter_value
from patternops_core.definition.problems import UsageError, advice
from patternops_core.definition.types import Value
from patternops_core.policy.windows import last_complete_window
from patternops_core.runtime.builders import Builders

MAX_RUN_ID_LENGTH = 512
_SHORTEST_HIDDEN = 4


@dataclass(frozen=True, kw_only=True)
class RunRequest:
    run_id: str
    orchestrator: str = "local"
    triggered_by: str | None = None
    link: str | None = None
    """The run's page in its orchestrator, for alerts."""
    attempt: int = 1
    """Counts from 1, and from 1 again when a stage is cleared."""
    window: Window | None = None
    """Default: the last complete one."""
    parameters: Mapping[str, str] = field(default_factory=dict)
    insisted: Collection[str] = ()
    """Parameters that a person gave for this run. If it has fixed other values, that is an error."""
    refusal: str | None = None
    """What the runner has found wrong with the run. The stage fails with it, and does nothing."""
    stages: Collection[str] | None = None
    """The stages that this run is to execute. Default: all."""
    repeats_all: bool = False
    """If the run is tried again, so is each of its stages. The local runner need not say so."""
    backfill: bool = False
    """The run fills in a past window, and leaves cursors alone."""
    full_refresh: bool = False
    """Each dataset is begun anew."""
    defer: str | None = None
    """The profile from whose store the inputs are read that this one lacks."""
    force: bool = False
    """No stage is reused, although nothing has changed."""
    consent: Consent = Consent()  # noqa: RUF009
    replay: tuple[QuarantineBatch, Rows | None] | None = None
    """Quarantined rows to take in place of the stage's own, with corrections to them."""
    secret: Callable[[str], str] | None = None
    """Resolves `${orchestrator:…}`. Raises LookupError for a name that it does not know."""
    own_sinks: Mapping[str, Sink] = field(default_factory=dict)
    """By the type of sink that each stands in for, where the orchestrator sends that telemetry itself."""
    mark_logs: Callable[..., object] = lambda **fields: None
    """Takes the trace context, for a runner whose logs leave a record's own fields out."""
    progress: Callable[[int], None] = lambda rows: None
    stop: threading.Event | None = None
    """Interrupts an attempt that runs in a thread, where no signal reaches it."""
    builders: Builders | None = None
    """Those of the run's model projects, if its stages share a process."""
    show_sample: Callable[[Sample], None] = lambda sample: None
    """Takes failing rows, if the profile asks for some. They are no part of the result, which travels."""

    def consent_for(self, stage: StagePlan) -> Consent:
        """What was said of a source or a dataset must not pass for an answer about a destination."""
        is_named = list(self.stages or ()) == [stage.name]
        return self.consent if is_named or stage.verb != "publish" else Consent()

    @property
    def identity(self) -> Identity:
        return own_identity(self.orchestrator, self.triggered_by)


def bare_run(plan: Plan, request: RunRequest) -> Run:
    """Make a run with no parameters, under which even a refused request can be recorded."""
    if not (
        request.run_id.strip() and request.run_id.isprintable() and len(request.run_id) <= MAX_RUN_ID_LENGTH
    ):
        raise UsageError(f"a run id is printable text of 1 to {MAX_RUN_ID_LENGTH} characters")
    now = datetime.now(UTC)
    window = request.window or last_complete_window(plan.windows, now)
    return Run(plan.name, request.run_id, window, now, {})


def proposed_run(plan: Plan, request: RunRequest) -> Run:
    """The run as it will be, if this stage is the first to start."""
    run = bare_run(plan, request)
    if request.refusal:
        raise UsageError(request.refusal)
    declared = plan.definition.parameters
    for name in request.parameters:
        if name not in declared:
            raise UsageError(f"`{plan.name}` has no parameter `{name}`; {advice(name, declared)}")
    texts = {name: each.default for name, each in declared.items() if each.default is not None} | dict(
        request.parameters
    )
    typed_parameters(plan, texts)
    return replace(run, parameters=texts)


def typed_parameters(plan: Plan, texts: Mapping[str, str]) -> TypedValues:
    values: dict[str, tuple[Value | None, str]] = {}
    for name, parameter in plan.definition.parameters.items():
        text = texts.get(name, parameter.default)
        if text is None:
            raise UsageError(f"the parameter `{name}` has no default; give it a value")
        try:
            values[name] = (
                parameter_value(text, parameter.type, plan.definition.schedule.timezone),
                parameter.type,
            )
        except ValueError as error:
            raise UsageError(f"the parameter `{name}` is wrong: {error}") from None
    return values


def without_parameters(text: str, plan: Plan, values: Mapping[str, str]) -> str:
    """A value may be a customer's name or number, and messages travel. A default is public already."""
    declared = plan.definition.parameters
    for name, value in values.items():  # Where it is quoted as wrong, even a short value can be told apart.
        text = text.replace(f"`{name}` is wrong: `{value}`", f"`{name}` is wrong: `${name}`")
    shown_as = {
        value: f"${name}"
        for name, value in values.items()
        if len(value) >= _SHORTEST_HIDDEN and not (name in declared and declared[name].default == value)
    }
    if not shown_as:
        return text
    any_value = "|".join(map(re.escape, sorted(shown_as, key=len, reverse=True)))
    return re.sub(f"(?<![A-Za-z0-9])({any_value})(?![A-Za-z0-9])", lambda found: shown_as[found[0]], text)


def overruled(plan: Plan, request: RunRequest, run: Run) -> list[str]:
    """The parameters that the request asks for, but that an earlier start of the run fixed otherwise."""
    asked = typed_parameters(plan, {**run.parameters, **request.parameters})
    fixed = typed_parameters(plan, {**request.parameters, **run.parameters})
    names = [name for name in asked if asked[name] != fixed[name]]
    return [WINDOW_PARAMETER, *names] if request.window not in (None, run.window) else names
