"""Echo's totals in Prometheus's text format. Tasks end too soon to be scraped, so Echo is scraped instead.

A Pushgateway would not do: two tasks' pushes can overtake each other, and the lower count looks like a reset.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Any

from patternops_core.compiler.connections import abilities
from patternops_core.compiler.project import compile_path
from patternops_core.contracts.change_log import LogSource
from patternops_core.contracts.environment import Binding
from patternops_core.contracts.errors import StageError
from patternops_core.contracts.metrics import DURATION_BOUNDS, RETAINED, Point, RunTotals, StageTotals, points
from patternops_core.definition.problems import UsageError
from patternops_core.echo.metrics import all_totals
from patternops_core.runtime.log_slots import LogSlots
from patternops_core.runtime.outcomes import resolve_lost_attempts
from patternops_core.services.project.definitions import open_project

if TYPE_CHECKING:
    from prometheus_client import Metric


class Exporter:
    def __init__(self, path: Path, profile: str | None) -> None:
        if find_spec("prometheus_client") is None:
            raise UsageError("metrics need `prometheus_client`; run: pip install 'patternops[prometheus]'")
        self._workspace = open_project(path, profile)
        # What has not run yet starts at zero, so that its first run is seen as an increase.
        times = dict.fromkeys(("since", "as_of"), datetime.now(UTC))
        self._zeros: list[StageTotals | RunTotals] = []
        self._plans = compile_path(self._workspace.environment.root, profile).plans
        for plan in self._plans:
            self._zeros.append(RunTotals.model_validate({"pipeline": plan.name, **times}))
            self._zeros += [
                StageTotals.model_validate({"pipeline": plan.name, "stage": name, **times})
                for name in plan.stages
            ]

    def text(self) -> bytes:
        from prometheus_client import generate_latest

        stored = []
        if self._workspace.has_state:
            with suppress(
                StageError
            ):  # The store may be out of reach, and the totals are still worth having.
                resolve_lost_attempts(self._workspace)
            stored = all_totals(self._workspace.state)
        latest = {(each.pipeline, getattr(each, "stage", None)): each for each in (*self._zeros, *stored)}
        totals = (point for each in latest.values() for point in points(each))
        return generate_latest(_Collector([*totals, *self._slots()]))

    def _slots(self) -> Iterator[Point]:
        """Measure every slot in the sources. One that no pipeline reads is the likeliest to fill a disk."""
        readers: dict[str, tuple[str, Binding]] = {}
        sources: dict[str, Binding] = {}
        for plan in self._plans:
            with suppress(StageError):
                readers |= {
                    each.name: (plan.name, each.connection) for each in LogSlots(self._workspace, plan).used()
                }
            bindings = (each.connection for each in plan.stages.values() if each.verb == "acquire")
            sources |= {each.name: each for each in bindings if each and "log" in abilities(each)}
        retained: dict[str, int | None] = {}
        for binding in sources.values():
            with suppress(
                StageError
            ):  # A source that is out of reach has no sample, which has its own alert.
                source: LogSource = self._workspace.create("connection", binding)
                own = (slot for slot, (_, connection) in readers.items() if connection == binding)
                retained |= {
                    slot: source.inspect(slot, ()).retained_bytes for slot in {*source.slots(), *own}
                }
        for slot, size in sorted(retained.items()):
            yield Point(
                RETAINED, {"pipeline": readers[slot][0] if slot in readers else "", "slot": slot}, size or 0
            )

    def server(self, host: str, port: int) -> ThreadingHTTPServer:
        exporter = self

        class Handler(BaseHTTPRequestHandler):
            timeout = 30

            def do_GET(self) -> None:
                if self.path.partition("?")[0] != "/metrics":
                    self._answer(404, b"The metrics are at /metrics.\n")
                    return
                try:
                    self._answer(200, exporter.text())
                except StageError:  # Zeros would look like a reset of every counter.
                    self._answer(503, b"The state database cannot be read; `patternops doctor` says why.\n")

            def _answer(self, status: int, body: bytes) -> None:
                self.send_response(status)
                self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_: Any) -> None:
                pass

        try:
            return ThreadingHTTPServer((host, port), Handler)
        except OSError as error:
            raise UsageError(f"cannot listen on {host}:{port} ({error.strerror}); choose another") from None


@dataclass(frozen=True)
class _Collector:
    points: Sequence[Point]

    def collect(self) -> Iterator["Metric"]:
        from prometheus_client import Metric

        families: dict[str, Metric] = {}
        for point in self.points:
            name, labels = point.metric.name, dict(point.labels)
            if name not in families:
                families[name] = Metric(name.removesuffix("_total"), point.metric.meaning, point.metric.kind)
            add = families[name].add_sample
            if point.metric.kind != "histogram":
                add(name, labels, point.value)
                continue
            for bound, count in zip([*DURATION_BOUNDS, "+Inf"], accumulate(point.buckets), strict=True):
                add(f"{name}_bucket", {**labels, "le": str(bound)}, count)
            add(f"{name}_count", labels, sum(point.buckets))
            add(f"{name}_sum", labels, point.value)
        return iter(families.values())
