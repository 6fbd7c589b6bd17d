"""How a delimited file is laid out, as its first lines show: its delimiter and its header."""

import csv
import re
from dataclasses import dataclass
from itertools import islice

from patternops_core.contracts.errors import TerminalError
from patternops_core.providers.formats import header
from patternops_core.providers.formats.header import HeaderTest, Row
from patternops_core.providers.formats.text import TextFile

_DELIMITERS = ",;\t|"
_SEP_LINE = re.compile(rb'"?sep=([ -~\t])"?[,;\t]*\s*', re.IGNORECASE)
_SAMPLE_BYTES = 256 << 10


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    spaced: bool = False
    """Whether a space follows every delimiter."""
    names: Row = ()
    places: tuple[int, ...] = ()
    """Which of the names are columns."""
    lines: int = 0
    """The lines before the first record."""
    size: int = 0
    """Their bytes."""
    warning: str | None = None


@dataclass(frozen=True)
class _Reading:
    delimiter: str
    rows: list[Row]
    ends: list[int]
    """The line on which each row ends."""
    header: int


def detect_dialect(
    file: TextFile, delimiter: str | None, header_row: int | None, is_header: HeaderTest | None
) -> Dialect:
    where = f"`{file.name}`"
    lines = _first_lines(file, (header_row or 0) + header.SAMPLE_ROWS)
    stated = _SEP_LINE.fullmatch(lines[0]) if lines else None
    skipped = header_row - 1 if header_row else int(bool(stated))
    delimiters = delimiter or (stated[1].decode() if stated else _DELIMITERS)
    texts = [line.decode() for line in lines[skipped:]]
    if header_row and lines and header.is_blank(texts[:1] and [texts[0].strip()]):
        raise header.no_header_at(header_row, where)
    try:
        readings = _readings(texts, delimiters, header_row, is_header)
    except csv.Error:
        raise TerminalError(f"the header of {where} cannot be read; look for an open quote") from None
    if not readings:
        if sum(map(len, lines)) >= _SAMPLE_BYTES:
            raise TerminalError(f"{where} starts with a long stretch of blank lines; remove them")
        return Dialect(delimiters[0])
    best = max(readings, key=lambda each: _merit(each, is_header))
    names, end = best.rows[best.header], skipped + best.ends[best.header]
    if any("\n" in name or "\r" in name for name in names) and end == len(lines) > 2:
        raise TerminalError(f"a quote in the header of {where} is never closed; mend the file")
    table = [row for row in best.rows[best.header :] if not header.is_blank(row)]
    if spaced := _is_spaced(table):
        start = best.ends[best.header - 1] if best.header else 0
        names = next(csv.reader(texts[start:], delimiter=best.delimiter, skipinitialspace=True))
    places = header.named_or_used([names, *table[1:]], 0, where)
    warning = header.titles_warning(best.rows, best.header, where)
    if len(names) == 1 and not all(map(_is_regular, readings)) and not (is_header and is_header(names)):
        warning = f"{where} was read as one column; if it has more, set `read.header_row` or `read.delimiter`"
    return Dialect(best.delimiter, spaced, names, tuple(places), end, sum(map(len, lines[:end])), warning)


def _is_spaced(table: list[Row]) -> bool:
    """Quotes after a space were not heeded, so later cells of a row may have been cut wrongly."""
    names = table[0] if table else ()
    in_header = len(names) > 1 and all(name.startswith(" ") for name in names[1:])
    return in_header and 2 * sum(row[1].startswith(" ") for row in table[1:] if row[1:]) >= len(table) - 1


def _first_lines(file: TextFile, count: int) -> list[bytes]:
    """At least `count` lines if there are that many, and at least the sample's size."""
    lines: list[bytes] = []
    size = 0
    for block in file.blocks():
        for line in block.splitlines(keepends=True):
            lines.append(line)
            size += len(line)
            if size >= _SAMPLE_BYTES and len(lines) >= count:
                return lines
    return lines


def _readings(
    texts: list[str], delimiters: str, header_row: int | None, is_header: HeaderTest | None
) -> list[_Reading]:
    """One for each delimiter. A first line that has the declared columns spares the others."""
    in_first_line = [each for each in delimiters if texts and each in texts[0]]
    if is_header and len(in_first_line) == 1:
        reading = _read(texts, in_first_line[0], header_row, is_header)
        if reading and reading.header == 0 and all(_merit(reading, is_header)):
            return [reading]
    return [found for each in delimiters if (found := _read(texts, each, header_row, is_header))]


def _read(
    texts: list[str], delimiter: str, header_row: int | None, is_header: HeaderTest | None
) -> _Reading | None:
    reader = csv.reader(texts, delimiter=delimiter)
    rows: list[Row] = []
    ends = []
    try:
        for row in islice((row for row in reader if row or not rows or rows[-1]), header.SAMPLE_ROWS):
            rows.append(row)
            ends.append(reader.line_num)
    except csv.Error:
        # A cell too long for this reader only ends the sample, since the records are parsed by another.
        if all(map(header.is_blank, rows)):
            raise
    found = (0 if rows else None) if header_row else header.find_header(rows, is_header)
    return None if found is None else _Reading(delimiter, rows, ends, found)


def _merit(reading: _Reading, is_header: HeaderTest | None) -> tuple[bool, bool, bool, int]:
    names = reading.rows[reading.header]
    return bool(is_header and is_header(names)), len(names) > 1, _is_regular(reading), len(names)


def _is_regular(reading: _Reading) -> bool:
    """Whether most rows are as wide as the header."""
    body = [row for row in reading.rows[reading.header + 1 :] if not header.is_blank(row)]
    return 2 * sum(len(row) == len(reading.rows[reading.header]) for row in body) >= len(body)
