"""Exports a span for each run, with a child for each attempt or skip, and Echo's totals as metrics.

It has providers and exporters of its own, and leaves the process's global ones to the orchestrator.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from importlib.metadata import entry_points
from itertools import chain
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.metrics import export
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from patternops_core.contracts.errors import TerminalError, TransientError
from patternops_core.contracts.metrics import DURATION_BOUNDS, Metric, Point, RunTotals, StageTotals, points
from patternops_core.contracts.provider import NoOptions, Site
from patternops_core.contracts.telemetry import AttemptEnded, Notice, Round, RunEnded, Subject
from patternops_core.providers.otel.provider import exporters


class OtelSink:
    def __init__(self, options: NoOptions, site: Site) -> None:
        self._exporters = {
            signal: [_exporter(signal, name) for name in exporters(signal.upper())]
            for signal in ("traces", "metrics")
        }
        if not any(self._exporters.values()):
            raise TerminalError("it has no exporter; set OTEL_EXPORTER_OTLP_ENDPOINT")
        resource = Resource.create()
        unnamed = str(resource.attributes["service.name"]).startswith("unknown_service")
        self._resource = resource.merge(Resource({"service.name": "patternops"})) if unnamed else resource
        self._ends: list[AttemptEnded | RunEnded] = []

    def check(self) -> str:
        return "; ".join(
            f"{each} by {', '.join(exporters(each.upper())) or 'none'}" for each in self._exporters
        )

    def send(self, notice: Notice, subject: Subject | None) -> None:
        """Queue an end for export. Its span is made from Echo's record, so any process can send it."""
        if isinstance(notice, AttemptEnded | RunEnded):
            self._ends.append(notice)
        else:  # What was resolved before this attempt does not wait for its end.
            self._flush()

    def close(self) -> None:
        try:
            self._flush()
        finally:
            for exporter in chain(*self._exporters.values()):
                exporter.shutdown()

    def _flush(self) -> None:
        ends, self._ends = self._ends, []
        batches = {
            "traces": spans_of(ends, self._resource),
            "metrics": metrics_of([end.totals for end in ends if end.totals], self._resource),
        }
        refused = []
        for signal, batch in batches.items():
            for exporter in self._exporters[signal]:
                if batch and exporter.export(batch).name != "SUCCESS":
                    refused.append(signal)
        if refused:
            raise TransientError(f"its {' and '.join(refused)} were not accepted")


def _exporter(signal: str, name: str) -> Any:
    for entry in entry_points(group=f"opentelemetry_{signal}_exporter", name=name):
        return entry.load()()
    raise TerminalError(
        f"the {signal} exporter `{name}` is not installed; for OTLP, run: pip install 'patternops[otel]'"
    )


# Anything that names a host or a process would make one counter look like many, each with the whole total.
_SAME_FOR_EVERY_TASK = (
    "service.name",
    "service.namespace",
    "deployment.environment",
    "deployment.environment.name",
)


def metrics_of(changes: Sequence[StageTotals | RunTotals], resource: Resource) -> export.MetricsData | None:
    """Give the totals as cumulative points. A task's own meter would count from zero in each process."""
    latest = {(each.pipeline, getattr(each, "stage", None)): each for each in changes}
    found: dict[Metric, list[Any]] = defaultdict(list)
    for totals in latest.values():
        for point in points(totals):
            found[point.metric].append(
                _data_point(point, nanoseconds(totals.since), nanoseconds(totals.as_of))
            )
    if not found:
        return None
    metrics = [
        export.Metric(
            each.name, each.meaning, "s" if each.name.endswith("_seconds") else "", _data(each, data)
        )
        for each, data in found.items()
    ]
    shared = Resource(
        {key: value for key, value in resource.attributes.items() if key in _SAME_FOR_EVERY_TASK}
    )
    scope = export.ScopeMetrics(InstrumentationScope("patternops"), metrics, "")
    return export.MetricsData([export.ResourceMetrics(shared, [scope], "")])


def _data_point(point: Point, since: int, as_of: int) -> export.NumberDataPoint | export.HistogramDataPoint:
    if point.metric.kind != "histogram":
        return export.NumberDataPoint(point.labels, since, as_of, point.value)
    unknown: Any = None  # Older SDKs say that the least and the greatest are required.
    return export.HistogramDataPoint(
        point.labels,
        since,
        as_of,
        sum(point.buckets),
        point.value,
        point.buckets,
        DURATION_BOUNDS,
        unknown,
        unknown,
    )


def _data(metric: Metric, data: list[Any]) -> export.Sum | export.Gauge | export.Histogram:
    cumulative = export.AggregationTemporality.CUMULATIVE
    if metric.kind == "counter":
        return export.Sum(data, cumulative, is_monotonic=True)
    return export.Gauge(data) if metric.kind == "gauge" else export.Histogram(data, cumulative)


@dataclass(frozen=True)
class _Draft(IdGenerator):
    round: Round
    name: str
    span_id: str
    parent_id: str | None
    times: tuple[datetime, datetime]
    error: str | None
    facts: Mapping[str, Any]

    def generate_trace_id(self) -> int:
        return int(self.round.trace_id, 16)

    def generate_span_id(self) -> int:
        return int(self.span_id, 16)


def spans_of(ends: Iterable[AttemptEnded | RunEnded], resource: Resource) -> list[ReadableSpan]:
    """Make the spans that the sampler keeps. A span that has been sent cannot be revised."""
    drafts = [
        _of_run(end) if isinstance(end, RunEnded) else _of_attempt(end)
        for end in ends
        if isinstance(end, RunEnded) or not end.revised
    ]
    return [span for draft in drafts if (span := _span(draft, resource))]


def nanoseconds(instant: datetime) -> int:
    return round(instant.timestamp() * 1e6) * 1000


def _of_run(end: RunEnded) -> _Draft:
    round_ = end.round
    parent = round_.root_span_id if round_.number > 1 else None
    facts = {"status": str(end.status), "round": round_.number}
    if window := round_.window:
        facts |= {"window.start": window.start.isoformat(), "window.end": window.end.isoformat()}
    times = (round_.started_at, max(end.at, round_.started_at))
    return _Draft(round_, round_.pipeline, round_.span_id, parent, times, end.error, facts)


def _of_attempt(end: AttemptEnded) -> _Draft:
    envelope = end.envelope
    plain = {"stage", "attempt", "status", "version", "total_rows", "cause", "failure_mode", "reason"}
    facts = envelope.model_dump(mode="json", include=plain, exclude_none=True)
    facts |= {f"rows.{name}": count for name, count in envelope.rows}
    if envelope.failed_checks:
        facts["failed_checks"] = list(envelope.failed_checks)
    name, times = f"{envelope.pipeline}.{envelope.stage}", (envelope.started_at, envelope.ended_at)
    parent = end.round.span_id if end.round.window else None  # Without one, the run never began.
    return _Draft(end.round, name, envelope.span_id, parent, times, envelope.error, facts)


def _span(draft: _Draft, resource: Resource) -> ReadableSpan | None:
    provider = TracerProvider(resource=resource, id_generator=draft, shutdown_on_exit=False)
    round_, context, trace_id = draft.round, Context(), draft.generate_trace_id()
    # Each process asks the sampler about the root, and so comes to the same answer.
    if (
        provider.sampler.should_sample(context, trace_id, round_.pipeline).decision
        is not Decision.RECORD_AND_SAMPLE
    ):
        return None
    if draft.parent_id:
        sampled = trace.TraceFlags(trace.TraceFlags.SAMPLED)
        parent = trace.SpanContext(trace_id, int(draft.parent_id, 16), is_remote=True, trace_flags=sampled)
        context = trace.set_span_in_context(trace.NonRecordingSpan(parent), context)
    facts = {"pipeline": round_.pipeline, "run_id": round_.run_id, "orchestrator": round_.orchestrator}
    attributes = {f"patternops.{name}": value for name, value in (facts | dict(draft.facts)).items()}
    start, end = map(nanoseconds, draft.times)
    span = provider.get_tracer("patternops").start_span(
        draft.name, context, attributes=attributes, start_time=start
    )
    if draft.error:
        span.set_status(trace.StatusCode.ERROR, draft.error)
    span.end(end)
    return span if isinstance(span, ReadableSpan) else None
