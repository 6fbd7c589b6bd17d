"""Finds the row of column names among the first rows of a table, below any titles."""

import re
from collections.abc import Callable, Sequence
from statistics import median_high

from patternops_core.contracts.errors import TerminalError

MAX_COLUMNS = 2000
SAMPLE_ROWS = 100

Row = Sequence[str]
HeaderTest = Callable[[Row], bool]

_VALUE = re.compile(r"[-+(]?\W?[0-9][0-9\W]*")


def is_blank(row: Row) -> bool:
    return not "".join(row).strip(",;| \t\u00a0")


def find_header(rows: Sequence[Row], is_header: HeaderTest | None) -> int | None:
    """The header's index, or None if all rows are blank. The declared columns outweigh the table's shape."""
    filled = [index for index, row in enumerate(rows) if not is_blank(row)]
    if not filled:
        return None
    by_shape = _by_shape(rows, filled)
    if is_header is None:
        return by_shape
    return next((index for index in (by_shape, *filled) if is_header(rows[index])), by_shape)


def named_or_used(rows: Sequence[Row], header: int, where: str) -> list[int]:
    """The places of the table's columns. Those with neither name nor value are only its margins."""
    places = [
        place
        for place in range(len(rows[header]))
        if any(place < len(row) and row[place].strip() for row in rows[header:])
    ]
    if len(places) > MAX_COLUMNS:
        raise TerminalError(f"{where} is over the limit of {MAX_COLUMNS:,} columns; check `read.delimiter`")
    return places


def titles_warning(rows: Sequence[Row], header: int, where: str) -> str | None:
    if all(map(is_blank, rows[:header])):
        return None
    return f"the rows of {where} above its header were taken for titles; set `read.header_row` to be sure"


def no_header_at(number: int, where: str) -> TerminalError:
    return TerminalError(f"{where} has no column names in row {number}; mend `read.header_row`")


def _by_shape(rows: Sequence[Row], filled: Sequence[int]) -> int:
    """The first row, unless the first rows are much narrower than what is plainly a header below them."""
    width = median_high(_count(rows[index]) for index in filled[len(filled) // 2 :])
    found = next((index for index in filled if _count(rows[index]) > max(1, width // 2)), filled[0])
    # Details of an export, like `Author,Jo`, may be as wide as that, but end in a blank row.
    gap = next((index for index in filled if index > found and is_blank(rows[index - 1])), None)
    if gap and all(_count(row) <= 2 and _count(row) < width for row in rows[:gap]) and _names_only(rows[gap]):
        found = gap
    if found in (filled[0], filled[-1]) or width < 2:
        return filled[0]
    above = [rows[index] for index in filled if index < found]
    return found if _is_below_titles(rows, found, above) else filled[0]


def _is_below_titles(rows: Sequence[Row], found: int, above: Sequence[Row]) -> bool:
    names, set_apart = rows[found], is_blank(rows[found - 1])
    lone_cells = all(_count(row) == 1 and row[0].strip() for row in above)
    # One cell over two could also be a single column whose values hold commas.
    titled = lone_cells and (set_apart or len(names) > 2 or all(len(row) > 1 for row in above))
    if not _names_only(names):  # Names may be years.
        return titled and _names_only(names[:1])
    return titled or set_apart or not all(map(_names_only, rows[found + 1 :]))


def _count(row: Row) -> int:
    return len(row) - [*map(str.strip, row)].count("")


def _names_only(row: Row) -> bool:
    return not any(_VALUE.fullmatch(cell.strip()) for cell in row)
