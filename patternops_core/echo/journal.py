"""Writes one run's record."""

import json
import secrets
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, Table, and_, func, select

from patternops_core.contracts.agents import outcome_of
from patternops_core.contracts.attempt import Run
from patternops_core.contracts.context import Window
from patternops_core.contracts.errors import ErrorKind
from patternops_core.contracts.results import Decision, StageResult, Status
from patternops_core.contracts.telemetry import AttemptEnded, AttemptStarted, Notice, Round, RunStarted
from patternops_core.echo import metrics, tables
from patternops_core.echo.database import Database
from patternops_core.echo.history import failure_mark
from patternops_core.echo.marks import LockedMarks
from patternops_core.echo.rounds import Rounds
from patternops_core.echo.states import UNHEARD, can_move, check_move, numbered_on, stopped

LEASE = timedelta(seconds=30)
# Beyond its delay, a retry may sit in the orchestrator's queue.
_RETRY_GRACE = timedelta(hours=6)
_ANY_STAGE = "*"


@dataclass(frozen=True, kw_only=True)
class Overruling:
    """What a run's record must gain to agree with its orchestrator."""

    events_seen: int
    """If the run has more by now, this is out of date."""
    at: datetime
    failures: Mapping[str, StageResult]
    unrecorded_tries: Collection[str]
    """The stages whose failure is that of a try which never reached the record."""
    skips: Mapping[str, Decision]
    failure: str | None
    """Why the run failed, if no stage did."""


class Journal:
    def __init__(
        self,
        database: Database,
        pipeline: str,
        run_id: str,
        tell: Callable[[Notice], None] = lambda notice: None,
        link: str | None = None,
        keep_alerts: Callable[[Connection, AttemptEnded], None] = lambda connection, ended: None,
    ) -> None:
        """Open a run's record. `tell` is called with each start and end, once it is recorded.

        `link` is the run's page in its orchestrator. `keep_alerts` is called within the transaction that
        records an end, so that no kill can part the two.
        """
        self._database = database
        self._tell, self._link, self._keep_alerts = tell, link, keep_alerts
        self._key = {"pipeline": pipeline, "run_id": run_id}

    def join(self, proposed: Run, orchestrator: str, stages: Mapping[str, int], *, fix: bool = True) -> Run:
        """Begin the run as proposed, unless it has begun. `stages` gives the position of each one to run.

        Without `fix` the run is only put on record, and a later join chooses its window and parameters.
        """
        facts = {
            "window_start": proposed.window.start,
            "window_end": proposed.window.end,
            "parameters": dict(proposed.parameters) if fix else None,
            "orchestrator": orchestrator,
            "started_at": proposed.now,
        }
        with self._transaction() as connection:
            row = connection.execute(tables.runs.select().where(self._in(tables.runs))).one_or_none()
            if row is None:
                connection.execute(tables.runs.insert(), {**self._key, **facts})
            elif fix and row.parameters is None:
                connection.execute(tables.runs.update().where(self._in(tables.runs)), facts)
            for name in stages.keys() - self._stages(connection).keys():
                pending = self._result(name, Status.PENDING).model_dump(mode="json")
                values = {
                    "stage": name,
                    "position": stages[name],
                    "status": Status.PENDING,
                    "result": pending,
                    "notes": {},
                }
                connection.execute(tables.stages.insert(), {**self._key, **values})
        if row is None or row.parameters is None:
            return proposed
        return Run(
            row.pipeline, row.run_id, Window(row.window_start, row.window_end), row.started_at, row.parameters
        )

    def results(self, status: Status | None = None) -> dict[str, StageResult]:
        with self._transaction() as connection:
            return self._results(connection, status)

    def notes(self) -> dict[str, dict[str, Any]]:
        with self._transaction() as connection:
            return self._column(connection, "notes")

    def start(
        self,
        stage: str,
        attempt: int,
        attempt_id: str,
        awaited: Collection[str] = (),
        told_by_runner: Collection[str] = (),
    ) -> AttemptStarted:
        with self._telling() as (connection, notices):
            rows, rounds = self._stages(connection), Rounds(connection, self._key)
            if rounds.is_open:
                round_ = rounds.latest
            else:
                round_ = rounds.open(awaited, told_by_runner, self._link)
                notices.append(RunStarted(round_))
            if (earlier := rows[stage]).status == Status.RUNNING:
                self._add_event(connection, stage, attempt, "superseded", "an earlier attempt had not ended")
                lost = stopped(self._results(connection, Status.RUNNING)[stage], UNHEARD, retried=attempt > 1)
                notices.append(
                    metrics.end_attempt(connection, earlier.attempt_id, lost, _last_heard(earlier))
                )
            notices.append(started := AttemptStarted(round_, stage, attempt, attempt_id, _now()))
            metrics.begin_attempt(connection, started)
            running = self._result(stage, Status.RUNNING, attempts=attempt)
            self._move(connection, rows[stage], running, attempt_id=attempt_id, lease_until=_now() + LEASE)
            self._add_start(connection, stage, attempt)
            self._set_failure(connection, None)
            for row in rows.values():
                if row.skipped_for in (stage, _ANY_STAGE) and row.stage != stage:
                    self._move(connection, row, self._result(row.stage, Status.PENDING))
        return started

    def renew(self, attempt_id: str) -> None:
        stages = tables.stages
        own = and_(self._in(stages), stages.c.attempt_id == attempt_id, stages.c.status == Status.RUNNING)
        with self._transaction() as connection:
            connection.execute(stages.update().where(own).values(lease_until=_now() + LEASE))

    def claim(self, subject: str, stage: str, attempt_id: str) -> bool:
        """Take a subject for an attempt, unless one that is still running has it, in any run."""
        with self._database.transaction(subject) as connection:
            marks = LockedMarks(connection)
            if holder := marks.get(subject):
                alive = tables.stages.c.lease_until > _now()
                held = select(tables.stages.c.stage).filter_by(**json.loads(holder), status=Status.RUNNING)
                if connection.scalar(held.where(alive)):
                    return False
            marks.set(subject, json.dumps({**self._key, "stage": stage, "attempt_id": attempt_id}))
        return True

    def decided(self, stage: str, attempt: int, decision: Decision) -> None:
        with self._transaction() as connection:
            self._add_decision(connection, stage, attempt, decision)

    def finish(
        self,
        attempt_id: str,
        result: StageResult,
        notes: Mapping[str, Any],
        skips: Iterable[tuple[str, Decision]] = (),
        *,
        if_expired: bool = False,
    ) -> None:
        """End an attempt, and with it the stages that can no longer run."""
        with self._telling() as (connection, notices):
            rows = self._stages(connection)
            row = rows[result.stage]
            if if_expired and not (
                row.lease_until and row.lease_until < _now() and row.attempt_id == attempt_id
            ):
                return
            self._add_outcome(connection, result)
            at = _last_heard(row) if if_expired and row.status == Status.RUNNING else _now()
            notices.append(metrics.end_attempt(connection, attempt_id, result, at))
            if row.attempt_id != attempt_id:  # A later attempt owns the stage now.
                return
            delay = result.decision and result.decision.delay
            lease = (
                _now() + (delay or timedelta()) + _RETRY_GRACE if result.status is Status.RETRYING else None
            )
            self._move(connection, row, result, attempt_id=attempt_id, lease_until=lease, notes=dict(notes))
            if result.status is Status.RETRYING:
                return
            rounds, skipped = Rounds(connection, self._key), dict(skips)
            for name, decision in skipped.items():
                if name in rows and rows[name].status == Status.PENDING:
                    notices.append(self._skip(connection, rounds.latest, rows[name], decision, result.stage))
            broken_off = result.error_kind is ErrorKind.STOPPED
            done = [result.stage, *skipped]
            notices.append(self._advance(connection, rounds, done, at, broken_off=broken_off))

    def skip(self, stage: str, decision: Decision) -> StageResult:
        with self._telling() as (connection, notices):
            row, rounds = self._stages(connection)[stage], Rounds(connection, self._key)
            if row.status != Status.SKIPPED and can_move(Status(row.status), Status.SKIPPED):
                notices.append(self._skip(connection, rounds.latest, row, decision, None))
            notices.append(self._advance(connection, rounds, [stage], _now(), broken_off=False))
        return self._result(stage, Status.SKIPPED, decision=decision)

    def overrule(self, change: Overruling) -> None:
        """Record an ending that no attempt could. An attempt that is still alive loses its stage."""
        with self._telling() as (connection, notices):
            counted = select(func.count()).select_from(tables.events).where(self._in(tables.events))
            if connection.scalar(counted) != change.events_seen:
                return
            rows, rounds = self._stages(connection), Rounds(connection, self._key)
            failed = self._set_failure(connection, change.failure)
            if not rounds.is_open and (change.failures or failed or not rounds.has_begun):
                notices.append(RunStarted(rounds.open((), (), self._link)))
            for name, result in change.failures.items():
                if name in change.unrecorded_tries:
                    self._add_start(connection, name, result.attempts, at=change.at)
                notices.append(self._fail(connection, rounds.latest, rows[name], result, change.at))
            for name, decision in change.skips.items():
                notices.append(
                    self._skip(connection, rounds.latest, rows[name], decision, _ANY_STAGE, change.at)
                )
            notices.append(
                self._advance(
                    connection, rounds, (), change.at, broken_off=True, failed=change.failure is not None
                )
            )

    def _fail(
        self, connection: Connection, round_: Round, row: Row[Any], result: StageResult, at: datetime
    ) -> Notice:
        """Fail a stage, whatever its status."""
        attempt_id = row.attempt_id
        if row.status not in (Status.RUNNING, Status.RETRYING):
            attempt_id = secrets.token_hex(8)
            metrics.begin_attempt(
                connection, AttemptStarted(round_, row.stage, result.attempts, attempt_id, at)
            )
        self._put(connection, result, notes=self._column(connection, "notes")[row.stage])
        # Rows that the stage has written were told and counted then.
        facts = {name: getattr(result, name) for name in ("attempts", "error", "error_kind", "decision")}
        told = self._result(row.stage, result.status, **facts)
        self._add_outcome(connection, told, at=at)
        return metrics.end_attempt(connection, attempt_id, told, at)

    def _set_failure(self, connection: Connection, failure: str | None) -> bool:
        """Keep or drop the orchestrator's reason for failing the run. True if it had none before."""
        name = failure_mark(**self._key)
        had = connection.execute(tables.marks.delete().filter_by(name=name)).rowcount
        if failure:
            connection.execute(tables.marks.insert(), {"name": name, "value": failure})
        return bool(failure and not had)

    def _transaction(self) -> AbstractContextManager[Connection]:
        return self._database.transaction(f"run {self._key}")

    @contextmanager
    def _telling(self) -> Iterator[tuple[Connection, list[Notice | None]]]:
        notices: list[Notice | None] = []
        with self._transaction() as connection:
            yield connection, notices
            for ended in (each for each in notices if isinstance(each, AttemptEnded)):
                self._keep_alerts(connection, ended)
        for notice in notices:
            if notice:
                self._tell(notice)

    def _skip(
        self,
        connection: Connection,
        round_: Round,
        row: Row[Any],
        decision: Decision,
        cause: str | None,
        at: datetime | None = None,
    ) -> Notice:
        result = self._result(row.stage, Status.SKIPPED, decision=decision)
        self._move(connection, row, result, skipped_for=cause)
        skip = AttemptStarted(round_, row.stage, 0, secrets.token_hex(8), at or _now())
        self._add_decision(connection, row.stage, 0, decision, at=skip.at)
        metrics.begin_attempt(connection, skip)
        return metrics.end_attempt(connection, skip.span_id, result, skip.at)

    def _move(self, connection: Connection, row: Row[Any], result: StageResult, **values: Any) -> None:
        check_move(row.stage, Status(row.status), result.status)
        self._put(connection, result, **values)

    def _put(self, connection: Connection, result: StageResult, **values: Any) -> None:
        values = {"attempt_id": None, "lease_until": None, "skipped_for": None, "notes": {}, **values}
        update = tables.stages.update().where(self._in(tables.stages), tables.stages.c.stage == result.stage)
        connection.execute(
            update.values(status=result.status, result=result.model_dump(mode="json"), **values)
        )

    def _add_start(self, connection: Connection, stage: str, attempt: int, **more: Any) -> None:
        events = tables.events
        earlier = select(events.c.attempt).filter_by(**self._key, stage=stage, kind="started")
        number = numbered_on([*connection.scalars(earlier.order_by(events.c.id)), attempt])[-1]
        self._add_event(connection, stage, attempt, "started", f"attempt {number} started", **more)

    def _add_outcome(self, connection: Connection, result: StageResult, **more: Any) -> None:
        stage, attempt = result.stage, result.attempts
        for warning in result.warnings:
            self._add_event(connection, stage, attempt, "warning", warning)
        details = {"outcome": outcome_of(result).model_dump(mode="json")}
        if result.error:
            decided = {**details, "action": result.decision and result.decision.action}
            self._add_event(connection, stage, attempt, "failed", result.error, details=decided, **more)
        if result.delivered:
            self._add_event(connection, stage, attempt, "completed", result.tally, details=details)
        if result.decision:
            self._add_decision(connection, stage, attempt, result.decision, **more)

    def _add_decision(
        self, connection: Connection, stage: str, attempt: int, decision: Decision, **more: Any
    ) -> None:
        delay = None if decision.delay is None else decision.delay.total_seconds()
        self._add_event(
            connection,
            stage,
            attempt,
            "decision",
            decision.reason,
            action=decision.action,
            delay_seconds=delay,
            **more,
        )

    def _add_event(
        self, connection: Connection, stage: str, attempt: int, kind: str, message: str, **more: Any
    ) -> None:
        event = {
            "at": _now(),
            "stage": stage,
            "attempt": attempt,
            "kind": kind,
            "message": message.replace("\0", ""),
        }
        connection.execute(tables.events.insert(), {**self._key, **event, **more})

    def _advance(
        self,
        connection: Connection,
        rounds: Rounds,
        done: Collection[str],
        at: datetime,
        *,
        broken_off: bool,
        failed: bool = False,
    ) -> Notice | None:
        statuses = set(map(Status, self._column(connection, "status").values()))
        if not rounds.note_done(statuses, done, broken_off=broken_off):
            return None
        return rounds.end(self._results(connection).values(), at, failed=failed)

    def _stages(self, connection: Connection) -> dict[str, Row[Any]]:
        """Leave out the results. Reading all of them for each stage would take time by the square."""
        small = (each for each in tables.stages.c if each.name not in ("result", "notes"))
        return {row.stage: row for row in connection.execute(select(*small).where(self._in(tables.stages)))}

    def _column(self, connection: Connection, name: str, status: Status | None = None) -> dict[str, Any]:
        stages = tables.stages
        query = select(stages.c.stage, stages.c[name]).where(self._in(stages)).order_by(stages.c.position)
        return dict(connection.execute(query.filter_by(status=status) if status else query).all())

    def _results(self, connection: Connection, status: Status | None = None) -> dict[str, StageResult]:
        found = self._column(connection, "result", status)
        return {name: StageResult.model_validate(result) for name, result in found.items()}

    def _result(self, stage: str, status: Status, **values: Any) -> StageResult:
        return StageResult.model_validate({**self._key, "stage": stage, "status": status, **values})

    def _in(self, table: Table) -> ColumnElement[bool]:
        return and_(*(table.c[name] == value for name, value in self._key.items()))


def _last_heard(running: Row[Any]) -> datetime:
    renewed: datetime = running.lease_until - LEASE
    return renewed


def _now() -> datetime:
    return datetime.now(UTC)
