"""Alerts through Apprise, to servers on loopback. Nothing is sent to a service whose address is fixed."""

import email
import email.policy
import logging
import socket
import ssl

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from patternops_core.contracts.alerts import Alert
from patternops_core.contracts.errors import TerminalError
from patternops_core.providers.apprise.provider import Options
from patternops_core.providers.apprise.sink import AppriseSink
from tests.support import telemetry
from tests.support.api import self_signed
from tests.support.project import REPOSITORY
from tests.test_docs import BLOCK

PASSWORD = "s3cret-of-the-mailbox"
LINK = "https://airflow.example/dags/my_dag/runs/manual__2026-01-01T00%3A00"


class Mailbox:
    def __init__(self, port):
        self.port, self.messages = port, []

    async def handle_RCPT(self, server, session, envelope, address, options):  # noqa: N802
        if address.startswith("gone@"):
            return "550 No such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):  # noqa: N802
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        self.messages.append((envelope.rcpt_tos[0], message))
        return "250 OK"

    def url(self, to, password=PASSWORD):
        return f"mailtos://data:{password}@127.0.0.1:{self.port}?from=data@example.com&to={to}@example.com"

    def subjects(self, to):
        return [message["Subject"] for rcpt, message in self.messages if rcpt == f"{to}@example.com"]


@pytest.fixture
def tls(tmp_path, monkeypatch):
    path = self_signed(tmp_path / "server.pem")
    for variable in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"):
        monkeypatch.setenv(variable, str(path))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    return context


@pytest.fixture
def mailbox(tls):
    """An SMTP server that insists on STARTTLS and a login."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        box = Mailbox(free.getsockname()[1])
    server = Controller(
        box,
        "127.0.0.1",
        box.port,
        ready_timeout=60,
        server_hostname="localhost",
        tls_context=tls,
        require_starttls=True,
        auth_required=True,
        authenticator=lambda *given: AuthResult(
            success=given[-1].password == PASSWORD.encode(), handled=False
        ),
    )
    server.start()
    yield box
    server.stop()


def sink(url):
    return AppriseSink(Options(url=url), None)


def test_the_how_to(project, mailbox, monkeypatch):
    blocks = BLOCK.findall((REPOSITORY / "docs/how-to/alerts.md").read_text())
    for text in (text for language, text in blocks if language == "yaml"):
        project.write(text.split()[1], text)
    trial, check = (text.split()[1:] for language, text in blocks if language == "sh")
    (shown,) = (text.splitlines() for language, text in blocks if language == "text")
    monkeypatch.setenv("FINANCE_MAIL", mailbox.url("finance"))
    monkeypatch.setenv("ON_CALL", mailbox.url("pager"))

    assert [each["pipelines"] for each in project.json(*trial)["sinks"]] == [["payments"]] * 2
    project.cli(*check, status=1)
    project.run("payments")
    project.write("payments.csv", "amount\n1\n2\n-4711\n3\n")
    project.complete("payments")
    project.cli(*check)

    told = [
        "PatternOps can reach you",
        "payments is late",
        "payments.received failed",
        "payments.received has recovered",
    ]
    assert mailbox.subjects("pager") == [*told, "payments is no longer late"]
    assert mailbox.subjects("finance") == [*told, shown[0], "payments is no longer late"]
    texts = "\n".join(message.get_body("plain").get_content() for _, message in mailbox.messages)
    assert [
        line for line in [*shown[1:], "payments.csv", "patternops status --run-id"] if line not in texts
    ] == []
    assert [each for each in ("-4711", PASSWORD) if each in texts] == []


def test_a_refused_login_changes_no_outcome_and_shows_no_password(project, mailbox, caplog):
    project.write(
        "patternops.yaml",
        f"profiles: {{a: {{telemetry: [{{type: apprise, url: '{mailbox.url('a', 'wr0ng')}'}}]}}}}",
    )
    project.pipeline("s: {acquire: {object: absent.csv}, policy: {on_failure: continue}}")

    with caplog.at_level(logging.DEBUG, "apprise"):
        assert project.run().status == "completed"

    assert "refused the login or a recipient; check `url`" in caplog.text
    assert ("wr0ng" in caplog.text, mailbox.messages) == (False, [])
    assert "SMTP" not in "".join(each.getMessage() for each in caplog.records if each.name == "apprise")
    assert "failed" in project.cli("alerts", "test", status=1).stdout


@pytest.mark.parametrize("refused", [",gone@example.com", "&cc=gone@example.com"])
def test_an_address_that_is_refused_does_not_repeat_the_alert_to_the_others(
    project, mailbox, caplog, refused
):
    url = mailbox.url("team") + refused
    project.write("patternops.yaml", f"profiles: {{a: {{telemetry: [{{type: apprise, url: '{url}'}}]}}}}")
    project.pipeline("s: {acquire: {object: absent.csv}}")

    project.error()

    assert mailbox.subjects("team") == ["p.s failed"]
    assert "reached only some of its recipients" in caplog.text
    project.cli("alerts", "check")
    assert mailbox.subjects("team") == ["p.s failed"]
    project.cli("alerts", "test", status=1)


def test_text_stays_text_in_mail_and_in_teams_and_the_link_is_whole(mailbox, tls):
    details = (
        "Run: <at>boss</at> [click](https://elsewhere.example) <b>\r\nBcc: x@example.com",
        "Error: a_b_c",
    )
    alert = Alert(event="failure", pipeline="p", stage="s", headline="failed", details=details, link=LINK)

    sink(mailbox.url("a")).send(alert)
    with telemetry.backend(tls) as teams:
        teams.statuses = [202, 403]
        workflow = sink(f"workflows://127.0.0.1:{teams.server_port}/flow/signature")
        workflow.send(alert)
        with pytest.raises(TerminalError, match="answered with the status 403"):
            workflow.send(alert)

    ((_, mail),) = mailbox.messages
    assert (mail["Bcc"], mail.get_content_type()) == (None, "text/plain")
    assert LINK in mail.get_body("plain").get_content()
    card = teams.messages_at(*teams.bodies)[0]["attachments"][0]["content"]
    title, body = (each["text"] for each in card["body"])
    assert (title, "entities" in card["msteams"], "[click](" in body) == ("p.s failed", False, False)
    assert f"]({LINK})" in body


def test_pagerduty_is_set_to_resolve_the_incident_that_it_opened():
    def service(event, resolves=None, query=""):
        alert = Alert(event=event, pipeline="p", stage="s", headline="", resolves=resolves, link=LINK)
        return sink(f"pagerduty://integration@key{query}").service(alert)

    opened, closed = service("breach"), service("recovered", "failure")

    assert opened.dedup == closed.dedup != service("quarantine").dedup
    assert (closed.action, opened.click, service("late", query="?action=trigger").action) == (
        "map",
        LINK,
        "trigger",
    )


@pytest.mark.parametrize(
    ("url", "fix"),
    [
        ("slack://t0ken", "does not understand `url`"),
        ("mailto://a:t0ken@mail.example?from=a@example.com", "use `mailtos://`"),
    ],
)
def test_doctor_refuses_a_url_without_sending_or_quoting_it(url, fix, caplog):
    with pytest.raises(TerminalError, match=fix) as refusal:
        sink(url).check()

    assert "t0ken" not in f"{refusal.value}{caplog.text}"
