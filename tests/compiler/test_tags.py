"""Stages that a profile leaves out, and those that it must not."""

import pytest

from patternops_core.services.setup.doctor import diagnose

BATCH_ONLY = "profiles: {batch: {leave_out: [streaming]}}"
PRODUCTION = "profiles: {prod: {production: true, home: kept, leave_out: [streaming]}}"
LIMIT = "policy: {quarantine: {limit: 0}}"
MIXED = """
    first: {transform: select 1 as n}
    feed: {tags: [streaming], acquire: {from: kafka, object: topic}, columns: {n: integer}, after: first}
    scored: {use: not_installed, inputs: [feed]}
    checked: {transform: from first, checks: {known: {references: {column: n, in: feed.n}}}}
    sent: {publish: {dataset: feed, to: nowhere, object: t}}
    last: {transform: select 2 as n, after: scored}
"""


@pytest.fixture
def mixed(project):
    project.write("patternops.yaml", BATCH_ONLY)
    project.pipeline(MIXED)
    project.pipeline("s: {transform: from p.scored}\nt: {transform: from p.first}", name="reader")
    project.pipeline("s: {transform: select 1 as n}", name="follower", header="schedule: {after: [reader.s]}")
    project.pipeline("s: {use: absent}", name="stream", header="tags: [streaming]\nparameters: {n: integer}")
    return project


def test_what_needs_a_left_out_stage_goes_with_it_and_says_why(mixed):
    shown = {each["pipeline"]: each["left_out"] for each in mixed.json("validate")["pipelines"]}

    assert shown == {
        "p": {
            "feed": "it is tagged `streaming`",
            **dict.fromkeys(("scored", "checked", "sent"), "it reads p.feed, which is left out"),
        },
        "reader": {"s": "it reads p.scored, which is left out"},
        "follower": {"s": "its pipeline runs after reader.s, which is left out"},
        "stream": {"s": "its pipeline is tagged `streaming`"},
    }
    assert "feed is left out: it is tagged `streaming`" in mixed.cli("explain", "p.yaml").stdout


def test_order_is_kept_through_left_out_stages_and_the_rest_runs(mixed):
    assert mixed.plan().stages["last"].waits_for == ["first"]
    assert list(mixed.complete()) == ["first", "last"]


def test_running_what_is_left_out_says_why(mixed):
    assert (
        "leaves out `feed`, since it is tagged" in mixed.cli("run", ".", "--stage", "feed", status=2).stderr
    )

    done = mixed.cli("run", "stream.yaml", "--json")

    assert '"pipelines": {}' in done.stdout
    assert "stream.s: left out: its pipeline is tagged `streaming`" in done.stderr


def test_a_left_out_stage_must_still_be_valid_but_may_share_a_destination_with_its_stand_in(project):
    project.write("patternops.yaml", PRODUCTION)
    project.pipeline(
        f"""
        a: {{transform: select 1 as n, {LIMIT}}}
        b: {{tags: streaming, transform: select m from a}}
        live: {{tags: streaming, publish: {{dataset: a, object: o.csv}}}}
        nightly: {{publish: {{dataset: a, object: o.csv}}}}
        """
    )

    (problem,) = project.problems()

    assert (problem[:2], "`m`" in problem) == ("4:", True)


@pytest.mark.parametrize(
    ("header", "a", "s", "expected"),
    [
        (
            "",
            "",
            "tags: [streaming, governance]",
            "6:44: be left out, but it is tagged `streaming`; change `leave_out`",
        ),
        ("", "tags: streaming", "tags: governance", "6:32: be left out, but it reads p.b, which is left out"),
        (
            "",
            "",
            "tags: governance, policy: {on_failure: pass_through}",
            "6:65: be fail-soft; give the stage",
        ),
        ("on_failure: continue", "", "tags: governance", "2:46: be fail-soft"),
        (
            "",
            "policy: {on_failure: continue}",
            "tags: governance",
            "6:32: be skipped, but it needs `a`, which is fail-soft",
        ),
    ],
)
def test_a_governance_stage_is_certain_to_run_in_production(project, header, a, s, expected):
    stages = f"a: {{transform: select 1 as n, {a}}}\nb: {{transform: from a}}\ns: {{transform: from b, {s}}}"
    project.pipeline(stages, header=f"policy: {{quarantine: {{limit: 0}}, {header}}}")
    project.write("patternops.yaml", BATCH_ONLY)
    project.plan()

    project.write("patternops.yaml", PRODUCTION)
    (problem,) = project.problems()

    assert problem.replace("`s` is tagged `governance`, so in production it cannot ", "").startswith(expected)


def test_a_governance_pipeline_is_refused_for_what_another_leaves_out(project):
    project.write("patternops.yaml", PRODUCTION)
    project.pipeline("s: {transform: select 1 as n}", name="stream", header="tags: streaming")
    project.pipeline("s: {transform: from stream.s}", header=f"tags: [governance]\n{LIMIT}")

    (problem,) = project.problems()

    assert problem.startswith("2:8: `s` is tagged `governance`")


def test_a_governance_stage_may_follow_a_fail_soft_or_left_out_one(project):
    project.write("patternops.yaml", PRODUCTION)
    project.pipeline(
        """
        a: {transform: select 1 as n, policy: {on_failure: continue}}
        b: {transform: select 1 as n, tags: streaming}
        s: {transform: select 1 as n, tags: governance, after: [a, b]}
        """,
        header=LIMIT,
    )

    assert project.plan().stages["s"].waits_for == ["a"]


@pytest.mark.airflow
def test_airflow_gets_no_task_and_no_dag_for_what_is_left_out(mixed):
    from airflow.dag_processing.dagbag import DagBag

    from patternops_airflow import PipelineBundle

    bundle = PipelineBundle(name="pipelines", path=str(mixed.root))
    bundle.initialize()

    for bag in (DagBag(mixed.root), DagBag(bundle.path, bundle_path=bundle.path)):
        assert (set(bag.dags), bag.import_errors) == ({"p", "reader"}, {})
        assert {task.task_id: task.upstream_task_ids for task in bag.dags["p"].tasks} == {
            "first": set(),
            "last": {"first"},
        }


@pytest.mark.airflow
def test_a_host_dag_keeps_its_order_round_a_group_that_is_left_out(mixed):
    from airflow.sdk import DAG, BaseOperator

    from patternops_airflow import build_task_group

    with DAG("host"):
        before, after = BaseOperator(task_id="before"), BaseOperator(task_id="after")
        before >> build_task_group(mixed.root / "stream.yaml") >> after

    assert "before" in after.get_flat_relative_ids(upstream=True)


@pytest.mark.dagster
def test_dagster_gets_no_asset_and_no_job_for_what_is_left_out(mixed):
    import dagster as dg

    from patternops_dagster import load_definitions

    definitions = load_definitions(mixed.root)
    dg.Definitions.validate_loadable(definitions)

    graph = definitions.resolve_asset_graph()
    assert {key.to_user_string() for key in graph.get_all_asset_keys()} == {"p/first", "p/last", "reader/t"}
    assert graph.get(dg.AssetKey(["p", "last"])).parent_keys == {dg.AssetKey(["p", "first"])}
    assert ({job.name for job in definitions.jobs}, list(definitions.sensors)) == ({"p", "reader"}, [])


def test_doctor_lists_the_profiles_tags_that_nothing_has(project):
    scaling = "{threads: {max: 2}, tagged: {haevy: {target: 1h}, nightly: {target: 1h}}}"
    project.write("patternops.yaml", f"profiles: {{dev: {{leave_out: [live, old], scaling: {scaling}}}}}")
    project.pipeline("s: {transform: select 1 as n, tags: [heavy, live]}", header="tags: [nightly]")

    found = {each.subject: each.detail for each in diagnose(project.root, None) if "tag " in each.subject}

    assert found == {
        "tag old": "`leave_out` names it, but nothing here has it; tag a stage with it, or remove it",
        "tag haevy": "`scaling.tagged` names it, but nothing here has it; did you mean `heavy`?",
    }


def test_doctor_calls_no_tag_unused_unless_it_saw_every_pipeline(project):
    project.write("patternops.yaml", "profiles: {dev: {leave_out: [live]}}")
    plain = project.pipeline("s: {transform: select 1 as n}")
    project.pipeline("s: {transform: from missing, tags: [live]}\nt: {transfrom: x}", name="broken")

    for path in (plain, project.root):
        assert [each for each in diagnose(path, None) if "tag " in each.subject] == []
