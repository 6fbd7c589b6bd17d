"""The base of engines that keep datasets in their own tables, as PostgreSQL and Snowflake do.

Manifests are rows of `_commits`. A dataset is a table in which each row has the versions in which it was
added and removed. Attachments and checkpoints are tables too, listed in `_parts`.
"""

import json
from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from typing import Any, Generic, Protocol, TypeVar

from sqlglot import exp

from patternops_core.contracts.backend import STORED, Change, Snapshot
from patternops_core.contracts.errors import StageError, TerminalError, UnknownOutcomeError
from patternops_core.contracts.manifest import MANIFEST_FORMAT, DatasetState, Manifest, row_types
from patternops_core.contracts.relation import HIDDEN_COLUMNS, Relation
from patternops_core.sql.build import cast, column, named, select
from patternops_core.toolkit.engine.rendering_backend import RenderingBackend
from patternops_core.toolkit.transpiler.queries import render_query
from patternops_core.toolkit.transpiler.scope import Scope
from patternops_core.toolkit.transpiler.terms import Table

VERSION, ADDRESS = "_version", "_address"
_PAGE = 200


class Session(Protocol):
    @property
    def is_lost(self) -> bool: ...

    def rows(self, sql: str, values: Sequence[object] = ...) -> list[tuple[Any, ...]]: ...

    def interrupt(self) -> None: ...

    def close(self) -> None: ...


SessionT = TypeVar("SessionT", bound=Session)


class WarehouseLedger(ABC, Generic[SessionT]):
    """Reads the commits from the engine's tables. Each query gets its session from `connect`."""

    prefix = ""
    """What qualifies the name of a table in the engine's schema."""
    placeholder = "?"

    def __init__(self, connect: Callable[[], AbstractContextManager[SessionT]]) -> None:
        self._connect = connect

    def head(self, dataset: str) -> Snapshot:
        return self._latest(dataset, "true") or Snapshot(dataset, None)

    def history(self, latest: Manifest) -> Iterator[Manifest]:
        yield latest
        earlier = f"version < {self.placeholder}"
        while latest.parent and (page := self._manifests(latest.dataset, earlier, [latest.version], _PAGE)):
            yield from page
            latest = page[-1]

    def audit_anchor(self) -> str | None:
        return next((text for (text,) in self._rows(f"select witness from {self.prefix}_store")), None)

    def checkpoints(self, dataset: str) -> dict[str, str]:
        query = f"select name, note from {self.prefix}_parts where dataset = {self.placeholder}"
        return dict(self._rows(f"{query} and note is not null", [dataset]))

    def is_fragmented(self, snapshot: Snapshot) -> bool:
        """Never compact, since the engine looks after its own storage."""
        return False

    def _latest(self, dataset: str, condition: str, *values: object) -> Snapshot | None:
        found = self._manifests(dataset, condition, values, 1)
        return Snapshot(dataset, found[0]) if found else None

    def _manifests(self, dataset: str, condition: str, values: Sequence[object], most: int) -> list[Manifest]:
        query = f"""select manifest from {self.prefix}_commits
            where dataset = {self.placeholder} and {condition} order by version desc limit {most}"""
        return [read_manifest(text) for (text,) in self._rows(query, [dataset, *values])]

    def _rows(self, query: str, values: Sequence[object] = ()) -> list[Any]:
        """Run a query. Reading creates nothing, so it has no rows while the tables are missing."""
        with self._connect() as session:
            return session.rows(query, values) if self._has_tables(session) else []

    @abstractmethod
    def _has_tables(self, session: SessionT) -> bool: ...


class WarehouseBackend(RenderingBackend, Generic[SessionT]):
    """One attempt's session in such an engine."""

    def __init__(self, connect: Callable[[], SessionT]) -> None:
        super().__init__()
        self._connect, self._session = connect, connect()
        self._ordered: dict[str, Table] = {}
        """Stored rows in the order in which they were written, by relation."""

    def read_attachments(self, dataset: str, names: Sequence[str]) -> Relation:
        found = self._parts(dataset, names)
        if not found.keys() >= set(names):
            raise TerminalError(f"this run's version of {dataset} is no longer kept; start a new run")
        parts = map(found.__getitem__, names)
        return self._united([Table(table, tuple(map(tuple, json.loads(text)))) for table, text in parts])

    def read_checkpoint(self, dataset: str, name: str) -> Relation:
        return self.read_attachments(dataset, [name])

    def interrupt(self) -> None:
        self._session.interrupt()

    def close(self) -> None:
        self._session.close()

    def _register_stored(self, snapshot: Snapshot, rows: Table, order: str) -> Relation:
        """Register a dataset's rows. `order` is their written order, in which they are streamed."""
        relation = self._register(rows)
        if snapshot.manifest:
            self._ordered[relation.name] = Table(f"{rows.sql[:-1]} order by {order})", rows.columns)
        return relation

    def _render_ordered(self, query: exp.Query) -> Table:
        return render_query(self._renderer(ChainMap(self._ordered, self._tables)), query, Scope())

    def _has_landed(self, manifest: Manifest, error: StageError) -> bool:
        """Look up, in a new session, a commit that got no answer."""
        try:
            with closing(self._connect()) as session:
                return self._finds_commit(session, manifest)
        except StageError:
            raise UnknownOutcomeError(
                f"the commit to {manifest.dataset} may not have landed: {error}"
            ) from None

    @contextmanager
    def _any_session(self) -> Iterator[SessionT]:
        """Give the session, or a new one if it is lost: the ledger must still tell if a commit landed."""
        if self._session.is_lost:
            with closing(self._connect()) as session:
                yield session
        else:
            yield self._session

    @abstractmethod
    def _parts(self, dataset: str, names: Sequence[str]) -> Mapping[str, tuple[str, str]]:
        """Find attachments and checkpoints by name: each one's table, and its columns as JSON."""

    @abstractmethod
    def _finds_commit(self, session: SessionT, manifest: Manifest) -> bool:
        """Take the dataset's lock, which waits for a commit in flight to end, and then look for this one."""


def filled_types(state: DatasetState) -> dict[str, str]:
    """Give the stored columns. One that has had no value is left out, so that it can take any type."""
    untyped = {each.name for each in state.columns if not each.settled}
    return {name: type_ for name, type_ in row_types(state).items() if name not in untyped}


def view_types(state: DatasetState) -> list[tuple[str, str]]:
    """List the view's columns, the hidden ones first, so that a new column is added at the end."""
    return sorted(row_types(state).items(), key=lambda each: each[0] not in HIDDEN_COLUMNS)


def read_manifest(text: str) -> Manifest:
    if (found := json.loads(text)["format"]) > MANIFEST_FORMAT:
        raise TerminalError(
            f"a manifest is in format {found}, and this release knows {MANIFEST_FORMAT}; upgrade PatternOps"
        )
    return Manifest.model_validate_json(text)


class RowRevision(ABC):
    """Takes a dataset's table from one version to the next."""

    def __init__(self, head: Snapshot, manifest: Manifest) -> None:
        self._head, self._manifest = head, manifest
        self._types = filled_types(manifest.state)

    def write(
        self, change: Change, register: Callable[[Table], Relation], render: Callable[[exp.Query], Table]
    ) -> None:
        head, version, types = self._head, self._manifest.version, self._types

        def stored(wanted: Mapping[str, str]) -> Relation:
            return register(
                self._stored(change.rows_of or head, {**wanted, VERSION: "integer", ADDRESS: "address"})
            )

        def insert(rows: Relation | exp.Query, changed: exp.Expr) -> int:
            values = [*(cast(column(name), type_) for name, type_ in types.items()), changed]
            return self._insert(render(select(values, rows)))

        total, old_types = head.state.total_rows, filled_types(head.state)
        retyped = any(types.get(name, type_) != type_ for name, type_ in old_types.items())
        if change.replace_all:
            total -= self._close(None)
        elif change.rewrite is not None:
            old = stored(row_types((change.rows_of or head).state))
            kept = [name for name in (*HIDDEN_COLUMNS, VERSION) if name in old.columns]
            rows = select(
                [*(named(value.copy(), name) for name, value in change.rewrite.items()), *kept], old
            )
            total += insert(rows, column(VERSION)) - self._close(None)
        elif change.remove is not None or retyped:
            old = stored(row_types(self._manifest.state))
            goes = change.remove or exp.false()
            if retyped:
                stays = exp.not_(exp.Coalesce(this=goes.copy(), expressions=[exp.false()]))
                total += insert(
                    select([exp.Star()], old, STORED).where(stays), column(VERSION)
                ) - self._close(None)
            else:
                total -= self._close(render(select([ADDRESS], old, STORED).where(goes.copy())))
        if change.add is not None and change.rewrite is None:
            total += insert(change.add, exp.convert(version))
        if total != self._manifest.state.total_rows:
            raise TerminalError(
                f"the dataset would have {total:,} rows, not {self._manifest.state.total_rows:,} as counted, "
                "so nothing was committed; was its table changed by another tool?"
            )

    @abstractmethod
    def _stored(self, snapshot: Snapshot, types: Mapping[str, str]) -> Table:
        """Select a snapshot's rows with these columns."""

    @abstractmethod
    def _insert(self, rows: Table) -> int:
        """Insert rows that have the filled columns, and the version in which each last changed."""

    @abstractmethod
    def _close(self, addresses: Table | None) -> int:
        """Mark these of the head's rows as gone, or all of them."""
