"""A stage whose result cannot have changed commits without running, and no other stage does."""

import os

import pytest

from patternops_core.runtime.handlers.acquire import AcquireRows
from tests.support.project import Project

CHAIN = """
s: {acquire: {object: "in*.csv"}, columns: {id: integer, amount: {type: integer, min: 0}}}
t: {transform: select sum(amount) as total from s}
"""
ROWS = "id,amount\n1,10\n2,20\n3,-1\n"


@pytest.fixture
def loaded(project):
    project.write("in.csv", ROWS)
    project.pipeline(CHAIN)
    project.complete(run_id="first")
    return project


def reused(project, **arguments):
    return {name for name, each in project.complete(**arguments).items() if each.reused}


def parquet_files(project):
    return sorted(project.root.glob(".patternops/store/**/*.parquet"))


def test_an_unchanged_run_commits_and_writes_no_rows(loaded):
    before = parquet_files(loaded)
    loaded.write("in.csv", ROWS)  # Downloaded again.

    stages = loaded.complete(run_id="second")

    assert [(each.reused, each.version) for each in stages.values()] == [(True, 2), (True, 2)]
    assert stages["s"].tally == "reused: 3 read, 2 written, 1 quarantined"
    assert parquet_files(loaded) == before
    assert loaded.rows("select total, _run_id from p.t") == [(30, "first")]
    assert loaded.json("quarantine", "list", "p.yaml", "--run-id", "second")["quarantines"][0]["rows"] == 1
    assert reused(loaded) == {"s", "t"}
    assert loaded.cli("run", "p.yaml").stdout.count("reused") == 2


def test_force_recomputes(loaded):
    stages = loaded.json("run", "p.yaml", "--force", "--run-id", "forced")["stages"]
    assert [each["reused"] for each in stages.values()] == [False, False]
    assert loaded.column("select _run_id from p.t") == ["forced"]


def test_reused_rows_outlive_maintenance(loaded):
    assert reused(loaded) == {"s", "t"}
    loaded.cli("maintain", "--keep", "0s")
    assert loaded.column("select total from p.t") == [30]


def test_a_file_that_keeps_its_size_and_time_is_read_again(loaded):
    before = (loaded.root / "in.csv").stat()
    os.utime(loaded.write("in.csv", ROWS.replace("10", "11")), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert reused(loaded) == set()
    assert loaded.column("select total from p.t") == [31]


def test_a_file_that_changes_while_it_is_read_and_then_back_is_read_again(project, monkeypatch):
    project.write("in.csv", ROWS)
    project.pipeline(CHAIN)
    produce = AcquireRows.produce
    with monkeypatch.context() as patch:
        patch.setattr(
            AcquireRows, "produce", lambda *a: project.write("in.csv", ROWS + "4,100\n") and produce(*a)
        )
        project.complete()
    project.write("in.csv", ROWS)
    project.complete()
    assert project.column("select total from p.t") == [30]


@pytest.mark.parametrize(
    ("change", "still_reused"),
    [
        (lambda project: project.write("in2.csv", "id,amount\n4,5\n"), set()),
        (lambda project: (project.root / "in.csv").rename(project.root / "in1.csv"), set()),
        (lambda project: project.pipeline(CHAIN.replace("sum(", "max(")), {"s"}),
        (lambda project: project.pipeline(CHAIN.replace("min: 0", "min: -5")), set()),
        (lambda project: project.pipeline(CHAIN, header="schedule: {timezone: Asia/Tokyo}"), set()),
        (lambda project: project.cli("erase", "--column", "id", "--value", "1", "--yes"), set()),
        (lambda project: next(project.root.glob(".patternops/store/p/t/part-*")).unlink(), {"s"}),
    ],
)
def test_whatever_could_change_the_rows_ends_reuse(loaded, change, still_reused):
    change(loaded)
    assert reused(loaded) == still_reused


def test_a_lower_quarantine_limit_is_applied(loaded):
    loaded.pipeline(CHAIN, header="policy: {quarantine: {limit: 1%}}")
    assert "over the limit" in loaded.error()


def test_another_mask_key_hashes_again(project, monkeypatch):
    project.write("in.csv", "email\na@x.org\n")
    project.pipeline("s: {acquire: {object: in.csv}, columns: {email: {type: text, mask: hash}}}")
    project.complete()
    assert reused(project) == {"s"}
    monkeypatch.setenv("PATTERNOPS_MASK_KEY", "another-key-for-tests-only")
    assert reused(project) == set()


@pytest.mark.parametrize(
    "stage",
    [
        "{transform: 'select current_date as day'}",
        "{transform: \"select age(date '2020-01-01') is null as never\"}",
        "{transform: \"select date '2020-01-01' as day\", checks: {past: day < now()}}",
        "{transform: \"select date '2999-01-01' as day\", checks: {new: {freshness: {column: day, within: 1d}}}}",
        "{transform: select 1 as n, write: append}",
        "{use: own}",
    ],
)
def test_a_result_that_can_differ_is_never_reused(project, stage):
    project.code("def own(context):\n    return [{'n': 1}]")
    project.pipeline(f"s: {stage}")
    project.complete()
    assert reused(project) == set()


def test_parameters_count_and_the_window_does_where_it_is_read(project):
    project.pipeline(
        "s: {transform: select $n as n}\nw: {transform: select $window_start as day}",
        header="parameters: {n: {type: integer, default: 1}}",
    )
    project.complete(window="2024-01-01")
    assert reused(project, window="2024-01-01") == {"s", "w"}
    assert reused(project, window="2024-01-02") == {"s"}
    assert reused(project, window="2024-01-02", n="2") == set()


def test_an_increment_with_nothing_new_lets_its_readers_be_reused(project):
    project.write("in.csv", ROWS)
    project.pipeline(CHAIN.replace('.csv"', '.csv", incremental: files'))
    project.complete()
    assert reused(project) == {"t"}
    project.write("in2.csv", "id,amount\n4,5\n")
    assert reused(project) == set()
    assert project.column("select total from p.t") == [35]


@pytest.mark.parametrize("write", ["replace", "{mode: merge, key: id}", "{mode: history, key: id}"])
def test_readers_end_with_the_rows_that_recomputing_gives(tmp_path, write):
    found, log = [], "append" if write == "replace" else "replace"
    for force in (False, True):
        project = Project(tmp_path / str(force))
        project.pipeline(f"""
            s: {{acquire: {{object: in.csv}}, write: {write}}}
            log: {{transform: select id from s, write: {log}}}
            changes: {{transform: {{sql: select id from s, incremental: {{changes: s}}}}}}
        """)
        tallies = []
        for rows in ("1\n2", "1\n2", "2\n3", "2\n3"):
            project.write("in.csv", f"id\n{rows}\n")
            tallies.append(project.complete(force=force)["s"].counts)
        found.append(
            [
                tallies,
                *(project.column(f"select id from p.{name} order by 1") for name in ("s", "log", "changes")),
            ]
        )
    assert found[0] == found[1]
