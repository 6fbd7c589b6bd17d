"""A dataset's table, in which each row has the versions in which it came and went, and its view."""

import hashlib
from collections.abc import Mapping

from patternops_core.contracts.backend import Snapshot
from patternops_core.contracts.manifest import DatasetState, Manifest
from patternops_core.providers.snowflake.engine.layout import (
    create_head,
    head_table,
    rows_table,
    stored_column,
)
from patternops_core.providers.snowflake.session import Session
from patternops_core.toolkit.engine.warehouse import (
    ADDRESS,
    VERSION,
    RowRevision,
    filled_types,
    view_types,
)
from patternops_core.toolkit.transpiler.dialects.snowflake.casts import SnowflakeCasts
from patternops_core.toolkit.transpiler.dialects.snowflake.syntax import (
    holds_unless,
    identifier,
    native,
    typed,
)
from patternops_core.toolkit.transpiler.selects import listing
from patternops_core.toolkit.transpiler.terms import Table, Term

_MARKS = f"_came bigint, _went bigint, {ADDRESS} bigint, {VERSION} bigint"
_MOST_ROWS_A_STATEMENT = 2**37


def stored_rows(snapshot: Snapshot, types: Mapping[str, str], zone: str, since: int = 0) -> Table:
    """Select a snapshot's rows with these columns. Those that it lacks are NULL."""
    own = filled_types(snapshot.state)

    def value(name: str, type_: str) -> str:
        if name in (ADDRESS, VERSION):
            return f"r.{name}" if snapshot.manifest else typed("null", "integer").sql
        if name not in own:
            return typed("null", type_).sql
        return SnowflakeCasts(zone).convert(Term(f"r.{stored_column(name, own[name])}", own[name]), type_).sql

    values = listing([value(*each) for each in types.items()])
    if snapshot.manifest is None:
        return Table(f"(select {values} where false)", tuple(types.items()))
    version, dataset = snapshot.manifest.version, snapshot.dataset
    # Asked in the same statement, so that pruning cannot take rows away unnoticed.
    kept = f"(select {holds_unless(f'max(oldest) > {version}', 'pruned')} from {head_table(dataset)})"
    where = f"{kept} and _came <= {version} and (_went is null or _went > {version}) and {VERSION} > {since}"
    return Table(f"(select {values} from {rows_table(dataset)} r where {where})", tuple(types.items()))


class Revision(RowRevision):
    def __init__(self, session: Session, zone: str, head: Snapshot, manifest: Manifest) -> None:
        super().__init__(head, manifest)
        self._session, self._zone = session, zone
        self._table = rows_table(manifest.dataset)
        self._inserts = 0

    def add_columns(self) -> None:
        """Create the table or add its missing columns. That changes no row that a reader sees."""
        session, dataset = self._session, self._manifest.dataset
        before, after = self._head.state, self._manifest.state
        present = filled_types(before).items() if self._head.manifest else ()
        lacking = {
            stored_column(*each): native(each[1]) for each in self._types.items() if each not in present
        }
        if not self._head.manifest:
            create_head(session, dataset)
            columns = "".join(f", {name} {type_}" for name, type_ in lacking.items())
            session.define(f"create table if not exists {self._table} ({_MARKS}{columns})")
        if lacking:  # An attempt that did not land may have left other columns.
            found = {
                each.name.upper() for each in session.run(f"select * from {self._table} limit 0").description
            }
            for name in [name for name in lacking if name not in found]:
                session.define(f"alter table {self._table} add column if not exists {name} {lacking[name]}")
        if after.has_data and (not before.has_data or set(_shown(before)) < set(_shown(after))):
            refresh_view(session, dataset, after)

    def _stored(self, snapshot: Snapshot, types: Mapping[str, str]) -> Table:
        return stored_rows(snapshot, types, self._zone)

    def _insert(self, rows: Table) -> int:
        """Insert rows, each with a new address. That holds while a commit inserts at most twice."""
        version, names = (
            self._manifest.version,
            ", ".join(stored_column(*each) for each in self._types.items()),
        )
        first = (2 * version + self._inserts) * _MOST_ROWS_A_STATEMENT
        self._inserts += 1
        return self._session.change(
            f"insert into {self._table} ({names}, {VERSION}, _came, {ADDRESS}) "
            f"select t.*, {version}, {first} + row_number() over (order by null) from {rows.sql} t"
        )

    def _close(self, addresses: Table | None) -> int:
        if not self._head.state.total_rows:
            return 0
        version, among = self._manifest.version, f" and {ADDRESS} in {addresses.sql}" if addresses else ""
        return self._session.change(
            f"update {self._table} set _went = {version} where _went is null and _came < {version}{among}"
        )


def refresh_view(session: Session, dataset: str, state: DatasetState) -> None:
    """Replace the view if the head notes other columns. That also repairs a change cut short by a crash."""
    items = ", ".join(_shown(state))
    digest, head = hashlib.sha256(items.encode()).hexdigest(), head_table(dataset)
    if state.has_data and session.rows(f"select shown from {head}") != [(digest,)]:
        session.define(
            f"create or replace view {identifier(dataset)} copy grants as "
            f"select {items} from {rows_table(dataset)} where _went is null"
        )
        session.run(f"update {head} set shown = ?", [digest])


def _shown(state: DatasetState) -> list[str]:
    """List the view's columns, in capitals so that they can be named without quotes."""
    filled = filled_types(state)
    return [
        f"{stored_column(name, type_) if name in filled else typed('null', type_).sql} "
        f"as {identifier(name.upper())}"
        for name, type_ in view_types(state)
    ]
