"""SQLite: one file, one writer at a time, and any value in any column."""

import sqlite3
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import pyarrow as pa
import sqlalchemy as sa
from sqlalchemy.types import TypeEngine

from patternops_core.contracts.errors import TerminalError, TransientError, classify_os_error
from patternops_core.contracts.provider import Site
from patternops_core.definition.types import Value
from patternops_core.providers.sql import sqlite_types
from patternops_core.providers.tables.connection import TableConnection
from patternops_core.providers.tables.database import ROWS_AT_ONCE, Database
from patternops_core.providers.tables.model import NUMBER, Expression, Table, TableColumn, TableName
from patternops_core.providers.tables.session import Cause, Errand, driver_error, make_engine

_LOCK_SECONDS = 60
_BUSY_SECONDS = 0.1
"""SQLite's own wait for a lock cannot be interrupted, so it is kept short and repeated."""
_CAUSES = {
    "BUSY": Cause("another process has kept the database locked", TransientError),
    "FULL": Cause("the disk is full", TransientError),
    "IOERR": Cause("the disk failed to read or write", TransientError),
    "CANTOPEN": Cause("the file cannot be opened; check its path and its permissions"),
    "READONLY": Cause("permission denied; make the file and its folder writable"),
    "NOTADB": Cause("the file is not a SQLite database; mend `url`"),
    "CORRUPT": Cause("the file is damaged; restore it from a backup"),
    "MISMATCH": Cause("a value does not fit the table's primary key; catch such rows with a check"),
    "TOOBIG": Cause("a value is too large for SQLite"),
    "ERROR": Cause(
        "SQLite refused the query; check that it is a table, and that its views and triggers work"
    ),
}
_NAMING_ONLY = ("UNIQUE", "PRIMARYKEY", "NOTNULL", "CHECK", "FOREIGNKEY")
"""The constraints whose messages hold names and no values. A trigger's may hold anything."""


class SQLiteConnection(TableConnection):
    def __init__(self, url: sa.URL, site: Site) -> None:
        super().__init__(self._open_file)
        name = (url.database or "").removeprefix("file:" if "uri" in url.query else "")
        if name in ("", ":memory:") or url.query.get("mode") == "memory":
            raise TerminalError(
                "tasks share no memory, so `url` must name a file, like sqlite:///data/shop.db"
            )
        self._path = site.folder(name)
        self._parameters = dict(url.query)

    def check(self) -> str:
        return (
            f"{self._path}, {super().check()}" if self._path.exists() else f"{self._path} does not exist yet"
        )

    def _open_file(self, errand: Errand) -> Database:
        if errand.writes:
            try:
                self._path.parent.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise classify_os_error(error, f"create the folder {self._path.parent}") from None
        elif not self._path.exists():
            raise TerminalError(
                f"cannot {errand.doing}: {self._path} does not exist; create it, or mend `url`"
            )
        # Not `ro` for a source, which could then not undo what a killed writer left behind.
        parameters = {"mode": "rwc" if errand.writes else "rw"} | self._parameters
        return SQLite(make_engine("sqlite://", creator=partial(_dial, self._path, parameters)), errand)


def _dial(path: Path, parameters: dict[str, Any]) -> sqlite3.Connection:
    uri = f"{path.as_uri()}?{urlencode(parameters)}"
    connection = sqlite3.connect(uri, _BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True)
    # Text that is not UTF-8 must spoil its row, not the query.
    connection.text_factory = lambda raw: raw.decode("utf-8", "surrogateescape")
    return connection


class SQLite(Database):
    def locate(self, table: str) -> TableName:
        """There are no schemas, so `schema.table` is one name, and a pipeline needs no change to use it."""
        name = table.removeprefix("main.")
        query = "select name from sqlite_master where name = ? collate nocase"
        return TableName(None, self.connection.exec_driver_sql(query, (name,)).scalar() or name)

    def describe(self, name: TableName) -> Table | None:
        query = "select name, type from pragma_table_xinfo(?) where hidden <> 1"
        rows: Sequence[Any] = self.connection.exec_driver_sql(query, (name.name,)).all()
        return Table(name, [sqlite_types.column(*row) for row in rows]) if rows else None

    def open_snapshot(self, table: str) -> Table | None:
        self._patiently("pragma query_only = on", "begin", "select count(*) from sqlite_master")
        found = self.describe(self.locate(table))
        return found and Table(found.name, self._as_they_are(found))

    def readable(self, value: Expression, column: TableColumn) -> Expression:
        return value

    def bindable(self, value: Value) -> object:
        if isinstance(value, Decimal):
            return sqlite_types.number(value)
        (stored,) = sqlite_types.storable(pa.array([value])) or [None]
        return stored

    def begin_writing(self) -> None:
        self._patiently("begin immediate")

    def lock(self, name: TableName) -> None:
        """A writer has had the whole file to itself since it began."""

    def send_commit(self) -> None:
        try:
            self._patiently("commit")
        except sqlite3.OperationalError as error:
            if _code(error) == "BUSY":  # Readers were in the way, so nothing was written.
                raise self.failure(self.explain(error)) from None
            raise

    def column_type(self, type_: str, *, indexed: bool = False) -> TypeEngine[Any]:
        return sqlite_types.Declared(type_)

    def load(self, table: Table, columns: Sequence[TableColumn], batches: Iterable[pa.RecordBatch]) -> None:
        names = ", ".join(
            self.connection.dialect.identifier_preparer.quote_identifier(each.name) for each in columns
        )
        insert = f"insert into {self.spelt(table)} ({names}) values ({', '.join('?' * len(columns))})"
        for batch in batches:
            for start in range(0, len(batch), ROWS_AT_ONCE):
                values = map(self._storable, columns, batch.slice(start, ROWS_AT_ONCE).columns)
                self.driver.executemany(insert, zip(*values, strict=True))

    def exact(self, value: Expression, column: TableColumn) -> Expression | None:
        return value.collate("binary")

    def summary(self) -> str:
        self._patiently("select count(*) from sqlite_master")
        return f"SQLite {sqlite3.sqlite_version}"

    def explain_refusal(self, error: Exception) -> Cause:
        return self.explain(error)

    def explain(self, error: Exception) -> Cause:
        original = driver_error(error)
        if _code(error) == "CONSTRAINT":
            safe = original.sqlite_errorname.endswith(_NAMING_ONLY)
            fault = str(original) if safe else f"a row was refused ({original.sqlite_errorname})"
            return Cause(f"{fault}; catch such rows with a check, or change the table")
        return _CAUSES.get(_code(error)) or super().explain(error)

    def _as_they_are(self, table: Table) -> list[TableColumn]:
        """One scan finds the columns that keep to a type. The others go on as text, for the gate to judge."""
        promises = {each.name: sqlite_types.promises(each, table[each]) for each in table.columns}
        tests = {
            (name, kind): sa.func.min(test).filter(table.clause.c[name].is_not(None))
            for name, kinds in promises.items()
            for kind, test in kinds.items()
        }
        verdicts = self.connection.execute(sa.select(*tests.values())).one() if tests else ()
        kept = dict(zip(tests, verdicts, strict=True))
        columns = []
        for each in table.columns:
            shown = {kind: kept[each.name, kind] for kind in promises[each.name]}
            unopposed = all(verdict is None for verdict in shown.values())
            kind = next((kind for kind in shown if shown[kind]), each.kind if unopposed else NUMBER)
            columns.append(replace(each, kind=kind))
        return columns

    def _storable(self, column: TableColumn, array: pa.Array) -> list[object]:
        values = sqlite_types.storable(array)
        if values is None:
            digits = f"numbers of more than {sqlite_types.FLOAT_DIGITS} digits"
            lost = digits if pa.types.is_decimal(array.type) else "NaN"
            mend = "round or filter them in the dataset, or cast the column to text"
            raise self.failure(Cause(f"`{column.name}` has {lost}, which SQLite cannot keep; {mend}"))
        return values

    def _patiently(self, *statements: str) -> None:
        give_up = time.monotonic() + _LOCK_SECONDS
        waiting = list(statements)
        while waiting:
            try:
                self.driver.execute(waiting[0]).fetchall()
                del waiting[0]
            except sqlite3.OperationalError as error:
                if _code(error) != "BUSY" or time.monotonic() > give_up:
                    raise
                self.errand.check_deadline()


def _code(error: Exception) -> str:
    """`BUSY` for SQLITE_BUSY_SNAPSHOT."""
    return str(getattr(driver_error(error), "sqlite_errorname", "SQLITE_")).split("_")[1]
