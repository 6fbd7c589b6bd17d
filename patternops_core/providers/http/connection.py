"""An HTTP API as a source."""

from collections import deque
from collections.abc import Sequence
from contextlib import closing

import httpx

from patternops_core.contracts.clients import Opening
from patternops_core.contracts.connection import Part, Reading
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.provider import Site
from patternops_core.providers.http.client import Client
from patternops_core.providers.http.options import Options
from patternops_core.providers.http.refusals import refusal
from patternops_core.providers.http.stage_client import StageClient
from patternops_core.providers.http.transfer import HttpTransfer
from patternops_core.providers.http.transport import Message
from patternops_core.providers.http.urls import is_private, origin


class HttpConnection:
    def __init__(self, options: Options, site: Site) -> None:
        self._options = options
        self._url = _address(options, "url", options.url)
        self._site = site
        if options.auth and options.auth.token_url:
            _address(options, "token_url", options.auth.token_url)

    def parts(self, reading: Reading) -> Sequence[Part]:
        transfer = self.transfer(reading)
        deque(transfer.pages(), maxlen=0)
        return [each.part for each in transfer.answers()]

    def transfer(self, reading: Reading, records_before: int = 0) -> HttpTransfer:
        return HttpTransfer(self._options, self._site, reading, records_before)

    def client(self, opening: Opening) -> StageClient:
        return StageClient(self._options, self._site, opening)

    def check(self) -> str:
        """Ask the base address.

        It need not be an endpoint, so most refusals show that the server is there.
        """
        impatient = self._options.model_copy(update={"max_wait": "0", "rate_limit": None})
        with closing(Client(impatient, self._site, lambda: None)) as client:
            answer = client.ask(Message(self._url, "`url`"))
        if (status := answer.head.status_code) == 401 or status >= 500:
            raise refusal(answer, "`url`")
        return f"{origin(self._url)} answers, with {status} for the base address"


def _address(options: Options, key: str, text: str) -> httpx.URL:
    try:
        url = httpx.URL(text)
        private = is_private(url)
    except (httpx.InvalidURL, ValueError):
        raise TerminalError(f"`{key}` is not a valid address; fix the profile") from None
    # Any header may be a credential.
    if (options.auth or options.headers) and not (private or options.allow_plain_http):
        raise TerminalError(
            f"`{key}` is plain http, so `auth` and `headers` would cross the network unencrypted; "
            "use https, or set `allow_plain_http: true` in the profile"
        )
    return url
