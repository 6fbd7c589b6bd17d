"""One session in Snowflake, whose errors are ours and whose queries end when the attempt does."""

import base64
import json
import secrets
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import closing, contextmanager, suppress
from typing import Any, BinaryIO, TypeVar
from urllib.parse import urlsplit

import pyarrow as pa
import snowflake.connector
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from snowflake.connector.errors import Error

from patternops_core.contracts.errors import (
    StageError,
    StageTimeoutError,
    TerminalError,
    TransientError,
    UnknownOutcomeError,
)
from patternops_core.contracts.telemetry import current_labels
from patternops_core.providers.snowflake import errors
from patternops_core.providers.snowflake.provider import Options
from patternops_core.toolkit.database.session import Cause, Operation

_LONGEST_LABEL = 150  # So that a tag stays within 2,000 characters.
_LOGIN_SECONDS = 30
# An account or a user may have other defaults for all of these.
_SETTINGS = {
    "TIMEZONE": "UTC",
    "WEEK_START": 1,
    "QUOTED_IDENTIFIERS_IGNORE_CASE": False,
    "DATE_INPUT_FORMAT": "AUTO",
    "TIME_INPUT_FORMAT": "AUTO",
    "TIMESTAMP_INPUT_FORMAT": "AUTO",
    "DATE_OUTPUT_FORMAT": "YYYY-MM-DD",
    "TIME_OUTPUT_FORMAT": "HH24:MI:SS.FF6",
    "TIMESTAMP_NTZ_OUTPUT_FORMAT": "YYYY-MM-DD HH24:MI:SS.FF6",
    "ROWS_PER_RESULTSET": 0,
    "ABORT_DETACHED_QUERY": True,
    # A killed client's transaction gives way once it has blocked another and been idle for five minutes.
    "LOCK_TIMEOUT": 900,
    "CLIENT_TELEMETRY_ENABLED": False,
}


def arguments(options: Options) -> dict[str, Any]:
    labels = {key: value[:_LONGEST_LABEL] for key, value in current_labels().items()}
    tag = json.dumps({"application": "patternops", **labels}, ensure_ascii=False)
    given: dict[str, Any] = {
        "account": options.account,
        "user": options.user,
        "password": options.password,
        "role": options.role,
        "warehouse": options.warehouse,
        "database": options.database,
        "schema": options.schema_,
        "session_parameters": _SETTINGS | {"QUERY_TAG": tag},
        "autocommit": True,
        "paramstyle": "qmark",  # Any other would write the values into the statement.
        "arrow_number_to_decimal": True,
        "login_timeout": _LOGIN_SECONDS,
        "platform_detection_timeout_seconds": 0.0,  # It would ask the clouds' metadata services.
        "log_imported_packages_in_telemetry": False,
    }
    if options.private_key:
        given |= {
            "authenticator": "SNOWFLAKE_JWT",
            "private_key": _key(options.private_key, options.private_key_passphrase),
        }
    if options.url:
        url = urlsplit(options.url)
        given |= {
            "protocol": url.scheme,
            "host": url.hostname,
            "port": url.port or (443 if url.scheme == "https" else 80),
        }
    return {key: value for key, value in given.items() if value is not None}


def _key(pem: str, passphrase: str | None) -> bytes:
    try:
        # Airflow's `private_key_content` is the PEM text in base64.
        text = pem.encode() if "-----BEGIN" in pem else base64.b64decode(pem)
        key = serialization.load_pem_private_key(text, passphrase.encode() if passphrase else None)
    except (TypeError, ValueError, UnsupportedAlgorithm):
        raise TerminalError(
            "`private_key` cannot be read; give the key's PEM text, as `${file:PATH}` does, or its base64, "
            "and `private_key_passphrase` just if the key is encrypted"
        ) from None
    return key.private_bytes(
        serialization.Encoding.DER, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


_WATCH_SECONDS = 0.1
_CLEANUP_SECONDS = 5
_Result = TypeVar("_Result")


class Session:
    def __init__(self, options: Options, operation: Operation) -> None:
        self._options = options
        self.operation, self.failure = operation, operation.failure
        self._interrupted = self._commit_unanswered = False
        self._in_transaction = False
        given = arguments(options)
        self._driver: Any = None
        self._driver = self._call_with_deadline(
            lambda: snowflake.connector.connect(**given), errors.explain_refusal
        )

    @property
    def is_lost(self) -> bool:
        return self._interrupted or self._commit_unanswered

    @property
    def summary(self) -> str:
        ((version,),) = self.rows("select current_version()")
        return f"Snowflake {version}"

    def run(self, sql: str, values: Sequence[object] = (), *, file: BinaryIO | None = None) -> Any:
        """Run a statement, and give its cursor.

        The query history keeps `values`, so none may be protected.
        """
        return self._call_with_deadline(
            lambda: self._driver.cursor().execute(sql, list(values) or None, file_stream=file)
        )

    def define(self, sql: str) -> None:
        """Run DDL, which must not be within a transaction since it would commit it."""
        assert not self._in_transaction
        self.run(sql)

    def rows(self, sql: str, values: Sequence[object] = ()) -> list[tuple[Any, ...]]:
        rows: list[tuple[Any, ...]] = self._call_with_deadline(self.run(sql, values).fetchall)
        return rows

    def records(self, sql: str, values: Sequence[object] = ()) -> list[dict[str, Any]]:
        cursor = self.run(sql, values)
        names = [each[0] for each in cursor.description or ()]
        return [dict(zip(names, row, strict=True)) for row in self._call_with_deadline(cursor.fetchall)]

    def change(self, sql: str, values: Sequence[object] = ()) -> int:
        """Run DML, and return how many rows it inserted, updated or deleted."""
        return int(self.run(sql, values).rowcount or 0)

    def tables(self, sql: str, values: Sequence[object] = ()) -> Iterator[pa.Table]:
        """Stream a result in pieces. Snowflake keeps it, so other queries can run between them."""
        pieces = self.run(sql, values).fetch_arrow_batches(force_microsecond_precision=True)
        while (piece := self._call_with_deadline(lambda: next(pieces, None))) is not None:
            yield piece

    def temporary_table(self, definition: str) -> str:
        """Create a table that goes with the session, and that Fail-safe does not keep. Return its name."""
        name = temporary_name()
        self.define(f"create temporary table {name} {definition}")
        return name

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Run a block in a transaction. Raise UnknownOutcomeError if COMMIT gets no answer."""
        self.run("begin transaction")
        self._in_transaction = True
        try:
            yield
        except BaseException:
            self._in_transaction = False
            self._roll_back()  # A failed statement leaves the transaction open.
            raise
        self._in_transaction = False
        try:
            self.run("commit")
        except StageError as error:
            # If COMMIT never arrived, this frees the locks for whoever looks the outcome up.
            self._roll_back()
            if isinstance(error, TerminalError):
                raise
            self._commit_unanswered = True
            raise UnknownOutcomeError(f"the commit got no answer: {error}") from None

    def lock(self, table: str, counter: str, row: str = "true") -> bool:
        """Wait for a table's lock by adding one to a row's counter. Returns whether there is such a row.

        Only a session that starts after a commit is sure to see it. So a new one reads the counter too, and
        if this one has missed a commit, it fails before it can act on what it saw.
        """
        if self.change(f"update {table} set {counter} = {counter} + 1 where {row}") != 1:
            return False
        query = f"select {counter} from {table} where {row}"
        with closing(Session(self._options, self.operation)) as later:
            committed = later.rows(query)
        if self.rows(query) != [(count + 1,) for (count,) in committed]:
            raise self.failure(Cause("its session does not yet see another's commit", TransientError))
        return True

    def interrupt(self) -> None:
        """Have the thread that waits for a query cancel it. This is called from another thread."""
        self._interrupted = True

    def close(self) -> None:
        self._best_effort(self._driver.close)

    def _call_with_deadline(
        self, work: Callable[[], _Result], explain: Callable[[Error], Cause] = errors.explain
    ) -> _Result:
        """Call the connector in a thread, which is left behind if the attempt ends first."""
        self._require_time()
        outcome = _in_thread(work)
        try:
            while wait([outcome], _WATCH_SECONDS).not_done:
                self._require_time()
        except BaseException:
            if self._driver:
                cancel = f"select system$cancel_all_queries({int(self._driver.session_id or 0)})"
                self._best_effort(lambda: self._driver.cursor().execute(cancel))
            raise
        error = outcome.exception()
        if isinstance(error, Error):
            raise self.failure(explain(error))
        return outcome.result()

    def _roll_back(self) -> None:
        self._best_effort(lambda: self._driver.cursor().execute("rollback"))

    def _require_time(self) -> None:
        self.operation.check_deadline()
        if self._interrupted:
            raise StageTimeoutError("the query was interrupted")

    @staticmethod
    def _best_effort(work: Callable[[], object]) -> None:
        """Try something for a few seconds and ignore its failure, since Snowflake may no longer answer."""
        with suppress(Error, TimeoutError):
            _in_thread(work).result(_CLEANUP_SECONDS)


def temporary_name() -> str:
    return f"patternops_{secrets.token_hex(8)}"


def _in_thread(work: Callable[[], _Result]) -> Future[_Result]:
    outcome: Future[_Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="patternops-snowflake", daemon=True).start()
    return outcome
