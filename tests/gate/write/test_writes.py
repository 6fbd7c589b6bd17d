import json

import pytest
from deltalake import DeltaTable

from patternops_core.contracts.errors import TerminalError

APPEND = "s: {acquire: {object: a.csv}, checks: {positive: id > 0}, write: {mode: append}%s}"


def test_replace_keeps_every_runs_quarantine_but_a_rerun_supersedes_its_own(project):
    project.pipeline("s: {acquire: {object: a.csv}, checks: {positive: id > 0}}")
    for run_id, rows in [("one", "1\n-1"), ("two", "2\n-2"), ("two", "3\n-3")]:
        project.write("a.csv", f"id\n{rows}\n")
        project.complete(run_id=run_id)

    assert project.column("from p.s") == [3]
    assert project.rows("select id, _run_id from p.s__quarantine") == [("-1", "one"), ("-3", "two")]


def test_a_run_id_appends_once_however_long_ago_and_even_without_the_state_database(project):
    project.write("a.csv", "id\n1\n2\n-1\n")
    project.pipeline(APPEND % "")
    for run_id in ("one", "two", "three"):
        project.complete(run_id=run_id)
    (project.root / ".patternops/state.db").unlink()
    project.pipeline(APPEND % ", other_columns: fail, columns: {id: integer}")

    result = project.complete(run_id="one")["s"]

    assert (result.already_committed, result.rows_written, result.total_rows) == (True, 2, 2)
    assert "definition has changed" in result.warnings[0]
    assert project.rows("select (select count(*) from p.s), (select count(*) from p.s__quarantine)") == [
        (6, 3)
    ]


def test_append_adds_new_columns_in_the_same_commit(project):
    project.pipeline(APPEND % "")
    for content in ("id,old\n1,a\n", "seen,id\n2024-01-01 08:00,2\n", "id\n3\n", "id\n"):
        project.write("a.csv", content)
        project.complete()

    assert project.rows("select id, old, year(seen) from p.s order by id") == [
        (1, "a", None),
        (2, None, 2024),
        (3, None, None),
    ]
    table = DeltaTable(project.root / ".patternops/store/p/s").to_pyarrow_table(engine="datafusion")
    assert (table.num_rows, table["seen"].null_count) == (3, 2)


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ("{id: float, a: text, h: {type: text, mask: hash}}", "`id` is now float, but is stored as integer"),
        ("{a: {type: text, mask: redact}, h: {type: text, mask: hash}}", "stored rows have no mask"),
        ("{a: {type: text, mask: drop}, h: {type: text, mask: hash}}", "stored rows hold it as `a`"),
        ("{a: text}", "`h` now has no mask"),
        (None, "another mask key"),
    ],
)
def test_append_refuses_rows_that_do_not_fit_the_stored_ones(project, monkeypatch, columns, expected):
    project.write("a.csv", "id,a,h\n1,x,y\n")
    project.pipeline(APPEND % ", columns: {h: {type: text, mask: hash}}")
    project.complete()
    if columns:
        project.pipeline(APPEND % f", columns: {columns}")
    else:
        monkeypatch.setenv("PATTERNOPS_MASK_KEY", "a-second-key")

    assert expected in project.error()
    assert project.column("select count(*) from p.s") == [1]


@pytest.mark.parametrize("empty", ["id\n", ""])
def test_an_empty_acquired_batch_wipes_only_where_that_is_allowed(project, empty):
    project.pipeline("""
        s: {acquire: {object: a.csv}}
        free: {acquire: {object: a.csv}, write: {allow_empty: true}}
        derived: {transform: select sum(id) as total from free}
    """)
    project.write("a.csv", "id\n1\n")
    project.complete()
    project.write("a.csv", empty)

    assert "allow_empty" in project.error()
    assert project.rows(
        "select (select count(*) from p.s), (select count(*) from p.free), total from p.derived"
    ) == [(1, 0, None)]


def test_a_stage_that_accumulates_reads_what_its_own_run_committed_else_the_latest(project):
    project.pipeline(
        "s: {transform: select $n as n}\nt: {transform: select * from s, write: append}",
        header="parameters: {n: integer}",
    )
    project.pipeline("t: {transform: select * from p.s}", name="other")
    project.complete(run_id="one", stages=["s"], n="1")
    project.complete(run_id="two", stages=["s"], n="2")

    assert project.complete(run_id="one", stages=["t"], n="1")["t"].inputs == {"p.s": 1}
    assert project.column("from p.t") == [1]
    project.complete(run_id="three", stages=["t"], n="3")
    project.complete("other", run_id="one")
    assert project.column("from p.t union all from other.t order by n") == [1, 2, 2]


def test_a_manifest_of_a_newer_format_is_refused(project):
    project.pipeline("s: {transform: select 1 as n}")
    project.complete()
    (manifest,) = project.root.rglob("manifests/*.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 99}))

    assert "upgrade" in project.error()
    with pytest.raises(TerminalError, match="upgrade"):
        project.rows("from p.s")
