"""A dataset as a table in which each row has the versions in which it came and went."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping

from sqlglot import exp

from patternops_core.contracts.backend import STORED, Change, Snapshot
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.manifest import MANIFEST_FORMAT, DatasetState, Manifest, row_types
from patternops_core.contracts.relation import HIDDEN_COLUMNS, Relation
from patternops_core.sql.build import cast, column, named, select
from patternops_core.toolkit.transpiler.terms import Table

VERSION, ADDRESS = "_version", "_address"


def filled_types(state: DatasetState) -> dict[str, str]:
    """A column that has shown no value yet is not stored, so that it can still take any type."""
    untyped = {each.name for each in state.columns if not each.settled}
    return {name: type_ for name, type_ in row_types(state).items() if name not in untyped}


def view_types(state: DatasetState) -> list[tuple[str, str]]:
    """The hidden columns come first, so that a new column is added at the end."""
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
        """Its rows with these columns."""

    @abstractmethod
    def _insert(self, rows: Table) -> int:
        """Their columns are the filled ones, and the version in which each row last changed."""

    @abstractmethod
    def _close(self, addresses: Table | None) -> int:
        """Marks these of the head's rows as gone, or all of them."""
