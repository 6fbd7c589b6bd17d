"""Tells when a run starts and ends, although no process sees the whole of it."""

from collections.abc import Collection, Mapping
from datetime import UTC, datetime

from sqlalchemy import Connection

from patternops_core.contracts.context import Window
from patternops_core.contracts.results import StageResult, Status
from patternops_core.contracts.telemetry import Round, RunEnded
from patternops_core.echo.metrics import count_run
from patternops_core.echo.states import run_status
from patternops_core.echo.tables import runs


class Rounds:
    """One run's rounds, within a transaction of that run."""

    def __init__(self, connection: Connection, key: Mapping[str, str]) -> None:
        self._connection, self._key = connection, key
        self._run = connection.execute(runs.select().filter_by(**key)).one()

    @property
    def is_open(self) -> bool:
        return self._run.awaited is not None

    @property
    def has_begun(self) -> bool:
        return self._run.round is not None

    @property
    def latest(self) -> Round:
        return Round.model_validate(self._run.round)

    def open(self, awaited: Collection[str], told_by_runner: Collection[str], link: str | None) -> Round:
        """Begin a round. `awaited` are the stages known to be coming, even if an earlier round ran them."""
        run, again = self._run, self.has_begun
        round_ = Round(
            **self._key,
            orchestrator=run.orchestrator,
            window=Window(run.window_start, run.window_end),
            first_started_at=run.started_at,
            number=self.latest.number + 1 if again else 1,
            started_at=datetime.now(UTC) if again else run.started_at,
            told_by_runner=tuple(told_by_runner),
            link=link,
        )
        self._set(round=round_.model_dump(mode="json"), awaited=list(awaited))
        return round_

    def note_done(self, statuses: Collection[Status], done: Collection[str], *, broken_off: bool) -> bool:
        """Say whether nothing more is to come. After a kill, what has not started is not waited for."""
        if not self.is_open:
            return False
        awaited = [name for name in self._run.awaited if name not in done]
        if awaited != self._run.awaited:
            self._set(awaited=awaited)
        coming = awaited or Status.PENDING in statuses
        return not ({Status.RUNNING, Status.RETRYING}.intersection(statuses) or (coming and not broken_off))

    def end(self, stages: Collection[StageResult], at: datetime, *, failed: bool) -> RunEnded | None:
        """End the round, unless stages are waiting and none has failed it."""
        if (status := run_status(stages, failed=failed)) == "waiting":
            return None
        self._set(awaited=None)
        totals = count_run(self._connection, self._key["pipeline"], Status(status))
        return RunEnded(self.latest, at, Status(status), tuple(stages), totals)

    def _set(self, **values: object) -> None:
        self._connection.execute(runs.update().filter_by(**self._key), values)
        self._run = self._connection.execute(runs.select().filter_by(**self._key)).one()
