"""The built-in detectors and a project's patterns, as one expression."""

import re
from collections.abc import Mapping

from sqlglot import exp

from patternops_core.sql.build import fill
from patternops_core.sql.scrub.accounts import IBAN_SIGN, without_cards, without_ibans, without_untidy_cards
from patternops_core.sql.scrub.detectors import (
    AT,
    IP_SIGN,
    NUMBER_SIGN,
    without_emails,
    without_ips,
    without_numbers,
)
from patternops_core.sql.scrub.rewriting import (
    DATE,
    FENCE,
    LABEL,
    either,
    escaped,
    judged,
    label,
    let,
    marked,
    restored,
    substituted,
)

KINDS = ("email", "card", "iban", "ssn", "phone", "ip")
_NO_GROUP = either(
    DATE,
    r"[0-2]?\d:[0-5]\d",
    r"(?:0[1-9]|1[0-2])/(?:20)?[2-4]\d",
    r"(?:[$€£¥₹]|EUR|USD|GBP|CHF) ?\d+",
    r"\d{3}-\d\d-\d{4}",
)
"""What follows a number without being one more of its groups: a date, a time, an expiry, a price, an SSN."""


def may_hold_a_find(text: exp.Expr, patterns: Mapping[str, str]) -> exp.Expr:
    """Cheap to plan and to run."""
    signs = either(AT, NUMBER_SIGN, IP_SIGN, IBAN_SIGN, r"\\u", *map(_grouped, patterns.values()))
    return fill("regexp_matches($text, $signs)", text=text, signs=signs)


def scrubbed(text: exp.Expr, patterns: Mapping[str, str]) -> exp.Expr:
    """It reads one row at a time, and sorts, joins and groups nothing."""
    # The surest come first, so that a vaguer one cannot take a part of their finds.
    value = _without_own(without_emails(_with_escapes_fenced(escaped(text.copy()))), patterns)
    # An American phone number is fenced off only after four digits, since it may follow its `+1`.
    value = substituted(
        value, rf"(\d)( {_NO_GROUP}(?:\b|T))|(\d{{4}})( \d{{3}}[-.]\d{{3}}[-.]\d{{4}})", rf"\1\3{FENCE}\2\4"
    )
    for without in (without_ips, without_ibans, without_cards, without_numbers, without_untidy_cards):
        value = without(value)
    value = restored(value)
    return exp.Case(ifs=[exp.If(this=may_hold_a_find(text, patterns), true=value)], default=text.copy())


def as_json(scrubbed_text: exp.Expr) -> exp.Expr:
    """Quotes the finds that were JSON numbers, so that the text can still be parsed."""
    quoted = judged(
        escaped(exp.column("_scrubbed")),
        fill("""case when starts_with(_match, '"') then _match else '"' || _match || '"' end"""),
        among=either(r'"(?:[^"\\]|\\.)*"?', rf"-?{LABEL}(?:\.\d+)?"),
    )
    fixed = let("_json", restored(quoted), fill("case when json_valid(_json) then _json else _scrubbed end"))
    return let("_scrubbed", scrubbed_text, fixed)


def _without_own(text: exp.Expr, patterns: Mapping[str, str]) -> exp.Expr:
    if not patterns:
        return text
    earlier = either(*(re.escape(label(kind)) for kind in (*KINDS, "person", "location", *patterns)))
    *others, last = patterns
    choices = [
        (earlier, exp.column("_match")),
        *((patterns[kind], exp.convert(label(kind))) for kind in others),
    ]
    ifs = [
        exp.If(this=fill("regexp_full_match(_match, $shape)", shape=shape), true=new)
        for shape, new in choices
    ]
    verdict = exp.Case(ifs=ifs, default=exp.convert(label(last)))
    return judged(text, verdict, among=either(earlier, *map(_grouped, patterns.values())))


def _grouped(pattern: str) -> str:
    """Its flags end with it, and the names of its groups cannot clash with another's."""
    return "(?:" + re.sub(r"(?<!\\)\(\?P<\w+>", "(?:", pattern) + ")"


def _with_escapes_fenced(text: exp.Expr) -> exp.Expr:
    r"""In JSON, the n of `\n` is not the first letter of what follows."""
    return fill(
        "case when contains($text, $backslash) and regexp_matches($text, $json) then $fenced else $text end",
        text=text,
        backslash="\\",
        json=r'^\s*(?:[{"]|\[[^A-Z])',
        fenced=marked(text.copy(), r"\\(?:[\\bfnrt]|u[[:xdigit:]]{4})", after=FENCE),
    )
