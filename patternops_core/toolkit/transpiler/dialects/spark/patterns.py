"""RE2's regular expressions as Java's. Both take the first of several ways to match."""

import re

from patternops_core.toolkit.transpiler.dialects.spark.syntax import quoted, without
from patternops_core.toolkit.transpiler.patterns import (
    UNICODE_IN_CLASS,
    UNICODE_TOKEN,
    PatternCall,
    members_of,
    unsupported_token,
)
from patternops_core.toolkit.transpiler.terms import Term, UnsupportedError

_ESCAPES = {r"\s": r"[\t\n\f\r ]", r"\S": r"[^\t\n\f\r ]", r"\v": r"\x0b"}
_OUTSIDE_CLASSES = {
    "$": r"\z",
    "{": r"\{",
    # Java's own take letters beyond ASCII for parts of a word.
    r"\b": r"(?:(?<=\w)(?!\w)|(?<!\w)(?=\w))",
    r"\B": r"(?:(?<=\w)(?=\w)|(?<!\w)(?!\w))",
    r"\A": r"\A",
    r"\z": r"\z",
}
_POSIX = {"xdigit": r"\p{XDigit}", "ascii": r"\p{ASCII}", "word": r"\w"}
# RE2 passes over an empty match where the last one ended, and never cuts a character in two.
_NOT_EMPTY_AGAIN = r"(?:\A|(?!\G))(?![\udc00-\udfff])"


def translated(pattern: str, flags: str = "") -> str:
    return f"(?du{flags}:{''.join(map(_token, UNICODE_TOKEN.findall(pattern)))})"


def regexp(call: PatternCall) -> Term:
    pattern = translated(call.source, call.flags.replace("g", ""))
    if call.is_a_test:
        whole = rf"\A{pattern}\z"
        return Term(f"({call.text} rlike {quoted(pattern if call.kind == 'matches' else whole)})", "boolean")
    if call.kind == "extract":
        return Term(f"regexp_extract({call.text}, {quoted(pattern)}, {call.existing_group()})", "text")
    if "g" in call.flags:
        pattern, new = f"(?>{pattern}){_NOT_EMPTY_AGAIN}", _replacement(call, 0)
    else:  # Spark replaces every match, so the first is tied to the start.
        pattern, new = rf"\A((?s:.*?))({pattern})", "$1" + _replacement(call, 2)
    return Term(without(call.text, pattern, new), "text")


def _replacement(call: PatternCall, groups_before: int) -> str:
    pieces = call.replacement_pieces()
    return "".join(f"${each + groups_before}" if isinstance(each, int) else f"\\{each}" for each in pieces)


def _token(token: str) -> str:
    if token in _OUTSIDE_CLASSES:
        return _OUTSIDE_CLASSES[token]
    if token[0] == "[" and len(token) > 1:
        negated = token[1] == "^"
        return f"[{'^' * negated}{''.join(map(_member, members_of(token, UNICODE_IN_CLASS)))}]"
    if token.startswith("(?"):
        if token.endswith(">"):
            return "("
        if not re.fullmatch(r"\(\?[is-]*[:)]", token):
            raise UnsupportedError("a pattern with flags other than `i` and `s`")
    return _escaped(token) if token[0] == "\\" else token


def _member(token: str) -> str:
    if token.startswith("[:"):
        return _POSIX.get(token[2:-2], rf"\p{{{token[2:-2].title()}}}")
    if token[0] == "\\":
        return _escaped(token)
    return f"\\{token}" if token in "[]&^" else token


def _escaped(token: str) -> str:
    if len(token) == 2 and token not in _ESCAPES and token[1].isalnum() and token[1] not in "tnrfadDwW":
        raise unsupported_token(token)
    return _ESCAPES.get(token, token)
