"""SQLite: one file, one writer at a time, and any value in any column."""

import sqlite3
import time
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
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
from patternops_core.toolkit.database.connection import TableConnection
from patternops_core.toolkit.database.database import ROWS_AT_ONCE, Database
from patternops_core.toolkit.database.model import NUMBER, Expression, Table, TableColumn, TableName
from patternops_core.toolkit.database.session import Cause, Operation, driver_error, make_engine

_LOCK_SECONDS = 60
_BUSY_SECONDS = 0.1
"""SQLite's own wait for a lock cannot be interrupted, so it is kept short and repeated."""
_CAUSES = {
    "BUSY": Cause("another process has kept the database locked", TransientError),
    "FULL": Cause("the disk is full", TransientError),
    "IOERR": Cause("the disk failed to read or write", TransientError),
    "CANTOPEN": Cause("the file cannot be opened; check its path and its permissions"),
    "READONLY": Cause("permission denied; make the file and its folder writable"),
    "NOTADB": Cause("the file is not a SQLite database; fix `url`"),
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

    def _is_missing(self) -> bool:
        return not self._path.exists()

    def _open_file(self, operation: Operation) -> Database:
        if operation.writes:
            try:
                self._path.parent.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise classify_os_error(error, f"create the folder {self._path.parent}") from None
        elif not self._path.exists():
            raise TerminalError(
                f"cannot {operation.doing}: {self._path} does not exist; create it, or fix `url`"
            )
        # Not `ro` for a source, which could then not undo what a killed writer left behind.
        parameters = {"mode": "rwc" if operation.writes else "rw"} | self._parameters
        return SQLite(make_engine("sqlite://", creator=partial(_connect, self._path, parameters)), operation)


def _connect(path: Path, parameters: dict[str, Any]) -> sqlite3.Connection:
    uri = f"{path.as_uri()}?{urlencode(parameters)}"
    connection = sqlite3.connect(uri, _BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True)
    # Text that is not UTF-8 must spoil its row, not the query.
    connection.text_factory = lambda raw: raw.decode("utf-8", "surrogateescape")
    connection.create_function("patternops_normalised", 2, sqlite_types.normalised, deterministic=True)
    return connection


class SQLite(Database):
    def locate(self, table: str) -> TableName:
        """Find a table's name. With no schemas, `schema.table` is one name, so a pipeline needs no change."""
        name = table.removeprefix("main.")
        query = "select name from sqlite_master where name = ? collate nocase"
        return TableName(None, self.connection.exec_driver_sql(query, (name,)).scalar() or name)

    def describe(self, name: TableName) -> Table | None:
        query = "select name, type from pragma_table_xinfo(?) where hidden <> 1"
        rows: Sequence[Any] = self.connection.exec_driver_sql(query, (name.name,)).all()
        return Table(name, [sqlite_types.column(*row) for row in rows]) if rows else None

    def open_snapshot(self, table: str) -> Table | None:
        found = self._begin_reading(table)
        return found and Table(found.name, self._with_observed_kinds(found))

    def open_keys(self, table: str) -> Table | None:
        """Begin to read keys as text, since a column's type promises nothing about its values."""
        found = self._begin_reading(table)
        return found and Table(
            found.name,
            [each if each.kind == "binary" else replace(each, kind="text") for each in found.columns],
        )

    def readable(self, value: Expression, column: TableColumn) -> Expression:
        return value

    def bindable(self, value: Value) -> object:
        if isinstance(value, Decimal):
            return sqlite_types.number(value)
        (stored,) = sqlite_types.storable(pa.array([value])) or [None]
        return stored

    def begin_writing(self) -> None:
        self._retry_while_busy("begin immediate")

    def lock(self, name: TableName) -> None:
        """Do nothing, since a writer has had the whole file to itself since it began."""

    def send_commit(self) -> None:
        try:
            self._retry_while_busy("commit")
        except sqlite3.OperationalError as error:
            if _code(error) == "BUSY":  # Readers were in the way, so nothing was written.
                raise self.failure(self.explain(error)) from None
            raise

    def column_type(self, type_: str, *, indexed: bool = False) -> TypeEngine[Any]:
        return sqlite_types.Declared(type_)

    def dependent_views(self, table: Table, column: TableColumn) -> Sequence[str]:
        """Find the views that read a column. SQLite lists no dependencies, but tells what a query reads."""
        views = self.driver.execute(
            "select name from sqlite_master where type = 'view' order by 1"
        ).fetchall()
        read: set[tuple[str | None, ...]] = set()

        def note(action: int, *names: str | None) -> int:
            if action == sqlite3.SQLITE_READ:
                read.add(names[:2])
            return sqlite3.SQLITE_OK

        def reads_it(view: str) -> bool:
            read.clear()
            with suppress(sqlite3.OperationalError):  # A view that is broken already is no obstacle.
                self.driver.execute(f"select * from {self.quote(view)} limit 0").fetchall()
            return (table.name.name, column.name) in read

        self.driver.set_authorizer(note)
        try:
            return [view for (view,) in views if reads_it(view)]
        finally:
            self.driver.set_authorizer(None)

    def widen(self, table: Table, column: TableColumn, wider: str) -> None:
        """Edit the table's definition, as SQLite documents for a change that leaves its storage as it is.

        The old type and the new convert values alike, so rows, indexes and triggers all stay valid.
        """
        run, name = self.driver.execute, table.name.name
        declared = sqlite_types.Declared(wider).get_col_spec()
        stored = run("select sql from sqlite_master where type = 'table' and name = ?", [name]).fetchone()
        changed = stored and sqlite_types.retyped(stored[0], column, declared)
        primary = run("select name from pragma_table_info(?) where pk", [name]).fetchall()
        is_row_id = primary == [(column.name,)] and column.native.upper() == "INTEGER"
        if changed and not is_row_id and _declares(changed, name, column.name, declared):
            (version,) = run("pragma schema_version").fetchone()
            run("pragma writable_schema = on")
            run("update sqlite_master set sql = ? where type = 'table' and name = ?", [changed, name])
            run(f"pragma schema_version = {version + 1}")
            run("pragma writable_schema = reset")
            return
        reason = (
            "SQLite cannot change it in place, as with an INTEGER PRIMARY KEY or a STRICT table; "
            "create the table again with that type, or drop it and run again"
        )
        raise self.cannot_widen(table, column, wider, reason)

    def convert_dates(self, table: Table, column: TableColumn) -> None:
        name = self.quote(column.name)
        self.driver.execute(
            f"update {self.sql_name(table)} set {name} = {name} || ' 00:00:00.000000' where {name} glob ?",
            [sqlite_types.DATE_GLOB],
        )

    def load(self, table: Table, columns: Sequence[TableColumn], batches: Iterable[pa.RecordBatch]) -> None:
        names = ", ".join(self.quote(each.name) for each in columns)
        insert = f"insert into {self.sql_name(table)} ({names}) values ({', '.join('?' * len(columns))})"
        for batch in batches:
            for start in range(0, len(batch), ROWS_AT_ONCE):
                values = map(self._storable, columns, batch.slice(start, ROWS_AT_ONCE).columns)
                self.driver.executemany(insert, zip(*values, strict=True))

    def exact(self, value: Expression, column: TableColumn) -> Expression | None:
        return value.collate("binary")

    def normalised(self, value: Expression, type_: str) -> Expression:
        if type_ not in sqlite_types.STORED_GLOBS:
            return value
        is_ours = value.bool_op("glob")(sqlite_types.STORED_GLOBS[type_])
        return sa.case((is_ours, value), else_=sa.func.patternops_normalised(value, type_))

    def summary(self) -> str:
        self._retry_while_busy("select count(*) from sqlite_master")
        return f"SQLite {sqlite3.sqlite_version}"

    def explain_refusal(self, error: Exception) -> Cause:
        return self.explain(error)

    def explain(self, error: Exception) -> Cause:
        original = driver_error(error)
        if _code(error) == "CONSTRAINT":
            safe = original.sqlite_errorname.endswith(_NAMING_ONLY)
            fault = str(original) if safe else f"a row was refused ({original.sqlite_errorname})"
            return Cause(
                f"{fault}; catch such rows with a check, or change the table, as when the key has changed"
            )
        return _CAUSES.get(_code(error)) or super().explain(error)

    def _begin_reading(self, table: str) -> Table | None:
        self._retry_while_busy("pragma query_only = on", "begin", "select count(*) from sqlite_master")
        return self.describe(self.locate(table))

    def _with_observed_kinds(self, table: Table) -> list[TableColumn]:
        """Find, in one scan, the columns that keep to a type. The others go to the gate as text."""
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
            fix = "round or filter them in the dataset, or cast the column to text"
            raise self.failure(Cause(f"`{column.name}` has {lost}, which SQLite cannot keep; {fix}"))
        return values

    def _retry_while_busy(self, *statements: str) -> None:
        give_up = time.monotonic() + _LOCK_SECONDS
        waiting = list(statements)
        while waiting:
            try:
                self.driver.execute(waiting[0]).fetchall()
                del waiting[0]
            except sqlite3.OperationalError as error:
                if _code(error) != "BUSY" or time.monotonic() > give_up:
                    raise
                self.operation.check_deadline()


def _declares(definition: str, table: str, column: str, declared: str) -> bool:
    """Try a definition in an empty database, since an invalid one would make the real file unreadable."""
    with closing(sqlite3.connect(":memory:")) as trial:
        try:
            trial.execute(definition)
        except sqlite3.Error:
            return False
        query = "select type from pragma_table_xinfo(?) where name = ?"
        return trial.execute(query, [table, column]).fetchall() == [(declared,)]


def _code(error: Exception) -> str:
    """Give an error's primary code, such as `BUSY` for SQLITE_BUSY_SNAPSHOT."""
    return str(getattr(driver_error(error), "sqlite_errorname", "SQLITE_")).split("_")[1]
