"""The types in which Arrow's values go into a warehouse, and come out of it."""

import json

import pyarrow as pa
import pyarrow.compute as pc

from patternops_core.contracts.errors import TerminalError
from patternops_core.definition.types import MAX_PRECISION
from patternops_core.toolkit.database.values import arrow_type
from patternops_core.toolkit.transpiler.terms import element_of, list_of, neutral

_BY_TEST = {
    "text": (pa.types.is_string, pa.types.is_large_string, pa.types.is_string_view, pa.types.is_null),
    "binary": (
        pa.types.is_binary,
        pa.types.is_large_binary,
        pa.types.is_binary_view,
        pa.types.is_fixed_size_binary,
    ),
    "decimal(20,0)": (pa.types.is_uint64,),
    "integer": (pa.types.is_integer,),
    "float": (pa.types.is_floating,),
    "boolean": (pa.types.is_boolean,),
    "date": (pa.types.is_date,),
    "time": (pa.types.is_time,),
}


def loaded_type(field: pa.Field) -> str:
    type_ = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    if pa.types.is_timestamp(type_):
        return "timestamp" if type_.tz else "datetime"
    if pa.types.is_decimal(type_) and 0 <= type_.scale <= type_.precision <= MAX_PRECISION:
        return f"decimal({type_.precision},{type_.scale})"
    if type_ == pa.list_(pa.string()):
        return list_of("text")
    if getattr(type_, "extension_name", None) == "arrow.json" or (
        pa.types.is_nested(type_) and _is_plain(type_)
    ):
        return "json"
    for name, tests in _BY_TEST.items():
        if any(test(type_) for test in tests):
            return name
    raise TerminalError(
        f"this engine cannot take `{field.name}`, which is {type_}; leave it out, or give it as text"
    )


def _is_plain(type_: pa.DataType) -> bool:
    """Whether Python and DuckDB write all that is in it as the same JSON."""
    if pa.types.is_struct(type_) or pa.types.is_list(type_) or pa.types.is_large_list(type_):
        return all(_is_plain(type_.field(index).type) for index in range(type_.num_fields))
    return any(test(type_) for kind in ("text", "integer", "boolean") for test in _BY_TEST[kind])


def json_text(value: object) -> str | None:
    return None if value is None else json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def streamed_type(type_: str) -> pa.DataType:
    element = element_of(type_)
    if element and neutral(element) not in ("text", "integer", "boolean"):
        raise TerminalError(f"this engine cannot give a list of {element}; use string_agg()")
    return pa.list_(streamed_type(element)) if element else arrow_type(neutral(type_))


def cell_texts(values: pa.Array, type_: str) -> pa.Array:
    """Bytes in hex, nested values as JSON, dates in days, and timestamps in microseconds."""
    values = unwrapped(values)
    if pa.types.is_nested(values.type):
        return pa.array(map(json_text, values.to_pylist()), pa.string())
    if type_ == "binary":
        return pa.array((None if each is None else each.hex() for each in values.to_pylist()), pa.string())
    if type_ == "date":
        values = values.cast(pa.date32(), safe=False).cast(pa.int32())
    elif type_ == "time":
        values = values.cast(pa.time64("us"), safe=False)
    elif type_ in ("datetime", "timestamp"):
        values = values.cast(pa.timestamp(values.type.unit))
        whole = pc.round_temporal(values, unit="microsecond") if values.type.unit == "ns" else values
        values = whole.cast(pa.timestamp("us")).cast(pa.int64())
    return values.cast(pa.string())


def unwrapped(values: pa.Array) -> pa.Array:
    """Without a dictionary or an extension type."""
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    return values.storage if isinstance(values, pa.ExtensionArray) else values


def as_loaded(values: pa.Array, type_: str) -> pa.Array:
    """As a table's column of this type takes them."""
    values = unwrapped(values)
    if pa.types.is_nested(values.type):
        values = pa.array(map(json_text, values.to_pylist()), pa.string())
    elif values.type == pa.float32():
        values = values.cast(pa.string())  # A 32-bit 0.1 would widen to 0.10000000149.
    elif pa.types.is_timestamp(values.type) and values.type.unit == "ns":
        values = pc.round_temporal(values, unit="microsecond")
    return values.cast(arrow_type(type_), safe=False)
