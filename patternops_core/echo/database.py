"""The connection to the state database."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, NullPool, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError, OperationalError

from patternops_core.contracts.errors import TerminalError, TransientError
from patternops_core.echo.migrations import migrate

_LOCK_WAIT_SECONDS = 120


def state_file(url: str | None, root: Path, home: Path) -> Path:
    if url is None:
        return home / "state.db"
    try:
        parsed = make_url(url)
    except (ArgumentError, ValueError):
        raise TerminalError("`state.url` is not a database URL; write it like sqlite:///state.db") from None
    if parsed.get_backend_name() != "sqlite" or parsed.database in (None, "", ":memory:") or parsed.query:
        raise TerminalError(
            "this release keeps state in a SQLite file only; write `state.url` like sqlite:///state.db"
        )
    return root / str(parsed.database)


class Database:
    def __init__(self, file: Path) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        self._engine = create_engine(
            URL.create("sqlite", database=str(file)),
            connect_args={"timeout": _LOCK_WAIT_SECONDS},
            poolclass=NullPool,  # Nothing stays open across an orchestrator's fork.
            hide_parameters=True,
        )
        event.listen(self._engine, "connect", _leave_transactions_to_us)
        event.listen(self._engine, "begin", _take_the_write_lock)
        with self.transaction() as connection:
            migrate(connection)

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        try:
            with self._engine.begin() as connection:
                yield connection
        except OperationalError as error:
            raise TransientError(f"the state database cannot be used: {error.orig}") from None
        except DBAPIError as error:
            raise TerminalError(
                f"the state database is damaged ({error.orig}); restore it, or move it away"
            ) from None


def _leave_transactions_to_us(connection: Any, _record: Any) -> None:
    connection.isolation_level = None


def _take_the_write_lock(connection: Connection) -> None:
    # A transaction that reads and then writes would fail at once on meeting a writer; this one waits.
    # The journal stays SQLite's default, since WAL does not work on a disk shared between machines.
    connection.exec_driver_sql("BEGIN IMMEDIATE")
