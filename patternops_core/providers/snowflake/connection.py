"""Snowflake as a source and a destination."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from functools import cache, partial

from patternops_core.contracts.clients import Opening
from patternops_core.contracts.connection import Part, Reading
from patternops_core.contracts.delivery import Delivery, Receipt, TableState
from patternops_core.contracts.errors import CommitConflictError
from patternops_core.contracts.provider import Site
from patternops_core.contracts.relation import Rows
from patternops_core.providers.snowflake import catalog, widening
from patternops_core.providers.snowflake.client import SnowflakeClient
from patternops_core.providers.snowflake.destination import Receipts, TableWriter, column_type
from patternops_core.providers.snowflake.provider import Options
from patternops_core.providers.snowflake.session import Session
from patternops_core.providers.snowflake.source import TableRows, key_rows, snapshot
from patternops_core.providers.snowflake.transfer import trial_load
from patternops_core.toolkit.database import evolution
from patternops_core.toolkit.database.client import operation_of
from patternops_core.toolkit.database.ddl import has_nothing_to_create, typed_columns
from patternops_core.toolkit.database.model import Table
from patternops_core.toolkit.database.session import Cause, Operation
from patternops_core.toolkit.transpiler.dialects.snowflake.syntax import identifier


class SnowflakeConnection:
    def __init__(self, options: Options, site: Site) -> None:
        self._options = options

    def parts(self, reading: Reading) -> Sequence[Part]:
        name = reading.acquire.object
        session = Session(self._options, Operation(f"read `{name}`", check_deadline=reading.check_deadline))
        reading.on_close(session.close)
        if not (table := self._find(session, name).table):
            fix = "check its spelling and its schema, or grant the role SELECT on it"
            raise session.failure(Cause(f"there is no such table or view; {fix}"))
        return [TableRows(name, session, table, cache(partial(snapshot, session, table)))]

    def client(self, opening: Opening) -> SnowflakeClient:
        return SnowflakeClient(Session(self._options, operation_of(opening)))

    def receipt(
        self,
        table: str,
        publisher: str,
        key: str | None = None,
        check_deadline: Callable[[], None] = lambda: None,
    ) -> Receipt | None:
        with self._publishing(table, check_deadline) as session:
            place = self._find(session, table)
            receipts = Receipts(session, place.name)
            if not (place.table and receipts.exist()):
                return None
            with session.transaction():
                receipts.lock()
                return receipts.latest(publisher, key)

    def state(
        self, table: str, check_deadline: Callable[[], None] = lambda: None, *, count: bool = False
    ) -> TableState:
        with self._publishing(table, check_deadline) as session:
            place = self._find(session, table)
            identity = catalog.created_at(session, place.name) if place.table else None
            receipts, latest, rows = Receipts(session, place.name), {}, 0
            has_receipts = receipts.exist()
            with session.transaction() if has_receipts else nullcontext():
                if has_receipts:
                    receipts.lock()  # The rows and the receipts must be those of the same delivery.
                    latest = receipts.latest_of_each()
                if place.table and count:
                    ((rows,),) = session.rows(f"select count(*) from {catalog.sql_name(place.name)}")
                elif place.table:
                    rows = catalog.has_any(session, place.name)
            return TableState(rows=int(rows), identity=identity, receipts=latest)

    @contextmanager
    def keys(
        self, table: str, columns: Sequence[str], check_deadline: Callable[[], None] = lambda: None
    ) -> Iterator[Rows]:
        with self._publishing(table, check_deadline) as session:
            yield key_rows(session, table, self._find(session, table).table, columns)

    def deliver(self, delivery: Delivery) -> int:
        """Write the rows and the receipt.

        DDL commits by itself, so all of it comes before the transaction.
        """
        with self._publishing(delivery.table, delivery.check_deadline) as session:
            place = self._evolved(session, delivery)
            if has_nothing_to_create(place.table, delivery, session.operation):
                return 0
            receipts = Receipts(session, place.name)
            receipts.create_if_missing()
            writer = TableWriter(session, self._shaped(session, place, receipts, delivery), delivery)
            with session.transaction():
                receipts.lock()
                receipts.add(delivery.publisher, delivery.receipt)
                if not catalog.has_any(session, place.name):
                    receipts.forget_others(delivery.publisher)
                return writer.run()

    def check(self) -> str:
        with closing(Session(self._options, Operation("use Snowflake"))) as session:
            trial_load(session)
            return session.summary

    def _evolved(self, session: Session, delivery: Delivery) -> catalog.Place:
        """Find the table, and widen and rename its columns. After a kill, only what is left is done."""
        place = self._find(session, delivery.table)
        while place.table and widening.clean_up(session, place.table):
            place = self._find(session, delivery.table)
        if not (table := place.table):
            return place
        renames = evolution.plan_renames((each.name for each in table.columns), delivery)
        changes = [
            widening.Widening(session, delivery.table, table, column, wider)
            for column, type_ in evolution.widened_columns(table, delivery, renames)
            if (wider := evolution.wider_type(column, type_))
        ]
        for change in changes:
            change.run()
        for old, new in renames.items():
            widening.rename_column(session, table, old, catalog.folded(new))
        return self._find(session, delivery.table) if changes or renames else place

    def _shaped(
        self, session: Session, place: catalog.Place, receipts: Receipts, delivery: Delivery
    ) -> Table:
        """Create the table, or add the columns that the delivery needs."""
        name, table = catalog.sql_name(place.name), place.table

        def definition(column: str) -> str:
            return f"{identifier(catalog.folded(column))} {column_type(delivery.types[column])}"

        if table is None:
            # The receipts of a table that was dropped must not speak for a new one.
            with session.transaction():
                receipts.lock()
                if not catalog.is_listed(session, place.name):
                    receipts.forget()
            session.define(
                f"create table if not exists {name} ({', '.join(map(definition, typed_columns(delivery)))})"
            )
            table = self._find(session, delivery.table).table
        missing = [each for each in typed_columns(delivery) if table and not table.find(each)]
        if table and any(widening.set_aside(table, each) for each in missing):
            raise session.failure(Cause("another run is changing its columns", CommitConflictError))
        for column in missing:
            session.define(f"alter table {name} add column if not exists {definition(column)}")
        if not (table := self._find(session, delivery.table).table if missing else table):
            raise session.failure(
                Cause("the role cannot see the table; grant it SELECT, INSERT, UPDATE and DELETE")
            )
        return table

    def _find(self, session: Session, table: str) -> catalog.Place:
        return catalog.find(session, table, self._options.schema_)

    def _publishing(self, table: str, check_deadline: Callable[[], None]) -> closing[Session]:
        operation = Operation(f"publish to `{table}`", writes=True, check_deadline=check_deadline)
        return closing(Session(self._options, operation))
