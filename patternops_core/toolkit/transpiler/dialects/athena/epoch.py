"""Arithmetic on microseconds since 1970, or since midnight. It never depends on Athena's own time zone."""

from patternops_core.toolkit.transpiler.datetimes import SECOND
from patternops_core.toolkit.transpiler.dialects.athena.syntax import filled, once, quoted, without

DAY = 86_400 * SECOND
_SHIFT = 7_000_000 * DAY
"""Makes every count positive, so that division rounds down."""
_EPOCH = "timestamp '1970-01-01 00:00:00'"


def whole(micros: str, unit: int) -> str:
    return f"(({micros} + {_SHIFT}) / {unit} - {_SHIFT // unit})"


def rest(micros: str, unit: int) -> str:
    return f"(({micros} + {_SHIFT}) % {unit})"


def day_of(micros: str) -> str:
    return f"date_add('day', {whole(micros, DAY)}, date '1970-01-01')"


def start_of(day: str) -> str:
    return f"(date_diff('day', date '1970-01-01', {day}) * {DAY})"


def micros_of(timestamp: str) -> str:
    """Of Athena's own timestamp, to the second."""
    return f"(date_diff('second', {_EPOCH}, {timestamp}) * {SECOND})"


def shown(micros: str, format_string: str) -> str:
    """By a format string of `date_format`, to the second."""
    return f"date_format(from_unixtime({whole(micros, SECOND)}, 'UTC'), {quoted(format_string)})"


def fraction(micros: str) -> str:
    return f"lpad(cast({rest(micros, SECOND)} as varchar), 6, '0')"


def text_of(micros: str, format_string: str) -> str:
    """With as much of the second's fraction as there is. It writes `micros` twice."""
    return shown(micros, format_string) + " || " + without(f"'.' || {fraction(micros)}", r"\.?0*\z")


def offset(instant: str, zone: str) -> str:
    """It writes `instant` twice."""
    local = f"cast(from_unixtime({whole(instant, SECOND)}, {quoted(zone)}) as timestamp)"
    return f"({micros_of(local)} - {instant} + {rest(instant, SECOND)})"


def to_local(instant: str, zone: str) -> str:
    return instant if zone == "UTC" else once(lambda own: f"{own} + {offset(own, zone)}", instant)


def to_instant(local: str, zone: str) -> str:
    """Of a repeated hour, DuckDB takes the later. It reads a skipped one by the offset before the change."""
    if zone == "UTC":
        return local
    # Each round takes the offset at one instant. The last keeps the later offset only if that holds.
    probe = f"case step when 1 then {{0}} + {DAY} when 2 then {{0}} - found[1] else {{0}} - {DAY} end"
    step = f"(found, step) -> found || {once(lambda at: offset(at, zone), probe)}"
    choice = "found -> {0} - if(found[1] = found[2], found[1], found[3])"
    return filled(f"reduce(array[1, 2, 3], cast(array[] as array(bigint)), {step}, {choice})", local)


def days_later(instant: str, days: str, zone: str) -> str:
    """At the same local time. In a repeated hour, DuckDB keeps the offset that it started with."""
    if zone == "UTC":
        return f"({instant} + {days} * {DAY})"

    def moved(start: str, span: str) -> str:
        end, before = f"({start} + {span})", offset(start, zone)
        return f"if({offset(end, zone)} = {before}, {end}, {to_instant(f'{end} + {before}', zone)})"

    return once(moved, instant, f"{days} * {DAY}")
