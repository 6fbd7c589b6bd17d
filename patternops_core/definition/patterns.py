"""Checks that a profile's regular expression is one that RE2 takes, without loading an engine."""

import re
import warnings
from typing import Annotated

from pydantic import AfterValidator

from patternops_core.definition.scalars import (
    Text,
)

_MOST_REPEATS = 1000
_PART = re.compile(
    r"""(?P<escape>\\[pPx]\{\^?\w+\}|\\p[A-Z]|\\.)
      | (?P<set>\[\^?\]?(?:\[:\w+:\]|\\.|[^\]\\])*\])
      | (?P<repeat>\{(?P<fewest>\d*)(?:,(?P<most>\d*))?\}\+?|[*+?]\+)
      | (?P<group>\((?:\?(?:P?<\w+>|[ims-]*[:)]|.))?)
      | .""",
    re.VERBOSE | re.DOTALL,
)
_PORTABLE_GROUP = re.compile(r"\((?:\?(?:P<\w+>|[ims-]*[:)]))?")
_UNICODE_CLASSES = (
    "L[lmotu]?|M[cen]?|N[dlo]?|P[cdefios]?|S[ckmo]?|Z[lps]?"
    "|Arabic|Cyrillic|Devanagari|Greek|Han|Hangul|Hebrew|Hiragana|Katakana|Latin|Thai"
)
_ONLY_IN_RE2 = re.compile(rf"\\[pP](?:\{{\^?(?:{_UNICODE_CLASSES})\}}|[LMNPSZ])|\\x\{{[0-9A-Fa-f]{{1,5}}\}}")


def _portable(pattern: str) -> str:
    """Errors about the profile quote no values, so none of these does."""
    parts = list(_PART.finditer(pattern))
    if any(map(_needs_backtracking, parts)):
        raise ValueError(
            "patterns are RE2, which has no look-around, back-references, possessive repeats, `{,n}`, `\\Z` "
            "or `\\u`; write this one without them"
        )
    try:
        with warnings.catch_warnings(action="ignore"):
            compiled = re.compile(_ONLY_IN_RE2.sub("a", pattern))
    except (re.error, RecursionError, OverflowError) as error:
        reason = error.msg if isinstance(error, re.error) else "it is too large"
        raise ValueError(f"this is not a valid regular expression ({reason}); fix it") from None
    if _repeats(parts) > _MOST_REPEATS:
        raise ValueError(f"this repeats something over {_MOST_REPEATS} times; use `+` instead")
    if any((found := compiled.search(text)) and not found[0] for text in ("", "a 1")):
        raise ValueError("this matches empty text; make it need at least one character")
    return pattern


def _needs_backtracking(part: re.Match[str]) -> bool:
    if part["group"]:
        return not _PORTABLE_GROUP.fullmatch(part[0])
    if part["repeat"]:
        return part[0].endswith("+") or part["fewest"] == ""
    unknown = "ZuUN123456789" + ("b" if part["set"] else "")
    return any(each in unknown or not each.isascii() for each in re.findall(r"\\(.)", part[0]))


def _repeats(parts: list[re.Match[str]]) -> int:
    """The largest product of counts that lie inside each other, which RE2 limits."""
    open_groups, last = [1], 1
    for part in parts:
        if part["group"] and not part[0].endswith(")"):
            open_groups.append(1)
        elif part["repeat"]:
            last *= int(part["most"] or part["fewest"])
        else:
            last = open_groups.pop() if part[0] == ")" else 1
        if not part["group"]:
            open_groups[-1] = max(open_groups[-1], last)
    return open_groups[0]


Pattern = Annotated[Text, AfterValidator(_portable)]
