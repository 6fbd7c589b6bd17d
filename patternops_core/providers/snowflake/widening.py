"""Widens a column. Snowflake changes only a precision in place, so any other change swaps in a copy.

Each step of a swap commits by itself. The original keeps its values until a complete copy has its name, and
the next delivery undoes a swap that was cut short before that point.
"""

import re
import secrets

from patternops_core.contracts.errors import CommitConflictError, TerminalError
from patternops_core.definition.types import precision_and_scale
from patternops_core.providers.snowflake.catalog import check_name, sql_name
from patternops_core.providers.snowflake.session import Session
from patternops_core.toolkit.database import evolution
from patternops_core.toolkit.database.model import Table, TableColumn
from patternops_core.toolkit.database.session import Cause
from patternops_core.toolkit.transpiler.dialects.snowflake.syntax import identifier, native

_COPY = re.compile("PATTERNOPS_NEW_[0-9A-F]{8}")
_ORIGINAL = re.compile("PATTERNOPS_OLD_[0-9A-F]{8}_(.+)", re.DOTALL)
_NOT_COPIED = ("default", "primary key", "unique key", "expression", "comment", "policy name")


def set_aside(table: Table, name: str) -> TableColumn | None:
    """Find the column that has the values of `name` while a swap is unfinished."""
    originals = ((each, _ORIGINAL.fullmatch(each.name)) for each in table.columns)
    return next((each for each, found in originals if found and found[1].lower() == name.lower()), None)


def clean_up(session: Session, table: Table) -> bool:
    """Remove what an unfinished swap left behind, and tell whether there was any."""
    names = [each.name for each in table.columns]
    copies = list(filter(_COPY.fullmatch, names))
    originals = {name: found[1] for name in names if (found := _ORIGINAL.fullmatch(name))}
    absent = [name for name in originals.values() if name not in names]
    if len(set(absent)) < len(absent):
        fix = "give the one with the right values its name back, and drop the other"
        raise session.failure(Cause(f"two `PATTERNOPS_OLD_` columns are left of `{absent[0]}`; {fix}"))
    # Copies go first, so that a concurrent swap cannot finish with one that has become stale.
    for name in copies:
        _alter(session, table, f"drop column {identifier(name)}")
    for name, own in originals.items():
        if own in absent:
            rename_column(session, table, name, own)
        else:
            _alter(session, table, f"drop column {identifier(name)}")
    return bool(copies or originals)


def rename_column(session: Session, table: Table, old: str, new: str) -> None:
    _alter(session, table, f"rename column {identifier(old)} to {identifier(new)}")


class Widening:
    """One column's change of type. Creating it only checks that the change is possible."""

    def __init__(self, session: Session, given: str, table: Table, column: TableColumn, wider: str) -> None:
        self._session, self._table, self._column, self._type = session, table, column, native(wider)
        self._name = sql_name(table.name)
        self._in_place = column.scale is not None and precision_and_scale(wider)[1] == column.scale
        if not self._in_place and (reason := self._obstacle(wider)):
            raise evolution.cannot_widen(given, column, self._type, reason)

    def run(self) -> None:
        session, table, name = self._session, self._table, self._column.name
        if self._in_place:
            _alter(session, table, f"alter column {identifier(name)} set data type {self._type}")
            return
        token = secrets.token_hex(4).upper()
        copy, original = f"PATTERNOPS_NEW_{token}", f"PATTERNOPS_OLD_{token}_{name}"
        check_name(session, original)
        _alter(session, table, f"add column {identifier(copy)} {self._type}")
        try:
            self._fill(copy, name)
            rename_column(session, table, name, original)
            self._fill(copy, original)  # Rows may have been written since the first pass.
            rename_column(session, table, copy, name)
        except TerminalError:
            if copy in self._described():
                raise
            raise session.failure(Cause("another run changed its columns", CommitConflictError)) from None
        _alter(session, table, f"drop column if exists {identifier(original)}")

    def _fill(self, copy: str, source: str) -> None:
        target, value = identifier(copy), f"cast({identifier(source)} as {self._type})"
        self._session.run(
            f"update {self._name} set {target} = {value} where {target} is distinct from {value}"
        )

    def _obstacle(self, wider: str) -> str | None:
        session, name = self._session, self._column.name
        by_hand = "replace it with a column of that type yourself, or drop the table and run again"
        facts = self._described()[name]
        if facts["null?"] == "N" or any(facts.get(each) not in (None, "", "N") for each in _NOT_COPIED):
            return f"a copy of it would lose its constraint, default, comment or policy; {by_hand}"
        if views := self._views():
            return evolution.view_in_the_way(views)
        if self._hides_rows():
            return f"the role cannot see all of the table's rows; {by_hand}"
        whole = evolution.digits_at_risk(self._column, wider)
        if whole is not None and session.rows(
            f"select 1 from {self._name} where abs({identifier(name)}) >= {10**whole} limit 1"
        ):
            return evolution.TOO_LARGE
        return None

    def _described(self) -> dict[str, dict[str, object]]:
        cursor = self._session.run(f"describe table {self._name}")
        headings = [each.name.lower() for each in cursor.description]
        return {row[0]: dict(zip(headings, row, strict=True)) for row in cursor.fetchall()}

    def _views(self) -> list[str]:
        """Find views by their text, since Snowflake's own list of dependencies is hours behind."""
        table, column = (
            re.compile(rf"(?<![\w$]){re.escape(each)}(?![\w$])", re.IGNORECASE)
            for each in (self._table.name.name, self._column.name)
        )
        views = self._session.rows(
            "select table_schema, table_name, view_definition from information_schema.views "
            "where upper(table_schema) <> 'INFORMATION_SCHEMA' order by 1, 2"
        )
        return [
            f"{schema}.{name}"
            for schema, name, text in views
            if text and table.search(text) and (column.search(text) or re.search(r"(?<!\()\*", text))
        ]

    def _hides_rows(self) -> bool:
        """Detect a row access policy, whose hidden rows would not be copied."""
        query = (
            "select 1 from information_schema.tables where table_schema = ? and table_name = ? "
            f"and row_count > (select count(*) from {self._name})"
        )
        return bool(self._session.rows(query, [self._table.name.schema, self._table.name.name]))


def _alter(session: Session, table: Table, action: str) -> None:
    session.define(f"alter table {sql_name(table.name)} {action}")
