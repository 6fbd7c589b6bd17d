"""Time partitions, and the way between a partition and the core's window."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import dagster as dg

from patternops_core.contracts.context import Window
from patternops_core.contracts.plan import Plan, StagePlan
from patternops_core.policy.windows import (
    boundaries,
    first_window_start,
    fits_within,
    window_containing,
)
from patternops_dagster import names

TICK_TAG = "patternops/tick"

# Dagster needs a first partition. This stands in for a missing `schedule.start`.
_DEFAULT_START = datetime(2020, 1, 1)  # noqa: DTZ001 - in the schedule's zone


def window_partitions(plan: Plan) -> dg.TimeWindowPartitionsDefinition | None:
    """One partition for each window, if any stage is per-window."""
    if not any(stage.per_window for stage in plan.stages.values()):
        return None
    schedule = plan.windows
    edges, zone = boundaries(schedule), ZoneInfo(schedule.timezone)
    minute, hour = edges.cron.split()[:2]
    first = first_window_start(schedule)
    start = first.astimezone(zone).replace(tzinfo=None) if first else _DEFAULT_START
    if first is None and not minute.isdigit():
        # Several an hour since 2020 would be more partitions than Dagster can show.
        start = (datetime.now(zone).replace(day=1) - timedelta(days=1)).replace(
            day=1, hour=0, minute=0, second=0, microsecond=0, tzinfo=None
        )
    return dg.TimeWindowPartitionsDefinition(
        start=start,
        cron_schedule=edges.plain_cron,
        timezone=schedule.timezone,
        fmt="%Y-%m-%d" if minute.isdigit() and hour.isdigit() else "%Y-%m-%d-%H:%M",
        end_offset=int(_runs_open_window(plan)),
    )


def window_of(plan: Plan, partitions: dg.TimeWindowPartitionsDefinition, key: str) -> Window:
    # Dagster starts a repeated tick's partition at its second time, which lies within our window too.
    start = partitions.time_window_for_partition_key(key).start
    return window_containing(plan.windows, datetime.fromtimestamp(start.timestamp(), UTC))


def partition_of(partitions: dg.TimeWindowPartitionsDefinition, window: Window) -> str:
    return partitions.get_partition_key_for_timestamp(window.end.timestamp() - 1)


def stage_partitions(
    stage: StagePlan, partitions: dg.TimeWindowPartitionsDefinition | None
) -> dg.TimeWindowPartitionsDefinition | None:
    return partitions if stage.per_window else None


def dependency(plan: Plan, stage: StagePlan, dataset: str) -> dg.AssetDep:
    """Map each partition to those of another pipeline's dataset that overlap it in time."""
    key, upstream = names.asset_key(dataset), plan.upstream.get(dataset)
    if not (upstream and upstream.partitioned and stage.per_window):
        return dg.AssetDep(key)
    own, theirs = plan.windows, upstream.windows
    mapping: dg.PartitionMapping = dg.AllPartitionMapping()
    if own.timezone == theirs.timezone:
        mapping = dg.TimeWindowPartitionMapping(allow_nonexistent_upstream_partitions=True)
    elif boundaries(own).cron == boundaries(theirs).cron:
        # Dagster cannot compare times across zones, so a day goes with the day of the same name.
        mapping = dg.IdentityPartitionMapping()
    return dg.AssetDep(key, partition_mapping=mapping)


def _runs_open_window(plan: Plan) -> bool:
    """A pipeline that follows shorter windows than its own runs each of its own before that has ended."""
    followed = (plan.upstream[each] for each in plan.definition.schedule.after if each in plan.upstream)
    return any(each.has_windows and not fits_within(plan.windows, each.windows) for each in followed)
