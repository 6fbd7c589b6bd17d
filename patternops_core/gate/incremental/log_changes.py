"""Reduces the rows of a change log to those that count. `contracts.change_log` explains their `_source`."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from sqlglot import exp

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.backend import STORED
from patternops_core.contracts.relation import SOURCE
from patternops_core.gate.quarantine.store import read_quarantine
from patternops_core.gate.validate.staged import DELETES, Staged, flag
from patternops_core.gate.validate.write_rules import quarantined_key
from patternops_core.sql.build import any_of, column, equal, exists, fill, named, same, select
from patternops_core.sql.measures import count_rows
from patternops_core.sql.sources import commit_time, is_deletion


def last_changes(attempt: Attempt, staged: Staged, unchanged: Mapping[str, Collection[str]]) -> Staged:
    """Keep each key's last change or, for a history, its last in each transaction. The others are skipped.

    `unchanged` has, by the ending of `_source`, the columns in which a row repeats its key's stored values.
    """
    stage = attempt.stage.definition
    if stage.write.missing == "keep":
        staged = _only(attempt, staged, exp.not_(is_deletion()))
    is_history = stage.write_mode == "history"
    staged = _only(attempt, staged, _is_last(attempt, staged, *[commit_time()] * is_history))
    if unchanged:
        staged = _with_stored_values(attempt, staged, unchanged)
    if not is_history:
        return staged
    # The quarantine holds only what could still be replayed, and a version cannot be put between two others.
    valid = _only(attempt, staged, exp.or_(exp.not_(staged.is_quarantined), _is_last(attempt, staged)))
    if left_out := valid.seen_before - staged.seen_before:
        attempt.warn(
            f"{left_out:,} versions are left out of the history, since they were not valid or not whole, and "
            "their rows have changed again"
        )
    return valid


def _is_last(attempt: Attempt, staged: Staged, *within: exp.Expr) -> exp.Expr:
    """Only keys are grouped, since rows may be long. A row whose key cannot be read has no successor."""
    key = attempt.stage.definition.write.key
    last = select([named(exp.Max(this=column(SOURCE)), SOURCE)], staged.relation).group_by(
        *map(column, key), *within
    )
    keyless = any_of(column(name).is_(exp.null()) for name in key)
    return exp.or_(keyless, exists(last, "last", equal([SOURCE], "last", "staged")))


def _only(attempt: Attempt, staged: Staged, condition: exp.Expr) -> Staged:
    backend = attempt.backend
    kept = select([exp.Star()], staged.relation, "staged").where(condition)
    if not (skipped := count_rows(backend, staged.relation) - count_rows(backend, kept)):
        return staged
    return replace(staged, relation=backend.stage(kept), seen_before=staged.seen_before + skipped)


def _with_stored_values(attempt: Attempt, staged: Staged, unchanged: Mapping[str, Collection[str]]) -> Staged:
    """Take from the current versions what the source can no longer tell. It is masked and checked already."""
    backend, key = attempt.backend, attempt.stage.definition.write.key
    stored, quarantined = backend.read(attempt.head), read_quarantine(backend, attempt.head)
    current = select([exp.Star()], stored, STORED)
    if attempt.stage.definition.write_mode == "history":
        current = current.where(fill("valid_to is null"))
    if quarantined.columns.keys() >= set(key):  # Their stored versions are out of date.
        current = current.where(
            exp.not_(exists(quarantined, "bad", quarantined_key(key, stored, "bad", STORED)))
        )

    def lacks(name: str | None = None) -> exp.Expr:
        endings = (ending for ending, names in unchanged.items() if name is None or name in names)
        source = column(SOURCE, "staged")
        return any_of(fill("ends_with($source, $ending)", source=source, ending=each) for each in endings)

    def choose(condition: exp.Expr, then: exp.Expr, name: str) -> exp.Expr:
        template = "case when $condition then $then else $own end"
        return fill(template, condition=condition, then=then, own=column(name, "staged"))

    values: dict[str, exp.Expr] = {name: column(name, "staged") for name in staged.relation.columns}
    for name in {name for names in unchanged.values() for name in names}:
        if name in values and name in stored.columns:
            values[name] = choose(lacks(name), column(name, STORED), name)
        if (required := flag(f"{name}.required").name) in values:
            values[required] = choose(lacks(name), exp.false(), required)
    is_new = exp.and_(lacks(), column(SOURCE, STORED).is_(exp.null()), exp.not_(column(DELETES, "staged")))
    malformed = flag("malformed").name
    values[malformed] = choose(is_new, exp.true(), malformed)
    query = select(map(named, values.values(), values), staged.relation, "staged").join(
        current.subquery(STORED), on=same(key, "staged", STORED), join_type="left"
    )
    return replace(staged, relation=backend.stage(query))
