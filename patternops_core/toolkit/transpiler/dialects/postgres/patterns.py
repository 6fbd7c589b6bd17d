"""RE2's regular expressions as PostgreSQL's, for text in the collation "C"."""

import re

from patternops_core.toolkit.transpiler.dialects.postgres.casts import quoted, typed
from patternops_core.toolkit.transpiler.patterns import (
    TOKEN,
    PatternCall,
    group_opening,
    members_of,
    require_few_repeats,
    unsupported_token,
)
from patternops_core.toolkit.transpiler.terms import Term, UnsupportedError

_CLASSES = {"d": "0-9", "w": "0-9A-Za-z_", "s": r"\t\n\f\r "}
_ANCHORS = {"b": r"\y", "B": r"\Y", "A": r"\A", "z": r"\Z"}


def regexp(call: PatternCall) -> Term:
    text, source, ours = call.text, call.source, call.is_the_gates
    pattern = quoted(translated(source, whole=call.kind == "full_match", ignore_case="i" in call.flags))
    if call.is_a_test:
        return Term(f"({text} ~ {pattern})", "boolean")
    call.require_posix_meaning()
    if call.kind == "extract":
        if not call.group.isdigit():
            raise UnsupportedError("a group that is no number")
        found = f"regexp_substr({text}, {pattern}, 1, 1, '', {call.group})"
        return typed(f"coalesce({found}, left({text}, 0))", "text")
    everywhere = "g" in call.flags
    new = call.rest[0].sql if ours and call.rest[0].constant is None else _replacement(call.replacement)
    return typed(f"regexp_replace({text}, {pattern}, {new}, '{'g' * everywhere}')", "text")


def _replacement(text: str) -> str:
    return quoted(re.sub(r"\\.", lambda m: r"\&" if m[0] == r"\0" else m[0], text))


def translated(pattern: str, *, whole: bool = False, ignore_case: bool = False) -> str:
    if pattern.startswith("(?i)"):
        pattern, ignore_case = pattern.removeprefix("(?i)"), True
    body = "".join(map(_token, TOKEN.findall(pattern)))
    if ignore_case and (not body.isascii() or "\\U" in body):
        raise UnsupportedError("a pattern that ignores the case of letters beyond ASCII", "use lower()")
    return "(?i)" * ignore_case + (f"^(?:{body})$" if whole else body)


def _token(token: str) -> str:
    if token[0] == "[" and len(token) > 1:
        negated = token[1] == "^"
        members = members_of(token)
        return f"[{'^' * negated}{''.join(map(_member, members, ['', *members]))}]"
    if token[0] == "\\":
        letter = token[1:]
        if letter.lower() in _CLASSES:
            return f"[{'^' * letter.isupper()}{_CLASSES[letter.lower()]}]"
        return _ANCHORS.get(letter) or _escaped(token)
    if token.startswith("(?"):
        return group_opening(token)
    require_few_repeats(token)
    return {".": r"[^\n]", "{": r"\{"}.get(token, token)


def _member(token: str, before: str) -> str:
    if token == "-" and (before.startswith("[:") or before[1:] in _CLASSES):  # It makes no range there.
        return r"\-"
    if token[0] == "\\":
        return _CLASSES.get(token[1:]) or _escaped(token)
    return rf"\{token}" if token in ("[", "]") else token


def _escaped(token: str) -> str:
    if token.startswith("\\x") and len(token) > 2:
        return rf"\U{int(token[2:].strip('{}'), 16):08x}"
    if len(token) == 2 and (token[1] in "tnrfva" or not token[1].isalnum()):
        return token
    raise unsupported_token(token)
