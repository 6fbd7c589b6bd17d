"""Gives a table the columns that a delivery needs, under their names and in their types."""

from collections.abc import Mapping
from dataclasses import replace

import sqlalchemy as sa

from patternops_core.contracts.delivery import Alterations, Delivery
from patternops_core.toolkit.database import evolution
from patternops_core.toolkit.database.column_checks import MatchedColumns
from patternops_core.toolkit.database.database import Database
from patternops_core.toolkit.database.model import Table, TableColumn, TableName, quoted
from patternops_core.toolkit.database.session import Cause, Operation


def typed_columns(delivery: Delivery) -> list[str]:
    return [name for name in delivery.types if name not in delivery.untyped]


def has_nothing_to_create(table: Table | None, delivery: Delivery, operation: Operation) -> bool:
    """Detect a dataset that has never had a row, and so has no types. Its table is made when it has."""
    if typed_columns(delivery) or (table and any(map(table.find, delivery.types))):
        return False
    if any(map(len, delivery.rows.open())):
        raise operation.failure(
            Cause("no column has shown a value, and so a type; declare them in `columns`")
        )
    return True


def create_table(database: Database, name: TableName, delivery: Delivery) -> Table:
    columns = [_new_column(database, each, delivery) for each in typed_columns(delivery)]
    searched = _searched_by(delivery)
    # An index waits for all of its columns, since a part of a key is not unique.
    is_whole = set(searched) <= set(typed_columns(delivery))
    names = [database.stored_name(each) for each in searched if is_whole]
    database.create_table(name.outline(columns), names, unique=delivery.mode == "merge")
    return _described(database, name)


def evolve_columns(database: Database, table: Table, delivery: Delivery) -> Table:
    """Widen and rename columns. Where DDL commits by itself, a later delivery does only what is left."""
    renames, changes = _planned(database, table, delivery)
    for column, wider in changes:
        _refuse_overflow(database, table, column, wider)
    for column, wider in changes:
        database.widen(table, column, wider)
    for column, type_ in evolution.widened_columns(table, delivery, renames):
        if type_ == "datetime" and "date" in column.takes:
            database.convert_dates(table, column)
    for old, new in renames.items():
        database.rename_column(table, old, database.stored_name(new))
    return _described(database, table.name) if changes or renames else table


def alterations(database: Database, table: Table, delivery: Delivery) -> Alterations:
    """Say what `evolve_columns` and `add_columns` would do, and refuse a column that would not fit."""
    renames, changes = _planned(database, table, delivery)
    columns = [replace(each, name=renames.get(each.name, each.name)) for each in table.columns]
    renamed = Table(table.name, columns)
    widened = {renames.get(column.name, column.name): wider for column, wider in changes}
    staying = Table(table.name, [each for each in columns if each.name not in widened])
    MatchedColumns(staying, delivery, database.operation, database.type_name)
    added = {name: delivery.types[name] for name in typed_columns(delivery) if not renamed.find(name)}
    for name in added:
        database.check_name(name)
    own = database.own_indexes(table) if delivery.reindex else {}
    dropped = _outdated_indexes(own, delivery, renames)
    return Alterations(added=added, renamed=renames, widened=widened, dropped_indexes=tuple(dropped))


def _planned(
    database: Database, table: Table, delivery: Delivery
) -> tuple[dict[str, str], list[tuple[TableColumn, str]]]:
    """Give the columns' new names, and those that must be widened with their new types."""
    renames = evolution.plan_renames((each.name for each in table.columns), delivery)
    widened = evolution.widened_columns(table, delivery, renames)
    changes = [(column, wider) for column, type_ in widened if (wider := evolution.wider_type(column, type_))]
    for name in renames.values():
        database.check_name(name)
    for column, wider in changes:
        if views := database.dependent_views(table, column):
            raise database.cannot_widen(table, column, wider, evolution.view_in_the_way(views))
    return renames, changes


def _refuse_overflow(database: Database, table: Table, column: TableColumn, wider: str) -> None:
    if (whole := evolution.digits_at_risk(column, wider)) is not None:
        limit: sa.ColumnClause[int] = sa.literal_column(str(10**whole))
        if database.has_any(table, sa.or_(table[column] >= limit, table[column] <= -limit)):
            raise database.cannot_widen(table, column, wider, evolution.TOO_LARGE)


def add_columns(database: Database, table: Table, delivery: Delivery) -> Table:
    missing = [name for name in typed_columns(delivery) if not table.find(name)]
    if not missing:
        return table
    outline = table.name.outline([_new_column(database, name, delivery) for name in missing])
    for column in outline.columns:
        definition = sa.schema.CreateColumn(column).compile(database.connection)
        database.alter(table, f"add {definition}")
    table = _described(database, table.name)
    searched = _searched_by(delivery)
    found = [each for name in searched if (each := table.find(name))]
    if set(missing) & set(searched) and len(found) == len(searched):
        database.create_index(table, found, unique=False)
    return table


def replace_index(database: Database, table: Table, delivery: Delivery) -> None:
    """Index the new key instead of the old, whose unique index would refuse rows that are now right."""
    own = database.own_indexes(table) if delivery.reindex else {}
    outdated, searched = _outdated_indexes(own, delivery, {}), _searched_by(delivery)
    found = [each for name in searched if (each := table.find(name))]
    # The new one comes first, so that where DDL commits by itself, a kill leaves the table with one.
    if outdated and len(outdated) == len(own) and searched and len(found) == len(searched):
        database.create_index(table, found, unique=False)
    for name in outdated:
        database.drop_index(table, name)


def _outdated_indexes(
    indexes: Mapping[str, tuple[list[str], bool]], delivery: Delivery, renames: Mapping[str, str]
) -> list[str]:
    key = {name.lower() for name in delivery.key}
    return [
        name
        for name, (columns, unique) in indexes.items()
        if (unique or key) and {renames.get(each, each).lower() for each in columns} != key
    ]


def _searched_by(delivery: Delivery) -> list[str]:
    return list(dict.fromkeys([*delivery.key, *(bound.column for bound in delivery.window)]))


def _new_column(database: Database, name: str, delivery: Delivery) -> sa.Column[object]:
    database.check_name(name)
    type_ = database.column_type(delivery.types[name], indexed=name in _searched_by(delivery))
    return sa.Column(quoted(database.stored_name(name)), type_)


def _described(database: Database, name: TableName) -> Table:
    table = database.describe(name)
    assert table
    return table
