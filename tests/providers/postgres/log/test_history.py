"""A table's log gives a `history` every committed version, dated by its commit."""

import json
from itertools import pairwise

import pytest

from tests.support.change_log import LONG, each_committed, slots, stage
from tests.support.databases import on
from tests.support.project import hashed

pytestmark = on("postgres")


def versions(project, value="v"):
    """For each key its values in order, with None where it did not exist."""
    found = {}
    for key, *row in project.rows(
        f"select id, {value}, valid_from, valid_to from p.t order by id, valid_from"
    ):
        found.setdefault(key, []).append(row)
    told = {key: [] for key in found}
    for key, rows in found.items():
        for (own, start, end), following in pairwise([*rows, None]):
            assert end is None or (start < end and (not following or end <= following[1]))
            assert end or not following
            told[key] += [own] if end is None or (following and end == following[1]) else [own, None]
    return told


def test_each_commit_is_a_version_and_deletes_close_it(project, database):
    database.run(
        "create table t (id int primary key, v text); insert into t values (1, 'a'), (2, 'b'), (3, 'c')"
    )
    project.pipeline(stage(mode="history"))
    project.complete()
    (before,) = database.column("select clock_timestamp()")
    each_committed(
        database,
        "update t set v = 'never seen' where id = 1; update t set v = 'a2' where id = 1",
        "update t set v = 'a3' where id = 1",
        "update t set v = v",
        "delete from t where id = 2",
        "insert into t values (2, 'b')",
        "update t set id = 4 where id = 3",
        "insert into t values (5, 'never seen'); delete from t where id = 5",
    )
    (after,) = database.column("select clock_timestamp()")
    project.complete()
    assert versions(project) == {1: ["a", "a2", "a3"], 2: ["b", None, "b"], 3: ["c", None], 4: ["c"]}
    assert all(
        before < each < after
        for each in project.column("select valid_to from p.t where valid_to is not null")
    )

    each_committed(
        database,
        "insert into t values (6, 'f')",
        "insert into t values (7, 'never seen'); truncate t; insert into t values (1, 'a3'), (4, 'c2')",
        "alter table t add w int default 1",
    )
    project.complete()
    assert versions(project, "concat(v, w)") == {
        1: ["a", "a2", "a3", "a31"],
        2: ["b", None, "b", None],
        3: ["c", None],
        4: ["c", "c2", "c21"],
        6: ["f", None],
    }


def test_each_version_has_the_long_value_of_its_time(project, database):
    database.run(f"""
        create table t (id int primary key, n int, body text);
        insert into t select n, 0, {LONG % "old"} from generate_series(1, 3) n
    """)
    old, new, last = (hashed(database.column(f"select {LONG % each}")[0]) for each in ("old", "new", "last"))
    project.pipeline(stage(mode="history", more="columns: {body: {type: text, mask: hash, required: true}}"))
    project.complete()
    each_committed(
        database,
        "update t set n = 1",
        f"update t set body = {LONG % 'new'} where id = 2",
        "update t set n = 2",
        f"update t set body = {LONG % 'last'} where id = 2",
        "delete from t where id = 3",
    )
    assert project.complete()["t"].warnings == ()
    assert versions(project, "n || body") == {
        1: [f"0{old}", f"1{old}", f"2{old}"],
        2: [f"0{old}", f"1{old}", f"1{new}", f"2{new}", f"2{last}"],
        3: [f"0{old}", f"1{old}", f"2{old}", None],
    }


def test_an_invalid_version_stays_in_the_quarantine_and_is_replayed_only_while_it_is_the_last(
    project, database
):
    database.run("create table t (id int primary key, v int); insert into t values (1, 0), (2, 0), (3, 0)")
    rules = "columns: {v: {type: integer, min: %d}}, policy: {quarantine: {limit: 9}}"

    def run_and_replay(*statements):
        project.pipeline(stage(mode="history", more=rules % 0))
        for each in statements:
            each_committed(database, *each)
            counts = project.complete()["t"].counts
        project.pipeline(stage(mode="history", more=rules % -9))
        project.cli("quarantine", "replay", "p.yaml", "--stage", "t")
        return counts

    run_and_replay(
        [], ["update t set v = -id", "update t set v = 0 where id = 1"], ["delete from t where id = 2"]
    )
    assert versions(project) == {1: [0], 2: [0, None], 3: [0, -3]}
    assert run_and_replay(["update t set v = -4 where id = 1", "truncate t"]).quarantined == 1
    assert versions(project) == {1: [0, None], 2: [0, None], 3: [0, -3, None]}
    assert project.rows("select v, _reasons from p.t__quarantine order by 1") == [
        (each, ["v.min", "write.replaced"]) for each in ("-1", "-2", "-4")
    ]


@pytest.mark.parametrize(
    ("more", "acquire", "changes"),
    [
        ("", "", ["update t set id = 2", "update t set id = 1, body = 'short'"]),
        ("", "", [f"update t set body = {LONG % 'too much'}", "update t set n = 1"]),
        ("", ", where: length(body) > 1", ["update t set n = 1"]),
        ("checks: {fits: n < length(body)}", "", ["update t set n = 99999"]),
    ],
    ids=["moved", "forgotten", "filtered", "checked"],
)
def test_a_version_that_cannot_be_rebuilt_is_refused(project, database, monkeypatch, more, acquire, changes):
    monkeypatch.setattr("patternops_core.providers.postgres.log.long_values._MOST_BYTES", 100)
    database.run(
        f"create table t (id int primary key, n int, body text); insert into t values (1, 0, {LONG % ''})"
    )
    project.pipeline(stage(mode="history", more=more, acquire=acquire))
    project.complete()
    each_committed(database, *changes, "update t set n = 0, body = 'last'")
    error = project.error("t")
    assert "1 versions of rows of `t` cannot be rebuilt" in error
    assert versions(project, "length(body)") == {1: [12800]}
    project.cli("run", "p.yaml", "--yes")
    assert project.rows("select id, n, body from p.t where valid_to is null") == [(1, 0, "last")]
    assert project.rows("from p.t where body is null") == project.rows("from p.t__quarantine") == []

    database.run(error.rpartition(": ")[2])
    each_committed(database, f"update t set body = {LONG % ''}", *changes, "delete from t")
    project.complete()
    assert project.rows("from p.t where valid_to is null") == []


def test_a_long_value_that_is_not_taken_or_was_checked_before_costs_no_version(project, database):
    database.run(f"""
        create table t (id int primary key, n int, body text, secret text);
        insert into t values (1, 0, {LONG % ""}, {LONG % ""}), (2, 0, 'short', {LONG % ""})
    """)
    more = "columns: {secret: {type: text, mask: drop}}, checks: {there: body is not null}"
    project.pipeline(stage(mode="history", more=more))
    project.complete()
    each_committed(database, "update t set n = 1", "update t set id = 3 where id = 2", "delete from t")
    assert project.json("plan")["datasets"]["p.t"]["fix"] is None
    project.complete()
    assert versions(project, "n + length(body)") == {1: [12800, 12801, None], 2: [5, 6, None], 3: [6, None]}


def test_a_long_value_is_not_taken_from_a_table_that_has_changed_unlogged(project, database):
    database.run(f"""
        create table t (id int primary key, n int, body text) partition by range (id);
        create table low partition of t for values from (0) to (10);
        insert into t values (1, 0, {LONG % ""})
    """)
    project.pipeline(stage(mode="history"))
    project.complete()
    each_committed(database, "update t set n = 1", "alter table t detach partition low")
    project.complete()
    assert versions(project, "n + length(body)") == {1: [12800, 12801, None]}


def test_each_version_has_its_own_generated_values(project, database):
    database.run(f"""
        create table t (
            id int primary key, n int, body text,
            twice int generated always as (n * 2) stored, size int generated always as (length(body)) stored
        );
        insert into t values (1, 1, 'short'), (2, 1, {LONG % ""})
    """)
    project.pipeline(stage(mode="history"))
    project.complete()
    each_committed(database, "update t set n = 2", "insert into t values (3, 3, '')", "delete from t")
    project.complete()
    assert versions(project, "twice + size") == {1: [7, 9, None], 2: [12802, 12804, None], 3: [6, None]}


def test_a_lost_slot_keeps_the_history(project, database):
    database.run("create table t (id int primary key, v text); insert into t values (1, 'a'), (2, 'b')")
    project.pipeline(stage(mode="history"))
    project.complete()
    database.run("update t set v = 'a2' where id = 1")
    database.run(f"select pg_drop_replication_slot('{next(iter(slots(database)))}')")
    database.run("delete from t where id = 2")
    assert "which then lacks the versions in between" in project.error("t")
    project.cli("run", "p.yaml", "--yes")
    assert versions(project) == {1: ["a", "a2"], 2: ["b", None]}


def test_another_engine_stores_the_same(project, database):
    profile = json.loads((project.root / "patternops.yaml").read_text())
    profile["profiles"]["test"]["engine"] = {"type": "postgres", "url": database.url}
    project.write("patternops.yaml", json.dumps(profile))
    database.run(
        f"create table t (id int primary key, v text, body text); insert into t values (1, 'a', {LONG % ''}), (2, 'b', '')"
    )
    rules = "columns: {v: {type: text, required: true}}"
    project.pipeline(stage(mode="history", more=rules) + stage().replace("t:", "latest:", 1))
    project.complete()
    each_committed(
        database,
        "update t set v = 'a2' where id = 1",
        "delete from t where id = 1",
        "update t set v = null",
        "update t set v = 'b2'",
    )
    project.complete()
    assert project.column("select _reasons from p.t__quarantine") == [["v.required", "write.replaced"]]
    assert project.rows("select id, v from p.latest") == [(2, "b2")]
    database.run("truncate t; insert into t values (3, 'c', '')")
    project.complete()
    assert versions(project, "v || length(body)") == {
        1: ["a12800", "a212800", None],
        2: ["b0", "b20", None],
        3: ["c0"],
    }
    assert project.rows("select id, v from p.latest") == [(3, "c")]
