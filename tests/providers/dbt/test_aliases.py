"""A connection that reaches a project's warehouse by another name is told from one to another database."""

import os

import pytest

from patternops_core.contracts.connection import DatabaseId
from tests.support.dbt_warehouse import EMAIL, warehouse, write_models

pytest.importorskip("dbt.adapters.postgres")
pytestmark = [pytest.mark.dbt, pytest.mark.postgres]

PROFILE = """
    profiles:
      dev:
        connections:
          wh: {type: postgres, url: "%s", cleared: [pii]}
          alias: {type: postgres, url: "${env:ALIAS}", cleared: [pii]}
          pooled: {type: postgres, url: "${env:POOLED}", cleared: [pii]}
          other: {type: postgres, url: "${env:OTHER}", cleared: [pii]}
        projects:
          shop: {type: dbt, path: shop, connection: wh, schema: shop}
"""
MODELS = {"orders": "select * from {{ source('raw', 'raw_orders') }}"}
ROWS = f"rows: {{transform: \"select '{EMAIL}' as email\", columns: {{email: {{type: text, class: pii}}}}}}\n"
LOAD = "loaded: {publish: {dataset: rows, to: %s, object: raw_orders, write: replace}}\n"
READ = "s: {acquire: {from: %s, object: shop.orders}}\n"
MARTS = "all: {models: shop}\n"


@pytest.fixture
def wh(project, postgres_server, monkeypatch):
    with warehouse(postgres_server) as made, warehouse(postgres_server) as other:
        for each in (made, other):
            each.rows("create schema shop; create table shop.orders as select 'old' as email")
        server, _, name = made.url.rpartition("/")
        # libpq takes `dbname` from the query, much as a pooler gives a database another name.
        monkeypatch.setenv("POOLED", f"{server}/pool?dbname={name}")
        monkeypatch.setenv("ALIAS", made.url.replace("127.0.0.1", "localhost"))
        monkeypatch.setenv("OTHER", other.url)
        write_models(project, made.url, MODELS, PROFILE)
        yield made


def test_another_name_for_the_warehouse_is_refused_and_another_database_is_not(project, wh):
    def refusal(connection):
        return f"`{connection}` reaches the database of `wh`, in which the project `shop`"

    for connection in ("alias", "pooled"):
        project.pipeline(ROWS + LOAD % connection + MARTS + READ % connection)
        assert refusal(connection) + " builds `shop.orders`" in project.error(stages=["s"])
        assert refusal(connection) + " reads `public.raw_orders`" in project.error(
            "loaded", stages=["rows", "loaded"]
        )

    project.pipeline(ROWS + LOAD % "wh" + MARTS + READ % "wh" + "un" + LOAD % "other")
    assert project.complete()["s"].columns[0].classes == ("pii",)

    for connection in ("alias", "pooled"):
        project.pipeline(READ % connection, name="report")
        assert refusal(connection) in project.error(name="report")
        planned = project.json("plan", "report.yaml", status=1)["datasets"]["report.s"]
        assert refusal(connection) in planned["reasons"][0]
    project.pipeline(ROWS + LOAD % "pooled", name="load")
    assert refusal("pooled") in project.error("loaded", name="load")

    project.pipeline(READ % "other", name="report")
    assert project.complete("report")["s"].columns[0].classes == ()


def test_a_first_build_refuses_a_source_whose_classes_went_by_another_name(project, wh):
    project.pipeline(MARTS + READ % "wh")
    project.pipeline(ROWS + LOAD % "pooled", name="load")
    project.complete("load")
    assert "use `wh` in that stage, and run it again" in project.error("orders")

    project.pipeline(ROWS + LOAD % "wh", name="load")
    project.complete("load")
    assert project.complete()["s"].columns[0].classes == ("pii",)


def test_replacing_a_table_of_the_same_name_on_another_server_keeps_the_classes(project, wh, monkeypatch):
    project.pipeline(ROWS + LOAD % "wh" + MARTS + READ % "wh")
    project.complete(stages=["rows", "loaded"])
    # To all but libpq, this is a database of the warehouse's name on another host.
    name = os.environ["OTHER"].rpartition("/")[2]
    monkeypatch.setenv("OTHER", f"{wh.url.replace('127.0.0.1', 'localhost')}?dbname={name}")
    project.pipeline("rows: {transform: select 'none' as email}\n" + LOAD % "other", name="load")
    project.complete("load")

    assert project.complete(stages=["orders", "s"])["s"].columns[0].classes == ("pii",)


def test_a_failed_test_outlives_a_new_name_for_the_warehouse(project, wh):
    project.write("shop/tests/none.sql", "select * from {{ ref('orders') }}")
    project.pipeline(ROWS + LOAD % "wh" + MARTS)
    project.pipeline(READ % "wh", name="report")
    assert "`dbt.none` failed" in project.error("orders")

    project.write("patternops.yaml", PROFILE % os.environ["ALIAS"])

    assert "have failed the test `dbt.none`" in project.error(name="report")


def test_a_zone_that_does_not_reach_the_warehouse_goes_by_what_its_last_build_saw(project, wh):
    zones = "        shared_disk: true\n        zones: {core: {reaches: [wh], capacity: 1}, edge: {reaches: [alias, pooled, other], capacity: 1}}\n"
    project.write("patternops.yaml", PROFILE % wh.url + zones)
    project.pipeline(ROWS + LOAD % "wh" + MARTS)
    project.complete()
    project.write("patternops.yaml", PROFILE % wh.url.replace("postgres:", "nobody:") + zones)

    project.pipeline(READ % "alias", name="report")
    assert "`alias` reaches the database of `wh`" in project.error(name="report")
    project.pipeline(READ % "other", name="report")
    project.complete("report")


def test_a_replica_is_its_primary_and_a_restored_copy_is_not():
    primary = DatabaseId(name="db", number=5, cluster="one", process="started at noon")

    assert primary.is_same(primary.model_copy(update={"process": None}))
    assert not primary.is_same(primary.model_copy(update={"process": "started at one"}))
    assert primary.is_same(primary.model_copy(update={"cluster": None}))
    assert not primary.is_same(primary.model_copy(update={"cluster": "two", "process": None}))
