"""Receives what is waiting in a queue."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from patternops_core.contracts.errors import StageError, TransientError
from patternops_core.providers.sqs.queue import (
    AT_ONCE,
    BATCH,
    Entry,
    Queue,
    TooManyInFlightError,
    side_by_side,
)
from patternops_core.toolkit.messaging.inbox import Message


class VisibilityLease:
    """Keeps received messages hidden from other consumers until they are deleted or released."""

    def __init__(self, queue: Queue, seconds: int) -> None:
        self._queue, self.seconds = queue, seconds
        self.handles: dict[str, str] = {}
        """By message id. Only the latest receipt's handle is sure to work."""
        self._hidden_until = time.monotonic() + seconds
        self._lapsed = self._deleted = False
        self._ended = threading.Event()
        self._renewing = threading.Thread(target=self._renew, name="sqs-visibility", daemon=True)
        self._renewing.start()

    def delete(self) -> None:
        self._end()
        self._for_all("delete_message_batch", "delete messages from", {})
        self._deleted = True
        # With a handle that another receipt has outdated, SQS reports success and may keep the message.
        if self.handles and (self._lapsed or time.monotonic() > self._hidden_until):
            raise TransientError("some became visible before they were deleted; raise `visibility`")

    def release(self) -> None:
        """Make undeleted messages visible. If this fails, they come back once their visibility runs out."""
        self._end()
        if not self._deleted:
            with suppress(StageError):
                self._hide(0)

    def _renew(self) -> None:
        while not self._ended.wait(self.seconds / 4):
            began = time.monotonic()
            with suppress(StageError):  # There are two more turns before the time is up.
                self._hide(self.seconds)
                self._lapsed = self._lapsed or time.monotonic() > self._hidden_until
                self._hidden_until = began + self.seconds

    def _end(self) -> None:
        self._ended.set()
        self._renewing.join()

    def _hide(self, seconds: int) -> None:
        self._for_all("change_message_visibility_batch", "hide messages of", {"VisibilityTimeout": seconds})

    def _for_all(self, operation: str, verb: str, arguments: Entry) -> None:
        """Apply an operation to every message, even if one has expired or gone to another consumer."""

        def request(batch: list[Entry]) -> None:
            if failure := self._queue.batch(operation, verb, batch):
                failures.append(failure)

        failures: list[StageError] = []
        entries = [{"ReceiptHandle": each, **arguments} for each in self.handles.copy().values()]
        batches = (entries[start : start + BATCH] for start in range(0, len(entries), BATCH))
        side_by_side(request, batches)
        if failures:
            raise failures[0]


def received(
    queue: Queue,
    lease: VisibilityLease,
    wait: int,
    room: Callable[[], int],
    check_deadline: Callable[[], None],
) -> Iterator[tuple[str, Message]]:
    """Yield messages with their ids, until the queue gives nothing or only what was sent since."""

    def receive(most: int) -> list[Entry]:
        try:
            answer = queue.call(
                "receive_message",
                "receive from",
                MaxNumberOfMessages=most,
                VisibilityTimeout=lease.seconds,
                WaitTimeSeconds=wait,
                MessageSystemAttributeNames=["All"],
            )
        except TooManyInFlightError:
            if lease.handles:  # Committing these is what makes room.
                return []
            raise
        found: list[Entry] = answer.get("Messages", [])
        lease.handles.update({each["MessageId"]: each["ReceiptHandle"] for each in found})
        return found

    began_ms, width, seen = time.time() * 1000, 1, set[str]()
    with ThreadPoolExecutor(AT_ONCE) as pool:
        while left := min(room(), width * BATCH):
            check_deadline()
            answers = list(pool.map(receive, [min(BATCH, left - each) for each in range(0, left, BATCH)]))
            more = False
            for each in (each for answer in answers for each in answer):
                id_, message = each["MessageId"], _message(queue, each)
                more = more or (id_ not in seen and (message.sent_at_ms or 0) <= began_ms)
                seen.add(id_)
                yield id_, message
            if not (more and all(answers)):
                return
            width = min(2 * width, AT_ONCE)


def _message(queue: Queue, entry: Entry) -> Message:
    facts = entry["Attributes"]
    group, sent_at = facts.get("MessageGroupId"), int(facts["SentTimestamp"])
    return Message(
        f"{queue.name}:{entry['MessageId']}",
        entry["Body"].encode(errors="surrogatepass"),
        group.encode() if group else None,
        sent_at,
        int(facts.get("SequenceNumber") or sent_at),
    )
