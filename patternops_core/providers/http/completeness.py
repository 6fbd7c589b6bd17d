"""Judges the pages of one read: whether each is an answer, and whether together they are all of it."""

import json
from collections.abc import Collection
from typing import Any

from patternops_core.contracts.errors import TerminalError, TransientError
from patternops_core.providers.http.graphql import first_error
from patternops_core.providers.http.page import Page
from patternops_core.providers.http.page_metadata import PageMetadata
from patternops_core.providers.http.refusals import RATE_LIMIT


def or_ignore(name: str) -> str:
    return f"if `{name}` means something else, list it under `ignore_fields` in the profile"


class Completeness:
    def __init__(self, ignored: Collection[str], *, is_increment: bool) -> None:
        self._ignored = ignored
        self._is_increment = is_increment
        self._pages = self._records = 0
        self._totals: dict[str, int] = {}
        self._counts: dict[str, int] = {}
        self._page_counts: dict[str, int] = {}
        self._keys: set[str] = set()
        self._messages: dict[str, Any] = {}
        self._thing: Any = None
        self._expects_more = False
        self._skipped_pages = self._skipped_records = 0
        self._earlier_pages = self._earlier_records = 0

    def resume(self, pages: int, records: int) -> None:
        """Allow for what an earlier attempt has read."""
        self._earlier_pages, self._earlier_records = pages, records

    def skip(self, *, pages: int = 0, records: int = 0) -> None:
        """Allow for what lies before the first page that is asked for."""
        self._skipped_pages, self._skipped_records = pages, records

    def add(self, page: Page, subject: str) -> PageMetadata:
        """Count a page, or raise if it tells of a failure or lacks its records."""
        metadata = PageMetadata(page, self._ignored, self._thing)
        failure = metadata.failure()
        if not page.has_list and (failure or not self._is_empty(page, metadata)):
            raise self._no_records(page, metadata, subject)
        if failure:
            raise _failed(page, f"{subject} reports a failure in `{failure}`", failure)
        if name := metadata.incomplete():
            raise TransientError(f"{subject} says that it is incomplete (`{name}`); ask for fewer rows")
        stated = (metadata.totals(), metadata.counts(), metadata.page_counts())
        for least, numbers in zip((self._totals, self._counts, self._page_counts), stated, strict=True):
            # Rows come and go during a read, so the least number holds. Past the end, some APIs say 0.
            if not self._pages:
                least |= numbers
            elif page.records:
                least |= {name: min(least[name], numbers[name]) for name in least.keys() & numbers.keys()}
        if not self._pages and self._skipped_pages:
            # The first page may be the short last one, and then only the API knows how large the others were.
            size = metadata.page_size() or (len(page.records) if metadata.more() else None)
            self._skipped_records = self._skipped_pages * (size or 0)
            if not size:
                self._totals, self._counts = {}, {}
        self._pages += 1
        self._records += len(page.records)
        if page.records:
            self._keys |= _keys(page)
            self._messages = metadata.messages()
            self._thing = page.envelope.get("id") if isinstance(page.envelope, dict) else None
        self._expects_more = metadata.is_not_last()
        return metadata

    def add_passed_over(self, records: int) -> None:
        """Count records that were found on an earlier page when that was read again."""
        self._records += records

    def total_in(self, page: Page) -> int | None:
        """Give the number of all records, as this page states it."""
        metadata = PageMetadata(page, self._ignored, self._thing)
        counts = (each for each in metadata.counts().values() if each != len(page.records))
        total = next(iter(metadata.totals().values()), next(counts, None))
        # Past the end, some APIs say 0.
        return total if page.records or (total and not self.is_reached()) else None

    def shortfall(self) -> tuple[str, str] | None:
        """Find a stated number that the pages do not reach. Give its name, and the two numbers in words."""
        records = self._records + self._skipped_records + self._earlier_records
        pages = self._pages + self._skipped_pages + self._earlier_pages
        # Beside a total, a `count` is the size of a page.
        for name, total in (self._totals or self._counts).items():
            if total > records:
                return name, f"{records:,} of {total:,} records"
        for name, total in self._page_counts.items():
            if total > pages:
                return name, f"{pages:,} of {total:,} pages"
        return None

    def is_reached(self) -> bool:
        """Whether the API has stated how much there is, and that much has come."""
        return bool(self._totals or self._page_counts) and not self.shortfall()

    def _is_empty(self, page: Page, metadata: PageMetadata) -> bool:
        """Tell whether a page with no list is empty. Go sends null for no rows, and Google no key."""
        if self._pages and self.is_reached():
            return True
        if metadata.messages().items() - self._messages.items():
            return False
        if self._expects_more and not metadata.is_last():
            return False
        if self._records:
            return page.is_null or _keys(page) <= self._keys
        if 0 in (metadata.totals() or metadata.counts()).values():
            return True
        # A key that is missing from the first page may be misspelt, and a bare null may be a failure.
        is_expected = self._is_increment or self._pages or not set(page.steps).isdisjoint(self._ignored)
        is_bare = _keys(page) <= set(page.steps)
        return (page.is_null or is_bare) and bool(is_expected or not is_bare)

    def _no_records(self, page: Page, metadata: PageMetadata, subject: str) -> TerminalError | TransientError:
        path = ".".join(page.steps)
        said = f"{subject} has no list of records at `{path}`" if path else f"{subject} is not a list"
        failure = metadata.failure()
        if not path:
            return TerminalError(
                f"{said}{f', and reports a failure in `{failure}`' if failure else ''}; give the path to its "
                "records, like `read: {records: data.items}`, or if it is one record, declare its columns"
            )
        if failure:
            return _failed(page, f"{said}, and reports a failure in `{failure}`", failure)
        told = [name for name, value in metadata.messages().items() if self._messages.get(name) != value]
        if told and (page.is_null or self._records):
            return _failed(page, f"{said}, and may report a failure in `{told[0]}`", told[0])
        if self._expects_more:
            return TransientError(f"{said}, though the page before says there is more")
        if page.is_null:
            return TerminalError(
                f"{said}, only null; if that is how the API says that there are none, list "
                f"`{page.steps[-1]}` under `ignore_fields` in the profile"
            )
        return TerminalError(f"{said}; check `read.records`")


def _failed(page: Page, said: str, name: str) -> TerminalError | TransientError:
    if RATE_LIMIT.search(json.dumps(page.envelope)):
        return TransientError(f"{said}, and tells of a rate limit")
    if name == "errors" and (where := first_error(page.envelope)):
        return TerminalError(f"{said}{where}; check `auth`, and the query in `body`")
    return TerminalError(f"{said}; check `auth`, `object` and `query`, or {or_ignore(name)}")


def _keys(page: Page) -> set[str]:
    return {key for holder in page.holders if isinstance(holder, dict) for key in holder}
