"""Dates, times, intervals and format strings."""

import re
from collections.abc import Sequence
from typing import ClassVar

from patternops_core.toolkit.transpiler.datetimes import (
    FIELD_PATTERNS,
    MICROS_IN,
    MONTH_NAMES,
    MONTHS_IN,
    NUMBER_FIELDS,
    Datetimes,
    format_pieces,
)
from patternops_core.toolkit.transpiler.dialects.spark import sessionless, zones
from patternops_core.toolkit.transpiler.dialects.spark.syntax import (
    fault,
    filled,
    on_a_day,
    once,
    or_fault,
    quoted,
    typed,
)
from patternops_core.toolkit.transpiler.renderer import Rules
from patternops_core.toolkit.transpiler.terms import INT32, INTERVAL, Term, UnsupportedError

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
_STANDARD_SPANS = {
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
_OF_A_TIME = {
    **{name: f"{name}({{0}})" for name in ("hour", "minute", "second")},
    "millisecond": "floor(extract(second from {0}) * 1000)",
    "microsecond": "extract(second from {0}) * 1000000",
}
_PARTS = {
    **_OF_A_TIME,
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
}
_NUMBERS = {
    **{field: (_PARTS[part], width) for field, (part, width) in NUMBER_FIELDS.items()},
    "%y": (f"{_PARTS['year']} % 100", 2),
    "%I": ("(hour({0}) + 11) % 12 + 1", 2),
    "%f": (f"{_PARTS['microsecond']} % 1000000", 6),
    "%g": (f"{_PARTS['millisecond']} % 1000", 3),
}
_WRITERS = {
    **{key: f"lpad(string(int({part})), {width}, '0')" for key, (part, width) in _NUMBERS.items()},
    **{f"%-{key}": f"string({_NUMBERS['%' + key][0]})" for key in "dmH"},
    **{
        f"%{key}": f"date_format(date({{0}}), '{name}')"
        for key, name in {"b": "MMM", "B": "MMMM", "a": "EEE", "A": "EEEE"}.items()
    },
    "%p": "if(hour({0}) < 12, 'AM', 'PM')",
    "%%": "'%'",
}
_READERS = {
    **{field: f"({pattern})" for field, pattern in FIELD_PATTERNS.items()},
    **dict.fromkeys(("%M", "%S"), "((?![6-9][0-9])[0-9]{1,2}+)"),
    "%p": "((?i:[ap]))[mM]",
}


class SparkDatetimes(Datetimes):
    date_operators: ClassVar = {
        "date + int32": "date_add({0}, +({1}))",
        "date - int32": "date_add({0}, -({1}))",
        "date - date": "cast(datediff({0}, {1}) as bigint)",
        **{f"interval * {each}": "({0} * {1})" for each in (INT32, "integer")},
    }

    def rules(self) -> Rules:
        return super().rules() | {"to_seconds": self._seconds}

    def _seconds(self, count: Term) -> Term:
        return self.span(typed(self.taken_as(count, "float").sql, "decimal(18,6)"), "second")

    def span(self, count: Term, unit: str) -> Term:
        template = _STANDARD_SPANS[unit] if sessionless.is_on() else f"make_interval({_SPANS[unit]})"
        return Term(template.format(count.sql if count.constant is None else count.constant), INTERVAL)

    def shifted(self, start: Term, operator: str, span: Term) -> Term:
        start, step = self.without_dates(start), f"{operator} {span.sql}"
        if not sessionless.is_on():
            return Term(f"({start.sql} {step})", start.type)
        # Only an interval's SQL tells its one unit.
        if not (unit := re.match(r"[( -]*make_(ym|dt)_interval\((0, )?", span.sql)):
            raise UnsupportedError("an interval from a column or a choice", "write it where it is added")
        if start.type != "timestamp":
            return Term(f"({start.sql} {step})", "datetime")
        if unit[1] == "ym":
            return Term(zones.to_instant(f"({zones.local(start.sql)} {step})"), start.type)
        if not unit[2]:
            return Term(zones.days_later(start.sql, step), start.type)
        in_utc = zones.to_local(start.sql, "'UTC'")
        return Term(zones.to_instant(f"({in_utc} {step})", "'UTC'"), start.type)

    def date_part(self, part: str, value: Term) -> Term:
        given = value if value.type == "time" else self.without_dates(value)
        if part == "epoch":
            return Term(f"({_micros(given)} / 1e6)", "float")
        return typed(_PARTS[part].format(_local(given)), "integer")

    def date_trunc(self, unit: str, value: Term) -> Term:
        """Spark's own goes through the session's zone, whose skipped hour a datetime may show."""
        given = self.without_dates(value)
        if given.type == "timestamp" and unit in ("minute", "second"):

            def cut(instant: str) -> str:
                surplus = f"pmod({zones.micros_of(zones.local(instant))}, {MICROS_IN[unit]})"
                return f"timestamp_micros(unix_micros({instant}) - {surplus})"

            sql = once(cut, given.sql) if sessionless.is_on() else f"date_trunc('{unit}', {given.sql})"
            return Term(sql, given.type)
        naive = self.convert(given, "datetime")
        if unit in MICROS_IN:
            start = Term(
                zones.datetime_at(filled(f"{{0}} - pmod({{0}}, {MICROS_IN[unit]})", _micros(naive))),
                "datetime",
            )
        else:
            start = Term(
                f"date({naive.sql})" if unit == "day" else f"trunc(date({naive.sql}), '{unit}')", "date"
            )
        return self.convert(start, given.type)

    def date_diff(self, unit: str, first: Term, last: Term) -> Term:
        start, end = self.alike(self.without_dates(first), self.without_dates(last))
        if unit in MICROS_IN:
            since, until = (_micros(self.date_trunc(unit, each)) for each in (start, end))
            return Term(f"(({until} - {since}) div {MICROS_IN[unit]})", "integer")
        since, until = (f"date({_local(each)})" for each in (start, end))
        if unit in MONTHS_IN:
            count = f"(year({{0}}) * 12 + month({{0}}) - 1) div {MONTHS_IN[unit]}"
            return Term(f"({filled(count, until)} - {filled(count, since)})", "integer")
        return Term(f"(datediff({until}, {since}) div {7 if unit == 'week' else 1})", "integer")

    def strftime(self, value: Term, format_string: str) -> str:
        """Goes field by field, since Spark's own goes through the session's zone."""
        pieces = format_pieces(format_string, _WRITERS)

        def joined(naive: str) -> str:
            texts = (_WRITERS[each].format(naive) if each[0] == "%" else quoted(each) for each in pieces)
            return f"case when {naive} is not null then concat('', {', '.join(texts)}) end"

        return once(joined, self.local(value))

    def strptime(self, text: str, formats: Sequence[str], lenient: bool) -> str:
        """Reads field by field, by the first format string that fits. Spark's own is stricter."""
        choices = [format_pieces(each, _READERS) for each in formats]

        def attempt(given: str) -> str:
            return f"coalesce({', '.join(_read(given, pieces) for pieces in choices)})"

        return once(attempt, text) if lenient else or_fault("format", attempt, text)


def _local(value: Term) -> str:
    if value.type == "time" and sessionless.is_on():
        return typed(on_a_day(value.sql), "datetime").sql
    return zones.local(value.sql) if value.type == "timestamp" else value.sql


def _micros(value: Term) -> str:
    return f"unix_micros({value.sql})" if value.type == "timestamp" else zones.micros_of(value.sql)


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
