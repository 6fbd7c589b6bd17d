"""An expectation's `kwargs`, checked as they are read and written as SQL."""

import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from patternops_core.contracts.suite import NUMBERS
from patternops_core.definition.problems import listed

Parts = dict[str, Any]
"""Fields of an Expectation."""

_WITHOUT_EFFECT = frozenset({"batch_id", "catch_exceptions", "include_config", "result_format"})
_COMPARABLE = {bool: ("boolean",), int: NUMBERS, float: NUMBERS, str: ("text",)}
_DAY, _CLOCK = r"\d{4}-\d\d?-\d\d?", r"\d\d?:\d\d(:\d\d(\.\d+)?)?"
# What else a text can stand for. An engine would cut a time of day off to compare it with a date.
_FORMATS = {
    "date": rf"{_DAY}([T ]00:00(:00(\.0+)?)?)?",
    "datetime": rf"{_DAY}([T ]{_CLOCK})?",
    "timestamp": rf"{_DAY}([T ]{_CLOCK}(Z|[+-]\d\d(:?\d\d)?)?)?",
    "time": _CLOCK,
}
_LONGEST_SUMMARY = 200


def unquoted(columns: Sequence[str]) -> list[str]:
    return [each.strip('"') for each in columns]


def _temporal_types(value: object) -> tuple[str, ...]:
    text = value if isinstance(value, str) else ""
    return tuple(name for name, pattern in _FORMATS.items() if re.fullmatch(pattern, text))


class UntranslatableError(Exception):
    """Says why, and how to fix it."""


class Arguments:
    def __init__(self, given: Mapping[str, Any], our_name: Callable[[str], str]) -> None:
        self._given = {key: value for key, value in given.items() if value is not None}
        self._unread = set(self._given) - _WITHOUT_EFFECT
        self.our_name = our_name
        self.takes: dict[str, tuple[str, ...]] = {}

    @property
    def subjects(self) -> list[str]:
        """The columns that it is about, to name it by."""
        names = [self._given.get(key) for key in ("column", "column_A", "column_B")]
        several = self._given.get("column_list")
        if isinstance(several, list) and len(several) <= 3:
            names += several
        return [self.our_name(name) for name in names if isinstance(name, str)]

    @property
    def summary(self) -> str:
        """The arguments as text, without sets of values, which may list what a mask hides."""
        shown = (
            f"{key}={json.dumps(value, ensure_ascii=False)}"
            for key, value in sorted(self._given.items())
            if key not in _WITHOUT_EFFECT and not isinstance(value, dict) and not key.startswith("value_")
        )
        return ", ".join(shown)[:_LONGEST_SUMMARY]

    def get(self, key: str, kinds: type | tuple[type, ...], default: Any = None) -> Any:
        self._unread.discard(key)
        value = self._given.get(key, default)
        if isinstance(value, dict) and "$PARAMETER" in value:
            raise UntranslatableError(f"`{key}` is a suite parameter, which has no value here; write it out")
        if value is not None and not isinstance(value, kinds):
            raise UntranslatableError(f"`{key}` cannot be a {type(value).__name__}; fix it")
        return value

    def need(self, key: str, kinds: type | tuple[type, ...]) -> Any:
        if (value := self.get(key, kinds)) is None:
            raise UntranslatableError(f"`{key}` is missing; add it")
        return value

    def texts(self, key: str) -> list[str]:
        found: list[str] = self.need(key, list)
        if not found or not all(isinstance(each, str) for each in found):
            raise UntranslatableError(f"`{key}` must list some text; fix it")
        return found

    def choice(self, key: str, choices: Sequence[str]) -> str:
        """Read an argument that has one of these values. The first is the default."""
        chosen: str = self.get(key, str, choices[0])
        if chosen not in choices:
            raise UntranslatableError(f"`{key}` is none of {listed(choices)}; choose one")
        return chosen

    def mostly(self) -> float:
        share = self.get("mostly", (int, float), 1)
        if not 0 <= share <= 1:
            raise UntranslatableError("`mostly` is not between 0 and 1; fix it")
        return float(share)

    def column(self, key: str = "column", families: tuple[str, ...] = ()) -> str:
        return self.quoted(self.need(key, str), families)

    def quoted(self, theirs: str, families: tuple[str, ...] = ()) -> str:
        column = f'"{self.our_name(theirs)}"'
        if families:
            self._narrow(column, families)
        return column

    def literal(self, value: object, column: str | None = None) -> str:
        """Write a value to compare `column` with. Types must match, since pandas does not take '1' for 1."""
        if type(value) not in _COMPARABLE or (isinstance(value, float) and not math.isfinite(value)):
            raise UntranslatableError("only text, finite numbers and booleans can be compared; fix it")
        if column:
            self._narrow(column, _COMPARABLE[type(value)] + _temporal_types(value))
        if isinstance(value, str):
            return "'{}'".format(value.replace("'", "''"))
        return f"cast('{value!r}' as double)" if isinstance(value, float) else str(value).lower()

    def is_in(self, column: str, values: Sequence[object]) -> str:
        literals = [self.literal(each, column) for each in values if each is not None]
        return f"{column} in ({', '.join(literals)})" if literals else "false"

    def between(self, measure: str, column: str | None = None) -> str:
        """Write the test of a measure's bounds.

        They have `column`'s type if it is given, else are numbers.
        """
        tests = []
        for end, sign in (("min", ">"), ("max", "<")):
            bound = self.get(f"{end}_value", (int, float, str) if column else (int, float))
            strict = self.get(f"strict_{end}", bool)
            if bound is not None:
                tests.append(f"{measure} {sign}{'' if strict else '='} {self.literal(bound, column)}")
        return " and ".join(tests) or f"{measure} is not null"

    def refuse_unread(self) -> None:
        if unknown := sorted(key for key in self._unread if self._given[key] is not False):
            raise UntranslatableError(f"it cannot be run with {listed(unknown)}; remove that")

    def _narrow(self, column: str, families: tuple[str, ...]) -> None:
        name = column.strip('"')
        self.takes[name] = tuple(each for each in self.takes.get(name, families) if each in families)
        if not self.takes[name]:
            raise UntranslatableError(f"it takes `{name}` for both text and a number; choose one")
