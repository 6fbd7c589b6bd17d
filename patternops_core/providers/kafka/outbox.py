"""Publishing in one transaction with a receipt, which lies in a compacted topic beside the messages' own."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial

from confluent_kafka import KafkaError, KafkaException, Message, Producer, TopicPartition
from confluent_kafka.admin import NewTopic  # type: ignore[attr-defined]

from patternops_core.contracts.errors import TerminalError, TransientError, UnknownOutcomeError
from patternops_core.contracts.messaging import MessageBatch, Outbox
from patternops_core.definition.scalars import parse_duration
from patternops_core.providers.kafka.cluster import Cluster, classified, kafka_errors
from patternops_core.providers.kafka.offsets import Ranges
from patternops_core.toolkit.messaging.encoding import encoded

_TOPIC_ID = "patternops-topic-id"
_RECEIPTS = {"cleanup.policy": "compact", "segment.ms": "3600000"}
_FIRST_LOOK_BACK = 64


@contextmanager
def open_outbox(cluster: Cluster, topic: str, publisher: str, check: Callable[[], None]) -> Iterator[Outbox]:
    options = cluster.options
    producer = cluster.producer(
        {
            "transactional.id": f"{options.prefix}.{publisher}.{topic}",
            "transaction.timeout.ms": int(parse_duration(options.transaction_timeout).total_seconds() * 1000),
            "delivery.report.only.error": True,
            "linger.ms": 20,
        }
    )
    try:
        yield _Outbox(cluster, producer, topic, publisher, check)
    finally:
        producer.purge()


class _Outbox:
    def __init__(
        self, cluster: Cluster, producer: Producer, topic: str, publisher: str, check: Callable[[], None]
    ) -> None:
        self._cluster, self._producer, self._publisher, self._check = cluster, producer, publisher, check
        self._doing = f"publish to `{topic}`"
        self._refusal: KafkaError | None = None
        with kafka_errors(self._doing):
            # Asking for a missing topic creates it, if the broker's own setting allows.
            self._topic = cluster.find_or_create(
                topic, lambda: producer.list_topics(topic, cluster.timeout), check
            )
        name = f"{cluster.options.prefix}.receipts.{topic}"
        compacted, doing = NewTopic(name, 1, config=_RECEIPTS), f"create the compacted topic `{name}`"
        self._receipts = cluster.find_or_create(
            name, partial(cluster.create_topic, compacted, doing, check), check
        )
        # This fences out an earlier attempt, and ends its transaction one way or the other.
        self._retry_step(producer.init_transactions)
        self.receipt = self._last_receipt()

    def send(self, messages: MessageBatch) -> int:
        producer, sent = self._producer, 0
        try:
            with kafka_errors(self._doing):
                producer.begin_transaction()
                for key, value in encoded(messages):
                    self._produce(self._topic.name, key, value)
                    sent += 1
                self._flush()
                headers = {_TOPIC_ID: self._topic.id}
                self._produce(
                    self._receipts.name, self._publisher.encode(), messages.receipt.encode(), headers
                )
                self._flush()
        except BaseException:
            with suppress(KafkaException):  # Readers wait for an open transaction.
                producer.abort_transaction(min(self._cluster.timeout, 5))
            self._raise_refusal()
            raise
        try:
            self._retry_step(producer.commit_transaction)
        except TransientError as error:
            raise UnknownOutcomeError(
                f"{error}; the next attempt finds out whether it was published"
            ) from None
        return sent

    def _produce(
        self, topic: str, key: bytes | None, value: bytes, headers: dict[str, str] | None = None
    ) -> None:
        while True:
            try:
                return self._producer.produce(topic, value, key, on_delivery=self._note, headers=headers)  # type: ignore[arg-type]
            except BufferError:
                self._flush()

    def _flush(self) -> None:
        """Wait until all messages are sent. The timeout starts again whenever one gets through."""
        left = len(self._producer)
        while left:
            for _ in self._cluster.until_timeout(self._doing, self._check):
                if (now := self._producer.flush(0.2)) < left:
                    break
            left = now
        self._raise_refusal()

    def _note(self, error: KafkaError | None, _message: Message) -> None:
        if error and not error.name().startswith("_PURGE"):
            self._refusal = self._refusal or error

    def _raise_refusal(self) -> None:
        if self._refusal:
            raise classified(self._refusal, self._doing) from None

    def _retry_step(self, step: Callable[[float], None]) -> None:
        """Repeat a step of a transaction until it ends. One that timed out resumes where it was."""
        for _ in self._cluster.until_timeout(self._doing, self._check):
            try:
                step(1)
                break
            except KafkaException as error:
                if not error.args[0].retriable():
                    raise classified(error.args[0], self._doing) from None
                self._producer.poll(0)

    def _last_receipt(self) -> str | None:
        cluster, receipts, check = self._cluster, self._receipts, self._check
        if receipts.partitions != (0,):
            raise TerminalError(f"`{receipts.name}` must have one partition, and be compacted; make it again")
        first, end = (cluster.offsets(receipts, edge, check)[0] for edge in ("first", "end"))
        # Another publisher's open transaction would hide all that was committed after it began.
        for _ in cluster.until_timeout(f"read `{receipts.name}`, in which a transaction is open", check):
            if cluster.offsets(receipts, "stable", check)[0] >= end:
                break
            time.sleep(0.1)
        span = _FIRST_LOOK_BACK
        with closing(cluster.consumer(self._publisher)) as consumer:
            while end > first:
                start = max(first, end - span)
                messages = Ranges(receipts.name, {0: start}, {0: end}).messages(cluster, consumer, check)
                if own := [each for each in messages if each.key() == self._publisher.encode()]:
                    # A topic that was made again has none of what its receipt speaks of.
                    same_topic = dict(own[-1].headers() or ()).get(_TOPIC_ID) == self._topic.id.encode()
                    return (own[-1].value() or b"").decode() if same_topic else None
                end, span = start, span * 8
                consumer.resume([TopicPartition(receipts.name, 0)])
        return None
