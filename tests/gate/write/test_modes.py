from datetime import UTC, datetime

import pytest

from tests.support.project import hashed

LENIENT = "policy: {quarantine: {limit: 100%}}"


def load(project, header, *rows, **arguments):
    project.write("a.csv", "\n".join([header, *rows]) + "\n")
    result = project.complete(**arguments)["s"]
    assert result.rows_read == result.rows_written + result.rows_quarantined + result.rows_skipped
    assert result.already_committed or result.total_rows == project.column("select count(*) from p.s")[0]
    return result.rows_written, result.rows_quarantined, result.rows_skipped


def stage(project, write, columns="{}", header=LENIENT):
    project.pipeline(f"s: {{acquire: {{object: a.csv}}, columns: {columns}, write: {write}}}", header=header)


def test_merge_keeps_the_newest_row_of_each_key_and_holds_ties(project):
    stage(project, "{mode: merge, key: [k, sub], order_by: rev}", "{sub: integer, rev: integer}")
    header = "k,sub,v,rev"

    first = (
        "a,1,old,1",
        "a,1,new,2",
        "a,1,new,2",
        "b,,first,1",
        "c,1,valid,1",
        "c,1,x,2",
        "c,1,y,2",
        "d,1,none,",
    )
    assert load(project, header, *first) == (4, 2, 2)
    assert load(project, header, "a,1,stale,1", "b,,tie wins,1", "c,1,unordered,", "d,1,ordered,0") == (
        2,
        0,
        2,
    )

    assert project.column("select v from p.s order by k") == ["new", "tie wins", "valid", "ordered"]
    assert project.rows("select v, _reasons from p.s__quarantine order by v") == [
        (v, ["write.key"]) for v in "xy"
    ]


def test_a_deletion_is_not_undone_by_an_older_row_that_arrives_late(project):
    stage(
        project,
        "{mode: merge, key: k, order_by: rev, delete_when: op = 'd'}",
        "{op: {type: text, mask: drop}}",
    )

    load(project, "k,rev,op", "a,1,u", "b,1,u")
    load(project, "k,rev,op", "a,5,d", "c,5,d")
    assert load(project, "k,rev,op", "a,3,u", "c,4,u") == (0, 0, 2)
    assert project.rows("from p.s") == [("b", 1)]

    load(project, "k,rev,op", "a,6,u")
    assert project.rows("from p.s order by k") == [("a", 6), ("b", 1)]


def test_merge_by_a_hashed_key_adds_a_column_and_rewrites_only_the_files_it_touches(project):
    stage(project, "{mode: merge, key: email}", "{email: {type: text, mask: hash}}")
    load(project, "email,n", "a@example.com,1", run_id="one")
    load(project, "email,n", "b@example.com,1", "c@example.com,1", run_id="two")

    load(project, "email,n,extra", "a@example.com,1,", "b@example.com,2,x", run_id="three")

    assert sorted(project.rows("select email, n, extra, _run_id from p.s")) == sorted(
        [
            (hashed("a@example.com"), 1, None, "one"),
            (hashed("b@example.com"), 2, "x", "three"),
            (hashed("c@example.com"), 1, None, "two"),
        ]
    )


@pytest.mark.parametrize(("type_", "suffix"), [("date", ""), ("timestamp", "T23:30+01:00")])
def test_window_replaces_its_own_window_in_the_schedules_zone(project, type_, suffix):
    stage(
        project,
        "{mode: window, column: t}",
        f"{{t: {type_}}}",
        f"{LENIENT}\nschedule: {{timezone: Europe/Berlin}}",
    )
    one, two = f"2024-01-01{suffix}", f"2024-01-02{suffix}"

    assert load(project, "n,t", f"1,{one}", f"2,{two}", "3,", window="2024-01-01") == (1, 2, 0)
    load(project, "n,t", f"4,{two}", window="2024-01-02")
    load(project, "n,t", f"5,{one}", window="2024-01-01")

    assert project.column("select n from p.s order by n") == [4, 5]
    assert project.column("select _reasons from p.s__quarantine") == [["write.window"]] * 2
    project.write("a.csv", "n,t\n")
    assert "allow_empty" in project.error(window="2024-01-02")
    project.complete(window="2024-01-03")
    assert project.column("select n from p.s order by n") == [4, 5]


def test_history_keeps_each_version_between_its_order_values(project):
    stage(project, "{mode: history, key: id, order_by: since}", "{since: date}")
    header = "id,tier,since"

    assert load(project, header, "1,a,2024-01-01", "1,a,2024-01-02", "1,b,2024-01-03", "2,a,") == (2, 1, 1)
    assert load(project, header, "1,z,2024-01-02", "1,b,2024-01-04", "1,a,2024-01-05") == (1, 0, 2)

    day = lambda n: n and datetime(2024, 1, n, tzinfo=UTC)  # noqa: E731
    expected = [
        (tier, day(start), day(end)) for tier, start, end in [("a", 1, 3), ("b", 3, 5), ("a", 5, None)]
    ]
    assert project.rows("select tier, valid_from, valid_to from p.s order by valid_from") == expected


def test_history_closes_an_absent_key_but_not_a_quarantined_or_unreadable_one(project):
    stage(project, "{mode: history, key: id}", "{id: integer, n: integer}")
    current = "select id from p.s where valid_to is null order by id"
    load(project, "id,n", "1,1", "2,1", "3,1", run_id="one")

    load(project, "id,n", "1,1", "two,1")
    assert project.column(current) == [1, 2, 3]
    load(project, "id,n", "1,1", "2,oops")
    assert project.column(current) == [1, 2]

    assert project.complete(run_id="one")["s"].already_committed
    project.write("a.csv", "id,n\n")
    assert "allow_empty" in project.error()
    assert project.rows("select count(*), count(distinct _run_id) from p.s") == [(3, 1)]


def test_a_full_refresh_begins_anew_and_so_allows_a_changed_type(project):
    stage(project, "append")
    load(project, "n", "1", run_id="one")
    load(project, "n", "oops")
    stage(project, "append", "{n: float}")
    project.write("a.csv", "n\n1.5\n")
    assert "--full-refresh" in project.error()

    project.cli("run", ".", "--full-refresh")
    project.complete(run_id="one")

    assert project.column("from p.s") == [1.5, 1.5]
    assert project.rows("from p.s__quarantine") == []


@pytest.mark.parametrize(
    ("stage", "expected"),
    [
        ("write: merge", "`merge` needs `key`"),
        ("write: {key: id}", "no meaning under `replace`"),
        ("write: {mode: merge, key: di}", "unknown column `di`"),
        ("write: {mode: merge, key: name}", "mask a key with `hash`"),
        ("write: {mode: merge, key: id, order_by: name}", "is masked"),
        ("write: {mode: merge, key: id, delete_when: gone}", "unknown column `gone`"),
        ("write: {mode: history, key: id, order_by: id}", "`id` is integer"),
        ("write: {mode: window, column: day}", "add `catch_up`"),
        ("incremental: files}, write: {mode: replace", "would lose the others"),
        ("incremental: {lookback: 1h}", "`log`, or a mapping with a `cursor`"),
        ("incremental: {cursor: id, lookback: 1h}", "`lookback` needs a cursor of type"),
        ("incremental: {cursor: id, start: soon}", "not of type integer"),
        ("partition: {column: day, format: '%d-%m'}", "has %Y"),
        ("where: nope > 0", "unknown column `nope`"),
    ],
)
def test_a_write_or_an_increment_that_cannot_work_is_refused(project, stage, expected):
    rest = f"}}, {stage}" if stage.startswith("write") else f", {stage}}}"
    columns = "columns: {id: integer, day: date, name: {type: text, mask: redact}}, other_columns: drop"
    project.pipeline(f"s: {{{columns}, acquire: {{object: a.csv{rest}}}", header="schedule: {cron: '@daily'}")

    (problem,) = project.problems()

    assert expected in problem
