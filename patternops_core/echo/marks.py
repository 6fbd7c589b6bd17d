"""Small values kept outside of any commit: acknowledgements, receipts that no broker keeps, and run ids."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Connection, select

from patternops_core.echo.database import Database
from patternops_core.echo.tables import marks


class EchoMarks:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, name: str) -> str | None:
        with self._database.transaction() as connection:
            return LockedMarks(connection).get(name)

    def set(self, name: str, value: str) -> None:
        with self.locked(name) as own:
            own.set(name, value)

    def remove(self, name: str) -> None:
        with self.locked(name) as own:
            own.remove(name)

    @contextmanager
    def locked(self, subject: str) -> Iterator["LockedMarks"]:
        """Read and write several in one transaction. Transactions on one subject take turns."""
        with self._database.transaction(f"mark {subject}") as connection:
            yield LockedMarks(connection)


class LockedMarks:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def get(self, name: str) -> str | None:
        return self._connection.scalar(select(marks.c.value).where(marks.c.name == name))

    def starting_with(self, prefix: str) -> Iterator[str]:
        yield from self._connection.scalars(
            select(marks.c.value).where(marks.c.name.startswith(prefix))
        ).all()

    def remove(self, name: str) -> None:
        self._connection.execute(marks.delete().where(marks.c.name == name))

    def set(self, name: str, value: str) -> None:
        self.remove(name)
        self._connection.execute(marks.insert(), {"name": name, "value": value})
