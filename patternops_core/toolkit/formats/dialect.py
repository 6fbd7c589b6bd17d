"""A delimited file's delimiter, quote and escape: as stated, or as DuckDB's sniffer finds them."""

import csv
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice

import duckdb
import pyarrow.compute as pc

from patternops_core.contracts.connection import Reading
from patternops_core.contracts.errors import TerminalError
from patternops_core.definition.reading import NONE, Read
from patternops_core.toolkit.formats import header
from patternops_core.toolkit.formats.constants import binary
from patternops_core.toolkit.formats.header import HeaderTest, Row
from patternops_core.toolkit.formats.table import Table
from patternops_core.toolkit.formats.text import TextFile

_DELIMITERS = ",;\t|"
_SEP_LINE = re.compile(rb'"?sep=([ -~\t])"?[,;\t]*\s*', re.IGNORECASE)
_SAMPLE_BYTES = 64 << 10
_MAX_SAMPLE_BYTES = 32 << 20
# The sniffer is asked for a table that starts on the first line, and then for one below titles.
_SNIFFS = (", skip = 0", "")


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quote: str = '"'
    """Empty if quotes are text."""
    escape: str = ""
    """Empty if a quote within a value is doubled."""
    spaced: bool = False
    """Whether a space follows every delimiter."""

    def plain(self, block: bytes) -> bytes:
        """Remove the spaces after delimiters, and double each escape that escapes nothing, as in a path."""
        if self.spaced:
            cell = f"((?:{self.quoted_cell})?)" if self.quote else "()"
            pattern = rf"(?:(^|[\r\n])|({re.escape(self.delimiter)}) ?){cell}"
            block = re.sub(pattern.encode(), rb"\1\2\3", block)
        if self.escape:
            escape, escaped = re.escape(self.escape), re.escape(self.quote or f"{self.delimiter}\n")
            pattern = f"({escape}[{escape}{escaped}])|({escape})"
            block = re.sub(pattern.encode(), rb"\1\2\2", block)
        return block

    @property
    def quoted_cell(self) -> str:
        """A pattern that both Python and RE2 take."""
        return self._opened + _code(self.quote)

    def records_pattern(self, *, open_end: bool) -> str:
        """Matches cells in which each quote that opens is closed at the cell's end."""
        ends, escaped = rf"{_code(self.delimiter)}\r\n", f"{_code(self.escape)}.|" if self.escape else ""
        cell = f"{self.quoted_cell} *|(?:{escaped}[^{_code(self.quote)}{ends}])(?:{escaped}[^{ends}])*|"
        return f"(?s)(?:(?:{cell})[{ends}])*" + (f"(?:{self._opened})?" if open_end else "")

    def is_well_quoted(self, block: bytes) -> bool:
        """Whether no cell goes on after its closing quote. The last cell may be left open."""
        if not self.quote or self.quote.encode() not in block:
            return True
        pattern = f"^(?:{self.records_pattern(open_end=True)})$"
        return bool(pc.match_substring_regex(binary(block), pattern).as_py())

    def has_quoted_cell(self, block: bytes) -> bool:
        ends = rf"{_code(self.delimiter)}\r\n"
        pattern = rf'(?:^|[{ends}])"(?:[^"\r\n]|"")*"[{ends}]'
        return b'"' in block and pc.match_substring_regex(binary(block), pattern).as_py()

    @property
    def _opened(self) -> str:
        quote, escape = _code(self.quote), _code(self.escape)
        return f"{quote}(?:[^{quote}{escape}]|{quote}{quote}{f'|{escape}.' * bool(escape)})*"


@dataclass(frozen=True)
class Head:
    """What the first lines of a file show."""

    dialect: Dialect
    table: Table
    lines: int
    """The lines before the first record."""
    size: int
    """Their bytes."""


def read_head(
    file: TextFile, reading: Reading, delimiter: str | None, test: HeaderTest | None, known: Dialect | None
) -> Head | None:
    """None if the file is blank."""
    read = reading.acquire.read
    skipped = read.header_row - 1 if isinstance(read.header_row, int) else 0
    lines = _first_lines(file, skipped + header.SAMPLE_ROWS)
    if stated := _SEP_LINE.fullmatch(lines[0] if lines else b""):
        delimiter, skipped = delimiter or stated[1].decode(), max(skipped, 1)
    if all(header.is_blank([line.decode().strip()]) for line in lines[bool(stated) :]):
        return None
    heads: dict[str, Head] = {}
    sample = b"".join(lines[skipped:]).rstrip(b"\r\n") + b"\n"
    for dialect in [known] if known else _dialects(sample, read, delimiter):
        if dialect.delimiter not in heads or not all(_merits(heads[dialect.delimiter].table)):
            heads[dialect.delimiter] = _head(file.name, lines, skipped, dialect, reading, test)
            table = heads[dialect.delimiter].table
            if all(_merits(table)) and not set("".join(table.names)) & set(_DELIMITERS):
                break
    best, *rivals = sorted(heads.values(), key=lambda each: _merits(each.table), reverse=True)
    if rivals and all(_merits(rivals[0].table)) and rivals[0].lines == best.lines:
        raise TerminalError(
            f"`{file.name}` is a table by either {best.dialect.delimiter!r} or "
            f"{rivals[0].dialect.delimiter!r}; say which in `read.delimiter`"
        )
    rows = best.table.sample
    split = len(best.table.names) == 1 and 2 * sum(len(row) > 1 for row in rows) > len(rows)
    if split and test is None and not (read.header_row or read.delimiter):
        raise TerminalError(
            f"`{file.name}` has one name above rows of several cells; set `read.header_row` if its first "
            "line "
            "is a title, or `read: {delimiter: tab}` if it has one column"
        )
    return best


def _merits(table: Table) -> tuple[bool, ...]:
    """Whether its header has the declared columns, several names, no loose quote, and its rows' width."""
    width, rows = len(table.names), table.sample
    unquoted = not any('"' in name[:1] + name[-1:] for name in table.names)
    return table.fits, width > 1, unquoted, 2 * sum(len(row) == width for row in rows) >= len(rows)


def _dialects(sample: bytes, read: Read, delimiter: str | None) -> Iterator[Dialect]:
    """The likeliest first. Standard quoting is kept unless the sample breaks it."""
    quote, escape = ("" if each == NONE else each for each in (read.quote, read.escape))
    present = delimiter or [each for each in _DELIMITERS if each.encode() in sample] or ","
    stated = Dialect(present[0], '"' if quote is None else quote, escape or "")
    if stated.escape == stated.quote:
        stated = replace(stated, escape="")
    if len(present) == 1 and stated.is_well_quoted(sample) and not sample.startswith(b"'"):
        yield stated
        return
    tried = set()
    for found in _sniffed(sample, delimiter):
        own = replace(stated, delimiter=found.delimiter if found.delimiter in present else present[0])
        tried.add(own.delimiter)
        other = replace(
            own,
            quote=found.quote if quote is None else quote,
            escape=found.escape if escape is None else own.escape,
        )
        if other.quote == "'" and quote is None:
            yield other if sample.startswith(b"'") else own
        elif own.is_well_quoted(sample) or (not other.quote and own.has_quoted_cell(sample)):
            yield own
        else:
            yield other
    # It takes short rows, and a title with delimiters in it, for signs of another delimiter.
    yield from (replace(stated, delimiter=each) for each in present if each not in tried)


@cache
def _sniffer() -> duckdb.DuckDBPyConnection:
    """Opening it takes ten times as long as a sniff. It starts no thread, so it survives a fork."""
    return duckdb.connect(config={"threads": 1, "temp_directory": "", "autoinstall_known_extensions": False})


def _sniffed(sample: bytes, delimiter: str | None) -> Iterator[Dialect]:
    # The sample is not masked yet, so it goes into a file with no name.
    with tempfile.TemporaryFile() as file, _sniffer().cursor() as codec:
        file.write(sample.replace(b"\r\n", b"\n").replace(b"\r", b"\n"))
        for options in _SNIFFS:
            file.seek(0)
            query = f"""select Delimiter, Quote, Escape, len(Columns) from sniff_csv(?, all_varchar = true,
                comment = '', header = true{options}{", delim = ?" * bool(delimiter)})"""
            try:
                ((*signs, width),) = codec.execute(
                    query, [f"/dev/fd/{file.fileno()}", *(delimiter or "")]
                ).fetchall()
            except duckdb.InvalidInputException:
                continue
            found, quote, escape = (sign if len(sign) == 1 else "" for sign in signs)
            if width > 1:
                yield Dialect(found, quote, "" if escape in "\"'" else escape)


def _first_lines(file: TextFile, count: int) -> list[bytes]:
    """At least `count` lines that are not blank, if there are that many, and at least the sample's size."""
    lines: list[bytes] = []
    size = filled = 0
    for block in file.blocks():
        for line in block.splitlines(keepends=True):
            lines.append(line)
            size, filled = size + len(line), filled + bool(line.strip(b",; \t\r\n"))
            if filled > 1 and size >= (_SAMPLE_BYTES if filled >= count else _MAX_SAMPLE_BYTES):
                return lines
            if not filled and size >= _SAMPLE_BYTES * 4:
                raise TerminalError(f"`{file.name}` starts with a long stretch of blank lines; remove them")
    return lines


def _head(
    name: str, lines: list[bytes], skipped: int, dialect: Dialect, reading: Reading, test: HeaderTest | None
) -> Head:
    reader = csv.reader(
        (replace(dialect, spaced=False).plain(line).decode() for line in lines[skipped:]),
        delimiter=dialect.delimiter,
        quotechar=dialect.quote or None,
        quoting=csv.QUOTE_MINIMAL if dialect.quote else csv.QUOTE_NONE,
        escapechar=dialect.escape or None,
        skipinitialspace=dialect.spaced,
    )
    rows: list[Row] = []
    starts = [skipped + 1]
    try:
        for row in islice((row for row in reader if row or not rows or rows[-1]), header.SAMPLE_ROWS):
            rows.append(row)
            starts[-1:] = [skipped + reader.line_num - _line_ends(row), skipped + reader.line_num + 1]
    except csv.Error:
        # A cell too long for this reader only ends the sample, since the records are parsed by another.
        if all(map(header.is_blank, rows)):
            raise TerminalError(f"the header of `{name}` cannot be read; look for an open quote") from None
    table = Table(f"`{name}`", rows, starts[:-1], reading, test)
    if not dialect.spaced and _is_spaced([table.names, *table.sample][table.header < 0 :]):
        return _head(name, lines, skipped, replace(dialect, spaced=True), reading, test)
    end = starts[table.header] + _line_ends(table.names) if table.header >= 0 else skipped
    if _line_ends(table.names) and end >= len(lines) > 2:
        raise TerminalError(f"a quote in the header of `{name}` is never closed; fix the file")
    return Head(dialect, table, end, sum(map(len, lines[:end])))


def _line_ends(row: Row) -> int:
    return len(re.findall(r"\r\n?|\n", ",".join(row)))


def _is_spaced(table: list[Row]) -> bool:
    """Quotes after a space were not heeded, so later cells of a row may have been cut wrongly."""
    names = table[0] if table else ()
    in_header = len(names) > 1 and all(name.startswith(" ") for name in names[1:])
    return in_header and 2 * sum(row[1].startswith(" ") for row in table[1:] if row[1:]) >= len(table) - 1


def _code(character: str) -> str:
    return f"\\x{ord(character):02x}" if character else ""
