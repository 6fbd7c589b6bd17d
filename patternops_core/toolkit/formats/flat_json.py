"""Reads JSON records that are flat and alike as if they were CSV, which keeps each number's digits.

A JSON parser would round them, and guarding against that costs ten times as much as the parsing. A pattern
proves which records can be read this way, and the others are left to the parser.
"""

import json
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from patternops_core.toolkit.formats.constants import binary, cut

SAMPLE_ROWS = 50
_MAX_KEYS, _MAX_KEY_LETTERS = 150, 3000
"""More would make a pattern too large to be quick."""

_PLAIN = r'[^"\\\x00-\x1f]*'
_HEX = "[0-9a-fA-F]"
_UNIT = rf"[0-9a-cA-CefEF]{_HEX}{{3}}|[dD][0-7]{_HEX}{{2}}|[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}}"
_STRING = rf'"{_PLAIN}(?:\\(?:["\\/bfnrt]|u(?:{_UNIT})){_PLAIN})*"'
# The parser reads -0 as 0, so that is left to it.
_BARE = r"(?:(?:0|-?[1-9][0-9]*)(?:\.[0-9]+)?|-0\.[0-9]+)(?:[eE][-+]?[0-9]{1,3})?|true|false"
_MEMBER = f"{_STRING}: ?(?:{_STRING}|{_BARE}|null)"
_FLAT = re.compile(rf"\{{{_MEMBER}(?:, ?{_MEMBER})*\}}\n")


@dataclass(frozen=True)
class FlatRecord:
    """The keys of a record in their order, and how it is spaced."""

    keys: tuple[str, ...]
    strings: frozenset[str]
    """The keys whose values are strings or null. The others have numbers, booleans or null."""
    space: str

    @classmethod
    def most_common(cls, sample: Iterable[str]) -> "FlatRecord | None":
        """It has no key, and no key with a string, that no valid record of the sample has."""
        records = {each: json.loads(each, parse_int=float) for each in sample if _FLAT.fullmatch(each)}
        counts = Counter(map(tuple, records.values()))
        keys = max(counts, key=counts.__getitem__, default=())
        if not 0 < len(keys) <= _MAX_KEYS or sum(map(len, keys)) > _MAX_KEY_LETTERS:
            return None
        alike = {each: record for each, record in records.items() if tuple(record) == keys}
        values = {key: [each[key] for each in alike.values() if each[key] is not None] for key in keys}
        strings = (key for key in keys if 2 * sum(type(it) is str for it in values[key]) > len(values[key]))
        return cls(keys, frozenset(strings), " " * next(iter(alike)).startswith(f"{{{_quoted(keys[0])}: "))

    def matches(self, texts: pa.Array) -> pa.Array:
        fields = (
            f"{_literal(before)}(?:{_STRING if key in self.strings else _BARE}|null){_literal(after)}"
            for key, (before, after) in self._frames().items()
        )
        return pc.match_substring_regex(texts.view(pa.binary()), f"^{','.join(fields)}\n$")

    def cells(self, texts: pa.Array) -> dict[str, pa.Array] | None:
        """Each key's values in records that match. None if a string ends in a comma, and cannot be cut."""
        assert not texts.offset
        lines = texts.buffers()[2][: pc.sum(pc.binary_length(texts)).as_py()].to_pybytes()
        start = f'{self.space}"'.encode()
        fields = self._split(lines, ",") or self._split(lines.replace(b"," + start, b"\x1f" + start), "\x1f")
        if not fields:
            return None
        cells, has_escapes = {}, b"\\" in lines
        for (key, (before, after)), field in zip(self._frames().items(), fields, strict=True):
            is_string = key in self.strings
            end = -len(after) - is_string or len(lines)
            values = pc.binary_slice(field, len(before.encode()) + is_string, end).view(pa.string())
            cells[key] = _unescaped(values) if is_string and has_escapes else values
        return cells

    def _frames(self) -> dict[str, tuple[str, str]]:
        """What stands before and after each key's value, but for the commas."""
        return {
            key: (f"{self.space if at else '{'}{_quoted(key)}:{self.space}", "}" * (key == self.keys[-1]))
            for at, key in enumerate(self.keys)
        }

    def _split(self, lines: bytes, delimiter: str) -> list[pa.Array] | None:
        names = list(map(str, range(len(self.keys))))
        try:
            table = arrow_csv.read_csv(
                pa.BufferReader(lines),
                arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=len(lines) + 1),
                arrow_csv.ParseOptions(delimiter=delimiter, quote_char=False),
                arrow_csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.binary()),
                    null_values=[f"{before}null{after}" for before, after in self._frames().values()],
                    strings_can_be_null=True,
                ),
            )
        except pa.ArrowInvalid:  # A string holds the delimiter.
            return None
        return list(table.combine_chunks().to_batches()[0].columns)


def respelt(numbers: pa.Array, pattern: str, replacement: str) -> pa.Array:
    """Replace a pattern that only numbers with three decimal places match. Most columns have none."""
    points = pc.equal(pc.binary_slice(numbers.view(pa.binary()), -4, -3), binary(b"."))
    return pc.replace_substring_regex(numbers, pattern, replacement) if points.true_count else numbers


def _unescaped(values: pa.Array) -> pa.Array:
    escaped = pc.match_substring(values, "\\")
    if not escaped.true_count:
        return values
    plain = json.loads('["' + '","'.join(values.filter(escaped).to_pylist()) + '"]')
    encoded = list(map(str.encode, plain))
    return pc.replace_with_mask(values, escaped, cut(b"".join(encoded), map(len, encoded)))


def _quoted(key: str) -> str:
    return json.dumps(key, ensure_ascii=False)


def _literal(signs: str) -> str:
    return "".join(f"\\x{byte:02x}" for byte in signs.encode())
