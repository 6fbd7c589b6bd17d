"""SQS as a source and a destination. Messages are deleted after the commit, which remembers their ids."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any

from patternops_core.contracts.messaging import Outbox, Subscription, Taken
from patternops_core.contracts.provider import Site
from patternops_core.providers.sqs.outbox import SqsOutbox
from patternops_core.providers.sqs.provider import Options
from patternops_core.providers.sqs.queue import BATCH, Queue, open_client, sqs_errors
from patternops_core.providers.sqs.reading import Hold, received
from patternops_core.toolkit.messaging.inbox import Inbox
from patternops_core.toolkit.messaging.options import seconds


class SqsConnection:
    keeps_receipts = False

    def __init__(self, options: Options, site: Site) -> None:
        self._options, self._site = options, site
        self._queues: dict[str, Queue] = {}

    def take(self, subscription: Subscription) -> Taken:
        options, reading = self._options, subscription.reading
        queue, inbox = self._queue(reading.acquire.object), Inbox(subscription, options.max_messages)
        hold, ids = Hold(queue, seconds(options.visibility)), set[str]()
        reading.on_close(hold.release)
        messages = received(queue, hold, seconds(options.wait), lambda: inbox.room, reading.check_deadline)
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
        return inbox.taken(_advanced(subscription.position, len(ids)), hold.delete, ids)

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
    """A queue has no position. This count moves, so that as many new messages as the last time look new."""
    before = re.fullmatch(r"sqs 1: ([0-9]+)", position or "")
    return f"sqs 1: {taken + (int(before[1]) if before else 0)}"
