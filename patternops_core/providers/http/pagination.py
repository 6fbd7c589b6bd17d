"""Goes from page to page. Where it cannot tell that it has all rows, it fails."""

import hashlib
from collections.abc import Callable, Iterator, Mapping

import httpx

from patternops_core.contracts.errors import TerminalError
from patternops_core.providers.http.addresses import followed, with_query
from patternops_core.providers.http.options import Pagination
from patternops_core.providers.http.page import ABSENT, Page, value_at
from patternops_core.providers.http.signs import next_link, says_yes, sign_of_larger_total, sign_of_more


class Pager:
    def __init__(self, style: Pagination, url: httpx.URL, query: Mapping[str, str], name: str) -> None:
        self._style = style
        self._name = name
        self._counts = style.type in ("page", "offset")
        self._parameter = style.parameter or style.type
        self._position = style.start or 0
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
            if not _is_new(str(url), seen):
                raise TerminalError(
                    f"page {number - 1} of `{self._name}` leads to a page that was read already; check "
                    "`pagination` in the profile, and if a field marks the last page, name it as `more`"
                )
            page = fetch(url, subject)
            if page.records and not _is_new("\n".join(page.records), seen):
                raise TerminalError(
                    f"{subject} repeats an earlier page, so the server may ignore the parameter; check "
                    "`pagination` in the profile, and if a field marks the last page, name it as `more`"
                )
            url = self._after(page, subject, is_first=number == 1)
            yield page

    def _after(self, page: Page, subject: str, *, is_first: bool) -> httpx.URL | None:
        style = self._style
        more = value_at(page.envelope, style.more) if style.more else ABSENT
        if style.type == "none" or (more is not ABSENT and not says_yes(more)):
            return None
        if (url := self._named_by(page, subject)) is not None:
            return url
        sign = style.more if more is not ABSENT else sign_of_more(page)
        if sign and style.type == "page":
            return self._counted_past(page)
        # Later on, a total may have grown while the pages were read.
        if sign := sign or (sign_of_larger_total(page) if is_first else None):
            raise TerminalError(
                f"{subject} says there is more (`{sign}`), but the pagination `{style.type}` finds no next "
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
                raise TerminalError(f"the last record of {subject} has no `{style.last}`; mend `pagination`")
        else:
            found = value_at(page.envelope, style.next) if style.next else next_link(page)
        if found is ABSENT or found in (None, "", False):
            return None
        if not isinstance(found, str):
            raise TerminalError(f"`{style.next}` in {subject} is not text or a number; mend `pagination`")
        if style.type == "cursor":
            return self._at(found)
        return followed(page.answer.url, found, f"{subject} names as its next page")

    def _counted_past(self, page: Page) -> httpx.URL:
        self.has_counted_on = True
        self._position += 1 if self._style.type == "page" else len(page.records)
        return self._at(str(self._position))

    def _at(self, position: str) -> httpx.URL:
        return with_query(self._url, {self._parameter: position})


def _is_new(text: str, seen: set[bytes]) -> bool:
    digest = hashlib.blake2b(text.encode(), digest_size=16).digest()
    new = digest not in seen
    seen.add(digest)
    return new
