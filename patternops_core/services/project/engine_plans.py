"""Asks the profile's engine how it would run each SQL stage. No query is run, and nothing is stored."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

from sqlglot import exp

from patternops_core.contracts.backend import Backend, Ledger, RemoteQueries, TypedValues
from patternops_core.contracts.data import Data
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.plan import Plan, PlannedColumn, StagePlan
from patternops_core.contracts.relation import HIDDEN_COLUMNS, Relation
from patternops_core.contracts.results import StoredColumn
from patternops_core.definition.types import parse_value
from patternops_core.pathway.remote import why_on_worker
from patternops_core.policy.windows import last_complete_window
from patternops_core.runtime.workspace import Workspace
from patternops_core.sql.analysis import parse_query
from patternops_core.sql.binding import NOW, bind_query
from patternops_core.sql.build import cast, named
from patternops_core.sql.lineage import Shape, trace


class OnEngine(Data):
    """Either `sql` and `plan`, or why there are none."""

    sql: str | None = None
    plan: str | None = None
    tuning: tuple[str, ...] = ()
    input_rows: dict[str, int] = {}
    unavailable: str | None = None


def engine_plans(plan: Plan, only: str | None = None) -> dict[str, OnEngine]:
    stages = [each for name, each in plan.stages.items() if each.sql and only in (None, name)]
    if not stages:
        return {}
    workspace = Workspace(plan.environment)
    zone = plan.definition.schedule.timezone
    with workspace.remote_engine(zone) if workspace.has_remote_engine else workspace.backend(zone) as backend:
        backend.bind(values_now(plan))
        plans = {}
        for stage in stages:
            try:
                plans[stage.name] = _planned(backend, workspace.store, plan, stage)
            except TerminalError as error:
                plans[stage.name] = OnEngine(unavailable=workspace.secrets.redact(str(error)))
        return plans


def _planned(backend: Backend | RemoteQueries, ledger: Ledger, plan: Plan, stage: StagePlan) -> OnEngine:
    if stage.strategy and stage.strategy.kind == "dataframe":
        return OnEngine(unavailable=f"`{stage.definition.dataframe}` runs in the place of the SQL")
    heads = {dataset: ledger.head(dataset) for dataset in stage.inputs}
    inputs, rows = {}, {}
    for dataset, head in heads.items():
        rows[dataset] = head.state.total_rows
        if head.state.has_data and not head.state.in_place:
            inputs[dataset] = backend.read(head)
        else:
            declared = next((each.columns for each in plan.stages.values() if each.dataset == dataset), ())
            inputs[dataset] = _no_rows(backend, head.state.columns or declared)
    tree = parse_query(stage.sql or "", stage.pipeline).tree
    assert tree is not None
    try:
        query = bind_query(tree, inputs)
        if isinstance(backend, RemoteQueries):
            found = [name for name, _ in backend.describe(query)]
            shape, _ = trace(tree, {name: _shape(name, each) for name, each in inputs.items()})
            if reason := why_on_worker(stage.definition, heads.values(), found, shape.outputs_for(found)):
                return OnEngine(unavailable=reason)
        tuned = backend.optimise(query, {inputs[name].name: rows[name] for name in inputs})
        explained = backend.explain(tuned.query)
    except TerminalError:
        if unknown := [name for name in inputs if not heads[name].state.has_data]:
            raise TerminalError(
                f"the columns of {unknown[0]} are not all known; run that stage first"
            ) from None
        raise
    return OnEngine(sql=explained.sql, plan=explained.plan, tuning=tuned.steps, input_rows=rows)


def _shape(dataset: str, rows: Relation) -> Shape:
    return Shape.of(dataset, (name for name in rows.columns if name not in HIDDEN_COLUMNS))


def _no_rows(backend: Backend | RemoteQueries, columns: Sequence[StoredColumn | PlannedColumn]) -> Relation:
    types = {each.name: each.type for each in columns} | dict.fromkeys(HIDDEN_COLUMNS, "text")
    nulls = [named(cast(exp.null(), type_ or "text"), name) for name, type_ in types.items()]
    nothing = exp.Select(expressions=nulls).where(exp.false())
    # A view of no rows may be planned away with all that reads it, but a remote engine has no tables.
    relation = (
        backend.view(nothing, list(types)) if isinstance(backend, RemoteQueries) else backend.stage(nothing)
    )
    return replace(relation, untyped=frozenset(name for name, type_ in types.items() if type_ is None))


def values_now(plan: Plan) -> TypedValues:
    """Give the parameters and times of a run started now. A parameter with no default is NULL."""
    schedule, now = plan.definition.schedule, datetime.now(UTC)
    window = last_complete_window(plan.windows, now)
    times = {"window_start": window.start, "window_end": window.end, NOW: now}
    return {
        **{
            name: (
                None if each.default is None else parse_value(each.default, each.type, schedule.timezone),
                each.type,
            )
            for name, each in plan.definition.parameters.items()
        },
        **{name: (time, "timestamp") for name, time in times.items()},
    }
