"""Asks the profile's engine what it cannot do of a stage with the same meaning."""

from patternops_core.compiler.columns import KnownColumns
from patternops_core.compiler.scope import Report, Scope
from patternops_core.contracts.provider import ColumnTypes
from patternops_core.registry import providers
from patternops_core.sql.analysis import WINDOW_PARAMETERS, ParsedSql, parse_predicate


def review_on_engine(
    scope: Scope, name: str, sql: ParsedSql | None, report_sql: Report, row: KnownColumns
) -> None:
    engine = providers.resolve("engine", scope.settings.environment.engine.type)
    stage = scope.pipeline.stages[name]
    parameters = {key: each.type for key, each in scope.pipeline.parameters.items()}
    parameters |= dict.fromkeys(WINDOW_PARAMETERS, "timestamp")

    def review(parsed: ParsedSql, tables: dict[str, ColumnTypes], report: Report) -> None:
        if parsed.tree and not parsed.issues:
            for offset, message in engine.review_sql(parsed.tree, tables, parameters):
                report(offset, message)

    for place, message in engine.review_stage(stage):
        scope.document.report(("stages", name, *place), message)
    if sql:
        review(sql, {dataset: _stored_types(scope, dataset) for dataset in sql.datasets}, report_sql)
    # A predicate sees a masked column as it was declared.
    types = {**_types(row), **{key: each.type for key, each in stage.columns.items()}}
    for within, text in stage.predicates.items():
        review(parse_predicate(text), {"": types}, scope.within(("stages", name, *within)))


def _stored_types(scope: Scope, dataset: str) -> ColumnTypes:
    plan = scope.planned.get(dataset)
    return _types(KnownColumns(plan.columns, plan.columns_complete) if plan else KnownColumns((), False))


def _types(known: KnownColumns) -> ColumnTypes:
    return {each.name: each.type for each in known.checked} | ({} if known.complete else {"*": None})
