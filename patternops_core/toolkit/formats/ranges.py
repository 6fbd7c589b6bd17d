"""Ranges of a large UTF-8 file that can be read apart, in the very blocks in which the whole file is read.

A range gives the rows that the whole file's reader would give for its lines, or raises an error.
"""

import codecs
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from patternops_core.contracts.connection import Reading
from patternops_core.contracts.relation import NOT_DATA
from patternops_core.toolkit.formats import text
from patternops_core.toolkit.formats.constants import number
from patternops_core.toolkit.formats.delimited import DelimitedFile
from patternops_core.toolkit.formats.dialect import Head
from patternops_core.toolkit.formats.header import MAX_COLUMNS
from patternops_core.toolkit.formats.json_records import SeenKeys
from patternops_core.toolkit.formats.table import FOOTER_ROWS
from patternops_core.toolkit.formats.text import TextFile
from patternops_core.toolkit.formats.totals import LINE

_SHORT_ROWS = re.compile(r"(?s)(.* has )([\d,]+)( short rows from line \d+ on, padded with NULL)")


class IndivisibleError(Exception):
    """What a range holds can only be judged with the rest of its file."""


@dataclass(frozen=True)
class TextRange(TextFile):
    """The blocks from `start` up to `stop`. The last range has no `stop`."""

    start: int = 0
    stop: int | None = None

    def blocks(self) -> Iterator[bytes]:
        size, place = text.BLOCK_BYTES, self.start
        with self.open() as file:
            file.seek(max(0, place - 1) * size)
            rest = _cut(file.read(size))[1] if place else b""
            while place != self.stop and (chunk := file.read(size)):
                lines, after = _cut(chunk) if len(chunk) == size or b"\n" in chunk else (b"", chunk)
                if lines:
                    yield _plain(rest + lines if place else lines.removeprefix(codecs.BOM_UTF8))
                rest, place = after if lines else rest + after, place + 1
        if rest and self.stop is None:
            yield _plain(rest)

    def count_lines(self) -> int:
        return sum(block.count(b"\n") for block in self.blocks())


def _cut(chunk: bytes) -> tuple[bytes, bytes]:
    """Cut after the last line feed."""
    if not (end := chunk.rfind(b"\n") + 1):
        raise IndivisibleError
    return chunk[:end], chunk[end:]


def _plain(block: bytes) -> bytes:
    """Refuse other encodings, and carriage returns that end lines by themselves."""
    if b"\0" in block[:16] or (b"\r" in block and block.count(b"\r") != block.count(b"\r\n")):
        raise IndivisibleError
    if not block.isascii():
        block.decode()
    return block


class DelimitedRange(DelimitedFile):
    """Reads one block beyond its range, and leaves out that block's rows.

    So the rules for a table's last rows fall on rows that are another range's, and those that look at
    neighbouring rows see across the edge. `end_line` is the next range's first.
    """

    def __init__(self, file: TextFile, reading: Reading, own: TextRange, end_line: int | None) -> None:
        super().__init__(file, reading, None)
        self._own, self._end_line = own, end_line

    def _body(self, head: Head) -> Iterator[bytes]:
        blocks = replace(self._own, stop=self._own.stop and self._own.stop + 1).blocks()
        if len(first := next(blocks)) <= head.size:
            raise IndivisibleError
        yield first[head.size :]
        yield from blocks

    def _marked(self, head: Head, typed: set[int], warn: Callable[[str], None]) -> Iterator[pa.Table]:
        later = replace(head, lines=self._own.first_line - 1, size=0)
        passes = [self._records(later if self._own.start else head)]

        def records() -> Iterator[pa.Table]:
            if not passes:  # A second pass adds up columns for a likely total, which takes all rows.
                raise IndivisibleError
            return passes.pop()

        own, beyond, last_cells = 0, list[pa.ChunkedArray](), 0
        for block in head.table.marked(records, typed, warn):
            if pc.any(block[NOT_DATA]).as_py():
                raise IndivisibleError
            if self._end_line and len(block) and block[LINE][-1].as_py() >= self._end_line:
                is_own = pc.less(block[LINE], number(self._end_line))
                beyond.append(block[LINE].filter(pc.invert(is_own)))
                block = block.filter(is_own)
            if len(block):
                own, last_cells = own + len(block), block["cells"][-1].as_py()
                yield block
        if self._end_line:
            # Unless a record starts on the next range's first line, that range starts inside a quoted cell.
            is_proven = sum(map(len, beyond)) > FOOTER_ROWS and beyond[0][0].as_py() == self._end_line
        else:
            # Whether a short last row has been cut off depends on all rows before it.
            is_proven = last_cells >= len(head.table.names)
        if not is_proven or own <= FOOTER_ROWS:
            raise IndivisibleError


def joined_warnings(warnings: Sequence[str]) -> list[str]:
    """Give each warning of a file's ranges once, with their short rows added up."""
    short = [found for found in map(_SHORT_ROWS.fullmatch, warnings) if found]
    others = list(dict.fromkeys(each for each in warnings if not _SHORT_ROWS.fullmatch(each)))
    total = sum(int(each[2].replace(",", "")) for each in short)
    return [*others, *(f"{each[1]}{total:,}{each[3]}" for each in short[:1])]


def joined_keys(ranges: Sequence[SeenKeys]) -> SeenKeys | None:
    """Give the keys of a whole file. None if there are so many that its reader would drop some on the way."""
    kinds: dict[str, set[str]] = {}
    for each in ranges:
        for key, own in each.kinds.items():
            kinds.setdefault(key, set()).update(own)
    together = set().union(*(each.together for each in ranges))
    whole = SeenKeys(kinds, together, any(each.has_texts for each in ranges))
    return whole if len(kinds) <= MAX_COLUMNS else None
