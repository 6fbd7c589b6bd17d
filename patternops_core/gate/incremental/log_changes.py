"""Reduces the rows of a change log to those that count. `contracts.change_log` explains their `_source`."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from sqlglot import exp

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.backend import STORED
from patternops_core.contracts.change_log import Omitted
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.relation import SOURCE
from patternops_core.gate.quarantine.store import REPLACED, has_reason, quarantined_key, read_quarantine
from patternops_core.gate.validate.rules import columns_of
from patternops_core.gate.validate.staged import DELETES, Staged, flag
from patternops_core.sql.analysis import columns_in
from patternops_core.sql.build import any_of, column, equal, exists, fill, named, same, select
from patternops_core.sql.measures import count_rows
from patternops_core.sql.sources import commit_time, is_deletion

_Omissions = Mapping[str, Omitted[str]]


def last_changes(attempt: Attempt, staged: Staged, omitted: _Omissions) -> Staged:
    """Keep each key's last change or, for a history, its last in each transaction. The others are skipped.

    `omitted` has, by the ending of `_source`, the columns whose values a row lacks.
    """
    stage = attempt.stage.definition
    if stage.write.missing == "keep":
        staged = _only(attempt, staged, exp.not_(is_deletion()))
    is_history = stage.write_mode == "history"
    staged = _only(attempt, staged, _is_last(attempt, staged, *[commit_time()] * is_history))
    if omitted:
        current = _current_rows(attempt)
        staged = _with_stored_values(attempt, _whole(attempt, staged, omitted, current), omitted, current)
    return staged


def _is_last(attempt: Attempt, staged: Staged, *within: exp.Expr) -> exp.Expr:
    """Only keys are grouped, since rows may be long. A row whose key cannot be read has no successor."""
    key = attempt.stage.definition.write.key
    last = select([named(exp.Max(this=column(SOURCE)), SOURCE)], staged.relation).group_by(
        *map(column, key), *within
    )
    keyless = any_of(column(name).is_(exp.null()) for name in key)
    return exp.or_(
        exp.and_(keyless, staged.is_quarantined), exists(last, "last", equal([SOURCE], "last", "staged"))
    )


def _only(attempt: Attempt, staged: Staged, condition: exp.Expr) -> Staged:
    backend = attempt.backend
    kept = select([exp.Star()], staged.relation, "staged").where(condition)
    if not (skipped := count_rows(backend, staged.relation) - count_rows(backend, kept)):
        return staged
    return replace(staged, relation=backend.stage(kept), seen_before=staged.seen_before + skipped)


def _current_rows(attempt: Attempt) -> exp.Select:
    """The stored rows that are as the source had them at the last position."""
    backend, stage, head = attempt.backend, attempt.stage.definition, attempt.head
    stored = backend.read(head)
    current = select([exp.Star()], stored, STORED)
    if stage.write_mode == "history":
        current = current.where(fill("valid_to is null"))
    quarantined = read_quarantine(backend, head, [each for each in head.state.quarantine if not each.breach])
    if quarantined.columns.keys() >= set(stage.write.key):
        is_its = quarantined_key(stage.write.key, stored, "bad", STORED)
        current = current.where(exp.not_(exists(quarantined, "bad", is_its, exp.not_(has_reason(REPLACED)))))
    return current


def _lacks(omitted: _Omissions, test: Callable[[Omitted[str]], object]) -> exp.Expr:
    source, endings = column(SOURCE, "staged"), (ending for ending, each in omitted.items() if test(each))
    return any_of(fill("ends_with($source, $ending)", source=source, ending=each) for each in endings)


def _whole(attempt: Attempt, staged: Staged, omitted: _Omissions, current: exp.Select) -> Staged:
    """Refuse the versions that cannot be rebuilt, or not be judged. With `--yes`, they are skipped."""
    stage, kept = attempt.stage.definition, {each.name for each in staged.stored}
    assert stage.acquire
    deciding = {*columns_in(stage.acquire.where), *columns_in(stage.write.delete_when)}
    checked = [columns_of(each) for each in stage.checks.values() if each.action != "warn"]

    def is_beyond_repair(each: Omitted[str]) -> bool:
        judged = (own for own in checked if not own <= each.unchanged)
        return bool(each.lost & kept or any(own & (each.lost | each.unchanged) for own in judged))

    is_stored = exists(current, STORED, same(stage.write.key, "staged", STORED))
    is_new = exp.and_(_lacks(omitted, lambda each: each.unchanged & kept), exp.not_(is_stored))
    is_lost = exp.or_(
        _lacks(omitted, lambda each: deciding & (each.lost | each.unchanged)),
        exp.and_(exp.not_(column(DELETES)), exp.or_(_lacks(omitted, is_beyond_repair), is_new)),
    )
    whole = _only(attempt, staged, exp.not_(is_lost))
    if lost := whole.seen_before - staged.seen_before:
        table = stage.acquire.object
        if not attempt.consent.yes:
            raise TerminalError(
                f"{lost:,} versions of rows of `{table}` cannot be rebuilt, since the log omits a long value "
                "that they left unchanged, and the table has it no more; run once with `--yes` to go on "
                f"without them, and have such values logged from now on: alter table {table} replica "
                "identity full;"
            )
        attempt.warn(f"{lost:,} versions of rows of `{table}` could not be rebuilt, and were skipped")
    return whole


def _with_stored_values(attempt: Attempt, staged: Staged, omitted: _Omissions, current: exp.Select) -> Staged:
    """Take from the current versions what the source can no longer tell. It is masked and checked already."""
    stage, stored = attempt.stage.definition, {each.name for each in attempt.head.state.columns}
    values: dict[str, exp.Expr] = {name: column(name, "staged") for name in staged.relation.columns}

    def take(name: str, value: exp.Expr, unchanged: set[str]) -> None:
        if name in values:
            lacks = _lacks(omitted, lambda each: unchanged <= each.unchanged)
            template = "case when $lacks then $value else $own end"
            values[name] = fill(template, lacks=lacks, value=value, own=values[name])

    for name in {name for each in omitted.values() for name in each.unchanged}:
        if name in stored:
            take(name, column(name, STORED), {name})
        take(flag(f"{name}.required").name, exp.false(), {name})
    for name, check in stage.checks.items():
        if names := columns_of(check):
            take(flag(name).name, exp.false(), names)
    query = select(map(named, values.values(), values), staged.relation, "staged").join(
        current.subquery(STORED), on=same(stage.write.key, "staged", STORED), join_type="left"
    )
    return replace(staged, relation=attempt.backend.stage(query))
