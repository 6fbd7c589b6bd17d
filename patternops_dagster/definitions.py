"""Makes Dagster definitions of a file or a folder of pipelines."""

import gc
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import dagster as dg

from patternops_core.compiler.cache.folder import CacheFolder
from patternops_core.compiler.project import Projects, files_at
from patternops_core.contracts.plan import Plan, StagePlan
from patternops_core.definition.discovery import absolute
from patternops_dagster import broken, names
from patternops_dagster.after import pipeline_sensor
from patternops_dagster.assets import ordering_assets, stage_asset
from patternops_dagster.automation import arrival_sensor, lateness_sensor, pipeline_schedule
from patternops_dagster.internals import OwnAssetsJob, this_process
from patternops_dagster.metadata import literal
from patternops_dagster.one_run import compile_for_run, refuse_unloadable_run
from patternops_dagster.parameters import parameter_resources
from patternops_dagster.partitions import window_partitions
from patternops_dagster.versions import PIPELINE_TAG, Version, version_of

log = logging.getLogger("patternops")


@contextmanager
def _without_collecting_garbage() -> Iterator[None]:
    """Nearly all that a load makes is kept, so searching it for garbage again and again finds none."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@_without_collecting_garbage()
def load_definitions(
    path: str | os.PathLike[str],
    *,
    profile: str | None = None,
    start_schedules: bool = False,
    load_all_in_runs: bool = False,
    adjust_spec: Callable[[dg.AssetSpec, StagePlan], dg.AssetSpec] = lambda spec, stage: spec,
) -> dg.Definitions:
    """Assets, checks, a job, and a schedule or sensor for each pipeline at `path`.

    `adjust_spec` may change each asset's group, owners, tags or metadata, but not its key.
    A run's processes load only the pipelines that it needs, unless `load_all_in_runs` is set.
    """
    place, process = absolute(path), this_process()
    for_run = compile_for_run(process.run, place, profile) if process and not load_all_in_runs else None
    compiled, unloaded = for_run or (
        Projects(profile, CacheFolder.configured()).compile_all(files_at(place)),
        set(),
    )
    if not (compiled.plans or compiled.errors or unloaded):
        log.warning("PatternOps found no pipelines in %s", place)
    assets: list[dg.AssetsDefinition | dg.AssetSpec] = []
    resources: dict[str, dg.ResourceDefinition] = {}
    versions: dict[str, Version] = {}
    jobs: list[Any] = []
    schedules, sensors = [], []
    for plan in (plan for plan in compiled.plans if plan.stages):
        partitions = window_partitions(plan)
        versions[plan.name] = version = version_of(plan, partitions)
        assets += [
            stage_asset(plan, stage, partitions, adjust_spec, version) for stage in plan.stages.values()
        ]
        assets += ordering_assets(plan)
        resources |= parameter_resources(plan)
        jobs.append(job := _job(plan))
        if plan.definition.schedule.cron:
            schedules.append(pipeline_schedule(plan, job.name, partitions, start_schedules))
        if plan.definition.schedule.after:
            sensors.append(pipeline_sensor(plan, job.name, partitions, start_schedules))
        if plan.definition.schedule.on_arrival:
            sensors.append(arrival_sensor(plan, job.name, partitions, start_schedules))
        if plan.definition.schedule.late_after:
            sensors.append(lateness_sensor(plan.name, plan.file, profile))
    assets += broken.broken_assets(compiled.errors, place if place.is_dir() else place.parent)
    for pipeline in broken.broken_pipelines(compiled.errors, taken=set(versions)):
        versions[pipeline.name], schedule = pipeline.version, broken.intended_schedule(pipeline.file)
        jobs += broken.broken_jobs(pipeline)
        schedules += broken.broken_schedules(pipeline, schedule, start_schedules)
        sensors += broken.broken_sensors(pipeline, schedule, start_schedules)
        if schedule.late_after:
            sensors.append(lateness_sensor(pipeline.name, pipeline.file, profile))
    # A user's schedule or sensor may name the job of a pipeline that is not loaded.
    nothing = dg.AssetSelection.assets()
    jobs += [dg.define_asset_job(names.definition_name(name), nothing) for name in unloaded - versions.keys()]
    if process:
        refuse_unloadable_run(process, place, profile, compiled, versions)
    return dg.Definitions(assets=assets, jobs=jobs, schedules=schedules, sensors=sensors, resources=resources)


def _job(plan: Plan) -> OwnAssetsJob:
    return OwnAssetsJob(
        names.definition_name(plan.name),
        dg.AssetSelection.assets(*(names.asset_key(stage.dataset) for stage in plan.stages.values())),
        description=plan.definition.description and literal(plan.definition.description),
        run_tags={PIPELINE_TAG: plan.name},
    )
