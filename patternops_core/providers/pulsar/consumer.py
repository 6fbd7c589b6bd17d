"""Reads a subscription, partition by partition, from where a dataset stands."""

import re
import time
from collections.abc import Iterator
from contextlib import closing
from typing import Any, NamedTuple

import pulsar

from patternops_core.contracts.data import Data
from patternops_core.contracts.errors import TransientError
from patternops_core.contracts.messaging import Subscription
from patternops_core.providers.pulsar.cluster import Cluster, pulsar_errors, short_name
from patternops_core.toolkit.messaging.inbox import Inbox, Message
from patternops_core.toolkit.messaging.options import seconds

_READ_MS = 1000


_POLL_MS = 50
_GLANCE_SECONDS = 0.25
"""For redeliveries, where nothing is new. Any that are missed come with the next new message."""


class Id(NamedTuple):
    """A message's id. An exclusive subscription gives a partition in the order of these."""

    ledger: int
    entry: int
    batch_index: int
    """-1 of a message that was sent alone."""

    @classmethod
    def of(cls, message_id: Any) -> "Id":
        return cls(message_id.ledger_id(), message_id.entry_id(), message_id.batch_index())

    @property
    def order(self) -> int:
        return (self.ledger * 10**12 + self.entry) * 10**8 + self.batch_index + 1

    def __str__(self) -> str:
        return ".".join(map(str, self))


class Reached(NamedTuple):
    id: Id = Id(-1, -1, -1)
    newest_ms: int = 0
    """The latest time at which any stored message was sent."""

    def covers(self, id_: Id, sent_at_ms: int) -> bool:
        """Tell whether a message is stored. Its time counts too, since ids begin again in another cluster."""
        return id_ <= self.id and sent_at_ms <= self.newest_ms


class Position(Data):
    pulsar: int = 1
    """The format."""
    partitions: dict[str, Reached] = {}

    @classmethod
    def read(cls, text: str | None) -> "Position":
        """Parse a stored position. One that another kind of source left counts as the beginning."""
        return cls.model_validate_json(text) if text and text.startswith('{"pulsar":') else cls()

    def of(self, partition: str) -> Reached:
        return self.partitions.get(partition, Reached())


def news(cluster: Cluster, partition: str, reached: Reached) -> str | None:
    """Give None if nothing follows what is stored, else a text that changes when more arrives.

    It uses readers, which leave the subscription free for a run, and keep no backlog.
    """
    numbered = re.search(r"-partition-([0-9]+)$", partition)
    index = int(numbered[1]) if numbered else -1  # The client takes an id with another for a later one.
    start = pulsar.MessageId(index, *reached.id) if reached.id.entry >= 0 else pulsar.MessageId.earliest
    with pulsar_errors(f"look at `{short_name(partition)}`"):
        with closing(cluster.client.create_reader(partition, start, receiver_queue_size=1)) as reader:
            if not reader.has_message_available():
                return None
        return _last_id(cluster, partition)


def _last_id(cluster: Cluster, partition: str) -> str:
    """Find a partition's last id, which a reader can learn only from the message itself."""
    reader = cluster.client.create_reader(
        partition, pulsar.MessageId.latest, receiver_queue_size=1, start_message_id_inclusive=True
    )
    with closing(reader):
        try:
            reader.has_message_available()  # This moves it back to the last message.
            return str(Id.of(reader.read_next(_READ_MS).message_id()))
        except pulsar.Timeout:
            return "more"


class Partition:
    def __init__(self, cluster: Cluster, name: str, subscription: Subscription, reached: Reached) -> None:
        self.name, self.reached = name, reached
        self._cluster, self._subscription, self._short = cluster, subscription, short_name(name)
        self._received: list[Any] = []
        with pulsar_errors(f"subscribe to `{self._short}`"):
            self._consumer = cluster.client.subscribe(
                name,
                f"{cluster.options.prefix}.{subscription.consumer}",
                consumer_type=pulsar.ConsumerType.Exclusive,
                initial_position=pulsar.InitialPosition.Earliest,
                # A message that the client held back would be passed by, and later count as stored.
                max_pending_chunked_message=0,
                crypto_failure_action=pulsar.ConsumerCryptoFailureAction.CONSUME,
            )
            self._end = Id.of(self._consumer.get_last_message_id())
        self._subscribed_at = time.monotonic()

    def read_into(self, inbox: Inbox) -> None:
        """Receive messages up to the one that was last when the attempt began."""
        if inbox.room <= 0 or self._end.entry < 0:
            return
        for message in self._arriving():
            self._received.append(message_id := message.message_id())
            id_, sent_at = Id.of(message_id), message.publish_timestamp()
            if self.reached.covers(id_, sent_at):
                inbox.skip_redelivery()
            else:
                if id_ <= self.reached.id:
                    self._subscription.warn(f"the ids of `{self._short}` began again, as in another cluster")
                self.reached = Reached(id_, max(sent_at, self.reached.newest_ms))
                inbox.add(Message(f"{self._short}:{id_}", message.data(), _key(message), sent_at, id_.order))
            if id_ >= self._end or inbox.room <= 0:
                return

    def acknowledge(self) -> None:
        """Acknowledge each message singly. A cumulative one would cover the chunks of a later message."""
        doing = f"acknowledge messages of `{self._short}`"
        with pulsar_errors(doing):
            for message_id in self._received:
                self._consumer.acknowledge(message_id)
            if self._received and not self._consumer.is_connected():
                raise TransientError(f"cannot {doing}: the connection is lost")
            self._consumer.close()  # This sends what the client has gathered, and waits for the broker.

    def _arriving(self) -> Iterator[Any]:
        wait, has_news = seconds(self._cluster.options.wait), self._end != self.reached.id
        give_up = self._subscribed_at + (wait if has_news else _GLANCE_SECONDS)
        with pulsar_errors(f"receive from `{self._short}`"):
            while True:
                self._subscription.reading.check_deadline()
                try:
                    yield self._consumer.receive(_POLL_MS)
                    give_up = time.monotonic() + wait
                except pulsar.Timeout:
                    if time.monotonic() > give_up:
                        break
        if not self._consumer.is_connected():
            raise TransientError(f"cannot receive from `{self._short}`: the connection is lost")
        if has_news:
            self._subscription.warn(
                f"`{self._short}` has later messages than it gave; they have expired, or another has "
                "acknowledged them, or `wait` is too short"
            )


def _key(message: Any) -> bytes | None:
    try:
        return message.partition_key().encode() or None
    except UnicodeDecodeError as error:
        return error.object
