"""Dates, times, intervals and format strings. Calendars go by the wall clock in the pipeline's zone."""

import re
from functools import partial

from patternops_core.toolkit.transpiler.compiler import Rules
from patternops_core.toolkit.transpiler.datetimes import (
    BAD_INTERVAL,
    INTERVAL_UNITS,
    MICROS_IN,
    WEEKS_OF_INSTANTS,
    format_pieces,
    require_datetime,
    zone_name,
)
from patternops_core.toolkit.transpiler.dialects.snowflake.casts import convert
from patternops_core.toolkit.transpiler.dialects.snowflake.syntax import (
    instant_at,
    quoted,
    typed,
    unless,
    wall_clock,
)
from patternops_core.toolkit.transpiler.renderer import Renderer
from patternops_core.toolkit.transpiler.terms import INTERVAL, UNKNOWN, Term, UnsupportedError, widens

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
_FORMATS = {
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
_EPOCH = "cast('1970-01-01' as datetime)"


def rules(zone: str) -> Rules:
    return {
        "make_date": partial(_day_of, zone),
        "last_day": lambda value: typed(f"last_day({_wall(value, zone)})", "date"),
        "to_seconds": lambda value: Term(_microseconds(value), INTERVAL),
        "to_timestamp": lambda value: typed(f"dateadd({_microseconds(value)}, {_EPOCH})", "timestamp"),
    }


def interval(amount: Term, unit: str) -> Term:
    """Snowflake has no computed intervals, so its SQL is the first two arguments of DATEADD."""
    span = unit.lower().removesuffix("s")
    if amount.constant is not None:
        text = f"{amount.constant} {span}".strip().lower()
        if found := re.fullmatch(rf"(-?[0-9]+) ({'|'.join(INTERVAL_UNITS)})s?", text):
            return Term(f"{found[2]}, ({found[1]})", INTERVAL)
    elif span in INTERVAL_UNITS and widens(amount, "integer") and amount.type != "text":
        return Term(f"{span}, ({amount.sql})", INTERVAL)
    raise UnsupportedError(*BAD_INTERVAL)


def shifted(zone: str, value: Term, operator: str, span: Term) -> Term:
    unit, _, amount = span.sql.partition(", ")
    step = f"{unit}, {operator.strip('+')}{amount}"
    if value.type == "timestamp" and unit in _CALENDAR:
        return Term(instant_at(f"dateadd({step}, {wall_clock(value.sql, zone)})", zone), "timestamp")
    start = convert(value, "datetime", zone) if value.type == "date" else value
    return typed(f"dateadd({step}, {start.sql})", start.type)


def in_zone(value: Term, zone: Term) -> Term:
    name = zone_name(zone)
    if value.type == UNKNOWN:
        return value
    if value.type == "timestamp":
        return Term(wall_clock(value.sql, name), "datetime")
    return Term(instant_at(_wall(value, name), name), "timestamp")


def date_part(renderer: Renderer, part: str, value: Term) -> Term:
    if part == "epoch":
        count = f"datediff(microsecond, {_EPOCH}, {_wall(value, 'UTC')})"
        return Term(f"(cast({count} as double) / 1000000)", "float")
    clock = value.sql if value.type == "time" else _wall(value, renderer.zone)
    return typed(_PARTS[part].format(clock), "integer")


def _wall(value: Term, zone: str) -> str:
    return convert(require_datetime(value), "datetime", zone).sql


def date_trunc(renderer: Renderer, unit: str, value: Term) -> Term:
    """Weeks start on Monday, by the session's WEEK_START."""
    zone = "UTC" if unit in ("minute", "second") else renderer.zone
    wall = typed(f"date_trunc('{unit}', {_wall(value, zone)})", "datetime")
    return convert(wall, value.type, zone) if value.type in ("timestamp", UNKNOWN) else wall


def date_diff(renderer: Renderer, unit: str, first: Term, last: Term) -> Term:
    """Counts weeks as DuckDB does, by seven days."""
    zone = renderer.zone
    if "timestamp" in (first.type, last.type) and unit == "week":
        raise UnsupportedError(*WEEKS_OF_INSTANTS)
    if "timestamp" in (first.type, last.type) and unit in MICROS_IN:
        first, last = (date_trunc(renderer, unit, convert(each, "timestamp", zone)) for each in (first, last))
        zone = "UTC"
    count = f"datediff({'day' if unit == 'week' else unit}, {_wall(first, zone)}, {_wall(last, zone)})"
    return typed(f"trunc({count} / 7)" if unit == "week" else count, "integer")


def strftime(renderer: Renderer, value: Term, format_string: Term) -> Term:
    source = format_string.constant if isinstance(format_string.constant, str) else "%"
    pieces, clock = format_pieces(source, _FORMATS, needs_a_field=True), _wall(value, renderer.zone)

    def digits(part: str, width: int) -> str:
        return f"lpad(cast({_PARTS[part].format(clock)} as varchar), {width}, '0')"

    texts = (digits(*_FORMATS[each]) if each in _FORMATS else quoted(each) for each in pieces)
    return Term(f"({' || '.join(texts)})", "text")


def _microseconds(seconds: Term) -> str:
    if not widens(seconds, "float"):
        raise UnsupportedError(f"{seconds.type} in the place of seconds", "cast it to a number")
    return f"microsecond, (cast(round({convert(seconds, 'float', 'UTC').sql} * 1000000) as bigint))"


def _day_of(zone: str, *numbers: Term) -> Term:
    """DATE_FROM_PARTS would take the 32nd for a day of the next month."""
    year, month, day = (convert(each, "integer", zone).sql for each in numbers)
    date = f"date_from_parts({year}, {month}, {day})"
    return typed(unless(f"month({date}) <> {month} or day({date}) <> {day}", "conversion date", date), "date")
