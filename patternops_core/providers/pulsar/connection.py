"""Pulsar as a source and a destination. Messages are acknowledged after the commit, which holds their ids."""

import re
import sys
from array import array
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from queue import Empty, SimpleQueue
from typing import Any

import pulsar

from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.messaging import MessageBatch, Outbox, Received, Subscription
from patternops_core.contracts.provider import Site
from patternops_core.providers.pulsar.cluster import Cluster, classified, pulsar_errors
from patternops_core.providers.pulsar.consumer import Partition, Position, news
from patternops_core.providers.pulsar.provider import Options
from patternops_core.toolkit.messaging.encoding import encoded
from patternops_core.toolkit.messaging.inbox import Inbox


class PulsarConnection:
    keeps_receipts = False

    def __init__(self, options: Options, site: Site) -> None:
        self._options, self._site = options, site

    def take(self, subscription: Subscription) -> Received:
        reading, stored = subscription.reading, Position.read(subscription.position)
        cluster, partitions = Cluster(self._options, self._site), []
        reading.on_close(cluster.close)
        for name in cluster.partitions(reading.acquire.object):
            reading.check_deadline()
            partitions.append(Partition(cluster, name, subscription, stored.of(name)))
        inbox = Inbox(subscription, self._options.max_messages)
        # The one that is furthest behind goes first, so that `max_messages` starves none.
        for partition in sorted(partitions, key=lambda each: each.reached.newest_ms):
            partition.read_into(inbox)

        def acknowledge() -> None:
            for partition in partitions:
                partition.acknowledge()

        position = Position(partitions=stored.partitions | {each.name: each.reached for each in partitions})
        return inbox.received(position.model_dump_json(), acknowledge)

    def waiting(self, topic: str, position: str | None) -> str | None:
        stored = Position.read(position)
        found = [news(self._watcher, name, stored.of(name)) for name in self._watcher.partitions(topic)]
        return ascii(found) if any(found) else None

    @contextmanager
    def outbox(self, topic: str, publisher: str, check_deadline: Callable[[], None]) -> Iterator[Outbox]:
        with closing(Cluster(self._options, self._site)) as cluster:
            yield PulsarOutbox(cluster, topic, check_deadline)

    def check(self) -> str:
        """List the namespace, by subscribing to a pattern that no topic fits. That creates nothing."""
        namespace = self._options.namespace
        with closing(Cluster(self._options, self._site)) as cluster, pulsar_errors(f"list `{namespace}`"):
            cluster.client.subscribe(
                re.compile(f"persistent://{namespace}/no such topic"), self._options.prefix
            )
        return f"the cluster answers for `{namespace}`"

    @cached_property
    def _watcher(self) -> Cluster:
        return Cluster(self._options, self._site)


_IN_FLIGHT = 2000
_METADATA_BYTES = 1024  # It counts towards the broker's limit.
_BATCH_BYTES = 128 << 10
_BATCH_MESSAGES = 1000


class PulsarOutbox:
    """Sends messages with no transaction, so a batch that fails may be sent in part."""

    receipt = None

    def __init__(self, cluster: Cluster, topic: str, check_deadline: Callable[[], None]) -> None:
        self._cluster, self._topic, self._check = cluster, topic, check_deadline
        self._doing = f"publish to `{topic}`"
        self._results: SimpleQueue[Any] = SimpleQueue()

    def send(self, messages: MessageBatch) -> int:
        self._refuse_what_never_fits(messages)
        sent = 0
        with pulsar_errors(self._doing):
            producers = [self._producer(each, messages) for each in self._cluster.partitions(self._topic)]
            for sent, (key, value) in enumerate(encoded(messages), start=1):
                if sent > _IN_FLIGHT:
                    self._await_one()
                text = key.decode() if key else None
                producer = producers[(_java_hash(text) if text else sent) % len(producers)]
                producer.send_async(value, self._note, partition_key=text)
        for _ in range(min(sent, _IN_FLIGHT)):
            self._await_one()
        return sent

    def _refuse_what_never_fits(self, messages: MessageBatch) -> None:
        """Refuse oversized rows before any is sent, or each run would send the rows before them again."""
        limit = self._cluster.options.max_message_bytes - _METADATA_BYTES
        # A key travels twice: with its message, and with that one's batch.
        if large := sum(2 * len(key or b"") + len(value) > limit for key, value in encoded(messages)):
            raise TerminalError(
                f"{large:,} rows are larger than {limit:,} bytes with their keys, so none was sent; "
                "publish fewer columns, or raise the brokers' `maxMessageSize` and `max_message_bytes`"
            )

    def _producer(self, partition: str, messages: MessageBatch) -> Any:
        self._check()
        limit = self._cluster.options.max_message_bytes
        return self._cluster.client.create_producer(
            partition,
            send_timeout_millis=self._cluster.timeout * 1000,
            max_pending_messages=2 * _IN_FLIGHT,
            batching_enabled=True,
            # The brokers' limit holds for a whole batch, of which the client counts no keys or headers.
            batching_max_allowed_size_in_bytes=min(_BATCH_BYTES, limit // 4),
            batching_max_messages=min(_BATCH_MESSAGES, limit // 128),
            # A key-shared subscription hands a whole batch to the consumer of its first key.
            batching_type=pulsar.BatchingType.KeyBased if messages.key else pulsar.BatchingType.Default,
        )

    def _note(self, result: Any, _message_id: Any) -> None:
        self._results.put(result)

    def _await_one(self) -> None:
        """Wait for one message's result, which the client gives within the send timeout."""
        while True:
            self._check()
            try:
                result = self._results.get(timeout=0.2)
            except Empty:
                continue
            if result != pulsar.Result.Ok:
                raise classified(result.name, self._doing)
            return


def _java_hash(key: str) -> int:
    """Hash a key as Java's client does. Python's hash would send it to another partition."""
    found = 0
    for unit in array("H", key.encode(f"utf-16-{sys.byteorder[0]}e")):
        found = (31 * found + unit) & 0x7FFFFFFF
    return found
