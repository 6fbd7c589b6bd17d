"""Turns templates into pages, in which whatever a user wrote is text."""

import hashlib
import re
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any
from zoneinfo import ZoneInfo

import jinja2
from markupsafe import Markup

from patternops_core.contracts.context import Window
from patternops_core.definition.problems import counted, printable

CONTENT_POLICY = "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'"
"""The pages have no script, and load nothing."""

_HARMLESS = "\n\t\xa0\u200c\u200d\u202f"


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


def run_file(pipeline: str, run_id: str) -> str:
    """Name a run's page. A digest is added, since a run id may be any text and some disks ignore case."""
    readable = re.sub(r"[^a-z0-9]+", "-", run_id.lower())[:60].strip("-")
    digest = hashlib.sha256(run_id.encode(errors="replace")).hexdigest()[:12]
    return f"runs/{pipeline}/{readable or 'run'}-{digest}.html"


def duration(span: float | timedelta) -> str:
    seconds = span.total_seconds() if isinstance(span, timedelta) else span
    if seconds < 59.95:
        return f"{seconds:.1f}".removesuffix(".0") + " s"
    minutes, rest = divmod(round(seconds), 60)
    parts = [(minutes // 60, "h"), (minutes % 60, "min"), (rest * (minutes < 60), "s")]
    return " ".join(f"{count:,} {unit}" for count, unit in parts if count)


def _as_text(value: Any) -> Any:
    """Escape control characters, and those that reverse the text around them."""
    if value is None:
        return ""
    if isinstance(value, Markup) or not isinstance(value, str) or value.isprintable():
        return value
    return printable(value, keep=_HARMLESS)


def _with_code(message: str) -> Markup:
    """Mark up as code what a message has between backticks."""
    pieces = re.split(r"`([^`\n]+)`", _as_text(message))
    return Markup().join(
        Markup("<code>{}</code>").format(each) if at % 2 else each for at, each in enumerate(pieces)
    )


def _utc(instant: datetime, pattern: str = "%Y-%m-%d %H:%M:%S") -> str:
    return instant.astimezone(UTC).strftime(pattern)


def _span(window: Window, zone: str) -> str:
    start, end = (each.astimezone(ZoneInfo(zone)) for each in (window.start, window.end))
    # Around a change of the clocks, a time alone may stand for two instants.
    offset = " (%z)" if start.utcoffset() != end.utcoffset() or start.fold or end.fold else ""
    return f"{start:%Y-%m-%d %H:%M{offset}} to {end:%Y-%m-%d %H:%M{offset}} {zone}"


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_as_text,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= {
        "code": _with_code,
        "counted": counted,
        "duration": duration,
        "utc": _utc,
        "span": _span,
        "number": "{:,}".format,
    }
    environment.globals |= {"content_policy": CONTENT_POLICY, "run_file": run_file}
    return environment
