"""The MetricsEnvelope of each attempt, the totals that envelopes add up to, and their public names."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, Self

from patternops_core.contracts.data import Data
from patternops_core.contracts.errors import ErrorKind
from patternops_core.contracts.results import Action, Counts, Status

ENVELOPE_FORMAT = 1
DURATION_BOUNDS = (0.1, 0.5, 1.0, 5.0, 15.0, 60.0, 300.0, 900.0, 3600.0, 14400.0)
"""Stored totals count by these, so changing them needs a migration."""


class MetricsEnvelope(Data):
    """All that is measured of one attempt, or of one skip. It holds no row value, parameter or secret."""

    format: int = ENVELOPE_FORMAT
    pipeline: str
    stage: str
    run_id: str
    orchestrator: str
    attempt: int
    """From 1, and 0 for a skip."""
    trace_id: str
    span_id: str
    started_at: datetime
    ended_at: datetime
    """For an attempt that was killed, its last sign of life."""
    seconds: float | None
    """None if it was skipped, or did not live to tell."""
    status: Status
    rows: Counts
    version: int | None
    total_rows: int | None
    failed_checks: dict[str, int | None]
    """The rows that failed each. None for a check of the whole batch."""
    cause: ErrorKind | None
    error: str | None
    failure_mode: Action | None
    """What the policy made of the error: `retry`, `halt`, `continue` or `pass_through`."""
    reason: str | None
    """Why it did that, or why the stage was skipped."""


class StageTotals(Data):
    """Since the stage first ran. No count here ever falls."""

    pipeline: str
    stage: str
    since: datetime
    as_of: datetime
    executions: dict[str, int] = {}
    retries: int = 0
    causes: dict[str, int] = {}
    failure_modes: dict[str, int] = {}
    rows: dict[str, int] = {}
    durations: tuple[int, ...] = (0,) * (len(DURATION_BOUNDS) + 1)
    """The attempts that fell up to each bound, and beyond the last."""
    seconds: float = 0
    failed_by: ErrorKind | None = None
    """Why it last failed for good, unless it has completed since."""
    succeeded_at: datetime | None = None
    written_at: datetime | None = None
    total_rows: int | None = None

    def with_execution(self, envelope: MetricsEnvelope) -> Self:
        durations = list(self.durations)
        if envelope.seconds is not None:
            durations[bisect_left(DURATION_BOUNDS, envelope.seconds)] += 1
        return self.model_copy(
            update={
                "executions": plus_one(self.executions, envelope.status),
                "retries": self.retries + (envelope.attempt > 1),
                "causes": plus_one(self.causes, envelope.cause),
                "failure_modes": plus_one(self.failure_modes, envelope.failure_mode),
                "durations": tuple(durations),
                "seconds": self.seconds + (envelope.seconds or 0),
            }
        )

    def with_rows(self, envelope: MetricsEnvelope) -> Self:
        return self.model_copy(
            update={
                "rows": {name: self.rows.get(name, 0) + count for name, count in envelope.rows},
                "written_at": _later(self.written_at, envelope) if envelope.rows.written else self.written_at,
                "total_rows": self.total_rows if envelope.total_rows is None else envelope.total_rows,
            }
        )

    def with_verdict(self, envelope: MetricsEnvelope) -> Self:
        if envelope.status is Status.COMPLETED:
            return self.model_copy(
                update={"failed_by": None, "succeeded_at": _later(self.succeeded_at, envelope)}
            )
        outdated = self.succeeded_at and self.succeeded_at > envelope.ended_at  # Its end was found late.
        if envelope.status is Status.FAILED and not outdated:
            return self.model_copy(update={"failed_by": envelope.cause})
        return self


class RunTotals(Data):
    pipeline: str
    since: datetime
    as_of: datetime
    runs: dict[str, int] = {}


def plus_one(counts: Mapping[str, int], key: str | None) -> dict[str, int]:
    return {**counts, str(key): counts.get(key, 0) + 1} if key else dict(counts)


def _later(known: datetime | None, envelope: MetricsEnvelope) -> datetime:
    return max(known or envelope.ended_at, envelope.ended_at)


@dataclass(frozen=True)
class Metric:
    """One of the metrics below, read off Echo's totals. OTLP, Prometheus and the dashboards all use them."""

    name: str
    kind: Literal["counter", "gauge", "histogram"]
    meaning: str


@dataclass(frozen=True)
class Point:
    metric: Metric
    labels: Mapping[str, str]
    value: float
    """For a histogram, the sum."""
    buckets: tuple[int, ...] = ()


RUNS = Metric("pipeline_runs_total", "counter", "Runs that have ended")
EXECUTIONS = Metric("pipeline_stage_executions_total", "counter", "Attempts that have ended, and skips")
DURATION = Metric("pipeline_stage_duration_seconds", "histogram", "How long attempts took")
ROWS = Metric("pipeline_stage_rows_total", "counter", "Rows, by what became of them")
RETRIES = Metric("pipeline_stage_retries_total", "counter", "Attempts after the first")
FAILURES = Metric("pipeline_stage_failures_total", "counter", "Failed attempts, by the kind of error")
MODES = Metric("pipeline_stage_failure_modes_total", "counter", "Failed attempts, by what the policy did")
FAILING = Metric("pipeline_stage_failing", "gauge", "1 from a final failure until the stage next completes")
SUCCESS = Metric("pipeline_stage_last_success_timestamp_seconds", "gauge", "When the stage last completed")
WRITE = Metric("pipeline_stage_last_write_timestamp_seconds", "gauge", "When the stage last wrote a row")
SIZE = Metric("pipeline_dataset_rows", "gauge", "Rows in the stage's dataset after its last batch")
RETAINED = Metric(
    "pipeline_slot_retained_bytes", "gauge", "The log that a source keeps for a pipeline's replication slot"
)
"""It grows while nothing runs, so it is asked of the source at each scrape."""

_ENDS = (Status.COMPLETED, Status.RETRYING, Status.FAILED, Status.SKIPPED)
_MODES = (Action.RETRY, Action.HALT, Action.CONTINUE, Action.PASS_THROUGH)


def points(totals: StageTotals | RunTotals) -> Iterator[Point]:
    """Zeros too: Prometheus sees no increase in a series that begins at 1."""
    own = {"pipeline": totals.pipeline}

    def split(metric: Metric, label: str, keys: Iterable[str], counts: Mapping[str, int]) -> Iterator[Point]:
        return (Point(metric, {**own, label: str(key)}, counts.get(key, 0)) for key in keys)

    if isinstance(totals, RunTotals):
        yield from split(RUNS, "status", (Status.COMPLETED, Status.FAILED), totals.runs)
        return
    own["stage"] = totals.stage
    yield from split(EXECUTIONS, "status", _ENDS, totals.executions)
    yield Point(DURATION, own, totals.seconds, totals.durations)
    yield from split(ROWS, "outcome", Counts.model_fields, totals.rows)
    yield Point(RETRIES, own, totals.retries)
    yield from split(FAILURES, "cause", ErrorKind, totals.causes)
    yield from split(MODES, "mode", _MODES, totals.failure_modes)
    yield from split(FAILING, "cause", ErrorKind, {totals.failed_by: 1} if totals.failed_by else {})
    for metric, known in (
        (SUCCESS, totals.succeeded_at),
        (WRITE, totals.written_at),
        (SIZE, totals.total_rows),
    ):
        if known is not None:
            yield Point(metric, own, known.timestamp() if isinstance(known, datetime) else known)
