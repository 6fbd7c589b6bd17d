"""A cron timetable that fires at the core's ticks.

Airflow's own fires a tick that daylight saving skips an hour late, and can pass over the one
after it. Then a window would never be run.
"""

from datetime import UTC, datetime
from typing import TYPE_CHECKING

import pendulum
from airflow.timetables.trigger import CronTriggerTimetable

if TYPE_CHECKING:
    from patternops_core.policy.ticks import Ticks


class PipelineTimetable(CronTriggerTimetable):
    def _get_next(self, current: datetime) -> pendulum.DateTime:
        return _for_airflow(self._ticks.after(_plain(current)))

    def _get_prev(self, current: datetime) -> pendulum.DateTime:
        return _for_airflow(self._ticks.before(_plain(current)))

    @property
    def _ticks(self) -> "Ticks":
        from patternops_core.policy.ticks import Ticks

        return Ticks(self._expression, self._timezone.name)


def _plain(moment: datetime) -> datetime:
    return datetime.fromisoformat(moment.isoformat()).astimezone(UTC)


def _for_airflow(moment: datetime) -> pendulum.DateTime:
    return pendulum.instance(moment).in_timezone("UTC")
