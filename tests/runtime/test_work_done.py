"""What keeps a run quick, asserted as structure. The times themselves are in `benchmarks`."""

import json
import sqlite3
import subprocess
import sys

import pytest
from deltalake import DeltaTable

from patternops_core.providers.delta import layout, table
from patternops_core.providers.delta.store import DeltaStore
from patternops_core.providers.duckdb import backend, engine
from patternops_core.toolkit.formats import text
from patternops_core.toolkit.formats.delimited import DelimitedFile

ORDERS = """
s:
  acquire: {object: in.csv}
  columns:
    id: {type: integer, unique: true}
    amount: {type: "decimal(8,2)", min: 0}
    day: date
    email: {type: text, mask: hash}
"""


@pytest.fixture
def calls(monkeypatch):
    def counted(owner, name):
        seen, original = [], getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, **k: seen.append(a) or original(*a, **k))
        return seen

    return counted


@pytest.mark.parametrize(
    ("row", "scans", "written"),
    [
        ("3,1.50,2024-01-03,c@x.org", 1, 3),
        ("3,n/a,never,c@x.org", 1, 2),
        ("1,-1,2024-01-03,c@x.org", 1, 1),
        ('3,"$1,200.50",2024-01-03,c@x.org', 4, 3),
        ("3,1.50,13/01/2024,c@x.org", 3, 3),
    ],
)
def test_a_source_is_scanned_once_unless_another_format_explains_a_cast_failure(
    project, calls, row, scans, written
):
    project.write(
        "in.csv", f"id,amount,day,email\n1,1.25,2024-01-01,a@x.org\n2,2,2024-01-02,b@x.org\n{row}\n"
    )
    project.pipeline(ORDERS, header="policy: {quarantine: {limit: 100%}}")
    reads = calls(DelimitedFile, "read")
    assert project.complete()["s"].rows_written == written
    assert len(reads) == scans


def test_a_run_imports_no_pandas_and_nothing_for_other_kinds_of_stage(project):
    project.write("in.csv", 'id,amount,day,email\n1,1.25,2024-01-01,"a@x.org"\n2,x,2024-01-02,b@x.org\n')
    project.pipeline(ORDERS + "t: {transform: select * from s}")
    script = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); from patternops_core.cli.main import main; main()"
    watched = {"duckdb", "pandas", "pyarrow.compute", "patternops_core.gate.publish.dataset"}
    for stage, wanted in {"s": {"duckdb", "pyarrow.compute"}, "t": {"duckdb"}}.items():
        command = [sys.executable, "-c", script, "run", project.root, "--stage", stage]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        assert watched & set(done.stdout.split()) == wanted


def test_an_attempt_connects_to_its_state_once_and_leaves_nothing_open(project, monkeypatch):
    opened, connect = [], sqlite3.connect
    monkeypatch.setattr(
        sqlite3.dbapi2, "connect", lambda *a, **k: opened.append(connect(*a, **k)) or opened[-1]
    )
    project.pipeline("a: {transform: select 1 as n}\nb: {transform: select * from a}")

    project.complete()

    assert len(opened) == 3  # The first creates the tables.
    for connection in opened:
        with pytest.raises(sqlite3.ProgrammingError, match="closed"):
            connection.execute("select 1")


def test_a_run_starts_the_engine_once_and_opens_each_table_once(project, calls):
    project.pipeline(
        "a: {transform: select 1 as n}\nb: {transform: select * from a}\nc: {transform: select * from a join b using (n)}"
    )
    project.complete()
    starts, loads = calls(engine.DuckDBEngine, "_connect"), calls(table, "load_table")
    project.complete()
    assert (len(starts), len(loads)) == (1, 3)


def test_blocks_that_are_parsed_ahead_keep_their_order_and_their_quoted_lines(project, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 64)
    notes = [f"line {n}" + ', "on"\n' * (n % 23) for n in range(200)]
    rows = "".join('{},"{}"\n'.format(n, note.replace('"', '""')) for n, note in enumerate(notes))
    project.write("in.csv", f"id,note\n{rows}")
    project.pipeline("s: {acquire: {object: in.csv}, columns: {id: integer, note: text}}")
    project.complete()
    assert project.rows("select id, note from p.s") == list(enumerate(notes))


def test_a_merge_rewrites_only_the_files_that_hold_its_keys(project, monkeypatch):
    monkeypatch.setattr(backend, "_GROUPS_PER_FILE", 1)
    stage = "s: {transform: 'select n, %s as v from (select unnest(range(%s)) as n)', write: {mode: merge, key: [n]}}"
    folder = project.root / ".patternops/store/p/s"
    project.pipeline(stage % (0, "300000"))
    project.complete()
    before = set(DeltaTable(folder).file_uris())
    assert project.rows("select count(*), count(distinct n) from p.s") == [(300000, 300000)]
    project.pipeline(stage % (1, "299998, 300002"))
    project.complete()
    assert (len(before), len(before - set(DeltaTable(folder).file_uris()))) == (3, 1)
    assert project.rows("select count(*), sum(v) from p.s") == [(300002, 4)]
    project.cli("maintain", "--keep", "0s")
    assert project.rows("select count(*), sum(v) from p.s") == [(300002, 4)]
    assert {str(each) for each in folder.glob("part-*")} == set(DeltaTable(folder).file_uris())


def test_a_manifest_does_not_repeat_old_quarantine_batches(project, monkeypatch):
    monkeypatch.setattr(layout, "_PAGE", 2)
    project.pipeline("s: {acquire: {object: '*.csv', incremental: files}, columns: {id: integer}}")
    for number in range(5):
        project.write(f"{number}.csv", f"id\n{number}\nbad{number}\n")
        project.complete()
    manifests = (project.root / ".patternops/store/p/s/_patternops/manifests").iterdir()
    assert [
        len(json.loads(each.read_text())["state"]["quarantine"])
        for each in sorted(manifests, key=lambda it: int(it.stem))
    ] == [1, 0, 1, 0, 1]
    assert project.column("select id from p.s__quarantine order by id") == [f"bad{n}" for n in range(5)]


def test_a_query_does_not_list_the_store(project, calls):
    project.pipeline("s: {transform: select 1 as id}")
    project.complete()
    listings = calls(DeltaStore, "datasets")

    assert project.column("select id from p.s") == [1]
    assert listings == []
