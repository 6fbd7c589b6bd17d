"""Notices rows that move between two pages which are asked for by number or offset."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass

import httpx

from patternops_core.contracts.errors import TransientError

_POSITION = re.compile(r"page(\[(number|offset)\])?|offset|\$?skip|start(at|index)?", re.IGNORECASE)


def names_a_position(url: httpx.URL) -> bool:
    """Say whether a server's link is by number. Asking for a cursor twice might move it on."""
    return any(_POSITION.fullmatch(name) and value.isdecimal() for name, value in url.params.multi_items())


def _identity(record: str) -> object:
    """Give a record's id if it has one, since a counter or a signed link differs in each answer."""
    value = json.loads(record, parse_int=str)
    return (isinstance(value, dict) and value.get("id")) or record


@dataclass(frozen=True)
class Boundary:
    """The end of a page that has been read."""

    records: list[str]
    total: int | None
    read_again: Callable[[], list[str]]

    def repeated(self, records: list[str]) -> int:
        """Count the next page's records up to this one's last, if that has come again."""
        return records.index(self.records[-1]) + 1 if self.records[-1] in records else 0

    def overlap(self, records: list[str], total: int | None, subject: str, *, catches_up: bool) -> int:
        """Count the next page's first records that were read already, or raise if any may be missed.

        `catches_up` says that the next run gets a row which has changed during this one.
        """
        # Rows that come or go behind the boundary move nothing across it.
        size, again = len(self.records), self.read_again()
        if len(again) >= size and _identity(again[size - 1]) == _identity(self.records[-1]):
            return 0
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
            return repeated
        raise TransientError(
            f"rows moved between pages just before {subject} was read, so some may be missed or come twice; "
            "if that recurs, sort by an id or the time of creation in `query`, oldest first, or use a "
            "`pagination` by cursor"
        )
