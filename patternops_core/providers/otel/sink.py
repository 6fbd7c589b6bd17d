"""Uses providers and exporters of its own, and leaves the process's global ones to the orchestrator."""

from importlib.metadata import entry_points
from itertools import chain
from typing import Any

from opentelemetry.sdk.resources import Resource

from patternops_core.contracts.errors import TerminalError, TransientError
from patternops_core.contracts.provider import NoOptions, Site
from patternops_core.contracts.telemetry import AttemptEnded, Notice, RunEnded, Subject
from patternops_core.providers.otel.metrics import metrics_of
from patternops_core.providers.otel.provider import exporters
from patternops_core.providers.otel.spans import spans_of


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
        """A span is made whole from what Echo has recorded, so any process can send it."""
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
