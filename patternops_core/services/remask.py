"""Brings stored rows in line with masks that were added after they were written."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from patternops_core.contracts.backend import Backend, Snapshot
from patternops_core.contracts.data import Data
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.plan import Plan, StagePlan
from patternops_core.gate.quarantine import own_columns, read_quarantine
from patternops_core.gate.remasking import Remasking
from patternops_core.runtime.workspace import Workspace
from patternops_core.services.kinship import Kinship
from patternops_core.sql.masks import key_id, key_values, masked


class Remasked(Data):
    dataset: str
    masks: dict[str, str]
    """By column. If empty, only old versions held values that are masked now."""
    rows: int
    held_rows: int
    derived: list[str]
    """Datasets that were computed from the values, and may hold parts of them until they are rebuilt."""


def remask(plans: Sequence[Plan], *, dry_run: bool) -> Iterator[Remasked]:
    for plan in plans:
        workspace = Workspace(plan.environment)
        with workspace.backend() as backend:
            kinship = Kinship(backend)
            for stage in plan.stages.values():
                head = backend.ledger.head(stage.dataset)
                masks = _new_masks(backend, stage, head)
                if not masks and not _was_plain(backend, stage, head):
                    continue
                if masks and not dry_run:
                    key = workspace.mask_key()
                    backend.bind(key_values(key))
                    manifest, change = Remasking(backend, head, masks, masked, key_id(key)).described()
                    backend.commit(head, manifest, change)
                    workspace.audit.catch_up(manifest)
                if not dry_run:
                    backend.ledger.drop_checkpoints(stage.dataset)
                    backend.ledger.prune(stage.dataset, datetime.now(UTC))
                yield Remasked(
                    dataset=stage.dataset,
                    masks=masks,
                    rows=head.state.total_rows if masks else 0,
                    held_rows=sum(batch.rows for batch in head.state.quarantine) if masks else 0,
                    derived=kinship.computed_from(f"{stage.dataset}.{name}" for name in _wanted(stage)),
                )


def _wanted(stage: StagePlan) -> dict[str, str]:
    planned = {each.name: each.mask for each in stage.columns if each.mask}
    return planned | {name: each.mask for name, each in stage.definition.columns.items() if each.mask}


def _new_masks(backend: Backend, stage: StagePlan, head: Snapshot) -> dict[str, str]:
    wanted, stored = _wanted(stage), {each.name: each for each in head.state.columns}
    for name in wanted.keys() & stored.keys():
        if stored[name].mask not in (None, wanted[name]):
            raise TerminalError(
                f"`{name}` of {stage.dataset} is stored under `{stored[name].mask}`, so its values are gone; "
                "change the mask back, or run with `--full-refresh`"
            )
    plain = {name for name, each in stored.items() if not each.mask}
    for batch in head.state.quarantine:
        held = (
            own_columns(read_quarantine(backend, head, [batch])) if wanted.keys() - batch.masks.keys() else []
        )
        plain |= {name for name in held if name not in batch.masks and name not in stored}
    return {name: mask for name, mask in wanted.items() if name in plain}


def _was_plain(backend: Backend, stage: StagePlan, head: Snapshot) -> bool:
    """Whether a version that can still be read has a column in the clear that is masked now."""
    wanted, ledger = _wanted(stage), backend.ledger
    for manifest in ledger.history(head.manifest) if head.manifest and wanted else ():
        if any(each.name in wanted and not each.mask for each in manifest.state.columns):
            return ledger.at(stage.dataset, manifest.id) is not None
    return False
