"""Keeps `append` from doubling the rows of a window that is run again, or that overlaps another."""

from collections.abc import Sequence

from sqlglot import exp

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.backend import Backend
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.manifest import Manifest
from patternops_core.contracts.relation import RUN_ID, Relation
from patternops_core.contracts.results import StoredColumn
from patternops_core.gate.incremental.row_digests import COPIES, DIGEST, beyond
from patternops_core.gate.validate.staged import Staged
from patternops_core.gate.validate.write_rules import content
from patternops_core.gate.write.modes import PlannedWrite, add_all, arrivals
from patternops_core.gate.write.targets import Target
from patternops_core.sql.build import column, fill, named, select
from patternops_core.sql.measures import count_rows


def append_again(
    attempt: Attempt, staged: Staged, target: Target, earlier: Sequence[Manifest]
) -> PlannedWrite:
    """Add a batch whose window is, or overlaps, that of these commits."""
    backend, counts = attempt.backend, target.candidate.measured.counts
    batch = arrivals(attempt, staged, target.columns)
    if not (runs := [each.run_id for each in earlier if each.window == attempt.run.window]):
        refuse_shared_rows(
            backend, batch, _rows_of(target, [each.run_id for each in earlier]), target.columns
        )
        return add_all(attempt, staged, target, counts.written)
    new, lost = difference(backend, batch, _rows_of(target, runs), target.columns)
    added = count_rows(backend, new)
    # A quarantined row may be one that is stored already, as corrected by a replay.
    if not (lost and (added or counts.quarantined)):
        return PlannedWrite(select([exp.Star()], new), added, added=added)
    if not attempt.consent.yes:
        raise TerminalError(
            f"{lost:,} rows that were appended for this window are not in its new batch, which may have them "
            "in another form and would double them; write by `window` or `merge`, so that a batch replaces "
            "the earlier one; if these are other rows, run once with `--yes`"
        )
    return add_all(attempt, staged, target, counts.written)


def refuse_shared_rows(
    backend: Backend, batch: exp.Query, earlier: exp.Query, columns: Sequence[StoredColumn]
) -> None:
    if shared := count_rows(backend, earlier) - difference(backend, batch, earlier, columns)[1]:
        raise TerminalError(
            "this window overlaps another, as under a `lookback` or in a new time zone, so `append` would "
            f"double {shared:,} rows; use `window` or `merge` or, for rolling totals, add "
            "`$window_end` as a column"
        )


def _rows_of(target: Target, runs: Sequence[str]) -> exp.Select:
    return select([exp.Star()], target.read()).where(column(RUN_ID).isin(*runs))


def difference(
    backend: Backend, batch: exp.Query, earlier: exp.Query, columns: Sequence[StoredColumn]
) -> tuple[Relation, int]:
    """Give the batch's rows beyond the earlier ones, and the number of earlier ones that it lacks."""
    digest = named(content(columns), DIGEST)
    rows = backend.stage(select([exp.Star(), digest], batch))
    had = backend.stage(select([digest.copy(), named(fill("count(*)"), COPIES)], earlier).group_by("1"))
    unseen = beyond(
        backend, select(rows.columns, rows), rows.columns, {DIGEST: select([DIGEST, COPIES], had)}
    )
    new = backend.stage(select((name for name in rows.columns if name != DIGEST), unseen))
    shared = count_rows(backend, rows) - count_rows(backend, new)
    return new, count_rows(backend, earlier) - shared
