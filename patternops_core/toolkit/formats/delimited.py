"""CSV and its kin. Every record is yielded with its line, whatever its width: none is dropped unseen."""

import re
import secrets
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from patternops_core.contracts.connection import Reading
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.relation import MALFORMED, NOT_DATA, SOURCE, UNTYPED
from patternops_core.toolkit.formats.constants import number, positions
from patternops_core.toolkit.formats.dialect import Dialect, Head, read_head
from patternops_core.toolkit.formats.header import HeaderTest
from patternops_core.toolkit.formats.table import any_filled, is_filled
from patternops_core.toolkit.formats.text import MAX_RECORD_BYTES, TextFile, worked_ahead
from patternops_core.toolkit.formats.totals import LINE

_END_MARK = secrets.token_hex(16)
_QUOTES_AS_TEXT = "set `read: {quote: none}` if quotes are part of the values"


class DelimitedFile:
    def __init__(self, file: TextFile, reading: Reading, delimiter: str | None) -> None:
        self._file, self._reading, self._delimiter = file, reading, delimiter
        self._is_header: HeaderTest | None = None
        self.known_dialect: Dialect | None = None
        """If another reader has found it, no sample is written to this machine's disk for the sniffer."""

    def expect(self, is_header: HeaderTest) -> None:
        self._is_header = is_header

    @property
    def name(self) -> str:
        return self._file.name

    @property
    def columns(self) -> Sequence[tuple[str, str]]:
        return [(self._head.table.names[place], UNTYPED) for place in self._places] if self._head else []

    @property
    def dialect(self) -> Dialect | None:
        return self._head.dialect if self._head else None

    def read(self, wanted: Mapping[int, str | None], warn: Callable[[str], None]) -> Iterator[pa.RecordBatch]:
        assert self._head
        table, places = self._head.table, self._places
        short_rows, first_short = 0, None
        typed = {places[index] for index, type_ in wanted.items() if type_}
        for records in self._marked(self._head, typed, warn):
            is_short = pc.less(records["cells"], number(len(table.names)))
            short = records[LINE].filter(pc.and_not(is_short, pc.or_(records[MALFORMED], records[NOT_DATA])))
            if len(short):
                short_rows, first_short = short_rows + len(short), first_short or short[0].as_py()
            columns = {str(index): records[str(places[index])] for index in wanted}
            marks = {name: records[name] for name in (MALFORMED, NOT_DATA)}
            yield from pa.table(columns | {SOURCE: positions(self.name, records[LINE])} | marks).to_batches()
        if short_rows:
            warn(f"`{self.name}` has {short_rows:,} short rows from line {first_short} on, padded with NULL")

    @cached_property
    def _head(self) -> Head | None:
        return read_head(self._file, self._reading, self._delimiter, self._is_header, self.known_dialect)

    @cached_property
    def _places(self) -> list[int]:
        return self._head.table.places() if self._head else []

    def _marked(self, head: Head, typed: set[int], warn: Callable[[str], None]) -> Iterator[pa.Table]:
        return head.table.marked(partial(self._records, head), typed, warn)

    def _records(self, head: Head) -> Iterator[pa.Table]:
        line, unfinished, width = head.lines + 1, b"", len(head.table.names)
        margins = [str(place) for place in sorted(set(range(width)) - set(self._places))]
        parse, narrowest = partial(self._parsed, head), None
        for block, parsed in worked_ahead(parse, self._body(head)):
            # Each block was parsed as if a record began there, which is nearly always so.
            block = unfinished + block
            records, finished, fault = parse(block) if unfinished else parsed.result()
            if fault is not None:
                raise self._stray_quote(head.dialect, line + fault)
            ends = pc.cumulative_sum(records["lines"])
            lines = pc.add(pc.subtract(ends, records["lines"]), number(line))
            records = _without_blanks(records.append_column(LINE, lines))
            self._refuse_swallowed_rows(head, records)
            malformed = pc.or_(records["long"], any_filled((records[name] for name in margins), len(records)))
            if self._reading.exact:
                malformed = pc.or_(malformed, _may_have_shifted(records["cells"], width))
            if not block.endswith((b"\n", b"\r")):
                # A last line with no line end and fewer cells than any before it has been cut short.
                malformed = pc.or_(malformed, pc.less(records["cells"], number(narrowest or width)))
            elif len(records):
                narrowest = min(narrowest or width, pc.min(records["cells"]).as_py())
            yield records.append_column(MALFORMED, malformed)
            lines_read = ends[-1].as_py() if len(ends) else 0
            line += lines_read
            unfinished = b"" if finished else b"".join(block.splitlines(keepends=True)[lines_read:])
            if len(unfinished) > MAX_RECORD_BYTES:
                break
        if unfinished:
            raise TerminalError(
                f"a quote that opens at `{self.name}:{line}` is never closed, which hides the rows after it; "
                f"fix the file, or {_QUOTES_AS_TEXT}"
            )

    def _body(self, head: Head) -> Iterator[bytes]:
        skip = head.size
        for block in self._file.blocks():
            if len(block) > skip:
                yield block[skip:]
            skip = max(0, skip - len(block))

    def _parsed(self, head: Head, block: bytes) -> tuple[pa.Table, bool, int | None]:
        """As `_parse_block`, with the number of lines before a quote that the parser would misread."""
        dialect, fault = head.dialect, None
        text = dialect.plain(block if block.endswith((b"\n", b"\r")) else block + b"\n")
        if not dialect.is_well_quoted(text):
            valid = re.match(dialect.records_pattern(open_end=False).encode(), text)
            fault = len((text[: valid.end() if valid else 0] + b"-").splitlines()) - 1
        elif not (dialect.quote or self._reading.acquire.read.quote) and dialect.has_quoted_cell(text):
            fault = next(at for at, line in enumerate(text.splitlines(True)) if dialect.has_quoted_cell(line))
        return *_parse_block(text, len(head.table.names), dialect), fault

    def _stray_quote(self, dialect: Dialect, line: int) -> TerminalError:
        if not dialect.quote:
            return TerminalError(
                f"`{self.name}:{line}` has a quoted cell, though earlier quotes were text; fix the file, "
                f"or {_QUOTES_AS_TEXT}"
            )
        return TerminalError(
            f"a quote that opens at `{self.name}:{line}` is closed in the middle of a cell; fix the file, "
            "or set `read.quote` to `none` if quotes are part of the values, or `read.escape` to what "
            "stands before them"
        )

    def _refuse_swallowed_rows(self, head: Head, records: pa.Table) -> None:
        """Refuse a record whose lines would each be a whole row. Two stray quotes make one."""
        joined, width = records.filter(pc.greater(records["lines"], number(1))), len(head.table.names)
        if not len(joined) or width < 2 or self._reading.acquire.read.quote:
            return
        delimiter, cells = head.dialect.delimiter, joined["cells"]
        for place in range(width):
            inside = pc.count_substring(joined[str(place)], delimiter)
            if delimiter != "\t":  # In prose, a space or a line end follows it.
                inside = pc.subtract(
                    inside, pc.count_substring_regex(joined[str(place)], rf"\x{ord(delimiter):02x}\s")
                )
            cells = pc.add(cells, inside.fill_null(number(0)))
        whole_rows = pc.equal(cells, pc.add(pc.multiply(joined["lines"], number(width - 1)), number(1)))
        if len(lines := joined[LINE].filter(whole_rows)):
            raise TerminalError(
                f"the quoted cell at `{self.name}:{lines[0]}` spans lines that look like whole rows; set "
                """`read.quote` to `none` if quotes are part of the values, or to '"' if it is one cell"""
            )


def _may_have_shifted(cells: pa.ChunkedArray, width: int) -> pa.ChunkedArray:
    """Any row of another width, unless all rows simply end in a delimiter."""
    trailing = len(cells) > 1 and pc.all(pc.equal(cells, number(width + 1))).as_py()
    return pc.not_equal(cells, number(width + 1 if trailing else width))


def _parse_block(block: bytes, width: int, dialect: Dialect) -> tuple[pa.Table, bool]:
    """A block's records in order, and whether it ends outside a quoted cell. If not, its last is left out."""
    # The parser takes an open quote at the end in silence. A mark that it swallows gives that away.
    mark = _END_MARK + dialect.delimiter * width
    regular, odd = _parse(block + mark.encode(), width, dialect)
    finished = bool(odd) and odd[-1].text == mark
    count = regular.num_rows + len(odd)
    numbers = pa.arange(1, count + 1)
    if len(odd) > finished:
        numbers = numbers.filter(pc.invert(pc.is_in(numbers, pa.array(row.number for row in odd))))
    by_width = defaultdict(list)
    for row in odd:
        if row.number < count:
            by_width[row.actual_columns].append(row)
    quoted = any(sign.encode() in block for sign in dialect.quote + dialect.escape)
    tables = [_to_width(regular, width, numbers[: regular.num_rows], quoted)]
    for actual, rows in by_width.items():
        cells, _ = _parse("".join(f"{row.text}\n" for row in rows).encode(), actual, dialect)
        tables.append(_to_width(cells, width, pa.array(row.number for row in rows), quoted))
    records = pa.concat_tables(tables).sort_by("number") if by_width else tables[0]
    return records.slice(0, count - 1), finished


def _parse(text: bytes, width: int, dialect: Dialect) -> tuple[pa.Table, list[arrow_csv.InvalidRow]]:
    names = [str(index) for index in range(width)]
    odd: list[arrow_csv.InvalidRow] = []

    def set_aside(row: arrow_csv.InvalidRow) -> str:
        odd.append(row)
        return "skip"

    table = arrow_csv.read_csv(
        pa.BufferReader(text),
        arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=len(text) + 1),
        arrow_csv.ParseOptions(
            delimiter=dialect.delimiter,
            quote_char=dialect.quote or False,
            escape_char=dialect.escape or False,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        arrow_csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            check_utf8=False,
        ),
    )
    return table.combine_chunks(), odd


def _to_width(cells: pa.Table, width: int, numbers: pa.Array, quoted: bool) -> pa.Table:
    rows = cells.num_rows
    lines = pa.repeat(number(1), rows)
    for column in cells.columns if quoted else ():
        if _may_hold_line_ends(column):
            lines = pc.add(lines, pc.count_substring_regex(column, "\r\n|\r|\n").fill_null(number(0)))
    padded = [*cells.columns, *(pa.nulls(rows, pa.string()) for _ in range(cells.num_columns, width))]
    return pa.table(
        {
            **{str(index): padded[index] for index in range(width)},
            "number": numbers,
            "lines": lines,
            "cells": pa.repeat(number(cells.num_columns), rows),
            "long": any_filled(cells.columns[width:], rows),
        }
    )


def _may_hold_line_ends(column: pa.ChunkedArray) -> bool:
    texts = (chunk.buffers()[2].to_pybytes() for chunk in column.chunks if chunk.buffers()[2])
    return any(b"\n" in text or b"\r" in text for text in texts)


def _without_blanks(records: pa.Table) -> pa.Table:
    filled = records["long"]
    for name in filter(str.isdigit, records.column_names):
        filled = pc.or_(filled, is_filled(records[name]))
        if pc.all(filled).as_py():
            return records
    return records.filter(filled)
