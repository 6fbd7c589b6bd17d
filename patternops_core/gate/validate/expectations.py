"""A suite's expectations: what to stage for each, and its verdict on what was staged."""

from collections.abc import Iterator, Sequence

from sqlglot import exp

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.relation import Relation
from patternops_core.contracts.results import CheckResult
from patternops_core.contracts.suite import Expectation
from patternops_core.definition.pipeline import Stage
from patternops_core.gate.types.casting import Typed
from patternops_core.gate.validate.rules import (
    Rule,
    breaks,
    columns_of,
    digest,
    if_judged,
    is_repeated,
    require_columns,
    row_condition,
)
from patternops_core.gate.validate.staged import Staged, flag
from patternops_core.sql.analysis import columns_in, parse_predicate
from patternops_core.sql.build import cast, column, count_where, exists, fill, joined_text, same, select
from patternops_core.sql.conversion import as_text


def expectations_of(stage: Stage) -> dict[str, Expectation]:
    return {name: check for name, check in stage.checks.items() if isinstance(check, Expectation)}


def to_stage(attempt: Attempt, typed: Typed) -> tuple[list[Rule], dict[str, exp.Expr]]:
    """The rules of those that judge rows, and the further columns that verdicts need."""
    rules, extras = [], {}
    known = {name: each.type for name, each in typed.columns.items() if _has_type(typed, name)}
    for name, each in expectations_of(attempt.stage.definition).items():
        try:
            names = sorted(columns_of(each))
            require_columns(names, list(typed.columns))
            if mismatch := each.type_mismatch(known):
                raise TerminalError(mismatch)
            among = if_judged(
                typed, names, row_condition(attempt, typed, name, each.among, False), exp.false()
            )
            extras[_among(name).name] = among
            if each.value:
                extras[_value(name).name] = _only(among, _gathered(attempt, typed, each.value))
            elif not each.judges_batch:
                rules.append(_rule(attempt, typed, name, each, among))
        except TerminalError as error:
            raise TerminalError(f"the check `{name}` cannot be evaluated: {error}") from None
    return rules, extras


def verdicts(attempt: Attempt, staged: Staged, *, on_batch: bool) -> Iterator[CheckResult]:
    chosen = {
        name: each
        for name, each in expectations_of(attempt.stage.definition).items()
        if on_batch or not each.judges_batch
    }
    if not chosen:
        return
    measures = []
    for name, each in chosen.items():
        rows = count_where(_among(name))
        measures += [rows, _holds(staged, name, each, rows) if each.holds else count_where(flag(name))]
    found = attempt.backend.fetch(select(measures, staged.relation))
    for (name, each), judged, answer in zip(chosen.items(), found[::2], found[1::2], strict=True):
        if each.judges_batch:
            # What was measured is not shown, since a minimum is a row's value.
            detail = (
                f"the batch of {judged:,} rows {'meets' if answer else 'does not meet'} {each.description}"
            )
            yield CheckResult(name=name, passed=bool(answer), on_fail=each.action, detail=detail)
            continue
        detail = f"{answer:,} of {judged:,} judged rows break it"
        if each.mostly < 1:
            detail += f", and {each.mostly * 100:g}% must pass"
        passed = not answer or (judged - answer) / judged >= each.mostly
        yield CheckResult(name=name, passed=passed, on_fail=each.action, failed_rows=answer, detail=detail)


def stored_clashes(stage: Stage, stored: Relation, peers: Sequence[exp.Expr]) -> dict[str, exp.Expr]:
    """For each `unique` one: whether a `staged` row repeats the key of an `other`, stored row."""
    clashes: dict[str, exp.Expr] = {}
    for name, each in expectations_of(stage).items():
        if each.unique and stored.columns.keys() >= {*columns_of(each), *stage.write.key}:
            among = _parsed(each.among).transform(
                lambda node: column(node.name, "other") if isinstance(node, exp.Column) else node
            )
            duplicates = same(each.unique, "other", "staged")
            clashes[name] = exp.and_(_among(name), exists(stored, "other", *peers, among, duplicates))
    return clashes


def _rule(attempt: Attempt, typed: Typed, name: str, each: Expectation, among: exp.Expr) -> Rule:
    # What `mostly` lets pass is quarantined too, even if a failure would halt.
    tolerates = each.action == "halt" and each.mostly < 1 and not attempt.stage.definition.in_place
    on_fail = "quarantine" if tolerates else each.action
    if each.expect:
        broken = breaks(attempt, typed, each.expect, False)
        return Rule(name, on_fail, fill("case when $a then $broken else false end", a=among, broken=broken))
    key = joined_text(as_text(column(part), typed.columns[part].type) for part in each.unique)
    if any(typed.columns[part].mask for part in each.unique):
        key = digest(attempt, key)
    return Rule(name, on_fail, exp.false(), _only(among, key), is_repeated, within_batch=True)


def _gathered(attempt: Attempt, typed: Typed, text: str) -> exp.Expr:
    names = columns_in(text)
    if not all(_has_type(typed, name) for name in names):
        return cast(exp.null(), "text")
    is_masked = any(typed.columns[name].mask for name in names)
    return digest(attempt, cast(_parsed(text), "text")) if is_masked else _parsed(text)


def _holds(staged: Staged, name: str, each: Expectation, rows: exp.Expr) -> exp.Expr:
    assert each.holds
    untyped = {stored.name for stored in staged.stored if not stored.settled}
    return fill(
        each.holds,
        value=_value(name) if untyped.isdisjoint(columns_in(each.value)) else exp.null(),
        rows=rows,
        width=len(staged.columns),
        columns=f",{','.join(staged.columns)},",
    )


def _has_type(typed: Typed, name: str) -> bool:
    stored = typed.columns[name].stored
    return stored is None or stored.settled


def _parsed(text: str) -> exp.Expr:
    tree = parse_predicate(text).tree
    assert tree is not None
    return exp.Paren(this=tree.copy())


def _only(among: exp.Expr, value: exp.Expr) -> exp.Expr:
    return fill("case when $among then $value end", among=among, value=value)


def _among(name: str) -> exp.Column:
    return column(f"_among_{name}")


def _value(name: str) -> exp.Column:
    return column(f"_value_{name}")
