"""Running pipelines in this process, and looking at past runs."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from graphlib import TopologicalSorter
from pathlib import Path

from patternops_core.contracts.plan import Plan
from patternops_core.definition.discovery import absolute, pipeline_name
from patternops_core.definition.problems import UsageError, advice
from patternops_core.echo.history import RunRecord, recent_runs
from patternops_core.policy.windows import named_window
from patternops_core.runtime.local import RunReport, new_run_id, run_locally
from patternops_core.runtime.outcomes import catch_up
from patternops_core.runtime.request import RunRequest, overruled, proposed_run
from patternops_core.runtime.workspace import Workspace
from patternops_core.services.definitions import open_project, with_stage


def run_pipelines(
    plans: list[Plan],
    *,
    run_id: str | None = None,
    window: str | None = None,
    stage: str | None = None,
    parameters: Mapping[str, str] | None = None,
    on_start: Callable[[str], None] = lambda dataset: None,
    progress: Callable[[int], None] = lambda rows: None,
) -> Iterator[RunReport]:
    """Each pipeline runs after those that it reads. A bad request is refused before any has started."""
    plans, parameters = _in_order(with_stage(plans, stage)), parameters or {}
    known = dict.fromkeys(name for plan in plans for name in plan.definition.parameters)
    for name in parameters.keys() - known if plans else ():
        raise UsageError(f"there is no parameter `{name}`; {advice(name, known)}")
    shared = RunRequest(
        run_id=new_run_id() if run_id is None else run_id,
        stages=[stage] if stage else None,
        progress=progress,
    )
    requests = [
        replace(
            shared,
            window=None if window is None else named_window(plan.definition.schedule, window),
            parameters={
                name: text for name, text in parameters.items() if name in plan.definition.parameters
            },
        )
        for plan in plans
    ]
    requests = [
        _checked(plan, request, resumed=run_id is not None)
        for plan, request in zip(plans, requests, strict=True)
    ]
    for plan, request in zip(plans, requests, strict=True):
        yield run_locally(plan, request, on_start=on_start)


def past_runs(path: Path, profile: str | None, limit: int, run_id: str | None) -> list[RunRecord]:
    """The project's runs, newest first; for a pipeline file, only its own."""
    workspace = open_project(path, profile)
    if not workspace.state_file.exists():
        runs = []
    else:
        catch_up(workspace.state, workspace.store)
        pipelines = [pipeline_name(absolute(path)) or ""] if path.is_file() else None
        runs = recent_runs(workspace.state, limit, pipelines, run_id)
    if run_id and not runs:
        raise UsageError(f"there is no run `{run_id}` here; `patternops status` lists the runs")
    return runs


def _checked(plan: Plan, request: RunRequest, *, resumed: bool) -> RunRequest:
    workspace = Workspace(plan.environment)
    earlier = (
        recent_runs(workspace.state, 1, [plan.name], request.run_id)
        if resumed and workspace.state_file.exists()
        else []
    )
    if not earlier:
        proposed_run(plan, request)
        return request
    fixed = earlier[0]
    kept = {name: text for name, text in fixed.parameters.items() if name in plan.definition.parameters}
    resumption = replace(request, parameters={**kept, **request.parameters})
    run = replace(proposed_run(plan, resumption), window=fixed.window, parameters=kept)
    if changed := overruled(plan, resumption, run):
        raise UsageError(
            f"the run `{request.run_id}` has already fixed {' and '.join(changed)}; use a new run id"
        )
    return resumption


def _in_order(plans: list[Plan]) -> list[Plan]:
    by_name = {plan.name: plan for plan in plans}
    sorter: TopologicalSorter[str] = TopologicalSorter(dict.fromkeys(by_name, ()))
    for plan in plans:
        datasets = [
            *plan.definition.schedule.after,
            *(each for stage in plan.stages.values() for each in stage.reads),
        ]
        sorter.add(
            plan.name,
            *sorted({dataset.partition(".")[0] for dataset in datasets} & by_name.keys() - {plan.name}),
        )
    return [by_name[name] for name in sorter.static_order()]
