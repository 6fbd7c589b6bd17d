"""Echo's totals as cumulative points. A task's own meter would count from zero again in each process."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from opentelemetry.sdk.metrics import export
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from patternops_core.contracts.metrics import DURATION_BOUNDS, Metric, Point, RunTotals, StageTotals, points
from patternops_core.providers.otel.spans import nanoseconds

# Anything that names a host or a process would make one counter look like many, each with the whole total.
_SAME_FOR_EVERY_TASK = (
    "service.name",
    "service.namespace",
    "deployment.environment",
    "deployment.environment.name",
)


def metrics_of(changes: Sequence[StageTotals | RunTotals], resource: Resource) -> export.MetricsData | None:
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
