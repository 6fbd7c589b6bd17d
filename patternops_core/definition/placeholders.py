"""Placeholders in `object`, such as `{year}` and `{window_start:%Y-%m-%d}`."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import date, datetime, time
from urllib.parse import quote, unquote
from zoneinfo import ZoneInfo

from patternops_core.definition.types import TEMPORAL, Value, in_utc

# Other braces, such as those around a GUID, are part of the name.
PLACEHOLDER = re.compile(r"\{\s*([A-Za-z_]\w*)\s*(?::([^{}]*))?\}", re.ASCII)
_DIRECTIVES = "YymdHMSjGVs"
"""Those that give the same digits on every machine."""
_DATE_FORMAT = re.compile(rf"[^%]*(%[{_DIRECTIVES}][^%]*)+")
DATE_PLACEHOLDER = re.compile(rf"\{{([a-z][a-z0-9_]*):([^{{}}%]*(?:%[{_DIRECTIVES}][^{{}}%]*)+)\}}")
"""One that gives only digits and the author's own signs, and so is safe within any text."""
_ENDING = re.compile(r"\.[a-z]+(\.(gz|zst|zip))?$", re.IGNORECASE | re.ASCII)
_PADDING = re.compile(r"0[1-9]d?")

Escape = Callable[[str], str]
"""Makes a value safe within one segment of a path, or raises a ValueError that says what it holds."""


def names_in(template: str) -> list[str]:
    return list(dict.fromkeys(found[1] for found in PLACEHOLDER.finditer(template)))


def near_misses(template: str, names: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Find what was meant to be a placeholder and would stay as it is. Give its text and the name."""
    rest = PLACEHOLDER.sub("/", template)
    for name in sorted(names, key=len, reverse=True):
        exact, loose = re.escape(name), "[-_. ]?".join(map(re.escape, name.split("_")))
        # Any other word after a dollar sign is part of the name, as in OData's `$metadata`.
        unreplaced = rf"\${loose}(?![a-z])|\{{(?:[^{{}}/]*[^\w{{}}/])?{loose}(?![a-z0-9])[^{{}}/]*\}}?"
        wrapped = rf"\$\{{\s*{exact}\s*(:[^{{}}]*)?\}}"
        if found := re.search(wrapped, template) or re.search(unreplaced, rest, re.IGNORECASE):
            rest = rest.replace(found[0], "/")
            yield found[0], name


def as_pattern(template: str) -> str:
    """Give the glob that matches whatever the placeholders may become."""
    return PLACEHOLDER.sub(lambda found: "*" + "/*" * found[0].count("/"), template)


def with_any_case_ending(pattern: str) -> str:
    """Let `*.csv` match `A.CSV` too, as some systems name their exports. A name with no wildcard stays."""
    if not re.search(r"[*?[]", pattern) or not (ending := _ENDING.search(pattern)):
        return pattern
    either = (f"[{each.lower()}{each.upper()}]" if each.isalpha() else each for each in ending[0])
    return pattern[: ending.start()] + "".join(either)


def format_problem(format_: str, type_: str) -> str | None:
    if type_ in TEMPORAL:
        if _DATE_FORMAT.fullmatch(format_):
            return None
        return f"a date's format is made of {', '.join(f'%{each}' for each in _DIRECTIVES)}, like `%Y-%m-%d`"
    if type_ == "integer":
        return None if _PADDING.fullmatch(format_) else "an integer's format is its width, like `02`"
    return f"a value of the type {type_} has no format; remove it"


def as_text(value: Value) -> str:
    """Write a value as an API expects it. An instant is ISO 8601, in UTC."""
    if isinstance(value, datetime):
        return (in_utc(value) if value.tzinfo else value).isoformat().replace("+00:00", "Z")
    return str(value).lower() if isinstance(value, bool) else str(value)


def in_file_name(text: str) -> str:
    if re.search(r"[/\\*?[\x00-\x1f]", text):
        raise ValueError("a slash, a control character or one of `*?[`")
    return text


def leads_out(path: str) -> bool:
    """Say whether a URL's path has a step `..`. Some servers decode a path before they resolve it."""
    return ".." in re.split(r"[/\\;]", unquote(path))


def in_url(text: str) -> str:
    if leads_out(text):
        raise ValueError("`..`")
    return quote(text, safe=":@")


def fill(template: str, values: Mapping[str, Value], zone: str, escape: Escape) -> str:
    """Replace the placeholders that `values` has. A ValueError names the placeholder, but not its value."""

    def replace(found: re.Match[str]) -> str:
        name, format_ = found[1], found[2]
        if (value := values.get(name)) is None:
            return found[0]
        steps = formatted(value, format_, zone).split("/") if format_ else [as_text(value)]
        try:
            if not all(step.strip(". ") for step in steps):
                raise ValueError("nothing, or only dots")
            return "/".join(map(escape, steps))
        except ValueError as error:
            raise ValueError(
                f"the value for `{{{name}}}` holds {error}, so it would name another place"
            ) from None

    return PLACEHOLDER.sub(replace, template)


def formatted(value: Value, format_: str, zone: str) -> str:
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(ZoneInfo(zone))
    if isinstance(value, date) and _DATE_FORMAT.fullmatch(format_):
        # The C library's `%s` would use the machine's zone.
        wall = value if isinstance(value, datetime) else datetime.combine(value, time())
        seconds = int(wall.replace(tzinfo=wall.tzinfo or ZoneInfo(zone)).timestamp())
        return value.strftime(format_.replace("%s", str(seconds)))
    if isinstance(value, int) and _PADDING.fullmatch(format_):
        return format(value, format_)
    raise ValueError(f"the format `{format_}` does not fit its value's type")
