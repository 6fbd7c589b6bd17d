"""The stored rows that a batch meets: which of them count, which give way to it, and which are newer."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile

from sqlglot import exp

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.backend import STORED, Snapshot
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.manifest import DatasetState
from patternops_core.contracts.relation import RUN_ID, SOURCE, Relation
from patternops_core.contracts.results import StoredColumn
from patternops_core.definition.problems import counted, listed
from patternops_core.gate.quarantine import store
from patternops_core.gate.validate.candidate import Candidate
from patternops_core.gate.validate.write_rules import content, in_window
from patternops_core.sql.build import any_of, as_type, column, exists, fill, named, select
from patternops_core.sql.measures import count_rows
from patternops_core.sql.sources import from_files, from_loaded_files
from patternops_core.versions.commits import fresher_commits, newest_window, standing_commits


@dataclass(frozen=True)
class Target:
    attempt: Attempt
    candidate: Candidate
    head: Snapshot
    kept: DatasetState
    """The head's state, or an empty one if the batch takes the place of it all."""
    columns: Sequence[StoredColumn]
    """As they will be after the write."""

    @property
    def types(self) -> dict[str, str]:
        return {each.name: each.type for each in self.columns}

    @cached_property
    def stored(self) -> exp.Query:
        """The stored rows, with those columns, `_run_id` and `_source`."""
        appends = self.attempt.stage.definition.write_mode == "append"
        needed = not appends or self.taken_back or self.candidate.increment.rebuilds
        return self.read() if self.kept.total_rows and needed else self._typed(None)

    @property
    def rows(self) -> exp.Query:
        """Those of them that are not taken back."""
        return self.without_taken_back(self.stored)

    @property
    def taken_back(self) -> list[exp.Expr]:
        """Conditions on the rows that a changed file or input no longer has. A history keeps them."""
        increment, mode = self.candidate.increment, self.attempt.stage.definition.write_mode
        if increment.replaced_files and mode != "history":
            return [from_loaded_files(increment.replaced_files, STORED)]
        return [increment.retracted] if increment.retracted and mode == "append" else []

    @property
    def is_of_older_window(self) -> bool:
        if not (self.attempt.stage.per_window and self.kept.has_data) or self.candidate.replayed:
            return False
        newest = newest_window(self.attempt.backend.ledger, self.head)
        return bool(newest and self.attempt.run.window.end < newest.end)

    @property
    def newer(self) -> exp.Query | None:
        """Stored rows that arrived after this batch's did, though they were committed before them."""
        attempt = self.attempt
        if not self.kept.total_rows:
            return None
        if replayed := self.candidate.replayed:
            since = self._changed_after(replayed.batch.version)
            return select([exp.Star()], since).where(exp.not_(store.was_replayed()))
        if attempt.backfill and attempt.stage.definition.cursor:
            return self.rows
        if attempt.stage.per_window:
            return None
        first = min((each.version for each in fresher_commits(attempt, self.head)), default=None)
        return None if first is None else self._changed_after(first - 1)

    def read(self, since: int = 0) -> exp.Query:
        return self._typed(self.attempt.backend.read(self.head, since))

    def memory(self, kind: str) -> Relation | None:
        name = self.kept.progress.memories.get(kind)
        return self.attempt.backend.read_attachments(self.head.dataset, [name]) if name else None

    def without_taken_back(self, rows: Relation | exp.Query) -> exp.Query:
        return select([exp.Star()], rows, STORED).where(exp.not_(any_of(self.taken_back)))

    def refuse_empty_input(self) -> None:
        """Refuse an empty file or window that would remove stored rows, as when an export has failed."""
        attempt, stage, state = self.attempt, self.attempt.stage.definition, self.head.state
        if (
            stage.write.allow_empty
            or not (stage.acquire and state.total_rows)
            or attempt.full_refresh
            or self.candidate.replayed
        ):
            return
        empty = sorted(self.candidate.staged.coverage.empty) if state.has_source else []
        mode, cause, scope = stage.write_mode, f"{listed(empty, 3)} has no rows", []
        if stage.incremental:
            scope = [any_of(self.taken_back)] if self.taken_back else [exp.false()]
        elif mode == "window":
            scope = [in_window(column(stage.write.column or ""), attempt.run.window)]
        elif mode == "history":
            scope = [fill("valid_to is null")]
        elif (
            attempt.stage.holds_one_window
            and self.head.manifest
            and self.head.manifest.window != attempt.run.window
        ) or (mode != "replace" and stage.write.missing != "delete"):
            return
        if mode == "window" and not self.candidate.measured.counts.written:
            cause = "the batch is empty"
        elif empty and not stage.incremental:
            # The empty file may have taken the place of one with another name.
            filled = sorted(self.candidate.staged.coverage.columns.keys() - set(empty))
            scope += [exp.not_(from_files(filled))] if filled else []
        elif empty:
            moved = [each.loaded_as for each in self.candidate.increment.replaced_files if each.name in empty]
            scope.append(from_files([*empty, *moved]))
        else:
            return
        going = select([exp.Star()], attempt.backend.read(self.head), STORED).where(*scope)
        if rows := count_rows(attempt.backend, going):
            raise TerminalError(
                f"{cause}, and would remove {rows:,} stored rows; restore the source or, if that is meant, "
                "set `write.allow_empty: true`"
            )

    def refuse_lost_corrections(self) -> None:
        """Refuse a changed file that still has invalid rows, and lacks those that a replay has corrected."""
        attempt, candidate = self.attempt, self.candidate
        files, staged, backend = candidate.increment.replaced_files, candidate.staged, attempt.backend
        if attempt.consent.yes or not (files and self.taken_back and candidate.measured.counts.quarantined):
            return
        replayed = select([exp.Star()], self.stored, STORED).where(store.was_replayed(STORED))
        if not count_rows(backend, replayed):
            return
        own = {each.name: each.type for each in staged.stored}
        known = {each.name for each in self.kept.columns}
        # Where there is a key, any valid row with it is the file's own correction.
        compared = known.intersection(attempt.stage.definition.write.key) or known
        shared = [each for each in self.columns if each.name in own and each.name in compared]
        arriving = select(
            [as_type(each.name, own[each.name], each.type) for each in shared], staged.accepted()
        )
        digests = select([named(content(shared), "_digest")], arriving)
        comes_again = exists(digests, "batch", column("_digest", "batch").eq(content(shared, STORED)))
        lost = backend.stage(select([SOURCE, RUN_ID], replayed, STORED).where(exp.not_(comes_again)))
        for file in files:
            rows = count_rows(backend, select([SOURCE], lost).where(from_loaded_files([file])))
            invalid = select([SOURCE], staged.relation).where(staged.is_quarantined, from_files([file.name]))
            if rows and count_rows(backend, invalid):
                raise TerminalError(
                    f"`{file.name}` has changed, and would undo the corrections of {counted(rows, 'row')}; "
                    "make them in the file too, or run once with `--yes` and replay them again"
                )

    def _changed_after(self, version: int) -> exp.Query:
        rows = self.read(version)
        if self.kept.restored <= version:
            return rows
        # A restore has written old rows again, so their runs tell how new they are.
        chain = standing_commits(self.attempt.backend.ledger, self.head.manifest)
        runs = {each.run_id for each in takewhile(lambda each: each.version > version, chain) if each.mode}
        return select([exp.Star()], rows).where(column(RUN_ID).isin(*sorted(runs)) if runs else exp.false())

    def _typed(self, stored: Relation | None) -> exp.Query:
        types = self.types | {RUN_ID: "text", SOURCE: "text"}
        values = [
            as_type(name, stored.columns.get(name) if stored else None, type_)
            for name, type_ in types.items()
        ]
        return select(values, stored) if stored else exp.Select(expressions=values).where(exp.false())
