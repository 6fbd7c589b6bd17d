"""Writes a delivery's receipt and rows: the rows into temporary tables, and from there by DML alone."""

import json
from collections.abc import Callable, Iterator, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from patternops_core.contracts.delivery import Delivery, Receipt
from patternops_core.contracts.relation import Rows
from patternops_core.providers.snowflake.catalog import folded, sql_name
from patternops_core.providers.snowflake.errors import MissingObjectError
from patternops_core.providers.snowflake.session import Session
from patternops_core.providers.snowflake.source import condition
from patternops_core.providers.snowflake.transfer import Loader
from patternops_core.toolkit.database.column_checks import MatchedColumns
from patternops_core.toolkit.database.model import Table, TableColumn, TableName
from patternops_core.toolkit.database.receipts import (
    ANY_KEY,
    FORMAT_VERSION,
    check_follows,
    check_format,
    read_receipt,
)
from patternops_core.toolkit.database.review import RECEIPTS_TABLE
from patternops_core.toolkit.database.session import Cause
from patternops_core.toolkit.transpiler.dialects.snowflake.syntax import identifier, native

# Snowflake enforces no key, so the row that is locked is created together with the table.
_LOCK_ROW = f"""
    select cast('' as varchar) as table_name, cast('' as varchar) as publisher,
        cast('' as varchar) as found_by, cast(0 as bigint) as number_,
        cast({FORMAT_VERSION} as bigint) as format_version, cast('[]' as varchar) as receipt_keys,
        cast('' as varchar) as note, cast(null as timestamp_ltz) as delivered_at
"""


class Receipts:
    """The receipts of one table."""

    def __init__(self, session: Session, table: TableName) -> None:
        self._session, self._table = session, table.name
        self._name = sql_name(TableName(table.schema, folded(RECEIPTS_TABLE)))

    def exist(self) -> bool:
        try:
            ((newest,),) = self._session.rows(f"select max(format_version) from {self._name}")
        except MissingObjectError:
            return False
        check_format(newest, self._name, self._session.operation)
        return True

    def create_if_missing(self) -> None:
        if not self.exist():
            self._session.define(f"create table if not exists {self._name} as {_LOCK_ROW}")

    def lock(self) -> None:
        """Wait for any delivery in the schema, and keep others out until the transaction ends."""
        if not self._session.lock(self._name, "number_", "table_name = ''"):
            fix = "restore its rows; or drop it and the published tables, and publish with a full refresh"
            raise self._session.failure(Cause(f"{self._name} has lost its row with no `table_name`; {fix}"))

    def latest(self, publisher: str, key: str | None = None) -> Receipt | None:
        rows = self._session.rows(
            f"select number_, receipt_keys, note from {self._name} "
            "where table_name = ? and publisher = ? and found_by = ? order by number_ desc limit 1",
            [self._table, publisher, ANY_KEY if key is None else key],
        )
        return read_receipt(*rows[0]) if rows else None

    def forget(self) -> None:
        self._session.run(f"delete from {self._name} where table_name = ?", [self._table])

    def latest_of_each(self) -> dict[str, Receipt]:
        rows = self._session.rows(
            f"select publisher, number_, receipt_keys, note from {self._name} where table_name = ? and "
            "found_by = ? qualify row_number() over (partition by publisher order by number_ desc) = 1",
            [self._table, ANY_KEY],
        )
        return {publisher: read_receipt(*row) for publisher, *row in rows}

    def forget_others(self, publisher: str) -> None:
        self._session.run(
            f"delete from {self._name} where table_name = ? and publisher <> ?", [self._table, publisher]
        )

    def add(self, publisher: str, receipt: Receipt) -> None:
        check_follows(receipt, self.latest(publisher), self._session.operation)
        rest = [receipt.number, FORMAT_VERSION, json.dumps(receipt.keys), receipt.note]
        rows = [[self._table, publisher, key, *rest] for key in dict.fromkeys((ANY_KEY, *receipt.keys))]
        holes = ", ".join(["(?, ?, ?, ?, ?, ?, ?, current_timestamp())"] * len(rows))
        self._session.run(f"insert into {self._name} values {holes}", [each for row in rows for each in row])


Values = Mapping[str, str]
"""The SQL of each staged value, by the name of the delivery's column."""


def column_type(type_: str) -> str:
    return "variant" if type_ == "json" else native(type_)


class TableWriter:
    def __init__(self, session: Session, table: Table, delivery: Delivery) -> None:
        self._session, self._table, self._delivery = session, table, delivery
        self._name = sql_name(table.name)
        self._matched = MatchedColumns(table, delivery, session.operation, column_type)
        self._columns = self._matched.columns
        # A column that the table lacks is NULL on both sides, so it tells no rows apart.
        self._key = [name for name in delivery.key if name in self._columns]
        self._loader, self._sent = Loader(session), 0
        self._rows = self._stage(delivery.rows)
        self._deletions = delivery.deletions and self._stage(delivery.deletions)

    def run(self) -> int:
        """Write the rows, and return how many rows and deletions took effect."""
        if self._delivery.mode == "merge":
            return self._sent - self._merge()
        if self._delivery.mode != "append":
            values: list[object] = []
            within = [
                condition(found, bound, values)
                if (found := self._table.find(bound.column))
                else str(bound.or_null)
                for bound in self._delivery.window
            ]
            self._session.run(f"delete from {self._name} where {' and '.join(within) or 'true'}", values)
        self._insert()
        return self._sent

    def _merge(self) -> int:
        """Upsert the rows, and return how many rows and deletions a stored row outranked."""
        outranked = 0
        if self._deletions:
            staged, values = self._deletions
            outranked += self._drop_outranked(staged, values, self._as_read)
            same_key = self._same_key(values, self._as_read)
            self._session.run(f"delete from {self._name} using {staged} where {same_key}")
        staged, values = self._rows
        outranked += self._drop_outranked(staged, values, self._stored)
        if others := [name for name in self._columns if name not in self._key]:
            settings = ", ".join(
                f"{identifier(self._columns[name].name)} = {values[name]}" for name in others
            )
            differs = " or ".join(
                f"({self._stored(name)} is distinct from {values[name]})" for name in others
            )
            self._session.run(
                f"update {self._name} set {settings} from {staged} where "
                f"{self._same_key(values)} and ({differs})"
            )
        # Not NOT EXISTS: Snowflake refuses some correlated subqueries, and does not document which.
        self._session.run(f"delete from {staged} using {self._name} where {self._same_key(values)}")
        self._insert()
        return outranked

    def _drop_outranked(self, staged: str, values: Values, stored: Callable[[str], str]) -> int:
        if (name := self._delivery.order_by or "") not in self._columns:
            return 0
        old, new = stored(name), values[name]
        higher = f"({old} > {new} or ({old} is not null and {new} is null))"
        return self._session.change(
            f"delete from {staged} using {self._name} where {self._same_key(values, stored)} and {higher}"
        )

    def _insert(self) -> None:
        staged, values = self._rows
        names = ", ".join(identifier(each.name) for each in self._columns.values())
        self._session.run(
            f"insert into {self._name} ({names}) select {', '.join(values.values())} from {staged}"
        )

    def _same_key(self, values: Values, stored: Callable[[str], str] | None = None) -> str:
        stored = stored or self._stored
        return (
            " and ".join(f"({stored(name)} is not distinct from {values[name]})" for name in self._key)
            or "true"
        )

    def _as_read(self, name: str) -> str:
        """Give a stored value as it is read back, which is without another writer's nanoseconds."""
        is_timestamp = self._columns[name].kind in ("timestamp", "datetime")
        return f"date_trunc('microsecond', {self._stored(name)})" if is_timestamp else self._stored(name)

    def _stored(self, name: str) -> str:
        return f"{identifier(self._table.name.name)}.{identifier(self._columns[name].name)}"

    def _stage(self, rows: Rows) -> tuple[str, Values]:
        types = self._delivery.types
        names = [name for name in self._columns if name in rows.schema.names] or rows.schema.names[:1]
        table, count = self._loader.load([(name, types[name]) for name in names], self._batches(rows, names))
        self._sent += count
        values = dict.fromkeys(self._columns, "null")
        for index, name in enumerate(names):
            if name in self._columns and name not in self._delivery.untyped:
                is_variant = self._columns[name].kind == "json"
                values[name] = f"parse_json({table.sql}.c{index})" if is_variant else f"{table.sql}.c{index}"
        return table.sql, values

    def _batches(self, rows: Rows, names: list[str]) -> Iterator[pa.RecordBatch]:
        for batch in rows.open():
            self._delivery.check_deadline()
            for name in names:
                if name in self._columns and _is_too_long(batch[name], self._columns[name]):
                    raise self._matched.mismatch(name, "is too short for some of the values")
            yield batch.select(names)


def _is_too_long(values: pa.Array, column: TableColumn) -> bool:
    """Detect text that is too long. Snowflake would refuse it too, but show it in its query history."""
    if not (column.lengths and pa.types.is_string(values.type)):
        return False
    return (pc.max(pc.utf8_length(values)).as_py() or 0) not in column.lengths
