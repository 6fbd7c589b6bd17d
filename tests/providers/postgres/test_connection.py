"""What is PostgreSQL's own, through both providers."""

import math
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pytest

from patternops_core.contracts.connection import Bound
from patternops_core.contracts.errors import (
    StageTimeoutError,
    TerminalError,
    TransientError,
    UnknownOutcomeError,
)
from patternops_core.contracts.relation import UNTYPED
from tests.support.databases import (
    POSTGRESQL,
    PUBLISHER,
    Timer,
    as_rows,
    cut_at_commit,
    on,
    pausing,
    records,
    soon,
    valid,
)

pytestmark = on(*POSTGRESQL)

UUID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
TEXT = pa.string()
# Its type, its SQL, and the type and value that it is read as.
VALUES = [
    ("smallint", "-32768", pa.int64(), -32768),
    ("bigint", "9223372036854775807", pa.int64(), 2**63 - 1),
    ("numeric(38,10)", f"{'9' * 28}.0000000001", pa.decimal128(38, 10), Decimal(f"{'9' * 28}.0000000001")),
    ("numeric", f"{'1' * 50}.50", UNTYPED, f"{'1' * 50}.50"),
    ("numeric(50,1)", "1.5", UNTYPED, "1.5"),
    ("money", "1234.5", UNTYPED, "1234.50"),
    ("real", "0.5", pa.float32(), 0.5),
    ("float8", "0.30000000000000004", pa.float64(), 0.1 + 0.2),
    ("float8", "-Infinity", pa.float64(), -math.inf),
    ("float8", "5e-324", pa.float64(), 5e-324),
    ("boolean", "false", pa.bool_(), False),
    ("date", "0001-02-03", pa.date32(), date(1, 2, 3)),
    (
        "timestamptz",
        "1800-03-04 05:06:07.000008+02",
        pa.timestamp("us", "UTC"),
        datetime(1800, 3, 4, 3, 6, 7, 8, UTC),
    ),
    (
        "timestamp",
        "9999-12-31 23:59:59.999999",
        pa.timestamp("us"),
        datetime.fromisoformat("9999-12-31 23:59:59.999999"),
    ),
    ("time", "23:59:59.5", pa.time64("us"), time(23, 59, 59, 500_000)),
    ("bytea", "\\x00ff5c22", pa.binary(), b'\x00\xff\\"'),
    ("bytea", "", pa.binary(), b""),
    ("text", "", TEXT, ""),
    ("text", "NULL", TEXT, "NULL"),
    ("text", ' a,"b"\\\r\n\\.\n(é😀) ', TEXT, ' a,"b"\\\r\n\\.\n(é😀) '),
    ("char(3)", "a", TEXT, "a  "),
    ("json", '{"a":  1.10}', "json", '{"a":  1.10}'),
    ("jsonb", "null", "json", "null"),
    ("text[]", '{{a,NULL},{"",b}}', "json", '[["a",null],["","b"]]'),
    ("uuid", UUID, TEXT, UUID),
    ("mood", "glad", TEXT, "glad"),
    ("interval", "1 day 2 hours", TEXT, "1 day 02:00:00"),
    ("inet", "127.0.0.1", TEXT, "127.0.0.1"),
    ("timetz", "01:02:03+04", TEXT, "01:02:03+04"),
    ("pair", "(,)", TEXT, "(,)"),
    ("price", "1.5", pa.decimal128(6, 2), Decimal("1.50")),
]
OWN_TYPES = "create type mood as enum ('sad', 'glad'); create type pair as (a int, b int); create domain price as numeric(6,2)"
ODD_SETTINGS = {
    "TimeZone": "Asia/Kathmandu",
    "DateStyle": "SQL, DMY",
    "IntervalStyle": "sql_standard",
    "extra_float_digits": "-5",
    "bytea_output": "escape",
    "client_encoding": "LATIN1",
    "default_transaction_isolation": "serializable",
}


def test_every_type_is_read_exactly_whatever_the_servers_settings(database):
    columns = ", ".join(f"c{index} {each[0]}" for index, each in enumerate(VALUES))
    values = ", ".join(f"$${each[1]}$$" for each in VALUES)
    database.run(
        f"{OWN_TYPES}; create table t ({columns}); insert into t values ({values}); insert into t default values"
    )
    database.run(
        ";".join(
            f"alter database {database.name} set {key} = '{value}'" for key, value in ODD_SETTINGS.items()
        )
    )

    part = database.part()

    assert [kind for _, kind in part.columns] == [each[2] for each in VALUES]
    assert valid(part) == [tuple(each[3] for each in VALUES), (None,) * len(VALUES)]


@pytest.mark.parametrize(
    ("type_", "usual", "odd"),
    [
        ("numeric(6,2)", "1", ["NaN"]),
        ("date", "2024-01-01", ["infinity", "-infinity", "0044-03-15 BC", "10000-01-01"]),
        ("timestamptz", "2024-01-01", ["infinity", "0044-03-15 BC", "12024-01-01"]),
        ("timestamp", "2024-01-01", ["-infinity", "0001-01-01 BC"]),
        ("time", "12:00", ["24:00"]),
    ],
)
def test_a_value_that_no_dataset_holds_marks_its_row(database, type_, usual, odd):
    rows = ", ".join(f"('{each}')" for each in (usual, *odd))
    database.run(f"create table t (v {type_}); insert into t values (null), {rows}")
    part, warnings = database.part(), []

    null, kept, *marked = records(part, warnings.append)

    assert (null, kept[1], marked, len(warnings)) == ((None, False), False, [(None, True)] * len(odd), 1)
    assert part.every_nth("v", 1) == [kept[0]]


def test_bounds_are_bound_as_values(database):
    database.run(
        f"{OWN_TYPES}; create table t (v text, m mood, id uuid); insert into t values ('a''; --%s', 'sad', '{UUID}'), ('b', 'glad', null)"
    )
    hostile = Bound("v", "in", ("a'; --%s",))

    assert valid(
        database.part().narrowed([hostile, Bound("m", "in", ("sad", "none")), Bound("id", "in", (UUID, "x"))])
    ) == [("a'; --%s", "sad", UUID)]
    database.run("create view cursors as select 'a''; --%s' as v, statement from pg_cursors where name <> ''")
    ((_, statement),) = valid(database.part("cursors").narrowed([hostile]))
    assert "IN ($1" in statement


def test_a_source_cannot_write(database):
    database.run("create sequence s; create view t as select nextval('s')")

    with pytest.raises(TerminalError, match="25006"):
        records(database.part())


def test_a_read_that_waits_for_a_reload_sees_its_rows(database):
    database.run("create table t as select 1 as id")
    loader = database.session()
    loader.execute("begin; truncate t; insert into t values (2)")

    with ThreadPoolExecutor() as pool:
        rows = pool.submit(lambda: valid(database.part()))
        soon(lambda: database.ours("wait_event_type = 'Lock'"))
        loader.execute("commit")

    assert rows.result() == [(2,)]


@pytest.mark.parametrize("verb", ["read", "publish"])
def test_the_deadline_ends_a_wait_for_a_lock_on_the_server_too(database, verb):
    database.deliver("append", [])
    database.session().execute("begin; lock table t")
    timer = Timer()

    with ThreadPoolExecutor() as pool:
        work = (database.part,) if verb == "read" else (database.deliver, "append", [(1, "a")])
        outcome = pool.submit(*work, check_deadline=timer.check)
        soon(lambda: database.ours("wait_event_type = 'Lock'"))
        timer.passed = True

    assert isinstance(outcome.exception(), StageTimeoutError)
    soon(lambda: not database.ours())


def test_a_role_needs_only_what_the_manual_says_and_keeps_its_grants(database):
    database.deliver("append", [(1, "a")], table="sales.t")
    role, url = database.role()
    database.reach_by(url)

    with pytest.raises(TerminalError, match=r"permission denied for schema sales \(SQLSTATE 42501\); grant"):
        records(database.part("sales.t"))
    database.run(f"grant usage on schema sales to {role}")
    with pytest.raises(TerminalError, match="permission denied for table t"):
        records(database.part("sales.t"))
    database.run(f"grant select, insert, update, delete on sales.t to {role}")
    with pytest.raises(TerminalError, match="permission denied for table patternops_receipts"):
        database.deliver("replace", [], table="sales.t")
    database.run(f"grant select, insert on sales.patternops_receipts to {role}")

    database.deliver("replace", [(2, "b")], table="sales.t")
    database.deliver("merge", [(3, "c")], table="sales.t", key=["id"])
    assert valid(database.part("sales.t")) == [(2, "b"), (3, "c")]


def test_a_bare_name_is_sought_along_the_search_path(database):
    database.run(
        f"create schema first; create table t (id integer, v text); alter database {database.name} set search_path = first, public"
    )

    database.deliver("append", [(1, "a")])
    database.deliver("append", [(2, "b")], table="u")

    assert database.column("select id from public.t union all select id from first.u") == [1, 2]


def test_a_name_that_would_be_cut_is_refused(database):
    with pytest.raises(TerminalError, match="more than 63 bytes"):
        database.deliver("append", [], table="é" * 32)
    with pytest.raises(TerminalError, match="more than 63 bytes"):
        database.deliver("append", [], {"c" * 64: "text"})


def test_a_merge_goes_by_the_index_even_with_nulls_in_its_key(database):
    types = {"a": "integer", "b": "integer", "n": "integer"}
    database.deliver("merge", [(0, None, 0)], types, key=["a", "b"])
    database.run("insert into t select i, nullif(i % 2, 0), 0 from generate_series(1, 50000) i; analyze t")
    scanned = "select seq_tup_read + idx_tup_fetch from pg_stat_user_tables where relname = 't'"
    (before,) = database.column(scanned)

    going = as_rows([(3, 1, 1), (4, None, 1)], types)
    database.deliver(
        "merge", [(1, 1, 1), (2, None, 1), (-1, 1, 1)], types, key=["a", "b"], order_by="n", deletions=going
    )

    soon(lambda: database.column("select n_tup_upd from pg_stat_user_tables where relname = 't'") == [2])
    assert database.column(scanned)[0] - before < 100
    with pytest.raises(Exception, match="unique"):
        database.run("insert into t values (2, null, 0)")


def test_a_tables_own_types_are_filled_and_text_ranks_as_in_the_engine(database):
    database.run(f"{OWN_TYPES}; create table t (id uuid primary key, m mood, p price, doc json, n smallint)")
    types = {"id": "text", "m": "text", "p": "decimal(4,1)", "doc": "json", "n": "integer"}

    def merge(mood, number=1):
        return database.deliver(
            "merge", [(UUID, mood, Decimal("1.5"), "[1]", number)], types, key=["id"], order_by="m"
        )

    assert [merge("glad"), merge("sad"), merge("glad")] == [1, 1, 0]
    assert database.rows("select m, p, doc from t") == [("sad", Decimal("1.50"), [1])]
    with pytest.raises(TerminalError, match="too large for its column") as caught:
        merge("sad", 987654)
    assert "987654" not in str(caught.value)


def test_text_with_a_nul_is_refused(database):
    with pytest.raises(TerminalError, match="NUL character"):
        database.deliver("append", [(1, "a\0b")])


def test_a_trigger_that_refuses_the_commit_is_terminal_and_not_quoted(database):
    database.run(
        """create table t (id integer, v text);
           create function refuse() returns trigger language plpgsql as $$begin raise 'no %', new.v; end$$;
           create constraint trigger late after insert on t initially deferred for each row execute function refuse()"""
    )

    with pytest.raises(TerminalError, match="a trigger or a function raised an error") as caught:
        database.deliver("append", [(1, "private")])
    assert "private" not in str(caught.value)


def test_a_connection_lost_while_reading_is_transient(database):
    database.run("create table t as select generate_series(1, 1000) as id")
    batches = database.part().read({0: None}, print)
    next(batches)

    database.cut_ours()

    with pytest.raises(TransientError, match="connection to the database was lost"):
        list(batches)


def test_a_connection_lost_while_writing_is_transient(database):
    database.deliver("replace", [(1, "a")])
    rows = pausing(as_rows([(2, "b")], {"id": "integer", "v": "text"}), database.cut_ours)

    with pytest.raises(TransientError, match="connection to the database was lost"):
        database.deliver("merge", rows, key=["id"])
    assert database.column("select id from t") == [1]


@pytest.mark.parametrize("lands", [True, False])
def test_a_connection_lost_at_the_commit_is_of_unknown_outcome(database, lands):
    with cut_at_commit(database.url, lands=lands) as url:
        database.reach_by(url)
        with pytest.raises(UnknownOutcomeError):
            database.deliver("append", [(1, "a")], keys=("mine",))

        assert bool(database.connection.receipt("t", PUBLISHER, "mine")) == lands


ARRAYS = {
    "text[]": r"""{a,NULL,"NULL","","b,\"c\"\\ {é}"}""",
    "varchar(3)[]": "{{a,b},{c,NULL}}",
    "bigint[]": "{9007199254740993,NULL}",
    "numeric[]": "{1.10,0.12345678901234567890123,NaN}",
    "double precision[]": "{0.30000000000000004,-Infinity}",
    "real[]": "{0.1}",
    "boolean[]": "{t,f}",
    "bytea[]": r"""{"\\x00ff"}""",
    "date[]": "{2024-02-29}",
    "timestamptz[]": '{"2024-01-02 12:00:00.5+05:30"}',
    "interval[]": '{"1 day"}',
    "uuid[]": f"{{{UUID}}}",
    "mood[]": "{sad}",
    "jsonb[]": r"""{"{\"a\": [1]}","\"x\""}""",
}


@pytest.mark.parametrize("write", ["replace", "{mode: merge, key: id}"])
def test_arrays_are_copied_into_arrays(database, project, write):
    columns = ", ".join(f"c{index} {type_}" for index, type_ in enumerate(ARRAYS))
    full, empty = ", ".join(f"$${each}$$" for each in ARRAYS.values()), ", ".join(["'{}'"] * len(ARRAYS))
    database.run(
        f"{OWN_TYPES}; create table source (id int, {columns}); create table t (like source);"
        f"insert into source values (1, {full}), (2, {empty}); insert into source values (3)"
    )
    project.pipeline(
        f"s: {{acquire: {{from: db, object: source}}}}\nout: {{publish: {{dataset: s, to: db, object: t, write: {write}}}}}"
    )

    project.complete()

    copied, given = (database.column(f"select x::text from {name} x order by id") for name in ("t", "source"))
    assert (copied, len(given)) == (given, 3)


def test_json_that_an_array_would_change_is_refused(database):
    cases = [
        ("text[]", '{"a": "hush"}'),
        ("text[]", '"{hush}"'),
        ("text[]", '[["hush"], ["b", "c"]]'),
        ("text[]", "[1]"),
        ("varchar(4)[]", '["hush  "]'),
        ("integer[]", '["hush"]'),
        ("numeric(4,1)[]", "[1.25]"),
        ("timestamp[]", '["2024-01-02T12:00:00+05:00"]'),
    ]
    for native, document in cases:
        database.run(f"drop table if exists t; create table t (v {native})")
        with pytest.raises(
            TerminalError, match=r"would refuse or change .* change the column to jsonb"
        ) as caught:
            database.deliver("append", [(document,)], {"v": "json"}, number=1)
        assert "hush" not in str(caught.value)


def test_a_row_with_an_unreadable_cursor_does_not_stop_deletes(project, database):
    database.run("""
        create table t (id int primary key, changed date);
        insert into t values (1, '2020-01-01'), (2, '2020-01-02'), (3, '2020-01-03')
    """)
    project.pipeline("""
        s:
          acquire: {from: db, object: t, incremental: {cursor: changed}}
          write: {mode: merge, missing: delete}
          policy: {quarantine: {limit: 9}}
    """)
    project.complete()
    database.run("update t set changed = 'infinity' where id = 1; delete from t where id = 2")
    project.complete()
    assert project.column("select id from p.s order by 1") == [1, 3]
