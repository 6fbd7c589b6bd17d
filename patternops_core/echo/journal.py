"""Writes one run's record."""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from datetime import UTC, datetime, timedelta
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, Table, and_

from patternops_core.contracts.attempt import Run
from patternops_core.contracts.context import Window
from patternops_core.contracts.results import Decision, StageResult, Status
from patternops_core.echo import tables
from patternops_core.echo.database import Database
from patternops_core.echo.states import can_move, check_move

LEASE = timedelta(seconds=30)
# Beyond its delay, a retry may sit in the orchestrator's queue.
_RETRY_GRACE = timedelta(hours=6)


class Journal:
    def __init__(self, database: Database, pipeline: str, run_id: str) -> None:
        self._database = database
        self._key = {"pipeline": pipeline, "run_id": run_id}

    def join(self, proposed: Run, orchestrator: str, stages: Mapping[str, int]) -> Run:
        """Begin the run as proposed, unless it has begun. `stages` gives the position of each one to run."""
        with self._transaction() as connection:
            row = connection.execute(tables.runs.select().where(self._in(tables.runs))).one_or_none()
            if row is None:
                window, parameters = proposed.window, dict(proposed.parameters)
                facts = {"window_start": window.start, "window_end": window.end, "parameters": parameters}
                connection.execute(
                    tables.runs.insert(),
                    {**self._key, **facts, "orchestrator": orchestrator, "started_at": proposed.now},
                )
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
        if row is None:
            return proposed
        return Run(
            row.pipeline, row.run_id, Window(row.window_start, row.window_end), row.started_at, row.parameters
        )

    def results(self) -> dict[str, StageResult]:
        with self._transaction() as connection:
            return {
                name: StageResult.model_validate(row.result) for name, row in self._stages(connection).items()
            }

    def notes(self) -> dict[str, dict[str, Any]]:
        with self._transaction() as connection:
            return {name: row.notes for name, row in self._stages(connection).items()}

    def start(self, stage: str, attempt: int, attempt_id: str) -> None:
        with self._transaction() as connection:
            rows = self._stages(connection)
            if rows[stage].status == Status.RUNNING:
                self._add_event(connection, stage, attempt, "superseded", "an earlier attempt had not ended")
            running = self._result(stage, Status.RUNNING, attempts=attempt)
            self._move(connection, rows[stage], running, attempt_id=attempt_id, lease_until=_now() + LEASE)
            self._add_event(connection, stage, attempt, "started", f"attempt {attempt} started")
            for row in rows.values():
                if row.skipped_for == stage:
                    self._move(connection, row, self._result(row.stage, Status.PENDING))

    def renew(self, attempt_id: str) -> None:
        stages = tables.stages
        held = and_(self._in(stages), stages.c.attempt_id == attempt_id, stages.c.status == Status.RUNNING)
        with self._transaction() as connection:
            connection.execute(stages.update().where(held).values(lease_until=_now() + LEASE))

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
        with self._transaction() as connection:
            rows = self._stages(connection)
            row = rows[result.stage]
            if if_expired and not (
                row.lease_until and row.lease_until < _now() and row.attempt_id == attempt_id
            ):
                return
            self._add_outcome(connection, result)
            if row.attempt_id != attempt_id:  # A later attempt owns the stage now.
                return
            delay = result.decision and result.decision.delay
            lease = (
                _now() + (delay or timedelta()) + _RETRY_GRACE if result.status is Status.RETRYING else None
            )
            self._move(connection, row, result, attempt_id=attempt_id, lease_until=lease, notes=dict(notes))
            for name, decision in skips:
                if name in rows and rows[name].status == Status.PENDING:
                    self._skip(connection, rows[name], decision, result.stage)

    def skip(self, stage: str, decision: Decision) -> StageResult:
        with self._transaction() as connection:
            row = self._stages(connection)[stage]
            if row.status != Status.SKIPPED and can_move(Status(row.status), Status.SKIPPED):
                self._skip(connection, row, decision, None)
        return self._result(stage, Status.SKIPPED, decision=decision)

    def _transaction(self) -> AbstractContextManager[Connection]:
        return self._database.transaction(f"run {self._key}")

    def _skip(self, connection: Connection, row: Row[Any], decision: Decision, cause: str | None) -> None:
        self._move(
            connection, row, self._result(row.stage, Status.SKIPPED, decision=decision), skipped_for=cause
        )
        self._add_decision(connection, row.stage, 0, decision)

    def _move(self, connection: Connection, row: Row[Any], result: StageResult, **values: Any) -> None:
        check_move(row.stage, Status(row.status), result.status)
        values = {"attempt_id": None, "lease_until": None, "skipped_for": None, "notes": {}, **values}
        update = tables.stages.update().where(self._in(tables.stages), tables.stages.c.stage == row.stage)
        connection.execute(
            update.values(status=result.status, result=result.model_dump(mode="json"), **values)
        )

    def _add_outcome(self, connection: Connection, result: StageResult) -> None:
        stage, attempt = result.stage, result.attempts
        for warning in result.warnings:
            self._add_event(connection, stage, attempt, "warning", warning)
        if result.error:
            self._add_event(connection, stage, attempt, "failed", result.error)
        if result.delivered:
            self._add_event(connection, stage, attempt, "completed", result.tally)
        if result.decision:
            self._add_decision(connection, stage, attempt, result.decision)

    def _add_decision(self, connection: Connection, stage: str, attempt: int, decision: Decision) -> None:
        delay = None if decision.delay is None else decision.delay.total_seconds()
        self._add_event(
            connection,
            stage,
            attempt,
            "decision",
            decision.reason,
            action=decision.action,
            delay_seconds=delay,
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

    def _stages(self, connection: Connection) -> dict[str, Row[Any]]:
        query = tables.stages.select().where(self._in(tables.stages)).order_by(tables.stages.c.position)
        return {row.stage: row for row in connection.execute(query)}

    def _result(self, stage: str, status: Status, **values: Any) -> StageResult:
        return StageResult.model_validate({**self._key, "stage": stage, "status": status, **values})

    def _in(self, table: Table) -> ColumnElement[bool]:
        return and_(*(table.c[name] == value for name, value in self._key.items()))


def _now() -> datetime:
    return datetime.now(UTC)
