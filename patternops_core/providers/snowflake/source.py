"""A table or a view as a source."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from decimal import Decimal
from functools import reduce
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from patternops_core.contracts.connection import Bound
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.relation import MALFORMED, SOURCE, Rows
from patternops_core.definition.types import Value
from patternops_core.providers.snowflake.catalog import sql_name
from patternops_core.providers.snowflake.session import Session
from patternops_core.providers.snowflake.transfer import as_neutral
from patternops_core.providers.snowflake.widening import set_aside
from patternops_core.sql.build import value_text
from patternops_core.toolkit.database.model import Table, TableColumn
from patternops_core.toolkit.database.source import key_batch, key_schema
from patternops_core.toolkit.database.values import arrow_type, outside_calendar
from patternops_core.toolkit.transpiler.dialects.snowflake.syntax import identifier, native

_MOST_LISTED = 1000
_ENDS = [pa.scalar(Decimal(each), pa.decimal128(38, 0)) for each in (-(2**63), 2**63 - 1)]


def snapshot(session: Session, table: Table) -> str:
    """Clone a table, or copy a view or a shared table, since each statement sees the latest commit."""
    try:
        return session.temporary_table(f"clone {sql_name(table.name)}")
    except TerminalError:
        return session.temporary_table(f"as select * from {sql_name(table.name)}")


def key_rows(session: Session, given: str, table: Table | None, names: Sequence[str]) -> Rows:
    found = {name: each for name in names if table and (each := table.find(name) or set_aside(table, name))}
    # A NUMBER(38,0) may have been published from a decimal that is beyond 64 bits.
    present = {
        name: replace(each, kind=f"decimal({each.digits},0)") if each.kind == "integer" else each
        for name, each in found.items()
    }
    schema = key_schema(names, present)

    def batches() -> Iterator[pa.RecordBatch]:
        if table is None:
            return
        items = ", ".join(f"{_readable(each)} as c{index}" for index, each in enumerate(present.values()))
        for piece in session.tables(f"select {items or 'true'} from {sql_name(table.name)}"):
            pairs = zip(present.items(), piece.columns, strict=False)
            fetched = {name: _within_range(values, column.kind) for (name, column), values in pairs}
            yield key_batch(given, schema, fetched, len(piece))

    return Rows(schema, batches)


def condition(column: TableColumn, bound: Bound, values: list[object]) -> str:
    """Write a bound as SQL, and add its parameters to `values`."""
    if len(bound.values) > _MOST_LISTED:  # Only `in`, which may let more rows through.
        return "true"
    values += [_bindable(each) for each in bound.values]
    holes = ", ".join([f"cast(? as {native(column.kind)})"] * len(bound.values))
    met = f"{_readable(column)} {bound.operator} ({holes})" if holes else "false"
    return f"({met} or {identifier(column.name)} is null)" if bound.or_null else met


@dataclass(frozen=True)
class TableRows:
    name: str
    session: Session
    table: Table
    copy: Callable[[], str]
    bounds: tuple[Bound, ...] = ()

    @property
    def columns(self) -> Sequence[tuple[str, pa.DataType | str]]:
        return [
            (each.name, "json" if each.kind == "json" else arrow_type(each.kind))
            for each in self.table.columns
        ]

    def narrowed(self, bounds: Sequence[Bound]) -> Self:
        return replace(self, bounds=(*self.bounds, *bounds))

    def read(self, wanted: Mapping[int, str | None], warn: Callable[[str], None]) -> Iterator[pa.RecordBatch]:
        columns = {index: self.table.columns[index] for index in wanted}
        items = ", ".join(f"{_readable(each)} as c{index}" for index, each in columns.items())
        warned: set[int] = set()
        for piece in self.session.tables(*self._select(items or "true")):
            batch, failures = {}, [pa.repeat(False, len(piece))]
            for (index, column), values in zip(columns.items(), piece.columns, strict=False):
                batch[str(index)], unreadable = _within_range(values, column.kind)
                failures.append(unreadable)
                if unreadable.true_count and index not in warned:
                    warned.add(index)
                    warn(
                        f"`{column.name}` in `{self.name}` has whole numbers beyond 64 bits or years outside "
                        "1 to 9999; their rows are quarantined as `malformed`. To keep them, read a view "
                        "that converts the column"
                    )
            yield pa.record_batch(
                batch | {SOURCE: pa.repeat(self.name, len(piece)), MALFORMED: reduce(pc.or_, failures)}
            )

    def every_nth(self, column: str, step: int) -> list[Value]:
        found = self._column(column)
        value = _readable(found)
        ranked, values = self._select(f"{value} as v, row_number() over (order by {value} nulls last) as n")
        query = f"select v from ({ranked}) t where v is not null and n % {int(step)} = 0 order by n"
        pieces = self.session.tables(query, values)
        return [
            each
            for piece in pieces
            for each in _within_range(piece[0], found.kind)[0].drop_null().to_pylist()
        ]

    def _select(self, items: str) -> tuple[str, list[object]]:
        values: list[object] = []
        conditions = [condition(self._column(each.column), each, values) for each in self.bounds]
        return f"select {items} from {self.copy()} where {' and '.join(conditions) or 'true'}", values

    def _column(self, name: str) -> TableColumn:
        return {each.name: each for each in self.table.columns}[name]


def _readable(column: TableColumn) -> str:
    name = identifier(column.name)
    if column.kind == "json":
        return f"cast(to_json(to_variant({name})) as varchar)"
    if column.kind == "timestamp" or (column.kind == "text" and column.native != "TEXT"):
        return f"cast({name} as {native(column.kind)})"
    return name


def _bindable(value: Value) -> str:
    """Give a value as text in UTC. The connector's own binding would cut or shift some types."""
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC).replace(tzinfo=None)
    return f"{value:f}" if isinstance(value, Decimal) else value_text(value)


def _within_range(values: pa.ChunkedArray, kind: str) -> tuple[pa.Array, pa.Array]:
    """Convert values, and flag those that became NULL because a dataset cannot hold them."""
    if kind == "integer" and pa.types.is_decimal(values.type):
        wide = values.combine_chunks()
        unreadable = pc.or_(pc.less(wide, _ENDS[0]), pc.greater(wide, _ENDS[1])).fill_null(False)
        return as_neutral(pc.if_else(unreadable, None, wide), kind), unreadable
    array = as_neutral(values, kind)
    unreadable = outside_calendar(array)
    return pc.if_else(unreadable, None, array), unreadable
