"""Sends alerts through Apprise. The URL holds credentials, so no error or log line shows any part of it."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from urllib.parse import quote, urlencode

from patternops_core.contracts.alerts import Alert, PartlySentError
from patternops_core.contracts.errors import TerminalError, TransientError
from patternops_core.contracts.provider import Site
from patternops_core.providers.apprise.provider import Options

_TYPES = {"recovered": "success", "quarantine": "warning", "test": "info"}
_heard: ContextVar[list[str] | None] = ContextVar("heard", default=None)


class AppriseSink:
    def __init__(self, options: Options, site: Site) -> None:
        self._options = options

    def check(self) -> str:
        with _apprise_log():
            name = self.service().service_name
        return f"{name}, on {', '.join(self._options.events)}; `patternops alerts test` tries it"

    def send(self, alert: Alert) -> None:
        from apprise import Apprise  # It takes half a second, and most attempts have nothing to tell.

        with _apprise_log() as heard:
            service = self.service(alert)
            reached = _recipients_reached(service)
            form = "markdown" if service.notify_format == "markdown" else "text"
            title, body = f"{alert.name} {alert.headline}", _body(alert, form)
            if Apprise(service).notify(body, title, _TYPES.get(alert.event, "failure"), form):
                return
        # Apprise names a refused address only if the server has taken the mail for another.
        if reached or any(each.startswith("SMTP recipient") for each in heard):
            raise PartlySentError(f"{service.service_name} reached only some of its recipients; check `url`")
        status = re.search(r"error=([0-9]{3})\b", " ".join(heard))
        if status is None:
            raise TransientError(
                f"{service.service_name} cannot be reached, or refused the login or a recipient; check `url`"
            )
        kind = TransientError if status[1] == "429" or status[1] >= "500" else TerminalError
        raise kind(f"{service.service_name} answered with the status {status[1]}")

    def service(self, alert: Alert | None = None) -> Any:
        """Make Apprise's plugin for the URL. Nothing is sent."""
        from apprise import Apprise, AppriseAsset

        url = self._options.url
        if alert and url.lower().startswith("pagerduty:"):
            # One incident for each problem, which its recovery resolves. The URL's own settings win.
            ours = {
                "action": "map",
                "dedup": f"patternops {alert.incident}",
                "click": quote(alert.link or ""),  # Apprise decodes it twice.
                "overflow": "truncate",
            }
            place, _, own = url.partition("?")
            url = f"{place}?{urlencode(ours, quote_via=quote)}&{own}"
        asset = AppriseAsset(
            app_id="PatternOps",
            app_desc="PatternOps",
            image_url_mask="",  # A reader's client would fetch Apprise's icons from its host.
            http_redirects=False,
            async_mode=False,
        )
        service: Any = Apprise.instantiate(url, asset)
        if service is None:
            raise TerminalError("Apprise does not understand `url`; write it as its docs do for the service")
        in_clear = getattr(service, "secure_mode", None) == "insecure" and service.password
        if in_clear and service.smtp_host not in ("localhost", "127.0.0.1", "::1"):
            raise TerminalError("a password is sent to another machine only over TLS; use `mailtos://`")
        return service


def _recipients_reached(service: Any) -> list[object]:
    """Give a list that gains each recipient who takes the message. Apprise's result says only if all did."""
    reached, mark = list[object](), service.mark_delivered

    def note(recipient: object, per_message: bool = False) -> None:
        if not per_message:  # That is for such things as an icon.
            reached.append(recipient)
        mark(recipient, per_message)

    service.mark_delivered = note
    return reached


def _body(alert: Alert, form: str) -> str:
    """Write the message, in which free text can neither mention anybody nor label a link."""
    lines = [re.sub(r"<(?=[/!@#A-Za-z])", "< ", line) for line in alert.details]
    if form == "text":
        return "\n".join([*lines, *filter(None, [alert.link])])
    escaped = [re.sub(r"[\\`*_~\[\]]", r"\\\g<0>", " ".join(line.split())) for line in lines]
    return "\n\n".join([*escaped, *([f"[Open it]({alert.link})"] if alert.link else [])])


@contextmanager
def _apprise_log() -> Iterator[list[str]]:
    """Take what Apprise logs in this thread, which quotes tokens, away from every handler."""
    logging.getLogger("apprise").addFilter(_overhear)
    token = _heard.set(heard := list[str]())
    try:
        yield heard
    finally:
        _heard.reset(token)


def _overhear(record: logging.LogRecord) -> bool:
    if (heard := _heard.get()) is not None:
        heard.append(record.getMessage())
    return heard is None
