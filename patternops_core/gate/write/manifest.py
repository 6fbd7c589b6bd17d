"""Step 3 of the commit: the manifest that follows a dataset's head, and the change that it describes."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from sqlglot import exp

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.backend import STORED, Change, Snapshot
from patternops_core.contracts.manifest import (
    DatasetState,
    InPlace,
    LastBatch,
    Manifest,
    NewestWindow,
    Purge,
    attachment_name,
    next_manifest_id,
    version_of,
)
from patternops_core.definition.fields import uses_key
from patternops_core.gate.governance.suppression import source_part
from patternops_core.gate.quarantine.batches import QuarantineUpdate
from patternops_core.gate.validate.candidate import Candidate
from patternops_core.gate.validate.schema_evolution import (
    evolved_columns,
    oldest_inputs,
    refuse_overflow,
    with_pasts,
)
from patternops_core.gate.write import modes
from patternops_core.gate.write.repeated_window import append_again
from patternops_core.gate.write.scd2 import write_history
from patternops_core.gate.write.targets import Target
from patternops_core.gate.write.upsert import merge
from patternops_core.policy.stored_state import declared_masks, terms_of
from patternops_core.sql.build import any_of, select, value_text
from patternops_core.sql.measures import count_rows
from patternops_core.versions.commits import fresher_commits, newest_window
from patternops_core.versions.time_travel import first_undone_batch, follows_restores
from patternops_core.versions.window_batches import last_of_window, overlapping_commits, parameter_digests


class Description:
    """One commit on top of one head."""

    def __init__(self, attempt: Attempt, candidate: Candidate, head: Snapshot) -> None:
        self._attempt, self._candidate, self._head = attempt, candidate, head
        self._stage = attempt.stage.definition
        self._parent = head.manifest.id if head.manifest else None
        self._id = next_manifest_id(self._parent)
        self._attachments: dict[str, exp.Query] = {}
        ledger, window = attempt.backend.ledger, attempt.run.window
        self._is_repeat = attempt.stage.per_window and bool(last_of_window(ledger, head, window))
        self._earlier: list[Manifest] = []
        if attempt.stage.appends_every_run and not (candidate.replayed or attempt.full_refresh):
            newest = newest_window(ledger, head)
            self._earlier = overlapping_commits(
                attempt, head, is_repeat=self._is_repeat, until=newest.end if newest else None
            )
        repeated = {each.run_id for each in self._earlier if each.window == window}
        self._quarantine = QuarantineUpdate(
            attempt, candidate, head, version_of(self._id), self._attach, repeated
        )

    def rejected(self) -> tuple[Manifest, Change]:
        state = self._head.state.model_copy(update={"quarantine": self._quarantine.after_rejection()})
        return self._manifest(state, None), Change(attachments=self._attachments)

    def accepted(self) -> tuple[Manifest, Change]:
        attempt, candidate, backend = self._attempt, self._candidate, self._attempt.backend
        before = DatasetState() if attempt.full_refresh else self._head.state
        replaces = self._stage.write_mode == "replace" and not candidate.replayed
        kept, version = DatasetState() if replaces else before, version_of(self._id)
        columns = with_pasts(evolved_columns(attempt, candidate.staged, kept), self._head.state, version)
        if kept.total_rows:
            refuse_overflow(attempt, self._head, columns)
        target = Target(attempt, candidate, self._head, kept, columns)
        target.refuse_empty_input()
        target.refuse_lost_corrections()
        write, taken_back = self._plan_write(target), target.taken_back
        removals = [*taken_back, *filter(None, [write.remove])]
        remove = any_of(removals) if removals and kept.total_rows else None
        removed = None if taken_back else write.removed
        if removed is None:
            removed = (
                count_rows(backend, select([exp.Star()], target.stored, STORED).where(remove))
                if remove
                else 0
            )
        added = count_rows(backend, write.add) if write.added is None else write.added
        memories = {
            kind: self._attach(kind, rows)
            for kind, rows in {**candidate.increment.memories, **write.memories}.items()
        }
        progress = {**candidate.increment.progress, "memories": kept.progress.memories | memories}
        takes_back = removed and (taken_back or not self._stage.write.key)
        key_id = candidate.staged.mask_key_id or kept.mask_key_id
        is_rebuilt = candidate.replaces_rows(self._stage.write_mode) or not kept.total_rows
        state = DatasetState(
            id=self._head.state.id,
            former_names=self._head.state.former_names,
            profile=attempt.governance.profile,
            source=attempt.source,
            mode=self._stage.write_mode,
            newest_window=self._newest_window(before),
            origin=before.origin or self._id,
            total_rows=kept.total_rows - removed + added,
            columns=columns,
            source_names=self._head.state.source_names | candidate.staged.coverage.source_names,
            has_source=kept.has_source or (candidate.staged.acquired and self._stage.acquire is not None),
            mask_key_id=key_id if any(uses_key(each.mask) for each in columns) else None,
            quarantine=self._quarantine.after_acceptance(),
            progress=kept.progress.model_copy(update=progress),
            terms=terms_of(self._stage),
            rows_taken_back=version if takes_back else before.rows_taken_back,
            rows_deleted=version if write.deletes_keys else before.rows_deleted,
            undone=self._undone(version),
            rows_erased=kept.rows_erased,
            batch=self._batch(version) if replaces else kept.batch if candidate.replayed else None,
            oldest_inputs=oldest_inputs(attempt, DatasetState() if is_rebuilt else kept),
            in_place=_in_place(attempt) if self._stage.in_place else None,
            former_columns=self._former_columns(),
            masks=declared_masks(self._stage),
            awaits_rebuild=self._head.state.awaits_rebuild
            and any(each.snapshot.state.awaits_rebuild for each in attempt.inputs.values()),
            purge=self._purge(version, is_rebuilt=is_rebuilt),
        )
        if candidate.replayed:  # It says nothing new of how batches are taken.
            same = ("terms", "source", "mode", "masks", "awaits_rebuild", "unmasked", "purge")
            state = state.model_copy(update={key: getattr(kept, key) for key in same})
        change = Change(
            add=write.add,
            as_staged=write.as_staged,
            remove=remove if removed else None,
            replace_all=not kept.total_rows,
            attachments=self._attachments,
        )
        manifest = self._manifest(state, write.written)
        last = self._head.manifest
        is_same = last and kept.has_data and not (added or removed) and state.columns == kept.columns
        reuse = {"reuse_key": candidate.reuse_key, "same_rows_as": last.rows_id if last and is_same else None}
        return manifest.model_copy(update=reuse), change

    def _undone(self, version: int) -> tuple[tuple[int, int], ...]:
        """A restore upstream is passed on, since this dataset's readers may have taken its effects too."""
        attempt, head = self._attempt, self._head
        inputs = {name: each.snapshot for name, each in attempt.inputs.items()}
        first = first_undone_batch(attempt.backend.ledger, head, inputs)
        follows = first and follows_restores(attempt.stage) and not self._candidate.replayed
        return (*head.state.undone, *([(first.version, version)] if first and follows else []))

    def _purge(self, version: int, *, is_rebuilt: bool) -> Purge | None:
        purge = self._candidate.purge or (Purge() if self._head.state.awaits_rebuild and is_rebuilt else None)
        return purge and purge.model_copy(update={"version": version})

    def _former_columns(self) -> dict[str, tuple[str, ...]]:
        found = dict(self._head.state.former_columns)
        for name, earlier in self._attempt.stage.renamed_columns.items():
            found[name] = tuple(
                sorted({*earlier, *(old for each in (name, *earlier) for old in found.get(each, ()))})
            )
        return found

    def _batch(self, version: int) -> LastBatch:
        attempt, head = self._attempt, self._head
        is_old = head.manifest and not attempt.full_refresh and fresher_commits(attempt, head)
        fresher = (head.state.batch and head.state.batch.fresher) or self._parent if is_old else None
        return LastBatch(
            run_id=attempt.run.id,
            version=version,
            now=attempt.run.now,
            fresher=fresher,
            used_window=self._used_window(),
        )

    def _newest_window(self, before: DatasetState) -> NewestWindow | None:
        attempt = self._attempt
        if self._candidate.replayed or not attempt.stage.per_window:
            return before.newest_window
        own = NewestWindow(end=attempt.run.window.end, committed_at=datetime.now(UTC))
        earlier = newest_window(attempt.backend.ledger, self._head) if before.has_data else None
        return earlier if earlier and earlier.end > own.end else own

    def _used_window(self) -> bool:
        inputs, stage = self._attempt.inputs, self._attempt.stage
        own = (inputs.get(f"{stage.pipeline}.{name}") for name in stage.stages_read)
        batches = (each.snapshot.state.batch for each in own if each)
        return self._candidate.increment.used_window or any(each and each.used_window for each in batches)

    def _plan_write(self, target: Target) -> modes.PlannedWrite:
        attempt, staged, replayed = self._attempt, self._candidate.staged, self._candidate.replayed
        accepted = self._candidate.measured.counts.written
        if self._stage.in_place:
            checked = modes.arrivals(attempt, staged, target.columns)
            return modes.PlannedWrite(select([exp.Star()], checked).where(exp.false()), accepted, added=0)
        rebuilds = self._candidate.increment.rebuilds
        match self._stage.write_mode:
            case "append" if rebuilds:
                return modes.rebuild(attempt, staged, target)
            case "append" if self._earlier and target.kept.total_rows:
                return append_again(attempt, staged, target, self._earlier)
            case "merge":
                return merge(attempt, staged, target)
            case "history":
                return write_history(
                    attempt,
                    staged,
                    target,
                    closes_absent=rebuilds or not (self._stage.incremental or replayed),
                )
            case "window" if not replayed:
                return modes.replace_window(attempt, staged, target, accepted)
        return modes.add_all(attempt, staged, target, accepted)

    def _attach(self, purpose: str, rows: exp.Query) -> str:
        name = attachment_name(self._id, purpose)
        self._attachments[name] = rows
        return name

    def _manifest(self, state: DatasetState, written: int | None) -> Manifest:
        attempt, candidate = self._attempt, self._candidate
        return Manifest(
            dataset=attempt.stage.dataset,
            **_stamp(attempt, self._id, self._parent),
            action="rejection" if written is None else "replay" if candidate.replayed else "commit",
            place=attempt.stage.place,
            part=source_part(self._stage),
            detail=candidate.detail,
            mode=None if written is None else self._stage.write_mode,
            definition=attempt.stage.fingerprint,
            counts=candidate.counts(written or 0),
            checks=candidate.measured.checks,
            build=candidate.build,
            notes=candidate.notes,
            passed_through=candidate.passed_through,
            parameters=parameter_digests(attempt) if attempt.stage.per_window else {},
            repeats_window=self._is_repeat,
            state=state,
        )


def _in_place(attempt: Attempt) -> InPlace:
    values = attempt.typed_parameters.items()
    texts = {name: (value_text(value), type_) for name, (value, type_) in values if value is not None}
    return InPlace(zone=attempt.zone, now=attempt.run.now, parameters=texts)


def repetition(attempt: Attempt, last: Manifest, progress: Mapping[str, Any]) -> Manifest:
    """Describe this run's commit of the very batch that `last` has committed. No row changes."""
    id_, state, counts = next_manifest_id(last.id), last.state, last.counts
    batch = state.batch and state.batch.model_copy(
        update={"run_id": attempt.run.id, "version": version_of(id_), "now": attempt.run.now}
    )
    if last.mode == "history":  # A row that changes nothing counts as skipped there.
        counts = counts.model_copy(update={"written": 0, "skipped": counts.skipped + counts.written})
    changes = {"batch": batch, "purge": None, "progress": state.progress.model_copy(update=progress)}
    return last.model_copy(
        update={
            **_stamp(attempt, id_, last.id),
            "detail": f"reused the result of the run `{last.author}`",
            "counts": counts,
            "reuses": last.author,
            "repeats_window": attempt.stage.per_window,
            "same_rows_as": last.rows_id,
            "state": state.model_copy(update=changes),
        }
    )


def _stamp(attempt: Attempt, id_: int, parent: int | None) -> dict[str, Any]:
    """What a manifest says of who made it, when, and from which inputs."""
    return {
        "id": id_,
        "parent": parent,
        "identity": attempt.identity,
        "run_id": attempt.run.id,
        "window": attempt.run.window,
        "attempt_id": attempt.id,
        "committed_at": datetime.now(UTC),
        "inputs": {name: each.version for name, each in attempt.inputs.items()},
        "deferred": {name: each.profile for name, each in attempt.inputs.items() if each.profile},
    }
