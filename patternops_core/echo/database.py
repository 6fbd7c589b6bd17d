"""Opens and migrates the state database: a SQLite file, or PostgreSQL when machines share it."""

import hashlib
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from sqlalchemy import (
    URL,
    Connection,
    Engine,
    NullPool,
    Table,
    create_engine,
    event,
    func,
    inspect,
    make_url,
    select,
)
from sqlalchemy.exc import ArgumentError, DBAPIError, OperationalError

from patternops_core.contracts import database_urls
from patternops_core.contracts.database_urls import driver_url
from patternops_core.contracts.errors import StageError, TerminalError, TransientError
from patternops_core.echo.tables import format_version, metadata

Migration = Callable[[Connection], None]

MIGRATIONS: Sequence[Migration] = ()
"""Entry n takes format n + 1 to n + 2. A released entry is never changed."""


def migrate(connection: Connection, migrations: Sequence[Migration] = MIGRATIONS) -> None:
    """Create or upgrade the tables. The caller holds the write lock, so it happens once and whole."""
    current = len(migrations) + 1
    if not inspect(connection).has_table(format_version.name):
        metadata.create_all(connection)
        connection.execute(format_version.insert().values(version=current))
        return
    stored: int = connection.execute(format_version.select()).scalar_one()
    if stored > current:
        raise TerminalError(
            f"the state database has format {stored}, newer than {current}; upgrade PatternOps"
        )
    for version in range(stored, current):
        migrations[version - 1](connection)
        connection.execute(format_version.update().values(version=version + 1))


_LOCK_WAIT_SECONDS = 120
_URL_FORMS = "write it like sqlite:///state.db or postgresql://user:password@host/database"
_REFUSALS = ("authentication failed", "does not exist", "no pg_hba.conf entry")


def state_url(text: str | None, root: Path, home: Path) -> URL:
    if text is None:
        return URL.create("sqlite", database=str(home / "state.db"))
    try:
        url = make_url(driver_url(text))
    except (ArgumentError, ValueError):
        raise TerminalError(f"`state.url` is not a database URL; {_URL_FORMS}") from None
    if url.get_backend_name() in ("postgres", "postgresql"):
        return database_urls.verified_url(url.set(drivername="postgresql+psycopg"))
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:") or url.query:
        raise TerminalError(f"state is kept in a SQLite file or in PostgreSQL; {_URL_FORMS}")
    return URL.create("sqlite", database=str(root / str(url.database)))


def file_of(url: URL) -> Path | None:
    return Path(str(url.database)) if url.drivername == "sqlite" else None


class Database:
    def __init__(self, url: URL, *, migrates: bool = True) -> None:
        self._file = file_of(url)
        self._engine = _sqlite(self._file, url) if self._file else _postgres(url)
        # SQLite makes a waiting writer sleep for longer than a transaction takes, so threads queue here.
        self._turn = threading.RLock() if self._file else nullcontext()
        self._keepers = 0
        self._kept: Connection | None = None
        if migrates:
            with self.transaction("format") as connection:
                migrate(connection)

    @contextmanager
    def transaction(self, subject: str | None = None) -> Iterator[Connection]:
        """Open a transaction. Those on one subject take turns, and in SQLite all do."""
        try:
            with self._turn, self._connection() as connection, connection.begin():
                if subject:
                    wait_for_turn(connection, subject)
                yield connection
        except DBAPIError as error:
            raise self._classified(error) from None

    @contextmanager
    def kept_open(self) -> Iterator[None]:
        """Let the block's transactions share a connection to SQLite, since each new one parses the schema."""
        if not self._file:
            yield
            return
        with self._turn:
            self._keepers += 1
        try:
            yield
        finally:
            with self._turn:
                self._keepers -= 1
                if self._kept and not self._keepers:
                    self._kept.close()
                    self._kept = None

    @contextmanager
    def _connection(self) -> Iterator[Connection]:
        """One that has met an error is not kept."""
        with ExitStack() as closers:
            connection, self._kept = closers.enter_context(self._kept or self._engine.connect()), None
            yield connection
            if self._keepers:
                closers.pop_all()
                self._kept = connection

    def _classified(self, error: DBAPIError) -> StageError:
        cause = next(iter(str(error.orig).splitlines()), "no reason was given")
        if not self._file and (about_tls := database_urls.tls_refusal(cause)):
            return TerminalError(
                f"the state database cannot be used: {about_tls.replace('`url`', '`state.url`')}"
            )
        if isinstance(error, OperationalError) and not any(sign in cause for sign in _REFUSALS):
            return TransientError(f"the state database cannot be used: {cause}")
        if self._file:
            return TerminalError(f"the state database is damaged ({cause}); restore it, or move it away")
        return TerminalError(
            f"the state database cannot be used: {cause}; fix `state.url`, or its user's rights"
        )


def wait_for_turn(connection: Connection, subject: str) -> None:
    """Lock a subject until the transaction ends."""
    if connection.dialect.name == "postgresql":
        digest = hashlib.sha256(f"patternops {subject}".encode()).digest()
        connection.execute(select(func.pg_advisory_xact_lock(int.from_bytes(digest[:8], signed=True))))


def _postgres(url: URL) -> Engine:
    if find_spec("psycopg") is None:
        raise TerminalError("state in PostgreSQL needs `psycopg`; run: pip install 'patternops[postgres]'")
    timeout = {} if "connect_timeout" in url.query else {"connect_timeout": 15}
    # Each statement must see what was committed before its lock was granted.
    return create_engine(
        url, connect_args=timeout, isolation_level="READ COMMITTED", poolclass=NullPool, hide_parameters=True
    )


def _sqlite(file: Path, url: URL) -> Engine:
    file.parent.mkdir(parents=True, exist_ok=True)
    engine = create_engine(
        url,
        connect_args={"timeout": _LOCK_WAIT_SECONDS, "check_same_thread": False},
        poolclass=NullPool,  # Nothing stays open across an orchestrator's fork.
        hide_parameters=True,
    )
    event.listen(engine, "connect", _leave_transactions_to_us)
    event.listen(engine, "begin", _take_the_write_lock)
    return engine


def _leave_transactions_to_us(connection: Any, _record: Any) -> None:
    connection.isolation_level = None


def _take_the_write_lock(connection: Connection) -> None:
    # A transaction that reads and then writes would fail at once on meeting a writer; this one waits.
    # The journal stays SQLite's default, since WAL does not work on a disk shared between machines.
    connection.exec_driver_sql("BEGIN IMMEDIATE")


@contextmanager
def wiping(database: Database, table: Table) -> Iterator[Connection]:
    """Open a transaction that overwrites what it deletes.

    Every write to a table of row values needs one, since no later write can find what an earlier one left in
    a free page.
    """
    with database.transaction(table.name) as connection:
        if connection.dialect.name == "sqlite":
            connection.exec_driver_sql("PRAGMA secure_delete = ON")
        yield connection


def wipe(database: Database, table: Table, datasets: Collection[str]) -> int:
    """Remove these datasets' rows, and return their number."""
    with wiping(database, table) as connection:
        removed = connection.execute(table.delete().where(table.c.dataset.in_(list(datasets)))).rowcount
        if connection.dialect.name == "postgresql":
            # Deleted rows stay in a table's file, and truncating starts a new one.
            others = [dict(row) for row in connection.execute(table.select()).mappings()]
            connection.exec_driver_sql(f"truncate {table.name}")
            if others:
                connection.execute(table.insert(), others)
    return removed
