"""A published table's state, keys and schema evolution in SQL databases."""

from datetime import UTC
from decimal import Decimal

import pytest

from patternops_core.contracts.errors import TerminalError
from tests.support.databases import ALL, KNOWN, POSTGRESQL, as_rows, on, pausing
from tests.support.destinations import DAY, NOON, DestinationContract, Target, fail

PRICES = {"id": "integer", "price": "decimal(8,2)"}
WIDENED = {"widened": frozenset({"price"})}


@pytest.fixture
def target(database):
    return Target(database.connection, "t", lambda names: database.rows(f"select {', '.join(names)} from t"))


def declared(database):
    return database.rows(
        "select name, lower(type) from pragma_table_info('t')"
        if database.is_sqlite
        else "select attname, format_type(atttypid, atttypmod) from pg_attribute "
        "where attrelid = 't'::regclass and attnum > 0 order by attnum"
    )


@on("postgres", "sqlite", "sql-portable", "mysql")
class TestSql(DestinationContract):
    pass


@on(*POSTGRESQL)
def test_identity_changes_only_when_the_table_is_made_again(database, target):
    target.deliver("append", [(1, "a")])
    first = target.state()
    for statement in ("vacuum full t", "truncate t", "alter table t alter id type numeric"):
        database.run(statement)
    assert target.state().identity == first.identity is not None

    database.run("drop table t; create table t (id bigint)")
    assert target.state().identity not in (None, first.identity)


@on(*ALL)
def test_a_dropped_table_still_shows_its_receipts(database, target):
    target.deliver("append", [(1, "a")])
    database.run("drop table t")

    state = target.state(count=True)
    assert (state.rows, state.identity, state.receipts["a"].number) == (0, None, 1)


@on(*ALL)
def test_uuid_keys_delete_their_rows(database, target):
    database.run("create table t (id uuid primary key)")
    types, rows = {"id": "text"}, [(f"{n}0000000-0000-4000-8000-00000000000e",) for n in (1, 2)]
    target.deliver("merge", rows, types, key=["id"])

    assert sorted(target.keys(types)) == rows
    target.deliver("merge", [], types, key=["id"], deletions=as_rows(rows[:1], types))
    assert target.keys(types) == rows[1:]


@on("sqlite")
@pytest.mark.parametrize(("native", "type_"), [("timestamp", "timestamp"), ("text", "datetime")])
def test_times_in_another_writers_format_delete_their_rows(database, target, native, type_):
    zone = "+02:00" if type_ == "timestamp" else ""
    database.run(
        f"create table t (at {native}, seen {native}); insert into t values "
        f"('2024-01-02T08:00:00{zone}', '2024-01-02T09:00{zone}'), ('2024-01-03 08:00:00', '2024-01-03'), "
        "('2024-01-04 08:00', null)"
    )
    types = {"at": type_, "seen": type_}
    gone = as_rows(sorted(target.keys(types))[:2], types)

    assert target.deliver("merge", [], types, key=["at"], order_by="seen", deletions=gone) == 2
    assert database.column("select at from t") == ["2024-01-04 08:00"]


@on("postgres")
def test_a_key_that_cannot_be_read_is_not_taken_for_null(database, target):
    target.deliver("append", [(NOON.replace(tzinfo=UTC),)], {"at": "timestamp"})
    database.run("insert into t values ('infinity')")

    with pytest.raises(TerminalError, match=r"`at` has values .* correct or delete those rows"):
        target.keys({"at": "timestamp"})


@on(*KNOWN)
def test_evolution_keeps_indexes_and_constraints_and_is_undone_with_its_delivery(database, target):
    database.run(
        'create table t (id integer, "Cost" integer not null default 5 check ("Cost" > 0));'
        'create unique index own on t ("Cost"); insert into t values (1, 7)'
    )
    rows, options = as_rows([(2, Decimal("7.25"))], PRICES), WIDENED | {"renamed": {"price": ["cost"]}}
    with pytest.raises(TerminalError, match="the engine failed"):
        target.deliver("append", pausing(rows, fail), PRICES, **options)
    assert declared(database)[1] == ("Cost", "integer")

    target.deliver("append", rows, PRICES, **options)

    database.run("insert into t (id) values (3)")
    assert target.rows("id", "price") == [(1, 7), (2, 7.25), (3, 5)]
    assert declared(database)[1] == ("price", "decimal(21,2)" if database.is_sqlite else "numeric(12,2)")
    for value, fault in (("7.25", "unique"), ("-1", "check"), ("null", "null")):
        with pytest.raises(Exception, match=f"(?i){fault}"):
            database.run(f"insert into t values (4, {value})")
    assert not database.is_sqlite or database.column("pragma integrity_check") == ["ok"]


@on(*ALL)
def test_a_view_on_the_column_stops_a_widening(database, target):
    database.run(
        "create table t (id integer, price integer); create view ids as select id from t;"
        "create view shown as select price from t"
    )
    told = r"a view depends on it \(`shown`\); drop the view|after dropping any view"

    with pytest.raises(TerminalError, match=rf"`price` is \w+ and must become .*({told})"):
        target.deliver("append", [(1, Decimal("1.5"))], PRICES, **WIDENED)

    database.run("drop view shown")
    target.deliver("append", [(1, Decimal("1.5"))], PRICES, **WIDENED)
    assert target.rows("id", "price") == [(1, 1.5)]


@on(*KNOWN)
def test_a_column_that_is_wide_enough_is_left_alone(database, target):
    database.run("create table t (id integer, price numeric(12,4)); create view shown as select price from t")

    target.deliver("append", [(1, Decimal("1.5"))], PRICES, **WIDENED)

    assert database.column("select price from shown") == [1.5]


@pytest.mark.parametrize(
    ("database", "script", "told"),
    [
        ("sqlite", "create table t (price integer primary key)", "cannot change it in place"),
        ("sqlite", "create table t (price integer) strict", "cannot change it in place"),
        *(
            pytest.param("postgres", *each, marks=pytest.mark.postgres)
            for each in (
                ("create domain cents as int; create table t (price cents)", "the rules of its domain"),
                ("create table t (price int generated by default as identity)", "make it yourself"),
            )
        ),
    ],
    indirect=["database"],
)
def test_a_column_that_cannot_be_widened_is_refused(database, target, script, told):
    database.run(f"{script}; insert into t values (1)")

    with pytest.raises(TerminalError, match=told):
        target.deliver("append", [(2, Decimal("1.5"))], PRICES, **WIDENED)
    assert database.rows("select * from t") == [(1,)]


@on("sqlite")
def test_dates_in_a_text_column_become_datetimes(database, target):
    database.run("create table t (at text)")
    target.deliver("merge", [(DAY,)], {"at": "date"}, key=["at"])

    target.deliver(
        "merge", [(NOON.replace(hour=0),)], {"at": "datetime"}, key=["at"], widened=frozenset({"at"})
    )

    assert database.column("select at from t") == ["2024-01-02 00:00:00.000000"]
