"""Reads RE2's regular expressions, and the calls of the functions that take one."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from patternops_core.toolkit.transpiler.renderer import Renderer
from patternops_core.toolkit.transpiler.terms import Term, UnsupportedError, unsupported_call, written

PATTERN_FUNCTIONS = ("regexp_matches", "regexp_full_match", "regexp_extract", "regexp_replace")
CATEGORY = r"\\[pP](?:[LMNPSZ]|\{[LMNPSZ][a-z]?\})"
_ESCAPE = r"\\x\{[0-9a-fA-F]+\}|\\x[0-9a-fA-F]{2}|\\."
TOKEN = re.compile(
    rf"\[\^?\]?(?:\[:[a-z]+:\]|\\.|[^\]\\])*\]|{_ESCAPE}|\(\?(?:P?<\w+>|.)|(?:[*+?]|\{{[0-9]+(?:,[0-9]*)?\}})\??|.",
    re.DOTALL,
)
IN_CLASS = re.compile(rf"\[:[a-z]+:\]|{_ESCAPE}|.", re.DOTALL)
_CONTROLS = dict(zip("tnrfva", "\t\n\r\f\v\a", strict=True))
UNICODE_TOKEN = re.compile(rf"{CATEGORY}|\(\?[a-zA-Z-]+[:)]|{TOKEN.pattern}", re.DOTALL)
"""Also knows categories such as `\\pL`, and flags."""
UNICODE_IN_CLASS = re.compile(rf"{CATEGORY}|{IN_CLASS.pattern}", re.DOTALL)
_PLACES = ("^", "$", r"\A", r"\z", r"\b", r"\B")
_MOST_REPEATS = 255


@dataclass(frozen=True)
class PatternCall:
    """A call of one of the `PATTERN_FUNCTIONS`, with what all dialects require of it checked."""

    kind: str
    """Its name after `regexp_`."""
    text: str
    """The SQL of the text that is searched."""
    source: str
    flags: str
    rest: Sequence[Term]
    """The arguments after the pattern."""
    is_the_gates: bool
    """The gate's patterns are known to have one reading."""

    @property
    def is_a_test(self) -> bool:
        return self.kind in ("matches", "full_match")

    @property
    def group(self) -> str:
        return written(self.rest[0], "a group") if self.rest else "0"

    @property
    def replacement(self) -> str:
        return written(self.rest[0], "a replacement")

    @property
    def groups(self) -> int:
        return sum(each == "(" or each.startswith(("(?P", "(?<")) for each in TOKEN.findall(self.source))

    def existing_group(self) -> str:
        if not self.group.isdigit() or int(self.group) > self.groups:
            raise UnsupportedError("a group that is no number, or that the pattern lacks,")
        return self.group

    def replacement_pieces(self) -> list[str | int]:
        """Splits the replacement into its characters and the numbers of the groups that it names."""
        if not re.fullmatch(rf"(?:[^\\]|\\[\\0-{min(self.groups, 9)}])*", self.replacement):
            raise UnsupportedError("a lone backslash, or a group that the pattern lacks, in a replacement")
        pieces = re.findall(r"\\.|.", self.replacement, re.DOTALL)
        return [int(each[1]) if each[1:].isdigit() else each[-1] for each in pieces]

    def require_no_empty_matches(self) -> None:
        """Refuses to replace empty matches. RE2 passes over one where the last match ended, as few do."""
        outline = "".join(map(_outline, UNICODE_TOKEN.findall(self.source)))
        with suppress(re.error):  # The engine refuses such a pattern too.
            if re.fullmatch(outline, ""):
                what = "replacing every match of a pattern that can match nothing"
                raise UnsupportedError(what, "use `+` for `*`")

    def require_posix_meaning(self) -> None:
        """Refuses what POSIX would take out otherwise. RE2 takes the first match, and POSIX the longest."""
        if self.is_a_test or self.is_the_gates:
            return
        tokens = TOKEN.findall(self.source)
        for before, token in zip(["", *tokens], tokens, strict=False):
            if token == "|" or (repeats(token) and (before == ")" or token[1:].endswith("?"))):
                what = "taking text out by a pattern with `|`, a repeated group or a lazy repeat"
                raise UnsupportedError(what, "use a CASE of simpler patterns")
        if self.kind == "replace" and "g" in self.flags:
            self.require_no_empty_matches()


def read_pattern_call(
    renderer: Renderer, name: str, arguments: Sequence[Term], known_flags: str, *, is_the_gates: bool
) -> PatternCall:
    kind = name.removeprefix("regexp_")
    if len(arguments) < 2 + (kind == "replace"):
        raise unsupported_call(name, arguments)
    given, source, *rest = arguments
    options = rest if kind in ("matches", "full_match") else rest[1:]
    flags = {flag for each in options for flag in written(each, "a flag")}
    if flags - set(known_flags):
        *others, last = (f"`{each}`" for each in known_flags)
        raise UnsupportedError(f"a pattern's flag other than {', '.join(others)} and {last}")
    text = renderer.taken_as(given, "text").sql
    return PatternCall(kind, text, written(source, "a pattern"), "".join(sorted(flags)), rest, is_the_gates)


def members_of(brackets: str, member: re.Pattern[str] = IN_CLASS) -> list[str]:
    """What a class lists, after any `^`."""
    if "[:^" in brackets:
        raise UnsupportedError("a class like `[:^alpha:]`", "write it like `[^[:alpha:]]`")
    return member.findall(brackets[1:-1].removeprefix("^"))


def _outline(token: str) -> str:
    """Keeps of a token only what tells whether the pattern can match an empty text."""
    if token in _PLACES or (token[0] == "(" and token.endswith(")")):
        return "(?:)"
    return "(?:" if token[0] == "(" else token if token in "|)" or repeats(token) else "x"


def group_opening(token: str, leading: str = "`(?i)`") -> str:
    """Drops a group's name, and refuses flags within a pattern."""
    if token != "(?:" and not token.endswith(">"):
        raise UnsupportedError(f"a pattern with flags other than a leading {leading}")
    return token if token == "(?:" else "("


def character_of(token: str) -> str | None:
    """Gives the one character that a token stands for, if it does."""
    if len(token) == 1 or (len(token) == 2 and not token[1].isalnum()):
        return token[-1]
    if token.startswith(r"\x") and token[2:]:
        return chr(int(token[2:].strip("{}"), 16))
    return _CONTROLS.get(token[1:])


def unsupported_token(token: str) -> UnsupportedError:
    return UnsupportedError(f"`{token}` in a pattern", "list the characters")


def repeats(token: str) -> bool:
    return token[0] in "*+?" or (token[0] == "{" and len(token) > 1)


def require_few_repeats(token: str) -> None:
    """Refuses a count beyond what POSIX promises."""
    if repeats(token) and any(int(count) > _MOST_REPEATS for count in re.findall("[0-9]+", token)):
        raise UnsupportedError(f"a pattern that counts beyond {_MOST_REPEATS}", "use length()")


def escaped_by_backslash(pattern: str, escape: str) -> str:
    """Rewrites a pattern of LIKE so that a backslash stands before each character that needs it, only."""
    pieces = re.findall(f"{re.escape(escape)}.|." if escape else ".", pattern, re.DOTALL)
    return "".join("\\" * (each[-1] == "\\" or each[1:] in ("%", "_")) + each[-1] for each in pieces)
