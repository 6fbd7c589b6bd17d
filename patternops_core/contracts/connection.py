"""Connections: where rows come from, and where they are published."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from patternops_core.contracts.relation import Rows
from patternops_core.definition.pipeline import Acquire, Publish

if TYPE_CHECKING:
    import pyarrow as pa


class Part(Protocol):
    """A piece of a source with one set of columns, such as a file."""

    @property
    def name(self) -> str:
        """Its name within the connection."""

    @property
    def columns(self) -> Sequence[tuple[str, pa.DataType | str]]:
        """Each name as the source spells it, with an Arrow type or, for text, UNTYPED, QUOTED or `json`."""

    def read(self, wanted: Mapping[int, str | None], warn: Callable[[str], None]) -> Iterator[pa.RecordBatch]:
        """Yield the wanted columns, then `_source` and `_malformed`.

        `wanted` maps a column's index to its declared type, if it has one.
        """


class Source(Protocol):
    def parts(self, acquire: Acquire, *, exact: bool) -> Sequence[Part]:
        """What the stage's `object` stands for. Parts are cheap until their columns are asked for.

        With `exact`, a record whose values may lie in the wrong columns must be marked as malformed.
        """


@runtime_checkable
class FileSource(Source, Protocol):
    """A source whose parts are files, so that they can be taken once, by date, or when they are ready."""

    def exists(self, name: str) -> bool: ...

    def stamp(self, name: str) -> str:
        """Cheap, and differs whenever the content may."""

    def digest(self, name: str) -> str:
        """Differs only if the content does."""


class Destination(Protocol):
    def publish(self, publish: Publish, rows: Rows, types: Mapping[str, str]) -> int:
        """Deliver all rows or none, and return their number."""
