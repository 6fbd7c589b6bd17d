"""Athena as the engine, with Trino behind its API: only the profile changes, and the guarantees hold."""

import io
import re
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from patternops_core.contracts.errors import StageTimeoutError, TerminalError, TransientError
from patternops_core.intake import slices
from patternops_core.providers.athena import service, session
from patternops_core.runtime.clocks import repeating
from patternops_core.runtime.workspace import Workspace
from patternops_core.sql.build import select
from tests.support import engines, processes
from tests.support.engines import DUCKDB, all_in, fail_once_to_read, found_in, loaded, payments, query
from tests.support.project import hashed
from tests.support.s3 import write_profile

pytestmark = pytest.mark.trino

PEOPLE = """
    s:
      acquire: {object: in.csv}
      columns: {id: integer, email: {type: text, mask: hash}, age: {type: integer, max: 120}, seen: timestamp}
      write: {mode: merge, key: id}
"""
HEADER = "id,email,age,seen\n"


@pytest.fixture
def use(project, athena, bucket):
    def choose(engine=athena.engine):
        write_profile(project, engine=engine, store=bucket.place("delta", "store"))

    choose()
    return choose


@pytest.fixture
def backend(project, use):
    project.pipeline("s: {transform: select 1 as n}")
    with Workspace(project.plan().environment).backend() as opened:
        yield opened


def leaks(athena, bucket, *values):
    return found_in(athena.history().encode() + all_in(bucket), *values)


def test_the_payments_example_gives_the_same_datasets_and_quarantines(tmp_path, athena, bucket):
    own = payments(tmp_path / "own", engine=athena.engine, store=bucket.place("delta", "athena"))

    assert own == payments(tmp_path / "embedded")
    (written,) = bucket.keys("athena/payments/received/part-")
    assert "trino" in pq.read_metadata(io.BytesIO(bucket.get(written))).created_by
    assert (bucket.keys("athena/_work"), athena.tables()) == ([], [])
    assert leaks(athena, bucket, "@example.com", "Customer ") == []


def test_each_engine_goes_on_from_what_the_other_wrote(project, athena, bucket, use):
    project.pipeline(PEOPLE)
    batches = [
        "1,a@x.org,30,\n2,b@x.org,200,\n6,,1,2024-10-27T01:30:00.000001Z\n",
        "1,a@x.org,31,1969-12-31T23:59:59.999999Z\n3,c@x.org,40,\n4,,x,\n",
        "7,d@x.org,41,\n",
    ]
    for engine, rows in zip([DUCKDB, athena.engine, DUCKDB], batches, strict=True):
        use(engine)
        project.write("in.csv", HEADER + rows)
        project.complete()
    seen = {
        1: datetime(1969, 12, 31, 23, 59, 59, 999999, UTC),
        3: None,
        6: datetime(2024, 10, 27, 1, 30, 0, 1, UTC),
        7: None,
    }

    for engine in (DUCKDB, athena.engine):
        use(engine)
        assert project.rows("select id, seen from p.s order by id") == list(seen.items())
        assert project.rows("select id, _reasons from p.s__quarantine order by id desc") == [
            ("4", ["age.type"]),
            ("2", ["age.max"]),
        ]
    project.cli("maintain", "--keep", "0s")
    outside = bucket.delta_table("p.s")
    assert len(outside.file_uris()) == 1
    assert {
        each["id"]: each["seen"] for each in outside.to_pyarrow_table(engine="datafusion").to_pylist()
    } == seen


@pytest.mark.parametrize(
    "step",
    [
        "athena.session:Session.write",
        "delta.staging_area:DeltaStagingArea.adopt",
        "delta.store:DeltaStore.commit",
    ],
)
def test_a_killed_run_shows_all_or_nothing_leaves_no_source_value_and_can_be_run_again(
    project, athena, bucket, use, step
):
    project.pipeline(PEOPLE.replace("{mode: merge, key: id}", "append").replace("timestamp", "text"))
    project.write("in.csv", f"{HEADER}1,ann@x.org,30,\n2,bob@x.org,200,\n")

    processes.killed(project.root, f"patternops_core.providers.{step}", "after", "run", ".", "--run-id", "r")

    assert any(each.endswith("000001.parquet") for each in bucket.keys("store/_work"))
    assert bool(bucket.keys("store/p/s/_delta_log")) == step.endswith("commit")
    assert leaks(athena, bucket, "ann@x.org", "bob@x.org") == []
    session_key = re.search(r"hmac_sha512.*?from_hex\('(\w+)'", athena.history())[1]
    assert not any(
        session_key.encode() in each or bytes.fromhex(session_key) in each
        for each in map(bucket.get, bucket.keys())
    )
    project.complete(run_id="r")
    use(DUCKDB)
    assert project.column("select email from p.s") == [hashed("ann@x.org")]
    assert project.column("select email from p.s__quarantine") == [hashed("bob@x.org")]


def test_a_dataset_of_which_athena_skips_a_file_is_not_read_as_a_smaller_one(project, use, monkeypatch):
    project.pipeline("s: {transform: select 1 as n, write: append}\nt: {transform: from s}")
    use(DUCKDB)
    project.complete()
    project.complete(stages=["s"])
    use()
    over_files = session.Session.over_files
    # Trino has no archive, so it is not told of one file.
    monkeypatch.setattr(
        session.Session, "over_files", lambda self, paths, types: over_files(self, paths[:1], types)
    )

    assert "Athena finds 1 of the 2 rows of p.s" in project.error("t", stages=["t"])


def test_a_run_that_another_overtakes_at_its_commit_loses_and_doubles_nothing(project, use, monkeypatch):
    engines.assert_an_overtaken_run_loses_and_doubles_nothing(project, use, monkeypatch)


def test_held_rows_are_replayed_and_a_person_is_erased(project, athena, bucket, use):
    erased = engines.assert_held_rows_are_replayed_and_a_person_is_erased(project, use)

    assert leaks(athena, bucket, *erased) == []


def test_a_load_goes_on_from_its_checkpoints(project, use, monkeypatch):
    monkeypatch.setattr(slices, "SLICE_FILES", 1)
    project.pipeline(
        "s: {acquire: {object: in/*.csv, incremental: files}, columns: {id: {type: integer, min: 1}, wakes: time}}"
    )
    for number in (1, 2):
        project.write(f"in/{number}.csv", f"id,wakes\n{number},0{number}:00\n")
    opened = fail_once_to_read(monkeypatch, "in/2.csv")

    project.complete()

    assert opened == ["in/1.csv", "in/2.csv", "in/2.csv"]
    assert project.rows("select id, wakes from p.s order by id") == [(1, time(1)), (2, time(2))]


@pytest.mark.parametrize("order", ["", "order by id"])
def test_rows_come_back_as_they_were_loaded(backend, order):
    columns = {
        "id": [1, 2, 3],
        "text": ['"\\ \0\n\t\x1bn\x1bz\x1e\x1f 😀' + "é" * 400_000, None, ""],
        "n": [-(2**63), None, 7],
        "f": [float("-inf"), None, 0.1],
        "d": pa.array([Decimal("0.0000001"), None, Decimal(-5)], pa.decimal128(20, 8)),
        "day": [date(1, 1, 1), None, date(9999, 12, 31)],
        "at_": pa.array(
            [datetime(1500, 1, 1, 0, 0, 0, 1, UTC), None, datetime(2024, 10, 27, 1, 30, tzinfo=UTC)]
        ),
        "wall": pa.array([253402300799999999, None, -1], pa.timestamp("us")),
        "t": [time(23, 59, 59, 999999), None, time(0)],
        "raw": [b"\xff\0", None, b""],
        "flag": [True, None, False],
        "words": [["a, b", None], None, []],
    }
    staged = backend.stage(select(columns, loaded(backend, **columns)))

    rows = backend.stream(query(f"select * from t {order}", t=staged))

    assert pa.Table.from_batches(rows.open()).sort_by("id") == pa.table(columns)


def test_a_result_of_many_pages_is_streamed_whole_and_in_order(backend):
    rows = backend.stream(query("select n from t order by n desc", t=loaded(backend, n=list(range(2999)))))

    assert pa.Table.from_batches(rows.open())["n"].to_pylist() == list(reversed(range(2999)))


def test_a_wide_source_is_inferred_and_profiled_in_several_statements(project, athena, use):
    names = [f"c{n}" for n in range(40)]
    project.pipeline("s: {acquire: {object: in.csv}}")
    project.write("in.csv", f"{','.join(names)}\n{','.join(['7', 'x'] * 20)}\n")

    columns = project.complete()["s"].columns

    assert [each.type for each in columns] == ["integer", "text"] * 20
    assert (
        sum(len(each.sql) for each in athena.queries.values() if "bitwise_or_agg" in each.sql)
        > service.MOST_BYTES
    )


def test_an_interrupt_stops_the_query_and_leaves_the_session_usable(backend, athena):
    rows = backend.stage(select(["n"], loaded(backend, n=list(range(5000)))))

    with repeating(backend.interrupt, first=0.5, every=0.2), pytest.raises(StageTimeoutError):
        backend.fetch(query("select max(a.n % (b.n + c.n + 1)) as n from t a, t b, t c", t=rows))

    assert list(athena.queries.values())[-1].is_stopped
    assert backend.fetch(query("select count(*) as n from t", t=rows)) == (5000,)


def test_files_that_are_cleared_or_doubled_are_noticed(backend, project, bucket, monkeypatch):
    rows, run = loaded(backend, n=[1, 2]), service.Athena.run
    with monkeypatch.context() as patch:
        patch.setattr(service.Athena, "run", lambda *given: [run(*given), run(*given)][1])
        with pytest.raises(TransientError, match="reports 2 rows, but its files hold 4"):
            backend.stage(select(["n"], rows))
    staged = backend.stage(select(["n"], rows))

    Workspace(project.plan().environment).staging_area.clear()

    with pytest.raises(TransientError, match="work folder was cleared"):
        backend.fetch(query("select count(*) as n from t", t=staged))


def test_an_athena_that_reads_timestamps_otherwise_is_refused(project, use, monkeypatch):
    project.pipeline("a: {transform: select now() as seen}\ns: {transform: select seen from a}")
    run = service.Athena.run
    monkeypatch.setattr(session, "_READ_MICROSECONDS", set())
    monkeypatch.setattr(
        service.Athena,
        "run",
        lambda athena, sql, results: run(athena, sql.replace('"c0" as', '"c0" / 1000 as'), results),
    )

    assert "does not read the store's timestamps exactly" in project.error()


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("cast(word as integer)", "a value could not be converted to INTEGER; use try_cast()"),
        ("cast(word as json)", "a value could not be converted to JSON"),
        ("cast(n as decimal(18,0)) * 9000", "a number overflowed its type"),
        ("n * n", "a number overflowed its type"),
        ("n // (n - n)", "a number was divided by zero"),
        ("strptime(word, '%Y')", "a value does not fit the date format"),
        ("try_cast('2024/1/2' || left(word, 0) as date)", "may read otherwise than DuckDB"),
    ],
)
def test_errors_name_their_cause_and_neither_they_nor_the_history_a_value(backend, athena, value, cause):
    rows = loaded(backend, word=["hunter2"], n=[987654321987654321])

    with pytest.raises(TerminalError, match=re.escape(cause)) as caught:
        backend.fetch(query(f"select {value} as v from t", t=rows))

    assert not re.search("hunter2|987654321|8888888", f"{caught.value} {athena.history()}")
