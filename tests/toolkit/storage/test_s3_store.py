import re
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from threading import Barrier

import pytest
import sqlglot

from patternops_core.contracts.errors import StageError
from patternops_core.intake import slices
from patternops_core.registry import providers
from patternops_core.services.data.maintenance import maintain
from patternops_core.services.project.definitions import open_project
from tests.guarantees.test_kill_it_anywhere import killed
from tests.support.project import hashed
from tests.support.s3 import Request, refusal, write_profile

pytestmark = pytest.mark.s3

STORE = "patternops_core.providers.delta.store"
APPEND = "s: {transform: select 1 as id, write: append}"


def visible(project, bucket):
    rows = project.column("select id from p.s order by id")
    assert sorted(bucket.delta_table("p.s").to_pyarrow_table(engine="datafusion")["id"].to_pylist()) == rows
    return rows


def test_merges_masks_and_replay_work_and_leave_nothing_on_the_disk(project, bucket):
    bucket.as_store(project)
    stage = """
        s:
          acquire: {object: "*.csv", incremental: files}
          columns: {id: {type: integer, max: %d}, email: {type: text, mask: hash}}
          write: {mode: merge, key: id}
        total: {transform: select count(*) as n from s}
        """
    project.pipeline(stage % 5)
    project.write("a.csv", "id,email\n1,a@example.com\n2,b@example.com\n9,c@example.com\n")
    project.complete()
    project.write("b.csv", "id,email,at\n2,d@example.com,2024-01-01 10:00:00\n")
    project.complete()
    assert (project.column("select id from p.s__quarantine"), project.column("from p.total")) == (["9"], [2])

    project.pipeline(stage % 10)
    project.cli("quarantine", "replay", "p.yaml", "--stage", "s")

    assert visible(project, bucket) == [1, 2, 9]
    assert project.column("select email from p.s order by id") == [hashed(f"{x}@example.com") for x in "adc"]
    assert project.column("select id from p.s__quarantine") == []
    assert list(project.root.rglob("*.parquet")) == []
    assert project.files_holding(["@example.com"], inputs=["a.csv", "b.csv"]) == []


@pytest.mark.parametrize(("when", "after_the_kill"), [("before", [1]), ("after", [1, 1])])
def test_kill_it_at_the_commit_and_run_it_again(project, bucket, when, after_the_kill):
    bucket.as_store(project)
    project.pipeline(APPEND)
    project.complete()

    killed(project, f"{STORE}:_write_log_entry", when)

    assert visible(project, bucket) == after_the_kill
    project.complete(run_id="r")
    assert visible(project, bucket) == [1, 1]
    list(maintain(open_project(project.root, None), timedelta(0)))
    assert visible(project, bucket) == [1, 1]
    assert len(bucket.keys("store/p/s/part-")) == 1
    assert len(bucket.keys("store/p/s/_patternops/manifests/")) == 3


@pytest.mark.parametrize("runs", [("a", "b"), ("a", "a")], ids=["rivals", "concurrent attempts"])
def test_of_two_commits_sent_at_once_one_wins_and_nothing_is_lost_or_doubled(project, bucket, s3_proxy, runs):
    bucket.as_store(project, endpoint=s3_proxy.endpoint)
    project.pipeline(APPEND)
    project.complete(run_id="first")
    both, statuses = Barrier(2, timeout=60), []

    def together(request):
        if not (request.is_log_entry and request.path.endswith("02.json")):
            return request.forward()
        both.wait()
        statuses.append((answer := request.forward())[0])
        return answer

    s3_proxy.answer = together
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda run: project.complete(run_id=run), runs))

    assert sorted(statuses) == [200, 412]
    assert sorted(project.column("select _run_id from p.s")) == sorted({"first", *runs})
    assert len(bucket.keys("store/p/s/part-")) == len({"first", *runs})


@pytest.mark.parametrize(
    ("lands", "answer"),
    [(True, None), (True, refusal(500, "InternalError")), (False, None)],
    ids=["answer lost", "reported as failed", "request lost"],
)
def test_a_commit_of_unknown_outcome_counts_once(project, bucket, s3_proxy, lands, answer):
    bucket.as_store(project, endpoint=s3_proxy.endpoint)
    project.pipeline(APPEND)
    project.complete()

    def unsure(request):
        if not request.is_log_entry:
            return request.forward()
        s3_proxy.answer = Request.forward
        if lands:
            request.forward()
        return answer

    s3_proxy.answer = unsure

    assert project.complete()["s"].attempts == (1 if lands else 2)
    assert visible(project, bucket) == [1, 1]


def test_a_commit_that_lands_after_it_was_given_up_finds_its_files(project, bucket, s3_proxy):
    bucket.as_store(project, endpoint=s3_proxy.endpoint)
    project.pipeline(APPEND, header="policy: {retry: {max: 0}}")
    project.complete()
    delayed = []
    s3_proxy.answer = lambda request: delayed.append(request) if request.is_log_entry else request.forward()

    assert "may not have landed" in project.error(run_id="r")
    assert delayed[0].forward()[0] == 200

    assert project.complete(run_id="r")["s"].already_committed
    assert visible(project, bucket) == [1, 1]


@pytest.mark.parametrize(
    "at",
    ["GET .*_last_checkpoint", "GET .*/part-", "PUT .*/part-", "PUT .*/manifests/", "PUT .*/_delta_log/"],
)
def test_a_server_that_goes_away_is_retried(project, bucket, s3_proxy, at):
    bucket.as_store(project, endpoint=s3_proxy.endpoint)
    project.pipeline(
        "s: {transform: select $n as id, write: {mode: merge, key: id}}", header="parameters: {n: integer}"
    )
    project.complete(n="1")
    s3_proxy.seen.clear()

    def gone_until_the_retry(request):
        gone = not project.waits and any(re.match(at, each) for each in s3_proxy.seen)
        return None if gone else request.forward()

    s3_proxy.answer = gone_until_the_retry

    assert project.complete(n="2")["s"].attempts == 2
    assert visible(project, bucket) == [1, 2]


@pytest.mark.parametrize("first", [True, False], ids=["new table", "old table"])
def test_a_log_that_may_not_be_written_is_not_retried(project, bucket, s3_proxy, first):
    bucket.as_store(project, endpoint=s3_proxy.endpoint)
    project.pipeline(APPEND)
    if not first:
        project.complete()
    s3_proxy.answer = lambda request: (
        refusal(403, "AccessDenied") if request.is_log_entry else request.forward()
    )

    error = project.error()

    assert ("access is denied" in error, "words of the server" in error, project.waits) == (True, False, [])


def test_a_checkpoint_is_kept_between_sessions_and_is_no_dataset(project, bucket):
    bucket.as_store(project)
    project.pipeline(APPEND)
    with open_project(project.root, None).backend() as backend:
        for n in (1, 2):
            backend.checkpoint(
                "p.s", "one", backend.stage(sqlglot.parse_one(f"select {n} as id")), f"note {n}"
            )
            rows = backend.read_checkpoint("p.s", "one")
            assert backend.fetch(sqlglot.parse_one(f"select id from {rows.name}")) == (n,)

    store = open_project(project.root, None).store

    assert (store.checkpoints("p.s"), store.datasets()) == ({"one": "note 2"}, [])
    store.drop_checkpoints("p.s")
    assert bucket.keys() == []


def test_a_run_reads_its_own_version_again_until_it_is_pruned(project, bucket):
    bucket.as_store(project)
    project.pipeline(
        "s: {transform: select $n as id}\nt: {transform: select id from s, write: append}",
        header="parameters: {n: integer}",
    )
    project.complete(run_id="old", stages=["s"], n="1")
    project.complete(stages=["s"], n="2")
    workspace = open_project(project.root, None)
    old = workspace.store.find("p.s", "old").manifest

    project.complete(run_id="old", stages=["t"], n="1")

    assert (project.column("from p.t"), workspace.store.at("p.s", old.id).manifest) == ([1], old)
    assert [each.dataset for each in maintain(workspace, timedelta(0)) if each.bytes_freed] == ["p.s"]
    assert workspace.store.at("p.s", old.id) is None


def test_the_engine_reads_nothing_but_the_store(project, bucket):
    bucket.as_store(project)
    project.pipeline(APPEND)
    for key in ("store/a.txt", "store2/a.txt", "a.txt"):
        bucket.put(key, "text")

    with open_project(project.root, None).backend() as backend:

        def read(path):
            return backend.fetch(sqlglot.parse_one(f"select content from read_text('{path}')"))

        assert read(f"s3://{bucket.name}/store/a.txt") == ("text",)
        for path in (
            *(f"s3://{bucket.name}/{key}" for key in ("a.txt", "store2/a.txt", "store/../a.txt")),
            __file__,
        ):
            with pytest.raises(StageError):
                read(path)


def test_only_a_store_in_s3_is_shared():
    is_shared = providers.resolve("store", "delta").is_shared

    assert is_shared({"path": "s3://lake/${env:NAME}"})
    assert not any(map(is_shared, [{}, {"path": "store"}, {"path": "${env:STORE}"}]))


def test_a_load_that_broke_off_goes_on_from_its_checkpoints(project, bucket, s3_proxy, monkeypatch):
    monkeypatch.setattr(slices, "SLICE_FILES", 1)
    lake = bucket.place("files", "data", endpoint=s3_proxy.endpoint)
    write_profile(project, connections={"lake": lake}, store=bucket.place("delta", "store"))
    project.pipeline(
        's: {acquire: {from: lake, object: "*.csv", incremental: files}}', header="policy: {retry: {max: 0}}"
    )
    for n in (1, 2, 3):
        bucket.put(f"data/{n}.csv", f"id\n{n}\n")
    s3_proxy.answer = lambda request: None if request.path.endswith("3.csv") else request.forward()
    assert "did not answer" in project.error()
    s3_proxy.answer, s3_proxy.seen = Request.forward, []

    project.complete()

    assert [each[-5:] for each in s3_proxy.seen if each.startswith("GET") and "list-type" not in each] == [
        "3.csv"
    ]
    assert (visible(project, bucket), bucket.keys("store/p/s/_patternops/checkpoints")) == ([1, 2, 3], [])
