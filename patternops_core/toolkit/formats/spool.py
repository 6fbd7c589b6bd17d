"""Records that are fetched once into a file with no name, and then read as JSON Lines."""

import io
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import date, time
from decimal import Decimal
from functools import cached_property
from typing import IO, TYPE_CHECKING
from uuid import UUID

import pyarrow as pa

from patternops_core.contracts.connection import Reading
from patternops_core.contracts.errors import TerminalError
from patternops_core.toolkit.formats.json_records import JsonFile
from patternops_core.toolkit.formats.text import Opener, TextFile

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_RECORDS_PER_CHECK = 1000


def as_json(value: object) -> str:
    """Write a record as JSON in which decimals keep their digits, and dates and times are ISO 8601."""
    match value:
        case Mapping():
            return (
                "{" + ",".join(f"{json.dumps(str(key))}:{as_json(each)}" for key, each in value.items()) + "}"
            )
        case list() | tuple():
            return "[" + ",".join(map(as_json, value)) + "]"
        case Decimal() if value.is_finite():
            return f"{value:f}"
        case date() | time():
            return json.dumps(value.isoformat())
        case UUID() | Decimal():
            return json.dumps(str(value))
        case str() | int() | float() | None:
            return json.dumps(value)
    raise TerminalError(f"a record holds a value of the type `{type(value).__name__}`; yield it as text")


class SpooledRecords:
    """A record's line is its position among them all, so `_source` is `object:position`."""

    omits_nulls = True

    def __init__(self, reading: Reading, fetch: Callable[[], Iterable[str]]) -> None:
        """`fetch` yields each record as JSON."""
        self._reading = reading
        self._fetch = fetch

    @property
    def name(self) -> str:
        return self._reading.acquire.object

    @property
    def columns(self) -> Sequence[tuple[str, str]]:
        return self._lines.columns

    def read(self, wanted: Mapping[int, str | None], warn: Callable[[str], None]) -> Iterator[pa.RecordBatch]:
        return self._lines.read(wanted, warn)

    @cached_property
    def _lines(self) -> JsonFile:
        file = self._reading.unnamed_file()
        write_records(file, self._fetch(), self._reading.check_deadline)
        file.flush()
        return RecordLines(self._reading, opener_of(file, 0, file.tell()))


def write_records(file: IO[bytes], records: Iterable[str], check_deadline: Callable[[], None]) -> int:
    """Write each record of JSON as one line, and count them."""
    count = 0
    for count, record in enumerate(records, start=1):
        if count % _RECORDS_PER_CHECK == 1:
            check_deadline()
        # In valid JSON, a line end can only lie between values.
        file.write(record.encode().replace(b"\n", b" ").replace(b"\r", b" ") + b"\n")
    return count


class RecordLines(JsonFile):
    """What `write_records` has written, as a part."""

    omits_nulls = True

    def __init__(self, reading: Reading, open_: Opener, first_line: int = 1) -> None:
        text = TextFile(open_, reading.acquire.object, "utf-8", None, first_line)
        read = reading.acquire.read.model_copy(update={"format": "jsonl", "records": None})
        super().__init__(text, read, "jsonl", only=reading.declared if reading.drops_others else None)

    @cached_property
    def _keys(self) -> dict[str, str]:
        if self.seen_keys.has_texts and not self.seen_keys.kinds:
            raise TerminalError(
                f"no record of `{self.name}` is a JSON object with keys; check `read.records`"
            )
        return super()._keys


def opener_of(file: IO[bytes], start: int, end: int) -> Opener:
    """Give a stretch of a file as a file of its own. Closing that leaves the whole one open."""
    return lambda: io.BufferedReader(_Stretch(file.fileno(), start, end))


class _Stretch(io.RawIOBase):
    def __init__(self, descriptor: int, start: int, end: int) -> None:
        self._descriptor, self._start, self._size = descriptor, start, end - start
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self._size)[whence], 0)
        return self._position

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer)
        size = max(min(len(view), self._size - self._position), 0)
        data = os.pread(self._descriptor, size, self._start + self._position)
        view[: len(data)] = data
        self._position += len(data)
        return len(data)
