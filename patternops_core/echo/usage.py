"""What each sized stage's recent attempts were given, and what they used."""

from datetime import UTC, datetime

from sqlalchemy import Connection, select

from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.results import Status
from patternops_core.contracts.scaling import Usage
from patternops_core.echo import tables
from patternops_core.echo.database import Database
from patternops_core.policy.scaling import remember

_FORMAT = 1


class UsageLog:
    def __init__(self, database: Database, dataset: str, engine: str) -> None:
        self._database = database
        self._key = {"dataset": dataset, "engine": engine}

    def history(self) -> list[Usage]:
        """List the recent attempts, the oldest first."""
        with self._database.transaction() as connection:
            return self._read(connection)

    def put(self, usage: Usage) -> None:
        with self._database.transaction(f"usage {self._key}") as connection:
            kept = [each.model_dump(mode="json") for each in remember(self._read(connection), usage)]
            connection.execute(tables.usage.delete().filter_by(**self._key))
            connection.execute(tables.usage.insert(), {**self._key, "format": _FORMAT, "attempts": kept})

    def _read(self, connection: Connection) -> list[Usage]:
        stages = tables.stages.c
        leased = select(stages.attempt_id).where(
            stages.status == Status.RUNNING, stages.lease_until > datetime.now(UTC)
        )
        alive: set[str] = set(connection.scalars(leased))
        row = connection.execute(tables.usage.select().filter_by(**self._key)).one_or_none()
        if row and row.format > _FORMAT:
            raise TerminalError(f"the history of sizes has format {row.format}; upgrade PatternOps")
        return [
            each.model_copy(update={"ending": "killed"})
            if each.ending == "open" and each.attempt_id not in alive
            else each
            for each in map(Usage.model_validate, row.attempts if row else ())
        ]
