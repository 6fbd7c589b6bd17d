"""What is asked of a database, and how it is done with only what SQLAlchemy offers for all of them."""

import re
import secrets
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa
import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.types import TypeEngine

from patternops_core.contracts.connection import DatabaseId
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.transactions import OpenTransactions
from patternops_core.definition.types import Value
from patternops_core.toolkit.database import evolution, portable_types
from patternops_core.toolkit.database.model import Expression, Query, Table, TableColumn, TableName, quoted
from patternops_core.toolkit.database.review import RECEIPTS_TABLE
from patternops_core.toolkit.database.session import Cause, Session
from patternops_core.toolkit.database.values import from_objects

ROWS_AT_ONCE = 10_000
_BATCH_BYTES = 8 << 20
_SYSTEM_SCHEMAS = ("information_schema", "INFORMATION_SCHEMA", "mysql", "performance_schema", "sys")
_OWN_NAME = re.compile("patternops_[0-9a-f]{12}")
Fetched = list[tuple[pa.Array, pa.Array]]
"""For each column of a batch: its values, and which of them are NULL only because they did not fit."""


class Prefixed(sa.Executable, sa.ClauseElement):
    """A statement that ends in a query, whose values stay bound."""

    inherit_cache = False

    def __init__(self, prefix: str, query: sa.SelectBase) -> None:
        self.prefix = prefix
        self.query = query


@compiles(Prefixed)
def _compile(element: Prefixed, compiler: SQLCompiler, **options: Any) -> str:
    return f"{element.prefix} {compiler.process(element.query, **options)}"


def unused_name() -> str:
    """Make a name for an index or a temporary table. A table that was renamed still has its old indexes."""
    return f"patternops_{secrets.token_hex(6)}"


def next_batch_rows(rows: int, size: int, most: int) -> int:
    """Choose how many rows to fetch next, from the rows and bytes of the last batch."""
    return max(1, min(rows * _BATCH_BYTES // max(size, 1), rows * 8, most))


class Database(Session):
    merges = True
    """Whether it has the statements that a merge is made of."""
    fraction_digits_query: str | None = None
    """Lists a table's columns with the digits that their times keep, where SQLAlchemy does not reflect it."""
    lists_transactions = False
    deletes_by_join = False
    """Whether a DELETE names a second table, and has no subquery."""

    def locate(self, table: str) -> TableName:
        """Resolve any way to write a table's name to one form. The table need not exist."""
        schema, _, name = table.rpartition(".")
        for each in (schema, name):
            self.check_name(each)
        found = schema or self.default_schema(name)
        return TableName(found and self.stored_name(found), self.stored_name(name))

    def default_schema(self, table: str) -> str | None:
        return self.connection.dialect.default_schema_name

    def check_name(self, name: str) -> None:
        most = self.connection.dialect.max_identifier_length
        if len(name.encode()) > most:
            raise self.failure(Cause(f"the name `{name}` has more than {most} bytes; shorten it"))

    def describe(self, name: TableName) -> Table | None:
        inspector = sa.inspect(self.connection)
        place = quoted(name.name), name.schema and quoted(name.schema)
        if not inspector.has_table(*place):
            return None
        columns = [self.column(each["name"], each["type"]) for each in inspector.get_columns(*place)]
        if self.fraction_digits_query:
            rows: Iterable[Any] = self.connection.execute(sa.text(self.fraction_digits_query), vars(name))
            steps = {column: 10 ** max(6 - digits, 0) for column, digits in rows if digits is not None}
            columns = [
                replace(each, microseconds=steps.get(each.name, 1)) if each.microseconds == 1 else each
                for each in columns
            ]
        return Table(name, columns)

    def primary_key(self, name: TableName) -> list[str]:
        found = sa.inspect(self.connection).get_pk_constraint(
            quoted(name.name), name.schema and quoted(name.schema)
        )
        return [self.stored_name(each) for each in found["constrained_columns"]]

    def column(self, name: str, type_: TypeEngine[Any]) -> TableColumn:
        return portable_types.column(self.stored_name(name), type_)

    def stored_name(self, name: str) -> str:
        """Give a name as the database stores it. Where that is in capitals, SQLAlchemy lower-cases it."""
        dialect = self.connection.dialect
        return str(dialect.denormalize_name(name)) if dialect.requires_name_normalize else name

    def tables(self) -> Iterator[str]:
        """List the tables and views. Those of the default schema are named without it."""
        inspector, default = sa.inspect(self.connection), self.connection.dialect.default_schema_name
        schemas: list[str | None] = [
            each for each in inspector.get_schema_names() if each not in _SYSTEM_SCHEMAS
        ]
        for schema in schemas or [None]:
            names = [*inspector.get_table_names(schema), *inspector.get_view_names(schema)]
            with suppress(NotImplementedError):
                names += inspector.get_materialized_view_names(schema)
            yield from (name if schema in (None, default or "main") else f"{schema}.{name}" for name in names)

    def open_snapshot(self, table: str) -> Table | None:
        """Begin the one transaction in which a source is read."""
        self.isolate("SNAPSHOT", "REPEATABLE READ", "SERIALIZABLE")
        return self.describe(self.locate(table))

    def sees_transactions(self, *, needed: bool) -> bool:
        """Whether `open_transactions` lists them. There is no portable way to."""
        reason = self.why_transactions_are_hidden() if self.lists_transactions else None
        if reason and needed:
            fault = (
                f"{reason}, so a row that commits behind the cursor would be missed; read the primary with a "
                "role that can list open transactions, or use a timestamp cursor with a `lookback` longer "
                "than any transaction"
            )
            raise self.failure(Cause(fault))
        return self.lists_transactions and reason is None

    def why_transactions_are_hidden(self) -> str | None:
        return None

    def open_transactions(self) -> OpenTransactions:
        return OpenTransactions()

    def open_keys(self, table: str) -> Table | None:
        """Begin a transaction in which a published table's keys are read."""
        return self.open_snapshot(table)

    def identity(self, name: TableName) -> str | None:
        """Tell this table from an earlier one of the same name, where that is possible."""
        return None

    def database_id(self) -> DatabaseId | None:
        """Tell this database from others, whatever they are called, where that is possible."""
        return None

    def has_any(self, table: Table, *conditions: Expression) -> bool:
        first = sa.select(sa.null()).select_from(table.clause).where(*conditions).limit(1)
        return self.connection.execute(first).first() is not None

    def readable(self, value: Expression, column: TableColumn) -> Expression:
        """Give the expression that is selected for `fetch` to read."""
        return sa.cast(value, sa.Text) if column.kind == "json" else value

    def comparable(self, value: Expression, column: TableColumn) -> Expression:
        """Give what a bound is compared with."""
        # Text is compared as it is read: a uuid or an enum would refuse other text, not just differ.
        return self.readable(value, column) if column.kind == "text" else value

    def without_nulls(self, value: Expression, column: TableColumn, nulls: Sequence[str]) -> Expression:
        """Apply `read.nulls` to a readable value that the gate will not see as text."""
        return value

    def describe_unreadable(self, column: TableColumn) -> str:
        return "NaN, infinity, a year outside 1 to 9999 or text that is not UTF-8"

    def fetch(self, query: Query, kinds: Sequence[str]) -> Iterator[Fetched]:
        """Stream a query's rows. Several streams may be open at once, and any may be left unfinished."""
        with self.exclusive():
            result = self.connection.execute(query, execution_options={"stream_results": True})
        while True:
            with self.exclusive():
                rows = result.fetchmany(ROWS_AT_ONCE)
            if not rows:
                return
            yield self.converted(rows, kinds)

    def fetch_whole(self, table: Table, query: Query, kinds: Sequence[str]) -> Iterator[Fetched]:
        """As `fetch`, for a query that takes every row of the table that `open_snapshot` gave."""
        return self.fetch(query, kinds)

    def converted(self, rows: Sequence[Sequence[Any]], kinds: Sequence[str]) -> Fetched:
        columns = zip(zip(*rows, strict=True), kinds, strict=True)
        return [_with_cast_failures(values, self.to_arrow(values, kind)) for values, kind in columns]

    def to_arrow(self, values: Sequence[Any], kind: str) -> pa.Array:
        return from_objects(values, kind)

    def bindable(self, value: Value) -> object:
        return value

    def literal(self, value: Value) -> Expression:
        # Left to itself, SQLAlchemy types a whole list of integers by the size of the first.
        return sa.literal(self.bindable(value), sa.BigInteger if type(value) is int else None)

    def begin_writing(self) -> None:
        """Begin a transaction whose statements see what was committed while it waited for the lock."""
        self.isolate("READ COMMITTED")

    def lock(self, name: TableName) -> None:
        """Wait for any delivery to this table, and keep others out until the transaction ends.

        Before the first there is no receipt to lock, and the receipts' primary key keeps a second one out.
        """
        if receipts := self.describe(TableName(name.schema, self.stored_name(RECEIPTS_TABLE))):
            table, number = (receipts.clause.c[self.stored_name(each)] for each in ("table_name", "number"))
            own = receipts.clause.update().where(table == name.name, number == 1)
            self.connection.execute(own.values({number: 1}))

    def check_transactional(self, name: TableName) -> None:
        """Refuse a table whose changes a rollback would not undo."""

    def create_schema(self, schema: str | None) -> None:
        if schema and not sa.inspect(self.connection).has_schema(schema):
            self.connection.execute(sa.schema.CreateSchema(schema))

    def column_type(self, type_: str, *, indexed: bool = False) -> TypeEngine[Any]:
        return portable_types.sql_type(type_, indexed=indexed)

    def table_options(self) -> dict[str, Any]:
        """Give SQLAlchemy's options for a table that has transactions and compares text exactly."""
        return {}

    def create_table(self, outline: sa.Table, searched: Sequence[str], *, unique: bool) -> None:
        if searched:
            self._index_on(outline, searched, unique=unique)
        outline.create(self.connection)

    def create_index(self, table: Table, columns: Sequence[TableColumn], *, unique: bool) -> None:
        outline = table.name.outline([sa.Column(quoted(each.name), sa.Text) for each in columns])
        self._index_on(outline, [each.name for each in columns], unique=unique).create(self.connection)

    def own_indexes(self, table: Table) -> dict[str, tuple[list[str], bool]]:
        """List those that PatternOps made, with their columns and whether they are unique."""
        name = table.name
        with warnings.catch_warnings(action="ignore", category=sa.exc.SAWarning):  # About others' indexes.
            found = sa.inspect(self.connection).get_indexes(
                quoted(name.name), name.schema and quoted(name.schema)
            )
        return {
            str(each["name"]): ([self.stored_name(str(one)) for one in each["column_names"]], each["unique"])
            for each in found
            if _OWN_NAME.fullmatch(each["name"] or "")
        }

    def drop_index(self, table: Table, name: str) -> None:
        outline = table.name.outline([sa.Column("any", sa.Text)])
        sa.Index(name, *outline.columns).drop(self.connection)

    def _index_on(self, outline: sa.Table, names: Sequence[str], *, unique: bool) -> sa.Index:
        options = self.unique_options() if unique else {}
        return sa.Index(unused_name(), *(outline.c[name] for name in names), unique=unique, **options)

    def create_temporary(
        self, table: Table, columns: Sequence[TableColumn], key: Sequence[TableColumn]
    ) -> Table:
        """Create a table that takes its types from the real one, and goes with the connection."""
        staged = replace(table, name=TableName(None, unused_name()))
        shape = sa.select(*(table[each] for each in columns)).where(sa.false())
        self.connection.execute(Prefixed(f"create temporary table {self.sql_name(staged)} as", shape))
        return staged

    def rename_column(self, table: Table, old: str, new: str) -> None:
        self.alter(table, f"rename column {self.quote(old)} to {self.quote(new)}")

    def dependent_views(self, table: Table, column: TableColumn) -> Sequence[str]:
        return ()

    def widen(self, table: Table, column: TableColumn, wider: str) -> None:
        """Change a column's type by one statement, which a database carries out whole or not at all."""
        type_ = self.column_type(wider).compile(self.connection.dialect)
        try:
            self.alter(table, self.retyping(table, column, type_))
        except sa.exc.DBAPIError as error:
            if self.explain(error).kind is not TerminalError:
                raise
            reason = (
                "the database refused the change; make it yourself as the table's owner, after dropping "
                "any view, trigger or key that depends on the column"
            )
            raise self.cannot_widen(table, column, wider, reason) from None

    def retyping(self, table: Table, column: TableColumn, type_: str) -> str:
        """Give the action of ALTER TABLE that changes a column's type."""
        return f"alter column {self.quote(column.name)} set data type {type_}"

    def convert_dates(self, table: Table, column: TableColumn) -> None:
        """Rewrite a column's dates as datetimes, where its type does not decide how they are stored."""

    def cannot_widen(self, table: Table, column: TableColumn, wider: str, reason: str) -> TerminalError:
        return evolution.cannot_widen(str(table.name), column, self.type_name(wider), reason)

    def type_name(self, type_: str) -> str:
        return self.column_type(type_).compile(self.connection.dialect).lower()

    def alter(self, table: Table, action: str) -> None:
        self.connection.exec_driver_sql(f"alter table {self.sql_name(table)} {action}")

    def quote(self, name: str) -> str:
        return self.connection.dialect.identifier_preparer.quote_identifier(name)

    def unique_options(self) -> dict[str, Any]:
        return {}

    def load(self, table: Table, columns: Sequence[TableColumn], batches: Iterable[pa.RecordBatch]) -> None:
        names = [f"_value_{index}" for index in range(len(columns))]
        places: dict[Expression, Expression] = {
            table[each]: sa.bindparam(name) for each, name in zip(columns, names, strict=True)
        }
        insert = table.clause.insert().values(places)
        for batch in batches:
            for start in range(0, len(batch), ROWS_AT_ONCE):
                rows = batch.slice(start, ROWS_AT_ONCE).rename_columns(names).to_pylist()
                self.connection.execute(insert, rows)

    def analyse(self, table: Table) -> None:
        """Tell the planner how large a table that was just loaded is, if it needs telling."""

    def exact(self, value: Expression, column: TableColumn) -> Expression | None:
        """Give the value in a form that compares as the engine compares it, if there is one."""
        return None if column.kind in ("text", "json") else value

    def normalised(self, value: Expression, type_: str) -> Expression:
        """Give a stored value in the form that a delivery would store it in."""
        return value

    def summary(self) -> str:
        dialect = self.connection.dialect
        return f"{dialect.name} {'.'.join(map(str, dialect.server_version_info or ()))}".strip()

    def sql_name(self, table: Table) -> str:
        return self.connection.dialect.identifier_preparer.format_table(table.clause)

    def isolate(self, *preferred: str) -> None:
        try:
            offered = self.connection.dialect.get_isolation_level_values(self.driver)
        except NotImplementedError:
            return
        if level := next((each for each in preferred if each in offered), None):
            self.connection.execution_options(isolation_level=level)


def _with_cast_failures(values: Sequence[Any], array: pa.Array) -> tuple[pa.Array, pa.Array]:
    if array.null_count == values.count(None):
        return array, pa.repeat(False, len(array))
    pairs = zip(values, array, strict=True)
    return array, pa.array([given is not None and not kept.is_valid for given, kept in pairs])
