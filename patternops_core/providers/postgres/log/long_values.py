"""Finds the long values that the log omits because an update left them unchanged (TOAST).

The table still has such a value, in the snapshot that ends the batch, unless a later change replaced it.
For a `merge`, that later change is the one that counts. For a history, the value is in an earlier change,
or else in the stored row.
"""

from collections.abc import Iterable, Iterator, Sequence
from operator import itemgetter
from typing import Self

from patternops_core.providers.postgres.log.events import Event
from patternops_core.providers.postgres.log.pgoutput import Missing, Values
from patternops_core.providers.postgres.log.values import over_rows, printed, typed
from patternops_core.toolkit.database.database import Database, next_batch_rows
from patternops_core.toolkit.database.model import Table

_FIRST_ROWS, _MOST_ROWS = 16, 10_000
_MOST_BYTES = 256 << 20
_NONE = frozenset[int]()


class Replacements:
    """Knows which omitted values the table no longer has. It remembers only keys that have omitted some."""

    def __init__(self, events: Iterable[Event], key_at: Sequence[int]) -> None:
        self._key_of = itemgetter(*key_at)
        self._omitted: dict[object, frozenset[int]] = {}
        self._replaced: dict[tuple[object, int], int] = {}
        """By key and column, the number of the last event that replaced an omitted value."""
        self._earlier: dict[object, Values] = {}
        self._bytes = 0
        self.emptied = 0
        """No value from before this event is still in the table."""
        shared: dict[frozenset[int], frozenset[int]] = {}
        for event in events:
            key, values = self._key_of(event.values), event.values
            columns = self._omitted.get(key, _NONE)
            for at in (at for at in columns if values[at] is not Missing.UNCHANGED):
                self._replaced[key, at] = event.number
            if Missing.UNCHANGED in values:
                columns |= {at for at, each in enumerate(values) if each is Missing.UNCHANGED}
                self._omitted[key] = shared.setdefault(columns, columns)

    def afresh(self) -> Self:
        """Forget the events that have been resolved, for another pass over them."""
        self._earlier, self._bytes = {}, 0
        return self

    def resolve(self, event: Event) -> frozenset[int]:
        """Fill in what an earlier event had. Of the unknown rest, give those that the stored row has."""
        key, values = self._key_of(event.values), event.values
        omitted = self._omitted.get(key, _NONE)
        lost = [at for at in omitted if max(self._replaced.get((key, at), 0), self.emptied) > event.number]
        earlier = self._earlier.pop(key, [])
        self._bytes -= _size(earlier)
        for at in (at for at in lost if values[at] is Missing.UNCHANGED):
            values[at] = Missing.UNKNOWN if event.has_moved else earlier[at] if earlier else Missing.UNCHANGED
        if lost:
            kept = [each if at in lost else None for at, each in enumerate(values)]
            if self._bytes + _size(kept) > _MOST_BYTES:
                kept = [Missing.UNKNOWN if isinstance(each, bytes) else each for each in kept]
            self._earlier[key], self._bytes = kept, self._bytes + _size(kept)
        stored = frozenset(at for at in lost if values[at] is Missing.UNCHANGED)
        for at in stored:
            values[at] = Missing.UNKNOWN
        return stored


def _size(values: Values) -> int:
    return sum(len(each) for each in values if isinstance(each, bytes))


def with_long_values(
    database: Database, table: Table, events: list[Event], key_at: Sequence[int], wanted: Iterable[int]
) -> Iterator[list[Event]]:
    """Look up the omitted values, and yield the events in batches that fit in memory with them."""
    lacking = [each.values for each in events if Missing.UNCHANGED in each.values]
    omitted = [at for at in wanted if any(values[at] is Missing.UNCHANGED for values in lacking)]
    count = _FIRST_ROWS if omitted else len(events)
    while events:
        some, events[:count] = events[:count], []
        rows = [each.values for each in some if omitted and Missing.UNCHANGED in each.values]
        size = _look_up(database, table, rows, key_at, omitted) if rows else 0
        yield some
        count = next_batch_rows(count, size, _MOST_ROWS)


def _look_up(
    database: Database, table: Table, rows: Sequence[Values], key_at: Sequence[int], omitted: Sequence[int]
) -> int:
    """Fill the rows in, and give the number of bytes that took. A row that has gone gets NULL."""
    names = {at: f"t.{database.quote(table.columns[at].name)}" for at in (*key_at, *omitted)}
    same_key = " and ".join(f"{names[at]} = {typed(table, at)}" for at in key_at)
    found = over_rows(
        database,
        [printed(names[at]) for at in omitted],
        {at: [row[at] for row in rows] for at in key_at},
        f"left join {database.sql_name(table)} t on {same_key}",
    )
    for row, values in zip(rows, found, strict=True):
        for at, value in zip(omitted, values, strict=True):
            row[at] = value if row[at] is Missing.UNCHANGED else row[at]
    return sum(len(value) for values in found for value in values if value)
