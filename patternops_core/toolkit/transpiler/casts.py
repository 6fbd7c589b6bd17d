"""DuckDB's CAST and TRY_CAST, over the primitives that a dialect gives."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress

from sqlglot import exp

from patternops_core.definition.types import FALSE_WORDS, TRUE_WORDS, family, parse_value, precision_and_scale
from patternops_core.sql.build import value_text
from patternops_core.toolkit.transpiler.terms import (
    DATETIMES,
    DIGITS,
    INT32,
    INT128,
    INTEGERS,
    INTERVAL,
    NULL,
    UNKNOWN,
    Term,
    UnsupportedError,
    element_of,
    is_number,
    shown,
)

_TYPES = {
    **dict.fromkeys(("TEXT", "VARCHAR"), "text"),
    **dict.fromkeys(("TIMESTAMP", "TIMESTAMPNTZ", "DATETIME"), "datetime"),
    **dict.fromkeys(("VARBINARY", "BLOB"), "binary"),
    **{name.upper(): name for name in ("boolean", "date", "time", "json")},
    "INT": INT32,
    "BIGINT": "integer",
    "INT128": INT128,
    "DOUBLE": "float",
    "TIMESTAMPTZ": "timestamp",
}


_READ_FROM_TEXT = ("boolean", "time", "json", *DATETIMES)
_JSON_STRING = r'"(?:[^"\\\x00-\x1f]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+"'


class Casts(ABC):
    holds_intervals = True
    """Whether an interval is a value in the engine. Else it lasts only until it is added to something."""

    def __init__(self, zone: str = "UTC") -> None:
        self.zone = zone

    @staticmethod
    @abstractmethod
    def quoted(text: str) -> str:
        """Writes a text as a literal."""

    @staticmethod
    @abstractmethod
    def typed(sql: str, type_: str) -> Term:
        """Gives the SQL this type, by the engine's own cast."""

    def convert(self, term: Term, target: str, *, lenient: bool = False) -> Term:
        """Casts as DuckDB's CAST does, or as its TRY_CAST if `lenient`."""
        source = term.type
        if INTERVAL in (source, target) and not self.holds_intervals:
            raise UnsupportedError("an interval in this place", "add it to a date or a timestamp")
        if source == target:
            return term
        if UNKNOWN in (source, target):
            return Term(term.sql, target)
        if source == NULL:
            return self.from_null(term.sql, target)
        if target == "text" or (element_of(source) and target == "json"):
            return self._to_text(term, target)
        if source == "text" and (known := self._constant(term.constant, target)):
            return known
        if source == "text" and (is_number(target) or target in _READ_FROM_TEXT):
            return self.from_text(term, target, lenient)
        if is_number(source) and is_number(target):
            return self.between_numbers(term, target, lenient)
        if {source, target} <= set(DATETIMES) or (source, target) == ("datetime", "time"):
            return Term(self.between_datetimes(term, target), target)
        if source == "boolean" and is_number(target):
            return self.from_boolean(term, target, lenient)
        if is_number(source) and target == "boolean":
            return Term(f"({self.against_zero(term)} <> 0)", target)
        raise UnsupportedError(f"a cast from {shown(source)} to {shown(target)}")

    def _to_text(self, term: Term, target: str) -> Term:
        if term.type in ("binary", INTERVAL) or (text := self.as_text(term, target)) is None:
            raise UnsupportedError(f"{term.type} as text", "use strftime(), hex() or string_agg()")
        return Term(text, target)

    def _constant(self, text: object, target: str) -> Term | None:
        """Reads a literal here, so that the engine need not."""
        if not isinstance(text, str):
            return None
        if target == "binary":  # Beyond plain ASCII, DuckDB reads escapes.
            return Term(self.bytes_literal(text), target) if text.isascii() and "\\" not in text else None
        if target != INTERVAL and not element_of(target) and text == text.strip():
            with suppress(ValueError):
                return self.literal(text, target)
        return None

    def literal(self, text: str, target: str) -> Term | None:
        """Gives None, or raises ValueError, to leave the text to `from_text`."""
        return self.typed(self.quoted(value_text(parse_value(text, checked_as(target)))), target)

    def bytes_literal(self, text: str) -> str:
        return self.typed(self.quoted(text), "binary").sql

    def from_null(self, sql: str, target: str) -> Term:
        """Keeps what gave the NULL in the query, since an aggregate there decides how many rows it has."""
        null = self.typed("null", target)
        is_plain = sql in ("null", self.typed("null", NULL).sql)
        return null if is_plain else Term(f"(case when {sql} is null then {null.sql} end)", target)

    def from_boolean(self, term: Term, target: str, lenient: bool) -> Term:
        return self.typed(self.typed(term.sql, INT32).sql, target)

    def against_zero(self, number: Term) -> str:
        return number.sql

    def between_datetimes(self, term: Term, target: str) -> str:
        local = self.to_local(term.sql, self.zone) if term.type == "timestamp" else term.sql
        local = self.local_cast(local, "datetime") if term.type == "date" else local
        if target == "timestamp":
            return self.to_instant(local, self.zone)
        return local if target == "datetime" else self.local_cast(local, target)

    def local_cast(self, sql: str, target: str) -> str:
        """Casts a date to a datetime, or a datetime to a date or a time."""
        return self.typed(sql, target).sql

    @abstractmethod
    def to_local(self, instant: str, zone: str) -> str:
        """Gives an instant's datetime in the zone."""

    @abstractmethod
    def to_instant(self, local: str, zone: str) -> str:
        """Gives the instant of a datetime in the zone. Of a repeated hour, DuckDB takes the later."""

    @abstractmethod
    def as_text(self, term: Term, target: str) -> str | None:
        """Writes a value as text, or a list as JSON. Gives None if the dialect cannot."""

    @abstractmethod
    def from_text(self, term: Term, target: str, lenient: bool) -> Term:
        """Reads a number, a boolean, a date, a time or JSON. An error must not quote the text."""

    @abstractmethod
    def between_numbers(self, term: Term, target: str, lenient: bool) -> Term:
        """Rounds half away from zero, but a float to a whole number half to even."""


def cast_target(node: exp.Cast) -> str:
    to = node.to
    kind, sizes = getattr(to.this, "name", ""), [each.name for each in to.expressions]
    if kind == "DECIMAL":
        target = f"decimal({','.join([*sizes, '0'][:2]) if sizes else '18,3'})"
    elif kind in _TYPES and (not sizes or _TYPES[kind] == "text"):
        target = _TYPES[kind]
    else:
        raise UnsupportedError(f"the type {to.sql('duckdb')}", "use bigint, double, decimal or text")
    return target


def scale_of(type_: str) -> int:
    return 0 if type_ in INTEGERS else precision_and_scale(type_)[1]


def is_fraction(type_: str) -> bool:
    """Tells a decimal with no digit before its point, which DuckDB writes with no zero there."""
    return family(type_) == "decimal" and len(set(precision_and_scale(type_))) == 1


def checked_as(target: str) -> str:
    """Gives a neutral type, all of whose values the target holds."""
    return {INT32: "decimal(9,0)", INT128: "decimal(38,0)"}.get(target, target)


def always_fits(term: Term, target: str) -> bool:
    """Tells whether the target holds every value of the number, once that is rounded."""
    source = term.type
    if "float" in (source, target):
        return target == "float"
    if source in INTEGERS and target in INTEGERS and DIGITS[source] < DIGITS[target]:
        return True
    needed = len(str(abs(term.constant))) if isinstance(term.constant, int) else _whole_digits(source)
    room = _whole_digits(target) - (target in (INT32, "integer"))
    return needed + (scale_of(target) < scale_of(source)) <= room


def _whole_digits(type_: str) -> int:
    return DIGITS.get(type_) or precision_and_scale(type_)[0] - scale_of(type_)


def strict_json(text: str, replaced: Callable[[str, str, str], str]) -> str:
    """Empties a document's strings, and takes out what only DuckDB allows: trailing commas, NaN, inf."""
    bare = replaced(replaced(text, _JSON_STRING, '""'), r"(?i)\b(nan|inf|infinity)\b", "0")
    return replaced(bare, r"([^\[{,\s])\s*,\s*(?=[\]}])", "$1")


def read_boolean(text: str) -> str:
    yes, no = (", ".join(map(repr, words)) for words in (TRUE_WORDS, FALSE_WORDS))
    return f"case when lower({text}) in ({yes}) then true when lower({text}) in ({no}) then false end"
