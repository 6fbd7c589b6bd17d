"""How APIs commonly say that there is more, so that a first page does not pass for the whole."""

import re
from collections.abc import Iterator
from typing import Any

from patternops_core.providers.http.page import Page

# Matched against a key's letters, in lower case.
_MORE = re.compile(r"(has)?more(results|items|records|pages)?|hasnext(page)?")
_LAST = re.compile(r"islast(page)?|last|done")
_NEXT = re.compile(
    r"(x|odata)?next(page|records)?(cursor|token|url|uri|link|offset|key|marker)?|continuation(token)?"
)
_TOTAL = re.compile(r"(x|odata)?(total(count|results|items|records|elements|entries|size)?|count)")
_PAGES = re.compile(r"x?(totalpages|pagecount|lastpage|numpages|pages)")
_LINK = re.compile(r'<([^>]*)>((?:[^<"]|"(?:[^"\\]|\\.)*")*)')
_LINK_PARAMETER = re.compile(r';\s*([^\s=;,]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s;,]*))')
_DEEPEST = 3


def next_link(page: Page) -> str | None:
    """From the Link header. httpx's own reading cuts an address at a semicolon."""
    for address, parameters in _LINK.findall(page.answer.head.headers.get("link", "")):
        for name, quoted, bare in _LINK_PARAMETER.findall(parameters):
            if name.lower() == "rel" and "next" in (quoted or bare).lower().split():
                return str(address)
    return None


def says_yes(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(says_yes, value.values()))
    return bool(value) and value not in ("0", "false")


def sign_of_more(page: Page) -> str | None:
    """The name of what says that another page follows."""
    if next_link(page):
        return "Link"
    fields = list(_fields(page))
    for name, word, value in fields:
        # A plain yes or no outweighs a cursor, which some APIs give on the last page too.
        if _MORE.fullmatch(word) and value is not None:
            return name if says_yes(value) else None
        if _LAST.fullmatch(word) and isinstance(value, bool):
            return None if value else name
    return next((name for name, word, value in fields if _NEXT.fullmatch(word) and says_yes(value)), None)


def sign_of_larger_total(only: Page) -> str | None:
    """The name of a count that this page alone does not reach."""
    for name, word, value in _fields(only):
        reached = len(only.records) if _TOTAL.fullmatch(word) else 1 if _PAGES.fullmatch(word) else None
        if reached is not None and re.fullmatch("[0-9]{1,18}", str(value)) and int(value) > reached:
            return name
    return None


def _fields(page: Page) -> Iterator[tuple[str, str, Any]]:
    """Each key of the envelope, outer ones first, and each extra header: its name, letters and value."""
    level, found = [page.envelope], []
    for _ in range(_DEEPEST):
        members = [item for holder in level if isinstance(holder, dict) for item in holder.items()]
        found += members
        level = [value for _, value in members]
    links = [link for _, value in found if isinstance(value, list) for link in value]
    found += [("next", True) for link in links if isinstance(link, dict) and link.get("rel") == "next"]
    found += [item for item in page.answer.head.headers.items() if item[0].startswith("x-")]
    return ((name, re.sub(r"[@._-]", "", name.lower()), value) for name, value in found)
