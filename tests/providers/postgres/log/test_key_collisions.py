"""Keys that differ in the table, and are equal as they are stored, never stand in for each other."""

import pytest

from tests.support.change_log import each_committed, stage
from tests.support.databases import on

pytestmark = on("postgres")
REFUSED = "different keys that are equal as"


@pytest.mark.parametrize(
    ("native", "declared", "read", "first", "second"),
    [
        ("text", "integer", "", "2", "02"),
        ("text", "{type: integer, mask: hash}", "", "2", " 2"),
        ("text", "boolean", "", "yes", "TRUE"),
        ("bigint", "float", "", "9007199254740992", "9007199254740993"),
        ("timestamptz", "datetime", "timezone: Europe/Berlin", "2026-10-25 00:30Z", "2026-10-25 01:30Z"),
    ],
)
def test_a_collision_is_refused_until_one_key_goes(project, database, native, declared, read, first, second):
    database.run(f"create table t (id {native} primary key, n int); insert into t values ('{first}', 1)")
    project.pipeline(stage(more=f"columns: {{id: {declared}}}", acquire=f", read: {{{read}}}"))
    project.complete()
    database.run(f"insert into t values ('{second}', 2)")
    assert REFUSED in project.error("t")
    database.run("delete from t where n = 2")
    project.complete()
    assert project.column("select n from p.t") == [1]


def test_a_snapshot_with_a_collision_is_refused_until_the_key_keeps_its_type(project, database):
    database.run("create table t (id text primary key, n int); insert into t values ('1', 1), ('01', 1)")
    project.pipeline(stage(more="columns: {id: integer}"))
    assert "declare `id` as text" in project.error("t")
    project.pipeline(stage(more="columns: {id: text}"))
    project.complete()
    assert project.column("select id from p.t order by 1") == ["01", "1"]


def test_keys_in_another_format_are_followed(project, database):
    database.run("""
        create table t (id text primary key, n int);
        insert into t values ('001', 1), ('002', 2), ('003', 3), ('004', 4), ('4', 100)
    """)
    columns = "columns: {id: integer, n: {type: integer, min: 0}}, policy: {quarantine: {limit: 9}}"
    project.pipeline(stage(more=columns, acquire=", where: n < 100"))
    project.complete()
    each_committed(
        database,
        "update t set id = '1' where id = '001'",
        "delete from t where id = '002'",
        "update t set n = -1 where id = '003'",
        "update t set n = 101 where id = '4'",
    )
    assert project.complete()["t"].counts.quarantined == 1
    assert project.rows("from p.t order by 1") == [(1, 1), (3, 3), (4, 4)]
    database.run("delete from t where id = '003'")
    project.complete()
    assert project.rows("from p.t order by 1") == [(1, 1), (4, 4)]
    assert project.rows("select count(*) from p.t__quarantine") == [(0,)]


def test_a_history_takes_no_version_of_another_row(project, database):
    database.run("create table t (id text primary key, n int); insert into t values ('2', 1)")
    project.pipeline(stage(mode="history", more="columns: {id: integer}"))
    project.complete()
    each_committed(
        database, "insert into t values ('02', 9)", "delete from t where n = 9", "update t set n = 2"
    )
    assert "run once with `--yes`" in project.error("t")
    project.cli("run", "p.yaml", "--yes")
    assert project.rows("select n, valid_to is null from p.t order by valid_from") == [(1, False), (2, True)]


def test_keys_that_are_read_as_null_are_refused(project, database):
    database.run("create table t (id text primary key, n int); insert into t values ('-', 1), ('a', 2)")
    project.pipeline(stage(acquire=", read: {nulls: ['-', n/a]}"))
    assert "`read.nulls`" in project.error("t")
    project.pipeline(stage(acquire=", read: {nulls: [n/a]}"))
    project.complete()
    assert project.rows("from p.t order by n") == [("-", 1), ("a", 2)]
