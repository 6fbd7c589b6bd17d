"""The audit log: a hash chain in the state database, whose end the store keeps as an anchor.

A chain shows any change but the loss of its end. The anchor shows that, and a new entry follows the
anchor where the two disagree, so that the break stays in the chain for good.
"""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, Row, select

from patternops_core.contracts.audit import AUDIT_FORMAT, AuditEvent
from patternops_core.contracts.backend import Ledger
from patternops_core.contracts.data import Data
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.manifest import Manifest
from patternops_core.contracts.plan import fingerprint_of
from patternops_core.echo.database import Database
from patternops_core.echo.tables import audit, definitions

_LOCK = "audit"
_PAGE = 1000
INDEXED = ("at", "action", "dataset", "run_id", "manifest")
"""The fields of an event that are also columns."""


class Link(Data):
    number: int = 0
    hash: str = "0" * 64


class AuditEntry(Link):
    event: AuditEvent


@dataclass(frozen=True, kw_only=True)
class AuditFilter:
    dataset: str | None = None
    """A dataset, or a pipeline for all of its own."""
    run_id: str | None = None
    actions: Sequence[str] = ()
    user: str | None = None
    since: datetime | None = None
    until: datetime | None = None


def link_hash(number: int, previous: str, event: str) -> str:
    return hashlib.sha256(f"{number}\n{previous}\n{event}".encode()).hexdigest()


class AuditLog:
    def __init__(self, database: Database, ledger: Ledger) -> None:
        self._database, self._ledger = database, ledger

    def append(self, events: Sequence[AuditEvent]) -> None:
        with self._database.transaction(_LOCK) as connection:
            end = self._end(connection)
            for event in events:
                if event.manifest and _has(connection, event.dataset, event.manifest):
                    continue  # A rival has caught up with it.
                text, number = event.model_dump_json(), end.number + 1
                link = Link(number=number, hash=link_hash(number, end.hash, text))
                columns = {name: getattr(event, name) for name in INDEXED}
                connection.execute(
                    audit.insert(), {**dict(link), **columns, "previous": end.hash, "event": text}
                )
                end = link
        # Only once the entries are safe, or a kill would look like their removal.
        with self._database.transaction(_LOCK) as connection:
            last, seen = _last(connection), self.audit_anchor() or Link()
            if last.number > seen.number:
                self._ledger.set_audit_anchor(last.model_dump_json())

    def catch_up(self, latest: Manifest) -> None:
        """Enter a commit, and those before it whose writers were killed before they could."""
        missing = []
        for manifest in self._ledger.history(latest):
            with self._database.transaction() as connection:
                if _has(connection, manifest.dataset, manifest.id):
                    break
            missing.append(manifest.audit_event)
        if missing:
            self.append(missing[::-1])

    def catch_up_all(self) -> None:
        for head in map(self._ledger.head, self._ledger.datasets()):
            if head.manifest:
                self.catch_up(head.manifest)

    def keep_definition(self, digest: str, text: str) -> None:
        if self.definition(digest) is None:
            with self._database.transaction(_LOCK) as connection:
                if not connection.scalar(select(definitions.c.hash).filter_by(hash=digest)):
                    connection.execute(definitions.insert(), {"hash": digest, "text": text})

    def definition(self, digest: str) -> str | None:
        with self._database.transaction() as connection:
            text: str | None = connection.scalar(select(definitions.c.text).filter_by(hash=digest))
        return text

    def audit_anchor(self) -> Link | None:
        text = self._ledger.audit_anchor()
        try:
            return None if text is None else Link.model_validate_json(text)
        except ValueError:
            raise TerminalError("the store's audit anchor of the audit log is damaged; restore it") from None

    def rows(self, wanted: AuditFilter | None = None, *, newest_first: bool = False) -> Iterator[Row[Any]]:
        """Read the log's rows a page at a time, so that no lock lasts long."""
        query = audit.select().where(*_conditions(wanted or AuditFilter())).limit(_PAGE)
        query = page = query.order_by(audit.c.number.desc() if newest_first else audit.c.number)
        while True:
            with self._database.transaction() as connection:
                rows = connection.execute(page).all()
            yield from rows
            if len(rows) < _PAGE:
                return
            last = rows[-1].number
            page = query.where(audit.c.number < last if newest_first else audit.c.number > last)

    def entries(self, wanted: AuditFilter) -> Iterator[AuditEntry]:
        """Read the matching entries, the newest first."""
        for row in self.rows(wanted, newest_first=True):
            event = read_event(row.event)
            if event is None:
                raise TerminalError(f"entry {row.number} of the audit log is damaged; run `audit verify`")
            if wanted.user is None or wanted.user in (event.identity.user, event.identity.triggered_by):
                yield AuditEntry(number=row.number, hash=row.hash, event=event)

    def _end(self, connection: Connection) -> Link:
        end, seen = _last(connection), self.audit_anchor()
        if seen and connection.scalar(select(audit.c.hash).filter_by(number=seen.number)) != seen.hash:
            return Link(number=max(seen.number, end.number), hash=seen.hash)
        return end


def read_event(text: str) -> AuditEvent | None:
    try:
        newer = json.loads(text)["format"] > AUDIT_FORMAT
        event = None if newer else AuditEvent.model_validate_json(text)
    except (ValueError, KeyError, TypeError):
        return None
    if newer:
        raise TerminalError("the audit log has entries of a newer format; upgrade PatternOps")
    return event


def _last(connection: Connection) -> Link:
    last = connection.execute(audit.select().order_by(audit.c.number.desc()).limit(1)).first()
    return Link(number=last.number, hash=last.hash) if last else Link()


def _has(connection: Connection, dataset: str, manifest: int) -> bool:
    return bool(
        connection.scalar(select(audit.c.number).filter_by(dataset=dataset, manifest=manifest).limit(1))
    )


def _conditions(wanted: AuditFilter) -> Iterator[Any]:
    if name := wanted.dataset:
        yield (
            audit.c.dataset == name
            if "." in name
            else audit.c.dataset.startswith(f"{name}.", autoescape=True)
        )
    if wanted.run_id:
        yield audit.c.run_id == wanted.run_id
    if wanted.actions:
        yield audit.c.action.in_(wanted.actions)
    if wanted.since:
        yield audit.c.at >= wanted.since
    if wanted.until:
        yield audit.c.at < wanted.until


_MOST_FAULTS = 100


class Verdict(Data):
    entries: int
    end: Link
    faults: tuple[str, ...]


def verify(log: AuditLog, first: int = 1, expected: str | None = None) -> Verdict:
    """Check the hash chain from entry `first` on. `expected` is a hash that was noted down earlier."""
    seen = log.audit_anchor()  # First, since both only grow.
    faults: list[str] = []
    definitions: dict[str, int] = {}
    end, entries = Link(number=first - 1), 0
    for row in log.rows():
        expected = None if row.hash == expected else expected
        if 0 < row.number < first:
            continue
        event = read_event(row.event)
        if len(faults) < _MOST_FAULTS:
            faults += _link_faults(row, end, trusted_start=first > 1 and not entries)
            if (
                event is None
                or any(getattr(event, name) != getattr(row, name) for name in INDEXED)
                or not _is_intact(row)
            ):
                faults.append(f"entry {row.number} was edited, or moved from its place")
            if seen and seen.number == row.number and seen.hash != row.hash:
                faults.append(f"entry {row.number} is not the one that the store's audit anchor names")
        if event and event.definition:
            definitions.setdefault(event.definition, row.number)
        end, entries = Link(number=row.number, hash=row.hash), entries + 1
    if first > 1 and not entries:
        faults.append(f"there is no entry from {first} on, so nothing was checked")
    faults += _end_faults(end, seen)
    if expected:
        faults.append(f"no entry has the hash {expected}")
    for digest, number in definitions.items():
        if fingerprint_of(log.definition(digest) or "") != digest:
            faults.append(f"the definition of entry {number} was edited or removed")
    return Verdict(entries=entries, end=end, faults=tuple(faults[:_MOST_FAULTS]))


def _end_faults(end: Link, seen: Link | None) -> Iterator[str]:
    if seen and seen.number > end.number:
        yield _missing(end.number + 1, seen.number)
    if not seen and end.number > 1:
        yield "the store's audit anchor is missing, so the loss of the last entries would not show"


def _is_intact(row: Row[Any]) -> bool:
    return bool(row.hash == link_hash(row.number, row.previous, row.event))


def _link_faults(row: Row[Any], before: Link, *, trusted_start: bool) -> Iterator[str]:
    if row.number > before.number + 1:
        yield _missing(before.number + 1, row.number - 1)
    elif row.previous != before.hash and not trusted_start:
        yield f"entry {row.number} does not follow the one before it"


def _missing(first: int, last: int) -> str:
    return f"entry {first} was removed" if first == last else f"entries {first} to {last} were removed"
