"""Compares two versions of a dataset inside the engine. Only counts and a few example rows leave it."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from sqlglot import exp

from patternops_core.contracts.backend import Backend, Snapshot
from patternops_core.contracts.data import Data
from patternops_core.contracts.json_values import json_value
from patternops_core.contracts.relation import Relation
from patternops_core.contracts.results import StoredColumn
from patternops_core.definition.fields import uses_key
from patternops_core.definition.problems import DefinitionError, UsageError, advice, listed
from patternops_core.definition.types import common_type
from patternops_core.gate.governance.enforce import governed_columns
from patternops_core.gate.validate.write_rules import content, has_repeats, key_match
from patternops_core.runtime.default_keys import published_key, stored_key
from patternops_core.runtime.deferring import OtherProfile
from patternops_core.runtime.workspace import Workspace
from patternops_core.services.data.datasets import head_of, rows_in, stage_of
from patternops_core.sql.build import any_of, cast, column, count_where, exists, fill, named, select
from patternops_core.sql.conversion import as_text
from patternops_core.sql.measures import count_rows
from patternops_core.sql.results import python_values
from patternops_core.versions.time_travel import version_as_of

_LONGEST_CELL = 200
Row = dict[str, Any]


class SchemaChanges(Data):
    added: dict[str, str]
    removed: dict[str, str]
    retyped: dict[str, tuple[str, str]]
    """The type before, and the type now."""


class ChangedRow(Data):
    key: Row
    before: Row
    after: Row


class Examples(Data):
    added: list[Row] = []
    removed: list[Row] = []
    changed: list[ChangedRow] = []


class Diff(Data):
    """How the dataset differs from the version that it is compared with."""

    dataset: str
    key: list[str]
    """Without one, a row that has changed counts as one removed and one added."""
    added: int
    removed: int
    changed: int
    same: int
    columns: dict[str, int]
    """The changed cells in each column that has any."""
    schema_changes: SchemaChanges
    not_compared: dict[str, str]
    """Columns that both have, each with the reason."""
    examples: Examples


def diff(
    workspace: Workspace,
    dataset: str,
    *,
    against: str | None = None,
    as_of: str | None = None,
    key: Sequence[str] = (),
    examples: int = 0,
) -> Diff:
    if (against is None) == (as_of is None):
        raise UsageError("say what to compare with: either `--against PROFILE` or `--as-of RUN_OR_TIME`")
    head, declared = head_of(workspace, dataset), _declared_classes(workspace, dataset)
    with ExitStack() as closers, workspace.backend() as backend:
        new, skipped = rows_in(workspace, backend, head), {}
        if against is not None:
            other = OtherProfile(workspace, against, closers)
            if not (base := other.ledger.head(dataset)).state.has_data:
                raise UsageError(f"{dataset} has no data in the profile `{against}`, so all its rows are new")
            base = other.governed(base, declared or {})
            skipped = dict.fromkeys(
                other.barred_columns(base), f"`{against}` does not clear its class for defer"
            )
            old = other.read(backend, base)
        else:
            base = version_as_of(backend.ledger, head, as_of or "")
            old = backend.read(base)
        now = {each.name: each for each in governed_columns(declared or {}, backend.ledger, head)}
        before = _by_todays_names(base, head)
        if base.state.mask_key_id != head.state.mask_key_id:
            hashed = (
                each.name
                for name, each in before.items()
                if name in now and uses_key(each.mask) and uses_key(now[name].mask)
            )
            skipped |= dict.fromkeys(hashed, "it is hashed under two different mask keys")
        skipped = {
            name: skipped[each.name] for name, each in before.items() if each.name in skipped and name in now
        }
        types = {
            name: _shared_type(before[name], now[name])
            for name in now
            if name in before and name not in skipped
        }
        key = _key(head, key, types, skipped)
        shown = [
            name
            for name in types
            if declared is not None
            and not any(each.classes or each.detected for each in (before[name], now[name]))
        ]
        comparison = _Comparison(backend, _aligned(old, before, types), _aligned(new, now, types), types, key)
        counts, cells = comparison.by_key(dataset) if key else (comparison.by_content(), {})
        changed, matched = counts
        return Diff(
            dataset=dataset,
            key=key,
            added=count_rows(backend, new) - matched,
            removed=base.state.total_rows - matched,
            changed=changed,
            same=matched - changed,
            columns={name: count for name, count in cells.items() if count},
            schema_changes=SchemaChanges(
                added={name: each.type for name, each in now.items() if name not in before},
                removed={name: each.type for name, each in before.items() if name not in now},
                retyped={
                    name: (each.type, now[name].type)
                    for name, each in before.items()
                    if name in now and each.type != now[name].type
                },
            ),
            not_compared=skipped,
            examples=comparison.examples(shown, examples) if examples and shown else Examples(),
        )


def _declared_classes(workspace: Workspace, dataset: str) -> dict[str, str] | None:
    """None if the pipeline is broken, and so cannot say which columns must not be shown."""
    try:
        stage = stage_of(workspace, dataset)
    except DefinitionError:
        return None
    return stage.upstream_classes if stage else {}


def _by_todays_names(base: Snapshot, head: Snapshot) -> dict[str, StoredColumn]:
    own = {each.name for each in base.state.columns}
    renamed = {
        old: new for new, earlier in head.state.former_columns.items() if new not in own for old in earlier
    }
    return {renamed.get(each.name, each.name): each for each in base.state.columns}


def _shared_type(old: StoredColumn, new: StoredColumn) -> str:
    type_ = common_type(old.type, new.type) or "text"
    return "text" if type_ == "json" else type_


def _key(head: Snapshot, given: Sequence[str], types: dict[str, str], skipped: dict[str, str]) -> list[str]:
    key = list(
        dict.fromkeys(given or (published_key(head.dataset, head.state) if stored_key(head.state) else ()))
    )
    for name in key:
        if name in skipped:
            raise UsageError(f"`{name}` cannot be the key, as {skipped[name]}; give another with `--key`")
        if name not in types:
            raise UsageError(f"the key `{name}` is not a column of both versions; {advice(name, types)}")
    if not types:
        raise UsageError("the two versions have no column in common that can be compared")
    return key


def _aligned(rows: Relation, columns: dict[str, StoredColumn], types: dict[str, str]) -> exp.Query:
    """Select the compared columns, under today's names and in the types that both sides share."""

    def value(own: StoredColumn, type_: str) -> exp.Expr:
        return as_text(column(own.name), own.type) if type_ == "text" else cast(column(own.name), type_)

    return select((named(value(columns[name], type_), name) for name, type_ in types.items()), rows)


@dataclass(frozen=True)
class _Comparison:
    backend: Backend
    old: exp.Query
    new: exp.Query
    types: dict[str, str]
    key: list[str]

    def by_key(self, dataset: str) -> tuple[tuple[int, int], dict[str, int]]:
        """Count the changed rows, the rows that both sides have, and the changed cells of each column."""
        if has_repeats(self.backend, self.old, self.key) or has_repeats(self.backend, self.new, self.key):
            raise UsageError(
                f"several rows of {dataset} have the same {listed(self.key)}; add columns with `--key`"
            )
        others = [name for name in self.types if name not in self.key]
        measures = [
            count_where(self._any_differs),
            fill("count(*)"),
            *(count_where(_differs(name)) for name in others),
        ]
        changed, matched, *cells = self.backend.fetch(self._pairs(measures))
        return (changed, matched), dict(zip(others, cells, strict=True))

    def by_content(self) -> tuple[int, int]:
        """Count the rows that both sides have, copies included."""
        sides = (
            select([named(self._digest(), "_digest"), named(exp.convert(side), "_side")], rows)
            for side, rows in enumerate((self.old, self.new))
        )
        old, new = (count_where(column("_side").eq(side)) for side in (0, 1))
        shared = named(fill("case when $old < $new then $old else $new end", old=old, new=new), "_shared")
        groups = select([shared], exp.union(*sides, distinct=False)).group_by(column("_digest"))
        (matched,) = self.backend.fetch(select([fill("sum(_shared)")], groups))
        return 0, int(matched or 0)

    def examples(self, shown: Sequence[str], most: int) -> Examples:
        def only_in(rows: exp.Query, others: exp.Query) -> list[Row]:
            match = (
                self._same_key("other", "own") if self.key else self._digest("other").eq(self._digest("own"))
            )
            return self._first(
                select(shown, rows, "own").where(exp.not_(exists(others, "other", match))), most
            )

        key, values = (
            [name for name in shown if name in self.key],
            [name for name in shown if name not in self.key],
        )
        items: list[exp.Expr] = [column(name, "new") for name in key]
        items += [
            named(column(name, side), f"_{side}{at}")
            for side in ("old", "new")
            for at, name in enumerate(values)
        ]
        changed = []
        for row in self._first(self._pairs(items).where(self._any_differs), most) if self.key else ():
            pairs = {name: (row[f"_old{at}"], row[f"_new{at}"]) for at, name in enumerate(values)}
            pairs = {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}
            changed.append(
                ChangedRow(
                    key={name: row[name] for name in key},
                    before={name: pair[0] for name, pair in pairs.items()},
                    after={name: pair[1] for name, pair in pairs.items()},
                )
            )
        return Examples(
            added=only_in(self.new, self.old), removed=only_in(self.old, self.new), changed=changed
        )

    @property
    def _any_differs(self) -> exp.Expr:
        return any_of(_differs(name) for name in self.types if name not in self.key)

    def _same_key(self, left: str, right: str) -> exp.Expr:
        return key_match(self.backend, self.new, self.key)(self.key, left, right)

    def _pairs(self, items: Sequence[exp.Expr]) -> exp.Select:
        return select(items, self.old, "old").join(self.new.subquery("new"), on=self._same_key("old", "new"))

    def _digest(self, of: str | None = None) -> exp.Expr:
        return content((StoredColumn(name=name, type=type_) for name, type_ in self.types.items()), of)

    def _first(self, query: exp.Select, most: int) -> list[Row]:
        order = [column(name) for name in query.named_selects]
        first = self.backend.stage(select([exp.Star()], query).order_by(*order).limit(most))
        rows = self.backend.stream(select(first.columns, first).order_by(*order))
        return [
            {name: _shown(value) for name, value in zip(query.named_selects, values, strict=True)}
            for batch in rows.open()
            for values in zip(*map(python_values, batch.columns), strict=True)
        ]


def _differs(name: str) -> exp.Expr:
    return fill("$old is distinct from $new", old=column(name, "old"), new=column(name, "new"))


def _shown(value: object) -> Any:
    plain = json_value(value)
    return f"{plain[:_LONGEST_CELL]}…" if isinstance(plain, str) and len(plain) > _LONGEST_CELL else plain
