"""Each agent's positions in its feeds, and the lease of the one process that may move them."""

import secrets
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection

from patternops_core.contracts.agents import AgentMessage, Position
from patternops_core.contracts.data import Data
from patternops_core.contracts.errors import TransientError
from patternops_core.echo import journal
from patternops_core.echo.database import Database, wiping
from patternops_core.echo.feeds import add_findings
from patternops_core.echo.tables import findings, readers


class ReaderState(Data):
    name: str
    lease_until: datetime | None = None
    positions: dict[str, Position] = {}
    """By feed."""
    handled: int = 0
    handled_at: datetime | None = None
    error: str | None = None

    @property
    def is_running(self) -> bool:
        return self.lease_until is not None and self.lease_until > datetime.now(UTC)


class LeaseLostError(TransientError):
    pass


class Bookmark:
    def __init__(self, database: Database, name: str) -> None:
        self._database, self._name = database, name
        self._holder = secrets.token_hex(8)
        self.positions: dict[str, Position] = {}

    def claim(self) -> bool:
        """Take the lease. Return False while another process has it."""
        with self._database.transaction(f"reader {self._name}") as connection:
            own = readers.select().filter_by(name=self._name).with_for_update()
            row = connection.execute(own).mappings().one_or_none()
            if row is None:
                connection.execute(readers.insert(), {"name": self._name, "positions": {}, "handled": 0})
            state = ReaderState.model_validate(dict(row or {"name": self._name}))
            if row and state.is_running and row["holder"] != self._holder:
                return False
            connection.execute(
                readers.update().filter_by(name=self._name), {"holder": self._holder, "lease_until": _lease()}
            )
        self.positions = state.positions
        return True

    def renew(self) -> None:
        with self._database.transaction() as connection:
            self._update(connection, lease_until=_lease())

    def advance(self, feed: str, position: Position, replies: Sequence[AgentMessage] | None = None) -> None:
        """Store a position and its replies together. `replies` is None if nothing was handled."""
        positions = {**self.positions, feed: position}
        handled = {"handled": readers.c.handled + 1, "handled_at": datetime.now(UTC)}
        with wiping(self._database, findings) if replies else self._database.transaction() as connection:
            self._update(connection, positions=positions, **({} if replies is None else handled))
            add_findings(connection, replies or ())
        self.positions = positions

    def note_error(self, error: str | None) -> None:
        with self._database.transaction() as connection:
            self._update(connection, error=error and error.replace("\0", ""))

    def release(self) -> None:
        with self._database.transaction() as connection:
            self._update(connection, holder=None, lease_until=None)

    def _update(self, connection: Connection, **values: Any) -> None:
        own = readers.update().filter_by(name=self._name, holder=self._holder)
        if not connection.execute(own.values(values)).rowcount:
            raise LeaseLostError("another process has taken it over")


def reader_states(database: Database) -> dict[str, ReaderState]:
    with database.transaction() as connection:
        rows = connection.execute(readers.select()).mappings()
        return {row["name"]: ReaderState.model_validate(dict(row)) for row in rows}


def _lease() -> datetime:
    return datetime.now(UTC) + journal.LEASE
