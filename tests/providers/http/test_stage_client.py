"""The client that a `use` stage is given."""

import json
import logging

import pytest

from patternops_core.contracts.errors import TerminalError
from tests.support.api import Api, Reply
from tests.support.project import REPOSITORY
from tests.test_docs import BLOCK

KEY = "k3y-of-the-api"


@pytest.fixture
def server(monkeypatch):
    with Api() as api:
        monkeypatch.setenv("LOADER_URL", f"{api.url}/v1")
        monkeypatch.setenv("LOADER_TOKEN", KEY)
        yield api


def write(project, source):
    auth = "{type: key, parameter: key, key: '${env:LOADER_TOKEN}'}"
    project.code(
        source,
        f"profiles: {{a: {{connections: {{api: {{type: http, url: '${{env:LOADER_URL}}', auth: {auth}}}}}}}}}",
    )


def test_the_how_to_repeats_a_poll_itself_and_leaves_a_failed_trigger_to_the_policy(project, server):
    for _, text in BLOCK.findall((REPOSITORY / "docs/how-to/trigger-and-wait.md").read_text()):
        project.write(text.split()[1], text)
    server.replies(
        Reply(status=502),
        Reply({"id": 7}, 202),
        {"state": "running"},
        Reply(status=502),
        {"state": "succeeded"},
    )

    assert project.complete("crm", run_id="r")["synced"].attempts == 2

    assert server.targets == ["/v1/jobs/crm/runs"] * 2 + ["/v1/runs/7"] * 3
    assert {each.headers["Authorization"] for each in server.requests} == {f"Bearer {KEY}"}
    assert [each.headers["Idempotency-Key"] for each in server.requests[:2]] == ["r", "r"]


def test_credentials_stay_out_of_responses_logs_and_other_origins(project, server, caplog):
    write(
        project,
        """
        def send(context):
            api = context.connection
            made = api.post("jobs?a=1", params={"b": [2, 3]}, json={"n": 1})
            gone = api.get(made.headers["location"], accept=[404])
            context.log.info("%s %s %s", made.url, made.request.headers, made.headers)
            return [{"status": gone.status_code}]

        def refused(context):
            context.connection.get("people/row-value")

        def away(context):
            context.connection.get(context.parameters["other"])

        def upward(context):
            context.connection.get("../admin")
    """,
    )
    project.pipeline(
        "\n".join(
            f"{name}: {{use: {name}, connection: api}}" for name in ("send", "refused", "away", "upward")
        ),
        header="parameters: {other: text}\npolicy: {on_failure: continue}",
    )
    made = Reply(status=201, headers={"Location": f"{server.url}/v1/jobs/1", "Set-Cookie": "session=c00kie"})
    server.replies(made, Reply(status=404), Reply(status=422))

    with Api() as other, caplog.at_level(logging.DEBUG):
        stages = project.run(other=other.url).stages

    assert project.column("select status from p.send") == [404]
    assert (server.targets[0], json.loads(server.requests[0].body)) == (
        f"/v1/jobs?a=1&b=2&b=3&key={KEY}",
        {"n": 1},
    )
    assert stages["refused"].error.startswith("a GET to `api` answered 422")
    assert ("row-value" in stages["refused"].error, project.waits) == (False, [])
    assert ("not within the origin" in stages["away"].error, other.requests) == (True, [])
    assert ("leads out of `api`" in stages["upward"].error, len(server.requests)) == (True, 3)
    assert [each for each in (KEY, "c00kie") if each in caplog.text] == []


def test_a_function_that_outlives_its_attempt_can_send_no_more(project, server, monkeypatch):
    write(
        project,
        """
        import sys

        def keep(context):
            sys.kept.append(context.connection)
    """,
    )
    monkeypatch.setattr("sys.kept", kept := [], raising=False)
    project.pipeline("s: {use: keep, connection: api}")
    project.complete()

    with pytest.raises(TerminalError, match="the attempt has ended"):
        kept[0].post("jobs")

    assert server.requests == []


def test_a_post_is_sent_again_only_where_the_server_has_not_acted(project, server, slept):
    write(project, 'def send(context):\n    context.connection.post("jobs", json={"n": 1})')
    project.pipeline("s: {use: send, connection: api, policy: {retry: {max: 0}}}")

    def methods(status):
        server.requests.clear()
        server.replies(Reply(status=status, headers={"Location": "/v1/jobs/", "Retry-After": "1"}), {})
        error = project.run().stages["s"].error
        return [each.method for each in server.requests], error and f"answered {status}" in error

    assert [methods(each) for each in (301, 302, 503)] == [(["POST"], True)] * 3
    assert [methods(each) for each in (307, 429)] == [(["POST", "POST"], None)] * 2
    assert methods(303) == (["POST", "GET"], None)
