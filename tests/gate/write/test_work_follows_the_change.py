"""A small batch reads and writes little of a large dataset."""

import re
from datetime import timedelta

import duckdb
import pyarrow.parquet as pq
import pytest

from patternops_core.gate.incremental import row_digests
from patternops_core.providers.delta import store
from patternops_core.providers.duckdb.backend import DuckDBBackend
from patternops_core.providers.duckdb.engine import DuckDBEngine
from patternops_core.services.data.maintenance import maintain
from patternops_core.services.project.definitions import open_project


@pytest.fixture
def staged_rows(monkeypatch):
    """The size of each table that is staged."""
    sizes, stage = [], DuckDBBackend.stage

    def counted(backend, query):
        relation = stage(backend, query)
        sizes.append(backend._connection.execute(f"select count(*) from {relation.name}").fetchone()[0])
        return relation

    monkeypatch.setattr(DuckDBBackend, "stage", counted)
    return sizes


def ids(project, name, numbers, value="a"):
    project.write(name, "id,v\n" + "".join(f"{n},{value}\n" for n in numbers))


def new_rows(project, action):
    """The number of rows in each Parquet file that an action writes."""
    before = set(project.root.rglob("*.parquet"))
    action()
    return [pq.read_metadata(each).num_rows for each in set(project.root.rglob("*.parquet")) - before]


def test_a_first_merge_stages_its_rows_at_most_once(project, staged_rows):
    ids(project, "in.csv", range(1000))
    project.pipeline("s: {acquire: {object: in.csv}, write: {mode: merge, key: id}}")
    assert project.complete()["s"].rows_written == 1000
    assert sum(staged_rows) <= 1000


def test_a_history_stages_only_the_keys_of_an_increment(project, staged_rows):
    ids(project, "a.csv", range(1000))
    project.pipeline("s: {acquire: {object: '*.csv', incremental: files}, write: {mode: history, key: id}}")
    project.complete()
    ids(project, "b.csv", [5, 2000], "b")
    staged_rows.clear()

    project.complete()

    assert max(staged_rows) == 2
    assert project.rows("select count(*), count(valid_to) from p.s") == [(1002, 1)]


def test_maintenance_keeps_files_small_enough_to_rewrite(project, monkeypatch):
    monkeypatch.setattr(store, "ROWS_IN_A_FILE", 100)
    project.pipeline("s: {acquire: {object: '*.csv', incremental: files}, write: {mode: merge, key: id}}")
    for start in range(0, 240, 40):
        ids(project, f"{start}.csv", range(start, start + 40))
        project.complete()

    workspace = open_project(project.root, None)
    assert new_rows(project, lambda: list(maintain(workspace, timedelta(days=1)))) == [80, 80, 80]

    ids(project, "late.csv", [3], "b")
    assert max(new_rows(project, project.complete)) == 80
    assert project.rows("select count(*), count(distinct v) from p.s") == [(240, 2)]


@pytest.mark.parametrize("write", ["append", "{mode: merge, key: id}"])
def test_a_long_lookback_writes_only_the_digests_that_change(project, monkeypatch, write):
    monkeypatch.setattr(row_digests, "_FEW_DIGESTS", 10)
    project.pipeline(f"""
        s:
          acquire: {{object: in.csv, incremental: {{cursor: seen, lookback: 30d}}}}
          columns: {{id: integer, seen: timestamp}}
          write: {write}
    """)

    def run(numbers):
        lines = (f"{n},2024-01-01T{n // 60:02}:{n % 60:02}:00Z\n" for n in numbers)
        project.write("in.csv", "id,seen\n" + "".join(lines))
        return new_rows(project, project.complete)

    run(range(0, 1000, 2))
    assert max(run([*range(0, 1000, 2), 1])) == 1
    assert max(run([*range(0, 1000, 2), 1, 3])) == 2
    assert max(run(range(1000))) == 1000
    assert sum(run(range(1000))) == 0
    assert project.rows("select count(*), count(distinct id) from p.s") == [(1000, 1000)]


def test_spill_is_encrypted_once_the_process_has_handled_protected_values(project, monkeypatch):
    monkeypatch.setattr(DuckDBEngine, "_has_seen_protected_values", False)
    seen, start = [], DuckDBEngine._start

    def watched(*arguments):
        connection = start(*arguments)
        seen.append(connection.execute("select current_setting('temp_file_encryption')").fetchone()[0])
        return connection

    monkeypatch.setattr(DuckDBEngine, "_start", watched)
    ids(project, "in.csv", [1])
    project.pipeline("s: {acquire: {object: in.csv}}")
    project.pipeline("s: {acquire: {object: in.csv}, columns: {v: {type: text, mask: hash}}}", name="q")
    for name in "pqp":
        project.complete(name)
    assert seen == [False, True, True]


def test_default_memory_follows_the_machine(project, monkeypatch):
    connect = duckdb.connect
    monkeypatch.setattr(
        duckdb, "connect", lambda config: connect(config=config | {"memory_limit": "32000MB"})
    )
    project.pipeline("s: {transform: select 1 as n}")
    engine = open_project(project.root, None).create("engine", project.plan().environment.engine)
    assert int(re.search(r"(\d+)MB", engine.check())[1]) == pytest.approx(40_000 / 4, rel=0.01)
