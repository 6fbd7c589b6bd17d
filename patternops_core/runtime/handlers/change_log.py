"""Handles `incremental: log`: stages a table's changes, and lets the source forget them once committed."""

from dataclasses import dataclass

from patternops_core.contracts.attempt import Attempt, Increment
from patternops_core.contracts.change_log import LogSource
from patternops_core.contracts.errors import StageError
from patternops_core.contracts.manifest import LogPosition
from patternops_core.definition.pipeline import Acquire
from patternops_core.gate.incremental.key_collisions import (
    may_collide,
    refuse_collisions,
    refuse_null_keys,
    without_namesakes,
)
from patternops_core.gate.incremental.log_changes import last_changes
from patternops_core.gate.stage import candidate_of, stage
from patternops_core.gate.validate.candidate import Candidate
from patternops_core.intake.acquire import acquire_batch
from patternops_core.intake.change_log import (
    omitted_columns,
    selection_of,
    take_changes,
    takes_every_version,
)
from patternops_core.runtime.handlers.source_keys import scan_keys
from patternops_core.runtime.log_slots import LogSlots
from patternops_core.sql.measures import count_rows


@dataclass(frozen=True)
class AcquireChanges:
    acquire: Acquire
    source: LogSource
    slots: LogSlots

    def produce(self, attempt: Attempt) -> Candidate:
        acquire, own, slot = self.acquire, attempt.stage.definition, self.slots.slot_of(attempt.stage)
        selection, readmitted = selection_of(attempt)
        changes = take_changes(attempt, acquire, self.source, slot)
        only_snapshot = bool(changes.snapshot_at) and not takes_every_version(own)
        staged = stage(attempt, acquire_batch(attempt, acquire, [changes.part]), whole_load=only_snapshot)
        refuse_null_keys(attempt, staged)
        if only_snapshot:
            refuse_collisions(attempt, staged)
        else:
            if may_collide(staged) and count_rows(attempt.backend, staged.relation):
                keys = scan_keys(attempt, acquire, staged, lambda *_: [changes.table])
                staged = without_namesakes(attempt, staged, keys)
            staged = last_changes(attempt, staged, omitted_columns(attempt, acquire, changes))

        def advance() -> None:
            try:
                changes.advance(lambda: self.slots.positions_in(slot))
            except StageError as error:
                attempt.warn(
                    f"the changes are stored, but the source keeps its log until a later run: {error}"
                )

        position = LogPosition(
            connection=acquire.from_,
            slot=slot,
            table=acquire.object,
            selection=selection,
            readmitted=readmitted,
            at=changes.position(),
        )
        increment = Increment(
            {"log": position},
            source_keys=staged.relation if only_snapshot else None,
            emptied_at=[*changes.truncated_at, *filter(None, [changes.snapshot_at])],
            after_commit=advance,
        )
        return candidate_of(attempt, staged, increment)
