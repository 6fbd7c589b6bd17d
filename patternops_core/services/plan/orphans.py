"""Stored datasets that no stage yields any more."""

from collections.abc import Iterator, Sequence

from patternops_core.contracts.backend import Snapshot
from patternops_core.contracts.plan import Plan, StagePlan, dataset_name
from patternops_core.definition.problems import listed
from patternops_core.policy.stored_state import masked_sources
from patternops_core.services.plan.report import DatasetPlan
from patternops_core.sql.naming import loose_name


def claimed_datasets(plan: Plan) -> Iterator[str]:
    """Give the names under which the pipeline's stages keep data, or have kept it, in any profile."""
    for name, stage in plan.definition.stages.items():
        if stage.has_dataset:
            for pipeline in (plan.name, *plan.definition.was):
                yield from (dataset_name(each, pipeline) for each in (name, *stage.was))


def orphaned(head: Snapshot, new_stages: Sequence[StagePlan]) -> DatasetPlan:
    """Describe an orphan. One of `new_stages` may be the same stage under another name."""
    state, dataset = head.state, head.dataset
    quarantined = sum(each.rows for each in state.quarantine)
    held = f"{state.total_rows:,} rows" + (f" and {quarantined:,} quarantined ones" if quarantined else "")
    reasons = [f"no stage yields it any more, and its {held} stay in the store"]
    if personal := [each.name for each in state.columns if (each.classes or each.detected) and not each.mask]:
        reasons.append(f"it holds {listed(personal)} unmasked, which is classified or looks personal")
    for stage in new_stages:
        masked = masked_sources(stage.definition)
        if clear := [
            each.name for each in state.columns if loose_name(each.name) in masked and not each.mask
        ]:
            reasons.append(f"it holds {listed(clear)} unmasked, which {stage.dataset} masks")
    fix = f"remove it with `patternops drop {dataset}`"
    heir = max(new_stages, key=lambda each: _likeness(head, each), default=None)
    if heir and _likeness(head, heir):
        was = dataset.removeprefix(f"{heir.pipeline}.")
        fix = f"if it was renamed, give {heir.dataset} `was: {was}`; if not, {fix}"
    return DatasetPlan(change="orphaned", reasons=tuple(reasons), fix=fix, stored_rows="kept")


def _likeness(head: Snapshot, stage: StagePlan) -> int:
    assert head.manifest
    names = {each.name for each in head.state.columns}
    signs = (
        head.manifest.definition == stage.fingerprint,
        stage.place is not None and head.manifest.place == stage.place,
        head.dataset.partition(".")[2] == stage.name,
        bool(stage.inputs) and head.manifest.inputs.keys() == set(stage.reads),
        bool(stage.sql) and names == {each.name for each in stage.columns},
    )
    return sum(signs)
