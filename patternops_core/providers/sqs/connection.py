"""SQS as a source and a destination. Messages are deleted after the commit, which remembers their ids."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any

from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.messaging import MessageBatch, Outbox, Received, Subscription
from patternops_core.contracts.provider import Site
from patternops_core.providers.sqs.consumer import VisibilityLease, received
from patternops_core.providers.sqs.provider import Options
from patternops_core.providers.sqs.queue import (
    AT_ONCE,
    BATCH,
    Entry,
    Queue,
    open_client,
    side_by_side,
    sqs_errors,
)
from patternops_core.toolkit.messaging.encoding import encoded
from patternops_core.toolkit.messaging.inbox import Inbox
from patternops_core.toolkit.messaging.options import seconds


class SqsConnection:
    keeps_receipts = False

    def __init__(self, options: Options, site: Site) -> None:
        self._options, self._site = options, site
        self._queues: dict[str, Queue] = {}

    def take(self, subscription: Subscription) -> Received:
        options, reading = self._options, subscription.reading
        queue, inbox = self._queue(reading.acquire.object), Inbox(subscription, options.max_messages)
        lease, ids = VisibilityLease(queue, seconds(options.visibility)), set[str]()
        reading.on_close(lease.release)
        messages = received(queue, lease, seconds(options.wait), lambda: inbox.room, reading.check_deadline)
        for id_, message in messages:
            if id_ in ids or id_ in subscription.remembered:
                inbox.skip_redelivery()
            else:
                inbox.add(message)
            ids.add(id_)
        if queue.is_fifo and len(ids) >= BATCH and inbox.room and self.waiting(queue.name, None):
            subscription.warn(
                "more may be waiting: a FIFO queue gives one run at most 10 messages of each group"
            )
        return inbox.received(_advanced(subscription.position, len(ids)), lease.delete, ids)

    def waiting(self, topic: str, position: str | None) -> str | None:
        count = self._queue(topic).number("ApproximateNumberOfMessages")
        return str(count) if count else None

    def outbox(
        self, topic: str, publisher: str, check_deadline: Callable[[], None]
    ) -> AbstractContextManager[Outbox]:
        return nullcontext(SqsOutbox(self._queue(topic), publisher, check_deadline))

    def check(self) -> str:
        with sqs_errors("list the queues"):
            self._client.list_queues(MaxResults=1)
        return f"SQS answers in {self._client.meta.region_name}"

    @cached_property
    def _client(self) -> Any:
        return open_client(self._options, self._site)

    def _queue(self, name: str) -> Queue:
        if name not in self._queues:
            self._queues[name] = Queue(self._client, name, self._options.account)
        return self._queues[name]


def _advanced(position: str | None, taken: int) -> str:
    """Count the messages so far, in place of a position, so that a batch of the same size looks new."""
    before = re.fullmatch(r"sqs 1: ([0-9]+)", position or "")
    return f"sqs 1: {taken + (int(before[1]) if before else 0)}"


_BATCH_BYTES = 1 << 20
_GROUP = re.compile(rb"[!-~]{1,128}")


class SqsOutbox:
    """Sends messages ten at a time. SQS has no transaction, so a failure may leave some sent."""

    receipt = None

    def __init__(self, queue: Queue, publisher: str, check_deadline: Callable[[], None]) -> None:
        self._queue, self._publisher, self._check = queue, publisher, check_deadline

    def send(self, messages: MessageBatch) -> int:
        count = self._count_if_all_fit(messages)
        side_by_side(self._send_batch, self._batches(messages), 1 if self._queue.is_fifo else AT_ONCE)
        return count

    def _count_if_all_fit(self, messages: MessageBatch) -> int:
        """Count the rows, and refuse oversized ones first, or each run would send those before them again."""
        limit = self._queue.number("MaximumMessageSize")
        fits = Counter(len(body) <= limit for _, body in _messages(messages))
        if fits[False]:
            raise TerminalError(
                f"{fits[False]:,} rows are larger than the {limit:,} bytes that `{self._queue.name}` takes, "
                "so none was sent; raise the queue's MaximumMessageSize, or publish fewer columns"
            )
        return fits[True]

    def _batches(self, messages: MessageBatch) -> Iterator[list[Entry]]:
        batch: list[Entry] = []
        size, copies = 0, Counter[bytes]()
        for key, body in _messages(messages):
            if len(batch) == BATCH or size + len(body) > _BATCH_BYTES:
                self._check()
                yield batch
                batch, size = [], 0
            entry = {"MessageBody": body.decode()}
            if self._queue.is_fifo:
                # By content, since rows come in no fixed order; and numbered, since equal rows all count.
                digest = hashlib.sha256(messages.id.encode() + b"\0" + body).digest()[:20]
                copies[digest] += 1
                entry["MessageDeduplicationId"] = f"{digest.hex()}-{copies[digest]}"
                entry["MessageGroupId"] = _group(key or self._publisher.encode())
            batch.append(entry)
            size += len(body)
        if batch:
            yield batch

    def _send_batch(self, batch: list[Entry]) -> None:
        if failure := self._queue.batch("send_message_batch", "send to", batch):
            raise failure


def _messages(messages: MessageBatch) -> Iterator[tuple[bytes | None, bytes]]:
    """Encode the rows, and escape the two characters that SQS refuses and JSON leaves as they are."""
    for key, body in encoded(messages):
        yield key, body.replace(b"\xef\xbf\xbe", rb"\ufffe").replace(b"\xef\xbf\xbf", rb"\uffff")


def _group(key: bytes) -> str:
    return key.decode() if _GROUP.fullmatch(key) else hashlib.sha256(key).hexdigest()
