"""A table of text cells, as in a CSV file or a sheet: its columns, and which of its rows are data."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property, reduce
from itertools import compress

import pyarrow as pa
import pyarrow.compute as pc

from patternops_core.contracts.connection import Reading
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.relation import MALFORMED, NOT_DATA
from patternops_core.definition.reading import NONE
from patternops_core.toolkit.formats import header, totals
from patternops_core.toolkit.formats.constants import FALSE, number, text
from patternops_core.toolkit.formats.header import HeaderTest, Row, is_value, is_word
from patternops_core.toolkit.formats.totals import LINE

_MAX_DROPPED_COLUMNS = 20_000
FOOTER_ROWS = 20
_MAX_DETAILS = 8
"""More rows of several cells above the header may be a table of their own."""
_ROWS_BELOW_TOTAL = 3
_TITLE_ROWS = 3
_LABEL_COLUMNS = 3
_MAX_LABELLED = 20
"""So many rows with a label like `Total` are added up, to see if the table has subtotals."""
_BASE_UNIT = (
    r"(?:[nuµμmcdhkMG]?(?:m|g|s|l|L|t|A|V|W|Wh|Ah|J|N|Pa|Hz|B|K|mol|bar|Ω)[23²³]?"
    r"|°[CF]?|deg\w*|h|hr|min|sec|days?|years?|ha|lbs?|oz|ft|in|mi|mph|rpm|pp[mb]|psi|dB|pcs|[%‰$€£¥]"
    r"|USD|EUR|GBP|CHF|JPY|[Uu]nits?)"
)
_UNIT = re.compile(rf"[(\[]?(?:in )?{_BASE_UNIT}(?:[/·* ]{_BASE_UNIT})*[)\]]?")
_REMARK = re.compile(r"(?i)[#*(`]|(source|notes?|generated|exported|end of)\b|\d+ (rows?|records?)\b")


class Table:
    """The header and columns that a table's first rows show. `lines` has each row's first line.

    Records are Arrow tables with a text column for each place in the row, from "0" on, and with the columns
    `line` and `_malformed`.
    """

    def __init__(
        self, where: str, rows: Sequence[Row], lines: Sequence[int], reading: Reading, test: HeaderTest | None
    ) -> None:
        self._where, self._reading, self._read = where, reading, reading.acquire.read
        stated = self._read.header_row
        if test and test([]):  # All of the declared columns come from elsewhere, such as the file's path.
            test = None
        if stated == NONE:
            self.header = -1
            width = max(map(len, rows))
            self.names: Row = [*reading.declared[:width], *[""] * (width - len(reading.declared))]
        else:
            self.header = header.find_header(rows, test) or 0
            if isinstance(stated, int):
                if stated not in lines or header.is_blank(rows[lines.index(stated)]):
                    raise header.NoHeaderError(
                        f"{where} has no column names in row {stated}; fix `read.header_row`"
                    )
                self.header = lines.index(stated)
            self.names = rows[self.header]
        self.fits = test is None or test(self.names)
        """Whether it has the declared columns."""
        self._is_certain = stated is not None or test is not None
        self._is_known = all(name in reading.known_names for name in self.names if name.strip())
        self._titles = [row for row in rows[: max(0, self.header)] if not header.is_blank(row)]
        body = list(zip(lines, rows, strict=True))[self.header + 1 :]
        self._body = {line: row for line, row in body if not header.is_blank(row)}

    @property
    def has_rows(self) -> bool:
        return bool(self._body)

    @property
    def sample(self) -> list[Row]:
        return list(self._body.values())

    def places(self, used: Collection[int] | None = None) -> list[int]:
        """The places of the columns. Those with neither name nor value are only margins."""
        is_new = not (self._is_certain or self._is_known)
        if is_new and sum(len(_stripped(row)) > 1 for row in self._titles) > _MAX_DETAILS:
            raise TerminalError(
                f"{self._where} has many rows above what looks like its header; give the row of the names in "
                "`read.header_row`"
            )
        if is_new and header.looks_like_data(self.names, self.sample):
            raise TerminalError(
                f"the first row of {self._where} looks like data, not like column names; declare the columns "
                "and set `read: {header_row: none}`, or give the row of the names in `read.header_row`"
            )
        places = [
            place
            for place, name in enumerate(self.names)
            if name.strip()
            or (
                any("".join(row[place : place + 1]).strip() for row in self.sample)
                if used is None
                else place in used
            )
        ]
        limit = _MAX_DROPPED_COLUMNS if self._reading.drops_others else header.MAX_COLUMNS
        if len(places) > limit:
            raise TerminalError(
                f"{self._where} is over the limit of {limit:,} columns; check `read.delimiter`, or declare "
                "the columns that you need and set `other_columns: drop`"
            )
        return places

    def marked(
        self, records: Callable[[], Iterable[pa.Table]], typed: Collection[int], warn: Callable[[str], None]
    ) -> Iterator[pa.Table]:
        """Yield the records with the column `_not_data`. `typed` has the places whose types are known."""
        if self._titles and self._read.header_row is None:
            warn(
                f"the rows of {self._where} above its header were taken for titles; `read.header_row` says so"
            )
        subtotals = self._read.subtotals or (
            "keep" if totals.names_totals(self._reading.acquire.where) else None
        )
        sums = totals.Sums(
            lambda: map(self._without_repeats, records()),
            lambda: self._value_places,
            self._where,
            trusts_labels=subtotals == "skip",
        )
        start, held, first = self._first_data_line(typed, sums), None, None
        keep, count = max(self._read.footer_rows or 0, FOOTER_ROWS), 0
        labelled: dict[int, Row] = {}
        doubtful: set[int] = set()

        def with_marks(block: pa.Table, footer: Sequence[int] = ()) -> pa.Table:
            nonlocal count, first
            marks = pc.or_(
                pc.less(block[LINE], number(start)), _is_among(block, [*self._repeats(block), *footer])
            )
            if subtotals == "skip":
                marks = pc.or_(marks, self._labelled(block))
            elif not subtotals and (room := _MAX_LABELLED - len(labelled)):
                is_labelled = self._labelled(block)
                if pc.any(is_labelled).as_py():
                    labelled.update(_rows(block.filter(is_labelled).slice(0, room)))
                    doubtful.update(block[LINE].filter(pc.and_not(is_labelled, marks))[:room].to_pylist())
            if found := pc.sum(marks).as_py():
                count, first = count + found, first or block[LINE].filter(marks)[0].as_py()
            return block.append_column(NOT_DATA, marks)

        for block in records():
            held = block if held is None else pa.concat_tables([held, block])
            self._refuse_second_table(held)
            if len(held) > keep:
                yield with_marks(held.slice(0, len(held) - keep))
                held = held.slice(len(held) - keep)
        if held is not None:
            footer, remarks = self._footer(held, start, sums)
            malformed = pc.or_(held[MALFORMED], _is_among(held, remarks))
            yield with_marks(held.drop_columns(MALFORMED).append_column(MALFORMED, malformed), footer)
            # The first row and the last have options of their own.
            ends = {max(start, min(self._body, default=0)), *held[LINE][-1:].to_pylist()}
            sums.refuse_subtotals(labelled, doubtful.intersection(labelled) - ends)
        if count:
            warn(
                f"{self._where} has {count:,} rows of totals, units or column names, the first at line "
                f"{first}, which are skipped"
            )

    @cached_property
    def _value_places(self) -> set[int]:
        rows = [row for row in self.sample if _stripped(row) != _stripped(self.names)]
        rows = rows[1:] if len(rows) > 1 and not any(map(is_value, rows[0])) else rows
        return header.value_places(rows[:-1] if len(rows) > 1 and is_word(rows[-1][0]) else rows)

    def _first_data_line(self, typed: Collection[int], sums: totals.Sums) -> int:
        """Pass over a row of units or totals below the header, and refuse one that may be a second header."""
        if self._read.first_data_row or len(self._body) < 2:
            return self._read.first_data_row or 0
        line, row = next(iter(self._body.items()))
        fix = f"set `read.first_data_row` to {line} if it is data, or to {line + 1} if it is not"
        if sums.is_total(row, line, fix, is_last=False):
            return line + 1
        if any(map(is_value, row)) or _stripped(row) == _stripped(self.names):
            return 0
        words = {place: cell.strip() for place, cell in enumerate(row) if is_word(cell)}
        odd = self._value_places & words.keys()
        if odd and all(map(_UNIT.fullmatch, words.values())):
            return line + 1
        # Where a type is known, such a row fails its cast, or is text by declaration.
        names = dict(enumerate(self.names))
        is_merged = any(not names.get(at) for at in words) and any(names.get(at) == words[at] for at in words)
        if ((odd and odd.isdisjoint(typed)) or is_merged) and not self._is_known:
            raise TerminalError(
                f"line {line} of {self._where} looks like a second row of column names; set "
                f"`read: {{header_row: {line}}}` if those are the names, or else {fix}"
            )
        return 0

    def _repeats(self, block: pa.Table) -> list[int]:
        """The lines that repeat the header or a title, as where files or pages have been joined."""
        names = _stripped(self.names)
        named = [place for place, name in enumerate(names) if name]
        if not named or (len(named) == 1 and named[0] not in self._value_places):
            return []
        titles = {_stripped(row) for row in self._titles if row[0].strip()}
        starts = {cell for row in (self.names, *self._titles) for cell in row if cell.strip()}
        known = pa.concat_arrays(
            [pa.repeat(text(mark + cell), 1) for cell in starts for mark in ("", "\ufeff")]
        )
        found = []
        for line, row in _rows(block.filter(pc.is_in(block[str(named[0])], known))):
            cells = _stripped(row)
            if cells == names or cells in titles:
                found.append(line)
            elif len(named) > 1 and set(cells) - {""} == set(names) - {""}:
                raise TerminalError(
                    f"line {line} of {self._where} starts a table with the columns in another order; save "
                    "each table in a file of its own"
                )
        return found

    def _labelled(self, block: pa.Table) -> pa.ChunkedArray:
        """Which rows have a label like `Total` in their first filled cell, or in one of their first words."""
        columns = [block[name] for name in block.column_names if name.isdigit()]
        words = [
            each for at, each in enumerate(columns[:_LABEL_COLUMNS]) if at and at not in self._value_places
        ]
        unnamed = block.filter(pc.is_null(columns[0])) if columns[0].null_count else None
        found = [each for each in map(totals.labelled, [columns[0], *words]) if each is not None]
        if unnamed and totals.labelled(pc.coalesce(*unnamed.columns[: len(columns)])) is not None:
            found.append(totals.labelled(pc.coalesce(*columns)))
        return reduce(pc.or_, found, pa.repeat(FALSE, len(block)))

    def _refuse_second_table(self, block: pa.Table) -> None:
        """Refuse a row of names, below a blank row and any titles, that has values below it."""
        if self._read.footer_rows is not None or len(block) < 3:
            return
        lines = block[LINE].combine_chunks()
        ends = pc.add(lines, block["lines"].combine_chunks() if "lines" in block.column_names else number(1))
        gaps = pc.indices_nonzero(pc.greater(lines[1:], ends[:-1])).to_pylist()
        if not gaps or len(gaps) == len(block) - 1 or not self._value_places:
            return
        near = sorted(
            {at for gap in gaps for at in range(gap + 1, min(gap + 2 + _TITLE_ROWS, len(block) - 1))}
        )
        numbers = block.select(list(map(str, self._value_places))).take(pa.array(near, pa.int64()))
        digits = (pc.match_substring_regex(each, r"^\PL*[0-9]").fill_null(FALSE) for each in numbers.columns)
        for at in compress(near, pc.invert(reduce(pc.or_, digits)).to_pylist()):
            (line, row), (_, below) = _rows(block.slice(at, 2))
            cells = [cell for cell in row if cell.strip()]
            is_names = len(cells) > 1 and all(map(is_word, cells))
            heads_values = any(
                is_word(name) and is_value(cell) for name, cell in zip(row, below, strict=True)
            )
            if is_names and heads_values and not self._repeats(block.slice(at, 1)):
                raise TerminalError(
                    f"line {line} of {self._where} looks like the header of a second table; save each "
                    "table on its own, or set `read.footer_rows` to the number of last rows that are no "
                    "data, which may be 0"
                )

    def _without_repeats(self, block: pa.Table) -> pa.Table:
        return block.filter(pc.invert(_is_among(block, self._repeats(block))))

    def _footer(self, last: pa.Table, start: int, sums: totals.Sums) -> tuple[list[int], list[int]]:
        """The lines at the end that are no data, and those that look like remarks, which are quarantined."""
        lines = last[LINE].to_pylist()
        if (stated := self._read.footer_rows) is not None:
            return lines[max(0, len(lines) - stated) :], []
        fix = "set `read.footer_rows` to 0 if it is data, or to the number of last rows that are not"
        first = max(start - 1, min(self._body, default=0))
        remarks: list[int] = []
        others: list[int] = []
        for back in range(len(lines) - 1, -1, -1):
            ((line, row),) = _rows(last.slice(back, 1))
            if line <= first or len(others) > _ROWS_BELOW_TOTAL:
                break
            if not others and self._is_remark(row):
                remarks.append(line)
            elif sums.is_plain_total(row) if others else sums.is_total(row, line, fix, is_last=True):
                return [line], remarks + others
            else:
                others.append(line)
        return [], remarks

    def _is_remark(self, row: Row) -> bool:
        filled = [place for place, cell in enumerate(row) if cell.strip()]
        if len(self.names) < 2 or len(filled) != 1 or not is_word(row[filled[0]]):
            return False
        first = next((place for place, name in enumerate(self.names) if name.strip()), 0)
        return filled[0] <= first and (
            bool(_REMARK.match(row[filled[0]].strip())) or first in self._value_places
        )


def is_filled(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.invert(pc.utf8_is_space(column)).fill_null(FALSE)


def any_filled(columns: Iterable[pa.ChunkedArray], rows: int) -> pa.ChunkedArray:
    return reduce(pc.or_, map(is_filled, columns), pa.repeat(FALSE, rows))


def _is_among(block: pa.Table, lines: Sequence[int]) -> pa.Array:
    return pc.is_in(block[LINE], pa.array(lines, pa.int64())) if lines else pa.repeat(FALSE, len(block))


def _rows(block: pa.Table) -> list[tuple[int, Row]]:
    cells = [block[name].to_pylist() for name in block.column_names if name.isdigit()] if len(block) else []
    return [
        (line, [cell or "" for cell in row])
        for line, *row in zip(block[LINE].to_pylist(), *cells, strict=True)
    ]


def _stripped(row: Row) -> tuple[str, ...]:
    cells = [cell.strip("\ufeff \t") for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return tuple(cells)
