"""Removes values that are masked now from old versions, and from the datasets that were made of them."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.backend import Backend, Change, Snapshot
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.manifest import Manifest, Purge
from patternops_core.definition.fields import added_mask, field_masks, uses_key
from patternops_core.definition.problems import listed
from patternops_core.echo.marks import EchoMarks
from patternops_core.gate.maintenance.amend import Amendment
from patternops_core.gate.maintenance.remask import Remasking, clear_columns, clear_versions
from patternops_core.gate.quarantine.store import holds_bodies, own_columns, read_quarantine
from patternops_core.policy.stored_state import declared_masks, start_anew
from patternops_core.runtime.migrating import forget_values
from patternops_core.runtime.related_columns import RelatedColumns, by_dataset
from patternops_core.runtime.workspace import Workspace
from patternops_core.sql.masks import key_id, key_values


def plan_purge(attempt: Attempt, head: Snapshot) -> Purge | None:
    """Say what must go once this attempt has committed. Refuse to change rows that no run can give again."""
    stage, ledger = attempt.stage, attempt.backend.ledger
    if not (head.manifest and (purge := clear_versions(attempt.backend, head, stage.definition))):
        return None
    keeps_rows = (
        head.state.total_rows and stage.definition.write_mode != "replace" and not attempt.full_refresh
    )
    if keeps_rows and (
        kept := clear_columns(head.manifest, stage.definition, declared_masks(stage.definition))
    ):
        raise TerminalError(
            f"stored rows of {listed(kept)} hold values that are masked now; mask them with `fields` and "
            f"`patternops remask`, {start_anew(stage.definition)}"
        )
    for dataset, masks in _copies(RelatedColumns(attempt.backend), stage.dataset, purge).items():
        other = ledger.head(dataset)
        is_refreshed = attempt.full_refresh and dataset.startswith(f"{stage.pipeline}.")
        is_archive = other.state.total_rows and not (other.state.batch or is_refreshed)
        if is_archive:
            refuse_masked_key(other, masks)
        if (
            is_archive
            and not attempt.consent.yes
            and (lacking := missing_masks(attempt.backend, other, masks))
        ):
            raise TerminalError(
                f"{dataset} keeps rows with {listed(lacking)}, which this stage masks now; mask them with "
                "`patternops remask`, or by running once with `--yes`"
            )
    return purge


def refuse_masked_key(head: Snapshot, wanted: Mapping[str, str]) -> None:
    """Refuse a mask that would make the keys of stored rows alike, which nothing can undo."""
    state = head.state
    key = state.terms.get("write.key", "").split(", ") if state.total_rows else []
    for each in (each for each in state.columns if each.name in key):
        mask = added_mask(each.mask, wanted.get(each.name))
        if mask and set(field_masks(mask).values() or [mask]) != {"hash"}:
            raise TerminalError(
                f"`{each.name}` is the key of {head.dataset}, whose rows this mask would make impossible to "
                f"tell apart; mask it with `hash`, or first run `patternops drop {head.dataset}`"
            )


def finish_purge(workspace: Workspace, attempt: Attempt, manifest: Manifest | None) -> None:
    """Do what a commit has left to be done. After a kill, the next attempt does it again."""
    if not (manifest and (purge := manifest.state.purge)):
        return
    backend, dataset = attempt.backend, manifest.dataset
    marks, mark = EchoMarks(workspace.state), f"purged {dataset}"
    if marks.get(mark) == (done := f"{manifest.state.origin} {purge.version}"):
        return
    if purge.masks:
        related = RelatedColumns(backend)
        mark_computed(workspace, backend, related, dataset, purge)
        for copy, wanted in _copies(related, dataset, purge).items():
            head = backend.ledger.head(copy)
            if masks := missing_masks(backend, head, wanted):
                mask_stored(workspace, backend, head, masks)
            drop_old_versions(workspace, backend, copy)
    forget_values(workspace, [dataset])
    backend.ledger.prune(dataset, datetime.now(UTC))
    marks.set(mark, done)


def mark_computed(
    workspace: Workspace, backend: Backend, related: RelatedColumns, dataset: str, purge: Purge
) -> None:
    """Mark the datasets that were computed from the unmasked values, and drop their old versions."""
    for head, manifest in rebuild_marks(backend, related, dataset, purge):
        if manifest:
            backend.commit(head, manifest, Change())
            workspace.audit.catch_up(manifest)
        drop_old_versions(workspace, backend, head.dataset)


def rebuild_marks(
    backend: Backend, related: RelatedColumns, dataset: str, purge: Purge
) -> Iterator[tuple[Snapshot, Manifest | None]]:
    """Give each dataset that was computed from the unmasked values, with the commit that is to mark it."""
    masked = related.passed_on({f"{dataset}.{name}": mask for name, mask in purge.masks.items() if mask})
    computed = related.computed_from((f"{dataset}.{name}" for name in purge.masks), besides=masked)
    for other, names in by_dataset(computed).items():
        head = backend.ledger.head(other)
        state = head.state
        unmasked = {each.name for each in state.columns if each.name in names and each.type != "boolean"}
        is_marked = state.awaits_rebuild and unmasked <= set(state.unmasked)
        manifest = None
        if not (is_marked or state.removed) and state.oldest_inputs.get(dataset, 0) <= purge.last_clear:
            after = {"awaits_rebuild": True, "unmasked": tuple(sorted({*state.unmasked, *unmasked}))}
            manifest = Amendment(head, "remask").manifest(
                state.model_copy(update=after), f"to be rebuilt, since {dataset} has gained a mask"
            )
        yield head, manifest


def missing_masks(backend: Backend, head: Snapshot, wanted: Mapping[str, str]) -> dict[str, str]:
    """Give those that can be put on. A column that is stored under another mask has lost its values."""
    stored = {each.name: each.mask for each in head.state.columns}
    plain = {name for name, mask in stored.items() if added_mask(mask, wanted.get(name))}
    for batch in head.state.quarantine:
        lacking = {
            name for name, mask in wanted.items() if added_mask(batch.masks.get(name), mask)
        } - stored.keys()
        if lacking and not holds_bodies(backend, head, batch):
            lacking &= set(own_columns(read_quarantine(backend, head, [batch])))
        plain |= lacking
    return {name: mask for name, mask in wanted.items() if name in plain}


def mask_stored(workspace: Workspace, backend: Backend, head: Snapshot, masks: Mapping[str, str]) -> None:
    own_key = head.state.mask_key_id or ""
    # Under any mask, a cursor remembers rows by keyed digests.
    if any(map(uses_key, masks.values())) or "rows" in head.state.progress.memories:
        backend.bind(key_values(key := workspace.mask_key()))
        own_key = key_id(key)
    manifest, change = Remasking(
        backend, head, masks, workspace.scrubbing(backend).apply, own_key
    ).described()
    backend.commit(head, manifest, change)
    workspace.audit.catch_up(manifest)


def drop_old_versions(workspace: Workspace, backend: Backend, dataset: str) -> None:
    forget_values(workspace, [dataset])
    backend.ledger.drop_checkpoints(dataset)
    backend.ledger.prune(dataset, datetime.now(UTC))


def masks_by_dataset(masks: Mapping[str, str]) -> dict[str, dict[str, str]]:
    return {
        dataset: {name: masks[f"{dataset}.{name}"] for name in names}
        for dataset, names in by_dataset(masks).items()
    }


def _copies(related: RelatedColumns, dataset: str, purge: Purge) -> dict[str, dict[str, str]]:
    masks = related.passed_on({f"{dataset}.{name}": mask for name, mask in purge.masks.items() if mask})
    return {other: each for other, each in masks_by_dataset(masks).items() if other != dataset}
