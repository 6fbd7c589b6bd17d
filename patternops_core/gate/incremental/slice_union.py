"""Joins slices that were staged one by one into the batch that one scan would have given."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlglot import exp

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.relation import Coverage
from patternops_core.gate.incremental.row_digests import DIGEST, REMEMBERED_DIGEST
from patternops_core.gate.types.columns import GateColumn
from patternops_core.gate.validate.staged import Staged, flag, key_of
from patternops_core.sql.build import cast, column, fill, named, select
from patternops_core.sql.conversion import as_text


@dataclass(frozen=True)
class StagedSlice:
    staged: Staged
    attempt_id: str


class DisagreementError(Exception):
    """Two slices read a column differently, and only one scan can decide it. The message says so."""


class SliceUnion:
    """The slices of one load, of which some may come from an earlier attempt's checkpoints."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self.slices: list[StagedSlice] = []

    def add(self, staged: StagedSlice) -> None:
        earlier = [each.staged.columns for each in self.slices]
        for name, own in staged.staged.columns.items():
            if any(name in other and not _agree(own, other[name]) for other in earlier):
                raise DisagreementError(f"`{name}` is not written or typed alike throughout")
        self.slices.append(staged)

    def finish(self, resumed: str | None) -> Staged:
        """Give the whole batch. `resumed` says what was not read again, like `3 pages`."""
        if resumed:
            self._attempt.warn(f"resumed: {resumed} had been staged by an earlier attempt")
        return unite(self._attempt, self.slices)


def unite(attempt: Attempt, slices: Sequence[StagedSlice]) -> Staged:
    columns: dict[str, GateColumn] = {}
    types: dict[str, str] = {}
    for staged in (each.staged for each in slices):
        for name, each in staged.columns.items():
            both = (columns.get(name, each), each)
            detected = (origin for it in both if it.stored for origin in it.stored.detected)
            columns[name] = max(both, key=lambda it: (_has_type(it), bool(it.earlier))).with_detected(
                *detected
            )
        # A column is text only for want of a value, so any other type says more.
        types |= {
            name: type_
            for name, type_ in staged.relation.columns.items()
            if types.get(name, "text") == "text"
        }
    rules = list({rule.name: rule for each in slices for rule in each.staged.rules}.values())
    flags = {flag(rule.name).name for rule in rules}
    # A row that was updated between two attempts is in both, and its key tells that it is one row.
    stage = attempt.stage.definition
    per_attempt = {
        key_of(rule.name).name for rule in rules if rule.within_batch and stage.cursor and stage.write.key
    }

    def value(each: StagedSlice, name: str) -> exp.Expr:
        if name not in each.staged.relation.columns:
            absent = (
                column(DIGEST) if name == REMEMBERED_DIGEST else exp.false() if name in flags else exp.null()
            )
            return cast(absent, types[name])
        typed = cast(column(name), types[name])
        if name in per_attempt:
            return fill("$attempt || $key", attempt=each.attempt_id, key=as_text(typed, types[name]))
        return typed

    parts = [
        select((named(value(each, name), name) for name in types), each.staged.relation) for each in slices
    ]
    relation = attempt.backend.view(_balanced_union(parts), list(types))
    coverage = Coverage(
        columns={part: has for each in slices for part, has in each.staged.coverage.columns.items()},
        source_names=slices[-1].staged.coverage.source_names,
    )
    key_id, erased = slices[-1].staged.mask_key_id, sum(each.staged.erased for each in slices)
    return Staged(relation, columns, rules, True, key_id, erased=erased, coverage=coverage)


def _balanced_union(parts: Sequence[exp.Query]) -> exp.Query:
    if len(parts) == 1:
        return parts[0]
    half = len(parts) // 2
    left, right = (_balanced_union(side).subquery(copy=False) for side in (parts[:half], parts[half:]))
    return exp.Union(this=left, expression=right, distinct=False)


def _has_type(each: GateColumn) -> bool:
    return each.stored is None or each.stored.settled


def _agree(one: GateColumn, other: GateColumn) -> bool:
    if not (_has_type(one) and _has_type(other)):
        return True
    conventions = {one.earlier, other.earlier}
    mixed = any(each.local_format and each.local_format.others for each in (one, other))
    # Beside decimal commas, a slice that showed no mark may have taken 1.000 for one.
    alike = len(conventions) == 1 or (None in conventions and "," not in conventions)
    return (one.type, one.converted) == (other.type, other.converted) and alike and not mixed
