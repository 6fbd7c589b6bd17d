"""Dates, times, intervals and format strings. Calendars go by the pipeline's zone."""

from typing import ClassVar

from patternops_core.toolkit.transpiler.datetimes import (
    DATE_PARTS,
    MICROS_IN,
    MONTH_NAMES,
    NUMBER_FIELDS,
    Datetimes,
    format_pieces,
)
from patternops_core.toolkit.transpiler.dialects.snowflake.casts import DAY
from patternops_core.toolkit.transpiler.dialects.snowflake.syntax import (
    matches,
    quoted,
    replaced,
    to_instant,
    to_local,
    typed,
    unless,
)
from patternops_core.toolkit.transpiler.renderer import Rules
from patternops_core.toolkit.transpiler.terms import INTERVAL, UNKNOWN, Term

_CALENDAR = ("year", "month", "week", "day")
# The ISO functions do not depend on the session's WEEK_START.
_PARTS = {
    **{name: f"{name}({{0}})" for name in ("year", "quarter", "month", "day", *MICROS_IN)},
    "week": "weekiso({0})",
    "dayofweek": "dayofweekiso({0}) % 7",
    "dayofyear": "dayofyear({0})",
    "dayofmonth": "day({0})",
    "isodow": "dayofweekiso({0})",
    "isoyear": "yearofweekiso({0})",
}
_EPOCH = "cast('1970-01-01' as datetime)"


class SnowflakeDatetimes(Datetimes):
    date_parts = time_parts = tuple(each for each in DATE_PARTS if each not in ("millisecond", "microsecond"))
    date_operators: ClassVar = {
        "date + int32": "cast(dateadd(day, ({1}), {0}) as date)",
        "date - int32": "cast(dateadd(day, -({1}), {0}) as date)",
        "date - date": "cast(datediff(day, {1}, {0}) as bigint)",
    }
    shifts_times = True
    interval_digits = 18

    def rules(self) -> Rules:
        return super().rules() | {
            "make_date": self._made_date,
            "last_day": lambda value: typed(f"last_day({self.local(value)})", "date"),
            "to_seconds": self._seconds,
            "to_timestamp": lambda n: typed(f"dateadd({self._seconds(n).sql}, {_EPOCH})", "timestamp"),
        }

    def span(self, count: Term, unit: str) -> Term:
        """Writes the first two arguments of DATEADD, since Snowflake has no computed intervals."""
        return Term(f"{unit}, ({count.sql if count.constant is None else count.constant})", INTERVAL)

    def _seconds(self, count: Term) -> Term:
        micros = typed(f"round({self.taken_as(count, 'float').sql} * 1000000)", "integer")
        return self.span(micros, "microsecond")

    def shifted(self, start: Term, operator: str, span: Term) -> Term:
        unit, _, amount = span.sql.partition(", ")
        step = f"{unit}, {operator.strip('+')}{amount}"
        if start.type == "timestamp" and unit in _CALENDAR:
            return Term(to_instant(f"dateadd({step}, {self.local(start)})", self.zone), "timestamp")
        start = self.convert(start, "datetime") if start.type == "date" else start
        return typed(f"dateadd({step}, {start.sql})", start.type)

    def _in_utc(self, value: Term) -> str:
        return to_local(value.sql, "UTC") if value.type == "timestamp" else self.local(value)

    def date_part(self, part: str, value: Term) -> Term:
        if part == "epoch":
            count = f"datediff(microsecond, {_EPOCH}, {self._in_utc(value)})"
            return Term(f"(cast({count} as double) / 1000000)", "float")
        return typed(_PARTS[part].format(value.sql if value.type == "time" else self.local(value)), "integer")

    def date_trunc(self, unit: str, value: Term) -> Term:
        """Starts weeks on Monday, by the session's WEEK_START."""
        in_utc = unit in ("minute", "second")
        local = self._in_utc(value) if in_utc else self.local(value)
        start = typed(f"date_trunc('{unit}', {local})", "datetime")
        if value.type in ("timestamp", UNKNOWN):
            return Term(to_instant(start.sql, "UTC" if in_utc else self.zone), value.type)
        return start

    def date_diff(self, unit: str, first: Term, last: Term) -> Term:
        """Counts weeks as DuckDB does, by seven days."""
        ends = [self.local(first), self.local(last)]
        if "timestamp" in (first.type, last.type) and unit in MICROS_IN:
            ends = [self._in_utc(self.date_trunc(unit, each)) for each in self.alike(first, last)]
        count = f"datediff({'day' if unit == 'week' else unit}, {', '.join(ends)})"
        return typed(f"trunc({count} / 7)" if unit == "week" else count, "integer")

    def strftime(self, value: Term, format_string: str) -> str:
        pieces, local = format_pieces(format_string, NUMBER_FIELDS, needs_a_field=True), self.local(value)

        def digits(part: str, width: int) -> str:
            return f"lpad(cast({_PARTS[part].format(local)} as varchar), {width}, '0')"

        texts = (digits(*NUMBER_FIELDS[each]) if each in NUMBER_FIELDS else quoted(each) for each in pieces)
        return f"({' || '.join(texts)})"

    def _made_date(self, *numbers: Term) -> Term:
        """Checks the day, since DATE_FROM_PARTS would take the 32nd for one of the next month."""
        year, month, day = (self.convert(each, "integer").sql for each in numbers)
        date = f"date_from_parts({year}, {month}, {day})"
        is_invalid = f"month({date}) <> {month} or day({date}) <> {day}"
        return typed(unless(is_invalid, "conversion date", date), "date")


def read_day(words: str, *, month_first: bool) -> str:
    """Reads the days of `sql.local_formats`: three words in capitals, or eight digits."""
    months = [
        (f"(^| )({name[:3]}|{name}) ", rf"\1m{number} ")
        for number, name in enumerate(map(str.upper, MONTH_NAMES), 1)
    ]
    iso = replaced(
        words,
        (" +$", ""),
        *months,
        ("^([0-9]{4})([0-9]{2})([0-9]{2})$", r"\1 \2 \3"),
        ("^([0-9]{1,2}) m([0-9]+) ([0-9]{4})$", r"\3 \2 \1"),
        ("^m([0-9]+) ([0-9]{1,2}) ([0-9]{4})$", r"\3 \1 \2"),
        ("^([0-9]{1,2}) ([0-9]{1,2}) ([0-9]{4})$", r"\3 \1 \2" if month_first else r"\3 \2 \1"),
        (r" ([0-9])\b", r" 0\1"),
        (" ", "-"),
    )
    return f"try_cast(regexp_substr({iso}, '^{DAY}$') as datetime)"


def read_time(text: str) -> str:
    """Reads a time of day with AM or PM."""
    time = replaced(text, ("^([0-9]:)", r"0\1"), ("^12", "00"), ("[AP]M$", ""))
    hours = f"case when right({text}, 2) = 'PM' then 12 else 0 end"
    valid = matches(text, r"(0?[1-9]|1[0-2]):[0-5][0-9](:[0-5][0-9](\.[0-9]{1,6})?)?[AP]M")
    return f"case when {valid} then dateadd(hour, {hours}, try_cast('1900-01-01 ' || {time} as datetime)) end"
