"""One run that is retried and then fails tells the same story wherever it is looked at."""

import html
import json
import os
import re
from types import SimpleNamespace
from unittest import mock

import pytest
from prometheus_client.parser import text_string_to_metric_families

from patternops_core.echo.metrics import envelopes
from patternops_core.services.project.definitions import open_project
from tests.support import telemetry
from tests.support.project import MASK_KEY, Project
from tests.support.telemetry import BREACH, CUSTOMER, EMAIL, HALT, HOOK

RUN_ID = "night <1>"
ROWS = {"read": 3, "written": 0, "quarantined": 2, "skipped": 1}

pytestmark = pytest.mark.xdist_group("one_run")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("project"))
    telemetry.failing_project(project)
    with telemetry.backend() as backend:
        with mock.patch.dict(os.environ, backend.settings | {"PATTERNOPS_LOG_FORMAT": "json"}):
            done = project.cli("run", ".", "--run-id", RUN_ID, "--param", f"customer={CUSTOMER}", status=1)
        stored = envelopes(open_project(project.root, None).state, "p", RUN_ID)
        logs = [json.loads(line) for line in done.stderr.splitlines()]
        yield SimpleNamespace(project=project, backend=backend, logs=logs, envelopes=stored, last=stored[2])


def test_echo_keeps_an_envelope_for_each_attempt_and_skip(run):
    assert [
        (each.stage, each.attempt, each.status, each.cause, each.failure_mode) for each in run.envelopes
    ] == [
        ("people", 1, "completed", None, None),
        ("scored", 1, "retrying", "transient", "retry"),
        ("scored", 2, "failed", "quality", "halt"),
        ("sent", 0, "skipped", None, None),
    ]
    assert (run.last.format, run.last.rows.model_dump(), run.last.reason) == (1, ROWS, HALT)
    assert run.last.error.startswith(BREACH)
    assert run.last.failed_checks == {"n.max": 2}


def test_events(run):
    backend = run.backend
    assert backend.story == [
        ("p", "START"),
        *[("p.people", "START"), ("p.people", "COMPLETE")],
        *[("p.scored", "START"), ("p.scored", "FAIL")] * 2,
        ("p", "FAIL"),
    ]
    ids = [event["run"]["runId"] for event in backend.events]
    assert (ids[0], *ids[1:7:2]) == (ids[7], *ids[2:7:2])
    assert len(set(ids)) == 4
    assert {event["run"]["facets"]["parent"]["run"]["runId"] for event in backend.events[1:7]} == {ids[0]}
    assert {event["run"]["facets"]["patternops_run"]["run_id"] for event in backend.events} == {RUN_ID}
    failed = backend.event("p.scored", "FAIL")
    facets = failed["run"]["facets"]
    assert facets["errorMessage"]["message"] == run.last.error
    assert (facets["patternops_run"]["envelope"]["rows"], facets["patternops_run"]["envelope"]["reason"]) == (
        ROWS,
        HALT,
    )
    assertions = failed["outputs"][0]["facets"]["dataQualityAssertions"]["assertions"]
    assert [(each["column"], each["assertion"]) for each in assertions if not each["success"]] == [
        ("n", "max")
    ]
    assert (
        backend.event("p", "FAIL")["run"]["facets"]["errorMessage"]["message"] == f"scored: {run.last.error}"
    )


def test_trace(run):
    *children, root = run.backend.spans
    assert {(span.trace_id, span.facts["run_id"], span.service) for span in run.backend.spans} == {
        (run.last.trace_id, RUN_ID, "patternops")
    }
    assert (root.name, root.parent, root.error) == ("p", "", f"scored: {run.last.error}")
    assert [(span.id, span.parent) for span in children] == [
        (each.span_id, root.id) for each in run.envelopes
    ]
    assert all(root.times[0] <= span.times[0] <= span.times[1] for span in children)
    failed = children[2]
    assert {name: failed.facts[f"rows.{name}"] for name in ROWS} == ROWS
    assert (failed.error, failed.facts["reason"]) == (run.last.error, HALT)


def test_logs(run):
    assert {(line["run_id"], line["trace_id"]) for line in run.logs} == {(RUN_ID, run.last.trace_id)}
    (failed,) = (line for line in run.logs if line["level"] == "error")
    assert failed["traceparent"] == f"00-{run.last.trace_id}-{run.last.span_id}-01"
    assert (failed["message"], failed["rows"], failed["reason"]) == (
        f"p.scored: {run.last.error}",
        ROWS,
        HALT,
    )
    own = [line["span_id"] for line in run.logs if line["message"] == "scoring"]
    assert own == [each.span_id for each in run.envelopes[1:3]]


def test_metrics(run):
    families = text_string_to_metric_families(run.project.cli("metrics").stdout)
    samples = [
        sample for family in families for sample in family.samples if sample.labels.get("stage") == "scored"
    ]
    for name, label, expected in [
        ("pipeline_stage_executions_total", "status", {"retrying": 1, "failed": 1}),
        ("pipeline_stage_rows_total", "outcome", {"read": 3, "quarantined": 2, "skipped": 1}),
        ("pipeline_stage_failures_total", "cause", {"transient": 1, "quality": 1}),
        ("pipeline_stage_failure_modes_total", "mode", {"retry": 1, "halt": 1}),
        ("pipeline_stage_retries_total", "stage", {"scored": 1}),
    ]:
        assert {
            each.labels[label]: each.value for each in samples if each.name == name and each.value
        } == expected
        for key, count in expected.items():
            assert run.backend.counter(name, **{"stage": "scored", label: key})[-1].as_int == count
    assert run.backend.counter("pipeline_runs_total", status="failed")[-1].as_int == 1


def test_webhook(run):
    quarantine, message = run.backend.messages
    assert (quarantine["event"], quarantine["stage"]) == ("quarantine", "people")
    assert (message["event"], message["owner"]) == ("breach", "finance")
    assert message["envelope"] == run.last.model_dump(mode="json")
    for part in ("`p.scored`", "night &lt;1&gt;", BREACH, HALT, "3 read, 0 written, 2 quarantined"):
        assert part in message["text"]


def test_no_protected_value_secret_or_parameter_is_in_any_of_them(run):
    assert run.envelopes[1].error == "no answer about $customer"
    everything = run.backend.everything + json.dumps(run.logs) + run.project.cli("metrics").stdout
    assert "no answer about" in everything
    assert [each for each in (EMAIL, CUSTOMER, HOOK, MASK_KEY) if each in everything] == []


def test_pages(run):
    run.project.cli("docs", ".", "--to", "site")

    (page,) = (run.project.root / "site/runs/p").iterdir()
    marked_up = re.sub("</?code>", "`", page.read_text().partition("<main")[2])
    text = " ".join(html.unescape(re.sub("<[^>]*>", " ", marked_up)).split())
    for part in (
        RUN_ID,
        run.last.trace_id,
        run.last.error,
        HALT,
        run.envelopes[1].reason,
        "2 of 3 rows quarantined",
    ):
        assert part in text
    assert f"Attempts {' '.join(ROWS).title()}" in text
    assert f"scored failed 2 {' '.join(map(str, ROWS.values()))}" in text
    assert "$customer given, not shown" in text
    assert [each for each in (EMAIL, CUSTOMER) if each in page.read_text()] == []
