"""The window of a run, the same under every orchestrator."""

import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from patternops_core.contracts.context import Window
from patternops_core.definition.pipeline import Schedule
from patternops_core.definition.problems import UsageError
from patternops_core.definition.scalars import parse_duration
from patternops_core.definition.types import DATE, DATETIME, parse_value
from patternops_core.policy.ticks import Ticks

MAX_BACKFILL_WINDOWS = 10_000

_SAMPLED_YEAR = datetime(2024, 1, 1, tzinfo=UTC)
_PERIODS = {"hour": "0 * * * *", "day": "0 0 * * *", "week": "0 0 * * 1", "month": "0 0 1 * *"}


def boundaries(schedule: Schedule) -> Ticks:
    """Where one window ends and the next begins."""
    cron = _PERIODS[schedule.window] if schedule.window else schedule.cron or _PERIODS["day"]
    return Ticks(cron, schedule.timezone)


def last_complete_window(schedule: Schedule, instant: datetime) -> Window:
    """The window of a run that a tick starts, or that is given none."""
    edges = boundaries(schedule)
    end = edges.at_or_before(instant.astimezone(UTC))
    return _with_lookback(schedule, edges.before(end), end)


def window_containing(schedule: Schedule, instant: datetime) -> Window:
    edges = boundaries(schedule)
    start = edges.at_or_before(instant.astimezone(UTC))
    return _with_lookback(schedule, start, edges.after(start))


def named_window(schedule: Schedule, text: str) -> Window:
    """For a date, the window that starts that day; for a time, the one that holds it."""
    try:
        instant = read_moment(schedule, text)
        if re.fullmatch(DATE, text.strip()):
            instant = boundaries(schedule).at_or_after(instant)
            first_day = instant.astimezone(ZoneInfo(schedule.timezone)).date().isoformat()
            if first_day != text.strip():
                raise UsageError(f"no window starts on {text}; the next one starts on {first_day}")
        return window_containing(schedule, instant)
    except (ValueError, OverflowError):
        raise UsageError(
            f"`{text}` names no window; write a date like 2026-01-31, or 2026-01-31T08:00"
        ) from None


def windows_between(schedule: Schedule, first: str, last: str) -> list[Window]:
    """Both included, each named as for `named_window`."""
    opening, end = named_window(schedule, first), named_window(schedule, last).end
    if end < opening.end:
        raise UsageError(f"`{last}` comes before `{first}`; swap them")
    return windows_overlapping(schedule, Window(boundaries(schedule).before(opening.end), end))


def windows_overlapping(schedule: Schedule, span: Window) -> list[Window]:
    """Those that share some time with the span, their lookback aside. Oldest first."""
    windows = [window_containing(schedule, span.start)]
    while windows[-1].end < span.end:
        windows.append(window_containing(schedule, windows[-1].end))
        if len(windows) > MAX_BACKFILL_WINDOWS:
            raise UsageError(f"that is over the limit of {MAX_BACKFILL_WINDOWS:,} windows; backfill in parts")
    return windows


def windows_of_interval(schedule: Schedule, interval: Window) -> list[Window]:
    """The windows that make up an interval, or the one that holds it."""
    windows, edges = windows_overlapping(schedule, interval), boundaries(schedule)
    whole = Window(edges.at_or_before(interval.start), windows[-1].end)
    if len(windows) > 1 and interval != whole:
        raise UsageError(
            f"the interval {shown(schedule, interval)} cuts through windows, which are "
            f"{described(schedule)}; give whole ones, such as {shown(schedule, whole)}"
        )
    return windows


def same_windows(one: Schedule, other: Schedule) -> bool:
    """Whether both divide time at the same instants."""
    return fits_within(one, other) and fits_within(other, one)


def fits_within(inner: Schedule, outer: Schedule) -> bool:
    """Whether each window of `inner` lies within one of `outer`, judged over the seasons of a year."""
    own, theirs = boundaries(inner), boundaries(outer)
    if own == theirs:
        return True
    for instant in (_SAMPLED_YEAR + timedelta(days=37 * step, hours=5 * step) for step in range(10)):
        for _ in range(3):
            instant = theirs.after(instant)
            if own.at_or_before(instant) != instant:
                return False
    return True


def sample_windows(schedule: Schedule) -> Iterator[Window]:
    """Give windows that are easily taken for one another: neighbours, those a day, a month and a year apart,
    and those around a change of the clocks."""
    zone, day = ZoneInfo(schedule.timezone), timedelta(days=1)
    instant = _SAMPLED_YEAR
    for _ in range(8):
        yield (window := window_containing(schedule, instant))
        instant = window.end
    instants = [_SAMPLED_YEAR + days * day for days in (1, 31, 366)]
    for start in (_SAMPLED_YEAR + days * day for days in range(366)):
        if start.astimezone(zone).utcoffset() != (start + day).astimezone(zone).utcoffset():
            instants += [start + timedelta(hours=hours) for hours in range(-1, 26)]
    yield from (window_containing(schedule, each) for each in instants)


def described(schedule: Schedule) -> str:
    """Say what a schedule's windows are, as in `days in Europe/Berlin`."""
    by_cron = schedule.cron and not schedule.window
    kind = f"the times between ticks of `{schedule.cron}`" if by_cron else f"{schedule.window or 'day'}s"
    return f"{kind} in {schedule.timezone}"


def other_windows(dataset: str, own: Schedule, theirs: Schedule) -> str:
    """Say why a pipeline cannot read a dataset that holds one of another pipeline's windows."""
    return (
        f"it holds one window at a time, and those are {described(theirs)}, not {described(own)}; give both "
        f"pipelines the same `window` and `timezone`, or write {dataset} by `window` and filter it here"
    )


def shown(schedule: Schedule, window: Window) -> str:
    """Write a window as people read it, in the schedule's zone."""
    start, end = (each.astimezone(ZoneInfo(schedule.timezone)) for each in (window.start, window.end))
    return f"{start:%Y-%m-%d %H:%M} to {end:%Y-%m-%d %H:%M} {schedule.timezone}"


def window_name(schedule: Schedule, window: Window) -> str:
    """The text for which `named_window` gives this window."""
    start = boundaries(schedule).before(window.end).astimezone(ZoneInfo(schedule.timezone))
    day = start.date().isoformat()
    return day if named_window(schedule, day).end == window.end else start.isoformat(timespec="minutes")


def lookback_of(schedule: Schedule) -> timedelta:
    return parse_duration(schedule.lookback or "0")


def first_window_start(schedule: Schedule) -> datetime | None:
    return boundaries(schedule).at_or_after(read_moment(schedule, schedule.start)) if schedule.start else None


def first_window_end(schedule: Schedule) -> datetime | None:
    """No tick before this starts a run, since its window would begin before `start`."""
    start = first_window_start(schedule)
    return start and boundaries(schedule).after(start)


def read_moment(schedule: Schedule, text: str) -> datetime:
    """With no zone it is in the schedule's and, like a tick, the first of two if the clock repeats it."""
    instant = parse_value(text, "datetime" if re.fullmatch(DATETIME, text.strip()) else "timestamp")
    assert isinstance(instant, datetime)
    return instant.replace(tzinfo=instant.tzinfo or ZoneInfo(schedule.timezone)).astimezone(UTC)


def _with_lookback(schedule: Schedule, start: datetime, end: datetime) -> Window:
    lookback = lookback_of(schedule)
    # Whole days go back on the calendar, so that a window still starts at its usual time of day.
    zone = UTC if lookback % timedelta(days=1) or not lookback else ZoneInfo(schedule.timezone)
    return Window((start.astimezone(zone) - lookback).astimezone(UTC), end)


def joined(windows: Iterable[Window]) -> tuple[Window, ...]:
    """The same stretches of time in order, with those that touch or overlap made one."""
    found: list[Window] = []
    for each in sorted(windows, key=lambda each: each.start):
        if found and each.start <= found[-1].end:
            found[-1] = Window(found[-1].start, max(found[-1].end, each.end))
        else:
            found.append(each)
    return tuple(found)
