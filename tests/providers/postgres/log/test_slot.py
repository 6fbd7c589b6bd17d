"""A pipeline's tables share one slot, which holds what they need and no more."""

import threading

import pytest

from patternops_core.documentation.monitoring import rules_of
from patternops_core.providers.postgres.log import source
from patternops_core.providers.postgres.log.position import Snapshot
from patternops_core.providers.postgres.log.slot import Slot
from patternops_core.runtime.arrivals import Arrivals
from patternops_core.services.runs.metrics import Exporter
from tests.support.change_log import assert_mirrored, log_end, slots, stage
from tests.support.databases import on, soon

pytestmark = on("postgres")


@pytest.fixture(autouse=True)
def tables(database):
    for name in "abc":
        database.run(f"create table {name} (id int primary key); insert into {name} values (1)")


def doctor(project, status=0):
    found = project.json("doctor", status=status)
    found = found if isinstance(found, list) else found["findings"]
    return [(each["state"], each["detail"]) for each in found if each["subject"].startswith("slot ")]


def test_the_slot_waits_for_the_slowest_table_and_not_for_an_idle_or_removed_one(project, database):
    project.pipeline(stage("a") + stage("b"))
    project.complete()
    before = log_end(database)
    database.run("insert into a values (2); insert into b values (2)")
    project.complete(stages=["a"])
    ((slot, held),) = slots(database).items()
    assert held <= before
    project.complete(stages=["b"])
    assert_mirrored(project, database, "b")

    project.pipeline(stage("a") + stage("c"))
    database.run("insert into a values (3); insert into b values (3); insert into c values (3)")
    end = log_end(database)
    project.complete()
    assert slots(database).keys() == {slot}
    assert slots(database)[slot] >= end
    assert_mirrored(project, database, "c")

    project.pipeline(stage("a") + stage("b"))
    assert "has moved on without this dataset" in project.error("b")


def test_a_renamed_pipeline_keeps_its_slot_and_another_profile_has_its_own(project, database):
    project.pipeline(stage("a"), name="old")
    project.complete("old")
    first = slots(database).keys()
    (project.root / "old.yaml").unlink()
    project.pipeline(stage("a"), header="was: old")
    database.run("insert into a values (2)")
    assert project.complete()["a"].counts.read == 1
    assert slots(database).keys() == first

    profile = (project.root / "patternops.yaml").read_text()
    project.write("patternops.yaml", profile.replace('"connections"', '"home": "elsewhere", "connections"'))
    assert project.complete()["a"].counts.read == 2
    assert len(slots(database)) == 2
    assert [state for state, _ in doctor(project)] == ["ok", "absent"]


def test_a_lost_slot_is_an_error_even_once_another_table_has_made_it_anew(project, database):
    project.pipeline(stage("a") + stage("b"))
    project.complete()
    (slot,) = slots(database)
    database.run(f"select pg_drop_replication_slot('{slot}')")
    database.run("delete from a; insert into b values (2)")
    error = project.error("a")
    assert f"the replication slot `{slot}` is gone" in error
    assert "`--yes`" in error
    assert "would be missed" in doctor(project, status=1)[0][1]
    project.cli("run", "p.yaml", "--stage", "a", "--full-refresh")
    assert "or was made anew" in project.error("b")
    project.cli("run", "p.yaml", "--yes")
    for name in "ab":
        assert_mirrored(project, database, name)


def test_a_restart_leads_to_a_snapshot_unless_the_slot_rules_out_a_restore(project, database, monkeypatch):
    project.pipeline(stage("a") + stage("b"))

    def rows_read_after_restart(start):
        monkeypatch.setattr(Slot, "server_start", start)
        return [project.complete(stages=[name])[name].counts.read for name in "ab"]

    for _ in range(2):
        database.run("insert into c select max(id) + 1 from c")
        project.complete()
    assert rows_read_after_restart("second") == [0, 0]
    with monkeypatch.context() as patched:  # A restored server has the slot where it was at the backup.
        patched.setattr(Slot, "advance", lambda *_: None)
        database.run("insert into c select max(id) + 1 from c")
        project.complete()
    assert rows_read_after_restart("third") == [1, 1]
    assert rows_read_after_restart("third") == [0, 0]


def test_a_commit_is_taken_once_whichever_side_of_a_snapshot_it_falls(project, database, monkeypatch):
    project.pipeline(stage("a"))
    open_snapshot, numbers = source.LoggedConnection._snapshot, iter(range(2, 9))

    def between_commits(*arguments):
        database.run(f"insert into a values ({next(numbers)})")
        opened = open_snapshot(*arguments)
        database.run(f"insert into a values ({next(numbers)})")
        return opened

    with monkeypatch.context() as patched:
        patched.setattr(source.LoggedConnection, "_snapshot", between_commits)
        assert [project.complete()["a"].counts.read for _ in range(2)] == [2, 2]
    open_transaction = database.session()
    open_transaction.execute("begin; insert into a values (0)")
    assert project.complete()["a"].counts.read == 1
    open_transaction.execute("commit")
    assert project.complete()["a"].counts.read == 1
    assert_mirrored(project, database, "a")
    assert [Snapshot.parse(f"1:{2**32 + 5}:{2**32 + 1}").sees(each) for each in (2**32 - 1, 1, 4, 5)] == [
        True,
        False,
        True,
        False,
    ]


def test_a_table_that_is_added_waits_for_its_writers_and_holds_the_slot_while_it_loads(
    project, database, monkeypatch
):
    project.pipeline(stage("a"))
    project.complete()
    project.pipeline(stage("a") + stage("b"))
    writer = database.session()
    writer.execute("begin; insert into b values (2)")
    committer = threading.Thread(target=lambda: (soon(database.waits_for_a_lock), writer.execute("commit")))
    open_snapshot = source.LoggedConnection._snapshot

    def overtaken(*arguments):
        opened = open_snapshot(*arguments)
        database.run("insert into b values (3)")
        project.cli("run", "p.yaml", "--stage", "a", UNUSED="")
        return opened

    with monkeypatch.context() as patched:
        patched.setattr(source.LoggedConnection, "_snapshot", overtaken)
        committer.start()
        assert project.complete(stages=["b"])["b"].counts.read == 2
    committer.join()
    assert project.complete()["b"].counts.read == 1


def test_doctor_gives_the_sql_that_a_plain_role_lacks(project, database):
    _, url = database.role()
    database.reach_by(url)
    project.pipeline(stage("a") + stage("b"))
    assert "alter role" in project.error("a")
    for _ in range(2):  # The tables are published once they can be read.
        for _, detail in doctor(project, status=1):
            database.run(detail.partition("run: ")[2].partition(" or on ")[0])
    assert doctor(project) == [("ok", "to be made by the first run")]
    project.complete()
    database.run("delete from b")
    project.complete()
    assert_mirrored(project, database, "b")
    assert "MB of WAL" in doctor(project)[0][1]
    project.cli("drop", "p", "--yes")
    assert slots(database) == {}


@pytest.mark.parametrize(
    ("setup", "cause"),
    [
        ("create table t (id int)", "has no primary key or unique index of `id`"),
        ("create table t (id int primary key deferrable)", "has no primary key or unique index of `id`"),
        ("create table t (id int not null unique)", "replica identity full"),
        ("create unlogged table t (id int primary key)", "its changes are in no log"),
        ("create view t as table a", "its changes are in no log"),
        ("create table t (id int primary key); create table child () inherits (t)", "inherit from"),
    ],
)
def test_a_table_whose_log_would_mislead_is_refused_before_it_is_published(project, database, setup, cause):
    database.run(setup)
    project.pipeline(stage(mode="{mode: merge, key: id}"))
    assert cause in project.error("t")
    assert (database.rows("table pg_publication"), slots(database)) == ([], {})


def test_drop_removes_the_slot_with_its_last_dataset_or_after_a_failed_first_load(project, database):
    project.pipeline(stage("a") + stage("b"))
    project.complete()
    (slot,) = slots(database)
    assert project.json("drop", "p.a", "--yes")["slots"] == []
    assert database.column("select tablename from pg_publication_tables") == ["b"]
    (project.root / "p.yaml").unlink()
    assert project.json("drop", "p")["slots"] == list(slots(database)) == [slot]
    project.cli("drop", "p", "--yes")
    assert (database.rows("table pg_publication"), slots(database)) == ([], {})

    project.pipeline(stage("a", more="checks: {broken: lacking > 0}"), name="q")
    assert project.run("q").status == "failed"
    assert len(slots(database)) == 1
    project.cli("drop", "q", "--yes")
    assert slots(database) == {}


def test_a_run_is_due_for_a_change_or_for_a_long_log_and_the_lag_is_a_metric(project, database, monkeypatch):
    project.pipeline(stage("a") + stage("b"), header="schedule: {on_arrival: true}")
    arrivals = Arrivals(project.plan())
    for statement in ("select", "delete from b", "truncate a"):
        database.run(statement)
        assert arrivals.waiting()
        project.complete()
        assert arrivals.waiting() is None
    database.run("insert into c select generate_series(2, 20000)")
    assert arrivals.waiting() is None
    monkeypatch.setattr(source, "_IDLE_BYTES", 1 << 20)
    assert arrivals.waiting()

    (slot,) = slots(database)
    series = f'pipeline_slot_retained_bytes{{pipeline="p",slot="{slot}"}} '
    assert float(Exporter(project.root, None).text().decode().partition(series)[2].split()[0]) > 1 << 20
    assert "PipelineSlotLagging" in [each["alert"] for each in rules_of(project.plan())]
    project.pipeline("a: {acquire: {from: db, object: a}}")
    assert series.replace('"p"', '""') in Exporter(project.root, None).text().decode()


def test_a_database_is_drafted_in_the_short_form(project, database):
    database.run("""
        create table "People" (id int primary key, email text, n int); insert into "People" values (1, 'a@example.com', 1);
        create unlogged table fast (id int primary key, updated_at timestamptz);
        create unlogged table plain (id int primary key, created_at timestamptz); create view every as table a
    """)
    project.cli("init", "--from", "db")
    stages = {name: each.definition for name, each in project.plan("db").stages.items()}
    assert [name for name, each in stages.items() if each.reads_log] == ["people", "a", "b", "c"]
    assert {name: list(each.columns) for name, each in stages.items() if each.columns} == {
        "people": ["email"]
    }
    assert [(stages[name].cursor, stages[name].write_mode) for name in ("fast", "plain", "every")] == [
        ("updated_at", "merge"),
        (None, "merge"),
        (None, "replace"),
    ]
    project.complete("db")
    assert project.files_holding(["a@example.com"]) == []
