"""What Dagster builds as it loads many pipelines, and as it starts a process for one."""

import functools
import os
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path

import dagster as dg
import pytest
from dagster._core.definitions.assets.job import asset_job

from patternops_core.policy.ticks import Ticks
from patternops_dagster import definitions, executor, internals, load_definitions, stage_executor

pytestmark = pytest.mark.dagster

EVERYTHING = {"up", "reader", "other"}


@pytest.fixture
def several(project):
    for name in ("up", "other"):
        project.pipeline(
            "s: {transform: select $n as n, checks: {positive: n > 0}}",
            name=name,
            header="parameters: {n: {type: integer, default: 1}}",
        )
    project.pipeline("s: {transform: from up.s}", name="reader")
    project.write("broken.yaml", "pipeline: Not a name")
    return project


def watched_job(root):
    def note(spec, stage):
        with Path(root, f"built-by-{os.getpid()}").open("a") as file:
            print(stage.pipeline, file=file)
        return spec

    own = dg.Definitions(schedules=[dg.ScheduleDefinition(job_name="other", cron_schedule="@daily")])
    return dg.Definitions.merge(load_definitions(root, adjust_spec=note), own).resolve_job_def("reader")


def test_a_step_builds_only_its_pipeline_and_those_that_it_reads(several):
    several.complete("up")
    job = dg.build_reconstructable_job(__name__, "watched_job", (str(several.root),))

    with dg.instance_for_test() as instance, dg.execute_job(job, instance) as result:
        assert result.success

    built = {path.name: set(path.read_text().split()) for path in several.root.glob("built-by-*")}
    assert built.pop(f"built-by-{os.getpid()}") == EVERYTHING
    assert list(built.values()) == [{"reader", "up"}]


def assets(*keys, **arguments):
    return dg.DagsterRun(
        "__ASSET_JOB", asset_selection={dg.AssetKey(key.split(".")) for key in keys}, **arguments
    )


@pytest.mark.parametrize(
    ("run", "loaded"),
    [
        (dg.DagsterRun("other", tags={"patternops/pipeline": "other"}), {"other"}),
        (dg.DagsterRun("elsewhere", tags={"patternops/pipeline": "elsewhere"}), set()),
        (dg.DagsterRun("own_job", tags={"patternops/pipeline": "other"}), EVERYTHING),
        (assets("up.s"), {"up"}),
        (assets("up.s", run_config={"resources": {"other_parameters": {}}}), {"up", "other"}),
        (assets("up.s", "own_asset"), EVERYTHING),
        (assets(), EVERYTHING),
    ],
)
def test_a_runs_process_compiles_what_the_run_may_need(several, compiled, monkeypatch, run, loaded):
    process = internals.RunProcess(run, dg.DagsterInstance.ephemeral(), is_for_a_step=True)
    monkeypatch.setattr(definitions, "this_process", lambda: process)

    def pipelines(**arguments):
        specs = load_definitions(several.root, **arguments).resolve_all_asset_specs()
        return {spec.key.path[0] for spec in specs} & EVERYTHING

    assert pipelines() == set(compiled) & EVERYTHING == loaded
    assert pipelines(load_all_in_runs=True) == EVERYTHING


def test_a_job_is_resolved_without_going_through_other_pipelines_and_keeps_added_checks(several, monkeypatch):
    @dg.asset_check(asset=dg.AssetKey(["reader", "s"]), additional_deps=[dg.AssetKey("own")])
    def added():
        return dg.AssetCheckResult(passed=True)

    searched, subset = set(), asset_job._subset_assets_defs

    def watched(assets, *arguments, **keywords):
        searched.update(key.path[0] for each in assets for key in each.keys)
        return subset(assets, *arguments, **keywords)

    monkeypatch.setattr(asset_job, "_subset_assets_defs", watched)
    merged = dg.Definitions.merge(load_definitions(several.root), dg.Definitions(asset_checks=[added]))

    job = merged.resolve_job_def("reader")

    assert searched == {"reader", "up"}
    assert {key.name for key in job.asset_layer.asset_graph.asset_check_keys} == {"added"}
    assert "other_parameters" not in job.resource_defs


def test_the_code_locations_executor_comes_before_ours(several):
    ours = load_definitions(several.root)
    theirs = dg.Definitions.merge(ours, dg.Definitions(executor=dg.in_process_executor))

    assert ours.resolve_job_def("up").executor_def is stage_executor
    assert theirs.resolve_job_def("up").executor_def is dg.in_process_executor


def test_steps_fork_unless_told_otherwise_or_the_environment_has_changed(monkeypatch):
    def start_method(**config):
        resolved = stage_executor.apply_config_mapping({"config": {"multiprocess": config}}).value
        return list(resolved["config"]["multiprocess"].get("start_method", ["spawn"]))

    monkeypatch.setattr(
        executor, "_first_environment", functools.cache(executor._first_environment.__wrapped__)
    )
    assert start_method(max_concurrent=2) == ["forkserver"]
    assert start_method(start_method={"spawn": {}}) == ["spawn"]
    monkeypatch.setenv("PATTERNOPS_PROFILE", "another")
    assert start_method() == ["spawn"]


@pytest.mark.parametrize(
    "cron",
    [
        *("0 5-5 * * *", "0 05-5/2 * * *", "0 23/5 * * *", "0 0 1 12/3 *", "0 0 31 2,4 1", "0 0 29 2 1"),
        *(f"0 0 * * {days}" for days in ("7-7", "mon-1", "1/2", "6/2", "5-7", "*/3")),
        *("0 0 1-31 * 1", "0 0 1 * 1-7", "*/20 1-3 * jan-mar *"),
    ],
)
def test_dagster_fires_at_the_cores_ticks_however_the_cron_is_spelt(project, cron):
    from dagster._utils.schedules import cron_string_iterator

    project.pipeline("s: {transform: select 1 as n}", header=f"schedule: {{cron: '{cron}'}}")
    (schedule,) = load_definitions(project.root).schedules
    start = datetime(2027, 1, 1, 0, 0, 30, tzinfo=UTC)

    fired = list(islice(cron_string_iterator(start.timestamp(), schedule.cron_schedule, "UTC"), 20))

    assert fired == [Ticks(cron, "UTC").after(each) for each in [start, *fired[:-1]]]
