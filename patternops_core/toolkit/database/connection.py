"""A database as a source and a destination."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from fnmatch import fnmatchcase

import pyarrow as pa
import sqlalchemy as sa

from patternops_core.contracts.clients import Opening
from patternops_core.contracts.connection import DatabaseId, Part, Reading
from patternops_core.contracts.delivery import Alterations, Delivery, Receipt, TableState
from patternops_core.contracts.relation import Rows
from patternops_core.contracts.survey import Survey
from patternops_core.toolkit.database.client import DatabaseClient, operation_of
from patternops_core.toolkit.database.column_checks import BatchChecker
from patternops_core.toolkit.database.database import Database
from patternops_core.toolkit.database.ddl import (
    add_columns,
    alterations,
    create_table,
    evolve_columns,
    has_nothing_to_create,
    replace_index,
)
from patternops_core.toolkit.database.model import Expression, Table, TableName
from patternops_core.toolkit.database.receipts import Receipts
from patternops_core.toolkit.database.review import RECEIPTS_TABLE
from patternops_core.toolkit.database.session import Cause, Operation
from patternops_core.toolkit.database.source import TableRows, condition, key_batch, key_schema
from patternops_core.toolkit.database.survey import survey
from patternops_core.toolkit.database.upsert import Merge


class TableConnection:
    def __init__(self, open_database: Callable[[Operation], Database]) -> None:
        self._open = open_database

    def parts(self, reading: Reading) -> Sequence[Part]:
        return [self.table_rows(reading)]

    def table_rows(self, reading: Reading) -> TableRows:
        name = reading.acquire.object
        database = self._open(Operation(f"read `{name}`", check_deadline=reading.check_deadline))
        reading.on_close(database.close)
        return TableRows(name, database, _source_table(database, name), reading.acquire.read)

    def client(self, opening: Opening) -> DatabaseClient:
        return DatabaseClient(self._open(operation_of(opening)), opening)

    def primary_key(self, name: str) -> tuple[list[str], list[str]]:
        with closing(self._open(Operation(f"read `{name}`"))) as database:
            table = _source_table(database, name)
            with database.exclusive():
                return [each.name for each in table.columns], database.primary_key(table.name)

    def database_id(self, check_deadline: Callable[[], None]) -> DatabaseId | None:
        if self._is_missing():
            return None
        operation = Operation("use the database", check_deadline=check_deadline)
        with closing(self._open(operation)) as database, database.exclusive():
            return database.database_id()

    def objects(self, pattern: str | None) -> list[str]:
        with closing(self._open(Operation("list the tables"))) as database, database.exclusive():
            names = [each for each in database.tables() if each.rpartition(".")[2] != RECEIPTS_TABLE]
        return sorted(each for each in names if each == pattern or fnmatchcase(each, pattern or "*"))

    def survey(self, name: str, most_rows: int) -> Survey:
        with closing(self._open(Operation(f"read `{name}`"))) as database:
            table = _source_table(database, name)
            with database.exclusive():
                return survey(database, name, table, most_rows)

    def receipt(
        self,
        table: str,
        publisher: str,
        key: str | None = None,
        check_deadline: Callable[[], None] = lambda: None,
    ) -> Receipt | None:
        with self._publishing(table, check_deadline) as (database, name):
            database.lock(name)
            receipts = Receipts(database, name)
            return receipts.latest(publisher, key) if receipts.exists() and database.describe(name) else None

    def state(
        self, table: str, check_deadline: Callable[[], None] = lambda: None, *, count: bool = False
    ) -> TableState:
        with self._publishing(table, check_deadline) as (database, name):
            database.lock(name)  # The rows and the receipts must be those of the same delivery.
            return _state(database, name, count=count)

    def peek(self, table: str, *, count: bool = False) -> TableState:
        if self._is_missing():
            return TableState()
        with closing(self._open(Operation(f"look at `{table}`"))) as database, database.exclusive():
            return _state(database, database.locate(table), count=count)

    def preview(self, delivery: Delivery) -> Alterations:
        if self._is_missing():
            return Alterations(creates=True)
        operation = Operation(f"publish to `{delivery.table}`")
        with closing(self._open(operation)) as database, database.exclusive():
            _require_mode(database, delivery)
            table = database.describe(database.locate(delivery.table))
            return alterations(database, table, delivery) if table else Alterations(creates=True)

    def _is_missing(self) -> bool:
        """Whether the database itself is still to be made by a first delivery."""
        return False

    @contextmanager
    def keys(
        self, table: str, columns: Sequence[str], check_deadline: Callable[[], None] = lambda: None
    ) -> Iterator[Rows]:
        operation = Operation(f"publish to `{table}`", writes=True, check_deadline=check_deadline)
        with closing(self._open(operation)) as database, database.exclusive():
            found = database.open_keys(table)
        present = {name: column for name in columns if found and (column := found.find(name))}
        schema = key_schema(columns, present)

        def batches() -> Generator[pa.RecordBatch, None, None]:
            if found is None:
                return
            # Each pass has its own connection, so that no lock is left to block the delivery that follows.
            with closing(self._open(operation)) as database:
                with database.exclusive():
                    database.open_keys(table)
                values: list[Expression] = [
                    database.readable(found[each], each).label(None) for each in present.values()
                ]
                query = sa.select(*values or [sa.null()]).select_from(found.clause)
                for fetched in database.fetch(query, [each.kind for each in present.values()] or ["text"]):
                    yield key_batch(
                        table, schema, dict(zip(present, fetched, strict=False)), len(fetched[0][0])
                    )

        with ExitStack() as passes:
            yield Rows(schema, lambda: passes.enter_context(closing(batches())))

    def deliver(self, delivery: Delivery) -> int:
        with self._publishing(delivery.table, delivery.check_deadline) as (database, name):
            _require_mode(database, delivery)
            database.lock(name)
            database.check_transactional(name)
            receipts, table = Receipts(database, name), database.describe(name)
            table = table and evolve_columns(database, table, delivery)
            if has_nothing_to_create(table, delivery, database.operation):
                return 0
            receipts.create_if_missing()
            if table:
                table = add_columns(database, table, delivery)
                replace_index(database, table, delivery)
            else:
                receipts.forget()
                table = create_table(database, name, delivery)
            database.lock(name)  # Again, since in some databases DDL commits.
            receipts.add(delivery.publisher, delivery.receipt)
            if not database.has_any(table):
                receipts.forget_others(delivery.publisher)
            effective = _write(database, table, delivery)
            database.commit()
            return effective

    def check(self) -> str:
        with closing(self._open(Operation("use the database"))) as database, database.exclusive():
            return database.summary()

    @contextmanager
    def _publishing(
        self, table: str, check_deadline: Callable[[], None]
    ) -> Iterator[tuple[Database, TableName]]:
        operation = Operation(f"publish to `{table}`", writes=True, check_deadline=check_deadline)
        with closing(self._open(operation)) as database, database.exclusive():
            database.begin_writing()
            yield database, database.locate(table)


def _state(database: Database, name: TableName, *, count: bool) -> TableState:
    receipts, found = Receipts(database, name), database.describe(name)
    latest = receipts.latest_of_each() if receipts.exists() else {}
    if found is None:
        return TableState(receipts=latest)
    counted = sa.select(sa.func.count()).select_from(found.clause)
    rows = database.connection.execute(counted).scalar_one() if count else database.has_any(found)
    return TableState(rows=int(rows), identity=database.identity(name), receipts=latest)


def _require_mode(database: Database, delivery: Delivery) -> None:
    if delivery.mode == "merge" and not database.merges:
        fix = "merge in the dataset, and publish that with `replace`, `append` or `window`"
        raise database.failure(Cause(f"`merge` is not supported in this database; {fix}"))


def _source_table(database: Database, name: str) -> Table:
    with database.exclusive():
        table = database.open_snapshot(name)
    if table is None:
        fix = "check its spelling, its case and its schema, or create it"
        raise database.failure(Cause(f"there is no such table or view; {fix}"))
    return table


def _write(database: Database, table: Table, delivery: Delivery) -> int:
    checker = BatchChecker(table, delivery, database.operation, database.type_name)
    if delivery.mode == "merge":
        outranked = Merge(database, table, checker, delivery).run()
        return checker.rows_seen - outranked
    if delivery.mode != "append":
        within = [
            condition(database, database.comparable(table[found], found), bound)
            if (found := table.find(bound.column))
            else sa.literal(bound.or_null)
            for bound in delivery.window
        ]
        # Not TRUNCATE, which would show an empty table to a reader whose snapshot is older.
        database.connection.execute(table.clause.delete().where(*within))
    database.load(table, list(checker.columns.values()), checker.batches(delivery.rows, checker.columns))
    return checker.rows_seen
