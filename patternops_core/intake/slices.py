"""Cuts a long incremental load into slices, each of which can be staged and kept by itself."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.connection import Bound, FileSource, Part, Source, TablePart, is_table
from patternops_core.definition.pipeline import Incremental
from patternops_core.definition.scalars import parse_duration
from patternops_core.definition.types import Value, parse_value
from patternops_core.intake.pushdown import comparable_columns
from patternops_core.sql.build import value_text

SLICE_BYTES = 256 << 20
SLICE_FILES = 1000
SLICE_ROWS = 1_000_000
# Without an index on the cursor, each slice costs the database a scan.
_MOST_TABLE_SLICES = 32


@dataclass(frozen=True)
class Slice:
    name: str
    """The same whenever it stands for the same rows."""
    parts: Sequence[Part]


def slices_of(
    attempt: Attempt, incremental: Incremental, source: Source, parts: Sequence[Part], kept: Sequence[str]
) -> list[Slice]:
    """Together they are the parts. `kept` names the slices that an earlier attempt staged."""
    if isinstance(source, FileSource):
        return list(_of_files(source, parts))
    if len(parts) == 1 and is_table(table := parts[0]):
        return list(_of_table(attempt, incremental, table, kept))
    return [Slice("", parts)]


def _of_files(source: FileSource, parts: Sequence[Part]) -> Iterator[Slice]:
    start, size = 0, 0
    for end, part in enumerate(parts, start=1):
        size += source.size(part.name)
        if size >= SLICE_BYTES or end - start >= SLICE_FILES or end == len(parts):
            stamps = [(each.name, source.stamp(each.name)) for each in parts[start:end]]
            yield Slice(hashlib.sha256(ascii(stamps).encode()).hexdigest(), parts[start:end])
            start, size = end, 0


def _of_table(
    attempt: Attempt, incremental: Incremental, table: TablePart, kept: Sequence[str]
) -> Iterator[Slice]:
    """Ranges of the cursor, each named `from/below`. The last is open, and takes the NULLs."""
    cursor = comparable_columns(attempt, table).get(incremental.cursor or "")
    if cursor is None or cursor.native in ("text", "boolean"):
        yield Slice("", [table])
        return
    ends = dict(name.split("/") for name in kept)
    lower: Value | None = None

    def text(value: Value | None) -> str:
        return "" if value is None else value_text(value)

    def onward(*, or_null: bool = False) -> TablePart:
        return (
            table if lower is None else table.narrowed([Bound(cursor.source_name, ">=", (lower,), or_null)])
        )

    def below(upper: Value) -> Slice:
        return Slice(
            f"{text(lower)}/{text(upper)}", [onward().narrowed([Bound(cursor.source_name, "<", (upper,))])]
        )

    while end := ends.get(text(lower)):
        yield below(upper := parse_value(end, cursor.native))
        lower = upper
    for upper in _edges(onward().every_nth(cursor.source_name, SLICE_ROWS), incremental.lookback):
        if text(upper) != text(lower):
            yield below(upper)
            lower = upper
    yield Slice("", [onward(or_null=True)])


def _edges(values: list[Value], lookback: str | None) -> list[Value]:
    """Late rows may still arrive within the lookback, so that stretch is never kept."""
    if lookback and values and isinstance(last := values[-1], date):
        values = [
            each for each in values if isinstance(each, date) and last - each >= parse_duration(lookback)
        ]
    step = len(values) // _MOST_TABLE_SLICES + 1
    return values[step - 1 :: step]
