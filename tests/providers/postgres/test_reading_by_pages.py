"""A large, plain table is read by one COPY for each range of its pages."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from patternops_core.contracts.errors import StageTimeoutError, TerminalError, TransientError
from tests.providers.postgres.test_connection import ODD_SETTINGS, OWN_TYPES, VALUES
from tests.support.databases import Timer, on, records, soon, valid

pytestmark = on("postgres")
NUMBERS = "create table t as select generate_series(1, 5000) as id"


@pytest.fixture(autouse=True)
def copies(monkeypatch):
    """Take even a small table for a large one, and list the bytes of each COPY."""
    from patternops_core.providers.postgres import connection

    sizes, copied_out = [], connection._copied_out

    def measured(driver):
        sizes.append(len(text := copied_out(driver)))
        return text

    monkeypatch.setattr(connection, "_LEAST_PAGES", 1)
    monkeypatch.setattr(connection, "_copied_out", measured)
    return sizes


def read_under_policy(database, condition):
    role, url = database.role()
    database.run(
        f"{NUMBERS}; grant select on t to {role}; alter table t enable row level security;"
        f"create policy own on t using ({condition})"
    )
    database.reach_by(url)


def test_every_type_is_read_exactly(database, copies):
    columns = ", ".join(f'"c%{index}" {each[0]}' for index, each in enumerate(VALUES))
    values = ", ".join(f"$${each[1]}$$" for each in VALUES)
    database.run(f"{OWN_TYPES}; create table t ({columns}); insert into t values ({values})")
    database.run("insert into t default values")
    for key, value in ODD_SETTINGS.items():
        database.run(f"alter database {database.name} set {key} = '{value}'")

    assert valid(database.part()) == [tuple(each[3] for each in VALUES), (None,) * len(VALUES)]
    assert copies


def test_all_ranges_are_of_one_snapshot_and_other_reads_come_between_them(database, copies):
    database.run(f"{NUMBERS}; delete from t where id between 200 and 3000")
    expected, part = database.column("select id from t"), database.part()
    batches = part.read({0: None}, print)
    first = next(batches)

    database.run("update t set id = -id where id % 2 = 0; delete from t where id > 4900")
    database.run("vacuum t")
    database.run("insert into t select generate_series(1, 5000)")

    assert part.highest("id") == 5000
    assert [id_ for (id_,) in valid(part)] == expected
    assert [id_ for batch in (first, *batches) for id_ in batch["0"].to_pylist()] == expected
    assert 0 in copies
    assert sum(len(batch) for batch in part.read({}, print)) == len(expected)


@pytest.mark.parametrize(
    "change",
    [
        "create table child () inherits (t); insert into child values (1)",
        "alter table t rename to base; create view t as select * from base",
        "alter database {name} set enable_tidscan = off",
        "delete from t where id > 1; alter table t add v text; alter table t alter v set storage external;"
        "update t set v = repeat('x', 1000000)",
    ],
    ids=["inherited", "view", "no range scan", "out of line"],
)
def test_other_tables_are_read_by_a_cursor(database, copies, change):
    database.run(f"{NUMBERS}; {change.format(name=database.name)}")
    assert valid(database.part()) == database.rows("select * from t")
    assert not copies


def test_an_error_within_a_range_fails_the_read_and_quotes_nothing(database, copies):
    read_under_policy(database, "cast(case when id = 4000 then 'secret' else '1' end as integer) = 1")
    with pytest.raises(TerminalError, match="SQLSTATE 22P02") as caught:
        records(database.part())
    assert copies
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("error", [StageTimeoutError, TransientError])
def test_a_deadline_or_a_lost_connection_ends_a_range(database, copies, error):
    read_under_policy(database, "id <> 4000 or pg_sleep(100) is not null")
    timer = Timer()
    part = database.part(check_deadline=timer.check)

    with ThreadPoolExecutor() as pool:
        outcome = pool.submit(records, part)
        soon(lambda: database.ours("wait_event = 'PgSleep'"))
        if error is TransientError:
            database.cut_ours()
        else:
            timer.passed = True

    assert isinstance(outcome.exception(), error)
    assert copies
    soon(lambda: not database.ours("wait_event = 'PgSleep'"))
