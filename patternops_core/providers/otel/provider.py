import os

from patternops_core.contracts.provider import SinkProvider


def exporters(signal: str) -> list[str]:
    """List the exporters that the standard variables name for `TRACES` or `METRICS`. The default is none."""

    def otlp(setting: str) -> str | None:
        return os.environ.get(f"OTEL_EXPORTER_OTLP_{signal}_{setting}") or os.environ.get(
            f"OTEL_EXPORTER_OTLP_{setting}"
        )

    if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return []
    named = os.environ.get(f"OTEL_{signal}_EXPORTER") or ("otlp" if otlp("ENDPOINT") else "none")
    by_otlp = "otlp_proto_grpc" if otlp("PROTOCOL") == "grpc" else "otlp_proto_http"
    names = [name.strip().lower() for name in named.split(",")]
    return [by_otlp if name == "otlp" else name for name in names if name not in ("", "none")]


PROVIDER = SinkProvider(
    name="otel",
    summary="OpenTelemetry traces and metrics",
    tested_on="The SDK, by HTTP and gRPC",
    emulated="The collector (a server of the tests' own)",
    factory="patternops_core.providers.otel.sink:OtelSink",
    switched_on=lambda: bool(exporters("TRACES") or exporters("METRICS")),
    requires=("opentelemetry",),
    install="pip install 'patternops[otel]'",
)
