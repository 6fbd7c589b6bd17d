"""What every database does as a destination, held to the contract."""

import secrets
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime
from decimal import Decimal
from traceback import format_exception

import pyarrow as pa
import pytest

from patternops_core.contracts.connection import Bound
from patternops_core.contracts.delivery import Receipt
from patternops_core.contracts.errors import CommitConflictError, StageTimeoutError, TerminalError
from patternops_core.contracts.relation import Rows
from tests.support.databases import ALL, KNOWN, PUBLISHER, Timer, as_rows, on, pausing, soon

TYPES = {"id": "integer", "v": "text"}


def stored(database, columns="id, v"):
    return sorted(database.rows(f"select {columns} from t"), key=repr)


@on(*ALL, "mysql")
def test_replace_and_append(database):
    assert (database.connection.state("t").rows, database.deliver("replace", [])) == (0, 0)
    assert database.connection.state("t").rows == 0
    assert database.deliver("append", [(1, "a"), (2, "")]) == 2
    assert database.deliver("append", [(1, "a"), (3, None)]) == 2
    assert stored(database) == [(1, "a"), (1, "a"), (2, ""), (3, None)]
    assert database.connection.state("t").rows == 1

    assert database.deliver("replace", [(4, "\\.")]) == 1
    assert stored(database) == [(4, "\\.")]


@on(*ALL, "mysql")
@pytest.mark.parametrize(
    ("type_", "moment"),
    [("date", lambda day: date(2024, 1, day)), ("timestamp", lambda day: datetime(2024, 1, day, tzinfo=UTC))],
)
def test_a_window_replaces_only_its_own_rows(database, type_, moment):
    def deliver(first, end, rows):
        window = [Bound("at", ">=", (moment(first),)), Bound("at", "<", (moment(end),))]
        database.deliver("window", rows, {"id": "integer", "at": type_}, window=window)

    deliver(1, 4, [(1, moment(1)), (2, moment(2)), (3, moment(3)), (4, None)])
    deliver(2, 3, [(5, moment(2))])

    assert database.column("select id from t order by id") == [1, 3, 4, 5]


@on(*ALL, "mysql")
def test_in_a_merge_null_equals_null_and_the_higher_rank_stays(database):
    types, going = (
        {"a": "integer", "b": "text", "n": "integer", "v": "text"},
        {"a": "integer", "b": "text", "n": "integer"},
    )
    keys = [(1, "x"), (1, None), (None, "x"), (None, None)]

    def merge(rows, deletions=()):
        return database.deliver(
            "merge", rows, types, key=["a", "b"], order_by="n", deletions=as_rows(deletions, going)
        )

    assert merge([(*key, 5, "first") for key in [*keys, (2, "x")]]) == 5
    assert merge([(*key, 4, "older") for key in keys]) == 0
    assert merge([(*key, None, "unranked") for key in keys]) == 0
    assert merge([], [(*key, 4) for key in keys]) == 0
    assert set(database.column("select v from t")) == {"first"}

    assert merge([(*key, 5, "tie") for key in keys]) == 4
    assert set(stored(database, "a, b, v")) == {*((*key, "tie") for key in keys), (2, "x", "first")}

    for count, key in enumerate(keys):
        assert merge([], [(*key, 5), (9, "absent", 1)]) == 2
        assert set(stored(database, "a, b")) == {*keys[count + 1 :], (2, "x")}


@on(*KNOWN)
def test_keys_that_a_collation_takes_for_one_stay_apart(database):
    if not database.is_sqlite:
        database.run(
            "create collation nocase (provider = icu, locale = 'und-u-ks-level1', deterministic = false)"
        )
    database.run("create table t (id integer, v text collate nocase)")

    database.deliver("merge", [(9, "a"), (9, "b")], key=["v"], order_by="id")
    database.deliver("merge", [(1, "A")], key=["v"], order_by="id", deletions=as_rows([(9, "B")], TYPES))

    assert stored(database) == [(1, "A"), (9, "a"), (9, "b")]


@on(*ALL)
def test_a_merge_of_only_a_key(database):
    for rows in ([(1,), (None,)], [(None,), (1,), (2,)]):
        database.deliver("merge", rows, {"id": "integer"}, key=["id"])

    assert stored(database, "id") == [(1,), (2,), (None,)]
    with pytest.raises(Exception, match=r"(?i)unique"):
        database.run("insert into t values (1)")


@on(*KNOWN)
def test_a_merge_rewrites_only_what_differs_and_triggers_see_it(database):
    database.run(
        "create table t (id integer, v text collate nocase); create table seen (id integer);"
        "create trigger watch after update on t begin insert into seen values (new.id); end"
        if database.is_sqlite
        else "create table t (id integer, v text); create table seen (id integer);"
        "create function note() returns trigger language plpgsql as 'begin insert into seen values (new.id); return null; end';"
        "create trigger watch after update on t for each row execute function note()"
    )
    database.deliver("merge", [(1, "a"), (2, None), (3, "c"), (4, None)], key=["id"])

    assert database.deliver("merge", [(1, "a"), (2, None), (3, "C"), (4, "")], key=["id"]) == 4
    assert database.column("select id from seen order by id") == [3, 4]


@on(*ALL)
def test_receipts_are_found_by_publisher_and_key(database):
    receipt = database.connection.receipt
    assert receipt("t", PUBLISHER) is None
    database.deliver("append", [], keys=("one", "both"))
    database.deliver("append", [], keys=("two", "both"))

    assert receipt("t", PUBLISHER) == Receipt(number=2, keys=("two", "both"), note="note 2")
    assert [receipt("t", PUBLISHER, key).number for key in ("one", "two", "both")] == [1, 2, 2]
    assert receipt("main.t" if database.is_sqlite else "public.t", PUBLISHER).number == 2
    assert [receipt("t", PUBLISHER, "none"), receipt("t", "p.other"), receipt("u", PUBLISHER)] == [None] * 3


@on(*ALL, "mysql")
def test_only_the_next_receipt_is_taken(database):
    database.deliver("append", [(1, "a")])

    for number in (1, 3):
        with pytest.raises(CommitConflictError):
            database.deliver("replace", [(2, "b")], number=number)
    assert stored(database) == [(1, "a")]


@on(*ALL, "mysql")
def test_the_receipts_of_a_table_that_is_gone_count_for_nothing(database):
    database.deliver("merge", [(1, "a")], key=["id"], keys=("old",))
    database.deliver("append", [], publisher="p.other")
    database.run("alter table t rename to kept")

    assert database.connection.receipt("t", PUBLISHER) is None
    database.deliver("merge", [(2, "b")], key=["id"], number=1)
    assert [database.connection.receipt("t", *each) for each in ((PUBLISHER, "old"), ("p.other",))] == [
        None,
        None,
    ]


@on(*KNOWN, "mysql")
def test_a_newer_ledger_is_refused(database):
    database.deliver("append", [])
    database.run("update patternops_receipts set format_version = 2")

    with pytest.raises(TerminalError, match=r"is in format 2.*upgrade"):
        database.connection.receipt("t", PUBLISHER)
    with pytest.raises(TerminalError, match="is in format 2"):
        database.deliver("append", [], number=2)


@on(*ALL)
@pytest.mark.parametrize("mode", ["replace", "merge"])
def test_a_delivery_that_fails_leaves_nothing(database, mode):
    def fail():
        raise TerminalError("the engine failed")

    database.deliver("append", [(1, "a")])
    wider = TYPES | {"more": "text"}
    with pytest.raises(TerminalError, match="the engine failed"):
        database.deliver(
            mode, pausing(as_rows([(2, "b", "c")], wider), fail), wider, key=["id"] * (mode == "merge")
        )

    assert (stored(database, "*"), database.connection.receipt("t", PUBLISHER).number) == ([(1, "a")], 1)


@on(*KNOWN)
def test_a_reader_sees_the_old_rows_or_the_new(database):
    database.run("pragma journal_mode = wal" if database.is_sqlite else "select")
    database.deliver("replace", [(1, "old")])
    early, seen = database.session(), []
    early.execute("begin" if database.is_sqlite else "begin isolation level repeatable read")
    early.execute("select * from patternops_receipts").fetchall()

    database.deliver("replace", pausing(as_rows([(2, "new")], TYPES), lambda: seen.extend(stored(database))))

    assert seen == early.execute("select * from t").fetchall() == [(1, "old")]
    assert stored(database) == [(2, "new")]


@on(*KNOWN)
@pytest.mark.parametrize("mode", ["replace", "merge"])
def test_what_the_owner_added_survives_and_new_columns_are_added(database, mode):
    database.run(
        """create table t ("ID" integer primary key, v varchar(9), origin text default 'loaded');
           create view shown as select "ID", origin from t; create index own on t (v)"""
    )
    wider = TYPES | {"extra": "float", "later": "text"}

    database.deliver(
        mode, [(1, "a", 1.5, None)], wider, untyped=frozenset({"later"}), key=["id"] * (mode == "merge")
    )

    assert (stored(database, "*"), database.rows("select * from shown")) == (
        [(1, "a", "loaded", 1.5)],
        [(1, "loaded")],
    )
    database.run("drop index own")


@on(*KNOWN, "mysql")
def test_a_key_that_has_no_type_yet_does_not_narrow_the_key(database):
    types = {"id": "integer", "part": "text"}
    database.deliver("merge", [(1, None)], types, key=["id", "part"], untyped=frozenset({"part"}))
    database.deliver("merge", [(1, None), (1, "x")], types, key=["id", "part"])

    assert stored(database, "*") == [(1, "x"), (1, None)]


@on("postgres", "sqlite")
def test_a_dataset_with_no_types_yet_makes_no_table(database):
    assert database.deliver("replace", [], untyped=frozenset(TYPES)) == 0
    with pytest.raises(TerminalError, match="declare them in `columns`"):
        database.deliver("replace", [(None, None)], untyped=frozenset(TYPES))
    assert database.connection.receipt("t", PUBLISHER) is None


@on(*ALL)
def test_a_column_that_would_change_values_is_refused(database):
    cases = [
        ("numeric(12,2)", "decimal(12,3)", Decimal("1.005")),
        ("integer", "decimal(12,1)", Decimal("1.5")),
        ("integer", "float", 1.5),
        ("integer", "text", "007"),
        ("double precision", "integer", 2**60 + 1),
        ("date", "datetime", datetime.fromisoformat("2024-01-01T12:00")),
        ("text", "float", 0.1),
    ]
    if not database.is_sqlite:
        cases += [
            ("real", "float", 0.1),
            ("timestamp", "timestamp", datetime(2024, 1, 1, tzinfo=UTC)),
            ("timestamptz(3)", "timestamp", datetime(2024, 1, 1, tzinfo=UTC)),
            ("varchar(2)", "text", "ab "),
            ("char(3)", "text", "ab"),
            ("uuid", "text", "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11"),
        ]
    for native, type_, value in cases:
        database.run(f"drop table if exists t; create table t (v {native})")
        with pytest.raises(
            TerminalError, match=r"its column `v` is .*; change the column to .+, or cast `v`"
        ):
            database.deliver("append", [(value,)], {"v": type_}, number=1)


@on("postgres", "sqlite")
def test_a_date_beyond_the_calendar_is_refused(database):
    batch = pa.record_batch({"day": pa.array([2**31 - 1], pa.int32()).cast(pa.date32())})

    with pytest.raises(TerminalError, match="`day` has values outside the years 1 to 9999"):
        database.deliver("append", Rows(batch.schema, lambda: [batch]), {"day": "date"})


@on(*ALL, "mysql")
def test_odd_names_stay_names(database):
    # In MySQL a schema is a database, which the server's other tests see too.
    table = f'Odd {secrets.token_hex(4)}%s.a"`b; drop table t --%(x)s :y'
    types = {"order": "integer", "user": "text"}
    database.deliver("merge", [(1, "a")], types, table=table, key=["order"])
    database.deliver("merge", [(1, "b", "c")], types | {"select": "text"}, table=table, key=["order"])
    database.deliver("append", [(2, "d")], types, table=table)

    part = database.part(table).narrowed([Bound("order", "<", (2,))])
    (batch,) = part.read({1: None, 2: None}, print)
    assert batch.to_pylist() == [{"1": "b", "2": "c", "_source": table, "_malformed": False}]


@on(*ALL)
def test_errors_quote_no_value(database):
    database.run("create table t (id integer not null, v text unique, constraint positive check (id > 0))")
    hidden = "ada" + "@example.org"

    for rows in ([(-1, hidden)], [(None, hidden)], [(1, hidden), (2, hidden)]):
        with pytest.raises(TerminalError) as caught:
            database.deliver("append", rows)
        assert hidden not in "".join(format_exception(caught.value))


@on(*KNOWN)
def test_errors_name_the_constraint_or_the_column(database):
    database.run("create table t (id integer, v text not null, constraint positive check (id > 0))")

    with pytest.raises(TerminalError, match="positive"):
        database.deliver("append", [(-1, "a")])
    with pytest.raises(TerminalError, match=r"column `v`|t\.v"):
        database.deliver("append", [(1, None)])


@on(*KNOWN)
@pytest.mark.parametrize("rival", [{}, {"publisher": "p.other"}, {"table": "fresh.u"}], ids=str)
def test_two_first_deliveries_at_once_both_land_or_one_conflicts(database, rival):
    holding, timer = threading.Event(), Timer()

    def until_the_rival_waits():
        holding.set()
        soon(lambda: timer.checks > 3 if database.is_sqlite else database.waits_for_a_lock())

    rows = pausing(as_rows([(1, "first")], TYPES), until_the_rival_waits)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(database.deliver, "append", rows, table="fresh.t", number=1)
        holding.wait(60)
        options = {"table": "fresh.t", "number": 1, "check_deadline": timer.check} | rival
        second = pool.submit(database.deliver, "append", [(2, "second")], **options)

    assert first.result() == 1
    assert second.result() == 1 if rival else isinstance(second.exception(), CommitConflictError)
    name = '"fresh.t"' if database.is_sqlite else "fresh.t"
    assert database.column(f"select count(*) from {name}") == [2 if "publisher" in rival else 1]


@on(*ALL, "mysql")
@pytest.mark.parametrize("patient", [True, False])
def test_a_look_up_waits_for_a_delivery_in_flight_until_its_time_is_up(database, patient):
    database.deliver("append", [])
    timer, answers = Timer(), []

    def look_up():
        answers.append(pool.submit(database.connection.receipt, "t", PUBLISHER, None, timer.check))
        soon(lambda: timer.checks > 3 if database.is_sqlite else database.waits_for_a_lock())
        if not patient:
            timer.passed = True
            assert isinstance(answers[0].exception(60), StageTimeoutError)

    with ThreadPoolExecutor() as pool:
        database.deliver("append", pausing(as_rows([(1, "a")], TYPES), look_up))

    assert not patient or answers[0].result().number == 2
