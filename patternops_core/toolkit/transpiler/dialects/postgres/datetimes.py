"""Dates, times, intervals and format strings."""

import re
from collections.abc import Sequence
from typing import ClassVar

from patternops_core.toolkit.transpiler.datetimes import (
    DATE_PARTS,
    MICROS_IN,
    MONTH_NAMES,
    MONTHS_IN,
    SECOND,
    Datetimes,
    format_pieces,
    unsupported_format,
)
from patternops_core.toolkit.transpiler.dialects.postgres.casts import quoted, typed
from patternops_core.toolkit.transpiler.terms import INTEGERS, INTERVAL, Term, UnsupportedError

_PART_NAMES = {"dayofweek": "dow", "dayofyear": "doy", "dayofmonth": "day"}
_FORMATS = {
    "%Y": "YYYY",
    "%y": "YY",
    "%m": "MM",
    "%d": "DD",
    "%H": "HH24",
    "%I": "HH12",
    "%M": "MI",
    "%S": "SS",
    "%f": "US",
    "%g": "MS",
    "%p": "AM",
    "%j": "DDD",
    "%b": "Mon",
    "%B": "FMMonth",
    "%a": "Dy",
    "%A": "FMDay",
    "%V": "IW",
    "%G": "IYYY",
    "%u": "ID",
    "%-d": "FMDD",
    "%-m": "FMMM",
    "%-H": "FMHH24",
    "%%": "%",
}
TEMPLATES = {
    "make_date integer integer integer": "pg_temp.converted("
    "pg_temp.day_of({0}::int, {1}::int, {2}::int), ({0} + {1} + {2}) is null, 'DATE')",
    "last_day timestamp": "date_trunc('month', {0}::timestamp) + interval '1 month -1 day'",
    "dayname timestamp": "to_char({0}, 'FMDay')",
    "monthname timestamp": "to_char({0}, 'FMMonth')",
    "to_timestamp float": "to_timestamp({0})",
    "to_seconds float": "{0} * interval '1 second'",
}
MONTHS = tuple(map(str.upper, MONTH_NAMES))


def _digits(most: int) -> str:
    """As many as there are: DuckDB never gives one back to the next field."""
    return f"[0-9]{{{most}}}|[0-9]{{1,{most - 1}}}(?![0-9])"


def _any_case(*words: str) -> str:
    return "|".join("".join(f"[{letter}{letter.lower()}]" for letter in word) for word in words)


# The letter by which `read_formatted` knows each, and what it matches.
_FIELDS = {
    "%Y": ("Y", _digits(4)),
    **{f"%{letter}": (letter, _digits(2)) for letter in "ymdHIMS"},
    **{f"%-{letter}": (letter, _digits(2)) for letter in "mdHI"},
    "%f": ("f", _digits(6)),
    "%b": ("b", _any_case(*(each[:3] for each in MONTHS))),
    "%B": ("b", _any_case(*MONTHS)),
    "%p": ("p", _any_case("AM", "PM")),
}
_SAME_PART = str.maketrans("ybI", "YmH")


class PostgresDatetimes(Datetimes):
    time_parts = DATE_PARTS
    date_operators: ClassVar = {
        "date + int32": "({0} + {1})",
        "date - int32": "({0} - {1})",
        "date - date": typed("({0} - {1})", "integer").sql,
        **{f"interval * {each}": "({0} * {1})" for each in INTEGERS},
    }
    shifts_times = True
    interval_digits = 18

    def span(self, count: Term, unit: str) -> Term:
        if count.constant is None:
            return Term(f"({count.sql} * interval '1 {unit}')", INTERVAL)
        return Term(f"interval '{count.constant} {unit}'", INTERVAL)

    def shifted(self, start: Term, operator: str, span: Term) -> Term:
        if start.type == "timestamp":
            return Term(f"pg_temp.shifted({start.sql}, {'- ' * (operator == '-')}{span.sql})", start.type)
        return Term(
            f"({start.sql} {operator} {span.sql})", "datetime" if start.type == "date" else start.type
        )

    def date_part(self, part: str, value: Term) -> Term:
        given = value if value.type == "time" else self.without_dates(value)
        sql = f"extract({_PART_NAMES.get(part, part)} from {given.sql})"
        return typed(sql, "float") if part == "epoch" else typed(f"floor({sql})", "integer")

    def date_trunc(self, unit: str, value: Term) -> Term:
        given = self.without_dates(value)
        # From hours up DuckDB goes by the local time, so that a repeated hour is the later one.
        sql = given.sql if unit in ("minute", "second") else f"cast({given.sql} as timestamp)"
        return typed(f"date_trunc('{unit}', {sql})", given.type)

    def date_diff(self, unit: str, first: Term, last: Term) -> Term:
        ends = self.alike(self.without_dates(first), self.without_dates(last))
        start, end = (self.date_trunc(unit, each).sql if unit in MICROS_IN else each.sql for each in ends)
        if unit in MONTHS_IN:
            count = (
                f"floor((extract(year from {{0}}) * 12 + extract(month from {{0}}) - 1) / {MONTHS_IN[unit]})"
            )
        elif unit in MICROS_IN:
            count = f"extract(epoch from {{0}}) / {MICROS_IN[unit] // SECOND}"
        else:
            return typed(f"({end}::date - {start}::date) / {7 if unit == 'week' else 1}", "integer")
        return typed(f"trunc({count.format(end)} - {count.format(start)})", "integer")

    def strftime(self, value: Term, format_string: str) -> str:
        pieces = format_pieces(format_string, _FORMATS)
        # Quotes part the fields too, which could otherwise run together into another.
        template = '""'.join(
            _FORMATS.get(each) or '"' + re.sub(r'(["\\])', r"\\\1", each) + '"' for each in pieces
        )
        return typed(f"to_char({self.without_dates(value).sql}, {quoted(template)})", "text").sql

    def strptime(self, text: str, formats: Sequence[str], lenient: bool) -> str:
        """Reads by a pattern made of the format string, since `to_timestamp` takes too much."""
        source, *others = formats
        if others:
            raise UnsupportedError("a list of formats", "write one")
        pattern = fields = ""
        for piece in re.findall(r"(?s)%-?.?|[ ]+|.", source):
            if piece in _FIELDS:
                fields += _FIELDS[piece][0]
                pattern += f"({_FIELDS[piece][1]})"
            elif piece[0] == "%":
                raise unsupported_format(_FIELDS)
            else:
                pattern += r"\s+" if piece.isspace() else rf"\U{ord(piece):08x}"
        if not fields or source != source.strip() or len(set(fields.translate(_SAME_PART))) < len(fields):
            raise UnsupportedError("this format", "give each part once, and no space at either end")
        if ("I" in fields) != ("p" in fields):
            raise UnsupportedError("this format", "write %I together with %p")
        whole = quoted(rf"^\s*{pattern}\s*$")
        sql = f"pg_temp.read_formatted({text}, {whole}, '{fields}')"
        strict = f"pg_temp.converted({sql}, {text} is null, 'TIMESTAMP')"
        return typed(sql if lenient else strict, "datetime").sql
