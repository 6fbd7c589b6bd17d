"""Writes the Grafana dashboards and the Prometheus alert rules of a project."""

import hashlib
import json
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import islice, pairwise, takewhile
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from cronsim import CronSim

from patternops_core.compiler.connections import abilities
from patternops_core.contracts import metrics
from patternops_core.contracts.metrics import FAILING, RETAINED, RETRIES, ROWS, RUNS, SUCCESS, Metric
from patternops_core.contracts.plan import Plan

_STAGE = "{{ $labels.pipeline }}.{{ $labels.stage }}"
_SOME_YEAR = datetime(2024, 1, 1, tzinfo=UTC)
_MINUTES_A_DAY = 1440
_MOST_RETAINED = 2 << 30  # Twice what PostgreSQL keeps by default in any case.


_UNREAD_SLOT = {
    "alert": "PipelineSlotAbandoned",
    "expr": f'{RETAINED.name}{{pipeline=""}} > {_MOST_RETAINED}',
    "for": "15m",
    "labels": {"severity": "critical"},
    "annotations": {
        "summary": "no pipeline here reads {{ $labels.slot }}; `patternops doctor` says how to drop it"
    },
}
_SOURCE = {"type": "prometheus", "uid": "${datasource}"}
_PLACES = {"stat": (6, 4), "bargauge": (12, 8), "timeseries": (12, 8)}  # Of a grid that is 24 wide.


def write_monitoring(folder: Path, plans: Sequence[Plan]) -> None:
    """Write `alerts.yml` and `grafana/` into `folder`."""
    plans = [plan for plan in plans if plan.stages]
    boards = folder / "grafana"
    boards.mkdir(parents=True, exist_ok=True)
    # No pipeline's name has a hyphen.
    wanted = {"all-pipelines": overview()} | {plan.name: dashboard_of(plan.name) for plan in plans}
    for name, board in wanted.items():
        (boards / f"{name}.json").write_text(json.dumps(board, indent=2) + "\n", encoding="utf-8")
    for gone in boards.glob("*.json"):
        if gone.stem not in wanted:
            gone.unlink()
    groups = [{"name": f"patternops.{plan.name}", "rules": rules_of(plan)} for plan in plans]
    if any("log" in abilities(each) for plan in plans for each in plan.environment.connections.values()):
        groups.append({"name": "patternops-slots", "rules": [_UNREAD_SLOT]})
    rules = yaml.safe_dump({"groups": groups}, sort_keys=False, width=10_000)
    (folder / "alerts.yml").write_text(rules, encoding="utf-8")


def rules_of(plan: Plan) -> list[dict[str, Any]]:
    """Give one pipeline's alert rules. Those that page read a state, which a missed scrape cannot lose."""
    own = f'pipeline="{plan.name}"'
    # A stage that has left the file keeps its totals, and would be failing or stale for ever.
    stages = f'{own},stage=~"{"|".join(plan.stages)}"'
    # Labels are templates, and an owner is text.
    owner = {"owner": text.replace("{{", '{{ "{{" }}')} if (text := plan.definition.owner) else {}

    def rule(name: str, severity: str, query: str, summary: str, wait: str | None = None) -> dict[str, Any]:
        return {
            "alert": name,
            "expr": query,
            **({"for": wait} if wait else {}),
            "labels": {"severity": severity, "pipeline": plan.name, **owner},
            "annotations": {"summary": summary},
        }

    def failing(cause: str) -> str:
        return f"max by (pipeline, stage, cause) ({FAILING.name}{{{stages},cause{cause}}}) == 1"

    def rows(outcome: str) -> str:
        return f'sum by (pipeline, stage) (increase({ROWS.name}{{{stages},outcome="{outcome}"}}[1h]))'

    rules = [
        rule(
            "PipelineStageFailed",
            "critical",
            failing('!~"denial|quality"'),
            f"{_STAGE} failed ({{{{ $labels.cause }}}})",
        ),
        rule("PipelineStageDenied", "critical", failing('="denial"'), f"{_STAGE} was denied by governance"),
        rule("PipelineBatchRejected", "critical", failing('="quality"'), f"{_STAGE} had its batch rejected"),
        rule(
            "PipelineStageRetrying",
            "warning",
            f"sum by (pipeline, stage) (increase({RETRIES.name}{{{stages}}}[1h])) >= 3",
            f"{_STAGE} was retried 3 times or more in an hour",
        ),
        rule(
            "PipelineQuarantineGrowing",
            "warning",
            f"{rows('quarantined')} / {rows('read')} > 0.1",
            f"{_STAGE} quarantined over a tenth of the rows that it read in an hour",
        ),
        rule(
            "PipelineMetricsMissing",
            "warning",
            f"absent({RUNS.name}{{{own}}})",
            f"{plan.name} has no metrics; see that `patternops metrics` is scraped",
            wait="15m",
        ),
    ]
    if any(each.definition.reads_log for each in plan.stages.values()):
        retained = f"{RETAINED.name}{{{own}}}"
        lagging = "the source keeps over 2 GiB of log for {{ $labels.slot }}; run the pipeline, or drop it"
        unseen = f"the source of {plan.name} is out of reach of `patternops metrics`"
        rules += [
            rule("PipelineSlotLagging", "critical", f"{retained} > {_MOST_RETAINED}", lagging, wait="15m"),
            rule("PipelineSlotUnseen", "warning", f"absent({retained})", unseen, wait="15m"),
        ]
    if cron := plan.definition.schedule.cron:
        allowed = 2 * _longest_gap(cron)
        query = (
            f"time() - max by (pipeline, stage) ({SUCCESS.name}{{{stages}}}) > {allowed.total_seconds():.0f}"
        )
        rules.append(
            rule("PipelineStageStale", "critical", query, f"{_STAGE} has not completed for two ticks")
        )
    return rules


@cache
def _longest_gap(cron: str) -> timedelta:
    """Find the longest gap between two ticks. It is among the first ticks, or else across a midnight."""
    first = takewhile(lambda tick: tick.year < _SOME_YEAR.year + 9, CronSim(cron, _SOME_YEAR))
    gaps = [later - earlier for earlier, later in pairwise(islice(first, _MINUTES_A_DAY + 1))]
    midnight = _SOME_YEAR
    while midnight.year < _SOME_YEAR.year + 2:
        following = next(CronSim(cron, midnight - timedelta(seconds=1)))
        gaps.append(following - next(CronSim(cron, midnight, reverse=True)))
        midnight = following.replace(hour=0, minute=0) + timedelta(days=1)
    return max(gaps)


class _Panel(NamedTuple):
    title: str
    type: str
    query: str
    legend: str = ""
    unit: str = "short"
    red_from: int | None = None


def overview() -> dict[str, Any]:
    return _dashboard("PatternOps: all pipelines", _panels('pipeline!=""', "pipeline"))


def dashboard_of(pipeline: str) -> dict[str, Any]:
    return _dashboard(f"PatternOps: {pipeline}", _panels(f'pipeline="{pipeline}"', "stage"))


def _panels(chosen: str, by: str) -> list[_Panel]:
    def gained(metric: Metric, where: str = "", by: str = "", over: str = "$__rate_interval") -> str:
        return f"round(sum by ({by}) (increase({metric.name}{{{chosen}{where}}}[{over}])))"

    def in_range(metric: Metric, where: str = "") -> str:
        return gained(metric, where, over="$__range")

    def age(metric: Metric) -> str:
        return f"time() - min by ({by}) ({metric.name}{{{chosen}}})"

    def spent(part: str) -> str:
        return f"sum by ({by}) (increase({metrics.DURATION.name}_{part}{{{chosen}}}[$__rate_interval]))"

    buckets = f"sum by ({by}, le) (increase({metrics.DURATION.name}_bucket{{{chosen}}}[$__range]))"
    each, quarantined = f"{{{{{by}}}}}", ',outcome="quarantined"'
    return [
        _Panel("Stages failing now", "stat", f"sum({metrics.FAILING.name}{{{chosen}}})", red_from=1),
        _Panel("Runs completed", "stat", in_range(metrics.RUNS, ',status="completed"')),
        _Panel("Runs failed", "stat", in_range(metrics.RUNS, ',status="failed"'), red_from=1),
        _Panel("Rows quarantined", "stat", in_range(metrics.ROWS, quarantined)),
        _Panel("Time since the last success", "bargauge", age(metrics.SUCCESS), each, "s"),
        _Panel("Time since the last new row", "bargauge", age(metrics.WRITE), each, "s"),
        _Panel("Attempts by status", "timeseries", gained(metrics.EXECUTIONS, by="status"), "{{status}}"),
        _Panel("Retries", "timeseries", gained(metrics.RETRIES, by=by), each),
        _Panel("Failures by cause", "timeseries", gained(metrics.FAILURES, by="cause"), "{{cause}}"),
        _Panel("What the policy did", "timeseries", gained(metrics.MODES, by="mode"), "{{mode}}"),
        _Panel("Rows written", "timeseries", gained(metrics.ROWS, ',outcome="written"', by), each),
        _Panel("Rows quarantined over time", "timeseries", gained(metrics.ROWS, quarantined, by), each),
        _Panel("Mean duration", "timeseries", f"{spent('sum')} / ({spent('count')} > 0)", each, "s"),
        _Panel(
            "Duration, 95th percentile", "bargauge", f"histogram_quantile(0.95, {buckets}) >= 0", each, "s"
        ),
        _Panel("Rows stored", "bargauge", f"sum by ({by}) ({metrics.SIZE.name}{{{chosen}}})", each),
    ]


def _dashboard(title: str, panels: list[_Panel]) -> dict[str, Any]:
    """Build a dashboard to import or to provision. It holds names, and no free text of a user's."""
    placed, x, y = [], 0, 0
    for number, panel in enumerate(panels, 1):
        width, height = _PLACES[panel.type]
        placed.append(_as_json(panel) | {"id": number, "gridPos": {"x": x, "y": y, "w": width, "h": height}})
        x, y = (x + width, y) if x + width < 24 else (0, y + height)
    variable = {"name": "datasource", "label": "Prometheus", "type": "datasource", "query": "prometheus"}
    return {
        "uid": f"patternops-{hashlib.sha256(title.encode()).hexdigest()[:16]}",  # At most 40 characters.
        "title": title,
        "tags": ["patternops"],
        "schemaVersion": 39,
        "time": {"from": "now-2d", "to": "now"},
        "refresh": "1m",
        "templating": {"list": [variable]},
        "panels": placed,
    }


def _as_json(panel: _Panel) -> dict[str, Any]:
    over_time = panel.type == "timeseries"
    steps = [
        {"color": "green", "value": None},
        *([{"color": "red", "value": panel.red_from}] if panel.red_from else []),
    ]
    defaults: dict[str, Any] = {
        "unit": panel.unit,
        "min": 0,
        "thresholds": {"mode": "absolute", "steps": steps},
    }
    if over_time:  # Runs are events, and a line between them would say nothing.
        defaults["custom"] = {"drawStyle": "points" if panel.unit == "s" else "bars", "fillOpacity": 80}
    target = {
        "refId": "A",
        "expr": panel.query,
        "legendFormat": panel.legend,
        "instant": not over_time,
        "range": over_time,
    }
    return {
        "title": panel.title,
        "type": panel.type,
        "datasource": _SOURCE,
        "targets": [target | {"datasource": _SOURCE}],
        "fieldConfig": {"defaults": defaults, "overrides": []},
        "options": {"orientation": "horizontal"} if panel.type == "bargauge" else {},
    }
