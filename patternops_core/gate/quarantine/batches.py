"""What a commit makes of the quarantine: the batches that stay, shrink or go, and the one that it adds."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property

from sqlglot import exp

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.backend import STORED, Snapshot
from patternops_core.contracts.manifest import QuarantineBatch
from patternops_core.contracts.relation import RUN_ID, SOURCE, Relation
from patternops_core.definition.fields import added_mask
from patternops_core.gate.quarantine import store
from patternops_core.gate.types.columns import GateColumn
from patternops_core.gate.validate.candidate import Candidate
from patternops_core.gate.validate.rules import masked_rules
from patternops_core.gate.validate.write_rules import order_column
from patternops_core.policy.stored_state import masked_parents, masked_sources
from patternops_core.sql.build import any_of, column, exists, fill, literal, named, select
from patternops_core.sql.measures import count_rows, records
from patternops_core.sql.naming import loose_name
from patternops_core.sql.sources import commit_time, from_loaded_files
from patternops_core.versions.commits import fresher_commits

_Batches = Iterator[QuarantineBatch]


@dataclass(frozen=True)
class QuarantineUpdate:
    attempt: Attempt
    candidate: Candidate
    head: Snapshot
    version: int
    attach: Callable[[str, exp.Query], str]
    """Commits rows with the manifest, for a purpose, and gives the attachment's name."""
    repeated: Collection[str]
    """The runs that have appended the same window."""

    def after_rejection(self) -> tuple[QuarantineBatch, ...]:
        """The rejected rows take the place of those of the last rejected batch."""
        earlier = [batch for batch in self.head.state.quarantine if not batch.breach]
        return (*earlier, *self._new(breach=True))

    def after_acceptance(self) -> tuple[QuarantineBatch, ...]:
        earlier = () if self.attempt.full_refresh else self.head.state.quarantine
        return (*(left for batch in earlier for left in self._left_of(batch)), *self._new(breach=False))

    def _left_of(self, batch: QuarantineBatch) -> _Batches:
        replayed = self.candidate.replayed
        own = batch.run_id == self.attempt.run.id
        if replayed and batch == replayed.batch:
            yield from self._reduced(batch, replayed.remaining)
        elif replayed:
            yield from self._without(batch, later) if (later := self._has_later_row(batch)) else [batch]
        elif batch.breach:
            if own and self.candidate.passed_through:  # They are why the stage failed.
                yield batch
        elif own and not self.attempt.stage.definition.incremental:
            return  # A run that is done again holds its rows again, unless it takes no row twice.
        elif self.head.state.awaits_rebuild and self.candidate.replaces_rows(
            self.attempt.stage.definition.write_mode
        ):
            self.attempt.warn(
                f"{batch.rows:,} quarantined rows were dropped, as their input was erased from or masked"
            )
        elif exposed := self._exposed_by(batch):
            self.attempt.warn(
                f"{batch.rows:,} quarantined rows were dropped, as they hold `{exposed}` unmasked"
            )
        elif self._masked_sources and store.holds_bodies(self.attempt.backend, self.head, batch):
            self.attempt.warn(
                "quarantined messages were dropped, as they may hold values that are masked now"
            )
            quarantined = self._read(batch)
            yield from self._reduced(
                batch, select(quarantined.columns, quarantined).where(exp.not_(store.is_malformed()))
            )
        elif self._keeps_versions:
            marked = self._with_replaced(self._read(batch)) if self._has_changes else None
            yield from self._reduced(batch, marked) if marked else [batch]
        elif superseded := self._superseded(batch):
            yield from self._without(batch, superseded)
        elif batch.current and self._replaces(batch):
            yield batch.model_copy(update={"current": False})
        else:
            yield batch

    def _without(self, batch: QuarantineBatch, superseded: exp.Expr) -> _Batches:
        quarantined = self._read(batch)
        rest = select(quarantined.columns, quarantined, STORED).where(exp.not_(superseded))
        untouched = count_rows(self.attempt.backend, rest) == batch.rows
        yield from [batch] if untouched else self._reduced(batch, rest)

    def _superseded(self, batch: QuarantineBatch) -> exp.Expr | None:
        """Give a condition on the rows whose file, parent or key has come again since."""
        increment, stage = self.candidate.increment, self.attempt.stage.definition
        if increment.replaced_files:
            return from_loaded_files(increment.replaced_files)
        if increment.outdated:
            return increment.outdated(self._read(batch))
        if increment.emptied_at and stage.write.missing != "keep":
            return exp.true()
        follows_rows = stage.reads_log or (increment.is_current and stage.write_mode == "merge")
        if not (follows_rows and self.candidate.measured.counts.read):
            return self._has_later_row(batch)
        rows, key, quarantined = self.candidate.staged.relation, stage.write.key, self._read(batch)
        if not quarantined.columns.keys() >= set(key):
            return None
        changed = exists(rows, "later", store.quarantined_key(key, rows, STORED, "later"))
        if stage.reads_log:
            return changed
        is_due = count_rows(self.attempt.backend, select([SOURCE], quarantined, STORED).where(changed))
        return changed if is_due and increment.is_current and increment.is_current() else None

    def _has_later_row(self, batch: QuarantineBatch) -> exp.Expr | None:
        """A later row that changes nothing, or deletes its key, leaves no trace for a replay to yield to."""
        if batch.run_id not in self._runs_with_accepted_keys or not self._follows(batch):
            return None
        return self._is_accepted_key()

    def _is_accepted_key(self) -> exp.Expr:
        staged, key = self.candidate.staged, self.attempt.stage.definition.write.key
        accepted = select([exp.Star()], staged.relation).where(exp.not_(staged.is_quarantined))
        return exists(accepted, "later", store.quarantined_key(key, staged.relation, STORED, "later"))

    @cached_property
    def _runs_with_accepted_keys(self) -> set[str]:
        """Search all batches at once, since there may be one for each run so far."""
        stage, backend = self.attempt.stage.definition, self.attempt.backend
        if not stage.write.key or order_column(stage) or stage.reads_log or self._is_whole_source:
            return set()
        quarantined = store.read_quarantine(backend, self.head)
        if not quarantined.columns.keys() >= set(stage.write.key):
            return set()
        runs = select([RUN_ID], quarantined, STORED).where(self._is_accepted_key()).group_by(RUN_ID)
        return {each[RUN_ID] for each in records(backend, runs)}

    @property
    def _is_whole_source(self) -> bool:
        """Whether the batch has every key that there is, and so each row that is still invalid."""
        stage = self.attempt.stage.definition
        lists_keys = stage.write_mode == "history" or stage.write.missing == "delete"
        return self.candidate.increment.rebuilds or (lists_keys and not stage.incremental)

    def _follows(self, batch: QuarantineBatch) -> bool:
        """Whether this batch is the newer one, though runs and replays may come in any order."""
        attempt, replayed = self.attempt, self.candidate.replayed
        if attempt.stage.per_window:
            end = (replayed.batch if replayed else attempt.run).window.end
            if end != batch.window.end:
                return end > batch.window.end
        return replayed.batch.version > batch.version if replayed else not self._is_old_run

    @cached_property
    def _is_old_run(self) -> bool:
        return bool(fresher_commits(self.attempt, self.head))

    @property
    def _keeps_versions(self) -> bool:
        """A history from a log accounts for an invalid version also once its row has changed again."""
        stage = self.attempt.stage.definition
        return stage.reads_log and stage.write_mode == "history"

    @property
    def _has_changes(self) -> bool:
        return bool(self.candidate.measured.counts.read or self.candidate.increment.emptied_at)

    def _with_replaced(self, quarantined: Relation) -> exp.Query | None:
        """Mark the versions that this batch has a later change of. None if there are none to mark."""
        backend, key = self.attempt.backend, self.attempt.stage.definition.write.key
        rows = self.candidate.staged.relation
        times = (literal(each, "timestamp") for each in sorted(self.candidate.increment.emptied_at)[-1:])

        def is_before(time: exp.Expr) -> exp.Expr:
            return fill("coalesce($own < $time, true)", own=commit_time(STORED), time=time)

        tests = list(map(is_before, times))
        if quarantined.columns.keys() >= set(key):
            names = [*key, *(text for name in key if (text := f"_quarantined_{name}") in rows.columns)]
            changes = select([*names, named(exp.Max(this=commit_time()), "_time")], rows).group_by(
                *map(column, names)
            )
            is_its = store.quarantined_key(key, rows, STORED, "later")
            tests.append(exists(changes, "later", is_its, is_before(column("_time", "later"))))
        is_due = exp.and_(any_of(tests), exp.not_(store.has_reason(store.REPLACED)))
        if not count_rows(backend, select([SOURCE], quarantined, STORED).where(is_due.copy())):
            return None
        return store.with_reason(backend, quarantined, store.REPLACED, is_due)

    @cached_property
    def _masked_sources(self) -> Mapping[str, str]:
        stage = self.attempt.stage.definition
        return masked_parents(stage) | masked_sources(stage)

    def _exposed_by(self, batch: QuarantineBatch) -> str | None:
        """A column that is masked now, but was not when these rows were quarantined."""
        columns = self.attempt.stage.definition.columns
        gained = {name for name, each in columns.items() if added_mask(batch.masks.get(name), each.masking)}
        masked = {key for key, name in self._masked_sources.items() if name in gained}
        names = self._read(batch).columns if masked else ()
        exposed = (name for name in names if name in gained or name not in batch.masks)
        return next((name for name in exposed if loose_name(name) in masked), None)

    def _replaces(self, batch: QuarantineBatch) -> bool:
        mode, window = self.attempt.stage.definition.write_mode, self.attempt.run.window
        if batch.run_id in self.repeated:
            return bool(self.candidate.measured.counts.read) and not self.attempt.consent.yes
        if self._is_whole_source and self._follows(batch):
            return True
        overlaps = batch.window.overlaps(window)
        return mode == "replace" or self.candidate.increment.rebuilds or (mode == "window" and overlaps)

    def _read(self, batch: QuarantineBatch) -> Relation:
        return store.read_quarantine(self.attempt.backend, self.head, [batch])

    def _reduced(self, batch: QuarantineBatch, rest: exp.Query) -> _Batches:
        if rows := count_rows(self.attempt.backend, rest):
            attachment = self.attach(f"held{batch.version}", rest)
            yield batch.model_copy(update={"attachment": attachment, "rows": rows})

    def _new(self, *, breach: bool) -> _Batches:
        run, staged = self.attempt.run, self.candidate.staged
        rows = self.candidate.measured.counts.quarantined
        if rows and not (self.candidate.replayed or self.attempt.stage.definition.in_place):
            quarantined = staged.quarantined()
            if self._keeps_versions:
                quarantined = self._with_replaced(self.attempt.backend.stage(quarantined)) or quarantined
            yield QuarantineBatch(
                attachment=self.attach("held", store.numbered(quarantined, run.id, self.version)),
                run_id=run.id,
                rows=rows,
                held_at=datetime.now(UTC),
                window=run.window,
                parameters=dict(run.parameters),
                masks={name: each.mask for name, each in staged.columns.items() if each.mask},
                mask_key_id=staged.mask_key_id,
                masked_rules=masked_rules(self.attempt.stage.definition),
                conventions={
                    name: shown for name, each in staged.columns.items() if (shown := _format_of(each))
                },
                version=self.version,
                breach=breach,
            )


def _format_of(each: GateColumn) -> str | None:
    return "mixed" if each.local_format and each.local_format.others else each.earlier
