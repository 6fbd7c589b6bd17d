"""One topic as the agents' network. Its readers keep their own offsets, so it has no consumer group."""

import logging
from contextlib import closing
from functools import partial
from typing import Literal

from confluent_kafka import KafkaError, Message, Producer
from confluent_kafka.admin import NewTopic  # type: ignore[attr-defined]

from patternops_core.contracts.agents import (
    PLATFORM,
    AgentMessage,
    Finding,
    Position,
    Steps,
    message_id,
    read_message,
)
from patternops_core.contracts.errors import StageError, TerminalError
from patternops_core.contracts.provider import Site
from patternops_core.providers.kafka import offsets
from patternops_core.providers.kafka.cluster import Cluster, Topic, classified, kafka_errors
from patternops_core.providers.kafka.offsets import Ranges
from patternops_core.providers.kafka.provider import NetworkOptions

log = logging.getLogger("patternops")


class KafkaNetwork:
    def __init__(self, options: NetworkOptions, site: Site) -> None:
        self._options, self._cluster = options, Cluster(options, site)
        self._producer: Producer | None = None
        self.name = f"topic {options.topic}"

    def send(self, message: AgentMessage) -> None:
        doing = f"send to `{self._options.topic}`"
        if self._producer is None:
            self._topic()
            self._producer = self._cluster.producer({"linger.ms": 0})
        reports: list[KafkaError | None] = []
        try:
            with kafka_errors(doing):
                self._producer.produce(
                    self._options.topic,
                    message.model_dump_json().encode(),
                    message.dataset.encode(),  # One partition for each dataset, so that its order holds.
                    on_delivery=lambda error, _: reports.append(error),
                )
                for _ in self._cluster.until_timeout(doing, _no_deadline):
                    if not self._producer.flush(0.2):
                        break
            if refusal := reports[0]:
                raise classified(refusal, doing)
        except StageError:
            self.close()  # It is sent again, so no copy may wait in the queue.
            raise

    def end(self) -> Position:
        topic = self._topic()
        return _position(topic, self._cluster.offsets(topic, "stable"))

    def read(self, position: Position) -> Steps:
        cluster, topic = self._cluster, self._topic()
        first, stable, end = (cluster.offsets(topic, edge) for edge in ("first", "stable", "end"))
        stored = offsets.Position.model_validate(position) if position else None
        losses: list[str] = []
        starts = offsets.starting_offsets(
            stored, topic, first, end, self._options.lost_offsets == "skip", losses.append
        )
        if losses:
            log.warning("%s", text := "; ".join(losses))
            yield _network_finding(message_id(topic.id, text), text, "error"), _position(topic, starts)
        ranges = Ranges(topic.name, starts, stable)
        if any(start < stable[each] for each, start in starts.items()):
            with closing(cluster.consumer("agents")) as consumer:
                for message in ranges.messages(cluster, consumer, _no_deadline):
                    yield _decoded(topic, message), _position(topic, ranges.offsets)
        if (reached := _position(topic, ranges.offsets)) != position:
            yield None, reached

    def close(self) -> None:
        if self._producer is not None:
            self._producer.purge()
            self._producer.poll(0)
        self._producer = None

    def check(self) -> str:
        self._cluster.count_brokers()
        return f"the cluster answers; messages go through `{self._options.topic}`"

    def _topic(self) -> Topic:
        """Find the topic, or create it with the broker's default partitions and retention."""
        cluster, name = self._cluster, self._options.topic
        create = partial(cluster.create_topic, NewTopic(name, -1), f"create the topic `{name}`", _no_deadline)
        return cluster.find_or_create(name, create, _no_deadline)


def _no_deadline() -> None:
    pass


def _position(topic: Topic, reached: dict[int, int]) -> Position:
    return offsets.Position(topic=topic.name, id=topic.id, offsets=reached).model_dump(mode="json")


def _decoded(topic: Topic, message: Message) -> AgentMessage:
    """Decode a message. An unreadable one becomes a finding, so that it cannot stop every agent."""
    try:
        return read_message(message.value() or b"")
    except TerminalError as error:
        place = f"{topic.name}/{message.partition()}:{message.offset()}"
        return _network_finding(message_id(topic.id, place), f"{place} was passed over: {error}", "warning")


def _network_finding(id_: str, text: str, severity: Literal["warning", "error"]) -> AgentMessage:
    return AgentMessage(
        id=id_, pipeline=PLATFORM, stage="network", body=Finding(text=text, severity=severity)
    )
