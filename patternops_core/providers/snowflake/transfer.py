"""Rows into Snowflake by PUT and COPY INTO, and out of it as Arrow. No file touches the worker's disk."""

import io
import json
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.relation import Rows
from patternops_core.providers.snowflake.session import Session, temporary_name
from patternops_core.toolkit.database.values import arrow_type, outside_calendar
from patternops_core.toolkit.engine.arrow import as_loaded, streamed_type
from patternops_core.toolkit.transpiler.dialects.snowflake.syntax import native
from patternops_core.toolkit.transpiler.terms import Table, element_of, neutral

_FILE_BYTES = 64 << 20
_COPY = """
    copy into {table} from (select {values} from @{stage}/{table}/)
    file_format = (type = parquet use_logical_type = true binary_as_text = false null_if = ())
    on_error = abort_statement purge = true
"""

Columns = Sequence[tuple[str, str]]


class Loader:
    """Loads temporary tables, through a temporary stage."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._stage = ""

    def load(self, columns: Columns, batches: Iterable[pa.RecordBatch]) -> tuple[Table, int]:
        """Load batches into a new temporary table, and return it with its number of rows."""
        session, sent = self._session, 0
        definitions = (f"c{index} {native(type_)}" for index, (_, type_) in enumerate(columns))
        table = session.temporary_table(f"({', '.join(definitions)})")
        for number, (file, rows) in enumerate(_files(columns, batches)):
            if not self._stage:
                self._stage = temporary_name()
                session.define(f"create temporary stage {self._stage}")
            session.run(
                f"put 'file://{number}.parquet' @{self._stage}/{table}/ auto_compress = false", file=file
            )
            sent += rows
        if sent:
            values = ", ".join(f"cast($1:c{at} as {native(type_)})" for at, (_, type_) in enumerate(columns))
            results = session.rows(_COPY.format(table=table, values=values, stage=self._stage))
            if (loaded := sum(each[3] for each in results if len(each) > 3)) != sent:
                raise TerminalError(f"Snowflake loaded {loaded:,} of the {sent:,} rows that were sent to it")
        return Table(table, tuple(columns)), sent


def _files(columns: Columns, batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[io.BytesIO, int]]:
    pending: list[pa.RecordBatch] = []
    size = 0
    for batch in filter(len, batches):
        arrays = [_storable(values, *column) for values, column in zip(batch.columns, columns, strict=True)]
        pending.append(pa.record_batch(arrays, [f"c{index}" for index in range(len(columns))]))
        if (size := size + pending[-1].nbytes) >= _FILE_BYTES:
            yield _parquet(pending)
            pending, size = [], 0
    if pending:
        yield _parquet(pending)


def _parquet(batches: list[pa.RecordBatch]) -> tuple[io.BytesIO, int]:
    file = io.BytesIO()
    pq.write_table(pa.Table.from_batches(batches), file, compression="snappy")
    file.seek(0)
    return file, sum(map(len, batches))


def _storable(values: pa.Array, name: str, type_: str) -> pa.Array:
    values = as_loaded(values, type_)
    if outside_calendar(values).true_count:
        raise TerminalError(f"`{name}` has a year outside 1 to 9999, which Snowflake cannot be given")
    return values


def as_neutral(values: pa.Array | pa.ChunkedArray, type_: str) -> pa.Array:
    """Cast a piece of a result, which has the narrowest types that hold it. It may raise ArrowInvalid."""
    values = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
    wanted = arrow_type(type_)
    if pa.types.is_integer(values.type) and pa.types.is_decimal(wanted):
        values = values.cast(pa.decimal128(38, 0))
    return values.cast(wanted, safe=not pa.types.is_temporal(wanted))


def streamed(session: Session, table: Table) -> Rows:
    schema = pa.schema([(name, streamed_type(type_)) for name, type_ in table.columns])

    def column(values: pa.ChunkedArray, name: str, type_: str) -> pa.Array:
        if element_of(type_):
            return pa.array([each and json.loads(each) for each in values.to_pylist()], streamed_type(type_))
        try:
            return as_neutral(values, neutral(type_))
        except pa.ArrowInvalid:
            raise TerminalError(f"`{name}` has a value beyond the range of {neutral(type_)}") from None

    def batches() -> Iterator[pa.RecordBatch]:
        for piece in session.tables(table.sql):
            pairs = zip(piece.columns, table.columns, strict=True)
            yield pa.record_batch([column(values, *own) for values, own in pairs], schema=schema)

    return Rows(schema, batches)


def trial_load(session: Session) -> Table:
    """Load one `a`, to show that the role has a warehouse, a schema and a way to the stage's storage."""
    table, _ = Loader(session).load([("letter", "text")], [pa.record_batch({"letter": ["a"]})])
    return table
