"""Dates, times, intervals and format strings."""

import re
from functools import partial

from patternops_core.toolkit.transpiler.compiler import Compiler, Rules
from patternops_core.toolkit.transpiler.datetimes import (
    MICROS_IN,
    SECOND,
    SPANS,
    UNITS,
    WHOLE_UNITS,
    Span,
    full_zone_name,
    read_interval,
    require_datetime,
    unit_of,
)
from patternops_core.toolkit.transpiler.dialects.flink.syntax import po, quoted, typed, whole_arithmetic
from patternops_core.toolkit.transpiler.renderer import Renderer
from patternops_core.toolkit.transpiler.terms import (
    INTERVAL,
    UNKNOWN,
    Term,
    UnsupportedError,
    common_type,
    written,
)

_PART_NAMES = {"dayofmonth": "day"}
_READ, _WRITTEN = "YymdHIMSfpbB", "YymdHIMSfpbBjaA%"


def rules(compiler: Compiler) -> Rules:
    return {
        **{f"to_{unit}s": partial(interval, compiler, unit=unit) for unit in WHOLE_UNITS},
        "to_seconds": lambda seconds: Span(_micros(compiler, seconds), INTERVAL),
        "to_timestamp": lambda seconds: Term(_micros(compiler, seconds), "timestamp"),
        "last_day": lambda value: Term(po("last_day", po("day_of", _clock(compiler, value))), "date"),
        "dayname": lambda value: strftime(compiler, value, compiler.text("%A")),
        "monthname": lambda value: strftime(compiler, value, compiler.text("%B")),
        "strptime": partial(_strptime, False, compiler),
        "try_strptime": partial(_strptime, True, compiler),
    }


def interval(renderer: Renderer, amount: Term, unit: str) -> Term:
    amount, name = read_interval(amount, unit, SPANS, typed)
    count, (base, size) = renderer.convert(amount, "integer").sql, SPANS[name]
    return Span(count if size == 1 else whole_arithmetic(count, "*", size), INTERVAL, unit=base)


def shifted(renderer: Renderer, start: Term, span: Span) -> Term:
    result = "datetime" if start.type == "date" else start.type
    before = renderer.convert(start, result).sql
    if span.unit == "microsecond":
        return Term(whole_arithmetic(before, "+", span.sql), result)
    if span.unit == "day":
        return Term(
            po("days_later", before, span.sql, quoted(renderer.zone if result == "timestamp" else "UTC")),
            result,
        )
    clock = po("months_later", renderer.convert(start, "datetime").sql, span.sql)
    later = renderer.convert(Term(clock, "datetime"), result)
    if result == "timestamp":  # By way of the clock, a repeated hour would become the later one.
        return Term(f"(case when {span.sql} = 0 then {before} else {later.sql} end)", result)
    return later


def in_zone(renderer: Renderer, value: Term, zone: Term) -> Term:
    name = full_zone_name(zone)
    if value.type in ("timestamp", UNKNOWN):
        return Term(po("wall_clock", value.sql, quoted(name)), value.type.replace("timestamp", "datetime"))
    return Term(po("instant", _clock(renderer, value), quoted(name)), "timestamp")


def date_part(renderer: Renderer, part: str, value: Term) -> Term:
    as_it_is = value.type == "time" or (part, value.type) == ("epoch", "timestamp")
    micros = value.sql if as_it_is else _clock(renderer, value)
    if part == "epoch":
        return renderer.arithmetic("/", Term(micros, "integer"), typed(str(SECOND), "integer"))
    return Term(po("part", quoted(_PART_NAMES.get(part, part)), micros), "integer")


def _clock(renderer: Renderer, value: Term) -> str:
    return renderer.convert(require_datetime(value), "datetime").sql


def date_trunc(renderer: Renderer, unit: str, value: Term) -> Term:
    result = value.type if value.type in ("timestamp", UNKNOWN) else "datetime"
    if result == "timestamp" and unit in ("minute", "second"):  # It stays on its side of a clock change.
        beyond = whole_arithmetic(clock := _clock(renderer, value), "-", po("truncated", quoted(unit), clock))
        return Term(whole_arithmetic(value.sql, "-", beyond), result)
    return renderer.convert(Term(po("truncated", quoted(unit), _clock(renderer, value)), "datetime"), result)


def date_diff(renderer: Renderer, unit: str, first: Term, last: Term) -> Term:
    unit_of(unit, [each for each in UNITS if each != "week"])
    ends = first, last
    clocks = [_clock(renderer, each) for each in ends]
    if common_type(ends) == "timestamp" and unit in MICROS_IN:
        start, end = (date_trunc(renderer, unit, renderer.convert(each, "timestamp")).sql for each in ends)
        return Term(whole_arithmetic(whole_arithmetic(end, "-", start), "//", MICROS_IN[unit]), "integer")
    return Term(po("boundaries", quoted(unit), *clocks), "integer")


def _micros(renderer: Renderer, seconds: Term) -> str:
    micros = renderer.arithmetic("*", renderer.taken_as(seconds, "float"), typed(str(SECOND), "integer"))
    return renderer.convert(micros, "integer").sql


def _format_string(format_string: Term, keys: str) -> str:
    text = written(format_string, "a format")
    if not re.fullmatch(f"([^%]|%[{keys}])+", text):
        raise UnsupportedError("this format", f"write it with only {' '.join(f'%{key}' for key in keys)}")
    return quoted(text)


def strftime(renderer: Renderer, value: Term, format_string: Term) -> Term:
    return Term(po("strftime", _clock(renderer, value), _format_string(format_string, _WRITTEN)), "text")


def _strptime(lenient: bool, renderer: Renderer, text: Term, *format_strings: Term) -> Term:
    given = (_format_string(each, _READ) for each in format_strings)
    return Term(po("strptime", renderer.taken_as(text, "text").sql, str(lenient), *given), "datetime")
