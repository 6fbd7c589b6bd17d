"""What differs between the releases of dbt-core makes no difference to a pipeline, or is refused."""

import json
import tomllib
from importlib.metadata import version

import pytest

from patternops_core.providers.dbt.provider import TESTED_RELEASES
from tests.support.dbt_warehouse import PROFILE, dbt, own_profile, shop, warehouse, write_models
from tests.support.project import REPOSITORY

pytest.importorskip("dbt.adapters.postgres")
pytestmark = [pytest.mark.dbt, pytest.mark.postgres]

GIVEN = PROFILE.replace("path: shop", "path: shop, manifest: shop/target/manifest.json")


def new_in_1_12(test):
    skip = pytest.mark.skipif(version("dbt-core").startswith("1.11."), reason="dbt 1.11 lacks it")
    return pytest.mark.newer_dbt(skip(test))


@pytest.fixture
def wh(postgres_server):
    with warehouse(postgres_server) as made:
        yield made


def deploy(project, url):
    project.write("patternops.yaml", GIVEN % url)
    project.write("shop/profiles.yml", own_profile(url))
    done = dbt(project.root / "shop", url, "parse")
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("release", ["1.10.9", "1.13.0", "1.120.0", "2.0.0a1"])
def test_an_untested_release_is_refused(project, monkeypatch, release):
    monkeypatch.setattr("patternops_core.providers.dbt.project.version", lambda name: release)
    write_models(project, "postgresql://a@localhost/b", {"m": "select 1 as n"})
    project.pipeline("all: {models: shop}")

    assert f"not on dbt-core {release}; run: pip install 'dbt-core==1.12.*'" in project.problems()[0]


def test_the_extras_install_a_tested_release():
    extras = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    allowed = f"dbt-core>={TESTED_RELEASES[0]},<1.{int(TESTED_RELEASES[-1][2:]) + 1}"

    assert {each for extra in extras.values() for each in extra if each.startswith("dbt-core")} == {allowed}


def test_stray_settings_do_not_reach_dbt(project, wh, monkeypatch):
    monkeypatch.setenv("HOME", str(project.root / "home"))
    project.write("home/.dbt/user_settings.yml", "flags: {empty: true}")
    project.write(".env", "DBT_EMPTY=true\nWORD=stray")
    models = {"a": "select '{{ env_var('WORD', 'unset') }}' as word", "b": "select * from {{ ref('a') }}"}
    write_models(project, wh.url, models)
    if not version("dbt-core").startswith("1.11."):
        project.write(
            "shop/dbt_project.yml", "{name: shop, flags: {use_v2_parser: true, v2_parser: 'false'}}"
        )
    project.pipeline("all: {models: shop}")

    project.complete()

    assert wh.rows("select word from shop.b") == [("unset",)]


@new_in_1_12
def test_a_variable_that_only_the_projects_dotenv_sets_is_refused(project, wh, monkeypatch):
    write_models(project, wh.url, {"a": "select '{{ env_var('WORD', 'unset') }}' as word"})
    project.write("shop/.env", "WORD=filed\nUNUSED=1")
    project.pipeline("all: {models: shop}")
    assert "its default for WORD, since `.env` is not read" in project.problems()[0]

    monkeypatch.setenv("WORD", "exported")
    project.complete()
    assert wh.rows("select word from shop.a") == [("exported",)]


def test_a_given_manifest_is_refused_once_whitespace_has_changed(project, wh):
    shop(project, wh.url)
    texts = {
        "models/spaced.sql": "select 'a b' as words",
        "macros/spaced.sql": "{% macro spaced() %}'a b'{% endmacro %}",
        "models/spaced.yml": "models: [{name: spaced, config: {meta: {day: 2026-03-01, words: a b}}}]",
    }
    for name, text in texts.items():
        project.write(f"shop/{name}", text)
    deploy(project, wh.url)
    assert "spaced" in project.plan().stages

    for name, text in texts.items():
        project.write(f"shop/{name}", text.replace("a b", "a  b"))
        assert f"the manifest is older than {name}" in project.problems()[0]
        project.write(f"shop/{name}", text)

    project.write("shop/models/spaced.yml", "models: [{name: spaced, config: {tags: [later]}}]")
    deploy(project, wh.url)  # This parse is partial.
    assert "spaced" in project.plan().stages


@new_in_1_12
def test_a_config_follows_the_vars_file_past_a_given_manifest(project, wh):
    write_models(project, wh.url, {"m": "{{ config(materialized=var('kind')) }} select 1 as n"})
    project.write("shop/vars.yml", "vars: {kind: view}")
    project.pipeline("all: {models: shop}")
    deploy(project, wh.url)
    project.write("shop/vars.yml", "vars: {kind: table}")

    project.complete()

    assert wh.tables()["m"][0] == "BASE TABLE"


@new_in_1_12
def test_a_latest_version_pointer_is_refused_and_a_view_takes_its_place(project, wh):
    def state(enabled):
        model = {
            "name": "m",
            "versions": [{"v": 1}],
            "config": {"latest_version_pointer": {"enabled": enabled}},
        }
        project.write("shop/models/m.yml", json.dumps({"models": [model]}))

    write_models(project, wh.url, {"m_v1": "select 1 as n"})
    project.pipeline("all: {models: shop}")
    state(True)
    assert "set `latest_version_pointer: {enabled: false}`" in project.problems()[0]

    state(False)
    view = "{{ config(materialized='view', alias='m') }} select * from {{ ref('m') }}"
    project.write("shop/models/latest.sql", view)
    project.complete()
    assert wh.rows("select n from shop.m") == [(1,)]


@new_in_1_12
def test_an_overload_is_part_of_its_functions_code(project, wh):
    def signature(kind):
        return {"arguments": [{"name": "x", "data_type": kind}], "returns": {"data_type": kind}}

    function = {
        "name": "twice",
        **signature("int"),
        "overloads": [{"defined_in": "texts", **signature("text")}],
    }
    write_models(project, wh.url, {})
    project.write("shop/functions/all.yml", json.dumps({"functions": [function]}))
    project.write("shop/functions/twice.sql", "select x * 2")
    project.write("shop/functions/texts.sql", "select x")
    project.pipeline("all: {models: shop}")
    before = project.plan().stages["twice"].model.checksum
    project.write("shop/functions/texts.sql", "select x || x")

    assert project.plan().stages["twice"].model.checksum != before
    project.complete()
    assert wh.rows("select shop.twice(2), shop.twice('a'::text)") == [(4, "aa")]
