"""The receipts table, which lies beside the published ones and records each delivery to them."""

import json
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.types import TypeEngine

from patternops_core.contracts.delivery import Receipt
from patternops_core.contracts.errors import CommitConflictError
from patternops_core.toolkit.database.database import Database
from patternops_core.toolkit.database.model import TableName, quoted
from patternops_core.toolkit.database.review import RECEIPTS_TABLE
from patternops_core.toolkit.database.session import Cause, Operation

FORMAT_VERSION = 1
ANY_KEY = "*"
"""A receipt has a row under this and one under each of its keys, so every look-up uses the index."""
_CONFLICT = Cause("another run delivered to it first", CommitConflictError)


def check_format(newest: int | None, table: str, operation: Operation) -> None:
    """Refuse receipts that a later release has written."""
    if newest and newest > FORMAT_VERSION:
        fault = f"{table} is in format {newest}, and this release knows only {FORMAT_VERSION}"
        raise operation.failure(Cause(f"{fault}; upgrade PatternOps"))


def check_follows(receipt: Receipt, latest: Receipt | None, operation: Operation) -> None:
    """Refuse a receipt that does not follow the latest. Under the table's lock, this is the fence."""
    if receipt.number != (latest.number if latest else 0) + 1:
        raise operation.failure(_CONFLICT)


def read_receipt(number: int, keys: str, note: str | None) -> Receipt:
    return Receipt(number=number, keys=tuple(json.loads(keys)), note=note or "")


class Receipts:
    """The receipts for one table. Use it under that table's lock."""

    def __init__(self, database: Database, table: TableName) -> None:
        self._database = database
        self._table = table
        self._name = TableName(table.schema, database.stored_name(RECEIPTS_TABLE))
        self._rows = self._outline()

    def _outline(self, **options: Any) -> sa.Table:
        def column(name: str, type_: TypeEngine[Any], **options: Any) -> sa.Column[Any]:
            return sa.Column(quoted(self._database.stored_name(name)), type_, key=name, **options)

        columns = [
            column("table_name", sa.Unicode(255), primary_key=True),
            column("publisher", sa.String(255), primary_key=True),
            column("found_by", sa.String(64), primary_key=True),
            column("number", sa.BigInteger(), primary_key=True, autoincrement=False),
            column("format_version", sa.Integer(), nullable=False),
            column("receipt_keys", sa.Text(), nullable=False),
            column("note", sa.Unicode(1000)),
            column("delivered_at", sa.DateTime(timezone=True), nullable=False),
        ]
        return self._name.outline(columns, **options)

    def exists(self) -> bool:
        if not self._database.describe(self._name):
            return False
        newest = self._database.connection.scalar(sa.select(sa.func.max(self._rows.c.format_version)))
        check_format(newest, f"`{self._name}`", self._database.operation)
        return True

    def create_if_missing(self) -> None:
        if self.exists():
            self._database.check_transactional(self._name)
            return
        # Publishers to other tables of the schema may be about to do the same.
        self._database.lock(self._name)
        if not self.exists():
            self._database.create_schema(self._name.schema)
            self._outline(**self._database.table_options()).create(self._database.connection)

    def latest(self, publisher: str, key: str | None = None) -> Receipt | None:
        columns = self._rows.c
        query = sa.select(columns.number, columns.receipt_keys, columns.note).where(
            columns.table_name == self._table.name,
            columns.publisher == publisher,
            columns.found_by == (ANY_KEY if key is None else key),
        )
        row = self._database.connection.execute(query.order_by(columns.number.desc()).limit(1)).first()
        return read_receipt(row[0], row[1], row[2]) if row else None

    def forget(self) -> None:
        self._database.connection.execute(
            self._rows.delete().where(self._rows.c.table_name == self._table.name)
        )

    def publishers(self) -> list[str]:
        columns = self._rows.c
        query = sa.select(columns.publisher).where(columns.table_name == self._table.name).distinct()
        return list(self._database.connection.scalars(query))

    def latest_of_each(self) -> dict[str, Receipt]:
        return {each: found for each in self.publishers() if (found := self.latest(each))}

    def forget_others(self, publisher: str) -> None:
        # A table's only publisher needs no right to delete receipts.
        if others := [each for each in self.publishers() if each != publisher]:
            columns = self._rows.c
            self._database.connection.execute(
                self._rows.delete().where(
                    columns.table_name == self._table.name, columns.publisher.in_(others)
                )
            )

    def add(self, publisher: str, receipt: Receipt) -> None:
        check_follows(receipt, self.latest(publisher), self._database.operation)
        common = {
            "table_name": self._table.name,
            "publisher": publisher,
            "number": receipt.number,
            "format_version": FORMAT_VERSION,
            "receipt_keys": json.dumps(receipt.keys),
            "note": receipt.note,
            "delivered_at": datetime.now(UTC),
        }
        rows = [common | {"found_by": key} for key in dict.fromkeys((ANY_KEY, *receipt.keys))]
        try:
            self._database.connection.execute(self._rows.insert(), rows)
        except sa.exc.IntegrityError:
            raise self._database.failure(_CONFLICT) from None
