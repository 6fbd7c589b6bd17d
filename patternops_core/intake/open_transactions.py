"""Finds out which transactions may still commit rows behind the cursor, before a table is read."""

import time

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.connection import Part
from patternops_core.contracts.transactions import (
    Horizon,
    OpenTransactions,
    TransactionalPart,
    is_transactional,
)
from patternops_core.definition.pipeline import Acquire
from patternops_core.definition.types import parse_value
from patternops_core.intake.pushdown import Comparable, comparable_columns, up_to_now
from patternops_core.sql.build import value_text

# Waiting only saves reading rows again. On a first load that may be the whole table, so it waits longer.
WAIT_SECONDS = 0.2
FIRST_WAIT_SECONDS = 5.0
_POLL_SECONDS = 0.05


def with_horizon(attempt: Attempt, acquire: Acquire, part: Part) -> tuple[Part, Horizon | None]:
    """Return the part to read and, if its source can tell, which rows its snapshot may lack."""
    name = attempt.stage.definition.cursor
    if not name or attempt.backfill or not is_transactional(part):
        return part, None
    has_lookback = acquire.incremental and acquire.incremental.lookback
    if not part.sees_transactions(needed=not has_lookback):
        return part, None
    cursor = comparable_columns(attempt, part).get(name)
    if cursor is None or cursor.native in ("text", "boolean"):
        before, part = _still_open(attempt, part), part.renew_snapshot()
        return part, Horizon(transactions=before | part.open_transactions())
    # The order matters. Whoever took a value below the highest had begun by then, so it is either
    # in the list or has ended before the new snapshot. No database gives a list and a snapshot at once.
    highest = _highest(attempt, acquire, part, cursor)
    horizon = Horizon(transactions=_still_open(attempt, part), highest=(highest,))
    return part.renew_snapshot(), horizon


def _highest(attempt: Attempt, acquire: Acquire, part: TransactionalPart, cursor: Comparable) -> str | None:
    value = part.narrowed(up_to_now(attempt, acquire, cursor)).highest(cursor.source_name)
    if value is None:
        return None
    try:
        return value_text(parse_value(value_text(value), cursor.type, acquire.read.timezone))
    except ValueError:  # The gate quarantines its row.
        return None


def _still_open(attempt: Attempt, part: TransactionalPart) -> OpenTransactions:
    """List the transactions that are open now, less those that end within a short wait."""
    is_first = attempt.head.state.progress.cursor is None
    deadline = time.monotonic() + (FIRST_WAIT_SECONDS if is_first else WAIT_SECONDS)
    left = part.open_transactions()
    while left and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        now = part.open_transactions()
        # A running transaction that has gone may be any of the prepared ones.
        prepared = now.prepared if left.running - now.running else now.prepared & left.prepared
        left = OpenTransactions(running=now.running & left.running, prepared=prepared)
    return left
