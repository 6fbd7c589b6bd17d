"""Refuses what a table's columns would round, cut or take for something else."""

from collections.abc import Callable, Iterator, Mapping
from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc

from patternops_core.contracts.delivery import Delivery
from patternops_core.contracts.errors import StageError
from patternops_core.contracts.relation import Rows
from patternops_core.definition.types import TEMPORAL, family, precision_and_scale
from patternops_core.toolkit.database.model import Table, TableColumn
from patternops_core.toolkit.database.session import Cause, Operation
from patternops_core.toolkit.database.values import arrow_type, outside_calendar


class MatchedColumns:
    """A delivery's columns, matched with a table's. One whose type would change the values is refused."""

    def __init__(
        self, table: Table, delivery: Delivery, operation: Operation, sql_type: Callable[[str], str]
    ) -> None:
        self._delivery, self._errand, self._sql_type = delivery, operation, sql_type
        self.columns = {name: found for name in delivery.types if (found := table.find(name))}
        for name, column in self.columns.items():
            if name not in delivery.untyped and not _takes(column, type_ := delivery.types[name]):
                raise self.mismatch(name, f"would not keep values of type {type_} as they are")

    def mismatch(self, name: str, fault: str) -> StageError:
        column, wanted = self.columns[name], self._sql_type(self._delivery.types[name])
        fix = f"change the column to {wanted}, or cast `{name}` in the dataset"
        return self._errand.failure(
            Cause(f"its column `{column.name}` is {column.native}, which {fault}; {fix}")
        )


class BatchChecker(MatchedColumns):
    """Checks each batch against the limits of the table's columns, and counts the rows."""

    rows_seen = 0

    def batches(self, rows: Rows, columns: Mapping[str, TableColumn]) -> Iterator[pa.RecordBatch]:
        for batch in rows.open():
            self._delivery.check_deadline()
            self.rows_seen += len(batch)
            if len(batch):
                yield pa.record_batch({name: self._checked(name, batch[name]) for name in columns})

    def _checked(self, name: str, values: pa.Array) -> pa.Array:
        column, type_ = self.columns[name], self._delivery.types[name]
        values = values.cast(arrow_type(type_))
        if column.replaces_null and values.null_count:
            fault = f"its column `{column.name}` would number the rows in which `{name}` is NULL"
            raise self._errand.failure(Cause(f"{fault}; give them values, or leave the column out"))
        if values.null_count == len(values):
            return values
        for limits, measure in ((column.lengths, pc.utf8_length), (column.sizes, pc.binary_length)):
            if limits and not all(each in limits for each in pc.min_max(measure(values)).as_py().values()):
                raise self.mismatch(name, "would cut or pad some of the values")
        if column.microseconds and type_ != "date" and not _in_steps(values, column.microseconds):
            raise self.mismatch(name, "would round some of the times")
        if column.pattern and pc.match_substring_regex(values, column.pattern).false_count:
            raise self.mismatch(name, "would refuse or respell some of the values")
        if type_ == "timestamp" and outside_calendar(values).true_count:
            values = _clamp_to_calendar(values)
        if type_ in TEMPORAL and outside_calendar(values).true_count:
            fix = "filter them out, or cast the column to text"
            raise self._errand.failure(Cause(f"`{name}` has values outside the years 1 to 9999; {fix}"))
        return values


def _takes(column: TableColumn, type_: str) -> bool:
    """Tell whether a column keeps a type's values. Databases refuse large numbers, but round fine ones."""
    scale = precision_and_scale(type_)[1] if family(type_) == "decimal" else 0
    return family(type_) in column.takes and (column.scale is None or scale <= column.scale)


def _in_steps(times: pa.Array, microseconds: int) -> bool:
    counts = times.cast(pa.int64())
    return not pc.equal(pc.multiply(pc.divide(counts, microseconds), microseconds), counts).false_count


def _clamp_to_calendar(instants: pa.Array) -> pa.Array:
    """Give the first or last second of the calendar for an instant that only a time zone puts outside it.

    9999-12-31 in New York, a common "valid until", is the year 10000 in UTC, which drivers do not take.
    """
    day, counts = 86_400_000_000, instants.cast(pa.int64())
    first, last = (pa.scalar(each, instants.type).value for each in (datetime.min, datetime.max))  # noqa: DTZ901
    for low, high, end in ((first - day, first, first), (last, last + day, last - 999_999)):
        counts = pc.if_else(pc.and_(pc.greater(counts, low), pc.less(counts, high)), end, counts)
    return counts.cast(instants.type)
