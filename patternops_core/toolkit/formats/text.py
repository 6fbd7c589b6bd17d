"""A text file as blocks of whole lines in UTF-8."""

import codecs
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import islice
from typing import IO, TypeVar

import pyarrow as pa

from patternops_core.contracts.errors import EncodingError, TerminalError, classify_os_error

BLOCK_BYTES = 4 << 20
MAX_RECORD_BYTES = 32 << 20

Opener = Callable[[], AbstractContextManager[IO[bytes]]]

_Piece = TypeVar("_Piece")
_Result = TypeVar("_Result")
_THREADS = min(8, os.cpu_count() or 1)
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


@dataclass(frozen=True)
class TextFile:
    open: Opener
    name: str
    encoding: str | None
    compression: str | None
    first_line: int = 1

    def blocks(self) -> Iterator[bytes]:
        """Each block ends with a line end, but for the last one if the file does not."""
        rest = b""
        for data in self._utf8():
            # A carriage return at the very end may be half of a CRLF.
            last = data.rfind(b"\n")
            cut = max(last, data.rfind(b"\r", last + 1, -1)) + 1
            if cut or (data and rest.endswith(b"\r")):
                yield rest + memoryview(data)[:cut]
                rest = b""
            rest += data[cut:]
            if len(rest) > MAX_RECORD_BYTES:
                raise TerminalError(f"`{self.name}` has a line over the limit of {MAX_RECORD_BYTES >> 20} MB")
        if rest:
            yield rest

    def texts(self) -> Iterator[str]:
        return map(bytes.decode, self._utf8())

    def _utf8(self) -> Iterator[bytes]:
        """The text in pieces, read as its byte-order mark or `read.encoding` says, else as UTF-8."""
        decoder, is_plain = None, True
        for number, chunk in enumerate(self._chunks()):
            if decoder is None:
                marked = (name for mark, name in _BYTE_ORDER_MARKS.items() if chunk.startswith(mark))
                encoding = next(marked, self.encoding or "utf-8")
                decoder = codecs.getincrementaldecoder(encoding)()
            if number and encoding == "utf-8" and not decoder.getstate()[0] and chunk.isascii():
                yield chunk
                continue
            try:
                text = decoder.decode(chunk, final=not chunk)
            except UnicodeError as error:
                before = sum(each.count(b"\n") for each in islice(self._utf8(), number))
                line = before + 1 + chunk.count(b"\n", 0, getattr(error, "start", 0))
                raise self._misencoded(encoding, line) from None
            # UTF-16 with no mark is valid UTF-8, with a NUL after each letter.
            if not number and "\0" in text[:4]:
                raise self._misencoded(encoding, 1)
            # A code page decodes any bytes, so UTF-8 among its files would be garbled in silence.
            if len(text) == len(chunk) and is_plain and not (is_plain := chunk.isascii()) and _is_utf8(chunk):
                raise TerminalError(
                    f"`{self.name}` is UTF-8, but `read.encoding` is {encoding}; remove that key, or if "
                    "other files need it, save this one with a byte-order mark or in that encoding"
                )
            yield text.encode()

    def _misencoded(self, encoding: str, line: int) -> EncodingError:
        return EncodingError(
            f"`{self.name}` is not {encoding.upper().removesuffix('-SIG')} at line {line}; set "
            "`read.encoding` to what it is, such as cp1252, cp1250 or utf-16-le, or `read.format` if it is "
            "no text",
            guesses=[{"encoding": "cp1252"}],
        )

    def _chunks(self) -> Iterator[bytes]:
        """The last one is empty."""
        try:
            with self.open() as file, pa.input_stream(file, compression=self.compression) as stream:
                while chunk := stream.read(BLOCK_BYTES):
                    yield chunk
        except OSError as error:
            if error.errno is None and self.compression:
                raise TerminalError(
                    f"`{self.name}` is cut short, or is not {self.compression}; replace it"
                ) from None
            raise classify_os_error(error, f"read `{self.name}`") from None
        yield b""


def worked_ahead(
    work: Callable[[_Piece], _Result], pieces: Iterable[_Piece]
) -> Iterator[tuple[_Piece, Future[_Result]]]:
    """In order, with only a few in memory. An error in getting a piece comes after those before it."""
    waiting: deque[tuple[_Piece, Future[_Result]]] = deque()
    with ThreadPoolExecutor(_THREADS, "patternops-reader") as threads:
        try:
            for piece in pieces:
                waiting.append((piece, threads.submit(work, piece)))
                if len(waiting) > _THREADS:
                    yield waiting.popleft()
        except Exception:
            yield from waiting
            raise
        yield from waiting


def _is_utf8(start: bytes) -> bool:
    """Whether it is valid UTF-8 with a letter outside ASCII. Its last letter may be cut."""
    try:
        return not codecs.utf_8_decode(start, "strict", False)[0].isascii()
    except UnicodeError:
        return False
