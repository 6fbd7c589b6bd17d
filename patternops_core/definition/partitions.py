"""Dates in paths, in the format of `partition.format`."""

import re
from datetime import datetime
from functools import cache

_FIELDS = {"%Y": "year", "%m": "month", "%d": "day", "%H": "hour"}


def format_problem(format_: str) -> str | None:
    used = re.findall("%.?", format_)
    if not used or sorted(used, key=[*_FIELDS, *used].index) != list(_FIELDS)[: len(used)]:
        return "a partition's format has %Y, and then, each once, as many of %m, %d and %H as its paths do"
    return None


def date_in_path(path: str, format_: str) -> datetime | None:
    """The first date in the path, as a wall-clock time."""
    for found in _pattern(format_).finditer(path):
        try:
            fields = {"month": 1, "day": 1} | {
                name: int(digits) for name, digits in found.groupdict().items()
            }
            return datetime(fields["year"], fields["month"], fields["day"], fields.get("hour", 0))  # noqa: DTZ001
        except ValueError:
            continue
    return None


@cache
def _pattern(format_: str) -> re.Pattern[str]:
    def part(text: str) -> str:
        return (
            f"(?P<{_FIELDS[text]}>[0-9]{{{4 if text == '%Y' else 2}}})"
            if text in _FIELDS
            else re.escape(text)
        )

    return re.compile("(?<![0-9])" + "".join(map(part, re.split("(%.)", format_))))
