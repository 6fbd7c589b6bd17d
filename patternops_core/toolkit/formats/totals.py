"""Tells a row of totals from data, by its label and by adding up its columns."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import pairwise

import pyarrow as pa
import pyarrow.compute as pc

from patternops_core.contracts.errors import TerminalError
from patternops_core.toolkit.formats.constants import FALSE, whole_text
from patternops_core.toolkit.formats.header import Row, is_value, is_word

LINE = "line"

_WORDS = (
    r"(grand |sub[- ]?)?totals?|sum|(gesamt)?summe|gesamt(ergebnis)?|insgesamt|totaal|totale|totalt"
    r"|total g[ée]n[ée]ral|somme|suma|razem|celkem|итого|всего|合計|合计|总计|總計|합계"
)
_LABEL = re.compile(rf"(?i)\W*\b({_WORDS})\b\W*")
_ROUNDING = 0.001
# Spreadsheets label a group's row like `North Total` or `Total North`.
_EDGE = r"[^\pL\pN]"
_GROUP_LABEL = f"(?i)^{_EDGE}*({_WORDS})({_EDGE}|$)|{_EDGE}({_WORDS}){_EDGE}*$"
_STEMS = f"(?i){_WORDS}"


def labelled(cells: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """Which cells start or end with a word like `Total`. None if a search of all their bytes finds none."""
    # A short chunk may be a slice of a long one.
    texts = (each if len(each) < 100 else whole_text(each.buffers()[2]) for each in cells.chunks)
    if any(pc.match_substring_regex(each, _STEMS).true_count for each in texts):
        return pc.match_substring_regex(cells, _GROUP_LABEL).fill_null(FALSE)
    return None


def names_totals(condition: str | None) -> bool:
    return bool(re.search(f"'[^']*({_WORDS})[^']*'", condition or "", re.IGNORECASE))


class Sums:
    """A table's sums. Each costs a pass over its records, so they are taken only for a likely total."""

    def __init__(
        self,
        records: Callable[[], Iterable[pa.Table]],
        value_places: Callable[[], Collection[int]],
        where: str,
        *,
        trusts_labels: bool,
    ) -> None:
        self._trusts_labels = trusts_labels
        self._records, self._value_places, self._where = records, value_places, where

    def is_plain_total(self, row: Row) -> bool:
        """Whether it starts with a label like `Total`, and each of its numbers is its column's sum."""
        return bool(_LABEL.match(_label_of(row))) and (
            self._trusts_labels or all(self._adding_up(row) or [False])
        )

    def is_total(self, row: Row, line: int, fix: str, *, is_last: bool) -> bool:
        """Whether the first or last row holds totals. If that cannot be told, the error names `fix`."""
        label, words = _label_of(row), [place for place, cell in enumerate(row) if is_word(cell)]
        if not any(map(is_value, row)):
            return False
        is_labelled = bool(_LABEL.fullmatch(label)) and len(words) == 1
        if (is_labelled and words[0] in self._value_places()) or self.is_plain_total(row):
            return True
        if is_labelled or (_LABEL.match(label) and any(self._adding_up(row))):
            doubt = "is labelled as a total, but is not the sum of the other rows"
        elif (_LABEL.search(label) or (is_last and not (words or row[0].strip()))) and all(
            self._adding_up(row) or [False]
        ):
            doubt = "is the sum of the other rows, but is not labelled as their total"
        else:
            return False
        raise TerminalError(
            f"line {line} of {self._where} {doubt}; {fix}. With subtotals, set `read.subtotals` to `skip`"
        )

    def refuse_subtotals(self, labelled_rows: Mapping[int, Row], doubtful: Collection[int]) -> None:
        """Refuse one of the `doubtful` lines that adds up the rows between it and the next labelled one."""
        places = {key for line in doubtful for key in _amounts(labelled_rows[line])}
        edges = [0, *sorted(labelled_rows), 1 << 62]
        groups = [defaultdict[object, float](float) for _ in edges[1:]]
        for block in self._records() if places else ():
            for group, (start, end) in zip(groups, pairwise(edges), strict=True):
                rows = block.filter(pc.and_(pc.greater(block[LINE], start), pc.less(block[LINE], end)))
                group["rows"] += len(rows)
                for place, mark in places if len(rows) else ():
                    group[place, mark] += _sum(rows[str(place)], mark)
        for line, beside in zip(edges[1:], pairwise(groups), strict=False):
            row = labelled_rows[line]
            is_plain, own = any(map(_LABEL.fullmatch, row)), _amounts(row) if line in doubtful else {}
            for group in beside:
                equal = {key[0] for key in own if math.isclose(own[key], group[key], rel_tol=_ROUNDING)}
                is_whole = group["rows"] > 1 and equal == {place for place, _ in own}
                if equal and (is_plain or is_whole or not all(map(str.strip, row))):
                    raise TerminalError(
                        f"line {line} of {self._where} looks like a subtotal, which would be counted twice; "
                        "set `read.subtotals` to `skip`, or to `keep` if it is data"
                    )

    def _adding_up(self, row: Row) -> list[bool]:
        """For each number in the row but 0, whether it is the sum of the column's other values."""
        own = _amounts(row)
        sums, rows = dict.fromkeys(own, 0.0), 0
        for block in self._records() if own else ():
            rows += len(block)
            for place, mark in sums:
                sums[place, mark] += _sum(block[str(place)], mark)
        # One row equals another too easily, unless the label is beyond doubt.
        if rows < (2 if _LABEL.fullmatch(_label_of(row)) else 3):
            return []
        adding_up = {key[0] for key in own if math.isclose(2 * own[key], sums[key], rel_tol=_ROUNDING / 2)}
        return [place in adding_up for place in {place for place, _ in own}]


def _amounts(row: Row) -> dict[tuple[int, str], float]:
    """Its numbers but 0, by their place and the decimal mark that they are read with."""
    return {
        (place, mark): amount
        for place, cell in enumerate(row)
        for mark in ".,"
        if is_value(cell) and (amount := _sum(pa.array([cell]), mark))
    }


def _label_of(row: Row) -> str:
    return next((cell for cell in row if cell.strip()), "")


def _sum(cells: pa.Array, mark: str) -> float:
    signed = pc.replace_substring_regex(cells, r"^\s*[(\x{2212}](.*)|^(.*)-\s*$", r"-\1\2")
    plain = pc.replace_substring(pc.replace_substring_regex(signed, f"[^0-9{mark}-]", ""), ",", ".")
    numbers = plain.filter(pc.match_substring_regex(plain, r"^-?[0-9]*\.?[0-9]+$"))
    return float(pc.sum(numbers.cast(pa.float64())).as_py() or 0)
