"""Kafka as a source and a destination. The offsets that count are those committed with the rows."""

from collections.abc import Callable
from contextlib import AbstractContextManager, closing
from functools import partial

from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition

from patternops_core.contracts.messaging import Outbox, Received, Subscription
from patternops_core.contracts.provider import Site
from patternops_core.providers.kafka.cluster import Cluster
from patternops_core.providers.kafka.offsets import Position, Ranges, refuse_lossy_refresh, starting_offsets
from patternops_core.providers.kafka.outbox import open_outbox
from patternops_core.providers.kafka.provider import Options
from patternops_core.toolkit.messaging.inbox import Inbox, Message


class KafkaConnection:
    keeps_receipts = True

    def __init__(self, options: Options, site: Site) -> None:
        self._options, self._cluster = options, Cluster(options, site)

    def take(self, subscription: Subscription) -> Received:
        cluster, check = self._cluster, subscription.reading.check_deadline
        topic = cluster.topic(subscription.reading.acquire.object, check)
        first, stable, end = (cluster.offsets(topic, edge, check) for edge in ("first", "stable", "end"))
        stored, accept_loss = Position.read(subscription.position), self._options.lost_offsets == "skip"
        if not accept_loss:
            refuse_lossy_refresh(Position.read(subscription.refreshes), topic, first)
        starts = starting_offsets(stored, topic, first, end, accept_loss, subscription.warn)
        ranges, inbox = Ranges(topic.name, starts, stable), Inbox(subscription, self._options.max_messages)
        with closing(cluster.consumer(subscription.consumer)) as consumer:
            for message in ranges.messages(cluster, consumer, check):
                offset, (has_time, time) = message.offset() or 0, message.timestamp()
                source = f"{topic.name}/{message.partition()}:{offset}"
                inbox.add(Message(source, message.value(), message.key(), time if has_time else None, offset))
                if not inbox.room:
                    break
        began = stored.began if stored and stored.id == topic.id else starts
        position = Position(topic=topic.name, id=topic.id, offsets=ranges.offsets, began=began)
        return inbox.received(
            position.model_dump_json(), partial(self._commit_group_offsets, subscription.consumer, position)
        )

    def waiting(self, topic: str, position: str | None) -> str | None:
        found, stored = self._cluster.topic(topic), Position.read(position)
        ends = self._cluster.offsets(found, "stable")
        read = stored.offsets if stored and stored.id == found.id else self._cluster.offsets(found, "first")
        return ascii(ends) if any(end > read.get(each, 0) for each, end in ends.items()) else None

    def outbox(
        self, topic: str, publisher: str, check_deadline: Callable[[], None]
    ) -> AbstractContextManager[Outbox]:
        return open_outbox(self._cluster, topic, publisher, check_deadline)

    def check(self) -> str:
        brokers = self._cluster.count_brokers()
        return f"the cluster answers, with {brokers} broker{'s' * (brokers != 1)}"

    def _commit_group_offsets(self, consumer: str, position: Position) -> None:
        """Commit the consumer group's offsets, which serve only to monitor its lag."""
        offsets = [TopicPartition(position.topic, each, offset) for each, offset in position.offsets.items()]
        group = ConsumerGroupTopicPartitions(f"{self._options.prefix}.{consumer}", offsets)
        asked = self._cluster.admin.alter_consumer_group_offsets(
            [group], request_timeout=self._cluster.timeout
        )
        self._cluster.answers(asked.values(), "commit the group's offsets", lambda: None)
