"""A cron timetable that takes its ticks, and what to catch up, from the core.

Airflow's own fires a tick that daylight saving skips an hour late, and can pass over the one
after it. Then a window would never be run.
"""

from datetime import UTC, datetime
from typing import Any

import pendulum
from airflow.timetables.base import DagRunInfo, DataInterval, TimeRestriction, Timetable
from airflow.timetables.trigger import CronTriggerTimetable


class PipelineTimetable(CronTriggerTimetable):
    def __init__(self, cron: str, *, timezone: str, catch_up: str) -> None:
        super().__init__(cron, timezone=timezone)
        self._settings = {"cron": cron, "timezone": timezone, "catch_up": catch_up}

    def serialize(self) -> dict[str, Any]:
        return dict(self._settings)

    @classmethod
    def deserialize(cls, data: dict[str, Any]) -> Timetable:
        return cls(**data)

    def next_dagrun_info(
        self, *, last_automated_data_interval: DataInterval | None, restriction: TimeRestriction
    ) -> DagRunInfo | None:
        from patternops_core.policy.ticks import Ticks, next_tick_to_run

        tick = next_tick_to_run(
            Ticks(self._settings["cron"], self._settings["timezone"]),
            "all" if restriction.catchup else self._settings["catch_up"],  # A backfill asks for all.
            datetime.now(UTC),
            last_run=_plain(last_automated_data_interval and last_automated_data_interval.end),
            first=_plain(restriction.earliest),
        )
        if restriction.latest and tick > restriction.latest:
            return None
        return DagRunInfo.exact(pendulum.instance(tick).in_timezone("UTC"))


def _plain(instant: Any) -> datetime | None:
    return datetime.fromisoformat(instant.isoformat()).astimezone(UTC) if instant else None
