"""Building on another profile's datasets, and choosing stages."""

import secrets

import pytest
from sqlalchemy import make_url

from patternops_core.services.project.selection import select_stages
from tests.support.postgres_engine import new_database
from tests.support.project import Project

PROFILES = "default: dev\nprofiles:\n  dev: {home: dev}\n  prod: {home: prod, production: true%s}\n"
POLICY = "policy: {quarantine: {limit: 10%}}"
SOURCE = "s: {acquire: {object: a.csv}, columns: {id: integer, name: {type: text, class: pii}}}\n"


@pytest.fixture
def project(project):
    project.write("patternops.yaml", PROFILES % "")
    project.write("a.csv", "id,name\n1,Ada\n2,Bob\n")
    project.pipeline(SOURCE, header=POLICY)
    project.cli("run", "p.yaml", "--profile", "prod")
    return project


def deferred(project, stage, status=0):
    project.pipeline(f"{SOURCE}t: {stage}", header=POLICY)
    return project.json("run", "p.yaml", "--stage", "t", "--defer", "prod", status=status)["stages"]["t"]


def files_of(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def test_the_other_store_is_read_and_left_untouched_and_the_commit_says_so(project):
    before = files_of(project.root / "prod")

    deferred(project, "{transform: 'select a.id from s a join s b on a.id <= b.id'}")

    assert project.column("select id from p.t order by 1") == [1, 1, 2]
    assert files_of(project.root / "prod") == before
    assert [each.name for each in (project.root / "dev/store/p").iterdir()] == ["t"]
    assert project.json("history", "p.t")["versions"][0]["detail"] == "p.s from the profile `prod`"


@pytest.mark.parametrize(
    "sql",
    [
        "select name from s",
        "select * from s",
        "select s as whole from s",
        "select count(*) as n from s natural join s b",
    ],
)
def test_production_keeps_its_classified_values(project, sql):
    assert "`cleared_for_defer: [pii]`" in deferred(project, f"{{transform: {sql}}}", status=1)["error"]


def test_own_code_reads_a_deferred_input_and_nothing_publishes_one(project):
    project.code(
        "def own(context):\n    return context.inputs['s'].table()", PROFILES % ", cleared_for_defer: [pii]"
    )
    assert deferred(project, "{use: own, inputs: s}")["rows_written"] == 2
    project.pipeline(
        "s: {transform: select 1 as n}\nt: {publish: {dataset: s, object: o.csv}}", header=POLICY
    )
    assert "the same `local`" in project.cli("run", "p.yaml", "--defer", "prod", status=1).stderr
    project.cli("drop", "p.s", "--yes")
    project.write(
        "patternops.yaml",
        (PROFILES % "").replace("dev}", "dev, connections: {local: {type: files, path: out}}}"),
    )
    assert "own datasets" in project.cli("run", "p.yaml", "--stage", "t", "--defer", "prod", status=1).stderr


def test_classes_carry_over_once_production_opts_in(project):
    project.write("patternops.yaml", PROFILES % ", cleared_for_defer: [pii]")
    assert deferred(project, "{transform: select upper(name) as n from s}")["columns"][0]["classes"] == [
        "pii"
    ]
    assert project.column("select n from p.t order by 1") == ["ADA", "BOB"]


def test_diff_leaves_barred_columns_out(project):
    project.write("a.csv", "id,name\n1,Eve\n3,Cy\n")
    project.cli("run", "p.yaml")
    found = project.json("diff", "p.s", "--against", "prod", "--key", "id")
    assert [found[each] for each in ("added", "removed", "changed", "same")] == [1, 1, 0, 1]
    assert list(found["not_compared"]) == ["name"]


def test_an_incremental_reader_follows_the_other_store_and_then_its_own(project):
    reader = "{transform: {sql: select id from s, incremental: {changes: s}}}"
    deferred(project, reader)
    assert deferred(project, reader)["rows_written"] == 0
    project.write("a.csv", "id,name\n2,Bob\n3,Cy\n")
    project.cli("run", "p.yaml", "--profile", "prod", "--stage", "s")
    deferred(project, reader)
    assert project.column("select id from p.t order by 1") == [2, 3]

    project.write("a.csv", "id,name\n7,Di\n")
    project.cli("run", "p.yaml", "--defer", "prod")
    assert project.column("select id from p.t") == [7]


@pytest.mark.parametrize(("profile", "said"), [("prd", "`prod`"), ("dev", "the store that is in use")])
def test_a_wrong_profile_is_refused_before_any_stage(project, profile, said):
    assert said in project.cli("run", "p.yaml", "--defer", profile, status=2).stderr


@pytest.mark.parametrize(
    ("selectors", "chosen"),
    [
        (["a", "lone"], "p.a p.lone"),
        (["b+"], "p.b q.c"),
        (["+c"], "p.a p.b q.c"),
        (["+p.b+"], "p.a p.b q.c"),
    ],
)
def test_stages_are_chosen_across_pipelines(project, selectors, chosen):
    project.pipeline(
        "a: {transform: select 1 as n}\nb: {transform: from a}\nlone: {transform: select 1 as n}"
    )
    project.pipeline("c: {transform: from p.b}", name="q")
    found = select_stages([project.plan(), project.plan("q")], selectors)
    assert " ".join(f"{pipeline}.{name}" for pipeline, names in found.items() for name in names) == chosen


@pytest.mark.postgres
def test_a_role_that_can_only_read_is_enough(tmp_path, postgres_server):
    project, role = Project(tmp_path / "other"), f"reader_{secrets.token_hex(4)}"
    project.write(
        "patternops.yaml",
        "default: dev\nprofiles: {dev: {}, prod: {engine: {type: postgres, url: '${env:URL}'}}}",
    )
    project.pipeline("s: {transform: select 1 as n}\nt: {transform: from s}")
    with new_database(postgres_server) as url:
        project.cli("run", "p.yaml", "--profile", "prod", URL=url)
        with pytest.importorskip("psycopg").connect(url, autocommit=True) as admin:
            admin.execute(f"create role {role} login password 'x' in role pg_read_all_data")
        reader = make_url(url).set(username=role, password="x").render_as_string(hide_password=False)
        project.cli("run", "p.yaml", "--stage", "t", "--defer", "prod", URL=reader)
    assert project.column("select n from p.t") == [1]
