"""JSON records: the lines of a file, or a list in a document. One that is no object is a malformed row."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate

import pyarrow as pa
import pyarrow.compute as pc

from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.relation import MALFORMED, QUOTED, SOURCE, UNTYPED
from patternops_core.definition.pipeline import Read
from patternops_core.providers.formats.codec import open_codec
from patternops_core.providers.formats.header import MAX_COLUMNS, HeaderTest
from patternops_core.providers.formats.json_document import is_document, records_of
from patternops_core.providers.formats.text import TextFile
from patternops_core.sql import nested
from patternops_core.sql.build import DIALECT, column, fill
from patternops_core.sql.spellings import is_number

MAX_DEPTH = 200

_SOUND = "(shallow and starts_with(text, '{') and json_valid(text))"
_MARKED = nested.with_marked_numbers(column("text")).sql(DIALECT)


class JsonFile:
    def __init__(self, file: TextFile, read: Read, format_: str) -> None:
        self._file = file
        self._read = read
        self._format = format_
        self._is_record: HeaderTest | None = None

    def expect(self, is_header: HeaderTest) -> None:
        self._is_record = is_header

    @property
    def name(self) -> str:
        return self._file.name

    @cached_property
    def columns(self) -> Sequence[tuple[str, str]]:
        """Any line may bring a new key, so this reads the whole file."""
        kinds: dict[str, set[str]] = defaultdict(set)
        lines = 0
        sql = f"select json_structure(text) from lines where {_SOUND} group by 1 order by min(line)"
        with open_codec() as codec:
            for block in self._blocks():
                lines += block.num_rows
                codec.register("lines", block)
                for (structure,) in codec.execute(sql).fetchall():
                    record = json.loads(structure)
                    for key, kind in record.items() if isinstance(record, dict) else ():
                        kinds[key].add(kind if isinstance(kind, str) else "JSON")
                if len(kinds) > MAX_COLUMNS:
                    raise TerminalError(
                        f"`{self.name}` is over the limit of {MAX_COLUMNS:,} keys; nest those that vary"
                    )
        if lines and not kinds:
            raise TerminalError(
                f"no record of `{self.name}` is a JSON object with keys; check `read.records`"
                if self._is_document
                else f"no line of `{self.name}` is a JSON object with keys; JSON Lines has one a line"
            )
        return [
            (key, "json" if "JSON" in seen else QUOTED if "VARCHAR" in seen else UNTYPED)
            for key, seen in kinds.items()
        ]

    def read(self, wanted: Mapping[int, str | None], warn: Callable[[str], None]) -> Iterator[pa.RecordBatch]:
        pointers, items = [], []
        for place, (index, declared) in enumerate(wanted.items(), start=1):
            key, kind = self.columns[index]
            pointers.append(nested.pointer([key]))
            cell, mark = fill(f"cells[{place}]"), self._read.decimal
            numeric = is_number(declared) or (mark == "," and not declared and kind == UNTYPED)
            whole = (declared or kind) == "json"
            text = nested.as_json(cell) if whole else nested.as_cell(cell, numeric=numeric, decimal_mark=mark)
            items.append(text.sql(DIALECT))
        sql = f"""
            select {", ".join([*items, "line", "not sound"])} from (
                select line, sound,
                       case when sound then json_extract({_MARKED}, $pointers) end as cells
                from (select line, text, {_SOUND} as sound from lines)
            ) order by line"""
        with open_codec() as codec:
            for block in self._blocks(warn):
                codec.register("lines", block)
                values = {"pointers": pointers or ["/"]}
                *cells, lines, malformed = codec.sql(sql, params=values).to_arrow_table().columns
                names = [*map(str, wanted), SOURCE, MALFORMED]
                sources = (
                    pa.repeat(self.name, len(lines)) if self._is_document else self._file.positions(lines)
                )
                yield from pa.table([*cells, sources, malformed], names).to_batches()

    @cached_property
    def _is_document(self) -> bool:
        if self._read.format == "jsonl":
            return False
        named_so = self._format == "json"
        return bool(named_so and self._read.records) or is_document(self._file, named_so=named_so)

    def _blocks(self, warn: Callable[[str], None] | None = None) -> Iterator[pa.Table]:
        first = 1
        if self._is_document:
            batches = records_of(self._file, self._read.records, self._is_record, warn)
        else:
            batches = map(_lines, self._file.blocks(warn))
        for texts in batches:
            lines = pa.table({"line": pa.arange(first, first + len(texts)), "text": texts})
            first += len(texts)
            yield lines.append_column("shallow", _shallow(texts)).filter(pc.not_equal(texts, ""))


def _lines(block: bytes) -> pa.Array:
    uniform = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")[:-1]
    return pc.utf8_trim_whitespace(pc.split_pattern(pa.array([uniform], pa.string()), "\n").flatten())


def _shallow(texts: pa.Array) -> pa.Array:
    """Counting brackets is a cheap bound on depth, so only a line with very many is looked at closely."""
    crowded = pc.greater(pc.add(pc.count_substring(texts, "["), pc.count_substring(texts, "{")), MAX_DEPTH)
    verdicts = [_depth(text) <= MAX_DEPTH for text in texts.filter(crowded).to_pylist()]
    return pc.replace_with_mask(pc.invert(crowded), crowded, pa.array(verdicts, pa.bool_()))


def _depth(text: str) -> int:
    signs = re.findall(r"[][{}]", re.sub(nested.STRING + "?", "", text))
    return max(accumulate(1 if sign in "[{" else -1 for sign in signs), default=0)
