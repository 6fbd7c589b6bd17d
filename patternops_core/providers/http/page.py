"""Takes a response apart: its records, each as the text that was sent, and the envelope around them.

The engine would take some milliseconds for each page. The standard library finds where a record ends, and
the engine later reads all pages at once.
"""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from patternops_core.contracts.errors import TerminalError, TransientError
from patternops_core.providers.http.transport import Answer
from patternops_core.toolkit.formats.header import HeaderTest

ABSENT: Any = object()


class Number(str):
    """A JSON number as it was written, so that a cursor goes back digit for digit."""

    __slots__ = ()


_DECODER = json.JSONDecoder(parse_int=Number, parse_float=Number)
_SPACE = re.compile(r"[ \t\r\n]*")


@dataclass(frozen=True)
class Page:
    answer: Answer
    records: list[str]
    envelope: Any = None
    """The body without its records. Numbers are text."""
    steps: Sequence[str] = ()
    """The path to the records."""
    has_list: bool = True

    @property
    def holders(self) -> list[Any]:
        """The values on the way to the records, from the envelope inwards."""
        return list(accumulate(self.steps, value_at, initial=self.envelope))

    @property
    def is_null(self) -> bool:
        """Whether null stands in the place of the records, or of what would hold them."""
        return None in self.holders

    def in_last_record(self, path: str) -> Any:
        return value_at(_DECODER.decode(self.records[-1]), path)


def read_page(answer: Answer, path: str | None, is_record: HeaderTest | None, subject: str) -> Page:
    if answer.head.status_code == 204:
        return Page(answer, [])
    text = _text(answer, subject)
    scanner, steps = _Scanner(text), path.split(".") if path else []
    try:
        envelope = scanner.document(steps)
    except RecursionError:
        raise TerminalError(f"{subject} is nested too deeply to be read") from None
    except ValueError:
        if answer.may_be_cut and text.lstrip()[:1] in "[{":
            raise TransientError(f"{subject} is not valid JSON, and may have been cut short") from None
        raise TerminalError(
            f"{subject} is not JSON; check `object`, and whether the server sent a login page instead"
        ) from None
    # Only declared columns tell a lone record from an envelope, or from an error sent as a success.
    if not path and isinstance(envelope, dict) and is_record and is_record(list(envelope)):
        return Page(answer, [text])
    return Page(answer, scanner.records, envelope, steps, has_list=scanner.found)


def value_at(value: Any, path: str) -> Any:
    """Follow a dotted path. A key may itself hold dots, as `@odata.nextLink` does."""
    members = {str(index): item for index, item in enumerate(value)} if isinstance(value, list) else value
    if not isinstance(members, dict):
        return ABSENT
    step, _, rest = path.partition(".")
    return members[path] if path in members else value_at(members.get(step), rest)


def _text(answer: Answer, subject: str) -> str:
    for encoding in (json.detect_encoding(answer.body), answer.head.charset_encoding or "utf-8"):
        try:
            return answer.body.decode(encoding)
        except (UnicodeError, LookupError):
            continue
    if answer.may_be_cut:
        raise TransientError(f"{subject} is not UTF-8, and may have been cut short")
    raise TerminalError(f"{subject} is not JSON in UTF-8, nor in a charset that it names; check `object`")


class _Scanner:
    """Walks down to the records by hand, and leaves every other value to the decoder."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._at = 0
        self.found = False
        self.records: list[str] = []

    def document(self, steps: Sequence[str]) -> Any:
        value = self._value(steps)
        if self._peek():
            raise ValueError
        return value

    def _value(self, steps: Sequence[str] | None) -> Any:
        """Read one value. `steps` lead from it to the records, or are None if it is not on that path."""
        token = self._peek()
        if steps and token == "{":
            return {key: self._value(steps[1:] if key == steps[0] else None) for key in self._keys()}
        if steps and token == "[":
            return [self._value(steps[1:] if str(at) == steps[0] else None) for at in self._items("]")]
        if steps is not None and token == "[":
            self.found = True
            for _ in self._items("]"):
                start = self._at
                self._at = _DECODER.raw_decode(self._text, start)[1]
                self.records.append(self._text[start : self._at])
            return []
        value, self._at = _DECODER.raw_decode(self._text, self._at)
        return value

    def _keys(self) -> Iterator[str]:
        for _ in self._items("}"):
            if self._peek() != '"':
                raise ValueError
            key = self._value(None)
            self._expect(":")
            yield key

    def _items(self, closing: str) -> Iterator[int]:
        """Yield at the start of each item, for the caller to read it."""
        self._at += 1
        count = 0
        while self._peek() != closing:
            if count:
                self._expect(",")
                self._peek()
            yield count
            count += 1
        self._at += 1

    def _expect(self, token: str) -> None:
        if self._peek() != token:
            raise ValueError
        self._at += 1

    def _peek(self) -> str:
        if space := _SPACE.match(self._text, self._at):
            self._at = space.end()
        return self._text[self._at : self._at + 1]
