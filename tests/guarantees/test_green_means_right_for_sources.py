"""Progress is not used after the source, or the input, that it describes has changed."""

import os
import shutil
from datetime import date
from decimal import Decimal

import pytest

from tests.support.project import Project
from tests.support.tables import PROFILE, sql

FILES = 's: {acquire: {object: "in/**/*.csv", incremental: files}%s}'
BY_DAY = 'object: "in/*/*.csv", partition: {column: day, format: "%Y-%m-%d"}'


def stored(project, columns="*", dataset="p.s"):
    return project.rows(f"select {columns} from {dataset} order by all")


def test_each_profile_has_its_own_datasets_and_keeps_them_when_the_default_changes(project):
    each = ", ".join(
        f"{name}: {{connections: {{src: {{type: files, path: {name}}}}}}}" for name in ("live", "dev")
    )
    profiles = f"profiles: {{{each}}}"
    project.write("patternops.yaml", f"default: live\n{profiles}")
    project.pipeline('s: {acquire: {from: src, object: "*.csv", incremental: files}}')
    for name in ("live", "dev"):
        project.write(f"{name}/{name}.csv", f"who\n{name}\n")
        project.cli("run", "p.yaml", "--profile", name)

    assert stored(project) == [("live",)]
    project.write("patternops.yaml", f"default: dev\n{profiles}")
    assert stored(project) == [("dev",)]
    assert "live" in project.cli("query", "select who from p.s", "--profile", "live").stdout


def test_another_source_is_refused_until_it_is_confirmed_to_hold_the_same_data(project):
    project.write("a.csv", "k\n5\n")
    project.write("b.csv", "k\n5\n6\n")
    project.pipeline("s: {acquire: {object: a.csv, incremental: {cursor: k}}}")
    project.complete()
    project.pipeline("s: {acquire: {object: b.csv, incremental: {cursor: k}}}")

    assert "--keep-progress" in project.error()
    assert stored(project) == [(5,)]
    project.cli("run", "p.yaml", "--keep-progress")
    assert project.complete()["s"].rows_written == 0
    assert stored(project) == [(5,), (6,)]


def test_moving_the_project_is_no_change_of_source(project, tmp_path_factory):
    project.write("patternops.yaml", PROFILE)
    sql(project, "create table t (id integer)", "insert into t values (1)")
    project.write("in/a.csv", "id\n1\n")
    project.pipeline(FILES % "" + "\nt: {acquire: {from: db, object: t, incremental: {cursor: id}}}")
    project.complete()

    moved = Project(shutil.copytree(project.root, tmp_path_factory.mktemp("moved") / "project"))

    assert [each.rows_written for each in moved.complete().values()] == [0, 0]


@pytest.mark.parametrize("rows", [2, 5])
def test_ids_that_begin_again_are_refused(project, rows):
    project.write("patternops.yaml", PROFILE)
    sql(project, "create table t (id integer, v text)", "insert into t values (1, 'a'), (2, 'a'), (3, 'a')")
    project.pipeline("s: {acquire: {from: db, object: t, incremental: {cursor: id}}}")
    project.complete()
    sql(project, "delete from t where id = 3")
    project.complete()

    sql(project, "delete from t", *(f"insert into t values ({n + 1}, 'b')" for n in range(rows)))

    assert "ids begin again" in project.error()
    assert stored(project, "v") == [("a",)] * 3


def test_a_file_behind_the_cursor_is_taken_and_a_new_export_of_old_rows_is_not(project):
    project.pipeline('s: {acquire: {object: "in/*.csv", incremental: {cursor: k}}}')
    project.write("in/north.csv", "shop,k\nn,8\nn,9\n")
    project.complete()
    project.write("in/south.csv", "shop,k\ns,1\n")
    project.complete()
    project.write("in/south.csv", "shop,k\ns,1\ns,2\n")
    project.complete()
    (project.root / "in/north.csv").unlink()
    project.write("in/north_again.csv", "shop,k\nn,8\nn,9\nn,10\n")
    project.complete()

    assert stored(project, "k") == [(1,), (2,), (8,), (9,), (10,)]
    project.write("in/all.csv", "shop,k\ns,1\ns,2\ns,5\nedited,8\nn,9\n")
    project.complete()
    assert stored(project, "k") == [(1,), (2,), (5,), (8,), (9,), (10,)]


def test_rows_that_were_all_edited_are_no_restart(project):
    project.pipeline("s: {acquire: {object: a.csv, incremental: {cursor: id}}}")
    for state in ("new", "paid"):
        project.write("a.csv", "id,name,state\n" + "".join(f"{n},n{n},{state}\n" for n in (1, 2, 3)))
        project.complete()

    assert stored(project, "id, state") == [(1, "new"), (2, "new"), (3, "new"), (3, "paid")]


def test_a_key_is_not_read_from_another_column_unasked(project):
    project.write("a.csv", "x,y\n1,2\n")
    stage = "s: {acquire: {object: a.csv}, columns: {id: {type: integer, source: %s}}, write: {mode: merge, key: id}}"
    project.pipeline(stage % "x")
    project.complete()
    project.pipeline(stage % "y")

    assert "`id` was read from `x`, and now from `y`" in project.error()


def test_a_moved_file_is_not_loaded_again_and_its_old_name_is_free(project):
    project.pipeline(FILES % "")
    project.write("in/a.csv", "id\n1\n")
    project.complete()
    (project.root / "in/a.csv").rename(project.root / "in/done.csv")
    project.write("in/a.csv", "id\n2\n")
    project.complete()
    assert stored(project) == [(1,), (2,)]

    project.write("in/a.csv", "id\n3\n")
    project.complete()
    assert stored(project) == [(1,), (3,)]
    project.write("in/done.csv", "id\n4\n")
    project.complete()
    assert stored(project) == [(3,), (4,)]


@pytest.mark.parametrize(("answer", "copies"), [("--keep-progress", 1), ("--yes", 2)])
def test_equal_content_alone_does_not_prove_a_move(project, answer, copies):
    project.pipeline(FILES % "")
    project.write("in/a.csv", "id\n1\n")
    project.complete()
    (project.root / "in/a.csv").unlink()
    os.utime(project.write("in/b.csv", "id\n1\n"), (1, 1))

    assert answer in project.error()
    project.cli("run", "p.yaml", answer)
    assert stored(project) == [(1,)] * copies


def test_a_late_file_is_taken_for_a_window_that_has_run_and_for_no_other(project):
    project.pipeline(f"s: {{acquire: {{{BY_DAY}, incremental: files}}}}")
    project.write("in/2024-01-02/a.csv", "n\n1\n")
    project.complete(window="2024-01-02")
    for day, n in (("01", 0), ("02", 2), ("03", 3), ("04", 4)):
        project.write(f"in/2024-01-{day}/b.csv", f"n\n{n}\n")

    project.complete(window="2024-01-03")

    assert stored(project, "n, day") == [(1, date(2024, 1, 2)), (2, date(2024, 1, 2)), (3, date(2024, 1, 3))]


@pytest.mark.parametrize("content", ["", "id\n"])
@pytest.mark.parametrize(
    ("acquire", "write"),
    [
        (", incremental: files", "mode: append"),
        ("", "mode: replace"),
        ("", "mode: merge, key: id, missing: delete"),
    ],
)
def test_an_empty_file_removes_no_rows_unless_that_is_allowed(project, acquire, write, content):
    stage = f's: {{acquire: {{object: "in/*.csv"{acquire}}}, write: {{{write}%s}}}}'
    project.pipeline(stage % "")
    project.write("in/a.csv", "id\n1\n")
    project.write("in/b.csv", "id\n2\n")
    project.complete()
    project.write("in/a.csv", content)

    assert "allow_empty" in project.error()
    assert stored(project) == [(1,), (2,)]
    project.pipeline(stage % ", allow_empty: true")
    project.complete()
    assert stored(project) == [(2,)]


def test_an_empty_file_under_a_new_name_does_not_take_the_place_of_a_full_one(project):
    project.pipeline('s: {acquire: {object: "in/*.csv"}}')
    project.write("in/a.csv", "id\n1\n")
    project.write("in/b.csv", "id\n2\n")
    project.complete()
    (project.root / "in/b.csv").rename(project.root / "in/c.csv").write_text("")

    assert "`in/c.csv` has no rows, and would remove 1 stored rows" in project.error()


@pytest.mark.parametrize("mode", ["merge", "history"])
def test_a_file_that_lacks_a_column_keeps_its_values(project, mode):
    project.pipeline(FILES % f", write: {{mode: {mode}, key: id}}")
    project.write("in/1.csv", "id,name,city\n1,Ada,Leeds\n2,Bo,Ulm\n")
    project.complete()
    project.write("in/2.csv", "id,name\n1,Ada L\n3,Cy\n")
    project.write("in/3.csv", "id,name,city\n2,Bo,\n")

    assert "`in/2.csv` lacks `city`" in project.complete()["s"].warnings[0]
    current = "p.s where valid_to is null" if mode == "history" else "p.s"
    assert stored(project, "id, name, city", current) == [
        (1, "Ada L", "Leeds"),
        (2, "Bo", None),
        (3, "Cy", None),
    ]


def test_a_corrected_file_gives_way_to_the_rows_that_it_had_superseded(project):
    project.pipeline(FILES % ", write: {mode: merge, key: id, order_by: seq, delete_when: gone}")
    project.write("in/1.csv", "id,seq,gone\n1,1,false\n2,1,false\n")
    project.complete()
    project.write("in/2.csv", "id,seq,gone\n1,2,false\n2,2,true\n")
    project.complete()
    project.write("in/2.csv", "id,seq,gone\n3,2,false\n")
    project.complete()

    assert stored(project) == [(1, 1, False), (2, 1, False), (3, 2, False)]


def test_unique_holds_across_increments_but_lets_keys_swap_values(project):
    columns = ", columns: {mail: {type: text, unique: true, mask: hash}}, policy: {quarantine: {limit: 9}}"
    project.pipeline(FILES % f"{columns}, write: {{mode: merge, key: id}}")
    project.write("in/1.csv", "id,mail\n1,a\n2,b\n3,c\n")
    project.complete()
    project.write("in/2.csv", "id,mail\n1,b\n2,a\n4,c\n")
    project.complete()

    assert stored(project, "id") == [(1,), (2,), (3,)]
    assert stored(project, "id, _reasons", "p.s__quarantine") == [("4", ["mail.unique"])]


@pytest.mark.parametrize(
    ("first", "later"),
    [("9/29/2025", "10/14/2025"), ("30.09.2025 08:00", "01.10.2025 07:00"), ("30 Sep 2025", "1 Oct 2025")],
)
def test_an_undeclared_cursor_of_dates_is_read_as_dates(project, first, later):
    project.pipeline("s: {acquire: {object: a.csv, incremental: {cursor: changed}}}")
    project.write("a.csv", f"id,changed\n1,{first}\n")
    project.complete()
    project.write("a.csv", f"id,changed\n1,{first}\n2,{later}\n")
    project.complete()

    assert stored(project, "id, month(changed)") == [(1, 9), (2, 10)]


def test_other_text_orders_rows_only_if_it_is_declared(project):
    project.write("a.csv", "id,rev\n1,v9\n1,v10\n")
    stage = "s: {acquire: {object: a.csv}, write: {mode: merge, key: id, order_by: rev}%s}"
    project.pipeline(stage % "")
    assert "`rev` orders the rows, but is text" in project.error()

    project.pipeline(stage % ", columns: {rev: text}")
    project.complete()
    assert stored(project) == [(1, "v9")]


def test_an_inferred_type_widens_and_the_cursor_still_knows_its_rows(project):
    project.pipeline("s: {acquire: {object: a.csv, incremental: {cursor: id}}}")
    project.write("a.csv", "id,price,at\n1,5,2025-01-01\n")
    project.complete()
    project.write("a.csv", "id,price,at\n1,5,2025-01-01\n2,3.75,2025-01-02 08:00\n3,0.125,2025-01-03\n")
    project.complete()
    project.complete()

    assert stored(project, 'id, price, hour("at")') == [
        (1, 5, 0),
        (2, Decimal("3.75"), 8),
        (3, Decimal("0.125"), 0),
    ]


@pytest.mark.parametrize(
    "anew", [("run", "p.yaml", "--window", "2024-01-02", "--full-refresh"), ("drop", "p", "--yes")]
)
def test_a_dataset_that_begins_anew_loads_each_window_that_it_had(project, anew):
    project.pipeline(f"s: {{acquire: {{{BY_DAY}, incremental: files}}}}")
    for n in (1, 2):
        project.write(f"in/2024-01-0{n}/a.csv", f"n\n{n}\n")
        project.complete(window=f"2024-01-0{n}")

    project.cli(*anew)
    project.complete(window="2024-01-02")

    assert stored(project, "n") == [(1,), (2,)]


def test_a_file_that_may_have_been_moved_and_corrected_is_asked_about(project):
    project.pipeline(f"s: {{acquire: {{{BY_DAY.replace('*/', '**/')}, incremental: files}}}}")
    project.write("in/2024-01-01/a.csv", "n\n1\n")
    project.complete(window="2024-01-01")
    (project.root / "in/2024-01-01/a.csv").unlink()
    project.write("in/archive/2024-01-01/a.csv", "n\n5\n")

    assert "has the name of `in/2024-01-01/a.csv`" in project.error(window="2024-01-02")
    project.cli("run", "p.yaml", "--window", "2024-01-02", "--keep-progress")
    assert stored(project, "n") == [(5,)]


def test_a_day_that_is_run_again_replaces_its_changes_and_only_a_loaded_day_is_guarded(project):
    project.pipeline(
        f"s: {{acquire: {{{BY_DAY}}}}}\nt: {{transform: {{sql: from s, incremental: {{changes: s}}}}}}"
    )
    for day, rows in (("01", "1\n"), ("02", "2\n"), ("01", "1\n3\n"), ("03", "")):
        project.write(f"in/2024-01-{day}/a.csv", f"n\n{rows}")
        project.complete(window=f"2024-01-{day}")
    project.complete(window="2024-01-02", stages=["t"])
    project.write("in/2024-01-01/a.csv", "n\n")

    assert "would wipe 2 stored rows" in project.error(window="2024-01-01")
    assert stored(project, "n", "p.t") == [(1,), (2,), (3,)]


@pytest.mark.parametrize(
    ("incremental", "key", "edit", "expected"),
    [
        ("files", "where", "where: id > 0", [(1, 10, "NA"), (2, 11, "NA")]),
        ("{cursor: ts}", "where", "where: id > 0", [(1, 10, "NA"), (2, 11, "NA")]),
        (
            "{cursor: ts}",
            "read.timezone",
            "where: id > 1, read: {timezone: America/New_York}",
            [(2, 16, "NA")],
        ),
        ("{cursor: ts}", "read.nulls", "where: id > 1, read: {nulls: [NA]}", [(2, 11, None)]),
    ],
)
def test_progress_is_not_used_once_rows_are_chosen_or_read_another_way(
    project, incremental, key, edit, expected
):
    def define(options):
        acquire = f"{{object: a.csv, incremental: {incremental}, {options}}}"
        project.pipeline(f"s: {{acquire: {acquire}, columns: {{id: integer, ts: timestamp}}}}")

    project.write("a.csv", "id,ts,v\n1,2026-01-01 10:00,NA\n2,2026-01-01 11:00,NA\n")
    define("where: id > 1")
    project.complete()
    define("where: id>1")
    project.complete()
    define(edit)

    assert f"`{key}` has changed" in project.error()

    project.cli("run", "p.yaml", "--stage", "s", "--full-refresh")
    project.complete()
    assert project.rows("select id, hour(ts), v from p.s order by id") == expected


def test_a_new_filter_can_be_kept_to_the_files_that_are_still_to_come(project):
    stage = "s: {acquire: {object: '*.csv', incremental: files, where: id > %d}, columns: {id: integer}}"
    project.write("a.csv", "id\n1\n")
    project.pipeline(stage % 0)
    project.complete()
    project.write("b.csv", "id\n2\n3\n")
    project.pipeline(stage % 2)

    project.cli("run", "p.yaml", "--keep-progress")
    project.complete()

    assert project.column("select id from p.s order by id") == [1, 3]


@pytest.mark.parametrize(("answer", "expected"), [("--full-refresh", [2, 4]), ("--keep-progress", [1, 4])])
def test_an_incremental_transform_does_not_go_on_with_another_value_in_its_filter(project, answer, expected):
    def define(kind, label):
        project.pipeline(
            FILES % ""
            + "\nt: {transform: {sql: 'select id, $label as label from s where v = $kind', incremental: {changes: s}}}",
            header=f"parameters: {{kind: {{type: text, default: {kind}}}, label: {{type: text, default: {label}}}}}",
        )

    project.write("in/1.csv", "id,v\n1,a\n2,b\n")
    for label in "xy":
        define("a", label)
        project.complete()
    project.write("in/2.csv", "id,v\n3,a\n4,b\n")
    define("b", "y")

    assert "the parameter `kind` has another value" in project.error("t")

    project.cli("run", "p.yaml", "--stage", "t", answer)
    project.complete()
    assert project.column("select id from p.t order by id") == expected


def test_a_column_that_is_renamed_in_where_too_keeps_the_progress(project):
    stage = "s: {acquire: {object: '*.csv', incremental: files, where: %s}, columns: {%s}}"
    project.write("a.csv", "n\n1\n-2\n")
    project.pipeline(stage % ("n > 0", "n: integer"))
    project.complete()
    project.write("b.csv", "n\n3\n")
    project.pipeline(stage % ("m > 0", "m: {type: integer, was: n}"))
    project.complete()

    assert project.column("select m from p.s order by m") == [1, 3]
    project.pipeline(stage % ("m > -5", "m: {type: integer, was: n}"))
    assert "`where` has changed" in project.error()
