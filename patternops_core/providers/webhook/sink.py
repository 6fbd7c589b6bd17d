"""Posts one message for each alert. The address may be a secret, so no error names it."""

import json
from html import escape
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from patternops_core.contracts.alerts import Alert
from patternops_core.contracts.errors import TerminalError, TransientError
from patternops_core.contracts.provider import Site
from patternops_core.providers.webhook.provider import Options

_FORMAT = 1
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

    def send(self, alert: Alert) -> None:
        message = {
            "format": _FORMAT,
            "event": alert.event,
            "pipeline": alert.pipeline,
            "stage": alert.stage,
            "text": _text(alert),
            "link": alert.link,
            "owner": alert.owner,
            "resolves": alert.resolves,
            "envelope": alert.envelope and alert.envelope.model_dump(mode="json"),
        }
        headers = {"Content-Type": "application/json", **self._options.headers}
        request = Request(self._options.url, json.dumps(message).encode(), headers)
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


def _text(alert: Alert) -> str:
    """Write the message. Free text is in a code block with Slack's escapes, so it cannot link or mention."""
    block = escape("\n".join(alert.details), quote=False).replace("```", "'''")
    link = f"\n{escape(alert.link, quote=False)}" if alert.link else ""
    return f"`{alert.name}` {alert.headline}\n```\n{block}\n```{link}"
