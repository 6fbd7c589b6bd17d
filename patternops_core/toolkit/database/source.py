"""Reads a table or a view: as a source, or for the keys that have been published to it."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from patternops_core.contracts.connection import Bound
from patternops_core.contracts.errors import TerminalError, TransientError
from patternops_core.contracts.relation import MALFORMED, QUOTED, SOURCE, UNTYPED
from patternops_core.contracts.transactions import OpenTransactions
from patternops_core.definition.reading import Read
from patternops_core.definition.types import Value
from patternops_core.sql.local_formats import is_number
from patternops_core.toolkit.database.database import Database, Fetched
from patternops_core.toolkit.database.model import NUMBER, Expression, Query, Table, TableColumn
from patternops_core.toolkit.database.session import Cause
from patternops_core.toolkit.database.values import arrow_type

_OPERATORS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_AS_TEXT = {NUMBER: UNTYPED, UNTYPED: UNTYPED, QUOTED: QUOTED, "json": "json"}


@dataclass(frozen=True)
class TableRows:
    name: str
    database: Database
    table: Table
    options: Read
    bounds: tuple[Bound, ...] = ()

    @property
    def columns(self) -> Sequence[tuple[str, pa.DataType | str]]:
        return [(each.name, _AS_TEXT.get(each.kind) or arrow_type(each.kind)) for each in self.table.columns]

    def narrowed(self, bounds: Sequence[Bound]) -> Self:
        return replace(self, bounds=(*self.bounds, *bounds))

    def read(self, wanted: Mapping[int, str | None], warn: Callable[[str], None]) -> Iterator[pa.RecordBatch]:
        columns = {index: self.table.columns[index] for index in wanted}
        values = [
            self.database.without_nulls(
                self.database.readable(self.table[each], each), each, self.options.nulls
            )
            for each in columns.values()
        ]
        # A query needs a column, even if only the rows are counted.
        query = self._select(*values or [sa.null()])
        kinds = [each.kind for each in columns.values()] or ["text"]
        fetch = self.database.fetch if self.bounds else partial(self.database.fetch_whole, self.table)
        named = ((each, pa.repeat(self.name, len(each[0][0]))) for each in fetch(query, kinds))
        yield from self.batches(named, wanted, warn)

    def batches(
        self,
        rows: Iterable[tuple[Fetched, pa.Array]],
        wanted: Mapping[int, str | None],
        warn: Callable[[str], None],
    ) -> Iterator[pa.RecordBatch]:
        """Make what `read` yields from the wanted columns and each row's `_source`."""
        columns, warned = {index: self.table.columns[index] for index in wanted}, set()
        for fetched, sources in rows:
            batch = {}
            for (index, column), (array, unreadable) in zip(columns.items(), fetched, strict=False):
                batch[str(index)] = (
                    self._unambiguous(array, wanted[index]) if column.kind == NUMBER else array
                )
                if unreadable.true_count and index not in warned:
                    warned.add(index)
                    warn(self._unreadable_warning(column))
            malformed = reduce(pc.or_, (unreadable for _, unreadable in fetched))
            yield pa.record_batch(batch | {SOURCE: sources, MALFORMED: malformed})

    def every_nth(self, column: str, step: int) -> list[Value]:
        found = self._column(column)
        value = self.table[found]
        place = sa.func.row_number().over(order_by=value)
        ranked = self._select(value.label("v"), place.label("n")).where(value.is_not(None)).subquery()
        query = sa.select(self.database.readable(ranked.c.v, found)).where(ranked.c.n % step == 0)
        batches = self.database.fetch(query.order_by(ranked.c.n), [found.kind])
        return [each for ((array, _),) in batches for each in array.drop_null().to_pylist()]

    def highest(self, column: str) -> Value | None:
        found = self._column(column)
        query = self._select(self.database.readable(sa.func.max(self.table[found]), found))
        batches = self.database.fetch(query, [found.kind])
        values: list[Value | None] = [each for ((array, _),) in batches for each in array.to_pylist()]
        return values[0]

    def sees_transactions(self, *, needed: bool) -> bool:
        with self.database.exclusive():
            return self.database.sees_transactions(needed=needed)

    def open_transactions(self) -> OpenTransactions:
        with self.database.exclusive():
            return self.database.open_transactions()

    def renew_snapshot(self) -> Self:
        with self.database.exclusive():
            self.database.connection.rollback()
            table = self.database.open_snapshot(self.name)
        if table is None or list(table.columns) != list(self.table.columns):
            raise self.database.failure(Cause("its columns changed while it was being read", TransientError))
        return replace(self, table=table)

    def _select(self, *values: Expression) -> Query:
        conditions = []
        for bound in self.bounds:
            column = self._column(bound.column)
            comparable = self.database.comparable(self.table[column], column)
            conditions.append(condition(self.database, comparable, bound))
        return sa.select(*values).select_from(self.table.clause).where(*conditions)

    def _column(self, name: str) -> TableColumn:
        return {each.name: each for each in self.table.columns}[name]

    def _unambiguous(self, numbers: pa.Array, declared: str | None) -> pa.Array:
        """Write numbers so that the gate cannot take the point in 1.234 for a thousands separator."""
        if self.options.decimal == "," and (declared is None or is_number(declared)):
            return pc.replace_substring_regex(numbers, r"^(-?[0-9]+)\.([0-9eE+-]+)$", r"\1,\2")
        if is_number(declared):
            doubtful = pc.match_substring_regex(numbers, r"^-?[1-9][0-9]{0,2}\.[0-9]{3}$")
            return pc.if_else(doubtful, pc.binary_join_element_wise(numbers, "0", ""), numbers)
        return numbers

    def _unreadable_warning(self, column: TableColumn) -> str:
        return (
            f"`{column.name}` in `{self.name}` has values that a dataset cannot hold, such as "
            f"{self.database.describe_unreadable(column)}; their rows are quarantined as `malformed`. "
            "To keep them, read a view that converts the column"
        )


def condition(database: Database, value: Expression, bound: Bound) -> Expression:
    given = [database.literal(each) for each in bound.values]
    met: Expression = (
        value.in_(given) if bound.operator == "in" else _OPERATORS[bound.operator](value, *given)
    )
    return sa.or_(met, value.is_(None)) if bound.or_null else met


def key_schema(names: Sequence[str], present: Mapping[str, TableColumn]) -> pa.Schema:
    return pa.schema({name: arrow_type(present[name].kind if name in present else "text") for name in names})


def key_batch(
    table: str, schema: pa.Schema, fetched: Mapping[str, tuple[pa.Array, pa.Array]], rows: int
) -> pa.RecordBatch:
    """Build a batch from each column's values and the flags of those that could not be read."""
    for name, (_, unreadable) in fetched.items():
        # Passed on as NULL, such a value would stand for another row's key.
        if unreadable.true_count:
            raise TerminalError(
                f"cannot publish to `{table}`: its column `{name}` has values that no dataset can have, such "
                "as NaN, infinity or a year outside 1 to 9999; correct or delete those rows"
            )
    arrays = [fetched[each.name][0] if each.name in fetched else pa.nulls(rows, each.type) for each in schema]
    return pa.record_batch(arrays, schema=schema)
