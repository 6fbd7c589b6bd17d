"""The base of parts that add columns to another part, such as a folder's key or a parent's id."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import pyarrow as pa

from patternops_core.contracts.connection import Part


@dataclass(frozen=True)
class WithAddedColumns:
    part: Part

    @property
    def name(self) -> str:
        return self.part.name

    @property
    def omits_nulls(self) -> bool:
        return getattr(self.part, "omits_nulls", False)

    def _read_with(
        self,
        wanted: Mapping[int, str | None],
        warn: Callable[[str], None],
        added: Callable[[int], Mapping[int, pa.Array]],
        before: int = 0,
    ) -> Iterator[pa.RecordBatch]:
        """Read the part, whose own columns come after `before` added ones.

        `added` gives the wanted added columns, by their index, for that many further rows.
        """
        own = range(before, before + len(self.part.columns))
        inner = {index - before: type_ for index, type_ in wanted.items() if index in own}
        for batch in self.part.read(inner, warn):
            values = added(len(batch))
            for place, index in enumerate(wanted):
                if index not in own:
                    batch = batch.add_column(place, "added", values[index])
            yield batch
