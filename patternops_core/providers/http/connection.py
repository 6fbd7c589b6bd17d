"""An HTTP API as a source."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from fnmatch import fnmatchcase

import httpx

from patternops_core.contracts.clients import Opening
from patternops_core.contracts.connection import Part, Reading
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.provider import Site
from patternops_core.providers.http.client import Client
from patternops_core.providers.http.completeness import Completeness
from patternops_core.providers.http.options import Endpoint, Options
from patternops_core.providers.http.page import Page, read_page
from patternops_core.providers.http.pagination import Pager
from patternops_core.providers.http.refusals import refusal
from patternops_core.providers.http.stage_client import StageClient
from patternops_core.providers.http.transport import Message
from patternops_core.providers.http.urls import below, is_private, origin
from patternops_core.toolkit.formats.header import HeaderTest
from patternops_core.toolkit.formats.spool import SpooledRecords

_COMPLETE = (200, 203, 204)
_PAST_THE_END = "if that is how it ends its pages, name the field that marks the last as `pagination.more`"


class HttpConnection:
    def __init__(self, options: Options, site: Site) -> None:
        self._options = options
        self._url = _address(options, "url", options.url)
        self._site = site
        if options.auth and options.auth.token_url:
            _address(options, "token_url", options.auth.token_url)

    def parts(self, reading: Reading) -> Sequence[Part]:
        def records(is_record: HeaderTest | None) -> Iterator[str]:
            return (record for page in self._pages(reading, is_record) for record in page.records)

        return [SpooledRecords(reading, records)]

    def client(self, opening: Opening) -> StageClient:
        return StageClient(self._options, self._site, opening)

    def check(self) -> str:
        """Ask the base address.

        It need not be an endpoint, so most refusals show that the server is there.
        """
        impatient = self._options.model_copy(update={"max_wait": "0"})
        with closing(Client(impatient, self._site, lambda: None)) as client:
            answer = client.ask(Message(self._url, "`url`"))
        if (status := answer.head.status_code) == 401 or status >= 500:
            raise refusal(answer, "`url`")
        return f"{origin(self._url)} answers, with {status} for the base address"

    def _pages(self, reading: Reading, is_record: HeaderTest | None) -> Iterator[Page]:
        name = reading.acquire.object
        endpoint = self._endpoint(name)
        ignored = [*self._options.ignore_fields, *endpoint.ignore_fields]
        read = Completeness(ignored, is_increment=reading.acquire.incremental is not None)
        style = endpoint.pagination or self._options.pagination
        pager = Pager(style, below(self._url, name), reading.query, name, read)

        def fetch(url: httpx.URL, subject: str) -> Page:
            answer = client.send(Message(url, subject))
            if (status := answer.head.status_code) not in _COMPLETE:
                overran = pager.has_counted_on and status in (400, 404, 416)
                if overran and read.is_reached():
                    return Page(answer, [])
                raise refusal(answer, subject, _PAST_THE_END if overran else None)
            return read_page(answer, reading.acquire.read.records, is_record, subject)

        with closing(Client(self._options, self._site, reading.check_deadline)) as client:
            yield from pager.pages(fetch, self._options.max_pages)

    def _endpoint(self, name: str) -> Endpoint:
        endpoints = self._options.endpoints
        matching = (each for pattern, each in endpoints.items() if fnmatchcase(name, pattern.lstrip("/")))
        return endpoints.get(name) or next(matching, Endpoint())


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
