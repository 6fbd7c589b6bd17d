"""Flink as the engine: only the profile changes, and the guarantees hold."""

import re
import socket
from contextlib import suppress
from pathlib import Path

import httpx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from patternops_core.contracts.errors import TerminalError, TransientError
from patternops_core.providers.flink import service, session
from patternops_core.providers.flink.backend import FlinkBackend
from patternops_core.runtime.workspace import Workspace
from tests.support import engines
from tests.support.engines import DUCKDB, found_in, loaded, payments, query
from tests.support.project import eventually
from tests.support.remote_engines import RemoteGuarantees, sessions
from tests.support.s3 import write_profile

pytestmark = pytest.mark.flink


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
    with sessions(project.plan().environment) as (remote, _):
        yield remote


def bytes_in(folder):
    """Its files as they are, and the rows of those that are Parquet."""
    found = b""
    for path in folder.rglob("*"):
        if path.is_file() and path.suffix not in (".jar", ".so"):
            with suppress(FileNotFoundError):
                found += path.read_bytes()
                found += str(pq.read_table(path).to_pylist()).encode() if path.suffix == ".parquet" else b""
    return found


def leaks(cluster, *values):
    """Those of the values, and of the mask key's forms, that are in Flink's log or its temporary files."""
    return found_in(bytes_in(Path(cluster["data"])), *values)


@pytest.fixture
def kept(project, cluster, monkeypatch):
    call, sent = service.Api.call, []
    monkeypatch.setattr(service.Api, "call", lambda *given: sent.append(given[3:]) or call(*given))
    folders = (Path(cluster["data"]), project.root / ".patternops/store")
    return lambda: str(sent).encode() + b"".join(map(bytes_in, folders))


class TestGuarantees(RemoteGuarantees):
    session = FlinkBackend


def test_the_payments_example_gives_the_same_datasets_and_quarantines(tmp_path, engine, cluster):
    own = payments(tmp_path / "flink", engine=engine | {"parallelism": 2})

    assert own == payments(tmp_path / "embedded")
    assert list((tmp_path / "flink").rglob("_work/*/*")) == []
    assert leaks(cluster, "@example.com") == []


def test_a_run_that_another_overtakes_at_its_commit_loses_and_doubles_nothing(project, use, monkeypatch):
    engines.assert_an_overtaken_run_loses_and_doubles_nothing(project, use, monkeypatch)


def test_quarantined_rows_are_replayed_and_a_person_is_erased(project, use, kept):
    erased = engines.assert_quarantined_rows_are_replayed_and_a_person_is_erased(project, use)

    assert found_in(kept(), *erased) == []


def test_a_store_in_s3_is_read_and_written_by_flink(project, engine, bucket):
    write_profile(project, engine=engine, store=bucket.place("delta", "store"))
    project.pipeline("s: {transform: select 1 as n}\nt: {transform: select n + 1 as n from s}")

    project.complete()

    assert project.column("select n from p.t") == [2]
    assert bucket.keys("store/_work") == []


def test_the_rows_of_two_tasks_come_whole(backend):
    numbers = loaded(backend, n=list(range(20_000)))

    rows = backend.stream(query("select sum(n) as v from t group by n", t=numbers))

    assert sorted(pa.Table.from_batches(rows.open())["v"].to_pylist()) == list(range(20_000))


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
    total = query("select sum(n) as n from t", t=loaded(backend, n=[1, 2]))
    assert backend.fetch(total) == (3,)

    httpx.delete(cluster["gateway"] + backend._session._handle).raise_for_status()
    assert backend.fetch(total) == (3,)

    Workspace(project.plan().environment).staging_area.clear()
    with pytest.raises(TransientError, match="work folder was cleared"):
        backend.fetch(total)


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
