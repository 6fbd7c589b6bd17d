"""A pipeline's job. It leans on Dagster's internals to load quickly, and falls back on the slow way.

Dagster resolves each job by going through every asset and check of the code location, so loading takes
time in the square of the number of pipelines. This job is resolved against its own assets alone.
"""

import logging
from collections.abc import Mapping
from typing import Any

import dagster as dg
from dagster._core.definitions.unresolved_asset_job_definition import UnresolvedAssetJobDefinition

from patternops_core.contracts.plan import Plan
from patternops_dagster import names
from patternops_dagster.executor import stage_executor
from patternops_dagster.metadata import literal
from patternops_dagster.parameters import Parameters

log = logging.getLogger("patternops")

PIPELINE_TAG = "patternops/pipeline"
_NOTHING = dg.AssetSelection.assets()


def pipeline_job(plan: Plan) -> UnresolvedAssetJobDefinition:
    return _PipelineJob(
        names.definition_name(plan.name),
        dg.AssetSelection.assets(*(names.asset_key(stage.dataset) for stage in plan.stages.values())),
        description=plan.definition.description and literal(plan.definition.description),
        run_tags={PIPELINE_TAG: plan.name},
    )


def stand_in_job(pipeline: str) -> UnresolvedAssetJobDefinition:
    """For a pipeline that is not loaded, since a user's schedule or sensor may name its job."""
    return UnresolvedAssetJobDefinition(names.definition_name(pipeline), _NOTHING)


class _PipelineJob(UnresolvedAssetJobDefinition):
    def resolve(
        self,
        asset_graph: Any,
        default_executor_def: dg.ExecutorDefinition | None = None,
        resource_defs: Mapping[str, dg.ResourceDefinition] | None = None,
    ) -> dg.JobDefinition:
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
    """The selected assets and their checks, which users may have added to, and all that those read."""
    keys = set(selection.selected_keys)
    checks = {check: graph.assets_def_for_key(check) for key in keys for check in graph.get(key).check_keys}
    for each in {*graph.assets_defs_for_keys(keys), *checks.values()}:
        keys.update(each.node_keys_by_input_name.values(), each.node_keys_by_output_name.values())
    return type(graph)({key: graph.get(key) for key in keys if graph.has(key)}, checks)
