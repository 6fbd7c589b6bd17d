"""What Dagster does about a pipeline file that is broken, or was edited after it was loaded."""

from contextlib import suppress
from datetime import UTC, datetime

import dagster as dg
import pytest
from dagster._core.code_pointer import CustomPointer, ModuleCodePointer
from dagster._core.definitions.reconstruct import ReconstructableRepository
from dagster._grpc.impl import core_execute_run

from patternops_dagster import load_definitions

pytestmark = pytest.mark.dagster

RELOAD = "the pipeline `p` has changed since Dagster loaded it for this run; reload the code location"
IN_PROCESS = {"execution": {"config": {"in_process": {}}}}
BROKEN = "s: {transform: select 1, colums: {}}"


@pytest.fixture(scope="module")
def instance():
    with dg.instance_for_test() as instance:
        yield instance


def job_from_files(root, name):
    return load_definitions(root).resolve_job_def(name)


def definitions_for_run(root, run_id):
    """The run's id keeps Dagster from reusing what it loaded for an earlier run."""
    return load_definitions(root)


def launch(project, instance, job="p", *, assets=None, config=IN_PROCESS, **arguments):
    """Create a run from the files as they are. The result executes it as a run's own process does."""
    selection = assets and frozenset(dg.AssetKey(each.split(".")) for each in assets)
    loaded = job_from_files(project.root, job).get_subset(asset_selection=selection)
    run = instance.create_run_for_job(loaded, run_config=config, asset_selection=selection, **arguments)

    def execute():
        loader = ModuleCodePointer(__name__, "definitions_for_run", None)
        location = ReconstructableRepository(CustomPointer(loader, (str(project.root), run.run_id), ()))
        again = location.get_reconstructable_job(job).get_subset(asset_selection=selection)
        with suppress(dg.DagsterInvalidDefinitionError):
            list(core_execute_run(again, run, instance, inject_env_vars=False))
        events = [each.dagster_event for each in instance.all_logs(run.run_id) if each.dagster_event]
        errors = [each.event_specific_data.error.message for each in events if each.is_step_failure]
        ending = next(each for each in events if each.is_job_failure or each.is_job_success)
        return errors[0] if errors else ending.message if ending.is_job_failure else None

    return execute


@pytest.mark.parametrize(("job", "assets"), [("p", None), ("__ASSET_JOB", ["p.s"])])
@pytest.mark.parametrize(
    ("edit", "error"),
    [
        (lambda project: project.write("s.sql", "select 2 as n"), RELOAD),
        (lambda project: project.pipeline("s: {transform: {sql_file: s.sql}, write: append}"), RELOAD),
        (lambda project: project.pipeline("t: {transform: select 2 as n}"), RELOAD),
        (lambda project: (project.root / "p.yaml").unlink(), RELOAD),
        (lambda project: project.pipeline(BROKEN), "p.yaml:3:28: unknown key `colums`"),
        (lambda project: project.write("p.yaml", "pipeline: Not a name\nstages: {}"), "p.yaml:1:11: "),
    ],
    ids=["sql", "yaml", "renamed stage", "deleted", "broken", "nameless"],
)
def test_a_run_fails_with_the_reason_after_an_edit_that_was_not_reloaded(
    project, instance, job, assets, edit, error
):
    project.write("s.sql", "select 1 as n")
    project.pipeline("s: {transform: {sql_file: s.sql}}")
    execute = launch(project, instance, job, assets=assets)
    edit(project)

    assert error in execute()
    assert not list(project.root.glob(".patternops/store/p/*"))


@pytest.mark.parametrize("header", ["", "parameters: {n: integer}"], ids=["in its step", "before any step"])
def test_the_core_records_a_run_of_an_edit_that_was_not_reloaded(project, instance, header):
    project.pipeline("s: {transform: select 1 as n}")
    execute = launch(project, instance)
    project.pipeline("s: {transform: select 2 as n}", header=header)

    assert RELOAD in execute()
    (record,) = project.history()
    assert record.status == "failed"
    assert RELOAD in record.stages["s"].error


def test_comments_descriptions_and_other_pipelines_can_change_without_a_reload(project, instance):
    project.pipeline("s: {transform: select 1 as n}")
    project.pipeline("s: {transform: select 1 as n}", name="other")
    execute = launch(project, instance, "__ASSET_JOB", assets=["p.s"])
    project.pipeline("s: {description: One, transform: select 1 as n}  # Noted.", header="description: New")
    project.pipeline(BROKEN, name="other")

    assert execute() is None
    assert project.column("from p.s") == [1]


def test_a_broken_pipelines_job_fails_with_its_error_and_runs_no_fix_before_a_reload(project, instance):
    project.pipeline(BROKEN)
    former = {"resources": {"p_parameters": {"config": {"n": 1}}}}
    first, second = launch(project, instance, config=former), launch(project, instance, config={})

    assert "unknown key `colums`" in job_from_files(project.root, "p").description
    assert "unknown key `colums`" in first()
    project.pipeline("s: {transform: select 1 as n}")
    assert RELOAD in second()


@pytest.mark.parametrize(
    ("text", "cron", "zone"),
    [
        (
            'schedule: {cron: "0 2,14 * * *", timezone: Asia/Tokyo}\nstages: {s: {}}',
            "0 2,14 * * *",
            "Asia/Tokyo",
        ),
        (
            "schedule:\n  cron: 5 4 * * 1  # Mondays\n  timezone: Asia/Tokyo\nstages: [",
            "5 4 * * 1",
            "Asia/Tokyo",
        ),
        ("shedule: {cron: 5 4 * * *, window: day}\nstages: {s: {}}", "5 4 * * *", "UTC"),
        ("schedule: {cron: soon}\nstages: {s: {}}", "0 * * * *", "UTC"),
        ("schedule: {corn: 5 4 * * *}\nstages: {s: {}}", "0 * * * *", "UTC"),
    ],
)
def test_a_broken_pipeline_keeps_its_schedule_which_starts_a_failing_run(project, instance, text, cron, zone):
    project.write("p.yaml", f"pipeline: p\n{text}\n")
    definitions = load_definitions(project.root, start_schedules=True)
    schedule = definitions.resolve_schedule_def("p_schedule")

    tick = schedule.evaluate_tick(dg.build_schedule_context(instance, datetime(2026, 1, 1, tzinfo=UTC)))

    assert (schedule.cron_schedule, schedule.execution_timezone) == (cron, zone)
    assert (schedule.default_status.value, schedule.job_name, len(tick.run_requests)) == ("RUNNING", "p", 1)
    assert not definitions.resolve_job_def("p").execute_in_process(raise_on_error=False).success


def test_a_tick_that_a_broken_pipeline_missed_is_not_re_executed_for_another_window(project, instance):
    header = 'schedule: {cron: "0 2 * * *"}'
    project.pipeline(BROKEN, header=header)
    schedule = load_definitions(project.root).resolve_schedule_def("p_schedule")
    (request,) = schedule.evaluate_tick(dg.build_schedule_context(instance)).run_requests
    missed = instance.create_run_for_job(job_from_files(project.root, "p"), tags=request.tags).run_id
    project.pipeline("s: {transform: select 1 as n}", header=header)

    execute = launch(project, instance, tags=request.tags, parent_run_id=missed, root_run_id=missed)

    assert "a backfill of the windows that were missed" in execute()


@pytest.mark.parametrize("stages", ["{s: {after: [t]}}", "["])
@pytest.mark.parametrize(
    ("schedule", "sensors"),
    [
        ("{after: [up.s]}", ["p_after"]),
        ("\n  after:\n    - up.s", ["p_after"]),
        ("{on_arrival: true}", ["p_on_arrival"]),
        ("{on_arrival: false, window: day}", []),
    ],
)
def test_a_broken_pipeline_keeps_its_sensors_whose_ticks_fail(project, instance, stages, schedule, sensors):
    project.write("p.yaml", f"pipeline: p\nschedule: {schedule}\nstages: {stages}\n")

    definitions = load_definitions(project.root)

    assert ([each.name for each in definitions.sensors], definitions.schedules) == (sensors, [])
    for sensor in definitions.sensors:
        with pytest.raises(dg.Failure, match=r"p\.yaml:"):
            sensor.evaluate_tick(dg.build_sensor_context(instance))


def test_broken_files_of_any_name_get_jobs_and_hide_no_other(project):
    project.pipeline("s: {transform: select 1 as n}")
    for file, name in {"a/p": "Bad", "9 lives": "Bad", "one": "twin", "two": "twin", "x": "config"}.items():
        project.write(f"{file}.yaml", f"pipeline: {name}\nstages: [\n")
    own = dg.Definitions(schedules=[dg.ScheduleDefinition(job_name="twin", cron_schedule="@daily")])
    definitions = dg.Definitions.merge(load_definitions(project.root), own)

    dg.Definitions.validate_loadable(definitions)

    assert {job.name for job in definitions.jobs} == {
        *("p", "p_broken", "broken_9_lives", "twin", "config_pipeline"),
        *(f"{name}_IS_BROKEN" for name in ("p_broken", "broken_9_lives", "twin", "config")),
    }
    assert all(name in definitions.resolve_job_def("twin").description for name in ("one.yaml", "two.yaml"))


def test_a_file_that_breaks_between_two_steps_fails_the_second_with_its_error(project, instance):
    file = project.pipeline("first: {use: break_file}\nsecond: {transform: from first}")
    project.code(f"""
        def break_file(context):
            with open({str(file)!r}, "a") as file:
                print("ownr: me", file=file)
            return [{{"n": 1}}]
    """)
    job = dg.build_reconstructable_job(__name__, "job_from_files", (str(project.root), "p"))

    with dg.execute_job(job, instance) as result:
        assert not result.success
        assert [each.asset_key.path for each in result.get_asset_materialization_events()] == [["p", "first"]]
        assert "unknown key `ownr`" in repr(instance.all_logs(result.run_id))


def test_a_run_needs_a_reload_once_the_windows_that_it_follows_have_changed(project, instance):
    upstream = "s: {transform: select $window_start as w}"
    project.pipeline(upstream, name="up", header="schedule: {window: day}")
    project.pipeline("s: {transform: from up.s}", header="schedule: {after: [up.s]}")
    execute = launch(project, instance)
    project.pipeline(upstream, name="up", header="schedule: {window: hour}")

    assert RELOAD in execute()


def test_a_run_of_a_pipeline_that_clashes_with_another_names_the_clash(project, instance):
    for folder in ("a", "b"):
        project.write(f"{folder}/p.yaml", "pipeline: p\nstages: {s: {transform: select 1 as n}}\n")

    assert "duplicate pipeline name" in launch(project, instance)()
