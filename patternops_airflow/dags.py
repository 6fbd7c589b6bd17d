"""Makes a DAG, or a task group, of a Plan."""

import json
import os
import sys
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import pendulum
from airflow.sdk import DAG, Asset, AssetAny, TaskGroup, get_parsing_context

from patternops_airflow.arrivals import arrivals_asset
from patternops_airflow.executors import pod_arguments, refuse_unshared_disk, routing
from patternops_airflow.operator import LatenessOperator, StageOperator
from patternops_airflow.parameters import form_fields
from patternops_airflow.timetable import PipelineTimetable
from patternops_core.compiler.cache.folder import CacheFolder
from patternops_core.compiler.project import Projects
from patternops_core.contracts.plan import Plan, StagePlan
from patternops_core.definition.discovery import absolute
from patternops_core.policy.after import follows_windows, waits_by_window
from patternops_core.policy.lateness import check_cron
from patternops_core.policy.recovery import retry_delay
from patternops_core.policy.windows import first_window_end

_COLOURS = {
    "acquire": "#d6eaf8",
    "transform": "#e8daef",
    "use": "#fdebd0",
    "publish": "#d5f5e3",
    "models": "#fadbd8",
}
_ESCAPES = str.maketrans({each: f"\\{each}" for each in "\\|`*_<>[]"})


def build_dag(
    path: str | os.PathLike[str], *, profile: str | None = None, **dag_arguments: Any
) -> DAG | None:
    """The DAG of a pipeline file. A relative path starts at the calling file. Other arguments go to `DAG`.

    None if the profile leaves out every stage.
    """
    caller = Path(sys._getframe(1).f_code.co_filename)
    plan = projects(profile).compile(absolute(caller.parent / path))
    dag = dag_of(plan, **dag_arguments)
    for each in filter(None, [dag, dag and lateness_dag(plan, dag)]):
        each.fileloc = str(caller)
    return dag


def build_task_group(
    path: str | os.PathLike[str], *, profile: str | None = None, group_id: str | None = None
) -> TaskGroup:
    """A pipeline's stages as a group in the current DAG. That DAG's schedule applies, not the pipeline's."""
    plan = projects(profile).compile(absolute(Path(sys._getframe(1).f_code.co_filename).parent / path))
    if plan.stages:
        refuse_unshared_disk(plan)
    with TaskGroup(group_id=group_id or plan.name, tooltip=plan.definition.description or "") as group:
        for name, field in form_fields(plan).items():
            if name not in group.dag.params:
                group.dag.params[name] = field
        _add_stages(plan, own_schedule=False)
    return group


def asset(dataset: str) -> Asset:
    return Asset(name=dataset, uri=f"patternops://{dataset.replace('.', '/')}")


def projects(profile: str | None = None) -> Projects:
    # A worker parses for one task, of a DAG that the dag-processor has accepted.
    return Projects(profile, CacheFolder.configured(), accepted=get_parsing_context().task_id is not None)


def dag_of(plan: Plan, **dag_arguments: Any) -> DAG | None:
    if not plan.stages:
        return None
    refuse_unshared_disk(plan)
    with DAG(**{**_dag_arguments(plan, dag_arguments.get("dag_id", plan.name)), **dag_arguments}) as dag:
        _add_stages(plan, own_schedule="schedule" not in dag_arguments)
    return dag


def lateness_dag(plan: Plan, watched: DAG) -> DAG | None:
    """Make the DAG that checks `late_after`. It runs even while the other is paused or stuck."""
    schedule = plan.definition.schedule
    if not schedule.late_after:
        return None
    with DAG(
        dag_id=f"{watched.dag_id}.late",
        description=f"Tells the profile's sinks if {plan.name} is late.",
        schedule=_timetable(check_cron(schedule), schedule.timezone, "latest"),
        catchup=False,
        max_active_runs=1,
        is_paused_upon_creation=False,
        auto_register=watched.auto_register,
    ) as dag:
        # A zone's workers reach the state database, and there may be no others.
        where = routing(plan, next(iter(plan.stages.values())))
        LatenessOperator(task_id="check", plan=plan, watched_dag=watched.dag_id, retries=0, **where)
    return dag


def _dag_arguments(plan: Plan, dag_id: str) -> dict[str, Any]:
    pipeline, schedule = plan.definition, plan.definition.schedule
    first = first_window_end(plan.windows) if schedule.cron else None
    catch_up = schedule.catch_up or "none"
    cron = _timetable(schedule.cron, schedule.timezone, catch_up) if schedule.cron else None
    assets = [arrivals_asset(plan, dag_id)] if schedule.on_arrival else list(map(asset, schedule.after))
    return {
        "dag_id": dag_id,
        "description": pipeline.description,
        "doc_md": _documentation(plan),
        "tags": set(pipeline.tags),
        "schedule": cron or (AssetAny(*assets) if waits_by_window(plan) else assets or None),
        "start_date": first and pendulum.instance(first).in_timezone(schedule.timezone),
        "catchup": catch_up == "all",
        # Runs may safely overlap, but the last to commit wins a `replace`, and that should be the latest.
        "max_active_runs": 1,
        "params": form_fields(plan),
    }


@lru_cache(maxsize=1024)
def _timetable(cron: str, timezone: str, catch_up: str) -> PipelineTimetable:
    """Making one reads a file of translations, and nothing changes it afterwards."""
    return PipelineTimetable(cron, timezone=timezone, catch_up=catch_up)


def _add_stages(plan: Plan, *, own_schedule: bool) -> None:
    tasks: dict[str, StageOperator] = {}
    may_be_skipped, asset_of = plan.skippable_stages(), cache(asset)
    # The first tasks read the followed datasets' events, to find the run's windows.
    followed = plan.definition.schedule.after if own_schedule and follows_windows(plan) else ()
    for name, stage in plan.stages.items():
        earlier = stage.waits_for
        reads = dict.fromkeys([*stage.reads, *(() if earlier else followed)])
        task = tasks[name] = StageOperator(
            task_id=name,
            plan=plan,
            stage=name,
            own_schedule=own_schedule,
            doc_md=_stage_documentation(stage),
            inlets=[asset_of(dataset) for dataset in reads],
            outlets=[] if stage.verb == "publish" else [asset_of(stage.dataset)],
            retries=stage.policy.max_retries,
            retry_delay=retry_delay(stage.policy, 1),  # For a killed task, which can ask nobody.
            # Fail-soft is a skip. The core then tells those that read it from those that only follow it.
            trigger_rule="none_failed" if may_be_skipped.intersection(earlier) else "all_success",
            **pod_arguments(plan, stage),
            **({"owner": owner} if (owner := plan.owner_of(stage)) else {}),
            **routing(plan, stage),
            **({"pool": stage.pool.name} if stage.pool else {}),
        )
        task.custom_operator_name = stage.model.kind if stage.model else stage.verb
        task.ui_color = _COLOURS[stage.verb]
        task.set_upstream([tasks[each] for each in earlier])
    for first in list(tasks.values())[:1]:  # The API server has only the stored DAG to find the plan by.
        first.doc_json = json.dumps({"file": str(plan.file), "profile": plan.environment.profile})


def _documentation(plan: Plan) -> str:
    rows = [
        f"| `{name}` | {stage.verb} | {_cell(stage.definition.description or stage.summary)} |"
        for name, stage in plan.stages.items()
    ]
    return "\n".join(
        [plan.definition.description or "", "", "| Stage | Verb | Description |", "|---|---|---|", *rows]
    )


def _stage_documentation(stage: StagePlan) -> str:
    parts = [stage.definition.description or ""]
    if code := stage.model.code if stage.model else stage.sql:
        parts.append("\n".join(f"    {line}" for line in code.splitlines()))
    if stage.checks:
        rows = [f"| `{check.name}` | {_cell(check.description)} |" for check in stage.checks]
        parts.append("\n".join(["| Check | Passes when |", "|---|---|", *rows]))
    return "\n\n".join(filter(None, parts)) + "\n"


def _cell(text: str | None) -> str:
    return " ".join((text or "").split()).translate(_ESCAPES)
