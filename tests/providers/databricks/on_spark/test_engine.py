"""A SQL warehouse as the engine, with Spark behind its API: only the profile changes, and the guarantees hold."""

import io
import re
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from patternops_core.contracts.errors import StageTimeoutError, TerminalError, TransientError
from patternops_core.intake import slices
from patternops_core.providers.databricks import meaning
from patternops_core.runtime.clocks import repeating
from patternops_core.runtime.workspace import Workspace
from patternops_core.sql.build import select
from tests.support import engines, processes
from tests.support.databricks import TOKEN
from tests.support.engines import DUCKDB, all_in, fail_once_to_read, found_in, loaded, query
from tests.support.project import hashed
from tests.support.s3 import write_profile

pytestmark = pytest.mark.databricks

PEOPLE = """
    s:
      acquire: {object: in.csv}
      columns: {id: integer, email: {type: text, mask: hash}, age: {type: integer, max: 120}}
      write: {mode: merge, key: id}
"""
HEADER = "id,email,age\n"


@pytest.fixture
def use(project, workspace, bucket):
    def choose(engine=workspace.engine):
        write_profile(project, engine=engine, store=bucket.place("delta", "store"))

    choose()
    return choose


@pytest.fixture
def backend(project, use):
    project.pipeline("s: {transform: select 1 as n}")
    with Workspace(project.plan().environment).backend() as opened:
        yield opened


def leaks(workspace, bucket, *values):
    return found_in(workspace.history().encode() + all_in(bucket), *values, TOKEN)


def test_each_engine_goes_on_from_what_the_other_wrote(project, workspace, bucket, use):
    project.pipeline(
        "s: {acquire: {object: in.csv}, columns: {id: integer, seen: timestamp}, write: {mode: merge, key: id}}"
    )
    batches = [
        "id,seen\n1,\n6,2024-10-27T01:30:00.000001Z\n",
        "id,seen,later\n1,1500-12-31T23:59:59.999999Z,new\nx,,\n",
        "id,seen\n7,\n",
    ]
    for engine, rows in zip([DUCKDB, workspace.engine, DUCKDB], batches, strict=True):
        use(engine)
        project.write("in.csv", rows)
        project.complete()
    expected = [
        (1, datetime(1500, 12, 31, 23, 59, 59, 999999, UTC), "new"),
        (6, datetime(2024, 10, 27, 1, 30, 0, 1, UTC), None),
        (7, None, None),
    ]

    for engine in (DUCKDB, workspace.engine):
        use(engine)
        assert project.rows("select id, seen, later from p.s order by id") == expected
        assert project.rows("select id, _reasons from p.s__quarantine") == [("x", ["id.type"])]
    project.cli("maintain", "--keep", "0s")
    outside = bucket.delta_table("p.s")
    rows = outside.to_pyarrow_table(engine="datafusion").select(["id", "seen", "later"])
    assert sorted(tuple(each.values()) for each in rows.to_pylist()) == expected
    (file,) = outside.file_uris()
    assert "parquet-mr" in pq.read_metadata(io.BytesIO(bucket.get(file.split("/", 3)[3]))).created_by
    assert bucket.keys("store/_work") == []


@pytest.mark.parametrize(
    "step", ["delta.staging_area:DeltaStagingArea.adopt", "delta.store:DeltaStore.commit"]
)
def test_a_killed_run_shows_all_or_nothing_leaves_no_source_value_and_can_be_run_again(
    project, workspace, bucket, use, step
):
    project.pipeline(PEOPLE.replace("{mode: merge, key: id}", "append"))
    project.write("in.csv", f"{HEADER}1,ann@x.org,30\n2,bob@x.org,200\n")

    processes.killed(project.root, f"patternops_core.providers.{step}", "after", "run", ".", "--run-id", "r")

    assert any(each.endswith("000000.parquet") for each in bucket.keys("store/_work"))
    assert bool(bucket.keys("store/p/s/_delta_log")) == step.endswith("commit")
    assert leaks(workspace, bucket, "ann@x.org", "bob@x.org") == []
    key = re.search(r"aes_decrypt\(block, x'(\w+)'", workspace.history())[1]
    assert not any(each in all_in(bucket) for each in (key.encode(), bytes.fromhex(key)))
    project.complete(run_id="r")
    use(DUCKDB)
    assert project.column("select email from p.s") == [hashed("ann@x.org")]
    assert project.column("select email from p.s__quarantine") == [hashed("bob@x.org")]


def test_a_run_that_another_overtakes_at_its_commit_loses_and_doubles_nothing(
    project, workspace, use, monkeypatch
):
    engines.assert_an_overtaken_run_loses_and_doubles_nothing(project, use, monkeypatch)
    assert "987654321" not in workspace.history()


def test_held_rows_are_replayed_and_a_person_is_erased(project, workspace, bucket, use):
    erased = engines.assert_held_rows_are_replayed_and_a_person_is_erased(project, use)

    assert leaks(workspace, bucket, *erased) == []


def test_a_load_goes_on_from_its_checkpoints(project, use, monkeypatch):
    monkeypatch.setattr(slices, "SLICE_FILES", 1)
    project.pipeline("s: {acquire: {object: in/*.csv, incremental: files}, columns: {wakes: time}}")
    for number in (1, 2):
        project.write(f"in/{number}.csv", f"wakes\n0{number}:00\n")
    opened = fail_once_to_read(monkeypatch, "in/2.csv")

    project.complete()

    assert opened == ["in/1.csv", "in/2.csv", "in/2.csv"]
    assert project.column("select wakes from p.s order by wakes") == [time(1), time(2)]


def test_rows_come_back_as_they_were_loaded_by_links_and_inline(backend, workspace):
    workspace.chunk_rows = 2
    columns = {
        "id": [3, 2, 1],
        "text": ['"\\ \0\n\t${x} 😀', None, ""],
        "n": [-(2**63), None, 7],
        "f": [float("-inf"), None, 1e-7],
        "d": pa.array([Decimal("0.0000001"), None, Decimal(0)], pa.decimal128(20, 8)),
        "day": [date(1, 1, 1), None, date(9999, 12, 31)],
        "at_": [datetime(1500, 1, 1, 0, 0, 0, 1, UTC), None, datetime(2024, 10, 27, 1, 30, tzinfo=UTC)],
        "wall": pa.array([253402300799999999, None, -1], pa.timestamp("us")),
        "t": [time(23, 59, 59, 999999), None, time(0)],
        "raw": [b"\xff\0", None, b""],
        "flag": [True, None, False],
        "words": [["a, b", None], None, []],
    }
    staged, expected = backend.stage(select(columns, loaded(backend, **columns))), pa.table(columns)

    rows = backend.stream(query("select * from t order by id", t=staged))

    assert pa.Table.from_batches(rows.open()) == expected.sort_by("id")
    for row in expected.to_pylist():
        assert backend.fetch(query(f"select * from t where id = {row['id']}", t=staged)) == (*row.values(),)


def test_an_interrupt_cancels_the_statement_and_leaves_the_session_usable(backend, workspace):
    rows = backend.stage(select(["n"], loaded(backend, n=list(range(5000)))))

    with repeating(backend.interrupt, first=0.5, every=0.2), pytest.raises(StageTimeoutError):
        backend.fetch(query("select max(a.n % (b.n + c.n + 1)) as n from t a, t b, t c", t=rows))

    statement = list(workspace.statements.values())[-1]
    assert statement.ended.wait(60)
    assert statement.status == {"state": "CANCELED"}
    assert backend.fetch(query("select count(*) as n from t", t=rows)) == (5000,)


def test_a_work_folder_that_was_cleared_is_a_passing_error(backend, project):
    rows = loaded(backend, n=[1, 2])

    Workspace(project.plan().environment).staging_area.clear()

    with pytest.raises(TransientError, match="cannot find a file"):
        backend.fetch(query("select count(*) as n from t", t=rows))


def test_a_warehouse_out_of_ansi_mode_is_refused(project, use, warehouse, monkeypatch):
    project.pipeline("s: {transform: select 1 as n}")
    monkeypatch.setattr(meaning, "_FIT", set())
    warehouse.spark.conf.set("spark.sql.ansi.enabled", "false")
    try:
        assert "set ANSI_MODE to true" in project.error()
    finally:
        warehouse.spark.conf.unset("spark.sql.ansi.enabled")


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("cast(word as integer)", "a value could not be converted to INTEGER; use try_cast()"),
        ("cast(n as decimal(18,0)) * 9000", "a number overflowed its type"),
        ("n * n", "a number overflowed its type"),
        ("n // (n - n)", "a number was divided by zero"),
        ("strptime(word, '%Y')", "a value does not fit the date format"),
    ],
)
def test_errors_name_their_cause_and_neither_they_nor_the_history_a_value(backend, workspace, value, cause):
    rows = loaded(backend, word=["hunter2"], n=[987654321987654321])

    with pytest.raises(TerminalError, match=re.escape(cause)) as caught:
        backend.fetch(query(f"select {value} as v from t", t=rows))

    assert not re.search("hunter2|987654321|8888888", f"{caught.value} {workspace.history()}")
