"""The sensor of a `schedule.after` pipeline. The core says which windows the updates make due."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from typing import Any

import dagster as dg
from pydantic import TypeAdapter, ValidationError

from patternops_core.contracts.context import Window
from patternops_core.contracts.plan import Plan
from patternops_core.definition.pipeline import Schedule
from patternops_core.policy.after import DueWindow, Update, WindowRun, take_due, updates_for
from patternops_core.policy.ticks import GRACE
from patternops_core.policy.windows import windows_overlapping
from patternops_dagster import internals, names
from patternops_dagster.partitions import TICK_TAG, partition_of

AFTER_TAG = "patternops/after"
CAUSES_TAG = "patternops/causes"
BACKFILL_TAG = "dagster/backfill"
FOLLOWS_BACKFILL_TAG = "patternops/follows_backfill"
_MOST_EVENTS_A_TICK = 500


@dataclass(frozen=True)
class AssetBackfill:
    """What a backfill from the asset graph is to run. Dagster splits it, so no one run shows the whole."""

    is_running: bool = False
    whole: frozenset[dg.AssetKey] = frozenset()
    spans: dict[dg.AssetKey, list[Window]] = field(default_factory=dict)

    def covers(self, key: dg.AssetKey, window: Window) -> bool:
        return key in self.whole or any(
            span.start < window.end <= span.end for span in self.spans.get(key, ())
        )

    def windows(self, pipeline: str, schedule: Schedule) -> list[Window]:
        """Those for which it runs any asset of a pipeline, oldest first."""
        spans = {span for key, own in self.spans.items() if key.path[0] == pipeline for span in own}
        found = {each for span in spans for each in windows_overlapping(schedule, span)}
        return sorted(found, key=lambda each: each.end)


def asset_backfill(instance: dg.DagsterInstance, backfill_id: str | None) -> AssetBackfill:
    """Empty for a run of no backfill, or of a job's."""
    target = internals.backfill_target(instance, backfill_id) if backfill_id else None
    return AssetBackfill(*target) if target else AssetBackfill()


def pipeline_sensor(
    plan: Plan, job: str, partitions: dg.TimeWindowPartitionsDefinition | None, running: bool
) -> dg.SensorDefinition:
    """Start a run for each window that the followed datasets have been updated for."""
    after = plan.definition.schedule.after

    def request(context: dg.SensorEvaluationContext) -> Iterator[dg.RunRequest | dg.SkipReason]:
        seen, waiting = _read_cursor(context.cursor)
        events = _Events(plan, context.instance)
        for dataset in after:
            seen[dataset], updates = events.since(dataset, seen.get(dataset))
            waiting += updates
        due, waiting = take_due(plan, waiting)
        position = " ".join(f"{dataset}={seen[dataset]}" for dataset in after)
        context.update_cursor(f"{position}\n{_updates().dump_json(waiting).decode()}")
        requests = [_run_for(plan, partitions, each, position) for each in due]
        # A window before the first partition cannot be run.
        requests = [
            each
            for each in requests
            if not partitions or partitions.has_partition_key(str(each.partition_key))
        ]
        yield from requests
        if not requests:
            idle = [dataset for dataset in after if all(each.dataset != dataset for each in waiting)]
            yield dg.SkipReason(f"{', '.join(idle or after)} has no update that is still to be followed")

    return dg.SensorDefinition(
        name=f"{plan.name}_after",
        job_name=job,
        evaluation_fn=request,
        description=f"Runs {plan.name} after {', '.join(after)}.",
        minimum_interval_seconds=15,
        default_status=dg.DefaultSensorStatus.RUNNING if running else dg.DefaultSensorStatus.STOPPED,
    )


@dataclass(frozen=True)
class _Launch:
    """What was started together with an upstream materialisation: its run, and that run's backfill."""

    planned: frozenset[dg.AssetKey | None] = frozenset()
    backfill: AssetBackfill = AssetBackfill()
    is_backfill: bool = False
    is_running: bool = False


class _Events:
    """Reads the followed datasets' materialisations, within one tick."""

    def __init__(self, plan: Plan, instance: dg.DagsterInstance) -> None:
        self._plan, self._instance = plan, instance
        self._keys = {name: names.asset_key(stage.dataset) for name, stage in plan.stages.items()}
        self._launch = cache(self._launch_of)
        self._backfill = cache(lambda backfill_id: asset_backfill(instance, backfill_id))

    def since(self, dataset: str, position: int | None) -> tuple[int, list[Update]]:
        """The new position in the event log, and the updates that the pipeline has yet to follow."""
        position, found = self._start(dataset) if position is None else position, list[Update]()
        later = dg.AssetRecordsFilter(names.asset_key(dataset), after_storage_id=position)
        for record in self._instance.fetch_materializations(
            later, _MOST_EVENTS_A_TICK, ascending=True
        ).records:
            launch = self._launch(record.run_id)
            updates = [
                each for each in self._updates_of(dataset, record, launch) if each.done != self._keys.keys()
            ]
            if launch.is_running and any(each.done for each in updates):
                break  # The other stages may read those that it is still running.
            position, found = record.storage_id, [*found, *updates]
        return position, found

    def _start(self, dataset: str) -> int:
        """A sensor that is turned on takes the last update and any recent ones, not all of history."""
        records = self._instance.fetch_materializations(names.asset_key(dataset), _MOST_EVENTS_A_TICK).records
        recent = (datetime.now(UTC) - GRACE).timestamp()
        taken = [each.storage_id for each in records if each is records[0] or each.timestamp > recent]
        own = (self._instance.fetch_materializations(key, 1).records for key in self._keys.values())
        return max([min(taken, default=1) - 1, *(each[0].storage_id for each in own if each)])

    def _updates_of(self, dataset: str, record: dg.EventLogRecord, launch: _Launch) -> Iterator[Update]:
        at = datetime.fromtimestamp(record.timestamp, UTC)
        for ran in self._runs_of(dataset, record, launch):
            for update in updates_for(self._plan, dataset, ran, at):
                done = {
                    name
                    for name, key in self._keys.items()
                    if launch.backfill.covers(key, update.window)
                    or (key in launch.planned and self._is_own_window(name, update, ran))
                }
                yield update.model_copy(update={"done": frozenset(done)})

    def _is_own_window(self, stage: str, update: Update, ran: WindowRun | None) -> bool:
        """One run has one partition, though its lookback may have rewritten earlier windows too."""
        return not (ran and self._plan.stages[stage].per_window) or update.window.end >= ran.window.end

    def _runs_of(self, dataset: str, record: dg.EventLogRecord, launch: _Launch) -> list[WindowRun | None]:
        assert record.asset_materialization
        facts: dict[str, Any] = {
            key: each.value for key, each in record.asset_materialization.metadata.items()
        }
        upstream = self._plan.upstream.get(dataset)
        if not (upstream and {"run_id", "window_start", "window_end"} <= facts.keys()):
            return [None]  # A person has reported it.
        own = Window(
            *(datetime.fromisoformat(facts[key]).astimezone(UTC) for key in ("window_start", "window_end"))
        )
        # An unpartitioned asset is run once for all the windows of a backfill.
        shared = (
            []
            if upstream.partitioned
            else launch.backfill.windows(dataset.partition(".")[0], upstream.windows)
        )
        return [
            WindowRun(run_id=facts["run_id"], window=each, backfill=launch.is_backfill)
            for each in shared or [own]
        ]

    def _launch_of(self, run_id: str) -> _Launch:
        run = self._instance.get_run_by_id(run_id) if run_id else None
        if run is None:
            return _Launch()
        planned = internals.planned_assets(self._instance, run_id)
        backfill = self._backfill(run.tags.get(BACKFILL_TAG))
        is_backfill = BACKFILL_TAG in run.tags or FOLLOWS_BACKFILL_TAG in run.tags
        return _Launch(planned, backfill, is_backfill, backfill.is_running or not run.is_finished)


def _run_for(
    plan: Plan, partitions: dg.TimeWindowPartitionsDefinition | None, due: DueWindow, position: str
) -> dg.RunRequest:
    end = due.window.end.isoformat()
    tags = {TICK_TAG: end, AFTER_TAG: plan.name, CAUSES_TAG: " ".join(due.causes)}
    rest = [names.asset_key(stage.dataset) for name, stage in plan.stages.items() if name not in due.done]
    return dg.RunRequest(
        run_key=f"{position} {end}",
        partition_key=partition_of(partitions, due.window) if partitions else None,
        asset_selection=rest if due.done else None,
        tags=tags | ({FOLLOWS_BACKFILL_TAG: "true"} if due.backfill else {}),
    )


def _read_cursor(cursor: str | None) -> tuple[dict[str, int], list[Update]]:
    """Each dataset's position in the event log, then a line of the updates that wait for another dataset."""
    position, _, waiting = (cursor or "").partition("\n")
    try:
        seen = {dataset: int(event) for dataset, event in (pair.split("=") for pair in position.split())}
        return seen, _updates().validate_json(waiting or "[]")
    except (ValueError, ValidationError):  # The cursor can be edited in Dagster's UI.
        return {}, []


@cache
def _updates() -> TypeAdapter[list[Update]]:
    return TypeAdapter(list[Update])
