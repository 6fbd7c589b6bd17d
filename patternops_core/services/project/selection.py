"""Chooses stages by name: `a`, `pipeline.a`, `a+` with what is downstream, and `+a` with what is upstream."""

from collections.abc import Mapping, Sequence

from patternops_core.contracts.plan import Plan
from patternops_core.definition.problems import UsageError, advice
from patternops_core.services.project.definitions import with_stage


def select_stages(plans: Sequence[Plan], selectors: Sequence[str]) -> dict[str, list[str]]:
    """Give the chosen stages of each pipeline that has any. Only these plans are followed up and down."""
    upstream = {
        stage.dataset: {*stage.reads, *(f"{plan.name}.{name}" for name in stage.waits_for)}
        for plan in plans
        for stage in plan.stages.values()
    }
    downstream: dict[str, set[str]] = {dataset: set() for dataset in upstream}
    for dataset, inputs in upstream.items():
        for each in inputs & downstream.keys():
            downstream[each].add(dataset)
    chosen: set[str] = set()
    for selector in selectors:
        named = _named(plans, selector.removeprefix("+").removesuffix("+"))
        chosen |= named
        chosen |= _reached(named, upstream) if selector.startswith("+") else set()
        chosen |= _reached(named, downstream) if selector.endswith("+") else set()
    for plan in plans:  # A project's hooks run around any of its models.
        projects = [each.project for each in plan.stages.values() if each.model and each.dataset in chosen]
        hooks = (each for each in plan.stages.values() if each.model and not each.model.table)
        chosen |= {each.dataset for each in hooks if each.project in projects}
    found = {
        plan.name: [name for name, each in plan.stages.items() if each.dataset in chosen] for plan in plans
    }
    return {pipeline: names for pipeline, names in found.items() if names}


def _named(plans: Sequence[Plan], name: str) -> set[str]:
    pipeline, _, stage = name.rpartition(".")
    if not stage or "," in name:
        raise UsageError("give each stage its own `--stage`, like `--stage a --stage b+`")
    own = [plan for plan in plans if pipeline in ("", plan.name)]
    if not own:
        raise UsageError(
            f"there is no pipeline `{pipeline}` here; {advice(pipeline, [each.name for each in plans])}"
        )
    models = (
        each for plan in own for each in plan.stages.values() if each.model and each.model.group == stage
    )
    return {each.dataset for each in models} or {f"{plan.name}.{stage}" for plan in with_stage(own, stage)}


def _reached(start: set[str], edges: Mapping[str, set[str]]) -> set[str]:
    found, pending = set(start), list(start)
    while pending:
        new = edges.get(pending.pop(), set()) - found
        found |= new
        pending += new
    return found
