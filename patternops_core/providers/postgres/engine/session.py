"""One connection, whose errors are ours."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psycopg

from patternops_core.contracts.errors import StageError, StageTimeoutError, TerminalError, TransientError
from patternops_core.providers.postgres.connection import parameters
from patternops_core.providers.postgres.engine import helpers
from patternops_core.toolkit.database import postgresql_errors
from patternops_core.toolkit.database.postgresql import cancel_and_disconnect
from patternops_core.toolkit.transpiler.dialects.postgres.casts import quoted
from patternops_core.toolkit.transpiler.faults import CAUSES

_OLDEST_SERVER = 150000
_SETTINGS = {
    "DateStyle": "ISO, YMD",
    "IntervalStyle": "postgres",
    "standard_conforming_strings": "on",
    "extra_float_digits": "3",
    "bytea_output": "hex",
    "client_min_messages": "error",
    "search_path": "pg_catalog",
    "default_transaction_isolation": "read committed",
    "idle_session_timeout": "0",
    "jit": "off",
    "hash_mem_multiplier": "8",
    # Temporary tables have no statistics, which would put source values into the catalog.
    "enable_nestloop": "off",
}
_OF_VALUES = {
    "22003": CAUSES["overflow"],
    "22012": CAUSES["division"],
    "21000": "a subquery gave several rows where one was needed",
    "2201F": "a number is outside the range that a function accepts",
    "2BP01": "a view or a table of yours depends on the dataset's view, whose columns have changed; drop it",
    "54011": "there are more columns than PostgreSQL allows; drop some with `other_columns: drop`",
    "54000": "a row is wider than PostgreSQL allows; drop some columns with `other_columns: drop`",
}


class Session:
    def __init__(self, url: str, settings: dict[str, str]) -> None:
        try:
            self._driver = psycopg.connect(autocommit=True, prepare_threshold=None, **parameters(url))
        except psycopg.Error as error:
            cause = postgresql_errors.explain_refusal(error)
            raise cause.kind(f"the engine cannot connect: {cause.text}") from None
        self._mutex = threading.RLock()  # User code reads its inputs from a thread of its own.
        self._helpers: set[str] = set()
        self._interrupted = False
        try:
            info = self._driver.info
            if info.server_version < _OLDEST_SERVER or info.parameter_status("server_encoding") != "UTF8":
                raise TerminalError("the engine needs PostgreSQL 15 or later, and a database in UTF8")
            self.run(
                "; ".join(f"set {key} = {quoted(value)}" for key, value in (_SETTINGS | settings).items())
            )
        except BaseException:
            self.close()
            raise

    @property
    def is_lost(self) -> bool:
        return self._driver.closed

    def run(self, sql: str, values: Sequence[object] | None = None) -> psycopg.Cursor[Any]:
        """Run a statement. The server may log `values`, so they must hold nothing that is protected."""
        with self._mutex, self._errors():
            for name, statement in helpers.needed_by(sql):
                if name not in self._helpers:
                    self._driver.execute(statement)
                    self._helpers.add(name)
            return self._driver.execute(sql, values)

    def rows(self, sql: str, values: Sequence[object] | None = None) -> list[tuple[Any, ...]]:
        return self.run(sql, values).fetchall()

    def one(self, sql: str, values: Sequence[object] | None = None) -> Any:
        """Run a query, and return the first value of its first row, if there is one."""
        return (self.run(sql, values).fetchone() or [None])[0]

    def copy(self, table: str, lines: bytes | memoryview) -> None:
        statement = f"copy {table} from stdin (format csv)"
        with self._mutex, self._errors(), self._driver.cursor() as cursor, cursor.copy(statement) as copy:
            copy.write(lines)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._mutex:
            self.run("begin")
            try:
                yield
            except BaseException:
                self._helpers.clear()  # Those that it created go with it.
                with suppress(StageError):
                    self.run("rollback")
                raise
            self.commit()

    def commit(self) -> None:
        self.run("commit")

    def interrupt(self) -> None:
        self._interrupted = True
        with suppress(psycopg.Error, OSError):
            cancel_and_disconnect(self._driver)

    def close(self) -> None:
        self._driver.close()

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            raise self._translate(error) from None

    def _translate(self, error: psycopg.Error) -> StageError:
        state = error.sqlstate or ""
        if self._interrupted:
            return StageTimeoutError("the query was interrupted")
        # Class 42 is raised before any row is read, and so can quote only the query.
        if state == helpers.OUR_ERROR or (state.startswith(("42", "0A")) and state != "42501"):
            return TerminalError(error.diag.message_primary)
        if state in _OF_VALUES or state.startswith("22"):
            cause = _OF_VALUES.get(state, f"the engine refused a value (SQLSTATE {state})")
            return TerminalError(f"{cause} (values are never shown)")
        if told := postgresql_errors.explain(error):
            return told.kind(f"the engine failed: {told.text}")
        return TransientError("the connection to the engine was lost")
