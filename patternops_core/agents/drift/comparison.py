"""Compares a batch's profile with those before it, figure by figure."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
from itertools import pairwise
from statistics import median

from patternops_core.agents.drift.forecast import Surprise, surprise
from patternops_core.contracts.profiles import (
    MAX_PROFILED_COLUMNS,
    BatchProfile,
    ColumnProfile,
    ProfiledBatch,
)

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DAY = 86_400


def ends_of(column: ColumnProfile) -> tuple[float, float] | None:
    """Give a column's lowest and highest value or, for text, length."""
    if column.shortest is not None and column.longest is not None:
        return column.shortest, column.longest
    low, high = _as_number(column.low, column.type), _as_number(column.high, column.type)
    return None if low is None or high is None else (low, high)


def _as_number(text: str | None, type_: str) -> float | None:
    """Read a bound as a number, and a time as seconds. Give None if it is not finite."""
    if text is None:
        return None
    with suppress(ValueError):
        if type_ == "time":
            clock = time.fromisoformat(text)
            return clock.hour * 3600 + clock.minute * 60 + clock.second
        if type_ in ("date", "datetime", "timestamp"):
            return (datetime.fromisoformat(text).replace(tzinfo=UTC) - _EPOCH).total_seconds()
        return number if abs(number := float(text)) < 1e300 else None
    return None


def as_text(number: float, type_: str) -> str:
    if type_ == "text":
        return f"{number:,.0f} characters"
    if type_ not in ("date", "datetime", "timestamp", "time"):
        return f"{number:,.0f}" if type_ == "integer" or 1e5 <= abs(number) < 1e15 else f"{number:,.6g}"
    with suppress(OverflowError):
        instant = _EPOCH + timedelta(
            seconds=math.floor(number / _DAY + 0.5) * _DAY if type_ == "date" else number
        )
        return instant.strftime({"date": "%Y-%m-%d", "time": "%H:%M:%S"}.get(type_, "%Y-%m-%d %H:%M"))
    return "a time out of range"


MIN_HISTORY = 7
_FEW_ROWS = 30


@dataclass(frozen=True)
class Drift:
    kind: str
    """`rows`, `nulls`, `distinct`, `range`, `new_column`, `lost_column` or `type`."""
    column: str | None
    text: str


@dataclass(frozen=True)
class _Seen:
    """A column in one batch."""

    tick: int
    rows: int
    estimated: bool
    column: ColumnProfile

    @property
    def values(self) -> int:
        return self.rows - self.column.nulls


def drifts(batches: Sequence[ProfiledBatch], tolerance: float = 1) -> list[Drift]:
    """Find the last batch's drifts. A `tolerance` of 2 allows twice the deviation."""
    ticks, periods = _clock(batches)
    judge = _Judge(periods, tolerance)
    *earlier, (tick, profile) = zip(ticks, (each.profile for each in batches), strict=True)
    found = list(judge.rows(earlier, tick, profile.rows))
    filled = [(at, each) for at, each in earlier if each.rows]
    if not (profile.rows and filled):
        return found
    found += _changed_columns([each for _, each in filled], profile)
    columns = [(at, each, {column.name: column for column in each.columns}) for at, each in filled]
    for column in profile.columns:
        history = [
            _Seen(at, each.rows, bool(each.estimated_from), named[column.name])
            for at, each, named in columns
            if column.name in named
        ]
        now = _Seen(tick, profile.rows, bool(profile.estimated_from), column)
        found += judge.nulls(history, now)
        comparable = [each for each in history if each.values and each.column.type == column.type]
        if now.values:
            found += [*judge.distinct(comparable, now), *judge.range(comparable, now)]
    return found


def _clock(batches: Sequence[ProfiledBatch]) -> tuple[list[int], list[int]]:
    """Give each batch's tick, and the ticks in a day and a week. Batches that share windows are counted."""
    gaps = [b.window.start - a.window.start for a, b in pairwise(batches)]
    if not gaps or min(gaps) <= timedelta():
        return list(range(len(batches))), []
    step, ticks = sorted(gaps)[(len(gaps) - 1) // 2], [0]
    for gap in gaps:
        ticks.append(ticks[-1] + max(1, round(gap / step)))
    periods = [round(timedelta(days=days) / step) for days in (1, 7)]
    return ticks, [each for each in periods if 1 < each < ticks[-1]]


def _changed_columns(earlier: Sequence[BatchProfile], profile: BatchProfile) -> Iterator[Drift]:
    """Report new, lost and retyped columns. One that comes and goes is neither new nor lost."""
    recent = [{column.name: column for column in each.columns} for each in earlier[-14:]]
    now = {column.name: column for column in profile.columns}
    if max(len(now), len(recent[-1])) < MAX_PROFILED_COLUMNS:  # Else one may just have moved out of sight.
        for name in (name for name in now if not any(name in each for each in recent)):
            yield Drift("new_column", name, f"`{name}` is a new column")
        for name in (name for name in recent[-1] if name not in now and all(name in each for each in recent)):
            yield Drift("lost_column", name, f"the column `{name}` is gone")
    for name, column in now.items():
        before = recent[-1].get(name)
        if before and before.type != column.type and before.nulls < earlier[-1].rows:
            yield Drift("type", name, f"`{name}` is {column.type}, and was {before.type}")


@dataclass(frozen=True)
class _Judge:
    periods: Sequence[int]
    tolerance: float

    def rows(self, earlier: Sequence[tuple[int, BatchProfile]], tick: int, rows: int) -> Iterator[Drift]:
        counts = [(at, each.rows) for at, each in earlier if each.rows]
        if len(counts) < MIN_HISTORY:
            return
        typical = median(count for _, count in counts[-14:])
        if not rows:
            empty = [at for at, each in earlier if not each.rows]
            weekly = self.periods and len({at % self.periods[-1] for at in empty}) <= self.periods[-1] * 0.4
            alike = [at for at in empty if not weekly or (tick - at) % self.periods[-1] == 0]
            if typical >= 10 and len(alike) < (1 if weekly and len(earlier) < 21 else 2):
                yield Drift("rows", None, f"no rows, where about {typical:,.0f} are usual")
            return
        least = max(math.log(1.25), 5 / math.sqrt(max(rows, min(count for _, count in counts[-7:]))))
        points = [(at, math.log(count)) for at, count in counts]
        if odd := surprise(points, tick, math.log(rows), self.periods, least, self.tolerance):
            yield Drift(
                "rows", None, f"{rows:,} rows, where about {math.exp(odd.expected):,.0f} were expected"
            )

    def nulls(self, history: Sequence[_Seen], now: _Seen) -> Iterator[Drift]:
        def angle(seen: _Seen) -> float:  # Chance moves it by 0.5 / sqrt(rows), whatever the share.
            return math.asin(math.sqrt(seen.column.nulls / seen.rows))

        share, name = now.column.nulls / now.rows, now.column.name
        if odd := self._odd(history, now, angle, 2.75 / math.sqrt(now.rows)):
            expected = math.sin(min(max(odd.expected, 0), math.pi / 2)) ** 2
            if abs(share - expected) >= 0.01:
                yield Drift("nulls", name, f"`{name}` is {share:.1%} null, where {expected:.1%} was expected")

    def distinct(self, history: Sequence[_Seen], now: _Seen) -> Iterator[Drift]:
        """Check the distinct values. A code keeps its count and a key its share, so both must be off."""
        history = [each for each in history if each.column.distinct]
        found, name = now.column.distinct, now.column.name
        if not found or now.values < _FEW_ROWS:
            return
        counts = {each.column.distinct for each in history[-21:]}
        is_fixed = len(counts) == 1 and len(history) >= 14 and now.values >= 50 * found
        is_key = all(each.column.distinct == each.values for each in history[-21:])
        least = 0.3 if now.estimated else 0.02 if is_fixed or is_key else max(0.1, 2 / math.sqrt(found))
        least = max(least, 3 / now.values)
        count = self._odd(
            history, now, lambda each: math.log(each.column.distinct or 1), 0 if is_key else least
        )
        share = self._odd(
            history, now, lambda each: math.log((each.column.distinct or 1) / each.values), least
        )
        if is_key and share:
            yield Drift(
                "distinct", name, f"`{name}` was unique, and has {found:,} values in {now.values:,} rows"
            )
        elif count and not is_key and (share or is_fixed):
            expected = math.exp(count.expected)
            text = f"`{name}` has {found:,} distinct values, where about {expected:,.0f} were expected"
            yield Drift("distinct", name, text)

    def range(self, history: Sequence[_Seen], now: _Seen) -> Iterator[Drift]:
        name, type_ = now.column.name, now.column.type
        bounds = {each.tick: ends for each in [*history, now] if (ends := ends_of(each.column))}
        history = [each for each in history if each.tick in bounds]
        if now.tick not in bounds or len(history) < MIN_HISTORY:
            return
        span = median(high - low for low, high in (bounds[each.tick] for each in history[-14:]))
        least = max(span / 2, 2 if type_ == "text" else 0, 1e-9 * abs(bounds[now.tick][1]))
        for end, word in enumerate(("shortest", "longest") if type_ == "text" else ("lowest", "highest")):
            figures = {tick: each[end] for tick, each in bounds.items()}
            if odd := self._odd_bound(history, now, figures, least, outward=1 if end else -1):
                found, expected = as_text(figures[now.tick], type_), as_text(odd.expected, type_)
                yield Drift(
                    "range", name, f"the {word} `{name}` is {found}, where about {expected} was expected"
                )

    def _odd_bound(
        self, history: Sequence[_Seen], now: _Seen, figures: dict[int, float], least: float, outward: int
    ) -> Surprise | None:
        value, before = figures[now.tick], [figures[each.tick] for each in history]
        is_number = now.column.type.startswith(("integer", "decimal", "float"))
        usual = median(before[-9:])
        if is_number and outward < 0 and value < 0 <= min(before) and len(before) >= 14:
            spread = max(before[-14:]) - min(before[-14:])
            if usual - value > 3 * spread:  # Never negative before, and not by creeping.
                return Surprise(usual)
        odd = self._odd(history, now, lambda each: figures[each.tick], least)
        if odd is None:
            return None
        few = now.values < median(each.values for each in history[-14:]) / 4
        if few and (value - odd.expected) * outward < 0:  # Fewer rows span less.
            return None
        # The extremes of amounts leap by factors, so they must be off as factors too.
        scale = 1e-3 * median(map(abs, before)) or 1
        leaps = not is_number or self._odd(
            history, now, lambda each: math.asinh(figures[each.tick] / scale), 0
        )
        return odd if leaps else None

    def _odd(
        self, history: Sequence[_Seen], now: _Seen, figure: Callable[[_Seen], float], least: float
    ) -> Surprise | None:
        if len(history) < MIN_HISTORY:
            return None
        points = [(each.tick, figure(each)) for each in history]
        return surprise(points, now.tick, figure(now), self.periods, least, self.tolerance)
