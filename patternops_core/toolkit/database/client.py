"""A database as a `use` stage's function sees it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import sqlalchemy as sa

from patternops_core.contracts.clients import Opening
from patternops_core.contracts.errors import StageError, TerminalError
from patternops_core.toolkit.database.database import Database
from patternops_core.toolkit.database.session import Operation, driver_error

Values = Mapping[str, Any] | Sequence[Mapping[str, Any]]


def operation_of(opening: Opening) -> Operation:
    return Operation(f"run a statement on `{opening.name}`", True, opening.check_deadline)


def bound_values(sql: str, values: Values) -> list[dict[str, Any]]:
    """Give one mapping for each execution. A driver's complaint about them would quote the others."""
    many = [dict(each) for each in ([values] if isinstance(values, Mapping) else values)]
    for name in sa.text(sql).compile().params:
        if any(name not in each for each in many):
            raise TerminalError(f"the statement has `:{name}`, and was given no value of that name; add one")
    return many


class DatabaseClient:
    def __init__(self, database: Database, opening: Opening) -> None:
        self._database, self._quote = database, opening.quote
        self._in_transaction = False
        # A procedure may commit for itself, and a loop that waits must see what others commit.
        with database.exclusive():
            database.isolate("AUTOCOMMIT")

    def execute(self, sql: str, values: Values | None = None) -> list[dict[str, Any]]:
        """Run and commit one statement, and give its rows. `values` fill its `:name` places.

        With a list of mappings it is run for each.
        """
        connection = self._database.connection
        if (many := None if values is None else bound_values(sql, values)) == []:
            return []
        with self._database.exclusive():
            try:
                result = (
                    connection.execute(sa.text(sql), many)
                    if many
                    else connection.exec_driver_sql(sql, execution_options={"no_parameters": True})
                )
                rows = list(map(dict, result.mappings())) if result.returns_rows else []
            except sa.exc.DBAPIError as error:
                self._quote(str(driver_error(error)))
                raise
            if not self._in_transaction:
                connection.commit()  # For a driver that has no autocommit.
        return rows

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Commit the block's statements together, or none of them if it raises."""
        database, connection = self._database, self._database.connection
        if self._in_transaction:
            raise TerminalError("a transaction is open already; use one `transaction()` at a time")
        with database.exclusive():
            connection.rollback()
            database.isolate(str(connection.default_isolation_level))
            database.begin_writing()
        self._in_transaction = True
        try:
            yield
            with database.exclusive():
                database.commit()
        finally:
            self._in_transaction = False
            with suppress(StageError), database.exclusive():
                connection.rollback()
                database.isolate("AUTOCOMMIT")

    def close(self) -> None:
        self._database.close()
