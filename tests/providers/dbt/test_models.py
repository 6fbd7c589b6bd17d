"""An ordinary dbt project as a stage, on real dbt."""

import re
from datetime import date
from decimal import Decimal

import pytest

from patternops_core.services.data.datasets import last_commit
from tests.support.dbt import ORDERS, dbt_project, fed_pipeline, scratch_files
from tests.support.project import REPOSITORY

pytest.importorskip("dbt.adapters.duckdb")
pytestmark = pytest.mark.dbt

ORDINARY = {
    "packages.yml": "packages: [{local: ../helpers}]",
    "dbt_packages/helpers/dbt_project.yml": "name: helpers",
    "dbt_packages/helpers/macros/doubled.sql": "{% macro doubled(x) %}(2 * {{ x }}){% endmacro %}",
    "macros/quoted.sql": "{% macro quoted(x) %}'{{ dbt.escape_single_quotes(x) }}'{% endmacro %}",
    "seeds/rates.csv": "currency,rate\nEUR,1\nUSD,3\n",
    "models/sources.yml": """
        sources:
          - name: shop
            database: raw
            tables:
              - {name: payments, identifier: Pay Ments, columns: [{name: id, data_tests: [unique]}]}
              - {name: currencies, config: {meta: {external_location: elsewhere.csv}}}
              - {name: refunds}
        models:
          - name: staged
            columns: [{name: id, data_tests: [{accepted_values: {arguments: {values: [1]}, config: {severity: warn}}}]}]
          - name: revenue
            columns:
              - name: currency
                data_tests:
                  - relationships: {name: known, arguments: {to: "ref('codes')", field: code}}
                  - relationships: {name: refunded, arguments: {to: "ref('unfed')", field: code}}
        """,
    "models/codes.sql": "select * from {{ source('shop', 'currencies') }}",
    "models/unfed.sql": "select * from {{ source('shop', 'refunds') }}",
    "models/staged.sql": """
        {{ config(materialized='ephemeral') }}
        select * from {{ source('shop', 'payments') }}
        where paid_at >= '{{ var("window_start") }}' and paid_at < '{{ var("window_end") }}'
          and amount >= {{ var('least') }}
        """,
    "models/revenue.sql": """
        select cast(paid_at as date) as day, currency, sum({{ helpers.doubled('amount') }} * rate) as total,
          sum(id) as ids, {{ quoted(var('note')) }} as note, '{{ var("unit") }} {{ var("region") }} {{ target.name }}' as fixed,
          '{{ var("run_time") }}'::timestamptz as made_at, true as valid, json_object('a', 1) as extra, [1, 2] as parts
        from {{ ref('staged') }} join {{ ref('rates') }} using (currency) group by 1, 2
        {% if var('sample') %} limit 0 {% endif %}
        """,
    "tests/positive.sql": "select * from {{ ref('revenue') }} where total <= 0",
}


def test_an_ordinary_project_runs_unchanged_between_two_stages(project, monkeypatch):
    monkeypatch.setenv("DBT_EMPTY", "true")
    options = "sources: {received: shop.payments}, vars: {region: north, sample: false}"
    dbt_project(project, ORDINARY, options, settings="vars: {unit: cents, region: south}")
    project.write(
        "payments.csv",
        """
        id,paid_at,amount,currency
        1,2026-02-28T23:30:00Z,1.25,USD
        2,2026-03-01T12:00:00Z,2.00,USD
        3,2026-03-01T12:00:00Z,0.10,USD
        4,2026-03-01T23:30:00Z,9.00,EUR
        """,
    )
    project.pipeline(
        """
        received: {acquire: {object: payments.csv}, columns: {amount: "decimal(8,2)"}}
        currencies: {transform: "select 'USD' as code, now() as made_at"}
        s: {transform: {project: finance, select: revenue}, inputs: [received, currencies]}
        later: {transform: "select total + 1 as more, s.made_at = currencies.made_at as same from s, currencies"}
        """,
        header="schedule: {timezone: Europe/Berlin}\nparameters: {least: 'decimal(4,2)', note: text}",
    )
    before = sorted((project.root / "finance").rglob("*"))
    note = "it's {{ env_var('HOME') }} \\ é😀"

    result = project.complete(window="2026-03-01", least="0.50", note=note)["s"]

    assert project.rows("select day, total, ids, note, fixed, valid, extra, parts from p.s") == [
        (date(2026, 3, 1), Decimal("19.50"), 3, note, "cents north prod", True, '{"a":1}', "[1,2]")
    ]
    types = {each.name: each.type for each in result.columns}
    assert [types[name] for name in ("ids", "valid", "extra")] == ["integer", "boolean", "json"]
    assert project.rows("from p.later") == [(Decimal("20.50"), True)]
    manifest = last_commit(project.plan(), "s")
    assert manifest.checks == result.checks
    assert [(each.name, each.passed, each.on_fail) for each in result.checks] == [
        ("dbt.accepted_values_staged_id__1", False, "warn"),
        ("dbt.known", True, "halt"),
        ("dbt.positive", True, "halt"),
        ("dbt.source_unique_shop_payments_id", True, "halt"),
    ]
    assert "`refunded` was not run: no input stands for the source `shop.refunds`" in result.warnings[0]
    assert manifest.build.lineage == {
        "model.finance.revenue": ("model.finance.staged", "seed.finance.rates"),
        "model.finance.staged": ("source.finance.shop.payments",),
        "seed.finance.rates": (),
        "source.finance.shop.payments": ("p.received",),
    }
    assert sorted((project.root / "finance").rglob("*")) == before
    assert scratch_files(project) == []


def test_a_failed_test_rejects_the_batch_and_dagster_shows_it(project):
    dg = pytest.importorskip("dagster")
    from patternops_dagster import load_definitions

    tests = "models: [{name: staged, columns: [{name: email, data_tests: [not_null]}]}]"
    models = {"models/staged.sql": ORDERS, "models/out.sql": "select id from {{ ref('staged') }}"}
    dbt_project(project, models | {"models/tests.yml": tests})
    fed_pipeline(project)

    with dg.instance_for_test() as instance:
        job = load_definitions(project.root).resolve_job_def("p")
        run = job.execute_in_process(instance=instance, raise_on_error=False)

    (failure,) = (each.step_failure_data.user_failure_data for each in run.get_step_failure_events())
    assert "the check `dbt.not_null_staged_email` failed: the dbt test counts 1" in failure.description
    (check,) = (record.data for record in failure.metadata["project_checks"].records)
    assert (check["name"], check["passed"], check["on_fail"]) == ("dbt.not_null_staged_email", False, "halt")
    assert last_commit(project.plan(), "s") is None


def test_an_old_run_reads_the_latest_input_and_the_audit_log_tells_a_changed_file(project):
    model = "{{ config(materialized='incremental') }} select id * {{ factor() }} as n from {{ source('shop', 'orders') }}"
    macro = "{%% macro factor() %%}%d{%% endmacro %%}"
    dbt_project(project, {"models/out.sql": model, "macros/m.sql": macro % 1}, "incremental: rebuild")
    fed_pipeline(project)
    project.complete(run_id="first")
    project.write("orders.csv", "id,email\n7,\n")
    project.complete(run_id="second", stages=["orders"])
    project.write("finance/macros/m.sql", macro % 10)

    project.complete(run_id="first", stages=["s"])

    assert project.column("select n from p.s order by n") == [70]
    log = project.cli("audit", "show", "--dataset", "p.s", "--json").stdout
    assert len(set(re.findall(r"model.finance.out, built by dbt \S+ from the files (\w{32})", log))) == 2


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            {"models/out.sql": "{{ config(materialized='incremental') }}" + ORDERS},
            "the incremental model `out` would lack the rows of earlier runs",
        ),
        (
            {
                "models/out.sql": "select * from {{ ref('past') }}",
                "snapshots/past.sql": "{% snapshot past %}{{ config(unique_key='id', strategy='check', check_cols='all') }}"
                + ORDERS
                + "{% endsnapshot %}",
            },
            "the snapshot `past` would lose its history",
        ),
        (
            {
                "models/out.sql": "select 1 as n",
                "models/sources.yml": "sources: [{name: a, tables: [{name: b}]}]",
            },
            "the input p.orders matches none of dbt's source tables (`a.b`)",
        ),
        ({"models/out.sql": "select * from {{ ref('gone') }}"}, "depends on a node named 'gone'"),
        (
            {"models/out.sql": "{{ config(post_hook=\"copy {{ this }} to 'kept.csv'\") }}" + ORDERS},
            "file system operations are disabled",
        ),
    ],
    ids=["incremental", "snapshot", "input", "ref", "file"],
)
def test_what_cannot_be_built_rightly_is_refused(project, files, message):
    dbt_project(project, files)
    fed_pipeline(project)
    # More than a pipe holds, so that dbt answers while the stage is still writing.
    project.write("orders.csv", "id,email\n" + "1,\n" * 50_000)

    assert message in project.error()
    assert project.waits == []


def test_the_manuals_example_runs_and_passes_its_stage_test(project):
    page = (REPOSITORY / "docs/reference/dbt.md").read_text()
    for name, text in re.findall(r"^```\w+\n(?:#|--) (\S+)\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
        project.write(name, text)

    assert "ok  sales.revenue: days_add_up" in project.cli("test", "sales.yaml").stdout
