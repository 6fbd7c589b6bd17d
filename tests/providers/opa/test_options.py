"""A policy's keys in the profile, and what stands between us and a server: proxies, and their failures."""

import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from patternops_core.contracts.errors import TerminalError
from patternops_core.providers.opa.server import Server
from patternops_core.services.project.explain import explain


@pytest.fixture
def front(project, monkeypatch):
    """A server that answers with the bytes in `front.answer`, which may come slowly."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            server.asked.append((self.path, self.headers["Authorization"]))
            with suppress(OSError):
                self.wfile.write(server.answer)
                while server.drips and not done.wait(0.02):
                    self.wfile.write(b" ")

        do_GET = do_POST  # noqa: N815

    server, done = ThreadingHTTPServer(("127.0.0.1", 0), Handler), threading.Event()
    server.asked, server.drips = [], False
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    monkeypatch.setenv("TOKEN", "a-token")
    monkeypatch.setenv("TIMEOUT", "60s")
    policy = f"{{type: opa, url: 'http://127.0.0.1:{server.server_port}/opa/', token: '${{env:TOKEN}}', timeout: '${{env:TIMEOUT}}'}}"
    project.write("patternops.yaml", f"profiles: {{dev: {{policies: [{policy}]}}}}")
    project.pipeline("s: {transform: select 1 as n, policy: {retry: {max: 1}}}")
    yield server
    done.set()
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize(
    ("answer", "said", "asked"),
    [
        (b"HTTP/1.0 302 Found\r\nLocation: /elsewhere\r\n\r\n", "redirects are not followed", 1),
        (b"HTTP/1.0 404 Not Found\r\n\r\n", "see that `url` is an OPA server", 1),
        (b"HTTP/1.0 200 OK\r\n\r\n<html>Sign in</html>", "denies this: the answer is not a JSON object", 1),
        (b'HTTP/1.0 200 OK\r\n\r\n{"result": null}', "denies this: `patternops.deny` is not a set", 1),
        (b"HTTP/1.0 503 Busy\r\n\r\n", "answered 503", 2),
        (b'HTTP/1.0 200 OK\r\nContent-Length: 99\r\n\r\n{"result": []}', "the answer broke off", 2),
        (b"", "cannot be reached", 2),
    ],
    ids=["redirect", "no-opa", "page", "null", "busy", "cut", "silent"],
)
def test_only_what_may_pass_is_asked_again(project, front, answer, said, asked):
    front.answer = answer

    assert said in project.error()
    assert (
        front.asked == [("/opa/v1/data/patternops/deny?strict-builtin-errors=true", "Bearer a-token")] * asked
    )


def test_an_answer_that_never_ends_is_given_up_however_it_began(project, front, monkeypatch):
    front.answer, front.drips = b'HTTP/1.0 200 OK\r\n\r\n{"result": []}', True
    monkeypatch.setenv("TIMEOUT", "0.3s")

    assert ("did not answer in time" in project.error(), project.waits) == (True, [2])


def test_a_token_goes_to_another_machine_only_over_tls():
    with pytest.raises(TerminalError, match="only over TLS"):
        Server("http://opa.invalid", "a-token", None, "patternops.deny", 1)


@pytest.mark.parametrize(
    ("policies", "expected"),
    [
        ("{type: opa}", "either `files` or `url`"),
        ("{type: opa, files: a, url: 'http://localhost'}", "either `files` or `url`"),
        ("{type: opa, files: a, token: hunter2}", "`token` goes with `url`"),
        ("{type: opa, file: a}", "did you mean `files`"),
        ("{type: opa, files: a, rule: deny}", "like `patternops.deny`"),
        ("{type: opa, files: a, timeout: 0s}", "lengthen it"),
        ("{type: opa, url: 'https://me:hunter2@localhost'}", "address alone"),
        ("{type: opa, url: 'http://localhost/v1/data/a/b'}", "goes under `rule`"),
        ("{type: opa, url: 'localhost:8181'}", "address alone"),
        ("{type: cedar}", "use one of `opa`"),
        ("{type: opa, files: a, name: x}, {type: opa, files: b, name: x}", "two policies are called `x`"),
    ],
)
def test_a_bad_policy_is_refused_at_validation(project, policies, expected):
    project.write("patternops.yaml", f"profiles:\n  dev:\n    policies: [{policies}]\n")
    project.pipeline("s: {transform: select 1 as n}")

    (problem,) = project.problems()

    assert (problem[:2], expected in problem, "hunter2" in problem) == ("3:", True, False), problem


def test_explain_names_the_policies_and_asks_none(project):
    policies = "[{type: opa, files: absent}, {type: opa, url: '${env:UNSET}', name: central}]"
    project.write("patternops.yaml", f"profiles: {{dev: {{policies: {policies}}}}}")
    project.pipeline("s: {transform: select 1 as n}")

    assert [each.role for each in explain(project.plan()).providers][-2:] == [
        "policy opa_1",
        "policy central",
    ]
