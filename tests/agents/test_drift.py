from datetime import timedelta

import numpy as np
import pyarrow.parquet as pq
import pytest

from benchmarks.drift_batches import FAULTS, FEEDS, START, healthy, profiled
from patternops_core.agents.drift.comparison import drifts, ends_of
from patternops_core.contracts.context import Window
from patternops_core.contracts.profiles import BatchProfile, ColumnProfile, ProfiledBatch
from patternops_core.echo import profiles
from patternops_core.services.project.definitions import open_project
from tests.support.agents import catch_up, enlist, found

UNSEEN = {"A fifth of the rows lost", "Amounts 20% higher", "Currencies swapped"}


def history(feed, ticks):
    tables = healthy(FEEDS[feed], ticks, np.random.default_rng(7))
    return tables, [profiled(table, tick, FEEDS[feed].step) for tick, table in enumerate(tables)]


def daily(*batches):
    """Each is its rows, or those and its one column."""
    day = timedelta(days=1)
    return [
        ProfiledBatch(
            run_id=str(tick),
            window=Window(START + tick * day, START + (tick + 1) * day),
            profile=BatchProfile(rows=each, columns=())
            if isinstance(each, int)
            else BatchProfile(rows=each[0], columns=(each[1],)),
        )
        for tick, each in enumerate(batches)
    ]


@pytest.mark.parametrize("feed", ["Quiet weekends", "Growing 2% a day"])
def test_each_fault_that_a_profile_can_show_is_caught(feed):
    tables, batches = history(feed, 31)
    random = np.random.default_rng(7)

    missed = {
        name
        for name, fault in FAULTS.items()
        if fault.column
        not in {
            each.column for each in drifts([*batches[:-1], profiled(fault.spoil(tables[-1], random), 30)])
        }
    }

    assert missed <= UNSEEN
    assert drifts(batches) == []


def test_healthy_batches_seldom_raise_an_alarm():
    feeds = [history(feed, 36)[1] for feed in FEEDS]

    alarms = [bool(drifts(batches[:end])) for batches in feeds for end in range(1, 37)]

    assert sum(alarms) <= 0.02 * len(alarms)


def test_a_weekends_rows_are_odd_only_on_a_weekday():
    weeks = [2000, 2000, 2000, 2000, 2000, 800, 800] * 4

    assert drifts(daily(*weeks[:-1])) == []
    assert [each.text for each in drifts(daily(*weeks, 800))] == ["800 rows, where about 2,000 were expected"]


def test_a_change_that_lasts_is_reported_twice_and_one_odd_batch_hides_no_other():
    lasting = [bool(drifts(daily(*[1000] * 25, *[3000] * days))) for days in range(1, 12)]

    assert lasting == [True, True] + [False] * 9
    assert drifts(daily(*[1000] * 25, 9000, 1000)) == []
    assert drifts(daily(*[1000] * 25, 9000, 1000, 3000))


def test_tolerance_moves_the_threshold_both_ways():
    assert [bool(drifts(daily(*[9000] * 25, 7600), each)) for each in (0.5, 1)] == [True, False]
    assert [bool(drifts(daily(*[9000] * 25, 6000), each)) for each in (1, 2)] == [True, False]


@pytest.mark.parametrize(
    ("type_", "usual", "odd", "kinds"),
    [
        ("float", "1.5", "inf", []),
        ("float", "1.5", "1e299", ["range", "range"]),
        ("date", "2026-01-05", "0001-01-01", ["range", "range"]),
        ("date", "2026-01-05", "infinity", []),
        ("time", "10:00:00", "23:59:59.999", ["range", "range"]),
        ("timestamp", "2026-01-05 10:00:00", "9999-12-31 23:59:59", ["range", "range"]),
    ],
)
def test_extreme_values_break_nothing(type_, usual, odd, kinds):
    def batch(value):
        return 100, ColumnProfile(name="c", type=type_, nulls=0, distinct=1, low=value, high=value)

    assert [each.kind for each in drifts(daily(*[batch(usual)] * 10, batch(odd)))] == kinds


def test_it_finds_a_fault_in_real_runs_whose_profiles_are_the_benchmarks(project):
    tables, batches = history("Steady", 8)
    tables[-1] = FAULTS["Amounts in cents"].spoil(tables[-1], np.random.default_rng(7))
    project.pipeline("s: {acquire: {object: day.parquet}}")
    ignoring = {"use": "drift_monitor", "with": {"ignore": ["p.s.amount"]}}
    enlist(project, drift={"use": "drift_monitor"}, lenient=ignoring)
    for tick in (1, 0, 2, 3, 4, 5, 6, 7):  # A backfill falls in line.
        pq.write_table(tables[tick], project.root / "day.parquet")
        project.complete(run_id=str(tick), window=f"{START + timedelta(days=tick):%Y-%m-%d}")

    catch_up(project)

    (finding,) = found(project)
    assert (finding.sender, finding.run_id, finding.body.details["compared_with"]) == ("drift", "7", 7)
    assert "the highest `amount` is" in finding.body.text
    kept = profiles.up_to(open_project(project.root, None).state, "p.s", "6", 100)
    assert list(map(figures, kept)) == list(map(figures, batches[:7]))


def figures(batch):
    columns = [(it.name, it.type, it.nulls, it.distinct, ends_of(it)) for it in batch.profile.columns]
    return batch.window, batch.profile.rows, columns
