import json

import jsonschema
import pytest
from openlineage.common.provider.snowflake import fix_account_name

from patternops_core.contracts.telemetry import Location
from patternops_core.runtime.telemetry import subject_of
from patternops_core.runtime.workspace import Workspace
from patternops_core.toolkit.locations import of_snowflake_dataset, of_snowflake_table
from tests.support.telemetry import validated


def origins(dataset):
    return {
        column: [
            (
                each["name"],
                each["field"],
                each["transformations"][0]["subtype"],
                each["transformations"][0]["masking"],
            )
            for each in found["inputFields"]
        ]
        for column, found in dataset["facets"]["columnLineage"]["fields"].items()
    }


def test_events_follow_each_column_from_its_file_to_its_destination(project, backend):
    project.write("in.csv", "id,Mail\n1,a@example.com\nx,b@example.com\n2,c@example.com\n")
    sql = "select id + $step as next, email from raw"
    project.pipeline(
        f"""
        raw:
          acquire: {{object: in.csv}}
          columns: {{id: {{type: integer, description: Its number}}, email: {{type: text, source: Mail, mask: hash}}}}
        moved: {{transform: "{sql}"}}
        sent: {{publish: {{dataset: moved, object: out.csv}}}}
        """,
        header="owner: finance\nparameters: {step: {type: integer, default: 1}}",
    )

    project.complete(step="77123")

    raw, moved, sent = (backend.event(f"p.{name}", "COMPLETE") for name in ("raw", "moved", "sent"))
    names = [
        str(project.root / each)
        for each in ("in.csv", ".patternops/store/p/raw", ".patternops/store/p/moved", "out.csv")
    ]
    edges = [
        [(each["namespace"], each["name"]) for each in event["inputs"] + event["outputs"]]
        for event in (raw, moved, sent)
    ]
    assert edges == [[("file", name) for name in names[index : index + 2]] for index in range(3)]
    (stored,) = raw["outputs"]
    assert [
        (each["name"], each["type"], each.get("description")) for each in stored["facets"]["schema"]["fields"]
    ] == [
        ("id", "integer", "Its number"),
        ("email", "text", None),
    ]
    assert origins(stored) == {
        "id": [(names[0], "id", "IDENTITY", False)],
        "email": [(names[0], "Mail", "TRANSFORMATION", True)],
    }
    assert origins(moved["outputs"][0]) == {
        "next": [(names[1], "id", "TRANSFORMATION", False)],
        "email": [(names[1], "email", "IDENTITY", False)],
    }
    assert origins(sent["outputs"][0])["next"] == [(names[2], "next", "IDENTITY", False)]
    assert [
        each["outputs"][0]["outputFacets"]["outputStatistics"]["rowCount"] for each in (raw, moved, sent)
    ] == [2] * 3
    (assertion,) = raw["inputs"][0]["inputFacets"]["dataQualityAssertions"]["assertions"]
    assert (assertion["column"], assertion["assertion"], assertion["success"]) == ("id", "type", False)
    assert moved["job"]["facets"]["sql"]["query"] == sql
    assert (
        stored["facets"]["ownership"]["owners"]
        == raw["job"]["facets"]["ownership"]["owners"]
        == [{"name": "finance"}]
    )
    assert (backend.story[-1], raw["job"]["namespace"]) == (("p", "COMPLETE"), "tests")

    del stored["facets"]["schema"]["fields"][0]["name"]
    with pytest.raises(jsonschema.ValidationError):
        validated(raw)


def test_the_clients_own_file_is_enough_and_running_again_is_a_new_run_in_the_same_trace(
    project, backend, monkeypatch
):
    log = project.root / "events.jsonl"
    settings = project.write(
        "lineage.conf", json.dumps({"transport": {"type": "file", "log_file_path": str(log), "append": True}})
    )
    monkeypatch.delenv("OPENLINEAGE_URL")
    monkeypatch.setenv("OPENLINEAGE_CONFIG", str(settings))
    project.pipeline("a: {transform: select 1 as n}\nb: {transform: from a}")

    project.complete(run_id="r")
    project.complete(run_id="r")

    runs = [event for event in map(json.loads, log.read_text().splitlines()) if event["job"]["name"] == "p"]
    assert [event["eventType"] for event in runs] == ["START", "COMPLETE"] * 2
    assert len({event["run"]["runId"] for event in runs}) == 2
    first, second = (span for span in backend.spans if span.name == "p")
    assert (first.parent, second.parent, second.trace_id) == ("", first.id, first.trace_id)


@pytest.mark.parametrize(
    ("connection", "name", "expected"),
    [
        ("{type: files, path: 's3://lake/in/'}", "a/*.csv", ("s3://lake", "in/a/*.csv")),
        (
            "{type: postgres, url: '${env:PG}'}",
            "orders",
            ("postgres://db.example:5432", "shop.public.orders"),
        ),
        (
            "{type: sql, url: 'mysql://u:hunter22@db.example/shop'}",
            "orders",
            ("mysql://db.example:3306", "shop.orders"),
        ),
        ("{type: http, url: 'https://api.example/v2/'}", "orders", ("https://api.example", "/v2/orders")),
        ("{type: files, path: '${env:LAKE}'}", "a.csv", ("patternops://c", "a.csv")),
        (
            "{type: postgres, url: 'postgresql://u:hun@ter22@db.example/shop'}",
            "orders",
            ("patternops://c", "orders"),
        ),
        ("{type: postgres, url: '${env:UNSET}'}", "orders", ("patternops://c", "orders")),
        (
            "{type: postgres, url: 'postgresql://${env:ROLE}@db.example/shop'}",
            "orders",
            ("postgres://db.example:5432", "shop.public.orders"),
        ),
        (
            "{type: postgres, url: 'postgresql://db.example/${env:ROLE}'}",
            "orders",
            ("patternops://c", "orders"),
        ),
        (
            "{type: sql, url: 'mssql+pyodbc://db.example/shop'}",
            "orders",
            ("mssql://db.example:1433", "shop.dbo.orders"),
        ),
    ],
)
def test_datasets_have_the_specifications_names_unless_that_would_show_a_secret(
    project, monkeypatch, connection, name, expected
):
    monkeypatch.setenv("PG", "postgresql://user:hunter22@db.example/shop?sslmode=require")
    monkeypatch.setenv("LAKE", "s3://hidden/in")
    monkeypatch.setenv("ROLE", "postgres")
    project.write("patternops.yaml", f"profiles: {{a: {{connections: {{c: {connection}}}}}}}")
    project.pipeline(f"s: {{acquire: {{from: c, object: '{name}'}}}}")
    plan = project.plan()
    workspace = Workspace(plan.environment)
    workspace.secrets.hide("example", "[another stage's]")

    assert subject_of(workspace, plan, plan.stages["s"]).outside == Location(*expected)


@pytest.mark.parametrize("account", ["org-main", "xy1", "xy1.eu-west-1", "xy1.east-us-2.azure"])
def test_snowflake_is_named_as_the_official_integrations_name_it(account):
    options, namespace = {"account": account, "database": "shop"}, f"snowflake://{fix_account_name(account)}"

    assert of_snowflake_table(options, None, "orders") == Location(namespace, "SHOP.PUBLIC.ORDERS")
    assert of_snowflake_dataset(options, None, "p.s") == Location(namespace, 'SHOP.PATTERNOPS."p.s"')
