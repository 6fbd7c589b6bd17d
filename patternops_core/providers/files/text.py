"""A text file as blocks of whole lines in UTF-8."""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from patternops_core.contracts.errors import TerminalError, classify_os_error

BLOCK_BYTES = 4 << 20
MAX_RECORD_BYTES = 32 << 20


@dataclass(frozen=True)
class TextFile:
    path: Path
    name: str
    encoding: str | None
    compression: str | None

    def blocks(self) -> Iterator[bytes]:
        """Each block ends with a line end."""
        rest = b""
        for chunk in self._utf8_chunks():
            data = rest + chunk
            # A carriage return at the very end may be half of a CRLF.
            cut = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
            if cut:
                yield data[:cut]
            rest = data[cut:]
            if len(rest) > MAX_RECORD_BYTES:
                raise TerminalError(f"`{self.name}` has a line over the limit of {MAX_RECORD_BYTES >> 20} MB")
        if rest:
            yield rest if rest.endswith(b"\r") else rest + b"\n"

    def positions(self, lines: pa.Array) -> pa.Array:
        """`file:line`, for each of the lines."""
        return pc.binary_join_element_wise(self.name, lines.cast(pa.string()), ":")

    def _utf8_chunks(self) -> Iterator[bytes]:
        decoder, encoding, lines = None, "", 0
        for chunk in self._chunks():
            if decoder is None:
                encoding = self._encoding_of(chunk)
                decoder = codecs.getincrementaldecoder(encoding)()
            elif encoding == "utf-8-sig" and chunk and chunk.isascii() and not decoder.getstate()[0]:
                lines += chunk.count(b"\n")
                yield chunk
                continue
            try:
                text = decoder.decode(chunk, final=not chunk)
            except UnicodeError as error:
                line = lines + chunk.count(b"\n", 0, getattr(error, "start", 0)) + 1
                raise TerminalError(
                    f"`{self.name}` is not {self.encoding or 'UTF-8'} at line {line}; "
                    "say what it is, like `read: {encoding: cp1252}`"
                ) from None
            lines += text.count("\n")
            yield text.encode()

    def _encoding_of(self, start: bytes) -> str:
        if self.encoding:
            return "utf-8-sig" if codecs.lookup(self.encoding).name == "utf-8" else self.encoding
        if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            return "utf-16"
        if b"\0" in start[:64]:
            raise TerminalError(f"`{self.name}` is not UTF-8 text; set `read.format` or `read.encoding`")
        return "utf-8-sig"

    def _chunks(self) -> Iterator[bytes]:
        """The last one is empty."""
        try:
            with self.path.open("rb") as file, pa.input_stream(file, compression=self.compression) as stream:
                while chunk := stream.read(BLOCK_BYTES):
                    yield chunk
        except OSError as error:
            if error.errno is None and self.compression:
                raise TerminalError(
                    f"`{self.name}` is cut short, or is not {self.compression}; replace it"
                ) from None
            raise classify_os_error(error, f"read `{self.name}`") from None
        yield b""
