"""JSON records: the lines of a file, or a list in a document. One that is no object is a malformed row."""

import io
import json
import re
import zlib
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, cached_property, partial
from itertools import accumulate
from typing import NamedTuple

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.relation import MALFORMED, QUOTED, SOURCE, UNTYPED
from patternops_core.definition.reading import Read
from patternops_core.sql import nested
from patternops_core.sql.build import DIALECT, column, fill
from patternops_core.sql.local_formats import is_number
from patternops_core.sql.naming import likeness, loose_name, snake_case
from patternops_core.toolkit.formats import flat_json
from patternops_core.toolkit.formats.codec import open_codec
from patternops_core.toolkit.formats.constants import FALSE, cut, number, positions, text
from patternops_core.toolkit.formats.debezium import ChangeEvents, is_tombstone
from patternops_core.toolkit.formats.flat_json import FlatRecord
from patternops_core.toolkit.formats.header import MAX_COLUMNS, HeaderTest
from patternops_core.toolkit.formats.json_document import is_document, records_of
from patternops_core.toolkit.formats.text import TextFile, worked_ahead

MAX_DEPTH = 200

_VALID = "(usable and starts_with(text, '{') and json_valid(text))"
_MARKED = nested.with_marked_numbers(column("text")).sql(DIALECT)
# Any other number comes out of the parser as it went in, and is not rewritten afterwards.
_DELICATE = r"(\.[0-9]+0|\.[0-9]{3}|\.0000[0-9]*|[0-9][eE][-+]?[0-9]+|[0-9.]{16}|-0)[\s,}\]]"
_THOUSANDS = r"^(-?[1-9][0-9]{0,2}\.[0-9]{3})$"
_PADDED = r"^(-?[1-9][0-9]{0,2}\.[0-9]{2})0$"
"""In text, 1.250 might be taken for thousands."""

_Wanted = Mapping[int, str | None]


class SeenKeys(NamedTuple):
    kinds: dict[str, set[str]]
    """The JSON types of each key, in the order in which the keys first came."""
    together: set[str]
    """The loose names that one record has in several spellings."""
    has_texts: bool


class JsonRecords(ABC):
    """Blocks of texts as a part.

    `beside` names further columns of the blocks that belong to each record. If no keys but those in `only`
    will be read, the records may have any number of others.
    """

    def __init__(
        self,
        read: Read,
        *,
        only: Sequence[str] | None,
        beside: Sequence[str] = (),
        keeps_bodies: bool = False,
    ) -> None:
        self._read, self._only, self._beside, self._keeps_bodies = read, only, beside, keeps_bodies
        self._variants: dict[str, list[str]] = {}
        self._flat: dict[tuple[object, ...], tuple[FlatRecord | None, pa.Array]] = {}

    @property
    @abstractmethod
    def name(self) -> str: ...

    @cached_property
    def columns(self) -> Sequence[tuple[str, str]]:
        own = [(key, kind) for key, kind in self._keys.items() if key not in self._beside]
        return [*own, *((name, "text") for name in self._beside)]

    def read(self, wanted: _Wanted, warn: Callable[[str], None]) -> Iterator[pa.RecordBatch]:
        with open_codec() as codec:
            read_block = partial(self._read_block, wanted, partial(_query, codec, *self._parsing_sql(wanted)))
            for _, rows in worked_ahead(read_block, self._blocks(warn)):
                yield from rows.result().to_batches()

    def _read_block(
        self, wanted: _Wanted, parse: Callable[[pa.Table], pa.Table], block: pa.Table
    ) -> pa.Table:
        """Cut up the records that are flat and alike, and parse the others."""
        names = [*map(str, wanted), SOURCE, MALFORMED]
        flat, is_flat = self._flat_records(block)
        others, rows = block.filter(pc.invert(is_flat)), None
        if flat and is_flat.true_count:
            rows = self._flat_rows(wanted, flat, block.filter(is_flat) if len(others) else block)
        if rows is None:
            return parse(block).rename_columns(names)
        found = pa.table(rows, names)
        if not len(others):
            return found
        # The sort is stable, so it gives each row's place in the block.
        places = pc.array_sort_indices(is_flat).cast(pa.int64())
        both = pa.concat_tables([parse(others).rename_columns(names), found])
        return both.take(pc.inverse_permutation(places))

    def _flat_records(self, block: pa.Table) -> tuple[FlatRecord | None, pa.Array]:
        """The block's usual record, and which are like it. That holds for as long as its bytes do."""
        if len(block) <= flat_json.SAMPLE_ROWS:
            return None, pa.repeat(FALSE, len(block))
        texts, usable = block["text"].chunk(0), block["usable"].chunk(0)
        sums = (zlib.crc32(each) for each in texts.buffers() if each)
        key = (block["line"][0].as_py(), block["source"][0].as_py(), *sums)
        if key not in self._flat:
            sample = texts[: flat_json.SAMPLE_ROWS].filter(usable[: flat_json.SAMPLE_ROWS])
            flat = FlatRecord.most_common(sample.to_pylist())
            self._flat[key] = flat, pc.and_(usable, flat.matches(texts) if flat else FALSE)
        return self._flat[key]

    def _flat_rows(self, wanted: _Wanted, flat: FlatRecord, block: pa.Table) -> list[pa.Array] | None:
        """As `_parsing_sql` would give them."""
        is_whole = any((declared or self.columns[index][1]) == "json" for index, declared in wanted.items())
        if is_whole or not (cells := flat.cells(block["text"].chunk(0))):
            return None
        columns = []
        for index, declared in wanted.items():
            key, kind = self.columns[index]
            own = next((each for each in self._variants.get(key, [key]) if each in cells), None)
            values = pa.nulls(len(block), pa.string()) if own is None else cells[own]
            if self._is_numeric(declared, kind):
                if own not in flat.strings and self._read.decimal == ",":
                    values = pc.replace_substring(values, ".", ",")
                elif own not in flat.strings:
                    values = flat_json.respelt(values, _THOUSANDS, r"\10")
            elif kind == UNTYPED and not declared:
                values = flat_json.respelt(values, _PADDED, r"\1")
            columns.append(block[key] if key in self._beside else values)
        return [*columns, block["source"], pa.repeat(FALSE, len(block))]

    def _is_numeric(self, declared: str | None, kind: str) -> bool:
        return is_number(declared) or (self._read.decimal == "," and not declared and kind == UNTYPED)

    def _parsing_sql(self, wanted: _Wanted) -> tuple[str, dict[str, object]]:
        """A query of `lines` for the wanted columns, and its parameters."""
        pointers: list[str] = []
        items, body_is_kept, mark = [], not self._keeps_bodies, self._read.decimal
        for index, declared in wanted.items():
            key, kind = self.columns[index]
            variants = self._variants.get(key, [key])
            cells = ", ".join(f"cells[{len(pointers) + at + 1}]" for at in range(len(variants)))
            pointers += [nested.pointer([each]) for each in variants]
            cell = fill(f"coalesce({cells})" if variants[1:] else cells)
            numeric = self._is_numeric(declared, kind)
            whole = (declared or kind) == "json"
            value = (
                nested.as_json(cell) if whole else nested.as_cell(cell, numeric=numeric, decimal_mark=mark)
            )
            if kind == UNTYPED and not (numeric or declared):
                value = fill(r"regexp_replace($number, $padded, '\1')", number=value, padded=_PADDED)
            if key in self._beside:
                value = column(key)
            elif not body_is_kept:
                value, body_is_kept = fill("case when valid then $cell else text end", cell=value), True
            items.append(value.sql(DIALECT))
        marked = f"case when regexp_matches(text, $delicate) then {_MARKED} else text end"
        sql = f"""
            select {", ".join([*items, "source", "not valid"])} from (
                select *, case when valid then json_extract({marked}, $pointers) end as cells
                from (select *, {_VALID} as valid from lines)
            )"""
        return sql, {"pointers": pointers or ["/"], "delicate": "" if mark == "," else _DELICATE}

    def _structures(self, codec: duckdb.DuckDBPyConnection, block: pa.Table) -> list[str]:
        """Those of its records, in order. A flat one after the sample shows nothing new."""
        is_sampled = pc.less(pa.arange(0, len(block)), number(flat_json.SAMPLE_ROWS))
        is_new = pc.or_(is_sampled, pc.invert(self._flat_records(block)[1]))
        sql = f"select json_structure(text) from lines where {_VALID} group by 1 order by min(line)"
        return list(_query(codec, sql, {}, block.filter(is_new))[0].to_pylist())

    @cached_property
    def seen_keys(self) -> SeenKeys:
        """Any record may bring a new key, so this reads them all."""
        kinds: dict[str, set[str]] = defaultdict(set)
        together: set[str] = set()
        loose, has_texts = cache(loose_name), False
        with open_codec() as codec:
            for block, structures in worked_ahead(partial(self._structures, codec), self._blocks()):
                has_texts = has_texts or bool(block.num_rows)
                for structure in structures.result():
                    record = json.loads(structure)
                    for key, kind in record.items() if isinstance(record, dict) else ():
                        kinds[key].add(kind if isinstance(kind, str) else "JSON")
                    names = Counter(map(loose, record if isinstance(record, dict) else ()))
                    together.update(name for name, count in names.items() if count > 1)
                if len(kinds) > MAX_COLUMNS:
                    self._shed(kinds)
                    loose.cache_clear()
        return SeenKeys(kinds, together, has_texts)

    @cached_property
    def _keys(self) -> dict[str, str]:
        """Each with its kind."""
        (kinds, together, _), loose = self.seen_keys, cache(loose_name)
        # Keys that differ only in case or in the signs between words are one, unless a record has both.
        alike = defaultdict(list)
        for key in kinds:
            alike[key if loose(key) in together else likeness(key), loose(key) in together].append(key)
        self._variants = {keys[0]: keys for keys in alike.values()}
        seen = {key: set().union(*(kinds[each] for each in keys)) for key, keys in self._variants.items()}
        return {
            key: "json" if "JSON" in each else QUOTED if "VARCHAR" in each else UNTYPED
            for key, each in seen.items()
        }

    def _shed(self, kinds: dict[str, set[str]]) -> None:
        """Bring the keys back within their limit, by forgetting those that will not be read."""
        if self._only is None:
            raise TerminalError(
                f"`{self.name}` is over the limit of {MAX_COLUMNS:,} keys; "
                "declare those that you need, and set `other_columns: drop`"
            )
        wanted = set(map(loose_name, self._only))
        for key in list(kinds):
            if wanted.isdisjoint(map(loose_name, (key, key.partition(".")[0], snake_case(key, 0)))):
                del kinds[key]

    @abstractmethod
    def _blocks(self, warn: Callable[[str], None] | None = None) -> Iterator[pa.Table]:
        """Each from `block_of`."""


class JsonFile(JsonRecords):
    def __init__(
        self, file: TextFile, read: Read, format_: str, *, only: Sequence[str] | None = None
    ) -> None:
        super().__init__(read, only=only)
        self._file = file
        self._format = format_
        self._is_record: HeaderTest | None = None
        if format_ == "debezium":  # A deletion may have only the key.
            self.omits_nulls = True

    def expect(self, is_header: HeaderTest) -> None:
        self._is_record = is_header

    @property
    def name(self) -> str:
        return self._file.name

    @cached_property
    def _keys(self) -> dict[str, str]:
        if (keys := super()._keys) or not self.seen_keys.has_texts:
            return keys
        if self._format == "debezium":
            raise TerminalError(f"no line of `{self.name}` is a change event; the file needs one a line")
        raise TerminalError(
            f"no record of `{self.name}` is a JSON object with keys; check `read.records`"
            if self._is_document
            else f"no line of `{self.name}` is a JSON object with keys; JSON Lines has one a line"
        )

    @cached_property
    def _is_document(self) -> bool:
        if self._read.format in ("jsonl", "debezium"):
            return False
        named_so = self._format == "json"
        return bool(named_so and self._read.records) or is_document(self._file, named_so=named_so)

    @property
    def has_independent_lines(self) -> bool:
        return self._format != "debezium" and not self._is_document

    def _blocks(self, warn: Callable[[str], None] | None = None) -> Iterator[pa.Table]:
        first, events = self._file.first_line, ChangeEvents() if self._format == "debezium" else None
        if self._is_document:
            batches = records_of(self._file, self._read.records, self._is_record)
        else:
            batches = map(_lines, self._file.blocks())
        for texts in batches:
            lines = pa.arange(first, first + len(texts))
            sources = (
                pa.repeat(text(self.name), len(texts)) if self._is_document else positions(self.name, lines)
            )
            rows = _as_rows(events, texts, first) if events else texts
            block, filled = block_of(rows, first, sources), pc.invert(pc.utf8_is_space(rows))
            yield block.filter(filled) if filled.false_count else block
            first += len(texts)
        for warning in events.warnings() if events and warn else ():
            assert warn
            warn(f"`{self.name}`: {warning}")


def block_of(texts: pa.Array, first: int, sources: pa.Array, readable: pa.Array | None = None) -> pa.Table:
    """Records that end in a line feed, numbered from `first`. One that is not `readable` is malformed."""
    usable = pc.invert(pa.repeat(FALSE, len(texts))) if readable is None else readable
    lines = pa.arange(first, first + len(texts))
    return pa.table({"line": lines, "text": texts, "source": sources, "usable": usable})


def _as_rows(events: ChangeEvents, texts: pa.Array, first: int) -> pa.Array:
    """A tombstone is as a blank line, and an event that cannot be applied as one that is no object."""
    numbered = enumerate(pc.utf8_trim_whitespace(texts).to_pylist(), start=first)
    rows = ["" if is_tombstone(text) else events.row_of(text, line) or "false" for line, text in numbered]
    return ended(pa.array(rows, pa.string()))


def _lines(block: bytes) -> pa.Array:
    """Each with a line feed at its end. They share the block's memory."""
    block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in block else block
    block += b"" if block.endswith(b"\n") else b"\n"
    return cut(block, map(len, io.BytesIO(block)))


def ended(texts: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(texts, text(""), text("\n"))


def _query(
    codec: duckdb.DuckDBPyConnection, sql: str, parameters: Mapping[str, object], block: pa.Table
) -> pa.Table:
    """Run a query of `lines`, which are the block's records. One that is nested too deeply is not usable."""
    texts = pc.utf8_trim_whitespace(block["text"].combine_chunks())
    block = block.set_column(1, "text", texts).set_column(
        3, "usable", pc.and_(block["usable"], _shallow(texts))
    )
    with codec.cursor() as cursor:
        cursor.register("lines", _Stream(block))
        return cursor.sql(sql, params=parameters).to_arrow_table()


class _Stream:
    """Hides that it is a table, for which DuckDB would import pandas."""

    def __init__(self, table: pa.Table) -> None:
        self.__arrow_c_stream__ = table.__arrow_c_stream__


def _shallow(texts: pa.Array) -> pa.Array:
    """Counting brackets is a cheap bound on depth, so only a line with very many is looked at closely."""
    crowded = pc.greater(pc.binary_length(texts), number(2 * MAX_DEPTH))
    if crowded.true_count:
        crowded = pc.match_substring_regex(texts.view(pa.binary()), rf"^([^[{{]*[[{{]){{{MAX_DEPTH + 1}}}")
    if not crowded.true_count:
        return pc.invert(crowded)
    verdicts = [_depth(text) <= MAX_DEPTH for text in texts.filter(crowded).to_pylist()]
    return pc.replace_with_mask(pc.invert(crowded), crowded, pa.array(verdicts, pa.bool_()))


def _depth(text: str) -> int:
    signs = re.findall(r"[][{}]", re.sub(nested.STRING + "?", "", text))
    return max(accumulate(1 if sign in "[{" else -1 for sign in signs), default=0)
