"""Which windows an Airflow run covers, and which of the core's runs it stands for."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from airflow import configuration
from pydantic import ValidationError

from patternops_core.contracts.context import Window
from patternops_core.contracts.plan import Plan
from patternops_core.definition.parameters import FORCE_PARAMETER, WINDOW_PARAMETER
from patternops_core.definition.problems import UsageError, advice
from patternops_core.policy.after import Update, WindowRun, follows_windows, updates_for
from patternops_core.policy.windows import last_complete_window, named_window, shown, windows_of_interval
from patternops_core.runtime.launches import Launch, run_ids_of
from patternops_core.runtime.workspace import Workspace

if TYPE_CHECKING:
    from airflow.sdk import Asset, Context

RUNS_KEY = "runs"
"""In an asset event's extra: the runs that updated the dataset."""
_AIRFLOWS_KEYS = ("openlineage",)  # `TriggerDagRunOperator` names the parent run there.


def run_id_in(dag_id: str, plan: Plan, dag_run_id: str) -> str:
    """Every DAG's scheduled runs have the same ids, so a host DAG's name must tell them apart."""
    return dag_run_id if dag_id == plan.name else f"{dag_id}/{dag_run_id}"


def page_of(dag_id: str, dag_run_id: str | None = None) -> str:
    """Give the address of a DAG's page, or of a run's. The fallback is that of Airflow's own links."""
    base = configuration.conf.get("api", "base_url", fallback=None) or "http://localhost:8080"
    run = f"/runs/{quote(dag_run_id, safe='')}" if dag_run_id else ""
    return f"{base.rstrip('/')}/dags/{dag_id}{run}"


def recorded_run_ids(workspace: Workspace, plan: Plan, dag_id: str, dag_run_id: str) -> list[str]:
    """The ids under which an Airflow run is recorded: one for each window that it covers."""
    return run_ids_of(workspace, plan.name, run_id_in(dag_id, plan, dag_run_id))


def launch_of(plan: Plan, context: Context, *, own_schedule: bool) -> tuple[Launch, str | None]:
    """Describe the task's DAG run, and say what is wrong with it, if anything."""
    run, refusal = context["dag_run"], None
    conf, known = run.conf or {}, [*plan.definition.parameters, WINDOW_PARAMETER]
    windows, events = [last_complete_window(plan.windows, _plain(run.logical_date or run.run_after))], None
    try:
        if run.dag_id == plan.name:
            for key in set(conf).difference(known, context["dag"].params, _AIRFLOWS_KEYS):
                fix = advice(key, [*known, FORCE_PARAMETER])
                raise UsageError(f"the run's conf has no parameter `{key}`; {fix}")
        if own_schedule and run.run_type == "asset_triggered" and follows_windows(plan):
            events = _events(plan, context)
        else:
            windows = _asked_windows(plan, context, windows[0], own_schedule)
    except UsageError as error:
        refusal = str(error)
    settings = {key: conf[key] for key in known if conf.get(key) is not None}
    created = _plain(run.run_after).isoformat()
    return Launch(created=created, settings=settings, windows=windows, events=events), refusal


def _asked_windows(plan: Plan, context: Context, of_tick: Window, own_schedule: bool) -> list[Window]:
    run, schedule = context["dag_run"], plan.windows
    asked = context["params"].get(WINDOW_PARAMETER)
    named = [named_window(schedule, str(asked))] if asked else None
    if run.run_type == "backfill":
        if named and named != [of_tick]:
            raise UsageError(
                f"this run of the backfill covers {shown(schedule, of_tick)}, but `{WINDOW_PARAMETER}` names "
                "another window; start the backfill with that field empty"
            )
        return [of_tick]
    if not (interval := _given_interval(plan, run, own_schedule)):
        return named or [of_tick]
    windows = windows_of_interval(schedule, interval)
    if named and named != windows:
        raise UsageError(
            f"the data interval is {shown(schedule, interval)}, but `{WINDOW_PARAMETER}` names another "
            "window; give only one of the two"
        )
    return windows


def _given_interval(plan: Plan, run: Any, own_schedule: bool) -> Window | None:
    """The data interval, if a person gave it. Our timetables infer only empty ones."""
    if not (
        plan.sees_window or plan.has_windows or any(each.definition.cursor for each in plan.stages.values())
    ):
        return None
    if (
        run.run_type == "scheduled"
        or not run.data_interval_start
        or run.data_interval_start >= run.data_interval_end
    ):
        return None
    interval = Window(_plain(run.data_interval_start), _plain(run.data_interval_end))
    # Another timetable infers its last complete interval, which ends at or before the logical date.
    inferred = not own_schedule and interval.end <= run.logical_date < interval.end + (
        interval.end - interval.start
    )
    return None if inferred else interval


def _events(plan: Plan, context: Context) -> dict[str, Sequence[Update]]:
    """The events that started the run, and those since: Airflow keeps these until yet another event comes."""
    followed = plan.definition.schedule.after
    events = [
        (each.asset.name, each)
        for group in context["triggering_asset_events"].values()
        for each in group
        if each.asset.name in followed
    ]
    since = min((each.timestamp for _, each in events), default=context["dag_run"].run_after)
    inlets: list[Asset] = context["task"].inlets
    for asset in (each for each in inlets if each.name in followed):
        events += [(asset.name, each) for each in context["inlet_events"][asset].after(since.isoformat())]
    return {
        f"{_plain(each.timestamp).isoformat(timespec='microseconds')} {dataset}": [
            update
            for ran in _runs_in(each.extra)
            for update in updates_for(plan, dataset, ran, _plain(each.timestamp))
        ]
        for dataset, each in events
    }


def _runs_in(extra: Mapping[str, Any] | None) -> Iterator[WindowRun | None]:
    """An event that a person made names no run."""
    try:
        yield from [WindowRun.model_validate(each) for each in (extra or {})[RUNS_KEY]]
    except (KeyError, TypeError, ValidationError):
        yield None


def _plain(instant: datetime) -> datetime:
    return datetime.fromisoformat(instant.isoformat()).astimezone(UTC)
