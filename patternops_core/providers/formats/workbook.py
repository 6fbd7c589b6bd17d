"""An xlsx workbook's sheets as rows of cells. A sheet is loaded whole, so its size has limits."""

import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any, BinaryIO
from xml.etree import ElementTree

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from patternops_core.contracts.errors import TerminalError, classify_os_error

MAX_UNPACKED_BYTES = 256 << 20
MAX_CELLS = 20_000_000

_FILLED_COLUMN = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)[0-9]+"[^>/]*>')
_FILLED_ROW = re.compile(rb'(?s).*<(?:\w+:)?c [^>]*?\br="[A-Z]+([0-9]+)"[^>/]*>')
_ERROR_CELL = re.compile(
    rb'<(?:\w+:)?c (?=[^>]*\bt="e")[^>]*?\br="([A-Z]+)([0-9]+)"[^>/]*>.*?v>(#[^<]*)<', re.S
)
_DAMAGE = (
    CalamineError,
    zipfile.BadZipFile,
    zlib.error,
    ElementTree.ParseError,
    KeyError,
    EOFError,
    OverflowError,
)


class Workbook:
    def __init__(self, archive: zipfile.ZipFile, book: CalamineWorkbook, name: str) -> None:
        self._archive = archive
        self._book = book
        self._name = name

    def sheets(self, *, hidden: bool) -> list[str]:
        return [
            each.name
            for each in self._book.sheets_metadata
            if each.typ == SheetTypeEnum.WorkSheet and (hidden or each.visible == SheetVisibleEnum.Visible)
        ]

    def rows(self, sheet: str) -> Iterator[list[Any]]:
        """From row 1 on. An empty cell is an empty text."""
        errors = self._inspect(sheet)
        cells = self._book.get_sheet_by_name(sheet)
        if cells.start is None:
            return
        for number, row in enumerate(cells.iter_rows(), start=1):
            for place, text in errors.get(number, ()):
                row[place - cells.start[1]] = text
            yield row

    def _inspect(self, sheet: str) -> dict[int, list[tuple[int, str]]]:
        """Refuse a sheet too large to load, and find error cells, which the parser gives as empty ones."""
        xml = self._archive.read(self._member(sheet))
        width = max(map(_place, {match[1] for match in _FILLED_COLUMN.finditer(xml)}), default=0) + 1
        if (last := _FILLED_ROW.match(xml)) and width * int(last[1]) > MAX_CELLS:
            raise TerminalError(
                f"the sheet `{sheet}` of `{self._name}` spans more than {MAX_CELLS:,} cells; "
                "clear stray cells far from the table, or save it as CSV"
            )
        errors = defaultdict(list)
        for letters, number, text in _ERROR_CELL.findall(xml) if b't="e"' in xml else ():
            errors[int(number)].append((_place(letters), text.decode()))
        return errors

    def _member(self, sheet: str) -> str:
        book, links = (
            ElementTree.fromstring(self._archive.read(name))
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


@contextmanager
def open_workbook(open_: Callable[[], BinaryIO], name: str) -> Iterator[Workbook]:
    try:
        with open_() as file, zipfile.ZipFile(file) as archive:
            parsed = (each for each in archive.infolist() if each.filename.endswith((".xml", ".rels")))
            if sum(each.file_size for each in parsed) > MAX_UNPACKED_BYTES:
                raise TerminalError(
                    f"`{name}` unpacks to over the limit of {MAX_UNPACKED_BYTES >> 20} MB; save it as CSV"
                )
            with open_() as again:
                yield Workbook(archive, CalamineWorkbook.from_filelike(again), name)
    except _DAMAGE:
        raise TerminalError(
            f"`{name}` is damaged, has a password, or is not xlsx; save it again, or set `read.format`"
        ) from None
    except OSError as error:
        raise classify_os_error(error, f"read `{name}`") from None


def _place(letters: bytes) -> int:
    return reduce(lambda place, letter: place * 26 + letter - ord("A") + 1, letters, 0) - 1
