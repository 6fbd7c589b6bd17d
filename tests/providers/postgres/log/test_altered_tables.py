"""Whatever is done to a table between two runs, the next leaves its rows, or fails and names the fix."""

import pytest

from tests.support.change_log import each_committed, stage
from tests.support.databases import on

pytestmark = on("postgres")
TABLE = (
    "create table t (id int primary key, a text, b text); insert into t values (1, 'a', 'b'), (2, 'c', 'd')"
)
SWAP = "alter table t rename a to z; alter table t rename b to a; alter table t rename z to b"
UPDATE = "update t set a = 'é' where id = 1"


def version(database):
    return int(database.column("show server_version_num")[0]) // 10_000


def assert_followed(project, database, setup, *changes, write=""):
    database.run(setup)
    merge, history = (stage(mode=f"{{mode: {mode}{write}}}") for mode in ("merge", "history"))
    project.pipeline(merge + history.replace("t:", "versions:", 1))
    project.complete()
    each_committed(database, *changes)
    project.complete()
    rows = database.rows("table t order by id")
    assert project.rows("from p.t order by id") == rows
    current = "select * exclude (valid_from, valid_to) from p.versions where valid_to is null order by id"
    assert project.rows(current) == rows


@pytest.mark.parametrize(
    "changes",
    [
        (SWAP, UPDATE, SWAP),
        ("alter table t add c text", "update t set c = 'x'", "alter table t rename c to d"),
        ("alter table t add c text", "update t set c = 'x'", "alter table t drop c, add c text"),
    ],
    ids=["swapped", "renamed", "replaced"],
)
def test_a_change_reaches_its_column_whatever_that_was_called(project, database, changes):
    assert_followed(project, database, TABLE, *changes)


def test_a_row_stays_that_has_shared_its_key_for_a_while(project, database):
    assert_followed(
        project,
        database,
        TABLE,
        "alter table t drop constraint t_pkey, add primary key (id, a)",
        "insert into t values (1, 'other', ''); delete from t where a = 'other'",
        "alter table t drop constraint t_pkey, add primary key (id)",
    )


def test_a_field_that_a_type_gains_reaches_the_stored_rows(project, database):
    setup = "create type pair as (x int); create table t (id int primary key, v pair); insert into t values (1, row(1))"
    assert_followed(project, database, setup, "alter type pair add attribute y int")


def test_a_generated_column_follows_the_collation_of_its_input(project, database):
    database.run("create collation accents (locale = 'C.UTF-8')")
    kind = "virtual" if version(database) >= 18 else "stored"
    columns = f"""alter a type text collate accents, add g text generated always as (upper(a)) {kind}"""
    assert_followed(project, database, f"{TABLE}; alter table t {columns}", UPDATE)


@pytest.mark.parametrize(
    "identity", ["replica identity full", "drop constraint t_pkey, add primary key (id, g)"]
)
def test_a_table_with_a_generated_column_in_its_identity_can_still_be_updated(project, database, identity):
    columns = "add g text generated always as (upper(a)) stored, add unique (id)"
    setup = f"{TABLE}; alter table t {columns}; alter table t {identity}"
    assert_followed(project, database, setup, UPDATE, "delete from t where id = 2", write=", key: id")


def test_a_partition_is_refused_beside_its_table(project, database):
    database.run("""
        create table t (id int primary key) partition by range (id); create table part partition of t default
    """)
    project.pipeline(stage() + stage("part", more="after: t"))
    assert "is a partition of a table that the pipeline reads" in project.error("part")


@pytest.mark.parametrize(
    ("incremental", "write"), [("log", "merge"), ("{cursor: n}", "{mode: merge, missing: delete}")]
)
def test_a_column_whose_new_type_does_not_fit_is_refused(project, database, incremental, write):
    database.run("create table t (id int primary key, n int); insert into t values (1, 1), (2, 2)")
    source = f"{{from: db, object: t, incremental: {incremental}}}"
    project.pipeline(f"t: {{acquire: {source}, write: {write}, policy: {{quarantine: {{limit: 100}}}}}}")
    project.complete()
    database.run("alter table t alter id type text using 'k' || id")
    assert "`id` is stored as integer, but is text in the source now" in project.error("t")
    assert project.column("select id from p.t order by 1") == [1, 2]
    project.cli("run", "p.yaml", "--stage", "t", "--full-refresh")
    assert project.column("select id from p.t order by 1") == ["k1", "k2"]
