from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from patternops_core.definition.pipeline import Schedule
from patternops_core.definition.problems import UsageError
from patternops_core.policy.ticks import Ticks
from patternops_core.policy.windows import last_complete_window, named_window, window_containing

BERLIN = {"timezone": "Europe/Berlin"}


def shown(window):
    return f"{window.start:%m-%d %H:%M} {window.end:%m-%d %H:%M}"


@pytest.mark.parametrize(
    ("schedule", "tick", "expected"),
    [
        ({}, "2024-05-05T10:00Z", "05-04 00:00 05-05 00:00"),
        ({"cron": "0 2 * * *"}, "2024-05-05T02:00Z", "05-04 02:00 05-05 02:00"),
        ({"cron": "0 2 * * *"}, "2024-05-05T01:59Z", "05-03 02:00 05-04 02:00"),
        ({"cron": "0 2 * * *", "window": "day", **BERLIN}, "2024-05-05T00:00Z", "05-03 22:00 05-04 22:00"),
        ({"window": "week"}, "2024-05-05T10:00Z", "04-22 00:00 04-29 00:00"),
        ({"window": "month"}, "2024-03-01T00:00Z", "02-01 00:00 03-01 00:00"),
        ({"window": "hour", "timezone": "Asia/Kolkata"}, "2024-05-05T10:00Z", "05-05 08:30 05-05 09:30"),
        ({"cron": "0 6 * * 1-5"}, "2024-05-06T06:00Z", "05-03 06:00 05-06 06:00"),
        ({"lookback": "3d", **BERLIN}, "2024-04-02T12:00Z", "03-28 23:00 04-01 22:00"),
        ({"lookback": "90m"}, "2024-05-05T10:00Z", "05-03 22:30 05-05 00:00"),
        ({"timezone": "America/Sao_Paulo"}, "2018-11-05T12:00Z", "11-04 03:00 11-05 02:00"),
    ],
)
def test_a_run_covers_the_last_complete_window(schedule, tick, expected):
    assert shown(last_complete_window(Schedule(**schedule), datetime.fromisoformat(tick))) == expected


@pytest.mark.parametrize(
    ("cron", "since", "expected"),
    [
        ("30 2 * * *", "2024-03-30T12:00Z", ["31 01:00", "01 00:30"]),
        ("0,30 2,3 * * *", "2024-03-30T12:00Z", ["31 01:00", "31 01:30", "01 00:00"]),
        ("30 2 * * *", "2024-10-26T12:00Z", ["27 00:30", "28 01:30"]),
        ("0 */2 * * *", "2024-10-26T23:00Z", ["27 00:00", "27 03:00"]),
        ("30 * * * *", "2024-10-27T00:00Z", ["27 00:30", "27 01:30", "27 02:30"]),
    ],
)
def test_a_tick_that_the_clock_skips_or_repeats_fires_once(cron, since, expected):
    moment = datetime.fromisoformat(since)

    assert [
        f"{(moment := Ticks(cron, 'Europe/Berlin').after(moment)):%d %H:%M}" for _ in expected
    ] == expected


def test_a_window_is_named_by_its_first_day_or_by_a_time_within_it():
    schedule = Schedule(cron="0 6 * * 1-5", **BERLIN)

    assert shown(named_window(schedule, "2024-05-03")) == "05-03 04:00 05-06 04:00"
    assert shown(named_window(schedule, "2024-05-03T05:59")) == "05-02 04:00 05-03 04:00"
    with pytest.raises(UsageError, match="the next one starts on 2024-05-06"):
        named_window(schedule, "2024-05-04")
    for text in ("yesterday", "2024-02-30", "9999-12-31", "0001-01-01T00:00"):
        with pytest.raises(UsageError):
            named_window(schedule, text)


CHANGES = {
    "Europe/Berlin": ["2024-03-31T01:00Z", "2024-10-27T01:00Z"],
    "America/Santiago": ["2024-04-07T03:00Z", "2024-09-08T04:00Z"],
    "Australia/Lord_Howe": ["2024-04-06T15:00Z", "2024-10-05T15:30Z"],
}


@settings(max_examples=300)
@given(
    cron=st.sampled_from(
        ["30 2 * * *", "0 0 * * *", "*/20 * * * *", "15,45 1-3,23 * * *", "0 */2 * * *", "0 2 * * 0"]
    ),
    change=st.sampled_from([(zone, each) for zone, changes in CHANGES.items() for each in changes]),
    minutes=st.integers(-300, 300),
)
def test_windows_leave_no_gap_and_never_overlap(cron, change, minutes):
    schedule = Schedule(cron=cron, timezone=change[0])
    moment = datetime.fromisoformat(change[1]).astimezone(UTC) + timedelta(minutes=minutes)

    window = window_containing(schedule, moment)

    assert window.start <= moment < window.end
    assert window_containing(schedule, window.end).start == window.end
    assert last_complete_window(schedule, window.end) == window
