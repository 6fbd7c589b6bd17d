"""PostgreSQL, through either of the drivers that are built on libpq."""

import hashlib
import itertools
import os
import secrets
import socket
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import JSONB
from sqlalchemy.types import TypeEngine

from patternops_core.contracts.connection import DatabaseId
from patternops_core.contracts.transactions import OpenTransactions
from patternops_core.toolkit.database import postgresql_errors, postgresql_types
from patternops_core.toolkit.database.database import Database, Fetched, Prefixed, next_batch_rows
from patternops_core.toolkit.database.model import NUMBER, Expression, Query, Table, TableColumn, TableName
from patternops_core.toolkit.database.session import LOST, Cause, driver_error
from patternops_core.toolkit.database.values import from_texts

# The two keys of a shared advisory lock, by which our read-only snapshots know each other.
_READER_CLASS, _READER_ID = 0x50617474, 0x52656164
MARK_AS_READER = f"select pg_try_advisory_xact_lock_shared({_READER_CLASS}, {_READER_ID})"

# A transaction locks its virtual id from BEGIN on, whereas it gets a real id only with its first write.
# Its start time is hidden from other roles, but its database is not. Autovacuum has no user.
_RUNNING = f"""
    with locks as (select * from pg_locks)
    select 'pid ' || l.pid || ' transaction ' || l.virtualxid
    from locks l join pg_stat_activity a on a.pid = l.pid
    where l.locktype = 'virtualxid' and l.mode = 'ExclusiveLock' and l.granted
        and a.datname = current_database() and a.usesysid is not null and l.pid <> pg_backend_pid()
        and l.virtualtransaction not in (
            select virtualtransaction from locks
            where locktype = 'advisory' and classid = {_READER_CLASS} and objid = {_READER_ID}
        )
"""
_PREPARED = """
    select 'prepared transaction ' || cast(transaction as text) from pg_prepared_xacts
    where database = current_database()
"""
_OBSTACLE = """
    select case
        when pg_is_in_recovery() then 'a standby cannot list the transactions of its primary'
        else (
            select 'the role may not read ' || string_agg(name, ' or ')
            from unnest(array['pg_locks', 'pg_stat_activity', 'pg_prepared_xacts']) name
            where not has_table_privilege('pg_catalog.' || name, 'select')
        )
    end
"""


# Values travel as text, whose format these fix. They are local, so a pooler's connection keeps none.
_SETTINGS = """
    set local TimeZone = 'UTC'; set local DateStyle = 'ISO, YMD'; set local IntervalStyle = 'postgres';
    set local extra_float_digits = 3; set local bytea_output = 'hex'; set local client_min_messages = 'error';
    set local cursor_tuple_fraction = 1; set local idle_in_transaction_session_timeout = 0
"""
_SCHEMA_ON_THE_PATH = """
    select coalesce((
        select n.nspname from pg_class c join pg_namespace n on n.oid = c.relnamespace
        where c.relname = :name and n.nspname = any(current_schemas(false))
        order by array_position(current_schemas(false), n.nspname) limit 1
    ), current_schema())
"""
_CAN_BE_LOCKED = """
    select c.relkind in ('r', 'p', 'v') and has_table_privilege(c.oid, 'select')
    from pg_class c join pg_namespace n on n.oid = c.relnamespace
    where n.nspname = :schema and c.relname = :name
"""
_OID = """
    select c.oid from pg_class c join pg_namespace n on n.oid = c.relnamespace
    where n.nspname = :schema and c.relname = :name
"""
_DATABASE = """
    select datname, oid,
        case when not pg_is_in_recovery() then extract(epoch from pg_postmaster_start_time()) end,
        has_function_privilege(to_regproc('pg_catalog.pg_control_system'), 'execute')
    from pg_database where datname = current_database()
"""
_CLUSTER = "select cast(system_identifier as text) from pg_catalog.pg_control_system()"
_ATTRIBUTE = f"select * from pg_attribute where attrelid = ({_OID}) and attname = :column"
_VIEWS = f"""
    select distinct cast(cast(r.ev_class as regclass) as text) from ({_ATTRIBUTE}) a
    join pg_depend d on d.refclassid = cast('pg_class' as regclass)
        and d.refobjid = a.attrelid and d.refobjsubid = a.attnum
    join pg_rewrite r on d.classid = cast('pg_rewrite' as regclass) and r.oid = d.objid and r.ev_type = '1'
    order by 1
"""
_IS_DOMAIN = f"select t.typtype = 'd' from ({_ATTRIBUTE}) a join pg_type t on t.oid = a.atttypid"
# Gives each JSON document as an array's text, and whether that array would be read back as the same JSON.
_AS_ARRAYS = """
    select cast(r.v as text), coalesce(to_jsonb(r.v), 'null') = coalesce(cast(d.document as jsonb), 'null')
    from unnest(cast(%(documents)s as text[])) with ordinality d (document, place),
        json_to_record(json_build_object('v', cast(d.document as json))) r (v {})
    order by d.place
"""
_FIRST_ROWS, _MOST_ROWS = 16, 50_000
# A row's text is CSV in brackets: NULL is nothing, empty text is quoted, and backslashes are doubled.
_ROW_TEXT = pyarrow.csv.ParseOptions(escape_char="\\", newlines_in_values=True)


class PostgreSQL(Database):
    lists_transactions = True

    def default_schema(self, table: str) -> str | None:
        schema: str | None = self.connection.scalar(sa.text(_SCHEMA_ON_THE_PATH), {"name": table})
        return schema

    def describe(self, name: TableName) -> Table | None:
        rows: Sequence[Any] = self.connection.execute(
            sa.text(postgresql_types.COLUMNS_QUERY), vars(name)
        ).all()
        return Table(name, [postgresql_types.column(*row) for row in rows]) if rows else None

    def open_snapshot(self, table: str) -> Table | None:
        name = self.locate(table)
        can_be_locked = self.connection.scalar(sa.text(_CAN_BE_LOCKED), vars(name))
        self.connection.rollback()
        self._begin("repeatable read, read only")
        if can_be_locked:
            # Before the snapshot is taken: to one that is older than a TRUNCATE, the table looks empty.
            self.connection.exec_driver_sql(
                f"lock table {self.sql_name(Table(name, ()))} in access share mode"
            )
        self.connection.exec_driver_sql(MARK_AS_READER)
        return self.describe(name)

    def why_transactions_are_hidden(self) -> str | None:
        reason: str | None = self.connection.exec_driver_sql(_OBSTACLE).scalar()
        return reason

    def open_transactions(self) -> OpenTransactions:
        # In this order, one that is being prepared is in at least one of the lists.
        running: frozenset[str] = frozenset(self.connection.exec_driver_sql(_RUNNING).scalars())
        prepared: frozenset[str] = frozenset(self.connection.exec_driver_sql(_PREPARED).scalars())
        return OpenTransactions(running=running, prepared=prepared)

    def identity(self, name: TableName) -> str | None:
        """Give the oid. It outlives TRUNCATE, VACUUM FULL and ALTER, which replace only the table's file."""
        oid = self.connection.scalar(sa.text(_OID), vars(name))
        return None if oid is None else str(oid)

    def database_id(self) -> DatabaseId:
        row: Sequence[Any] = self.connection.exec_driver_sql(_DATABASE).one()
        name, oid, started, may_ask = row
        cluster = self.connection.exec_driver_sql(_CLUSTER).scalar() if may_ask else None
        return DatabaseId(name=name, number=oid, cluster=cluster, process=started and str(started))

    def readable(self, value: Expression, column: TableColumn) -> Expression:
        if column.kind == "binary":
            return sa.func.encode(value, "hex")
        if column.kind == NUMBER:
            return sa.cast(value, sa.Numeric)
        if column.is_array:
            return sa.func.to_json(value)
        if column.kind == "text" and "json" not in column.takes:
            # As it is printed. A cast would respell some types.
            return sa.case((sa.func.num_nulls(value) == 0, sa.func.concat(value)))
        return value

    def fetch(self, query: Query, kinds: Sequence[str]) -> Iterator[Fetched]:
        return parsed_in_thread(self._row_texts(query), kinds)

    def _row_texts(self, query: Query) -> Iterator[bytes]:
        """Stream by a cursor. COPY takes no bound values, and lets no other query in until it ends."""
        cursor = f"patternops_{secrets.token_hex(6)}"
        line = sa.cast(sa.func.row(sa.null(), *query.selected_columns, sa.null()), sa.Text)
        lines = query.with_only_columns(line, maintain_column_froms=True)
        with self.exclusive():
            self.connection.execute(Prefixed(f"declare {cursor} no scroll cursor for", lines))
        count = _FIRST_ROWS
        while True:
            with self.exclusive():
                text = self.lines(f"fetch {count} from {cursor}")
                if not text:
                    self.connection.exec_driver_sql(f"close {cursor}")
                    return
            yield text
            count = next_batch_rows(count, len(text), _MOST_ROWS)

    def lines(self, statement: str) -> bytes:
        """Run a statement whose rows are each one text, and join them as lines."""
        rows: Sequence[Any] = self.connection.exec_driver_sql(statement).all()
        return "\n".join(itertools.chain.from_iterable(rows)).encode()

    def begin_writing(self) -> None:
        self._begin("read committed")

    def lock(self, name: TableName) -> None:
        """Take an advisory lock, since the table may not exist yet, and readers must not wait."""
        digest = hashlib.sha256(f"patternops {name}".encode()).digest()
        number = sa.literal(int.from_bytes(digest[:8], signed=True), sa.BigInteger)
        self.connection.execute(sa.select(sa.func.pg_advisory_xact_lock(number)))

    def column_type(self, type_: str, *, indexed: bool = False) -> TypeEngine[Any]:
        return JSONB() if type_ == "json" else super().column_type(type_)

    def dependent_views(self, table: Table, column: TableColumn) -> Sequence[str]:
        return self.connection.scalars(sa.text(_VIEWS), vars(table.name) | {"column": column.name}).all()

    def widen(self, table: Table, column: TableColumn, wider: str) -> None:
        if self.connection.scalar(sa.text(_IS_DOMAIN), vars(table.name) | {"column": column.name}):
            reason = "it would lose the rules of its domain; change its type yourself"
            raise self.cannot_widen(table, column, wider, reason)
        super().widen(table, column, wider)

    def unique_options(self) -> dict[str, Any]:
        version = self.connection.dialect.server_version_info or ()
        return {"postgresql_nulls_not_distinct": True} if version >= (15,) else {}

    def load(self, table: Table, columns: Sequence[TableColumn], batches: Iterable[pa.RecordBatch]) -> None:
        if not any(each.is_array for each in columns):
            self.send(table, columns, batches)
            return
        for batch in batches:  # One at a time, since no query can run during a COPY.
            arrays = [
                self._as_arrays(column, values) if column.is_array else values
                for column, values in zip(columns, batch.columns, strict=True)
            ]
            self.send(table, columns, [pa.record_batch(arrays, batch.schema.names)])

    def send(self, table: Table, columns: Sequence[TableColumn], batches: Iterable[pa.RecordBatch]) -> None:
        super().load(table, columns, batches)

    def _as_arrays(self, column: TableColumn, documents: pa.Array) -> pa.Array:
        query = _AS_ARRAYS.format(column.native.replace("%", "%%"))
        try:
            rows = self.connection.exec_driver_sql(query, {"documents": documents.to_pylist()}).all()
            if all(is_same for _, is_same in rows):
                return pa.array([text for text, _ in rows], pa.string())
        except sa.exc.DataError:
            pass
        fault = (
            f"its column `{column.name}` is {column.native}, which would refuse or change some of the values"
        )
        fix = "change the column to jsonb, or send lists of one shape whose items have its type"
        raise self.failure(Cause(f"{fault}; {fix}"))

    def analyse(self, table: Table) -> None:
        self.connection.exec_driver_sql(f"analyze {self.sql_name(table)}")

    def exact(self, value: Expression, column: TableColumn) -> Expression | None:
        return sa.cast(value, sa.Text).collate("C") if column.kind in ("text", "json") else value

    def summary(self) -> str:
        query = "select current_setting('server_version'), ssl from pg_stat_ssl where pid = pg_backend_pid()"
        version, encrypted = self.connection.exec_driver_sql(query).one()
        return f"PostgreSQL {str(version).split()[0]}, {'with' if encrypted else 'without'} TLS"

    def interrupt(self) -> None:
        cancel_and_disconnect(self.driver)

    def explain_refusal(self, error: Exception) -> Cause:
        return postgresql_errors.explain_refusal(driver_error(error))

    def explain(self, error: Exception) -> Cause:
        if told := postgresql_errors.explain(driver_error(error)):
            return told
        if self.driver.closed or type(driver_error(error)).__name__ == "OperationalError":
            return LOST
        if "NUL" in str(driver_error(error)):
            return Cause(postgresql_errors.NUL_IN_TEXT)
        return super().explain(error)

    def _begin(self, isolation: str) -> None:
        self.connection.exec_driver_sql(f"set transaction isolation level {isolation}; {_SETTINGS}")


def cancel_and_disconnect(driver: Any) -> None:
    """Stop a query. Cancelling frees the server, and disconnecting frees us even if it no longer answers."""
    with socket.socket(fileno=os.dup(driver.fileno())) as line:
        try:
            driver.cancel_safe(timeout=2) if hasattr(driver, "cancel_safe") else driver.cancel()
        finally:
            line.shutdown(socket.SHUT_RDWR)


def parsed_in_thread(
    texts: Iterable[bytes], kinds: Sequence[str], syntax: pyarrow.csv.ParseOptions = _ROW_TEXT
) -> Iterator[Fetched]:
    """Parse each batch while the server makes the next. Only the caller's thread uses the connection."""
    with ThreadPoolExecutor(1, "patternops-parse") as parser:
        parsing: list[Future[Fetched]] = []
        for text in texts:
            parsing.append(parser.submit(parsed_rows, text, kinds, syntax))
            if len(parsing) > 1:
                yield parsing.pop(0).result()
        yield from (each.result() for each in parsing)


def parsed_rows(text: bytes, kinds: Sequence[str], syntax: pyarrow.csv.ParseOptions = _ROW_TEXT) -> Fetched:
    """Parse lines that have one more cell at each end."""
    names = [str(index) for index in range(len(kinds))]
    layout = pyarrow.csv.ReadOptions(
        column_names=["(", *names, ")"], block_size=len(text) + 1, use_threads=False
    )
    as_text = pyarrow.csv.ConvertOptions(
        include_columns=names,
        column_types=dict.fromkeys(names, pa.string()),
        null_values=[""],
        strings_can_be_null=True,
        quoted_strings_can_be_null=False,
    )
    fetched = []
    for column, kind in zip(
        pyarrow.csv.read_csv(pa.BufferReader(text), layout, syntax, as_text).columns, kinds, strict=True
    ):
        texts = column.combine_chunks()
        values = from_texts(texts, kind)
        fetched.append((values, pc.and_(texts.is_valid(), values.is_null())))
    return fetched
