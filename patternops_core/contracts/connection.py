"""Connections: where rows come from, and where they are published."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, TYPE_CHECKING, Literal, Protocol, Self, TypeGuard, runtime_checkable

from patternops_core.contracts.data import Data
from patternops_core.contracts.relation import Rows
from patternops_core.definition.pipeline import Acquire, Publish
from patternops_core.definition.requests import Body, Query
from patternops_core.definition.types import Value

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True, kw_only=True)
class Reading:
    """What one attempt asks of a source."""

    acquire: Acquire
    scratch: Path
    """Where `unnamed_file` puts its files."""
    exact: bool = False
    """A record whose values may lie in the wrong columns must be marked as malformed."""
    declared: Sequence[str] = ()
    """The source's names for the declared columns, in their order."""
    known_names: Container[str] = ()
    """The source's names for the columns of earlier batches."""
    drops_others: bool = False
    """Whether only the declared columns will be asked for."""
    query: Query = field(default_factory=dict)
    """For an endpoint: the stage's `query` with its parameters filled in, and the cursor."""
    body: Body | None = None
    """The same for its `body`."""
    is_record: Callable[[Sequence[str]], bool] | None = None
    """Tells whether these names cover the declared columns, if there are any."""
    check_deadline: Callable[[], None] = lambda: None
    """Raises once the attempt is out of time. A source calls it while it waits."""
    on_close: Callable[[Callable[[], None]], object] = lambda close: None
    """Takes a function to call when the attempt ends."""
    executors_reach: Callable[[Mapping[str, str] | None], bool] | None = None
    """`ReadsSources.reaches`, if the engine has it. Files that they reach may be `DivisiblePart`s."""

    def unnamed_file(self) -> IO[bytes]:
        """Open a file for unmasked rows. It lasts the attempt, and a kill leaves nothing of it."""
        self.scratch.mkdir(parents=True, exist_ok=True)
        file = tempfile.TemporaryFile(dir=self.scratch)  # noqa: SIM115
        self.on_close(file.close)
        return file


@dataclass(frozen=True)
class Bound:
    """A condition on one column. Its values are of the column's own type."""

    column: str
    operator: Literal["<", "<=", ">", ">=", "in"]
    values: tuple[Value, ...]
    """One, except for `in`."""
    or_null: bool = False


class Part(Protocol):
    """A piece of a source with one set of columns, such as a file."""

    @property
    def name(self) -> str:
        """Its name within the connection."""

    @property
    def columns(self) -> Sequence[tuple[str, pa.DataType | str]]:
        """Each column's name in the source, with an Arrow type or, for text, UNTYPED, QUOTED or `json`."""

    def read(self, wanted: Mapping[int, str | None], warn: Callable[[str], None]) -> Iterator[pa.RecordBatch]:
        """Yield the wanted columns, then `_source` and `_malformed`. It may be called more than once.

        `wanted` maps a column's index to its declared type, if it has one. A batch may end in one more
        column, `_not_data`, which is true for rows that are to be counted as skipped, such as totals.
        """


@runtime_checkable
class SparsePart(Protocol):
    """A part whose records may leave a key out in place of NULL, so a small increment may lack a column."""

    omits_nulls: bool


class TablePart(Part, Protocol):
    """A part whose source can filter it. It and all that are narrowed from it read one snapshot."""

    def narrowed(self, bounds: Sequence[Bound]) -> Self:
        """Give the same part with only the rows that also meet these bounds.

        Bounds come only for columns with an Arrow integer, decimal, date or timestamp type, and `in` also
        for text and booleans. `in` may let more rows through; the others must be exact.
        """

    def every_nth(self, column: str, step: int) -> list[Value]:
        """List the values in rows `step`, `2 * step` and so on, in the column's order, without NULLs."""


def is_table(part: Part) -> TypeGuard[TablePart]:
    # Not `isinstance`, which would ask a file for its columns, and so read it.
    return hasattr(part, "narrowed")


class DivisiblePart(Part, Protocol):
    """A file that an engine's executors can read in pieces. Tasks and pieces are pickled, and hold no row."""

    @property
    def size(self) -> int: ...

    def digest_task(self) -> Callable[[], str] | None:
        """Give a task for its `FileSource.digest`. None if that needs no reading."""

    def surveys(self) -> Sequence[Callable[[], object]] | None:
        """List the tasks that must look through it before its columns are asked for. None if it has a form
        that only the worker reads."""

    def take_surveys(self, results: Sequence[object]) -> None:
        """Take what each of those tasks returned, or None for one that failed."""

    def pieces(self, *, whole: bool) -> Sequence[Part]:
        """List parts whose rows, in order, are its own. One of several fails unless it can prove that."""

    def joined_warnings(self, warnings: Sequence[str]) -> list[str]:
        """Turn the warnings of several pieces into those of the whole."""

    def refuse_changed(self) -> None:
        """Raise a TransientError if it is no longer as it was listed."""


class Source(Protocol):
    def parts(self, reading: Reading) -> Sequence[Part]:
        """List the parts that the stage's `object` names."""


@runtime_checkable
class KeyedSource(Source, Protocol):
    def primary_key(self, name: str) -> tuple[list[str], list[str]]:
        """Give the names of a table's columns, and of those that make its primary key."""


class DatabaseId(Data):
    """What a database says of itself, by whichever name it was reached."""

    name: str
    number: int
    cluster: str | None
    """Replicas share it, and so do copies that were restored from its files. None if it is not shown."""
    process: str | None
    """It tells such a copy from the original. None for a replica."""

    def is_same(self, other: DatabaseId) -> bool:
        pairs = ((self.cluster, other.cluster), (self.process, other.process))
        agree = all(own == theirs for own, theirs in pairs if own and theirs)
        return agree and (self.name, self.number) == (other.name, other.number)


@runtime_checkable
class IdentifiedSource(Protocol):
    def database_id(self, check_deadline: Callable[[], None]) -> DatabaseId | None:
        """None if the database cannot tell."""


@runtime_checkable
class FileSource(Source, Protocol):
    """A source whose parts are files, so that they can be taken once, by date, or when they are ready."""

    def exists(self, name: str) -> bool: ...

    def size(self, name: str) -> int: ...

    def stamp(self, name: str) -> str:
        """Give a cheap text that changes whenever the file's content may have.

        What precedes its last colon, if it has one, stays the same when the file is moved.
        """

    def digest(self, name: str) -> str:
        """Give a text that changes only if the file's content does."""


class Destination(Protocol):
    """Holds a whole dataset as one object."""

    def publish(self, publish: Publish, rows: Rows, types: Mapping[str, str]) -> int:
        """Deliver all rows or none, and return their number."""


@dataclass(frozen=True, kw_only=True)
class Split:
    """A dataset as the files that `split_by` names."""

    files: Mapping[str, Rows]
    stage: str
    """Who publishes them, as `pipeline.stage`."""
    template: str
    """Its `object` as written, before parameters and the window are filled in."""
    full_refresh: bool
    """Whether the files that the stage published by another template may be removed."""
    former_stages: Sequence[str] = ()
    """What the stage may have been called, by `was`."""


@runtime_checkable
class SplitDestination(Destination, Protocol):
    """Also holds a dataset as several files, for `split_by`."""

    def publish_split(self, publish: Publish, split: Split, types: Mapping[str, str]) -> int:
        """Deliver the files, remove the others that this `object` has had, and count the rows."""

    def has_split(self, publish: Publish, stages: Sequence[str]) -> bool:
        """Say whether files that a stage of these names has split lie where its one file is to go."""
