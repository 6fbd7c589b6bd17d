"""Spark as the engine: only the profile changes, and the commands work as before."""

import os
import re
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable

from patternops_core.contracts.errors import StageTimeoutError, TerminalError
from patternops_core.intake import slices
from patternops_core.runtime.clocks import repeating
from patternops_core.runtime.workspace import Workspace
from patternops_core.sql.build import column, named, select
from patternops_core.sql.masks import key_values, masked
from tests.support import processes
from tests.support.engines import fail_once_to_read, loaded, payments, query
from tests.support.project import MASK_KEY, Project, hashed
from tests.support.s3 import Role, write_profile
from tests.support.spark import MARKS, free_port, local_engine, remote_engine, s3_jars

pytestmark = MARKS

PEOPLE = """
    s:
      acquire: {object: in.csv}
      columns: {id: integer, email: {type: text, mask: hash}, age: {type: integer, max: 120}, wakes: time}
      write: {mode: merge, key: id}
"""
HEADER = "id,email,age,wakes\n"
SESSION = "patternops_core.providers.spark.session:Session"


@pytest.fixture
def backend(project):
    write_profile(project, engine=local_engine())
    project.pipeline("s: {transform: select 1 as n}")
    with Workspace(project.plan().environment).backend() as opened:
        yield opened


def test_the_payments_example_gives_the_same_datasets_and_quarantines(tmp_path):
    own = payments(tmp_path / "own", engine=local_engine())

    assert own == payments(tmp_path / "embedded")
    (written,) = (tmp_path / "own/.patternops/store/payments/received").glob("part-*")
    assert pq.read_metadata(written).created_by.startswith("parquet-mr")
    assert list((tmp_path / "own/.patternops/store/_work").iterdir()) == []


@pytest.mark.parametrize("place", ["disk", pytest.param("s3", marks=pytest.mark.s3)])
def test_each_engine_goes_on_from_what_the_other_wrote(tmp_path, place, request):
    project = Project(tmp_path / "a [b] {c}")
    bucket = request.getfixturevalue("bucket") if place == "s3" and s3_jars() else None
    store = bucket.place("delta", "store") if bucket else {"type": "delta"}
    in_pieces = remote_engine() | {"config": {"spark.sql.files.maxRecordsPerFile": "1"}}
    project.pipeline(PEOPLE)
    batches = [
        "1,a@x.org,30,07:00\n2,b@x.org,200,\n",
        "1,a@x.org,31,07:30\n3,c@x.org,40,\n4,,x,\n5,,y,\n",
        "3,d@x.org,41,\n",
    ]
    for engine, rows in zip([{"type": "duckdb"}, in_pieces, {"type": "duckdb"}], batches, strict=True):
        write_profile(project, engine=engine, store=store)
        project.write("in.csv", HEADER + rows)
        project.complete()
    project.cli("maintain", "--keep", "0s")

    for engine in ({"type": "duckdb"}, local_engine()):
        write_profile(project, engine=engine, store=store)
        assert project.rows("select * from p.s order by id") == [
            (1, hashed("a@x.org"), 31, time(7, 30)),
            (3, hashed("d@x.org"), 41, None),
        ]
        assert project.rows("select id, _reasons from p.s__quarantine order by id") == [
            ("2", ["age.max"]),
            ("4", ["age.type"]),
            ("5", ["age.type"]),
        ]
    outside = (
        bucket.delta_table("p.s") if bucket else DeltaTable((project.root / ".patternops/store/p/s").as_uri())
    )
    assert len(outside.file_uris()) == 1
    assert not bucket or bucket.keys("store/_work") == []


@pytest.mark.s3
def test_a_session_reads_and_writes_after_its_first_keys_have_expired(
    project, bucket, s3_proxy, tmp_path, monkeypatch
):
    s3_jars()
    role = Role(bucket, s3_proxy, tmp_path, monkeypatch)
    write_profile(project, store=role.store)
    project.pipeline("s: {transform: select 7 as n}")
    project.complete()
    write_profile(project, engine=local_engine(), store=role.store)

    with Workspace(project.plan().environment).backend() as opened:
        rows = opened.read(opened.ledger.head("p.s"))
        role.rotate()
        opened.checkpoint("p.s", "late", rows, "{}")

        assert opened.fetch(select(["n"], opened.read_checkpoint("p.s", "late"))) == (7,)
    assert role.refused == []


@pytest.mark.parametrize("step", ["load", "write"])
def test_a_killed_run_shows_nothing_leaves_no_source_value_and_can_be_run_again(project, step):
    write_profile(project, engine=remote_engine())
    project.pipeline(PEOPLE)
    project.write("in.csv", f"{HEADER}1,ann@x.org,30,\n2,bob@x.org,200,\n")
    store = project.root / ".patternops/store"

    processes.killed(project.root, f"{SESSION}.{step}", "after", "run", ".", "--run-id", "r")

    left = [each for each in (store / "_work").rglob("*") if each.is_file()]
    assert any(each.suffix == ".parquet" for each in left)
    assert not (store / "p/s/_delta_log").exists()
    assert project.files_holding(["ann@x.org", "bob@x.org", MASK_KEY], inputs=["in.csv"]) == []
    result = project.complete(run_id="r")["s"]
    assert (result.rows_written, result.rows_quarantined) == (1, 1)
    assert project.column("select email from p.s") == [hashed("ann@x.org")]

    write_profile(project)
    project.cli("maintain")
    assert all(each.exists() for each in left)  # It may be another run's.
    for each in left:
        os.utime(each, (0, 0))
    project.cli("maintain")
    assert list((store / "_work").iterdir()) == []


def test_quarantined_rows_are_replayed_and_a_person_is_erased(project):
    project.pipeline(PEOPLE)
    project.write("in.csv", f"{HEADER}1,ann@x.org,30,\n2,bob@x.org,200,\n3,ann@x.org,300,\n4,ann@x.org,1,\n")
    project.complete()
    project.pipeline(PEOPLE.replace("120", "250"))
    write_profile(project, engine=remote_engine())

    project.cli("quarantine", "replay", ".", "--stage", "s")
    project.cli("erase", "--column", "email", "--value", "ann@x.org", "--yes")

    write_profile(project)
    assert project.rows("select id, email from p.s") == [(2, hashed("bob@x.org"))]
    assert project.rows("select * from p.s__quarantine") == []
    assert project.files_holding([hashed("ann@x.org")]) == []


def test_a_load_goes_on_from_its_checkpoints(project, monkeypatch):
    monkeypatch.setattr(slices, "SLICE_FILES", 1)
    write_profile(project, engine=local_engine())
    project.pipeline(PEOPLE.replace("in.csv", "in/*.csv, incremental: files"))
    for number in (1, 2):
        project.write(f"in/{number}.csv", f"{HEADER}{number},{number}@x.org,30,0{number}:00\n")
    opened = fail_once_to_read(monkeypatch, "in/2.csv")

    project.complete()

    assert opened == ["in/1.csv", "in/2.csv", "in/2.csv"]
    assert project.rows("select id, wakes from p.s order by id") == [(1, time(1)), (2, time(2))]


def test_rows_come_back_as_they_were_loaded(backend):
    columns = {
        "text": ['"\\ \0\n\t${env:HOME} 😀', None, ""],
        "n": [-(2**63), None, 7],
        "f": [float("inf"), None, 0.1],
        "d": pa.array([Decimal("0.0000001"), None, Decimal(-5)], pa.decimal128(20, 8)),
        "day": [date(1, 1, 1), None, date(9999, 12, 31)],
        "at": pa.array(
            [datetime(1500, 1, 1, 0, 0, 0, 1, UTC), None, datetime(2024, 10, 27, 1, 30, tzinfo=UTC)]
        ),
        "wall": pa.array([253402300799999999, None, -1], pa.timestamp("us")),
        "t": [time(23, 59, 59, 999999), None, time(0)],
        "raw": [b"\xff\0", None, b""],
        "flag": [True, None, False],
    }

    rows = backend.stream(select(columns, backend.stage(select(columns, loaded(backend, **columns)))))

    assert pa.Table.from_batches(rows.open()) == pa.table(columns)


def test_a_large_result_is_streamed_whole_and_in_order(backend):
    numbers = loaded(backend, n=list(range(150_000)))

    rows = backend.stream(query("select n from t order by n desc", t=numbers))

    assert pa.Table.from_batches(rows.open())["n"].to_pylist() == list(reversed(range(150_000)))


def test_the_small_input_of_a_join_is_broadcast(backend):
    large, small = loaded(backend, n=[1, 2]), loaded(backend, n=[2, 3])
    joined = query("select n from b join a using (n)", a=large, b=small)

    tuned = backend.optimise(joined, {large.name: 5_000_000, small.name: 40})

    assert tuned.steps == ("send the input of 40 rows to every executor, so that its join needs no shuffle",)
    assert "broadcast(small)" in backend.explain(tuned.query).sql
    assert re.search("BroadcastHashJoin .* BuildLeft", backend.explain(tuned.query).plan)
    assert backend.fetch(tuned.query) == backend.fetch(joined) == (2,)
    assert backend.optimise(joined, {large.name: 50, small.name: 40}).steps == ()


def test_partitions_follow_the_number_of_rows(project):
    write_profile(project, engine=remote_engine())
    project.pipeline("s: {transform: select 1 as n}")
    with Workspace(project.plan().environment).backend() as backend:
        rows = loaded(backend, n=[1])
        grouped = query("select n, count(*) as c from t group by n", t=rows)

        assert backend.optimise(grouped, {rows.name: 200_000_000}).steps == ("shuffle into 400 partitions",)
        assert ", 400)" in backend.explain(grouped).plan


def test_no_plan_holds_the_mask_key_or_a_parameter(backend):
    backend.bind({**key_values(MASK_KEY.encode()), "who": ("ann@x.org", "text")})
    rows = query("select email from t where email = $who", t=loaded(backend, email=["ann@x.org"]))
    hashing = select([named(masked(column("email"), "hash"), "email")], rows)

    shown = str(backend.explain(hashing)).lower()

    assert backend.fetch(hashing) == (hashed("ann@x.org"),)
    assert "sha2" in shown
    assert [
        each
        for each in ("ann@x.org", *(pad[:8].hex() for pad, _ in key_values(MASK_KEY.encode()).values()))
        if each in shown
    ] == []


def test_an_interrupt_cancels_the_job_and_leaves_the_session_usable(backend):
    rows = backend.stage(select(["n"], loaded(backend, n=list(range(5000)))))
    endless = query("select max(a.n + b.n + c.n) as n from t a, t b, t c", t=rows)

    with repeating(backend.interrupt, first=0.5, every=0.2), pytest.raises(StageTimeoutError):
        backend.fetch(endless)

    assert backend.fetch(query("select count(*) as n from t", t=rows)) == (5000,)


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
def test_errors_name_their_cause_and_no_value(backend, value, cause, capfd):
    rows = loaded(backend, word=["hunter2"], n=[987654321987654321])

    with pytest.raises(TerminalError, match=re.escape(cause)) as caught:
        backend.fetch(query(f"select {value} as v from t", t=rows))

    assert not re.search("hunter2|987654321|8888888", f"{caught.value} {capfd.readouterr()}")


def test_a_server_that_is_away_is_tried_again(project):
    write_profile(project, engine={"type": "spark", "remote": f"sc://127.0.0.1:{free_port()}"})
    project.pipeline("s: {transform: select 1 as n, policy: {retry: {max: 1}}}")

    assert "the Spark Connect server cannot be reached" in project.error()
    assert len(project.waits) == 1


@pytest.mark.parametrize(
    ("engine", "problem"),
    [
        ({"master": "sc://host"}, "Spark Connect is `remote`"),
        ({"master": "yarn", "remote": "sc://host"}, "give either `master` or `remote`"),
        ({"config": {"spark.sql.ansi.enabled": False}}, "is set by PatternOps"),
    ],
)
def test_a_wrong_profile_is_refused(project, engine, problem):
    write_profile(project, engine={"type": "spark", **engine})
    project.pipeline("s: {transform: select 1 as n}")

    (found,) = project.problems()

    assert problem in found


def test_what_spark_cannot_do_alike_is_refused_with_its_line(project):
    write_profile(project, engine={"type": "spark"})
    project.pipeline("""
        s:
          transform: |
            select 'a' as word,
                   levenshtein(word, 'b') as distance
          columns: {word: {type: text, pattern: '(?m)^a$'}}
    """)

    assert [each.partition(" cannot run on this engine")[0] for each in project.problems()] == [
        "6:14: `levenshtein()`",
        "7:43: a pattern with flags other than `i` and `s`",
    ]
