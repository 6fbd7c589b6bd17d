"""One reader's work: take its lease, then hand on each message and move the position past it."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

from patternops_core.agents.routes import Route, routes_of
from patternops_core.contracts.agents import AgentMessage, Finding
from patternops_core.contracts.environment import Environment
from patternops_core.contracts.errors import StageError, classify_os_error
from patternops_core.echo.journal import LEASE
from patternops_core.echo.readers import Bookmark, LeaseLostError
from patternops_core.runtime.clocks import repeating
from patternops_core.runtime.workspace import Workspace

log = logging.getLogger("patternops")

_LONGEST_PAUSE_SECONDS = 300
_LONGEST_ERROR = 2000
_SETUP = ""


class Reader:
    """Follows the feeds of one agent or of the relay. It is used by one thread at a time."""

    def __init__(self, environment: Environment, name: str, stop: threading.Event, *, patient: bool) -> None:
        """Set a reader up. A `patient` one tries a failed feed again, after a pause that doubles."""
        self.name, self._stop, self._patient = name, stop, patient
        self._workspace = Workspace(environment)
        self._held = ExitStack()
        self._bookmark: Bookmark | None = None
        self._routes: list[Route] | None = None
        self._pauses: dict[str, tuple[float, float]] = {}
        self._noted: str | None = ""
        self.handled = self.findings = 0
        self.errors: dict[str, str] = {}
        self.runs_elsewhere = False

    def catch_up(self) -> bool:
        """Handle the waiting messages, and tell whether there were any. Failures are left in `errors`."""
        before = self.handled
        if self._is_due(_SETUP):
            with self._failing_softly(_SETUP):
                self._set_up()
        for route in self._routes or ():
            if self._bookmark and self._is_due(route.name):
                with self._failing_softly(route.name):
                    self._follow(route, self._bookmark)
        error = "; ".join(dict.fromkeys(self.errors.values())) or None
        if self._bookmark and error != self._noted and not (error is None and self._stop.is_set()):
            with suppress(StageError):
                self._bookmark.note_error(error)
                self._noted = error
        return self.handled > before

    def close(self) -> None:
        with suppress(StageError):
            self._held.close()
        self._bookmark, self._routes, self._noted = None, None, ""

    def _set_up(self) -> None:
        if self._bookmark is None:
            bookmark = Bookmark(self._workspace.state, self.name)
            self.runs_elsewhere = not bookmark.claim()
            if self.runs_elsewhere:
                return
            self._bookmark, beat = bookmark, LEASE.total_seconds() / 3
            self._held.callback(bookmark.release)
            self._held.enter_context(repeating(bookmark.renew, first=beat, every=beat))
        if self._routes is None:
            self._routes = routes_of(self._workspace, self.name, self._stop, self._held)

    def _follow(self, route: Route, bookmark: Bookmark) -> None:
        if route.name not in bookmark.positions:
            bookmark.advance(route.name, route.feed.end() if route.from_latest else {})
        passed = None
        with closing(route.feed.read(bookmark.positions[route.name])) as steps:
            for found, position in steps:
                if self._stop.is_set():
                    break
                if message := found and route.pick(found):
                    replies = route.handle(message)
                    bookmark.advance(route.name, position, replies)
                    self._count(replies)
                    self._pauses.pop(route.name, None)
                passed = None if message else position
        if passed is not None:  # Passing over a message again does no harm, so this can wait till now.
            bookmark.advance(route.name, passed)

    def _count(self, replies: list[AgentMessage]) -> None:
        self.handled += 1
        self.findings += len(replies)
        for each in replies:
            assert isinstance(each.body, Finding)
            # Its text may quote rows, so it stays out of logs.
            log.info("%s: a finding (%s) about %s", each.sender, each.body.severity, each.dataset)

    def _is_due(self, subject: str) -> bool:
        if self._stop.is_set():
            return False
        return subject not in self._pauses or (self._patient and time.monotonic() >= self._pauses[subject][1])

    @contextmanager
    def _failing_softly(self, subject: str) -> Iterator[None]:
        try:
            yield
        except LeaseLostError as error:
            log.warning("%s: %s", self.name, error)
            self.close()
        except Exception as error:
            self.errors[subject] = self._workspace.secrets.redact(_shown(error))[:_LONGEST_ERROR]
            pause = min(2 * self._pauses.get(subject, (0.5, 0))[0], _LONGEST_PAUSE_SECONDS)
            self._pauses[subject] = pause, time.monotonic() + pause
            later = f"; it tries again in {pause:g}s" if self._patient else ""
            log.error("%s: %s%s", self.name, self.errors[subject], later)
        else:
            self.errors.pop(subject, None)
            self._pauses.pop(subject, None)


def _shown(error: Exception) -> str:
    if isinstance(error, OSError):
        return str(classify_os_error(error, f"use {error.filename}" if error.filename else "go on"))
    if isinstance(error, StageError):
        return str(error)
    return f"unexpected {type(error).__name__} (its message is withheld)"
