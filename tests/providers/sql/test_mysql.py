"""What is MySQL's own. The test server is in +05:30, is not strict, and has latin1 as its default."""

import gc
import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from traceback import format_exception

import pyarrow as pa
import pytest

from patternops_core.contracts.connection import Bound
from patternops_core.contracts.errors import (
    CommitConflictError,
    StageTimeoutError,
    TerminalError,
    TransientError,
)
from patternops_core.intake import open_transactions
from tests.support.databases import (
    PUBLISHER,
    Timer,
    as_rows,
    connection_to,
    on,
    pausing,
    records,
    soon,
    valid,
)
from tests.support.destinations import TYPES, fail

pytestmark = [on("mysql"), pytest.mark.filterwarnings("error")]

INSTANT, WALL = pa.timestamp("us", "UTC"), pa.timestamp("us")
NOON = datetime(2024, 1, 2, 12, tzinfo=UTC)
WALL_NOON = NOON.replace(tzinfo=None)
NINE_GIGABYTES = """
    create table d as with recursive n(i) as (select 0 union all select i + 1 from n where i < 999) select i from n;
    create view t as select repeat('x', 9000) as v from d a, d b
"""
VALUES = [
    ("timestamp(6) null", "'2024-01-02 12:00:00.000001'", INSTANT, NOON.replace(microsecond=1)),
    ("datetime(3)", "'2024-01-02 12:00:00.120'", WALL, WALL_NOON.replace(microsecond=120_000)),
    ("date", "'9999-12-31'", pa.date32(), date.max),
    ("time(1)", "'23:59:59.5'", pa.time64("us"), time(23, 59, 59, 500_000)),
    ("year", "2024", pa.int64(), 2024),
    ("tinyint(1)", "2", pa.int64(), 2),
    ("int(5) zerofill", "7", pa.int64(), 7),
    ("bigint unsigned", str(2**64 - 1), pa.decimal128(20, 0), Decimal(2**64 - 1)),
    ("bit(1)", "1", pa.bool_(), True),
    ("bit(12)", "b'100000000001'", pa.int64(), 2049),
    ("bit(64)", str(2**63), pa.decimal128(20, 0), Decimal(2**63)),
    ("decimal(65,30)", "1e-30", "untyped", f"0.{'0' * 29}1"),
    ("decimal(8,2)", "-1.5", pa.decimal128(8, 2), Decimal("-1.50")),
    ("float", "16777215", pa.float32(), 16777215.0),
    ("double", "0.1e0 + 0.2e0", pa.float64(), 0.1 + 0.2),
    ("binary(3)", "'a'", pa.binary(), b"a\0\0"),
    ("varbinary(3)", "x'ff00'", pa.binary(), b"\xff\0"),
    *((f"{size}blob", "'text'", pa.binary(), b"text") for size in ("tiny", "", "medium", "long")),
    ("point", "point(1, 2)", pa.binary(), struct.pack("<IBIdd", 0, 1, 1, 1, 2)),
    ("varchar(9) character set utf8mb4 collate utf8mb4_bin", "'😀 '", pa.string(), "😀 "),
    ("text", "'é'", pa.string(), "é"),
    ("enum('b', 'a')", "'a'", pa.string(), "a"),
    ("set('x', 'y')", "'y,x'", pa.string(), "x,y"),
    ("json", """'{"a": ["😀", null]}'""", "json", '{"a": ["😀", null]}'),
]


def test_each_type_is_read_as_its_value(database):
    columns = ", ".join(f"c{index} {each[0]}" for index, each in enumerate(VALUES))
    values = ", ".join(each[1] for each in VALUES)
    database.run(
        f"create table t ({columns}); insert into t values ({values}); insert into t values (); create view v as table t"
    )
    database.reach_by(database.url.replace("+pymysql", "") + "?charset=latin1")

    for name in ("t", "v"):
        part = database.part(name)
        assert [kind for _, kind in part.columns] == [each[2] for each in VALUES]
        assert valid(part) == [tuple(each[3] for each in VALUES), (None,) * len(VALUES)]
    assert [each.nulls for each in database.connection.survey("t", 10).columns] == [1] * len(VALUES)


def test_a_value_that_no_dataset_holds_marks_its_row(database):
    cases = [
        ("date", "2024-01-01", ["0000-00-00", "2024-00-10", "2024-02-30", "0000-01-01"]),
        ("datetime", "2024-01-01", ["0000-00-00"]),
        ("timestamp null", "2024-01-01", ["0000-00-00"]),
        ("time", "12:00", ["24:00", "838:59:59", "-00:00:01", "100:00"]),
        ("boolean comment 'boolean'", "1", ["2", "-1"]),
    ]
    for index, (type_, usual, odd) in enumerate(cases):
        rows = ", ".join(f"('{each}')" for each in (usual, *odd))
        database.run(
            f"set sql_mode = allow_invalid_dates; create table t{index} (v {type_}); insert into t{index} values (null), {rows}"
        )
        warnings = []

        null, kept, *marked = records(database.part(f"t{index}"), warnings.append)

        assert (null, kept[1], marked, len(warnings)) == ((None, False), False, [(None, True)] * len(odd), 1)


def test_zero_dates_are_null_once_the_stage_says_so(database, project):
    database.run(
        "create table t (id int, seen datetime not null); insert into t values (1, 0), (2, '2024-01-02 12:00')"
    )
    project.pipeline("s: {acquire: {from: db, object: t}, policy: {quarantine: {limit: 100%}}}")
    result = project.complete()["s"]
    assert (result.rows_quarantined, "`0000-00-00` is in `read.nulls`" in str(result.warnings)) == (1, True)

    project.pipeline("s: {acquire: {from: db, object: t, read: {nulls: ['0000-00-00']}}}")
    project.complete()

    assert project.rows("select id, seen from p.s order by id") == [(1, None), (2, WALL_NOON)]


def test_bounds_are_compared_as_the_values_are_read(database):
    database.run(
        "create table t (at timestamp null, v varchar(9)); insert into t values ('2024-01-02 12:00', 'é')"
    )
    part, in_tokyo = database.part(), NOON.astimezone(timezone(timedelta(hours=9)))

    def count(*bound):
        return len(valid(part.narrowed([Bound(*bound)])))

    assert [count("at", operator, (in_tokyo,)) for operator in ("<", "<=", ">=", ">")] == [0, 1, 1, 0]
    assert (count("at", "<", (NOON.replace(year=9999),)), part.highest("at")) == (1, NOON)
    assert (count("v", "in", ("😀", "é")), count("v", "in", ("\\' or 1 -- %s",))) == (1, 0)


def test_every_type_is_published_and_read_back_as_itself(database):
    values = {
        "integer": [-(2**63), 0],
        "decimal(38,20)": [Decimal("123456789012345678.00000000000000000001"), Decimal(0)],
        "float": [0.1 + 0.2, 5e-324],
        "boolean": [True, False],
        "text": ["", " 'a',\\N\0\r\né😀 %s " * 9000],
        "date": [date.min, date.max],
        "timestamp": [datetime(1800, 1, 1, tzinfo=UTC), datetime.max.replace(tzinfo=UTC)],
        "datetime": [WALL_NOON, WALL_NOON.replace(microsecond=1)],
        "time": [time.max, time.min],
        "binary": [b"", b"\0\xff'\\" * 20_000],
        "json": ['{"a": [0.30000000000000004, null, 18446744073709551615]}', '"1234567890123456789012"'],
    }
    types = {f"c{index}": type_ for index, type_ in enumerate(values)}
    rows = [*zip(*values.values(), strict=True), (None,) * len(types)]

    for _ in range(2):
        database.deliver("merge", rows, types, key=list(types))

    assert sorted(valid(database.part()), key=str) == sorted(rows, key=str)


def test_a_column_that_would_change_values_is_refused(database):
    cases = [
        ("datetime", "datetime", WALL_NOON.replace(microsecond=500_000), "would round"),
        ("time(3)", "time", time(1, 2, 3, 4), "would round"),
        ("datetime(6)", "timestamp", NOON, r"change the column to datetime\(6\) comment 'utc'"),
        ("timestamp(6) null", "timestamp", NOON.replace(year=2040), "only 1970 to 2038"),
        ("float", "float", 0.1, "would not keep"),
        ("double(8,2)", "float", 0.125, "would not keep"),
        ("double", "float", float("nan"), "NaN or infinity"),
        ("decimal(8,2)", "decimal(8,3)", Decimal("1.005"), "would not keep"),
        ("tinyint", "integer", 300, r"out of its column's range \(error 1264, column `v`\)"),
        ("int unsigned", "integer", -1, "range"),
        ("bit(2)", "integer", 4, "too long|range"),
        ("year", "integer", 24, "would not keep"),
        ("int auto_increment primary key", "integer", None, "would number the rows"),
        ("int not null", "integer", None, "a NULL is not allowed"),
        ("varchar(2)", "text", "ab ", "would cut"),
        ("tinytext character set utf8mb4", "text", "é" * 127 + "  ", "would cut"),
        ("char(3)", "text", "a ", "respell"),
        ("varchar(9)", "text", "😀", "change it to utf8mb4"),
        ("binary(3)", "binary", b"a", "would cut or pad"),
        *(("enum('a', 'b')", "text", each, "respell") for each in ("A", "1", "a ", "")),
        *(("set('a', 'b')", "text", each, "respell") for each in ("b,a", "a,a", "c")),
        ("json", "json", "[0.12345678901234567891]", "would round"),
        ("json", "json", str(2**64 + 1), "would round"),
    ]
    for index, (native, type_, value, told) in enumerate(cases):
        database.run(f"create table t{index} (v {native})")
        with pytest.raises(TerminalError, match=told):
            database.deliver("append", [(value,), (value,)], {"v": type_}, table=f"t{index}", number=1)
        assert database.rows(f"table t{index}") == []


def test_a_narrow_column_is_taken_while_the_values_fit(database):
    cases = [
        ("int auto_increment primary key", "integer", 0),
        ("timestamp null", "timestamp", NOON),
        ("datetime(3)", "datetime", WALL_NOON.replace(microsecond=1000)),
        ("boolean", "boolean", True),
        ("bit(1)", "boolean", False),
        ("bit(9)", "integer", 49),
        ("char(3)", "text", "é"),
        ("binary(2)", "binary", b"\0a"),
        ("enum('it''s', 'a\\\\b, (c)')", "text", "a\\b, (c)"),
        ("set('a', 'b', 'c')", "text", "a,c"),
    ]
    database.run(f"create table t ({', '.join(f'c{index} {each[0]}' for index, each in enumerate(cases))})")
    row, types = tuple(each[2] for each in cases), {f"c{index}": each[1] for index, each in enumerate(cases)}

    database.deliver("merge", [row], types, key=["c0"])

    assert valid(database.part()) == [row]


@pytest.mark.parametrize(
    "own", [None, "varchar(2000) collate latin1_swedish_ci", "text collate utf8mb4_0900_ai_ci"]
)
def test_keys_that_differ_stay_apart_under_any_collation(database, own):
    if own:
        database.run(f"create table t (k {own}, n bigint, v {own})")
    types, keys = (
        {"k": "text", "n": "integer", "v": "text"},
        ["a", "A", "á", "a ", "x" * 1999 + "1", "x" * 1999 + "2"],
    )

    def merge(rows, gone=()):
        return database.deliver("merge", rows, types, key=["k"], order_by="n", deletions=as_rows(gone, types))

    assert merge([("a", 9, "v")]) == 1
    assert merge([(key, 1, "v") for key in keys]) == len(keys) - 1
    assert merge([("A", 2, "V")], [("á", 1, None)]) == 2

    assert sorted(database.rows("table t")) == [
        ("A", 2, "V"),
        ("a", 9, "v"),
        *((key, 1, "v") for key in keys[3:]),
    ]


def test_keys_that_a_unique_index_takes_for_one_are_refused_and_not_quoted(database):
    database.run(
        "create table t (id bigint, v varchar(50) primary key); insert into t values (1, 'ADA@EXAMPLE.ORG')"
    )
    hidden = "ada" + "@example.org"

    with pytest.raises(TerminalError, match=r"key `t.PRIMARY`.*collation utf8mb4_0900_bin") as caught:
        database.deliver("merge", [(2, hidden)], key=["v"])

    assert hidden not in "".join(format_exception(caught.value)).lower()
    assert database.column("select id from t") == [1]


@pytest.mark.parametrize("mode", ["replace", "merge"])
def test_ddl_commits_neither_rows_nor_a_receipt(database, mode):
    def deliver(rows, types):
        return database.deliver(
            mode, rows, types, key=["id"] * (mode == "merge"), deletions=as_rows([(1,)], {"id": "integer"})
        )

    wider = TYPES | {"more": "text"}
    with pytest.raises(TerminalError, match="the engine failed"):
        deliver(pausing(as_rows([(1, "a")], TYPES), fail), TYPES)
    assert (database.rows("table t"), database.connection.receipt("t", PUBLISHER)) == ([], None)

    deliver([(1, "a")], TYPES)
    with pytest.raises(TerminalError, match="the engine failed"):
        deliver(pausing(as_rows([(2, "b", "c")], wider), fail), wider)
    assert (database.rows("table t"), database.connection.receipt("t", PUBLISHER).number) == (
        [(1, "a", None)],
        1,
    )


def test_two_first_deliveries_take_turns_though_ddl_commits(database):
    def until_the_rival_waits():
        rivals.append(pool.submit(database.deliver, "append", [(2, "second")], number=1))
        soon(database.waits_for_a_lock)

    rivals = []
    with ThreadPoolExecutor() as pool:
        database.deliver("append", pausing(as_rows([(1, "first")], TYPES), until_the_rival_waits))

    assert (type(rivals[0].exception()), database.rows("table t")) == (CommitConflictError, [(1, "first")])


def test_tables_whose_names_differ_in_case_have_their_own_receipts(database):
    for table in ("t", "T", "t"):
        database.deliver("append", [(1, "a")], table=table)

    assert [database.connection.receipt(table, PUBLISHER).number for table in "tT"] == [2, 1]


def test_a_table_without_transactions_is_refused(database):
    database.run("create table t (id bigint, v text) engine MyISAM; insert into t values (1, 'a')")

    with pytest.raises(TerminalError, match=r"MyISAM table.*change its engine to InnoDB"):
        database.deliver("replace", [(2, "b")])
    assert valid(database.part()) == [(1, "a")]


def test_widening_keeps_the_rest_of_a_columns_definition(database):
    database.run(
        "create table t (id int, `Cost` int unsigned not null default 5 comment '9%, or `more`', unique (`Cost`))"
    )
    types = {"id": "integer", "price": "decimal(8,2)"}

    database.deliver(
        "append", [(1, Decimal("-7.25"))], types, widened=frozenset({"price"}), renamed={"price": ["cost"]}
    )

    ((_, definition),) = database.rows("show create table t")
    assert "`price` decimal(12,2) NOT NULL DEFAULT '5.00' COMMENT '9%, or `more`'" in definition
    assert ("UNIQUE KEY" in definition, database.rows("table t")) == (True, [(1, Decimal("-7.25"))])


def test_all_reads_see_one_snapshot_and_the_table_cannot_be_emptied_meanwhile(database):
    database.run("create table t (id int); insert into t values (1), (2)")
    part = database.part()

    database.run("delete from t where id = 2; insert into t values (3)")
    with pytest.raises(Exception, match="Lock wait timeout"):
        database.run("set lock_wait_timeout = 1; truncate t")

    assert valid(part) == valid(part) == [(1,), (2,)]


def test_rows_are_streamed_and_a_dropped_read_is_not_finished(database):
    database.run(NINE_GIGABYTES)
    part = database.part()

    assert len(next(part.read({0: None}, print))) == 16
    assert len(next(part.read({0: None}, print))) == 16
    part.database.close()

    gc.collect()
    soon(lambda: not database.ours())


def test_the_deadline_ends_a_query_on_both_sides(database):
    database.run("create view t as select sleep(600) + 1 as id")
    timer = Timer()

    def passes_while_it_runs():
        timer.passed = timer.passed or bool(database.ours("state = 'User sleep'"))
        timer.check()

    with pytest.raises(StageTimeoutError):
        records(database.part(check_deadline=passes_while_it_runs))
    soon(lambda: not database.ours("state = 'User sleep'"))


def test_a_connection_that_is_lost_during_a_read_is_transient(database):
    database.run(NINE_GIGABYTES)
    part = database.part()
    batches = part.read({0: None}, print)
    next(batches)

    database.run(f"kill {database.ours()[0]}")

    with pytest.raises(TransientError, match="was lost"):
        list(batches)
    part.database.close()
    gc.collect()


@pytest.mark.parametrize("cursor", ["id", "at"])
def test_a_row_that_commits_behind_the_cursor_arrives_once(database, project, monkeypatch, cursor):
    monkeypatch.setattr(open_transactions, "WAIT_SECONDS", 0)
    monkeypatch.setattr(open_transactions, "FIRST_WAIT_SECONDS", 0)
    database.run(
        "create table t (id serial, at timestamp(6) default now(6), v text); insert into t (v) values ('a')"
    )
    project.pipeline(f"s: {{acquire: {{from: db, object: t, incremental: {{cursor: {cursor}}}}}}}")
    project.complete()
    slow = database.session()
    slow.execute("begin")
    slow.execute("insert into t (v) values ('b')")
    database.run("insert into t (v) values ('c'), ('d')")
    project.complete()

    slow.execute("commit")

    assert project.complete()["s"].rows_written == 1
    assert project.column("select v from p.s order by id") == list("abcd")


def test_a_user_who_cannot_list_transactions_needs_a_lookback(database, project):
    database.run("create table t (at timestamp default now()); insert into t values ()")
    database.reach_by(database.role("select")[1])

    project.pipeline("s: {acquire: {from: db, object: t, incremental: {cursor: at}}}")
    assert "lacks the PROCESS privilege" in project.error()
    project.pipeline("s: {acquire: {from: db, object: t, incremental: {cursor: at, lookback: 1h}}}")
    assert project.complete()["s"].rows_written == 1


def test_the_documented_rights_are_enough_to_merge(database):
    database.deliver("merge", [(1, "a")], key=["id"])
    database.reach_by(database.role("select, insert, update, delete, create temporary tables")[1])

    assert database.deliver("merge", [(1, "b")], key=["id"]) == 1
    with pytest.raises(TerminalError, match="permission denied"):
        database.deliver("append", [(1, "b", "c")], TYPES | {"more": "text"})


def test_refusals_name_their_cause_and_quote_no_password(database, mysql_server, tmp_path):
    wrong, server = "hunter" + "22", database.url.rpartition("@")[2]
    verified = f"?ssl_ca={mysql_server['certificate']}"
    database.reach_by(database.url + verified)
    assert database.connection.check().endswith("with TLS")

    for url, told in (
        (f"mysql+pymysql://root:{wrong}@{server}", "the user or the password was refused"),
        (database.url + "_absent", "the database does not exist"),
        (database.url.rpartition("/")[0], "no database is named"),
    ):
        database.reach_by(url)
        with pytest.raises(TerminalError, match=told) as caught:
            database.part()
        assert wrong not in "".join(format_exception(caught.value))
    with socket.socket() as closed, pytest.raises(TransientError, match="could not be reached"):  # noqa: PT012
        closed.bind(("127.0.0.1", 0))
        connection_to("sql", f"mysql+pymysql://u@127.0.0.1:{closed.getsockname()[1]}/d", tmp_path).check()
