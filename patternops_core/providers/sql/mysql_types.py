"""MySQL's types, and the neutral types that hold them without loss."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from sqlalchemy.types import UserDefinedType

from patternops_core.contracts.relation import QUOTED
from patternops_core.toolkit.database.model import REAL, UUID_PATTERN, TableColumn, decimal_kind

COLUMNS_QUERY = """
    select column_name, column_type, data_type, character_maximum_length, numeric_precision, numeric_scale,
        datetime_precision, character_set_name, column_comment, extra
    from information_schema.columns where table_schema = :schema and table_name = :name
    order by ordinal_position
"""
ROW_ID = "my_row_id"
"""The name that MySQL gives to the invisible primary key of a table that has no other."""

# TIMESTAMP ends in 2038, and BOOLEAN is only a TINYINT, so a comment says what these columns hold.
_CREATED = {
    "text": "longtext character set utf8mb4",
    "integer": "bigint",
    "float": "double",
    "boolean": "boolean comment 'boolean'",
    "timestamp": "datetime(6) comment 'utc'",
    "datetime": "datetime(6)",
    "time": "time(6)",
    "binary": "longblob",
}
_EXACT = ("integer", "decimal")
_INTEGER_DIGITS = {"tinyint": 3, "smallint": 5, "mediumint": 7, "int": 10, "bigint": 19}
_TEMPORAL = {"datetime": "datetime", "timestamp": "timestamp", "time": "time"}
_SHAPES = re.compile(r"(multi)?(point|linestring|polygon)|geometry|geom(etry)?collection|vector")
_LONG_NUMBER = r"[0-9.]{16}|[0-9][eE][+-]?[0-9]{3}"


class Declared(UserDefinedType[object]):
    cache_ok = True

    def __init__(self, type_: str, collation: str | None = None) -> None:
        self.type_ = type_
        self.collation = collation

    def get_col_spec(self, **options: object) -> str:
        return _CREATED.get(self.type_, self.type_) + (f" collate {self.collation}" if self.collation else "")


@dataclass(frozen=True)
class Listed:
    """A row of `COLUMNS_QUERY`."""

    name: str
    native: str
    base: str
    length: int
    digits: int
    scale: int | None
    fraction_digits: int
    charset: str | None
    comment: str
    extra: str

    @property
    def is_row_id(self) -> bool:
        return self.name == ROW_ID and "INVISIBLE" in self.extra


def column(listed: Listed) -> TableColumn:
    typed, base = partial(TableColumn, listed.name, listed.native), listed.base
    if base in _INTEGER_DIGITS or base == "bit":
        return _integer(typed, listed)
    if base in _TEMPORAL:
        kind = "timestamp" if (base, listed.comment.lower()) == ("datetime", "utc") else _TEMPORAL[base]
        return typed(kind, (kind,), microseconds=10 ** (6 - listed.fraction_digits))
    if listed.charset and base != "json":
        return _text(typed, listed)
    if base.endswith(("binary", "blob")):
        return typed(
            "binary", ("binary",), sizes=range(listed.length * (base == "binary"), listed.length + 1)
        )
    digits, scale = listed.digits, listed.scale
    others = {
        "decimal": typed(decimal_kind(digits, scale), _EXACT, scale=scale, digits=digits),
        "double": typed("float", ("float",) if scale is None else ()),
        "float": typed(REAL),
        "date": typed("date", ("date",)),
        "year": typed("integer"),
        "json": typed("json", ("json",)),
        "uuid": typed("text", ("text",), pattern=UUID_PATTERN),
    }
    return others.get(base) or typed("binary" if _SHAPES.fullmatch(base) else QUOTED)


def _integer(typed: Callable[..., TableColumn], listed: Listed) -> TableColumn:
    is_counter, is_flag = "auto_increment" in listed.extra, listed.native.startswith(("tinyint(1)", "bit(1)"))
    if is_flag and (listed.base == "bit" or listed.comment.lower() == "boolean"):
        return typed("boolean", ("boolean",))
    if listed.base == "bit":
        return typed("decimal(20,0)" if listed.digits == 64 else "integer", _EXACT, scale=0)
    is_unsigned = "unsigned" in listed.native
    digits = _INTEGER_DIGITS[listed.base] + (is_unsigned and listed.base in ("mediumint", "bigint"))
    return typed(
        "decimal(20,0)" if digits == 20 and not is_counter else "integer",
        (*_EXACT, "boolean") if is_flag else _EXACT,
        scale=0,
        digits=digits,
        is_binary=True,
        replaces_null=is_counter,
    )


def _text(typed: Callable[..., TableColumn], listed: Listed) -> TableColumn:
    text = partial(typed, "text", collated=True, charset=listed.charset)
    if listed.base in ("enum", "set"):
        return text(("text",), pattern=_members_pattern(listed))
    if listed.base == "char":  # Trailing spaces are dropped when it is read.
        return text(("text",), lengths=range(listed.length + 1), pattern="^$|[^ ]$")
    if listed.base == "varchar":
        return text(("text", "json"), lengths=range(listed.length + 1))
    limit = "sizes" if str(listed.charset).startswith("utf8") else "lengths"
    return text(("text", "json"), **{limit: range(listed.length + 1)})


def _members_pattern(listed: Listed) -> str:
    """Match what is stored as it is given. MySQL would also take a number, another case or another order."""
    quoted = re.findall(r"'((?:[^']|'')*)'", listed.native)
    members = [re.escape(each.replace("''", "'").replace("\\\\", "\\")) for each in quoted]
    if listed.base == "set":
        lists = (
            each + "".join(f"(,{later})?" for later in members[at + 1 :]) for at, each in enumerate(members)
        )
        members = ["", *lists]
    return f"^({'|'.join(members)})$"


def rounds_json(documents: pa.Array) -> bool:
    """Whether one has a number that neither a 64-bit integer nor a double holds, as MySQL's JSON must."""
    rounded = []

    def note(text: str) -> None:
        is_integer = text.lstrip("-").isdigit() and -(2**63) <= Decimal(text) < 2**64
        if not is_integer and Decimal(text) not in (
            Decimal(repr(float(text))),
            Decimal(f"{float(text):.17g}"),
        ):
            rounded.append(text)

    for document in documents.filter(pc.match_substring_regex(documents, _LONG_NUMBER)).to_pylist():
        json.loads(document, parse_float=note, parse_int=note)
    return bool(rounded)
