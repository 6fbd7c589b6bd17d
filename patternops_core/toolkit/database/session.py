"""One connection to a database, whose errors quote nothing and whose queries end at the deadline."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa
from sqlalchemy.pool import NullPool

from patternops_core.contracts.errors import (
    StageError,
    TerminalError,
    TransientError,
    UnknownOutcomeError,
)

_WATCH_SECONDS = 0.1


@dataclass(frozen=True)
class Operation:
    """What a session is opened for."""

    doing: str
    """Follows `cannot` in an error."""
    writes: bool = False
    check_deadline: Callable[[], None] = lambda: None

    def failure(self, cause: "Cause") -> StageError:
        return cause.kind(f"cannot {self.doing}: {cause.text}")


@dataclass(frozen=True)
class Cause:
    """Why something failed, in our own words: a driver's may quote rows and passwords."""

    text: str
    kind: type[StageError] = TerminalError


LOST = Cause("the connection to the database was lost", TransientError)


def make_engine(url: sa.URL | str, **options: Any) -> sa.Engine:
    return sa.create_engine(
        url,
        poolclass=NullPool,
        pool_reset_on_return=None,
        hide_parameters=True,
        enable_from_linting=False,
        **options,
    )


class Session:
    def __init__(self, engine: sa.Engine, operation: Operation) -> None:
        self.operation = operation
        self._errors = (sa.exc.SQLAlchemyError, engine.dialect.loaded_dbapi.Error)
        self._mutex = threading.RLock()
        self._closing = threading.Event()
        try:
            self.connection = engine.connect()
        except self._errors as error:
            raise self.failure(self.explain_refusal(error)) from None
        self.driver: Any = self.connection.connection.driver_connection
        self._watcher = threading.Thread(target=self._watch, name="patternops-deadline", daemon=True)
        self._watcher.start()

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Lock the connection and translate its errors. All use needs this, since engines read in threads."""
        with self._mutex:
            self.operation.check_deadline()
            try:
                yield
            except self._errors as error:
                failure = self.failure(self.explain(error))
            else:
                return
        try:
            self.operation.check_deadline()  # Whatever an interrupted query raised, the timeout is the cause.
        except StageError as timeout:
            raise timeout from None
        raise failure from None

    def commit(self) -> None:
        self.operation.check_deadline()
        try:
            self.send_commit()
        except self._errors as error:
            cause = self.explain(error)
            if cause.kind is TerminalError:  # The database answered, and said no.
                raise self.failure(cause) from None
            raise UnknownOutcomeError(
                f"the commit to {self.operation.doing} got no answer: {cause.text}"
            ) from None

    def close(self) -> None:
        """Close the connection, which undoes what was not committed."""
        self._closing.set()
        self._watcher.join()
        while not self._mutex.acquire(timeout=_WATCH_SECONDS):  # A query that nobody waits for any more.
            self._stop_query()
        try:
            with suppress(*self._errors):
                self.abandon()
            with suppress(*self._errors):
                self.connection.invalidate()
                self.connection.close()
        finally:
            self._mutex.release()

    def failure(self, cause: Cause) -> StageError:
        return self.operation.failure(cause)

    def send_commit(self) -> None:
        self.connection.commit()

    def abandon(self) -> None:
        """End a read that was left unfinished, if closing the connection does not."""

    def interrupt(self) -> None:
        """Stop the query, from another thread. Drivers have no standard for it, but these names are usual."""
        if stop := getattr(self.driver, "interrupt", None) or getattr(self.driver, "cancel", None):
            stop()

    def explain_refusal(self, error: Exception) -> Cause:
        return Cause(f"no connection could be made ({_named(error)}); check `url`", TransientError)

    def explain(self, error: Exception) -> Cause:
        if getattr(error, "connection_invalidated", False):
            return LOST
        if isinstance(error, sa.exc.IntegrityError):
            return Cause(f"a row breaks one of the table's constraints ({_named(error)})")
        kind = TransientError if isinstance(error, sa.exc.OperationalError) else TerminalError
        return Cause(f"the database refused ({_named(error)}); its own log says why", kind)

    def _watch(self) -> None:
        while not self._closing.wait(_WATCH_SECONDS):
            try:
                self.operation.check_deadline()
            except StageError:
                self._stop_query()

    def _stop_query(self) -> None:
        with suppress(OSError, *self._errors):
            self.interrupt()


def driver_error(error: Exception) -> Any:
    return getattr(error, "orig", None) or error


def _named(error: Exception) -> str:
    original = driver_error(error)
    number = next((each for each in original.args[:1] if isinstance(each, int)), None)
    return type(original).__name__ + (f" {number}" if number else "")
