"""Asks the profile's engine what it cannot do of a stage with the same meaning."""

from collections.abc import Iterable, Iterator

from patternops_core.compiler.bindings import EMBEDDED_ENGINE
from patternops_core.compiler.columns import KnownColumns
from patternops_core.compiler.engines import gate_engine
from patternops_core.compiler.scope import Report, Scope
from patternops_core.contracts.plan import Strategy
from patternops_core.contracts.provider import ColumnTypes, EngineProvider
from patternops_core.definition.document import Place
from patternops_core.definition.fields import field_masks
from patternops_core.definition.pipeline import Stage
from patternops_core.definition.problems import listed
from patternops_core.policy.strategy import choose_strategy
from patternops_core.registry import providers
from patternops_core.sql.analysis import WINDOW_PARAMETERS, ParsedSql, parse_predicate

_Refusals = Iterable[tuple[int, str]]


def strategy_of(scope: Scope, stage: Stage) -> Strategy | None:
    if not stage.transform or stage.project:
        return None
    engine = _engine(scope)
    return choose_strategy(stage.transform, engine.name, runs_dataframes=engine.runs_dataframes)


def review_on_engine(
    scope: Scope, name: str, sql: ParsedSql | None, report_sql: Report, row: KnownColumns
) -> None:
    stage = scope.pipeline.stages[name]
    for place, message in _gate(scope).review_stage(stage):
        scope.document.report(("stages", name, *place), message)
    environment = scope.settings.environment
    gate = gate_engine(environment)
    if (
        engines := providers.described("scrubber", environment.scrubber.type).engines
    ) and gate.type not in engines:
        for key in (key for key, column in stage.columns.items() if column.mask == "scrub"):
            message = f"the profile's scrubber runs only in {listed(engines)}; use the built-in one"
            scope.document.report(("stages", name, "columns", key, "mask"), message)
    if gate.type != EMBEDDED_ENGINE.type:
        for place, message in _needs_python(stage):
            scope.document.report(("stages", name, "columns", *place), message)
    if sql and not ((strategy := strategy_of(scope, stage)) and strategy.kind == "dataframe"):
        tables = {each: _stored_types(scope, each) for each in sql.datasets}
        for refusal in _refusals(scope, _engine(scope), sql, tables):
            report_sql(*refusal)
    for within, text in stage.predicates.items():
        for refusal in refused_in_predicate(scope, stage, text, row):
            scope.within(("stages", name, *within))(*refusal)


def _needs_python(stage: Stage) -> Iterator[tuple[Place, str]]:
    """Find the values that are masked within JSON, which takes a function in Python."""
    only = f"only the `{EMBEDDED_ENGINE.type}` engine"
    for key, column in stage.columns.items():
        if field_masks(column.masking):
            yield (key, "fields"), f"{only} masks fields; mask the whole column, or give the fields a `class`"
        steps = (column.path or "").split(".")
        parent = stage.columns.get(column.source or steps[0])
        is_kept = parent.mask != "drop" if parent else stage.other_columns == "keep"
        if column.is_protected and is_kept and any(step.isdigit() for step in steps):
            fix = "give the column that holds the list `mask: drop`"
            yield (key, "path"), f"{only} takes a protected value out of a list; {fix}"


def refused_in_predicate(scope: Scope, stage: Stage, text: str, row: KnownColumns) -> _Refusals:
    # A predicate sees a masked column as it was declared.
    types = {**_types(row), **{key: each.type for key, each in stage.columns.items()}}
    return _refusals(scope, _gate(scope), parse_predicate(text), {"": types})


def _refusals(
    scope: Scope, engine: EngineProvider, sql: ParsedSql, tables: dict[str, ColumnTypes]
) -> _Refusals:
    parameters = {key: each.type for key, each in scope.pipeline.parameters.items()}
    parameters |= dict.fromkeys(WINDOW_PARAMETERS, "timestamp")
    return engine.review_sql(sql.tree, tables, parameters) if sql.tree and not sql.issues else ()


def _engine(scope: Scope) -> EngineProvider:
    return providers.described("engine", scope.settings.environment.engine.type)


def _gate(scope: Scope) -> EngineProvider:
    return providers.described("engine", gate_engine(scope.settings.environment).type)


def _stored_types(scope: Scope, dataset: str) -> ColumnTypes:
    plan = scope.planned.get(dataset)
    return _types(KnownColumns(plan.columns, plan.columns_complete) if plan else KnownColumns((), False))


def _types(known: KnownColumns) -> ColumnTypes:
    return {each.name: each.type for each in known.checked} | ({} if known.complete else {"*": None})
