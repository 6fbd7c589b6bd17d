"""A table is mirrored by its own primary key, deletes included."""

import pytest

from patternops_core.services.plan.planner import plan_path
from tests.support.databases import on
from tests.support.project import hashed

pytestmark = on("sqlite", "postgres", "mysql")
STAGES = """
    s:
      acquire: {from: db, object: items, incremental: {cursor: changed}%s}
      columns: {%s}
      write: {mode: merge, missing: delete}
    out: {publish: {dataset: s, to: db, object: mirror, write: merge}}
"""


def run(database, *statements):
    for each in statements:
        database.run(each)


def replica(project, database, columns="", acquire=""):
    run(
        database,
        "create table items (shop varchar(9), n integer, price integer, changed integer, primary key (shop, n))",
        "insert into items values ('a', 1, 5, 1), ('a', 2, 6, 2), ('b', 1, 7, 3)",
    )
    project.pipeline(STAGES % (acquire, columns))
    assert {each.change for each in plan_path(project.root, None).datasets.values()} == {"new"}
    project.complete()


def mirror(database, key="shop"):
    return sorted(map(tuple, database.rows(f"select {key}, n, price from mirror")))


def test_deletes_reach_the_dataset_and_its_table_also_under_a_hashed_key(project, database):
    replica(project, database, "store: {type: text, source: shop, mask: hash}")
    run(
        database,
        "delete from items where shop = 'a' and n = 1",
        "update items set price = 8, changed = 4 where shop = 'b'",
    )
    project.complete()
    assert mirror(database, "store") == sorted([(hashed("a"), 2, 6), (hashed("b"), 1, 8)])


def test_a_quarantined_key_stays_and_one_that_has_left_the_filter_goes(project, database):
    replica(project, database, "price: {type: integer, min: 0}", ", where: price < 100")
    run(
        database,
        "update items set price = -1, changed = 4 where n = 2",
        "update items set price = 100, changed = 5 where shop = 'b'",
        "insert into items values ('c', 1, 1, 6)",
    )
    project.complete()
    assert mirror(database) == [("a", 1, 5), ("a", 2, 6), ("c", 1, 1)]


def numbered(project, database, rows):
    run(
        database,
        "create table items (id varchar(9) primary key, n integer, changed integer)",
        f"insert into items values {rows}",
    )
    project.pipeline(STAGES % ("", "id: integer, n: {type: integer, min: 0}"))


def test_keys_that_are_equal_only_in_the_declared_type_are_refused(project, database):
    numbered(project, database, "('2', 1, 1), ('02', 2, 2)")
    assert "different keys that are equal as" in project.error()
    database.run("delete from items where id = '02'")
    project.complete()
    database.run("insert into items values ('+2', 3, 3)")
    assert "different keys that are equal as" in project.error()
    database.run("delete from items where id = '+2'")
    project.complete()
    assert project.rows("select id, n from p.s") == [(2, 1)]


def test_a_quarantined_key_neither_stops_deletes_nor_comes_twice(project, database):
    numbered(project, database, "('x', 1, 1), ('07', -1, 2), ('1', 1, 3), ('2', 1, 4), ('3', 1, 5)")
    project.complete()
    database.run("delete from items where id = '1'")
    project.complete()
    assert project.column("select id from p.s order by 1") == [2, 3]
    assert project.column("select id from p.s__quarantine order by 1") == ["07", "x"]


def test_an_emptied_table_is_refused(project, database):
    replica(project, database)
    database.run("delete from items")
    assert "`write.allow_empty: true`" in project.error()
    assert len(mirror(database)) == 3


@pytest.mark.parametrize(
    ("table", "columns", "said"),
    [
        ("(id integer, changed integer)", "", "has no primary key"),
        (
            "(id integer primary key, changed integer)",
            "id: {type: integer, mask: redact}",
            "masked by `hash`",
        ),
    ],
)
def test_a_table_without_a_usable_key_names_the_fix(project, database, table, columns, said):
    database.run(f"create table items {table}")
    project.pipeline(STAGES % ("", columns))
    assert said in project.error()
    assert said in str(plan_path(project.root, None).datasets["p.s"])


def test_a_row_that_comes_back_behind_the_cursor_is_taken_again(project, database):
    replica(project, database, "price: {type: integer, min: 0}")
    run(
        database,
        "delete from items where price = 5",
        "insert into items values ('c', 1, -1, 4), ('d', 1, 1, 5)",
    )
    project.complete()
    database.run("insert into items values ('a', 1, 5, 1)")
    assert project.complete()["s"].counts.model_dump(include={"written", "quarantined"}) == {
        "written": 1,
        "quarantined": 0,
    }
    assert ("a", 1, 5) in mirror(database)


def test_a_column_that_seems_renamed_is_refused_until_that_is_said(project, database):
    replica(project, database)
    run(
        database,
        "alter table items rename column price to cost",
        "update items set cost = 8, changed = 4 where n = 2",
    )
    assert "`was: price`" in project.error()
    project.pipeline(STAGES % ("", "cost: {type: integer, was: price}"))
    assert plan_path(project.root, None).datasets["p.s"].fix is None
    project.complete()
    assert project.column("select cost from p.s order by 1") == [5, 7, 8]


@pytest.mark.parametrize("acquire", [", incremental: {cursor: changed}", ""])
def test_a_masked_column_does_not_come_in_the_clear_under_a_new_name(project, database, acquire):
    run(
        database,
        "create table items (id integer primary key, spare integer, secret text, changed integer)",
        "insert into items values (1, 0, 'diabetes', 1)",
    )

    def declare(columns):
        project.pipeline(
            f"s: {{acquire: {{from: db, object: items{acquire}}}, write: merge, columns: {{{columns}}}}}"
        )

    declare("secret: {type: text, mask: hash}")
    project.complete()
    run(database, "alter table items drop column spare", "alter table items add column note text")
    project.complete()
    run(database, "alter table items rename column secret to illness", "update items set changed = 2")
    assert "give its declaration `source: illness`" in project.error()
    declare("secret: {type: text, mask: hash, source: illness}")
    project.complete()

    run(
        database,
        "alter table items rename column illness to former",
        "alter table items add column illness text",
        "update items set changed = 3",
    )
    assert "would be stored in the clear; declare `former`" in project.error()
    declare("secret: {type: text, mask: hash, source: illness}, former: {type: text, mask: hash}")
    project.complete()
    assert project.column("select former from p.s") == [hashed("diabetes")]

    swap = [("former", "x"), ("note", "former"), ("x", "note")]
    run(database, *(f"alter table items rename column {old} to {new}" for old, new in swap))
    assert "would be stored in the clear; declare `note`" in project.error()
    declare("secret: {type: text, mask: hash, source: illness}, former: {type: text, mask: hash}, note: text")
    assert "give `note` that mask" in project.error()
    assert project.files_holding(["diabetes"], inputs=["shop.db"]) == []


def test_a_class_follows_its_column_into_a_table_and_back(project, database):
    profile = (project.root / "patternops.yaml").read_text()
    project.write("patternops.yaml", profile.replace('"type"', '"cleared": ["pii"], "type"'))
    project.pipeline("""
        s: {transform: "select 1 as id, 'Ada' as who", columns: {who: {type: text, class: pii}}}
        out: {publish: {dataset: s, to: db, object: people, write: replace}}
    """)
    project.complete()
    project.pipeline(
        "s: {acquire: {from: db, object: people}}\nout: {publish: {dataset: s, object: a.csv}}", name="q"
    )

    assert "`who`" in project.error("out", name="q")
    assert not (project.root / "a.csv").exists()
