"""Flink as the engine: only the profile changes, and the guarantees hold."""

import re
import socket
from contextlib import suppress
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path

import httpx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from patternops_core.contracts.errors import TerminalError, TransientError
from patternops_core.intake import slices
from patternops_core.providers.flink import sealing, service, session
from patternops_core.runtime.workspace import Workspace
from patternops_core.sql.build import select
from patternops_core.sql.masks import key_values
from tests.support import engines, processes
from tests.support.engines import DUCKDB, found_in, loaded, payments, query
from tests.support.project import MASK_KEY, eventually, hashed
from tests.support.s3 import write_profile

pytestmark = pytest.mark.flink

PEOPLE = """
    s:
      acquire: {object: in.csv}
      columns: {id: integer, email: {type: text, mask: hash}, age: {type: integer, max: 120}, seen: timestamp}
      write: append
"""
HEADER = "id,email,age,seen\n"


@pytest.fixture
def use(project, engine):
    def choose(chosen=engine):
        write_profile(project, engine=chosen)

    choose()
    return choose


@pytest.fixture
def backend(project, engine):
    write_profile(project, engine=engine | {"parallelism": 2})
    project.pipeline("s: {transform: select 1 as n}")
    with Workspace(project.plan().environment).backend() as opened:
        yield opened


def leaks(cluster, *values):
    """Those of the values, and of the mask key's forms, that are in Flink's log or its temporary files."""
    kept = b""
    for path in Path(cluster["data"]).rglob("*"):
        if path.is_file() and path.suffix not in (".jar", ".so"):
            with suppress(FileNotFoundError):
                kept += path.read_bytes()
    return found_in(kept, *values)


def test_the_payments_example_gives_the_same_datasets_and_quarantines(tmp_path, engine, cluster):
    own = payments(tmp_path / "flink", engine=engine | {"parallelism": 2})

    assert own == payments(tmp_path / "embedded")
    written = (tmp_path / "flink").rglob("received/part-*.parquet")
    assert {pq.read_metadata(each).created_by.split()[0] for each in written} == {"parquet-mr"}
    assert list((tmp_path / "flink").rglob("_work/*/*")) == []
    assert leaks(cluster, "@example.com") == []


def test_each_engine_goes_on_from_what_the_other_wrote(project, engine, use):
    project.pipeline(PEOPLE.replace("append", "{mode: merge, key: id}"))
    batches = [
        "1,a@x.org,30,\n2,b@x.org,200,\n6,,1,2024-10-27T01:30:00.000001Z\n",
        "1,a@x.org,31,1969-12-31T23:59:59.999999Z\n3,c@x.org,40,\n4,,x,\n",
        "7,d@x.org,41,\n",
    ]
    for chosen, rows in zip([DUCKDB, engine, DUCKDB], batches, strict=True):
        use(chosen)
        project.write("in.csv", HEADER + rows)
        project.complete()

    for chosen in (DUCKDB, engine):
        use(chosen)
        assert project.rows("select id, seen from p.s order by id") == [
            (1, datetime(1969, 12, 31, 23, 59, 59, 999999, UTC)),
            (3, None),
            (6, datetime(2024, 10, 27, 1, 30, 0, 1, UTC)),
            (7, None),
        ]
        assert project.column("select id from p.s__quarantine order by id") == ["2", "4"]


@pytest.mark.parametrize("step", ["flink.backend:FlinkBackend.stage", "delta.store:DeltaStore.commit"])
def test_a_kill_leaves_no_protected_value_and_a_rerun_doubles_nothing(project, cluster, use, step):
    project.pipeline(PEOPLE)
    project.write("in.csv", f"{HEADER}1,ann@x.org,30,\n2,bob@x.org,200,\n")

    processes.killed(project.root, f"patternops_core.providers.{step}", "after", "run", ".", "--run-id", "r")

    assert list(project.root.rglob("*.sealed"))
    assert project.files_holding(["ann@x.org", "bob@x.org", MASK_KEY], inputs=["in.csv"]) == []
    assert leaks(cluster, "ann@x.org", "bob@x.org") == []
    project.complete(run_id="r")
    use(DUCKDB)
    assert project.column("select email from p.s") == [hashed("ann@x.org")]
    assert project.column("select email from p.s__quarantine") == [hashed("bob@x.org")]


def test_the_masking_scan_is_one_task_and_no_key_is_in_its_sql_or_on_flinks_pages(
    project, cluster, use, monkeypatch
):
    project.pipeline(PEOPLE)
    project.write("in.csv", f"{HEADER}1,ann@x.org,30,\n")
    call, sent, jobs, finish = service.Api.call, [], [], service.Flink.finish
    monkeypatch.setattr(service.Api, "call", lambda *given: sent.extend(given[3:]) or call(*given))
    monkeypatch.setattr(service.Flink, "finish", lambda flink, job: jobs.append(job) or finish(flink, job))

    project.complete()

    (session_key,) = {
        each["properties"]["patternops.secret"] for each in sent if each and "properties" in each
    }
    statements = [each["statement"] for each in sent if each and "statement" in each]
    pages = [httpx.get(f"{cluster['cluster']}/jobs/{jobs[0]}{page}") for page in ("", "/config")]
    (scan,) = pages[0].json()["plan"]["nodes"]
    assert "po_digest" in scan["description"]
    shown = " ".join([*statements, *(each.text for each in pages), Path(cluster["log"]).read_text()])
    pads = [pad[:8].hex() for pad, _ in key_values(MASK_KEY.encode()).values()]
    assert [each for each in (session_key, MASK_KEY, "ann@x.org", *pads) if each in shown] == []


def test_a_run_that_another_overtakes_at_its_commit_loses_and_doubles_nothing(project, use, monkeypatch):
    engines.assert_an_overtaken_run_loses_and_doubles_nothing(project, use, monkeypatch)


def test_held_rows_are_replayed_and_a_person_is_erased(project, cluster, use):
    erased = engines.assert_held_rows_are_replayed_and_a_person_is_erased(project, use)

    assert leaks(cluster, *erased) == []


def test_a_store_in_s3_is_read_and_written_by_flink(project, engine, bucket):
    write_profile(project, engine=engine, store=bucket.place("delta", "store"))
    project.pipeline(PEOPLE)
    project.write("in.csv", f"{HEADER}1,ann@x.org,30,\n2,bob@x.org,200,\n")

    project.complete()

    assert project.rows("select id, email from p.s") == [(1, hashed("ann@x.org"))]
    assert project.column("select id from p.s__quarantine") == ["2"]
    assert bucket.keys("store/_work") == []


def test_a_load_in_slices_goes_through_checkpoints(project, use, monkeypatch):
    monkeypatch.setattr(slices, "SLICE_FILES", 1)
    project.pipeline(
        "s: {acquire: {object: in/*.csv, incremental: files}, columns: {id: integer, wakes: time}}"
    )
    for number in (1, 2):
        project.write(f"in/{number}.csv", f"id,wakes\n{number},0{number}:00\n")

    project.complete()

    assert project.rows("select id, wakes from p.s order by id") == [(1, time(1)), (2, time(2))]


def test_rows_come_back_as_they_were_loaded(backend):
    columns = {
        "id": [1, 2, 3],
        "it's a, b": ['"\\ \0\n\t 😀' + "é" * 400_000, None, ""],
        "n": [-(2**63), None, 7],
        "f": [float("-inf"), None, 0.1],
        "d": pa.array([Decimal("0.0000001"), None, Decimal(-5)], pa.decimal128(20, 8)),
        "day": [date(1, 1, 1), None, date(9999, 12, 31)],
        "at_": [datetime(1500, 1, 1, 0, 0, 0, 1, UTC), None, datetime(2024, 10, 27, 1, 30, tzinfo=UTC)],
        "wall": pa.array([253402300799999999, None, -1], pa.timestamp("us")),
        "t": [time(23, 59, 59, 999999), None, time(0)],
        "raw": [b"\xff\0", None, b""],
        "flag": [True, None, False],
        "words": [["a, b", None], None, []],
    }
    staged = backend.stage(select(columns, loaded(backend, **columns)))

    rows = backend.stream(query("select * from t order by id", t=staged))

    assert pa.Table.from_batches(rows.open()) == pa.table(columns)


@pytest.mark.parametrize("value", ["n", "sum(n)"])
def test_rows_of_many_files_and_two_tasks_are_streamed_whole_and_in_order(backend, monkeypatch, value):
    monkeypatch.setattr(sealing, "_FILE_BYTES", 20_000)
    numbers = loaded(backend, n=list(range(20_000)))

    rows = backend.stream(query(f"select {value} as v from t group by n order by n desc", t=numbers))

    assert pa.Table.from_batches(rows.open())["v"].to_pylist() == list(reversed(range(20_000)))


def test_a_timeout_cancels_the_job(project, cluster, use, monkeypatch):
    project.write("in.csv", "n\n" + "".join(f"{n}\n" for n in range(1, 5000)))
    stages = "t: {acquire: {object: in.csv}}\ns: {transform: 'select max(a.n % (b.n + c.n)) as n from t a, t b, t c'}"
    project.pipeline(stages)
    use(DUCKDB)
    project.complete(stages=["t"])
    project.pipeline(stages, header="policy: {timeout: 10s, retry: {max: 0}}")
    use()
    jobs, finish = [], service.Flink.finish
    monkeypatch.setattr(service.Flink, "finish", lambda flink, job: jobs.append(job) or finish(flink, job))

    result = project.run(stages=["s"]).stages["s"]

    assert (result.status, result.error_kind) == ("failed", "timeout")
    (job,) = jobs
    assert eventually(
        lambda: httpx.get(f"{cluster['cluster']}/jobs/{job}/status").json()["status"] == "CANCELED",
        seconds=30,
    )


def test_a_lost_session_is_opened_again_and_cleared_files_are_noticed(backend, project, cluster):
    staged = backend.stage(select(["n"], loaded(backend, n=[1, 2])))
    total = query("select sum(n) as n from t", t=staged)

    httpx.delete(cluster["gateway"] + backend._session._handle).raise_for_status()
    assert backend.fetch(total) == (3,)

    Workspace(project.plan().environment).staging_area.clear()
    with pytest.raises(TransientError, match="does not find a file of the store"):
        backend.fetch(total)


def test_a_sealed_file_that_was_changed_is_refused(backend, project):
    rows = loaded(backend, n=[1, 2])
    (file,) = project.root.rglob("*.sealed")
    file.write_bytes(file.read_bytes()[:-1])

    with pytest.raises(TerminalError, match="was changed while it was in use"):
        backend.stage(select(["n"], rows))


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("cast(word as integer)", "a value could not be converted to INTEGER; use try_cast()"),
        ("cast(n as decimal(18,0)) * 9000", "a number overflowed its type"),
        ("(select sum(n::decimal(38,20)) from (from t union all from t))", "a number overflowed its type"),
        ("n * n", "a number overflowed its type"),
        ("n // (n - n)", "a number was divided by zero"),
        ("strptime(word, '%Y')", "a value does not fit the date format"),
        ("unhex(word)", "a function was given a value that it cannot take"),
        ("try_cast('2024/1/2' || left(word, 0) as date)", "may read otherwise than DuckDB"),
        ("(select word from t union all select word from t)", "a subquery gave several rows"),
        ("max(n) || word", "a column is neither grouped nor aggregated"),
    ],
)
def test_errors_name_their_cause_and_neither_they_nor_flinks_log_a_value(backend, cluster, value, cause):
    rows = loaded(backend, word=["hunter2"], n=[987654321987654321])

    with pytest.raises(TerminalError, match=re.escape(cause)) as caught:
        backend.fetch(query(f"select {value} as v from t", t=rows))

    assert not re.search("hunter2|987654321", str(caught.value))
    assert leaks(cluster, "hunter2", "987654321987654321") == []


def test_doctor_names_the_cluster_and_what_is_wrong_with_it(project, engine, use):
    project.pipeline("s: {transform: select 1 as n}")
    assert "Flink 2.3.0, with 4 slots" in project.cli("doctor").stdout

    use(engine | {"parallelism": 5})
    assert "Flink has 4 slots in all" in project.cli("doctor", status=1).stdout

    use(engine | {"gateway": engine["cluster"]})
    assert (
        "what answers at `gateway` refuses (404), or is not Flink" in project.cli("doctor", status=1).stdout
    )


def test_a_library_of_another_release_is_refused(project, use, monkeypatch):
    project.pipeline("s: {transform: select 1 as n}")
    monkeypatch.setattr(session, "edition", lambda: "0123456789abcdef")

    assert "has the library of another release" in project.error()
    assert project.waits == []


def test_a_gateway_that_is_down_is_tried_again(project, engine, use):
    project.pipeline("s: {transform: select 1 as n}", header="policy: {retry: {max: 2}}")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        use(engine | {"gateway": f"http://127.0.0.1:{unused.getsockname()[1]}"})

        assert "Flink's `gateway` did not answer" in project.error()
    assert len(project.waits) == 2
