"""Works out which stages are per-window, and which windows a pipeline has."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from patternops_core.compiler.scope import Scope
from patternops_core.contracts.context import Window
from patternops_core.contracts.plan import Plan, StagePlan, Upstream
from patternops_core.definition.document import Place
from patternops_core.definition.pipeline import Schedule
from patternops_core.definition.placeholders import fill
from patternops_core.policy.windows import (
    described,
    fits_within,
    lookback_of,
    other_windows,
    same_windows,
    sample_windows,
    shown,
)
from patternops_core.sql.analysis import WINDOW_PARAMETERS


def is_per_window(scope: Scope, name: str, uses_window: bool, batches: Sequence[str]) -> bool:
    """Decide whether a stage's rows depend on the window. `batches` are its inputs that hold one window."""
    stage, place = scope.pipeline.stages[name], ("stages", name, "per_window")
    is_opaque = stage.runs_outside_code or stage.models is not None
    if stage.per_window is not None and not is_opaque:
        message = (
            "only a `use` or `models` stage, or a transform with a `project`, takes `per_window`; remove it"
        )
        scope.document.report(place, message, at_key=True)
    elif stage.per_window is False and (uses_window or batches):
        cause = f"reads {batches[0]}, which holds one window" if batches else "uses the window"
        scope.document.report(place, f"the stage {cause}, so it is per-window; remove this")
    by_default = is_opaque and scope.pipeline.schedule.window is not None
    return uses_window or bool(batches) or (by_default if stage.per_window is None else stage.per_window)


def with_windows(scope: Scope, plan: Plan) -> Plan:
    """Add the pipeline's windows, and those of the datasets that it reads or follows."""
    read = [dataset for stage in plan.stages.values() for dataset in stage.reads]
    others = {
        dataset: (owner, scope.planned[dataset])
        for dataset in [*read, *plan.definition.schedule.after]
        if (owner := scope.plans.get(dataset.partition(".")[0])) and dataset in scope.planned
    }
    batches = {
        each: others[each][0].windows for each in read if each in others and others[each][1].holds_one_window
    }
    followed = [others[each][0] for each in plan.definition.schedule.after if each in others]
    own = _windows_of(plan, [*batches.values(), *(each.windows for each in followed if each.has_windows)])
    stages = {}
    for name, stage in plan.stages.items():
        inputs = [
            each for each in stage.reads if each in scope.planned and scope.planned[each].holds_one_window
        ]
        update = {"window_batches": {each: batches.get(each, own) for each in inputs}}
        stages[name] = stage.model_copy(update=update) if inputs else stage
    # A follower runs again what an upstream lookback has rewritten, unless it cannot run a window twice.
    reruns = not (batches or any(stage.appends_every_run for stage in stages.values()))
    upstream = {
        dataset: Upstream(
            windows=owner.windows
            if reruns and not source.holds_one_window
            else owner.windows.model_copy(update={"lookback": None}),
            has_windows=owner.has_windows,
            partitioned=source.per_window,
        )
        for dataset, (owner, source) in others.items()
    }
    warnings = (*plan.warnings, *_unreadable_batches(own, batches))
    plan = plan.model_copy(
        update={"windows": own, "stages": stages, "upstream": upstream, "warnings": warnings}
    )
    for place, message in (
        *_missed_ticks(plan),
        *_doubled_windows(plan),
        *_short_batches(plan),
        *_shared_names(plan),
    ):
        scope.document.report(place, message)
    return plan


def _windows_of(plan: Plan, upstream: Sequence[Schedule]) -> Schedule:
    """Take the windows of the pipeline upstream, if this one says nothing of its own."""
    own = plan.definition.schedule
    if not upstream:
        return own
    start = {"start": own.start or upstream[0].start}
    if not (own.window or own.lookback or any(stage.uses_window for stage in plan.stages.values())):
        return upstream[0].model_copy(update=start)
    return own.model_copy(update=start) if own.after and same_windows(own, upstream[0]) else own


def _unreadable_batches(own: Schedule, batches: dict[str, Schedule]) -> Iterator[str]:
    for dataset, theirs in batches.items():
        if not same_windows(own, theirs):
            yield f"a stage that reads {dataset} will fail: {other_windows(dataset, own, theirs)}"


def _missed_ticks(plan: Plan) -> Iterator[tuple[Place, str]]:
    schedule = plan.definition.schedule
    for stage in plan.stages.values() if schedule.cron and not schedule.catch_up else ():
        by_batches = stage.model and stage.model.materialized == "microbatch"
        if stage.per_window and (stage.definition.output_mode != "replace" or stage.to_topic or by_batches):
            yield (
                _mode_of(stage),
                "a missed run would leave a window empty; "
                "add `catch_up` to the schedule: `all`, `latest` or `none`",
            )


def _doubled_windows(plan: Plan) -> Iterator[tuple[Place, str]]:
    for dataset in plan.definition.schedule.after:
        theirs = plan.upstream.get(dataset)
        if theirs and theirs.has_windows and not fits_within(plan.windows, theirs.windows):
            for stage in (each for each in plan.stages.values() if each.appends_every_run):
                yield (
                    _mode_of(stage),
                    f"this pipeline's windows are {described(plan.windows)} and those of {dataset} are "
                    f"{described(theirs.windows)}, so each is run several times, and `append` would double "
                    "its rows; use `window` or `merge`",
                )


def _shared_names(plan: Plan) -> Iterator[tuple[Place, str]]:
    """Find dated names that would let one window's rows overwrite another's."""
    for stage in plan.stages.values():
        publish = stage.definition.publish
        if not (publish and set(stage.definition.placeholders).intersection(WINDOW_PARAMETERS)):
            continue
        for schedule in stage.window_batches.values():
            if pair := _named_alike(publish.object, schedule):
                yield (
                    ("stages", stage.name, "publish", "object"),
                    f"`{publish.dataset}` holds one window, and {shown(schedule, pair[1])} would overwrite "
                    f"{shown(schedule, pair[0])}, which has the same name; give the whole date, like "
                    "`%Y-%m-%dT%H`, add `%s` if clocks go back, or gather the windows with a `window` write",
                )


def _named_alike(template: str, schedule: Schedule) -> tuple[Window, Window] | None:
    named: dict[str, Window] = {}
    with suppress(ValueError):  # A wrong format is reported elsewhere.
        for window in sample_windows(schedule):
            edges = {"window_start": window.start, "window_end": window.end}
            if (other := named.setdefault(fill(template, edges, schedule.timezone, str), window)) != window:
                return other, window
    return None


def _short_batches(plan: Plan) -> Iterator[tuple[Place, str]]:
    batches = {
        name: theirs for stage in plan.stages.values() for name, theirs in stage.window_batches.items()
    }
    for dataset, theirs in batches.items():
        if lookback_of(plan.windows) > lookback_of(theirs):
            yield (
                ("schedule", "lookback"),
                f"{dataset} holds one window, which does not reach back this far; "
                "give its pipeline this `lookback` too, or remove it here",
            )


def _mode_of(stage: StagePlan) -> Place:
    return ("stages", stage.name, *(["publish"] if stage.definition.publish else []), "write", "mode")
