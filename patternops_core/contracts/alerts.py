"""What people are told about a pipeline, and who is told it."""

from dataclasses import dataclass
from typing import Annotated, Literal, Protocol, get_args

from pydantic import Field

from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.metrics import MetricsEnvelope
from patternops_core.definition.model import Model
from patternops_core.definition.scalars import Labels, Texts

AlertEvent = Literal["failure", "denial", "breach", "quarantine", "late", "recovered"]


@dataclass(frozen=True, kw_only=True)
class Alert:
    """One message. It holds no row value, parameter or secret."""

    event: AlertEvent | Literal["test"]
    pipeline: str
    stage: str | None = None
    headline: str
    """What happened, in words that follow the name: `failed`."""
    details: tuple[str, ...] = ()
    """Lines of free text, which a sink must escape."""
    link: str | None = None
    """The orchestrator's page of the run or, if there is none, of the pipeline."""
    owner: str | None = None
    model_owner: str | None = None
    """The owner of the stage's dbt model, who is told too."""
    tags: tuple[str, ...] | None = None
    """None if the pipeline's file cannot be read, so that its owner is unknown too."""
    resolves: AlertEvent | None = None
    """For `recovered`: the event that is over."""
    envelope: MetricsEnvelope | None = None

    @property
    def name(self) -> str:
        return f"{self.pipeline}.{self.stage}" if self.stage else self.pipeline

    @property
    def incident(self) -> str:
        """A key that is the same for a problem, its repetitions and its recovery."""
        problem = self.resolves or self.event
        return f"{self.name} {'failure' if problem in ('denial', 'breach') else problem}"


class Route(Model):
    """Which alerts a sink is given. A sink whose options extend this is an AlertSink."""

    events: Annotated[list[AlertEvent], Field(min_length=1)] = list(get_args(AlertEvent))
    """The events to send. Default: all. Beside other events, `recovered` is sent only for those."""
    owners: Texts = ()
    """Only the pipelines and dbt models of these owners, and those that `tags` adds. Default: all."""
    tags: Labels = ()
    """Only the pipelines and stages with one of these tags, and those that `owners` adds. Default: all."""

    def covers(self, owner: str | None, tags: tuple[str, ...] | None) -> bool:
        # An alert whose owner is unknown goes to everybody rather than to nobody.
        if tags is None or not (self.owners or self.tags):
            return True
        return owner in self.owners or not set(tags).isdisjoint(self.tags)

    def takes(self, alert: Alert, *, has_heard: bool = False) -> bool:
        """`has_heard` says that it was told of the problem, and so takes its end whoever owns that now."""
        heard_before = alert.resolves in (None, *self.events) or self.events == ["recovered"]
        is_theirs = self.covers(alert.owner, alert.tags) or alert.model_owner in self.owners
        return alert.event in self.events and (has_heard or (heard_before and is_theirs))


class PartlySentError(TerminalError):
    """Only some recipients got an alert. It does not come again, since they would get it each time."""


class AlertSink(Protocol):
    """A sink that tells people. Making one must not wait for anything."""

    def send(self, alert: Alert) -> None:
        """Deliver an alert, from a thread of its own. A TransientError is tried once more.

        After any error but a PartlySentError, the alert is kept and comes again later. Only a StageError's
        message is shown.
        """
