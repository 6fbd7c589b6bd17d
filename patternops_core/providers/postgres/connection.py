"""PostgreSQL through psycopg, which lets rows pass in bulk without becoming Python's."""

import re
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import repeat
from typing import Any
from urllib.parse import parse_qsl

import psycopg
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from psycopg import sql
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from patternops_core.contracts import database_urls
from patternops_core.contracts.database_urls import driver_url
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.provider import Site
from patternops_core.providers.postgres.provider import Options
from patternops_core.toolkit.database.connection import TableConnection
from patternops_core.toolkit.database.database import ROWS_AT_ONCE
from patternops_core.toolkit.database.model import Table, TableColumn
from patternops_core.toolkit.database.postgresql import PostgreSQL
from patternops_core.toolkit.database.session import make_engine
from patternops_core.toolkit.database.values import to_hex

_URL = re.compile(r"postgres(?:ql)?(?:\+\w+)?://((?:[^@/]*@)?[^?]*)\??(.*)", re.IGNORECASE | re.DOTALL)
_FORM = "write it like postgresql://user:password@host:5432/database, with special characters percent-encoded"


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


def connect(options: Options, site: Site) -> TableConnection:
    # Nothing is prepared, since a pooler may give each transaction another connection.
    open_driver = partial(psycopg.connect, prepare_threshold=None, **parameters(options.url))
    engine = make_engine("postgresql+psycopg://", creator=open_driver, use_native_hstore=False)
    return TableConnection(partial(BulkPostgreSQL, engine))


class BulkPostgreSQL(PostgreSQL):
    def lines(self, statement: str) -> bytes:
        with self.driver.execute(statement) as cursor:
            result = cursor.pgresult
            return b"\n".join(map(result.get_value, range(result.ntuples), repeat(0)))

    def send(self, table: Table, columns: Sequence[TableColumn], batches: Iterable[pa.RecordBatch]) -> None:
        statement = sql.SQL("copy {} ({}) from stdin (format csv)").format(
            sql.Identifier(*filter(None, (table.name.schema, table.name.name))),
            sql.SQL(", ").join(sql.Identifier(each.name) for each in columns),
        )
        with self.driver.cursor() as cursor, cursor.copy(statement) as copy:
            for batch in batches:
                for start in range(0, len(batch), ROWS_AT_ONCE):
                    copy.write(as_csv(batch.slice(start, ROWS_AT_ONCE)))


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
