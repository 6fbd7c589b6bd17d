"""What any message between a stage and its dbt process needs. Each is one line of JSON."""

from collections.abc import Callable
from dataclasses import fields
from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter

from patternops_core.contracts.data import Data
from patternops_core.contracts.errors import SAYING, StageError, TerminalError, TransientError
from patternops_core.definition.problems import printable

Message = TypeVar("Message")

_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)


def encode(message: object) -> bytes:
    return _adapter(type(message)).dump_json(message) + b"\n"


def decode(kind: type[Message], line: bytes) -> Message:
    message: Message = _adapter(kind).validate_json(line)
    return message


def fields_of(base: Any, value: object) -> dict[str, Any]:
    """Give the fields of a base class that a message shares with a request or an outcome."""
    return {each.name: getattr(value, each.name) for each in fields(base)}


class Failure(Data):
    what: str
    """It holds no value."""
    said: str = ""
    """dbt's or DuckDB's own words."""
    saw_rows: bool = False
    """If so, those words may quote a value."""
    transient: bool = False

    def as_error(self, *, withheld: bool = False) -> StageError:
        said = printable(self.said.strip(), keep="\n")
        message = f"{self.what}{SAYING if self.saw_rows else ': '}{said}" if said else self.what
        if withheld:
            message = (
                f"{self.what} (the message is withheld, since it may quote a value that must not be shown)"
            )
        return TransientError(message) if self.transient else TerminalError(message)


class BuildError(Exception):
    def __init__(self, what: str, said: str = "", *, saw_rows: bool = False, transient: bool = False) -> None:
        super().__init__(what)
        self.failure = Failure(what=what, said=said, saw_rows=saw_rows, transient=transient)
