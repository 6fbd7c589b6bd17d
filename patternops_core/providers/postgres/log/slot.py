"""One replication slot and the publication of the same name, which the tasks of a pipeline share.

Readers only peek, so nothing is consumed before it is committed. A slot serves one session at a time, so they
take turns by an advisory lock. Each lock ends with its transaction, and a kill leaves none behind.
"""

import hashlib
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from typing import Any

import psycopg
import sqlalchemy as sa

from patternops_core.contracts.errors import TransientError
from patternops_core.providers.postgres.log.position import Position
from patternops_core.providers.postgres.log.requirements import (
    LoggedTable,
    look_at,
    new_publication,
    publishing,
)
from patternops_core.toolkit.database.database import Database
from patternops_core.toolkit.database.session import Cause, driver_error

PEEK = """
    pg_logical_slot_peek_binary_changes(
        cast(:slot as name), cast(:until as pg_lsn), cast(:most as integer),
        'proto_version', '1', 'publication_names', cast(:slot as text)
    )
"""
_STATE = """
    select active, wal_status = 'lost' as is_invalid, cast(confirmed_flush_lsn - '0/0' as int8) as confirmed,
        cast(coalesce(pg_current_wal_lsn() - restart_lsn, 0) as int8) as retained,
        to_jsonb(s) ->> 'invalidation_reason' as reason
    from pg_replication_slots s where slot_name = :slot and database = current_database()
"""
_WRITERS = """
    select virtualtransaction from pg_locks
    where locktype = 'relation' and mode = 'RowExclusiveLock' and granted
        and database = (select oid from pg_database where datname = current_database())
        and (relation = cast(:oid as oid)
            or relation in (select relid from pg_partition_tree(cast(:oid as oid))))
"""
_OWN_PUBLICATION = "select oid from pg_publication where pubname = :slot and pg_has_role(pubowner, 'usage')"
_OWN_MEMBER = f"select 1 from pg_publication_rel where prpubid = ({_OWN_PUBLICATION}) and prrelid = :oid"
_REASONS = {
    **dict.fromkeys([None, "wal_removed"], "which held more than `max_slot_wal_keep_size`"),
    "idle_timeout": "which was unused for longer than `idle_replication_slot_timeout`",
}
"""A server gives the reason from 17 on."""
_PATIENCE_SECONDS = 60
_LOCK_NOT_AVAILABLE = "55P03"


def lsn_text(lsn: int) -> str:
    return f"{lsn >> 32:X}/{lsn & 0xFFFFFFFF:X}"


class Slot:
    """All use is within the session's `exclusive`."""

    def __init__(self, database: Database, name: str) -> None:
        self._database, self.name = database, name

    def state(self) -> Any:
        return self._run(_STATE).first()

    def flushed(self) -> int:
        return int(self._run("select pg_current_wal_flush_lsn() - '0/0'").scalar_one())

    def gap_before(self, lsn: int) -> str | None:
        """Say why the changes from this point on cannot be read, if they cannot."""
        state, slot = self.state(), f"the replication slot `{self.name}`"
        if not state:
            return f"{slot} is gone, as after a failover"
        if state.is_invalid:
            return f"the server has given up {slot}, {_REASONS.get(state.reason, f'for `{state.reason}`')}"
        if state.confirmed is None or state.confirmed > lsn:
            return f"{slot} has moved on without this dataset, or was made anew"
        return "the server has been set back to an earlier state" if lsn > self.flushed() else None

    @cached_property
    def server_start(self) -> str:
        return str(self._run("select extract(epoch from pg_postmaster_start_time())").scalar_one())

    def may_have_lost(self, position: Position) -> bool:
        """Say whether the server may have been restored from before a position, and have written past it.

        That takes a restart. It is ruled out if the slot has left the table's previous position, which it
        could do only once this one was committed.
        """
        if position.server_start == self.server_start:
            return False
        state = self.state()
        return not (state and (state.confirmed > position.previous_lsn or state.confirmed == position.lsn))

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Have the slot alone, in a new transaction. The one before ends, and with it any hold."""
        self._begin()
        self._run("select pg_advisory_xact_lock(:lock)", lock=self._lock("turn"))
        # The session of a reader that was killed goes on until its query ends.
        self._wait(lambda: not ((state := self.state()) and state.active), "another session uses the slot")
        yield
        self._database.connection.commit()

    def prepare(self, table: LoggedTable) -> None:
        """Make sure that the table's changes are kept from now on."""
        self._wait(lambda: self._publish(table.name), f"a transaction is writing to `{table.name}`")
        with self.turn():
            if (state := self.state()) and not state.is_invalid:
                return
            if state:
                self._run("select pg_drop_replication_slot(:slot)")
            self._run(f"set local lock_timeout = '{_PATIENCE_SECONDS}s'")
            try:
                self._run("select pg_create_logical_replication_slot(:slot, 'pgoutput')")
            except sa.exc.OperationalError as error:
                if driver_error(error).sqlstate != _LOCK_NOT_AVAILABLE:
                    raise
                raise self._stuck(
                    "a slot is made only once the server's open transactions have ended"
                ) from None

    def start(self, table: LoggedTable, *, hold: bool) -> int:
        """Give a point before which the next snapshot sees every change of the table.

        With `hold`, the slot stays where it is until this session advances it or ends. A stage with no
        committed position needs that, since nothing else tells its siblings to wait for it.
        """
        self._begin()
        if hold:
            self._run("select pg_advisory_xact_lock_shared(:lock)", lock=self._lock("hold"))
        lsn = self.flushed()

        def writers() -> set[str]:
            return set(self._run(_WRITERS, oid=table.facts.oid).scalars())

        # A commit is logged before it is visible, and its locks last until it is.
        earlier = writers()
        self._wait(lambda: earlier.isdisjoint(writers()), f"a transaction is writing to `{table.name}`")
        return lsn

    def end_of_log(self, other_session: Callable[[], Database]) -> int:
        """Give a point before which lies every commit that is visible, once all of that is on disk."""
        lsn = int(self._run("select pg_current_wal_insert_lsn() - '0/0'").scalar_one())
        if self.flushed() < lsn:
            with closing(other_session()) as other, other.exclusive():
                other.connection.exec_driver_sql("select pg_current_xact_id()")
                other.connection.commit()  # This has the server flush all that lies before it.
            self._wait(lambda: self.flushed() >= lsn, "the server does not flush its log")
        return lsn

    def advance(self, positions: Callable[[], Collection[Position]]) -> None:
        with self.turn():
            # The positions are read under the lock, so a first load has either committed, or still holds it.
            if not self._run("select pg_try_advisory_xact_lock(:lock)", lock=self._lock("hold")).scalar():
                return
            state = self.state()
            if not state or state.is_invalid:
                return
            # One that is behind the slot already has nothing left to keep.
            waiting = [each for each in positions() if each.lsn >= state.confirmed]
            lsn = min((each.lsn for each in waiting), default=0)
            # To advance it would hide a restore from the tables that have not been read since.
            if lsn > state.confirmed and not any(map(self.may_have_lost, waiting)):
                self._run(
                    "select pg_replication_slot_advance(:slot, cast(:lsn as pg_lsn))", lsn=lsn_text(lsn)
                )

    def drop(self) -> None:
        """Remove the slot, and the publication unless another role has made it."""
        with self.turn():
            if self.state():
                self._run("select pg_drop_replication_slot(:slot)")
            if self._run(_OWN_PUBLICATION).first():
                self._database.connection.exec_driver_sql(
                    f"drop publication {self._database.quote(self.name)}"
                )

    def unpublish(self, name: str) -> None:
        with self.turn():
            table = look_at(self._database, self.name, name)
            if table and self._run(_OWN_MEMBER, oid=table.facts.oid).first():
                self._run(f"set local lock_timeout = '{_PATIENCE_SECONDS}s'")
                self._database.driver.execute(f"alter publication {self.name} drop table {table.sql_name}")

    def _publish(self, name: str) -> bool:
        """Add a table to the publication, and say whether it is there now."""
        try:
            with self.turn():
                table = look_at(self._database, self.name, name)
                if not table or table.facts.publication:
                    return True
                if not self._run("select 1 from pg_publication where pubname = :slot").first():
                    if self.state():  # What it has kept so far cannot be decoded any more.
                        self._run("select pg_drop_replication_slot(:slot)")
                    self._database.driver.execute(new_publication(self._database, self.name))
                self._database.driver.execute(publishing(self.name, table))
        except psycopg.errors.LockNotAvailable:
            self._database.connection.rollback()
            time.sleep(2)
            return False
        return True

    def _wait(self, is_done: Callable[[], bool], obstacle: str) -> None:
        end, pause = time.monotonic() + _PATIENCE_SECONDS, 0.005
        while not is_done():
            self._database.operation.check_deadline()
            if time.monotonic() > end:
                raise self._stuck(obstacle)
            time.sleep(pause := min(pause * 1.5, 0.2))

    def _stuck(self, obstacle: str) -> Exception:
        cause = f"{obstacle}, and {_PATIENCE_SECONDS} s have passed; look for it in `pg_stat_activity`"
        return self._database.failure(Cause(cause, TransientError))

    def _begin(self) -> None:
        self._database.connection.rollback()
        self._database.begin_writing()

    def _lock(self, purpose: str) -> int:
        return int.from_bytes(hashlib.sha256(f"{purpose} {self.name}".encode()).digest()[:8], signed=True)

    def _run(self, statement: str, **values: object) -> sa.CursorResult[Any]:
        return self._database.connection.execute(sa.text(statement), {"slot": self.name, **values})
