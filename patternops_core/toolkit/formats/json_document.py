"""A JSON document's records, each as its own text. They are streamed, so only a record's size is limited."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

from patternops_core.contracts.errors import TerminalError, UnclearFileError
from patternops_core.toolkit.formats.constants import cut
from patternops_core.toolkit.formats.header import HeaderTest
from patternops_core.toolkit.formats.text import BLOCK_BYTES, MAX_RECORD_BYTES, TextFile

_SECOND_LINE = re.compile(r"[\r\n][ \t]*\S")
_SIGN = re.compile(r"[ \t\r\n]*(.?)", re.S)
_COMMA = re.compile(r"[ \t\r\n]*,[ \t\r\n]*(?=\{)")
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, strict=False)


def is_document(file: TextFile, *, named_so: bool) -> bool:
    """JSON Lines has a whole value on its first line, and more after it."""
    start, more = "", None
    for text in file.texts():
        start = (start + text).lstrip()
        more = _SECOND_LINE.search(start) if "\n" in start or "\r" in start else None
        if more or len(start) > MAX_RECORD_BYTES:
            break
    first = start[: more.start()] if more else start
    if not first.startswith("[") and not (named_so and first):
        return False
    try:
        _DECODER.decode(first if more else "")
    except (ValueError, RecursionError):
        return True
    return False


def records_of(file: TextFile, path: str | None, is_record: HeaderTest | None) -> Iterator[pa.Array]:
    """Yield the records in blocks, each with a line feed at its end."""
    texts, size = [], 0
    for text in _Document(file).records(path, is_record):
        texts.append(f"{text}\n".encode())
        if (size := size + len(text)) >= BLOCK_BYTES:
            yield cut(b"".join(texts), map(len, texts))
            texts, size = [], 0
    if texts:
        yield cut(b"".join(texts), map(len, texts))


class _Document:
    """Walks the lists and objects around the records. The standard parser reads each value in them."""

    def __init__(self, file: TextFile) -> None:
        self._name, self._pieces = file.name, file.texts()
        self._text, self._at, self._line, self._column = "", 0, 1, 0
        self._found = False

    def records(self, path: str | None, is_record: HeaderTest | None) -> Iterator[str]:
        if not self._sign():
            return
        while self._sign() == "{" and not path:
            record, text = self._value()
            if (paths := _list_paths(record)) and not (is_record and is_record(list(record))):
                raise self._needs_path(paths)
            self._found = True
            yield text
        if not self._found:
            yield from self._below(path.split(".") if path else [])
        if self._sign():
            raise self._invalid(self._at)
        if not self._found:
            place = f"at `{path}`; fix the file or `read.records`" if path else "at its top; fix the file"
            raise TerminalError(f"`{self._name}` has no list of records {place}")

    def _below(self, steps: Sequence[str] | None, depth: int = 0) -> Iterator[str]:
        """Read one value, and yield the items of the list at these steps in it. None leads nowhere."""
        sign = self._sign()
        if sign == "[" and steps is not None and not steps:
            self._found = True
            for _ in self._members("]"):
                yield from self._objects()
                yield self._value()[1]
        elif sign in ("[", "{") and (steps or depth < 2):
            for key in self._members("]" if sign == "[" else "}"):
                on_path = steps and key == steps[0]
                yield from self._below(steps[1:] if steps and on_path else None, 0 if on_path else depth + 1)
        else:
            self._value()

    def _objects(self) -> Iterator[str]:
        """Read on in a list for as long as a whole object, and the start of another, are at hand."""
        text, decode, comma = self._text, _DECODER.raw_decode, _COMMA.match
        with suppress(ValueError, RecursionError):
            while more := comma(text, end := decode(text, self._at)[1]):
                yield text[self._at : end]
                self._at = more.end()

    def _members(self, closing: str) -> Iterator[str]:
        """Yield each key, or each place in a list. The caller reads the value."""
        self._at, place = self._at + 1, 0
        while self._sign() != closing:
            key = place if closing == "]" else self._value()[0]
            if closing == "}":
                self._pass(":")
            yield str(key)
            place += 1
            if self._sign() != closing:
                self._pass(",")
        self._at += 1

    def _pass(self, sign: str) -> None:
        if self._sign() != sign:
            raise self._invalid(self._at)
        self._at += 1

    def _sign(self) -> str:
        """Go to the next character that is no white space, and return it. Empty at the end."""
        while True:
            found = _SIGN.match(self._text, self._at)
            assert found
            self._at = found.start(1)
            if found[1] or not self._read_on():
                return found[1]

    def _value(self) -> tuple[Any, str]:
        self._sign()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
                # A number at the end of the text may go on in the next piece.
                if len(self._text) - end > 2 or not self._read_on():
                    start, self._at = self._at, end
                    return value, self._text[start:end]
            except json.JSONDecodeError as error:
                may_go_on = error.msg.startswith("Unterminated") or len(self._text) - error.pos < 10
                if not may_go_on or not self._read_on():
                    raise self._invalid(error.pos) from None
            except RecursionError:
                raise TerminalError(
                    f"`{self._name}` has a record that is nested too deeply; flatten it"
                ) from None
            if len(self._text) - self._at > MAX_RECORD_BYTES + BLOCK_BYTES:
                raise TerminalError(
                    f"`{self._name}` has a record over the limit of {MAX_RECORD_BYTES >> 20} MB; if the "
                    "records "
                    "are in a list inside it, give their path, like `read: {records: data.items}`"
                )

    def _read_on(self) -> bool:
        if not (piece := next(filter(None, self._pieces), "")):
            return False
        self._line, self._column = self._place(self._at)
        self._text, self._at = self._text[self._at :] + piece, 0
        return True

    def _place(self, at: int) -> tuple[int, int]:
        lines = self._text.count("\n", 0, at)
        return self._line + lines, at - self._text.rfind("\n", 0, at) - 1 + (0 if lines else self._column)

    def _invalid(self, at: int) -> TerminalError:
        line, column = self._place(at)
        return TerminalError(
            f"`{self._name}` is not valid JSON at line {line}, column {column + 1}; fix it, or if it has "
            "one record a line, set `read: {format: jsonl}`"
        )

    def _needs_path(self, paths: Sequence[str]) -> TerminalError:
        return UnclearFileError(
            f"`{self._name}` is one object with a list inside; give the path to its records, like "
            "`read: {records: data.items}`, or declare the object's own columns",
            guesses=[{"records": path} for path in paths[:1]],
        )


def _list_paths(record: dict[str, Any]) -> list[str]:
    """The paths to the lists of objects, or empty lists, among its objects. The longest list comes first."""
    lengths, objects = {}, [("", record)]
    while objects:
        prefix, members = objects.pop()
        for key, value in members.items():
            if isinstance(value, dict):
                objects.append((f"{prefix}{key}.", value))
            elif isinstance(value, list) and (not value or isinstance(value[0], dict)):
                lengths[prefix + key] = len(value)
    return sorted(lengths, key=lambda path: -lengths[path])
