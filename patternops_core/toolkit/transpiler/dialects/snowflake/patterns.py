"""RE2's regular expressions as Snowflake's, which are POSIX's: every group counts, and none is lazy."""

import re
from dataclasses import dataclass

from patternops_core.toolkit.transpiler.dialects.snowflake.syntax import quoted, replaced
from patternops_core.toolkit.transpiler.patterns import (
    TOKEN,
    PatternCall,
    character_of,
    group_opening,
    members_of,
    repeats,
    require_few_repeats,
    unsupported_token,
)
from patternops_core.toolkit.transpiler.terms import Term, UnsupportedError

_CLASSES = {"d": "0-9", "w": "0-9A-Za-z_", "s": "\t\n\f\r "}
# RE2's hold only ASCII, of which Snowflake promises nothing.
_NAMED = {
    "[:alpha:]": "A-Za-z",
    "[:alnum:]": "0-9A-Za-z",
    "[:ascii:]": "\x01-\x7f",
    "[:digit:]": "0-9",
    "[:lower:]": "a-z",
    "[:upper:]": "A-Z",
    "[:space:]": "\t-\r ",
    "[:word:]": _CLASSES["w"],
}
_ANCHORS = {"b": r"\b", "B": r"\B", "A": "^", "z": "$"}
_SPECIAL = frozenset(r"\.[]{}()*+?^$|")
_PLACED = "]^[\\-"
"""In brackets, these are told from syntax by where they stand."""
_LAST_REFERENCE = 9


@dataclass(frozen=True)
class Pattern:
    text: str
    groups: tuple[int, ...]
    """The number that each of the source's groups now has, from group 0 on."""
    count: int
    ignores_case: bool


def regexp(call: PatternCall) -> Term:
    text, pattern = call.text, translated(call.source, ignore_case="i" in call.flags)
    case = "i" if pattern.ignores_case else "c"
    if call.is_a_test:
        whole = f"({pattern.text})" if call.kind == "full_match" else f"(.|\n)*({pattern.text})(.|\n)*"
        return Term(f"regexp_like({text}, {quoted(whole)}, '{case}')", "boolean")
    call.require_posix_meaning()
    if call.kind == "extract":
        group = _group(pattern, call.group)
        taken = f"'{case}e', {group}" if group else f"'{case}'"
        found = f"regexp_substr({text}, {quoted(pattern.text)}, 1, 1, {taken})"
        return Term(f"coalesce({found}, left({text}, 0))", "text")
    if pattern.ignores_case:
        raise UnsupportedError("replacing by a pattern that ignores case", "list the letters in both cases")
    return Term(replaced(text, _step(pattern, call.replacement, "g" in call.flags)), "text")


def _step(pattern: Pattern, replacement: str, everywhere: bool) -> tuple[str, str]:
    """The whole match becomes group 1. To replace only the first, one more group takes all that follows."""

    def reference(number: int) -> str:
        if number > _LAST_REFERENCE:
            raise UnsupportedError("replacing by a pattern with this many groups")
        return f"\\{number}"

    text = re.sub(
        r"\\(.)", lambda m: reference(_group(pattern, m[1]) + 1) if m[1].isdigit() else m[0], replacement
    )
    if everywhere:
        return f"({pattern.text})", text
    return f"({pattern.text})((.|\n)*)", text + reference(pattern.count + 2)


def _group(pattern: Pattern, number: str) -> int:
    if not (number.isdigit() and int(number) < len(pattern.groups)):
        raise UnsupportedError("a group that is no number, or that the pattern lacks,")
    return pattern.groups[int(number)]


def translated(pattern: str, *, ignore_case: bool = False) -> Pattern:
    if pattern.startswith("(?i)"):
        pattern, ignore_case = pattern.removeprefix("(?i)"), True
    tokens = TOKEN.findall(pattern)
    opening = [each for each in tokens if each[0] == "("]
    text = "".join(map(_token, tokens))
    if ignore_case and not text.isascii():
        raise UnsupportedError("a pattern that ignores the case of letters beyond ASCII", "use lower()")
    groups = (0, *(number for number, each in enumerate(opening, 1) if each != "(?:"))
    return Pattern(text, groups, len(opening), ignore_case)


def _token(token: str) -> str:
    if token[0] == "[" and len(token) > 1:
        return _bracket(token)
    if token[0] == "\\":
        letter = token[1:]
        if letter.lower() in _CLASSES:
            return f"[{'^' * letter.isupper()}{_CLASSES[letter.lower()]}]"
        return _ANCHORS.get(letter) or _plain(_character(token))
    if token.startswith("(?"):
        return group_opening(token).removesuffix("?:")
    if repeats(token):
        require_few_repeats(token)
        return token[0] + token[1:].removesuffix("?")  # Whether there is a match does not depend on laziness.
    return _plain(token) if token in "{}]" else token


def _plain(character: str) -> str:
    if character == "\\":
        return r"[\\\\]"
    return f"\\{character}" if character in _SPECIAL else character


def _bracket(token: str) -> str:
    """POSIX has no escapes in brackets, and Perl has. What is written here means the same to both.

    So a backslash is repeated, which changes nothing in brackets.
    """
    negated = token[1] == "^"
    members = members_of(token)
    plain, placed = "", set()
    while members:
        member = members.pop(0)
        if len(members) > 1 and members[0] == "-" and member[1:] not in _CLASSES and member[:2] != "[:":
            ends = _character(member), _character(members[1])
            if set(ends) & set(_PLACED):
                raise UnsupportedError(f"a range that ends in one of {_PLACED}", "list the characters")
            plain, members = plain + "-".join(ends), members[2:]
        elif member.startswith("[:") or (member[0] == "\\" and member[1:] in _CLASSES):
            plain += _CLASSES.get(member[1:]) or _NAMED.get(member, member)
        elif (character := _character(member)) in _PLACED:
            placed.add(character)
        else:
            plain += character
    last = "".join(each * (4 if each == "\\" else 1) for each in "[\\^-" if each in placed)
    body = "]" * ("]" in placed) + plain + last
    if body[0] == "^" and not negated:
        return "[-^]" if "-" in placed else _plain("^")
    return f"[{'^' * negated}{body}]"


def _character(token: str) -> str:
    if (character := character_of(token)) is None:
        raise unsupported_token(token)
    return character
