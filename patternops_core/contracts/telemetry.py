"""What a run tells the outside world, what a sink must do with it, and the labels of the running stage."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Protocol

from patternops_core.contracts.context import Window
from patternops_core.contracts.data import Data
from patternops_core.contracts.metrics import MetricsEnvelope, RunTotals, StageTotals
from patternops_core.contracts.plan import Plan, StagePlan
from patternops_core.contracts.results import StageResult, Status, StoredColumn

_LABELS: ContextVar[Mapping[str, str] | None] = ContextVar("labels", default=None)


def current_labels() -> Mapping[str, str]:
    """`pipeline`, `stage` and `run` during an attempt, and otherwise nothing."""
    return _LABELS.get() or {}


@contextmanager
def labelled(**labels: str) -> Iterator[None]:
    token = _LABELS.set(labels)
    try:
        yield
    finally:
        _LABELS.reset(token)


class Round(Data):
    """A run from its start to its end. Running it again, or clearing a task, begins its next round."""

    pipeline: str
    run_id: str
    orchestrator: str
    window: Window | None
    """None for a run that failed before Echo could begin it."""
    first_started_at: datetime
    number: int = 1
    started_at: datetime
    told_by_runner: tuple[str, ...] = ()
    """The types of sink that the orchestrator feeds itself."""
    link: str | None = None
    """Its page in the orchestrator."""

    @property
    def trace_id(self) -> str:
        return trace_id_of(self.pipeline, self.run_id, self.first_started_at)

    @property
    def span_id(self) -> str:
        return _digest(self.trace_id, self.number)[:16]

    @property
    def root_span_id(self) -> str:
        return _digest(self.trace_id, 1)[:16]


@dataclass(frozen=True)
class Location:
    """A dataset's name in OpenLineage's convention."""

    namespace: str
    name: str


@dataclass(frozen=True)
class Subject:
    """The pipeline or the stage that a notice is about, as it is defined."""

    plan: Plan
    stage: StagePlan | None = None
    datasets: Mapping[str, Location] = field(default_factory=dict)
    """Its own, and those that it reads."""
    outside: Location | None = None
    """What it acquires, or where it publishes."""
    columns_read: Mapping[str, tuple[StoredColumn, ...]] = field(default_factory=dict)


@dataclass(frozen=True)
class RunStarted:
    round: Round


@dataclass(frozen=True)
class AttemptStarted:
    round: Round
    stage: str
    attempt: int
    span_id: str
    at: datetime


@dataclass(frozen=True)
class AttemptEnded:
    round: Round
    envelope: MetricsEnvelope
    result: StageResult
    totals: StageTotals | None
    """None if Echo could not record it."""
    revised: bool = False
    """It was given an end before: it was taken for dead, or its retry never came."""
    has_new_rows: bool = True
    """False if another attempt has reported the same rows."""


@dataclass(frozen=True)
class RunEnded:
    round: Round
    at: datetime
    status: Status
    stages: tuple[StageResult, ...]
    totals: RunTotals

    @property
    def error(self) -> str | None:
        return "; ".join(f"{each.stage}: {each.error}" for each in self.stages if each.halts_run) or None


Notice = RunStarted | AttemptStarted | AttemptEnded | RunEnded


class Sink(Protocol):
    """Making one must not wait for anything. It lives for one attempt."""

    def send(self, notice: Notice, subject: Subject | None) -> None:
        """Called in order, in a thread of its own, which is abandoned if it takes too long.

        There is no subject if Echo resolved an attempt without its pipeline at hand.
        Only a StageError's message is shown.
        """

    def close(self) -> None:
        """Send what is still buffered. It comes last, in the same thread."""


@dataclass(frozen=True)
class Lineage:
    """The parts of an OpenLineage event, in the official client's types."""

    inputs: list[Any]
    outputs: list[Any]
    run_facets: dict[str, Any]
    job_facets: dict[str, Any]


class LineageSource(Protocol):
    """What the `openlineage` sink offers to an orchestrator that sends the events itself."""

    def describe(self, notice: Notice, subject: Subject | None) -> Lineage: ...


def trace_id_of(pipeline: str, run_id: str, started_at: datetime) -> str:
    """Derived, so that every process finds the same. The time tells two projects' runs apart."""
    return _digest(pipeline, run_id, started_at.timestamp())[:32]


def envelope_of(
    round_: Round, span_id: str, result: StageResult, started_at: datetime, ended_at: datetime
) -> MetricsEnvelope:
    decision = result.decision
    return MetricsEnvelope(
        pipeline=result.pipeline,
        stage=result.stage,
        run_id=result.run_id,
        orchestrator=round_.orchestrator,
        attempt=result.attempts,
        trace_id=round_.trace_id,
        span_id=span_id,
        started_at=started_at,
        ended_at=max(started_at, ended_at),
        seconds=result.seconds or None,
        status=result.status,
        rows=result.counts,
        version=result.version,
        total_rows=result.total_rows,
        failed_checks={check.name: check.failed_rows for check in result.checks if not check.passed},
        cause=result.error_kind,
        error=result.error,
        failure_mode=decision.action if decision and result.error else None,
        reason=decision.reason if decision else None,
    )


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()
