"""Finds the batches that earlier runs have committed for the same stretch of time."""

import hashlib
from datetime import datetime
from itertools import dropwhile, takewhile

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.backend import Ledger, Snapshot
from patternops_core.contracts.context import Window
from patternops_core.contracts.manifest import Manifest, window_key
from patternops_core.sql.build import value_text
from patternops_core.versions.commits import commits


def last_of_window(ledger: Ledger, head: Snapshot, window: Window) -> Manifest | None:
    """Give the window's last commit, under whichever name it was made."""
    found = (ledger.find(name, window_key(window)) for name in (head.dataset, *head.state.former_names))
    return next((each.manifest for each in found if each), None)


def parameter_digests(attempt: Attempt) -> dict[str, str]:
    return {
        name: hashlib.sha256(value_text(value).encode()).hexdigest()[:16]
        for name, value in attempt.parameters.items()
        if value is not None
    }


def overlapping_commits(
    attempt: Attempt, head: Snapshot, *, is_repeat: bool, until: datetime | None
) -> list[Manifest]:
    """List the batches and replays whose windows overlap the attempt's, newest first.

    A run with another parameter, such as another region, brings other rows, and is left out. All commits are
    read only for a window that `is_repeat`. `until` is the end of the newest window so far.
    """
    window, own = attempt.run.window, parameter_digests(attempt)

    def overlaps(each: Manifest) -> bool:
        return each.window.overlaps(window)

    batches = (each for each in commits(attempt.backend.ledger, head.manifest) if each.mode)
    if is_repeat:
        found = list(filter(overlaps, batches))
    else:
        found = list(takewhile(overlaps, batches))
        if until and window.start < until < window.end and all(each.window.end != until for each in found):
            # A backfill of older windows has come in between.
            found += takewhile(overlaps, dropwhile(lambda each: not overlaps(each), batches))
    return [
        each
        for each in found
        if all(own.get(name, value) == value for name, value in each.parameters.items())
    ]
