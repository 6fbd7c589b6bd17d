"""Brings a state database to the current format."""

from collections.abc import Callable, Sequence

from sqlalchemy import Connection, inspect

from patternops_core.contracts.errors import TerminalError
from patternops_core.echo.tables import format_version, metadata

Migration = Callable[[Connection], None]

MIGRATIONS: Sequence[Migration] = ()
"""Entry n takes format n + 1 to n + 2. A released entry is never changed."""


def migrate(connection: Connection, migrations: Sequence[Migration] = MIGRATIONS) -> None:
    """Runs inside one transaction that holds the write lock, so it happens once and whole."""
    current = len(migrations) + 1
    if not inspect(connection).has_table(format_version.name):
        metadata.create_all(connection)
        connection.execute(format_version.insert().values(version=current))
        return
    stored: int = connection.execute(format_version.select()).scalar_one()
    if stored > current:
        raise TerminalError(
            f"the state database has format {stored}, newer than {current}; upgrade PatternOps"
        )
    for version in range(stored, current):
        migrations[version - 1](connection)
        connection.execute(format_version.update().values(version=version + 1))
