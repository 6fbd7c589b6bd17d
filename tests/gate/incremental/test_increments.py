import os
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from patternops_core.providers.delta.store import DeltaStore
from patternops_core.toolkit.formats.delimited import DelimitedFile
from tests.support.project import Project

LENIENT = "policy: {quarantine: {limit: 100%}}"
CURSOR = "s: {acquire: {object: a.csv, incremental: {cursor: seen%s}}, columns: {seen: date}, checks: {ok: id > 0}}"


def take(project, *rows, header="id,seen", **arguments):
    project.write("a.csv", "\n".join([header, *rows]) + "\n")
    result = project.complete(**arguments)["s"]
    return result.rows_written, result.rows_quarantined, result.rows_skipped


def ids(project, table="s"):
    return project.column(f"select id::int from p.{table} order by 1")


def test_ties_copies_nulls_and_quarantined_rows_are_each_taken_once(project):
    project.pipeline(CURSOR % "", header=LENIENT)
    rows = ["1,2024-01-01", "2,2024-01-02", "3,", "-4,2024-01-09", "5,2024-01-02,surplus"]

    assert take(project, *rows) == (2, 3, 0)
    assert take(project, *rows, "2,2024-01-02", "6,2024-01-03") == (2, 0, 5)
    assert take(project, *rows, "6,2024-01-03") == (0, 0, 6)

    assert (ids(project), ids(project, "s__quarantine")) == ([1, 2, 2, 6], [-4, 3, 5])


def test_lookback_takes_late_rows_and_the_memory_stays_as_small_as_it(project):
    project.pipeline(CURSOR % ", lookback: 2d, start: 2024-01-02")
    rows = [f"{day},2024-01-{day:02}" for day in range(1, 21)]
    take(project, *rows)

    assert take(project, *rows, "98,2024-01-17", "99,2024-01-18") == (1, 0, 21)

    assert ids(project) == [*range(2, 21), 99]
    newest = max(project.root.rglob("*-rows.parquet"), key=lambda path: int(path.name.partition("-")[0]))
    assert len(pq.read_table(newest)) == 4


def test_neither_a_longer_lookback_nor_a_new_column_makes_old_rows_look_new(project):
    project.pipeline(CURSOR % "")
    take(project, "1,2024-01-01", "2,2024-01-05")
    project.pipeline(CURSOR % ", lookback: 30d")

    assert take(project, "1,2024-01-01,a", "2,2024-01-05,b", header="id,seen,extra") == (0, 0, 2)


def test_a_rejected_batch_does_not_move_the_cursor_and_nothing_new_is_a_success(project):
    project.pipeline((CURSOR % "").replace("ok:", "some: {row_count: {min: 1}}, ok:"))
    assert project.complete()["s"].rows_read == 0
    project.write("a.csv", "id,seen\n1,2024-01-09\n-2,2024-01-09\n-3,2024-01-09\n")
    project.error()

    assert take(project, "1,2024-01-09", "2,2024-01-01") == (2, 0, 0)
    assert take(project, "1,2024-01-09", "2,2024-01-01") == (0, 0, 2)


def test_a_backfill_fills_gaps_once_and_leaves_the_live_cursor_alone(project):
    project.pipeline(CURSOR % ", start: 2024-01-03", header=LENIENT)
    rows = ["1,2024-01-01", "-1,2024-01-01", "3,2024-01-03", "4,2024-01-04"]
    take(project, *rows)
    project.write("a.csv", "\n".join(["id,seen", *rows, "5,2024-01-05", "6,2024-01-06"]))

    for _ in range(2):
        for first, last in (("2024-01-01", "2024-01-03"), ("2024-01-06", "2024-01-06")):
            project.cli("backfill", ".", "--from", first, "--to", last)
    assert (ids(project), ids(project, "s__quarantine")) == ([1, 3, 4, 6], [-1])

    project.complete()
    assert ids(project) == [1, 3, 4, 5, 6]


def test_of_two_runs_at_once_one_is_retried_and_no_row_is_doubled(project, monkeypatch):
    project.pipeline(CURSOR % "")
    project.write("a.csv", "id,seen\n1,2024-01-01\n")
    reserve = DeltaStore.reserve

    def overtaken(*arguments):
        monkeypatch.setattr(DeltaStore, "reserve", reserve)
        project.complete()
        return reserve(*arguments)

    monkeypatch.setattr(DeltaStore, "reserve", overtaken)

    assert (project.complete()["s"].attempts, ids(project)) == (2, [1])


def test_each_file_is_taken_once_and_a_changed_one_replaces_its_rows_and_its_quarantine(project):
    project.pipeline("s: {acquire: {object: 'in/*.csv', incremental: files}, checks: {ok: id > 0}}")
    project.write("in/a.csv", "id\n1\n-1\n")
    other = project.write("in/b:1.csv", "id\n2\n-2\n")
    project.complete()

    os.utime(other, (0, 0))
    assert project.complete()["s"].rows_read == 0
    project.write("in/a.csv", "id\n3\n")
    other.unlink()
    project.complete()

    assert (ids(project), ids(project, "s__quarantine")) == ([2, 3], [-2])


def test_partitions_are_read_by_window_once_they_are_ready(project):
    acquire = (
        "{object: 'in/*/*/*', partition: {column: day, format: 'y=%Y/%m%d'}, ready: DONE, where: id > 1}"
    )
    project.pipeline(
        f"s: {{acquire: {acquire}, policy: {{retry: {{max: 0}}}}}}", header="schedule: {timezone: Asia/Tokyo}"
    )
    for day in ("0101", "0102"):
        project.write(f"in/y=2024/{day}/a.csv", f"id\n1\n{int(day)}\n")
    project.write("in/y=2024/0101/DONE", "")

    assert project.complete(window="2024-01-01")["s"].rows_read == 1
    assert project.records("from p.s") == [{"day": date(2024, 1, 1), "id": 101}]
    assert "has no `DONE`" in project.error(window="2024-01-02")
    assert "for this window" in project.error(window="2024-01-03")


def test_a_transform_sees_only_what_changed_until_its_input_begins_anew(project):
    project.pipeline("""
        s: {acquire: {object: a.csv}, write: {mode: merge, key: id}}
        t: {transform: {sql: "select sum(id) as id from s", incremental: {changes: s}}}
    """)
    for rows in (["1,a", "2,a"], ["1,a", "2,a"], ["1,a", "2,a", "10,a"]):
        take(project, *rows)
    assert ids(project, "t") == [3, 10]

    project.cli("run", ".", "--stage", "s", "--full-refresh")
    assert "--full-refresh" in project.error("t")


EVENTS = st.lists(st.tuples(st.integers(-1, 3), st.integers(1, 5)), min_size=1, max_size=8)
SPLITS = {
    "cursor": ("{cursor: seen}", "append"),
    "files": ("files", "append"),
    "merge": ("{cursor: seen}", "{mode: merge, key: id, order_by: seen}"),
    "history": ("files", "{mode: history, key: id, order_by: seen}"),
}


@pytest.mark.parametrize("kind", SPLITS)
@settings(max_examples=6)
@given(events=EVENTS, cuts=st.sets(st.integers(0, 8), min_size=1, max_size=2))
def test_any_split_into_increments_gives_the_same_dataset_as_one_load(tmp_path_factory, kind, events, cuts):
    lines = [
        f"{key},{(key * day) % 3},2024-01-0{day}\n" for key, day in sorted(events, key=lambda event: event[1])
    ]
    incremental, write = SPLITS[kind]

    def state(ends):
        project = Project(tmp_path_factory.mktemp("split"))
        project.pipeline(
            f"s: {{acquire: {{object: '*.csv', incremental: {incremental}}}, write: {write},"
            " columns: {id: integer, v: integer, seen: date}, checks: {ok: id > 0}}",
            header=LENIENT,
        )
        for number, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
            project.write(f"{number}.csv", "id,v,seen\n" + "".join(lines[start:end]))
            result = project.complete()["s"]
            assert result.rows_read == result.rows_written + result.rows_quarantined + result.rows_skipped
        return project.rows("from p.s order by all"), project.rows(
            "select id, v, seen, _reasons from p.s__quarantine order by all"
        )

    assert state([*sorted(cuts), 8]) == state([8])


def test_a_change_in_a_column_that_came_later_is_taken(project):
    project.pipeline(
        "s: {acquire: {object: a.csv, incremental: {cursor: seen}}, write: {mode: merge, key: id}}"
    )
    take(project, "1,2024-01-01")

    assert take(project, "1,2024-01-01,open", header="id,seen,state") == (0, 0, 1)
    assert take(project, "1,2024-01-01,paid", header="id,seen,state") == (1, 0, 0)


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("}, write: append", ", incremental: files}", "`incremental` was not set"),
        (", incremental: files}", ", incremental: {cursor: id}}", "`incremental` was `files`"),
        ("}, write: append", "}, write: {mode: merge, key: id}", "`write.key` was not set"),
        (
            "}, write: append",
            "}, write: append, columns: {hidden: {type: text, source: seen, mask: hash}}",
            "hold it as `seen`",
        ),
    ],
)
def test_a_change_of_definition_that_would_double_or_expose_rows_is_refused(project, before, after, expected):
    project.pipeline(f"s: {{acquire: {{object: a.csv{before}}}")
    take(project, "1,a")
    project.pipeline(f"s: {{acquire: {{object: a.csv{after}}}")

    assert expected in project.error()


def test_a_mistyped_start_can_be_fixed_while_nothing_was_taken(project):
    for start in (500, 1):
        project.pipeline(f"s: {{acquire: {{object: a.csv, incremental: {{cursor: id, start: {start}}}}}}}")
        take(project, "1,a")

    assert ids(project) == [1]


def test_a_backfill_does_not_revert_a_merged_row(project):
    project.pipeline(
        "s: {acquire: {object: '*.csv', incremental: {cursor: seen}}, write: {mode: merge, key: id}}"
    )
    take(project, "1,2024-01-01,old", header="id,seen,v")
    project.write("b.csv", "id,seen,v\n1,2024-01-01,new\n2,2024-01-05,z\n")
    project.complete()

    project.cli("backfill", ".", "--from", "2024-01-01", "--to", "2024-01-01")

    assert project.column("select v from p.s order by id") == ["new", "z"]


def test_a_corrected_file_takes_back_its_deletion(project):
    project.pipeline(
        "s: {acquire: {object: a.csv, incremental: files}, write: {mode: merge, key: id, order_by: rev, delete_when: gone}}"
    )
    for row in ("1,9,true", "1,2,false"):
        take(project, row, header="id,rev,gone")

    assert ids(project) == [1]


def test_dated_snapshots_make_a_history_that_a_second_backfill_leaves_alone(project):
    project.pipeline(
        "s: {acquire: {object: '*.csv', partition: {column: day}}, write: {mode: history, key: id, order_by: day}}"
    )
    for day, keys in ((1, "1"), (2, "1\n2"), (3, "1"), (4, "1\n2")):
        project.write(f"2024-01-0{day}.csv", f"id\n{keys}\n")

    for day in (1, 2, 3, 4, 1):
        project.complete(window=f"2024-01-0{day}")

    assert project.rows("select id, day(valid_from), day(valid_to) from p.s order by all") == [
        (1, 1, None),
        (2, 2, 3),
        (2, 4, None),
    ]


@pytest.mark.parametrize("write", ["{mode: window, column: day}", "{mode: merge, key: key, order_by: day}"])
def test_a_parallel_backfill_gives_the_rows_of_a_serial_one(tmp_path, write):
    days = [f"2024-01-0{day}" for day in range(1, 5)]
    serial, parallel = (Project(tmp_path / name) for name in ("serial", "parallel"))
    for project in (serial, parallel):
        project.pipeline(
            "s: {acquire: {object: '*.csv', partition: {column: day}}, columns: {key: integer}, "
            f"checks: {{ok: key > 0}}, write: {write}, policy: {{retry: {{delay: 0s}}}}}}"
        )
        for number, day in enumerate(days, start=1):
            project.write(f"{day}.csv", f"key\n{number}\n{number + 1}\n-{number}\n")

    serial.cli("backfill", ".", "--from", days[0], "--to", days[-1])
    with ThreadPoolExecutor(len(days)) as pool:
        list(pool.map(lambda day: parallel.cli("backfill", ".", "--from", day, "--to", day), reversed(days)))

    for table, rows in (("s", 8 if "window" in write else 5), ("s__quarantine", 4)):
        query = f"select key, day from p.{table} order by all"
        assert (parallel.rows(query), len(serial.rows(query))) == (serial.rows(query), rows)


@pytest.mark.parametrize("by", ["the source", "the definition"])
def test_a_column_that_goes_does_not_make_old_rows_look_new(project, by):
    stage = (CURSOR % ", lookback: 9d").replace("seen: date", "seen: date, id: integer")
    project.pipeline(stage, header=LENIENT)
    old = ["1,2024-01-01", "1,2024-01-01", "-2,2024-01-02"]
    take(project, *(f"{row},note {n}" for n, row in enumerate(old)), header="id,seen,note")
    rows, header = [*old, "1,2024-01-01", "3,2024-01-02"], "id,seen"
    if by == "the definition":
        project.pipeline(stage.replace("checks", "other_columns: drop, checks"), header=LENIENT)
        rows, header = [f"{row},x" for row in rows], "id,seen,note"

    assert [take(project, *rows, header=header) for _ in range(2)] == [(2, 0, 3), (0, 0, 5)]


def test_a_merged_row_may_change_back_under_one_cursor_value(project):
    project.pipeline(
        "s: {acquire: {object: a.csv, incremental: {cursor: seen}}, write: {mode: merge, key: id}}"
    )

    for state in ("open", "closed", "open"):
        take(project, f"1,2024-01-01,{state}", "2,2024-01-01,same", header="id,seen,state")

        assert project.column("select state from p.s order by id") == [state, "same"]


def test_a_time_in_the_future_does_not_put_later_rows_behind_the_cursor(project):
    project.pipeline(CURSOR % "")
    rows = ["1,2024-01-01", "2,2924-01-01"]
    take(project, *rows)

    assert take(project, *rows, "3,2024-01-02") == (1, 0, 2)


def test_a_file_that_was_taken_is_not_opened_again(project, monkeypatch):
    project.pipeline("s: {acquire: {object: a.csv, incremental: files}}")
    take(project, "1,2024-01-01")
    monkeypatch.setattr(DelimitedFile, "columns", property(lambda self: 1 / 0))

    assert project.complete()["s"].rows_read == 0


def test_rows_taken_while_a_column_was_gone_are_not_taken_again_when_it_returns(project):
    project.pipeline("s: {acquire: {object: a.csv, incremental: {cursor: k}}}")
    for text in (
        "k,id,w\n1,1,a\n1,2,b",
        "k,id\n1,1\n1,3",
        "k,id\n1,1\n1,3\n1,4",
        "k,id,w\n1,1,a\n1,2,b\n1,3,c\n1,4,d\n1,5,e",
    ):
        project.write("a.csv", f"{text}\n")
        project.complete()

    assert project.rows("select id, w from p.s order by id") == [
        (1, "a"),
        (2, "b"),
        (3, None),
        (4, None),
        (5, "e"),
    ]
