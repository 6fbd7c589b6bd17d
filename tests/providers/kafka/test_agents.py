"""Agents whose messages go through a real broker."""

import socket

import pytest
from confluent_kafka import TopicPartition

from patternops_core.definition.problems import DefinitionError
from patternops_core.services.project.definitions import open_project
from patternops_core.services.setup.doctor import diagnose
from tests.support import processes
from tests.support.agents import catch_up, enlist, found, given, rows_given, run_once
from tests.support.kafka import Topic
from tests.support.project import hashed

pytestmark = pytest.mark.kafka

PEOPLE = """
    s:
      transform: select 1 as id, 'ada@example.com' as email, 'Adalind' as name, 'asthma' as illness
      columns:
        email: {type: text, class: pii, mask: hash}
        name: {type: text, class: pii}
        illness: {type: text, class: health}
"""


@pytest.fixture
def topic(kafka_server, project):
    project.pipeline(PEOPLE)
    project.complete(run_id="first")
    return Topic(kafka_server["servers"])


def network(topic, **options):
    return {"agent_network": {"type": "kafka", "servers": topic.servers, "topic": topic.name, **options}}


def test_agents_get_the_same_messages_as_in_one_process_and_the_topic_only_what_is_cleared(project, topic):
    agents = {
        "ends": {"use": "own:answer", "events": "completed"},
        "echo": {"findings": ["ends"]},
        "plain": {"records": "p.s"},
        "trusted": {"records": "p.s", "cleared": ["pii"]},
    }
    enlist(project, **agents)
    catch_up(project)
    enlist(project, profile=network(topic, cleared=["pii"]), **agents)

    catch_up(project)

    for name in agents:
        direct, relayed = given(project, name)
        assert relayed.model_dump(exclude={"id": True, "body": {"withheld"}}) == direct.model_dump(
            exclude={"id": True, "body": {"withheld"}}
        )
    assert rows_given(project, "trusted", "email", "name")[1] == (hashed("ada@example.com"), "Adalind")
    assert set(given(project, "plain")[1].body.withheld) == {"name", "illness"}
    sent = topic.messages()
    assert [each for each in sent if b"asthma" in each.value() or b"ada@" in each.value()] == []
    assert {each.key() for each in sent} == {b"p.s"}
    assert (len(sent), len(found(project))) == (5, 1)  # Three events, the rows and the finding.


def test_a_relay_that_is_killed_after_sending_sends_the_same_id_again(project, topic):
    enlist(project, profile=network(topic), a={"use": "own:answer", "events": "started"})
    target = "patternops_core.providers.kafka.network:KafkaNetwork.send"

    processes.killed(project.root, target, "after", "agents", "run", "relay", "--once")
    catch_up(project)

    (finding,) = found(project)
    assert [each.id for each in given(project, "a")] == [finding.in_reply_to] * 2


def test_other_programs_can_send_findings_and_what_is_no_message_stops_nobody(project, topic):
    finding = {"type": "finding", "text": "looks odd"}
    topic.send(
        b"Adalind", None, {"id": "1", "sender": "outsider", "pipeline": "p", "stage": "s", "body": finding}
    )
    enlist(project, profile=network(topic), a={"findings": ["outsider"]})

    catch_up(project)

    stray, empty, theirs = (each.body.text for each in found(project))
    assert stray.startswith(f"{topic.name}/0:0 was passed over: this is not an agent message")
    assert empty.startswith(f"{topic.name}/0:1 was passed over")
    assert [each.body.text for each in given(project, "a")] == [theirs] == ["looks odd"]
    assert sum(b"looks odd" in (each.value() or b"") for each in topic.messages()) == 1


def test_messages_that_retention_took_are_an_error_until_they_are_given_up(project, topic):
    agent = {"events": "completed"}
    enlist(project, profile=network(topic), a=agent)
    catch_up(project)
    project.complete(run_id="lost")
    catch_up(project, "relay")
    for each in topic.admin.delete_records([TopicPartition(topic.name, n, -1) for n in (0, 1)]).values():
        each.result()
    project.complete(run_id="last")

    assert "3 offsets of" in run_once(project)["a"].error
    enlist(project, profile=network(topic, lost_offsets="skip"), a=agent)
    catch_up(project)

    assert [each.run_id for each in given(project, "a")] == ["first", "last"]


def test_a_silent_broker_holds_up_no_pipeline_and_loses_nothing(project, topic):
    topic.name += ".missing"
    with socket.create_server(("127.0.0.1", 0)) as silent:
        servers = f"127.0.0.1:{silent.getsockname()[1]}"
        enlist(project, profile=network(topic, servers=servers, timeout="1s"), a={"events": "completed"})
        project.complete(run_id="second")

        assert "cannot look up the topic" in run_once(project, "relay")["relay"].error
    enlist(project, profile=network(topic), a={"events": "completed"})
    catch_up(project)

    assert [each.run_id for each in given(project, "a")] == ["first", "second"]
    assert next(it for it in diagnose(project.root, None) if it.subject == "agent network").state == "ok"


def test_a_late_starter_passes_over_what_the_relay_had_still_to_send(project, topic):
    enlist(project, profile=network(topic), a={"events": "completed", "start": "latest"})

    catch_up(project, "a")
    project.complete(run_id="second")
    catch_up(project)

    assert [each.run_id for each in given(project, "a")] == ["second"]


@pytest.mark.parametrize(
    ("options", "agent", "said"),
    [
        ({}, {"cleared": ["pii"]}, "which is not cleared for `pii`"),
        ({"topic": "a b"}, {}, "topic"),
        ({"max_messages": 5}, {}, "only a connection takes `max_messages`"),
        ({"type": "in_process"}, {}, "only a broker takes `servers`"),
    ],
)
def test_a_wrong_network_is_refused(project, kafka_server, options, agent, said):
    profile = {"agent_network": {"type": "kafka", "servers": kafka_server["servers"], **options}}
    enlist(project, profile=profile, a={"events": "failed", **agent})

    with pytest.raises(DefinitionError, match=said):
        open_project(project.root, None)
