"""Types, constraints and row checks, as rules that each mark the rows that break them."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from sqlglot import exp

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.plan import dataset_name
from patternops_core.contracts.relation import MALFORMED, SOURCE, Relation
from patternops_core.definition.columns import Check, OnFail, References
from patternops_core.definition.pipeline import Stage
from patternops_core.definition.problems import advice
from patternops_core.definition.types import family
from patternops_core.gate.types.casting import Typed
from patternops_core.sql.analysis import columns_in, parse_predicate
from patternops_core.sql.binding import fix_clock
from patternops_core.sql.build import any_of, column, fill, joined_text, select, table
from patternops_core.sql.constraints import broken_when, constraints_of
from patternops_core.sql.conversion import as_text
from patternops_core.sql.masks import masked

_NUMBERS = {"integer", "decimal", "float"}


@dataclass(frozen=True)
class Rule:
    name: str
    on_fail: OnFail
    broken: exp.Expr
    """Over the typed row. NULL means that the rule could not be evaluated."""
    key: exp.Expr | None = None
    """For a rule that compares rows: what to stage for the comparison. It holds no masked value."""
    compare: Callable[[exp.Expr, Relation], exp.Expr] | None = None
    """From the staged key and the staged rows to whether the rule is broken."""
    within_batch: bool = False
    """Whether it compares a row only with the batch's other rows."""


def row_rules(attempt: Attempt, typed: Typed) -> Iterator[Rule]:
    yield Rule("malformed", "quarantine", column(MALFORMED))
    for name, each in typed.columns.items():
        if each.converted or (each.declared and each.type not in ("text", "binary")):
            cast_failures = fill(
                "$cast_failures and not $malformed",
                cast_failures=typed.cast_failures(name),
                malformed=column(MALFORMED),
            )
            if each.declared and each.type == "float":  # SQL and Parquet can bring NaN and infinity.
                cast_failures = exp.or_(
                    cast_failures, fill("coalesce(not isfinite($value), false)", value=column(name))
                )
            yield Rule(f"{name}.type", "quarantine", cast_failures)
        yield from _constraints(attempt, typed, name)
    for name, check in attempt.stage.definition.checks.items():
        if check.suite:
            continue
        try:
            if check.expect is not None:
                yield Rule(name, check.action, breaks(attempt, typed, check.expect, check.nulls == "pass"))
            elif check.unique:
                yield _unique(attempt, typed, name, check.unique, check)
            elif check.references:
                yield _references(attempt, typed, name, check.references, check)
        except TerminalError as error:
            raise TerminalError(f"the check `{name}` cannot be evaluated: {error}") from None


def row_condition(attempt: Attempt, typed: Typed, key: str, text: str, unjudged: bool) -> exp.Expr:
    """A predicate that is no check. NULL counts as false, and a row that it cannot judge as `unjudged`."""
    try:
        predicate, names = _predicate(attempt, typed, text)
    except TerminalError as error:
        raise TerminalError(f"`{key}` cannot be evaluated: {error}") from None
    return if_judged(typed, names, fill("coalesce($met, false)", met=predicate), exp.convert(unjudged))


def require_columns(names: Sequence[str], known: Sequence[str]) -> None:
    for name in names:
        if name not in known:
            raise TerminalError(f"there is no column `{name}`; {advice(name, known)}")


def columns_of(check: Check) -> set[str]:
    return {
        *check.unique,
        *(name for text in check.row_sql.values() for name in columns_in(text)),
        *([check.references.column] if check.references else []),
    }


def conditions_of(stage: Stage) -> dict[str, Check]:
    """Give a stage's checks, and its `where` as one more."""
    where = stage.acquire and stage.acquire.where
    return stage.checks | ({"acquire.where": Check(expect=where)} if isinstance(where, str) else {})


def masked_rules(stage: Stage) -> dict[str, str]:
    """Digest each rule on a masked column. A replay cannot judge it again, so it must not have changed."""
    masked = {name: column for name, column in stage.columns.items() if column.masking}
    texts = {
        f"{name}.{key}": repr(getattr(column, key))
        for name, column in masked.items()
        for key in ("type", *constraints_of(column))
    }
    for name, check in conditions_of(stage).items():
        if (
            check.action != "warn"
            and not check.judges_batch
            and not masked.keys().isdisjoint(columns_of(check))
        ):
            texts[name] = check.model_dump_json(exclude={"on_fail", "suite", "description", "mostly"})
    return {name: hashlib.sha256(text.encode()).hexdigest()[:8] for name, text in texts.items()}


def _constraints(attempt: Attempt, typed: Typed, name: str) -> Iterator[Rule]:
    declared = typed.columns[name].declared
    for constraint in constraints_of(declared) if declared else ():
        assert declared
        if constraint == "unique":
            yield _unique(attempt, typed, f"{name}.unique", [name], Check())
            continue
        if constraint == "required":
            broken = fill("$value is null", value=column(name))
        else:
            broken = fill(
                "coalesce($broken, false)",
                broken=broken_when(constraint, declared, column(name), attempt.zone),
            )
        yield Rule(f"{name}.{constraint}", "quarantine", if_judged(typed, [name], broken, exp.false()))


def if_judged(typed: Typed, names: Sequence[str], value: exp.Expr, otherwise: exp.Expr) -> exp.Expr:
    template = "case when $beyond then $otherwise else $value end"
    return fill(template, beyond=typed.is_unreadable(names), otherwise=otherwise, value=value)


def breaks(attempt: Attempt, typed: Typed, text: str, null_passes: bool) -> exp.Expr:
    predicate, names = _predicate(attempt, typed, text)
    broken = fill("try(not coalesce($met, $null))", met=predicate, null=exp.convert(null_passes))
    return if_judged(typed, names, broken, exp.false())


def _predicate(attempt: Attempt, typed: Typed, text: str) -> tuple[exp.Expr, list[str]]:
    """It, ready to run, and the columns that it names."""
    tree = parse_predicate(text).tree
    assert tree is not None
    predicate = exp.Paren(this=fix_clock(tree.copy()))
    names = []
    for reference in list(predicate.find_all(exp.Column)):
        name = reference.parts[0].name.lower()
        if name in typed.columns:
            names.append(name)
            stored = typed.columns[name].stored
            if stored and not stored.settled:  # It is text only for want of a value.
                reference.replace(exp.null())
        elif name != SOURCE and not reference.find_ancestor(exp.Lambda, exp.Comprehension):
            require_columns([name], list(typed.columns))
    ((_, type_),) = attempt.backend.describe(select([predicate], typed.relation))
    if type_ != "boolean" and predicate.find(exp.Column):
        raise TerminalError(f"it gives {type_}, not true or false; compare it with something")
    return predicate, names


def _null_breaks(typed: Typed, names: Sequence[str], key: exp.Expr, check: Check) -> exp.Expr:
    return (
        if_judged(typed, names, fill("$key is null", key=key), exp.false())
        if check.nulls == "fail"
        else exp.false()
    )


def digest(attempt: Attempt, text: exp.Expr) -> exp.Expr:
    attempt.bind_mask_key()
    return masked(text, "hash")


def is_repeated(staged_key: exp.Expr, staged: Relation) -> exp.Expr:
    repeated = select([staged_key.copy()], staged).group_by(staged_key).having("count(*) > 1")
    return fill("coalesce($found, false)", found=staged_key.isin(query=repeated))


def _unique(attempt: Attempt, typed: Typed, name: str, names: Sequence[str], check: Check) -> Rule:
    require_columns(names, list(typed.columns))
    key: exp.Expr = column(names[0])
    is_masked = any(typed.columns[each].mask for each in names)
    if len(names) > 1 or is_masked:
        absent = any_of(fill("$value is null", value=column(each)) for each in names)
        text = joined_text(as_text(column(each), typed.columns[each].type) for each in names)
        key = fill("case when not $absent then $text end", absent=absent, text=text)

    staged_key = if_judged(typed, names, digest(attempt, key) if is_masked else key, exp.null())
    return Rule(
        name, check.action, _null_breaks(typed, names, key, check), staged_key, is_repeated, within_batch=True
    )


def _references(attempt: Attempt, typed: Typed, name: str, references: References, check: Check) -> Rule:
    stage, _, target_name = references.in_.rpartition(".")
    target = attempt.inputs[dataset_name(stage, attempt.stage.pipeline)]
    require_columns([references.column], list(typed.columns))
    require_columns([target_name], [each.name for each in target.columns])
    own, other = (
        typed.columns[references.column],
        next(each for each in target.columns if each.name == target_name),
    )
    if other.mask not in (None, "hash"):
        raise TerminalError(f"`{references.in_}` is masked with `{other.mask}`; mask it with `hash`")
    if other.mask and attempt.bind_mask_key() != target.mask_key_id:
        raise TerminalError(
            f"`{references.in_}` was hashed under another mask key; use that key, or load it again"
        )
    key: exp.Expr = column(own.name)
    known: exp.Expr = exp.column(target_name, target.relation.name, quoted=True)
    families = {family(own.type), family(other.type)}
    to_mask = own.mask and not own.hashed_before
    if own.mask or other.mask or not (len(families) == 1 or families <= _NUMBERS):
        key, known = as_text(key, own.type), as_text(known, other.type)
    if to_mask:
        key, known = digest(attempt, key), known if other.mask else digest(attempt, known)

    def is_unknown(staged_key: exp.Expr, _staged: Relation) -> exp.Expr:
        values = exp.Select(expressions=[known.copy()]).from_(table(target.relation))
        found: exp.Expr = staged_key.isin(query=values)
        if other.mask and not to_mask:  # It may be a source value, or a hash that came from upstream.
            found = exp.or_(found, masked(staged_key, "hash").isin(query=values))
        return fill("$key is not null and not coalesce($found, false)", key=staged_key, found=found)

    names = [own.name]
    staged_key = if_judged(typed, names, key, exp.null())
    return Rule(
        name, check.action, _null_breaks(typed, names, column(own.name), check), staged_key, is_unknown
    )
