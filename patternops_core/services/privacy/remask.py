"""Brings stored rows in line with masks that were added after they were written."""

from collections.abc import Iterator, Mapping, Sequence

from patternops_core.contracts.backend import Backend, Snapshot
from patternops_core.contracts.data import Data
from patternops_core.contracts.plan import Plan
from patternops_core.definition.fields import added_mask
from patternops_core.definition.pipeline import Stage
from patternops_core.gate.maintenance.remask import clear_versions
from patternops_core.policy.stored_state import declared_masks
from patternops_core.runtime.purging import (
    drop_old_versions,
    mark_computed,
    mask_stored,
    masks_by_dataset,
    missing_masks,
    refuse_masked_key,
)
from patternops_core.runtime.related_columns import RelatedColumns, by_dataset
from patternops_core.runtime.workspace import Workspace
from patternops_core.services.privacy.erasure import Unreached, places_outside


class Remasked(Data):
    dataset: str
    masks: dict[str, str]
    """By column. If empty, only old versions held values that are masked now."""
    rows: int
    held_rows: int
    derived: list[str] = []
    """Columns that were computed from the values, and may hold parts of them until they are rebuilt."""
    unreached: list[Unreached] = []
    """The destinations and exports that were given the values, or what was computed from them."""


def remask(plans: Sequence[Plan], *, dry_run: bool) -> Iterator[Remasked]:
    """Mask the stored rows. Copies of a masked column get its mask too, in whichever pipeline they are."""
    for environment in {plan.environment.root: plan.environment for plan in plans}.values():
        workspace = Workspace(environment)
        workspace.audit.catch_up_all()
        with workspace.backend() as backend:
            related, ledger = RelatedColumns(backend), backend.ledger
            stages = _stored_stages(
                backend, [each for each in plans if each.environment.root == environment.root]
            )
            declared = {
                f"{dataset}.{name}": mask
                for dataset, stage in stages.items()
                for name, mask in _stored_masks(ledger.head(dataset), stage).items()
            }
            masks = related.passed_on(declared)
            for dataset, wanted in masks_by_dataset(masks).items():
                refuse_masked_key(ledger.head(dataset), wanted)
            # First, since afterwards nothing shows that the values were ever in the clear.
            for dataset, stage in () if dry_run else stages.items():
                if purge := clear_versions(backend, ledger.head(dataset), stage):
                    mark_computed(workspace, backend, related, dataset, purge)
            for dataset, wanted in masks_by_dataset(masks).items():
                if done := _remask(workspace, backend, ledger.head(dataset), wanted, dry_run):
                    derived = related.computed_from((f"{dataset}.{name}" for name in wanted), besides=masks)
                    places = places_outside(workspace, {dataset, *by_dataset(derived)})
                    unreached = [each for each in places if each.kind != "source"]
                    yield done.model_copy(update={"derived": derived, "unreached": unreached})


def _stored_stages(backend: Backend, plans: Sequence[Plan]) -> dict[str, Stage]:
    """Give each stage by the name that holds its rows. A refused run has not carried out its `was` yet."""
    stages = {
        f"{plan.name}.{name}": stage
        for plan in plans
        for name, stage in plan.definition.stages.items()  # Those that are left out too.
    }
    earlier = {
        old: stage.definition
        for plan in plans
        for stage in plan.stages.values()
        for old in stage.former_names
        if backend.ledger.head(old).state.has_data
    }
    return earlier | stages


def _stored_masks(head: Snapshot, stage: Stage) -> dict[str, str]:
    """Give the declared masks by the names under which their columns are stored."""
    stored = {each.name for each in head.state.columns}
    return {
        next((each for each in (name, *stage.columns[name].was) if each in stored), name): mask
        for name, mask in declared_masks(stage).items()
    }


def _remask(
    workspace: Workspace, backend: Backend, head: Snapshot, wanted: Mapping[str, str], dry_run: bool
) -> Remasked | None:
    masks = missing_masks(backend, head, wanted)
    if not masks and not _was_plain(backend, head, wanted):
        return None
    if not dry_run:
        if masks:
            mask_stored(workspace, backend, head, masks)
        drop_old_versions(workspace, backend, head.dataset)
    return Remasked(
        dataset=head.dataset,
        masks=masks,
        rows=head.state.total_rows if masks else 0,
        held_rows=sum(batch.rows for batch in head.state.quarantine) if masks else 0,
    )


def _was_plain(backend: Backend, head: Snapshot, wanted: Mapping[str, str]) -> bool:
    """Whether a version that can still be read has a column in the clear that is masked now."""
    for manifest in backend.ledger.history(head.manifest) if head.manifest else ():
        if any(added_mask(each.mask, wanted.get(each.name)) for each in manifest.state.columns):
            return backend.ledger.at(head.dataset, manifest.id) is not None
    return False
