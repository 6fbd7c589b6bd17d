"""Dates, times, intervals and format strings."""

from collections.abc import Sequence
from typing import ClassVar

from patternops_core.toolkit.transpiler.datetimes import (
    MICROS_IN,
    SECOND,
    SPANS,
    Datetimes,
    Span,
    format_pieces,
)
from patternops_core.toolkit.transpiler.dialects.flink.syntax import po, quoted, typed, whole_arithmetic
from patternops_core.toolkit.transpiler.renderer import Rules
from patternops_core.toolkit.transpiler.terms import (
    INT32,
    INTERVAL,
    UNKNOWN,
    Term,
    UnsupportedError,
    common_type,
)

_PART_NAMES = {"dayofmonth": "day"}
_READ, _WRITTEN = "YymdHIMSfpbB", "YymdHIMSfpbBjaA%"


class FlinkDatetimes(Datetimes):
    date_operators: ClassVar = {
        **{f"date {sign} int32": whole_arithmetic("{0}", sign, "{1}", INT32) for sign in "+-"},
        "date - date": whole_arithmetic("{0}", "-", "{1}"),
        **{f"interval * {each}": whole_arithmetic("{1}", "*", "{0}") for each in (INT32, "integer")},
    }
    interval_units = SPANS
    knows_short_zones = False

    def rules(self) -> Rules:
        return super().rules() | {
            "to_seconds": lambda seconds: Span(self._micros(seconds), INTERVAL),
            "to_timestamp": lambda seconds: Term(self._micros(seconds), "timestamp"),
            "last_day": lambda value: Term(po("last_day", po("day_of", self.local(value))), "date"),
            "dayname": lambda value: Term(self.strftime(value, "%A"), "text"),
            "monthname": lambda value: Term(self.strftime(value, "%B"), "text"),
        }

    def span(self, count: Term, unit: str) -> Term:
        base, size = SPANS[unit]
        return Span(count.sql if size == 1 else whole_arithmetic(count.sql, "*", size), INTERVAL, unit=base)

    def shifted(self, start: Term, operator: str, span: Term) -> Term | None:
        if not isinstance(span, Span):
            return None
        amount = span.sql if operator == "+" else whole_arithmetic(0, "-", span.sql)
        result = "datetime" if start.type == "date" else start.type
        before = self.convert(start, result).sql
        if span.unit == "microsecond":
            return Term(whole_arithmetic(before, "+", amount), result)
        if span.unit == "day":
            return Term(
                po("days_later", before, amount, quoted(self.zone if result == "timestamp" else "UTC")),
                result,
            )
        local = po("months_later", self.convert(start, "datetime").sql, amount)
        later = self.convert(Term(local, "datetime"), result)
        if result == "timestamp":  # By way of local time, a repeated hour would become the later one.
            return Term(f"(case when {amount} = 0 then {before} else {later.sql} end)", result)
        return later

    def date_part(self, part: str, value: Term) -> Term:
        as_it_is = value.type == "time" or (part, value.type) == ("epoch", "timestamp")
        micros = value.sql if as_it_is else self.local(value)
        if part == "epoch":
            return self.arithmetic("/", Term(micros, "integer"), typed(str(SECOND), "integer"))
        return Term(po("part", quoted(_PART_NAMES.get(part, part)), micros), "integer")

    def date_trunc(self, unit: str, value: Term) -> Term:
        result = value.type if value.type in ("timestamp", UNKNOWN) else "datetime"
        if result == "timestamp" and unit in (
            "minute",
            "second",
        ):  # It stays on its side of a change of offset.
            beyond = whole_arithmetic(local := self.local(value), "-", po("truncated", quoted(unit), local))
            return Term(whole_arithmetic(value.sql, "-", beyond), result)
        return self.convert(Term(po("truncated", quoted(unit), self.local(value)), "datetime"), result)

    def date_diff(self, unit: str, first: Term, last: Term) -> Term:
        if unit == "week":
            raise UnsupportedError("counting weeks", "count days, and divide by 7")
        ends = first, last
        datetimes = [self.local(each) for each in ends]
        if common_type(ends) == "timestamp" and unit in MICROS_IN:
            start, end = (self.date_trunc(unit, self.convert(each, "timestamp")).sql for each in ends)
            return Term(whole_arithmetic(whole_arithmetic(end, "-", start), "//", MICROS_IN[unit]), "integer")
        return Term(po("boundaries", quoted(unit), *datetimes), "integer")

    def _micros(self, seconds: Term) -> str:
        micros = self.arithmetic("*", self.taken_as(seconds, "float"), typed(str(SECOND), "integer"))
        return self.convert(micros, "integer").sql

    def strftime(self, value: Term, format_string: str) -> str:
        return po("strftime", self.local(value), _checked(format_string, _WRITTEN))

    def strptime(self, text: str, formats: Sequence[str], lenient: bool) -> str:
        return po("strptime", text, lenient, *(_checked(each, _READ) for each in formats))


def _checked(format_string: str, letters: str) -> str:
    format_pieces(format_string, [f"%{each}" for each in letters])
    return quoted(format_string)
