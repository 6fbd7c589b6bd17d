"""One asset for each stage."""

import warnings
from collections.abc import Callable

import dagster as dg

from patternops_core.compiler.pods import pod_resources
from patternops_core.contracts.plan import Plan, StagePlan
from patternops_core.policy.recovery import retry_delay
from patternops_dagster import names
from patternops_dagster.checks import check_specs
from patternops_dagster.execution import execute_stage
from patternops_dagster.metadata import code_block, column_schema, literal
from patternops_dagster.parameters import resource_key
from patternops_dagster.partitions import dependency, stage_partitions
from patternops_dagster.placement import queue_tags
from patternops_dagster.versions import Version, version_of

_KINDS = {"acquire": "file", "transform": "sql", "use": "python", "publish": "file", "models": "dbt"}


def stage_asset(
    plan: Plan,
    stage: StagePlan,
    partitions: dg.TimeWindowPartitionsDefinition | None,
    adjust_spec: Callable[[dg.AssetSpec, StagePlan], dg.AssetSpec],
    version: Version | None = None,
) -> dg.AssetsDefinition:
    """Make a stage's asset. Pass the pipeline's `version` to have it worked out once for all stages."""
    version = version or version_of(plan, partitions)
    key, own_partitions = names.asset_key(stage.dataset), stage_partitions(stage, partitions)
    soft = plan.skippable_stages()
    after = [name for name in stage.definition.after if name not in stage.stages_read]
    ordering = [_ended(plan, name) if name in soft else dg.AssetKey([plan.name, name]) for name in after]
    with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
        reads = [dependency(plan, stage, dataset) for dataset in stage.reads]
    spec = dg.AssetSpec(
        key,
        deps=[*reads, *(dg.AssetKey([plan.name, name]) for name in stage.table_writers), *ordering],
        description=_description(stage),
        group_name=names.definition_name(plan.name),
        owners=names.owners(plan.owner_of(stage)),
        tags={names.tag(label): "" for label in (*plan.definition.tags, *stage.definition.tags)},
        kinds={_KINDS[stage.verb]},
        code_version=stage.fingerprint,
        metadata={"dagster/column_schema": column_schema(stage, stage.columns)} if stage.columns else {},
        partitions_def=own_partitions,
    )
    spec = adjust_spec(spec, stage)
    if spec.key != key:
        raise dg.DagsterInvalidDefinitionError(f"`adjust_spec` must keep the key of {stage.dataset}")

    @dg.multi_asset(
        name=names.op_name(stage.dataset),
        specs=[spec],
        check_specs=check_specs(stage, spec),
        pool=stage.pool.name if stage.pool else None,
        op_tags=queue_tags(stage) | _pod_tags(plan, stage) | version.op_tags,
        can_subset=True,  # Makes the outputs optional: fail-soft leaves them out.
        required_resource_keys={resource_key(plan)},
        # Dagster retries a killed step only under a static policy. Other retries carry their own delay.
        retry_policy=dg.RetryPolicy(stage.policy.max_retries, retry_delay(stage.policy, 1).total_seconds()),
    )
    def asset(context):  # type: ignore[no-untyped-def]  # Dagster would evaluate annotations eight times.
        yield from execute_stage(context, plan, stage, partitions, version)

    return asset


def ordering_assets(plan: Plan) -> list[dg.AssetSpec]:
    """Dagster skips what depends on a missing output, but only waits for what lies behind a virtual asset.

    So `after` points at one of these wherever the earlier stage may fail softly or be skipped.
    """
    followed = {
        name
        for stage in plan.stages.values()
        for name in stage.definition.after
        if name not in stage.stages_read
    }
    with warnings.catch_warnings(action="ignore", category=dg.PreviewWarning):
        return [
            dg.AssetSpec(
                _ended(plan, name),
                deps=[dg.AssetKey([plan.name, name])],
                description=f"Orders stages after `{name}`, whether or not it succeeds. It holds no data.",
                group_name=names.definition_name(plan.name),
                is_virtual=True,
            )
            for name in sorted(followed & plan.skippable_stages())
        ]


def _pod_tags(plan: Plan, stage: StagePlan) -> dict[str, object]:
    """For the executors that give each step a pod. Others ignore it."""
    resources = pod_resources(plan, stage)
    return {"dagster-k8s/config": {"container_config": {"resources": resources}}} if resources else {}


def _ended(plan: Plan, stage: str) -> dg.AssetKey:
    return dg.AssetKey([plan.name, stage, "ended"])


def _description(stage: StagePlan) -> str:
    about = literal(stage.definition.description or stage.summary)
    return "\n\n".join(
        filter(None, [about, code_block(stage.model.code if stage.model else stage.sql or "")])
    )
