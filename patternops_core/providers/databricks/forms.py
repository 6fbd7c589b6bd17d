"""The plain forms in which values leave the warehouse, which depend on no zone, calendar or encoding."""

import json
from collections.abc import Sequence

import pyarrow as pa

from patternops_core.contracts.errors import TerminalError
from patternops_core.toolkit.transpiler.dialects.spark import zones
from patternops_core.toolkit.transpiler.dialects.spark.syntax import on_a_day
from patternops_core.toolkit.transpiler.selects import listing
from patternops_core.toolkit.transpiler.terms import Table, element_of

_AS_NUMBERS = {
    "date": ("unix_date({})", "date_from_unix_date({})"),
    "timestamp": ("unix_micros({})", "timestamp_micros({})"),
}
_FOR_THE_WORKER = {
    **{type_: packed for type_, (packed, _) in _AS_NUMBERS.items()},
    "datetime": zones.micros_of("{}"),
    "time": zones.micros_of(f"cast({on_a_day('{}')} as timestamp_ntz)"),
    "binary": "hex({})",
}


def packed(rows: Table) -> str:
    """For staged files. Parquet's own dates and instants may be written by an older calendar."""
    values = [
        _AS_NUMBERS.get(type_, ["{}"])[0].format(f"c{at}") for at, (_, type_) in enumerate(rows.columns)
    ]
    return f"(select {listing(values)} from {rows.sql} t)"


def unpacked(source: str, columns: Sequence[tuple[str, str]]) -> Table:
    values = [_AS_NUMBERS.get(type_, ["{}"])[-1].format(f"c{at}") for at, (_, type_) in enumerate(columns)]
    return Table(f"(select {listing(values)} from {source})", tuple(columns))


def for_a_dataset(value: str, type_: str) -> str:
    """`footers` makes an instant of it again."""
    return zones.to_local(value, "'UTC'") if type_ == "timestamp" else value


def for_the_worker(rows: Table) -> str:
    values = [
        ("to_json({})" if element_of(type_) else _FOR_THE_WORKER.get(type_, "{}")).format(f"c{at}")
        for at, (_, type_) in enumerate(rows.columns)
    ]
    return f"(select {listing(values)} from {rows.sql} t)"


def received(table: pa.Table, schema: pa.Schema) -> list[pa.RecordBatch]:
    return [
        pa.record_batch([*map(_converted, batch.columns, schema)], schema=schema)
        for batch in table.to_batches()
    ]


def _converted(values: pa.Array, field: pa.Field) -> pa.Array:
    type_ = field.type
    try:
        if pa.types.is_list(type_) or pa.types.is_binary(type_):
            read = json.loads if pa.types.is_list(type_) else bytes.fromhex
            return pa.array([None if each is None else read(each) for each in values.to_pylist()], type_)
        if pa.types.is_temporal(type_):
            values = values.cast(pa.int32() if pa.types.is_date(type_) else pa.int64())
        return values.cast(type_)
    except ValueError:
        raise TerminalError(
            f"a value of `{field.name}` does not fit its type (values are never shown)"
        ) from None
