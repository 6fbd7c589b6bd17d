"""Dates, times, intervals and format strings."""

import re
from collections.abc import Collection, Sequence
from functools import partial
from itertools import groupby

from patternops_core.toolkit.transpiler.compiler import Rules
from patternops_core.toolkit.transpiler.datetimes import (
    MICROS_IN,
    MONTH_NAMES,
    MONTHS_IN,
    SECOND,
    SPANS,
    WEEKS_OF_INSTANTS,
    WHOLE_UNITS,
    Span,
    format_pieces,
    full_zone_name,
    read_interval,
    require_datetime,
)
from patternops_core.toolkit.transpiler.dialects.athena import clocks
from patternops_core.toolkit.transpiler.dialects.athena.casts import half_to_even
from patternops_core.toolkit.transpiler.dialects.athena.patterns import literally
from patternops_core.toolkit.transpiler.dialects.athena.syntax import (
    filled,
    once,
    or_fault,
    present,
    rearranged,
    typed,
)
from patternops_core.toolkit.transpiler.renderer import Renderer
from patternops_core.toolkit.transpiler.terms import (
    INTERVAL,
    UNKNOWN,
    Term,
    UnsupportedError,
    common_type,
    written,
)

_OF_A_CLOCK = {
    "hour": (clocks.DAY, MICROS_IN["hour"]),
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
_READERS = {
    "%Y": "[0-9]{1,4}+",
    "%f": "[0-9]{1,6}+",
    **{f"%{key}": "[0-9]{1,2}+" for key in "ymdHMS"},
    "%I": "(?>1[0-2]|0?[1-9])(?![0-9])",
    "%b": f"(?i:{'|'.join(each[:3] for each in MONTH_NAMES)})",
    "%B": f"(?i:{'|'.join(MONTH_NAMES)})",
    "%p": "[aApP][mM]",
}


def rules(renderer: Renderer) -> Rules:
    return {
        **{f"to_{unit}s": partial(interval, renderer, unit=unit) for unit in WHOLE_UNITS},
        "to_seconds": lambda seconds: Span(_of_seconds(renderer, seconds), INTERVAL),
        "to_timestamp": lambda seconds: Term(_of_seconds(renderer, seconds), "timestamp"),
        "make_date": partial(_made_date, renderer),
        "last_day": partial(_on_its_day, "last_day_of_month({0})", "date", renderer),
        "dayname": partial(_on_its_day, "date_format(cast({0} as timestamp), '%W')", "text", renderer),
        "monthname": partial(_on_its_day, "date_format(cast({0} as timestamp), '%M')", "text", renderer),
        "strptime": partial(_strptime, renderer, lenient=False),
        "try_strptime": partial(_strptime, renderer, lenient=True),
    }


def interval(renderer: Renderer, amount: Term, unit: str) -> Term:
    amount, name = read_interval(amount, unit, SPANS, typed)
    base, size = SPANS[name]
    return Span(f"({renderer.convert(amount, 'integer').sql} * {size})", INTERVAL, unit=base)


def shifted(renderer: Renderer, start: Term, amount: str, unit: str) -> Term:
    result = "datetime" if start.type == "date" else start.type
    if unit == "microsecond":
        return Term(f"({renderer.convert(start, result).sql} + {amount})", result)
    if unit == "day" and result == "timestamp":
        return Term(clocks.days_later(start.sql, amount, renderer.zone), result)
    template = f"{{0}} + {{1}} * {clocks.DAY}"
    if unit == "month":
        day = f"date_add('month', {{1}}, {clocks.day_of('{0}')})"
        template = f"{clocks.start_of(day)} + {clocks.rest('{0}', clocks.DAY)}"
    clock = filled(template, renderer.convert(start, "datetime").sql, amount)
    return renderer.convert(Term(clock, "datetime"), result)


def in_zone(renderer: Renderer, value: Term, zone: Term) -> Term:
    name = full_zone_name(zone)
    if require_datetime(value).type == UNKNOWN:
        return value
    if value.type == "timestamp":
        return Term(clocks.wall_clock(value.sql, name), "datetime")
    return Term(clocks.instant_of(renderer.convert(value, "datetime").sql, name), "timestamp")


def date_part(renderer: Renderer, part: str, value: Term) -> Term:
    if part in _OF_A_DAY:
        return Term(_OF_A_DAY[part].format(renderer.convert(require_datetime(value), "date").sql), "integer")
    as_it_is = value.type == "time" or (part, value.type) == ("epoch", "timestamp")
    micros = value.sql if as_it_is else renderer.convert(require_datetime(value), "datetime").sql
    if part == "epoch":
        return Term(f"({micros} / 1e6)", "float")
    within, length = _OF_A_CLOCK[part]
    return Term(f"({clocks.rest(micros, within)} / {length})", "integer")


def date_trunc(renderer: Renderer, unit: str, value: Term) -> Term:
    result = value.type if require_datetime(value).type in ("timestamp", UNKNOWN) else "datetime"
    if unit not in MICROS_IN:
        start = Term(f"date_trunc('{unit}', {renderer.convert(value, 'date').sql})", "date")
    else:
        given = renderer.convert(value, "datetime" if unit == "hour" else result)
        start = Term(f"({clocks.whole(given.sql, MICROS_IN[unit])} * {MICROS_IN[unit]})", given.type)
    return renderer.convert(start, result)


def date_diff(renderer: Renderer, unit: str, first: Term, last: Term) -> Term:
    type_ = common_type([require_datetime(first), require_datetime(last)])
    ends = [renderer.convert(each, type_) for each in (first, last)]
    if unit in MICROS_IN:
        start, end = (date_trunc(renderer, unit, each).sql for each in ends)
        return Term(f"(({end} - {start}) / {MICROS_IN[unit]})", "integer")
    if unit == "week" and type_ == "timestamp":
        raise UnsupportedError(*WEEKS_OF_INSTANTS)
    days = [renderer.convert(each, "date").sql for each in ends]
    if unit in MONTHS_IN:
        days = [f"date_trunc('{unit}', {each})" for each in days]
    return Term(f"date_diff('{unit}', {', '.join(days)})", "integer")


def _made_date(renderer: Renderer, *parts: Term) -> Term:
    numbers = (renderer.taken_as(each, "integer").sql for each in parts)
    return or_fault(
        "conversion date", "date", "try_cast(format('%04d-%02d-%02d', {}, {}, {}) as date)".format, *numbers
    )


def _of_seconds(renderer: Renderer, seconds: Term) -> str:
    micros = once(half_to_even, f"{renderer.taken_as(seconds, 'float').sql} * 1e6")
    return renderer.convert(Term(micros, "float"), "integer").sql


def _on_its_day(template: str, result: str, renderer: Renderer, value: Term) -> Term:
    return Term(filled(template, renderer.convert(require_datetime(value), "date").sql), result)


def strftime(renderer: Renderer, value: Term, format_string: Term) -> Term:
    pieces = [_WRITERS.get(each, each) for each in _pieces(format_string, _WRITERS)]

    def joined(clock: str) -> str:
        runs = ("".join(run) for _, run in groupby(pieces, "%f".__eq__))
        return " || ".join(
            " || ".join([clocks.fraction(clock)] * (len(run) // 2))
            if run.startswith("%f")
            else clocks.shown(clock, run)
            for run in runs
        )

    return Term(once(joined, renderer.convert(require_datetime(value), "datetime").sql), "text")


def _strptime(renderer: Renderer, text: Term, *format_strings: Term, lenient: bool) -> Term:
    """Reads by the first format string that fits. Athena's own takes other texts than DuckDB's.

    Each puts its fields in one order, so one reading serves all.
    """
    choices = [_pieces(each, _READERS) for each in format_strings]
    fields = sorted({piece for pieces in choices for piece in pieces if piece in _READERS})

    def attempt(given: str) -> str:
        tried = ", ".join(_in_order(given, pieces, fields) for pieces in choices)
        parts = f"transform(array[{tried}], fields -> split(fields, '|'))"
        return f"element_at({present(f'transform({parts}, part -> {_reading(fields)})')}, 1)"

    sql = renderer.taken_as(text, "text").sql
    return Term(once(attempt, sql), "datetime") if lenient else or_fault("strptime", "datetime", attempt, sql)


def _in_order(text: str, pieces: Sequence[str], fields: Sequence[str]) -> str:
    """First comes something that is empty only if the format string does not fit."""
    pattern = "".join(
        f"({_READERS[each]})"
        if each in _READERS
        else f"{_BLANK}+".join(map(literally, re.split(r"\s+", each)))
        for each in pieces
    )
    groups = {key: f"${at}" for at, key in enumerate((each for each in pieces if each in _READERS), 1)}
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
    return f"if(part[1] <> '', {clocks.micros_of(f'try_cast({iso} as timestamp)')} + {fraction})"


def _pieces(format_string: Term, known: Collection[str]) -> list[str]:
    return format_pieces(written(format_string, "a format"), known, needs_a_field=True)
