"""A loopback back end for lineage, OTLP and webhooks, and a run that fails after a retry."""

import json
import threading
import types
import typing
from collections import defaultdict
from contextlib import contextmanager
from datetime import datetime
from enum import Enum
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import import_module
from pkgutil import iter_modules
from urllib.parse import urlsplit
from uuid import UUID

import attr
import jsonschema
from openlineage.client import generated
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

EMAIL, CUSTOMER, HOOK = "ann.private@example.com", "customer-4711", "/hooks/s3cr3t-path"
BREACH = "2 of 3 rows were quarantined (n.max: 2), over the limit of 50%"
HALT = "the same rows would breach again, so it is not retried; the run fails"


def failing_project(project, profile=""):
    """`people` completes, `scored` is retried once and then breaches, and `sent` is skipped."""
    project.write("people.csv", f"id,Mail\n1,{EMAIL}\n2,bo@example.com\nx,{EMAIL}\n3,cy@example.com\n")
    project.code(
        """
        from patternops_core import TransientError

        def score(context):
            context.log.info("scoring")
            if context.attempt == 1:
                raise TransientError(f"no answer about {context.parameters['customer']}")
            return [{"n": 1}, {"n": 20}, {"n": 30}]
        """,
        profile or "profiles: {a: {telemetry: [{type: webhook, url: '${env:HOOK}'}]}}",
    )
    project.pipeline(
        """
        people:
          acquire: {object: people.csv}
          columns: {id: integer, email: {type: text, source: Mail, class: pii, mask: hash}}
        scored: {use: score, inputs: [people], columns: {n: {type: integer, max: 10}}}
        sent: {publish: {dataset: scored, object: out.csv}}
        """,
        header="owner: finance\nparameters: {customer: {type: text, default: nobody}}\npolicy: {retry: {delay: 0s}}",
    )


def late_project(project):
    """`p` is late, since it has never run, and a webhook is told."""
    project.write("patternops.yaml", "profiles: {a: {telemetry: [{type: webhook, url: '${env:HOOK}'}]}}")
    schedule = "schedule: {cron: '45 6 * * *', start: 2020-01-01, late_after: 90m}"
    project.pipeline("s: {transform: select 1 as n}", header=schedule)


class Backend(ThreadingHTTPServer):
    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.bodies, self.headers, self.statuses = defaultdict(list), {}, []
        self.answering = threading.Event()
        self.answering.set()

    @property
    def settings(self):
        return {
            "OPENLINEAGE_DISABLED": "false",
            "OPENLINEAGE_URL": self.url,
            "OPENLINEAGE_NAMESPACE": "tests",
            "OTEL_EXPORTER_OTLP_ENDPOINT": self.url,
            "HOOK": self.url + HOOK,
            "PATTERNOPS_TELEMETRY_TIMEOUT": "120",  # A busy machine must lose nothing.
        }

    @property
    def everything(self):
        return b"\n".join(body for bodies in self.bodies.values() for body in bodies).decode(errors="replace")

    @property
    def messages(self):
        return self.messages_at(HOOK)

    def messages_at(self, path):
        return [json.loads(body) for body in self.bodies[path]]

    @property
    def events(self):
        return [validated(json.loads(body)) for body in self.bodies["/api/v1/lineage"]]

    @property
    def story(self):
        return [(event["job"]["name"], event["eventType"]) for event in self.events]

    def event(self, job, kind):
        """The last."""
        return [each for each in self.events if (each["job"]["name"], each["eventType"]) == (job, kind)][-1]

    @property
    def spans(self):
        return spans_in(map(ExportTraceServiceRequest.FromString, self.bodies["/v1/traces"]))

    @property
    def metrics(self):
        return [
            each
            for body in self.bodies["/v1/metrics"]
            for each in ExportMetricsServiceRequest.FromString(body).resource_metrics
        ]

    def counter(self, name, **labels):
        """Each point that was sent for it, in the order of their times."""
        metrics = [
            metric for each in self.metrics for metric in each.scope_metrics[0].metrics if metric.name == name
        ]
        found = [
            point
            for metric in metrics
            for point in metric.sum.data_points
            if labels.items() <= attributes(point).items()
        ]
        return sorted(found, key=lambda point: point.time_unix_nano)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.bodies[self.path].append(body)
        self.server.headers[self.path] = self.headers
        self.server.answering.wait()
        self.send_response(self.server.statuses.pop(0) if self.server.statuses else 200)
        self.send_header("Location", "/elsewhere")
        self.send_header("Content-Length", "0")
        self.end_headers()

    def do_GET(self):
        self.server.bodies[self.path].append(b"")
        self.send_error(404)

    def log_message(self, *_):
        pass


@contextmanager
def backend(tls=None):
    with Backend(tls) as server:
        server.handle_error = lambda *_: None  # A client that has given up.
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.answering.set()
        server.shutdown()


def attributes(holder):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in holder.attributes}


def spans_in(requests):
    return [
        types.SimpleNamespace(
            name=span.name,
            trace_id=span.trace_id.hex(),
            id=span.span_id.hex(),
            parent=span.parent_span_id.hex(),
            times=(span.start_time_unix_nano, span.end_time_unix_nano),
            error=span.status.message,
            facts={key.removeprefix("patternops."): value for key, value in attributes(span).items()},
            service=attributes(each.resource)["service.name"],
        )
        for request in requests
        for each in request.resource_spans
        for span in each.scope_spans[0].spans
    ]


def validated(event):
    """Check an event, and each facet that names a published schema, against that schema.

    No package ships the schemas' files. The client's classes are generated from them, so they are read back.
    """
    _schema(event["schemaURL"]).validate(event)
    assert UUID(event["run"]["runId"])
    assert datetime.fromisoformat(event["eventTime"]).tzinfo
    assert urlsplit(event["producer"]).scheme
    holders = [event["run"], event["job"], *event["inputs"], *event["outputs"]]
    for holder in holders:
        for facet in (
            each for key in holder if key.lower().endswith("facets") for each in holder[key].values()
        ):
            if facet["_producer"].startswith("urn:patternops:"):
                _schema(facet["_schemaURL"]).validate(facet)
    return event


@cache
def _schema(url):
    for module in iter_modules(generated.__path__):
        for name, found in vars(import_module(f"{generated.__name__}.{module.name}")).items():
            if url.endswith(f"/{name}") and "_get_schema" in vars(found) and found._get_schema() == url:
                return jsonschema.Draft202012Validator(_of_type(found, ()))
    raise AssertionError(f"no such schema is published: {url}")


def _of_type(kind, within):
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        return {"anyOf": [_of_type(each, within) for each in parts if each is not type(None)]}
    if origin is list:
        return {"type": "array", "items": _of_type(parts[0], within)}
    if origin is dict:
        return {"type": "object", "additionalProperties": _of_type(parts[1], within)}
    if kind is typing.Any or kind in within:
        return {}
    if issubclass(kind, Enum):
        return {"enum": [each.value for each in kind]}
    if not attr.has(kind):
        return {"type": {str: "string", int: "integer", float: "number", bool: "boolean"}[kind]}
    hints, fields = typing.get_type_hints(kind), attr.fields(kind)
    always = ("_producer", "_schemaURL", "producer", "schemaURL")
    return {
        "type": "object",
        "properties": {each.name: _of_type(hints[each.name], (*within, kind)) for each in fields},
        "required": [each.name for each in fields if each.default is attr.NOTHING or each.name in always],
    }
