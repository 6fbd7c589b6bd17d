"""Turns the log's texts into the Arrow values that a read of the table would give."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from patternops_core.providers.postgres.log.pgoutput import Missing, Values
from patternops_core.toolkit.database.database import Database, Fetched
from patternops_core.toolkit.database.model import NUMBER, Table
from patternops_core.toolkit.database.values import arrow_type, from_texts


def typed(table: Table, at: int) -> str:
    """Give SQL for a column of `over_rows`, in the type that it has in the table."""
    return f"cast(u.c{at} as {table.columns[at].native.replace('%', '%%')})"


def printed(value: str) -> str:
    """Give SQL for a value's text as the log has it. A cast would write some types differently."""
    return f"case when num_nulls({value}) = 0 then concat({value}) end"


def over_rows(
    database: Database, values: Sequence[str], columns: Mapping[int, Sequence[Any]], join: str = ""
) -> list[tuple[bytes | None, ...]]:
    """Have the server compute texts for each row of some columns, which it is sent as bound values."""
    arrays = ", ".join("cast(%s as text[])" for _ in columns)
    names = ", ".join(f"c{at}" for at in columns)
    texts = ", ".join(f"convert_to({each}, 'UTF8')" for each in values)
    query = f"select {texts} from unnest({arrays}) with ordinality u ({names}, n) {join} order by u.n"
    given = [[None if each is None else each.decode() for each in own] for own in columns.values()]
    with database.exclusive():
        found: list[tuple[bytes | None, ...]] = database.driver.execute(query, given, binary=True).fetchall()
    return found


def inputs_of(table: Table, generated: Mapping[str, str], at: int) -> list[int]:
    """List the columns that a generated one may be computed from."""
    expression = generated.get(table.columns[at].name, "")
    named = ((other, each.name) for other, each in enumerate(table.columns) if each.name not in generated)
    words = ((other, re.escape(name.replace('"', '""'))) for other, name in named)
    return [other for other, word in words if re.search(rf"(?<!\w){word}(?!\w)", expression)]


def generate(
    database: Database, table: Table, generated: Mapping[str, str], rows: Sequence[Values], at: int
) -> None:
    """Compute a generated column, which the log leaves out."""
    column, inputs = table.columns[at], inputs_of(table, generated, at)
    for row in rows:
        row[at] = Missing.UNKNOWN
    rows = [row for row in rows if not any(isinstance(row[each], Missing) for each in inputs)]
    own = ", ".join(f"{typed(table, each)} as {database.quote(table.columns[each].name)}" for each in inputs)
    if inputs:  # The union gives each input the collation of its column.
        names = ", ".join(database.quote(table.columns[each].name) for each in inputs)
        own += f" union all select {names} from {database.sql_name(table)} where false"
    value = f"cast({generated[column.name]} as {column.native})".replace("%", "%%")
    found = over_rows(
        database,
        [f"(select {printed(value)} from (select {own}) t)"],
        {at: [None] * len(rows)} | {each: [row[each] for row in rows] for each in inputs},
    )
    for row, (text,) in zip(rows, found, strict=True):
        row[at] = text


def as_arrow(database: Database, table: Table, rows: Sequence[Values], wanted: Sequence[int]) -> Fetched:
    columns, fetched = list(zip(*rows, strict=True)), []
    for at in wanted:
        column, own = table.columns[at], columns[at]
        if Missing.UNKNOWN in own:
            own = tuple(None if each is Missing.UNKNOWN else each for each in own)
        if column.is_array or (column.kind == NUMBER and not column.takes):  # The second is `money`.
            readable = "cast(to_json({}) as text)" if column.is_array else "cast(cast({} as numeric) as text)"
            value = f"case when u.c{at} is not null then {readable.format(typed(table, at))} end"
            own = tuple(text for (text,) in over_rows(database, [value], {at: own}))
        texts = pa.array(own, pa.binary()).cast(pa.string())
        try:
            values = from_texts(
                pc.utf8_slice_codeunits(texts, 2) if column.kind == "binary" else texts, column.kind
            )
        except ValueError:  # They were logged when the column had another type.
            values = pa.nulls(len(texts), arrow_type(column.kind))
        fetched.append((values, pc.and_(texts.is_valid(), values.is_null())))
    return fetched
