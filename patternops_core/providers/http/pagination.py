"""Goes from page to page. Where it cannot tell that it has all rows, it fails."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from decimal import Decimal
from typing import NamedTuple, TypedDict

import httpx

from patternops_core.contracts.connection import Reading
from patternops_core.contracts.endpoints import Request
from patternops_core.contracts.errors import TerminalError
from patternops_core.definition.requests import query_key, with_value
from patternops_core.providers.http import graphql
from patternops_core.providers.http.client import Client
from patternops_core.providers.http.completeness import Completeness, or_ignore
from patternops_core.providers.http.options import Endpoint, Pagination
from patternops_core.providers.http.page import ABSENT, Number, Page, read_page, value_at
from patternops_core.providers.http.page_metadata import PageMetadata, next_link, says_more
from patternops_core.providers.http.refusals import means_no_rows, refusal
from patternops_core.providers.http.shifts import Boundary, names_a_position
from patternops_core.providers.http.transport import Message
from patternops_core.providers.http.urls import followed, with_query
from patternops_core.toolkit.formats.spool import as_json

_COMPLETE = (200, 203, 204)
_PAST_THE_END = "if that is how it ends its pages, name the field that marks the last as `pagination.more`"


class _Ask(NamedTuple):
    url: httpx.URL
    body: str | None


class LastPage(TypedDict):
    """Enough to ask for a page again, and to tell whether it is still the same."""

    url: str
    body: str | None
    position: int
    pages_before: int
    records_before: int
    digest: str


class Pager:
    def __init__(
        self,
        client: Client,
        url: httpx.URL,
        request: Request,
        endpoint: Endpoint,
        reading: Reading,
        limit: int,
    ) -> None:
        style = endpoint.pagination or Pagination()
        if style.type == "link" and graphql.is_graphql(request.body):
            style = style.model_copy(update={"type": "graphql"})
        self._client, self._request, self._reading, self._limit = client, request, reading, limit
        self._style, self._empty_on, self._name = style, endpoint.empty_on, request.subject
        acquire = reading.acquire
        self._read = Completeness(
            endpoint.ignore_fields, is_increment=bool(acquire.incremental or acquire.per)
        )
        self._counts = style.type in ("page", "offset")
        default = graphql.cursor_variable(request.body) if style.type == "graphql" else style.type
        self._parameter = style.parameter or default
        self._position = style.start or 0
        # An API may count from 0 or from 1, so only a later start is known to skip anything.
        if self._position > 1 and style.type == "page":
            self._read.skip(pages=self._position - 1)
        elif self._position > 1:
            self._read.skip(records=self._position)
        query = {**style.query, **request.query}
        if (self._counts or style.type == "cursor") and query_key(
            str(self._parameter), request.body
        ) in query:
            raise TerminalError(
                f"`{self._parameter}` is set by the connection's `pagination`; remove it from `query`"
            )
        self._first = _Ask(with_query(url, query), None if request.body is None else as_json(request.body))
        self._next: _Ask | None = self._at(self._position) if self._counts else self._first
        self._seen: set[str] = set()
        self._boundary: Boundary | None = None
        self._pages = self._records = 0
        self._has_counted_on = False
        """Whether pages are now asked for that the server has not named, and so may not have."""
        self.last: LastPage | None = None

    def pages(self) -> Iterator[Page]:
        while self._next is not None:
            yield self._turn(self._next)

    def resume(self, last: LastPage) -> bool:
        """Ask for the last page of an earlier read again. If it is the same, no row has moved across it."""
        self._position, self._pages, self._records = (
            last["position"],
            last["pages_before"],
            last["records_before"],
        )
        self._read.resume(self._pages, self._records)
        try:
            page = self._turn(_Ask(httpx.URL(last["url"]), last["body"]))
        except TerminalError:  # A cursor may have expired.
            return False
        return _digest(page.records) == last["digest"]

    def _turn(self, ask: _Ask) -> Page:
        """Fetch a page, and find the next."""
        number, position = self._pages + 1, self._position
        if number > self._limit:
            raise TerminalError(
                f"{self._name} is over the limit of {self._limit:,} pages; ask for larger pages or fewer "
                "rows, or raise `max_pages` in the profile"
            )
        subject = self._name if number == 1 else f"page {number} of {self._name}"
        self._seen.add(_digest(ask))
        page = self._fetch(ask, subject)
        records = _digest(page.records)
        new = self._new_records(ask, page, subject, is_repeat=records in self._seen)
        if page.records and records in self._seen and len(new) >= len(page.records):
            raise TerminalError(
                f"{subject} repeats an earlier page, so the server may ignore the parameter; check "
                "`pagination` in the profile, and if a field marks the last page, name it as `more`"
            )
        self._seen.add(records)
        metadata = self._read.add(page, subject)
        self._read.add_passed_over(passed_over := max(0, len(new) - len(page.records)))
        following = self._after(page, metadata, subject, is_first=number == 1)
        if following is not None and _digest(following) in self._seen:
            # Solr and CouchDB end with an empty page that gives the same cursor again.
            stands_still = following == ask and number > 1 and not page.records
            if not (metadata.is_last() or (stands_still and not metadata.is_not_last())):
                raise TerminalError(
                    f"page {number} of {self._name} leads to a page that was read already; check "
                    "`pagination` in the profile, and if a field marks the last page, name it as `more`"
                )
            following = None
        if following is None:
            self._require_total()
        self.last = LastPage(
            url=str(ask.url),
            body=ask.body,
            position=position,
            pages_before=self._pages,
            records_before=self._records,
            digest=records,
        )
        self._next, self._pages = following, number
        self._records += len(page.records) + passed_over
        return replace(page, records=new)

    def _new_records(self, ask: _Ask, page: Page, subject: str, *, is_repeat: bool) -> list[str]:
        """Give a page's records less those that were read already, and with those that were passed over."""
        before, total = self._boundary, self._read.total_in(page)

        def read_again() -> list[str]:
            return self._fetch(ask, subject).records

        is_short = before is not None and len(page.records) < len(before.records)
        self._boundary = Boundary(page.records, total, read_again, is_short) if page.records else None
        if not (
            before and (self._counts or (self._style.type in ("link", "url") and names_a_position(ask.url)))
        ):
            return page.records
        incremental = self._reading.acquire.incremental
        has_cursor = bool(incremental and incremental.cursor)
        has_other_total = None not in (total, before.total) and total != before.total
        has_moved = has_other_total or (before.repeated(page.records) and not is_repeat)
        # Only a total shows a deletion. None shows a row that an update has sent to the end of the list.
        may_have_moved = self._style.recheck and not is_repeat and (before.total is None or has_cursor)
        was_last = before.is_short and not page.records
        if not (has_moved or (may_have_moved and not was_last)):
            return page.records
        return before.following(
            page.records, total, subject, catches_up=has_cursor, by_number=self._style.type == "page"
        )

    def _fetch(self, ask: _Ask, subject: str) -> Page:
        answer = self._client.send(Message.asking(ask.url, subject, ask.body))
        if (status := answer.head.status_code) in _COMPLETE:
            return read_page(answer, self._reading.acquire.read.records, self._reading.is_record, subject)
        overran = self._has_counted_on and status in (400, 404, 416)
        if (overran and self._read.is_reached()) or (
            not self._pages and means_no_rows(answer, self._empty_on)
        ):
            return Page(answer, [])
        fix = _PAST_THE_END if overran else None
        if status in (404, 410) and self._reading.acquire.per and not self._pages:
            fix = (
                f"check `object`; if a parent may have gone, give this endpoint `empty_on: [{status}]` "
                "under `endpoints` in the profile"
            )
        raise refusal(answer, subject, fix)

    def _require_total(self) -> None:
        if self._style.type != "none" and (shortfall := self._read.shortfall()):
            name, numbers = shortfall
            raise TerminalError(
                f"{self._name} says there is more (`{name}`), but the pagination `{self._style.type}` ends "
                f"after {numbers}; check `pagination` in the profile, ask for fewer rows if the API limits "
                f"how many it gives, or {or_ignore(name)}"
            )

    def _after(self, page: Page, metadata: PageMetadata, subject: str, *, is_first: bool) -> _Ask | None:
        style = self._style
        more = value_at(page.envelope, style.more) if style.more else ABSENT
        if style.type == "none" or (more is not ABSENT and not says_more(style.more or "", more)):
            return None
        if (following := self._named_by(page, subject)) is not None:
            return following
        hint = style.more if more is not ABSENT else metadata.more()
        if hint and style.type == "page":
            return self._counted_past(page)
        # Weaker hints count only while nothing shows that the pagination fits the API.
        fits = not is_first or (style.next and value_at(page.envelope, style.next) is not ABSENT)
        if not (hint or fits or self._read.is_reached()):
            hint = metadata.position() or (metadata.full_page() if style.type == "link" else None)
        if hint:
            raise TerminalError(
                f"{subject} says there is more (`{hint}`), but the pagination `{style.type}` finds no next "
                "page; set `pagination` in the profile, or `pagination: none` if this is all"
            )
        return None

    def _named_by(self, page: Page, subject: str) -> _Ask | None:
        style = self._style
        if self._counts:
            # A short page is not the end: servers cap the size, and filter after they cut.
            return self._counted_past(page) if page.records else None
        if style.type == "graphql":
            found = graphql.end_cursor(page, subject)
        elif style.last:
            found = page.in_last_record(style.last) if page.records else None
            if page.records and not (found and isinstance(found, str)):
                raise TerminalError(f"the last record of {subject} has no `{style.last}`; fix `pagination`")
        else:
            found = value_at(page.envelope, style.next) if style.next else next_link(page)
        if found is ABSENT or found in (None, "", False):
            return None
        if not isinstance(found, str):
            raise TerminalError(f"`{style.next}` in {subject} is not text or a number; fix `pagination`")
        if style.type in ("cursor", "graphql"):
            return self._at(found)
        return _Ask(followed(page.answer.url, found, f"{subject} names as its next page"), self._first.body)

    def _counted_past(self, page: Page) -> _Ask:
        self._has_counted_on = True
        self._position += 1 if self._style.type == "page" else len(page.records)
        return self._at(self._position)

    def _at(self, position: str | int) -> _Ask:
        parameter, body = self._parameter, self._request.body
        if parameter is None:
            raise TerminalError(
                f"{self._name} has more pages, and no one variable takes the cursor; pass `after: $cursor` "
                "in the query, or name the variable as `pagination.parameter`, like `variables.cursor`"
            )
        if key := query_key(parameter, body):
            return self._first._replace(url=with_query(self._first.url, {key: str(position)}))
        try:
            body = with_value(
                body, parameter, Decimal(position) if isinstance(position, Number) else position
            )
        except ValueError as error:
            raise TerminalError(f"`pagination` sets `{parameter}`, and {error}; fix one of them") from None
        return self._first._replace(body=as_json(body))


def _digest(texts: Iterable[object]) -> str:
    return hashlib.blake2b("\n".join(map(str, texts)).encode(), digest_size=16).hexdigest()
