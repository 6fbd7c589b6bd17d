"""Finds the tables that a model once built and none builds now, as after a rename. dbt leaves them behind."""

from collections.abc import Iterable, Iterator
from functools import cache

from patternops_core.compiler.places import table_of
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.plan import Plan, StagePlan
from patternops_core.echo.table_builds import TableBuild
from patternops_core.echo.table_columns import TableRecord, table_columns
from patternops_core.runtime.alerts import look_up
from patternops_core.runtime.workspace import Workspace


def orphans_among(
    workspace: Workspace, records: Iterable[TableRecord], plans: Iterable[Plan] = ()
) -> Iterator[TableRecord]:
    """Pipelines that are not among `plans` are compiled. One that cannot be tells nothing."""
    at_hand = {plan.name: plan for plan in plans}

    @cache
    def tables_of(pipeline: str) -> set[str] | None:
        if not (plan := at_hand.get(pipeline) or look_up(workspace.environment, pipeline)):
            return None
        models = [stage.model for stage in plan.stages.values() if stage.model]
        stored = (each.table for model in models for each in model.failures_tables)
        return {table.key for table in (*(model.table for model in models), *stored) if table}

    for record in (each for each in records if each.is_model and not each.is_dropped):
        built = tables_of(record.writer.partition(".")[0])
        if built is not None and record.table.key not in built:
            yield record


def is_still_written(workspace: Workspace, build: TableBuild) -> bool:
    """Say whether the stage that last wrote a table is still defined, and as its writer."""
    plan = look_up(workspace.environment, build.writer.pipeline)
    stage = plan.stages.get(build.writer.stage) if plan else None
    table = table_of(stage, workspace.environment.root) if stage else None
    return bool(table and table.key == build.table.key)


def refuse_orphaned_table(workspace: Workspace, plan: Plan, stage: StagePlan) -> None:
    """An acquire would go on reading the old rows, and succeed."""
    if not (stage.may_inherit_classes and workspace.environment.projects and workspace.has_state):
        return
    table = table_of(stage, workspace.environment.root, workspace.secrets.resolve)
    with table_columns(workspace.state) as records:
        writers = records.of(table) if table else []
    for each in orphans_among(workspace, writers, [plan]):
        raise TerminalError(
            f"{each.writer} built `{each.table}`, and no model of its pipeline does any more, so its rows "
            f"may be old; acquire the model's new table or, if something else fills this one, run "
            f"`patternops drop {each.writer}`"
        )
