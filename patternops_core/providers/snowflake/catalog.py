"""Tables and their columns, as Snowflake describes them."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC
from functools import partial
from typing import Any

from snowflake.connector.constants import FIELD_ID_TO_NAME

from patternops_core.definition.types import MAX_PRECISION
from patternops_core.providers.snowflake.errors import MissingObjectError
from patternops_core.providers.snowflake.session import Session
from patternops_core.toolkit.database.model import Table, TableColumn, TableName
from patternops_core.toolkit.database.session import Cause
from patternops_core.toolkit.transpiler.dialects.snowflake.syntax import identifier

_PLAIN = re.compile("[A-Za-z_][A-Za-z0-9_$]*")
_LONGEST_NAME = 255
_DIGITS_OF_64_BITS = 18
_SAME = {"REAL": "float", "BOOLEAN": "boolean", "DATE": "date", "BINARY": "binary"}
_TEMPORAL = {
    "TIMESTAMP_LTZ": "timestamp",
    "TIMESTAMP_TZ": "timestamp",
    "TIMESTAMP_NTZ": "datetime",
    "TIME": "time",
}
_NESTED = ("VARIANT", "OBJECT", "ARRAY", "MAP")


@dataclass(frozen=True)
class Place:
    """Where a table is, or would be created."""

    name: TableName
    table: Table | None


def folded(name: str) -> str:
    """Fold a name as Snowflake does one without quotes."""
    return name.upper() if _PLAIN.fullmatch(name) else name


def sql_name(name: TableName) -> str:
    return ".".join(identifier(each) for each in (name.schema, name.name) if each)


def find(session: Session, given: str, default_schema: str) -> Place:
    """Find a table as if its name had no quotes, or else by exactly that name."""
    schema, _, name = given.rpartition(".")
    schema = schema or default_schema.strip('"')
    for each in (schema, name):
        check_name(session, each)
    names = [TableName(one, other) for one in (folded(schema), schema) for other in (folded(name), name)]
    for candidate in dict.fromkeys(names):
        with suppress(MissingObjectError):
            described = session.run(f"select * from {sql_name(candidate)} limit 0").description
            return Place(candidate, Table(candidate, list(map(_column, described))))
    return Place(names[0], None)


def is_listed(session: Session, name: TableName) -> bool:
    query = "select 1 from information_schema.tables where table_schema = ? and table_name = ?"
    return bool(session.rows(query, [name.schema, name.name]))


def created_at(session: Session, name: TableName) -> str | None:
    query = "select created from information_schema.tables where table_schema = ? and table_name = ?"
    found = session.rows(query, [name.schema, name.name])
    return next((created.astimezone(UTC).isoformat() for (created,) in found if created), None)


def has_any(session: Session, name: TableName) -> bool:
    return bool(session.rows(f"select 1 from {sql_name(name)} limit 1"))


def check_name(session: Session, name: str) -> None:
    if len(name) > _LONGEST_NAME:
        raise session.failure(Cause(f"a name has more than {_LONGEST_NAME} characters; shorten it"))


def _column(described: Any) -> TableColumn:
    name, native = described.name, FIELD_ID_TO_NAME[described.type_code]
    precision, scale, length = described.precision, described.scale, described.internal_size
    typed = partial(TableColumn, name, native)
    if native == "FIXED":
        # INT and all its kin are NUMBER(38,0).
        whole = not scale and (precision <= _DIGITS_OF_64_BITS or precision == MAX_PRECISION)
        kind = "integer" if whole else f"decimal({precision},{scale})"
        return TableColumn(
            name,
            f"NUMBER({precision},{scale})",
            kind,
            ("integer", "decimal"),
            scale=int(scale),
            digits=int(precision),
        )
    if native == "TEXT":
        return typed("text", ("text", "json"), lengths=range(int(length) + 1) if length else None)
    if native in _TEMPORAL:
        return typed(_TEMPORAL[native], (_TEMPORAL[native],) if scale >= 6 else ())
    if native in _NESTED:
        return typed("json", ("json",) if native == "VARIANT" else ())
    return typed(_SAME[native], (_SAME[native],)) if native in _SAME else typed("text")
