"""All that the adapter needs of Airflow beyond its public API. `test_internals.py` fails if any changes.

Airflow has a registry of DAG importers, but no public way to add to it without configuration, and before
3.4 its dag-processor does not ask that registry when it lists files. Nor has it a hook for DAGs that are
being stored, which is when pools must be made. `patch` adds all three. If a module is not as expected, it
says so and leaves it alone.

This is imported while Airflow is still importing itself, so each function imports what it needs.
"""

import json
import logging
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import wraps
from graphlib import TopologicalSorter
from pathlib import Path
from types import ModuleType
from typing import Any

from sqlalchemy import select
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from patternops_airflow.release import is_before
from patternops_airflow.stored_runs import Source, StoredRun, StoredTask

log = logging.getLogger("patternops")

_STAGE = "StageOperator"
# Only the name of a task's pool survives serialisation, so it ends in the size.
_OURS = re.compile(r"patternops_(_zone_(?P<zone>\w+)|(?P<connection>\w+)_[0-9a-f]{4})_max(?P<slots>[0-9]+)")
_ADVICE = (
    "PatternOps cannot make DAGs of bare YAML files in this version of Airflow (%s: %r). "
    "Use its bundle instead: add this to [dag_processor] dag_bundle_config_list: "
    '{"name": "pipelines", "classpath": "patternops_airflow.PipelineBundle", "kwargs": {}}'
)
_POOL_ADVICE = (
    "PatternOps cannot make the pools for `max_concurrent` (%s: %r), and a task waits until its pool exists. "
    "`patternops doctor` shows the `airflow pools set` commands that make them."
)


def _register_importer(importers: ModuleType) -> None:
    from patternops_airflow.importer import PipelineImporter

    importers.get_importer_registry().register(PipelineImporter())


def _register_in_each_bundle(importers: ModuleType) -> None:
    """Make ours one of the defaults, which an importer that is configured for the same endings replaces."""
    from patternops_airflow.importer import PipelineImporter

    register_defaults = importers.DagImporterRegistry._register_default_importers

    def register(registry: Any) -> None:
        register_defaults(registry)
        registry.register(PipelineImporter())

    importers.DagImporterRegistry._register_default_importers = register


def _list_pipelines_too(manager: ModuleType) -> None:
    if not is_before(3, 4):
        return
    list_python_files = manager.list_py_file_paths
    if is_before(3, 2):
        if "PipelineBundle" in manager.conf.get("dag_processor", "dag_bundle_config_list"):
            return
        raise LookupError("DAG importers came with Airflow 3.2")

    @wraps(list_python_files)
    def list_files(directory: Any, *arguments: Any, **keywords: Any) -> list[str]:
        found = list(list_python_files(directory, *arguments, **keywords))
        try:
            from patternops_airflow.importer import PipelineImporter

            pipelines = list(PipelineImporter().list_dag_files(directory))
            found += pipelines
            if pipelines:
                from patternops_airflow.preloading import preload

                preload()
        except Exception as error:  # Python DAGs must go on, whatever happens here.
            log.warning(_ADVICE, manager.__name__, error)
        return list(dict.fromkeys(found))

    manager.list_py_file_paths = list_files  # type: ignore[attr-defined]


def _make_pools_too(manager: ModuleType) -> None:
    store_dags = manager.update_dag_parsing_results_in_db

    @wraps(store_dags)
    def store(*arguments: Any, **keywords: Any) -> Any:
        stored = store_dags(*arguments, **keywords)
        try:
            _make_missing_pools(keywords["dags"], keywords["session"])
        except Exception as error:  # The DAGs must be stored, whatever happens here.
            log.warning(_POOL_ADVICE, manager.__name__, error)
        return stored

    manager.update_dag_parsing_results_in_db = store  # type: ignore[attr-defined]


_ADDITIONS: dict[str, list[tuple[Callable[[ModuleType], None], str]]] = {
    "airflow.dag_processing.importers": [(_register_importer, _ADVICE)],
    "airflow.sdk.importers": [(_register_in_each_bundle, _ADVICE)],
    "airflow.dag_processing.manager": [(_list_pipelines_too, _ADVICE), (_make_pools_too, _POOL_ADVICE)],
}


def patch(module: ModuleType) -> None:
    for add, advice in _ADDITIONS[module.__name__]:
        try:
            add(module)
        except Exception as error:
            log.warning(advice, module.__name__, error)


def _make_missing_pools(serialised_dags: Iterable[Any], session: Session) -> None:
    """Make the tasks' pools. One that exists is left alone, so an administrator can close it for a while."""
    from airflow.models.pool import Pool

    names = {task["__var"].get("pool") for dag in serialised_dags for task in dag.data["dag"]["tasks"]}
    for name in names:
        if (ours := _OURS.fullmatch(str(name))) and not Pool.get_pool(name, session=session):
            description = f"`max_concurrent` of the PatternOps connection `{ours['connection']}`"
            if ours["zone"]:
                description = f"`capacity` of the PatternOps zone `{ours['zone']}`"
            # Another dag-processor may be making it too, and that must not undo the storing of the DAGs.
            with suppress(IntegrityError), session.begin_nested():
                session.add(
                    Pool(pool=name, slots=int(ours["slots"]), description=description, include_deferred=False)
                )


def count_runs(dag_id: str, states: list[str] | None = None) -> int:
    """Count a DAG's runs, from the triggerer, which has no database."""
    from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

    return RuntimeTaskInstance.get_dr_count(dag_id, states=states)


def bundle_folder(name: str, version: str | None) -> Path:
    from airflow.dag_processing.bundles.manager import DagBundlesManager

    bundle = DagBundlesManager().get_bundle(name, version)
    if bundle.supports_versioning:
        bundle.initialize()
    return Path(bundle.path)


def access_checks() -> list[Callable[..., None]]:
    """Give FastAPI dependencies that refuse those who may not read the DAG, its runs and its logs."""
    from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity
    from airflow.api_fastapi.core_api.security import requires_access_dag

    return [
        requires_access_dag("GET", each) for each in (None, DagAccessEntity.RUN, DagAccessEntity.TASK_LOGS)
    ]


def recent_runs_of(dag_id: str, limit: int) -> Sequence[Any]:
    """List the id, state and time of each run, the newest first."""
    from airflow.models import DagRun
    from airflow.utils.session import create_session

    query = select(DagRun.run_id, DagRun.state, DagRun.run_after).where(DagRun.dag_id == dag_id)
    with create_session() as session:
        return session.execute(query.order_by(DagRun.run_after.desc()).limit(limit)).all()


def look_up(dag_id: str, run_id: str | None) -> tuple[list[Source], StoredRun | None]:
    """Read a DAG's pipelines, and one of its runs. Raise LookupError if Airflow lacks either."""
    from airflow.models import DagRun
    from airflow.models.dagbag import DBDagBag
    from airflow.utils.session import create_session

    now = datetime.now(UTC)
    with create_session() as session:
        dag = DBDagBag(load_op_links=False).get_latest_version_of_dag(dag_id, session=session)
        run = session.scalar(select(DagRun).filter_by(dag_id=dag_id, run_id=run_id)) if run_id else None
        if dag is None or (run_id and run is None):
            raise LookupError("There is no such DAG, or it has no such run")
        sources = _sources(dag, session)
        if run is None:
            return list(sources.values()), None
        stored = _stored(run, dag, session, now)
        groups = {each.task_id.rpartition(".")[0] for each in stored.tasks if each.is_stage}
        if groups - sources.keys() and (version := run.created_dag_version) and version.serialized_dag:
            sources = _sources(version.serialized_dag.dag, session) | sources  # The DAG has dropped one.
        return [each for each in sources.values() if each.group in groups or not groups], stored


def _sources(dag: Any, session: Any) -> dict[str, Source]:
    from airflow.models import DagModel
    from airflow.models.errors import ParseImportError

    model = session.get(DagModel, dag.dag_id)
    bundle, version = (model.bundle_name, model.bundle_version) if model else (None, None)
    root = Path(dag.fileloc.removesuffix(dag.relative_fileloc or ""))
    stages = [each for each in dag.tasks if each.task_type == _STAGE]
    sources = {}
    for first in (each for each in stages if each.doc_json):
        note, group = json.loads(first.doc_json), first.task_id.rpartition(".")[0]
        file = Path(note["file"])
        in_bundle = file.relative_to(root) if file.is_relative_to(root) else None
        errors = select(ParseImportError.stacktrace).filter_by(bundle_name=bundle, filename=str(in_bundle))
        own = (each for each in stages if each.task_id.rpartition(".")[0] == group)
        datasets = (outlet.name for each in own for outlet in each.outlets)
        name = next(datasets, group.rpartition(".")[2] or dag.dag_id).partition(".")[0]
        sources[group] = Source(
            group, name, file, note["profile"], bundle, version, in_bundle, session.scalar(errors.limit(1))
        )
    return sources


def _stored(run: Any, dag: Any, session: Any, now: datetime) -> StoredRun:
    from airflow.models import TaskInstance

    sorter = TopologicalSorter({each.task_id: sorted(each.upstream_task_ids) for each in dag.tasks})
    order = {task_id: position for position, task_id in enumerate(sorter.static_order())}
    columns = ("task_id", "operator", "state", "try_number", "queued_dttm", "start_date", "end_date")
    query = select(*(getattr(TaskInstance, name) for name in columns))
    rows = session.execute(query.filter_by(dag_id=run.dag_id, run_id=run.run_id)).all()
    tasks = [
        StoredTask(
            row.task_id,
            row.operator == _STAGE,
            row.state,
            row.try_number,
            # Marking a task gives it a start, though it never ran.
            max(filter(None, [row.start_date, row.queued_dttm]), default=None) if row.try_number else None,
            row.end_date,
        )
        for row in sorted(rows, key=lambda row: order.get(row.task_id, len(order)))
    ]
    began = run.start_date or run.queued_at or now
    ended = (run.end_date or run.updated_at or now) if run.state in ("success", "failed") else None
    return StoredRun(
        dag_id=run.dag_id,
        run_id=run.run_id,
        state=run.state,
        run_type=run.run_type,
        conf=dict(run.conf or {}),
        born_at=min(run.run_after, run.queued_at or began, began),
        began_at=began,
        ended_at=ended,
        timed_out=bool(ended and ended - began >= (dag.dagrun_timeout or timedelta.max)),
        tasks=tasks,
        read_at=now,
    )
