"""Which of the ticks that have passed without a run are still run."""

from datetime import datetime, timedelta

from patternops_core.policy.ticks import Ticks

# A scheduler is always somewhat late, and an earlier run may still be going. That is no missed tick.
GRACE = timedelta(hours=1)


def next_tick_to_run(
    ticks: Ticks, catch_up: str, now: datetime, *, last_run: datetime | None, first: datetime | None
) -> datetime:
    """It may lie in the past. `first` is the earliest tick that the schedule allows."""
    allowed = [*([ticks.after(last_run)] if last_run else []), *([ticks.at_or_after(first)] if first else [])]
    if catch_up == "all" and allowed:
        return max(allowed)
    latest = ticks.at_or_before(now)
    missed = catch_up == "none" and now - latest > GRACE
    return max([ticks.after(now) if missed else latest, *allowed])
