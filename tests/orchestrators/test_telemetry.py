"""The failing, retried run, with each attempt in a process of its own."""

import json
import os
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import distributions
from unittest import mock

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

from patternops_core import disk
from patternops_core.services.setup.sandbox import start_sandbox
from tests.support import telemetry
from tests.support.airflow import Airflow
from tests.support.project import eventually
from tests.support.telemetry import BREACH, HALT

STORY = [
    ("p", "START"),
    ("p.people", "START"),
    ("p.people", "COMPLETE"),
    *[("p.scored", "START"), ("p.scored", "FAIL")] * 2,
    ("p", "FAIL"),
]


@pytest.fixture
def backend():
    with telemetry.backend() as server, mock.patch.dict(os.environ, server.settings):
        yield server


def assert_one_tree_and_one_trace(backend, run_id):
    assert sorted(backend.story) == sorted(STORY)
    root_id = backend.event("p", "START")["run"]["runId"]
    stages = [event for event in backend.events if event["job"]["name"] != "p"]
    assert {event["run"]["facets"]["parent"]["run"]["runId"] for event in stages} == {root_id}
    assert len({event["run"]["runId"] for event in stages}) == 3
    (stored,) = backend.event("p.people", "COMPLETE")["outputs"]
    assert stored["outputFacets"]["outputStatistics"]["rowCount"] == 3
    assert stored["facets"]["columnLineage"]["fields"]["email"]["inputFields"][0]["field"] == "Mail"
    facets = backend.event("p.scored", "FAIL")["run"]["facets"]
    assert BREACH in facets["errorMessage"]["message"]
    envelope = facets["patternops_run"]["envelope"]
    assert (envelope["run_id"], envelope["attempt"], envelope["reason"]) == (run_id, 2, HALT)

    spans = [span for span in backend.spans if "run_id" in span.facts]
    (root,) = (span for span in spans if not span.parent)
    assert sorted(span.name for span in spans if span.parent == root.id) == [
        "p.people",
        "p.scored",
        "p.scored",
        "p.sent",
    ]
    assert {span.trace_id for span in spans} == {envelope["trace_id"]}
    assert backend.counter("pipeline_stage_retries_total", stage="scored")[-1].as_int == 1
    quarantine, message = backend.messages
    assert quarantine["event"] == "quarantine"
    assert envelope.items() <= message["envelope"].items()  # The lineage client leaves nulls out.
    return envelope


@pytest.mark.airflow
def test_under_airflow_stages_join_the_providers_run_tree_with_no_duplicates(project, backend):
    telemetry.failing_project(project)
    for folder in (".patternops", ".patternops/.up"):
        disk.make_folder(project.root / folder)
    # On a busy machine the provider would give up after ten seconds.
    project.write(".patternops/.up/airflow/airflow.cfg", "[openlineage]\nexecution_timeout = 120\n")
    # A task would stop loading plugins at the second, and never reach the provider's.
    advertised = [
        each.name for dist in distributions() for each in dist.entry_points.select(group="airflow.plugins")
    ]
    assert advertised.count("patternops") == 1, "PatternOps is installed twice"
    with start_sandbox("airflow", project.root, port=0) as sandbox:
        airflow = Airflow(sandbox, project)

        assert airflow.run("p", "night")["state"] == "failed"

        eventually(lambda: ("p", "FAIL") in backend.story)
        log = airflow.call("dags/p/dagRuns/night/taskInstances/scored/logs/2")["content"]
    envelope = assert_one_tree_and_one_trace(backend, "night")
    assert backend.messages[0]["link"] == f"{sandbox.url}/dags/p/runs/night"
    assert all("airflow" in event["producer"] for event in backend.events)
    (line,) = (each for each in log if each.get("logger") == "patternops" and each["level"] == "error")
    assert (line["trace_id"], line["span_id"]) == (envelope["trace_id"], envelope["span_id"])


@pytest.mark.dagster
def test_under_dagster_each_step_emits_from_its_own_process(project, backend, tmp_path):
    telemetry.failing_project(project)
    source = (
        f"from patternops_dagster import load_definitions\ndefs = load_definitions({str(project.root)!r})"
    )
    command = [
        sys.executable,
        "-m",
        "dagster",
        "job",
        "execute",
        "-j",
        "p",
        "-f",
        project.write("defs.py", source),
    ]
    settings = os.environ | {"DAGSTER_HOME": str(tmp_path), "PATTERNOPS_LOG_FORMAT": "json"}

    said = subprocess.run(command, env=settings, capture_output=True, text=True).stderr

    run_id = re.search(r"([0-9a-f-]{36}) - \d+ - RUN_FAILURE", said)[1]
    envelope = assert_one_tree_and_one_trace(backend, run_id)
    assert backend.story == STORY
    assert backend.messages[0]["link"] == f"http://localhost:3000/runs/{run_id}"
    (line,) = map(json.loads, re.findall(r'\{"time".*"level": "error".*\}', said))
    assert (line["trace_id"], line["span_id"]) == (envelope["trace_id"], envelope["span_id"])


def test_spans_go_by_grpc_when_the_standard_variable_says_so(project):
    class Collector(trace_service_pb2_grpc.TraceServiceServicer):
        def Export(self, request, context):  # noqa: N802
            received.append(request)
            return trace_service_pb2.ExportTraceServiceResponse()

    received, server = [], grpc.server(ThreadPoolExecutor(1))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(Collector(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    project.pipeline("s: {transform: select 1}")
    try:
        project.cli(
            "run",
            ".",
            OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=f"http://127.0.0.1:{port}",
            OTEL_EXPORTER_OTLP_PROTOCOL="grpc",
            PATTERNOPS_TELEMETRY_TIMEOUT="120",
        )
    finally:
        server.stop(0)

    assert [span.name for span in telemetry.spans_in(received)] == ["p.s", "p"]


@pytest.mark.parametrize(("transport", "protocol"), [("http", "http/protobuf"), ("async_http", "grpc")])
def test_a_real_process_exits_while_every_back_end_hangs(project, backend, monkeypatch, transport, protocol):
    """They answer only after the test, and their clients would wait for ten minutes."""
    telemetry.failing_project(project)
    monkeypatch.delenv("OPENLINEAGE_URL")
    backend.answering.clear()

    with socket.create_server(("127.0.0.1", 0)) as deaf:
        said = project.cli(
            *("run", "."),
            status=1,
            PATTERNOPS_TELEMETRY_TIMEOUT="0.2",
            OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{deaf.getsockname()[1]}",
            OTEL_EXPORTER_OTLP_TIMEOUT="600",
            OTEL_EXPORTER_OTLP_PROTOCOL=protocol,
            OPENLINEAGE__TRANSPORT=json.dumps({"type": transport, "url": backend.url, "timeout": 600}),
        ).stderr

    # A sink that hangs is left alone for a while, but each stage with an alert waits for it, and says so.
    assert [said.count(f"`{name}` may be lost") for name in ("openlineage", "otel", "webhook_1")] == [1, 1, 2]
    assert BREACH in said
