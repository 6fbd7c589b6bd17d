"""`plan` with other engines, a real database and dbt."""

import pytest

from tests.support.dbt import ORDERS, dbt_project, fed_pipeline
from tests.support.planning import (
    KEPT,
    PUBLISHED,
    changes,
    edit,
    planned,
    refused_alike,
    with_source,
)
from tests.support.postgres_engine import server  # noqa: F401


@pytest.fixture(autouse=True)
def _source(project):
    with_source(project)


@pytest.mark.postgres
def test_it_works_on_postgresql_and_creates_nothing_there(project, server):  # noqa: F811
    project.pipeline(KEPT)
    assert set(changes(project).values()) == {"new"}
    assert server.execute("select * from pg_tables where tablename = '_store'").fetchall() == []
    project.complete()
    assert changes(project) == {}

    edit(project, "id, n,", "id, cast(n as text) as n,")
    assert "is stored as integer" in refused_alike(project, "t")


@pytest.mark.postgres
def test_a_table_in_postgresql_is_altered_as_planned_unless_a_view_is_in_the_way(project, server):  # noqa: F811
    project.write(
        "patternops.yaml", "profiles: {a: {connections: {db: {type: postgres, url: '${env:ENGINE_URL}'}}}}"
    )
    project.pipeline(PUBLISHED)
    assert planned(project)["p.out"].publication.alterations.creates
    project.complete()
    edit(project, "n: integer", 'n: "decimal(30,2)", town: {type: text, was: city}')

    altered = planned(project)["p.out"].publication.alterations

    assert (altered.renamed, altered.widened) == ({"city": "town"}, {"n": "decimal(30,2)"})
    server.execute("create view sums as select sum(n) from t")
    assert "a view depends on it" in refused_alike(project, "out")


@pytest.mark.spark
def test_no_engine_is_started_for_spark(project):
    pytest.importorskip("pyspark")
    project.pipeline(KEPT)
    project.complete()
    project.write("patternops.yaml", "profiles: {dev: {engine: {type: spark}}}")
    edit(project, "length(city)", "length(city) + 1")

    found = project.json("plan", JAVA_HOME="/nowhere")["datasets"]

    assert [each["change"] for each in found.values()] == ["none", "changed", "none"]


@pytest.mark.dbt
def test_a_dbt_stage_is_affected_by_its_inputs_and_its_files_are_not_compared(project):
    pytest.importorskip("dbt.adapters.duckdb")
    dbt_project(project, {"models/out.sql": ORDERS})
    fed_pipeline(project)
    project.complete()
    assert changes(project) == {}

    fed_pipeline(project, email="{type: text, mask: hash}")

    assert changes(project) == {"p.orders": "changed", "p.s": "affected"}
    assert "the files of the project `finance`" in planned(project)["p.s"].unknown[0]
