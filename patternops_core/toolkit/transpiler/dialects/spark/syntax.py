"""Pieces of Spark's SQL: types, literals, values that are computed once, and errors of our own."""

import re
import zlib
from collections.abc import Callable, Mapping

from patternops_core.toolkit.transpiler.dialects.spark import sessionless
from patternops_core.toolkit.transpiler.faults import CAUSES, FAULT, raised_cause
from patternops_core.toolkit.transpiler.terms import INT32, INT128, NULL, Table, Term, element_of

_NATIVE = {
    "integer": "bigint",
    INT32: "int",
    INT128: "decimal(38,0)",
    "float": "double",
    "timestamp": "timestamp_ltz",
    "datetime": "timestamp_ntz",
    **dict.fromkeys(("text", "json", NULL), "string"),
}
_SHORT_SQL = 60
_BY_CONDITION = {
    "ARITHMETIC_OVERFLOW|NUMERIC_VALUE_OUT_OF_RANGE|CAST_OVERFLOW": CAUSES["overflow"],
    "DIVIDE_BY_ZERO|REMAINDER_BY_ZERO": CAUSES["division"],
    "CAST_INVALID_INPUT": CAUSES["conversion"].replace(" to {}", ""),
    "SCALAR_SUBQUERY_TOO_MANY_ROWS": CAUSES["subquery"],
}


def native(type_: str) -> str:
    if type_ == "time" and sessionless.is_on():
        return "string"
    element = element_of(type_)
    return f"array<{native(element)}>" if element else _NATIVE.get(type_, type_)


def quoted(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


def typed(sql: str, type_: str) -> Term:
    if type_ == "time" and sessionless.is_on():
        return Term(time_text(f"cast({on_a_day(sql)} as timestamp_ntz)"), type_)
    return Term(f"cast({sql} as {native(type_)})", type_)


def on_a_day(time: str) -> str:
    return f"concat('1970-01-01 ', {time})"


def time_text(naive: str) -> str:
    """Each time has one such text, and they sort as the times do."""
    return f"substring_index(string({naive}), ' ', -1)"


def no_rows(types: Mapping[str, str]) -> Table:
    nulls = ", ".join(f"cast(null as {native(each)}) as c{at}" for at, each in enumerate(types.values()))
    return Table(f"(select {nulls} where false)", tuple(types.items()))


def once(body: Callable[..., str], *values: str) -> str:
    """What `body` makes of the values. Long ones are named first, or nested calls would multiply the SQL."""
    if all(len(each) <= _SHORT_SQL and "(select" not in each for each in values):
        return f"({body(*values)})"
    if sessionless.is_on() and any("(select" in each or "(with " in each for each in values):
        return f"({body(*values)})"
    # Equal expressions must be written alike, since that is how a key of GROUP BY is known.
    name = f"v{zlib.crc32(' '.join(values).encode(errors='replace')):x}"
    if len(values) == 1:
        return f"transform(array({values[0]}), {name} -> {body(name)})[0]"
    packed = ", ".join(f"'a{index}', {each}" for index, each in enumerate(values))
    unpacked = (f"{name}.a{index}" for index in range(len(values)))
    return f"transform(array(named_struct({packed})), {name} -> {body(*unpacked)})[0]"


def filled(template: str, *values: str) -> str:
    repeats = any(template.count(f"{{{index}}}") > 1 for index in range(len(values)))
    return once(template.format, *values) if repeats else f"({template.format(*values)})"


def fault(kind: str) -> str:
    return f"raise_error('{FAULT} {kind}')"


def or_fault(kind: str, attempt: Callable[..., str], *values: str) -> str:
    """`attempt` gives NULL where it fails."""

    def checked(*names: str) -> str:
        given = " and ".join(f"{each} is not null" for each in names)
        return f"coalesce({attempt(*names)}, case when {given} then {fault(kind)} end)"

    return once(checked, *values)


def cause_of(message: str) -> str | None:
    """Recognises an error about a value, be it one of our faults or Spark's own."""
    known = (cause for signs, cause in _BY_CONDITION.items() if re.search(signs, message))
    return raised_cause(message, "[USER_RAISED_EXCEPTION] ") or next(known, None)


def matching(text: str, pattern: str) -> str:
    """Whether the whole text matches a pattern in Java's syntax."""
    return f"({text} rlike {quoted(f'^(?:{pattern})' + chr(92) + 'z')})"


def without(text: str, pattern: str, new: str = "") -> str:
    return f"regexp_replace({text}, {quoted(pattern)}, {quoted(new)})"
