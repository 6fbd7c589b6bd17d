"""A workbook's sheets as tables. Cells go on as text, since one column may hold several kinds."""

import re
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from datetime import date, time, timedelta
from fnmatch import fnmatchcase
from functools import cached_property, partial
from itertools import chain, islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from patternops_core.contracts.connection import Reading
from patternops_core.contracts.errors import TerminalError, UnclearFileError
from patternops_core.contracts.relation import MALFORMED, NOT_DATA, QUOTED, SOURCE, UNTYPED
from patternops_core.definition.problems import advice, listed
from patternops_core.sql.local_formats import is_number, unmistakable_text
from patternops_core.toolkit.formats import header
from patternops_core.toolkit.formats.constants import positions
from patternops_core.toolkit.formats.header import HeaderTest, Row
from patternops_core.toolkit.formats.table import Table
from patternops_core.toolkit.formats.totals import LINE
from patternops_core.toolkit.formats.workbook import NO_RESULT, MergedNumber, Workbook

SHEET_NAME = "sheet.name"
"""The `source` of a column that is to hold each row's sheet."""

_BATCH_CELLS = 400_000
_LOCAL_SIGN = re.compile("[,$€£¥]")


def chosen_sheets(book: Workbook, reading: Reading, is_header: HeaderTest | None) -> list["Sheet"]:
    """The sheets that `read.sheet` names or matches. Without it, the one visible sheet that fits."""
    wanted, known = reading.acquire.read.sheet, book.sheets()
    names = [name for name, visible in known.items() if visible]
    if wanted is not None:
        loose = wanted.strip().casefold()
        names = (
            [name for name in known if name == wanted]
            or [name for name in known if name.strip().casefold() == loose][:1]
            or [name for name in names if fnmatchcase(name.strip().casefold(), loose)]
        )
        if not names:
            raise TerminalError(
                f"`{book.name}` has no sheet `{wanted}`; in `read.sheet`, {advice(wanted, known)}"
            )
    sheets: list[Sheet] = []
    errors = []
    for name in names:
        try:
            sheets += filter(None, [Sheet.of(book, name, reading, is_header)])
        except header.NoHeaderError as error:
            errors.append(error)
    if errors and not sheets:
        raise errors[0]
    if wanted is not None:
        return sheets
    fitting = [each for each in sheets if each.table.fits]
    filled = [each for each in fitting if each.table.has_rows]
    if not is_header and filled and filled[0].width > 1:  # A later column of words holds notes.
        filled = [each for each in filled if each.width > 1 or header.value_places(each.table.sample)]
    if len(filled) > 1:
        raise UnclearFileError(
            f"`{book.name}` has several sheets that could be the table: "
            f"{listed(each.sheet for each in filled)}. "
            'Name one in `read.sheet`, or read them all with `read: {sheet: "*"}`',
            guesses=[{"sheet": "*"}, {"sheet": filled[0].sheet}],
        )
    return (filled or fitting or sheets)[:1]


class Sheet:
    def __init__(
        self, book: Workbook, sheet: str, reading: Reading, table: Table, rest: Iterable[list[Any]]
    ) -> None:
        self._book, self.sheet, self._read, self.table = book, sheet, reading.acquire.read, table
        self.name = f"{book.name}[{sheet}]"
        self._kinds = self._survey(rest) if table.fits else None
        self._adds_name = SHEET_NAME in reading.declared

    @classmethod
    def of(cls, book: Workbook, sheet: str, reading: Reading, is_header: HeaderTest | None) -> "Sheet | None":
        """None if it is blank."""
        rows, stated = book.rows(sheet), reading.acquire.read.header_row
        first: list[list[Any]] = []
        seen = 0
        for row in rows:
            first.append(row)
            seen += any(map(_is_filled, row))
            if seen >= header.SAMPLE_ROWS and len(first) >= (stated if isinstance(stated, int) else 0):
                break
        if not seen:
            return None
        texts: list[Row] = [[_text(cell) for cell in row] for row in first]
        test = is_header and (lambda names: is_header([*names, SHEET_NAME]))
        table = Table(f"the sheet `{sheet}` of `{book.name}`", texts, range(1, len(texts) + 1), reading, test)
        return cls(book, sheet, reading, table, chain(first[table.header + 1 :], rows))

    @property
    def width(self) -> int:
        return sum(bool(name.strip()) for name in self.table.names)

    @property
    def columns(self) -> Sequence[tuple[str, str]]:
        own = [(self.table.names[place], (self._kinds or {}).get(place, UNTYPED)) for place in self._places]
        return [*own, *[(SHEET_NAME, QUOTED)] * self._adds_name]

    def read(self, wanted: Mapping[int, str | None], warn: Callable[[str], None]) -> Iterator[pa.RecordBatch]:
        places = self._places
        types = {places[index]: type_ for index, type_ in wanted.items() if index < len(places)}
        typed = {place for place, type_ in types.items() if type_}
        for records in self.table.marked(partial(self._records, types), typed, warn):
            self._refuse_missing_results(records.filter(pc.invert(records[NOT_DATA])), types)
            columns = {
                str(index): records[str(places[index])]
                if index < len(places)
                else pa.repeat(self.sheet, len(records))
                for index in wanted
            }
            marks = {name: records[name] for name in (MALFORMED, NOT_DATA)}
            yield from pa.table(columns | {SOURCE: positions(self.name, records[LINE])} | marks).to_batches()

    @cached_property
    def _places(self) -> list[int]:
        return self.table.places(self._kinds)

    def _records(self, types: Mapping[int, str | None]) -> Iterator[pa.Table]:
        numbered = islice(enumerate(self._book.rows(self.sheet), start=1), self.table.header + 1, None)
        filled = ((number, row) for number, row in numbered if any(map(_is_filled, row)))
        while batch := list(islice(filled, 1 + _BATCH_CELLS // len(self.table.names))):
            lines, rows = zip(*batch, strict=True)
            self._refuse_merged_numbers(batch, types)
            columns = {
                str(place): self._texts(cells, place, types.get(place))
                for place, cells in enumerate(zip(*rows, strict=True))
            }
            yield pa.table(columns | {LINE: pa.array(lines), MALFORMED: pa.repeat(False, len(batch))})

    def _texts(self, cells: Sequence[Any], place: int, declared: str | None) -> pa.Array:
        texts = [repr(cell) if declared == "float" and type(cell) is float else _text(cell) for cell in cells]
        mark = self._read.decimal
        if is_number(declared) or (
            mark == "," and not declared and (self._kinds or {}).get(place) == UNTYPED
        ):
            texts = [
                unmistakable_text(text, mark) if type(cell) is float else text
                for cell, text in zip(cells, texts, strict=True)
            ]
        return pa.array([text or None for text in texts], pa.string())

    def _refuse_merged_numbers(self, rows: Iterable[tuple[int, list[Any]]], places: Container[int]) -> None:
        for line, row in (each for each in rows if MergedNumber in map(type, each[1])):
            if any(type(cell) is MergedNumber and place in places for place, cell in enumerate(row)):
                raise TerminalError(
                    f"row {line} of the sheet `{self.sheet}` of `{self._book.name}` shares a merged number "
                    "with the row above; set `read.merged_numbers` to `once` if it is an amount, or to "
                    "`repeat` if it holds for each row, as a year does"
                )

    def _refuse_missing_results(self, records: pa.Table, places: Iterable[int]) -> None:
        for place in places:
            if len(lines := records[LINE].filter(pc.equal(records[str(place)], NO_RESULT))):
                raise TerminalError(
                    f"row {lines[0]} of the sheet `{self.sheet}` of `{self._book.name}` has a formula with "
                    "no saved result; open and save the workbook in a spreadsheet program, or write values "
                    "into it"
                )

    def _survey(self, rows: Iterable[list[Any]]) -> dict[int, str]:
        """The kind of each column that has values.

        Text stays text, as in JSON, unless it spells numbers as the spreadsheet could not read them.
        """
        filled, numbers, local, doubtful = (set[int]() for _ in range(4))
        rows = iter(rows)
        while batch := list(islice(rows, 1 + _BATCH_CELLS // len(self.table.names))):
            for place, cells in enumerate(zip(*batch, strict=True)):
                for cell in set(cells) - {"", *self._read.nulls}:
                    filled.add(place)
                    if not isinstance(cell, str):
                        numbers.add(place)
                        if type(cell) is float and 1 < abs(cell) < 1000 and round(cell, 2) != cell:
                            doubtful.add(place)
                    elif _LOCAL_SIGN.search(cell) and header.is_value(cell):
                        local.add(place)
        # Beside the text 1,5 a number like 1.234 would be taken for thousands.
        untyped = (numbers | local) - (local & doubtful)
        return {place: UNTYPED if place in untyped else QUOTED for place in filled}


def _is_filled(cell: Any) -> bool:
    return not isinstance(cell, str) or bool(cell.strip())


def _text(cell: Any) -> str:
    match cell:
        case str():
            return cell
        case bool():
            return str(cell).lower()
        case float() if cell.is_integer() and abs(cell) <= 2**53:
            return str(int(cell))
        case float():  # A spreadsheet's numbers have 15 digits. Any more are left over from binary sums.
            return f"{cell:.15g}"
        case date() | time():
            return cell.isoformat()
        case timedelta():
            minutes, seconds = divmod(abs(cell), timedelta(minutes=1))
            sign = "-" if cell < timedelta() else ""
            return f"{sign}{minutes // 60:02}:{minutes % 60:02}:{str(seconds)[5:]}"
    return str(cell)
