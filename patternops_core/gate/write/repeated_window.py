"""Keeps `append` from doubling the rows of a window that is run again, or that overlaps the last one."""

from collections.abc import Mapping, Sequence
from itertools import takewhile

from sqlglot import exp

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.backend import Backend, Snapshot
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.manifest import window_key
from patternops_core.contracts.relation import RUN_ID, Relation
from patternops_core.contracts.results import StoredColumn
from patternops_core.gate.incremental.row_digests import COPIES, DIGEST, beyond
from patternops_core.gate.validate.staged import Staged
from patternops_core.gate.validate.write_rules import content
from patternops_core.gate.write.modes import PlannedWrite, add_all, arrivals
from patternops_core.gate.write.targets import Target
from patternops_core.sql.build import column, fill, named, select
from patternops_core.sql.measures import count_rows
from patternops_core.versions.commits import batches_of, standing_commits


def runs_of_window(attempt: Attempt, head: Snapshot) -> dict[str, dict[str, str]]:
    """Find the runs and replays that have appended to the attempt's window, with their parameters."""
    ledger, window = attempt.backend.ledger, attempt.run.window
    if not (attempt.stage.appends_every_run and head.state.has_data) or attempt.full_refresh:
        return {}
    found = (ledger.find(name, window_key(window)) for name in (head.dataset, *head.state.former_names))
    last = max(
        (each.manifest for each in found if each and each.manifest), key=lambda one: one.id, default=None
    )
    if last is None or last.window_runs:
        return last.window_runs if last else {}
    # Format 1 does not list them.
    own = takewhile(
        lambda each: each.state.origin == head.state.origin, standing_commits(ledger, head.manifest)
    )
    return {each.run_id: {} for each in own if each.mode and each.window == window}


def are_alike(parameters: Mapping[str, str], others: Mapping[str, str]) -> bool:
    """A run with another value, such as another region, brings other rows."""
    return all(others.get(name, value) == value for name, value in parameters.items())


def append_again(attempt: Attempt, staged: Staged, target: Target, runs: Sequence[str]) -> PlannedWrite:
    backend, counts = attempt.backend, target.candidate.measured.counts
    batch = arrivals(attempt, staged, target.columns)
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


def refuse_overlap(attempt: Attempt, staged: Staged, target: Target) -> None:
    """A rolling total differs in each window, so only rows that come again are refused."""
    window, ledger = attempt.run.window, attempt.backend.ledger
    recent = takewhile(lambda each: each.window.overlaps(window), batches_of(ledger, target.head))
    alike = (
        each for each in recent if are_alike(each.window_runs.get(each.run_id, {}), attempt.run.parameters)
    )
    if runs := [each.run_id for each in alike if each.window != window]:
        batch = arrivals(attempt, staged, target.columns)
        refuse_shared_rows(attempt.backend, batch, _rows_of(target, runs), target.columns)


def refuse_shared_rows(
    backend: Backend, batch: exp.Query, earlier: exp.Query, columns: Sequence[StoredColumn]
) -> None:
    if shared := count_rows(backend, earlier) - difference(backend, batch, earlier, columns)[1]:
        raise TerminalError(
            f"this window overlaps the last, as under a `lookback` or in a new time zone, so `append` would "
            f"double {shared:,} rows; use `window` or `merge`"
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
