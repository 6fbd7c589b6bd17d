"""Dates, times, intervals and format strings."""

import re
from collections.abc import Sequence
from functools import partial
from itertools import groupby
from typing import ClassVar

from patternops_core.toolkit.transpiler.datetimes import (
    FIELD_PATTERNS,
    MICROS_IN,
    MONTH_NAMES,
    MONTHS_IN,
    SECOND,
    SPANS,
    Datetimes,
    Span,
    format_pieces,
    require_datetime,
)
from patternops_core.toolkit.transpiler.dialects.athena import epoch
from patternops_core.toolkit.transpiler.dialects.athena.casts import half_to_even
from patternops_core.toolkit.transpiler.dialects.athena.patterns import literally
from patternops_core.toolkit.transpiler.dialects.athena.syntax import (
    filled,
    once,
    or_fault,
    present,
    rearranged,
)
from patternops_core.toolkit.transpiler.renderer import Rules
from patternops_core.toolkit.transpiler.terms import INT32, INTERVAL, UNKNOWN, Term

_OF_A_TIME = {
    "hour": (epoch.DAY, MICROS_IN["hour"]),
    "minute": (MICROS_IN["hour"], MICROS_IN["minute"]),
    "second": (MICROS_IN["minute"], SECOND),
    "millisecond": (MICROS_IN["minute"], 1000),
    "microsecond": (MICROS_IN["minute"], 1),
}
"""What each is counted within, and its own length."""
_OF_A_DAY = {
    **{name: f"{name}({{}})" for name in ("year", "quarter", "month", "day", "week")},
    "dayofweek": "(day_of_week({}) % 7)",
    "dayofyear": "day_of_year({})",
    "dayofmonth": "day({})",
    "isodow": "day_of_week({})",
    "isoyear": "year_of_week({})",
}
_WRITERS = {
    **{f"%{key}": f"%{key}" for key in "YymdHjbapf%"},
    "%I": "%h",
    "%M": "%i",
    "%S": "%s",
    "%V": "%v",
    "%G": "%x",
    "%B": "%M",
    "%A": "%W",
    "%-d": "%e",
    "%-m": "%c",
    "%-H": "%k",
}
_BLANK = r"[ \t-\r]"


class AthenaDatetimes(Datetimes):
    date_operators: ClassVar = {
        "date + int32": "date_add('day', +({1}), {0})",
        "date - int32": "date_add('day', -({1}), {0})",
        "date - date": "date_diff('day', {1}, {0})",
        **{f"interval * {each}": "({1} * {0})" for each in (INT32, "integer")},
    }
    interval_units = SPANS
    knows_short_zones = False

    def rules(self) -> Rules:
        return super().rules() | {
            "to_seconds": lambda seconds: Span(self._of_seconds(seconds), INTERVAL),
            "to_timestamp": lambda seconds: Term(self._of_seconds(seconds), "timestamp"),
            "make_date": self._made_date,
            "last_day": partial(self._on_its_day, "last_day_of_month({0})", "date"),
            "dayname": partial(self._on_its_day, "date_format(cast({0} as timestamp), '%W')", "text"),
            "monthname": partial(self._on_its_day, "date_format(cast({0} as timestamp), '%M')", "text"),
        }

    def _on_its_day(self, template: str, result: str, value: Term) -> Term:
        return Term(filled(template, self.convert(require_datetime(value), "date").sql), result)

    def span(self, count: Term, unit: str) -> Term:
        base, size = SPANS[unit]
        return Span(f"({count.sql} * {size})", INTERVAL, unit=base)

    def shifted(self, start: Term, operator: str, span: Term) -> Term | None:
        if not isinstance(span, Span):
            return None
        amount, unit = f"{operator}({span.sql})", span.unit
        result = "datetime" if start.type == "date" else start.type
        if unit == "microsecond":
            return Term(f"({self.convert(start, result).sql} + {amount})", result)
        if unit == "day" and result == "timestamp":
            return Term(epoch.days_later(start.sql, amount, self.zone), result)
        template = f"{{0}} + {{1}} * {epoch.DAY}"
        if unit == "month":
            day = f"date_add('month', {{1}}, {epoch.day_of('{0}')})"
            template = f"{epoch.start_of(day)} + {epoch.rest('{0}', epoch.DAY)}"
        local = filled(template, self.convert(start, "datetime").sql, amount)
        return self.convert(Term(local, "datetime"), result)

    def date_part(self, part: str, value: Term) -> Term:
        if part in _OF_A_DAY:
            return Term(_OF_A_DAY[part].format(self.convert(require_datetime(value), "date").sql), "integer")
        as_it_is = value.type == "time" or (part, value.type) == ("epoch", "timestamp")
        micros = value.sql if as_it_is else self.local(value)
        if part == "epoch":
            return Term(f"({micros} / 1e6)", "float")
        within, length = _OF_A_TIME[part]
        return Term(f"({epoch.rest(micros, within)} / {length})", "integer")

    def date_trunc(self, unit: str, value: Term) -> Term:
        result = value.type if require_datetime(value).type in ("timestamp", UNKNOWN) else "datetime"
        if unit not in MICROS_IN:
            start = Term(f"date_trunc('{unit}', {self.convert(value, 'date').sql})", "date")
        else:
            given = self.convert(value, "datetime" if unit == "hour" else result)
            start = Term(f"({epoch.whole(given.sql, MICROS_IN[unit])} * {MICROS_IN[unit]})", given.type)
        return self.convert(start, result)

    def date_diff(self, unit: str, first: Term, last: Term) -> Term:
        ends = self.alike(first, last)
        if unit in MICROS_IN:
            start, end = (self.date_trunc(unit, each).sql for each in ends)
            return Term(f"(({end} - {start}) / {MICROS_IN[unit]})", "integer")
        days = [self.convert(each, "date").sql for each in ends]
        if unit in MONTHS_IN:
            days = [f"date_trunc('{unit}', {each})" for each in days]
        return Term(f"date_diff('{unit}', {', '.join(days)})", "integer")

    def _made_date(self, *parts: Term) -> Term:
        numbers = (self.taken_as(each, "integer").sql for each in parts)
        return or_fault(
            "conversion date",
            "date",
            "try_cast(format('%04d-%02d-%02d', {}, {}, {}) as date)".format,
            *numbers,
        )

    def _of_seconds(self, seconds: Term) -> str:
        micros = once(half_to_even, f"{self.taken_as(seconds, 'float').sql} * 1e6")
        return self.convert(Term(micros, "float"), "integer").sql

    def strftime(self, value: Term, format_string: str) -> str:
        pieces = [
            _WRITERS.get(each, each) for each in format_pieces(format_string, _WRITERS, needs_a_field=True)
        ]

        def joined(local: str) -> str:
            runs = ("".join(run) for _, run in groupby(pieces, "%f".__eq__))
            return " || ".join(
                " || ".join([epoch.fraction(local)] * (len(run) // 2))
                if run.startswith("%f")
                else epoch.shown(local, run)
                for run in runs
            )

        return once(joined, self.local(value))

    def strptime(self, text: str, formats: Sequence[str], lenient: bool) -> str:
        """Reads by the first format string that fits. Athena's own takes other texts than DuckDB's.

        Each puts its fields in one order, so one reading serves all.
        """
        choices = [format_pieces(each, FIELD_PATTERNS, needs_a_field=True) for each in formats]
        fields = sorted({piece for pieces in choices for piece in pieces if piece in FIELD_PATTERNS})

        def attempt(given: str) -> str:
            tried = ", ".join(_in_order(given, pieces, fields) for pieces in choices)
            parts = f"transform(array[{tried}], fields -> split(fields, '|'))"
            return f"element_at({present(f'transform({parts}, part -> {_reading(fields)})')}, 1)"

        return once(attempt, text) if lenient else or_fault("format", "datetime", attempt, text).sql


def _in_order(text: str, pieces: Sequence[str], fields: Sequence[str]) -> str:
    """First comes something that is empty only if the format string does not fit."""
    pattern = "".join(
        f"({FIELD_PATTERNS[each]})"
        if each in FIELD_PATTERNS
        else f"{_BLANK}+".join(map(literally, re.split(r"\s+", each)))
        for each in pieces
    )
    groups = {key: f"${at}" for at, key in enumerate((each for each in pieces if each in FIELD_PATTERNS), 1)}
    return rearranged(
        text, f"{_BLANK}*{pattern}{_BLANK}*", "|".join(["$1", *(groups.get(key, "") for key in fields)])
    )


def _reading(fields: Sequence[str]) -> str:
    texts = {key: f"part[{at}]" for at, key in enumerate(fields, 2)}

    def first(default: int, **ways: str) -> str:
        given = [
            way.format(text=texts[f"%{key}"], number=f"try_cast({texts[f'%{key}']} as integer)")
            for key, way in ways.items()
            if f"%{key}" in texts
        ]
        return f"coalesce({', '.join(given)}, {default})" if given else str(default)

    names = " ".join(each[:3] for each in MONTH_NAMES)
    by_name = f"(strpos('{names}', nullif(lower(substr({{text}}, 1, 3)), '')) + 3) / 4"
    half = texts.get("%p")
    hour = first(0, H="{number}", I=f"if({half} = '', {{number}}, {{number}} % 12)" if half else "{number}")
    parts = (
        first(1900, Y="{number}", y="({number} + 31) % 100 + 1969"),
        first(1, m="{number}", b=by_name, B=by_name),
        first(1, d="{number}"),
        hour + f" + if(lower({half}) = 'pm', 12, 0)" * bool(half),
        first(0, M="{number}"),
        first(0, S="{number}"),
    )
    iso = f"format('%04d-%02d-%02d %02d:%02d:%02d', {', '.join(parts)})"
    fraction = first(0, f="cast(rpad({text}, 6, '0') as bigint)")
    return f"if(part[1] <> '', {epoch.micros_of(f'try_cast({iso} as timestamp)')} + {fraction})"
