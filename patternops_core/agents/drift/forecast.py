"""What a figure should be next, going by its history, and how far off it may be.

Three forecasts compete: a level, a trend, and a rhythm. Each is tried on the history as if that were still
to come. The one that erred least is used, and its errors say how far off is usual. All are medians, so an odd
batch in the history neither moves the forecast nor hides the next odd one.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from statistics import median

Points = Sequence[tuple[int, float]]
"""Values by tick, in order."""
_Forecast = Callable[[Points, int], float | None]

_TRIALS = 35
_USUAL_SHARE = 0.8
_FACTOR = 3.5  # Times the error that 80% stay within: 4.5 standard deviations, if errors are normal.
_SHORT_HISTORY = 21


@dataclass(frozen=True)
class Surprise:
    expected: float
    """What was forecast."""


def surprise(
    history: Points, tick: int, value: float, periods: Sequence[int], least: float, tolerance: float = 1
) -> Surprise | None:
    """Give the forecast if the value is off by more than is usual, and by more than `least`."""
    least *= tolerance
    if len(history) < 3 or all(abs(value - each) <= least for _, each in history[-_TRIALS:]):
        return None
    forecasts: list[_Forecast] = [_level, _trend, *(partial(_rhythm, period) for period in periods)]
    tried = [
        (_usual(errors), expected, errors)
        for forecast in forecasts
        if (expected := forecast(history, tick)) is not None
        and len(errors := _errors(forecast, history)) >= min(len(history) - 2, 7)
    ]
    usual, expected, errors = min(tried, key=lambda each: each[0])
    allowed, off = max(least, tolerance * _FACTOR * usual), value - expected
    if abs(off) <= allowed:
        return None
    values = [each for _, each in history]
    # Until a rhythm can show, a value like an earlier one may be part of it.
    if len(history) < _SHORT_HISTORY and usual and min(values) - least <= value <= max(values) + least:
        return None
    # A change that lasts is the new normal.
    if all(abs(each) > allowed and abs(off - each) <= allowed for each in errors[-2:]):
        return None
    return Surprise(expected)


def _errors(forecast: _Forecast, history: Points) -> list[float]:
    """List a forecast's errors on the history, the latest last."""
    found = []
    for index in range(max(1, len(history) - _TRIALS), len(history)):
        tick, value = history[index]
        if (expected := forecast(history[:index], tick)) is not None:
            found.append(value - expected)
    return found


def _usual(errors: Sequence[float]) -> float:
    """Estimate the usual error. It is widened for a few errors, which may all be small by chance."""
    sizes = sorted(map(abs, errors))
    return sizes[math.ceil(_USUAL_SHARE * len(sizes)) - 1] * (1 + 5 / len(sizes))


def _level(history: Points, tick: int) -> float:
    return median(value for _, value in history[-9:])


def _trend(history: Points, tick: int) -> float | None:
    if len(history) < 2:
        return None
    slope = median((b - a) / (later - earlier) for (earlier, a), (later, b) in pairwise(history[-15:]))
    return median(value + slope * (tick - at) for at, value in history[-3:])


def _rhythm(period: int, history: Points, tick: int) -> float | None:
    recent = dict(history[-4 * period :])
    alike = [at for at in range(tick - period, tick - 4 * period, -period) if at in recent]
    if not alike:
        return None
    changes = [value - recent[at - period] for at, value in history[-2 * period :] if at - period in recent]
    slope = median(changes) / period if len(changes) >= 3 else 0
    return median(recent[at] + slope * (tick - at) for at in alike)
