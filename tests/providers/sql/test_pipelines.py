"""Databases from end to end, as pipelines use them."""

import subprocess
import sys
from decimal import Decimal

import pytest

from patternops_core.toolkit.database.column_checks import BatchChecker
from patternops_core.toolkit.database.postgresql import PostgreSQL
from tests.support.databases import KNOWN, POSTGRESQL, cut_at_commit, on, soon
from tests.support.processes import killed

DAY = "2024-01-01"
COMMIT = "patternops_core.toolkit.database.session:Session.commit"
# How the dataset is written, how it is published, and the table's rows after the second run.
MODES = {
    "replace": ("replace", "replace", [(2, "new"), (3, "new")]),
    "append": ("append", "append", [(1, "old"), (2, "new"), (2, "old"), (3, "new")]),
    "merge": ("{mode: merge, key: id}", "{mode: merge, key: id}", [(1, "old"), (2, "new"), (3, "new")]),
    "window": ("replace", "{mode: window, column: day}", [(2, "new"), (3, "new")]),
}
BEFORE = [(1, "old"), (2, "old")]


def published(database):
    return database.rows("select id, v from t order by id, v")


def prepare(project, mode):
    """One run published, and the next batch waiting. Gives what the table must have after it."""
    written, write, rows = MODES[mode]
    project.pipeline(
        f"s: {{acquire: {{object: a.csv}}, write: {written}}}\nout: {{publish: {{dataset: s, to: db, object: t, write: {write}}}}}"
    )
    project.write("a.csv", f"id,v,day\n1,old,{DAY}\n2,old,{DAY}\n")
    project.complete(window=DAY)
    project.write("a.csv", f"id,v,day\n2,new,{DAY}\n3,new,{DAY}\n")
    return rows


@on("postgres", "sqlite")
@pytest.mark.parametrize("mode", MODES)
def test_kill_it_on_either_side_of_the_commit_and_run_it_again(database, project, mode):
    after = prepare(project, mode)

    for when, visible in (("before", BEFORE), ("after", after)):
        killed(project.root, COMMIT, when, "run", ".", "--run-id", "r", "--window", DAY)
        assert published(database) == visible

    project.complete(run_id="r")
    assert published(database) == after


@on("mysql")
def test_kill_a_merge_into_mysql_on_either_side_of_the_commit(database, project):
    test_kill_it_on_either_side_of_the_commit_and_run_it_again(database, project, "merge")


@on(*POSTGRESQL)
@pytest.mark.parametrize("lands", [True, False])
def test_a_commit_that_gets_no_answer_is_looked_up(database, project, lands):
    after = prepare(project, "append")

    with cut_at_commit(database.url, lands=lands) as url:
        database.reach_by(url)
        result = project.complete()["out"]

    assert (result.attempts, result.rows_written, published(database)) == (1 if lands else 2, 2, after)


@on("postgres")
def test_a_database_that_goes_away_is_tried_again(database, project, monkeypatch):
    def cutting_once(owner, name):
        original = getattr(owner, name)

        def cut(*arguments):
            monkeypatch.setattr(owner, name, original)
            database.cut_ours()
            return original(*arguments)

        monkeypatch.setattr(owner, name, cut)

    database.run("create table source as select generate_series(1, 1000) as id")
    project.pipeline(
        "s: {acquire: {from: db, object: source}}\nout: {publish: {dataset: s, to: db, object: t, write: append}}"
    )
    cutting_once(PostgreSQL, "fetch")
    cutting_once(BatchChecker, "_checked")

    assert [each.attempts for each in project.complete().values()] == [2, 2]
    assert database.rows("select count(*), count(distinct id) from t") == [(1000, 1000)]


@on(*KNOWN)
def test_every_type_makes_the_round_trip(database, project):
    values = {
        "integer": ["-9223372036854775807", "0"],
        "decimal(15,8)": ["1234567.12345678", "0.00000001", "0"],
        "float": ["0.30000000000000004", "1e308", "-inf"],
        "boolean": ["true", "false"],
        "text": ["", ' "a",\\N\r\né😀 ', "007"],
        "date": ["0001-01-01", "9999-12-31"],
        "timestamp": ["2024-03-31 02:30:00.000001+05:45", "1800-01-01 00:00:00Z"],
        "datetime": ["2024-03-31 02:30:00.5"],
        "time": ["23:59:59.999999", "00:00:00"],
        "binary": ["\\x00\\xFF", ""],
        "json": ['{"a": [1, null]}', "1.10", '"x"'],
    }
    native = {"integer": "bigint", "float": "double", "timestamp": "timestamptz", "binary": "blob"}
    rows = [
        ", ".join(
            f"cast({f'$${texts[row]}$$' if row < len(texts) else 'null'} as {native.get(type_, type_)}) as c{index}"
            for index, (type_, texts) in enumerate(values.items())
        )
        for row in range(4)
    ]
    project.write(
        "all.sql", " union all ".join(f"select {row} as n, {items}" for row, items in enumerate(rows))
    )
    declared = ", columns: {c8: time}" if database.is_sqlite else ""
    project.pipeline(
        """
        s: {transform: {sql_file: all.sql}}
        out: {publish: {dataset: s, to: db, object: every.type, write: {mode: merge, key: n}}}
        """
    )
    project.pipeline(f"back: {{acquire: {{from: db, object: every.type}}{declared}}}", name="q")

    project.complete()
    project.complete()
    project.complete("q")

    sent = project.records("select * from p.s order by n")
    assert (project.records("select * from q.back order by n"), len(sent)) == (sent, 4)


@on(*POSTGRESQL)
def test_the_server_reads_only_the_rows_past_the_cursor(database, project):
    def rows_read_by_the_server():
        soon(lambda: not database.ours())
        return database.column(
            "select seq_tup_read + idx_tup_fetch from pg_stat_user_tables where relname = 't'"
        )[0]

    database.run(
        "create table t (id bigint primary key); insert into t select generate_series(1, 20000); analyze t"
    )
    project.pipeline("s: {acquire: {from: db, object: t, incremental: {cursor: id}}}")
    project.complete()
    soon(lambda: rows_read_by_the_server() >= 20_000)
    before = rows_read_by_the_server()
    database.run("insert into t values (20001), (20002)")

    assert project.complete()["s"].rows_written == 2
    assert 0 < soon(lambda: rows_read_by_the_server() - before) < 100


@on("sqlite")
def test_sqlite_keeps_its_cursor_and_quarantines_text_in_an_integer_column(database, project):
    database.run(
        "create table t (id integer primary key, n integer); insert into t values (1, 1), (2, 2), (3, 3)"
    )
    project.pipeline("s: {acquire: {from: db, object: t, incremental: {cursor: id}}}")
    project.complete()
    database.run("insert into t values (4, 'n/a'), (5, 5)")

    result = project.complete()["s"]

    assert (result.rows_read, result.rows_written) == (3, 1)
    assert project.rows("select n, _reasons from p.s__quarantine") == [("n/a", ["n.type"])]


@on(*POSTGRESQL)
def test_odd_values_are_quarantined_once_and_do_not_move_the_cursor(database, project):
    database.run(
        f"create table t (id int, day date, n numeric); insert into t values (1, '{DAY}', 1), (2, 'infinity', 1), (3, '{DAY}', 'NaN'), (4, '{DAY}', 2)"
    )
    project.pipeline(
        's: {acquire: {from: db, object: t, incremental: {cursor: day}}, columns: {n: "decimal(6,2)"}}'
    )
    assert "`day` in `t` has values that a dataset cannot hold" in project.complete()["s"].warnings[0]
    database.run("insert into t values (5, '2024-01-02', 3), (6, '2024-01-02', 3)")

    project.complete()

    assert project.column("select id from p.s order by id") == [1, 4, 5, 6]
    assert project.rows("select id, _reasons from p.s__quarantine order by id") == [
        ("2", ["malformed"]),
        ("3", ["n.type"]),
    ]


@on("postgres", "sqlite")
@pytest.mark.parametrize("read", ["{}", '{decimal: ","}'])
def test_a_numbers_point_never_parts_thousands(database, project, read):
    database.run(
        "create table t (a numeric, b numeric); insert into t values (1.234, 1.234), (2.345, 2.345), (7, 7.5)"
    )
    project.pipeline(
        f"s: {{acquire: {{from: db, object: t, read: {read}}}, columns: {{a: integer}}, policy: {{quarantine: {{limit: 9}}}}}}"
    )

    project.complete()

    assert project.rows("select a, b from p.s") == [(7, Decimal("7.5"))]


@on("postgres")
def test_a_stages_timeout_ends_a_blocked_read(database, project):
    database.run("create table t (id int)")
    database.session().execute("begin; lock table t")
    project.pipeline("s: {acquire: {from: db, object: t}, policy: {timeout: 1s, retry: {max: 0}}}")

    assert "went over its timeout" in project.error()


@pytest.mark.parametrize("type_", ["postgres", "sql"])
@pytest.mark.parametrize(
    ("stage", "message"),
    [
        ("publish: {dataset: s, to: db, object: t}", "add `write` with the mode"),
        (
            "publish: {dataset: s, to: db, object: t, write: {mode: history, key: id}}",
            "`history` cannot be published",
        ),
        (
            "publish: {dataset: s, to: db, object: t, write: {mode: replace, allow_empty: true}}",
            "always mirrors its dataset",
        ),
        ("publish: {dataset: s, to: db, object: patternops_receipts, write: append}", "holds the receipts"),
        ("acquire: {from: db, object: t, read: {delimiter: ';'}}", "`delimiter` is for files"),
        ("acquire: {from: db, object: 't_*'}", "not found by a pattern"),
        ("acquire: {from: db, object: a.b.c}", "write `table` or `schema.table`"),
    ],
)
def test_what_a_table_cannot_do_is_refused_at_validation(project, type_, stage, message):
    project.write(
        "patternops.yaml",
        f"profiles: {{test: {{connections: {{db: {{type: {type_}, url: '${{env:UNSET}}'}}}}}}}}",
    )
    project.pipeline(f"s: {{transform: select 1 as id}}\nother: {{{stage}}}")

    (problem,) = project.problems()
    assert message in problem


def test_describing_the_providers_imports_no_driver():
    code = (
        "import sys; from patternops_core.registry import providers\n"
        "for name in ('postgres', 'sql'): providers.resolve('connection', name)\n"
        "print(sorted({'psycopg', 'sqlalchemy', 'pyarrow'} & set(sys.modules)))"
    )

    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
