"""A row whose transaction commits after a later one's arrives, once, through a role that may only select."""

import pytest

from patternops_core.contracts.errors import TransientError
from patternops_core.contracts.manifest import Progress
from patternops_core.contracts.transactions import Horizon, OpenTransactions
from patternops_core.gate.incremental.checkpoints import Checkpoints
from patternops_core.gate.incremental.cursors import next_limits
from patternops_core.intake import open_transactions, slices
from patternops_core.services.data import quarantine
from patternops_core.toolkit.database.source import TableRows
from tests.support.databases import POSTGRESQL, on
from tests.support.processes import killed

CURSORS = pytest.mark.parametrize("cursor", ["id", "at"])


class Shop:
    def __init__(self, database, project):
        self.database, self.project = database, project
        self.role, self.url = database.role()
        database.run(f"""
            create table t (
                id serial, at timestamptz default now(), wall timestamp default (now() at time zone 'Asia/Tokyo'),
                number numeric generated always as (id) stored, v text
            );
            create view shown as select * from t; grant select on t, shown to {self.role}
        """)
        database.reach_by(self.url)

    def follow(self, cursor, table="t", acquire="", stage=""):
        self.project.pipeline(
            f"s: {{acquire: {{from: db, object: {table}, incremental: {{cursor: {cursor}}}{acquire}}}{stage}}}"
        )

    def add(self, values, session=None):
        for value in values:
            (session.execute if session else self.database.run)(f"insert into t (v) values ('{value}')")

    def begin(self, values=""):
        session = self.database.session()
        session.execute("begin")
        self.add(values, session)
        return session

    def run(self):
        """The rows read and the rows written."""
        self.result = self.project.complete()["s"]
        return self.result.rows_read, self.result.rows_written

    def loaded(self):
        return "".join(self.project.column("select v from p.s order by v"))


@pytest.fixture
def shop(database, project, monkeypatch):
    monkeypatch.setattr(open_transactions, "WAIT_SECONDS", 0)
    monkeypatch.setattr(open_transactions, "FIRST_WAIT_SECONDS", 0)
    return Shop(database, project)


@on(*POSTGRESQL)
@pytest.mark.parametrize(("cursor", "table"), [("id", "t"), ("at", "shown")])
def test_a_transaction_that_stays_open_over_several_runs(shop, cursor, table):
    shop.follow(cursor, table)
    shop.add("ab")
    assert shop.run() == (2, 2)
    late = shop.begin("c")
    shop.add("d")
    assert shop.run() == (2, 1)
    shop.add("e")
    assert shop.run() == (3, 1)
    assert f"open since an earlier run (pid {late.info.backend_pid} " in shop.result.warnings[0]
    late.execute("commit")

    assert [shop.run(), shop.run(), shop.loaded()] == [(4, 1), (1, 0), "abcde"]


@on("postgres")
@pytest.mark.parametrize(
    ("cursor", "acquire", "stage"),
    [
        ("at", "", ""),
        ("at, lookback: 1h", "", ""),
        ("wall", ", read: {timezone: Asia/Tokyo}", ", columns: {wall: {type: timestamp}}"),
    ],
)
def test_a_transaction_that_has_its_time_but_has_not_written_yet(shop, cursor, acquire, stage):
    shop.follow(cursor, acquire=acquire, stage=stage)
    shop.add("a")
    shop.run()
    late = shop.begin()
    shop.add("c")
    shop.run()
    shop.add("b", late)
    late.execute("commit")

    assert [shop.run(), shop.loaded()] == [(3, 1), "abc"]


@on("postgres")
@pytest.mark.parametrize("cursor", ["id", "at", "number"])
def test_the_very_first_row_commits_after_the_first_run(shop, cursor):
    shop.follow(cursor)
    late = shop.begin("a")
    shop.add("bc")
    assert shop.run() == (2, 2)
    late.execute("commit")

    assert [shop.run(), shop.loaded()] == [(3, 1), "abc"]


@on("postgres")
def test_a_first_load_remembers_ids_only_from_the_first_gap(shop):
    shop.follow("id")
    shop.database.run("insert into t (v) select '' from generate_series(1, 5000)")
    late = shop.begin("a")
    shop.add("b")
    assert shop.run() == (5001, 5001)
    late.execute("commit")

    assert [shop.run(), shop.loaded()] == [(3, 1), "ab"]


@on("postgres")
def test_a_first_load_waits_for_a_short_transaction(shop, monkeypatch):
    shop.follow("at")
    late = shop.begin("a")
    shop.add("bc")
    listed = TableRows.open_transactions

    def ends_once_seen(part):
        found = listed(part)
        late.execute("commit")
        return found

    monkeypatch.setattr(TableRows, "open_transactions", ends_once_seen)
    monkeypatch.setattr(open_transactions, "FIRST_WAIT_SECONDS", 60)

    assert [shop.run(), shop.run()] == [(3, 3), (1, 0)]


@on("postgres")
@CURSORS
def test_a_transaction_that_begins_between_the_list_and_the_snapshot(shop, monkeypatch, cursor):
    shop.follow(cursor)
    shop.add("a")
    renew, late = TableRows.renew_snapshot, []

    def overtaken(part):
        late.append(shop.begin("b"))
        shop.add("c")
        return renew(part)

    with monkeypatch.context() as patch:
        patch.setattr(TableRows, "renew_snapshot", overtaken)
        shop.run()
    shop.run()
    late[0].execute("commit")

    assert [shop.run(), shop.loaded()] == [(3, 1), "abc"]


@on("postgres")
def test_the_floor_rises_though_some_transaction_is_always_open(shop):
    shop.follow("id")
    shop.add("a")
    shop.run()
    counts = []
    for slow, quick in ("bc", "de", "fg", "hi"):
        late = shop.begin(slow)
        shop.add(quick)
        counts.append(shop.run())
        late.execute("commit")

    assert counts == [(2, 1), (4, 2), (4, 2), (4, 2)]
    assert [shop.run(), shop.loaded()] == [(3, 1), "abcdefghi"]


@on("postgres")
def test_a_rollback_frees_the_floor(shop):
    shop.follow("id")
    shop.add("a")
    late = shop.begin("b")
    shop.add("cd")
    shop.run()
    late.execute("rollback")

    assert [shop.run(), shop.run(), shop.loaded()] == [(3, 0), (1, 0), "acd"]


@on("postgres")
def test_our_readers_and_other_databases_do_not_count(shop, postgres_server):
    shop.follow("at")
    shop.add("abc")
    shop.database.part()
    with pytest.importorskip("psycopg").connect(f"{postgres_server['url']}/postgres") as elsewhere:
        elsewhere.execute("select txid_current()")

        assert [shop.run(), shop.run()] == [(3, 3), (1, 0)]


@on("postgres")
def test_a_state_database_in_the_source_database_does_not_count(shop, project, monkeypatch):
    monkeypatch.setattr(open_transactions, "FIRST_WAIT_SECONDS", 60)
    monkeypatch.setattr(open_transactions, "WAIT_SECONDS", 60)
    monkeypatch.setenv("STATE", shop.database.url)
    connections = f"{{db: {{type: postgres, url: '{shop.url}'}}}}"
    project.write(
        "patternops.yaml",
        f"profiles: {{a: {{state: {{url: '${{env:STATE}}'}}, connections: {connections}}}}}",
    )
    shop.follow("at")
    shop.add("abc")

    assert [shop.run(), shop.run()] == [(3, 3), (1, 0)]


@on("postgres")
def test_an_engine_in_the_source_database_does_not_count(shop, project):
    connections = f"{{db: {{type: postgres, url: '{shop.url}'}}}}"
    engine = f"{{type: postgres, url: '{shop.database.url}'}}"
    project.write("patternops.yaml", f"profiles: {{a: {{engine: {engine}, connections: {connections}}}}}")
    shop.follow("id")
    shop.add("ab")
    late = shop.begin("c")
    shop.add("d")
    shop.run()
    late.execute("commit")

    assert [shop.run(), shop.run(), shop.loaded()] == [(3, 1), (1, 0), "abcd"]


@on("postgres")
@pytest.mark.parametrize(
    ("write", "clock", "winner"),
    [
        ("mode: merge", "now()", "x"),
        ("mode: merge, key: id", "now()", "x"),
        ("mode: merge, order_by: at", "now()", "y"),
        ("mode: merge, order_by: at", "clock_timestamp()", "x"),
    ],
)
def test_of_two_updates_to_one_key_the_later_commit_wins_unless_an_order_is_stated(
    shop, write, clock, winner
):
    shop.follow("at", stage=f", write: {{{write}}}")
    shop.database.run("alter table t add primary key (id)")
    shop.add("a")
    late = shop.begin()
    shop.database.run(f"update t set v = 'y', at = {clock}")
    shop.run()
    late.execute(f"update t set v = 'x', at = {clock}; commit")
    shop.run()

    assert shop.loaded() == winner


@on("sqlite")
@pytest.mark.parametrize(
    ("table", "winner"), [("primary key (id)", "fixed"), ("primary key (id, v)", "typo")]
)
def test_a_mistyped_year_that_is_corrected_wins_where_the_table_has_one_row_for_the_key(
    database, project, table, winner
):
    database.run(f"create table t (id integer, v text, at text, {table})")
    database.run("insert into t values (1, 'typo', '2926-01-01'), (2, 'other', '2026-01-01')")
    acquire = "{from: db, object: t, incremental: {cursor: at}}"
    project.pipeline(f"s: {{acquire: {acquire}, columns: {{at: date}}, write: {{mode: merge, key: id}}}}")
    project.complete()
    database.run("update t set v = 'fixed', at = '2026-01-02' where id = 1")
    project.complete()

    assert project.column("select v from p.s where id = 1") == [winner]


@on("sqlite")
def test_a_quarantined_version_cannot_be_replayed_over_its_correction(database, project):
    database.run("create table t (id integer primary key, v integer, at text)")
    database.run("insert into t values (1, -1, '2026-01-05'), (2, -2, '2026-01-01')")
    database.run("insert into t values (3, 3, '2026-01-01'), (4, 4, '2026-01-01')")
    stage = (
        "s: {acquire: {from: db, object: t, incremental: {cursor: at}}, write: {mode: merge},"
        " columns: {at: date, v: {type: integer, min: %d}}}"
    )
    project.pipeline(stage % 0)
    project.complete()
    database.run("update t set v = 1, at = '2026-01-04' where id = 1")
    project.complete()
    project.pipeline(stage % -9)
    quarantine.replay(project.plan(), "s")

    assert project.column("select v from p.s order by id") == [1, -2, 3, 4]


@on("postgres")
def test_a_late_update_is_merged(shop):
    shop.follow("at", stage=", write: {mode: merge, key: id}")
    shop.add("ab")
    shop.run()
    late = shop.begin()
    late.execute("update t set v = 'x', at = now() where id = 1")
    shop.database.run("update t set v = 'y', at = now() where id = 2")
    shop.run()
    late.execute("commit")

    assert [shop.run(), shop.loaded()] == [(2, 1), "xy"]


@on("postgres")
@pytest.mark.parametrize("when", ["before", "after"])
def test_a_run_is_killed_while_a_transaction_is_open(shop, project, when):
    shop.follow("id")
    shop.add("a")
    shop.run()
    late = shop.begin("b")
    shop.add("c")
    killed(project.root, "patternops_core.runtime.lifecycle:commit", when, "run", ".")
    late.execute("commit")
    shop.run()

    assert shop.loaded() == "abc"


@on("postgres")
@CURSORS
def test_a_resumed_slice_lacks_a_row_that_has_committed_since(shop, project, monkeypatch, cursor):
    monkeypatch.setattr(slices, "SLICE_ROWS", 3)
    shop.follow(cursor, stage=", policy: {retry: {max: 0}}")
    shop.add("a")
    late = shop.begin("b")
    shop.add("cdefg")
    keep = Checkpoints.keep

    def lost(*arguments):
        keep(*arguments)
        raise TransientError("the worker was lost")

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoints, "keep", lost)
        project.error()
    late.execute("commit")

    assert [shop.run(), shop.run(), shop.run(), shop.loaded()] == [(6, 6), (7, 1), (1, 0), "abcdefg"]


@on("postgres")
def test_a_late_row_in_an_emptied_table_is_no_restart_of_the_ids(shop):
    shop.follow("id")
    shop.add("a")
    shop.run()
    late = shop.begin("b")
    shop.add("c")
    shop.run()
    shop.database.run("delete from t")
    late.execute("commit")

    assert [shop.run(), shop.loaded()] == [(1, 1), "abc"]


@on("postgres")
def test_a_role_that_may_not_list_transactions_needs_a_lookback(shop):
    shop.database.run("revoke select on pg_locks from public")
    shop.follow("id")
    shop.add("ab")

    assert "the role may not read pg_locks, so a row that commits behind" in shop.project.error()
    shop.follow("at, lookback: 1h")
    assert shop.run() == (2, 2)


def limits_after(old, **transactions):
    horizon = Horizon(transactions=OpenTransactions(**transactions), highest=("30",))
    return next_limits(old, horizon, "30", int, lambda: None)


def test_a_prepared_transaction_keeps_the_limit_that_it_had_while_running():
    old = Progress(cursor="20", watermark="20", running_transactions={"a": "9"})

    assert limits_after(old, prepared={"x"}).lowest(int) == "9"


def test_prepared_transactions_do_not_pass_their_limits_on():
    old = Progress(cursor="20", watermark="20", prepared_transactions={"x": "9", "y": "15"})

    assert limits_after(old, prepared={"y", "z"}).prepared == {"y": "15", "z": "20"}


def test_a_manifest_without_a_watermark_keeps_its_floor_while_a_transaction_is_open():
    old = Progress(cursor="20", floor="20")

    assert [limits_after(old, running={"a"}).lowest(int), limits_after(old).lowest(int)] == [None, "30"]
