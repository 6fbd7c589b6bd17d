"""A published table whose key or write mode changes."""

import pytest

from tests.support.databases import on

pytestmark = on("sqlite", "postgres", "mysql")
BY_ID = "{mode: merge, key: [id], missing: keep}"
BY_BOTH = "{mode: merge, key: [id, shop], missing: keep}"


def define(project, write, *lines, table="t", columns=""):
    project.write("a.csv", "\n".join(lines) + "\n")
    project.pipeline(
        f"""
        s: {{acquire: {{object: a.csv}}, columns: {{id: integer{columns}}}}}
        out: {{publish: {{dataset: s, to: db, object: {table}, write: {write}}}}}
        """
    )


def send(project, *arguments, **options):
    define(project, *arguments, **options)
    project.complete()


def indexed(database):
    """The columns of each index that PatternOps has made."""
    with database.connection._publishing("t", lambda: None) as (opened, name):
        return [columns for columns, _ in opened.own_indexes(opened.describe(name)).values()]


@pytest.mark.parametrize(("write", "index"), [(BY_BOTH, [["id", "shop"]]), ("replace", [])])
def test_the_old_keys_index_does_not_refuse_rows_that_are_now_right(database, project, write, index):
    send(project, BY_ID, "id,shop,v", "1,x,a")
    database.run("create index theirs on t (id)")
    define(project, write, "id,shop,v", "1,x,a", "1,y,b")

    assert project.cli("plan").stdout.count("the index of its old key") == 1
    project.complete()

    assert database.rows("select id, shop, v from t order by v") == [(1, "x", "a"), (1, "y", "b")]
    assert indexed(database) == index
    database.run("drop index theirs" + " on t" * database.url.startswith("mysql"))


def test_a_table_in_another_schema_or_with_capitals_loses_the_index_too(database, project):
    name = "shop.Orders" if database.url.startswith("postgres") else "Orders"
    send(project, BY_ID, "id,shop,v", "1,x,a", table=name)
    define(project, BY_BOTH, "id,shop,v", "1,x,a", "1,y,b", table=name)

    assert project.complete()["out"].rows_written == 2


@pytest.mark.parametrize("before", [BY_BOTH, "append"])
def test_a_key_that_the_tables_rows_repeat_is_refused_until_they_do_not(database, project, before):
    send(project, before, "id,shop,v", "1,x,a", "1,y,b", "2,x,c")
    define(project, BY_ID, "id,shop,v", "1,x,new")

    assert "1 rows of `t` repeat the `id` of another" in project.error("out")
    assert database.column("select v from t order by v") == ["a", "b", "c"]
    database.run("delete from t where shop = 'y'")
    project.complete()
    assert database.column("select v from t order by v") == ["c", "new"]


def test_a_key_with_a_column_that_the_rows_lack_would_double_them(database, project):
    send(project, BY_ID, "id,v", "1,a", "2,b")
    define(project, BY_BOTH, "id,shop,v", "1,x,a", "1,y,c", "2,x,b")

    assert "2 rows of `t` have no value for its new key" in project.error("out")
    assert database.column("select v from t order by v") == ["a", "b"]
    send(project, BY_BOTH.replace("keep", "delete"), "id,shop,v", "1,x,a", "1,y,c", "2,x,b")
    assert database.rows("select id, shop from t order by v") == [(1, "x"), (2, "x"), (1, "y")]
    assert indexed(database) == [["id", "shop"]]


def test_a_renamed_key_keeps_its_index_and_its_rows_with_no_value(database, project):
    send(project, BY_BOTH, "id,shop,v", "1,,a", columns=", shop: text")
    renamed = BY_BOTH.replace("shop", "store")
    send(project, renamed, "id,store,v", "2,x,b", columns=", store: {type: text, was: shop}")

    assert database.rows("select id, store from t order by v") == [(1, None), (2, "x")]
    assert indexed(database) == [["id", "store"]]


def test_rows_that_lack_the_new_key_can_be_kept(database, project):
    send(project, BY_ID, "id,v", "1,a", "2,b")
    define(project, BY_ID.replace("[id]", "[code]"), "id,code,v", "3,x,c")
    assert "`--keep-progress`" in project.error("out")

    project.cli("run", "p.yaml", "--stage", "out", "--keep-progress")
    project.complete()
    assert database.column("select v from t order by v") == ["a", "b", "c"]


def test_a_backfill_under_a_new_key_is_checked_too(database, project):
    stages = """
        s: {acquire: {object: '{window_start:%%d}.csv'}}
        out: {publish: {dataset: s, to: db, object: t, write: %s}}
        """
    project.pipeline(stages % BY_ID)
    for day in (1, 2):
        project.write(f"0{day}.csv", f"id,v\n{day},a\n")
        project.complete(window=f"2026-03-0{day}")
    project.write("01.csv", "id,shop,v\n1,x,a\n")
    project.pipeline(stages % BY_BOTH)

    assert "no value for its new key" in project.error("out", window="2026-03-01")
