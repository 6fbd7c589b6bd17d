"""Replaces those matches of a pattern that pass a test, which `regexp_replace` alone cannot do.

RE2 runs in linear time because it has no look-around. So a detector's pattern also matches what surrounds
or resembles a find, such as `order 123-45-6789`, and its verdict hands such a match back unchanged.
"""

from dataclasses import dataclass

from sqlglot import exp

from patternops_core.sql.build import fill

# Marks are two characters, of which the first is escaped in the text, so no text can hold one.
_LEAD = "\x01"
_ESCAPED = f"{_LEAD}\x02"
_CUT = f"{_LEAD}\x03"
FENCE = f"{_LEAD}\x04"
"""Put into the text where no find may cross. It is taken out again."""

TEXT = exp.column("_text")
MATCH = exp.column("_match")


@dataclass(frozen=True)
class Detector:
    needs: str
    """A quick pattern. A text without it is passed over."""
    pattern: str
    verdict: exp.Expr
    """What MATCH becomes."""


def let(name: exp.Column, value: exp.Expr, body: exp.Expr) -> exp.Expr:
    """`body`, in which `name` stands for a value that is computed once. Both trees are taken over."""
    function = exp.Lambda(this=body, expressions=[name.this.copy()], colon=True)
    each = exp.Anonymous(this="list_transform", expressions=[exp.Array(expressions=[value]), function])
    return exp.Anonymous(this="list_extract", expressions=[each, exp.convert(1)])


def rewritten(text: exp.Expr, detector: Detector) -> exp.Expr:
    """`text` has been through `escaped`."""
    body = fill(
        """case when regexp_matches(_text, $needs) then array_to_string(list_transform(
                    string_split(regexp_replace(_text, $pattern, $cut_out, 'g'), $cut),
                    lambda _match, _place: case when _place % 2 = 1 then _match else $verdict end), '')
                else _text end""",
        needs=detector.needs,
        pattern=detector.pattern,
        cut_out=rf"{_CUT}\0{_CUT}",
        cut=_CUT,
        verdict=detector.verdict,
    )
    return let(TEXT, text, body)


def escaped(text: exp.Expr) -> exp.Expr:
    return _replaced(text.copy(), _LEAD, _ESCAPED)


def restored(text: exp.Expr) -> exp.Expr:
    return _replaced(_replaced(text, FENCE, ""), _ESCAPED, _LEAD)


def either(*patterns: str) -> str:
    """Of those that match at one place, the first is taken."""
    return f"(?:{'|'.join(patterns)})"


def label(kind: str) -> str:
    return f"[{kind.upper()}]"


def _replaced(text: exp.Expr, old: str, new: str) -> exp.Expr:
    return exp.Anonymous(this="replace", expressions=[text, exp.convert(old), exp.convert(new)])
