"""All that the adapter needs of Dagster beyond its public API. `test_internals.py` fails if any changes."""

import logging
import sys
import traceback
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import dagster as dg
from dagster._core.definitions.unresolved_asset_job_definition import UnresolvedAssetJobDefinition

from patternops_core.contracts.context import Window
from patternops_core.contracts.environment import Pool
from patternops_dagster.parameters import Parameters

log = logging.getLogger("patternops")

STEP_IMPORTS = [f"dagster._core.storage.{each}" for each in ("event_log", "runs", "schedules")]
"""Slow imports that every step makes. A fork server passes over one that is missing."""
DEFAULT_EXECUTOR_CONFIG = dg.multi_or_in_process_executor.config_schema.as_field()
_RUN_CALLER = ("dagster._grpc.impl", "core_execute_run")
# Each of these has its process to itself.
_CALLERS = {
    _RUN_CALLER,
    ("dagster._cli.api", "_execute_step_command_body"),
    ("dagster._core.executor.multiprocess", "MultiprocessExecutorChildProcessCommand.execute"),
}


class OwnAssetsJob(UnresolvedAssetJobDefinition):
    """A job that is resolved against its own assets alone or, failing that, in Dagster's slow way.

    Dagster resolves each job by going through every asset and check of the code location, so loading takes
    time in the square of the number of pipelines.
    """

    def resolve(
        self,
        asset_graph: Any,
        default_executor_def: dg.ExecutorDefinition | None = None,
        resource_defs: Mapping[str, dg.ResourceDefinition] | None = None,
    ) -> dg.JobDefinition:
        from patternops_dagster.executor import stage_executor  # It imports this module.

        executor = default_executor_def or stage_executor
        try:
            own = _part_of(asset_graph, self.selection)
            needed = {key for each in own.assets_defs for key in each.required_resource_keys}
            resources = {
                key: each
                for key, each in (resource_defs or {}).items()
                if type(each) is not Parameters or key in needed
            }
            job = super().resolve(own, executor, resources)
            job.asset_layer.asset_graph._source_asset_graph = asset_graph  # type: ignore[attr-defined]
        except Exception as error:  # If the fault is in the definitions, Dagster's own way finds it too.
            log.debug("The job %s is resolved the slow way, after %r", self.name, error)
            return super().resolve(asset_graph, executor, resource_defs)
        return job


def _part_of(graph: Any, selection: Any) -> Any:
    """Take the selected assets and their checks, which users may have added to, and all that those read."""
    keys = set(selection.selected_keys)
    checks = {check: graph.assets_def_for_key(check) for key in keys for check in graph.get(key).check_keys}
    for each in {*graph.assets_defs_for_keys(keys), *checks.values()}:
        keys.update(each.node_keys_by_input_name.values(), each.node_keys_by_output_name.values())
    return type(graph)({key: graph.get(key) for key in keys if graph.has(key)}, checks)


@dataclass(frozen=True)
class RunProcess:
    run: dg.DagsterRun
    instance: dg.DagsterInstance
    is_for_a_step: bool


def this_process() -> RunProcess | None:
    """Find the run that Dagster has started this process for, if there is one.

    Dagster tells a code location nothing of why it is loaded, and no code of ours is handed the run before
    Dagster has failed it for a missing job. So this looks among its callers, and may find none.
    """
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if (caller := (frame.f_globals.get("__name__"), frame.f_code.co_qualname)) in _CALLERS:
            known = frame.f_locals
            run = known.get("dagster_run") or getattr(known.get("self"), "dagster_run", None)
            instance = known.get("instance")
            if isinstance(run, dg.DagsterRun) and isinstance(instance, dg.DagsterInstance):
                return RunProcess(run, instance, is_for_a_step=caller != _RUN_CALLER)
            return None
    return None


def launched_op_tags(run: dg.DagsterRun, instance: dg.DagsterInstance) -> dict[str, Mapping[str, str]]:
    """Give the tags of each op in a run's job, as they were when the run was launched."""
    if run.job_snapshot_id is None:
        return {}
    ops = instance.get_job_snapshot(run.job_snapshot_id).node_defs_snapshot.op_def_snaps
    return {op.name: op.tags for op in ops}


def assets_of_run(context: dg.AssetExecutionContext) -> Collection[dg.AssetKey]:
    return context.run.asset_selection or set(context.job_def.asset_layer.executable_asset_keys)


def planned_assets(instance: dg.DagsterInstance, run_id: str) -> frozenset[dg.AssetKey | None]:
    kind = dg.DagsterEventType.ASSET_MATERIALIZATION_PLANNED
    return frozenset(each.asset_key for each in instance.get_records_for_run(run_id, of_type=kind).records)


def backfill_target(
    instance: dg.DagsterInstance, backfill_id: str
) -> tuple[bool, frozenset[dg.AssetKey], dict[dg.AssetKey, list[Window]]] | None:
    """Read whether an asset backfill is running, its unpartitioned assets, and the times of its others."""
    backfill = instance.get_backfill(backfill_id)
    if backfill is None or backfill.asset_backfill_data is None:
        return None
    target = backfill.asset_backfill_data.target_subset
    spans = {
        key: [
            Window(*(datetime.fromtimestamp(edge.timestamp(), UTC) for edge in (each.start, each.end)))
            for each in getattr(subset, "included_time_windows", ())
        ]
        for key, subset in target.partitions_subsets_by_asset_key.items()
    }
    return backfill.status.value == "REQUESTED", frozenset(target.non_partitioned_asset_keys), spans


def launcher_class(instance: dg.DagsterInstance) -> tuple[str, str] | None:
    """Name the module and class of the run launcher. Building it needs credentials that a step may lack."""
    configured = None if instance.is_ephemeral else instance.get_ref().run_launcher_data
    return None if configured is None else (configured.module_name, configured.class_name)


def custom_instance(instance: dg.DagsterInstance) -> tuple[str, Mapping[str, Any]]:
    """Give the module and the config of the instance's class, if it is not Dagster's own."""
    custom = None if instance.is_ephemeral else instance.get_ref().custom_instance_class_data
    return ("", {}) if custom is None else (custom.module_name, custom.config_dict)


@dataclass(frozen=True)
class Slot:
    """A step's place in a pool. Dagster's only public way to set a limit is its command line."""

    pool: Pool
    context: dg.AssetExecutionContext

    @property
    def folder(self) -> Path:
        return Path(self.context.instance.storage_directory())

    @property
    def is_supported(self) -> bool:
        return bool(self._storage.supports_global_concurrency_limits)

    @property
    def counts_steps(self) -> bool:
        granularity = self._storage.get_pool_config().pool_granularity
        return granularity is None or granularity.value != "run"

    def set_limit_unless_set(self) -> None:
        limited = [each.name for each in self._storage.get_pool_limits() if not each.from_default]
        if self.pool.name not in limited:
            self._storage.set_concurrency_slots(self.pool.name, self.pool.slots)

    def claim(self) -> bool:
        return bool(self._storage.claim_concurrency_slot(self.pool.name, *self._step).is_claimed)

    def free(self) -> None:
        self._storage.free_concurrency_slot_for_step(*self._step)

    @property
    def _storage(self) -> Any:
        return self.context.instance.event_log_storage

    @property
    def _step(self) -> tuple[str, str]:
        return self.context.run.run_id, self.context.get_step_execution_context().step.key
