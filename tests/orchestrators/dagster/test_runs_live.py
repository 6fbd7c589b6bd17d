"""Dagster's own executors, schedules and sensors, on a real instance."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import dagster as dg
import pytest

from patternops_core.policy.windows import named_window
from patternops_dagster import PipelinesComponent, load_definitions
from patternops_dagster.partitions import partition_of, window_of, window_partitions
from tests.support import scenarios
from tests.support.pooled import CountingApi, pooled_pipeline
from tests.support.project import Project

pytestmark = pytest.mark.dagster


@pytest.fixture
def project(tmp_path):
    return scenarios.scenario_project(tmp_path / "project")


@pytest.fixture
def instance():
    with dg.instance_for_test() as instance:
        yield instance


def execute(project, job, instance, **arguments):
    job = load_definitions(project.root).resolve_job_def(job)
    return job.execute_in_process(instance=instance, raise_on_error=False, **arguments)


def materialised(result):
    return {
        event.asset_key.path[-1]: event.materialization for event in result.get_asset_materialization_events()
    }


def job_from_file(root, name):
    return load_definitions(root).resolve_job_def(name)


def test_stages_are_assets_with_dependencies_schema_checks_and_partitions(project):
    definitions = load_definitions(project.root)
    dg.Definitions.validate_loadable(definitions)
    graph = definitions.resolve_asset_graph()

    visits, in_window = (graph.get(dg.AssetKey(["parity", name])) for name in ("visits", "in_window"))
    assert in_window.parent_keys == {visits.key}
    assert (visits.is_partitioned, in_window.is_partitioned) == (False, True)
    columns = visits.metadata["dagster/column_schema"].columns
    assert [(each.name, each.type) for each in columns][2:] == [("email", "text"), ("spent", "decimal(8,2)")]
    assert {key.name for key in visits.check_keys} == {
        "id__type",
        "id__unique",
        "seen__type",
        "spent__type",
        "spent__min",
    }


def test_the_code_version_follows_meaning_not_prose(project):
    def version(stage):
        project.pipeline(stage)
        return load_definitions(project.root / "p.yaml").resolve_all_asset_specs()[0].code_version

    first = version("s: {transform: select 1 as a}")
    assert version("s: {transform: select 1 as a, description: One}") == first
    assert version("s: {transform: select 2 as a}") != first


def test_same_rows_everywhere_as_under_the_local_runner(project, instance, tmp_path):
    local = scenarios.scenario_project(tmp_path / "local")
    local.complete("parity", window=scenarios.PARITY_DAY, factor="1.5")

    config = {"resources": {"parity_parameters": {"config": {"factor": 1.5}}}}
    result = execute(project, "parity", instance, partition_key=scenarios.PARITY_DAY, run_config=config)

    assert result.success
    assert scenarios.parity_state(project) == scenarios.parity_state(local)
    assert project.history()[0].window == local.history()[0].window
    metadata = materialised(result)["visits"].metadata
    assert (metadata["dagster/row_count"].value, metadata["rows_quarantined"].value) == (4, 3)
    checks = {each.check_name: each.passed for each in result.get_asset_check_evaluations()}
    assert (checks["spent__min"], checks["id__unique"]) == (False, True)


def test_a_transient_error_is_retried_by_dagster_with_the_policys_delays(project, instance):
    result = execute(project, "transient", instance)

    assert result.success
    retries = [event for event in result.all_events if event.is_step_up_for_retry]
    assert [event.event_specific_data.seconds_to_wait for event in retries] == [2, 4]
    assert project.column("select noted from transient.later") == [3]


def test_a_terminal_error_is_not_retried(project, instance):
    result = execute(project, "terminal", instance)

    assert not result.success
    assert not any(event.is_step_up_for_retry for event in result.all_events)
    assert scenarios.statuses(project.history()[0]) == {"doomed": "failed", "reader": "skipped"}


def test_fail_soft_behaves_as_it_does_locally(project, instance):
    result = execute(project, "soft", instance)

    assert result.success
    (record,) = project.history()
    assert (record.status, scenarios.statuses(record)) == ("completed", scenarios.FAIL_SOFT_OUTCOME)
    assert scenarios.statuses(project.run("soft")) == scenarios.FAIL_SOFT_OUTCOME
    assert set(materialised(result)) == set(scenarios.FAIL_SOFT_OUTCOME) - {"extra", "reads_extra"}
    starts = [event.stage for event in record.events if event.kind == "started"]
    assert starts.index("extra") < min(starts.index("after_extra"), starts.index("after_skipped"))


def test_a_halt_stops_what_only_comes_after_a_skippable_stage(project, instance):
    project.pipeline("""
        hard: {use: broken}
        soft: {transform: select * from hard, policy: {on_failure: continue}}
        last: {transform: select 1 as one, after: [soft]}
    """)

    assert materialised(execute(project, "p", instance)) == {}


def test_a_killed_step_is_retried_and_a_re_execution_is_the_same_run(project, instance):
    project.pipeline("s: {use: killed_once, write: append, policy: {retry: {delay: 0}}}")
    job = dg.build_reconstructable_job(__name__, "job_from_file", (str(project.root), "p"))

    with dg.execute_job(job, instance) as first:
        assert first.success
    with dg.execute_job(job, instance, reexecution_options=dg.ReexecutionOptions(first.run_id)) as second:
        assert second.success

    assert project.rows("select attempt, _run_id from p.s") == [(2, first.run_id)]


def test_max_concurrent_is_a_pool_that_holds_from_the_first_run_on(tmp_path, instance):
    project, storage = Project(tmp_path), instance.event_log_storage
    both_at_once = {"execution": {"config": {"multiprocess": {"max_concurrent": 2}}}}

    with CountingApi() as api:
        pool = pooled_pipeline(project, api.url, 1)
        job = dg.build_reconstructable_job(__name__, "job_from_file", (str(project.root), "pooled"))
        with dg.execute_job(job, instance, run_config=both_at_once) as first:
            assert first.success
        assert (len(api.requests), api.most_at_once) == (2, 1)

        # From now on the executor claims the slots, and a step must not wait for its own.
        assert {op.pool for op in job.get_definition().graph.iterate_op_defs()} == {pool.name}
        assert execute(project, "pooled", instance).success

        wider = pooled_pipeline(project, api.url, 3)
        assert execute(project, "pooled", instance).success

    assert {each.name: each.limit for each in storage.get_pool_limits()} == {pool.name: 1, wider.name: 3}
    assert storage.get_concurrency_run_ids() == set(), "no slot is left claimed"


def test_one_asset_can_be_materialised_alone_from_the_latest_inputs(project, instance):
    project.complete("soft", stages=["base"])
    key = dg.AssetKey(["soft", "enriched"])

    result = execute(project, "soft", instance, asset_selection=[key])

    assert list(materialised(result)) == ["enriched"]
    record = project.history(result.run_id)[0]
    assert (record.status, list(record.stages)) == ("completed", ["enriched"])


def test_materialize_needs_nothing_of_the_pipelines_that_are_not_selected(project, instance):
    project.pipeline("s: {transform: select $n as n}", name="asks", header="parameters: {n: integer}")
    project.pipeline(
        "s: {transform: select $window_start as w}", name="hourly", header="schedule: {window: hour}"
    )
    everything = load_definitions(project.root).resolve_implicit_global_asset_job_def()

    result = everything.execute_in_process(
        instance=instance, asset_selection=[dg.AssetKey(["hourly", "s"])], partition_key="2024-05-05-07:00"
    )

    assert result.success
    assert project.column("from hourly.s") == [datetime(2024, 5, 5, 7, tzinfo=UTC)]


def test_a_rejected_batch_fails_its_checks_and_materialises_nothing(project, instance):
    project.pipeline("s: {transform: select 1 as n, checks: {big: n > 5}}")

    result = execute(project, "p", instance)

    assert (result.success, materialised(result)) == (False, {})
    (check,) = result.get_asset_check_evaluations()
    assert (check.check_name, check.passed, check.severity.value) == ("big", False, "ERROR")


def test_checks_alone_report_the_last_commit_and_run_nothing(project, instance):
    project.complete("parity", stages=["visits"])
    definitions = load_definitions(project.root)
    job = dg.define_asset_job(
        "checks", dg.AssetSelection.checks_for_assets(dg.AssetKey(["parity", "visits"]))
    )

    result = (
        dg.Definitions.merge(definitions, dg.Definitions(jobs=[job]))
        .resolve_job_def("checks")
        .execute_in_process()
    )

    assert len(result.get_asset_check_evaluations()) == 5
    assert (materialised(result), len(project.history())) == ({}, 1)


def test_a_schedule_requests_the_partition_of_the_cores_window(project, instance):
    definitions = load_definitions(project.root)
    fired = datetime(2024, 3, 31, 3, tzinfo=ZoneInfo("Europe/Berlin"))
    context = dg.build_schedule_context(instance, fired, repository_def=definitions.get_repository_def())

    (request,) = definitions.resolve_schedule_def("parity_schedule").evaluate_tick(context).run_requests

    assert request.partition_key == scenarios.PARITY_DAY


def test_a_scheduled_run_without_partitions_still_gets_its_ticks_window(project, instance):
    project.pipeline(
        "s: {transform: select 1 as n}", header='schedule: {cron: "0 2 * * *", start: 2024-01-01}'
    )
    schedule = load_definitions(project.root).resolve_schedule_def("p_schedule")

    def tick(day):
        return schedule.evaluate_tick(
            dg.build_schedule_context(instance, datetime(2024, 1, day, 2, tzinfo=UTC))
        )

    assert tick(1).run_requests == []
    execute(project, "p", instance, tags=tick(2).run_requests[0].tags)
    assert project.history()[0].window.start == datetime(2024, 1, 1, 2, tzinfo=UTC)


def test_catch_up_all_requests_every_window_since_the_start(project, instance):
    header = 'schedule: {cron: "0 2 * * *", window: day, start: 2024-01-01, catch_up: all}'
    project.pipeline(
        "s: {transform: select $window_start as w, write: {mode: window, column: w}}", header=header
    )
    definitions = load_definitions(project.root)

    def requests(day):
        fired = datetime(2024, 1, day, 2, tzinfo=UTC)
        context = dg.build_schedule_context(instance, fired, repository_def=definitions.get_repository_def())
        return definitions.resolve_schedule_def("p_schedule").evaluate_tick(context).run_requests

    first = requests(3)
    assert [each.partition_key for each in first] == ["2024-01-01", "2024-01-02"]
    assert execute(project, "p", instance, partition_key="2024-01-02", tags=first[1].tags).success
    assert [each.partition_key for each in requests(5)] == ["2024-01-03", "2024-01-04"]


@pytest.mark.parametrize(
    "schedule", ['cron: "30 2 * * *"', 'cron: "15 * * * *"', 'cron: "0 2 * * *", window: week']
)
@pytest.mark.parametrize(
    "moment", ["2024-03-31T00:59Z", "2024-03-31T01:20Z", "2024-10-27T00:45Z", "2024-10-27T01:45Z"]
)
def test_partitions_and_windows_match_round_clock_changes(project, schedule, moment):
    header = f"schedule: {{{schedule}, timezone: Europe/Berlin, start: 2024-01-01}}"
    project.pipeline("s: {transform: select $window_start as w}", header=header)
    plan = project.plan()
    partitions, window = window_partitions(plan), named_window(plan.definition.schedule, moment)

    assert window_of(plan, partitions, partition_of(partitions, window)) == window


def test_after_starts_a_run_once_every_dataset_has_been_updated(project, instance):
    project.pipeline("a: {transform: select 1 as n}\nb: {transform: select 2 as n}", name="up")
    project.pipeline("s: {transform: select * from up.a}", header="schedule: {after: [up.a, up.b]}")
    definitions = load_definitions(project.root)
    sensor, cursor = definitions.resolve_sensor_def("p_after"), None

    def requests_after(*stages):
        nonlocal cursor
        for stage in stages:
            execute(project, "up", instance, asset_selection=[dg.AssetKey(["up", stage])])
        tick = sensor.evaluate_tick(dg.build_sensor_context(instance, cursor, definitions=definitions))
        cursor = tick.cursor
        return len(tick.run_requests)

    assert [requests_after("a"), requests_after("b"), requests_after(), requests_after("a", "b")] == [
        0,
        1,
        0,
        1,
    ]


def test_a_broken_file_is_shown_and_hides_no_other(project, instance):
    project.write("bad.yaml", "pipeline: bad\nstages:\n  s: [unclosed\n")
    project.pipeline("s: {transform: select * from bad.s}", name="reader")

    graph = load_definitions(project.root).resolve_asset_graph()

    assert (
        "bad.yaml:3:6: not valid YAML" in graph.get(dg.AssetKey(["broken_pipelines", "bad_yaml"])).description
    )
    assert execute(project, "soft", instance).success


def test_names_that_dagster_would_refuse_still_load(project, instance):
    header = "owner: Data Platform\ntags: [tier 1, über]"
    stages = (
        "input: {transform: select 1 as a, columns: {a: {type: integer, min: 0}}, checks: {a_min: a > 0}}"
    )
    project.pipeline(f"{stages}\ncontext: {{transform: select * from input}}", name="config", header=header)

    assert execute(project, "config_pipeline", instance).success


def test_protected_values_do_not_leak_into_dagsters_events(project, instance, monkeypatch, capfd):
    monkeypatch.setenv("PATTERNOPS_CONNECTION_OUTBOX_PASSWORD", scenarios.SECRET_PASSWORD)

    result = execute(project, "leaky", instance)

    logged = repr(instance.all_logs(result.run_id))
    assert "login refused" in logged
    scenarios.assert_nothing_leaked(project, logged + "".join(capfd.readouterr()))


def test_the_component_loads_from_defs_yaml_and_has_a_hook(project, tmp_path, monkeypatch):
    defs = tmp_path / "own_code" / "defs" / "pipelines"
    defs.mkdir(parents=True)
    for package in (defs.parent, defs.parent.parent):
        (package / "__init__.py").touch()
    (defs / "defs.yaml").write_text(
        "type: patternops_dagster.PipelinesComponent\nattributes:\n  path: ../../../project\n"
    )
    (tmp_path / "pyproject.toml").write_text(
        '[tool.dg]\ndirectory_type = "project"\n[tool.dg.project]\nroot_module = "own_code"\n'
    )
    monkeypatch.syspath_prepend(tmp_path)

    assert (
        dg.load_from_defs_folder(path_within_project=tmp_path)
        .resolve_job_def("soft")
        .execute_in_process()
        .success
    )

    class Regrouped(PipelinesComponent):
        def adjust_spec(self, spec, stage):
            return spec.replace_attributes(group_name=stage.verb)

    specs = Regrouped(path=str(project.root / "parity.yaml")).build_defs(
        dg.ComponentTree.for_test().load_context
    )
    assert {spec.group_name for spec in specs.resolve_all_asset_specs()} == {"acquire", "transform"}
