"""Pieces of Athena's SQL: types, literals, values that are computed once, and errors of our own."""

import re
import zlib
from collections.abc import Callable, Sequence

from patternops_core.toolkit.transpiler.faults import FAULT
from patternops_core.toolkit.transpiler.terms import INT32, INT128, NULL, Term, element_of

IN_MICROSECONDS = ("timestamp", "datetime", "time")
"""Athena's tables keep only milliseconds, so these are whole numbers in its tables and in its SQL."""
_NATIVE = {
    INT32: "integer",
    INT128: "decimal(38,0)",
    "float": "double",
    "binary": "varbinary",
    **dict.fromkeys(("integer", *IN_MICROSECONDS), "bigint"),
    **dict.fromkeys(("text", "json", NULL), "varchar"),
}
_PLAIN = re.compile(r"[\w.]+(\[[0-9]+\])?|'[^']{0,20}'|cast\([\w.'-]{1,22} as [\w(),]+\)")
_MOST_ARGUMENTS = 100
"""Athena's functions take 127."""


def native(type_: str) -> str:
    element = element_of(type_)
    return f"array({native(element)})" if element else _NATIVE.get(type_, type_)


def quoted(text: str) -> str:
    doubled = text.replace("'", "''")
    if text.isprintable():
        return f"'{doubled}'"
    escaped = (each if each.isprintable() and each != "\\" else f"\\+{ord(each):06X}" for each in doubled)
    return f"U&'{''.join(escaped)}'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def typed(sql: str, type_: str) -> Term:
    return Term(f"cast({sql} as {native(type_)})", type_)


def once(body: Callable[..., str], *values: str) -> str:
    """What `body` makes of the values, which it may repeat, or put into a lambda or a `try()`.

    Those two take no aggregate or subquery, so all but plain values are computed outside, and named.
    """
    bound = list(dict.fromkeys(each for each in values if not _PLAIN.fullmatch(each)))
    if not bound:
        return f"({body(*values)})"
    # Equal expressions must be written alike, since that is how a key of GROUP BY is known.
    name = f"v{zlib.crc32(' '.join(values).encode(errors='replace')):x}"
    names = {each: f"{name}[{at}]" if bound[1:] else name for at, each in enumerate(bound, 1)}
    packed = f"row({', '.join(bound)})" if bound[1:] else bound[0]
    return f"transform(array[{packed}], {name} -> {body(*(names.get(each, each) for each in values))})[1]"


def filled(template: str, *values: str) -> str:
    repeats = any(template.count(f"{{{index}}}") > 1 for index in range(len(values)))
    if repeats or "->" in template or "try(" in template:
        return once(template.format, *values)
    return f"({template.format(*values)})"


def fault(kind: str, when: str, type_: str) -> str:
    """Fails where the condition holds, and else is NULL."""
    word = f"if({when}, '{FAULT} {kind}')"
    if native(type_) in ("varchar", "varbinary"):
        return f"cast(cast(cast({word} as integer) as varchar) as {native(type_)})"
    return f"cast({word} as {native(type_)})"


def or_fault(kind: str, type_: str, attempt: Callable[..., str], *values: str) -> Term:
    """`attempt` gives NULL where it fails."""

    def checked(*names: str) -> str:
        given = " and ".join(f"{each} is not null" for each in names)
        return f"coalesce({attempt(*names)}, {fault(kind, given, type_)})"

    return Term(once(checked, *values), type_)


def matching(text: str, pattern: str) -> str:
    """Whether the whole text matches a pattern in Java's syntax."""
    whole = rf"\A(?:{pattern})\z"
    return f"regexp_like({text}, {quoted(whole)})"


def without(text: str, pattern: str, new: str = "") -> str:
    return f"regexp_replace({text}, {quoted(pattern)}, {quoted(new)})"


def rearranged(text: str, pattern: str, groups: str) -> str:
    """The pattern's groups, laid out like `$1|$2`. They are empty unless the whole text matches."""
    return without(text, rf"\A(?:{pattern}\z|[\s\S]*)", groups)


def present(items: str) -> str:
    return f"filter({items}, item -> item is not null)"


def listed(items: Sequence[str]) -> str:
    arrays = [
        f"array[{', '.join(items[start : start + _MOST_ARGUMENTS])}]"
        for start in range(0, len(items), _MOST_ARGUMENTS)
    ]
    return f"concat({', '.join(arrays)})" if arrays[1:] else arrays[0]
