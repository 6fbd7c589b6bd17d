"""Whether anything has arrived that a pipeline has not taken. No engine starts, and no row is read."""

import hashlib
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from patternops_core.contracts.change_log import LogSource
from patternops_core.contracts.connection import Reading
from patternops_core.contracts.errors import StageError, TransientError
from patternops_core.contracts.messaging import MessageSource
from patternops_core.contracts.plan import Plan, StagePlan
from patternops_core.intake.selection import listing_of, ready_parts
from patternops_core.runtime.log_slots import LogSlots, UsedSlot
from patternops_core.runtime.workspace import Workspace


class Arrivals:
    """It keeps its connections open from one look to the next."""

    def __init__(self, plan: Plan, secret: Callable[[str], str] | None = None) -> None:
        self._plan, self._secret = plan, secret
        self._start_afresh()

    def waiting(self) -> str | None:
        """None if nothing is waiting, else a text that changes when more arrives or some is taken."""
        try:
            watched = (each for each in self._plan.stages.values() if each.watchable)
            found = [self._waiting_for(stage) for stage in watched if not stage.definition.reads_log]
            found += map(self._unread, LogSlots(self._workspace, self._plan).used())
        except Exception as error:
            known = isinstance(error, StageError | OSError)  # Another's message may quote a value.
            message = self._workspace.secrets.redact(
                str(error) if known else f"unexpected {type(error).__name__}"
            )
            self._start_afresh()  # A secret may have been rotated.
            raise TransientError(f"{self._plan.name} cannot look for arrivals: {message}") from None
        return hashlib.sha256(ascii(found).encode()).hexdigest()[:16] if any(found) else None

    def _start_afresh(self) -> None:
        self._workspace = Workspace(self._plan.environment, self._secret)
        self._sources: dict[str, Any] = {}

    def _unread(self, slot: UsedSlot) -> str | None:
        """A log is looked at once for all of its tables."""
        if new := [table for table, position in slot.tables if position is None]:
            return ascii(new)
        source: LogSource = self._workspace.create("connection", slot.connection)
        return source.unread(slot.name, [(table, position) for table, position in slot.tables if position])

    def _waiting_for(self, stage: StagePlan) -> str | None:
        workspace, acquire = self._workspace, stage.definition.acquire
        assert acquire
        assert stage.connection
        if stage.name not in self._sources:
            self._sources[stage.name] = workspace.create("connection", stage.connection)
        source, position = (
            self._sources[stage.name],
            workspace.store.head(stage.dataset).state.progress.position,
        )
        if isinstance(source, MessageSource):
            more = source.waiting(acquire.object, position)
            return more and f"{position} {more}"
        with ExitStack() as closers:
            reading = Reading(acquire=acquire, scratch=workspace.site.home, on_close=closers.callback)
            parts = ready_parts(acquire, source, source.parts(reading))
        listing = listing_of(source, parts)
        return listing if parts and listing != position else None
