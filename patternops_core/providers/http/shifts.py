"""Makes up for rows that move between two pages which are asked for by number or offset."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass

import httpx

from patternops_core.contracts.errors import TransientError

_POSITION = re.compile(r"page(\[(number|offset)\])?|offset|\$?skip|start(at|index)?", re.IGNORECASE)
_IDS = ("id", "Id", "ID", "_id", "uuid", "guid")


def names_a_position(url: httpx.URL) -> bool:
    """Say whether a server's link is by number. Asking for a cursor twice might move it on."""
    return any(_POSITION.fullmatch(name) and value.isdecimal() for name, value in url.params.multi_items())


def _identity(record: str) -> str:
    """Give a record's id if it has one, since a counter or a signed link differs in each answer."""
    value = json.loads(record, parse_int=str)
    found = next(filter(None, map(value.get, _IDS)), None) if isinstance(value, dict) else None
    return found if found and isinstance(found, str) else record


def _without(records: list[str], others: list[str]) -> list[str]:
    left_out = set(map(_identity, others)) if records else ()
    return [each for each in records if _identity(each) not in left_out]


@dataclass(frozen=True)
class Boundary:
    """The end of a page that has been read."""

    records: list[str]
    total: int | None
    read_again: Callable[[], list[str]]
    is_short: bool
    """Whether it has fewer records than the page before."""

    def repeated(self, records: list[str]) -> int:
        """Count the next page's records up to this one's last, if that has come again."""
        return records.index(self.records[-1]) + 1 if self.records[-1] in records else 0

    def following(
        self, records: list[str], total: int | None, subject: str, *, catches_up: bool, by_number: bool
    ) -> list[str]:
        """Give the records that follow this page, from the next one's. Raise if any may be missed.

        `catches_up` says that the next run gets a row which has changed during this one.
        `by_number` says that the next page starts after this one's full size, however few records it had.
        """
        # Rows that come or go behind the boundary move nothing across it.
        size, again = len(self.records), self.read_again()
        if len(again) >= size and _identity(again[size - 1]) == _identity(self.records[-1]):
            return [*_without(again[size:] if by_number else [], records), *records]
        repeated = self.repeated(records)
        # A row that was pushed across by a new one hides nothing. One that has moved ahead was never read.
        is_by_new_rows = self.total is not None and total == self.total + repeated
        # Rows that tie in the order may change places, and no later run would bring those.
        is_by_changed_rows = catches_up and again[repeated:] == self.records[:-repeated]
        if (
            repeated
            and records[:repeated] == self.records[-repeated:]
            and (is_by_new_rows or is_by_changed_rows)
        ):
            return records[repeated:]
        is_steady = None in (total, self.total) or total == self.total
        if (skipped := self._skipped(again, records, is_steady=is_steady)) is not None:
            return [*skipped, *records]
        raise TransientError(
            f"rows moved between pages just before {subject} was read, so some may be missed or come twice; "
            "if that recurs, sort by an id or the time of creation in `query`, oldest first, or use a "
            "`pagination` by cursor. If the rows never move, give `pagination` `recheck: false`"
        )

    def _skipped(self, again: list[str], records: list[str], *, is_steady: bool) -> list[str] | None:
        """Find the records that have slid back onto this page as others left. None if that is unclear."""
        read = set(map(_identity, self.records))
        if not read.isdisjoint(map(_identity, records)):
            return None
        known = [place for place, each in enumerate(again) if _identity(each) in read]
        behind, last = again[known[-1] + 1 :] if known else again, self.records[-1]
        has_id = _identity(last) != last
        if known and (has_id or last in again or not behind):
            return _without(behind, records)
        # With no ids, records that differ all over the page are those that differ in each answer.
        is_volatile = not has_id and (not known or len(known) + len(behind) < len(again))
        return [] if is_volatile and is_steady else None
