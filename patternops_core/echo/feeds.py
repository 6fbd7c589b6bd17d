"""Echo's events and the agents' findings, as feeds of agent messages."""

from collections.abc import Collection, Iterable
from typing import Any

from sqlalchemy import Connection, Row, Table, bindparam, func, select

from patternops_core.contracts.agents import AgentMessage, Event, Position, Steps, message_id
from patternops_core.echo.database import Database, wipe
from patternops_core.echo.tables import events, findings

_PAGE = 200  # Few enough for a stage not to notice that SQLite was locked.


class EventFeed:
    """The events of all runs, in the order of their `number` and not their `id`.

    In PostgreSQL an event can commit after one with a higher id, so a reader that had passed that id would
    miss it. Readers number events once they are committed, taking turns, so stages wait for no common lock.
    """

    name = "events"

    def __init__(self, database: Database) -> None:
        self._database = database

    def read(self, position: Position) -> Steps:
        last = self.end()["number"]
        for row in _pages(self._database, events, position.get("number", 0), last):
            yield _event_message(row), {"number": row.number}

    def end(self) -> Position:
        waiting = select(events.c.id).where(events.c.number.is_(None)).order_by(events.c.id).limit(_PAGE)
        numbering = events.update().where(events.c.id == bindparam("event")).values(number=bindparam("next"))
        while True:
            with self._database.transaction("event numbers") as connection:
                last, ids = _highest(connection, events), [row.id for row in connection.execute(waiting)]
                if ids:
                    numbers = [{"event": each, "next": n} for n, each in enumerate(ids, start=last + 1)]
                    connection.execute(numbering, numbers)
            if len(ids) < _PAGE:
                return {"number": last + len(ids)}


class FindingFeed:
    name = "findings"

    def __init__(self, database: Database) -> None:
        self._database = database

    def read(self, position: Position) -> Steps:
        for row in _pages(self._database, findings, position.get("number", 0), self.end()["number"]):
            yield AgentMessage.model_validate_json(row.message), {"number": row.number}

    def end(self) -> Position:
        with self._database.transaction() as connection:
            return {"number": _highest(connection, findings)}


def add_findings(connection: Connection, messages: Iterable[AgentMessage]) -> None:
    """Store findings. Call it within `wiping`, whose lock commits them in the order of their numbers."""
    for message in messages:
        if connection.scalar(select(findings.c.number).filter_by(id=message.id)) is None:
            facts = {name: getattr(message, name) for name in ("id", "sender", "pipeline", "dataset")}
            connection.execute(findings.insert(), {**facts, "message": message.model_dump_json()})


def recent_findings(
    database: Database, limit: int, sender: str | None = None, dataset: str | None = None
) -> list[AgentMessage]:
    """List findings, the newest first. `dataset` may be a pipeline."""
    query = select(findings.c.message).order_by(findings.c.number.desc()).limit(limit)
    if sender:
        query = query.where(findings.c.sender == sender)
    if dataset:
        query = query.where((findings.c.dataset if "." in dataset else findings.c.pipeline) == dataset)
    with database.transaction() as connection:
        return [AgentMessage.model_validate_json(row.message) for row in connection.execute(query)]


def forget_findings(database: Database, datasets: Collection[str]) -> None:
    """Remove the findings about these datasets, since they may quote rows."""
    wipe(database, findings, datasets)


def _highest(connection: Connection, table: Table) -> int:
    return connection.scalar(select(func.max(table.c.number))) or 0


def _pages(database: Database, table: Table, after: int, last: int) -> Iterable[Row[Any]]:
    """Read numbered rows a page at a time. No transaction is open while one is yielded."""
    while after < last:
        query = table.select().where(table.c.number > after, table.c.number <= last)
        with database.transaction() as connection:
            rows = connection.execute(query.order_by(table.c.number).limit(_PAGE)).all()
        yield from rows
        after = rows[-1].number if rows else last


def _event_message(row: Row[Any]) -> AgentMessage:
    facts = {"kind": row.kind, "attempt": row.attempt, "text": row.message[:10_000], "action": row.action}
    return AgentMessage(
        id=message_id("event", row.id, row.at.isoformat()),
        at=row.at,
        pipeline=row.pipeline,
        stage=row.stage,
        run_id=row.run_id,
        body=Event.model_validate(facts | (row.details or {})),
    )
