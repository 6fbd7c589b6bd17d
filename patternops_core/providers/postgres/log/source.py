"""Joins a table's snapshot to its log, with no gap and no overlap."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import sqlalchemy as sa

from patternops_core.contracts.change_log import (
    SLOT_PREFIX,
    Advance,
    Changes,
    LogRequest,
    LostPositionError,
    SlotState,
)
from patternops_core.contracts.errors import TransientError
from patternops_core.providers.postgres.log.events import Events
from patternops_core.providers.postgres.log.long_values import Replacements
from patternops_core.providers.postgres.log.part import ChangedRows, time_at
from patternops_core.providers.postgres.log.position import Position, Shape, Snapshot
from patternops_core.providers.postgres.log.requirements import LoggedTable, look_at, problems
from patternops_core.providers.postgres.log.slot import PEEK, Slot
from patternops_core.toolkit.database.connection import TableConnection
from patternops_core.toolkit.database.database import Database
from patternops_core.toolkit.database.session import Cause, Operation
from patternops_core.toolkit.database.source import TableRows

_SEEN = """
    select cast(pg_current_snapshot() as text), cast(extract(epoch from clock_timestamp()) * 1000000 as int8)
"""
_LAST_COMMITS = f"""
    with log as (select lsn, cast(xid as text), substring(data for 5) as head from {PEEK})
    select substring(change.head from 2), cast(max(commit.lsn - '0/0') as int8), (select count(*) from log)
    from log change join log commit on commit.xid = change.xid and get_byte(commit.head, 0) = ascii('C')
    where substring(change.head for 1) in ('I', 'U', 'D') group by 1
"""
_SLOTS = "select slot_name from pg_replication_slots where database = current_database() order by 1"
_MOST_MESSAGES = 10_000
_IDLE_BYTES = 64 << 20
"""With so much log behind it, a table that has not changed is due for a run, which lets the log go."""
_LAST_EVENT = 1 << 62
_ALTERED = Cause("the table was altered just now", TransientError)


@dataclass(frozen=True)
class _Read:
    """The transaction in which a table is read."""

    rows: TableRows
    table: LoggedTable
    snapshot: Snapshot
    microseconds: int
    server_start: str
    events: Events | None = None
    """The changes that lead up to it, if they are wanted."""
    start: int | None = None
    """Set if the table is read whole: where its log goes on."""


class LoggedConnection(TableConnection):
    def changes(self, request: LogRequest) -> Changes:
        name, reading = request.reading.acquire.object, request.reading
        control = self._open(Operation(f"read the log of `{name}`", check_deadline=reading.check_deadline))
        reading.on_close(control.close)
        slot = Slot(control, request.slot)
        since = Position.model_validate_json(request.position) if request.position else None
        with control.exclusive():
            table = _checked(control, slot, name, request)
            try:
                read = self._go_on(request, slot, table, since) if since else None
                held = since.lsn if since else None
            except LostPositionError:
                if not request.may_skip:
                    raise
                read, held = None, None
            read = read or self._whole(request, slot, table)

        def advance(positions: Callable[[], Collection[str]]) -> None:
            with control.exclusive():
                slot.advance(lambda: [Position.model_validate_json(each) for each in positions()])

        return _as_changes(read, since, held, advance, every_version=request.every_version)

    def _whole(self, request: LogRequest, slot: Slot, table: LoggedTable) -> _Read:
        slot.prepare(table)
        start = slot.start(table, hold=True)
        return replace(self._snapshot(request, slot, table), start=start)

    def _go_on(self, request: LogRequest, slot: Slot, table: LoggedTable, since: Position) -> _Read | None:
        """Read the changes since a position. None if a snapshot is needed, and makes them of no use."""
        if gap := slot.gap_before(since.lsn) or _unlogged(request, since.shape, table.shape):
            raise LostPositionError(gap)
        start = None
        has_returned = any(map(request.is_stored, table.shape.added_since(since.shape)))
        follows = table.shape.follows_from(since.shape) and not slot.may_have_lost(since)
        if request.needs_snapshot or has_returned or not follows:
            if not request.every_version:
                return None
            slot.prepare(table)
            start = slot.start(table, hold=False)
        # The turn comes first, since the snapshot's lock would hold up an ALTER TABLE while this waits.
        with slot.turn():
            if gap := slot.gap_before(since.lsn):
                raise LostPositionError(gap)
            read = self._snapshot(request, slot, table)
            database = read.rows.database
            if not start and read.table.shape != table.shape:
                raise database.failure(_ALTERED)
            key = request.key([name for name, _ in read.rows.columns])
            events = Events(
                database, since, read.snapshot, read.table, key, every_version=request.every_version
            )
            events.decode(slot, slot.end_of_log(lambda: self._open(database.operation)))
        return replace(read, events=events, start=start)

    def _snapshot(self, request: LogRequest, slot: Slot, table: LoggedTable) -> _Read:
        rows = self.table_rows(request.reading)
        with rows.database.exclusive():
            seen: Any = rows.database.connection.exec_driver_sql(_SEEN).one()
            found = look_at(rows.database, slot.name, rows.name)
        if not (found and found.shape.publication and found.shape.oid == table.shape.oid):
            raise rows.database.failure(_ALTERED)
        return _Read(rows, found, Snapshot.parse(seen[0]), seen[1], slot.server_start)

    def unread(self, slot: str, positions: Sequence[tuple[str, str]]) -> str | None:
        tables = [(name, Position.model_validate_json(text)) for name, text in positions]
        oldest = min(position.lsn for _, position in tables)
        with self._looking("look at the log") as database:
            own = Slot(database, slot)
            # A run is also due where it would take a snapshot, or fail and say why.
            altered = [
                name
                for name, position in tables
                if not ((table := look_at(database, slot, name)) and table.shape == position.shape)
            ]
            with own.turn():
                if altered or own.gap_before(oldest) or any(own.may_have_lost(each) for _, each in tables):
                    return f"{oldest} {altered}"
                behind = own.flushed() - oldest
                values = {"slot": slot, "until": None, "most": _MOST_MESSAGES}
                found: Any = (
                    database.connection.execute(sa.text(_LAST_COMMITS), values).all() if behind else []
                )
        last = {int.from_bytes(oid): lsn for oid, lsn, _ in found}
        due: list[Any] = [
            (each.lsn, lsn) for _, each in tables if (lsn := last.get(each.shape.oid, 0)) > each.lsn
        ]
        if behind >= _IDLE_BYTES or any(count >= _MOST_MESSAGES for *_, count in found):
            due.append((oldest, behind // _IDLE_BYTES))
        return str(due) if due else None

    def inspect(self, slot: str, tables: Sequence[tuple[str, str | None]]) -> SlotState:
        with self._looking("look at the log") as database:
            own = Slot(database, slot)
            found = list(problems(database, slot, [name for name, _ in tables], None)) if tables else []
            for name, text in tables if not found else ():
                if gap := text and own.gap_before(Position.model_validate_json(text).lsn):
                    found.append(
                        f"changes of `{name}` would be missed, since {gap}; run it once with `--yes`"
                    )
            state = own.state()
            return SlotState(state.retained if state else None, found)

    def slots(self) -> list[str]:
        with self._looking("list the replication slots") as database:
            names: Sequence[str] = database.connection.exec_driver_sql(_SLOTS).scalars().all()
        return [each for each in names if each.startswith(SLOT_PREFIX)]

    def drop_slot(self, slot: str) -> None:
        with self._looking(f"drop the replication slot `{slot}`") as database:
            Slot(database, slot).drop()

    def leave_out(self, slot: str, table: str) -> None:
        with self._looking(f"take `{table}` out of the publication `{slot}`") as database:
            Slot(database, slot).unpublish(table)

    @contextmanager
    def _looking(self, doing: str) -> Iterator[Database]:
        with closing(self._open(Operation(doing))) as database, database.exclusive():
            yield database


def _as_changes(
    read: _Read, since: Position | None, held: int | None, advance: Advance, *, every_version: bool
) -> Changes:
    """`held` is where the last position has kept the slot, if it has."""
    events, shape, replacements = read.events, read.table.shape, None
    if since and events and every_version:
        replacements = Replacements(chain.from_iterable(events.batches()), events.key_at)
        # A rewrite or a detached partition takes values away, and the log does not say when.
        is_another = (shape.oid, shape.storage) != (since.shape.oid, since.shape.storage)
        replacements.emptied = _LAST_EVENT if is_another else max(events.truncations.values(), default=0)
    before = events.microseconds if events else since.microseconds if since else 0
    snapshot_at = max(read.microseconds, before + 1) if read.start else None
    part = ChangedRows(read.rows, read.table.generated, events, replacements, snapshot_at)

    def position() -> str:
        if read.start and snapshot_at:
            lsn, time = read.start, snapshot_at
        else:
            assert events
            assert events.is_read
            lsn, time = events.lsn, events.microseconds
        return Position(
            lsn=lsn,
            snapshot=read.snapshot,
            microseconds=time,
            shape=shape,
            server_start=read.server_start,
            previous_lsn=held or lsn,
        ).model_dump_json()

    return Changes(
        part=part,
        table=read.rows,
        position=position,
        advance=advance,
        renamed=shape.renamed_since(since.shape) if since else {},
        snapshot_at=time_at(snapshot_at) if snapshot_at else None,
        truncated_at=list(map(time_at, events.truncations)) if events else (),
        omitted=part.omitted,
    )


def _checked(control: Database, slot: Slot, name: str, request: LogRequest) -> LoggedTable:
    described = control.describe(control.locate(name))
    key = request.key([each.name for each in described.columns]) if described else None
    if found := list(problems(control, slot.name, [name], key)):
        more = " `patternops doctor` lists all that is missing." if found[1:] or "publish" in found[0] else ""
        raise control.failure(Cause(found[0] + more))
    table = look_at(control, slot.name, name)
    if not table:
        raise control.failure(_ALTERED)
    return table


def _unlogged(request: LogRequest, before: Shape, now: Shape) -> str | None:
    """A new snapshot gives a `merge` all that it needs, but not a history."""
    if request.every_version and before.oid == now.oid and before.publication != now.publication:
        return f"the publication `{request.slot}` was altered, or the table has been out of it"
    return None
