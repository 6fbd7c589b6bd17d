"""Messages whose keys come and go, and broken ones that hold what is protected later."""

import pytest

from patternops_core.services.privacy.erasure import erase
from patternops_core.services.privacy.remask import remask
from patternops_core.services.project.definitions import open_project
from tests.gate.publish.test_change_events import event
from tests.support.kafka import Topic, connect

pytestmark = pytest.mark.kafka

MASKED = "columns: {email: {type: text, mask: hash}}"


@pytest.fixture
def topic(kafka_server, project):
    topic = Topic(kafka_server["servers"], partitions=1)
    connect(project, topic.servers)
    return topic


def acquiring(project, topic, rest="", read=""):
    limit = "policy: {quarantine: {limit: 9}}"
    project.pipeline(f"s: {{acquire: {{from: events, object: {topic.name}{read}}}, {limit}, {rest}}}")


def taken(project, topic, *messages):
    topic.send(*messages)
    return project.complete()["s"]


def test_a_key_that_a_batch_lacks_is_null_whatever_else_it_has(project, topic):
    acquiring(project, topic, "columns: {id: integer, coupon: text}, checks: {priced: price is not null}")

    first = taken(project, topic, {"id": 1, "price": 5})
    second = taken(project, topic, {"id": 2, "gift": True})

    assert "has had `coupon`" in first.warnings[0]
    assert (second.rows_quarantined, second.warnings) == (1, ())
    assert project.rows("select id, coupon from p.s") == [(1, None)]


def test_a_key_that_may_have_another_name_is_not_taken_as_null(project, topic):
    topic.send({"id": 1, "amounts": 2, "contact": "ada"})
    for rest in (
        "columns: {id: integer, amount: integer}",
        MASKED,
        "columns: {total: integer}, other_columns: drop",
    ):
        acquiring(project, topic, rest)
        assert "lacks the declared column" in project.error()


def test_events_that_cannot_be_applied_are_quarantined_though_no_other_came_with_them(project, topic):
    acquiring(project, topic, "write: {mode: merge, key: id}", ", read: {format: debezium}")

    assert taken(project, topic, {"op": "t", "source": {"lsn": 1}}).rows_quarantined == 1
    taken(project, topic, event("c", 2, id=1))
    assert project.rows("select id, change_op from p.s") == [(1, "c")]


def test_too_many_keys_do_not_stop_a_topic_for_good(project, topic):
    acquiring(project, topic, "columns: {id: integer}")
    assert taken(project, topic, {"id": 1}, {f"k{n}": 1 for n in range(2001)}).rows_quarantined == 1
    topic.send(*({"ID": id_} | {f"k{id_}_{n}": 1 for n in range(1100)} for id_ in (2, 3)))
    assert "set `other_columns: drop`" in project.error()

    acquiring(project, topic, "columns: {id: integer}, other_columns: drop")
    project.complete()

    assert project.column("select id from p.s order by id") == [1, 2, 3]


@pytest.mark.parametrize("by", ["remask", "a run"])
def test_a_later_mask_reaches_into_broken_messages(project, topic, by):
    acquiring(project, topic)
    taken(project, topic, {"id": 2}, b'{"id": 3, "email": "bo@example.com"')
    acquiring(project, topic, MASKED)

    if by == "remask":
        list(remask([project.plan()], dry_run=False))
        assert project.files_holding(["bo@example.com"]) == []
        assert project.column("select id from p.s__quarantine") == [None]
    else:
        assert "may hold values that are masked now" in project.complete()["s"].warnings[0]
        assert project.column("select count(*) from p.s__quarantine") == [0]


def test_erasure_finds_a_value_as_json_escapes_it(project, topic):
    acquiring(project, topic)
    taken(project, topic, {"name": "Bo"}, b'{"name": "Zo\\u00eb", ')

    (done,) = erase(open_project(project.root, None), "name", ["Zoë"], dry_run=False).datasets

    assert done.held_rows == 1
