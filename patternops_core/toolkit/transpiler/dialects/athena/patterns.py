"""RE2's regular expressions as Athena's. Both take the first of several ways to match.

Athena's classes such as `\\d`, and its rules of case, reach beyond ASCII, so those are written out.
"""

import re
import sys
from functools import cache
from itertools import groupby
from unicodedata import category

from patternops_core.toolkit.transpiler.dialects.athena.syntax import matching, once, quoted, without
from patternops_core.toolkit.transpiler.patterns import (
    CATEGORY,
    UNICODE_IN_CLASS,
    UNICODE_TOKEN,
    PatternCall,
    character_of,
    group_opening,
    members_of,
    repeats,
    unsupported_token,
)
from patternops_core.toolkit.transpiler.terms import Term, UnsupportedError

_WORD = "[0-9A-Za-z_]"
_CLASSES = {
    **dict.fromkeys((r"\d", "[:digit:]"), "0-9"),
    **dict.fromkeys((r"\w", "[:word:]"), _WORD[1:-1]),
    r"\s": r"\t\n\f\r ",
    "[:alpha:]": "A-Za-z",
    "[:alnum:]": "0-9A-Za-z",
    "[:upper:]": "A-Z",
    "[:lower:]": "a-z",
    "[:xdigit:]": "0-9A-Fa-f",
    "[:space:]": r"\t-\r ",
    "[:blank:]": r"\t ",
    "[:punct:]": r"!-/:-@\[-`{-~",
    "[:print:]": " -~",
    "[:graph:]": "!-~",
}
_PLACES = {
    **dict.fromkeys(("^", r"\A"), r"\A"),
    **dict.fromkeys(("$", r"\z"), r"\z"),
    r"\b": f"(?:(?<={_WORD})(?!{_WORD})|(?<!{_WORD})(?={_WORD}))",
    r"\B": f"(?:(?<={_WORD})(?={_WORD})|(?<!{_WORD})(?!{_WORD}))",
}
_OTHER_CASES = {"k": "\u212a", "s": "\u017f"}


def _translated(pattern: str, flags: str) -> str:
    if leading := re.match(r"\(\?([is]+)\)", pattern):
        pattern, flags = pattern[leading.end() :], flags + leading[1]
    return "".join(_token(each, flags) for each in UNICODE_TOKEN.findall(pattern))


def literally(text: str) -> str:
    return re.sub(r"[\\^$.|?*+()\[\]{}&-]", r"\\\g<0>", text)


def regexp(call: PatternCall) -> Term:
    text, pattern = call.text, _translated(call.source, call.flags)
    if call.is_a_test:
        sql = f"regexp_like({text}, {quoted(pattern)})" if call.kind == "matches" else matching(text, pattern)
        return Term(sql, "boolean")
    if call.kind == "extract":
        group = call.existing_group()

        def found(own: str) -> str:
            return f"coalesce(regexp_extract({own}, {quoted(pattern)}, {group}), substr({own}, 1, 0))"

        return Term(once(found, text), "text")
    if "g" not in call.flags:  # Athena replaces every match, so the first is tied to the start.
        return Term(without(text, rf"\A([\s\S]*?)({pattern})", "$1" + _replacement(call, 2)), "text")
    call.require_no_empty_matches()
    return Term(without(text, pattern, _replacement(call, 0)), "text")


def _replacement(call: PatternCall, groups_before: int) -> str:
    return "".join(
        f"${each + groups_before}" if isinstance(each, int) else re.sub(r"[0-9$\\]", r"\\\g<0>", each)
        for each in call.replacement_pieces()
    )


def _token(token: str, flags: str) -> str:
    if token in _PLACES:
        return _PLACES[token]
    if token == ".":
        return r"[\s\S]" if "s" in flags else r"[^\n]"
    if token.startswith("(?"):
        return group_opening(token, "`(?i)` or `(?s)`")
    if token in "()|" or repeats(token):
        return token
    if token[0] == "[" and len(token) > 1:
        return f"[{'^' * (token[1] == '^')}{_members(members_of(token, UNICODE_IN_CLASS), flags)}]"
    members = _members([token], flags)
    return members if members == literally(character_of(token) or "") else f"[{members}]"


def _members(tokens: list[str], flags: str) -> str:
    sql = ""
    while tokens:
        token, *tokens = tokens
        if (low := character_of(token)) is None:
            sql += _named_class(token, flags)
        elif len(tokens) > 1 and tokens[0] == "-" and (high := character_of(tokens[1])):
            sql, tokens = sql + f"{literally(low)}-{literally(high)}" + _cases(low, high, flags), tokens[2:]
        else:
            sql += literally(low) + _cases(low, low, flags)
    return sql


def _named_class(token: str, flags: str) -> str:
    if re.fullmatch(CATEGORY, token) and "i" not in flags:
        members = _category(token[2:].strip("{}"))
        return members if token[1] == "p" else f"[^{members}]"
    if token.lower() not in _CLASSES or ("i" in flags and token in ("[:upper:]", "[:lower:]")):
        raise unsupported_token(token)
    return _CLASSES[token] if token in _CLASSES else f"[^{_CLASSES[token.lower()]}]"


@cache
def _category(name: str) -> str:
    """Written out, since Trino reads a second `[\\p{Zs}]` in one pattern as also holding `s` and `}`."""
    runs = groupby(map(chr, range(sys.maxunicode + 1)), lambda each: category(each).startswith(name))
    ranges = ["".join(run) for is_member, run in runs if is_member]
    if not ranges:
        raise UnsupportedError(f"the unknown category `{name}` in a pattern", "list the characters")
    return "".join(f"{literally(each[0])}-{literally(each[-1])}" for each in ranges)


def _cases(low: str, high: str, flags: str) -> str:
    """The other cases of the letters in a range."""
    letters = map(chr, range(ord(low), ord(high) + 1)) if "i" in flags else ()
    others = ""
    for letter in (each for each in letters if each.lower() != each.upper()):
        if letter > "\xfe" or letter in "µßÅå":  # These have more cases than two.
            raise UnsupportedError(f"ignoring the case of `{letter}`", "list its cases, or use lower()")
        others += letter.swapcase() + _OTHER_CASES.get(letter.lower(), "")
    return others
