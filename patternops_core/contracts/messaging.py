"""Messaging: topics and queues, as a source and as a destination. "Topic" stands for both."""

from collections.abc import Callable, Collection, Container, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime
from typing import Protocol, runtime_checkable

from patternops_core.contracts.connection import Part, Reading
from patternops_core.contracts.relation import Rows

OPERATION = "_operation"
"""In a batch of changes, the first column: `c` for a new key, `u` for an update, `d` for a deletion."""


@dataclass(frozen=True, kw_only=True)
class Subscription:
    """What one attempt asks of a topic."""

    reading: Reading
    consumer: str
    """The dataset that is fed."""
    position: str | None
    """What the last commit's Received gave."""
    refreshes: str | None = None
    """In a full refresh, which has no `position`: that of the rows which are about to be dropped."""
    remembered: Container[str] = ()
    """The `ids` of earlier commits whose messages may come again."""
    columns: Sequence[str] = ()
    """The source's names for the columns that are declared, stored or named by the definition."""
    drops_others: bool = False
    keeps_bodies: bool = False
    """Whether the quarantine may hold the body of a message that cannot be read."""
    warn: Callable[[str], None] = lambda message: None


@dataclass(frozen=True, kw_only=True)
class Received:
    """The messages of one attempt. Until they are acknowledged, the broker can give them again."""

    parts: Sequence[Part]
    position: str | None
    """How far the topic has been read, in the provider's own terms. It is committed with the rows."""
    ids: Collection[str] = ()
    """Where a position cannot tell a redelivery: the id of every message that came, new or not."""
    skipped: int = 0
    """Messages that are no rows: redeliveries, and the tombstones among change events."""
    acknowledge: Callable[[], None]
    """Called after the commit, and never without one."""


@runtime_checkable
class MessageSource(Protocol):
    def take(self, subscription: Subscription) -> Received:
        """Receive the messages that are waiting, without waiting for more."""

    def waiting(self, topic: str, position: str | None) -> str | None:
        """Give None if nothing is past the position, else a text that changes when more arrives.

        It is asked every second or so, and takes no message.
        """


@dataclass(frozen=True, kw_only=True)
class ChangeOrigin:
    """The commit that a batch of changes leads up to."""

    dataset: str
    version: int
    committed_at: datetime


@dataclass(frozen=True, kw_only=True)
class MessageBatch:
    """Rows to send, a message each."""

    id: str
    """The same whenever the same rows are sent again."""
    rows: Rows
    types: Mapping[str, str]
    key: Sequence[str] = ()
    changes: ChangeOrigin | None = None
    receipt: str
    """The core's own note of what has been sent once this has."""


class Outbox(Protocol):
    @property
    def receipt(self) -> str | None:
        """The receipt of the publisher's last batch. None if there is none, or the broker keeps none."""

    def send(self, messages: MessageBatch) -> int:
        """Send the rows, and return how many messages the broker has accepted.

        An outbox that keeps receipts commits the messages and the receipt together, or neither.
        """


@runtime_checkable
class TopicDestination(Protocol):
    keeps_receipts: bool
    """If not, the receipt goes into Echo after the messages, so a crash can send them twice."""

    def outbox(
        self, topic: str, publisher: str, check_deadline: Callable[[], None]
    ) -> AbstractContextManager[Outbox]:
        """Open a topic for sending. With receipts, this resolves the publisher's batch in flight."""


class Marks(Protocol):
    """Notes that Echo keeps for a stage. Losing one may cost work or a second sending, and never a row."""

    def get(self, name: str) -> str | None: ...

    def set(self, name: str, value: str) -> None: ...
