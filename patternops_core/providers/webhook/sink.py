"""Posts one message for each stage that fails for good. The address may be a secret, so no error names it."""

import json
import time
from html import escape
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from patternops_core.contracts.errors import ErrorKind, TerminalError, TransientError
from patternops_core.contracts.provider import Site
from patternops_core.contracts.results import Status
from patternops_core.contracts.telemetry import AttemptEnded, Notice, Subject
from patternops_core.providers.webhook.provider import Event, Options

_FORMAT = 1
_EVENTS: dict[ErrorKind | None, Event] = {ErrorKind.DENIAL: "denial", ErrorKind.QUALITY: "breach"}
_HEADLINES = {"failure": "failed", "denial": "was denied by governance", "breach": "had its batch rejected"}
_PAUSE_SECONDS = 0.25
_ANSWER_SECONDS = 30


class Webhook:
    def __init__(self, options: Options, site: Site) -> None:
        url = urlsplit(options.url)
        if (
            options.headers
            and url.scheme != "https"
            and url.hostname not in ("localhost", "127.0.0.1", "::1")
        ):
            raise TerminalError("`headers` are sent to another machine only over TLS; use an `https` URL")
        self._options = options

    def check(self) -> str:
        return f"on {', '.join(self._options.events)}; nothing was sent to try it"

    def send(self, notice: Notice, subject: Subject | None) -> None:
        if not (isinstance(notice, AttemptEnded) and notice.envelope.status is Status.FAILED):
            return
        event = _EVENTS.get(notice.envelope.cause, "failure")
        if event not in self._options.events:
            return
        message = {
            "format": _FORMAT,
            "event": event,
            "text": _text(event, notice),
            "owner": subject.plan.definition.owner if subject else None,
            "envelope": notice.envelope.model_dump(mode="json"),
        }
        try:
            self._post(json.dumps(message).encode())
        except TransientError:
            time.sleep(_PAUSE_SECONDS)
            self._post(json.dumps(message).encode())

    def close(self) -> None:
        pass

    def _post(self, body: bytes) -> None:
        request = Request(
            self._options.url, body, {"Content-Type": "application/json", **self._options.headers}
        )
        try:
            build_opener(_NoRedirects).open(request, timeout=_ANSWER_SECONDS).close()
        except HTTPError as error:
            error.close()
            kind = TransientError if error.code == 429 or error.code >= 500 else TerminalError
            raise kind(f"it answered with the status {error.code}") from None
        except (OSError, HTTPException) as error:
            cause = getattr(error, "reason", error)
            raise TransientError(f"it cannot be reached ({type(cause).__name__})") from None


class _NoRedirects(HTTPRedirectHandler):
    """The headers go nowhere else."""

    def redirect_request(self, *_: Any) -> None:
        return None


def _text(event: Event, notice: AttemptEnded) -> str:
    """Write the message. Free text is in a code block with Slack's escapes, so it cannot link or mention."""
    envelope = notice.envelope
    lines = [
        f"Run: {envelope.run_id} ({envelope.orchestrator}, attempt {envelope.attempt})",
        f"Error: {envelope.error}",
        f"Decision: {envelope.reason}",
        *([f"Rows: {notice.result.tally}"] if envelope.rows.read else []),
    ]
    block = escape("\n".join(lines), quote=False).replace("```", "'''")
    return f"`{envelope.pipeline}.{envelope.stage}` {_HEADLINES[event]}\n```\n{block}\n```"
