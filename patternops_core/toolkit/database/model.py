"""A table, as its database describes it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import sqlalchemy as sa
from sqlalchemy.types import TypeEngine

from patternops_core.definition.types import MAX_PRECISION

# Besides the neutral types, UNTYPED and QUOTED, a column can be read as one of these.
NUMBER = "number"
"""Exact numbers that no one `decimal(p,s)` is sure to hold."""
REAL = "real"
"""32-bit floats."""
UUID_PATTERN = "^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$"

Expression: TypeAlias = sa.ColumnElement[Any]
Query: TypeAlias = "sa.Select[*tuple[Any, ...]]"


@dataclass(frozen=True)
class TableName:
    schema: str | None
    name: str

    def __str__(self) -> str:
        return f"{self.schema}.{self.name}" if self.schema else self.name

    def outline(self, columns: Sequence[sa.Column[Any]], **options: Any) -> sa.Table:
        """Give a table of this name, for DDL to be made from."""
        schema = self.schema and quoted(self.schema)
        return sa.Table(quoted(self.name), sa.MetaData(), *columns, schema=schema, **options)


@dataclass(frozen=True)
class TableColumn:
    name: str
    native: str
    """Its type, as the database names it."""
    kind: str
    """What it is read as."""
    takes: tuple[str, ...] = ()
    """The families of neutral type that it stores unchanged, within the limits below."""
    scale: int | None = None
    digits: int | None = None
    """The precision of an exact number, if it is limited."""
    is_binary: bool = False
    """Whether it is an integer of so many bits, whose largest value has `digits` digits."""
    lengths: range | None = None
    """In characters."""
    sizes: range | None = None
    """In bytes."""
    pattern: str | None = None
    microseconds: int | None = None
    """The step in which it holds times."""
    replaces_null: bool = False
    """Whether the database stores a value of its own in place of NULL."""
    collated: bool = False
    """Whether `=` may hold for texts that differ, as in their case."""
    charset: str | None = None
    is_array: bool = False
    sql_type: TypeEngine[Any] | None = None
    """Without one, SQLAlchemy passes values to and from the driver as they are."""


@dataclass(frozen=True)
class Table:
    name: TableName
    columns: Sequence[TableColumn]

    @cached_property
    def clause(self) -> sa.TableClause:
        columns = [sa.column(quoted(each.name), each.sql_type) for each in self.columns]
        schema = quoted(self.name.schema) if self.name.schema else None
        return sa.table(quoted(self.name.name), *columns, schema=schema)

    def __getitem__(self, column: TableColumn) -> Expression:
        return self.clause.c[column.name]

    def find(self, name: str) -> TableColumn | None:
        """Find the column of that name, else the first that differs only in case."""
        alike = [each for each in self.columns if each.name.lower() == name.lower()]
        return min(alike, key=lambda each: each.name != name, default=None)


def quoted(name: str) -> sa.quoted_name:
    """Quote a name even if it seems to need no quotes, since SQLAlchemy knows only some reserved words."""
    return sa.quoted_name(name, quote=True)


def decimal_kind(precision: int | None, scale: int | None) -> str:
    if precision is None or scale is None or not 0 <= scale <= precision <= MAX_PRECISION:
        return NUMBER
    return f"decimal({precision},{scale})"
