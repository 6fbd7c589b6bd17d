"""Taking from and publishing to topics, on a real Pulsar broker."""

from types import SimpleNamespace

import pytest

from patternops_core.providers.pulsar.consumer import Id
from patternops_core.runtime.arrivals import Arrivals
from tests.support import processes
from tests.support.messages import FILES, before_the_commit, ids, numbered, refresh
from tests.support.project import eventually
from tests.support.pulsar import Broker, Topic, pulsar

errors = pytest.importorskip("patternops_core.providers.pulsar.cluster")
pytestmark = [pytest.mark.pulsar, pytest.mark.xdist_group("pulsar")]


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    broker = Broker(tmp_path_factory.mktemp("pulsar"))
    yield broker
    broker.kill()


@pytest.fixture
def topic(broker, project):
    topic = Topic(broker)
    broker.connect(project)
    acquiring(project, topic)
    return topic


def acquiring(project, topic, rest="columns: {id: integer}"):
    project.pipeline(f"s: {{acquire: {{from: events, object: '{topic.name}'}}, {rest}}}")


def publishing(project, topic, how=""):
    project.pipeline(
        f"s: {{{FILES}}}\nout: {{publish: {{dataset: s, to: events, object: {topic.name}, {how}}}}}"
    )


def test_each_message_is_stored_once_though_a_run_ends_within_a_batch(project, broker):
    topic = Topic(broker, partitions=3)
    broker.connect(project, max_messages=4)
    acquiring(
        project,
        topic,
        "columns: {k: {type: text, source: message.key}, o: {type: text, source: message.order}}",
    )
    topic.send(*numbered(*range(11)), key="é", batching_enabled=True)
    topic.send(b"\xff", {"id": 11, "long": "x" * 200_000}, partition=1, chunking_enabled=True)

    results = [project.complete()["s"] for _ in range(4)]

    assert "the next run takes the rest" in results[0].warnings[0]
    assert [(each.rows_written, each.rows_quarantined) for each in results] == [
        (4, 0),
        (3, 1),
        (4, 0),
        (1, 0),
    ]
    assert project.column("select id from p.s where k = 'é' order by o") == list(range(11))
    assert (ids(project), topic.backlog(), results[-1].warnings) == (list(range(12)), 0, ())


@pytest.mark.parametrize(
    ("target", "skipped"),
    [("delta.store:DeltaStore.commit", 0), ("pulsar.consumer:Partition.acknowledge", 3)],
    ids=["before the commit", "between the commit and the acknowledgement"],
)
def test_a_kill_loses_and_doubles_nothing(project, topic, target, skipped):
    topic.send(*numbered(1, 2), b"junk", batching_enabled=True)
    processes.killed(project.root, f"patternops_core.providers.{target}", "before", "run", "p.yaml")
    assert topic.backlog() == 1
    topic.send(*numbered(3))

    result = project.complete()["s"]

    assert (result.rows_read, result.rows_skipped) == (4, skipped)
    assert (ids(project), topic.backlog()) == ([1, 2, 3], 0)
    assert project.column("select count(*) from p.s__quarantine") == [1]


def test_a_rejected_batch_comes_again_and_a_full_refresh_drops_no_row(project, topic):
    topic.send(b"junk")
    assert "over the limit" in project.error()
    topic.send(*numbered(1, 2))

    assert project.complete()["s"].rows_read == 3
    assert "would drop 3 rows for good" in refresh(project).error


def test_a_run_waits_its_turn_at_the_subscription(project, broker, topic):
    topic.send(*numbered(1))
    other = broker.client.subscribe(
        topic.name, "patternops.p.s", initial_position=pulsar.InitialPosition.Earliest
    )
    project.wait = lambda _seconds: other.close()

    assert (project.complete()["s"].attempts, ids(project)) == (2, [1])


def test_messages_that_the_subscription_has_lost_are_a_warning(project, broker, topic):
    broker.connect(project, wait="1s")
    assert project.complete()["s"].warnings == ()
    topic.send(*numbered(1))
    broker.admin("POST", f"{topic.path}/subscription/patternops.p.s/skip_all")

    assert "they have expired" in project.complete()["s"].warnings[0]


def test_ids_that_begin_again_are_not_taken_for_redeliveries(project, topic, monkeypatch):
    topic.send(*numbered(1))
    project.complete()
    of = Id.of
    monkeypatch.setattr(Id, "of", lambda given: of(given)._replace(ledger=-1))
    topic.send(*numbered(2, 3))

    assert "began again" in project.complete()["s"].warnings[0]
    assert ids(project) == [1, 2, 3]


def test_looking_sees_each_arrival_and_leaves_the_subscription_to_the_run(project, broker):
    topic = Topic(broker, partitions=2)
    broker.connect(project)
    acquiring(project, topic)
    arrivals, seen = Arrivals(project.plan()), []
    for batched in (False, True):
        assert arrivals.waiting() is None
        for id_ in (1, 2):
            topic.send(*numbered(id_, id_), partition=1, batching_enabled=batched)
            seen.append(arrivals.waiting())
        assert project.complete()["s"].rows_written == 4

    assert (len(set(filter(None, seen))), arrivals.waiting(), project.waits) == (4, None, [])


def test_a_token_over_tls_and_what_is_said_of_a_wrong_one(project, broker, topic, monkeypatch):
    def log_in(token, **options):
        monkeypatch.setenv("PULSAR_TOKEN", token)
        broker.connect(project, url=broker.facts["guarded"], token="${env:PULSAR_TOKEN}", **options)

    right, stranger, forged = tokens = (
        broker.token("tests"),
        broker.token("x"),
        broker.token("tests", "x" * 64),
    )
    trusted = {"ca_file": broker.facts["certificate"]}
    topic.send(*numbered(1))
    log_in(right, **trusted)
    project.complete()
    assert "the cluster answers for `public/default`" in project.cli("doctor").stdout
    log_in(stranger, **trusted)
    assert ("let the token's role consume" in project.error(), project.waits) == (True, [])

    project.pipeline(
        f"s: {{acquire: {{from: events, object: {topic.name}}}}}", header="policy: {retry: {max: 0}}"
    )
    for token, options in [(forged, trusted), (right, {})]:
        log_in(token, timeout="1s", **options)
        assert "check `url`, `token` and `ca_file`" in project.error()
    assert (ids(project), project.files_holding(tokens)) == ([1], [])


def test_a_signal_that_the_client_catches_is_no_failure_to_retry():
    with pytest.raises(KeyboardInterrupt), errors.pulsar_errors("wait"):
        raise pulsar.Interrupted


def test_a_missing_topic_fails_for_good(project, topic):
    acquiring(project, SimpleNamespace(name="missing"))

    assert ("create the topic" in project.error(), project.waits) == (True, [])


@pytest.mark.parametrize(
    ("options", "name", "message"),
    [
        ({"url": "pulsar://user:secret@host:6650"}, "t", "write hosts with their ports"),
        ({"namespace": "default"}, "t", "a tenant and its namespace"),
        ({"ca_file": "ca.pem"}, "t", "is for TLS"),
        ({}, "a/b/c", "go into the profile"),
    ],
)
def test_bad_settings_are_refused_at_validation(project, broker, options, name, message):
    broker.connect(project, **options)
    acquiring(project, SimpleNamespace(name=name))

    assert message in project.problems()[0]


def test_new_rows_go_where_javas_client_would_send_their_keys(project, broker):
    topic = Topic(broker, partitions=3)
    broker.connect(project)
    publishing(project, topic, "key: name")
    hashes = {"hello": 99162322, "polygenelubricants": -(2**31), "😀": 1772899, "é": 233}  # String.hashCode
    project.write("in/1.csv", "id,name\n" + "".join(f"{id_},{key}\n" for id_, key in enumerate(hashes)))
    project.complete()
    project.write("in/2.csv", "id,name\n" + "".join(f"{id_},\n" for id_ in range(4, 2500)))

    assert project.complete()["out"].rows_written == 2496
    found = topic.messages()
    assert sorted(value["id"] for _, _, value in found) == list(range(2500))
    assert {key: index for index, key, _ in found if key} == {k: h % 2**31 % 3 for k, h in hashes.items()}
    assert {index for index, key, _ in found if not key} == {0, 1, 2}


def test_a_kill_after_sending_sends_again(project, topic):
    publishing(project, topic)
    project.write("in/1.csv", "id\n1\n2\n")
    target = "patternops_core.providers.pulsar.connection:PulsarOutbox.send"
    processes.killed(project.root, target, "after", "run", "p.yaml", "--run-id", "killed")
    project.complete(run_id="killed")
    project.complete()

    assert topic.ids() == [1, 1, 2, 2]


def test_a_row_that_is_too_large_fails_for_good(project, broker, topic):
    publishing(project, topic)
    project.write("in/1.csv", f"id,note\n1,a\n2,{'x' * 100_000}\n")
    broker.connect(project, max_message_bytes=65536)
    assert "1 rows are larger than 64,512 bytes" in project.error("out")
    assert topic.ids() == []
    broker.connect(project)

    assert ("(MessageTooBig)" in project.error("out"), project.waits) == (True, [])


def test_batches_and_keys_stay_within_the_brokers_limit(project, broker, topic):
    broker.connect(project, max_message_bytes=65536)
    publishing(project, topic, "key: note")
    project.write("in/1.csv", "id,note\n" + "".join(f"{id_},{'x' * 5000}\n" for id_ in range(100)))
    project.complete()
    project.write("in/2.csv", f"id,note\n100,a\n101,{'x' * 30_000}\n")

    assert "1 rows are larger than" in project.error("out")
    assert topic.ids() == list(range(100))


def test_a_broker_that_is_killed_before_the_acknowledgement_costs_only_retries(
    project, broker, topic, monkeypatch
):
    def restart(_seconds):
        if not broker.client:
            broker.start()
            sink.ids()  # This waits until the broker has recovered the topic.

    sink = Topic(broker)
    broker.connect(project, timeout="2s")
    project.pipeline(
        f"""
        s: {{acquire: {{from: events, object: {topic.name}}}}}
        out: {{publish: {{dataset: s, to: events, object: {sink.name}}}}}
        """,
        header="policy: {retry: {max: 10}}",
    )
    topic.send(*numbered(1, 2))
    before_the_commit(monkeypatch, broker.kill)
    project.wait = restart

    during = project.complete()
    broker.connect(project)
    after = eventually(lambda: (result := project.complete()["s"]).rows_skipped and result, 60)

    assert "stored, but not acknowledged" in during["s"].warnings[0]
    assert (during["out"].attempts > 1, after.rows_skipped, topic.backlog()) == (True, 2, 0)
    assert (ids(project), set(sink.ids())) == ([1, 2], {1, 2})
