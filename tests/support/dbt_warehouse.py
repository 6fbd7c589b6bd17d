"""A dbt project with a node of each kind, between a load and a report, and `dbt build` to compare it with."""

import json
import os
import secrets
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import psycopg

EMAIL = "ada.lovelace@example.com"
DAYS = ("2026-03-01", "2026-03-02", "2026-03-03")
ORDERS = f"""\
id,email,country,amount,ordered_at
1,{EMAIL},GB,20.00,2026-03-01 09:00:00
2,emmy@example.com,DE,35.50,2026-03-01 17:30:00
3,{EMAIL},GB,12.25,2026-03-02 08:15:00
"""
LATER_ORDERS = ORDERS + "4,emmy@example.com,DE,8.00,2026-03-02 11:45:00\n"
FAILING_ORDERS = LATER_ORDERS + "5,emmy@example.com,DE,900.00,2026-03-03 10:00:00\n"
PROFILE = """
    profiles:
      dev:
        connections:
          wh: {type: postgres, url: "%s", cleared: [pii]}
        projects:
          shop: {type: dbt, path: shop, connection: wh, schema: shop}
"""
STAGES = """
    received:
      acquire: {object: orders.csv}
      columns: {email: {type: text, class: pii}, amount: "decimal(12,2)", ordered_at: timestamp}
    loaded: {publish: {dataset: received, to: wh, object: raw_orders, write: replace}}
    marts: {models: {project: shop}}
    spent: {acquire: {from: wh, object: shop.customers}}
"""
FILES = {
    "dbt_project.yml": """
        name: shop
        profile: shop
        on-run-start: "create table if not exists shop.hooks (said text); insert into shop.hooks values ('start')"
        on-run-end: >
          insert into shop.hooks
          values ('{{ results | selectattr("status", "in", ["success", "pass"]) | list | length }} in {{ schemas | join }}')
    """,
    "packages.yml": "packages: [{local: ../money}]",
    "dbt_packages/money/dbt_project.yml": "name: money",
    "dbt_packages/money/macros/cents.sql": "{% macro cents(x) %}({{ x }} * 100)::bigint{% endmacro %}",
    "seeds/countries.csv": "code,name\nDE,Germany\nGB,United Kingdom\n",
    "models/stg_orders.sql": """
        with source as (select * from {{ source('raw', 'raw_orders') }})
        select id, lower(email) as buyer, country, {{ money.cents('amount') }} as cents, ordered_at from source
    """,
    "models/paid.sql": "{{ config(materialized='ephemeral') }} select * from {{ ref('stg_orders') }} where cents > 0",
    "models/orders.sql": """
        {{ config(materialized='incremental', tags='daily') }}
        select *, '{{ var("window_start") }}'::text as loaded_for from {{ ref('paid') }}
        {% if is_incremental() %} where id > (select max(id) from {{ this }}) {% endif %}
    """,
    "models/events.sql": """
        {{ config(materialized='incremental', incremental_strategy='microbatch', unique_key='id',
                  event_time='ordered_at', batch_size='day', begin='2026-03-01', full_refresh=false) }}
        select id, cents, ordered_at from {{ ref('stg_orders') }}
    """,
    "models/customers.sql": """
        {{ config(materialized='table') }}
        select o.buyer as who, c.name as country, sum(o.cents)::bigint as cents, count(o.buyer) as orders
        from {{ ref('orders') }} o join {{ ref('countries') }} c on c.code = o.country group by 1, 2
    """,
    "snapshots/history.yml": """
        snapshots:
          - name: history
            relation: ref('customers')
            config: {unique_key: who, strategy: check, check_cols: [cents]}
    """,
    "tests/no_huge_order.sql": "select id from {{ ref('orders') }} where cents > 50000",
    "models/schema.yml": """
        sources:
          - name: raw
            schema: public
            tables:
              - name: raw_orders
                config: {loaded_at_field: ordered_at, freshness: {warn_after: {count: 1, period: hour}}}
                columns: [{name: id, data_tests: [not_null]}]
        models:
          - {name: stg_orders, config: {event_time: ordered_at}}
          - name: orders
            description: One row for each order.
            config: {meta: {owner: ada@example.org}}
            columns:
              - {name: id, description: The shop's number., data_tests: [unique]}
              - name: buyer
                data_tests: [{relationships: {name: known_buyer, arguments: {to: "ref('customers')", field: who}}}]
        unit_tests:
          - name: adds_up
            model: customers
            given:
              - {input: "ref('orders')", rows: [{buyer: a, country: DE, cents: 1}, {buyer: a, country: DE, cents: 2}]}
              - {input: "ref('countries')", rows: [{code: DE, name: Germany}]}
            expect: {rows: [{who: a, cents: 3}]}
    """,
}


def shop(project, url, stages=STAGES):
    project.write("patternops.yaml", PROFILE % url)
    project.write("orders.csv", ORDERS)
    project.pipeline(stages, header="schedule: {window: day, start: 2026-03-01}")
    for name, text in FILES.items():
        project.write(f"shop/{name}", text)
    return project


def write_models(project, url, models, profile=PROFILE):
    project.write("patternops.yaml", profile.replace("%s", url))
    project.write("shop/dbt_project.yml", "name: shop\nprofile: shop\nmodels: {+materialized: table}")
    project.write(
        "shop/models/raw.yml", "sources: [{name: raw, schema: public, tables: [{name: raw_orders}]}]"
    )
    for name, sql in models.items():
        project.write(f"shop/models/{name}.sql", sql)


class Warehouse:
    def __init__(self, url):
        self.url = url

    def rows(self, sql):
        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else None

    def tables(self):
        """Each relation of the project with its kind and rows, less the times at which a snapshot was taken."""
        listed = self.rows(
            "select table_name, table_type from information_schema.tables where table_schema = 'shop'"
        )
        row = "to_jsonb(t) - array['dbt_scd_id', 'dbt_updated_at', 'dbt_valid_from', 'dbt_valid_to']"
        return {
            name: (
                kind,
                self.rows(
                    f"select ({row})::text, to_jsonb(t) ->> 'dbt_valid_to' is null from shop.{name} t order by 1, 2"
                ),
            )
            for name, kind in listed
        }


@contextmanager
def warehouse(server):
    admin, name = Warehouse(f"{server['url']}/postgres"), f"dbt_{secrets.token_hex(6)}"
    admin.rows(f"create database {name}")
    try:
        yield Warehouse(f"{server['url']}/{name}")
    finally:
        admin.rows(f"drop database {name} with (force)")


def own_profile(url, schema="shop"):
    parts = urlsplit(url)
    output = {"type": "postgres", "host": parts.hostname, "port": parts.port, "user": parts.username}
    output |= {"password": "{{ env_var('DBT_ENV_SECRET_WORD') }}", "dbname": parts.path[1:], "schema": schema}
    return json.dumps({"shop": {"target": "only", "outputs": {"only": output | {"threads": 2}}}})


def dbt(folder, url, *arguments):
    """Run dbt's own command in a folder that has a `profiles.yml`."""
    return subprocess.run(
        [Path(sys.executable).with_name("dbt"), *arguments, "--no-send-anonymous-usage-stats"],
        cwd=folder,
        env=os.environ | {"DBT_ENV_SECRET_WORD": urlsplit(url).password},
        capture_output=True,
        text=True,
    )


def built_by_dbt(project, server, folder):
    """Give the tables after `dbt build` for each of the three days, the last of which fails a test."""
    shutil.copytree(project.root / "shop", folder)
    states = []
    with warehouse(server) as theirs:
        (folder / "profiles.yml").write_text(own_profile(theirs.url))
        theirs.rows(
            "create table raw_orders "
            "(id bigint, email text, country text, amount numeric(12,2), ordered_at timestamptz)"
        )
        for day, orders in zip(DAYS, (ORDERS, LATER_ORDERS, FAILING_ORDERS), strict=True):
            values = ", ".join(str(tuple(f"{line}+00".split(","))) for line in orders.splitlines()[1:])
            theirs.rows(f"delete from raw_orders; insert into raw_orders values {values}")
            bounds = [f"--event-time-start={day}", f"--event-time-end={day[:-1]}{int(day[-1]) + 1}"]
            done = dbt(
                folder, theirs.url, "build", *bounds, f"--vars={{window_start: '{day} 00:00:00+00:00'}}"
            )
            assert done.returncode == (orders is FAILING_ORDERS), done.stdout
            states.append(theirs.tables())
    return states
