"""Taking from and publishing to queues, on moto's emulation of SQS."""

import hashlib
import json
import time
from types import SimpleNamespace

import pytest

from patternops_core.compiler.project import compile_path
from patternops_core.intake import messages as intake
from patternops_core.runtime.arrivals import Arrivals
from tests.support import processes, sqs
from tests.support.messages import FILES, before_the_commit, ids, numbered, refresh
from tests.support.postgres_engine import new_database
from tests.support.project import eventually
from tests.support.sqs import Queue, refusal

pytestmark = [pytest.mark.sqs, pytest.mark.xdist_group("sqs")]


@pytest.fixture(scope="module")
def endpoint():
    with sqs.emulator() as address:
        yield address


@pytest.fixture
def front(endpoint, project, monkeypatch):
    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)
    with sqs.front(endpoint) as proxy:
        proxy.connect(project)
        yield proxy


@pytest.fixture
def queue(endpoint, front, project):
    queue = Queue(endpoint)
    acquiring(project, queue)
    return queue


@pytest.fixture
def warehouse(postgres_server):
    with new_database(postgres_server) as url:
        yield url


def acquiring(project, queue, rest="columns: {id: integer}"):
    project.pipeline(f"s: {{acquire: {{from: queues, object: {queue.name}}}, {rest}}}")


def publishing(project, queue, stage=FILES, how=""):
    project.pipeline(
        f"s: {{{stage}}}\nout: {{publish: {{dataset: s, to: queues, object: {queue.name}, {how}}}}}"
    )


def test_each_message_is_stored_once_and_then_deleted(project, front, queue):
    front.connect(project, max_messages=35)
    queue.send("not json", *numbered(*range(40)))
    first = project.complete()["s"]
    left = queue.counts()
    project.complete()

    assert (first.rows_read, first.rows_quarantined, left) == (35, 1, (6, 0))
    assert "the next run takes the rest" in first.warnings[0]
    assert (ids(project), queue.counts()) == (list(range(40)), (0, 0))
    assert project.column(f"select count(distinct _source) from p.s where _source like '{queue.name}:%'") == [
        40
    ]
    assert "SQS answers in us-east-1" in project.cli("doctor").stdout


@pytest.mark.parametrize(
    "target",
    ["providers.delta.store:DeltaStore.commit", "providers.sqs.consumer:VisibilityLease.delete"],
    ids=["before the commit", "between the commit and the acknowledgement"],
)
def test_a_kill_loses_and_doubles_nothing_whenever_its_messages_come_back(project, front, queue, target):
    queue.send(*numbered(1, 2), "junk")
    processes.killed(
        project.root, f"patternops_core.{target}", "before", "run", "p.yaml", "--run-id", "killed"
    )
    assert queue.counts() == (0, 3)
    for id_, run_id in enumerate(["killed", "second", "third"], start=3):  # They do not see the hidden ones.
        queue.send(*numbered(id_))
        project.complete(run_id=run_id)
    queue.let_visibility_run_out()

    last = project.complete()["s"]

    assert (last.rows_read, last.rows_skipped) == (3, 3 * target.endswith("delete"))
    assert (ids(project), queue.counts()) == ([1, 2, 3, 4, 5], (0, 0))
    assert project.column("select count(*) from p.s__quarantine") == [1]


def test_ids_are_forgotten_an_hour_after_their_deletion_but_kept_while_it_has_failed(
    project, front, queue, monkeypatch
):
    remembered, remember = [], intake._with_new
    monkeypatch.setattr(
        intake, "_with_new", lambda *given: remembered.append(remember(*given)) or remembered[-1]
    )
    front.spoil = dict.fromkeys(
        ["DeleteMessageBatch", "ChangeMessageVisibilityBatch"], refusal("Internal", 500)
    )
    queue.send(*numbered(1))
    assert "stored, but not acknowledged" in project.complete()["s"].warnings[0]
    front.spoil = {}
    for id_, days in [(2, 0), (3, 0), (4, 13)]:
        monkeypatch.setattr(
            intake, "time", SimpleNamespace(time=lambda days=days: time.time() + days * 86400)
        )
        queue.send(*numbered(id_))
        project.complete()
    queue.let_visibility_run_out()

    assert project.complete()["s"].rows_skipped == 1
    assert [len(each) for each in remembered] == [1, 2, 3, 3, 3]
    assert ids(project) == [1, 2, 3, 4]


def test_a_copy_that_comes_in_the_same_run_or_after_the_deletion_is_skipped(project, front, queue):
    def twice(arguments, forward):
        front.spoil = {}
        copies.extend(forward(arguments)[1].get("Messages") or copies[:1])
        return 200, {"Messages": copies[:1] * 2}

    copies = []
    queue.send(*numbered(1))
    counts = []
    for _ in range(2):
        front.spoil = {"ReceiveMessage": twice}
        result = project.complete()["s"]
        counts.append((result.rows_read, result.rows_written, result.rows_skipped))

    assert (counts, ids(project)) == ([(2, 1, 1), (2, 0, 2)], [1])


@pytest.mark.postgres
def test_a_warehouse_remembers_ids_too(project, front, queue, warehouse):
    front.connect(project, engine={"type": "postgres", "url": warehouse})
    front.spoil = {"DeleteMessageBatch": refusal("AccessDenied", 403)}
    queue.send(*numbered(1))
    project.complete()
    front.spoil = {}
    queue.send(*numbered(2))

    assert project.complete()["s"].rows_skipped == 1
    assert (ids(project), queue.counts()) == ([1, 2], (0, 0))


def test_a_rejected_batch_is_released_at_once(project, queue):
    queue.send("junk")
    assert "over the limit" in project.error()
    assert queue.counts() == (1, 0)
    queue.send(*numbered(1, 2))

    assert refresh(project).rows_written == 2
    assert project.column("select count(*) from p.s__quarantine") == [1]


def test_messages_stay_hidden_while_an_attempt_outlasts_their_visibility(project, front, queue, monkeypatch):
    def outlast():
        eventually(lambda: len(front.arguments_of("ChangeMessageVisibilityBatch")) > 4)
        counts.append(queue.counts())

    counts = []
    front.connect(project, visibility="2s")
    queue.send(*numbered(1))
    before_the_commit(monkeypatch, outlast)
    project.complete()

    assert [*counts, queue.counts()] == [(0, 1), (0, 0)]


def test_two_runs_that_got_the_same_message_store_it_once(project, queue, monkeypatch):
    def overtake():
        queue.let_visibility_run_out()
        assert project.complete()["s"].rows_written == 1

    queue.send(*numbered(1))
    before_the_commit(monkeypatch, overtake)

    assert project.complete()["s"].attempts == 2
    assert (ids(project), queue.counts()) == ([1], (0, 0))


def test_a_deletion_after_the_visibility_ran_out_is_not_trusted(project, front, queue, monkeypatch):
    front.connect(project, visibility="1s")
    front.spoil = {"ChangeMessageVisibilityBatch": refusal("AccessDenied", 403)}
    queue.send(*numbered(1))
    before_the_commit(monkeypatch, lambda: eventually(lambda: queue.counts() == (1, 0)))

    assert "became visible before they were deleted" in project.complete()["s"].warnings[0]


def test_one_message_that_cannot_be_deleted_keeps_no_other_in_the_queue(project, front, queue):
    def refusing_one(arguments, forward):
        front.spoil = {}
        first, *rest = arguments["Entries"]
        failure = {"Id": first["Id"], "Code": "ReceiptHandleIsInvalid", "SenderFault": True}
        return 200, forward(arguments | {"Entries": rest})[1] | {"Failed": [failure]}

    queue.send(*numbered(*range(100)))
    front.spoil = {"DeleteMessageBatch": refusing_one}

    assert "raise `visibility`" in project.complete()["s"].warnings[0]
    assert queue.counts() == (1, 0)


def test_two_stages_may_not_share_a_queue(project, front):
    project.pipeline("\n".join(f"{name}: {{acquire: {{from: queues, object: q}}}}" for name in "st"))

    (problem,) = project.problems()
    assert "`s` acquires this queue too" in problem


def test_a_queue_is_known_through_any_connection(project):
    one = {"type": "sqs", "region": "eu-west-1"}
    connections = {"a": one, "b": one | {"wait": "2s"}, "c": one | {"account": "123456789012"}}
    project.write("patternops.yaml", json.dumps({"profiles": {"dev": {"connections": connections}}}))
    for name in connections:
        project.pipeline(f"s: {{acquire: {{from: {name}, object: q}}}}", name=name)
    project.pipeline("\n".join(f"{name}: {{acquire: {{from: {name}, object: r}}}}" for name in "ab"))

    assert [plan.name for plan in compile_path(project.root).plans] == ["c"]
    assert "`a` acquires this queue too" in project.problems()[0]


def test_two_pipelines_may_not_share_a_queue(project, front):
    for name, queue in {"p": "q", "rival": "q", "other": "r"}.items():
        project.pipeline(f"s: {{acquire: {{from: queues, object: {queue}}}}}", name=name)

    compiled = compile_path(project.root)

    assert [plan.name for plan in compiled.plans] == ["other"]
    assert "p.yaml:3:39: `rival.s` acquires this queue too" in str(compiled.error)
    assert "rival.yaml:3:39: `p.s` acquires this queue too" in str(compiled.error)


@pytest.mark.parametrize("change", ["write: {mode: merge, key: id}", "columns: {id: text}"])
def test_a_changed_stage_is_not_advised_the_full_refresh_that_would_be_refused(project, queue, change):
    queue.send(*numbered(1))
    project.complete()
    acquiring(project, queue, change)
    queue.send(*numbered(2))

    assert project.error().endswith("by giving the stage a new name")
    assert queue.counts() == (1, 0)


def test_a_full_refresh_drops_no_row_that_the_queue_has_forgotten(project, queue, monkeypatch):
    def overtake():
        queue.send("junk")
        project.complete()

    acquiring(project, queue, "columns: {id: integer}, policy: {quarantine: {limit: 100%}}")
    queue.send(*numbered(1))
    before_the_commit(monkeypatch, overtake)

    assert "would drop 1 rows for good" in refresh(project).error
    assert project.column("select count(*) from p.s__quarantine") == [1]
    assert queue.counts() == (1, 0)


def test_as_many_new_messages_as_the_last_time_are_a_new_arrival(project, queue):
    arrivals, seen = Arrivals(project.plan()), []
    for id_ in range(3):
        assert arrivals.waiting() is None
        queue.send(*numbered(id_))
        seen.append(arrivals.waiting())
        project.complete()

    assert len(set(filter(None, seen))) == 3


def test_a_run_ends_though_messages_keep_coming_and_commits_when_too_many_are_in_flight(
    project, front, queue
):
    def with_another(arguments, forward):
        queue.send(*numbered(0))
        return forward(arguments)

    def then_full(arguments, forward):
        front.spoil = {"ReceiveMessage": refusal("OverLimit", 403)}
        return forward(arguments)

    front.spoil = {"ReceiveMessage": with_another}
    assert project.complete()["s"].rows_read <= 3
    queue.send(*numbered(*range(12)))
    front.spoil = {"ReceiveMessage": then_full}
    assert project.complete()["s"].rows_read == 10


def test_a_fifo_queue_gives_ten_of_a_group_to_a_run_and_the_group_is_the_key(project, endpoint, front):
    queue = Queue(endpoint, fifo=True)
    acquiring(project, queue, "columns: {k: {type: text, source: message.key}}")
    queue.send(*numbered(*range(12)), group="a")

    assert "at most 10 messages of each group" in project.complete()["s"].warnings[0]
    assert project.rows("select k, count(*), max(id) from p.s group by k") == [("a", 10, 9)]


@pytest.mark.parametrize(
    ("spoil", "message", "is_retried"),
    [
        (refusal("QueueDoesNotExist"), "create the queue", False),
        (refusal("InvalidClientTokenId", 403), "fix the keys", False),
        (refusal("KmsAccessDenied"), "the queue's KMS key", False),
        (refusal("RequestThrottled"), "busy or failing", True),
        (refusal("OverLimit", 403), "too many messages in flight", True),
        (lambda arguments, forward: None, "did not answer", True),
    ],
)
def test_only_what_may_pass_is_retried(project, front, queue, spoil, message, is_retried):
    front.spoil = {"ReceiveMessage": spoil}

    error = project.error()

    assert (message in error, "words of the server" in error, bool(project.waits)) == (
        True,
        False,
        is_retried,
    )


@pytest.mark.parametrize(
    ("options", "name", "message"),
    [
        ({"wait": "21s"}, "q", "from 0s to 20s"),
        ({"visibility": "1.5s"}, "q", "whole seconds"),
        ({"secret_key": None}, "q", "give both"),
        ({}, "a.b", "name one queue"),
    ],
)
def test_bad_settings_are_refused_at_validation(project, front, options, name, message):
    front.connect(project, **options)
    acquiring(project, SimpleNamespace(name=name))

    assert message in project.problems()[0]


def test_new_rows_are_sent_in_batches_within_the_limits(project, front, queue):
    publishing(project, queue)
    project.write("in/1.csv", "id,note\n" + "".join(f"{each},a\uffff\x01\n" for each in range(25)))
    project.complete()
    project.write("in/2.csv", "id,note\n" + "".join(f"{each},{'x' * 400_000}\n" for each in range(25, 28)))
    project.complete()
    assert project.complete()["out"].rows_written == 0

    values = sorted(queue.values(), key=lambda each: each["id"])
    assert ([each["id"] for each in values], values[0]["note"]) == (list(range(28)), "a\uffff\x01")
    batches = [each["Entries"] for each in front.arguments_of("SendMessageBatch")]
    assert sorted(map(len, batches)) == [1, 2, 5, 10, 10]
    assert not any("\uffff" in each["MessageBody"] for batch in batches for each in batch)


def test_a_row_that_is_too_large_fails_for_good_before_any_is_sent(project, endpoint, front):
    queue = Queue(endpoint, MaximumMessageSize="1024")
    publishing(project, queue)
    project.write("in/1.csv", "id,note\n" + "1,a\n" * 100 + f"2,{'x' * 1024}\n")

    assert "1 rows are larger than the 1,024 bytes" in project.error("out")
    assert (queue.counts(), project.waits) == ((0, 0), [])


def failing_first_entry(front, senders_fault):
    def send(arguments, forward):
        front.spoil = {}
        first, *rest = arguments["Entries"]
        failure = {
            "Id": first["Id"],
            "Code": "Trouble",
            "SenderFault": senders_fault,
            "Message": first["MessageBody"],
        }
        return 200, forward(arguments | {"Entries": rest})[1] | {"Failed": [failure]}

    front.spoil = {"SendMessageBatch": send}


def test_of_a_batch_that_fails_in_part_only_the_failures_are_sent_again(project, front, queue):
    publishing(project, queue)
    project.write("in/1.csv", "id\n1\n2\n3\n")
    failing_first_entry(front, senders_fault=False)

    assert project.complete()["out"].attempts == 1
    assert sorted(each["id"] for each in queue.values()) == [1, 2, 3]


def test_changes_that_were_sent_in_part_are_taken_back_if_they_no_longer_hold(project, front, queue):
    merged = f"{FILES}, write: {{mode: merge, key: id, delete_when: name = 'gone'}}"
    publishing(project, queue, merged, "changes: true")
    mirror = {}
    steps = [("1,a\n2,a\n3,a", True), ("1,gone\n2,gone", False), ("3,b\n4,b\n5,b", True), ("6,b\n7,b", True), ("3,a\n4,gone\n5,gone\n6,gone\n7,gone", False)]  # fmt: skip
    for number, (rows, fails) in enumerate(steps):
        project.write(f"in/{number}.csv", f"id,name\n{rows}\n")
        if fails:
            failing_first_entry(front, senders_fault=True)
            assert project.error("out").startswith(f"cannot send to `{queue.name}`: SQS refused (Trouble);")
        else:
            project.complete()
        for event in queue.values():
            mirror[(event["after"] or event["before"])["id"]] = event["after"]
        if not fails:
            assert list(filter(None, mirror.values())) == [{"id": 3, "name": "a"}]


@pytest.mark.parametrize(("fifo", "copies"), [(False, 2), (True, 1)], ids=["standard", "fifo"])
def test_a_kill_after_sending_sends_again_which_only_a_fifo_queue_hides(
    project, endpoint, front, fifo, copies
):
    queue = Queue(endpoint, fifo)
    publishing(project, queue)
    project.write("in/1.csv", "id\n1\n2\n2\n")
    target = "patternops_core.providers.sqs.connection:SqsOutbox.send"
    processes.killed(project.root, target, "after", "run", "p.yaml", "--run-id", "killed")

    project.complete(run_id="killed")

    assert sorted(each["id"] for each in queue.values()) == sorted([1, 2, 2] * copies)


def test_the_key_is_the_group_and_each_full_refresh_gets_past_deduplication(project, endpoint, front):
    queue = Queue(endpoint, fifo=True)
    publishing(project, queue, how="key: name")
    project.write("in/1.csv", "id,name\n1,ada\n2,José M\n3,\n")
    project.complete()
    for run_id in ("once", "twice"):
        refresh(project, run_id, "out")

    groups = [
        (json.loads(each["Body"])["id"], each["Attributes"]["MessageGroupId"]) for each in queue.drain()
    ]
    expected = [(1, "ada"), (2, hashlib.sha256("José M".encode()).hexdigest()), (3, "p.s")]
    assert sorted(groups) == sorted(expected * 3)
