"""Publishing to a table, which keeps a receipt of each delivery beside its rows."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Literal, Protocol, runtime_checkable

from patternops_core.contracts.connection import Bound
from patternops_core.contracts.data import Data
from patternops_core.contracts.relation import Rows


@dataclass(frozen=True, kw_only=True)
class Receipt:
    number: int
    """Counts one publisher's deliveries to one table, from 1."""
    keys: tuple[str, ...]
    """What it is found by. Each is at most 64 characters."""
    note: str
    """The core's own, kept as it is. At most 1,000 characters."""


@dataclass(frozen=True, kw_only=True)
class Delivery:
    """Rows that go and rows that come. Columns match a table's ignoring case, and missing ones are added."""

    table: str
    publisher: str
    """The id of the dataset that is sent."""
    receipt: Receipt
    mode: Literal["replace", "append", "merge", "window"]
    types: Mapping[str, str]
    """Each column's neutral type."""
    rows: Rows
    untyped: frozenset[str] = frozenset()
    """Columns that have shown no value, and so no type, yet. They are all NULL, and are not created."""
    renamed: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Columns' earlier names. A table that has one of those, and not the new name, has it renamed."""
    widened: frozenset[str] = frozenset()
    """Columns that had a narrower type. A table's column is widened too, if it must be and loses nothing."""
    key: Sequence[str] = ()
    """For `merge`. NULL equals NULL. Of `rows` and `deletions` together, at most one has any one key."""
    order_by: str | None = None
    """For `merge`: a stored row with a higher value is neither changed nor deleted. NULL is lowest."""
    deletions: Rows | None = None
    """For `merge`: the `key`, and `order_by`, of each row to delete."""
    window: Sequence[Bound] = ()
    """For `window`: the stored rows that meet all of these go."""
    reindex: bool = False
    """Whether an index that the destination made for the table may be that of another key."""
    check_deadline: Callable[[], None] = lambda: None
    """Raises once the attempt is out of time. A destination calls it while it waits."""


@dataclass(frozen=True, kw_only=True)
class TableState:
    """A table as it is now. One that is missing has no rows."""

    rows: int = 0
    """Exact if they were to be counted, and else 0 or 1."""
    identity: str | None = None
    """Differs if the table was dropped and made again, where the database can tell."""
    receipts: Mapping[str, Receipt] = field(default_factory=dict)
    """The latest of each publisher, also of a table that has been dropped."""


@runtime_checkable
class TableDestination(Protocol):
    def receipt(
        self, table: str, publisher: str, key: str | None = None, check_deadline: Callable[[], None] = ...
    ) -> Receipt | None:
        """Find the latest receipt, or the latest with this key. Give None if the table is missing.

        It waits for a delivery that is in flight, so that its answer resolves an unknown outcome.
        """

    def state(
        self, table: str, check_deadline: Callable[[], None] = ..., *, count: bool = False
    ) -> TableState: ...

    def keys(
        self, table: str, columns: Sequence[str], check_deadline: Callable[[], None] = ...
    ) -> AbstractContextManager[Rows]:
        """Read these columns of all its rows, typed or as text. Those that it lacks are NULL."""

    def deliver(self, delivery: Delivery) -> int:
        """Commit the rows and the receipt together, or neither. A missing table is created.

        If the table is empty, other publishers' receipts are forgotten, so that each sends its rows again.

        Returns how many of `rows` and `deletions` took effect: all but those that a stored row outranks.
        Raises CommitConflictError unless the receipt's number follows the latest, and UnknownOutcomeError
        if it cannot tell whether the commit landed.
        """


class Alterations(Data):
    """What a delivery does to a table's definition."""

    creates: bool = False
    added: dict[str, str] = {}
    """Each new column's neutral type."""
    renamed: dict[str, str] = {}
    """Each column's new name."""
    widened: dict[str, str] = {}
    """Each column's new neutral type."""
    dropped_indexes: tuple[str, ...] = ()
    """Those that were made for an earlier key."""


@runtime_checkable
class PreviewsDeliveries(Protocol):
    """A TableDestination that `plan` can ask. Neither call writes, locks or creates anything."""

    def peek(self, table: str, *, count: bool = False) -> TableState:
        """As `state`, without waiting for a delivery that is in flight."""

    def preview(self, delivery: Delivery) -> Alterations:
        """Say how `deliver` would alter the table, or raise what it would whatever the rows are."""
