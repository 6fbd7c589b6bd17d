"""A file as pieces that an engine's executors read, each with the same reader as the worker would use."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import pyarrow as pa

from patternops_core.contracts.connection import Part, Reading
from patternops_core.contracts.errors import TransientError
from patternops_core.contracts.provider import Site
from patternops_core.contracts.relation import SeeksHeader
from patternops_core.toolkit.formats import ranges, text
from patternops_core.toolkit.formats.delimited import DelimitedFile
from patternops_core.toolkit.formats.dialect import Dialect
from patternops_core.toolkit.formats.endings import suffixes
from patternops_core.toolkit.formats.header import HeaderTest
from patternops_core.toolkit.formats.json_records import JsonFile, SeenKeys
from patternops_core.toolkit.formats.parquet import ParquetFile
from patternops_core.toolkit.formats.ranges import DelimitedRange, TextRange
from patternops_core.toolkit.formats.readers import open_file
from patternops_core.toolkit.formats.text import TextFile
from patternops_core.toolkit.storage.folder import ConnectionFolder, Entry
from patternops_core.toolkit.storage.opening import open_folder
from patternops_core.toolkit.storage.options import CloudOptions, S3Options

PIECE_BLOCKS = 16


class _OpenFile:
    """Passes a part's calls on to the reader of its format."""

    _reader: Part
    _folder: ConnectionFolder
    entry: Entry

    @property
    def name(self) -> str:
        return self.entry.name

    @property
    def columns(self) -> Sequence[tuple[str, pa.DataType | str]]:
        return self._reader.columns

    @property
    def omits_nulls(self) -> bool:
        return getattr(self._reader, "omits_nulls", False)

    def expect(self, is_header: HeaderTest) -> None:
        if isinstance(self._reader, SeeksHeader):
            self._reader.expect(is_header)

    def read(self, wanted: Mapping[int, str | None], warn: Callable[[str], None]) -> Iterator[pa.RecordBatch]:
        return self._reader.read(wanted, warn)

    def refuse_changed(self) -> None:
        """An object needs no check, since each request names its version."""
        if self._folder.is_local and self._folder.entry(self.name) != self.entry:
            raise TransientError(f"`{self.name}` changed while it was being read")


@dataclass
class _Piece(_OpenFile):
    """Blocks of a text file or row groups of a Parquet file, from `start` up to `stop` or the end.

    It opens its folder only once it is on the executor. There, a file with the listed size and times is
    taken to be the listed file.
    """

    location: str
    s3: S3Options
    entry: Entry
    fields: dict[str, Any]
    """Those of the Reading."""
    start: int = 0
    stop: int | None = None
    first_line: int = 1
    end_line: int | None = None
    keys: SeenKeys | None = None
    dialect: Dialect | None = None

    def digest(self) -> str:
        digest = self._folder.digest(self.entry)
        self.refuse_changed()
        return digest

    def survey(self) -> tuple[int, SeenKeys | None]:
        """Count a range's lines, and find the keys of JSON records."""
        self.refuse_changed()
        keys = self._reader.seen_keys if isinstance(self._reader, JsonFile) else None
        lines = self._range.count_lines() if self.stop else 0
        self.refuse_changed()
        return lines, keys

    def read(self, wanted: Mapping[int, str | None], warn: Callable[[str], None]) -> Iterator[pa.RecordBatch]:
        self.refuse_changed()
        yield from self._reader.read(wanted, warn)
        self.refuse_changed()

    @cached_property
    def _folder(self) -> ConnectionFolder:  # type: ignore[override]
        return open_folder(self.location, CloudOptions(s3=self.s3), Site(Path(), Path()))

    @property
    def _range(self) -> TextRange:
        open_ = partial(self._folder.open, self.entry)
        return TextRange(open_, self.name, None, None, self.first_line, self.start, self.stop)

    @cached_property
    def _reader(self) -> Part:  # type: ignore[override]
        open_, reading = partial(self._folder.open, self.entry), Reading(**self.fields)
        reader, read = open_file(open_, self.name, reading), reading.acquire.read
        if self.start or self.stop:
            if isinstance(reader, ParquetFile):
                reader.row_groups = range(self.start, self.stop or reader.count_row_groups())
            elif isinstance(reader, JsonFile):
                reader = JsonFile(self._range, read.model_copy(update={"format": "jsonl"}), "jsonl")
            else:
                whole = TextFile(open_, self.name, None, None)
                reader = DelimitedRange(whole, reading, self._range, self.end_line)
        if isinstance(reader, DelimitedFile):
            reader.known_dialect = self.dialect
        if self.keys and isinstance(reader, JsonFile):
            reader.seen_keys = self.keys
        return reader


class DivisibleFile(_OpenFile):
    def __init__(self, folder: ConnectionFolder, entry: Entry, reading: Reading) -> None:
        self._folder, self.entry, self._reading = folder, entry, reading
        self._reader = open_file(partial(folder.open, entry), entry.name, reading)
        self._first_lines: list[int] | None = None

    @property
    def size(self) -> int:
        return self.entry.size

    def digest_task(self) -> Callable[[], str] | None:
        return self._whole().digest if self._folder.is_local else None

    def surveys(self) -> Sequence[Callable[[], object]] | None:
        match self._reader:
            case JsonFile(has_independent_lines=True):
                return [each.survey for each in self._divided()]
            case DelimitedFile():
                return [each.survey for each in self._divided()[:-1]]
            case ParquetFile():
                return []
        return None

    def take_surveys(self, results: Sequence[Any]) -> None:
        if None in results:
            return
        self._first_lines = list(accumulate((lines for lines, _ in results), initial=1))
        if isinstance(self._reader, JsonFile):
            found = [keys for _, keys in results]
            if keys := ranges.joined_keys(found) if found[1:] else found[0]:
                self._reader.seen_keys = keys

    def pieces(self, *, whole: bool) -> Sequence[Part]:
        if isinstance(self._reader, ParquetFile) and not whole:
            return self._divided()
        found: dict[str, Any] = {
            "keys": self._reader.seen_keys if isinstance(self._reader, JsonFile) else None,
            "dialect": self._reader.dialect if isinstance(self._reader, DelimitedFile) else None,
        }
        if whole or not (lines := self._first_lines):
            return [replace(self._whole(), **found)]
        return [
            replace(each, first_line=lines[at], end_line=each.stop and lines[at + 1], **found)
            for at, each in enumerate(self._divided())
        ]

    def joined_warnings(self, warnings: Sequence[str]) -> list[str]:
        return ranges.joined_warnings(warnings)

    def _divided(self) -> list[_Piece]:
        """The last piece takes what is left over, so that none is small."""
        read, whole = self._reading.acquire.read, self._whole()
        count = self.size // (PIECE_BLOCKS * text.BLOCK_BYTES)
        skips_rows = read.footer_rows or read.first_data_row or read.subtotals == "skip"
        if count < 2 or skips_rows or suffixes(self.name)[1] or read.encoding not in (None, "utf-8"):
            return [whole]
        starts = [at * PIECE_BLOCKS for at in range(count)]
        if isinstance(self._reader, ParquetFile):
            groups = self._reader.count_row_groups()
            starts = sorted({at * groups // count for at in range(count)})
        return [replace(whole, start=start or 0, stop=stop) for start, stop in pairwise([*starts, None])]

    def _whole(self) -> _Piece:
        access = self._folder.storage_options() or {}
        s3 = S3Options(
            endpoint=access.get("aws_endpoint_url"),
            region=access.get("aws_region"),
            access_key=access.get("aws_access_key_id"),
            secret_key=access.get("aws_secret_access_key"),
            session_token=access.get("aws_session_token") or None,
            ca_file=access.get("certificate_path"),
        )
        # The others are functions of the attempt, and parameters.
        plain = ("acquire", "scratch", "exact", "declared", "known_names", "drops_others")
        fields = {name: getattr(self._reading, name) for name in plain}
        return _Piece(self._folder.locate(), s3, self.entry, fields)
