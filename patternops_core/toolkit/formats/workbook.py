"""An xlsx workbook's sheets as rows of cells. A sheet is loaded whole, so its size has limits."""

import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce
from typing import Any
from xml.etree import ElementTree

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from patternops_core.contracts.errors import TerminalError, classify_os_error
from patternops_core.toolkit.formats.text import BLOCK_BYTES, Opener

MAX_UNPACKED_BYTES = 1 << 30
MAX_CELLS = 50_000_000
NO_RESULT = "#NO_RESULT!"
"""Stands for a formula that was saved without its result."""

_FILLED_COLUMN = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)[0-9]+"[^>/]*>')
_FILLED_ROW = re.compile(rb'(?s).*<(?:\w+:)?c [^>]*?\br="[A-Z]+([0-9]+)"[^>/]*>')
_CELL = rb'<(?:\w+:)?c %s[^>]*?\br="([A-Z]+)([0-9]+)"[^>/]*>\s*'
_FORMULA = rb"<(?:\w+:)?f\b(?:[^>]*/>|[^>]*>[^<]*<[^>]*>)\s*"
_ERROR_CELL = re.compile(_CELL % rb'(?=[^>]*\bt="e")' + b"(?:%s)?<[^>]*v>(#[^<]*)<" % _FORMULA)
_FORMULA_CELL = re.compile(_CELL % rb'(?![^>]*\bt="str")' + _FORMULA + rb"(?:<(?:\w+:)?v>([^<]*))?")
_HAS_FORMULA = re.compile(rb"f>|<f |:f ")
_DAMAGE = (
    CalamineError,
    zipfile.BadZipFile,
    zlib.error,
    ElementTree.ParseError,
    KeyError,
    EOFError,
    OverflowError,
)

_Texts = dict[int, dict[int, str]]
"""By row number and by place in the row."""


class MergedNumber(float):
    """A merged cell's number, below its first row. It may be a label, or an amount to count once."""


@dataclass
class Workbook:
    open: Opener
    name: str
    merged_numbers: str | None
    _inspected: dict[str, _Texts] = field(default_factory=dict)

    def sheets(self) -> dict[str, bool]:
        """Each worksheet's name, and whether it is visible."""
        with self._opened() as (_, book):
            return {
                each.name: each.visible == SheetVisibleEnum.Visible
                for each in book.sheets_metadata
                if each.typ == SheetTypeEnum.WorkSheet
            }

    def rows(self, sheet: str) -> Iterator[list[Any]]:
        """From row 1 on. An empty cell is an empty text, and a merged cell is in each of its rows."""
        with self._opened() as (archive, book):
            if sheet not in self._inspected:
                self._inspected[sheet] = self._inspect(archive, sheet)
            cells = book.get_sheet_by_name(sheet)
        if cells.start is None:
            return
        left, starts = cells.start[1], defaultdict(list)
        for (top, place), (bottom, _) in cells.merged_cell_ranges or ():
            starts[top + 1].append((place - left, bottom + 1))
        merged: dict[int, tuple[Any, int]] = {}
        for number, row in enumerate(cells.iter_rows(), start=1):
            for place, text in self._inspected[sheet].get(number, {}).items():
                row[max(0, place - left) : max(0, place - left + 1)] = [text] * (0 <= place - left < len(row))
            merged = {place: each for place, each in merged.items() if each[1] >= number}
            is_blank = merged and not any(cell != "" for cell in row)
            for place, (value, _) in () if is_blank else merged.items():
                row[place] = self._repeated(value)
            merged |= {
                place: (row[place], end) for place, end in starts.get(number, ()) if 0 <= place < len(row)
            }
            yield row

    def _repeated(self, value: Any) -> Any:
        if type(value) not in (int, float) or self.merged_numbers == "repeat":
            return value
        return "" if self.merged_numbers == "once" else MergedNumber(value)

    def _inspect(self, archive: zipfile.ZipFile, sheet: str) -> _Texts:
        """Refuse a sheet too large to load. Find errors and missing results, which the parser omits."""
        texts: _Texts = defaultdict(dict)
        zeros: _Texts | None = (
            defaultdict(dict) if b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml") else None
        )
        width = 0
        for xml in _whole_rows(archive, _member(archive, sheet)):
            width = max([width, *(_place(letters) + 1 for letters in set(_FILLED_COLUMN.findall(xml)))])
            if (last := _FILLED_ROW.match(xml)) and width * int(last[1]) > MAX_CELLS:
                raise TerminalError(
                    f"the sheet `{sheet}` of `{self.name}` spans more than {MAX_CELLS:,} cells; "
                    "clear stray cells far from the table, or save it as CSV"
                )
            for letters, number, result in _FORMULA_CELL.findall(xml) if _HAS_FORMULA.search(xml) else ():
                # XlsxWriter saves 0 as every result, and asks the spreadsheet to work them out.
                if result not in (b"", b"0"):
                    zeros = None
                elif (found := zeros if result else texts) is not None:
                    found[int(number)][_place(letters)] = NO_RESULT
            for letters, number, text in _ERROR_CELL.findall(xml) if b't="e"' in xml else ():
                texts[int(number)][_place(letters)] = text.decode()
        for number, row in (zeros or {}).items():
            texts[number] |= row
        return texts

    @contextmanager
    def _opened(self) -> Iterator[tuple[zipfile.ZipFile, CalamineWorkbook]]:
        try:
            with self.open() as file, zipfile.ZipFile(file) as archive:
                parsed = (each for each in archive.infolist() if each.filename.endswith((".xml", ".rels")))
                if sum(each.file_size for each in parsed) > MAX_UNPACKED_BYTES:
                    raise TerminalError(
                        f"`{self.name}` unpacks to over the limit of {MAX_UNPACKED_BYTES >> 20:,} MB; save "
                        "it as CSV"
                    )
                with self.open() as again:
                    yield archive, CalamineWorkbook.from_filelike(again)
        except _DAMAGE:
            raise TerminalError(
                f"`{self.name}` is damaged, has a password, or is not xlsx; save it again, or set "
                "`read.format`"
            ) from None
        except OSError as error:
            raise classify_os_error(error, f"read `{self.name}`") from None


def _whole_rows(archive: zipfile.ZipFile, member: str) -> Iterator[bytes]:
    """A sheet's XML in pieces that end between rows."""
    rest = b""
    with archive.open(member) as stream:
        while chunk := stream.read(BLOCK_BYTES):
            before, end, after = chunk.rpartition(b"row>")
            if end:
                yield rest + before + end
            rest = after if end else rest + chunk
    yield rest


def _member(archive: zipfile.ZipFile, sheet: str) -> str:
    book, links = (
        ElementTree.fromstring(archive.read(name))
        for name in ("xl/workbook.xml", "xl/_rels/workbook.xml.rels")
    )
    ids = {
        each.get("name"): value
        for each in book.iterfind(".//{*}sheet")
        for key, value in each.items()
        if key.endswith("}id")
    }
    target = {link.get("Id"): link.get("Target", "") for link in links}[ids[sheet]]
    return target[1:] if target.startswith("/") else f"xl/{target}"


def _place(letters: bytes) -> int:
    return reduce(lambda place, letter: place * 26 + letter - ord("A") + 1, letters, 0) - 1
