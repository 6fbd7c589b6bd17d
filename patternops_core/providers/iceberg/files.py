"""A table's data files: those that it has, and those that one commit adds and removes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

import pyarrow as pa
from pyiceberg.expressions import AlwaysTrue, BooleanExpression
from pyiceberg.io import FileIO
from pyiceberg.io.pyarrow import ArrowScan
from pyiceberg.manifest import DataFile
from pyiceberg.schema import Schema
from pyiceberg.table import DataScan, FileScanTask
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.types import NestedField

from patternops_core.providers.iceberg.columns import Columns
from patternops_core.providers.iceberg.internals import write_data_files

CHUNK_BYTES = 64 * 2**20
"""How much is held in memory to make one file."""


def in_chunks(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    held: list[pa.RecordBatch] = []
    size = 0
    for batch in filter(len, batches):
        held.append(batch)
        size += batch.nbytes
        if size >= CHUNK_BYTES:
            yield pa.Table.from_batches(held)
            held, size = [], 0
    if held:
        yield pa.Table.from_batches(held)


class Files:
    def __init__(
        self,
        metadata: TableMetadata,
        io: FileIO,
        columns: Columns,
        before: TableMetadata,
        replaced: Mapping[str, NestedField],
    ) -> None:
        """`before` is the table as it was loaded, and `replaced` has the fields that it has since lost."""
        self._metadata, self._io, self._columns = metadata, io, columns
        self._before, self._replaced = before, replaced
        self.added: list[DataFile] = []
        self.removed: list[DataFile] = []

    def stored(self, may_hold: BooleanExpression | None = None) -> list[FileScanTask]:
        return list(DataScan(self._metadata, self._io, may_hold or AlwaysTrue()).plan_files())

    def read(self, file: FileScanTask, names: Sequence[str] = ()) -> pa.Table:
        """These columns or all, less the rows that other writers have marked as deleted."""
        schema = self._metadata.schema()
        fields = (schema.select(*names) if names else schema).fields
        stored = Schema(*(self._replaced.get(each.name, each) for each in fields))
        return self._columns.converted(
            ArrowScan(self._before, self._io, stored, AlwaysTrue()).to_table([file])
        )

    def write(self, rows: pa.Table) -> None:
        if len(rows):
            self.added.extend(write_data_files(self._metadata, self._columns.completed(rows), self._io))

    def rewrite(self, file: FileScanTask, staying: pa.Table) -> None:
        self.removed.append(file.file)
        self.write(staying)

    def outdated(self) -> list[FileScanTask]:
        """List the files that would stay, although they lack a field that replaces one of theirs."""
        going = {each.file_path for each in self.removed}
        return [each for each in self.stored() if each.file.file_path not in going] if self._replaced else []

    def discard(self) -> None:
        """Only once it is certain that no commit names them."""
        for file in self.added:
            with suppress(OSError):
                self._io.delete(file.file_path)
