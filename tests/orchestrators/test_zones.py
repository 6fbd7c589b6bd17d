"""Where the compiler places a stage, and what the adapters make of that. `tests/orchestrators/cluster` has real workers."""

from collections import Counter

import pytest

from patternops_core.compiler.cache.folder import CacheFolder
from patternops_core.compiler.project import Projects
from patternops_core.contracts.environment import Zone
from patternops_core.definition.problems import UsageError
from patternops_core.echo import profiles
from patternops_core.policy.placement import choose_zone
from patternops_core.registry import providers
from patternops_core.runtime.workspace import Workspace
from patternops_core.services.setup.doctor import diagnose
from tests.support.zones import STAGES, ZONES, write_zones

EDGE = "airflow.providers.edge3.executors.EdgeExecutor"
IN_PLACE = "{acquire: {from: %s, object: in.csv, copy: false}}"
ON_SERVERS = {
    "shared_disk": False,
    "store": {"type": "delta", "path": "s3://a/b"},
    "state": {"url": "${env:STATE}"},
}


def zones_of(plan):
    return {name: stage.placement.zone.name for name, stage in plan.stages.items()}


def test_a_stage_goes_where_its_connection_is_reached_and_explain_says_why(project):
    write_zones(project)
    project.pipeline(STAGES + "    sent: {publish: {dataset: readings, to: lake, object: out.csv}}")

    assert zones_of(project.plan()) == {"readings": "plant", "clients": "east", "sent": "west"}
    shown = " ".join(project.cli("explain").stdout.split())
    assert "plant: it alone reaches `meters`" in shown
    assert "west: drawn by capacity from every two-way zone that reaches `lake`: east 6, west 2" in shown
    assert "patternops__zone_plant_max4, 4 at a time" in shown


def test_equal_zones_share_by_capacity_and_a_new_one_takes_only_its_own_share():
    a, b, c = (
        Zone(name=name, capacity=size, reaches=(), runs=(), inbound=True)
        for name, size in {"a": 6, "b": 2, "c": 2}.items()
    )
    datasets = [f"p{number}.s" for number in range(4000)]

    before = [choose_zone(each, [a, b]).name for each in datasets]
    after = [choose_zone(each, [c, b, a]).name for each in datasets]

    assert Counter(before) == pytest.approx({"a": 3000, "b": 1000}, rel=0.07)
    assert Counter(after) == pytest.approx({"a": 2400, "b": 800, "c": 800}, rel=0.07)
    assert {new for old, new in zip(before, after, strict=True) if old != new} == {"c"}


def test_a_reader_of_rows_left_in_place_needs_their_source_too(project):
    write_zones(project)
    project.pipeline(f"readings: {IN_PLACE % 'meters'}\nclients: {IN_PLACE % 'crm'}", name="up")
    project.pipeline("s: {transform: from up.readings}")
    assert zones_of(project.plan()) == {"s": "plant"}

    project.pipeline("s: {transform: 'select 1 as n from up.readings, up.clients'}")
    (problem,) = project.problems()
    assert "only `plant` reaches `meters` (where up.readings is read in place)" in problem
    assert "only `east` reaches `crm` (where up.clients is read in place)" in problem


def test_a_registered_stage_runs_only_in_the_zones_that_list_it(project):
    zones = ZONES | {"plant": ZONES["plant"] | {"runs": ["poll"]}}
    write_zones(project, zones, stages={"poll": "own:poll", "score": "own:score"})
    project.pipeline("polled: {use: poll}\nscored: {use: score}\nbeside: {acquire: {object: in.csv}}")

    placed = zones_of(project.plan())

    assert placed.pop("polled") == "plant"
    assert set(placed.values()) <= {"east", "west"}


@pytest.mark.parametrize(
    ("profile", "header", "message"),
    [
        ({"zones": {"east": ZONES["east"]}}, "", "3:3: no zone reaches `meters`; add it to the `reaches`"),
        ({"zones": {"a": {"capacity": 1, "reaches": ["metres"]}}}, "", "`metres`; did you mean `meters`?"),
        ({"zones": {"a": {"capacity": 1, "runs": ["poll"]}}}, "", "unknown stage `poll`"),
        ({"zones": {"a": {"capacity": 1, "reaches": ["store"]}}}, "", "needs the store, so leave it out"),
        ({"zones": {"a": {"reaches": ["crm"]}}}, "", "`capacity`"),
        ({"shared_disk": False}, "", "local disk holds `store`, `state`"),
        ({}, "schedule: {on_arrival: true}", "only one-way zones reach `meters`; use a frequent `cron`"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(project, profile, header, message):
    write_zones(project, **profile)
    project.pipeline(STAGES, header=header)

    (problem,) = project.problems()

    assert message in problem


@pytest.mark.parametrize("mask", ["hash", "redact"])
def test_workers_may_not_each_make_their_own_mask_key(project, monkeypatch, mask):
    monkeypatch.delenv("PATTERNOPS_MASK_KEY")
    project.pipeline(f"s: {{acquire: {{object: in.csv}}, columns: {{name: {{type: text, mask: {mask}}}}}}}")

    write_zones(project, **ON_SERVERS)
    assert "a mask key of its own; set `mask_key`" in project.problems()[0]
    write_zones(project, mask_key="${env:KEY}", **ON_SERVERS)
    assert project.plan().stages["s"].placement


def test_workers_may_not_each_keep_their_own_record_behind_a_reference(project, monkeypatch):
    monkeypatch.setenv("STATE", "sqlite:///state.db")
    write_zones(project, **ON_SERVERS)
    project.pipeline("s: {transform: select 1 as n}")

    (state,) = (each for each in diagnose(project.root, None) if each.subject == "state")

    assert (state.state, "leads to SQLite" in state.detail) == ("failed", True)


def test_a_file_may_not_be_published_to_whichever_worker_runs_the_stage(project):
    project.pipeline("s: {transform: select 1 as n}\nsent: {publish: {dataset: s, object: out.csv}}")
    write_zones(project)
    assert "add a connection called `local`" in project.problems()[0]

    zones = {"east": {"capacity": 9}, "west": {"capacity": 1, "reaches": ["local"]}}
    write_zones(project, zones, connections={"local": {"type": "files", "path": "out"}})

    assert zones_of(project.plan())["sent"] == "west"


def test_a_stage_that_is_left_out_needs_no_zone(project):
    write_zones(project, {"east": ZONES["east"]}, leave_out=["far"])
    project.pipeline(STAGES.replace("readings: {", "readings: {tags: [far], "))

    assert zones_of(project.plan()) == {"clients": "east"}


@pytest.mark.parametrize(("limit", "slots"), [(None, 6), (2, 2), (9, 6)])
def test_a_stage_takes_the_tighter_of_its_connections_pool_and_its_zones(project, limit, slots):
    write_zones(project, limit=limit)
    project.pipeline(STAGES)

    assert project.plan().stages["clients"].pool.slots == slots


def test_a_cached_plan_keeps_its_placement_until_the_zones_change(project, tmp_path, compiled, monkeypatch):
    monkeypatch.setattr(providers, "_registered", {})
    path, cache = project.pipeline(STAGES), CacheFolder(tmp_path / "cache")
    write_zones(project)
    first, second = (Projects(None, cache).compile(path) for _ in range(2))
    assert (second.model_dump(), compiled) == (first.model_dump(), ["p"])

    write_zones(project, ZONES | {"west": {"reaches": ["meters"], "capacity": 1}})

    assert zones_of(Projects(None, cache).compile(path)) == {"readings": "west", "clients": "east"}


def test_doctor_asks_each_machine_only_for_what_it_must_reach(project):
    write_zones(project, mask_key="${env:PATTERNOPS_MASK_KEY}")
    project.pipeline(STAGES)
    project.write("meters/in.csv", "n\n1\n")

    def states(zone):
        found = {each.subject: each.state for each in diagnose(project.root, None, zone)}
        return [found[each] for each in ("state", "store", "mask key", "connection meters", "connection crm")]

    assert states(None) == ["ok", "absent", "absent", "absent", "absent"]
    assert states("plant") == ["ok", "ok", "ok", "ok", "absent"]
    with pytest.raises(UsageError, match="unknown zone `plants`; did you mean `plant`"):
        states("plants")
    project.write("crm/in.csv", "n\n1\n")
    project.pipeline("s: {acquire: {from: crm, object: in.csv}}", header="schedule: {on_arrival: true}")
    assert states(None) == ["ok", "ok", "absent", "absent", "ok"]


@pytest.mark.parametrize(("samples", "kept"), [(0, (None, None)), (1, ("7", "7"))])
def test_the_record_of_runs_gets_ranges_only_where_samples_are_opted_in_to(project, samples, kept):
    write_zones(project, samples=samples)
    project.pipeline("s: {transform: select 7 as n}")
    project.complete(run_id="r")

    found = profiles.of_runs(Workspace(project.plan().environment).state, ["p.s"], ["r"])

    assert [(each.low, each.high) for each in found["p.s", "r"].columns] == [kept]


@pytest.mark.parametrize("samples", [0, 1])
def test_an_exception_that_quotes_a_row_leaves_the_zone_only_with_samples(project, samples):
    write_zones(project, stages={"parse": "parsing:parse"}, samples=samples)
    project.write("parsing.py", "def parse(context):\n    int('Ada' + ' Byron')\n")
    project.pipeline("s: {use: parse}")

    error = project.run().stages["s"].error

    assert ("raised ValueError at parsing.py:2" in error, "Ada Byron" in error) == (True, bool(samples))


def test_a_stages_own_tests_need_no_zone_and_no_server(project):
    write_zones(project, **ON_SERVERS)
    project.pipeline("s: {transform: select 1 as n, tests: {one: {expect: [{n: 1}]}}}")

    assert "ok  p.s: one" in project.cli("test").stdout


@pytest.mark.airflow
@pytest.mark.parametrize(
    ("executors", "two_way"),
    [(f"LocalExecutor,CeleryExecutor,far:{EDGE}", "CeleryExecutor"), (EDGE, "EdgeExecutor")],
)
def test_airflow_tasks_get_their_zones_queue_pool_and_executor(project, monkeypatch, executors, two_way):
    from patternops_airflow import build_dag

    write_zones(project)
    monkeypatch.setenv("AIRFLOW__CORE__EXECUTOR", executors)

    tasks = build_dag(project.pipeline(STAGES)).tasks

    assert {task.task_id: (task.queue, task.pool, task.executor) for task in tasks} == {
        "readings": ("plant", "patternops__zone_plant_max4", "EdgeExecutor"),
        "clients": ("east", "patternops__zone_east_max6", two_way),
    }


@pytest.mark.airflow
def test_airflow_refuses_a_zone_that_none_of_its_executors_serves(project, monkeypatch):
    from patternops_airflow import build_dag

    write_zones(project)
    monkeypatch.setenv("AIRFLOW__CORE__EXECUTOR", "CeleryExecutor")

    with pytest.raises(UsageError, match=f"one-way zone `plant`.* Add {EDGE} to"):
        build_dag(project.pipeline(STAGES))


@pytest.mark.dagster
def test_dagster_steps_get_their_zones_queue_and_pool_and_run_under_no_other_executor(project):
    from patternops_dagster import load_definitions

    write_zones(project)
    project.pipeline("readings: {acquire: {from: meters, object: in.csv}}")
    job = load_definitions(project.root).resolve_job_def("p")

    op = job.graph.node_named("p__readings").definition
    assert (op.tags["dagster-celery/queue"], op.pool) == ("plant", "patternops__zone_plant_max4")
    failure = job.execute_in_process(raise_on_error=False).failure_data_for_node("p__readings")
    assert "zone `plant`, which this run's executor does not serve" in failure.error.message
    assert project.history() == []
