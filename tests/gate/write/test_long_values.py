"""Memory follows the bytes of a batch, and not the width of its cells."""

import sqlite3
from collections import Counter
from contextlib import closing
from datetime import date

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sqlglot import exp

from patternops_core.providers.duckdb import backend
from patternops_core.providers.duckdb.backend import DuckDBBackend
from patternops_core.toolkit.engine.batches import BATCH_BYTES, sized_batches

LONG = "x" * 5000
TO_SQLITE = "profiles: {dev: {connections: {db: {type: sql, url: 'sqlite:///out.db'}}}}"
PUBLISH = "out: {publish: {dataset: s, to: db, object: t, write: {mode: merge, key: id, order_by: at}}}"


def write_rows(project, rows, type_=None, name="in"):
    ids, times, values = zip(*rows, strict=True)
    table = pa.table({"id": ids, "at": times, "v": pa.array(values, type_ or pa.string())})
    pq.write_table(table, project.root / f"{name}.parquet")


@pytest.fixture
def longest_sorted(monkeypatch):
    """The length of the longest `v` that each sort, or window with partitions, is given."""
    lengths, stage = [], DuckDBBackend.stage

    def measured(session, query):
        for each in query.find_all(exp.Select):
            windows = (item.find(exp.Window) for item in each.expressions)
            sorts = each.args.get("order") or any(w and w.args.get("partition_by") for w in windows)
            given = exp.select("*").from_(each.args["from_"].this.copy()) if sorts else None
            if given and "v" in dict(session.describe(given)):
                longest = exp.select("max(length(cast(v as text)))").from_(given.subquery("sorted"))
                lengths.append(session.fetch(longest)[0] or 0)
        return stage(session, query)

    monkeypatch.setattr(DuckDBBackend, "stage", measured)
    return lengths


@pytest.mark.parametrize("type_", [pa.string(), pa.binary()], ids=str)
def test_a_merge_compares_long_values_without_sorting_them(project, longest_sorted, type_):
    project.pipeline("s: {acquire: {object: in.parquet}, write: {mode: merge, key: id, order_by: at}}")
    before = [LONG, LONG + "a", LONG, LONG, "short", None, LONG]
    after = [LONG, LONG + "b", None, "short", LONG, LONG, LONG, LONG + "new"]
    write_rows(project, [(n, 1, value) for n, value in enumerate(before)], type_)
    project.complete()
    write_rows(project, [*((n, 1, value) for n, value in enumerate(after)), (1, 0, LONG + "old")], type_)

    project.complete()

    assert project.column("select v from p.s order by id") == pa.array(after, type_).to_pylist()
    newest = max(project.root.rglob("part-*.parquet"))
    versions = pq.read_table(newest).sort_by("id")["_version"].to_pylist()
    assert versions == [1, 2, 2, 2, 2, 2, 1, 2]
    assert 0 < max(longest_sorted) < 100


def test_a_batch_with_no_long_value_replaces_a_stored_one_by_null(project):
    project.pipeline("s: {acquire: {object: in.parquet}, write: {mode: merge, key: id}}")
    for value in (LONG, None):
        write_rows(project, [(1, 1, value)])
        project.complete()
    assert project.rows("select id, v from p.s") == [(1, None)]


def test_a_repeated_row_with_a_long_value_is_merged_once(project):
    project.pipeline("s: {acquire: {object: in.parquet}, write: {mode: merge, key: id}}")
    write_rows(project, [(1, 1, LONG), (1, 1, LONG), (None, 1, LONG + "a")])
    project.complete()
    assert project.rows("select id, v from p.s order by id") == [(1, LONG), (None, LONG + "a")]


def test_publishing_by_merge_sorts_no_long_value_and_still_finds_ties(project, longest_sorted):
    project.write("patternops.yaml", TO_SQLITE)
    project.pipeline(f"s: {{acquire: {{object: in.parquet}}}}\n{PUBLISH}")
    write_rows(project, [(1, 1, LONG + "a"), (1, 2, LONG + "b"), (1, 2, LONG + "b"), (2, 1, "short")])
    project.complete()
    with closing(sqlite3.connect(project.root / "out.db")) as database:
        assert database.execute("select id, v from t order by id").fetchall() == [
            (1, LONG + "b"),
            (2, "short"),
        ]
    assert 0 < max(longest_sorted) < 100

    write_rows(project, [(1, 3, LONG + "a"), (1, 3, LONG + "b"), (2, 1, "short")])
    assert "1 keys have differing rows" in project.error("out")


def test_stored_and_published_row_groups_are_sized_by_bytes(project, monkeypatch):
    monkeypatch.setattr(backend, "_GROUP_BYTES", 4 << 20)
    project.pipeline(
        """
        s: {transform: "select id, repeat('x', 10000) || id as v from unnest(range(4000)) t(id)"}
        out: {publish: {dataset: s, object: out.parquet}}
        """
    )
    project.complete()

    (stored,) = project.root.rglob("part-*.parquet")
    for file, most in ((stored, 8 << 20), (project.root / "out.parquet", BATCH_BYTES)):
        opened = pq.ParquetFile(file)
        assert opened.metadata.num_rows == 4000
        assert max(opened.read_row_group(n).nbytes for n in range(opened.num_row_groups)) <= most * 1.01


def test_batches_are_joined_and_split_to_their_limits():
    values = [*["a"] * 250, *["b" * 300] * 10, "c" * 5000, "d"]
    whole = pa.record_batch({"v": values})

    sized = list(sized_batches((whole.slice(at, 30) for at in range(0, len(values), 30)), 100, 1000))

    assert pa.concat_batches(sized) == whole
    assert len(sized[0]) == 90
    assert all(len(each) <= 100 and (each.nbytes <= 1000 or len(each) == 1) for each in sized)


@pytest.mark.parametrize("order", ["", ", order_by: at"], ids=["undated", "dated"])
def test_a_history_compares_long_values_without_sorting_them(project, longest_sorted, order):
    project.pipeline(f"s: {{acquire: {{object: in.parquet}}, write: {{mode: history, key: id{order}}}}}")
    before = {1: LONG, 2: LONG + "a", 3: LONG, 4: "short", 5: LONG + "gone", None: LONG + "keyless"}
    after = {1: LONG, 2: LONG + "b", 3: None, 4: LONG, 6: LONG + "new", None: LONG}
    for day, values in enumerate((before, after), 1):
        at = date(2020, 1, day if order else 1)
        write_rows(project, [(key, at, value) for key, value in [*values.items(), (1, LONG)]])
        project.complete()

    open_, closed = (project.rows(f"select id, v from p.s where valid_to is {it} null") for it in ("", "not"))
    assert Counter(open_) == Counter(after.items())
    assert Counter(closed) == Counter(before.items() - {(1, LONG)})
    assert 0 < max(longest_sorted) < 100


def test_ties_are_found_without_sorting_long_values(project, longest_sorted):
    project.pipeline("s: {acquire: {object: in.parquet}, write: {mode: merge, key: id}}")
    write_rows(project, [(1, 1, LONG + "a"), (1, 1, LONG + "b"), (2, 1, LONG), (2, 1, LONG), (3, 1, "short")])

    project.complete()

    assert project.rows("select id, v from p.s order by id") == [(2, LONG), (3, "short")]
    assert 0 < max(longest_sorted) < 100


def test_a_cursor_counts_the_copies_of_a_row_without_sorting_long_values(project, longest_sorted):
    project.pipeline("s: {acquire: {object: in.parquet, incremental: {cursor: at}}, write: {mode: append}}")
    first = [(1, 1, LONG), (2, 1, "short")]
    for rows in (first, [*first, (1, 1, LONG), (1, 1, LONG + "a"), (3, 2, "short")]):
        write_rows(project, rows)
        project.complete()

    assert Counter(project.rows('select id, "at", v from p.s')) == Counter(rows)
    assert 0 < max(longest_sorted) < 100


def test_a_superseded_row_comes_back_without_sorting_long_values(project, longest_sorted):
    project.pipeline(
        "s: {acquire: {object: '?.parquet', incremental: files}, write: {mode: merge, key: id, order_by: at}}"
    )
    write_rows(project, [(1, 1, LONG + "a"), (1, 2, LONG + "b"), (2, 1, "short")], name="a")
    for rows in ([(1, 3, "newest")], [(3, 1, "corrected")]):
        write_rows(project, rows, name="b")
        project.complete()

    assert project.column("select v from p.s order by id") == [LONG + "b", "short", "corrected"]
    assert 0 < max(longest_sorted) < 100
