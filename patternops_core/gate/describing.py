"""Step 3 of the commit: the manifest that follows a dataset's head."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.manifest import Manifest, QuarantineBatch, next_manifest_id
from patternops_core.contracts.results import Counts, StoredColumn
from patternops_core.gate.judging import Measured
from patternops_core.gate.staging import Staged


@dataclass(frozen=True)
class Candidate:
    """A batch that has been staged and measured."""

    staged: Staged
    measured: Measured
    notes: dict[str, Any]
    passed_through: bool

    @property
    def counts_if_rejected(self) -> Counts:
        """The sound rows of a rejected batch are left out, and so count as skipped."""
        counts = self.measured.counts
        return counts.model_copy(update={"written": 0, "skipped": counts.skipped + counts.written})


def describe(attempt: Attempt, candidate: Candidate, head: Manifest | None, *, accepted: bool) -> Manifest:
    staged, mode = candidate.staged, attempt.stage.definition.write.mode
    counts = candidate.measured.counts if accepted else candidate.counts_if_rejected
    manifest_id = next_manifest_id(head.id if head else None)
    # A run that is done again supersedes its own held rows, but only if it also replaces its data.
    batches = [
        batch
        for batch in (head.quarantine if head else ())
        if not batch.breach and not (accepted and batch.run_id == attempt.run.id)
    ]
    if counts.quarantined:
        batches.append(
            QuarantineBatch(
                id=manifest_id, run_id=attempt.run.id, rows=counts.quarantined, breach=not accepted
            )
        )
    manifest = Manifest(
        dataset=attempt.stage.dataset,
        id=manifest_id,
        parent=head.id if head else None,
        mode=mode if accepted else None,
        run_id=attempt.run.id,
        attempt_id=attempt.id,
        committed_at=datetime.now(UTC),
        definition=attempt.stage.fingerprint,
        inputs={name: each.version for name, each in attempt.inputs.items()},
        counts=counts,
        checks=candidate.measured.checks,
        notes=candidate.notes,
        passed_through=candidate.passed_through,
        total_rows=counts.written,
        columns=staged.stored,
        has_source=staged.acquired,
        mask_key_id=staged.mask_key_id,
        quarantine=tuple(batches),
    )
    if not accepted:
        unchanged = {"total_rows": None, "columns": (), "has_source": False, "mask_key_id": None}
        return manifest.model_copy(
            update={key: getattr(head, key, value) for key, value in unchanged.items()}
        )
    if mode == "append" and head and head.total_rows:
        return _appended(attempt, manifest, head)
    return manifest


def _appended(attempt: Attempt, manifest: Manifest, head: Manifest) -> Manifest:
    if clash := next(_clashes(attempt, manifest, head), None):
        raise TerminalError(f"{clash}, or write to a stage with a new name")
    columns = {each.name: each for each in head.columns}
    columns |= {new.name: _widened(columns.get(new.name, new), new) for new in manifest.columns}
    return manifest.model_copy(
        update={
            "total_rows": (head.total_rows or 0) + manifest.counts.written,
            "columns": tuple(columns.values()),
            "has_source": head.has_source or manifest.has_source,
            "mask_key_id": manifest.mask_key_id or head.mask_key_id,
        }
    )


def _clashes(attempt: Attempt, manifest: Manifest, head: Manifest) -> Iterator[str]:
    """Why these rows cannot lie beside the stored ones, each with one way to mend it."""
    declared, arriving = attempt.stage.definition.columns, {each.name: each for each in manifest.columns}
    for old in head.columns:
        if old.name in declared and declared[old.name].mask == "drop":
            yield f"`{old.name}` is now dropped, but stored rows hold it; keep it"
        if (new := arriving.get(old.name)) is None:
            continue
        if old.mask != new.mask:
            before, after = (f"`mask: {each.mask}`" if each.mask else "no mask" for each in (old, new))
            yield f"`{new.name}` now has {after}, but stored rows have {before}; change it back"
        if old.mask == "hash" and head.mask_key_id != manifest.mask_key_id:
            yield f"stored values of `{new.name}` were hashed under another mask key; use that key"
        if old.type != new.type:
            yield f"`{new.name}` is now {new.type}, but is stored as {old.type}; declare it as {old.type}"


def _widened(old: StoredColumn, new: StoredColumn) -> StoredColumn:
    return new.model_copy(update={"classes": tuple(sorted({*old.classes, *new.classes}))})
