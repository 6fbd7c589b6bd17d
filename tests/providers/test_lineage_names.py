"""What lineage calls the destinations whose providers need large packages."""

import pytest

from patternops_core.contracts.telemetry import Location
from patternops_core.runtime.telemetry import subject_of
from patternops_core.runtime.workspace import Workspace

pytest.importorskip("pyiceberg")
pytest.importorskip("snowflake.connector")


@pytest.mark.parametrize(
    ("connection", "expected"),
    [
        (
            "type: iceberg, catalog: rest, url: 'https://ice.example/api/'",
            ("https://ice.example/api", "shop.t"),
        ),
        (
            "type: iceberg, catalog: glue, glue: {region: eu-west-1}, properties: {glue.id: '1234'}",
            ("arn:aws:glue:eu-west-1:1234", "table/shop/t"),
        ),
        ("type: iceberg, catalog: glue", ("patternops://c", "shop.t")),
        ("type: iceberg, catalog: glue, warehouse: '${env:LAKE}'", ("patternops://c", "shop.t")),
        (
            "type: snowflake, account: a-b, user: u, password: '${env:LAKE}', warehouse: w, database: '${env:DB}'",
            ("patternops://c", "shop.t"),
        ),
    ],
)
def test_a_destination_is_named_by_its_catalog_and_no_rewriting_lets_a_secret_through(
    project, monkeypatch, connection, expected
):
    monkeypatch.setenv("LAKE", "file:///hidden/lake/")
    monkeypatch.setenv("DB", "hidden")
    project.write("patternops.yaml", f"profiles: {{a: {{connections: {{c: {{{connection}}}}}}}}}")
    project.pipeline(
        "a: {transform: select 1 as n}\ns: {publish: {dataset: a, to: c, object: shop.t, write: append}}"
    )
    plan = project.plan()

    assert subject_of(Workspace(plan.environment), plan, plan.stages["s"]).outside == Location(*expected)
