"""What `validate`, `explain` and `doctor` tell of a dbt stage, without starting dbt."""

import subprocess
import sys
from dataclasses import replace

import pytest

from patternops_core.registry import providers
from tests.support.dbt import ORDERS, dbt_project, fed_pipeline

pytest.importorskip("dbt.adapters.duckdb")
pytestmark = pytest.mark.dbt


@pytest.fixture(autouse=True)
def finance(project):
    dbt_project(project, {"models/out.sql": ORDERS})


@pytest.mark.parametrize(
    ("stage", "message"),
    [
        (
            "{transform: {project: finanse, select: out}}",
            "unknown project `finanse`; did you mean `finance`?",
        ),
        ("{transform: {project: finance}}", "add `select`"),
        ("{transform: {project: finance, select: 'tag:daily'}}", "the name of one model"),
        ("{transform: {project: finance, select: out, sql: select 1}}", "remove `sql`"),
        ("{transform: {project: finance, select: out, incremental: {changes: a}}}", "remove `incremental`"),
        ("{transform: {sql: select 1 as n, select: out}}", "give both, or neither"),
        ("{transform: {project: finance, select: out}, with: {a: 1}}", "only a `use` stage takes `with`"),
    ],
)
def test_a_wrong_stage_is_refused(project, stage, message):
    project.pipeline(f"s: {stage}")

    (problem,) = project.problems()
    assert message in problem


def test_another_engine_is_refused(project, monkeypatch):
    other = replace(providers.resolve("engine", "duckdb"), name="other")
    monkeypatch.setitem(providers._registered, "engine.other", other)
    dbt_project(project, {}, profile="engine: other")
    fed_pipeline(project)

    assert "would pull its rows out of the engine `other`" in project.problems()[0]


def test_an_inherited_class_stops_a_publication_at_validation(project):
    project.pipeline("""
        a: {transform: select 'x' as name, columns: {name: {type: text, class: pii}}}
        s: {transform: {project: finance, select: out}, inputs: [a], columns: {n: text}}
        sent: {publish: {dataset: s, object: out.csv}}
    """)

    assert "pii" in project.problems()[0]


def test_validate_and_doctor_find_a_missing_model_or_project(project):
    project.pipeline("s: {transform: {project: finance, select: outs}}")
    assert "no model `outs`; did you mean `out`?" in project.cli("validate", ".", status=2).stderr

    (project.root / "finance/dbt_project.yml").unlink()
    assert "there is no finance/dbt_project.yml" in project.cli("validate", ".", status=2).stderr
    assert "there is no finance/dbt_project.yml" in project.cli("doctor", "--json", status=1).stdout


def test_validate_leaves_a_path_that_is_a_reference_to_the_run(project):
    project.write(
        "patternops.yaml", "profiles: {a: {projects: {finance: {type: dbt, path: '${env:MODELS}'}}}}"
    )
    fed_pipeline(project)

    project.cli("validate", ".")
    assert "set the environment variable MODELS" in project.error()


def test_explain_and_doctor_name_the_project(project):
    fed_pipeline(project)

    explained = project.cli("explain", "p.yaml", "--json").stdout
    assert "builds the model out of the project finance" in explained
    assert "one model in a private DuckDB" in explained
    assert "finance; dbt-core 1." in project.cli("doctor", "--json").stdout


def test_compiling_imports_neither_dbt_nor_an_engine(project):
    fed_pipeline(project)
    script = (
        "import pathlib, sys; from patternops_core.compiler.project import compile_file;"
        "compile_file(pathlib.Path('p.yaml').resolve()); print({'dbt', 'duckdb', 'pyarrow'} & set(sys.modules))"
    )

    assert subprocess.check_output([sys.executable, "-c", script], cwd=project.root, text=True) == "set()\n"
