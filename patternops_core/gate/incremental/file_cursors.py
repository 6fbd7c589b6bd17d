"""Under a cursor, lets each file go on from its own highest value, which another file may have passed."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlglot import exp

from patternops_core.contracts.attempt import Attempt
from patternops_core.gate.incremental.row_digests import beyond, with_kept
from patternops_core.gate.types.casting import part_name
from patternops_core.gate.validate.staged import Staged
from patternops_core.sql.build import as_type, column, exists, fill, named, same, select
from patternops_core.sql.measures import count_rows
from patternops_core.sql.sources import from_files

_FILE, _REACHED = "_part", "_reached"


@dataclass(frozen=True)
class FileCursors:
    attempt: Attempt
    scanned: Staged
    cursor: str
    changed_files: Sequence[str]

    def rows_behind(self, is_behind: exp.Expr) -> exp.Query | None:
        """Find the changed files' rows that lie behind the stage's cursor, and were never read."""
        attempt, scanned, reached = self.attempt, self.scanned, self._reached()
        if reached is None:
            return None
        backend, names = attempt.backend, list(scanned.relation.columns)
        rows = select([*names, named(part_name(), _FILE)], scanned.relation)
        was_read = exists(
            reached, "own", same([_FILE], "own", "row"), column(_REACHED, "own") >= column(self.cursor, "row")
        )
        behind = select([exp.Star()], rows.where(is_behind, from_files(self.changed_files)), "row").where(
            exp.not_(was_read)
        )
        if not count_rows(backend, behind):
            return None
        digested, kept = with_kept(attempt, scanned, behind, exp.true())
        unkept = beyond(backend, digested, scanned.relation.columns, kept)
        unknown = backend.stage(select([*names, named(part_name(), _FILE)], unkept))
        new, every = (
            select([_FILE, named(fill("count(*)"), "_rows")], each).group_by("1")
            for each in (unknown, behind)
        )
        is_minority = fill("2 * $new <= $every", new=column("_rows", "new"), every=column("_rows", "every"))
        # A file with mostly known rows is a new export. Its other rows may be edited ones, or erased ones.
        exports = select([_FILE], new, "new").where(
            exists(every, "every", same([_FILE], "every", "new"), is_minority)
        )
        is_export = exists(backend.stage(exports), "export", same([_FILE], "export", "row"))
        was_there = exists(backend.read(attempt.head), "old", same([self.cursor], "old", "row"))
        skipped = is_export if attempt.head.state.rows_erased else exp.and_(is_export, was_there)
        return select(names, unknown, "row").where(exp.not_(skipped))

    def advanced(self, value: exp.Expr) -> exp.Query:
        """Each file's highest value after this batch. `value` is the cursor, where it counts."""
        scanned = self.scanned
        rows: exp.Query = select([named(part_name(), _FILE), named(value, _REACHED)], scanned.relation).where(
            exp.not_(scanned.is_quarantined)
        )
        if reached := self._reached():
            rows = rows.union(reached, distinct=False)
        return _highest(rows)

    def _reached(self) -> exp.Query | None:
        attempt, state = self.attempt, self.attempt.head.state
        type_ = self.scanned.relation.columns[self.cursor]
        if name := state.progress.memories.get("file_cursors"):
            memory = attempt.backend.read_attachments(attempt.stage.dataset, [name])
            return select([_FILE, as_type(_REACHED, memory.columns[_REACHED], type_)], memory)
        if not (state.total_rows and state.has_source):
            return None
        stored = attempt.backend.read(attempt.head)  # Format 1 has only the rows to tell by.
        value = as_type(self.cursor, stored.columns[self.cursor], type_).unalias()
        return _highest(select([named(part_name(), _FILE), named(value, _REACHED)], stored))


def _highest(rows: exp.Query) -> exp.Query:
    return select([_FILE, named(exp.Max(this=column(_REACHED)), _REACHED)], rows).group_by("1")
