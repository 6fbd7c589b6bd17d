"""Which of the core's runs a Dagster run stands for, and which window it covers."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import dagster as dg

from patternops_core.contracts.context import Window
from patternops_core.contracts.plan import Plan
from patternops_core.definition.parameters import WINDOW_PARAMETER
from patternops_core.definition.problems import UsageError
from patternops_core.policy.windows import last_complete_window, named_window, read_moment, shown
from patternops_core.runtime.launches import run_id_after
from patternops_core.runtime.request import RunRequest
from patternops_core.runtime.workspace import Workspace
from patternops_dagster.after import AFTER_TAG, BACKFILL_TAG, CAUSES_TAG, FOLLOWS_BACKFILL_TAG, asset_backfill
from patternops_dagster.names import page
from patternops_dagster.partitions import TICK_TAG, window_of

_Partitions = dg.TimeWindowPartitionsDefinition | None


def request_of(
    context: dg.AssetExecutionContext, config: Mapping[str, Any], plan: Plan, partitions: _Partitions
) -> RunRequest:
    """From the run, not the asset, so that stages with no partitions agree with those that have them."""
    run, tags = context.run, context.run.tags
    run_id = run.root_run_id or run.run_id  # A re-execution is the same run.
    if tags.get(AFTER_TAG) == plan.name:
        run_id = run_id_after(Workspace(plan.environment), plan, run_id, tags.get(CAUSES_TAG, "").split())
    request = RunRequest(
        run_id=run_id,
        orchestrator="dagster",
        attempt=context.retry_number + 1,
        link=page(f"runs/{run.run_id}"),
    )
    try:
        window = _window(tags, config.get(WINDOW_PARAMETER), plan, partitions)
    except (UsageError, ValueError) as error:
        return replace(request, refusal=str(error))
    if window is None and BACKFILL_TAG in tags:
        # An unpartitioned asset is run once for all windows of a backfill, so a cursor must take them all.
        windows = asset_backfill(context.instance, tags[BACKFILL_TAG]).windows(plan.name, plan.windows)
        window = Window(windows[0].start, windows[-1].end) if windows else None
    backfill = window is not None and (BACKFILL_TAG in tags or FOLLOWS_BACKFILL_TAG in tags)
    return replace(request, window=window, backfill=backfill)


def _window(tags: Mapping[str, str], asked: str | None, plan: Plan, partitions: _Partitions) -> Window | None:
    schedule, named = plan.windows, named_window(plan.windows, asked) if asked else None
    first, last = (tags.get(f"dagster/asset_partition_range_{edge}") for edge in ("start", "end"))
    if partitions and first != last:
        raise UsageError("a run covers one window; launch the backfill with one run for each partition")
    # The partition may be that of another pipeline's assets in the same run.
    if partitions and (key := tags.get("dagster/partition") or first) and partitions.has_partition_key(key):
        window = window_of(plan, partitions, key)
        if named not in (None, window):
            raise UsageError(
                f"the run's partition is {shown(schedule, window)}, but `{WINDOW_PARAMETER}` names another "
                "window; remove it from the run's config"
            )
        return window
    if named or TICK_TAG not in tags:
        return named
    return last_complete_window(schedule, read_moment(schedule, tags[TICK_TAG]))
