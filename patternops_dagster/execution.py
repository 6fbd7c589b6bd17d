"""The body of every asset. It translates; the core does the work and makes the decisions."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import dagster as dg

from patternops_core.contracts.plan import Plan, StagePlan
from patternops_core.contracts.results import Status
from patternops_core.contracts.sample import Sample
from patternops_core.definition.parameters import FORCE_PARAMETER
from patternops_core.definition.problems import UsageError
from patternops_core.runtime import logs
from patternops_dagster import names
from patternops_dagster.broken import missed_tick_refusal
from patternops_dagster.checks import check_results, stored_check_results
from patternops_dagster.internals import assets_of_run
from patternops_dagster.metadata import result_metadata, sample_metadata
from patternops_dagster.parameters import resource_key, run_parameters
from patternops_dagster.partitions import stage_partitions
from patternops_dagster.placement import refuse_wrong_place
from patternops_dagster.pools import slot_in
from patternops_dagster.versions import Version, is_stale


def execute_stage(
    context: dg.AssetExecutionContext,
    plan: Plan,
    stage: StagePlan,
    partitions: dg.TimeWindowPartitionsDefinition | None,
    version: Version,
) -> Iterator[dg.MaterializeResult[Any] | dg.AssetCheckResult]:
    from patternops_core.runtime.stage import run_stage
    from patternops_dagster.observations import observed_metadata
    from patternops_dagster.runs import request_of

    refuse_wrong_place(plan, stage, context)
    key, config = names.asset_key(stage.dataset), getattr(context.resources, resource_key(plan))
    partitioned = stage_partitions(stage, partitions) is not None
    samples: list[Sample] = []
    request = replace(
        request_of(context, config, plan, partitions),
        stages=_selected_stages(context, plan),
        force=config.get(FORCE_PARAMETER, False),
        show_sample=samples.append,
    )
    try:
        request = replace(request, parameters=run_parameters(plan, config))
    except UsageError as error:
        request = replace(request, refusal=str(error))
    if refusal := version.reload_advice if is_stale(version, context) else missed_tick_refusal(context.run):
        request = replace(request, refusal=refusal)
    if key not in context.selected_asset_keys:
        if request.refusal:
            raise dg.Failure(request.refusal, allow_retries=False)
        yield from stored_check_results(context, plan, stage, request.window if partitioned else None)
        return
    with slot_in(stage.pool, context), _logging_to(context.log):
        result = run_stage(plan, stage.name, request)
    if result.status is Status.RETRYING and result.decision and result.decision.delay is not None:
        wait = result.decision.delay.total_seconds()
        raise dg.RetryRequested(stage.policy.max_retries, wait) from dg.Failure(result.error)
    metadata = result_metadata(stage, result) | (sample_metadata(samples[-1]) if samples else {})
    metadata |= observed_metadata(plan, stage, result, partitioned=partitioned)
    if result.already_committed:
        context.log.warning(metadata["note"])
    if result.delivered:
        yield dg.MaterializeResult(asset_key=key, metadata=metadata)
    yield from check_results(context, stage, result.checks, committed=result.delivered)
    if result.halts_run:
        raise dg.Failure(result.error, metadata, allow_retries=False)
    if not result.delivered:
        context.log_event(dg.AssetObservation(key, "Not materialized; the run goes on.", metadata=metadata))


def _selected_stages(context: dg.AssetExecutionContext, plan: Plan) -> list[str]:
    selected = assets_of_run(context)
    return [name for name, stage in plan.stages.items() if names.asset_key(stage.dataset) in selected]


@contextmanager
def _logging_to(run_log: logging.Logger) -> Iterator[None]:
    as_json = logs.wanted_as_json()

    class Forward(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            run_log.log(record.levelno, logs.as_json(record) if as_json else record.getMessage())

    logger, handler = logging.getLogger("patternops"), Forward()
    logger.setLevel(logger.level or logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
