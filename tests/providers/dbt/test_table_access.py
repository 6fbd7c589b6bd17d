"""What is read from a dbt project's tables has passed its tests, is the run's window, and is there once."""

import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psycopg
import pytest

from patternops_core.runtime.request import RunRequest
from patternops_core.runtime.stage import run_stage
from patternops_core.services.plan.planner import plan_path
from tests.support.dbt_warehouse import DAYS, warehouse, write_models
from tests.support.project import eventually

pytest.importorskip("dbt.adapters.postgres")
pytestmark = [pytest.mark.dbt, pytest.mark.postgres]

RAW = "{{ source('raw', 'raw_orders') }}"
DAILY = "schedule: {window: day}"


@pytest.fixture
def wh(postgres_server):
    with warehouse(postgres_server) as made:
        yield made


@contextmanager
def locked(wh, table):
    """Hold up whoever reads a table. It gives a function that waits until somebody does."""
    blocked = f"select 1 from pg_locks where not granted and relation = '{table}'::regclass"
    with psycopg.connect(wh.url) as connection:
        connection.execute(f"lock {table}")
        yield lambda: eventually(lambda: wh.rows(blocked))


def errors(report):
    return {name: each.error for name, each in report.stages.items() if each.status == "failed"}


def refusals(project, name="."):
    planned = plan_path(project.root / name, None).datasets
    return {
        key: "; ".join(filter(None, (each.reasons[0], each.fix)))
        for key, each in planned.items()
        if each.change == "refused"
    }


def test_only_rows_that_have_passed_their_tests_are_acquired(project, wh):
    wh.rows("create table raw_orders as select 1 as id, 1 as divisor")
    models = {
        "orders": f"select id / divisor as id from {RAW}",
        "seen": "{{ config(materialized='view') }} select * from {{ ref('orders') }}",
        "known": "select * from {{ ref('orders') }} where id < 5",
    }
    write_models(project, wh.url, models)
    project.write(
        "shop/models/tests.yml",
        """
        models:
          - name: orders
            columns:
              - name: id
                data_tests: [{relationships: {name: is_known, arguments: {to: "ref('known')", field: id}}}]
        """,
    )
    project.write("shop/tests/warns.sql", "{{ config(severity='warn') }} select * from {{ ref('orders') }}")
    project.pipeline("all: {models: shop}\nown: {acquire: {from: wh, object: shop.seen}}")
    project.pipeline(
        """
        table: {acquire: {from: wh, object: shop.orders}}
        view: {acquire: {from: wh, object: shop.seen}}
        in_place: {acquire: {from: wh, object: shop.orders, copy: false}}
        copied: {transform: select id from in_place}
        """,
        name="report",
    )
    assert "known" in project.plan().stages["own"].waits_for
    project.complete()
    project.complete("report")

    wh.rows("update raw_orders set divisor = 0")
    assert "division by zero" in project.error("orders")
    project.complete("report")  # The old table stands, and has passed.

    wh.rows("update raw_orders set id = 9, divisor = 1")
    project.complete(stages=["orders", "seen"])
    untested = project.run(stages=["own"]).stages["own"]
    assert untested.error.endswith("`shop.orders` have yet to pass the test `dbt.is_known`; run p.known")
    assert (untested.error_kind, untested.attempts) == ("terminal", 1)

    assert "`dbt.is_known` failed" in project.error("known", stages=["known"])
    failed = (
        "the rows that p.orders has built in `shop.orders` have failed the test `dbt.is_known`; "
        "fix the model, its input or the test, and run p.orders and p.known again"
    )
    assert errors(project.run("report")) == dict.fromkeys(("table", "view", "in_place"), failed)
    assert refusals(project) == {f"report.{each}": failed for each in ("table", "view", "in_place")}
    project.cli("plan", "report.yaml", status=1)
    project.pipeline(
        "s: {acquire: {from: wh, object: shop.seen}}", name="later", header="schedule: {after: [p.known]}"
    )
    assert (refusals(project, "later.yaml"), "later.s" in refusals(project)) == ({"later.s": failed}, False)
    (project.root / "later.yaml").unlink()
    assert project.error("copied", name="report", stages=["copied"]) == failed
    assert failed in " ".join(project.cli("query", "from report.in_place", status=1).stderr.split())
    assert project.column("select id from report.table") == [1]

    (project.root / "p.yaml").unlink()
    project.cli("drop", "p", "--yes")
    project.complete("report")


def test_an_acquire_and_a_build_of_its_table_take_turns(project, wh, caplog):
    caplog.set_level(logging.INFO, "patternops")
    wh.rows("create table raw_orders as select 1 as id")
    appends = "{{ config(materialized='incremental') }} "
    write_models(
        project,
        wh.url,
        {
            "orders": f"{appends} select id from {RAW}",
        },
    )
    project.write("shop/tests/a_few.sql", "select 1 from {{ ref('orders') }} where id > 5")
    project.pipeline("all: {models: shop}")
    project.pipeline("s: {acquire: {from: wh, object: shop.orders}}", name="report")
    project.complete()

    with ThreadPoolExecutor() as threads:
        with locked(wh, "shop.orders") as until_read:
            reading = threads.submit(project.complete, "report")
            until_read()
            building = threads.submit(project.complete)
            eventually(lambda: "p.orders: waits for report.s, which is reading" in caplog.text)
        assert reading.result()["s"].rows_read == 1
        building.result()

        with locked(wh, "raw_orders") as until_read:
            building = threads.submit(project.complete)
            until_read()
            reading = threads.submit(project.complete, "report")
            eventually(lambda: "report.s: waits for p.orders, which is building" in caplog.text)
        building.result()
        assert reading.result()["s"].rows_read == 3


def test_a_test_that_is_yet_to_start_is_retried_for(project, wh):
    write_models(project, wh.url, {"a": "select 1 as n", "b": "select * from {{ ref('a') }}"})
    project.write("shop/tests/same.sql", "select * from {{ ref('a') }} except select * from {{ ref('b') }}")
    project.pipeline("all: {models: shop}")
    project.pipeline("s: {acquire: {from: wh, object: shop.a}}", name="report")
    plan, request = project.plan(), RunRequest(run_id="one")
    run_stage(plan, "a", request)
    assert refusals(project) == {}

    project.wait = lambda seconds: run_stage(plan, "b", request)

    assert project.complete("report")["s"].attempts == 2


def test_a_run_appends_once_however_often_it_is_repeated(project, wh):
    wh.rows("create table raw_orders as select 1 as id; create table switch as select 1 as n")
    appends = "{{ config(materialized='incremental', %s) }} select id from " + RAW
    models = {
        "added": appends % "",
        "dropped": appends % "",
        "merged": appends % "unique_key='id'",
        "whole": f"select id from {RAW}",
        "unsure": appends % """post_hook=after_commit("commit; select 1 / n from public.switch")""",
    }
    write_models(project, wh.url, models)
    project.write("shop/tests/none.sql", "select 1 from {{ ref('unsure') }} where false")
    project.pipeline("all: {models: shop}")
    project.pipeline("s: {acquire: {from: wh, object: shop.unsure}}", name="report")

    def ids():
        return {name: wh.rows(f"select array_agg(id order by id) from shop.{name}")[0][0] for name in models}

    wh.rows("update switch set n = 0")
    assert errors(project.run(run_id="one")).keys() == {"unsure"}
    assert "p.unsure has not finished building `shop.unsure`" in project.error(name="report")
    wh.rows("update raw_orders set id = 2; update switch set n = 1; drop table shop.dropped")
    again = project.run(run_id="one")
    assert ids() == {"added": [1], "dropped": [2], "merged": [1, 2], "whole": [2], "unsure": [1]}
    assert errors(again).keys() == {"unsure"}
    assert "run `unsure` with `--run-id one --yes`" in errors(again)["unsure"]
    assert "has already added its rows" in again.stages["added"].warnings[0]

    project.write("shop/models/added.sql", models["added"].replace("select id", "select id * 10 as id"))
    wh.rows("delete from shop.unsure")
    project.cli("run", "p.yaml", "--run-id", "one", "--yes")
    assert ids() == {"added": [1, 20], "dropped": [2], "merged": [1, 2], "whole": [2], "unsure": [2]}

    project.complete("report")

    project.complete(run_id="two")
    assert ids()["added"] == [1, 20, 20]


def test_appended_rows_can_be_acquired_once_their_failed_test_is_removed(project, wh):
    write_models(project, wh.url, {"a": "{{ config(materialized='incremental') }} select 1 as n"})
    test = project.write("shop/tests/wrong.sql", "select * from {{ ref('a') }}")
    project.pipeline("all: {models: shop}\ns: {acquire: {from: wh, object: shop.a}}")
    assert errors(project.run(run_id="one")).keys() == {"a"}

    test.unlink()
    project.complete(run_id="one")

    assert project.column("select n from p.s") == [1]


def test_no_stage_reads_the_rows_of_another_window(project, wh):
    models = {
        "pasted": "{{ config(materialized='ephemeral') }} select '{{ var('day') }}'::text as day",
        "daily": "select * from {{ ref('pasted') }}",
        "copied": "select * from {{ ref('daily') }}",
        "kept": "{{ config(materialized='incremental') }} select * from {{ ref('daily') }}",
        "steady": "select 1 as n",
        "staged": f"{{{{ config(materialized='view') }}}} select * from {RAW}",
        "from_load": "select * from {{ ref('staged') }}",
    }
    write_models(project, wh.url, models)
    project.write(
        "shop/dbt_project.yml",
        """{name: shop, models: {+materialized: table}, vars: {day: "{{ var('window_start')[:10] }}"}}""",
    )
    stages = """
        rows: {transform: select $window_start as at}
        loaded: {publish: {dataset: rows, to: wh, object: raw_orders, write: replace}}
        all: {models: shop}
    """
    reads = "".join(
        f"    got_{each}: {{acquire: {{from: wh, object: shop.{each}}}}}\n    "
        for each in ("copied", "kept", "steady")
    )
    project.pipeline(stages + reads, header=DAILY)
    for name, header in {"daily": DAILY, "hourly": "schedule: {window: hour}", "timeless": ""}.items():
        project.pipeline("s: {acquire: {from: wh, object: shop.daily}}", name=name, header=header)

    project.complete(run_id="one", window=DAYS[0], stages=["rows", "loaded", "daily", "staged"])
    project.complete(run_id="two", window=DAYS[1])
    late = ["kept", "from_load", "got_steady"]
    refused = errors(project.run(run_id="one", stages=late))
    refused |= errors(project.run(run_id="one", stages=["got_copied", "got_kept"]))

    assert refused.keys() == {"kept", "from_load", "got_copied"}
    assert refused["kept"] == (
        "`shop.daily` holds one window at a time, and the run `two` has written it for 2026-03-02, not "
        "2026-03-01; run p.daily for 2026-03-01 again and then this stage, one window at a time"
    )
    assert "start a new run of p.loaded with `--window 2026-03-01`" in refused["from_load"]
    assert "for 2026-03-02, not 2026-03-01" in project.error(name="daily", window=DAYS[0])
    project.complete("daily", window=DAYS[1])
    project.complete("hourly")
    project.complete("timeless")

    project.complete(run_id="one", stages=["daily", "copied", "kept", "got_copied"])
    assert project.column("select day::text from p.got_copied") == [DAYS[0]]
    project.complete(window=DAYS[0], stages=["rows", "loaded", "from_load"])
    assert wh.rows("select day from shop.kept order by 1") == [(DAYS[0],), (DAYS[1],)]
    assert wh.rows("select (at at time zone 'utc')::date::text from shop.from_load") == [(DAYS[0],)]

    assert refusals(project) == {}
    project.pipeline("all: {models: shop}", header=DAILY)
    assert "run `patternops drop p.loaded`" in refusals(project)["p.staged"]
    assert "run `patternops drop p.loaded`" in project.error("staged", stages=["staged"])
