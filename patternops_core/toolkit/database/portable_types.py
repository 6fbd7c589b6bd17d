"""SQLAlchemy's types and the neutral ones, for a database of which nothing more is known."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.types import TypeEngine

from patternops_core.contracts.relation import QUOTED
from patternops_core.definition.types import family, precision_and_scale
from patternops_core.toolkit.database.model import UUID_PATTERN, TableColumn, decimal_kind

_KEY_LENGTH = 255  # Many databases index only text of a stated length.
_SQL_TYPES: dict[str, TypeEngine[Any]] = {
    "text": sa.UnicodeText(),
    "json": sa.UnicodeText(),
    "integer": sa.BigInteger(),
    "float": sa.Double(),
    "boolean": sa.Boolean(),
    "date": sa.Date(),
    "timestamp": sa.DateTime(timezone=True),
    "datetime": sa.DateTime(),
    "time": sa.Time(),
    "binary": sa.LargeBinary(),
}
_EXACT = ("integer", "decimal")
_PLAIN = {sa.Boolean: "boolean", sa.Date: "date"}


def sql_type(type_: str, *, indexed: bool) -> TypeEngine[Any]:
    if family(type_) == "decimal":
        return sa.Numeric(*precision_and_scale(type_))
    return sa.Unicode(_KEY_LENGTH) if indexed and type_ == "text" else _SQL_TYPES[type_]


def column(name: str, type_: TypeEngine[Any]) -> TableColumn:
    native = type(type_).__name__
    for base, kind in _PLAIN.items():
        if isinstance(type_, base):
            return TableColumn(name, native, kind, (kind,), sql_type=type_)
    match type_:
        case sa.types._Binary(length=length):
            sizes = range(length * isinstance(type_, sa.BINARY), length + 1) if length else None
            return TableColumn(name, native, "binary", ("binary",), sizes=sizes, sql_type=type_)
        case sa.Integer():
            digits = (
                19 if isinstance(type_, sa.BigInteger) else 5 if isinstance(type_, sa.SmallInteger) else 10
            )
            return TableColumn(
                name, native, "integer", _EXACT, scale=0, digits=digits, is_binary=True, sql_type=type_
            )
        case sa.Float():
            wide = isinstance(type_, sa.Double) or (type_.precision or 0) > 24
            return TableColumn(name, native, "float", ("float",) if wide else (), sql_type=sa.Double())
        case sa.Numeric(precision=precision, scale=scale):
            kind = decimal_kind(precision, scale)
            return TableColumn(name, native, kind, _EXACT, scale=scale, digits=precision, sql_type=type_)
        case sa.DateTime() | sa.Time():
            return _temporal_column(name, type_)
        case sa.String(length=length):
            lengths = range(length if isinstance(type_, sa.CHAR) else 0, length + 1) if length else None
            return TableColumn(name, native, "text", ("text", "json"), lengths=lengths)
        case sa.Uuid():
            return TableColumn(
                name, native, QUOTED, ("text",), pattern=UUID_PATTERN, sql_type=sa.Uuid(as_uuid=False)
            )
        case sa.JSON():
            return TableColumn(name, native, "json", ("json",))
    return TableColumn(name, native, QUOTED)


def _temporal_column(name: str, type_: sa.DateTime | sa.Time) -> TableColumn:
    native = type(type_).__name__
    if isinstance(type_, sa.Time) and type_.timezone:
        return TableColumn(name, native, "text")
    kind = "time" if isinstance(type_, sa.Time) else "timestamp" if type_.timezone else "datetime"
    # MySQL's `fsp` is none unless stated; the `precision` of others is six.
    digits = (type_.fsp or 0) if hasattr(type_, "fsp") else getattr(type_, "precision", None)
    return TableColumn(name, native, kind, (kind,) if digits is None or digits >= 6 else (), sql_type=type_)
