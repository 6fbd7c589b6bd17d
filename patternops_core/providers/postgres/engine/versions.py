"""A dataset's table, in which each row has the versions in which it came and went."""

from collections.abc import Callable, Mapping

from sqlglot import exp

from patternops_core.contracts.backend import STORED, Change, Snapshot
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.manifest import DatasetState, Manifest
from patternops_core.contracts.relation import HIDDEN_COLUMNS, Relation
from patternops_core.providers.postgres.engine.layout import Layout, identifier, row_types, stored_column
from patternops_core.providers.postgres.engine.session import Session
from patternops_core.providers.postgres.sql.casts import column_type, convert, quoted, typed
from patternops_core.providers.warehouse.selects import listing
from patternops_core.providers.warehouse.terms import Table, Term
from patternops_core.sql.build import cast, column, named, select

_VERSION, _ADDRESS = "_version", "_address"
_MARKS = "_came bigint not null, _went bigint, _place bigint not null, _version bigint not null"


def stored_rows(layout: Layout, snapshot: Snapshot, types: Mapping[str, str], since: int = 0) -> Table:
    """Its rows with these columns, of which those that it lacks are NULL."""
    own = _filled_types(snapshot.state)
    marks = {_VERSION: _VERSION, _ADDRESS: "ctid"}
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


def in_written_order(rows: Table) -> Table:
    """The server puts new rows wherever it has room."""
    return Table(f"{rows.sql[:-1]} order by _came, _place)", rows.columns)


def _filled_types(state: DatasetState) -> dict[str, str]:
    """A column that has shown no value yet is not stored, so that it can still take any type."""
    unsettled = {each.name for each in state.columns if not each.settled}
    return {name: type_ for name, type_ in row_types(state).items() if name not in unsettled}


class Revision:
    """Takes a dataset's table from one version to the next."""

    def __init__(self, session: Session, layout: Layout, head: Snapshot, manifest: Manifest) -> None:
        self._session, self._layout, self._head, self._manifest = session, layout, head, manifest
        self._table = layout.rows(manifest.dataset)
        self._types = _filled_types(manifest.state)

    def make_room(self) -> None:
        """In a transaction of its own, since it makes readers wait. It changes nothing that they see."""
        if not self._lacking():
            return
        session = self._session
        with session.transaction():
            self._layout.lock(session, self._manifest.dataset)
            session.run(f"create table if not exists {self._table} ({_MARKS})")
            for name, type_ in self._lacking().items():
                session.run(f"alter table {self._table} add if not exists {name} {column_type(type_)}")

    def write(
        self, change: Change, register: Callable[[Table], Relation], render: Callable[[exp.Query], Table]
    ) -> None:
        head, version, types = self._head, self._manifest.version, self._types

        def stored(wanted: Mapping[str, str]) -> Relation:
            return register(stored_rows(self._layout, head, {**wanted, _VERSION: "integer", _ADDRESS: "tid"}))

        def insert(rows: Relation | exp.Query, changed: exp.Expr) -> int:
            values = [*(cast(column(name), type_) for name, type_ in types.items()), changed]
            names = ", ".join(stored_column(*each) for each in types.items())
            return self._session.run(
                f"insert into {self._table} ({names}, _version, _came, _place) "
                f"select *, {version}, row_number() over () from {render(select(values, rows)).sql} t"
            ).rowcount

        def close(condition: str) -> int:
            return self._session.run(
                f"update {self._table} set _went = {version} "
                f"where _went is null and _came < {version} and {condition}"
            ).rowcount

        total, old_types = head.state.total_rows, _filled_types(head.state)
        retyped = any(types.get(name, type_) != type_ for name, type_ in old_types.items())
        if change.replace_all:
            total -= close("true")
        elif change.rewrite is not None:
            old = stored(row_types(head.state))
            kept = [name for name in (*HIDDEN_COLUMNS, _VERSION) if name in old.columns]
            rows = select(
                [*(named(value.copy(), name) for name, value in change.rewrite.items()), *kept], old
            )
            total += insert(rows, column(_VERSION)) - close("true")
        elif change.remove is not None or retyped:
            old = stored(row_types(self._manifest.state))
            goes = change.remove or exp.false()
            if retyped:
                stays = exp.not_(exp.Coalesce(this=goes.copy(), expressions=[exp.false()]))
                total += insert(select([exp.Star()], old, STORED).where(stays), column(_VERSION)) - close(
                    "true"
                )
            else:
                total -= close(f"ctid in {render(select([_ADDRESS], old, STORED).where(goes.copy())).sql}")
        if change.add is not None and change.rewrite is None:
            total += insert(change.add, exp.convert(version))
        if total != self._manifest.state.total_rows:
            raise TerminalError(
                f"the dataset would have {total:,} rows, not {self._manifest.state.total_rows:,} as counted, "
                "so nothing was committed; was its table changed by another tool?"
            )

    def show(self) -> None:
        """Brings the view for outside readers in line with the columns."""
        state, before = self._manifest.state, self._head.state
        if not state.has_data or (before.has_data and _shown(state) == _shown(before)):
            return
        view, items = self._layout.view(self._manifest.dataset), _shown(state)
        # A view keeps its grants, and what is built on it, as long as it only gains columns at the end.
        if before.has_data and _view_types(before) != _view_types(state)[: len(_shown(before))]:
            self._session.run(f"drop view if exists {view}")
        self._session.run(
            f"create or replace view {view} as "
            f"select {', '.join(items)} from {self._table} where _went is null"
        )

    def _lacking(self) -> dict[str, str]:
        query = "select attname from pg_attribute where attrelid = to_regclass(%s) and not attisdropped"
        present = {identifier(name) for (name,) in self._session.run(query, [self._table])}
        wanted = {stored_column(name, type_): type_ for name, type_ in self._types.items()}
        return {name: type_ for name, type_ in wanted.items() if name not in present}


def _view_types(state: DatasetState) -> list[tuple[str, str]]:
    """The hidden columns come first, so that a new column is added at the end."""
    return sorted(row_types(state).items(), key=lambda each: each[0] not in HIDDEN_COLUMNS)


def _shown(state: DatasetState) -> list[str]:
    filled = _filled_types(state)
    return [
        f"{stored_column(name, type_) if name in filled else typed('null', type_).sql} as {identifier(name)}"
        for name, type_ in _view_types(state)
    ]
