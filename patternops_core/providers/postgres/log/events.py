"""Reads one table's changes between two snapshots, as rows in the order of the table's present columns."""

import secrets
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat

import sqlalchemy as sa

from patternops_core.contracts.change_log import LostPositionError
from patternops_core.providers.postgres.log import pgoutput
from patternops_core.providers.postgres.log.pgoutput import Layout, Missing, Values
from patternops_core.providers.postgres.log.position import Position, Snapshot
from patternops_core.providers.postgres.log.requirements import LoggedTable
from patternops_core.providers.postgres.log.slot import PEEK, Slot, lsn_text
from patternops_core.toolkit.database.database import Database, next_batch_rows
from patternops_core.toolkit.database.session import driver_error

_OWN_MESSAGES = f"""
    select data from {PEEK}
    where get_byte(data, 0) in ({pgoutput.BEGIN}, {pgoutput.TRUNCATE})
        or substring(data from 2 for 4) = :oid and substring(data for 1) in ('R', 'I', 'U', 'D')
"""
_FIRST_MESSAGES, _MOST_MESSAGES = 16, 50_000
_NO_PUBLICATION = "42704"


@dataclass(slots=True)
class Event:
    number: int
    microseconds: int
    """Its commit's time, moved on where needed so that each commit has a later one than the last."""
    values: Values
    deletes: bool = False
    has_moved: bool = False
    """Whether it had another key before."""


class Events:
    """The messages stay in a cursor on the server, so no unmasked value lies in a file here."""

    def __init__(
        self,
        database: Database,
        since: Position,
        snapshot: Snapshot,
        table: LoggedTable,
        key: Sequence[str],
        *,
        every_version: bool,
    ) -> None:
        """`database` is in the transaction of `snapshot`."""
        self._database, self._since, self._snapshot, self._key = database, since, snapshot, key
        self._cursor = f"patternops_{secrets.token_hex(6)}"
        shape = table.shape
        columns, before = sorted(shape.columns.items()), since.shape.columns
        self._names = [name for _, (name, _) in columns]
        same_table = shape.oid == since.shape.oid
        self._former = {name: before[at][0] for at, (name, _) in columns if same_table and at in before}
        # Until a column is dropped, its place tells it in the log, whatever it was called at the time.
        has_places = same_table and shape.unlogged == since.shape.unlogged
        self._by_place = [name for at, (name, _) in columns if has_places and at not in shape.unlogged]
        # A column that a change lacks is looked up, unless it is computed, or was added after this version.
        known = {name for name, _ in before.values()} | self._former.keys()
        self._absent: Values = [
            Missing.UNCHANGED
            if name not in table.generated and (name in known or not every_version)
            else None
            for name in self._names
        ]
        self.key_at = [self._names.index(name) for name in key]
        self.lsn, self.microseconds = since.lsn, since.microseconds
        self.truncations: dict[int, int] = {}
        """The number of each commit's last TRUNCATE, by its time."""
        self.is_read = False

    def decode(self, slot: Slot, until: int) -> None:
        """Have the server decode the log. It does all of that for the first row, and then frees the slot."""
        self.lsn, oid = until, self._since.shape.oid.to_bytes(4)
        values = {"slot": slot.name, "until": lsn_text(until), "most": None, "oid": oid}
        with self._database.exclusive():
            try:
                declare = sa.text(f"declare {self._cursor} scroll cursor for {_OWN_MESSAGES}")
                self._database.connection.execute(declare, values)
                self._database.connection.exec_driver_sql(f"move 1 in {self._cursor}")
            except sa.exc.ProgrammingError as error:
                if driver_error(error).sqlstate != _NO_PUBLICATION:
                    raise
                raise LostPositionError(f"the publication `{slot.name}` was dropped") from None

    def batches(self) -> Iterator[list[Event]]:
        """Yield the events in the order of their commits. It may be called again."""
        number, time, is_wanted, is_timed = 0, self._since.microseconds, False, False
        arrange: Callable[[Values], Values] = list
        for messages in self._messages():
            events: list[Event] = []
            for message in messages:
                kind = message[0]
                if kind == pgoutput.BEGIN:
                    commit, is_timed = pgoutput.commit_of(message), False
                    is_wanted = not self._since.covers(commit)
                elif kind == pgoutput.RELATION:
                    layout = self._renamed(pgoutput.layout_of(message))
                    arrange, has_key = self._arranger(layout), self._has_key(layout)
                elif is_wanted and (kind != pgoutput.TRUNCATE or self._is_truncated(message)):
                    if not self._snapshot.sees(commit.xid):  # The next run takes it.
                        self.lsn, is_wanted = min(self.lsn, commit.lsn), False
                        continue
                    if not is_timed:
                        time, is_timed = max(time + 1, commit.microseconds), True
                    number += 2
                    if kind == pgoutput.TRUNCATE:
                        self.truncations[time] = number
                    elif has_key:
                        self._add(events, message, arrange, number, time)
                    else:
                        raise LostPositionError("the table's key or replica identity was another for a while")
            yield events
        self.microseconds, self.is_read = time, True

    def _add(
        self, events: list[Event], message: bytes, arrange: Callable[[Values], Values], number: int, time: int
    ) -> None:
        """An update of a key is the deletion of the old key, and then a new row."""
        old, new = pgoutput.rows_of(message)
        new = new and arrange(new)
        if old is None:
            events.append(Event(number, time, new or []))
            return
        old, key = arrange(old), self.key_at
        if new and Missing.UNCHANGED in new:
            # The old row has NULL in all but the identity's columns, and a long value is never NULL.
            new = [was or now if now is Missing.UNCHANGED else now for was, now in zip(old, new, strict=True)]
        if not new or any(old[at] != new[at] for at in key):
            only_key = [each if at in key else None for at, each in enumerate(old)]
            events.append(Event(number - 1, time, only_key, deletes=True))
            if new:
                events.append(Event(number, time, new, has_moved=True))
        else:
            events.append(Event(number, time, new))

    def _renamed(self, layout: Layout) -> Layout:
        if len(self._by_place) < len(layout.names):
            return layout
        names = dict(zip(layout.names, self._by_place, strict=False))
        return Layout(list(names.values()), frozenset(names[each] for each in layout.identity))

    def _logged_name(self, name: str, layout: Layout) -> str:
        return name if name in layout.names else self._former.get(name, name)

    def _has_key(self, layout: Layout) -> bool:
        return all(self._logged_name(name, layout) in layout.identity for name in self._key)

    def _arranger(self, layout: Layout) -> Callable[[Values], Values]:
        if layout.names == self._names:
            return lambda values: values
        places = {name: at for at, name in enumerate(layout.names)}
        order = [
            places.get(self._logged_name(name, layout), len(places) + at)
            for at, name in enumerate(self._names)
        ]
        return lambda values: list(map((values + self._absent).__getitem__, order))

    def _is_truncated(self, message: bytes) -> bool:
        return self._since.shape.oid in pgoutput.truncated_tables(message)

    def _messages(self) -> Iterator[list[bytes]]:
        done, count = 0, _FIRST_MESSAGES
        while True:
            with self._database.exclusive(), self._database.driver.cursor(binary=True) as cursor:
                if not done:
                    cursor.execute(f"move absolute 0 in {self._cursor}")
                result = cursor.execute(f"fetch {count} from {self._cursor}").pgresult
                messages: list[bytes] = list(map(result.get_value, range(result.ntuples), repeat(0)))
            if not messages:
                return
            yield messages
            done, count = done + count, next_batch_rows(count, sum(map(len, messages)), _MOST_MESSAGES)
