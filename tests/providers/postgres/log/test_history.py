"""A table's log gives a `history` every committed version, dated by its commit."""

import json
from itertools import pairwise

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


def test_an_invalid_version_that_was_replaced_is_left_out_and_a_lost_slot_keeps_the_history(
    project, database
):
    database.run("create table t (id int primary key, v text); insert into t values (1, 'a'), (2, 'b')")
    project.pipeline(stage(mode="history", more="columns: {v: {type: text, required: true}}"))
    project.complete()
    each_committed(database, "update t set v = null where id = 1", "update t set v = 'a2' where id = 1")
    assert "1 versions are left out of the history" in project.complete()["t"].warnings[0]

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
    project.pipeline(stage(mode="history") + stage().replace("t:", "latest:", 1))
    project.complete()
    each_committed(
        database, "update t set v = 'a2' where id = 1", "delete from t where id = 1", "update t set v = 'b2'"
    )
    project.complete()
    assert project.rows("select id, v from p.latest") == [(2, "b2")]
    database.run("truncate t; insert into t values (3, 'c', '')")
    project.complete()
    assert versions(project, "v || length(body)") == {
        1: ["a12800", "a212800", None],
        2: ["b0", "b20", None],
        3: ["c0"],
    }
    assert project.rows("select id, v from p.latest") == [(3, "c")]
