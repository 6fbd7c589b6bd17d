"""Refuses a project's table through a connection that reaches the project's warehouse by another name.

Stages are joined to models by how their connections spell the server and the database. Through an alias or a
pooler a stage would not wait for the model, its tests or its classes, and a replica may also lag behind them.
Only the databases can tell that from an unrelated table of the same name, so they are asked when names clash.
"""

from collections.abc import Callable, Collection, Iterator
from functools import cache

from patternops_core.compiler.places import server_of, table_of
from patternops_core.contracts.connection import DatabaseId, IdentifiedSource
from patternops_core.contracts.environment import Binding
from patternops_core.contracts.errors import StageError, TerminalError
from patternops_core.contracts.plan import Plan, StagePlan, Table, fingerprint_of
from patternops_core.echo.marks import EchoMarks
from patternops_core.echo.table_builds import table_builds
from patternops_core.echo.table_columns import table_columns
from patternops_core.runtime.alerts import look_up
from patternops_core.runtime.workspace import Workspace

_Clashes = Iterator[tuple[StagePlan, Table]]
"""Models, each with the table that it builds or reads."""


class AliasError(TerminalError):
    """The databases were reached, and are the same."""


def server_key(workspace: Workspace, stage: StagePlan) -> str | None:
    """It is the same for stages whose connections spell their server alike."""
    if not (binding := stage.connection):
        return None
    resolved = binding.model_copy(update={"options": workspace.secrets.resolve(binding.options)})
    # With no locator it is made of the options, which may hold a password.
    return fingerprint_of(server_of(resolved, workspace.environment.root))


def recorded_server(workspace: Workspace, stage: StagePlan, table: Table) -> str | None:
    """Give the key under which a table's last build is recorded. The warehouse may have a new host since."""
    server = server_key(workspace, stage)
    with table_builds(workspace.state) as builds:
        others = () if builds.of(table, server) else builds.named(table)
    for build in (each for each in others if each.is_model and each.table.may_be(table)):
        if any(server_key(workspace, each) == server for each in _defined(workspace, [str(build.writer)])):
            return build.server
    return server


def refuse_alias(
    workspace: Workspace, plan: Plan, stage: StagePlan, check_deadline: Callable[[], None]
) -> None:
    """Check a stage that acquires or publishes a table."""
    environment, connection = workspace.environment, stage.connection
    table = environment.projects and table_of(stage, environment.root, workspace.secrets.resolve)
    if not (connection and table):
        return
    ask_own = cache(lambda: _ask(workspace, connection, check_deadline))
    clashes = (*_recorded_elsewhere(workspace, stage, table), *_unordered(plan, stage, table))
    for project, (model, theirs) in {
        each[0].project.name: each for each in clashes if each[0].project
    }.items():
        if model.connection == connection or not (own := ask_own()):
            continue
        is_named_alike = own.name.lower() == (theirs.database or own.name).lower()
        harm = (
            f"in which the project `{project}` {'builds' if _built(model, table) else 'reads'} `{theirs}`, "
            "by another name, so this stage would miss its order, its tests and its classes"
        )
        if not model.connection:
            if is_named_alike:
                raise AliasError(
                    f"`{connection.name}` reaches the database `{own.name}`, {harm}; use that name in the "
                    "connection or, if the project is on another server, give the project a `connection`"
                )
            continue
        warehouse = model.connection.name
        try:
            other = _warehouse_id(workspace, stage, model.connection, check_deadline)
        except StageError as error:
            if not is_named_alike:
                continue  # An unrelated database must not depend on the warehouse.
            error.args = (f"`{table}` may be the project's table, so `{warehouse}` is asked: {error}",)
            raise
        if other and own.is_same(other):
            swap = f", or make `{connection.name}` the project's `connection`" if own.process else ""
            raise AliasError(
                f"`{connection.name}` reaches the database of `{warehouse}`, {harm}; use `{warehouse}` in "
                f"this stage{swap}"
            )


def refuse_aliased_loads(
    workspace: Workspace, model: StagePlan, loads: Collection[str], check_deadline: Callable[[], None]
) -> None:
    """Check the stages that have published classes under a source's name, but in another database.

    Before a model's first build, a `publish` in another pipeline cannot know of the clash itself.
    """
    for load in _defined(workspace, loads):
        if not (load.connection and model.connection and load.connection != model.connection):
            continue
        try:
            theirs = _ask(workspace, load.connection, check_deadline)
        except StageError:
            continue  # The project must not depend on an unrelated database.
        if theirs and (own := _ask(workspace, model.connection, check_deadline)) and own.is_same(theirs):
            raise AliasError(
                f"{load.dataset} has published classified columns to this model's source through "
                f"`{load.connection.name}`, another name for the database of `{model.connection.name}`, so "
                f"their classes would be lost; use `{model.connection.name}` in that stage, and run it again"
            )


def remember_warehouse(workspace: Workspace, model: StagePlan, check_deadline: Callable[[], None]) -> None:
    """Ask a model's warehouse on behalf of the zones that do not reach it."""
    zones, warehouse = workspace.environment.zones.values(), model.connection
    if not warehouse or all(warehouse.name in each.reaches for each in zones):
        return
    if found := _ask(workspace, warehouse, check_deadline):
        EchoMarks(workspace.state).set(f"warehouse {warehouse.name}", found.model_dump_json())


def _warehouse_id(
    workspace: Workspace, stage: StagePlan, warehouse: Binding, check_deadline: Callable[[], None]
) -> DatabaseId | None:
    if not stage.placement or warehouse.name in stage.placement.zone.reaches:
        return _ask(workspace, warehouse, check_deadline)
    text = workspace.has_state and EchoMarks(workspace.state).get(f"warehouse {warehouse.name}")
    return DatabaseId.model_validate_json(text) if text else None


def _ask(workspace: Workspace, binding: Binding, check_deadline: Callable[[], None]) -> DatabaseId | None:
    source = workspace.create("connection", binding)
    return source.database_id(check_deadline) if isinstance(source, IdentifiedSource) else None


def _unordered(plan: Plan, stage: StagePlan, table: Table) -> _Clashes:
    """Give the pipeline's own models that have a table of this name, and that the stage is not joined to."""
    if stage.pipeline != plan.name:  # It is read in place.
        return
    for model in (each for each in plan.stages.values() if each.model):
        theirs = _built(model, table) or (_read(model, table) if stage.verb == "publish" else None)
        if theirs and not (model.name in stage.table_writers or stage.name in plan.ancestors(model.name)):
            yield model, theirs


def _recorded_elsewhere(workspace: Workspace, stage: StagePlan, table: Table) -> _Clashes:
    """Give the models, of any pipeline, that have used a table of this name in what seems another place."""
    if not workspace.has_state:
        return
    server = server_key(workspace, stage)
    with table_builds(workspace.state) as builds:
        names = [
            str(each.writer)
            for each in builds.named(table)
            if each.is_model and not each.is_of(table, server)
        ]
    if stage.verb == "publish":
        with table_columns(workspace.state) as records:
            # Classes follow the database's name. The window that a table holds follows the server's too.
            names += [
                each.writer
                for each in records.every()
                for column in each.columns.values()
                for read, _ in column.origins
                if read.key == table.key
                and (not read.may_be(table) or (stage.per_window and each.server not in (None, server)))
            ]
    for model in _defined(workspace, names):
        theirs = _built(model, table) or _read(model, table)
        if theirs and not (theirs.may_be(table) and server_key(workspace, model) in (None, server)):
            yield model, theirs


def _defined(workspace: Workspace, datasets: Collection[str]) -> Iterator[StagePlan]:
    for pipeline in sorted({each.partition(".")[0] for each in datasets}):
        if plan := look_up(workspace.environment, pipeline):
            yield from (each for each in plan.stages.values() if each.dataset in datasets)


def _built(stage: StagePlan, table: Table) -> Table | None:
    model = stage.model
    built = (model.table, *(each.table for each in model.failures_tables)) if model else ()
    return next((each for each in built if each and each.key == table.key), None)


def _read(stage: StagePlan, table: Table) -> Table | None:
    read = (*stage.model.reads, *stage.model.behind) if stage.model else ()
    return next((each for each in read if each.key == table.key), None)
