"""Webhooks, and back ends that misbehave."""

import json
import socket

import pytest

from patternops_core.providers.openlineage.provider import is_set_up
from tests.support.telemetry import HOOK

BROKEN = "s: {acquire: {object: absent.csv}}"


@pytest.fixture
def hooked(project, backend, monkeypatch):
    monkeypatch.setenv("OPENLINEAGE_DISABLED", "true")
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")

    def declare(options="", profile=""):
        project.write(
            "patternops.yaml",
            f"profiles: {{a: {{{profile} telemetry: [{{type: webhook, url: '${{env:HOOK}}', {options}}}]}}}}",
        )

    declare()
    return declare


def test_a_webhook_takes_only_its_events_with_its_secret_header(project, backend, hooked, monkeypatch):
    monkeypatch.setenv("TOKEN", "t0ps3cret")
    hooked("events: [denial], headers: {Authorization: 'Bearer ${env:TOKEN}'}")
    project.write("in.csv", "email\na@example.com\n")
    project.pipeline(f"""
        {BROKEN}
        people: {{acquire: {{object: in.csv}}, columns: {{email: {{type: text, class: pii}}}}}}
    """)
    project.run()
    project.pipeline("sent: {publish: {dataset: p.people, object: out.csv}}", name="q")
    project.pipeline("people: {acquire: {object: in.csv}}")  # The stored column keeps its class.

    project.run("q")

    assert [(each["event"], each["envelope"]["stage"]) for each in backend.messages] == [("denial", "sent")]
    assert backend.headers[HOOK]["Authorization"] == "Bearer t0ps3cret"


def test_a_message_can_neither_mention_nor_leave_its_block_and_is_tried_twice(project, backend, hooked):
    project.pipeline(BROKEN)
    backend.statuses = [503]

    project.run(run_id="``` <!channel> <https://a.example|b>")

    first, second = backend.messages
    assert first == second
    assert (first["event"], first["text"].count("```"), "<" in first["text"]) == ("failure", 2, False)


def test_a_failure_is_told_even_when_echo_is_what_failed(project, backend, hooked):
    project.pipeline(BROKEN)
    project.write(".patternops/state.db", "not a database, by any means" * 10)

    project.run()

    assert ["state database is damaged" in each["text"] for each in backend.messages] == [True]


def test_a_redirect_is_not_followed_and_no_warning_names_the_address(project, backend, hooked, caplog):
    project.pipeline(BROKEN)
    backend.statuses = [302]

    project.run()

    assert (
        "`webhook_1` waits for the next run or `patternops alerts check`: it answered with the status 302"
        in caplog.text
    )
    assert (list(backend.bodies), HOOK in caplog.text) == ([HOOK], False)


@pytest.mark.parametrize(
    ("url", "warning"),
    [
        ("", "set the environment variable HOOK"),
        ("ftp://a.example/secret", "cannot use the value of `url`"),
        ("http://127.0.0.1:{port}/secret", "it cannot be reached (ConnectionRefusedError)"),
    ],
)
def test_a_sink_that_is_down_or_wrongly_set_changes_no_outcome(
    project, hooked, monkeypatch, caplog, url, warning
):
    project.pipeline("s: {acquire: {object: absent.csv}, policy: {on_failure: continue}}")
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HOOK", url.format(port=unheard.getsockname()[1]))

        assert project.run().status == "completed"

    assert warning in caplog.text
    assert "/secret" not in caplog.text


def test_hanging_back_ends_are_waited_for_once_and_do_not_keep_the_process_alive(
    project, backend, monkeypatch
):
    """They answer only after the test, and their clients would wait for ten minutes."""
    monkeypatch.setenv("PATTERNOPS_TELEMETRY_TIMEOUT", "0.2")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "600")
    monkeypatch.setenv(
        "OPENLINEAGE__TRANSPORT", f'{{"type": "http", "url": "{backend.url}", "timeout": 600}}'
    )
    monkeypatch.delenv("OPENLINEAGE_URL")
    backend.answering.clear()
    project.pipeline("a: {transform: select 1 as n}\nb: {transform: from a}")

    said = project.cli("run", ".").stderr

    assert [
        said.count(f"`{name}` may be lost: it did not answer in time") for name in ("openlineage", "otel")
    ] == [1, 1]


def test_a_pipelines_own_tests_tell_nobody(project, backend):
    project.pipeline("s: {transform: select 1 as n, tests: {one: {expect: [{n: 1}]}}}")

    project.cli("test", ".")

    assert backend.everything == ""


def test_without_a_sink_no_client_is_imported(project):
    project.pipeline("s: {transform: select 1}")

    imports = project.cli("run", ".", PYTHONPROFILEIMPORTTIME="1").stderr

    assert "patternops_core.runtime.telemetry" in imports
    assert [
        name for name in (" openlineage.client", " opentelemetry", " prometheus_client") if name in imports
    ] == []


def test_wrong_settings_are_refused_with_the_fix(project, monkeypatch):
    project.pipeline("s: {transform: select 1}")
    monkeypatch.setenv("PATTERNOPS_LOG_FORMAT", "xml")
    assert "set it to `text` or `json`" in project.cli("run", ".", status=2).stderr

    project.write(
        "patternops.yaml", "profiles: {a: {telemetry: [{type: webhook, url: hooks.example, events: [fail]}]}}"
    )
    address, event = project.problems()
    assert "write an `https://` address" in address
    assert "failure" in event


def test_a_clients_own_complaints_are_json_too(project, backend, monkeypatch):
    monkeypatch.setenv("PATTERNOPS_LOG_FORMAT", "json")
    monkeypatch.setenv("OPENLINEAGE_DISABLED", "true")
    backend.statuses = [401]
    project.pipeline("s: {transform: select 1}")

    lines = [json.loads(line) for line in project.cli("run", ".").stderr.splitlines()]

    assert lines[-1]["message"] == "telemetry for `otel` may be lost: its traces were not accepted"
    assert any(line["logger"].startswith("opentelemetry") for line in lines)


def test_no_trouble_in_finding_or_awaiting_a_sink_fails_a_stage(project, backend, monkeypatch, tmp_path):
    monkeypatch.setenv("PATTERNOPS_TELEMETRY_TIMEOUT", "1e30")
    monkeypatch.setattr("patternops_core.providers.otel.provider.exporters", lambda signal: 1 / 0)
    project.pipeline("s: {transform: select 1 as n}")
    project.complete()
    assert backend.story[-1] == ("p", "COMPLETE")

    monkeypatch.delenv("OPENLINEAGE_URL")
    monkeypatch.setenv("HOME", str(tmp_path / ("x" * 300)))  # It cannot be looked into, even by root.
    assert not is_set_up()
