"""Keeps each failure that people were told of until it is over, in the transaction that ends an attempt."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime

from pydantic import BaseModel, TypeAdapter
from sqlalchemy import Connection, and_, select

from patternops_core.contracts.alerts import Alert
from patternops_core.contracts.context import Window
from patternops_core.contracts.metrics import MetricsEnvelope
from patternops_core.contracts.results import Status
from patternops_core.echo import outbox
from patternops_core.echo.database import wait_for_turn
from patternops_core.echo.marks import LockedMarks
from patternops_core.echo.tables import attempts, runs

_MARK = "incidents"


@dataclass(frozen=True)
class Gap:
    """A success that is still to come."""

    dataset: str
    window: Window | None = None
    is_backfill: bool = False


class Incident(BaseModel):
    alerts: list[Alert] = []
    """The latest of each event and name, in order and without their details."""
    told: list[str] = []
    """The ids of the sinks."""
    gaps: list[Gap] = []


_STORED = TypeAdapter(dict[str, Incident])


class Incidents:
    """The open incidents and the outboxes, within one transaction."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self.marks = connection, LockedMarks(connection)
        self.stored = self.marks.get(_MARK) or "{}"
        self.open = _STORED.validate_json(self.stored)
        """By the dataset's name when it last failed."""

    def completions(
        self, pipeline: str, stages: Collection[str], reaching: datetime
    ) -> list[tuple[MetricsEnvelope, Window]]:
        """List the attempts that have completed a window which ends after that time."""
        query = (
            select(attempts.c.envelope, runs.c.window_start, runs.c.window_end)
            .join(runs, and_(runs.c.pipeline == attempts.c.pipeline, runs.c.run_id == attempts.c.run_id))
            .where(runs.c.pipeline == pipeline, runs.c.window_end > reaching, attempts.c.stage.in_(stages))
        )
        return [
            (MetricsEnvelope.model_validate(row.envelope), Window(row.window_start, row.window_end))
            for row in self._connection.execute(query)
            if row.envelope and row.envelope["status"] == Status.COMPLETED
        ]

    def has_begun(self, pipeline: str, run_id: str) -> bool:
        """False for a run that was refused, or failed, before a stage could fix its window."""
        query = select(runs.c.parameters).filter_by(pipeline=pipeline, run_id=run_id)
        return self._connection.scalar(query) is not None


@contextmanager
def edited(connection: Connection) -> Iterator[Incidents]:
    """An error undoes only the block, so that no trouble with an alert fails a stage."""
    with connection.begin_nested():
        wait_for_turn(connection, f"mark {outbox.LOCK}")
        yield (incidents := Incidents(connection))
        if (text := _STORED.dump_json(incidents.open, exclude_defaults=True).decode()) != incidents.stored:
            incidents.marks.set(_MARK, text)
