"""Keeps each alert until its sink has taken it, so that neither an outage nor a kill loses it."""

import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from pydantic import BaseModel, Field, TypeAdapter

from patternops_core.contracts.alerts import Alert, Route
from patternops_core.echo.database import Database
from patternops_core.echo.marks import EchoMarks, LockedMarks

LOCK = "alerts"
"""The subject of every transaction that changes an outbox."""
_CLAIM = timedelta(minutes=5)
"""Longer than a send can take. After that, its sender is taken for dead."""
_PAUSE = timedelta(minutes=1)
_KEPT_FOR = timedelta(days=7)
_MOST_KEPT = 100
"""Both bounds apply only to alerts that a later one repeats."""


class Waiting(BaseModel):
    alert: Alert
    id: str = Field(default_factory=lambda: secrets.token_hex(8))
    since: datetime
    claimed_until: datetime | None = None
    paused_until: datetime | None = None


_STORED = TypeAdapter(list[Waiting])


def add(marks: LockedMarks, sink: str, alerts: Iterable[Alert]) -> None:
    """Add alerts to a sink's outbox, within a transaction on `LOCK`."""
    with _edited(marks, sink) as waiting:
        for alert in alerts:
            for earlier in (each for each in waiting if each.alert.incident == alert.incident):
                earlier.paused_until = None  # It would hold the new one up.
            waiting.append(Waiting(alert=alert, since=datetime.now(UTC)))


class Outbox:
    """One sink's. Any number of processes may send from it, and an incident's alerts stay in order."""

    def __init__(self, database: Database, sink: str, route: Route) -> None:
        self._marks, self._sink, self._route = EchoMarks(database), sink, route

    def has_due(self) -> bool:
        return _next_due(_read(self._marks.get(_mark_name(self._sink)))) is not None

    def end_pauses(self) -> None:
        with self._locked() as waiting:
            for each in waiting:
                each.paused_until = None

    def claim(self) -> Waiting | None:
        """Take the next alert that is due, so that nobody else sends it too."""
        with self._locked() as waiting:
            # The sink's route may have changed since.
            waiting[:] = [
                each for each in waiting if self._route.takes(each.alert, has_heard=bool(each.alert.resolves))
            ]
            if found := _next_due(waiting):
                found.claimed_until = datetime.now(UTC) + _CLAIM
            return found

    def remove(self, sent: Waiting) -> None:
        with self._locked() as waiting:
            waiting[:] = [each for each in waiting if each.id != sent.id]

    def put_back(self, failed: Waiting) -> None:
        with self._locked() as waiting:
            for each in (each for each in waiting if each.id == failed.id):
                each.claimed_until, each.paused_until = None, datetime.now(UTC) + _PAUSE

    @contextmanager
    def _locked(self) -> Iterator[list[Waiting]]:
        with self._marks.locked(LOCK) as marks, _edited(marks, self._sink) as waiting:
            yield waiting


def _next_due(waiting: list[Waiting]) -> Waiting | None:
    now, held = datetime.now(UTC), set()
    for each in waiting:
        if max(each.claimed_until or now, each.paused_until or now) > now:
            held.add(each.alert.incident)
        elif each.alert.incident not in held:
            return each
    return None


@contextmanager
def _edited(marks: LockedMarks, sink: str) -> Iterator[list[Waiting]]:
    stored = marks.get(name := _mark_name(sink))
    yield (waiting := _read(stored))
    if (text := _STORED.dump_json(waiting).decode()) != (stored or "[]"):
        marks.set(name, text)


def _read(stored: str | None) -> list[Waiting]:
    waiting, oldest = _STORED.validate_json(stored or "[]"), datetime.now(UTC) - _KEPT_FOR
    latest = {(each.alert.incident, each.alert.event): each for each in waiting}
    recent = (each for each in waiting[-_MOST_KEPT:] if each.since > oldest)
    kept = {each.id for each in (*latest.values(), *recent)}
    return [each for each in waiting if each.id in kept]


def _mark_name(sink: str) -> str:
    return f"outbox {sink}"
