"""What every database does as a source, held to the contract, and what is SQLite's own."""

import sys
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pytest

from patternops_core.contracts.connection import Bound, is_table
from patternops_core.contracts.errors import StageTimeoutError, TerminalError
from patternops_core.contracts.relation import QUOTED, UNTYPED
from tests.support.databases import ALL, KNOWN, Timer, connection_to, on, records, valid

COUNTING = "with recursive n(i) as (select 1 union all select i + 1 from n where i < {})"


def fill(database, rows):
    database.run(f"create table t (id integer); insert into t {COUNTING.format(rows)} select i from n")


@on(*ALL, "mysql")
def test_bounds_are_exact(database):
    fill(database, 9)
    database.run("insert into t values (null); create view shown as select id from t")
    part = database.part("shown")

    def ids(*bounds):
        return {value for (value,) in valid(part.narrowed(bounds))}

    assert is_table(part)
    assert ids(Bound("id", ">", (2,)), Bound("id", "<=", (4,))) == {3, 4}
    assert ids(Bound("id", ">=", (9,), or_null=True)) == {9, None}
    assert ids(Bound("id", "<", (2,))) == {1}
    assert ids(Bound("id", "in", (1, 5, 2**62))) == {1, 5}
    assert part.every_nth("id", 3) == [3, 6, 9]
    assert part.narrowed([Bound("id", ">", (4,))]).every_nth("id", 2) == [6, 8]


@on(*ALL)
def test_all_reads_of_a_part_see_one_snapshot(database):
    database.run("pragma journal_mode = wal" if database.is_sqlite else "select")
    fill(database, 3)
    part = database.part()

    database.run("delete from t where id = 2; insert into t values (4)")

    assert valid(part) == valid(part) == [(1,), (2,), (3,)]
    assert valid(part.narrowed([Bound("id", ">", (1,))])) == [(2,), (3,)]


@on(*ALL, "mysql")
def test_reads_come_in_batches_and_may_overlap_or_be_dropped(database):
    fill(database, 25_000)
    part = database.part()
    first, dropped = part.read({0: None}, print), part.read({0: None}, print)
    batches = [next(first)]
    next(dropped)
    dropped.close()

    assert sum(map(len, part.read({}, print))) == 25_000
    batches += first
    assert len(batches) > 2
    assert pa.Table.from_batches(batches)["0"].to_pylist() == list(range(1, 25_001))


@on(*ALL, "mysql")
def test_a_missing_table_is_terminal(database):
    fill(database, 1)

    with pytest.raises(TerminalError, match="cannot read `absent`: there is no such table or view; check"):
        database.part("absent")


@on(*ALL)
def test_the_deadline_ends_a_query_that_would_not(database):
    database.run(f"create view t as {COUNTING.format(10**15)} select cast(max(i) as text) as id from n")
    timer = Timer()

    def passes_while_it_runs():
        if timer.checks > 3 and not timer.passed:
            timer.passed = database.is_sqlite or bool(database.ours("state = 'active'"))
        timer.check()

    with pytest.raises(StageTimeoutError):
        records(database.part(check_deadline=passes_while_it_runs))


@on(*KNOWN)
def test_the_doctor_checks_the_connection(database, project):
    fill(database, 1)

    assert ("SQLite 3" if database.is_sqlite else "PostgreSQL 1") in database.connection.check()


@on("sqlite")
def test_a_sqlite_column_has_a_type_only_if_its_values_keep_to_it(database):
    database.run(
        """create table t (id integer, dirty integer, price decimal(8,2), finer decimal(8,2), ratio real, ok boolean, day date, free);
           insert into t values (1, 7, 1.1, 1.005, 0.1 + 0.2, 1, '2024-01-01', 1), (2, 'n/a', 3, 2, null, 0, 'soon', 2)"""
    )
    part = database.part()

    kinds = [pa.int64(), UNTYPED, pa.decimal128(8, 2), UNTYPED, pa.float64(), pa.bool_(), QUOTED, pa.int64()]
    assert [kind for _, kind in part.columns] == kinds
    assert valid(part) == [
        (1, "7", Decimal("1.10"), "1.005", 0.1 + 0.2, True, "2024-01-01", 1),
        (2, "n/a", Decimal("3.00"), "2", None, False, "soon", 2),
    ]
    assert valid(part.narrowed([Bound("price", "<=", (Decimal("1.10"),))]))[0][0] == 1


@on("sqlite")
def test_sqlite_text_that_is_not_utf8_spoils_only_its_row(database):
    database.run(
        "create table t (v text); insert into t values ('é'), (cast(x'e9' as text)), (x'ff'), (x'61'), (null)"
    )
    warnings = []

    rows = records(database.part(), warnings.append)

    assert rows == [("é", False), (None, True), (None, True), ("a", False), (None, False)]
    assert ["`v` in `t` has values" in each for each in warnings] == [True]


@on("sqlite")
@pytest.mark.parametrize(
    ("type_", "value", "fault"),
    [
        ("float", float("nan"), "NaN"),
        ("decimal(38,2)", Decimal("12345678901234567.89"), "more than 15 digits"),
    ],
)
def test_what_sqlite_would_change_is_refused(database, type_, value, fault):
    with pytest.raises(TerminalError, match=f"{fault}, which SQLite cannot keep"):
        database.deliver("append", [(value,)], {"v": type_})


@on("sqlite")
def test_sqlite_names_ignore_case_and_so_do_their_receipts(database):
    database.deliver("append", [(date(2024, 1, 1),)], {"day": "date"}, table="Orders")

    assert database.connection.receipt("ORDERS", "p.out").number == 1


@on("sqlite")
def test_a_sqlite_source_that_does_not_exist_is_not_created(database, project):
    assert database.connection.check().endswith("shop.db does not exist yet")
    with pytest.raises(TerminalError, match=r"shop\.db does not exist; create it"):
        database.part()
    assert not (project.root / "shop.db").exists()

    project.write("shop.db", "not a database, though long enough to be taken for one " * 9)
    with pytest.raises(TerminalError, match="not a SQLite database"):
        database.part()


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("mysql+pymysql://u:hunter22@localhost/d", "needs the driver `pymysql`, which is missing"),
        ("nosuch://u:hunter22@localhost/d", "no dialect `nosuch`"),
        ("postgresql+asyncpg://u:hunter22@localhost/d", "asynchronous"),
        ("u:hunter22@localhost/d", "not a SQLAlchemy URL"),
        ("postgresql://u:hunter22/d", "not a SQLAlchemy URL"),
        ("sqlite://", "must name a file"),
    ],
)
def test_a_url_that_cannot_be_used_says_why(url, message, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pymysql", None)

    with pytest.raises(TerminalError, match=message) as caught:
        connection_to("sql", url, tmp_path)
    assert "hunter22" not in str(caught.value)


@on("sqlite")
def test_sqlite_keeps_long_decimals_that_it_can_hold(database):
    values = [Decimal("1234567890123456789"), Decimal("0.000001"), Decimal(0), None]

    database.deliver("append", [(each,) for each in values], {"v": "decimal(38,6)"})

    assert database.column("select v from t") == [1234567890123456789, 0.000001, 0, None]
