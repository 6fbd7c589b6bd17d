"""Taking messages from a real broker."""

import os
import signal
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition
from confluent_kafka.admin import NewPartitions

from patternops_core.runtime.arrivals import Arrivals
from patternops_core.runtime.local import new_run_id, run_locally
from patternops_core.runtime.request import RunRequest
from scripts import services
from tests.support import processes
from tests.support.kafka import Topic, connect
from tests.support.project import eventually, hashed

pytestmark = pytest.mark.kafka


@pytest.fixture
def topic(kafka_server, project):
    topic = Topic(kafka_server["servers"])
    connect(project, topic.servers)
    acquiring(project, topic)
    return topic


def acquiring(project, topic, rest="columns: {id: integer}"):
    project.pipeline(f"s: {{acquire: {{from: events, object: {topic.name}}}, {rest}}}")


def numbered(*ids):
    return [{"id": id_} for id_ in ids]


def ids(project):
    return project.column("select id from p.s order by id")


def test_each_message_is_stored_once_over_runs_and_partitions(project, topic):
    topic.send(*numbered(1, 2))
    topic.send(*numbered(3), partition=1)
    first = project.complete()["s"]
    idle = project.complete()["s"]
    topic.send(*numbered(4), partition=1)
    project.complete()

    assert (first.rows_read, idle.rows_read) == (3, 0)
    assert project.rows("select id, _source from p.s order by id") == [
        (1, f"{topic.name}/0:0"),
        (2, f"{topic.name}/0:1"),
        (3, f"{topic.name}/1:0"),
        (4, f"{topic.name}/1:1"),
    ]
    (group,) = topic.admin.list_consumer_group_offsets(
        [ConsumerGroupTopicPartitions("patternops.p.s")]
    ).values()
    shown = {
        each.partition: each.offset for each in group.result().topic_partitions if each.topic == topic.name
    }
    assert shown == {0: 2, 1: 2}


def test_undecodable_messages_are_quarantined_with_their_bodies_and_passed(project, topic):
    acquiring(project, topic, "columns: {id: integer}, policy: {quarantine: {limit: 100%}}")
    topic.send(b"not json", b'{"id": "\xff"}', b"[1]", b"", None)
    only_bad = project.complete()["s"]
    topic.send(b' {"id": 1,\n "price": 0.10000000000000000001}\n', {"id": "x"})
    project.complete()

    assert (only_bad.rows_read, only_bad.rows_quarantined) == (5, 5)
    assert project.rows("select id, price from p.s") == [(1, Decimal("0.10000000000000000001"))]
    assert project.rows("select id, _reasons from p.s__quarantine order by _source") == [
        ("not json", ["malformed"]),
        ('{"id": "\\xff"}', ["malformed"]),
        ("[1]", ["malformed"]),
        ("", ["malformed"]),
        ("", ["malformed"]),
        ("x", ["id.type"]),
    ]


@pytest.mark.parametrize(
    "rest",
    [
        "columns: {id: integer, email: {type: text, mask: hash}}",
        "columns: {id: integer}, other_columns: drop",
    ],
)
def test_a_protected_or_dropped_value_is_in_no_file_even_if_its_message_is_broken(project, topic, rest):
    acquiring(project, topic, rest)
    topic.send({"id": 1, "email": "ada@example.com"}, b'{"id": 2, "email": "bo@example.com"')

    assert project.complete()["s"].rows_quarantined == 1
    assert project.files_holding(["ada@example.com", "bo@example.com"]) == []
    if "mask" in rest:
        assert project.column("select email from p.s") == [hashed("ada@example.com")]


def test_erasure_reaches_into_a_broken_message(project, topic):
    acquiring(project, topic, "policy: {quarantine: {limit: 100%}}")
    topic.send({"user": 7}, b'{"user": 7, "a', b'{"user": 77, "a')
    project.complete()

    project.cli("erase", "--column", "user", "--value", "7", "--yes")

    assert project.column('select "user" from p.s__quarantine') == ['{"user": 77, "a']


def test_a_rejected_batch_leaves_the_offsets_where_they_were(project, topic):
    topic.send(b"junk")
    assert "over the limit" in project.error()
    topic.send(*numbered(1, 2))

    again = project.complete()["s"]

    assert (again.rows_read, again.rows_written, again.rows_quarantined) == (3, 2, 1)
    assert project.column("select count(*) from p.s__quarantine") == [1]


def test_only_committed_transactions_are_taken_and_an_open_one_is_not_passed(project, topic):
    aborted, open_ = topic.transaction(), topic.transaction()
    topic.send(*numbered(1))
    topic.send(*numbered(90, 91), producer=aborted)
    aborted.abort_transaction()
    topic.send(*numbered(2), producer=open_)
    topic.send(*numbered(3))
    project.complete()
    before = ids(project)
    open_.commit_transaction()
    topic.values(3)
    project.complete()

    assert (before, ids(project)) == ([1], [1, 2, 3])
    assert Arrivals(project.plan()).waiting() is None


def test_the_key_the_time_and_the_order_are_columns_if_asked_for(project, topic):
    columns = "k: {type: text, source: message.key}, at: {type: timestamp, source: message.sent_at}, n: {type: text, source: message.order}"
    acquiring(project, topic, f"columns: {{{columns}}}, write: {{mode: merge, key: k, order_by: n}}")
    began = datetime.now(UTC).replace(microsecond=0)
    topic.send(*numbered(*range(12)), key="a")
    project.complete()

    ((id_, key, at),) = project.rows('select id, k, "at" from p.s')
    assert (id_, key) == (11, "a")
    assert began <= at <= datetime.now(UTC)


def test_a_run_takes_at_most_max_messages_and_the_next_goes_on(project, topic):
    connect(project, topic.servers, max_messages=3)
    topic.send(*numbered(1, 2, 3))
    topic.send(*numbered(4, 5), partition=1)

    first = project.complete()["s"]
    assert first.rows_read == 3
    assert "the next run takes the rest" in first.warnings[0]
    assert Arrivals(project.plan()).waiting()
    project.complete()
    assert ids(project) == [1, 2, 3, 4, 5]


def test_offsets_lost_to_retention_are_an_error_until_the_loss_is_accepted(project, topic):
    topic.send(*numbered(1))
    project.complete()
    topic.send(*numbered(2, 3, 4))
    (deleted,) = topic.admin.delete_records([TopicPartition(topic.name, 0, 3)]).values()
    deleted.result()

    assert (
        f"2 offsets of `{topic.name}` were deleted before they were read: partition 0 stood at 1"
        in project.error()
    )
    assert project.waits == []
    connect(project, topic.servers, lost_offsets="skip")
    assert "2 offsets" in project.complete()["s"].warnings[0]
    assert ids(project) == [1, 4]


def test_a_full_refresh_does_not_drop_what_retention_has_deleted_since(project, topic):
    def delete_before(offset):
        (deleted,) = topic.admin.delete_records([TopicPartition(topic.name, 0, offset)]).values()
        deleted.result()

    def refresh():
        return run_locally(project.plan(), RunRequest(run_id=new_run_id(), full_refresh=True)).stages["s"]

    topic.send(*numbered(1, 2, 3))
    delete_before(1)
    project.complete()
    assert refresh().rows_written == 2
    delete_before(2)

    assert "would drop rows" in refresh().error
    assert ids(project) == [2, 3]


def test_a_topic_that_was_made_again_is_not_read_from_the_old_offsets(project, topic):
    topic.send(*numbered(1))
    project.complete()
    topic.delete()
    topic.create()
    topic.send(*numbered(2, 3))

    assert "was made again" in project.error()


def test_a_new_partition_is_read_from_its_start_and_a_full_refresh_reads_all_again(project, topic):
    topic.send(*numbered(1))
    project.complete()
    topic.admin.create_partitions([NewPartitions(topic.name, 3)])[topic.name].result()
    eventually(lambda: len(topic.partitions()) == 3)
    topic.send(*numbered(2), partition=2)
    project.complete()

    assert ids(project) == [1, 2]
    assert project.json("run", "p.yaml", "--full-refresh")["stages"]["s"]["rows_written"] == 2
    assert (
        project.json("backfill", "p.yaml", "--from", "2026-01-01", "--to", "2026-01-01")["status"]
        == "completed"
    )
    assert project.complete()["s"].rows_read == 0
    assert ids(project) == [1, 2]


@pytest.mark.parametrize(
    ("target", "when"),
    [
        ("providers.delta.store:DeltaStore.commit", "before"),
        ("providers.kafka.connection:KafkaConnection._commit_group_offsets", "before"),
    ],
    ids=["before the commit", "between the commit and the acknowledgement"],
)
@pytest.mark.parametrize("run_id", ["killed", "another"])
def test_a_kill_loses_and_doubles_nothing(project, topic, target, when, run_id):
    topic.send(*numbered(1, 2), b"junk")
    processes.killed(project.root, f"patternops_core.{target}", when, "run", "p.yaml", "--run-id", "killed")
    topic.send(*numbered(3))

    project.complete(run_id=run_id)
    project.complete()

    assert ids(project) == [1, 2, 3]
    assert project.column("select count(*) from p.s__quarantine") == [1]


def test_a_missing_topic_is_not_retried_or_created(project, topic):
    topic.delete()

    assert "create the topic, or fix `object`" in project.error()
    assert (project.waits, topic.partitions()) == ([], [])


def test_login_over_tls_and_a_wrong_password_or_certificate(project, topic, kafka_server, monkeypatch):
    topic.send(*numbered(1))
    auth = {"user": "tests", "password": "${env:KAFKA_PASSWORD}"}
    connect(project, kafka_server["guarded"], auth=auth, ca_file=kafka_server["certificate"])
    monkeypatch.setenv("KAFKA_PASSWORD", "not-the-password")
    refused = project.error()
    monkeypatch.setenv("KAFKA_PASSWORD", kafka_server["password"])
    project.complete()
    assert "1 broker" in project.cli("doctor").stdout
    connect(project, kafka_server["guarded"], auth=auth)

    assert "Authentication failed" in refused
    assert "fix `auth`, `tls` or `ca_file`" in project.error()
    assert (ids(project), project.waits) == ([1], [])


def test_a_broker_that_is_killed_and_restarted_costs_only_retries(project, kafka_server, tmp_path):
    server = services.start_kafka(tmp_path)
    try:
        source, sink = Topic(server["servers"]), Topic(server["servers"])
        connect(project, server["servers"], timeout="1s")
        project.pipeline(
            f"""
            s: {{acquire: {{from: events, object: {source.name}}}}}
            out: {{publish: {{dataset: s, to: events, object: {sink.name}}}}}
            """,
            header="policy: {retry: {max: 10}}",
        )
        source.send(*numbered(1, 2))
        project.complete()
        source.send(*numbered(3))
        os.kill(server["pid"], signal.SIGKILL)
        os.waitpid(server["pid"], 0)

        def restart_at_the_first_wait(_seconds):
            nonlocal server
            if not restarts:
                restarts.append(server := services.start_kafka(tmp_path))

        restarts, project.wait = [], restart_at_the_first_wait
        after = project.complete()

        assert after["s"].attempts > 1
        assert ids(project) == [1, 2, 3]
        assert sorted(each["id"] for each in sink.values(3)) == [1, 2, 3]
    finally:
        os.kill(server["pid"], signal.SIGKILL)
