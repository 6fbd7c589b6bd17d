"""Turns a database's values into Arrow's. One that Arrow's type cannot hold exactly becomes NULL."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc

from patternops_core.definition.types import DATE, TIME, family, precision_and_scale
from patternops_core.toolkit.database.model import REAL

_ARROW = {
    "integer": pa.int64(),
    "float": pa.float64(),
    REAL: pa.float32(),
    "boolean": pa.bool_(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us", "UTC"),
    "datetime": pa.timestamp("us"),
    "time": pa.time64("us"),
    "binary": pa.binary(),
}
_USUAL = {
    "decimal": r"-?[0-9.]+",
    "date": DATE,
    "datetime": f"{DATE} {TIME}",
    "timestamp": rf"{DATE} {TIME}\+00",
    "time": TIME,
}
_TIME = re.compile(TIME)
_CAST_ERRORS = (pa.ArrowException, OverflowError, TypeError, ValueError)


def arrow_type(kind: str) -> pa.DataType:
    if family(kind) == "decimal":
        return pa.decimal128(*precision_and_scale(kind))
    return _ARROW.get(kind, pa.string())


def from_texts(texts: pa.Array, kind: str) -> pa.Array:
    """Parse texts that have ISO formats in UTC, `t` for true, and bytes in hex."""
    if kind == "boolean":
        return pc.equal(texts, "t")
    if kind == "binary":
        return _from_hex(texts)
    try:
        return _parsed(texts, kind)
    except pa.ArrowInvalid:
        if family(kind) not in _USUAL:
            raise
        usual = pc.match_substring_regex(texts, f"^({_USUAL[family(kind)]})$")
        return _parsed(pc.if_else(usual, texts, None), kind)


def from_objects(values: Sequence[Any], kind: str) -> pa.Array:
    type_ = arrow_type(kind)
    with suppress(*_CAST_ERRORS):
        return _exactly(values, type_)
    if type_ == pa.string():
        values = [_as_text(value) for value in values]
        with suppress(*_CAST_ERRORS):
            return _exactly(values, type_)
    return pa.concat_arrays([_or_null(value, type_) for value in values])


def from_iso_texts(texts: Sequence[str | None], kind: str) -> pa.Array:
    """Parse dates or times in UTC, of which some may be in no calendar, such as 2024-02-30."""
    parse = (date if kind == "date" else time if kind == "time" else datetime).fromisoformat

    def parsed(text: str | None) -> date | time | None:
        try:
            return None if text is None or (kind == "time" and not _TIME.fullmatch(text)) else parse(text)
        except ValueError:
            return None

    return pa.array(list(map(parsed, texts)), arrow_type(kind))


def outside_calendar(values: pa.Array) -> pa.Array:
    """Flag the dates and timestamps outside the years 1 to 9999."""
    if not (pa.types.is_date(values.type) or pa.types.is_timestamp(values.type)):
        return pa.repeat(False, len(values))
    kind = date if pa.types.is_date(values.type) else datetime
    first, last = pa.scalar(kind.min, values.type), pa.scalar(kind.max, values.type)
    return pc.or_(pc.less(values, first), pc.greater(values, last)).fill_null(False)


def to_hex(binary: pa.Array) -> pa.Array:
    offsets, data = _offsets_and_bytes(binary)
    buffers = [None, pc.multiply(offsets, 2).buffers()[1], pa.py_buffer(data.hex().encode())]
    return pc.if_else(binary.is_valid(), pa.Array.from_buffers(pa.large_string(), len(binary), buffers), None)


def _from_hex(texts: pa.Array) -> pa.Array:
    offsets, data = _offsets_and_bytes(texts)
    buffers = [None, pc.divide(offsets, 2).buffers()[1], pa.py_buffer(bytes.fromhex(data.decode()))]
    binary = pa.Array.from_buffers(pa.large_binary(), len(texts), buffers).cast(pa.binary())
    return pc.if_else(texts.is_valid(), binary, None)


def _offsets_and_bytes(array: pa.Array) -> tuple[pa.Array, bytes]:
    """Give where each value starts, and all of them end to end, so that they can be recoded at once."""
    packed = pa.concat_arrays([array.cast(pa.large_binary()).fill_null(b"")])
    _, starts, data = packed.buffers()
    offsets = pa.Array.from_buffers(pa.int64(), len(packed) + 1, [None, starts])
    return offsets, data.to_pybytes()[: offsets[-1].as_py()]


def _parsed(texts: pa.Array, kind: str) -> pa.Array:
    if kind == "time":  # Arrow casts text to a time only by way of a timestamp.
        texts = pc.binary_join_element_wise("1970-01-01", texts, " ").cast(arrow_type("datetime"))
    return texts.cast(arrow_type(kind))


def _as_text(value: object) -> object:
    """Write a value as text. Bytes are left as they are, to be taken if they are UTF-8."""
    if isinstance(value, Decimal):
        return f"{value:f}"
    return str(value) if isinstance(value, int | float | date | time | UUID) else value


def _exactly(values: Sequence[Any], type_: pa.DataType) -> pa.Array:
    if pa.types.is_boolean(type_) and not set(values) <= {0, 1, None}:
        raise ValueError("a cast would take 2 for true")
    if pa.types.is_integer(type_) or pa.types.is_boolean(type_):
        # Told the type, Arrow would cut the fraction off 1.5, and refuse 1 for true.
        return pa.array(values).cast(type_)
    if pa.types.is_decimal(type_):
        # By way of text, a float gives the digits that it was written with.
        try:
            return pa.array(values).cast(pa.string()).cast(type_)
        except OverflowError:  # Arrow infers no type for an integer beyond 64 bits.
            return pa.array(values, type_)
    return pa.array(values, type_)


def _or_null(value: object, type_: pa.DataType) -> pa.Array:
    try:
        return _exactly([value], type_)
    except _CAST_ERRORS:
        return pa.nulls(1, type_)
