"""DuckDB's functions of dates and times, over the primitives that a dialect gives."""

import re
from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import ClassVar
from zoneinfo import available_timezones

from patternops_core.toolkit.transpiler.renderer import Renderer, Rules
from patternops_core.toolkit.transpiler.terms import (
    DATETIMES,
    INTERVAL,
    NULL,
    UNKNOWN,
    Term,
    UnsupportedError,
    widens,
)

SECOND = 10**6
MICROS_IN = {"hour": 3600 * SECOND, "minute": 60 * SECOND, "second": SECOND}
MONTHS_IN = {"year": 12, "quarter": 3, "month": 1}
UNITS = (*MONTHS_IN, "week", "day", *MICROS_IN)
"""What `date_trunc` and `date_diff` take."""
WHOLE_UNITS = ("year", "month", "week", "day", "hour", "minute")
"""Those of `to_years()` and its kin."""
PART_SYNONYMS = {"dow": "dayofweek", "weekday": "dayofweek", "doy": "dayofyear", "weekofyear": "week"}
TIME_PARTS = (*MICROS_IN, "millisecond", "microsecond")
DATE_PARTS = (
    *(*MONTHS_IN, "week", "day", *TIME_PARTS),
    *("dayofmonth", "dayofweek", "dayofyear", "isodow", "isoyear", "epoch", *PART_SYNONYMS),
)
MONTH_NAMES = "january february march april may june july august september october november december".split()  # noqa: SIM905
SPANS = {
    **{name: ("month", size) for name, size in MONTHS_IN.items()},
    **{name: ("microsecond", size) for name, size in MICROS_IN.items()},
    "week": ("day", 7),
    "day": ("day", 1),
    "millisecond": ("microsecond", 1000),
    "microsecond": ("microsecond", 1),
}
"""Each unit of an interval, as a number of the units of a `Span`."""
NUMBER_FIELDS = {
    "%Y": ("year", 4),
    "%m": ("month", 2),
    "%d": ("day", 2),
    "%H": ("hour", 2),
    "%M": ("minute", 2),
    "%S": ("second", 2),
    "%j": ("dayofyear", 3),
    "%V": ("week", 2),
    "%G": ("isoyear", 4),
    "%u": ("isodow", 1),
}
"""The fields of a format string that are one part of a date, each with its number of digits."""
FIELD_PATTERNS = {
    "%Y": "[0-9]{1,4}+",
    "%f": "[0-9]{1,6}+",
    **{f"%{key}": "[0-9]{1,2}+" for key in "ymdHMS"},
    "%I": "(?>1[0-2]|0?[1-9])(?![0-9])",
    "%b": f"(?i:{'|'.join(each[:3] for each in MONTH_NAMES)})",
    "%B": f"(?i:{'|'.join(MONTH_NAMES)})",
    "%p": "[aApP][mM]",
}
"""What `strptime` reads for each field, in Java's syntax."""
_known_zones = cache(available_timezones)


@dataclass(frozen=True)
class Span(Term):
    """An interval, whose SQL is its number of units. It lasts only until it is added to something."""

    unit: str = "microsecond"
    """Or `day` or `month`, which have no fixed length."""


class Datetimes(Renderer):
    date_parts: ClassVar[Sequence[str]] = DATE_PARTS
    time_parts: ClassVar[Sequence[str]] = TIME_PARTS
    date_operators: ClassVar[Mapping[str, str]]
    """The SQL for `date + int32`, `date - int32`, `date - date`, and an interval times a whole number."""
    shifts_times = False
    """Whether an interval can be added to a time of day."""
    knows_short_zones = True
    interval_units: ClassVar[Collection[str]] = SPANS.keys() - {"quarter"}
    interval_digits = 9

    def rules(self) -> Rules:
        """Lists the functions that take more than a template. Each rule is given the arguments."""
        return {
            **{name: partial(self._part, name) for name in self.date_parts},
            **{f"to_{unit}s": partial(self.interval, unit=unit) for unit in WHOLE_UNITS},
            "date_add": partial(self.arithmetic, "+"),
            "date_part": lambda unit, value: self._part(unit.constant, value),
            "date_trunc": lambda unit, value: self.date_trunc(_unit_of(unit.constant, UNITS), value),
            "date_diff": self._date_diff,
            "timezone": lambda zone, value: self.in_zone(value, zone),
            "strftime": self._strftime,
            "strptime": partial(self._strptime, lenient=False),
            "try_strptime": partial(self._strptime, lenient=True),
        }

    def local(self, value: Term) -> str:
        """Gives a date or an instant as a datetime in the pipeline's zone."""
        return self.convert(require_datetime(value), "datetime").sql

    def without_dates(self, value: Term) -> Term:
        """Makes a date a datetime, as DuckDB does, where an engine would take it for an instant."""
        return value if value.type in ("timestamp", UNKNOWN) else Term(self.local(value), "datetime")

    def in_zone(self, value: Term, zone: Term) -> Term:
        name = str(zone.constant)
        if name != "UTC" and not (name in _known_zones() and ("/" in name or self.knows_short_zones)):
            raise UnsupportedError("this time zone", "write its name, like 'Europe/Berlin'")
        if value.type == "timestamp":
            return Term(self.to_local(value.sql, name), "datetime")
        return value if value.type == UNKNOWN else Term(self.to_instant(self.local(value), name), "timestamp")

    def interval(self, amount: Term, unit: str) -> Term:
        """Renders an interval of one unit, since the engines apply several in different orders."""
        if amount.constant is not None:
            text = f"{amount.constant} {unit}".strip().lower()
            found = re.fullmatch(rf"(-?[0-9]{{1,{self.interval_digits}}}) ([a-z]+)", text)
            digits, unit = found.groups() if found else ("0", "")
            amount = replace(self.typed(digits, "integer"), constant=int(digits))
        name = unit.lower().removesuffix("s")
        if name not in self.interval_units or not widens(amount, "integer"):
            raise UnsupportedError("this interval", "write a whole number and a unit, like `interval 3 day`")
        return self.span(self.convert(amount, "integer"), name)

    def datetime_arithmetic(self, operator: str, left: Term, right: Term) -> Term | None:
        """Gives None for operands that the dialect cannot combine."""
        if (operator, right.type) == ("*", INTERVAL) or (operator == "+" and right.type in DATETIMES):
            left, right = right, left
        if operator in "+-" and right.type == INTERVAL:
            can_shift = left.type in DATETIMES or (left.type == "time" and self.shifts_times)
            return self.shifted(left, operator, right) if can_shift else None
        if not (template := self.date_operators.get(f"{left.type} {operator} {right.type}")):
            return None
        sql = template.format(left.sql, right.sql)
        return Term(sql, "integer") if right.type == "date" else replace(left, sql=sql)

    def _part(self, unit: object, value: Term) -> Term:
        part = _unit_of(unit, self.time_parts if value.type == "time" else self.date_parts)
        return self.date_part(PART_SYNONYMS.get(part, part), value)

    def _date_diff(self, given: Term, first: Term, last: Term) -> Term:
        unit = _unit_of(given.constant, UNITS)
        if unit == "week" and "timestamp" in (first.type, last.type):
            raise UnsupportedError("counting weeks between timestamps", "cast them to dates")
        return self.date_diff(unit, require_datetime(first), require_datetime(last))

    def _strftime(self, one: Term, other: Term) -> Term:
        """Takes the value and the format string in either order, as DuckDB does."""
        value, format_string = (other, one) if isinstance(one.constant, str) else (one, other)
        return Term(self.strftime(require_datetime(value), _written_format(format_string)), "text")

    def _strptime(self, text: Term, *format_strings: Term, lenient: bool) -> Term:
        formats = list(map(_written_format, format_strings))
        return Term(self.strptime(self.taken_as(text, "text").sql, formats, lenient), "datetime")

    def strptime(self, text: str, formats: Sequence[str], lenient: bool) -> str:
        """Reads a datetime by the first format string that fits."""
        raise UnsupportedError(f"`{'try_' * lenient}strptime()`")

    @abstractmethod
    def span(self, count: Term, unit: str) -> Term:
        """Writes an interval of one of the `interval_units`."""

    @abstractmethod
    def shifted(self, start: Term, operator: str, span: Term) -> Term | None:
        """Adds or subtracts an interval. Days and months go by the zone, and hours do not."""

    @abstractmethod
    def date_part(self, part: str, value: Term) -> Term:
        """Extracts one of `date_parts`, which is never named by one of the `PART_SYNONYMS`."""

    @abstractmethod
    def date_trunc(self, unit: str, value: Term) -> Term:
        """Truncates to one of the `UNITS`."""

    @abstractmethod
    def date_diff(self, unit: str, first: Term, last: Term) -> Term:
        """Counts the unit's boundaries that lie between them."""

    @abstractmethod
    def strftime(self, value: Term, format_string: str) -> str:
        """Writes a date, a datetime or an instant as text."""


def _written_format(term: Term) -> str:
    if not (isinstance(term.constant, str) and term.constant):
        raise UnsupportedError("a format that is computed or empty", "write it out")
    return term.constant


def _unit_of(unit: object, allowed: Sequence[str]) -> str:
    name = str(unit).lower().removesuffix("s")
    if name not in allowed:
        raise UnsupportedError("this part of a date", f"write one of {', '.join(allowed)}")
    return name


def require_datetime(value: Term) -> Term:
    if value.type not in (*DATETIMES, NULL, UNKNOWN):
        raise UnsupportedError(f"{value.type} in the place of a date or a timestamp", "cast it")
    return value


def format_pieces(format_string: str, known: Collection[str], *, needs_a_field: bool = False) -> list[str]:
    """Splits a format string into its fields and the texts between them, and refuses any unknown field."""
    pieces: list[str] = re.findall(r"%-?.?|[^%]+", format_string, re.DOTALL)
    fields = [each for each in pieces if each[0] == "%"]
    if any(each not in known for each in fields) or (needs_a_field and not fields):
        raise unsupported_format(known)
    return pieces


def unsupported_format(known: Collection[str]) -> UnsupportedError:
    return UnsupportedError("this format", f"write it out, with only {' '.join(known)}")
