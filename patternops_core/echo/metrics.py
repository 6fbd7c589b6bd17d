"""Keeps each attempt's envelope, and adds it to the totals in the transaction that ends the attempt.

So an attempt counts once, whichever process ends it, and the totals need no history to be right.
"""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import TypeVar

from sqlalchemy import Connection, select

from patternops_core.contracts.metrics import MetricsEnvelope, RunTotals, StageTotals, plus_one
from patternops_core.contracts.results import StageResult, Status
from patternops_core.contracts.telemetry import AttemptEnded, AttemptStarted, Round, envelope_of
from patternops_core.echo.database import Database, wait_for_turn
from patternops_core.echo.tables import attempts, totals

Totals = TypeVar("Totals", StageTotals, RunTotals)

OF_RUNS = ""
_TICK = timedelta(milliseconds=1)  # Prometheus tells samples apart by the millisecond.


def begin_attempt(connection: Connection, started: AttemptStarted) -> None:
    round_ = started.round
    key = {"pipeline": round_.pipeline, "run_id": round_.run_id, "stage": started.stage}
    facts = {"id": started.span_id, "started_at": started.at, "round": round_.model_dump(mode="json")}
    connection.execute(attempts.insert(), key | facts)


def end_attempt(connection: Connection, attempt_id: str, result: StageResult, at: datetime) -> AttemptEnded:
    key = {"pipeline": result.pipeline, "run_id": result.run_id, "stage": result.stage}
    rows = {row.id: row for row in connection.execute(attempts.select().filter_by(**key))}
    own = rows[attempt_id]
    round_ = Round.model_validate(own.round)
    envelope = envelope_of(round_, attempt_id, result, own.started_at, at)
    stored = envelope.model_dump(mode="json")
    connection.execute(attempts.update().filter_by(**key, id=attempt_id), {"envelope": stored})

    total = _taken(connection, StageTotals, result.pipeline, result.stage).with_verdict(envelope)
    if own.envelope is None:
        total = total.with_execution(envelope)
    # Several attempts may report one commit, such as the one that made it and the one that found it.
    if envelope.version is None:
        counted = own.envelope is not None and any(own.envelope["rows"].values())
    else:
        counted = any(row.envelope and row.envelope["version"] == envelope.version for row in rows.values())
    if not counted:
        total = total.with_rows(envelope)
    _put(connection, total, result.stage)
    return AttemptEnded(
        round_, envelope, result, total, revised=own.envelope is not None, has_new_rows=not counted
    )


def count_run(connection: Connection, pipeline: str, status: Status) -> RunTotals:
    total = _taken(connection, RunTotals, pipeline, OF_RUNS)
    total = total.model_copy(update={"runs": plus_one(total.runs, status)})
    _put(connection, total, OF_RUNS)
    return total


def envelopes(database: Database, pipeline: str, run_id: str) -> list[MetricsEnvelope]:
    """List the envelopes of a run's ended attempts and skips, in the order in which they began."""
    query = select(attempts.c.envelope).filter_by(pipeline=pipeline, run_id=run_id)
    with database.transaction() as connection:
        stored: Sequence[object] = connection.scalars(query.order_by(attempts.c.started_at)).all()
    return [MetricsEnvelope.model_validate(each) for each in stored if each]


def all_totals(database: Database) -> list[StageTotals | RunTotals]:
    with database.transaction() as connection:
        rows = connection.execute(totals.select().order_by(totals.c.pipeline, totals.c.stage)).all()
    return [(RunTotals if row.stage == OF_RUNS else StageTotals).model_validate(row.totals) for row in rows]


def _taken(connection: Connection, kind: type[Totals], pipeline: str, stage: str) -> Totals:
    """Read the totals, and lock them until this transaction ends."""
    wait_for_turn(connection, f"totals {pipeline}")
    key, now = {"pipeline": pipeline, "stage": stage}, datetime.now(UTC)
    stored = connection.scalar(select(totals.c.totals).filter_by(**key))
    if stored is None:
        connection.execute(totals.insert(), {**key, "totals": {}})
    total = kind.model_validate(stored or {**key, "since": now, "as_of": now})
    # Later totals have a later time, even if the workers' clocks disagree.
    return total.model_copy(update={"as_of": max(now, total.as_of + _TICK)})


def _put(connection: Connection, total: StageTotals | RunTotals, stage: str) -> None:
    own = totals.update().filter_by(pipeline=total.pipeline, stage=stage)
    connection.execute(own, {"totals": total.model_dump(mode="json")})
