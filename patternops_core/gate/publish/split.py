"""Sorts a dataset's rows into the files that `split_by` names."""

import re
import struct
import tempfile
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, Any

import pyarrow as pa

from patternops_core.contracts.attempt import Attempt, Input
from patternops_core.contracts.errors import SAYING, TerminalError
from patternops_core.contracts.relation import Rows
from patternops_core.definition.pipeline import Publish
from patternops_core.definition.placeholders import PLACEHOLDER, as_text, fill, in_file_name
from patternops_core.policy.governance import split_problems

MOST_FILES = 10_000
_LONGEST_STEP = 240
"""In bytes. A disk allows 255, and an ending may be added."""
_BATCH_BYTES = 16 << 20
_HEADER = struct.Struct("<qq")
"""Where the same file's previous part lies in the spool, and this part's length. So memory holds no index."""
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
# A first dot or underscore would hide the file, and Windows drops a last dot or space.
_UNSAFE = re.compile(r"[^\w .-]|\A[._ ]|[. ]\Z")


def refuse_unfit_columns(publish: Publish, source: Input) -> None:
    """Check what validation could not, since a dataset's columns may be known only once it has rows."""
    protected = [each.name for each in source.columns if each.classes or each.detected or each.mask]
    types = {each.name: each.type for each in source.columns}
    for problem in split_problems(publish, types, protected):
        raise TerminalError(problem)


@contextmanager
def split_rows(attempt: Attempt, publish: Publish, rows: Rows) -> Iterator[dict[str, Rows]]:
    """Yield each file's rows, in the dataset's order. They wait in a file that a kill leaves nothing of."""
    names, last = _Names(attempt, publish), dict[str, int]()
    attempt.scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=attempt.scratch) as spool:
        for name, part in (part for batch in rows.open() for part in names.parts(batch)):
            content, place = part.serialize(), spool.tell()
            spool.write(_HEADER.pack(last.get(name, -1), len(content)))
            spool.write(content)
            last[name] = place
        yield {
            name: Rows(rows.schema, partial(_joined, attempt, spool, rows.schema, last[name]))
            for name in sorted(last)
        }


def _joined(attempt: Attempt, spool: IO[bytes], schema: pa.Schema, last: int) -> Iterator[pa.RecordBatch]:
    """Read one file's parts, and join small ones, each of which would be a row group in Parquet."""
    spans = []
    while last >= 0:
        start = spool.seek(last) + _HEADER.size
        last, length = _HEADER.unpack(spool.read(_HEADER.size))
        spans.append((start, length))
    waiting, size = [], 0
    while spans:
        start, length = spans.pop()
        spool.seek(start)
        waiting.append(pa.ipc.read_record_batch(spool.read(length), schema))
        size += length
        if size >= _BATCH_BYTES or not spans:
            attempt.check_deadline()
            yield pa.concat_batches(waiting)
            waiting, size = [], 0


class _Names:
    def __init__(self, attempt: Attempt, publish: Publish) -> None:
        self._attempt, self._template = attempt, publish.object
        self._holes = [each for each in PLACEHOLDER.finditer(publish.object) if each[1] in publish.split_by]
        self._names: dict[tuple[str, ...], str] = {}
        self._taken: set[str] = set()

    def parts(self, batch: pa.RecordBatch) -> Iterator[tuple[str, pa.RecordBatch]]:
        keys = {str(hole.start()): self._texts(hole, batch[hole[1]]) for hole in self._holes}
        numbered = pa.table({**keys, "row": pa.arange(0, len(batch))})
        groups = numbered.group_by(list(keys), use_threads=False).aggregate([("row", "list")])
        texts = zip(*(groups[key].to_pylist() for key in keys), strict=True)
        for each, numbers in zip(texts, groups["row_list"], strict=True):
            yield self._names.get(each) or self._add(each), batch.take(numbers.values)

    def _texts(self, hole: re.Match[str], values: pa.Array) -> pa.Array:
        distinct = values.dictionary_encode(null_encoding="encode")
        texts = [self._text(hole, value) for value in distinct.dictionary.to_pylist()]
        return pa.array(texts, pa.string()).take(distinct.indices)

    def _text(self, hole: re.Match[str], value: Any) -> str:
        # Hive's word for NULL starts with an underscore, and so would hide a file that started with it.
        if value is None:
            return _HIVE_NULL if self._template[: hole.start()].endswith("=") else "(null)"
        if hole[2]:
            return fill(hole[0], {hole[1]: value}, self._attempt.zone, str)
        encoded = _UNSAFE.sub(lambda found: "%" + found[0].encode().hex("%").upper(), as_text(value))
        return encoded or "(empty)"

    def _add(self, texts: tuple[str, ...]) -> str:
        known = {hole.start(): text for hole, text in zip(self._holes, texts, strict=True)}
        values, zone = self._attempt.named_values(), self._attempt.zone
        name = PLACEHOLDER.sub(
            lambda hole: known.get(hole.start()) or fill(hole[0], values, zone, in_file_name), self._template
        )
        # On Windows and macOS, one of two such files would overwrite the other.
        folded = unicodedata.normalize("NFC", name).casefold()
        if folded in self._taken:
            raise TerminalError(
                "two values give one name, but for letter case; make them alike in a transform, as with "
                f"`upper`, or give each column a folder of its own{SAYING}`{name}` is taken"
            )
        if max(len(step.encode()) for step in name.split("/")) > _LONGEST_STEP:
            raise TerminalError(
                f"a value makes a name of over {_LONGEST_STEP} bytes in `{self._template}`; "
                "split by a shorter column"
            )
        if len(self._names) == MOST_FILES:
            raise TerminalError(
                f"`{self._template}` would be over {MOST_FILES:,} files; split by a coarser column, "
                "or give a date a coarser format, like `%Y-%m`"
            )
        self._taken.add(folded)
        self._names[texts] = name
        return name
