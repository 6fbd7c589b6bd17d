"""Running pipelines in this process, and looking at past runs."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from graphlib import TopologicalSorter
from pathlib import Path

from patternops_core.contracts.attempt import Consent
from patternops_core.contracts.plan import Plan
from patternops_core.definition.discovery import absolute, pipeline_name
from patternops_core.definition.problems import UsageError, advice, listed
from patternops_core.echo.history import RunRecord, recent_runs
from patternops_core.policy.stored_state import Today, refresh_refusal
from patternops_core.policy.windows import named_window, windows_between
from patternops_core.runtime.deferring import OtherProfile
from patternops_core.runtime.local import RunReport, new_run_id, run_locally
from patternops_core.runtime.request import RunRequest, overruled, proposed_run
from patternops_core.runtime.workspace import Workspace
from patternops_core.services.project.definitions import open_project
from patternops_core.services.project.selection import select_stages
from patternops_core.services.runs.run_history import recorded_runs
from patternops_core.versions.commits import recorded_state

log = logging.getLogger("patternops")


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    stages: Sequence[str] = ()
    """Selectors, such as `a` or `a+`. Default: all stages."""
    defer: str | None = None
    parameters: Mapping[str, str] = field(default_factory=dict)
    jobs: int | None = None
    force: bool = False
    on_start: Callable[[str], None] = lambda dataset: None
    progress: Callable[[int], None] = lambda rows: None


def run_pipelines(
    plans: list[Plan],
    options: RunOptions,
    *,
    run_id: str | None,
    window: str | None,
    full_refresh: bool,
    yes: bool = False,
    keep_progress: bool = False,
) -> Iterator[RunReport]:
    """Each pipeline runs after those that it reads. A bad request is refused before any has started."""
    checked = []
    for plan, request in requests_for(plans, options, new_run_id() if run_id is None else run_id):
        named = None if window is None else named_window(plan.windows, window)
        request = replace(
            request, window=named, full_refresh=full_refresh, consent=Consent(keep_progress, yes)
        )
        if full_refresh:
            _refuse_unconfirmed_refresh(plan, request)
        checked.append((plan, _checked(plan, request, resumed=run_id is not None)))
    for plan, request in checked:
        yield run_locally(plan, request, jobs=options.jobs, on_start=options.on_start)


def backfill_pipelines(plans: list[Plan], options: RunOptions, first: str, last: str) -> Iterator[RunReport]:
    """One run for each window, oldest first. A window that fails does not stop the later ones."""
    spans = [
        (plan, _checked(plan, request, resumed=False), windows_between(plan.windows, first, last))
        for plan, request in requests_for(plans, options, "backfill")
    ]
    for plan, request, windows in spans:
        for window in windows:
            run_id = new_run_id(f"backfill__{window.end:%Y%m%dT%H%M}_")
            own = replace(request, run_id=run_id, window=window, backfill=True)
            yield run_locally(plan, own, jobs=options.jobs, on_start=options.on_start)


def requests_for(plans: list[Plan], options: RunOptions, run_id: str) -> Iterator[tuple[Plan, RunRequest]]:
    chosen = select_stages(plans, options.stages)
    plans = _in_order([plan for plan in plans if plan.name in chosen or not options.stages])
    known = dict.fromkeys(name for plan in plans for name in plan.definition.parameters)
    for name in options.parameters.keys() - known:
        raise UsageError(f"there is no parameter `{name}`; {advice(name, known)}")
    for plan in plans:
        for name, reason in () if options.stages else plan.left_out.items():
            log.info("%s.%s: left out: %s", plan.name, name, reason)
        if not plan.stages:
            continue
        own = {name: text for name, text in options.parameters.items() if name in plan.definition.parameters}
        if options.defer:
            with ExitStack() as closers:  # A wrong name is refused before any stage has started.
                OtherProfile(Workspace(plan.environment), options.defer, closers)
        request = RunRequest(run_id=run_id, stages=chosen.get(plan.name), parameters=own)
        yield plan, replace(request, force=options.force, defer=options.defer, progress=options.progress)


def past_runs(path: Path, profile: str | None, limit: int, run_id: str | None) -> list[RunRecord]:
    """The project's runs, newest first; for a pipeline file, only its own."""
    workspace = open_project(path, profile)
    pipelines = [pipeline_name(absolute(path)) or ""] if path.is_file() else None
    runs = recorded_runs(workspace, limit, pipelines, run_id)
    if run_id and not runs:
        raise UsageError(f"there is no run `{run_id}` here; `patternops status` lists the runs")
    return runs


def _refuse_unconfirmed_refresh(plan: Plan, request: RunRequest) -> None:
    """Each stage would refuse by itself, but by then the stages before it would have been refreshed."""
    ledger = Workspace(plan.environment).store
    refusals = [
        refresh_refusal(
            Today(stage=stage, environment=plan.environment, consent=request.consent),
            recorded_state(ledger, ledger.head(name)),
        )
        for stage in (plan.stages[name] for name in request.stages or plan.stages)
        for name in (stage.dataset, *stage.former_names)
    ]
    models = (plan.stages[name].model for name in request.stages or plan.stages)
    rebuilt = [
        str(each.table) for each in models if each and each.materialized in ("incremental", "microbatch")
    ]
    if rebuilt and plan.environment.production and not request.consent.yes:
        refusals.append(f"a full refresh would drop {listed(rebuilt)} in production; add `--yes` to do it")
    if any(refusals):
        raise UsageError("\n".join(filter(None, refusals)))


def _checked(plan: Plan, request: RunRequest, *, resumed: bool) -> RunRequest:
    workspace = Workspace(plan.environment)
    earlier = (
        recent_runs(workspace.state, 1, [plan.name], request.run_id)
        if resumed and workspace.has_state
        else []
    )
    if not (earlier and earlier[0].fixed):
        proposed_run(plan, request)
        return request
    fixed = earlier[0]
    kept = {name: text for name, text in fixed.parameters.items() if name in plan.definition.parameters}
    resumption = replace(request, parameters={**kept, **request.parameters})
    run = replace(proposed_run(plan, resumption), window=fixed.window, parameters=kept)
    if changed := overruled(plan, resumption, run):
        raise UsageError(
            f"the run `{request.run_id}` has already fixed another {listed(changed)}; use a new run id"
        )
    return resumption


def _in_order(plans: list[Plan]) -> list[Plan]:
    by_name = {plan.name: plan for plan in plans}
    sorter: TopologicalSorter[str] = TopologicalSorter(dict.fromkeys(by_name, ()))
    for plan in plans:
        sorter.add(plan.name, *sorted(plan.upstream_pipelines & by_name.keys()))
    return [by_name[name] for name in sorter.static_order()]
