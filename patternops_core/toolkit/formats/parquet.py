"""Parquet files, read a batch at a time with their own types."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from decimal import Context
from functools import cached_property

import pyarrow as pa
import pyarrow.parquet as pq

from patternops_core.contracts.errors import TerminalError, classify_os_error
from patternops_core.contracts.relation import MALFORMED, SOURCE, UNTYPED
from patternops_core.definition.types import MAX_PRECISION
from patternops_core.sql.local_formats import is_number, unmistakable_text
from patternops_core.toolkit.formats.constants import FALSE, text
from patternops_core.toolkit.formats.text import BLOCK_BYTES, Opener

_MOST_ROWS = 65_536
_PROBED_ROWS = 16
_EXACT = Context(prec=100)


class ParquetFile:
    def __init__(self, open_: Opener, name: str, decimal_mark: str | None) -> None:
        self._decimal_mark = decimal_mark
        self._open = open_
        self.name = name
        self.row_groups: Sequence[int] | None = None
        """Those that are read. None means all."""

    @cached_property
    def columns(self) -> Sequence[tuple[str, pa.DataType | str]]:
        with self._opened() as file:
            return [
                (field.name, UNTYPED if _is_too_wide(field.type) else field.type)
                for field in file.schema_arrow
            ]

    def read(self, wanted: Mapping[int, str | None], warn: Callable[[str], None]) -> Iterator[pa.RecordBatch]:
        with self._opened() as file:
            for batch in file.iter_batches(_batch_rows(file), self.row_groups):
                columns = {
                    str(index): self._readable(batch.column(index), type_) for index, type_ in wanted.items()
                }
                marks = {
                    SOURCE: pa.repeat(text(self.name), len(batch)),
                    MALFORMED: pa.repeat(FALSE, len(batch)),
                }
                yield pa.record_batch(columns | marks)

    def count_row_groups(self) -> int:
        with self._opened() as file:
            return int(file.num_row_groups)

    def _readable(self, values: pa.Array, declared: str | None) -> pa.Array:
        """Decimals of more digits than engines have go on as text, so each value that fits is kept."""
        if not _is_too_wide(values.type):
            return values
        texts = [None if each is None else f"{each.normalize(_EXACT):f}" for each in values.to_pylist()]
        if is_number(declared) or (not declared and self._decimal_mark == ","):
            texts = [each and unmistakable_text(each, self._decimal_mark) for each in texts]
        return pa.array(texts, pa.string())

    @contextmanager
    def _opened(self) -> Iterator[pq.ParquetFile]:
        try:
            # Old writers' 96-bit timestamps overflow as nanoseconds, as in the year 9999.
            with (
                self._open() as stream,
                pq.ParquetFile(
                    stream, coerce_int96_timestamp_unit="us", pre_buffer=False, buffer_size=1 << 20
                ) as file,
            ):
                yield file
        except (OSError, pa.ArrowException) as error:
            if isinstance(error, OSError) and error.errno:
                raise classify_os_error(error, f"read `{self.name}`") from None
            raise TerminalError(
                f"`{self.name}` is damaged, or is not Parquet; replace it, or set `read.format`"
            ) from None


def _batch_rows(file: pq.ParquetFile) -> int:
    """The rows that fill a few blocks. The footer's sizes hide repeated values, so some rows are read."""
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    widths: list[int] = [each.total_byte_size // each.num_rows for each in groups if each.num_rows]
    if widths:
        first = next(file.iter_batches(_PROBED_ROWS))
        widths.append(first.nbytes // len(first))
    return max(1, min(_MOST_ROWS, 4 * BLOCK_BYTES // max([1, *widths])))


def _is_too_wide(type_: pa.DataType) -> bool:
    return bool(pa.types.is_decimal(type_) and type_.precision > MAX_PRECISION)
