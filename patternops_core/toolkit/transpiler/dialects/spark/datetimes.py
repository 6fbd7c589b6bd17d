"""Dates, times, intervals and format strings."""

import re
from collections.abc import Collection, Sequence

from patternops_core.toolkit.transpiler.datetimes import (
    BAD_ZONE,
    MICROS_IN,
    MONTH_NAMES,
    MONTHS_IN,
    WEEKS_OF_INSTANTS,
    WHOLE_UNITS,
    format_pieces,
    known_zones,
    read_interval,
    unsupported_format,
    without_dates,
)
from patternops_core.toolkit.transpiler.dialects.spark import sessionless, zones
from patternops_core.toolkit.transpiler.dialects.spark.casts import convert
from patternops_core.toolkit.transpiler.dialects.spark.syntax import (
    fault,
    filled,
    on_a_day,
    once,
    or_fault,
    quoted,
    typed,
)
from patternops_core.toolkit.transpiler.terms import (
    INTERVAL,
    UNKNOWN,
    Term,
    UnsupportedError,
    common_type,
    widens,
    written,
)

# As arguments of make_interval(), which keeps days apart from hours as DuckDB does.
_SPANS = {
    "year": "int({0})",
    "month": "0, int({0})",
    "week": "0, 0, int({0})",
    "day": "0, 0, 0, int({0})",
    "hour": "0, 0, 0, 0, int({0})",
    "minute": "0, 0, 0, 0, 0, int({0})",
    "second": "0, 0, 0, 0, 0, 0, {0}",
    "millisecond": "0, 0, 0, 0, 0, 0, {0} * 0.001",
    "microsecond": "0, 0, 0, 0, 0, 0, {0} * 0.000001",
}
# Databricks deprecates that function. `shifted` tells these apart by how they begin.
STANDARD_SPANS = {
    "year": "make_ym_interval(int({0}), 0)",
    "month": "make_ym_interval(0, int({0}))",
    "week": "make_dt_interval(int({0}) * 7)",
    "day": "make_dt_interval(int({0}))",
    "hour": "make_dt_interval(0, int({0}))",
    "minute": "make_dt_interval(0, 0, int({0}))",
    "second": "make_dt_interval(0, 0, 0, cast({0} as decimal(18,6)))",
    "millisecond": "make_dt_interval(0, 0, 0, {0} * 0.001)",
    "microsecond": "make_dt_interval(0, 0, 0, {0} * 0.000001)",
}
_OF_A_CLOCK = {
    **{name: f"{name}({{0}})" for name in ("hour", "minute", "second")},
    "millisecond": "floor(extract(second from {0}) * 1000)",
    "microsecond": "extract(second from {0}) * 1000000",
}
_PARTS = {
    **_OF_A_CLOCK,
    **{name: f"{name}(date({{0}}))" for name in ("year", "quarter", "month", "day", "dayofmonth")},
    "week": "weekofyear(date({0}))",
    "dayofweek": "dayofweek(date({0})) - 1",
    "dayofyear": "dayofyear(date({0}))",
    "isodow": "weekday(date({0})) + 1",
    "isoyear": "extract(yearofweek from date({0}))",
}
TEMPLATES = {
    "make_date integer integer integer": "coalesce(date(try_make_timestamp_ntz(try_cast({0} as int), "
    "try_cast({1} as int), try_cast({2} as int), 0, 0, 0)), "
    f"case when ({{0}} | {{1}} | {{2}}) is not null then {fault('conversion date')} end)",
    "last_day datetime": "last_day(date({0}))",
    "last_day timestamp": "last_day(date({0}))",
    "dayname timestamp": "date_format({0}, 'EEEE')",
    "monthname timestamp": "date_format({0}, 'MMMM')",
    "to_timestamp float": "timestamp_micros(bigint(rint({0} * 1e6)))",
    "to_seconds float": "make_interval(0, 0, 0, 0, 0, 0, cast({0} as decimal(18,6)))",
    **{f"to_{span}s integer": f"make_interval({_SPANS[span]})" for span in WHOLE_UNITS},
}
_NUMBERS = {
    "Y": (_PARTS["year"], 4),
    "y": (f"{_PARTS['year']} % 100", 2),
    "m": (_PARTS["month"], 2),
    "d": (_PARTS["day"], 2),
    "H": (_PARTS["hour"], 2),
    "I": ("(hour({0}) + 11) % 12 + 1", 2),
    "M": (_PARTS["minute"], 2),
    "S": (_PARTS["second"], 2),
    "f": (f"{_PARTS['microsecond']} % 1000000", 6),
    "g": (f"{_PARTS['millisecond']} % 1000", 3),
    "j": (_PARTS["dayofyear"], 3),
    "V": (_PARTS["week"], 2),
    "G": (_PARTS["isoyear"], 4),
    "u": (_PARTS["isodow"], 1),
}
_WRITERS = {
    **{f"%{key}": f"lpad(string(int({part})), {width}, '0')" for key, (part, width) in _NUMBERS.items()},
    **{f"%-{key}": f"string({_NUMBERS[key][0]})" for key in "dmH"},
    **{
        f"%{key}": f"date_format(date({{0}}), '{name}')"
        for key, name in {"b": "MMM", "B": "MMMM", "a": "EEE", "A": "EEEE"}.items()
    },
    "%p": "if(hour({0}) < 12, 'AM', 'PM')",
    "%%": "'%'",
}
_READERS = {
    "%Y": "([0-9]{1,4}+)",
    "%f": "([0-9]{1,6}+)",
    **{f"%{key}": "([0-9]{1,2}+)" for key in "ymdH"},
    "%I": "((?>1[0-2]|0?[1-9])(?![0-9]))",
    **dict.fromkeys(("%M", "%S"), "((?![6-9][0-9])[0-9]{1,2}+)"),
    "%b": f"((?i:{'|'.join(each[:3] for each in MONTH_NAMES)}))",
    "%B": f"((?i:{'|'.join(MONTH_NAMES)}))",
    "%p": "((?i:[ap]))[mM]",
}


def interval(amount: Term, unit: str) -> Term:
    amount, span = read_interval(amount, unit, _SPANS, Term)
    template = STANDARD_SPANS[span] if sessionless.is_on() else f"make_interval({_SPANS[span]})"
    return Term(template.format(convert(amount, "integer").sql), INTERVAL)


def shifted(start: Term, operator: str, span: str) -> Term:
    """Days and months go by the zone, and hours do not. Only an interval's SQL tells its one unit."""
    if not (unit := re.match(r"[( -]*make_(ym|dt)_interval\((0, )?", span)):
        raise UnsupportedError("an interval from a column or a choice", "write it where it is added")
    if start.type != "timestamp":
        return Term(f"({convert(start, 'datetime').sql} {operator} {span})", "datetime")
    if unit[1] == "ym":
        return Term(zones.instant_of(f"({zones.local(start.sql)} {operator} {span})"), start.type)
    if not unit[2]:
        return Term(zones.days_later(start.sql, operator, span), start.type)
    in_utc = zones.wall_clock(start.sql, "'UTC'")
    return Term(zones.instant_of(f"({in_utc} {operator} {span})", "'UTC'"), start.type)


def in_zone(value: Term, zone: Term) -> Term:
    if zone.constant != "UTC" and zone.constant not in known_zones():
        raise UnsupportedError(*BAD_ZONE)
    given, name = without_dates(convert, value), quoted(str(zone.constant))
    if given.type == "timestamp":
        return Term(zones.wall_clock(given.sql, name), "datetime")
    return Term(zones.instant_of(given.sql, name), UNKNOWN if given.type == UNKNOWN else "timestamp")


def date_part(part: str, value: Term) -> Term:
    given = value if value.type == "time" else without_dates(convert, value)
    if part == "epoch":
        return Term(f"({_micros(given)} / 1e6)", "float")
    return typed(_PARTS[part].format(_clock(given)), "integer")


def _clock(value: Term) -> str:
    if value.type == "time" and sessionless.is_on():
        return typed(on_a_day(value.sql), "datetime").sql
    return zones.local(value.sql) if value.type == "timestamp" else value.sql


def _micros(value: Term) -> str:
    return f"unix_micros({value.sql})" if value.type == "timestamp" else zones.micros_of(value.sql)


def date_trunc(unit: str, value: Term) -> Term:
    """Spark's own goes through the session's zone, whose skipped hour a wall clock may show."""
    given = without_dates(convert, value)
    if given.type == "timestamp" and unit in ("minute", "second"):

        def cut(instant: str) -> str:
            surplus = f"pmod({zones.micros_of(zones.local(instant))}, {MICROS_IN[unit]})"
            return f"timestamp_micros(unix_micros({instant}) - {surplus})"

        sql = once(cut, given.sql) if sessionless.is_on() else f"date_trunc('{unit}', {given.sql})"
        return Term(sql, given.type)
    clock = convert(given, "datetime")
    if unit in MICROS_IN:
        start = Term(
            zones.clock_at(filled(f"{{0}} - pmod({{0}}, {MICROS_IN[unit]})", _micros(clock))), "datetime"
        )
    else:
        start = Term(f"date({clock.sql})" if unit == "day" else f"trunc(date({clock.sql}), '{unit}')", "date")
    return convert(start, given.type)


def date_diff(unit: str, first: Term, last: Term) -> Term:
    ends = [without_dates(convert, first), without_dates(convert, last)]
    start, end = (convert(each, common_type(ends)) for each in ends)
    if unit in MICROS_IN:
        span = f"{_micros(date_trunc(unit, end))} - {_micros(date_trunc(unit, start))}"
        return Term(f"(({span}) div {MICROS_IN[unit]})", "integer")
    if unit in MONTHS_IN:
        count = f"(year({{0}}) * 12 + month({{0}}) - 1) div {MONTHS_IN[unit]}"
        return Term(
            f"({filled(count, f'date({_clock(end)})')} - {filled(count, f'date({_clock(start)})')})",
            "integer",
        )
    if unit == "week" and start.type == "timestamp":
        raise UnsupportedError(*WEEKS_OF_INSTANTS)
    return Term(
        f"(datediff(date({_clock(end)}), date({_clock(start)})) div {7 if unit == 'week' else 1})", "integer"
    )


def strftime(value: Term, format_string: Term) -> Term:
    """Goes field by field, since Spark's own goes through the session's zone."""
    pieces = _pieces(format_string, _WRITERS)

    def joined(clock: str) -> str:
        texts = (_WRITERS[each].format(clock) if each[0] == "%" else quoted(each) for each in pieces)
        return f"case when {clock} is not null then concat('', {', '.join(texts)}) end"

    return Term(once(joined, convert(without_dates(convert, value), "datetime").sql), "text")


def strptime(text: Term, *format_strings: Term, lenient: bool) -> Term:
    """Reads field by field, by the first format string that fits. Spark's own is stricter."""
    if not widens(text, "text"):
        raise UnsupportedError(f"reading a time from {text.type}", "cast it to text")
    choices = [_pieces(each, _READERS) for each in format_strings]

    def attempt(given: str) -> str:
        return f"coalesce({', '.join(_read(given, pieces) for pieces in choices)})"

    sql = convert(text, "text").sql
    return Term(once(attempt, sql) if lenient else or_fault("strptime", attempt, sql), "datetime")


def _pieces(format_string: Term, known: Collection[str]) -> list[str]:
    if not (pieces := format_pieces(written(format_string, "a format"), known)):
        raise unsupported_format(known)
    return pieces


def _read(text: str, pieces: Sequence[str]) -> str:
    def literally(piece: str) -> str:
        return r"\s+".join(
            "".join(f"\\x{{{ord(each):x}}}" for each in word) for word in re.split(r"\s+", piece)
        )

    pattern = quoted(rf"\A\s*{''.join(_READERS.get(each) or literally(each) for each in pieces)}\s*\z")
    fields = [each for each in pieces if each in _READERS]
    found = {key: f"regexp_extract({text}, {pattern}, {group})" for group, key in enumerate(fields, 1)}

    def number(key: str, default: str = "0") -> str:
        return f"int({found[key]})" if key in found else default

    name = found.get("%b") or found.get("%B")
    by_name = f"find_in_set(lower(left({name}, 3)), '{','.join(each[:3] for each in MONTH_NAMES)}')"
    afternoon = f" + if(lower({found['%p']}) = 'p', 12, 0)" if "%p" in found else ""
    parts = (
        number("%Y", f"({number('%y')} + 31) % 100 + 1969" if "%y" in found else "1900"),
        number("%m", by_name if name else "1"),
        number("%d", "1"),
        number("%H", number("%I") + " % 12" * bool(afternoon) + afternoon),
        number("%M"),
        number("%S") + (f" + cast(concat('0.', {found['%f']}) as decimal(7,6))" if "%f" in found else ""),
    )
    return f"case when {text} rlike {pattern} then try_make_timestamp_ntz({', '.join(parts)}) end"
