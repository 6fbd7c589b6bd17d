"""Recent runs as bars: how long each took, and what each quarantined."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from patternops_core.documentation.run_view import run_seconds
from patternops_core.echo.history import RunRecord

_COLOURS = 6


@dataclass(frozen=True)
class Bar:
    run: RunRecord
    seconds: float
    quarantined: dict[str, int]
    """Rows by `stage: reason`, in the legend's order."""

    @property
    def rows_written(self) -> int:
        return sum(each.rows_written for each in self.run.stages.values())

    @property
    def rows_quarantined(self) -> int:
        return sum(each.rows_quarantined for each in self.run.stages.values())

    @property
    def retried(self) -> bool:
        return any(self.run.tries(name) > 1 for name in self.run.stages)


@dataclass(frozen=True)
class Charts:
    bars: list[Bar]
    """The oldest first."""
    reasons: dict[str, int]
    """Rows in all of these runs, most first."""

    @property
    def longest(self) -> float:
        return max(each.seconds for each in self.bars) or 1

    @property
    def most_quarantined(self) -> int:
        return max(each.rows_quarantined for each in self.bars)

    def height(self, bar: Bar, reason: str) -> float:
        """Give a reason's share of a bar, in per cent. Reasons of one row share it, so bars count rows."""
        share = bar.quarantined[reason] / sum(bar.quarantined.values())
        return round(100 * share * bar.rows_quarantined / (self.most_quarantined or 1), 1)

    def colour(self, reason: str) -> int:
        """Give a reason's colour. The rarest reasons share one."""
        commonest = list(self.reasons)[:_COLOURS]
        return commonest.index(reason) if reason in commonest else _COLOURS


def chart(newest_first: Sequence[RunRecord]) -> Charts:
    runs = newest_first[::-1]
    quarantined = [
        {
            f"{name}: {reason}": rows
            for name, each in run.stages.items()
            for reason, rows in each.quarantined_by_reason.items()
        }
        for run in runs
    ]
    reasons = dict(sum(map(Counter, quarantined), Counter[str]()).most_common())
    bars = [
        Bar(run, run_seconds(run), {reason: own[reason] for reason in reasons if reason in own})
        for run, own in zip(runs, quarantined, strict=True)
    ]
    return Charts(bars, reasons)
