"""Goes from page to page. Where it cannot tell that it has all rows, it fails."""

import hashlib
from collections.abc import Callable, Iterator, Mapping

import httpx

from patternops_core.contracts.errors import TerminalError
from patternops_core.providers.http.completeness import Completeness, or_ignore
from patternops_core.providers.http.options import Pagination
from patternops_core.providers.http.page import ABSENT, Page, value_at
from patternops_core.providers.http.page_metadata import PageMetadata, next_link, says_more
from patternops_core.providers.http.urls import followed, with_query


class Pager:
    def __init__(
        self, style: Pagination, url: httpx.URL, query: Mapping[str, str], name: str, read: Completeness
    ) -> None:
        self._read = read
        self._style = style
        self._name = name
        self._counts = style.type in ("page", "offset")
        self._parameter = style.parameter or style.type
        self._position = style.start or 0
        # An API may count from 0 or from 1, so only a later start is known to skip anything.
        if self._position > 1 and style.type == "page":
            read.skip(pages=self._position - 1)
        elif self._position > 1:
            read.skip(records=self._position)
        if (self._counts or style.type == "cursor") and self._parameter in {**style.query, **query}:
            raise TerminalError(
                f"`{self._parameter}` is set by the connection's `pagination`; remove it from `query`"
            )
        self._url = with_query(url, {**style.query, **query})
        self.has_counted_on = False
        """Whether pages are now asked for that the server has not named, and so may not have."""

    def pages(self, fetch: Callable[[httpx.URL, str], Page], limit: int) -> Iterator[Page]:
        url: httpx.URL | None = self._at(str(self._position)) if self._counts else self._url
        seen: set[bytes] = set()
        number = 0
        while url is not None:
            number += 1
            if number > limit:
                raise TerminalError(
                    f"`{self._name}` is over the limit of {limit:,} pages; ask for larger pages or fewer "
                    "rows, or raise `max_pages` in the profile"
                )
            subject = f"`{self._name}`" if number == 1 else f"page {number} of `{self._name}`"
            seen.add(_digest(str(url)))
            page = fetch(url, subject)
            records = _digest("\n".join(page.records))
            if page.records and records in seen:
                raise TerminalError(
                    f"{subject} repeats an earlier page, so the server may ignore the parameter; check "
                    "`pagination` in the profile, and if a field marks the last page, name it as `more`"
                )
            seen.add(records)
            metadata = self._read.add(page, subject)
            asked, url = url, self._after(page, metadata, subject, is_first=number == 1)
            if url is not None and _digest(str(url)) in seen:
                # Solr and CouchDB end with an empty page that gives the same cursor again.
                stands_still = url == asked and number > 1 and not page.records
                if not (metadata.is_last() or (stands_still and not metadata.is_not_last())):
                    raise TerminalError(
                        f"page {number} of `{self._name}` leads to a page that was read already; check "
                        "`pagination` in the profile, and if a field marks the last page, name it as `more`"
                    )
                url = None
            if url is None:
                self._require_total()
            yield page

    def _require_total(self) -> None:
        if self._style.type != "none" and (shortfall := self._read.shortfall()):
            name, numbers = shortfall
            raise TerminalError(
                f"`{self._name}` says there is more (`{name}`), but the pagination `{self._style.type}` ends "
                f"after {numbers}; check `pagination` in the profile, ask for fewer rows if the API limits "
                f"how many it gives, or {or_ignore(name)}"
            )

    def _after(self, page: Page, metadata: PageMetadata, subject: str, *, is_first: bool) -> httpx.URL | None:
        style = self._style
        more = value_at(page.envelope, style.more) if style.more else ABSENT
        if style.type == "none" or (more is not ABSENT and not says_more(style.more or "", more)):
            return None
        if (url := self._named_by(page, subject)) is not None:
            return url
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

    def _named_by(self, page: Page, subject: str) -> httpx.URL | None:
        style = self._style
        if self._counts:
            # A short page is not the end: servers cap the size, and filter after they cut.
            return self._counted_past(page) if page.records else None
        if style.last:
            found = page.in_last_record(style.last) if page.records else None
            if page.records and not (found and isinstance(found, str)):
                raise TerminalError(f"the last record of {subject} has no `{style.last}`; fix `pagination`")
        else:
            found = value_at(page.envelope, style.next) if style.next else next_link(page)
        if found is ABSENT or found in (None, "", False):
            return None
        if not isinstance(found, str):
            raise TerminalError(f"`{style.next}` in {subject} is not text or a number; fix `pagination`")
        if style.type == "cursor":
            return self._at(found)
        return followed(page.answer.url, found, f"{subject} names as its next page")

    def _counted_past(self, page: Page) -> httpx.URL:
        self.has_counted_on = True
        self._position += 1 if self._style.type == "page" else len(page.records)
        return self._at(str(self._position))

    def _at(self, position: str) -> httpx.URL:
        return with_query(self._url, {self._parameter: position})


def _digest(text: str) -> bytes:
    return hashlib.blake2b(text.encode(), digest_size=16).digest()
