"""`models` gives the tables of `dbt build` on a real PostgreSQL, under each runner."""

import json
import subprocess
import sys
from unittest.mock import patch
from urllib.parse import urlsplit

import dagster as dg
import pytest

from patternops_core.contracts.alerts import Route
from patternops_core.contracts.telemetry import AttemptEnded
from patternops_core.runtime.alerts import alerts_of
from patternops_core.runtime.telemetry import Telemetry
from patternops_core.services.setup.sandbox import start_sandbox
from patternops_dagster import load_definitions
from tests import test_docs
from tests.support.airflow import Airflow
from tests.support.dbt_warehouse import (
    DAYS,
    EMAIL,
    FAILING_ORDERS,
    LATER_ORDERS,
    built_by_dbt,
    shop,
    warehouse,
)
from tests.support.project import REPOSITORY, Project, eventually

pytest.importorskip("dbt.adapters.postgres")
pytestmark = [pytest.mark.dbt, pytest.mark.postgres, pytest.mark.xdist_group("dbt_project")]

MODELS = {"countries", "stg_orders", "orders", "events", "customers", "history"}


@pytest.fixture(scope="module")
def by_dbt(postgres_server, tmp_path_factory):
    project = shop(Project(tmp_path_factory.mktemp("shop")), "unused")
    return built_by_dbt(project, postgres_server, tmp_path_factory.mktemp("dbt") / "shop")


@pytest.fixture
def wh(postgres_server, monkeypatch):
    with warehouse(postgres_server) as made:
        monkeypatch.setenv("WAREHOUSE_URL", made.url)
        yield made


@pytest.fixture
def project(project, wh):
    return shop(project, "${env:WAREHOUSE_URL}")


def test_a_local_run_builds_what_dbt_builds_and_every_command_knows_of_it(
    project, wh, by_dbt, tmp_path, monkeypatch
):
    stages = project.plan().stages
    assert stages.keys() == {"received", "loaded", "marts_start", "marts_end", "spent", *MODELS}
    assert {name: set(stages[name].waits_for) for name in ("stg_orders", "orders", "customers", "spent")} == {
        "stg_orders": {"loaded", "marts_start"},
        "orders": {"stg_orders"},
        "customers": {"countries", "orders"},
        "spent": {"customers"},
    }
    assert project.json("plan")["datasets"]["p.orders"]["change"] == "new"

    events = tmp_path / "events.jsonl"
    monkeypatch.setenv("OPENLINEAGE_DISABLED", "false")
    monkeypatch.setenv(
        "OPENLINEAGE__TRANSPORT", json.dumps({"type": "file", "log_file_path": str(events), "append": True})
    )
    first = project.complete(window=DAYS[0])
    monkeypatch.setenv("OPENLINEAGE_DISABLED", "true")
    assert wh.tables() == by_dbt[0]
    assert {
        name: {each.name: each.passed for each in first[name].checks} for name in MODELS if first[name].checks
    } == {
        "stg_orders": {"dbt.freshness_raw_raw_orders": False, "dbt.source_not_null_raw_raw_orders_id": True},
        "orders": {"dbt.no_huge_order": True, "dbt.unique_orders_id": True},
        "customers": {"dbt.unit_adds_up": True, "dbt.known_buyer": True},
    }
    classified = {
        name: [each.name for each in first[name].columns if each.classes] for name in (*MODELS, "spent")
    }
    assert classified == {
        "stg_orders": ["buyer"],
        "orders": ["buyer"],
        "customers": ["who"],
        "spent": ["who"],
        "history": ["who", "dbt_scd_id"],
        "countries": [],
        "events": [],
    }
    told = [json.loads(line) for line in events.read_text().splitlines()]
    (end,) = (
        each for each in told if (each["job"]["name"], each["eventType"]) == ("p.customers", "COMPLETE")
    )
    database = urlsplit(wh.url).path[1:]
    assert {each["name"] for each in end["inputs"]} == {
        f"{database}.shop.orders",
        f"{database}.shop.countries",
    }
    (origin,) = end["outputs"][0]["facets"]["columnLineage"]["fields"]["who"]["inputFields"]
    assert (origin["name"], origin["field"]) == (f"{database}.shop.orders", "buyer")

    project.write("orders.csv", LATER_ORDERS)
    project.complete(window=DAYS[1])
    assert wh.tables() == by_dbt[1]
    assert {each["change"] for each in project.json("plan")["datasets"].values()} == {"none"}

    project.write("orders.csv", FAILING_ORDERS)
    with patch.object(Telemetry, "tell", autospec=True, side_effect=Telemetry.tell) as tell:
        failed = project.run(window=DAYS[2]).stages
    plan, notices = project.plan(), (call.args[1] for call in tell.mock_calls)
    ends = (each for each in notices if isinstance(each, AttemptEnded))
    (alert,) = (alert for each in ends for alert in alerts_of(each, plan))
    assert alert.headline == "was written, and failed a test"
    assert [Route(owners=[name]).takes(alert) for name in ("ada@example.org", "other")] == [True, False]
    assert wh.tables() == by_dbt[2]
    assert (failed["orders"].error_kind, failed["orders"].attempts) == ("quality", 1)
    assert (
        "`dbt.no_huge_order` failed: the dbt test counts 1; the table has been written"
        in failed["orders"].error
    )
    assert {name for name, each in failed.items() if each.status == "skipped"} == {
        "customers",
        "history",
        "spent",
        "marts_end",
    }
    assert project.column("select sum(cents)::int from p.spent") == [7575]

    lineage = project.cli("lineage", "p.spent.who").stdout
    for step in ("p.customers.who", "p.orders.buyer", "wh: raw_orders (email)", "p.received.email"):
        assert step in lineage
    assert "p.customers" in project.cli("lineage", "p.received").stdout
    for command in (["query", "from p.orders"], ["history", "p.orders"], ["drop", "p.orders"]):
        assert "builds `shop.orders` in its project's warehouse" in project.cli(*command, status=2).stderr
    erased = project.json("erase", "--column", "p.received.email", "--value", EMAIL)["unreached"]
    assert "delete them there" in next(each["why"] for each in erased if each["place"] == "shop.history")
    assert "builds the model shop.orders" in project.cli("explain", "p.yaml").stdout
    for command in (
        ["maintain"],
        ["status"],
        ["audit", "verify"],
        ["doctor"],
        ["docs", "--to", str(tmp_path / "site")],
    ):
        project.cli(*command)
    assert "One row for each order." in next((tmp_path / "site").rglob("p.html")).read_text()

    project.write(
        "shop/dbt_packages/money/macros/cents.sql", "{% macro cents(x) %}({{ x }} * 10)::bigint{% endmacro %}"
    )
    planned = project.json("plan")["datasets"]
    assert [planned[f"p.{name}"]["change"] for name in ("countries", "stg_orders", "orders", "spent")] == [
        *("none", "changed", "affected", "affected")
    ]
    project.cli("run", "p.yaml", "--stage", "marts", "--window", DAYS[0], "--full-refresh")
    assert wh.rows("select min(cents), min(loaded_for), max(loaded_for) from shop.orders") == [
        (80, *[f"{DAYS[0]} 00:00:00+00:00"] * 2)
    ]
    assert project.files_holding([urlsplit(wh.url).password]) == []
    assert not {"target", "logs"} & {each.name for each in (project.root / "shop").iterdir()}


@pytest.mark.dagster
def test_dagster_has_an_asset_for_each_model_and_a_check_for_each_test(project, wh, by_dbt):
    definitions = load_definitions(project.root)
    orders = definitions.resolve_asset_graph().get(dg.AssetKey(["p", "orders"]))
    assert (orders.parent_keys, orders.owners) == ({dg.AssetKey(["p", "stg_orders"])}, ["ada@example.org"])
    assert orders.description.startswith("One row for each order.")
    assert {key.name for key in orders.check_keys} == {"dbt__no_huge_order", "dbt__unique_orders_id"}

    job = definitions.resolve_job_def("p")
    with dg.instance_for_test() as instance:
        result = job.execute_in_process(instance=instance, partition_key=DAYS[0])
        assert wh.tables() == by_dbt[0]
        made = {
            each.asset_key.path[1]: each.materialization for each in result.get_asset_materialization_events()
        }
        (origin,) = made["customers"].metadata["dagster/column_lineage"].value.deps_by_column["who"]
        assert (origin.asset_key, origin.column_name) == (orders.key, "buyer")

        project.write("orders.csv", FAILING_ORDERS)
        chosen = [
            dg.AssetKey(["p", name]) for name in ("received", "loaded", "stg_orders", "orders", "customers")
        ]
        result = job.execute_in_process(
            instance=instance, partition_key=DAYS[1], asset_selection=chosen, raise_on_error=False
        )
    failed = {
        each.check_name: each.severity.value
        for each in result.get_asset_check_evaluations()
        if not each.passed
    }
    assert failed == {"dbt__freshness_raw_raw_orders": "WARN", "dbt__no_huge_order": "ERROR"}
    assert (result.success, wh.tables()["customers"]) == (False, by_dbt[0]["customers"])


@pytest.mark.long
@pytest.mark.airflow
def test_airflows_scheduler_runs_a_task_for_each_model_with_its_own_connection(project, wh, by_dbt):
    shop(project, "${orchestrator:wh}")
    project.plan()
    parse = (
        "import sys; from patternops_airflow import build_dag; "
        "sys.addaudithook(lambda event, _: event in ('subprocess.Popen', 'socket.connect') and sys.exit(event)); "
        f"dag = build_dag({str(project.root / 'p.yaml')!r}); "
        "print(dag.get_task('orders').owner, [name for name in sys.modules if name.split('.')[0] == 'dbt'])"
    )
    parsed = subprocess.run([sys.executable, "-c", parse], capture_output=True, text=True)
    assert parsed.stdout.endswith("ada@example.org []\n"), parsed.stderr

    with start_sandbox("airflow", project.root, port=0) as sandbox:
        airflow, url = Airflow(sandbox, project), urlsplit(wh.url)
        fields = {"host": url.hostname, "port": url.port, "login": url.username, "password": url.password}
        airflow.call(
            "connections", {"connection_id": "wh", "conn_type": "postgres", "schema": url.path[1:], **fields}
        )
        airflow.trigger("p", "first", window_start=DAYS[0])
        eventually(lambda: airflow.runs("p")[0]["state"] in ("success", "failed"), 900)
        states = {name: task["state"] for name, task in airflow.tasks("p", "first").items()}

    assert states == dict.fromkeys(project.plan().stages, "success")
    assert wh.tables() == by_dbt[0]
    assert [each for each, _ in project.files_holding([url.password]) if "airflow.db" not in each] == []


def test_the_how_to_works(tmp_path, wh, monkeypatch, request):
    page = REPOSITORY / "docs/how-to/run-a-dbt-project.md"
    test_docs.test_examples_work(page, Project(tmp_path / "empty"), monkeypatch, request)
