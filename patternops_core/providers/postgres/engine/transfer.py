"""Rows between Arrow and the server, a batch at a time."""

import json
import secrets
from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat

import pyarrow as pa
import pyarrow.compute as pc

from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.relation import Rows
from patternops_core.providers.postgres.connection import as_csv
from patternops_core.providers.postgres.engine.session import Session
from patternops_core.toolkit.database.database import next_batch_rows
from patternops_core.toolkit.database.postgresql import parsed_rows
from patternops_core.toolkit.database.values import outside_calendar
from patternops_core.toolkit.engine.arrow import as_loaded, streamed_type
from patternops_core.toolkit.transpiler.terms import Table, element_of, neutral

_ROWS_AT_ONCE = 20_000


def copy_in(session: Session, table: Table, rows: Rows) -> None:
    """Load rows by one COPY a batch, so that whatever makes them may use the session in between."""
    for batch in rows.open():
        for start in range(0, len(batch), _ROWS_AT_ONCE):
            columns = zip(batch.slice(start, _ROWS_AT_ONCE).columns, table.columns, strict=True)
            arrays = [_storable(values, *column) for values, column in columns]
            session.copy(table.sql, as_csv(pa.record_batch(arrays, [name for name, _ in table.columns])))


def copy_texts(session: Session, table: str, rows: Iterable[Sequence[str | None]]) -> None:
    columns = [pa.array(each, pa.string()) for each in zip(*rows, strict=True)]
    session.copy(table, as_csv(pa.record_batch(columns, list(map(str, range(len(columns)))))))


def _storable(values: pa.Array, name: str, type_: str) -> pa.Array:
    """Convert values for COPY. What the server would refuse is refused here, since it would log the line."""
    if element_of(type_):
        values = pa.array(map(array_text, values.to_pylist()), pa.string())
    values = as_loaded(values, type_)
    if values.type == pa.string() and pc.any(pc.match_substring(values, "\0")).as_py():
        raise TerminalError(
            f"`{name}` has a NUL character, which PostgreSQL cannot hold; remove it at the source"
        )
    if outside_calendar(values).true_count:
        raise TerminalError(f"`{name}` has a year outside 1 to 9999, which this engine cannot take")
    return values


def array_text(items: Sequence[str | None] | None) -> str | None:
    if items is None:
        return None
    texts = (
        "NULL" if each is None else '"' + each.replace("\\", "\\\\").replace('"', '\\"') + '"'
        for each in items
    )
    return "{" + ",".join(texts) + "}"


def streamed(session: Session, table: Table) -> Rows:
    schema = pa.schema([(name, streamed_type(type_)) for name, type_ in table.columns])
    types = [type_ for _, type_ in table.columns]
    cells = ", ".join(_cell(f"c{index}", type_) for index, type_ in enumerate(types))

    def batches() -> Iterator[pa.RecordBatch]:
        cursor, count = f"rows_{secrets.token_hex(6)}", 256
        # A held cursor outlives its transaction, so that other queries can run between two batches.
        with session.transaction():
            session.run("set local TimeZone = 'UTC'")
            session.run(
                f"declare {cursor} no scroll cursor with hold for "
                f"select cast(row(null, {cells}, null) as text) from {table.sql} t"
            )
        while (result := session.run(f"fetch {count} from {cursor}").pgresult) and result.ntuples:
            text = b"\n".join(filter(None, map(result.get_value, range(result.ntuples), repeat(0))))
            yield _batch(text, types, schema)
            count = next_batch_rows(count, len(text), 100_000)
        session.run(f"close {cursor}")

    return Rows(schema, batches)


def _cell(column: str, type_: str) -> str:
    return (
        f"encode({column}, 'hex')"
        if type_ == "binary"
        else f"to_json({column})"
        if element_of(type_)
        else column
    )


def _batch(text: bytes, types: Sequence[str], schema: pa.Schema) -> pa.RecordBatch:
    arrays = []
    for (values, lost), type_, field in zip(
        parsed_rows(text, list(map(neutral, types))), types, schema, strict=True
    ):
        if pc.any(lost).as_py():
            raise TerminalError(f"`{field.name}` has a value beyond the range of {neutral(type_)}")
        arrays.append(
            pa.array([each and json.loads(each) for each in values.to_pylist()], field.type)
            if element_of(type_)
            else values
        )
    return pa.record_batch(arrays, schema=schema)
