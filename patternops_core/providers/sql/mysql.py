"""MySQL, in which DDL commits by itself, and a collation decides which texts are equal."""

import hashlib
import random
import re
import secrets
import time
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa
from sqlalchemy.dialects import mysql
from sqlalchemy.types import TypeEngine

from patternops_core.contracts.errors import TransientError
from patternops_core.contracts.transactions import OpenTransactions
from patternops_core.definition.types import Value
from patternops_core.providers.sql import mysql_session, mysql_types
from patternops_core.providers.sql.mysql_session import MySQLSession
from patternops_core.toolkit.database.database import ROWS_AT_ONCE, Prefixed, unused_name
from patternops_core.toolkit.database.model import REAL, Expression, Table, TableColumn, TableName
from patternops_core.toolkit.database.session import Cause, driver_error
from patternops_core.toolkit.database.values import from_iso_texts

_DENIED = 1227
_CACHE_SECONDS = 0.1
_TRIES = 20
# A statement takes the time, and may take an id, before InnoDB knows of its transaction.
_RUNNING = """
    select id from information_schema.processlist
    where command in ('Query', 'Execute') or command = 'Connect' and info is not null
"""
# InnoDB calls a lone SELECT read-only too, though its connection may go on to write.
_TRANSACTIONS = """
    select '{}' as mark, trx_id as id, trx_mysql_thread_id as thread,
        trx_is_read_only and not trx_autocommit_non_locking as is_snapshot,
        trx_lock_structs + trx_rows_modified > 0 as writes,
        if(trx_mysql_thread_id = connection_id(), trx_query, '') as own_query
    from information_schema.innodb_trx
"""


def _current_transactions(connection: sa.Connection) -> Sequence[Any]:
    """Read InnoDB's list, which is renewed only after 0.1 s with no reader. A new one shows this query."""
    for tried in range(_TRIES):
        time.sleep(_CACHE_SECONDS * random.uniform(1.1, 1.5 + tried))  # Other stages may be waiting too.
        mark = secrets.token_hex(8)
        listed = connection.exec_driver_sql(_TRANSACTIONS.format(mark)).all()
        if any(mark in str(each.own_query) for each in listed):
            return listed
    return ()


_LONGEST_NAME = 64
_LOCK_SECONDS = 365 * 86400
_INDEX_COLUMNS = 16
_INDEX_CHARACTERS = 700  # An index entry has 3,072 bytes, and a character up to four.
_TEMPORAL = ("date", "datetime", "timestamp", "time")
_ZERO_DATE = "0000-00-00"
_PRIMARY_KEY = """
    select column_name from information_schema.statistics
    where table_schema = :schema and table_name = :name and index_name = 'PRIMARY' order by seq_in_index
"""
_ENGINE = """
    select t.engine from information_schema.tables t join information_schema.engines e on e.engine = t.engine
    where t.table_schema = :schema and t.table_name = :name and e.transactions = 'NO'
"""
# The first two are MySQL's and MariaDB's that do not ignore trailing spaces.
_EXACT_COLLATION = """
    select collation_name from information_schema.collations
    where collation_name in ('utf8mb4_0900_bin', 'utf8mb4_nopad_bin', 'utf8mb4_bin')
    order by collation_name = 'utf8mb4_bin'
"""


class MySQL(MySQLSession):
    lists_transactions = True
    deletes_by_join = True

    def locate(self, table: str) -> TableName:
        ignores_case = self.connection.exec_driver_sql("select @@lower_case_table_names").scalar() == 1
        name = super().locate(table.lower() if ignores_case else table)
        if name.schema is None:
            raise self.failure(Cause("no database is named; add one to `url`, or write `database.table`"))
        return name

    def check_name(self, name: str) -> None:
        if len(name) > _LONGEST_NAME:
            raise self.failure(
                Cause(f"the name `{name}` has more than {_LONGEST_NAME} characters; shorten it")
            )

    def describe(self, name: TableName) -> Table | None:
        rows = self.connection.execute(sa.text(mysql_types.COLUMNS_QUERY), vars(name))
        texts: list[list[Any]] = [
            [each.decode() if isinstance(each, bytes) else each for each in row] for row in rows
        ]
        listed = [mysql_types.Listed(*row) for row in texts]
        columns = [mysql_types.column(each) for each in listed if not each.is_row_id]
        return Table(name, columns) if columns else None

    def primary_key(self, name: TableName) -> list[str]:
        """SQLAlchemy would reflect the whole table for this, and warn of each type that it does not know."""
        found: Sequence[Any] = self.connection.scalars(sa.text(_PRIMARY_KEY), vars(name)).all()
        return [each.decode() if isinstance(each, bytes) else each for each in found]

    def open_snapshot(self, table: str) -> Table | None:
        self.connection.exec_driver_sql("set session transaction isolation level repeatable read")
        self.connection.exec_driver_sql("start transaction with consistent snapshot, read only")
        if not (found := self.describe(name := self.locate(table))):
            return None
        # From here on ALTER and TRUNCATE wait, so the columns that are listed now stay.
        self.has_any(found, sa.false())
        return self.describe(name)

    def why_transactions_are_hidden(self) -> str | None:
        if self.connection.exec_driver_sql("select @@read_only").scalar() not in (0, "OFF"):
            return "a replica cannot list the transactions of its primary"
        try:
            self.connection.exec_driver_sql("select count(*) from information_schema.innodb_trx").all()
        except sa.exc.DBAPIError as error:
            if mysql_session.number(driver_error(error)) != _DENIED:
                raise
            return "the user lacks the PROCESS privilege"
        return None

    def open_transactions(self) -> OpenTransactions:
        busy: set[int] = set(self.connection.exec_driver_sql(_RUNNING).scalars())
        if not (listed := _current_transactions(self.connection)):
            fault = "other clients read `innodb_trx` so often that the server never brings it up to date"
            raise self.failure(Cause(fault, TransientError))
        writers = [each for each in listed if each.writes]
        running = busy.union(each.thread for each in writers) - {
            each.thread for each in listed if each.is_snapshot
        }
        return OpenTransactions(
            running=frozenset(f"connection {thread}" for thread in running if thread),
            prepared=frozenset(f"prepared transaction {each.id}" for each in writers if not each.thread),
        )

    def readable(self, value: Expression, column: TableColumn) -> Expression:
        if column.kind in _TEMPORAL:  # Drivers give a zero date as text or as NULL, and a time as a duration.
            return sa.cast(value, mysql.CHAR())
        if column.kind == REAL:  # As it is, the server would send only six digits.
            return value.op("+")(sa.literal_column("0e0"))
        if column.native.startswith(("bit", "year")):
            return sa.cast(value, mysql.INTEGER(unsigned=True))
        return value if column.charset in (None, "utf8mb4") else _in_unicode(value)

    def without_nulls(self, value: Expression, column: TableColumn, nulls: Sequence[str]) -> Expression:
        if column.kind in _TEMPORAL and any(each.startswith(_ZERO_DATE) for each in nulls):
            return sa.case((sa.func.left(value, len(_ZERO_DATE)) != _ZERO_DATE, value))
        return value

    def describe_unreadable(self, column: TableColumn) -> str:
        if column.kind in ("date", "datetime", "timestamp"):
            return f"a zero date, which is read as NULL once `{_ZERO_DATE}` is in `read.nulls`"
        return (
            "a time that is negative, or 24 hours or more" if column.kind == "time" else "too large a number"
        )

    def to_arrow(self, values: Sequence[Any], kind: str) -> pa.Array:
        return from_iso_texts(values, kind) if kind in _TEMPORAL else super().to_arrow(values, kind)

    def bindable(self, value: Value) -> object:
        (bound,) = _sendable(pa.array([value]))
        return bound

    def lock(self, name: TableName) -> None:
        """Take a named lock, which outlasts the commit that DDL makes, and ends with the connection."""
        digest = hashlib.sha256(f"patternops {name}".lower().encode()).hexdigest()
        if not self.connection.scalar(sa.select(sa.func.get_lock(digest, _LOCK_SECONDS))):
            self.operation.check_deadline()  # A wait that was killed may return NULL, and no error.
            raise self.failure(Cause("the wait for another delivery was cancelled", TransientError))

    def check_transactional(self, name: TableName) -> None:
        if engine := self.connection.scalar(sa.text(_ENGINE), vars(name)):
            fault = f"`{name}` is a {engine} table, so a failed delivery could not be undone"
            raise self.failure(Cause(f"{fault}; change its engine to InnoDB"))

    def column_type(self, type_: str, *, indexed: bool = False) -> TypeEngine[Any]:
        return mysql_types.Declared(type_, self._exact_collation if indexed and type_ == "text" else None)

    def table_options(self) -> dict[str, Any]:
        options = {"engine": "InnoDB", "charset": "utf8mb4", "collate": self._exact_collation}
        return {f"{self.connection.dialect.name}_{key}": value for key, value in options.items()}

    def create_table(self, outline: sa.Table, searched: Sequence[str], *, unique: bool) -> None:
        """Create it and its index in one statement, so that no kill can come between them."""
        parts = [str(sa.schema.CreateColumn(each).compile(self.connection)) for each in outline.columns]
        natives = {name: outline.c[name].type.compile(self.connection.dialect) for name in searched}
        parts += self._index(natives, unique=unique)
        required = self.connection.exec_driver_sql("show variables like 'sql_require_primary_key'").all()
        if any(value == "ON" for _, value in required):
            parts.append(f"{mysql_types.ROW_ID} bigint unsigned auto_increment invisible primary key")
        name = self.connection.dialect.identifier_preparer.format_table(outline)
        self.connection.exec_driver_sql(f"create table {name} ({', '.join(parts)}) engine InnoDB")

    def create_index(self, table: Table, columns: Sequence[TableColumn], *, unique: bool) -> None:
        for index in self._index({each.name: each.native for each in columns}, unique=unique):
            self.alter(table, f"add {index}")

    def create_temporary(
        self, table: Table, columns: Sequence[TableColumn], key: Sequence[TableColumn]
    ) -> Table:
        """Declare its indexes with it, since adding one would commit. Some servers demand a primary key."""
        staged = Table(TableName(table.name.schema, unused_name()), table.columns)
        parts = [f"{unused_name()} bigint auto_increment primary key"]
        parts += self._index({each.name: each.native for each in key}, unique=False)
        shape = sa.select(*(table[each] for each in columns)).where(sa.false())
        create = f"create temporary table {self.sql_name(staged)} ({', '.join(parts)}) engine InnoDB as"
        self.connection.execute(Prefixed(create, shape))
        return staged

    def retyping(self, table: Table, column: TableColumn, type_: str) -> str:
        """Repeat the rest of the column's definition, since MODIFY drops whatever it leaves out."""
        _, definition, *_ = self.connection.exec_driver_sql(f"show create table {self.sql_name(table)}").one()
        start = re.escape(f"\n  `{column.name.replace('`', '``')}` {column.native}")
        if not (found := re.search(f"{start}(.*?),?\n", str(definition))):
            raise self.failure(Cause(f"its column `{column.name}` must become {type_}; change it yourself"))
        return f"modify {self.quote(column.name)} {type_}{found[1].replace('%', '%%')}"

    def load(self, table: Table, columns: Sequence[TableColumn], batches: Iterable[pa.RecordBatch]) -> None:
        names = ", ".join(self.quote(each.name) for each in columns)
        insert = f"insert into {self.sql_name(table)} ({names}) values ({', '.join(['%s'] * len(columns))})"
        for batch in batches:
            for column, values in zip(columns, batch.columns, strict=True):
                self._check_storable(column, values)
            for start in range(0, len(batch), ROWS_AT_ONCE):
                lists = map(_sendable, batch.slice(start, ROWS_AT_ONCE).columns)
                self.connection.exec_driver_sql(insert, list(zip(*lists, strict=True)))

    def exact(self, value: Expression, column: TableColumn) -> Expression | None:
        return sa.cast(_in_unicode(value), sa.LargeBinary) if column.kind in ("text", "json") else value

    def summary(self) -> str:
        version = self.connection.exec_driver_sql("select version()").scalar()
        _, cipher = self.connection.exec_driver_sql("show session status like 'Ssl_cipher'").one()
        return f"MySQL {version}, {'with' if cipher else 'without'} TLS"

    @cached_property
    def _exact_collation(self) -> str:
        return str(self.connection.exec_driver_sql(_EXACT_COLLATION).scalar())

    def _index(self, natives: dict[str, str], *, unique: bool) -> list[str]:
        """Define an index, if any of the columns can have one. Of long values it holds only the start."""
        names = [name for name, native in natives.items() if native != "json"][:_INDEX_COLUMNS]
        lengths = {name: length for name in names if (length := _longest(natives[name]))}
        share = _INDEX_CHARACTERS // max(len(lengths), 2)
        parts = [self.quote(name) + (f"({share})" if lengths.get(name, 0) > share else "") for name in names]
        is_whole = len(names) == len(natives) and all(each <= share for each in lengths.values())
        kind = "unique index" if unique and is_whole else "index"
        return [f"{kind} {unused_name()} ({', '.join(parts)})"] if parts else []

    def _check_storable(self, column: TableColumn, values: pa.Array) -> None:
        if pa.types.is_floating(values.type) and pc.is_finite(values).false_count:
            fault = "NaN or infinity, which MySQL cannot keep; filter them out, or cast the column to text"
        elif column.native == "json" and mysql_types.rounds_json(values):
            fault = "JSON with numbers that MySQL would round; change the table's column to longtext"
        else:
            return
        raise self.failure(Cause(f"`{column.name}` has {fault}"))


def _longest(native: str) -> int | None:
    """Give the length that an index must allow for, if the type is one of text or bytes."""
    if sized := re.match(r"(?:var)?(?:char|binary)\(([0-9]+)\)", native):
        return int(sized[1])
    return 2**32 if re.match(r"\w*(text|blob)", native) else None


def _in_unicode(value: Expression) -> Expression:
    return sa.cast(value, mysql.CHAR(charset="utf8mb4"))


def _sendable(values: pa.Array) -> list[object]:
    """Give times as text in UTC, since drivers drop a time's zone without converting it."""
    if pa.types.is_timestamp(values.type):
        values = values.cast(pa.timestamp("us"))
    listed: list[object] = (
        values.cast(pa.string()) if pa.types.is_temporal(values.type) else values
    ).to_pylist()
    return listed
