"""With the cache, every plan and every refusal is the one that the compiler would give."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import BaseModel

from patternops_core.compiler.cache import folder, installation, plans
from patternops_core.compiler.cache.folder import CacheFolder, digest
from patternops_core.compiler.names import NameIndex
from patternops_core.compiler.project import Projects, compile_path, files_at
from patternops_core.providers.gx.suite import GxSuite
from patternops_core.registry import providers
from tests.support import scenarios
from tests.support.project import REPOSITORY

PASSWORD = "hunter2-7c1e"
PROFILE = f"""
stages: {{own: "own:run"}}
default: dev
profiles:
  dev:
    state: {{url: "postgresql://me:{PASSWORD}@127.0.0.1/state"}}
    connections: {{db: {{type: postgres, url: "postgresql://me:{PASSWORD}@127.0.0.1/db"}}}}
    projects: {{}}
    suites: {{orders: {{type: gx, file: suite.json}}}}
    with: {{own: {{token: {PASSWORD}}}}}
  other: {{}}
"""


def suite(column):
    return json.dumps(
        {"expectations": [{"type": "expect_column_values_to_not_be_null", "kwargs": {"column": column}}]}
    )


@pytest.fixture
def cache(tmp_path):
    return CacheFolder(tmp_path / "cache")


@pytest.fixture
def entries(tmp_path):
    return lambda: [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


@pytest.fixture
def chain(project, cache, compiled, monkeypatch):
    """`last` reads `middle`, which reads `first`. All three are cached."""
    monkeypatch.setattr(providers, "_registered", {})
    project.write("patternops.yaml", PROFILE)
    project.write("suite.json", suite("a"))
    project.write("middle.sql", "select * from first.s")
    project.pipeline(
        "s: {acquire: {from: db, object: t, copy: false}, columns: {a: text, b: text}, other_columns: drop}",
        name="first",
    )
    project.pipeline("s: {transform: {sql_file: middle.sql}, checks: {q: {suite: orders}}}", name="middle")
    project.pipeline(
        "s: {transform: select a from middle.s}\nt: {use: own, with: {x: [1, {y: null}]}}", name="last"
    )
    assert len(load(project.root, cache).plans) == 3
    compiled.clear()
    return project


def load(root, cache):
    return Projects(None, cache).compile_all(files_at(root))


def exactly(value):
    """Also what `==` overlooks: the classes, the order of keys, and which keys were stated."""
    if isinstance(value, BaseModel):
        return type(value), value.model_fields_set, exactly(vars(value))
    if isinstance(value, dict):
        return [(key, exactly(each)) for key, each in value.items()]
    return type(value), [exactly(each) for each in value] if isinstance(value, list | tuple) else value


def recompiled(root, cache, compiled):
    """Insists on the compiler's own outcome, and gives the pipelines that the cache did not have."""
    compiled.clear()
    cached, missed = load(root, cache), sorted(compiled)
    fresh = compile_path(root)
    assert exactly(cached.plans) == exactly(fresh.plans)
    assert str(cached.error) == str(fresh.error)
    return missed


def test_unchanged_pipelines_come_back_exactly_without_the_compiler(chain, cache, compiled, tmp_path):
    others = [scenarios.scenario_project(tmp_path / "scenarios").root, REPOSITORY / "example_dags"]
    for root in others:
        assert recompiled(root, cache, compiled) != []

    for root in [chain.root, *others]:
        assert recompiled(root, cache, compiled) == []


def test_nothing_of_the_profile_is_stored(chain, entries, cache):
    stored = "".join(path.read_text() for path in entries())

    assert "select a from middle.s" in stored
    assert PASSWORD not in stored
    assert load(chain.root, cache).plans[1].stages["t"].profile_options == {"token": PASSWORD}


ALL = ["first", "last", "middle"]


@pytest.mark.parametrize(
    ("file", "old", "new", "missed"),
    [
        ("last.yaml", "select a", "select b", ["last"]),
        ("middle.sql", "*", "b", ["last", "middle"]),
        ("first.yaml", "a: text", "a: {type: text, class: pii}", ALL),
        ("first.yaml", "a: text", "a: nonsense", ALL),
        ("first.yaml", "pipeline: first", "pipeline: other", ["last", "middle", "other"]),
        ("first.yaml", "stages:", "stages:\n  ring: {transform: from last.s}", ALL),
        ("suite.json", '"a"', '"b"', ALL),
        ("patternops.yaml", "own:run", "own:walk", ALL),
        ("patternops.yaml", "default: dev", "default: other", ALL),
    ],
)
def test_a_change_reaches_all_that_depends_on_it_whatever_the_files_time(
    chain, cache, compiled, file, old, new, missed
):
    path = chain.root / file
    before, text = path.stat(), path.read_text()
    path.write_text(text.replace(old, new))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    assert recompiled(chain.root, cache, compiled) == missed
    recompiled(chain.root, cache, compiled)
    path.write_text(text)
    recompiled(chain.root, cache, compiled)


def test_a_new_duplicate_or_a_lost_file_is_refused_as_ever(chain, cache, compiled):
    shutil.copy(chain.root / "last.yaml", chain.root / "copy.yaml")
    assert recompiled(chain.root, cache, compiled) == ["last", "last"]
    (chain.root / "middle.sql").unlink()
    assert "middle" in recompiled(chain.root, cache, compiled)


@pytest.mark.parametrize("variable", ["PATTERNOPS_HOME", "PATTERNOPS_MASK_KEY"])
def test_the_variables_that_the_compiler_reads_are_in_the_key(chain, cache, compiled, monkeypatch, variable):
    monkeypatch.setenv(variable, "" if variable in os.environ else "/elsewhere")

    assert recompiled(chain.root, cache, compiled) == ALL


def test_other_code_or_other_packages_make_another_key(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    entry = providers.advertised("patternops.providers")["engine.duckdb"]
    outside = type(entry)("engine.theirs", "theirs.provider:PROVIDER", entry.group)
    monkeypatch.setattr(providers, "advertised", lambda group: {outside.name: outside})
    (tmp_path / "theirs").mkdir()
    seen = set()

    for file, text in [("theirs/review.py", "1"), ("theirs/review.py", "2"), ("new-1.0.dist-info", "")]:
        (tmp_path / file).write_text(text)
        seen.add(installation._on_disk())

    assert len(seen) == 3


def test_a_process_that_outlives_an_upgrade_stores_nothing(chain, cache, compiled, entries, monkeypatch):
    monkeypatch.setattr(installation, "as_loaded", lambda: "an earlier release")
    before = entries()

    assert recompiled(chain.root, cache, compiled) == ALL
    assert entries() == before


def test_what_cannot_be_keyed_is_not_cached(chain, cache, compiled, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(GxSuite, "files", property(lambda self: None, lambda self, files: None), raising=False)
        assert [recompiled(chain.root, cache, compiled) for _ in range(2)] == [ALL, ALL]
    providers.register(providers.described("engine", "duckdb"))
    assert recompiled(chain.root, cache, compiled) == ALL


@pytest.mark.parametrize(
    "damage",
    [
        lambda raw, other: b"",
        lambda raw, other: raw[: len(raw) // 2],
        lambda raw, other: raw.replace(b'"text"', b'"date"').replace(b"select", b"SELECT"),
        lambda raw, other: b"\xff\x00" + raw,
        lambda raw, other: other,
    ],
)
def test_a_damaged_entry_is_a_miss_and_is_fixed(chain, cache, compiled, entries, damage):
    contents = {path: path.read_bytes() for path in entries()}
    for path, raw in contents.items():
        path.write_bytes(damage(raw, next(each for each in contents.values() if each != raw)))

    assert recompiled(chain.root, cache, compiled) == ALL
    assert recompiled(chain.root, cache, compiled) == []


def test_an_entry_can_make_nothing_but_a_plans_own_models():
    for kind in ("os.system", "Environment", "Path"):
        with pytest.raises(KeyError):
            plans.decode(json.dumps({"\0": kind, "of": "x"}), [])


def test_a_folder_that_others_can_use_or_own_is_left_alone(chain, cache, compiled, entries, monkeypatch):
    before = {path: path.stat().st_mtime_ns for path in entries()}
    private = entries()[0].parents[1]
    assert private.stat().st_mode & 0o777 == 0o700

    private.chmod(0o770)
    assert recompiled(chain.root, cache, compiled) == ALL
    private.chmod(0o700)
    monkeypatch.setattr(os, "geteuid", lambda: private.stat().st_uid + 1)
    assert recompiled(chain.root, cache, compiled) == ALL

    assert {path: path.stat().st_mtime_ns for path in entries()} == before


def test_a_cache_that_cannot_be_written_is_still_read(chain, cache, compiled, monkeypatch):
    def read_only(*arguments):
        raise OSError(30, "Read-only file system")

    chain.pipeline("s: {transform: select 1 as n}", name="new")
    nowhere = CacheFolder(chain.root / "new.yaml" / "cache")
    assert recompiled(chain.root, nowhere, compiled) == [*ALL, "new"]

    monkeypatch.setattr("pathlib.Path.write_bytes", read_only)
    assert [recompiled(chain.root, cache, compiled) for _ in range(2)] == [["new"], ["new"]]


def test_readers_see_only_whole_entries_while_writers_race(cache):
    key, texts = digest("key"), [letter * 100_000 for letter in "abcd"]
    cache.write(key, texts[0])

    def write_then_read(text):
        cache.write(key, text)
        return cache.read(key)

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(write_then_read, texts * 20)) <= set(texts)


def test_the_size_is_bounded_and_the_oldest_go_first(cache, entries, monkeypatch):
    monkeypatch.setattr(folder, "MAX_SHARD_BYTES", 1000)
    for n in range(10):
        cache.write(f"aa{n}", "x" * 200)
        os.utime(next(path for path in entries() if path.name == f"aa{n}"), (n, n))
    cache.write("aa-huge", "x" * 1000)

    assert sorted(path.name for path in entries()) == ["aa7", "aa8", "aa9"]


def test_the_folder_is_chosen_by_the_environment(monkeypatch, tmp_path, entries):
    monkeypatch.setenv("PATTERNOPS_CACHE", "off")
    assert CacheFolder.configured() is None
    monkeypatch.delenv("PATTERNOPS_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    CacheFolder.configured().write("key", "text")

    assert entries()[0].parents[2] == tmp_path / "cache" / "patternops"


def test_the_index_of_names_reads_only_files_that_have_changed(project, cache, opened):
    for name in "abc":
        project.pipeline("s: {transform: select 1}", name=name)
    assert set(NameIndex(project.root, cache).files) == opened == {"a", "b", "c"}
    opened.clear()
    project.write("b.yaml", "pipeline: renamed\n")
    (project.root / "c.yaml").unlink()

    index = NameIndex(project.root, cache)

    assert (index.find("b"), index.find("renamed")) == ([], [project.root / "b.yaml"])
    assert (set(index.files), opened) == ({"a", "renamed"}, {"b"})
