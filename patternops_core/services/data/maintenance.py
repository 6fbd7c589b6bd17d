"""Keeps a project's store small and quick to read."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from patternops_core.contracts.backend import Backend, Change, Snapshot
from patternops_core.contracts.data import Data
from patternops_core.contracts.errors import CommitConflictError
from patternops_core.gate.incremental.checkpoints import last_kept
from patternops_core.gate.maintenance.amend import Amendment
from patternops_core.runtime.outcomes import resolve_lost_attempts
from patternops_core.runtime.workspace import Workspace


class Maintained(Data):
    dataset: str
    compacted: bool
    held_rows_dropped: int
    bytes_freed: int


def maintain(workspace: Workspace, keep: timedelta) -> Iterator[Maintained]:
    """Safe beside running pipelines, provided that none has been running for longer than `keep`."""
    if not (datasets := workspace.store.datasets(unfinished=True)):
        return
    resolve_lost_attempts(workspace)
    with workspace.backend() as backend:
        ledger = backend.ledger
        for dataset in datasets:
            compacted, dropped = _tidy(workspace, backend, ledger.head(dataset), datetime.now(UTC) - keep)
            again = compacted
            while again:  # Each commit makes one file.
                again, _ = _tidy(workspace, backend, ledger.head(dataset), datetime.now(UTC) - keep)
            before = datetime.now(UTC) - keep
            if (last_kept(list(ledger.checkpoints(dataset).values())) or before) <= before:
                ledger.drop_checkpoints(dataset)
            freed = ledger.prune(dataset, before)
            yield Maintained(
                dataset=dataset, compacted=compacted, held_rows_dropped=dropped, bytes_freed=freed
            )


def _tidy(workspace: Workspace, backend: Backend, head: Snapshot, before: datetime) -> tuple[bool, int]:
    """Rows that could still be replayed are never dropped, however old."""
    expired = [batch for batch in head.state.quarantine if not batch.replayable and batch.held_at < before]
    compact = head.manifest is not None and backend.ledger.is_fragmented(head)
    if not (expired or compact):
        return False, 0
    dropped = sum(batch.rows for batch in expired)
    quarantine = tuple(batch for batch in head.state.quarantine if batch not in expired)
    manifest = Amendment(head, "maintenance").manifest(
        head.state.model_copy(update={"quarantine": quarantine}), f"{dropped:,} quarantined rows expired"
    )
    try:
        backend.commit(head, manifest, Change(compact=compact))
    except CommitConflictError:  # A run got there first. Next time will do.
        return False, 0
    workspace.audit.catch_up(manifest)
    return compact, dropped
