"""The built-in detectors and a project's patterns, as one expression."""

from collections.abc import Iterable, Mapping

from sqlglot import exp

from patternops_core.sql.build import fill
from patternops_core.sql.scrub.accounts import CARD, CARD_AFTER_NUMBER, IBAN
from patternops_core.sql.scrub.addresses import EMAIL, IPV4, IPV6
from patternops_core.sql.scrub.context import DATE, LABEL
from patternops_core.sql.scrub.numbers import NUMBERS
from patternops_core.sql.scrub.rewriting import (
    FENCE,
    TEXT,
    Detector,
    either,
    escaped,
    label,
    let,
    restored,
    rewritten,
)

KINDS = ("email", "card", "iban", "ssn", "phone", "ip")

# The surest come first, so that a vaguer one cannot take a part of their finds.
_BY_DIGITS = (IBAN, IPV6, IPV4, CARD, CARD_AFTER_NUMBER, NUMBERS)
_ANY_BY_DIGITS = either(NUMBERS.needs, IPV4.needs, IPV6.needs, IBAN.needs)


def may_hold_a_find(text: exp.Expr, patterns: Mapping[str, str]) -> exp.Expr:
    """Cheap to plan and to run. False only where `scrubbed` changes nothing."""
    needs = either(EMAIL.needs, _ANY_BY_DIGITS, r"\\", *(f"(?:{each})" for each in patterns.values()))
    return fill("regexp_matches($text, $needs)", text=text, needs=needs)


def scrubbed(text: exp.Expr, patterns: Mapping[str, str]) -> exp.Expr:
    """It reads one row at a time, and sorts, joins and groups nothing."""
    value = rewritten(let(TEXT, escaped(text), _with_escapes_fenced()), EMAIL)
    for kind, pattern in patterns.items():
        value = rewritten(value, _own_detector(kind, pattern, [*KINDS, "person", "location", *patterns]))
    by_digits = _with_moments_fenced()
    for detector in _BY_DIGITS:
        by_digits = rewritten(by_digits, detector)
    worth_it = fill("regexp_matches(_text, $needs)", needs=_ANY_BY_DIGITS)
    choice = exp.Case(ifs=[exp.If(this=worth_it, true=by_digits)], default=TEXT.copy())
    return restored(let(TEXT, value, choice))


def as_json(scrubbed_text: exp.Expr) -> exp.Expr:
    """Quotes the finds that were JSON numbers, so that the text can still be parsed."""
    bare = rf"-?{LABEL}(?:\.\d+)?"
    quoting = Detector(
        LABEL,
        either(r'"(?:[^"\\]|\\.)*"?', bare),
        fill("""case when starts_with(_match, '"') then _match else '"' || _match || '"' end"""),
    )
    quoted = restored(rewritten(escaped(TEXT), quoting))
    mended = let(exp.column("_json"), quoted, fill("case when json_valid(_json) then _json else _text end"))
    return let(TEXT, scrubbed_text, mended)


def _own_detector(kind: str, pattern: str, kinds: Iterable[str]) -> Detector:
    earlier = rf"\[{either(*(each.upper() for each in kinds))}\]"
    verdict = fill(
        "case when _match = '' or regexp_full_match(_match, $earlier) then _match else $label end",
        earlier=earlier,
        label=label(kind),
    )
    return Detector(pattern, either(earlier, f"(?:{pattern})"), verdict)


def _with_escapes_fenced() -> exp.Expr:
    r"""In JSON, the n of `\n` is not the first letter of what follows."""
    return fill(
        """case when contains(_text, $backslash) and regexp_matches(_text, $json)
                then regexp_replace(_text, $escape, $fenced, 'g') else _text end""",
        backslash="\\",
        json=r'^\s*[{\["]',
        escape=r"\\(?:[\\bfnrt]|u[[:xdigit:]]{4})",
        fenced=rf"\0{FENCE}",
    )


def _with_moments_fenced() -> exp.Expr:
    """A date, a time or an expiry after a number is not one more of its groups."""
    moment = either(DATE, r"[0-2]?\d:[0-5]\d", r"(?:0[1-9]|1[0-2])/(?:20)?[2-4]\d")
    return fill("regexp_replace(_text, $moment, $fenced, 'g')", moment=rf" {moment}(?:\b|T)", fenced=rf"{FENCE}\0")
