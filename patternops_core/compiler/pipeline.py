"""Compiles one pipeline. Every rule reports and goes on, so that all problems come at once."""

from collections.abc import Callable
from graphlib import CycleError, TopologicalSorter

from patternops_core.compiler import messages, models, registered, tags, windows, writing
from patternops_core.compiler.environment import Settings
from patternops_core.compiler.model_joins import Joins
from patternops_core.compiler.placement import placed
from patternops_core.compiler.scope import Scope
from patternops_core.compiler.stage import StageCompiler
from patternops_core.contracts.plan import Plan
from patternops_core.definition.reader import Reading
from patternops_core.definition.scalars import parse_duration
from patternops_core.definition.types import parse_value
from patternops_core.sql.analysis import WINDOW_PARAMETERS

_MAX_CYCLES_REPORTED = 20


def compile_pipeline(reading: Reading, settings: Settings, upstream: Callable[[str], Plan | None]) -> Plan:
    reading = messages.with_implied(reading, settings)
    reading = registered.with_metadata(reading, settings)
    reading, expansion = models.expand(reading, settings)
    scope = Scope(reading, settings, upstream)
    _review_schedule(scope)
    _review_parameters(scope)
    compilers = {name: StageCompiler(scope, name) for name in reading.pipeline.stages}
    waits_for = {name: compiler.waits_for() for name, compiler in compilers.items()}
    joins = Joins(scope, expansion, waits_for)
    order = _in_order(scope, waits_for)
    reads = {
        name: [*compilers[name].inputs, *compilers[name].referenced, *joins.tables_read(name)]
        for name in order
    }
    left_out = tags.mark_left_out(scope, reads)
    stages = {}
    for name in order:
        if stage := compilers[name].plan():
            stages[name] = scope.planned[stage.dataset] = placed(scope, joins.joined(stage))
    plan = Plan(
        file=reading.document.source.path,
        definition=reading.pipeline,
        environment=settings.environment,
        stages=tags.without_left_out(stages, left_out, waits_for),
        left_out=left_out,
        project_stamps=expansion.stamps,
    )
    plan = writing.with_flows(scope, windows.with_windows(scope, plan))
    tags.review_governance_stages(scope, plan)
    messages.review_arrival(scope, plan)
    reading.document.raise_problems()
    return plan


def _in_order(scope: Scope, waits_for: dict[str, list[str]]) -> list[str]:
    for _ in range(_MAX_CYCLES_REPORTED):
        sorter: TopologicalSorter[str] = TopologicalSorter(dict.fromkeys(waits_for, ()))
        for name, earlier in waits_for.items():
            sorter.add(name, *earlier)
        try:
            return list(sorter.static_order())
        except CycleError as error:
            ring = error.args[1]
            fix = "remove one link" if len(ring) > 2 else "a stage cannot read or follow itself"
            message = f"stages wait for each other in a cycle: {' -> '.join(ring)}; {fix}"
            scope.document.report(("stages", ring[0]), message, at_key=True)
            waits_for[ring[1]].remove(ring[0])
    return []


def _review_schedule(scope: Scope) -> None:
    schedule = scope.pipeline.schedule
    if schedule.cron and schedule.after:
        scope.document.report(
            ("schedule", "after"), "a schedule has `cron` or `after`, not both", at_key=True
        )
    if schedule.catch_up and not schedule.cron:
        scope.document.report(("schedule", "catch_up"), "only the ticks of a `cron` can be missed; remove it")
    if schedule.catch_up == "all" and not schedule.start:
        scope.document.report(("schedule", "catch_up"), "`all` needs to know since when; add `start`")
    if schedule.late_after and not parse_duration(schedule.late_after):
        scope.document.report(("schedule", "late_after"), "every run would be late; give it time, like `2h`")
    for index, reference in enumerate(schedule.after):
        place = ("schedule", "after", index)
        if "." not in reference or reference.startswith(f"{scope.pipeline.pipeline}."):
            scope.document.report(
                place, "`after` here takes datasets of other pipelines; write `pipeline.stage`"
            )
        else:
            scope.dataset_at(reference, place, followed=True)


def _review_parameters(scope: Scope) -> None:
    schedule = scope.pipeline.schedule
    for name, parameter in scope.pipeline.parameters.items():
        place = ("parameters", name)
        if name in WINDOW_PARAMETERS:
            scope.document.report(
                place, f"`${name}` always exists; give this parameter another name", at_key=True
            )
        if parameter.default is not None:
            try:
                parse_value(parameter.default, parameter.type, schedule.timezone)
            except ValueError as error:
                scope.document.report((*place, "default"), str(error))
        elif schedule.cron or schedule.after or schedule.on_arrival:
            scope.document.report(
                place, f"a scheduled run has nobody to ask for `{name}`; add a `default`", at_key=True
            )
