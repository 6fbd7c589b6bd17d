"""A table's log keeps a `merge` equal to the table."""

from tests.support.change_log import LONG, assert_mirrored, each_committed, stage
from tests.support.databases import on
from tests.support.project import hashed

pytestmark = on("postgres")


def test_every_kind_of_change_reaches_the_dataset_and_its_published_table(project, database):
    database.run(
        "create table t (id int primary key, v text); insert into t values (1, 'a'), (2, 'b'), (3, 'c')"
    )
    project.pipeline(stage() + "out: {publish: {dataset: t, to: db, object: mirror, write: merge}}")

    def run():
        counts = project.complete()["t"].counts
        assert_mirrored(project, database)
        assert database.rows("table mirror order by 1") == database.rows("table t order by 1")
        return counts.read, counts.written, counts.skipped

    assert run() == (3, 3, 0)
    assert run() == (0, 0, 0)
    each_committed(
        database,
        "insert into t values (4, ''), (5, null)",
        "update t set v = 'x' where id = 1; update t set v = 'y' where id = 1",
        "update t set id = 20 where id = 2",
        "delete from t where id = 3",
        "begin; delete from t; rollback",
        "begin; savepoint s; update t set v = 'undone'; rollback to s; insert into t values (6, 'é'); commit",
    )
    assert run() == (8, 7, 1)
    database.run("truncate t")
    assert run() == (0, 0, 0)
    each_committed(database, "insert into t values (7, 'g'), (8, 'h')", "delete from t where id = 7")
    assert run() == (3, 2, 1)


def test_a_change_gives_the_same_values_as_a_snapshot(project, database):
    database.run(
        """
        create type mood as enum ('ok', 'sad'); create domain positive as numeric(6, 2) check (value > 0);
        create table "T %" (
            id uuid primary key default gen_random_uuid(), n bigint, d numeric(12, 3), bare numeric, f float8,
            r real, b boolean, day date, at timestamptz, wall timestamp, clock time, bytes bytea, j jsonb,
            list int[], words text[], cash money, span interval, m mood, p positive, fixed char(4), ip inet,
            "Odd ""name"" %s" text, twice bigint generated always as (n * 2 % 7) stored
        );
        alter database """
        + database.name
        + """ set datestyle = 'German'
    """
    )
    project.pipeline("""
        changes: {acquire: {from: db, object: "T %", incremental: log}, write: merge, columns: {bare: "decimal(9,3)", cash: "decimal(9,2)"}}
        whole: {acquire: {from: db, object: "T %"}, columns: {bare: "decimal(9,3)", cash: "decimal(9,2)"}}
    """)
    project.complete()
    database.run("""
        insert into "T %" values (
            default, 12, 1.5, 1.234, 0.1, 0.1, true, '2027-01-31', '2027-01-31 10:00+02', '2027-01-31 10:00:00.5',
            '23:59:59.25', '\\x00ff', '{"a": [1.50]}', '{1,NULL}', '{"a,b",""}', 1234.5, '1 day 2 hours', 'sad',
            3, 'ab', '10.0.0.1', E'tab\\t"q"\\n\\\\'
        );
        insert into "T %" default values;
        insert into "T %" (day) values ('infinity')
    """)
    stages = project.complete()
    assert stages["changes"].counts.quarantined == stages["whole"].counts.quarantined == 1
    found = project.records("from p.changes order by n")
    assert found == project.records("from p.whole order by n")
    assert (found[0]["twice"], found[0]["bytes"], found[0]["list"]) == (3, b"\x00\xff", "[1,null]")


def test_a_long_value_that_an_update_leaves_alone_stays_also_under_a_mask(project, database):
    database.run(f"""
        create table t (id int primary key, n int, body text, secret text);
        insert into t select n, 0, {LONG % "b"}, {LONG % "s"} from generate_series(1, 40) n
    """)
    (secret,) = set(database.column("select secret from t"))
    project.pipeline(stage(more="columns: {secret: {type: text, mask: hash, required: true}}"))
    project.complete()
    each_committed(
        database, "update t set n = 1", "update t set id = 100 where id = 1", "delete from t where id = 2"
    )
    assert project.complete()["t"].counts.quarantined == 0
    assert_mirrored(project, database, columns="id, n, body")
    assert set(project.column("select secret from p.t")) == {hashed(secret)}
    assert project.files_holding([secret[:64]]) == []


def test_the_table_may_be_altered_in_ways_that_the_log_does_not_show(project, database):
    database.run("""
        create type mood as enum ('ok');
        create table t (id int primary key, n smallint, d numeric(4, 1), m mood);
        insert into t values (1, 1, 1, 'ok'), (2, 2, 2, 'ok'), (3, 3, 3, 'ok')
    """)
    project.pipeline(stage())
    project.complete()

    def rows_read_after(*statements):
        each_committed(database, *statements)
        read = project.complete()["t"].counts.read
        assert_mirrored(project, database)
        return read

    # A column that begins empty needs no snapshot.
    changes = (
        "update t set n = 5 where id = 1",
        "alter table t add v text",
        "update t set v = 'v' where id = 2",
    )
    assert rows_read_after(*changes) == 2
    assert rows_read_after("alter table t add w int default 7") == 3
    rows_read_after("alter table t alter n type bigint using n * 10000000000, alter d type numeric(9, 3)")
    rows_read_after("update t set d = 123456.789 where id = 1")
    rows_read_after("alter type mood rename value 'ok' to 'fine'")
    rows_read_after(
        "create table new (like t including all); insert into new select * from t where id > 1; drop table t; alter table new rename to t"
    )
    assert rows_read_after("delete from t where id = 2") == 1

    database.run("alter table t rename v to u")
    assert "has lost `v` and gained `u`; if it was renamed" in project.error("t")


def test_partitions_are_followed(project, database):
    database.run("""
        create table t (id int primary key, v text) partition by range (id);
        create table low partition of t for values from (0) to (10);
        create table high partition of t for values from (10) to (20);
        insert into t values (1, 'a'), (2, 'b'), (11, 'c')
    """)
    project.pipeline(stage())
    detached = "alter table t detach partition low; update low set v = 'x'; alter table t attach partition low for values from (0) to (10)"
    for statement in (
        "select",
        "update t set id = 12 where id = 1",
        detached,
        "truncate low",
        "drop table high",
    ):
        database.run(statement)
        project.complete()
        assert_mirrored(project, database)


def test_the_quarantine_holds_only_the_latest_change_of_a_key(project, database):
    database.run(
        "create table t (id int primary key, n int); insert into t select n, n from generate_series(1, 4) n"
    )
    rules = "columns: {n: {type: integer, min: %d, required: true}}, policy: {quarantine: {limit: 100%%}}"
    project.pipeline(stage(more=rules % 0, acquire=", where: n < 100"))
    project.complete()
    each_committed(
        database,
        "insert into t values (5, null); update t set n = 5 where id = 5",
        "update t set n = -1 where id < 4",
        "update t set n = 100 where id = 4",
    )
    assert project.complete()["t"].counts.quarantined == 3
    assert project.rows("from p.t order by 1") == [(1, 1), (2, 2), (3, 3), (5, 5)]

    each_committed(database, "delete from t where id = 1", "update t set n = 2 where id = 2")
    project.complete()
    assert project.column("select id from p.t__quarantine") == ["3"]
    project.pipeline(stage(more=rules % -1, acquire=", where: n < 100"))
    project.cli("quarantine", "replay", "p.yaml", "--stage", "t")
    assert project.rows("from p.t order by 1") == [(2, 2), (3, -1), (5, 5)]


def test_a_key_may_hold_null(project, database):
    database.run("""
        create table t (id int primary key, region text, n int); alter table t replica identity full;
        insert into t values (1, null, 0), (2, null, 0)
    """)
    project.pipeline(stage(mode="{mode: merge, key: [id, region]}"))
    project.complete()
    each_committed(database, "update t set n = 1", "update t set n = 2", "delete from t where id = 2")
    project.complete()
    assert project.rows("from p.t") == [(1, None, 2)]


def test_missing_keep_keeps_an_invalid_row_through_a_truncation(project, database):
    database.run("create table t (id int primary key, n int); insert into t values (1, 1), (2, null)")
    project.pipeline(
        stage(mode="{mode: merge, missing: keep}", more="columns: {n: {type: integer, required: true}}")
    )
    for statement in ("select", "truncate t"):
        database.run(statement)
        project.complete()
    assert project.column("select id from p.t__quarantine") == ["2"]


def test_missing_keep_keeps_deleted_rows_as_they_last_were(project, database):
    database.run(
        f"create table t (id int primary key, n int, body text); insert into t values (1, 0, {LONG % ''})"
    )
    (body,) = database.column("select body from t")
    project.pipeline(stage(mode="{mode: merge, missing: keep}"))
    for statement in ("select", "update t set n = 1; insert into t values (2); delete from t", "truncate t"):
        database.run(statement)
        project.complete()
    assert project.rows("from p.t order by 1") == [(1, 1, body), (2, None, None)]


def test_an_edit_of_what_is_taken_reaches_the_rows_that_have_not_changed(project, database):
    database.run(
        "create table t (id int primary key, n int, v text); insert into t values (1, 5, 'a'), (2, 15, 'b')"
    )
    columns = "other_columns: drop, columns: {id: integer, n: {type: integer, unique: true}%s}"
    project.pipeline(stage(more=columns % "", acquire=", where: n < 10"))
    project.complete()
    project.pipeline(stage(more=columns % ", v: text", acquire=", where: n > 10"))
    assert project.json("plan")["datasets"]["p.t"]["stored_rows"] == "rebuilt"
    project.complete()
    assert project.rows("from p.t") == [(2, 15, "b")]
    database.run("truncate t; insert into t values (3, 15, 'c')")
    project.complete()
    assert project.rows("from p.t") == [(3, 15, "c")]


def test_a_renamed_column_keeps_its_mask_and_one_that_returns_is_empty(project, database):
    database.run(
        "create table t (id int primary key, note text, secret text); insert into t values (1, 'old', 'diabetes')"
    )
    project.pipeline(stage(more="columns: {secret: {type: text, mask: redact}}"))
    for statement in ("select", "alter table t drop note", "alter table t add note text"):
        database.run(statement)
        project.complete()
    assert project.column("select note from p.t") == [None]

    database.run("alter table t rename secret to old_secret; alter table t add secret text")
    assert "would be stored in the clear; declare `old_secret`" in project.error("t")
    assert project.files_holding(["diabetes"]) == []


def test_erasing_readmitting_and_restoring_leave_the_right_rows(project, database):
    database.run(
        "create table t (id int primary key, email text); insert into t values (1, 'a@example.com'), (2, 'b@example.com')"
    )
    project.pipeline(stage(more="columns: {email: {type: text, class: pii}}"))
    project.complete()
    erase = ("erase", "--column", "email", "--value", "a@example.com", "--yes")
    assert "give one" in project.cli(*erase, "--column", "other", status=2).stderr
    project.cli(*erase)
    database.run("update t set email = 'a@example.com'")
    project.complete()
    assert project.rows("from p.t") == []
    assert project.files_holding(["a@example.com"]) == []

    project.cli(*erase, "--readmit")
    project.complete()
    assert_mirrored(project, database)
    database.run("delete from t where id = 1")
    project.complete(run_id="undone")
    project.cli("restore", "p.t", "--before-run", "undone", "--yes")
    project.complete()
    assert_mirrored(project, database)


def test_one_huge_transaction_under_a_hashed_key(project, database):
    database.run("create table t (id int primary key, n int)")
    project.pipeline(stage(more="columns: {id: {type: integer, mask: hash}}"))
    project.complete()
    database.run(f"alter database {database.name} set logical_decoding_work_mem = '1MB'")
    database.run("""
        insert into t select n, 1 from generate_series(1, 60000) n;
        update t set n = 2 where id % 2 = 0; delete from t where id > 50000
    """)
    assert project.complete()["t"].counts.read == 100_000
    assert project.rows("select count(*), sum(n) from p.t") == [(50_000, 75_000)]
    assert project.column(f"select n from p.t where id = '{hashed('2')}'") == [2]
