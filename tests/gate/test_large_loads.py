"""A load that is taken in portions, and written once, must leave what a small one leaves."""

import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable

from patternops_core.providers.duckdb import backend
from patternops_core.runtime.lifecycle import Lifecycle
from patternops_core.toolkit.formats import text
from tests.support.project import Project

COLUMNS = """
  columns:
    id: {type: integer, min: 0}
    amount: "decimal(8,2)"
    at: time
    doc: json
    email: {type: text, mask: hash}
  checks:
    small: {expect: id % 50 <> 7, on_fail: warn}
"""


def orders(first, last, amount="{}.50"):
    def row(n):
        return f"{-n if n % 40 == 1 else n},{'n/a' if n % 60 == 2 else amount.format(n)},08:00,[{n}],u{n}@x.org,\n"

    return "id,amount,at,doc,email,empty\n" + "".join(map(row, range(first, last)))


@pytest.fixture
def in_portions(monkeypatch):
    def shrink():
        monkeypatch.setattr(text, "BLOCK_BYTES", 4096)
        monkeypatch.setattr(backend, "_PORTION_BYTES", 1)

    return shrink


def files(project):
    return DeltaTable(project.root / ".patternops/store/p/s").file_uris()


def left_by(project, options, amount):
    project.write("a.csv", orders(0, 300, amount))
    project.write(
        "b.jsonl", '{"id": 1000, "amount": 1, "at": "09:00", "doc": {"a": 1}, "email": "b@x.org"}\n'
    )
    project.pipeline(f"s:\n  acquire: {{object: '[ab].*', {options}}}{COLUMNS}")
    results = [project.complete(run_id="one")["s"]]
    project.write("a.csv", orders(100, 400, amount))
    results.append(project.complete(run_id="two")["s"])
    return (
        [(each.tally, each.checks, each.total_rows) for each in results],
        project.records("select *, _run_id, _source from p.s order by id"),
        project.records("select * from p.s__quarantine order by all"),
    )


@pytest.mark.parametrize(
    ("options", "amount"), [("", "{}.50"), ("where: id > 20", '"{},50"'), ("incremental: files", "{}")]
)
def test_it_gives_the_same_rows_counts_and_quarantine(tmp_path, in_portions, options, amount):
    small, large = Project(tmp_path / "small"), Project(tmp_path / "large")
    expected = left_by(small, options, amount)
    in_portions()
    assert left_by(large, options, amount) == expected
    assert len(files(large)) > len(files(small)) + 1
    assert large.files_holding(["u5@x.org"], ["a.csv"]) == []
    assert list((large.root / ".patternops/scratch").iterdir()) == []


def test_a_rejected_load_shows_none_of_its_files(project, in_portions):
    in_portions()
    project.write("a.csv", orders(0, 300))
    project.pipeline(f"s:\n  acquire: {{object: a.csv}}{COLUMNS}", header="policy: {quarantine: {limit: 3}}")
    assert "limit" in project.error()
    assert list(project.root.rglob("part-*")) == []


def test_rows_get_their_true_version_if_another_run_commits_first(project, in_portions, monkeypatch):
    in_portions()
    project.write("a.csv", orders(0, 300))
    project.pipeline(f"s:\n  acquire: {{object: a.csv}}\n  write: {{mode: append}}{COLUMNS}")
    persist = Lifecycle._persist

    def overtaken(lifecycle, *arguments):
        if lifecycle.run.id == "slow":
            project.complete(run_id="quick")
        persist(lifecycle, *arguments)

    monkeypatch.setattr(Lifecycle, "_persist", overtaken)
    written = project.complete(run_id="slow")["s"].rows_written
    stored = pq.read_table(files(project))
    versions = stored.group_by(["_run_id", "_version"]).aggregate([([], "count_all")]).to_pylist()
    assert sorted(tuple(each.values()) for each in versions) == [("quick", 1, written), ("slow", 2, written)]
