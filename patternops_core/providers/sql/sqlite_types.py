"""SQLite's column types, which say how values are converted on the way in, and promise nothing else."""

import re
from datetime import UTC, date, datetime, time
from decimal import Decimal
from functools import partial

import sqlalchemy as sa
from sqlalchemy.types import UserDefinedType

from patternops_core.contracts.relation import QUOTED, UNTYPED
from patternops_core.definition.types import PLAIN_TYPES, family, precision_and_scale
from patternops_core.providers.tables.model import NUMBER, Expression, TableColumn, decimal_kind

FLOAT_DIGITS = 15
# A column called just JSON would turn the document 1.10 into the number 1.1.
_DECLARED = {"integer": "BIGINT", "float": "REAL", "binary": "BLOB", "json": "JSON_TEXT"}
_MOMENTS = ("date", "datetime", "timestamp", "time")
_STORAGE = {"integer": "integer", "float": "real", "binary": "blob", QUOTED: "text"}


class Declared(UserDefinedType[object]):
    cache_ok = True

    def __init__(self, type_: str) -> None:
        self.type_ = type_

    def get_col_spec(self, **options: object) -> str:
        return _DECLARED.get(self.type_, self.type_.upper())


def column(name: str, native: str) -> TableColumn:
    """The order of the tests is SQLite's own, for a column's affinity."""
    typed, declared = partial(TableColumn, name, native), native.upper()
    if "INT" in declared:
        return typed("integer", ("integer", "boolean", "decimal"), scale=0)
    if re.search("CHAR|CLOB|TEXT", declared):
        return typed("json" if "JSON" in declared else QUOTED, ("text", "json", *_MOMENTS))
    if "BLOB" in declared:
        return typed("binary", ("binary",))
    if declared in ("", "ANY"):
        return typed(UNTYPED, (*PLAIN_TYPES, "decimal"))
    if re.search("REAL|FLOA|DOUB", declared):
        return typed("float", ("float",))
    if "BOOL" in declared:
        return typed("boolean", ("boolean",))
    if re.search("DATE|TIME", declared):
        takes = (declared.lower(),) if declared in ("DATE", "TIME") else ("datetime", "timestamp")
        return typed(QUOTED, takes)
    if "JSON" in declared:
        return typed("json", ("json",), pattern=r"^\s*[^\s0-9-]")
    if sized := re.search(r"\(\s*([0-9]+)\s*(?:,\s*([0-9]+)\s*)?\)", declared):
        scale = int(sized[2] or 0)
        return typed(decimal_kind(int(sized[1]), scale), ("integer", "decimal"), scale=scale)
    return typed(NUMBER, ("integer", "decimal", "float"))


def promises(column: TableColumn, value: Expression) -> dict[str, Expression]:
    """Each kind that the column may be read as, best first, with what must then be true of every value."""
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


def storable(value: object) -> object:
    """Times are of one length, so that their text sorts as they do."""
    match value:
        case datetime():
            return (value.astimezone(UTC) if value.tzinfo else value).isoformat(" ", "microseconds")
        case time():
            return value.isoformat("microseconds")
        case date():
            return value.isoformat()
        case Decimal():
            return int(value) if value == int(value) and abs(value) < 2**63 else float(value)
    return value


def is_kept(value: object) -> bool:
    """SQLite makes NULL of NaN, and a float of a decimal."""
    if isinstance(value, Decimal):
        return Decimal(repr(storable(value))) == value
    return value == value
