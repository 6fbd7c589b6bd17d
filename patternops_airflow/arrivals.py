"""The asset that an arrival updates, and the trigger that watches for one. The core says what is waiting."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

from airflow.sdk import Asset, AssetWatcher
from airflow.triggers.base import BaseEventTrigger, TriggerEvent

from patternops_airflow.internals import count_runs
from patternops_airflow.release import is_before
from patternops_core.compiler.cache.folder import CacheFolder
from patternops_core.compiler.project import Projects
from patternops_core.contracts.errors import StageError
from patternops_core.contracts.plan import Plan
from patternops_core.definition.problems import DefinitionError, UsageError
from patternops_core.policy.arrival import Started, starts_run
from patternops_core.policy.windows import first_window_end

if TYPE_CHECKING:
    from patternops_core.runtime.arrivals import Arrivals

_STATE_KEY = "patternops_started"
_EVENT_PATIENCE = timedelta(minutes=1)
"""Airflow drops an event if the DAG is paused, or if the triggerer dies before it is stored."""


def arrivals_asset(plan: Plan, dag_id: str) -> Asset:
    """No stage's name begins with `_`, so this is no dataset's asset."""
    if is_before(3, 3):
        raise UsageError(
            f"{plan.file.name}: `schedule.on_arrival` needs the asset state store of Airflow 3.3; "
            "upgrade Airflow, or give a `cron`"
        )
    trigger = ArrivalTrigger(
        dag_id, str(plan.file), plan.environment.profile, plan.definition.schedule.poll_seconds
    )
    return Asset(
        name=f"{dag_id}._arrivals",
        uri=f"patternops://{dag_id}/_arrivals",
        watchers=[AssetWatcher(name=f"{dag_id}_arrivals", trigger=trigger)],
    )


class ArrivalTrigger(BaseEventTrigger):
    """Airflow may restart it at any time, so what it last fired for is kept in the asset's state store."""

    def __init__(self, dag_id: str, file: str, profile: str | None, poll_seconds: float) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.dag_id, self.file, self.profile, self.poll_seconds = dag_id, file, profile, poll_seconds
        self._watched: tuple[Plan, Arrivals] | None = None

    def serialize(self) -> tuple[str, dict[str, Any]]:
        arguments = {name: getattr(self, name) for name in ("dag_id", "file", "profile", "poll_seconds")}
        return f"{__name__}.{type(self).__name__}", arguments

    async def run(self) -> AsyncIterator[TriggerEvent]:
        # A source that hangs must not use up the threads that all of the triggerer's triggers share.
        thread, trouble = ThreadPoolExecutor(1, f"patternops-{self.dag_id}"), None
        try:
            while True:
                try:
                    started = await asyncio.wrap_future(thread.submit(self._look))
                except Exception as error:
                    if (message := self._told(error)) != trouble:
                        self.log.warning("%s", message)
                    trouble = message
                else:
                    if trouble:
                        self.log.info("%s is no longer kept from looking for arrivals", self.dag_id)
                    trouble = None
                    if started:
                        yield TriggerEvent({"waiting": started.waiting, "seen_at": started.at.isoformat()})
                await asyncio.sleep(self.poll_seconds)
        finally:
            thread.shutdown(wait=False)

    def _look(self) -> Started | None:
        """Blocks. If a run is to start, that is remembered and returned."""
        assert self.asset_state_store
        # In this order, a run that is made meanwhile is seen either as still to come or as in hand.
        runs = count_runs(self.dag_id)
        if count_runs(self.dag_id, states=["queued", "running"]):
            return None
        stored: Any = self.asset_state_store.get(_STATE_KEY)
        last, now = Started.restored(stored), datetime.now(UTC)
        if last and stored.get("runs_before") == runs:
            if now - last.at < _EVENT_PATIENCE:
                return None
            last = None
        waiting = self._waiting(now)
        if not (waiting and starts_run(waiting, last, now)):
            return None
        started = Started(waiting, datetime.now(UTC))
        self.asset_state_store.set(_STATE_KEY, {**started.stored(), "runs_before": runs})
        return started

    def _waiting(self, now: datetime) -> str | None:
        from patternops_airflow.operator import connection_secret
        from patternops_core.runtime.arrivals import Arrivals

        # An edit to the pipeline or its profile does not restart the trigger.
        plan = Projects(self.profile, CacheFolder.configured(), accepted=True).compile(Path(self.file))
        if self._watched is None or self._watched[0] != plan:
            self._watched = plan, Arrivals(plan, connection_secret)
        first = first_window_end(plan.windows)
        return None if first and now < first else self._watched[1].waiting()

    def _told(self, error: Exception) -> str:
        if isinstance(error, StageError):
            return str(error)
        if isinstance(error, DefinitionError | UsageError | OSError):
            return (
                f"{self.dag_id} cannot look for arrivals: {error}\nThe triggerer needs the pipeline's files, "
                "at the path where the dag-processor has them, and the same packages and variables."
            )
        # Another's message may quote a secret.
        return f"{self.dag_id} cannot look for arrivals: unexpected {type(error).__name__}"
