"""SQLite's column types, which say how values are converted on the way in, and promise nothing else."""

import re
from datetime import datetime, time
from decimal import Decimal
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa
from sqlalchemy.types import UserDefinedType

from patternops_core.contracts.relation import QUOTED, UNTYPED
from patternops_core.definition.types import PLAIN_TYPES, family, parse_value, precision_and_scale
from patternops_core.toolkit.database.model import NUMBER, UUID_PATTERN, Expression, TableColumn, decimal_kind

Stored = str | bytes | int | float | None

FLOAT_DIGITS = 15
# A column called just JSON would turn the document 1.10 into the number 1.1.
_DECLARED = {"integer": "BIGINT", "float": "REAL", "binary": "BLOB", "json": "JSON_TEXT"}
_TEMPORAL = ("date", "datetime", "timestamp", "time")
DATE_GLOB = "[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]"
STORED_GLOBS = {
    "time": "??:??:??.??????",
    "datetime": "????-??-?? ??:??:??.??????",
    "timestamp": "????-??-?? ??:??:??.??????+00:00",
}
"""The format that a delivery stores, for each type that has several."""
_STORAGE = {"integer": "integer", "float": "real", "binary": "blob", QUOTED: "text"}


class Declared(UserDefinedType[object]):
    cache_ok = True

    def __init__(self, type_: str) -> None:
        self.type_ = type_

    def get_col_spec(self, **options: object) -> str:
        return _DECLARED.get(self.type_, self.type_.upper())


def column(name: str, native: str) -> TableColumn:
    """Describe a column by its declared type. The tests are in SQLite's own order for affinity."""
    typed, declared = partial(TableColumn, name, native), native.upper()
    if "INT" in declared:
        return typed("integer", ("integer", "boolean", "decimal"), scale=0, digits=19, is_binary=True)
    if re.search("CHAR|CLOB|TEXT", declared):
        return typed("json" if "JSON" in declared else QUOTED, ("text", "json", *_TEMPORAL), collated=True)
    if "BLOB" in declared:
        return typed("binary", ("binary",))
    if declared in ("", "ANY"):
        return typed(UNTYPED, (*PLAIN_TYPES, "decimal"), collated=True)
    if re.search("REAL|FLOA|DOUB", declared):
        return typed("float", ("float",))
    if "BOOL" in declared:
        return typed("boolean", ("boolean",))
    if re.search("DATE|TIME", declared):
        takes = (declared.lower(),) if declared in ("DATE", "TIME") else ("datetime", "timestamp")
        return typed(QUOTED, takes)
    if "JSON" in declared:
        return typed("json", ("json",), pattern=r"^\s*[^\s0-9-]")
    if declared == "UUID":
        return typed(QUOTED, ("text",), pattern=UUID_PATTERN)
    if sized := re.search(r"\(\s*([0-9]+)\s*(?:,\s*([0-9]+)\s*)?\)", declared):
        digits, scale = int(sized[1]), int(sized[2] or 0)
        return typed(decimal_kind(digits, scale), ("integer", "decimal"), scale=scale, digits=digits)
    return typed(NUMBER, ("integer", "decimal", "float"))


def promises(column: TableColumn, value: Expression) -> dict[str, Expression]:
    """List the kinds that a column may be read as, best first, each with a test that all values pass."""
    stored_as = sa.func.typeof(value)
    if column.kind == UNTYPED:
        return {kind: stored_as == storage for kind, storage in _STORAGE.items()}
    if column.kind == "boolean":
        return {"boolean": value.in_([0, 1])}
    if family(column.kind) == "decimal":
        precision, scale = precision_and_scale(column.kind)
        limit = 10.0 ** (min(precision, FLOAT_DIGITS) - scale)
        return {column.kind: sa.and_(value > -limit, value < limit, sa.func.round(value, scale) == value)}
    if column.kind in ("integer", "float", "binary"):
        return {column.kind: stored_as == _STORAGE[column.kind]}
    return {}


def storable(array: pa.Array) -> list[object] | None:
    """Convert values, or give None if SQLite would change one. Times get one length, so that they sort."""
    if pa.types.is_decimal(array.type):
        return _numbers(array)
    if pa.types.is_floating(array.type) and pc.is_nan(array).true_count:
        return None
    if pa.types.is_timestamp(array.type):
        offset = "+00:00" if array.type.tz else ""
        array = pc.binary_join_element_wise(array.cast(pa.timestamp("us")).cast(pa.string()), offset, "")
    elif pa.types.is_temporal(array.type):
        array = array.cast(pa.string())
    values: list[object] = array.to_pylist()
    return values


def normalised(value: Stored, type_: str) -> Stored:
    """Give a time in the format that a delivery stores. Any other value is left as it is."""
    try:
        parsed = parse_value(value, type_) if isinstance(value, str) else None
    except ValueError:
        return value
    if isinstance(parsed, datetime):
        return parsed.isoformat(" ", "microseconds")
    return parsed.isoformat("microseconds") if isinstance(parsed, time) else value


def retyped(definition: str, column: TableColumn, declared: str) -> str | None:
    """Give a CREATE TABLE statement with another type for one column, unless its place is in doubt."""
    name = column.name
    forms = [name, f"[{name}]", *(mark + name.replace(mark, mark * 2) + mark for mark in "\"`'")]
    pattern = rf"((?<![\w$])(?:{'|'.join(map(re.escape, forms))})\s+){re.escape(column.native)}(?![\w$])"
    changed, count = re.subn(pattern, rf"\g<1>{declared}", definition, flags=re.IGNORECASE)
    return changed if count == 1 else None


def number(value: Decimal) -> int | float:
    return int(value) if value == int(value) and abs(value) < 2**63 else float(value)


def _numbers(decimals: pa.Array) -> list[object] | None:
    largest = pc.max(pc.abs(decimals)).as_py()
    if not largest or largest.adjusted() + decimals.type.scale < FLOAT_DIGITS:
        return storable(decimals.cast(pa.string()).cast(pa.float64()))
    given = decimals.to_pylist()
    kept = all(each is None or Decimal(repr(number(each))) == each for each in given)
    return [None if each is None else number(each) for each in given] if kept else None
