"""Pieces of Snowflake's SQL: names, types, literals, failures and zones.

Every session is in UTC, and zones are named. An instant is a TIMESTAMP_LTZ, and JSON and lists are text.
"""

from patternops_core.toolkit.transpiler.faults import FAULT
from patternops_core.toolkit.transpiler.terms import (
    INTEGERS,
    INTERVAL,
    NULL,
    Term,
    UnsupportedError,
    element_of,
)

INFINITY = "cast('inf' as double)"
_NATIVE = {
    **dict.fromkeys(INTEGERS, "bigint"),
    **dict.fromkeys(("text", "json", NULL), "varchar"),
    "float": "double",
    "timestamp": "timestamp_ltz",
}


def native(type_: str) -> str:
    if type_ == INTERVAL:
        raise UnsupportedError("an interval that is not added to a date or a time")
    return "varchar" if element_of(type_) else _NATIVE.get(type_, type_.replace("decimal", "number"))


def quoted(text: str) -> str:
    """A backslash starts an escape in Snowflake's literals."""
    if "\0" in text:
        raise UnsupportedError("a NUL character")
    return "'" + text.replace("\\", "\\\\").replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def typed(sql: str, type_: str) -> Term:
    return Term(f"cast({sql} as {native(type_)})", type_)


def holds_unless(condition: str, fault: str) -> str:
    """Gives true, or fails with the fault where the condition holds."""
    return f"(cast(case when {condition} then '{FAULT} {fault}' end as bigint) is null)"


def unless(condition: str, fault: str, value: str) -> str:
    return f"case when {holds_unless(condition, fault)} then {value} end"


def replaced(text: str, *steps: tuple[str, str]) -> str:
    """Each step is a POSIX pattern, and what all its matches become."""
    for pattern, replacement in steps:
        text = f"regexp_replace({text}, {quoted(pattern)}, {quoted(replacement)})"
    return text


def matches(text: str, pattern: str) -> str:
    """REGEXP_LIKE anchors a pattern at both ends."""
    return f"regexp_like({text}, {quoted(pattern)})"


def to_local(instant: str, zone: str) -> str:
    return _moved(f"cast({instant} as datetime)", "UTC", zone)


def to_instant(local: str, zone: str) -> str:
    """Of an hour that is repeated DuckDB takes the second, and Snowflake does not say which it takes."""
    if zone != "UTC":
        later = f"dateadd(hour, -3, {_moved(f'dateadd(hour, 3, {local})', zone, 'UTC')})"
        either = _moved(local, zone, "UTC")
        local = f"case when {_moved(later, 'UTC', zone)} = {local} then {later} else {either} end"
    return f"cast({local} as timestamp_ltz)"


def _moved(local: str, source: str, target: str) -> str:
    return local if source == target else f"convert_timezone({quoted(source)}, {quoted(target)}, {local})"
