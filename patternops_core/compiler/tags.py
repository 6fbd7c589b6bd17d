"""What tags mean to a profile: the stages that it leaves out, and those that it must not."""

from collections.abc import Iterator, Mapping, Sequence

from patternops_core.compiler.scope import Scope
from patternops_core.contracts.plan import Plan, StagePlan
from patternops_core.definition.document import Place

GOVERNANCE = "governance"


def mark_left_out(scope: Scope, reads: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """Why each stage that is left out is. `reads` has each stage's datasets, and the stages in order."""
    pipeline, reasons = scope.pipeline, {}
    for name, datasets in reads.items():
        if reason := next(_reasons_to_leave_out(scope, name, datasets), None):
            reasons[name] = reason
            scope.left_out.add(f"{pipeline.pipeline}.{name}")
    return reasons


def without_left_out(
    stages: Mapping[str, StagePlan], left_out: Mapping[str, str], waits_for: Mapping[str, Sequence[str]]
) -> dict[str, StagePlan]:
    """A stage that came after a left-out one comes after what that one waited for."""
    stand_ins: dict[str, tuple[str, ...]] = {}

    def bridged(names: Sequence[str]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(each for name in names for each in stand_ins.get(name, [name])))

    kept = {}
    for name, stage in stages.items():
        if name in left_out:
            stand_ins[name] = bridged(waits_for[name])
        elif stand_ins.keys().isdisjoint((*stage.definition.after, *stage.table_writers)):
            kept[name] = stage
        else:
            definition = stage.definition.model_copy(update={"after": bridged(stage.definition.after)})
            kept[name] = stage.model_copy(
                update={"definition": definition, "table_writers": bridged(stage.table_writers)}
            )
    return kept


def review_governance_stages(scope: Scope, plan: Plan) -> None:
    if not plan.environment.production:
        return
    skippable = plan.skippable_stages()
    for name, stage in scope.pipeline.stages.items():
        if (tag := _governance_tag(scope, name)) is None:
            continue
        rule = f"`{name}` is tagged `{GOVERNANCE}`, so in production it cannot"
        if reason := plan.left_out.get(name):
            fix = (
                f"change `leave_out` in the profile `{plan.environment.profile}`, or the tag that it matches"
            )
            scope.document.report(tag, f"{rule} be left out, but {reason}; {fix}")
        elif name in skippable and plan.stages[name].policy.on_failure != "halt":
            place: Place = ("stages", name) if stage.policy.on_failure else ()
            fix = "give the stage `policy: {on_failure: halt}`"
            scope.document.report((*place, "policy", "on_failure"), f"{rule} be fail-soft; {fix}")
        elif name in skippable:
            soft = _fail_soft_input(plan, name, skippable)
            fix = f"give `{soft}` `policy: {{on_failure: halt}}`"
            scope.document.report(tag, f"{rule} be skipped, but it needs `{soft}`, which is fail-soft; {fix}")


def _reasons_to_leave_out(scope: Scope, name: str, datasets: Sequence[str]) -> Iterator[str]:
    pipeline, unwanted = scope.pipeline, scope.settings.leave_out
    yield from (f"it is tagged `{tag}`" for tag in pipeline.stages[name].tags if tag in unwanted)
    yield from (f"its pipeline is tagged `{tag}`" for tag in pipeline.tags if tag in unwanted)
    for relation, needed in (("it reads", datasets), ("its pipeline runs after", pipeline.schedule.after)):
        yield from (f"{relation} {each}, which is left out" for each in needed if each in scope.left_out)


def _governance_tag(scope: Scope, name: str) -> Place | None:
    own, shared = scope.pipeline.stages[name].tags, scope.pipeline.tags
    if GOVERNANCE in own:
        return ("stages", name, "tags", own.index(GOVERNANCE))
    return ("tags", shared.index(GOVERNANCE)) if GOVERNANCE in shared else None


def _fail_soft_input(plan: Plan, name: str, skippable: set[str]) -> str:
    while plan.stages[name].policy.on_failure == "halt":
        name = next(each for each in plan.stages[name].stages_read if each in skippable)
    return name
