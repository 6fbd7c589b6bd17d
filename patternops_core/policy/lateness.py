"""When a pipeline with `schedule.late_after` is due, and when that is worth checking."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from cronsim import CronSim

from patternops_core.definition.pipeline import Schedule
from patternops_core.definition.scalars import parse_duration
from patternops_core.policy.ticks import Ticks
from patternops_core.policy.windows import first_window_end, last_complete_window

# A check is scheduled for the deadline, and starts a little after it.
_CHECK_DELAY = timedelta(minutes=10)


@dataclass(frozen=True)
class Deadline:
    """By `at`, the pipeline must have succeeded since `since`, for a window that ends no earlier."""

    at: datetime
    since: datetime
    window_end: datetime | None = None


def deadlines(
    schedule: Schedule, windows: Schedule, now: datetime, succeeded: datetime | None, watched: datetime
) -> tuple[Deadline | None, datetime]:
    """Give the last deadline that has passed, if one has, and the time of the next.

    `watched` is the time of the first check. A new pipeline with no `start` has missed nothing before that.
    """
    assert schedule.late_after
    allowed, first = parse_duration(schedule.late_after), first_window_end(windows)
    if not schedule.cron:
        since = max(filter(None, [succeeded, first]), default=watched)
        return Deadline(since + allowed, now - allowed) if since + allowed < now else None, since + allowed
    ticks = Ticks(schedule.cron, schedule.timezone)
    tick = ticks.at_or_before(now - allowed)
    if first and tick < first:
        return None, ticks.at_or_after(first) + allowed
    passed = Deadline(tick + allowed, tick, last_complete_window(windows, tick).end)
    is_new = not (succeeded or first) and passed.at < watched - _CHECK_DELAY
    return None if is_new else passed, ticks.after(tick) + allowed


def answerable(schedule: Schedule, now: datetime, first_runs: Mapping[str, datetime]) -> list[str]:
    """List the stages that the last deadline applies to. One that was added since has not missed it."""
    assert schedule.late_after
    allowed = parse_duration(schedule.late_after)
    cutoff = now - allowed
    if schedule.cron:
        cutoff = Ticks(schedule.cron, schedule.timezone).at_or_before(cutoff) + allowed
    cutoff = max(cutoff, min(first_runs.values(), default=cutoff))
    return sorted(stage for stage, at in first_runs.items() if at <= cutoff)


def check_cron(schedule: Schedule) -> str:
    """Give a cron expression, in the schedule's zone, that is due at each deadline.

    It is due in every hour, so that a clock change moves no check, and a lost message is soon sent again.
    """
    assert schedule.late_after
    if not schedule.cron:
        return "*/15 * * * *"
    shift = -(-parse_duration(schedule.late_after) // timedelta(minutes=1))
    minutes = sorted((each + shift) % 60 for each in CronSim(schedule.cron, datetime.now(UTC)).minutes)
    return f"{','.join(map(str, minutes))} * * * *"
