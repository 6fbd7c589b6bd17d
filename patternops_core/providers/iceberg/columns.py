"""A delivery's columns in Iceberg's types, with schema evolution. A lossy change is refused."""

import pyarrow as pa
from pyiceberg import types
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.schema import Schema
from pyiceberg.table import Transaction
from pyiceberg.table.update.schema import UpdateSchema

from patternops_core.contracts.delivery import Delivery
from patternops_core.contracts.errors import TerminalError
from patternops_core.definition.types import family, precision_and_scale
from patternops_core.toolkit.database.evolution import cannot_widen, plan_renames, wider_type
from patternops_core.toolkit.database.model import TableColumn

_RETYPE = "cast it in the dataset, or rename the table's, so that a new one is added"
_TYPES = {
    "text": types.StringType(),
    "json": types.StringType(),
    "integer": types.LongType(),
    "float": types.DoubleType(),
    "boolean": types.BooleanType(),
    "date": types.DateType(),
    "time": types.TimeType(),
    "timestamp": types.TimestamptzType(),
    "datetime": types.TimestampType(),
    "binary": types.BinaryType(),
}


def iceberg_type(type_: str) -> types.IcebergType:
    return types.DecimalType(*precision_and_scale(type_)) if family(type_) == "decimal" else _TYPES[type_]


def known_types(delivery: Delivery) -> dict[str, types.IcebergType]:
    return {
        name: iceberg_type(type_) for name, type_ in delivery.types.items() if name not in delivery.untyped
    }


def new_schema(delivery: Delivery) -> Schema:
    numbered = enumerate(known_types(delivery).items(), 1)
    return Schema(*(types.NestedField(id_, name, type_, required=False) for id_, (name, type_) in numbered))


def add_columns(transaction: Transaction, delivery: Delivery) -> None:
    present = {field.name.lower() for field in transaction.table_metadata.schema().fields}
    if missing := {name: each for name, each in known_types(delivery).items() if name not in present}:
        with transaction.update_schema() as update:
            for name, type_ in missing.items():
                update.add_column((name,), type_)


class Columns:
    def __init__(self, schema: Schema, delivery: Delivery) -> None:
        self._table = delivery.table
        self._fields = {field.name: field for field in schema.fields}
        self.arrow: pa.Schema = schema_to_pyarrow(schema, include_field_ids=False)
        spelt = {name.lower(): name for name in self._fields}
        self.theirs = {name: spelt[name] for name in delivery.types if name in spelt}
        """The table's name for each of the delivery's."""
        for name, type_ in known_types(delivery).items():
            if not _keeps(self._fields[spelt[name]].field_type, type_):
                fault = f"would not keep values of type {delivery.types[name]} as they are"
                raise self._mismatch(spelt[name], f"{fault}; {_RETYPE}")

    def renamed(self, rows: pa.Table) -> pa.Table:
        """Those of a delivery's columns that the table has, under its names and in its types."""
        given = {self.theirs[name]: rows[name] for name in rows.column_names if name in self.theirs}
        kept = rows.select([])  # It keeps the number of rows, even if no column is left.
        for name, values in given.items():
            kept = kept.append_column(name, self._cast(name, values))
        return kept

    def converted(self, rows: pa.Table) -> pa.Table:
        """Give stored rows in the types that the table has now."""
        for index, name in enumerate(rows.column_names):
            rows = rows.set_column(index, self.arrow.field(name), self._cast(name, rows[name]))
        return rows

    def completed(self, rows: pa.Table) -> pa.Table:
        """With every column of the table."""
        arrays = []
        for field in self.arrow:
            given = field.name in rows.column_names
            values = self._cast(field.name, rows[field.name]) if given else pa.nulls(len(rows), field.type)
            if values.null_count and not field.nullable:
                raise self._mismatch(field.name, "is required, and some rows lack it; make it optional")
            arrays.append(values)
        return pa.table(arrays, schema=self.arrow)

    def _cast(self, name: str, values: pa.ChunkedArray) -> pa.ChunkedArray:
        wanted = self.arrow.field(name).type
        if values.null_count == len(values):
            return pa.chunked_array([pa.nulls(len(values), wanted)])
        try:
            if pa.types.is_integer(values.type) and pa.types.is_decimal(wanted):
                values = values.cast(pa.decimal128(19))  # Arrow judges a direct cast by types, not values.
            return values.cast(wanted)
        except pa.ArrowInvalid:
            raise self._mismatch(name, "is too narrow for some of the values; widen it") from None

    def _mismatch(self, name: str, fault: str) -> TerminalError:
        type_ = self._fields[name].field_type
        return TerminalError(
            f"cannot publish to `{self._table}`: its column `{name}` is {type_}, which {fault}"
        )


def _keeps(stored: types.IcebergType, coming: types.IcebergType) -> bool:
    """Too large a number is refused when it is cast. Too fine a one would be rounded."""
    is_whole = isinstance(coming, types.LongType)
    if isinstance(stored, types.DecimalType):
        return is_whole or (isinstance(coming, types.DecimalType) and coming.scale <= stored.scale)
    return stored == coming or (is_whole and isinstance(stored, types.IntegerType))


_INTEGER_DIGITS = {types.IntegerType: 10, types.LongType: 19}


def rename_columns(transaction: Transaction, delivery: Delivery) -> None:
    names = [field.name for field in transaction.table_metadata.schema().fields]
    for old, new in plan_renames(names, delivery).items():
        with transaction.update_schema() as update:
            update.rename_column((old,), new)


def widen_columns(transaction: Transaction, delivery: Delivery) -> dict[str, types.NestedField]:
    """Widen the columns, and return the fields that were replaced, whose values must be rewritten.

    Iceberg changes only a decimal's precision in place. Any other type needs a new field.
    """
    replaced = {}
    for field in transaction.table_metadata.schema().fields:
        name, column = field.name.lower(), _column(field)
        if name not in delivery.widened or name in delivery.untyped:
            continue
        if not (wider := wider_type(column, delivery.types[name])):
            continue
        old, new = field.field_type, iceberg_type(wider)
        if (
            isinstance(old, types.DecimalType)
            and isinstance(new, types.DecimalType)
            and old.scale == new.scale
        ):
            with transaction.update_schema() as update:
                update.update_column((field.name,), new)
        elif role := _role(transaction, field):
            fix = "create the table again with that type, or drop it and run again"
            raise cannot_widen(delivery.table, column, str(new), f"it is part of the table's {role}; {fix}")
        else:
            _replace(transaction, field, new)
            replaced[field.name] = field
    return replaced


def _replace(transaction: Transaction, field: types.NestedField, type_: types.IcebergType) -> None:
    names = [each.name for each in transaction.table_metadata.schema().fields]
    # A required field can be added here, since the same commit gives every row its value.
    with UpdateSchema(transaction, allow_incompatible_changes=True) as update:
        update.delete_column((field.name,))
        update.add_column((field.name,), type_, field.doc, field.required)
    if following := names[names.index(field.name) + 1 :]:
        with transaction.update_schema() as update:
            update.move_before((field.name,), (following[0],))


def _role(transaction: Transaction, field: types.NestedField) -> str | None:
    """Name what refers to the field by its id, and so would break without it."""
    metadata = transaction.table_metadata
    roles = {
        "partitioning": [each.source_id for spec in metadata.partition_specs for each in spec.fields],
        "sort order": [each.source_id for order in metadata.sort_orders for each in order.fields],
        "identifier": metadata.schema().identifier_field_ids,
    }
    return next((role for role, ids in roles.items() if field.field_id in ids), None)


def _column(field: types.NestedField) -> TableColumn:
    name, type_ = field.name, field.field_type
    if isinstance(type_, types.DecimalType):
        return TableColumn(name, str(type_), "decimal", scale=type_.scale, digits=type_.precision)
    if digits := _INTEGER_DIGITS.get(type(type_)):
        return TableColumn(name, str(type_), "integer", scale=0, digits=digits, is_binary=True)
    return TableColumn(name, str(type_), str(type_), ("date",) if isinstance(type_, types.DateType) else ())
