"""The schedule and the sensors that start a pipeline's job on a tick or an arrival, or find it late."""

from __future__ import annotations

import json
import threading
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import dagster as dg

from patternops_core.contracts.errors import StageError, TransientError
from patternops_core.contracts.plan import Plan
from patternops_core.policy.arrival import Started, starts_run
from patternops_core.policy.ticks import Ticks, next_tick_to_run
from patternops_core.policy.windows import first_window_end, last_complete_window
from patternops_dagster.names import page
from patternops_dagster.partitions import TICK_TAG, partition_of

if TYPE_CHECKING:
    from patternops_core.runtime.arrivals import Arrivals

_MOST_RUNS_A_TICK = 500

_Partitions = dg.TimeWindowPartitionsDefinition | None

_IN_HAND = [
    dg.DagsterRunStatus.QUEUED,
    dg.DagsterRunStatus.STARTING,
    dg.DagsterRunStatus.STARTED,
    dg.DagsterRunStatus.CANCELING,
]


def pipeline_schedule(plan: Plan, job: str, partitions: _Partitions, running: bool) -> dg.ScheduleDefinition:
    schedule = plan.definition.schedule
    assert schedule.cron
    ticks, first = Ticks(schedule.cron, schedule.timezone), first_window_end(plan.windows)

    def request(context: dg.ScheduleEvaluationContext) -> Iterator[dg.RunRequest | dg.SkipReason]:
        # Round a clock change Dagster may fire late, or twice for one tick; the run key makes that once.
        fired = ticks.at_or_before(datetime.fromtimestamp(context.scheduled_execution_time.timestamp(), UTC))
        due = [fired]
        if schedule.catch_up == "all":
            # Dagster itself only ever catches up the latest tick.
            due = [next_tick_to_run(ticks, "all", fired, last_run=_last_tick(context, plan), first=first)]
            while due[-1] < fired and len(due) < _MOST_RUNS_A_TICK:
                due.append(ticks.after(due[-1]))
        due = [tick for tick in due if (first or tick) <= tick <= fired]
        yield from (run_for(plan, partitions, tick, run_key=tick.isoformat()) for tick in due)
        if not due:
            yield dg.SkipReason("its window begins before the schedule's start, or has been run")

    return dg.ScheduleDefinition(
        name=f"{plan.name}_schedule",
        job_name=job,
        cron_schedule=ticks.plain_cron,
        execution_timezone=schedule.timezone,
        execution_fn=request,
        default_status=dg.DefaultScheduleStatus.RUNNING if running else dg.DefaultScheduleStatus.STOPPED,
    )


def _last_tick(context: dg.ScheduleEvaluationContext, plan: Plan) -> datetime | None:
    scheduled = dg.RunsFilter(tags={"dagster/schedule_name": f"{plan.name}_schedule"})
    cursor = None
    # The ticks of a broken pipeline start runs that have no window, and there may be many.
    while runs := context.instance.get_runs(scheduled, cursor=cursor, limit=_MOST_RUNS_A_TICK):
        if ticks := [datetime.fromisoformat(run.tags[TICK_TAG]) for run in runs if TICK_TAG in run.tags]:
            return max(ticks)
        cursor = runs[-1].run_id
    return None


def run_for(plan: Plan, partitions: _Partitions, tick: datetime, run_key: str) -> dg.RunRequest:
    partition = partition_of(partitions, last_complete_window(plan.windows, tick)) if partitions else None
    return dg.RunRequest(run_key=run_key, partition_key=partition, tags={TICK_TAG: tick.isoformat()})


def arrival_sensor(
    plan: Plan, job: str, partitions: dg.TimeWindowPartitionsDefinition | None, running: bool
) -> dg.SensorDefinition:
    """Build the sensor that starts a run on an arrival. The core says what is waiting."""
    schedule, lookout = plan.definition.schedule, _Lookout(plan)

    def request(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        if (first := first_window_end(plan.windows)) and datetime.now(UTC) < first:
            return dg.SkipReason("its window begins before the schedule's start")
        # A backfill may take days, and is not there to take what has arrived.
        in_hand = dg.RunsFilter(job_name=job, statuses=_IN_HAND, exclude_subruns=True)
        for run_id in context.instance.get_run_ids(in_hand, limit=1):
            return dg.SkipReason(f"the run {run_id} has not ended")
        try:
            waiting = lookout.waiting()
        except StageError as error:
            context.log.warning("%s", error)
            return dg.SkipReason(str(error))
        if waiting is None:
            return dg.SkipReason("nothing is waiting")
        started = Started(waiting, datetime.now(UTC))
        if not starts_run(waiting, _last_started(context.cursor), started.at):
            return dg.SkipReason("the last run did not take what is waiting, and nothing more has arrived")
        context.update_cursor(json.dumps(started.stored()))
        return run_for(plan, partitions, started.at, run_key=f"{waiting} {started.at.isoformat()}")

    return dg.SensorDefinition(
        name=f"{plan.name}_on_arrival",
        job_name=job,
        evaluation_fn=request,
        description=f"Runs {plan.name} when a file or a message has arrived.",
        minimum_interval_seconds=round(schedule.poll_seconds),
        default_status=dg.DefaultSensorStatus.RUNNING if running else dg.DefaultSensorStatus.STOPPED,
    )


def lateness_sensor(pipeline: str, file: Path, profile: str | None) -> dg.SensorDefinition:
    """Build the sensor that checks `late_after`. It starts on, since a schedule left off is what it finds."""

    def check(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        from patternops_core.runtime.lateness import check_file

        return dg.SkipReason(check_file(file, profile, link=page(f"assets/{pipeline}?view=folder")))

    return dg.SensorDefinition(
        name=f"{pipeline}_late",
        evaluation_fn=check,
        description=f"Tells the profile's sinks if {pipeline} is late. It starts no runs.",
        minimum_interval_seconds=60,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )


class _Lookout:
    """Keeps the connections from tick to tick, and makes none before the first."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._looking = plan, threading.Lock()
        self._arrivals: Arrivals | None = None

    def waiting(self) -> str | None:
        from patternops_core.runtime.arrivals import Arrivals

        # Dagster gives up on a slow tick without stopping it, and starts the next.
        if not self._looking.acquire(blocking=False):
            raise TransientError(f"{self._plan.name} cannot look for arrivals: the last look has not ended")
        try:
            self._arrivals = self._arrivals or Arrivals(self._plan)
            return self._arrivals.waiting()
        finally:
            self._looking.release()


def _last_started(cursor: str | None) -> Started | None:
    try:
        return Started.restored(json.loads(cursor or "null"))
    except ValueError:  # The cursor can be edited in Dagster's UI.
        return None
