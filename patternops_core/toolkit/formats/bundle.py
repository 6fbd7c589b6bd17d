"""A file that holds several pieces of one table, as a zip holds files and a workbook holds sheets."""

import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import IO, Any, cast

import pyarrow as pa
import pyarrow.compute as pc

from patternops_core.contracts.connection import Part
from patternops_core.contracts.errors import TerminalError, classify_os_error
from patternops_core.contracts.relation import QUOTED, SOURCE, UNTYPED
from patternops_core.sql.naming import loose_name
from patternops_core.toolkit.formats.header import HeaderTest
from patternops_core.toolkit.formats.sheet import SHEET_NAME
from patternops_core.toolkit.formats.text import Opener

MAX_MEMBERS = 2000
MAX_RATIO = 200
"""Tables pack to a tenth, or a fiftieth. It is heeded only above `FREE_BYTES`."""
FREE_BYTES = 256 << 20


def members_of(open_: Opener, name: str) -> dict[str, Opener]:
    """Each file that is not hidden, by its name in the zip."""
    file = _SharedFile(open_, name)
    with file.held():
        archive = zipfile.ZipFile(cast(IO[bytes], file))
    files = [each for each in archive.infolist() if not each.is_dir()]
    if len(files) > MAX_MEMBERS:
        raise TerminalError(f"`{name}` is over the limit of {MAX_MEMBERS:,} files; unpack it")
    packed, unpacked = (sum(getattr(each, size) for each in files) for size in ("compress_size", "file_size"))
    if unpacked > max(FREE_BYTES, MAX_RATIO * packed):
        raise TerminalError(f"`{name}` unpacks to over the limit of {MAX_RATIO} times its size; unpack it")
    if any(each.flag_bits & 1 for each in files):
        raise TerminalError(f"`{name}` has a password; unpack it")
    if len({each.filename for each in files}) < len(files):
        raise TerminalError(f"`{name}` holds two files of one name; pack it again with the one that is meant")
    return {
        each.filename: partial(_member, file, archive, each)
        for each in sorted(files, key=lambda each: each.filename)
        if not any(step.startswith(".") and step.strip(".") for step in each.filename.split("/"))
    }


class _SharedFile:
    """Open only while a member is read, so that the zip's directory is parsed once and no handle is kept."""

    def __init__(self, open_: Opener, name: str) -> None:
        self._open, self._name = open_, name
        self._streams: list[IO[bytes]] = []

    def __getattr__(self, name: str) -> Any:
        if name not in ("read", "seek", "tell", "seekable"):
            raise AttributeError(name)
        return lambda *arguments: getattr(self._streams[-1], name)(*arguments)

    @contextmanager
    def held(self) -> Iterator[None]:
        try:
            with self._open() as stream:
                self._streams.append(stream)
                try:
                    yield
                finally:
                    self._streams.remove(stream)
        except (zipfile.BadZipFile, zlib.error, EOFError):
            raise TerminalError(f"`{self._name}` is cut short, or is no zip file; replace it") from None
        except NotImplementedError:
            raise TerminalError(
                f"`{self._name}` is packed by a method that cannot be read, such as Deflate64; unpack it"
            ) from None
        except OSError as error:
            if error.errno is None:
                raise
            raise classify_os_error(error, f"read `{self._name}`") from None


@contextmanager
def _member(file: _SharedFile, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[IO[bytes]]:
    with file.held(), archive.open(member) as stream:
        yield stream


_Key = tuple[str, int]
"""A column's name without case and spaces, and how many before it have that name."""


class Bundle:
    """Its pieces' rows under one name. With several, `_source` is `name:piece.line`, from piece 1."""

    def __init__(self, name: str, pieces: Callable[[HeaderTest | None], Sequence[Part]], fix: str) -> None:
        """`fix` says what to do about pieces that are different tables."""
        self.name, self._find_pieces, self._fix = name, pieces, fix
        self._is_header: HeaderTest | None = None
        self._passed_over: list[str] = []

    def expect(self, is_header: HeaderTest) -> None:
        self._is_header = is_header

    @cached_property
    def columns(self) -> Sequence[tuple[str, pa.DataType | str]]:
        found: dict[_Key, tuple[str, pa.DataType | str]] = {}
        for piece in self._pieces:
            for key, (name, kind) in zip(_keys(piece), piece.columns, strict=True):
                name, earlier = found.get(key, (name, kind))
                if earlier != kind and {earlier, kind} != {UNTYPED, QUOTED}:
                    raise TerminalError(f"`{name}` has another type in `{piece.name}`; {self._fix}")
                found[key] = name, kind if earlier == kind else UNTYPED
        return list(found.values())

    def read(self, wanted: Mapping[int, str | None], warn: Callable[[str], None]) -> Iterator[pa.RecordBatch]:
        for name in self._passed_over:
            warn(f"`{name}` has none of the table's columns, and was not read")
        keys = _keys(self)
        for number, piece in enumerate(self._pieces, start=1):
            places = {key: place for place, key in enumerate(_keys(piece))}
            start = f"{self.name}:{number}." if len(self._pieces) > 1 else f"{self.name}:"
            for batch in piece.read({places[keys[index]]: type_ for index, type_ in wanted.items()}, warn):
                lines = pc.utf8_slice_codeunits(batch[SOURCE], len(piece.name) + 1)
                sources = pc.utf8_rtrim(pc.binary_replace_slice(lines, 0, 0, start), ":.")
                yield batch.set_column(len(wanted), SOURCE, sources)

    @cached_property
    def _pieces(self) -> list[Part]:
        """Those with the table's columns. One that has only some of them may be a misspelt piece of it."""
        pieces, test = [each for each in self._find_pieces(self._is_header) if each.columns], self._is_header
        fitting = [each for each in pieces if not test or test([name for name, _ in each.columns])]
        if not fitting:
            return pieces[:1]
        keys = set(_keys(fitting[0]))
        for each in pieces:
            own = set(_keys(each))
            if own != keys and (each in fitting or own & keys - {(SHEET_NAME, 0)}):
                raise TerminalError(f"`{each.name}` has other columns than `{fitting[0].name}`; {self._fix}")
        self._passed_over = [each.name for each in pieces if each not in fitting]
        return fitting


def _keys(part: Part) -> list[_Key]:
    seen: Counter[str] = Counter()
    keys = []
    for name, _ in part.columns:
        keys.append((loose := loose_name(name), seen[loose]))
        seen[loose] += 1
    return keys
