"""When a cron expression is due, and which missed ticks still run. Orchestrators differ, so they ask here.

All instants are in UTC: Python compares two times of one zone by their wall clocks alone.
"""

import re
from calendar import monthrange
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import takewhile
from zoneinfo import ZoneInfo

from cronsim import CronSim

_INSTANT = timedelta(microseconds=1)
_MINUTE = timedelta(minutes=1)
_DAY = timedelta(days=1)
_LONGEST_SHIFT = timedelta(hours=3)
_LEAP_YEAR = 2000
_PLAIN = re.compile(r"\*(/[0-9]+)?")


@dataclass(frozen=True)
class Ticks:
    """The instants at which a cron expression is due in a zone.

    A time that the clock skips is due when the clock resumes, and one that it repeats is due the
    first time. An expression that covers all 24 hours is due in every real hour.
    """

    cron: str
    zone: str

    @property
    def plain_cron(self) -> str:
        """For other schedulers, which differ on `5-5`, on `1/2`, and on a day that no month has."""
        due = CronSim(self.cron, datetime.now(UTC))
        weekdays = {day % 7 for day in due.weekdays if isinstance(day, int)}
        values = due.minutes, due.hours, due.days, due.months, weekdays
        fields = [
            text if _PLAIN.fullmatch(text) else ",".join(map(str, sorted(each)))
            for text, each in zip(self.cron.split(), values, strict=True)
        ]
        if min(due.days) > max(monthrange(_LEAP_YEAR, month)[1] for month in due.months):
            fields[2] = "*"  # Only the weekdays are ever due.
        return " ".join(fields)

    def after(self, instant: datetime) -> datetime:
        return min(tick for tick in self._near(instant, backwards=False) if tick > instant)

    def before(self, instant: datetime) -> datetime:
        return max(tick for tick in self._near(instant, backwards=True) if tick < instant)

    def at_or_before(self, instant: datetime) -> datetime:
        return self.before(instant + _INSTANT)

    def at_or_after(self, instant: datetime) -> datetime:
        return self.after(instant - _INSTANT)

    def is_at_clock_change(self, instant: datetime) -> bool:
        """Whether the clock shows this time twice, or has just jumped to it."""
        zone = ZoneInfo(self.zone)
        wall, just_before = instant.astimezone(zone), (instant - _INSTANT).astimezone(zone)
        return (
            len({each.utcoffset() for each in (wall.replace(fold=0), wall.replace(fold=1), just_before)}) > 1
        )

    def at_clock_changes(self, start: datetime, end: datetime) -> Iterator[datetime]:
        """The ticks at such times, in order, for a scheduler that has to be told them."""
        zone = ZoneInfo(self.zone)
        for day in (start + count * _DAY for count in range(-1, (end - start).days + 2)):
            if day.astimezone(zone).utcoffset() != (day + _DAY).astimezone(zone).utcoffset():
                wall = day.astimezone(zone).replace(tzinfo=None)
                due = CronSim(self.cron, wall - _LONGEST_SHIFT)
                times = takewhile((wall + _DAY + _LONGEST_SHIFT).__gt__, due)
                near = {tick for time in times for tick in _instants(time, zone, len(due.hours) == 24)}
                yield from sorted(
                    each for each in near if start <= each < end and self.is_at_clock_change(each)
                )

    def _near(self, instant: datetime, *, backwards: bool) -> Iterator[datetime]:
        """Enough ticks to hold the nearest one. Round a clock change, wall order is not real order."""
        zone, sign = ZoneInfo(self.zone), -1 if backwards else 1
        offsets = {(instant + step * _LONGEST_SHIFT).astimezone(zone).utcoffset() for step in (-1, 1)}
        margin = (_LONGEST_SHIFT if len(offsets) > 1 else _MINUTE) * sign
        wall = instant.astimezone(zone).replace(tzinfo=None)
        due = CronSim(self.cron, wall - margin, reverse=backwards)
        every_hour = len(due.hours) == 24
        for time in due:
            instants = _instants(time, zone, every_hour)
            yield from instants
            if instants and (time - wall - margin) * sign > timedelta(0):
                return


def _instants(wall: datetime, zone: ZoneInfo, every_hour: bool) -> list[datetime]:
    first, second = (wall.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1))
    if first <= second:
        return [first, second] if every_hour else [first]
    while second.astimezone(zone).replace(tzinfo=None) < wall:  # The clock skipped it.
        second += _MINUTE
    return [] if every_hour else [second]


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
