"""What the drift monitor catches and how often it is wrong, beside rules of so many standard deviations.

python -m benchmarks.drift_quality [--split tuning] [--histories 10]
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean

import numpy as np

from benchmarks.drift_batches import FAULTS, FEEDS, SEEDS, healthy, profiled
from patternops_core.agents.drift.comparison import MIN_HISTORY, drifts, ends_of
from patternops_core.contracts.profiles import BatchProfile, ProfiledBatch

TICKS = 90
FAULTY_TICKS = 3
EARLY = 21
SMALL = "40 rows a day"
ALL = "All"

Outcomes = dict[tuple[str, bool], list[bool]]
Detector = Callable[[Sequence[ProfiledBatch]], set[str | None]]
"""Names the columns of the last batch that are off, and None for its rows."""


def monitor(batches: Sequence[ProfiledBatch]) -> set[str | None]:
    return {each.column for each in drifts(batches)}


def sigma_rule(sigmas: float, batches: Sequence[ProfiledBatch]) -> set[str | None]:
    """The same figures against their mean in the last 30 batches, and any change of columns."""
    *earlier, now = (each.profile for each in batches[-31:])
    history = defaultdict(list)
    for key, value in (figure for each in earlier for figure in _figures(each)):
        history[key].append(value)
    off = {
        key[0]
        for key, value in _figures(now)
        if (past := history[key]) and abs(value - fmean(past)) > sigmas * np.std(past) + 1e-9
    }
    before, after = ({(column.name, column.type) for column in each.columns} for each in (earlier[-1], now))
    return off | {name for name, _ in before ^ after}


def _figures(profile: BatchProfile) -> Iterator[tuple[tuple[str | None, str], float]]:
    yield (None, "rows"), profile.rows
    for column in profile.columns if profile.rows else ():
        yield (column.name, "nulls"), column.nulls / profile.rows
        yield (column.name, "distinct"), column.distinct or 0
        for end, value in zip(("low", "high"), ends_of(column) or (), strict=False):
            yield (column.name, end), value


@dataclass
class Score:
    alarms: Outcomes = field(default_factory=lambda: defaultdict(list))
    """On healthy batches, by feed and by whether the history was short."""
    catches: Outcomes = field(default_factory=lambda: defaultdict(list))
    """By fault and by whether the feed is the small one."""
    seconds: float = 0


def score(
    detectors: Mapping[str, Detector], split: str, histories: int, ticks: int = TICKS
) -> dict[str, Score]:
    """A fault is caught if its column is named, and was not named in the healthy batch that it spoilt."""
    scores = {name: Score() for name in detectors}
    for number, (feed_name, feed) in enumerate(FEEDS.items()):
        for history in range(histories):
            random = np.random.default_rng([SEEDS[split], number, history])
            tables = healthy(feed, ticks, random)
            batches = [profiled(table, tick, feed.step) for tick, table in enumerate(tables)]
            filled = [tick for tick in range(EARLY, ticks) if len(tables[tick])]
            faulty = random.choice(filled, FAULTY_TICKS, replace=False)
            for tick in range(MIN_HISTORY, ticks):
                spoilt = {
                    name: profiled(fault.spoil(tables[tick], random), tick, feed.step)
                    for name, fault in FAULTS.items()
                    if tick in faulty
                }
                for name, detect in detectors.items():
                    started = time.process_time()
                    wrongly = detect(batches[: tick + 1])
                    scores[name].seconds += time.process_time() - started
                    scores[name].alarms[feed_name, tick < EARLY].append(bool(wrongly))
                    for fault, batch in spoilt.items():
                        named = detect([*batches[:tick], batch]) - wrongly
                        scores[name].catches[fault, feed_name == SMALL].append(FAULTS[fault].column in named)
    return scores


def pooled(outcomes: Outcomes, subject: str = ALL, apart: bool | None = None) -> list[bool]:
    return [
        each
        for key, found in outcomes.items()
        if subject in (key[0], ALL) and apart in (key[1], None)
        for each in found
    ]


def _table(title: str, groups: Sequence[str], outcomes: Mapping[str, Outcomes], digits: int) -> None:
    headers = [f"{name}{group}" for group in groups for name in outcomes]
    print(f"| {title} | {' | '.join(headers)} |\n{'|---' * (len(headers) + 1)}|")
    for subject in [*dict.fromkeys(key[0] for each in outcomes.values() for key in each), ALL]:
        shares = [
            fmean(pooled(each, subject, apart)) for apart in (False, True) for each in outcomes.values()
        ]
        print(f"| {subject} | {' | '.join(f'{share:.{digits}%}' for share in shares)} |")
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", choices=SEEDS, default="held-out")
    parser.add_argument("--histories", type=int, default=10, help="for each kind of feed")
    arguments = parser.parse_args()
    detectors = {"Monitor": monitor, "3 sd": partial(sigma_rule, 3), "5 sd": partial(sigma_rule, 5)}
    scores = score(detectors, arguments.split, arguments.histories)
    _table("Caught", ["", ", 40 rows"], {name: each.catches for name, each in scores.items()}, 0)
    _table("False alarms", ["", ", early"], {name: each.alarms for name, each in scores.items()}, 1)
    ours = scores["Monitor"]
    judged, spoilt = len(pooled(ours.alarms)), len(pooled(ours.catches))
    print(
        f"{judged:,} healthy and {spoilt:,} faulty batches; {1000 * ours.seconds / judged:.0f} ms for each."
    )


if __name__ == "__main__":
    main()
