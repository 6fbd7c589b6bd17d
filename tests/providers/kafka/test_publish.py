"""Publishing rows and changes to a real broker."""

import json

import pytest

from tests.support import processes
from tests.support.kafka import Topic, connect

pytestmark = pytest.mark.kafka

OUTBOX = "patternops_core.providers.kafka.outbox:_Outbox"


@pytest.fixture
def topic(kafka_server, project):
    topic = Topic(kafka_server["servers"], partitions=3)
    connect(project, topic.servers)
    project.write("in/1.csv", "id,name\n1,a\n2,b\n")
    publishing(project, topic)
    return topic


def publishing(project, topic, stage="acquire: {object: 'in/*.csv', incremental: files}", how="key: id"):
    project.pipeline(f"""
      s: {{{stage}}}
      out: {{publish: {{dataset: s, to: events, object: {topic.name}, {how}}}}}
    """)


def ids(topic, count):
    return sorted(each["id"] for each in topic.values(count))


def test_each_row_is_sent_once_and_keyed_as_java_would(project, topic):
    project.complete()
    project.complete()
    project.write("in/2.csv", "id,name\n21,c\n")
    last = project.complete()["out"]

    assert (last.rows_read, last.rows_written) == (1, 1)
    assert ids(topic, 3) == [1, 2, 21]
    # Kafka's own tests give -973932308 as the murmur2 of "21".
    (partition,) = [each.partition() for each in topic.messages() if each.key() == b"21"]
    assert partition == (-973932308 & 0x7FFFFFFF) % 3


def test_every_type_comes_back_equal_through_a_topic(project, topic):
    project.write(
        "in/1.csv",
        'id,amount,ratio,ok,day,at,wall,clock,doc,note\n1,123456789012345678.1234567891,0.1,true,2026-03-01,2026-03-01T10:00:00.123456+02:00,2026-03-01 10:00:00,10:00:01,"{""a"":[1.10]}","é ""q""\n\\"\n2,,,,,,,,,\n',
    )
    columns = 'columns: {id: integer, amount: "decimal(28,10)", ratio: float, ok: boolean, day: date, at: timestamp, wall: datetime, clock: time, doc: json, note: text}'
    project.pipeline(f"""
      s: {{acquire: {{object: in/1.csv}}, {columns}}}
      out: {{publish: {{dataset: s, to: events, object: {topic.name}, key: [id, day]}}}}
    """)
    project.pipeline(f"s: {{acquire: {{from: events, object: {topic.name}}}, {columns}}}", name="q")
    project.complete()
    topic.values(2)
    project.complete("q")

    assert project.rows("select * from q.s order by id") == project.rows("select * from p.s order by id")
    assert {each.key() for each in topic.messages()} == {
        b'{"id":1,"day":"2026-03-01"}',
        b'{"id":2,"day":null}',
    }


def test_a_replaced_dataset_is_sent_once_a_run_however_often_the_run_is_done(project, topic):
    publishing(project, topic, "acquire: {object: in/1.csv}")
    for run_id in ("monday", "tuesday", "monday", "tuesday"):
        last = project.complete(run_id=run_id)["out"]

    assert last.already_committed
    assert ids(topic, 4) == [1, 1, 2, 2]


@pytest.mark.parametrize(
    ("step", "when"), [("_flush", "after"), ("send", "after")], ids=["open", "committed"]
)
def test_a_kill_in_or_after_the_transaction_shows_each_row_once(project, topic, step, when):
    processes.killed(project.root, f"{OUTBOX}.{step}", when, "run", "p.yaml")
    assert len(topic.messages("read_uncommitted")) == 2
    if step == "_flush":
        assert topic.values() == []

    project.complete()

    assert ids(topic, 2) == [1, 2]


def test_the_receipt_is_the_brokers_so_losing_the_state_database_sends_nothing_twice(project, topic):
    project.complete()
    for file in (project.root / ".patternops").glob("state.db*"):
        file.unlink()

    assert project.complete()["out"].rows_written == 0
    assert ids(topic, 2) == [1, 2]


def test_a_receipt_is_found_behind_many_of_other_publishers(project, topic):
    project.complete()
    receipts = Topic(topic.servers)
    receipts.name = f"patternops.receipts.{topic.name}"
    receipts.send(*[b"{}"] * 700, key="other.dataset")

    assert project.complete()["out"].rows_written == 0


def test_a_missing_topic_is_left_to_the_broker_and_gets_all_rows(project, topic):
    project.complete()
    topic.delete()

    assert project.complete()["out"].rows_written == 2
    assert ids(topic, 2) == [1, 2]


def test_a_row_that_is_too_large_fails_for_good_and_shows_no_other(project, kafka_server):
    topic = Topic(kafka_server["servers"], config={"max.message.bytes": "300"})
    connect(project, topic.servers, settings={"compression.type": "none"})
    project.write("in/1.csv", f"id,name\n1,a\n2,{'secret' * 100}\n")
    publishing(project, topic)

    error = project.error("out")

    assert "raise the topic's limit" in error
    assert "secret" not in error
    assert (topic.values(), project.waits) == ([], [])


def test_a_datasets_changes_rebuild_it_on_the_other_side_of_a_topic(project, topic):
    merged = "acquire: {object: 'in/*.csv', incremental: files}, write: {mode: merge, key: id, delete_when: name = 'gone'}"
    publishing(project, topic, merged, "changes: true")
    project.pipeline(
        f"s: {{acquire: {{from: events, object: {topic.name}, read: {{format: debezium}}}}, write: {{mode: merge, key: id}}, columns: {{name: {{type: text, required: true}}}}}}",
        name="q",
    )
    for number, (rows, events) in enumerate(
        [("3,c", 3), ("1,z\n2,gone\n3,c\n4,d", 6), ("4,gone", 7)], start=2
    ):
        project.write(f"in/{number}.csv", f"id,name\n{rows}\n")
        project.complete()
        assert len(topic.values(events)) == events
        project.complete("q")
        assert project.rows("select id, name from q.s order by id") == project.rows(
            "select * from p.s order by id"
        )

    of_two = [json.loads(each.value()) for each in topic.messages() if each.key() == b'{"id":2}']
    assert [(each["op"], each["before"], each["after"]) for each in of_two] == [
        ("c", None, {"id": 2, "name": "b"}),
        ("d", {"id": 2}, None),
    ]
