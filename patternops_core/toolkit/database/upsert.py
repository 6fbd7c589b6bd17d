"""Merges rows into a table by way of a temporary one, at a cost that follows their number.

NULL equals NULL in a key, but no index serves `IS NOT DISTINCT FROM`. So rows are taken in groups, by
which parts of their key are NULL, and each group is matched with plain `=` and `IS NULL`.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

import sqlalchemy as sa

from patternops_core.contracts.delivery import Delivery
from patternops_core.contracts.relation import Rows
from patternops_core.toolkit.database.column_checks import BatchChecker
from patternops_core.toolkit.database.database import Database
from patternops_core.toolkit.database.model import Expression, Table, TableColumn


@dataclass(frozen=True)
class _Group:
    """Rows whose keys are NULL in the same columns."""

    nulls: list[str]
    valued: list[str]
    compared: Callable[[Expression, str], Expression] = lambda value, name: value
    """Gives a stored key, by its column's name, in the form in which it is matched."""
    exact: Callable[[Expression, str], Expression | None] = lambda value, name: None
    """Gives a key in a form that tells apart what its collation does not, if it needs one."""

    def holds(self, rows: sa.FromClause) -> Expression:
        tests = [rows.c[name].is_(None) for name in self.nulls]
        return sa.and_(sa.true(), *tests, *(rows.c[name].is_not(None) for name in self.valued))

    def joins(self, stored: sa.FromClause, staged: sa.FromClause) -> Expression:
        pairs = zip(self._keys(stored, self.compared), self._keys(staged), strict=True)
        return sa.and_(self.holds(stored), *(old == new for old, new in pairs))

    def among(self, rows: sa.FromClause, others: sa.FromClause, *conditions: Expression) -> Expression:
        """Build the condition that one of `rows` has the key of one of `others`."""
        keys = self._keys(others)
        found = sa.select(*keys or [sa.null()]).where(self.holds(others), *conditions).correlate(None)
        own = sa.tuple_(*self._keys(rows, self.compared))
        return sa.and_(self.holds(rows), own.in_(found) if keys else found.select_from(others).exists())

    def _keys(
        self, rows: sa.FromClause, form: Callable[[Expression, str], Expression] = lambda value, name: value
    ) -> list[Expression]:
        """List what must be equal: each key, which an index can find, and its exact form, which decides."""
        keys = {name: form(rows.c[name], name) for name in self.valued}
        exact = (self.exact(key, name) for name, key in keys.items())
        return [*keys.values(), *(each for each in exact if each is not None)]


class Merge:
    def __init__(self, database: Database, table: Table, checker: BatchChecker, delivery: Delivery) -> None:
        self._database = database
        self._execute = database.connection.execute
        self._table = table
        self._stored = table.clause
        self._checker = checker
        self._delivery = delivery
        # A column that the table lacks is NULL on both sides, so it tells no rows apart.
        self._key = {name: checker.columns[name] for name in delivery.key if name in checker.columns}
        self._order = {name: each for name, each in checker.columns.items() if name == delivery.order_by}
        self._types = {each.name: delivery.types[name] for name, each in checker.columns.items()}

    def run(self) -> int:
        """Upsert the rows, and return how many rows and deletions a stored row outranked."""
        outranked = 0
        if self._delivery.deletions:
            staged = self._stage(self._delivery.deletions, self._key | self._order or self._checker.columns)
            # A key that was read from the table must find its row, in whatever format another writer left it.
            for group in (replace(each, compared=self._normalised) for each in self._groups(staged)):
                outranked += self._drop_outranked(staged, group)
                self._delete(staged, group)
        staged = self._stage(self._delivery.rows, self._checker.columns)
        for group in self._groups(staged):
            outranked += self._drop_outranked(staged, group)
            self._update(staged, group)
            self._insert(staged, group)
        return outranked

    def _stage(self, rows: Rows, columns: Mapping[str, TableColumn]) -> sa.TableClause:
        given = {name: each for name, each in columns.items() if name in rows.schema.names}
        table = self._database.create_temporary(self._table, list(columns.values()), list(self._key.values()))
        self._database.load(table, list(given.values()), self._checker.batches(rows, given))
        self._database.analyse(table)
        return table.clause

    def _groups(self, staged: sa.TableClause) -> Iterator[_Group]:
        names = [each.name for each in self._key.values()]
        flags: list[Expression] = [sa.case((staged.c[name].is_(None), 1), else_=0) for name in names]
        for row in self._execute(sa.select(*flags or [sa.null()]).select_from(staged).distinct()).all():
            nulls = [name for name, flag in zip(names, row, strict=False) if flag]
            yield _Group(nulls, [name for name in names if name not in nulls], exact=self._exact_key)

    def _drop_outranked(self, staged: sa.TableClause, group: _Group) -> int:
        if not self._order:
            return 0
        (column,) = self._order.values()
        rivals = staged if self._database.deletes_by_join else staged.alias()
        old, new = self._normalised(self._stored.c[column.name], column.name), rivals.c[column.name]
        old_rank, new_rank = self._exact(old, new, column) or (old, new)
        higher = sa.or_(old_rank > new_rank, sa.and_(old.is_not(None), new.is_(None)))
        outranked = sa.and_(group.holds(rivals), group.joins(self._stored, rivals), higher)
        if not self._database.deletes_by_join:
            outranked = group.among(staged, rivals, outranked)
        return self._execute(staged.delete().where(outranked)).rowcount

    def _delete(self, staged: sa.TableClause, group: _Group) -> None:
        if self._database.deletes_by_join and self._key:
            listed = sa.and_(group.holds(staged), group.joins(self._stored, staged))
        else:
            listed = group.among(self._stored, staged)
        self._execute(self._stored.delete().where(listed))

    def _update(self, staged: sa.TableClause, group: _Group) -> None:
        others = [each for name, each in self._checker.columns.items() if name not in self._key]
        if not others:
            return
        pairs = [self._exact(self._stored.c[each.name], staged.c[each.name], each) for each in others]
        differs = sa.or_(*(pair[0].is_distinct_from(pair[1]) if pair else sa.true() for pair in pairs))
        update = self._stored.update().values({each.name: staged.c[each.name] for each in others})
        self._execute(update.where(group.holds(staged), group.joins(self._stored, staged), differs))

    def _insert(self, staged: sa.TableClause, group: _Group) -> None:
        names = [each.name for each in self._checker.columns.values()]
        rows = sa.select(*(staged.c[name] for name in names)).where(group.holds(staged))
        stored = self._stored.alias()
        if group.valued:
            # As a join, since SQLite would scan a table with no index once for each row of a subquery.
            rows = rows.outerjoin_from(staged, stored, group.joins(stored, staged))
            rows = rows.where(stored.c[group.valued[0]].is_(None))
        else:
            rows = rows.where(~group.among(staged, stored))
        self._execute(self._stored.insert().from_select(names, rows))

    def _normalised(self, value: Expression, name: str) -> Expression:
        return self._database.normalised(value, self._types[name])

    def _exact_key(self, value: Expression, name: str) -> Expression | None:
        column = self._table.find(name)
        return self._database.exact(value, column) if column and column.collated else None

    def _exact(
        self, old: Expression, new: Expression, column: TableColumn
    ) -> tuple[Expression, Expression] | None:
        left, right = self._database.exact(old, column), self._database.exact(new, column)
        return None if left is None or right is None else (left, right)
