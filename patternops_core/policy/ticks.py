"""When a cron expression is due. Orchestrators differ at the edges of daylight saving, so they ask here.

All instants are in UTC: Python compares two times of one zone by their wall clocks alone.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from cronsim import CronSim

_INSTANT = timedelta(microseconds=1)
_MINUTE = timedelta(minutes=1)
_LONGEST_SHIFT = timedelta(hours=3)


@dataclass(frozen=True)
class Ticks:
    """The instants at which a cron expression is due in a zone.

    A time that the clock skips is due when the clock resumes, and one that it repeats is due the
    first time. An expression that covers all 24 hours is due in every real hour.
    """

    cron: str
    zone: str

    def after(self, moment: datetime) -> datetime:
        return min(tick for tick in self._near(moment, backwards=False) if tick > moment)

    def before(self, moment: datetime) -> datetime:
        return max(tick for tick in self._near(moment, backwards=True) if tick < moment)

    def at_or_before(self, moment: datetime) -> datetime:
        return self.before(moment + _INSTANT)

    def at_or_after(self, moment: datetime) -> datetime:
        return self.after(moment - _INSTANT)

    def _near(self, moment: datetime, *, backwards: bool) -> Iterator[datetime]:
        """Enough ticks to hold the nearest one. Round a clock change, wall order is not real order."""
        zone, sign = ZoneInfo(self.zone), -1 if backwards else 1
        offsets = {(moment + step * _LONGEST_SHIFT).astimezone(zone).utcoffset() for step in (-1, 1)}
        margin = (_LONGEST_SHIFT if len(offsets) > 1 else _MINUTE) * sign
        wall = moment.astimezone(zone).replace(tzinfo=None)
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
