"""Errors, timeouts, classes, targets and manifests of a dbt project in PostgreSQL."""

import base64
import json
import os
import signal
import subprocess
from unittest.mock import Mock
from urllib.parse import urlsplit

import pytest

from patternops_core.compiler.cache.folder import CacheFolder
from patternops_core.compiler.project import Projects
from patternops_core.contracts.errors import TerminalError
from patternops_core.providers.dbt.process import DbtProcess
from patternops_core.providers.dbt.warehouse import setup
from tests.support.dbt_warehouse import EMAIL, ORDERS, dbt, own_profile, warehouse, write_models
from tests.support.project import COMMAND, eventually

pytest.importorskip("dbt.adapters.postgres")
pytestmark = [pytest.mark.dbt, pytest.mark.postgres]

RAW = "{{ source('raw', 'raw_orders') }}"
SLEEPING = (
    "select count(*) from pg_stat_activity where datname = current_database() and wait_event = 'PgSleep'"
)


@pytest.fixture
def wh(postgres_server):
    with warehouse(postgres_server) as made:
        yield made


@pytest.fixture
def started(monkeypatch):
    """What each dbt process was started for."""
    modules, start = [], DbtProcess.__init__

    def noting(self, module, *arguments):
        modules.append(module.removeprefix("warehouse."))
        start(self, module, *arguments)

    monkeypatch.setattr(DbtProcess, "__init__", noting)
    return modules


def test_each_error_is_judged_by_its_kind_and_one_warm_process_outlives_them(project, wh, started):
    wh.rows(
        """create sequence tries;
        create function wobbly() returns int language plpgsql as $$ begin
          if nextval('tries') < 3 then raise deadlock_detected; end if; return 1; end $$"""
    )
    models = {
        "pasted": "{{ config(materialized='ephemeral') }} select public.wobbly() as n",
        "wobbly": "select * from {{ ref('pasted') }}",
        "wrong": "select nope",
        "after_wrong": "select * from {{ ref('wrong') }}",
        "slow": "{{ config(tags='slow') }} select 1 as n from pg_sleep(600), {{ ref('wobbly') }}",
    }
    write_models(project, wh.url, models)
    project.pipeline(
        """
        quick: {models: {project: shop, exclude: "tag:slow"}}
        bounded: {models: {project: shop, select: "tag:slow"}, policy: {timeout: 2s, retry: {max: 0}}}
        """
    )

    stages = project.run().stages

    assert {name: (each.status, each.attempts, each.error_kind) for name, each in stages.items()} == {
        "wobbly": ("completed", 3, None),
        "wrong": ("failed", 1, "terminal"),
        "after_wrong": ("skipped", 0, None),
        "slow": ("failed", 1, "timeout"),
    }
    assert 'column "nope" does not exist' in stages["wrong"].error
    assert started == ["graph", "graph", "session"]
    eventually(lambda: wh.rows(SLEEPING) == [(0,)], 30)

    project.pipeline("all: {models: {project: shop, select: 'tag:slow'}}")
    with subprocess.Popen([COMMAND, "run", "p.yaml"], cwd=project.root) as run:
        eventually(lambda: wh.rows(SLEEPING) == [(1,)])
        project.pipeline("all: {models: {project: shop, select: 'tag:slow'}}", name="rival")
        with pytest.MonkeyPatch.context() as patch:
            waits = Mock(side_effect=TerminalError("it has waited"))
            patch.setattr("patternops_core.runtime.handlers.models.time", Mock(sleep=waits))
            assert project.error("slow", name="rival") == "it has waited"
        os.kill(run.pid, signal.SIGKILL)
    eventually(lambda: wh.rows(SLEEPING) == [(0,)], 60)

    password = urlsplit(wh.url).password
    write_models(project, wh.url.replace(password, "not-the-password"), {})
    project.pipeline("all: {models: {project: shop, exclude: 'tag:slow'}}")
    refused = project.run(stages=["wrong"]).stages["wrong"]
    assert (refused.error_kind, refused.attempts) == ("terminal", 1)
    assert "password authentication failed" in refused.error
    assert project.files_holding([password, "not-the-password"], inputs=["patternops.yaml"]) == []


def test_retries_and_windows_leave_each_row_once_and_tests_keep_classes(project, wh, started):
    wh.rows(
        """create sequence tested; create sequence undone; create sequence kept; create sequence swapped;
        create sequence batched;
        create function once(name text) returns int language plpgsql as $$ begin
          if nextval(name) < 2 then raise deadlock_detected; end if; return 1; end $$;
        create table days as select n, timestamptz '2026-02-28 12:00+00' + n * interval '1 day' as at
        from generate_series(1, 5) n"""
    )
    appends = "{{ config(materialized='incremental', post_hook=%s) }} select 1 as n"
    batches = """{{ config(materialized='incremental', incremental_strategy='microbatch', unique_key='n',
        event_time='at', batch_size='day', begin='2026-03-01', lookback=2) }}
        select * from {{ source('more', 'days') }} where """
    models = {
        "tested": appends % "[]",
        "undone": appends % """ "select public.once('undone')" """,
        "kept": appends % """after_commit("commit; select public.once('kept')")""",
        "swapped": """{{ config(post_hook="select public.once('swapped')") }} select 1 as n""",
        "batched": batches + "case when n = 2 then public.once('batched') = 1 else true end",
        "endless": batches + "case when n > 1 then pg_sleep(600) is null else true end",
        "plain": "select 1 as n",
        **{f"reader_{each}": f"select id from {RAW}" for each in "abc"},
    }
    write_models(project, wh.url, models)
    project.write(
        "shop/models/more.yml",
        "sources: [{name: more, schema: public, tables: [{name: days, config: {event_time: at}}]}]",
    )
    tests = {
        "wobbles": "select * from {{ ref('tested') }} where (select public.once('tested')) = 0",
        "quotes": f"select 1 from {{{{ ref('plain') }}}} join {RAW} on email::int = n",
        "stores": "{{ config(store_failures=true, severity='warn') }} select email from " + RAW,
    }
    for name, sql in tests.items():
        project.write(f"shop/tests/{name}.sql", sql)
    project.write("orders.csv", ORDERS)
    project.pipeline(
        """
        received: {acquire: {object: orders.csv}, columns: {email: {type: text, class: pii}}}
        loaded: {publish: {dataset: received, to: wh, object: raw_orders, write: replace}}
        all: {models: {project: shop, exclude: endless}}
        bounded: {models: {project: shop, select: endless}, after: [batched], policy: {timeout: 3s, retry: {max: 0}}}
        failing: {acquire: {from: wh, object: shop_dbt_test__audit.stores}}
        """,
        header="schedule: {window: day}",
    )

    stages = project.run(window="2026-03-04").stages

    assert {name: each.error_kind for name, each in stages.items() if each.status != "completed"} == {
        "kept": "terminal",
        "plain": "terminal",
        "endless": "timeout",
    }
    for name in ("tested", "undone", "kept", "swapped"):
        assert (name, stages[name].attempts, wh.rows(f"select n from shop.{name}")) == (name, 2, [(1,)])
    assert "may have added its rows to shop.kept" in stages["kept"].error
    assert [each.name for each in stages["tested"].columns] == ["n"]
    assert wh.rows("select array_agg(n order by n) from shop.batched") == [([1, 2, 3, 4],)]
    assert wh.rows(SLEEPING) == [(0,)]
    assert started.count("session") == 1
    assert "the message is withheld" in stages["plain"].error
    assert EMAIL.encode() not in (project.root / ".patternops/state.db").read_bytes()
    assert [each.classes for each in stages["failing"].columns] == [("pii",)]

    wh.rows("insert into days select n * 10, at from days")
    assert project.run(window="2026-03-05", stages=["batched"]).stages["batched"].error is None
    assert wh.rows("select array_agg(n order by n) from shop.batched") == [([1, 2, 3, 4, 5, 40, 50],)]


def test_a_class_follows_a_column_through_other_pipelines_and_where_it_cannot_be_traced(project, wh):
    models = {
        "seen": f"{{{{ config(materialized='view') }}}} select id, upper(email) as who, to_jsonb(o) as whole from {RAW} o",
        "hooked": "{{ config(post_hook='update {{ this }} set note = who') }} select who, '' as note from {{ ref('seen') }}",
        "by_macro": "{% set found = run_query('select min(who) from ' ~ ref('seen')) %}"
        "select '{{ found and found[0][0] }}'::text as pasted",
        "theirs": "select who, id from {{ ref('seen') }}",
        "beyond": "select id from {{ ref('theirs') }}",
        "quoting": "select who::int from {{ ref('seen') }}",
    }
    write_models(project, wh.url, models)
    wh.rows("create schema shop; create table shop.theirs as select 1 as id")
    project.write("orders.csv", ORDERS)
    load = """
        received: {acquire: {object: orders.csv}, columns: {email: {type: text, %s}}}
        loaded: {publish: {dataset: received, to: wh, object: raw_orders, write: replace}}
    """
    project.pipeline(load % "class: pii", name="load")
    project.pipeline("all: {models: {project: shop, exclude: theirs}}")
    project.pipeline(
        """
        back: {acquire: {from: wh, object: shop.seen}, columns: {renamed: {type: text, source: who}}}
        out: {publish: {dataset: back, object: out.csv}}
        """,
        name="report",
    )

    project.complete("load")
    built = project.run().stages
    report = project.run("report").stages

    assert {
        name: [each.name for each in result.columns if each.classes] for name, result in built.items()
    } == {
        "seen": ["who", "whole"],
        "hooked": ["who", "note"],
        "by_macro": ["pasted"],
        "beyond": ["id"],
        "quoting": [],
    }
    assert "(InvalidTextRepresentation) (the message is withheld" in built["quoting"].error
    assert EMAIL.upper().encode() not in (project.root / ".patternops/state.db").read_bytes()
    assert report["out"].error_kind == "denial"
    assert "`renamed` is `pii`" in report["out"].error
    assert "`id`" not in report["out"].error
    erased = project.json("erase", "--column", "load.received.email", "--value", EMAIL)
    assert ("dataset", "report.back") in {(each["kind"], each["place"]) for each in erased["unreached"]}

    project.pipeline("all: {transform: select 1 as n}")
    assert "no model of its pipeline does any more" in project.error("back", name="report")
    planned = project.json("plan", status=1)["datasets"]
    assert (planned["p.seen"]["change"], planned["report.back"]["change"]) == ("orphaned", "refused")
    project.cli("drop", "p.seen", "--yes")
    back = project.complete("report", stages=["back"])["back"]
    assert {each.name for each in back.columns if each.classes} == {"renamed", "whole"}


def test_the_projects_own_profile_a_given_manifest_and_the_cache(project, wh, started, monkeypatch):
    monkeypatch.setenv("DBT_ENV_SECRET_WORD", urlsplit(wh.url).password)
    monkeypatch.setenv("ALIAS", "first")
    profile = "profiles: {dev: {projects: {shop: {type: dbt, path: shop, profiles_dir: .}}}}"
    sql = """{{ config(post_hook="update {{ this }} set day = '" ~ (var('window_start', '')[8:10] == '01') ~ "'") }}
        select ''::text as day"""
    write_models(project, "", {"m": sql}, profile)
    project.write("shop/packages.yml", "packages: [{local: ../extra}]")
    project.write(
        "shop/dbt_packages/extra/dbt_project.yml",
        """{name: extra, models: {+alias: "{{ env_var('ALIAS') }}"}}""",
    )
    project.write("shop/dbt_packages/extra/models/named.sql", "select 1 as n")
    outputs = json.loads(own_profile(wh.url, "theirs"))["shop"]["outputs"]
    outputs["unused"] = outputs["only"] | {"schema": "unused"}
    project.write("shop/profiles.yml", json.dumps({"shop": {"target": "unused", "outputs": outputs}}))
    monkeypatch.setenv("DBT_TARGET", "only")
    file = project.pipeline("all: {models: shop}", header="schedule: {window: day}")

    def table():
        return str(Projects(cache=CacheFolder.configured()).compile(file).stages["named"].model.table)

    assert (table(), table(), started) == ("theirs.first", "theirs.first", ["graph"])
    monkeypatch.setenv("ALIAS", "second")
    assert table() == "theirs.second"
    project.complete(window="2026-03-01")  # A config is made from the window, so it is parsed for this run.
    assert wh.rows("select day from theirs.m") == [("True",)]

    assert dbt(project.root / "shop", wh.url, "parse").returncode == 0
    project.write(
        "patternops.yaml", profile.replace("path: shop", "path: shop, manifest: shop/target/manifest.json")
    )
    wh.rows("drop table theirs.m")
    project.complete(window="2026-04-01")
    assert wh.rows("select day from theirs.m") == [("True",)]
    monkeypatch.setenv("DBT_TARGET", "unused")
    assert "in the schema `theirs`, and the target has it in `unused`" in project.problems()[0]
    project.write(
        "shop/models/tests.yml", "models: [{name: m, columns: [{name: day, data_tests: [unique]}]}]"
    )
    assert "the manifest is older than models/tests.yml" in project.problems()[0]


@pytest.mark.parametrize(
    ("code", "settings", "is_fixed"),
    [
        ("{{ config(tags=var('tag')) }} select '{{ var('window_start') }}'", "{}", False),
        ("""{{ config(post_hook="select '{{ var('window_start') }}'") }}""", "{}", False),
        ("{{ config(full_refresh=var('window_start')[8:10] == '01') }}", "{}", True),
        ("{% set day = var('window_start') %}{{ config(alias=day) }}", "{}", True),
        ("{% if var('window_start') %}{{ config(enabled=false) }}{% endif %}", "{}", True),
        ("{{ config(begin=modules.datetime.datetime.now()) }}", "{}", True),
        ("{{ config(alias=var('day')) }}", "{}", True),
        ("", """models: {+post-hook: "select {{ var('window_start') }}"}""", False),
        ("", """models: {+incremental_predicates: ["{{ var('window_start') }}"]}""", True),
    ],
)
def test_a_config_that_follows_the_run_is_told_from_sql_that_does(tmp_path, code, settings, is_fixed):
    from patternops_core.providers.dbt.warehouse.parse_inputs import config_variables  # It imports dbt.

    (tmp_path / "dbt_project.yml").write_text(settings)
    node = Mock(raw_code=code, language="sql", depends_on=Mock(macros=[]))
    own = Mock(project_root=tmp_path, vars=Mock(to_dict=lambda: {"day": "{{ var('window_start') }}"}))
    config = Mock(load_dependencies=lambda: {"own": own}, cli_vars={})

    assert bool(config_variables({"window_start"}, Mock(nodes={"m": node}), {}, config)) == is_fixed


def test_a_target_has_what_its_connection_says():
    keys, environment = setup._postgres(
        {"url": "postgresql://a:p%40ss@db.example.com:6543/d?options=-cx%3Dy"}
    )
    assert [keys[each] for each in ("password", "port", "sslmode")] == ["p@ss", 6543, "verify-full"]
    assert environment == {"PGOPTIONS": "-cx=y"}

    pem = "-----BEGIN PRIVATE KEY-----\nabc\n-----END PRIVATE KEY-----"
    options = {
        "account": "o-a",
        "user": "u",
        "database": "${orchestrator:sf:database}",
        "url": "https://h:8443",
    }
    keys, _ = setup._snowflake(options | {"private_key": base64.b64encode(pem.encode()).decode()})
    assert [keys[each] for each in ("private_key", "database", "host", "port")] == [
        pem,
        setup.UNKNOWN,
        "h",
        8443,
    ]
