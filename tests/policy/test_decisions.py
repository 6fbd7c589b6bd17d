from datetime import datetime, timedelta

import pytest

from patternops_core.contracts.errors import ErrorKind
from patternops_core.contracts.plan import StagePolicy
from patternops_core.policy.recovery import decide_failure
from patternops_core.policy.ticks import Ticks, next_tick_to_run


@pytest.mark.parametrize(
    ("backoff", "delays"),
    [("fixed", [10, 10, 10, 10]), ("linear", [10, 20, 30, 40]), ("exponential", [10, 20, 40, 60])],
)
def test_backoff_grows_up_to_the_longest_delay_and_then_retries_run_out(backoff, delays):
    policy = StagePolicy(
        max_retries=4, backoff=backoff, delay=timedelta(seconds=10), max_delay=timedelta(minutes=1)
    )

    *retries, last = (decide_failure(ErrorKind.TRANSIENT, attempt, policy) for attempt in range(1, 6))

    assert [(each.action, each.delay.seconds) for each in retries] == [("retry", delay) for delay in delays]
    assert last.action == "halt"
    assert "no retry is left" in last.reason


@pytest.mark.parametrize("on_failure", ["halt", "continue", "pass_through"])
def test_only_what_may_pass_is_retried_and_a_denial_always_halts(on_failure):
    actions = {
        str(kind): decide_failure(kind, 1, StagePolicy(on_failure=on_failure)).action for kind in ErrorKind
    }

    assert actions == {
        "transient": "retry",
        "timeout": "retry",
        "unknown_outcome": "retry",
        "terminal": on_failure,
        "quality": on_failure,
        "denial": "halt",
        "policy_unreachable": "retry",
        "policy_unusable": "halt",
        "stopped": "halt",
    }


@pytest.mark.parametrize(
    ("catch_up", "now", "expected"),
    [
        ("none", "05T02:30", "05"),
        ("none", "05T09:00", "06"),
        ("latest", "05T09:00", "05"),
        ("all", "05T09:00", "03"),
    ],
)
def test_catch_up_picks_the_next_tick_to_run(catch_up, now, expected):
    def moment(text):
        return datetime.fromisoformat(f"2024-01-{text}Z")

    tick = next_tick_to_run(
        Ticks("0 2 * * *", "UTC"),
        catch_up,
        moment(now),
        last_run=moment("02T02:00"),
        first=moment("01T00:00"),
    )

    assert tick == moment(f"{expected}T02:00")
