"""The policy alone, against a model of a stage."""

import itertools
from dataclasses import dataclass, replace
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from patternops_core.contracts.scaling import Size, Usage
from patternops_core.definition.scaling import Bounds, megabytes
from patternops_core.policy.scaling import CALM_RUNS, REMEMBERED_RUNS, decide_size, on_terms, remember

BOUNDS = Bounds.model_validate(
    {
        "memory": {"min": "100MB", "max": "3GB"},
        "threads": {"max": 4},
        "executors": {"max": 3},
        "target": "100s",
    }
)
IDS = itertools.count()


@dataclass(frozen=True)
class Work:
    held: float = 10
    """Megabytes that it would like, and can spill."""
    pinned: float = 0
    """Megabytes without which it fails."""
    serial: float = 1
    parallel: float = 0
    machine: float = 10**6
    rows: int = 1_000_000
    gauged: bool = True
    acquired: bool = False
    """If so, its rows are not known beforehand."""
    run: str = ""

    @property
    def backlog(self):
        return 0 if self.acquired else self.rows

    def attempt(self, size):
        resident = min(self.held, size.megabytes)
        ending = "out_of_memory" if self.pinned > size.megabytes else "completed"
        return Usage(
            attempt_id=str(next(IDS)),
            run_id=self.run,
            size=size,
            ending="killed" if resident > self.machine else ending,
            backlog=self.backlog,
            rows=self.rows if ending == "completed" and resident <= self.machine else None,
            seconds=self.serial + self.parallel / size.workers,
            peak_megabytes=round(self.held) if self.gauged else None,
        )

    def times(self, factor):
        return replace(
            self, held=self.held * factor, parallel=self.parallel * factor, serial=self.serial * factor
        )


def play(works, history=(), bounds=BOUNDS):
    attempts = []
    for work in works:
        attempts.append(work.attempt(decide_size(bounds, history, work.backlog).size))
        history = remember(history, attempts[-1])
    return attempts, history


def memories(attempts):
    return [each.size.megabytes for each in attempts]


def turns(values):
    directions = [later > earlier for earlier, later in itertools.pairwise(values) if later != earlier]
    return sum(earlier != later for earlier, later in itertools.pairwise(directions))


WORKS = st.builds(
    Work,
    held=st.integers(1, 5000),
    pinned=st.integers(0, 2500),
    serial=st.integers(1, 150),
    parallel=st.integers(0, 1500),
    gauged=st.booleans(),
)


@settings(max_examples=40)
@given(WORKS, WORKS, st.lists(st.floats(0.7, 1.3), min_size=1, max_size=40))
def test_under_a_noisy_steady_load_a_stage_keeps_its_bounds_and_does_not_flap(earlier, work, noise):
    _, history = play([earlier] * 6)
    work = replace(work, gauged=earlier.gauged)

    attempts, _ = play([work.times(each) for each in itertools.islice(itertools.cycle(noise), 130)], history)

    for each in attempts:
        assert 100 <= each.size.megabytes <= 3000
        assert 1 <= each.size.threads <= 4
        assert 1 <= each.size.executors <= 3
    # Up to meet the load, down as the earlier one is forgotten, and up once if that was too far.
    assert turns(memories(attempts)) <= 2
    assert turns([each.size.workers for each in attempts]) <= 2
    assert len({each.size for each in attempts[-35:]}) == 1
    assert {each.ending for each in attempts[-35:]} == {"completed"}
    failed = [each.size for each in attempts if each.ending != "completed"]
    assert len(failed) == len(set(failed))


def test_a_weekly_peak_holds_the_size_through_the_quiet_days():
    attempts, _ = play(([Work(held=1000)] + [Work()] * 6) * 8)

    assert memories(attempts) == [100] + [1600] * 55


def test_it_steps_down_one_rung_at_a_time_once_the_peak_is_forgotten():
    attempts, history = play([Work(held=300), *[Work()] * 45])

    assert memories(attempts[1:]) == [400] * REMEMBERED_RUNS + [200] * CALM_RUNS + [100] * 8
    assert len(history) == REMEMBERED_RUNS


def test_a_slow_stage_gets_threads_and_then_executors():
    sizes = [play([Work(parallel=seconds)] * 2)[0][1].size for seconds in (90, 150, 350, 700, 9000)]

    assert [(each.threads, each.executors) for each in sizes] == [(1, 1), (2, 1), (4, 1), (4, 2), (4, 3)]


def test_a_timeout_gives_more_threads_even_within_the_target():
    timed_out = Work().attempt(Size(megabytes=100, threads=1, executors=1))

    sized = decide_size(BOUNDS, [timed_out.model_copy(update={"ending": "timeout"})])

    assert (sized.size.threads, sized.reason.endswith("it timed out")) == (2, True)


def test_a_backlog_sizes_the_stage_before_it_has_failed():
    _, history = play([Work(held=80, parallel=60)] * 2)

    sized = decide_size(BOUNDS, history, 4_000_000)

    assert sized.size == Size(megabytes=400, threads=4, executors=1)
    assert "4,000,000 rows wait, 4.0 times as many" in sized.reason
    assert not decide_size(BOUNDS, play([Work(held=80, rows=3)])[1], 3000).changed


def test_the_last_retry_gets_all_the_memory_and_after_that_threads_give_way():
    _, history = play([Work(parallel=350), Work(pinned=9999)])
    largest = decide_size(BOUNDS, history, final=True).size

    attempts, _ = play([Work(pinned=9999)] * 3, remember(history, Work(pinned=9999).attempt(largest)))

    assert (largest.megabytes, largest.threads) == (3000, 4)
    assert [(each.size.megabytes, each.size.threads) for each in attempts] == [
        (3000, 2),
        (3000, 1),
        (3000, 1),
    ]


def test_a_size_that_ran_out_is_tried_again_only_for_far_fewer_rows_or_on_new_terms():
    attempts, history = play([Work(pinned=150)] * 50)

    assert memories(attempts) == [100] + [200] * 49
    assert "but it ran out at 100MB" in decide_size(BOUNDS, history).reason
    assert memories(play([Work(rows=1000)] * 40, history)[0])[-1] == 100
    assert decide_size(BOUNDS, on_terms(history, "another definition")).size.megabytes == 100


def test_a_stage_that_is_killed_while_full_is_made_to_spill_and_stays_there():
    attempts, history = play([Work(held=1000, machine=500)] * 120)

    assert memories(attempts) == [100, 1600, 800] + [400] * REMEMBERED_RUNS + [1600, 800] + [400] * 83
    assert "but it was killed at 800MB" in decide_size(BOUNDS, history).reason


def test_a_machine_that_is_lost_now_and_then_does_not_hold_a_stage_down_for_good():
    attempts, _ = play([Work(held=1000), *([Work(held=1000, machine=0)] + [Work(held=1000)] * 40) * 2])

    # By the second kill, runs have come through with as much, so it is not put down to memory.
    assert memories(attempts) == [100, 1600] + [800] * REMEMBERED_RUNS + [1600] * (8 + 41)


def test_a_second_kill_counts_even_where_earlier_runs_came_through():
    attempts, _ = play([Work(held=1000)] * 2 + [Work(held=1000, machine=900)] * 4)

    assert memories(attempts) == [100, 1600, 1600, 1600, 800, 800]


def test_a_kill_at_the_lowest_size_does_not_keep_a_stage_from_growing():
    killed = Work(held=1000, machine=0)

    attempts, _ = play([killed, Work(held=1000), Work(held=1000)])
    _, history = play([killed, Work(held=90, pinned=2500)])

    assert memories(attempts) == [100, 100, 1600]
    assert decide_size(BOUNDS, history, final=True).size.megabytes == 3000


@pytest.mark.parametrize("acquired", [False, True])
def test_one_batch_that_no_size_could_hold_does_not_keep_a_stage_at_its_largest(acquired):
    freak = Work(pinned=9999, rows=10**9, acquired=acquired, run="freak")

    attempts, _ = play([freak] * 6 + [Work(acquired=acquired, run=str(day)) for day in range(60)])

    assert (attempts[5].size.megabytes, attempts[-1].size.megabytes) == (3000, 100)


def test_a_stage_with_no_retries_tries_a_size_that_ran_out_once_more_and_then_never():
    attempts, _ = play([Work(pinned=150, acquired=True, run=str(day)) for day in range(120)])

    assert memories(attempts) == [100] + [200] * REMEMBERED_RUNS + [100] + [200] * 86


def test_threads_are_not_taken_away_from_a_stage_that_would_then_time_out():
    four = Size(megabytes=100, threads=4, executors=1)
    history = [Work(parallel=100).attempt(four) for _ in range(CALM_RUNS)]

    sized = decide_size(BOUNDS, history, timeout=timedelta(seconds=40))

    assert (sized.size, sized.reason.endswith("26.0s of a timeout of 40s")) == (four, True)
    assert decide_size(BOUNDS, history, timeout=timedelta(hours=1)).size.threads == 2


def test_one_kill_of_an_idle_stage_changes_nothing_and_a_second_does():
    _, history = play([Work(held=300), Work(machine=0)])
    attempts, _ = play([Work(machine=0)] * 2, history)

    assert memories(attempts) == [400, 200]


def test_new_bounds_apply_at_once():
    _, history = play([Work(held=2000)] * 2)
    narrow = Bounds.model_validate({"memory": {"min": "64MiB", "max": "0.5GB"}})

    assert decide_size(narrow, history).size == Size(megabytes=500)
    assert megabytes("1GiB") == 1074
