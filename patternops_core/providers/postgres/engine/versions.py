"""A dataset's table, in which each row has the versions in which it came and went."""

from collections.abc import Mapping

from patternops_core.contracts.backend import Snapshot
from patternops_core.contracts.manifest import DatasetState, Manifest
from patternops_core.providers.postgres.engine.ledger import Layout, identifier, stored_column
from patternops_core.providers.postgres.engine.session import Session
from patternops_core.toolkit.engine.warehouse import (
    ADDRESS,
    VERSION,
    RowRevision,
    filled_types,
    view_types,
)
from patternops_core.toolkit.transpiler.dialects.postgres.casts import column_type, convert, quoted, typed
from patternops_core.toolkit.transpiler.selects import listing
from patternops_core.toolkit.transpiler.terms import Table, Term

_MARKS = "_came bigint not null, _went bigint, _place bigint not null, _version bigint not null"


def stored_rows(layout: Layout, snapshot: Snapshot, types: Mapping[str, str], since: int = 0) -> Table:
    """Select a snapshot's rows with these columns. Those that it lacks are NULL."""
    own = filled_types(snapshot.state)
    marks = {VERSION: VERSION, ADDRESS: "ctid"}
    values = [
        marks.get(name)
        or (
            convert(Term(stored_column(name, own[name]), own[name]), type_)
            if name in own
            else typed("null", type_)
        ).sql
        for name, type_ in types.items()
    ]
    if snapshot.manifest is None:
        return Table(f"(select {listing(values)} where false)", tuple(types.items()))
    version, name = snapshot.manifest.version, quoted(snapshot.dataset)
    # Asked in the same statement, so that pruning cannot take rows away unnoticed.
    own_row = f"{layout.schema}._datasets where name = {name}"
    kept = f"select pg_temp.still_kept(name, oldest, {version}) from {own_row}"
    where = f"({kept}) and _came <= {version} and (_went is null or _went > {version}) and _version > {since}"
    return Table(
        f"(select {listing(values)} from {layout.rows(snapshot.dataset)} where {where})", tuple(types.items())
    )


class Revision(RowRevision):
    def __init__(self, session: Session, layout: Layout, head: Snapshot, manifest: Manifest) -> None:
        super().__init__(head, manifest)
        self._session, self._layout = session, layout
        self._table = layout.rows(manifest.dataset)

    def add_columns(self) -> None:
        """Add the missing columns, in a transaction of its own since readers wait. They see no change."""
        if not self._lacking():
            return
        session = self._session
        with session.transaction():
            self._layout.lock(session, self._manifest.dataset)
            session.run(f"create table if not exists {self._table} ({_MARKS})")
            for name, type_ in self._lacking().items():
                session.run(f"alter table {self._table} add if not exists {name} {column_type(type_)}")

    def refresh_view(self) -> None:
        """Bring the view for outside readers in line with the columns."""
        state, before = self._manifest.state, self._head.state
        if state.removed:
            self._session.run(f"drop view if exists {self._layout.view(self._manifest.dataset)}")
        if not state.has_data or (before.has_data and _shown(state) == _shown(before)):
            return
        view, items = self._layout.view(self._manifest.dataset), _shown(state)
        # A view keeps its grants, and what is built on it, as long as it only gains columns at the end.
        if before.has_data and view_types(before) != view_types(state)[: len(_shown(before))]:
            self._session.run(f"drop view if exists {view}")
        self._session.run(
            f"create or replace view {view} as "
            f"select {', '.join(items)} from {self._table} where _went is null"
        )

    def _stored(self, snapshot: Snapshot, types: Mapping[str, str]) -> Table:
        return stored_rows(self._layout, snapshot, types)

    def _insert(self, rows: Table) -> int:
        names = ", ".join(stored_column(*each) for each in self._types.items())
        return self._session.run(
            f"insert into {self._table} ({names}, _version, _came, _place) "
            f"select *, {self._manifest.version}, row_number() over () from {rows.sql} t"
        ).rowcount

    def _close(self, addresses: Table | None) -> int:
        version, among = self._manifest.version, f" and ctid in {addresses.sql}" if addresses else ""
        return self._session.run(
            f"update {self._table} set _went = {version} where _went is null and _came < {version}{among}"
        ).rowcount

    def _lacking(self) -> dict[str, str]:
        query = "select attname from pg_attribute where attrelid = to_regclass(%s) and not attisdropped"
        present = {identifier(name) for (name,) in self._session.run(query, [self._table])}
        wanted = {stored_column(name, type_): type_ for name, type_ in self._types.items()}
        return {name: type_ for name, type_ in wanted.items() if name not in present}


def _shown(state: DatasetState) -> list[str]:
    filled = filled_types(state)
    return [
        f"{stored_column(name, type_) if name in filled else typed('null', type_).sql} as {identifier(name)}"
        for name, type_ in view_types(state)
    ]
