"""Hands what Echo records to the sinks that the profile lists, or that their standard settings switch on."""

import hashlib
import json
import logging
import math
import os
import secrets
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property, partial
from pkgutil import resolve_name
from queue import SimpleQueue
from typing import Any, Literal, Self

from sqlalchemy import Connection

from patternops_core.contracts.alerts import Alert, AlertSink, PartlySentError, Route
from patternops_core.contracts.environment import Binding, Environment
from patternops_core.contracts.errors import StageError, TransientError
from patternops_core.contracts.plan import Plan, StagePlan, Table
from patternops_core.contracts.results import StageResult, Status, StoredColumn
from patternops_core.contracts.telemetry import (
    AttemptEnded,
    AttemptStarted,
    Location,
    Notice,
    Round,
    Sink,
    Subject,
    envelope_of,
)
from patternops_core.echo import incidents
from patternops_core.echo.journal import Journal
from patternops_core.echo.outbox import Outbox
from patternops_core.registry import providers
from patternops_core.runtime.alerts import alerts_of, look_up
from patternops_core.runtime.incidents import note_end
from patternops_core.runtime.workspace import Workspace

_LEFT_ALONE_SECONDS = 60
_overdue_at: dict[str, float] = {}
"""By address. Without it, a process that runs fifty stages would wait fifty times for a dead back end."""


log = logging.getLogger("patternops")

_PATIENCE_SECONDS = 2.0
_ALERT_PATIENCE_SECONDS = 30.0  # A mail server is slow, and an alert is rare and must not be lost.
_MOST_PATIENCE_SECONDS = 3600
_PAUSE_SECONDS = 0.25


def sinks_of(environment: Environment) -> list[Binding]:
    if environment.telemetry is None:
        return []
    found, listed = list(environment.telemetry), {each.type for each in environment.telemetry}
    for name in providers.names("sink"):
        with suppress(Exception):  # Another package's broken sink, which nobody has asked for.
            if name not in listed and providers.described("sink", name).switched_on():
                found.append(Binding(name=name, type=name, options={}, reason="its standard settings"))
    return found


def route_of(workspace: Workspace, binding: Binding) -> Route | None:
    """Say which alerts a sink is given. None if it takes notices instead."""
    if not issubclass(providers.described("sink", binding.type).options, Route):
        return None
    own = {key: each for key, each in binding.options.items() if key in Route.model_fields}
    return Route.model_validate(workspace.secrets.apart().resolve(own))


class Telemetry:
    """Nothing here raises. Leaving the block waits, within one bound for all sinks, for what was told."""

    def __init__(
        self, workspace: Workspace, plan: Plan | None = None, runners_own: Mapping[str, Sink] | None = None
    ) -> None:
        self._workspace, self._plan = workspace, plan
        self._runners_own = runners_own or {}
        self._dispatchers: dict[str, Dispatcher] = {}
        self._troubles: dict[str, str] = {}
        self._subjects: dict[str, Subject] = {}
        self._plans: dict[str, Plan | None] = {plan.name: plan} if plan else {}
        self._kept: list[AttemptEnded] = []
        self._own_start: AttemptStarted | None = None
        self.undelivered: set[str] = set()
        """After the block: the sinks that may not have got what they were told."""
        self.reached: set[str] = set()
        """After the block: the sinks that got an alert from their outbox, and failed at none."""
        self.columns_read: dict[str, tuple[StoredColumn, ...]] = {}

    def __enter__(self) -> Self:
        return self

    def journal(self, pipeline: str, run_id: str, link: str | None = None) -> Journal:
        """Open a run's record, of which the sinks are told."""
        if self.routes and pipeline not in self._plans:  # Now, since it is too slow for a transaction.
            with self._guarded("the outbox"):
                self._plans[pipeline] = look_up(self._workspace.environment, pipeline)
        return Journal(self._workspace.state, pipeline, run_id, self.tell, link, self._keep_alerts)

    def tell(self, notice: Notice) -> None:
        if isinstance(notice, AttemptStarted):
            self._own_start = notice
        for binding in self._sinks:
            if binding.type in notice.round.told_by_runner:
                continue
            with self._guarded(binding.name):
                route = self._routes.get(binding.name)
                if route and isinstance(notice, AttemptEnded):
                    self._tell_people(binding, route, notice)
                elif binding.name not in self._troubles:
                    # A sink of alerts is opened too, so that a wrong setting shows before it is needed.
                    dispatcher = self._dispatcher(binding)
                    if not route:
                        dispatcher.take(notice, self._subject(notice))
        for name, sink in self._runners_own.items():
            with self._guarded(name):
                sink.send(notice, self._subject(notice))

    @cached_property
    def routes(self) -> dict[str, Route]:
        """The routes of the sinks of alerts, by their ids."""
        return {self._ids[name]: route for name, route in self._routes.items()}

    def alert(self, alert: Alert, sinks: Collection[str]) -> None:
        for binding in (each for each in self._sinks if each.name in sinks):
            with self._guarded(binding.name):
                self._dispatcher(binding).take_alert(alert)

    def send_waiting(self) -> None:
        """Send all that the sinks have yet to take, however lately it was tried."""
        for binding in (each for each in self._sinks if each.name in self._routes):
            with self._guarded(binding.name):
                outbox = Outbox(self._workspace.state, self._ids[binding.name], self._routes[binding.name])
                outbox.end_pauses()
                if outbox.has_due():
                    self._dispatcher(binding).take_outbox(outbox)

    def _keep_alerts(self, connection: Connection, ended: AttemptEnded) -> None:
        if self.routes and ended.result.status in (Status.COMPLETED, Status.FAILED):
            with self._guarded("the outbox"):
                with incidents.edited(connection) as own:
                    note_end(own, self.routes, ended, self._plans.get(ended.result.pipeline))
                self._kept.append(ended)

    def _tell_people(self, binding: Binding, route: Route, ended: AttemptEnded) -> None:
        dispatcher = self._dispatcher(binding)
        if ended not in self._kept:  # Echo may be down, and then the alerts must go without it.
            for alert in filter(route.takes, alerts_of(ended, self._plans.get(ended.result.pipeline))):
                dispatcher.take_alert(alert)
        elif (outbox := Outbox(self._workspace.state, self._ids[binding.name], route)).has_due():
            dispatcher.take_outbox(outbox)

    def tell_unrecorded(self, result: StageResult, orchestrator: str, link: str | None) -> None:
        """A failure that Echo lacks, perhaps because Echo is down. Somebody must hear of it all the same."""
        now = datetime.now(UTC)
        round_ = Round(
            pipeline=result.pipeline,
            run_id=result.run_id,
            orchestrator=orchestrator,
            window=None,
            first_started_at=now,
            started_at=now,
            told_by_runner=tuple(self._runners_own),
            link=link,
        )
        span_id = secrets.token_hex(8)
        start = self._own_start or AttemptStarted(round_, result.stage, result.attempts, span_id, now)
        if start is not self._own_start:
            self.tell(start)
        envelope = envelope_of(start.round, start.span_id, result, start.at, now)
        self.tell(AttemptEnded(start.round, envelope, result, None))

    def __exit__(self, *_: object) -> None:
        began, given = time.monotonic(), _patience() if self._dispatchers else None
        for dispatcher in self._dispatchers.values():  # All first, so that one that hangs holds no other up.
            dispatcher.close()
        troubles = {name: dispatcher.wait(began, given) for name, dispatcher in self._dispatchers.items()}
        self.undelivered = {
            *self._troubles,
            *(name for name, each in self._dispatchers.items() if not each.delivered),
        }
        self.reached = {name for name, each in self._dispatchers.items() if each.has_sent} - self.undelivered
        for name, trouble in (troubles | self._troubles).items():
            if trouble:
                is_kept = name in self._dispatchers and self._dispatchers[name].has_kept
                said = "an alert for `%s` waits for the next run or `patternops alerts check`: %s"
                said = said if is_kept else "telemetry for `%s` may be lost: %s"
                log.warning(said, name, self._workspace.secrets.redact(trouble))

    @cached_property
    def _sinks(self) -> list[Binding]:
        return sinks_of(self._workspace.environment)

    @cached_property
    def _ids(self) -> dict[str, str]:
        """Identify each sink by its address as written. Its name changes with its place in the profile."""
        ids, addresses = {}, []
        for binding in self._sinks:
            options = {key: each for key, each in binding.options.items() if key not in Route.model_fields}
            addresses.append(address := json.dumps([binding.type, options], sort_keys=True, default=str))
            digest = hashlib.sha256(address.encode()).hexdigest()[:8]
            ids[binding.name] = f"{digest}-{addresses.count(address)}"
        return ids

    @cached_property
    def _routes(self) -> dict[str, Route]:
        routes = {}
        for binding in self._sinks:
            with self._guarded(binding.name):
                if route := route_of(self._workspace, binding):
                    routes[binding.name] = route
        return routes

    def _dispatcher(self, binding: Binding) -> "Dispatcher":
        if binding.name not in self._dispatchers:
            # Made in this thread, since an orchestrator may resolve secrets in no other.
            sink = self._workspace.create("sink", binding)
            address = f"{self._workspace.environment.root} {binding.name}"
            self._dispatchers[binding.name] = Dispatcher(sink, address)
        return self._dispatchers[binding.name]

    @contextmanager
    def _guarded(self, sink: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._troubles[sink] = trouble_in(error)

    def _subject(self, notice: Notice) -> Subject | None:
        plan = self._plan
        if plan is None or plan.name != notice.round.pipeline:
            return None
        if not isinstance(notice, AttemptStarted | AttemptEnded):
            return Subject(plan)
        name = notice.stage if isinstance(notice, AttemptStarted) else notice.result.stage
        if name not in plan.stages:
            return None
        if name not in self._subjects:
            self._subjects[name] = subject_of(self._workspace, plan, plan.stages[name])
        return replace(self._subjects[name], columns_read=dict(self.columns_read))


def _patience() -> float | None:
    if not (given := os.environ.get("PATTERNOPS_TELEMETRY_TIMEOUT")):
        return None
    with suppress(ValueError):
        if math.isfinite(seconds := float(given)) and seconds >= 0:
            return min(seconds, _MOST_PATIENCE_SECONDS)
    log.warning("PATTERNOPS_TELEMETRY_TIMEOUT is no number of seconds, so it is ignored")
    return None


class Dispatcher:
    """Sends to one sink from a thread of its own, so that a slow sink does not hold a stage up."""

    def __init__(self, sink: Any, address: str) -> None:
        """`sink` is a Sink, which is given `take`, or an AlertSink, which is given alerts."""
        self._sink, self._address = sink, address
        self._queue: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._has_alerts = self.has_sent = self.has_kept = False
        self._trouble: str | None = None
        # A daemon, so that the process can exit while it hangs.
        self._thread = threading.Thread(target=self._work, name="patternops-telemetry", daemon=True)
        self._thread.start()

    def take(self, notice: Notice, subject: Subject | None) -> None:
        self._queue.put(partial(self._sink.send, notice, subject))

    def take_alert(self, alert: Alert) -> None:
        self._has_alerts = True
        self._queue.put(partial(_deliver, self._sink, alert))

    def take_outbox(self, outbox: Outbox) -> None:
        self._has_alerts = True
        self._queue.put(partial(self._empty, outbox))

    @property
    def delivered(self) -> bool:
        return not (self._thread.is_alive() or self._trouble)

    def close(self) -> None:
        self._queue.put(None)

    def wait(self, began: float, patience: float | None) -> str | None:
        """Wait for what it has taken to be sent, and say what went wrong."""
        overdue_at = _overdue_at.get(self._address)
        is_left_alone = overdue_at is not None and time.monotonic() - overdue_at < _LEFT_ALONE_SECONDS
        if is_left_alone and not self._has_alerts:
            return None
        usual = _ALERT_PATIENCE_SECONDS if self._has_alerts else _PATIENCE_SECONDS
        deadline = began + (usual if patience is None else patience)
        self._thread.join(max(0, deadline - time.monotonic()))
        if self._thread.is_alive():
            _overdue_at[self._address] = time.monotonic()
            return self._trouble or "it did not answer in time (PATTERNOPS_TELEMETRY_TIMEOUT sets the wait)"
        return self._trouble

    def _work(self) -> None:
        began = time.monotonic()
        while step := self._queue.get():
            self._try(step)
        if close := getattr(self._sink, "close", None):
            self._try(close)
        if self._trouble is None and _overdue_at.get(self._address, began) < began:
            _overdue_at.pop(self._address, None)  # It answers again.

    def _empty(self, outbox: Outbox) -> None:
        while waiting := outbox.claim():
            try:
                _deliver(self._sink, waiting.alert)
            except PartlySentError as error:
                self._trouble = trouble_in(error)
                outbox.remove(waiting)
            except Exception as error:
                self._trouble = trouble_in(error)
                outbox.put_back(waiting)
                self.has_kept = True
                if isinstance(error, TransientError):  # The others would meet the same.
                    return
            else:
                self.has_sent = True
                outbox.remove(waiting)

    def _try(self, step: Callable[[], None]) -> None:
        try:
            step()
        except Exception as error:
            self._trouble = trouble_in(error)


def _deliver(sink: AlertSink, alert: Alert) -> None:
    try:
        sink.send(alert)
    except TransientError:
        time.sleep(_PAUSE_SECONDS)
        sink.send(alert)


def trouble_in(error: Exception) -> str:
    """Describe a sink's failure without a client's own message, which may quote an address with a key."""
    return str(error) if isinstance(error, StageError) else f"it raised {type(error).__name__}"


def subject_of(workspace: Workspace, plan: Plan, stage: StagePlan) -> Subject:
    datasets = {
        name: _locate(workspace, *plan.environment.keeper, name) for name in (stage.dataset, *stage.reads)
    }
    use = stage.definition.acquire or stage.definition.publish
    outside = (
        _locate(workspace, "connection", stage.connection, use.object) if use and stage.connection else None
    )
    for other in (stage, *(plan.stages[name] for name in stage.table_writers)):
        if other.model and other.model.table:
            datasets[other.dataset] = _locate_table(workspace, other, other.model.table)
        elif other is not stage and (publish := other.definition.publish) and other.connection:
            datasets[other.dataset] = _locate(workspace, "connection", other.connection, publish.object)
    for table in stage.model.reads if stage.model else ():
        datasets[stage.place_of(table)] = _locate_table(workspace, stage, table)
    return Subject(plan, stage, datasets, outside)


def _locate_table(workspace: Workspace, stage: StagePlan, table: Table) -> Location:
    if stage.connection:
        return _locate(workspace, "connection", stage.connection, str(table))
    return Location(f"patternops://{stage.project and stage.project.name}", str(table))


def _locate(
    workspace: Workspace, kind: Literal["connection", "engine", "store"], binding: Binding, name: str
) -> Location:
    # A wrong setting is the stage's to report. It still has lineage, under the name in the profile.
    with suppress(StageError, ValueError, LookupError, OSError):
        if locator := providers.described(kind, binding.type).locator:
            # Apart, so that the name does not depend on which stages this process has run before.
            secrets = workspace.secrets.apart()
            found: Location = resolve_name(locator)(secrets.resolve(binding.options), workspace.site, name)
            if not any(_shows(found, each) for each in secrets.known):
                return found
    return Location(f"patternops://{binding.name}", name)


def _shows(location: Location, secret: str) -> bool:
    """A locator may change its case, and split it between the namespace and the name."""
    plain = secret.removeprefix("file://").rstrip("/").casefold()
    is_our_word = plain == location.namespace.partition(":")[0]  # As with the user `postgres`.
    whole = f"{location.namespace}/{location.name}".casefold()
    return plain in (whole.removeprefix(plain) if is_our_word else whole)
