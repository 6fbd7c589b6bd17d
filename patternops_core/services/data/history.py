"""Lists a dataset's versions, and restores one."""

from contextlib import suppress
from datetime import datetime
from itertools import islice

from patternops_core.contracts.audit import Act
from patternops_core.contracts.backend import Ledger, Snapshot
from patternops_core.contracts.context import Window
from patternops_core.contracts.data import Data
from patternops_core.contracts.errors import CommitConflictError
from patternops_core.contracts.manifest import Manifest
from patternops_core.contracts.results import Counts
from patternops_core.definition.problems import DefinitionError, UsageError
from patternops_core.gate.maintenance.restore import restoration
from patternops_core.registry import providers
from patternops_core.runtime.local import new_run_id
from patternops_core.runtime.workspace import Workspace
from patternops_core.services.data.datasets import head_of, stage_of
from patternops_core.versions.time_travel import opened, versions_of


class Version(Data):
    version: int
    action: Act
    run_id: str | None
    """None if no run made it."""
    committed_at: datetime
    counts: Counts
    total_rows: int
    definition: str
    detail: str | None
    available: bool
    """Whether its rows can still be read."""


class UndoneRun(Data):
    run_id: str
    window: Window


class Restored(Data):
    dataset: str
    dry_run: bool
    run_id: str | None
    """What the restore itself can be undone by."""
    version: int
    """The one that comes back."""
    total_rows: int
    rows_added: int
    rows_removed: int
    undone: list[UndoneRun]
    """Newest first."""


def history(workspace: Workspace, dataset: str, limit: int, offset: int = 0) -> list[Version]:
    """Newest first."""
    return versions(workspace.store, head_of(workspace, dataset), limit, offset)


def versions(ledger: Ledger, head: Snapshot, limit: int, offset: int = 0) -> list[Version]:
    return [
        Version(
            version=each.version,
            action=each.action,
            run_id=each.audit_event.run_id,
            committed_at=each.committed_at,
            counts=each.counts,
            total_rows=each.state.total_rows,
            definition=each.definition,
            detail=each.audit_event.detail,
            available=_is_available(ledger, each, barred),
        )
        for each, barred in islice(versions_of(ledger, head), offset, offset + limit)
    ]


def restore(workspace: Workspace, dataset: str, before_run: str, *, dry_run: bool) -> Restored:
    """Undo a run's commits to a dataset, and all that came after them."""
    head = head_of(workspace, dataset)
    _refuse_unrestorable(workspace, head)
    target, undone = _version_before(workspace.store, head, before_run)
    assert target.manifest
    run_id, detail = (
        new_run_id("restore__"),
        f"version {target.manifest.version}, from before the run `{before_run}`",
    )
    with workspace.backend() as backend:
        manifest, change, removed = restoration(backend, head, target, undone, run_id, detail)
        if not dry_run:
            workspace.audit.catch_up(undone[0])
            try:
                backend.commit(head, manifest, change)
            except CommitConflictError:
                raise CommitConflictError(
                    f"a run has just committed to {dataset}, so nothing was restored; pause it, and try again"
                ) from None
            workspace.audit.catch_up(manifest)
            backend.ledger.drop_checkpoints(dataset)
    runs = {each.run_id: each.window for each in undone if each.mode}
    return Restored(
        dataset=dataset,
        dry_run=dry_run,
        run_id=None if dry_run else run_id,
        version=target.manifest.version,
        total_rows=manifest.state.total_rows,
        rows_added=manifest.counts.written,
        rows_removed=removed,
        undone=[UndoneRun(run_id=each, window=window) for each, window in runs.items()],
    )


def _is_available(ledger: Ledger, manifest: Manifest, barred: str | None) -> bool:
    with suppress(UsageError):
        return bool(opened(ledger, manifest, barred))
    return False


def _version_before(ledger: Ledger, head: Snapshot, run_id: str) -> tuple[Snapshot, list[Manifest]]:
    chain = list(versions_of(ledger, head))
    own = [at for at, (each, _) in enumerate(chain) if each.run_id == run_id and each.mode]
    if not own:
        raise UsageError(
            f"the run `{run_id}` has committed no rows to {head.dataset}; "
            f"`patternops history {head.dataset}` lists those that have"
        )
    # A run that was done again has several commits, and all of them are undone.
    later, earlier = chain[: own[-1] + 1], chain[own[-1] + 1 :]
    if not (earlier and earlier[0][0].state.has_data):
        raise UsageError(
            f"{head.dataset} had no rows before the run `{run_id}`; empty it with `patternops drop "
            f"{head.dataset}`"
        )
    return opened(ledger, *earlier[0]), [each for each, _ in later]


def _refuse_unrestorable(workspace: Workspace, head: Snapshot) -> None:
    state, dataset = head.state, head.dataset
    stage = None
    with suppress(DefinitionError):  # A broken definition is one reason to restore.
        stage = stage_of(workspace, dataset)
    if state.batch and (state.newest_window or state.batch.used_window or (stage and stage.per_window)):
        raise UsageError(
            f"{dataset} holds one window's batch at a time, so nothing has piled up in it; run the bad "
            "window again, or restore the datasets that have gathered its rows"
        )
    broker = stage and stage.connection and providers.described("connection", stage.connection.type)
    if state.terms.get("incremental") == "messages" and not (broker and "rewind" in broker.can):
        raise UsageError(
            f"the broker cannot send {dataset} its later messages again, so a restore would lose them; "
            "filter the bad rows out in a stage that reads it"
        )
