"""Reviews a stage's constraints and checks, and expands the suites that its checks name."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import count

from sqlglot import exp

from patternops_core.compiler.columns import KnownColumns
from patternops_core.compiler.engine import refused_in_predicate
from patternops_core.compiler.scope import Scope
from patternops_core.contracts.errors import StageError
from patternops_core.contracts.plan import PlannedCheck
from patternops_core.contracts.provider import Site
from patternops_core.contracts.suite import Expectation, Refusal, Suite
from patternops_core.definition.columns import NO_CLASS, Check, Column, References
from patternops_core.definition.document import Place
from patternops_core.definition.pipeline import Stage
from patternops_core.definition.problems import advice, listed
from patternops_core.definition.types import TEMPORAL, parse_value
from patternops_core.policy.governance import MASKS_THAT_LEAVE_NOTHING
from patternops_core.registry import providers
from patternops_core.sql.analysis import columns_in, offset_of, parse_predicate
from patternops_core.sql.constraints import constraints_of
from patternops_core.sql.field_lineage import overlaps
from patternops_core.sql.naming import loose_name, snake_case

_KINDS = ("expect", "unique", "references", "row_count", "freshness", "suite")
_UNORDERED = ("boolean", "json", "binary")
# Engines use RE2 or its like, which has neither look-around nor back-references.
_NOT_PORTABLE = re.compile(r"\(\?(<?[=!]|P=|>)|\\[1-9Z]")
_UNICODE_CLASS = re.compile(r"\\[pP](\{\^?\w+\}|\w)|\\x\{[0-9a-fA-F]+\}|\\z|\[:\^?[a-z]+:\]")


def planned_checks(stage: Stage) -> tuple[PlannedCheck, ...]:
    described = {}
    for name, column in stage.columns.items():
        if column.type not in ("text", "binary"):
            described[f"{name}.type"] = f"{name} is of type {column.type}"
        for constraint in constraints_of(column):
            bound = getattr(column, constraint)
            shown = ", ".join(bound) if isinstance(bound, tuple) else bound
            described[f"{name}.{constraint}"] = (
                f"{name} is {constraint}" if bound is True else f"{name} has {constraint} {shown}"
            )
    for name, check in stage.checks.items():
        described[name] = _describe(check)
    if stage.cursor:
        described.setdefault(f"{stage.cursor}.required", f"{stage.cursor} is required")
    if stage.write.key:
        described["write.key"] = "no row with the same key and order has other values"
    if stage.write.column:
        described["write.window"] = f"{stage.write.column} is in the run's window"
    return tuple(PlannedCheck(name=name, description=text) for name, text in described.items())


def referenced_datasets(scope: Scope, name: str) -> Iterator[str]:
    for check_name, check in scope.pipeline.stages[name].checks.items():
        if check.references:
            place = ("stages", name, "checks", check_name, "references", "in")
            stage, _, column = check.references.in_.rpartition(".")
            if not (stage and column):
                scope.document.report(place, "`in` names a column of another stage; write `stage.column`")
            elif dataset := scope.dataset_at(stage, place):
                yield dataset


def review_columns(scope: Scope, name: str) -> None:
    stage = scope.pipeline.stages[name]
    for column_name, column in stage.columns.items():
        if column.class_ == NO_CLASS and stage.transform and not (stage.project or stage.dataframe):
            message = "what SQL derives from a classified column keeps its class; remove this, or mask it"
            scope.document.report(("stages", name, "columns", column_name, "class"), message)
        if other := _classified_with_same_source(scope.pipeline.stages[name], column_name):
            message = (
                f"it has the same source as `{other}`, which is classified; give it a `class` or a `mask`"
            )
            scope.document.report(("stages", name, "columns", column_name), message, at_key=True)
        problems = _column_problems(column, scope.pipeline.schedule.timezone)
        for place, message in [*problems, *_field_problems(stage, column_name)]:
            scope.document.report(("stages", name, "columns", column_name, *place), message)


def review_checks(scope: Scope, name: str, known: KnownColumns) -> None:
    stage = scope.pipeline.stages[name]
    for within, text in stage.predicates.items():
        _review_predicate(scope, text, ("stages", name, *within), known)
    for check_name, check in stage.checks.items():
        place: Place = ("stages", name, "checks", check_name)
        if check_name == "malformed":
            scope.document.report(place, "`malformed` is a reserved reason; choose another name", at_key=True)
        for key, message in [*_check_problems(check, stage), *_unknown_columns(check, known)]:
            scope.document.report((*place, *key), message)
        if check.references and (problem := _target_problem(scope, check.references)):
            scope.document.report((*place, "references", "in"), problem)


def _source(stage: Stage, name: str) -> list[str]:
    """Give the steps by which a column is found in a source's record."""
    own = stage.columns[name]
    return [*map(loose_name, [*filter(None, [own.source, *(own.path or "").split(".")])] or [name])]


def _field_problems(stage: Stage, name: str) -> Iterator[tuple[Place, str]]:
    column, own = stage.columns[name], _source(stage, name)
    if column.fields and column.type != "json":
        yield ("fields",), "only a `json` column has `fields`; declare it as `json`"
    if column.fields and column.mask:
        yield ("fields",), "`mask` covers the whole column; remove it, or `fields`"
    for path, field in column.fields.items():
        if not all(path.split(".")) or re.search(r"^\$(\.|$)|[][]", path):
            yield (
                ("fields", path),
                "write the path as keys with dots, and `*` for a list's items: `*.gift.to`",
            )
        elif not field.mask and field.class_ in (None, NO_CLASS):
            yield ("fields", path), "this protects nothing; give the field a `class` or a `mask`"
    if column.is_protected or column.class_:
        return
    for other, holder in stage.columns.items():
        theirs = _source(stage, other)
        # A column above it loses the whole of a protected one.
        if own[: len(theirs)] == theirs and any(overlaps(path, own[len(theirs) :]) for path in holder.fields):
            yield (), f"it holds a protected field of `{other}`; give it a `class`, a `mask` or `fields`"


def _classified_with_same_source(stage: Stage, name: str) -> str | None:
    column = stage.columns[name]
    if column.class_ or column.mask in MASKS_THAT_LEAVE_NOTHING:
        return None
    classified = (other for other, each in stage.columns.items() if each.class_ not in (None, NO_CLASS))
    return next((other for other in classified if _source(stage, other) == _source(stage, name)), None)


def _column_problems(column: Column, zone: str) -> Iterator[tuple[Place, str]]:
    texts: dict[Place, str | None] = {("min",): column.min, ("max",): column.max}
    texts |= {("values", index): text for index, text in enumerate(column.values or ())}
    values = {}
    for place, text in texts.items():
        if text is not None and place[0] != "values" and column.type in _UNORDERED:
            yield place, f"{column.type} values have no order, so no `{place[0]}`; remove it"
        elif text is not None:
            try:
                values[place[0]] = parse_value(text, column.type, zone)
            except ValueError as error:
                yield place, str(error)
    if "min" in values and "max" in values and values["min"] > values["max"]:  # type: ignore[operator]
        yield ("min",), "`min` is above `max`, so no value can pass; swap them"
    if (column.min_length or 0) > (column.max_length if column.max_length is not None else 10**18):
        yield ("min_length",), "`min_length` is above `max_length`, so no value can pass; swap them"
    if column.pattern is not None and (problem := pattern_problem(column.pattern)):
        yield ("pattern",), problem


def pattern_problem(pattern: str) -> str | None:
    unescaped = pattern.replace("\\\\", "x")
    if _NOT_PORTABLE.search(unescaped):
        return "look-around and back-references do not run on every engine; write the pattern without them"
    try:
        re.compile(_UNICODE_CLASS.sub("x", unescaped))
    except (re.error, RecursionError, OverflowError) as error:
        return f"this is not a valid regular expression ({error}); fix it"
    return None


def _check_problems(check: Check, stage: Stage) -> Iterator[tuple[Place, str]]:
    kinds = [kind for kind in _KINDS if getattr(check, kind) not in (None, ())]
    if len(kinds) != 1:
        yield (), f"a check has exactly one of {listed(_KINDS)}; {'split it' if kinds else 'add one'}"
    if check.judges_batch and check.on_fail == "quarantine":
        yield (
            ("on_fail",),
            "this check judges the whole batch, so it has no rows to hold; use `halt` or `warn`",
        )
    if check.judges_batch and check.nulls:
        yield ("nulls",), "`nulls` has no meaning for a check of the whole batch; remove it"
    if check.suite and check.nulls:
        yield ("nulls",), "a suite says itself what becomes of NULL; remove this"
    if count := check.row_count:
        if count.min is None and count.max is None:
            yield ("row_count",), "`row_count` needs `min`, `max` or both; add one"
        elif count.max is not None and (count.min or 0) > count.max:
            yield ("row_count", "min"), "`min` is above `max`, so no batch can pass; swap them"
    column = stage.columns.get(check.freshness.column) if check.freshness else None
    if column and (column.mask or column.type not in TEMPORAL):
        yield (
            ("freshness", "column"),
            f"`freshness` needs an unmasked column of type {listed(TEMPORAL)}; choose one",
        )


def _unknown_columns(check: Check, known: KnownColumns) -> Iterator[tuple[Place, str]]:
    named: dict[Place, str] = {("unique", index): name for index, name in enumerate(check.unique)}
    for key, part in (("references", check.references), ("freshness", check.freshness)):
        if part:
            named[key, "column"] = part.column
    for place, name in named.items():
        if problem := unknown_column(name, known):
            yield place, problem


def _review_predicate(scope: Scope, text: str, place: Place, known: KnownColumns) -> None:
    sql, report = parse_predicate(text), scope.within(place)
    scope.review_sql(sql, report)
    for column in sql.tree.find_all(exp.Column) if sql.tree else ():
        name = column.parts[0].name.lower()
        if not column.find_ancestor(exp.Lambda, exp.Comprehension) and (
            problem := unknown_column(name, known)
        ):
            report(offset_of(column), problem)


def unknown_column(name: str, known: KnownColumns) -> str | None:
    names = [column.name for column in known.checked]
    return f"unknown column `{name}`; {advice(name, names)}" if known.complete and name not in names else None


def _target_problem(scope: Scope, references: References) -> str | None:
    stage, _, name = references.in_.rpartition(".")
    target = scope.planned.get(scope.dataset(stage, lambda _already_reported: None) or "")
    if target is None:
        return None
    declared = target.definition.columns.get(name)
    mask = next((column.mask for column in target.columns if column.name == name), declared and declared.mask)
    if mask and mask != "hash":
        return f"`{name}` is masked with `{mask}`, so nothing can be looked up in it; mask it with `hash`"
    return unknown_column(name, KnownColumns(target.columns, target.columns_complete))


def _describe(check: Check) -> str:
    if isinstance(check, Expectation):
        return check.description
    if check.references:
        return f"{check.references.column} is in {check.references.in_}"
    if check.freshness:
        return f"the newest {check.freshness.column} is within {check.freshness.within}"
    if count := check.row_count:
        bounds = [
            f"{word} {bound:,}"
            for word, bound in (("at least", count.min), ("at most", count.max))
            if bound is not None
        ]
        return f"the batch has {' and '.join(bounds)} rows"
    return check.expect or f"({', '.join(check.unique)}) is unique"


def with_expectations(scope: Scope, name: str, known: KnownColumns) -> Stage:
    stage = scope.pipeline.stages[name]
    if scope.leaves_out(name) or not any(check.suite for check in stage.checks.values()):
        return stage
    checks: dict[str, Check] = {}
    for check_name, check in stage.checks.items():
        if not check.suite:
            checks[check_name] = check
            continue
        report = partial(scope.document.report, ("stages", name, "checks", check_name, "suite"))
        for label, found in _read(scope, check.suite, stage, known):
            full_name = _unused(f"{check_name}.{label}" if label else check_name, checks)
            if isinstance(found, Refusal):
                report(f"`{full_name}`: {found.reason}")
                continue
            for problem in _problems(scope, found, stage, known):
                report(f"`{full_name}`: {problem}")
            # A verdict on the batch has no rows to hold.
            on_fail = None if found.judges_batch and check.on_fail == "quarantine" else check.on_fail
            checks[full_name] = found.model_copy(update={"suite": check.suite, "on_fail": on_fail})
    return stage.model_copy(update={"checks": checks})


def _read(
    scope: Scope, name: str, stage: Stage, known: KnownColumns
) -> list[tuple[str, Expectation | Refusal]]:
    environment = scope.settings.environment
    binding = environment.suites.get(name)
    if binding is None:
        fix = advice(name, environment.suites, "add it under `suites` in the profile (patternops.yaml)")
        return [("", Refusal(f"unknown suite `{name}`; {fix}"))]
    try:
        # The home folder may be a reference, which is not resolved yet.
        site = Site(environment.root, environment.root)
        suite: Suite = providers.create("suite", binding.type, binding.options, site)
        return list(suite.expectations(partial(_our_name, stage, known)))
    except StageError as error:
        return [("", Refusal(str(error)))]


def _our_name(stage: Stage, known: KnownColumns, theirs: str) -> str:
    """A suite names columns as its source spells them."""
    names = [*stage.columns, *(each.name for each in known.checked)]
    ours = {loose_name(name): name for name in names}
    ours |= {loose_name(each.source or each.path or name): name for name, each in stage.columns.items()}
    return theirs if theirs in names else ours.get(loose_name(theirs)) or snake_case(theirs, 0)


def _unused(name: str, taken: dict[str, Check]) -> str:
    plain = re.sub(r"[^a-z0-9_.]", "_", name)  # Orchestrators take no other letters.
    names = (plain if number == 1 else f"{plain}_{number}" for number in count(1))
    return next(each for each in names if each not in taken)


def _problems(scope: Scope, found: Expectation, stage: Stage, known: KnownColumns) -> Iterator[str]:
    for text in found.row_sql.values():
        yield from (issue.message for issue in parse_predicate(text).issues)
        yield from (message for _, message in refused_in_predicate(scope, stage, text, known))
    names = {*found.unique, *(name for text in found.row_sql.values() for name in columns_in(text))}
    yield from filter(None, (unknown_column(name, known) for name in sorted(names)))
    yield from filter(None, map(pattern_problem, found.patterns))
    if mismatch := found.type_mismatch({name: each.type for name, each in stage.columns.items()}):
        yield mismatch
    for name in sorted(columns_in(found.value)) if not found.counts_only else ():
        if name in stage.columns and stage.columns[name].mask:
            yield f"`{name}` is masked, so its values are never gathered; leave this expectation out"
