"""A connection to MySQL whose settings are ours and whose stream of rows can be stopped, and its errors."""

import os
import re
import socket
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from typing import Any

import sqlalchemy as sa

from patternops_core.contracts.errors import TransientError
from patternops_core.toolkit.database.database import ROWS_AT_ONCE, Database, Fetched, next_batch_rows
from patternops_core.toolkit.database.model import Query
from patternops_core.toolkit.database.session import LOST, Cause, Operation, driver_error, make_engine

INTERRUPTED = 1317
_FIX_ROWS = "catch such rows with a check, or change the table, as when the key has changed"
_TERMINAL = {
    (1045, 1698): "the user or the password was refused; fix `url`",
    (1044, 1142, 1143, 1227, 1370): "permission denied; grant the user what it lacks",
    (1130,): "the server does not let this user in from here; create an account for this host",
    (1049,): "the database does not exist; create it, or fix `url`",
    (3159,): "the server asks for TLS; add `ssl_ca` to `url`",
    (1146,): "a table that it needs does not exist; create it",
    (1048, 1364): "a NULL is not allowed; make the column `required`, or give the table's column a default",
    (1062,): (
        "a unique key would be doubled; publish with `merge` on that key or drop it, and if keys differ "
        "only in case, accents or trailing spaces, give the column the collation utf8mb4_0900_bin"
    ),
    (1451, 1452): "a foreign key would be broken; publish the tables in order, or use `merge`",
    (3819, 4025): f"a row breaks a constraint; {_FIX_ROWS}",
    (1406,): f"a text is too long for its column; {_FIX_ROWS}",
    (1264, 1690): f"a number is out of its column's range; {_FIX_ROWS}",
    (1265, 3140, 3157): f"a value does not fit its type; {_FIX_ROWS}",
    (1292,): (
        "a value does not fit its type; a TIMESTAMP holds only 1970 to 2038, "
        "so for other instants change the column to datetime(6) comment 'utc'"
    ),
    (1366, 3988): "a text has a character that its column's character set lacks; change it to utf8mb4",
    (1425,): "a decimal can have at most 30 places; cast the column in the dataset",
    (1117, 1118): "the table would have too many columns, or too wide a row; publish fewer columns",
    (1153, 1301): "a row is larger than the server's `max_allowed_packet`; raise that",
    (1290, 1792, 1836): ("it may not write here; publish to the primary, and read views that write nothing"),
    (1288, 1471): "it is not a table; publish to the table behind it",
    (1356,): "the view needs a table, a column or a right that is gone; create it again",
    (3105,): "a generated column cannot be written; leave it out of the dataset",
    (3959,): "a check constraint names the column; drop it, run again, and then add it again",
    (1665,): "the server logs statements, which is unsafe here; set its `binlog_format` to ROW",
    (1644,): "a trigger or a function raised an error",
}
_TRANSIENT = {
    (2002, 2003, 2005): "the server could not be reached; check the host and the port in `url`",
    (1053, 1927, 2006, 2013, 2055, 4031): LOST.text,
    (1040, 1203, 1226): "the server has no connection to spare",
    (1021, 1114): "the server's disk is full",
    (1037, 1038, 1041): "the server is short of memory",
    (1205,): "another transaction held a lock for too long",
    (1213, 3058): "it collided with another transaction",
    (1412,): "the table was altered while it was being read",
    (INTERRUPTED, 1969, 3024): "the query was cancelled, perhaps by the server's `max_execution_time`",
}
# Each is held to the start or the end of a message, where no value can stand.
_NAMES = {
    "column": re.compile(r"^(?:Column|Field) '(\w+)' |for column '(\w+)' at row [0-9]+$"),
    "key": re.compile(r"for key '([\w.]+)'$"),
    "constraint": re.compile(r"^Check constraint '(\w+)' "),
}


def number(error: Any) -> int | None:
    return next((each for each in error.args[:1] if isinstance(each, int)), None)


def explain(error: Any) -> Cause | None:
    """Explain a driver's error by its number, if it has one. MySQL's messages quote rows and users."""
    if not (code := number(error)):
        return None
    message = str(error.args[1]) if len(error.args) > 1 else ""
    if code in (2003, 2026) and re.search("SSL|certificate", message):
        return Cause("no trusted TLS connection could be made; check `ssl_ca` and the host's name in `url`")
    details = [f"error {code}"]
    for label, pattern in _NAMES.items():
        if code != 1644 and (found := pattern.search(message)):  # A trigger's message may be anything.
            details.append(f"{label} `{found[found.lastindex or 1]}`")
    told = f"({', '.join(details)})"
    if passing := next((text for codes, text in _TRANSIENT.items() if code in codes), None):
        return Cause(f"{passing} {told}", TransientError)
    lasting = next((text for codes, text in _TERMINAL.items() if code in codes), "the server refused")
    fault, mark, fix = lasting.partition("; ")
    return Cause(f"{fault} {told}{mark}{fix}")


# A server may have other defaults for all of these. Without a strict mode it cuts values to fit.
_SETTINGS = """
    set time_zone = '+00:00', sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION',
        sql_select_limit = 18446744073709551615, sql_safe_updates = 0, sql_auto_is_null = 0,
        sql_quote_show_create = 1, net_write_timeout = 86400, wait_timeout = 86400
"""
_SERVER = "select concat_ws(' ', @@hostname, @@port, @@server_id), connection_id()"
_FIRST_ROWS = 16
_KILL_SECONDS = 2


def mysql_engine(url: sa.URL, **arguments: Any) -> sa.Engine:
    # In any other character set, the server would send `?` for the characters that it lacks.
    engine = make_engine(url.update_query_dict({"charset": "utf8mb4"}), connect_args=arguments)
    sa.event.listen(engine, "connect", _apply_settings, insert=True)  # Before SQLAlchemy reads `sql_mode`.
    sa.event.listen(engine, "invalidate", _forget_stream)
    return engine


def _forget_stream(driver: Any, *_: Any) -> None:
    """Keep PyMySQL from reading the rest of a result from a closed socket, which prints a traceback."""
    if result := getattr(driver, "_result", None):
        result.unbuffered_active = False


def _apply_settings(driver: Any, _record: Any) -> None:
    with closing(driver.cursor()) as cursor:
        cursor.execute(_SETTINGS)


class MySQLSession(Database):
    def __init__(self, engine: sa.Engine, operation: Operation) -> None:
        self._stream: sa.CursorResult[Any] | None = None
        self._server, self._id = "", 0
        super().__init__(engine, operation)
        try:
            with self.exclusive():
                found: Sequence[Any] = self.connection.exec_driver_sql(_SERVER).one()
                self._server, self._id = found
                self.connection.rollback()
        except BaseException:
            self.close()
            raise
        sa.event.listen(self.connection, "before_execute", lambda *_: self._end_stream())

    def fetch(self, query: Query, kinds: Sequence[str]) -> Iterator[Fetched]:
        """Stream the rows. MySQL sends one result at a time, so a read that another displaced restarts."""
        if not self.connection.dialect.supports_server_side_cursors:
            yield from super().fetch(query, kinds)
            return
        stream, count = None, _FIRST_ROWS
        given: list[tuple[int, int]] = []
        while True:
            with self.exclusive():
                if stream is None or stream is not self._stream:
                    stream = self._start_stream(query, given)
                if not (rows := stream.fetchmany(count)):
                    self._stream = None
                    return
            given.append((len(rows), hash(tuple(rows))))
            yield (batch := self.converted(rows, kinds))
            count = next_batch_rows(count, sum(values.nbytes for values, _ in batch), ROWS_AT_ONCE)

    def abandon(self) -> None:
        if self._stream:
            self._kill_query()

    def interrupt(self) -> None:
        """Stop a query. Killing it frees the server, and disconnecting frees us even if that is silent."""
        self._kill_query()
        if own := getattr(self.driver, "_sock", None):
            with socket.socket(fileno=os.dup(own.fileno())) as line:
                line.shutdown(socket.SHUT_RDWR)

    def explain_refusal(self, error: Exception) -> Cause:
        return explain(driver_error(error)) or super().explain_refusal(error)

    def explain(self, error: Exception) -> Cause:
        return explain(driver_error(error)) or super().explain(error)

    def _start_stream(self, query: Query, given: Sequence[tuple[int, int]]) -> sa.CursorResult[Any]:
        """Run the query, and pass over the batches, each a size and a hash, that were given before."""
        options = {"stream_results": True, "max_row_buffer": 1}
        stream = self._stream = self.connection.execute(query, execution_options=options)
        if any(hash(tuple(stream.fetchmany(count))) != digest for count, digest in given):
            raise self.failure(Cause("its rows changed while it was being read", TransientError))
        return stream

    def _end_stream(self) -> None:
        stream, self._stream = self._stream, None
        if stream is None or stream.closed or self.connection.invalidated:
            return
        self._kill_query()
        try:
            while stream.fetchmany(_FIRST_ROWS):
                pass
        except sa.exc.DBAPIError as error:
            if number(driver_error(error)) != INTERRUPTED:
                raise

    def _kill_query(self) -> None:
        url = self.connection.engine.url
        limits = (
            ("connect_timeout", "read_timeout") if url.get_driver_name() in ("pymysql", "mysqldb") else ()
        )
        engine = mysql_engine(url, **dict.fromkeys(limits, _KILL_SECONDS))
        with suppress(sa.exc.SQLAlchemyError), engine.connect() as other:
            # Behind a load balancer, the id may be that of someone's connection to another server.
            if other.exec_driver_sql(_SERVER).scalar() == self._server:
                other.exec_driver_sql(f"kill query {self._id}")
