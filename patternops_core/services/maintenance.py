"""Keeps a project's store small and quick to read."""

import secrets
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from patternops_core.contracts.backend import Backend, Change, Snapshot
from patternops_core.contracts.data import Data
from patternops_core.contracts.errors import CommitConflictError
from patternops_core.contracts.manifest import Manifest, next_manifest_id
from patternops_core.contracts.results import Counts
from patternops_core.runtime.outcomes import catch_up
from patternops_core.runtime.workspace import Workspace


class Maintained(Data):
    dataset: str
    compacted: bool
    held_rows_dropped: int
    bytes_freed: int


def maintain(workspace: Workspace, keep: timedelta) -> Iterator[Maintained]:
    """Safe beside running pipelines, provided that none has been running for longer than `keep`."""
    if not workspace.store.datasets():
        return
    catch_up(workspace.state, workspace.store)
    with workspace.backend() as backend:
        for dataset in backend.ledger.datasets():
            head = backend.ledger.head(dataset)
            if head.manifest:
                compacted, dropped = _tidy(backend, head, head.manifest, datetime.now(UTC) - keep)
                freed = backend.ledger.prune(dataset, datetime.now(UTC) - keep)
                yield Maintained(
                    dataset=dataset, compacted=compacted, held_rows_dropped=dropped, bytes_freed=freed
                )


def _tidy(backend: Backend, head: Snapshot, last: Manifest, before: datetime) -> tuple[bool, int]:
    """Rows that could still be replayed are never dropped, however old."""
    expired = [batch for batch in last.state.quarantine if not batch.replayable and batch.held_at < before]
    compact = backend.ledger.is_fragmented(head)
    if not (expired or compact):
        return False, 0
    quarantine = tuple(batch for batch in last.state.quarantine if batch not in expired)
    manifest = last.model_copy(
        update={
            "id": next_manifest_id(last.id),
            "parent": last.id,
            "mode": None,
            "run_id": "maintain",
            "attempt_id": secrets.token_hex(8),
            "committed_at": datetime.now(UTC),
            "counts": Counts(),
            "state": last.state.model_copy(update={"quarantine": quarantine}),
        }
    )
    try:
        backend.commit(head, manifest, Change(compact=compact))
    except CommitConflictError:  # A run got there first. Next time will do.
        return False, 0
    return compact, sum(batch.rows for batch in expired)
