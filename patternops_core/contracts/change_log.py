"""A database's change log as a source: change data capture (CDC).

A pipeline's tables share one *slot*, the source's own record of how much of its log it must keep.

A row's `_source` says which change it is, in a form that sorts as the changes happened:

    orders:2027-01-31.09.30.00.000250                    a row of a snapshot, which was taken at that time
    orders:2027-01-31.09.30.00.000250-000000000007       an insert or an update, with its commit's time
    orders:2027-01-31.09.30.00.000250-000000000007-d     a deletion, which has only the key
    orders:2027-01-31.09.30.00.000250-000000000007-b0    an update that lacks values; see `Changes.omitted`
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Generic, Protocol, TypeVar

from patternops_core.contracts.connection import KeyedSource, Part, Reading
from patternops_core.contracts.errors import TerminalError

SLOT_PREFIX = "patternops_"
SOURCE_TIME = "%Y-%m-%d.%H.%M.%S.%f"
DELETION = "-d"

_Column = TypeVar("_Column")
Advance = Callable[[Callable[[], Collection[str]]], None]


class LostPositionError(TerminalError):
    """The log no longer has all changes since a position. The message says why, and not the fix."""


@dataclass(frozen=True, kw_only=True)
class LogRequest:
    """What one attempt asks of a table's log."""

    reading: Reading
    slot: str
    position: str | None
    """What the last commit's `Changes` gave. Without one, the table is read whole."""
    key: Callable[[Sequence[str]], Sequence[str]]
    """Picks the key's columns from the names of all."""
    every_version: bool
    """Whether a change matters even if a later one of the same key follows it."""
    needs_snapshot: bool
    """Whether the stage now wants rows or columns that it has passed over."""
    is_stored: Callable[[str], bool]
    """Whether the dataset has a column for this name, perhaps from a column that the table has lost."""
    may_skip: bool
    """Whether a new snapshot may stand in for changes that the log has lost."""


@dataclass(frozen=True)
class Omitted(Generic[_Column]):
    """The columns whose values the source can no longer tell for a change. They are NULL in its row."""

    unchanged: frozenset[_Column]
    """Those that have not changed since the position, so that the stored row has their values."""
    lost: frozenset[_Column]


@dataclass(frozen=True, kw_only=True)
class Changes:
    part: Part
    """The changes, then the snapshot if there is one. No two commits have the same time."""
    table: Part
    """The table as the changes leave it. It is read only if different keys could be stored as one."""
    position: Callable[[], str]
    """Gives how far that is, in the provider's own terms, once the part has been read."""
    advance: Advance
    """Lets the source forget what lies before all of the slot's committed positions, which it is given."""
    renamed: Mapping[str, str] = field(default_factory=dict)
    """The columns that have been renamed since the position: each one's new name, by its old."""
    snapshot_at: datetime | None = None
    truncated_at: Sequence[datetime] = ()
    """For `every_version`. A truncating commit's changes are those that followed the truncation."""
    omitted: Mapping[str, Omitted[int]] = field(default_factory=dict)
    """For `every_version`: what a change lacks, by the ending of `_source`. Reading the part fills it."""


@dataclass(frozen=True)
class SlotState:
    retained_bytes: int | None
    """How much log the source keeps for it. None if it does not exist."""
    problems: Sequence[str] = ()
    """What would stop a run, each with its fix."""


class LogSource(KeyedSource, Protocol):
    def changes(self, request: LogRequest) -> Changes:
        """Give a table's changes since a position. The slot is made if it is not there."""

    def unread(self, slot: str, positions: Sequence[tuple[str, str]]) -> str | None:
        """Give None if none of these tables needs a run, else a text that changes when more arrives."""

    def inspect(self, slot: str, tables: Sequence[tuple[str, str | None]]) -> SlotState:
        """Look at a slot, and at whether these tables can go on from their positions. Nothing is changed."""

    def slots(self) -> list[str]:
        """List the slots that any project has made here."""

    def drop_slot(self, slot: str) -> None: ...

    def leave_out(self, slot: str, table: str) -> None:
        """Stop keeping a table's changes, if this role may."""
