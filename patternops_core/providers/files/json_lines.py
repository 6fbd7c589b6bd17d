"""JSON Lines: one object a line. A line that is anything else is a malformed row."""

import json
import re
import secrets
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate

import pyarrow as pa
import pyarrow.compute as pc

from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.relation import MALFORMED, QUOTED, SOURCE, UNTYPED
from patternops_core.providers.files.codec import open_codec
from patternops_core.providers.files.delimited import MAX_COLUMNS
from patternops_core.providers.files.text import TextFile

MAX_DEPTH = 200

_SOUND = "(shallow and starts_with(text, '{') and json_valid(text))"
_STRING = r'"(?:[^"\\]|\\.)*"'
# The parser would round a number to a float. So numbers are first made into marked strings.
_NUMBER_MARK = secrets.token_hex(8)
_WITH_NUMBERS_AS_TEXT = f"""
    case when regexp_matches(text, '[0-9][.eE]|[0-9]{{19}}') then
        replace(replace(replace(
            regexp_replace(
                text, '(' || $string || ')|(-?[0-9][0-9.eE+-]*)', '\\1' || chr(1) || '\\2' || chr(2), 'g'),
            chr(1) || chr(2), ''), chr(1), '"{_NUMBER_MARK}'), chr(2), '"')
    else text end"""


class JsonLinesFile:
    def __init__(self, file: TextFile) -> None:
        self._file = file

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
                f"no line of `{self.name}` is a JSON object with keys; JSON Lines has one a line"
            )
        return [
            (key, "json" if "JSON" in seen else QUOTED if "VARCHAR" in seen else UNTYPED)
            for key, seen in kinds.items()
        ]

    def read(self, wanted: Mapping[int, str | None], warn: Callable[[str], None]) -> Iterator[pa.RecordBatch]:
        pointers, items = [], []
        for place, (index, declared) in enumerate(wanted.items(), start=1):
            key, kind = self.columns[index]
            pointers.append("/" + key.replace("~", "~0").replace("/", "~1"))
            cell = f"cells[{place}]" if (declared or kind) == "json" else f"cells[{place}] ->> '$'"
            if "json" in (declared, kind):
                cell = f"""regexp_replace({cell}::text, '"{_NUMBER_MARK}([^"]*)"', '\\1', 'g')"""
            items.append(
                f"case when cells[{place}]::text <> 'null' then replace({cell}, '{_NUMBER_MARK}', '') end"
            )
        sql = f"""
            select {", ".join([*items, "line", "not sound"])} from (
                select line, sound,
                       case when sound then json_extract({_WITH_NUMBERS_AS_TEXT}, $pointers) end as cells
                from (select line, text, {_SOUND} as sound from lines)
            ) order by line"""
        with open_codec() as codec:
            for block in self._blocks():
                codec.register("lines", block)
                values = {"string": _STRING, "pointers": pointers or ["/"]}
                *cells, lines, malformed = codec.sql(sql, params=values).to_arrow_table().columns
                names = [*map(str, wanted), SOURCE, MALFORMED]
                yield from pa.table([*cells, self._file.positions(lines), malformed], names).to_batches()

    def _blocks(self) -> Iterator[pa.Table]:
        first = 1
        for block in self._file.blocks():
            uniform = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")[:-1]
            texts = pc.utf8_trim_whitespace(
                pc.split_pattern(pa.array([uniform], pa.string()), "\n").flatten()
            )
            lines = pa.table({"line": pa.arange(first, first + len(texts)), "text": texts})
            first += len(texts)
            yield lines.append_column("shallow", _shallow(texts)).filter(pc.not_equal(texts, ""))


def _shallow(texts: pa.Array) -> pa.Array:
    """Counting brackets is a cheap bound on depth, so only a line with very many is looked at closely."""
    crowded = pc.greater(pc.add(pc.count_substring(texts, "["), pc.count_substring(texts, "{")), MAX_DEPTH)
    verdicts = [_depth(text) <= MAX_DEPTH for text in texts.filter(crowded).to_pylist()]
    return pc.replace_with_mask(pc.invert(crowded), crowded, pa.array(verdicts, pa.bool_()))


def _depth(text: str) -> int:
    signs = re.findall(r"[][{}]", re.sub(_STRING + "?", "", text))
    return max(accumulate(1 if sign in "[{" else -1 for sign in signs), default=0)
