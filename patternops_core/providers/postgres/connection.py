"""PostgreSQL through psycopg, which lets rows pass in bulk without becoming Python's."""

import re
import selectors
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import repeat
from typing import Any
from urllib.parse import parse_qsl

import psycopg
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import sqlalchemy as sa
from psycopg import pq, sql
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from patternops_core.contracts import database_urls
from patternops_core.contracts.database_urls import driver_url
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.provider import Site
from patternops_core.providers.postgres.log.source import LoggedConnection
from patternops_core.providers.postgres.provider import Options
from patternops_core.toolkit.database.database import ROWS_AT_ONCE, Fetched, Prefixed, next_batch_rows
from patternops_core.toolkit.database.model import Query, Table, TableColumn
from patternops_core.toolkit.database.postgresql import PostgreSQL, parsed_in_thread
from patternops_core.toolkit.database.session import make_engine
from patternops_core.toolkit.database.values import to_hex

_URL = re.compile(r"postgres(?:ql)?(?:\+\w+)?://((?:[^@/]*@)?[^?]*)\??(.*)", re.IGNORECASE | re.DOTALL)
_FORM = "write it like postgresql://user:password@host:5432/database, with special characters percent-encoded"

# Where most of a table's values lie out of line, its pages say too little of a batch's size.
_PAGES = """
    select pg_relation_size(c.oid) / cast(current_setting('block_size') as integer)
    from pg_class c join pg_namespace n on n.oid = c.relnamespace
    where n.nspname = :schema and c.relname = :name and c.relkind = 'r' and not c.relhassubclass
        and has_table_privilege(c.oid, 'select')
        and coalesce(pg_relation_size(nullif(c.reltoastrelid, 0)), 0) <= pg_relation_size(c.oid)
"""
_IN_PAGES = sa.text("ctid >= cast(:first as tid) and ctid < cast(:end as tid)")
_LEAST_PAGES, _MOST_PAGES = 128, 1024
_COPY_CSV = pyarrow.csv.ParseOptions(newlines_in_values=True)


def parameters(url: str) -> dict[str, Any]:
    """Parse a URL into libpq's parameters. libpq's own errors quote the URL, so none is passed on."""
    found = _URL.fullmatch(url.strip())
    # A second @ is part of a password, the rest of which would be looked up as a host.
    if not found or "@" in found[1].partition("@")[2]:
        raise TerminalError(f"`url` is not a PostgreSQL URL; {_FORM}")
    try:
        server, query = _URL.findall(driver_url(found[0]))[0]
        given = conninfo_to_dict(make_conninfo(f"postgresql://{server}", **dict(parse_qsl(query))))
    except (psycopg.Error, TypeError, ValueError):
        raise TerminalError(
            f"`url` cannot be read, or has a parameter that libpq does not know; {_FORM}"
        ) from None
    return given | database_urls.libpq_defaults(given)


def connect(options: Options, site: Site) -> LoggedConnection:
    # Nothing is prepared, since a pooler may give each transaction another connection.
    open_driver = partial(psycopg.connect, prepare_threshold=None, **parameters(options.url))
    engine = make_engine("postgresql+psycopg://", creator=open_driver, use_native_hstore=False)
    return LoggedConnection(partial(BulkPostgreSQL, engine))


class BulkPostgreSQL(PostgreSQL):
    def lines(self, statement: str) -> bytes:
        with self.driver.execute(statement) as cursor:
            result = cursor.pgresult
            return b"\n".join(map(result.get_value, range(result.ntuples), repeat(0)))

    def fetch_whole(self, table: Table, query: Query, kinds: Sequence[str]) -> Iterator[Fetched]:
        """Read a large, plain table by COPY, which costs the server about half of what a cursor does.

        Each COPY takes a range of pages and runs to its end, so other queries can come between two batches.
        """
        with self.exclusive():
            pages = self.connection.scalar(sa.text(_PAGES), vars(table.name)) or 0
            by_pages = pages >= _LEAST_PAGES and self._seeks_pages(query)
        if not by_pages:
            return self.fetch(query, kinds)
        padded = query.with_only_columns(sa.null(), *query.selected_columns, sa.null())
        return parsed_in_thread(self._page_texts(padded, pages), kinds, _COPY_CSV)

    def _seeks_pages(self, query: Query) -> bool:
        """Before PostgreSQL 14, and in some extensions' tables, each range would be a scan of them all."""
        plan = self.connection.scalar(Prefixed("explain (format json)", _in_pages(query, 0, 1)))
        return bool(plan[0]["Plan"]["Node Type"] == "Tid Range Scan")

    def _page_texts(self, query: Query, pages: int) -> Iterator[bytes]:
        """`pages` was measured after the snapshot was taken, so all of its rows lie within them."""
        first, count = 0, 1
        while first < pages:
            compiled = _in_pages(query, first, first + count).compile(self.connection)
            statement = f"copy ({compiled}) to stdout (format csv)"
            with self.exclusive(), self.driver.cursor() as cursor, cursor.copy(statement, compiled.params):
                text = _copied_out(self.driver.pgconn)
            if text:
                yield text
            first, count = first + count, next_batch_rows(count, len(text), _MOST_PAGES)

    def send(self, table: Table, columns: Sequence[TableColumn], batches: Iterable[pa.RecordBatch]) -> None:
        statement = sql.SQL("copy {} ({}) from stdin (format csv)").format(
            sql.Identifier(*filter(None, (table.name.schema, table.name.name))),
            sql.SQL(", ").join(sql.Identifier(each.name) for each in columns),
        )
        with self.driver.cursor() as cursor, cursor.copy(statement) as copy:
            for batch in batches:
                for start in range(0, len(batch), ROWS_AT_ONCE):
                    copy.write(as_csv(batch.slice(start, ROWS_AT_ONCE)))


def _in_pages(query: Query, first: int, end: int) -> Query:
    return query.where(_IN_PAGES.bindparams(first=f"({first},0)", end=f"({end},0)"))


def _copied_out(connection: pq.abc.PGconn) -> bytes:
    """Read all that a COPY sends. psycopg's own loop takes five times as long for each row."""
    text, next_row = bytearray(), connection.get_copy_data
    with selectors.DefaultSelector() as selector:
        selector.register(connection.socket, selectors.EVENT_READ)
        size = 0
        while size >= 0:
            size, row = next_row(1)
            if size > 0:
                text += row
            elif size == 0:
                selector.select(
                    0.1
                )  # Not for ever, since TLS may hold bytes that the socket no longer shows.
                connection.consume_input()
    for result in list(iter(connection.get_result, None)):
        if result.status != pq.ExecStatus.COMMAND_OK:
            raise psycopg.errors.error_from_result(result)
    return bytes(text)


def as_csv(batch: pa.RecordBatch) -> memoryview:
    """Write a batch as CSV for COPY, in which all text is quoted and NULL is nothing."""
    columns = list(map(_writable, batch.columns))
    sink = pa.BufferOutputStream()
    options = pyarrow.csv.WriteOptions(include_header=False)
    pyarrow.csv.write_csv(pa.record_batch(columns, batch.schema.names), sink, options)
    return memoryview(sink.getvalue())


def _writable(values: pa.Array) -> pa.Array:
    if values.type == pa.binary():
        return pc.binary_join_element_wise("\\x", to_hex(values).cast(pa.string()), "")
    if pa.types.is_timestamp(values.type) and values.type.tz:
        # Arrow takes over ten times as long to write a time that has a zone.
        in_utc = values.cast(pa.timestamp(values.type.unit))
        return pc.binary_join_element_wise(in_utc.cast(pa.string()), "Z", "")
    return values
