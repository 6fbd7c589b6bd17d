"""A project's `on-run-end` hooks run once after a failure too, and see the results that dbt would give them."""

import shutil

import dagster as dg
import pytest

from patternops_core.runtime.request import RunRequest
from patternops_core.runtime.stage import run_stage
from patternops_dagster import load_definitions
from tests.support.dbt_warehouse import dbt, own_profile, warehouse, write_models

pytest.importorskip("dbt.adapters.postgres")
pytestmark = [pytest.mark.dbt, pytest.mark.postgres]

PROJECT = """
    name: shop
    profile: shop
    models: {+materialized: table}
    on-run-end: >
      {% for each in results %}
      insert into public.log values (
        '{{ each.node.name }}', '{{ each.status }}', {{ each.failures if each.status == 'fail' else 'null' }},
        {{ 'division by zero' in (each.message or '') }}, '{{ schemas | join }}'
      );
      {% endfor %}
"""
LOG = "create table log (node text, status text, failures int, says_why boolean, schemas text)"
MODELS = {
    "broken": "select 1 / 0 as n",
    "after_broken": "select * from {{ ref('broken') }}",
    "wrong": "select 1 as n union all select 2",
    "after_wrong": "select * from {{ ref('wrong') }}",
    "good": "select 1 as n",
    "later": "select * from {{ ref('good') }}",
    "latest": "select * from {{ ref('later') }}",
}
TESTS = {
    "fails": "select * from {{ ref('wrong') }}",
    "errs": "select * from {{ ref('latest') }} where n / 0 = 1",
    "passes": "select * from {{ ref('good') }} where false",
    "never": "select * from {{ ref('after_broken') }}",
}


@pytest.fixture
def wh(postgres_server):
    with warehouse(postgres_server) as made:
        made.rows(LOG)
        yield made


def write(project, wh, models, tests):
    write_models(project, wh.url, models)
    project.write("shop/dbt_project.yml", PROJECT)
    for name, sql in tests.items():
        project.write(f"shop/tests/{name}.sql", sql)


def logged(wh, columns="node, status"):
    return wh.rows(f"with gone as (delete from log returning *) select {columns} from gone order by 1")


@pytest.mark.dagster
def test_hooks_see_the_failures_that_they_see_under_dbt_build(project, wh, tmp_path):
    write(project, wh, MODELS, TESTS)
    project.pipeline("all: {models: shop}\nnext: {transform: select 1 as n, after: [all_end]}")
    folder = shutil.copytree(project.root / "shop", tmp_path / "theirs")
    (folder / "profiles.yml").write_text(own_profile(wh.url))
    assert dbt(folder, wh.url, "build").returncode == 1
    expected = logged(wh, "*")
    assert len(expected) == len(MODELS | TESTS)

    for _ in range(2):
        report = project.run(run_id="one")
        assert logged(wh, "*") == expected
        assert (report.status, report.stages["next"].status) == ("failed", "skipped")

    job = load_definitions(project.root).resolve_job_def("p")
    with dg.instance_for_test() as instance:
        assert not job.execute_in_process(instance=instance, raise_on_error=False).success
    assert logged(wh, "*") == expected


def test_the_last_task_of_a_build_runs_them_even_if_it_is_a_load(project, wh):
    write(project, wh, {"good": MODELS["good"], "raw": "select * from {{ source('raw', 'raw_orders') }}"}, {})
    project.pipeline(
        """
        rows: {acquire: {object: missing.csv}, policy: {retry: {max: 0}}}
        loaded: {publish: {dataset: rows, to: wh, object: raw_orders, write: replace}}
        all: {models: shop}
        """
    )
    plan = project.plan()

    def after(run_id, stage):
        run_stage(plan, stage, RunRequest(run_id=run_id, orchestrator="airflow"))
        return logged(wh)

    both = [("good", "success"), ("raw", "skipped")]
    assert [after("one", "good"), after("one", "rows")] == [[], both]
    assert [after("two", "rows"), after("two", "good")] == [[], both]
    assert after("two", "good") == []  # The failed task may have been cleared as well.

    project.run(stages=["rows", "loaded", "raw", "all_end"])
    assert logged(wh) == []  # No build has begun.


def test_they_follow_a_failed_test_of_their_own_stage_and_report_their_own_error(project, wh, caplog):
    wh.rows("create table raw_orders as select 1 as id")
    write(
        project, wh, {"good": MODELS["good"]}, {"unread": "select * from {{ source('raw', 'raw_orders') }}"}
    )
    project.pipeline("all: {models: shop}")
    assert "`dbt.unread` failed" in project.error("all_end")
    assert logged(wh) == [("good", "success"), ("unread", "fail")]

    wh.rows("drop table log")
    project.write("shop/models/good.sql", MODELS["broken"])
    assert "division by zero" in project.error("good")
    assert "p.all_end: its hooks have failed too: dbt failed in a hook" in caplog.text
