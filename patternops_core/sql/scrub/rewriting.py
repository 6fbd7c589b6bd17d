"""Replaces those matches of a pattern that pass a test, which one `regexp_replace` cannot do.

RE2 runs in linear time because it has no look-around. So a detector's pattern also matches what surrounds
or resembles a find, such as `123-45-6789-01`. Each match is put between marks, and then judged whole.

Each function here takes over the tree that it is given. Large patterns stay out of lambdas, where DuckDB
compiles them again for every 2,048 rows.

The patterns at the end describe what stands around a number. All detectors of numbers share them.
"""

from sqlglot import exp

from patternops_core.sql.build import fill

# Marks are two characters, of which the first is escaped in the text, so no text can hold one.
_LEAD = "\x01"
_ESCAPED, _CUT, _OPEN, _CLOSE = (_LEAD + second for second in "\x02\x03\x0e\x0f")
FENCE = f"{_LEAD}\x04"
"""Put into the text where no find may cross."""
AS_PHONE, AS_SSN, AS_CARD = (_LEAD + second for second in "\x05\x06\x07")
"""Put after a word that says what the next number is."""

_BRACKETS = rf"{_LEAD}[\x0e\x0f]"


def either(*patterns: str) -> str:
    """Of those that match at one place, the first is taken."""
    return f"(?:{'|'.join(patterns)})"


def label(kind: str) -> str:
    return f"[{kind.upper()}]"


def escaped(text: exp.Expr) -> exp.Expr:
    return _call("replace", text, _LEAD, _ESCAPED)


def restored(text: exp.Expr) -> exp.Expr:
    """Without its marks."""
    return _call("replace", substituted(text, rf"{_LEAD}[\x04-\x07]", ""), _ESCAPED, _LEAD)


def substituted(text: exp.Expr, pattern: str, new: str) -> exp.Expr:
    return _call("regexp_replace", text, pattern, new, "g")


def marked(text: exp.Expr, pattern: str, *, before: str = "", after: str = "") -> exp.Expr:
    return substituted(text, pattern, rf"{before}\0{after}")


def labelled(text: exp.Expr, kind: str, *, among: str, shape: str, unless: str | None = None) -> exp.Expr:
    """Of the matches of `among`, replaces those that are wholly `shape`, and not wholly `unless`."""
    text = marked(text, among, before=_OPEN, after=_CLOSE * 2)
    if unless:
        text = marked(text, f"{_OPEN}(?:{unless}){_CLOSE}", after=_OPEN)
    return substituted(substituted(text, f"{_OPEN}(?:{shape}){_CLOSE * 2}", label(kind)), _BRACKETS, "")


def judged(text: exp.Expr, verdict: exp.Expr, *, among: str, shape: str | None = None) -> exp.Expr:
    """Replaces the matches of `among` that are wholly `shape` by `verdict`, which calls each `_match`."""
    if shape:
        text = marked(text, among, before=_OPEN, after=_CLOSE)
        text = substituted(
            marked(text, f"{_OPEN}(?:{shape}){_CLOSE}", before=_CUT, after=_CUT), _BRACKETS, ""
        )
    else:
        text = marked(text, among, before=_CUT, after=_CUT)
    joined = fill(
        """case when contains(_text, $cut) then list_aggregate(
                    list_transform(string_split(_text, $cut), lambda _match, _place:
                        case when _place % 2 = 1 then _match else $verdict end),
                    'string_agg', '')
                else _text end""",
        cut=_CUT,
        verdict=verdict,
    )
    return let("_text", text, joined)


def let(name: str, value: exp.Expr, body: exp.Expr) -> exp.Expr:
    """`body`, in which `name` stands for a value that is computed once."""
    function = exp.Lambda(this=body, expressions=[exp.to_identifier(name)], colon=True)
    return _call("list_extract", _call("list_transform", exp.Array(expressions=[value]), function), 1)


def _call(function: str, *arguments: exp.Expr | str | int) -> exp.Expr:
    return exp.Anonymous(this=function, expressions=[exp.convert(each) for each in arguments])


SPACE = either(r"[ \x{a0}\x{2009}\x{202f}]", rf"\\u(?:00[aA]0|202[fF]){FENCE}")
DASH = r"[-\x{2010}-\x{2013}]"
LABEL = r"\[[A-Z][A-Z0-9_]*\]"
"""An earlier find. `[PHONE]` must not count as the word phone."""

DATE = either(
    r"(?:19|20)\d\d[-./][01]?\d[-./][0-3]?\d",
    r"[0-3]?\d[-./][0-3]?\d[-./](?:19|20)\d\d",
)
CURRENCY = either(
    "[$€£¥₹₽]", r"(?:EUR|USD|GBP|CHF|JPY|CNY|INR|PLN|SEK|NOK|DKK|CZK|RUB|kr|(?i:euros?))\b", "zł"
)

_GAP = either(SPACE, r"""[\s:=#."'_°º№\x{ff1a}-]""") + "{0,4}"
_NUMBER = r"numbers?|num|nummer|n[uú]m[eé]ro|nr|no|n|id|code|is|was"


def after_word(words: str, fillers: str = _NUMBER) -> str:
    """One of the words, and what may stand between it and its number."""
    return rf"(?i:{words})(?:{_GAP}(?i:{fillers})\.?){{0,3}}{_GAP}"


def _whole(words: str) -> str:
    return rf"(?:\b|_)(?:{words})"


CARD_WORD = after_word(
    _whole("(?:credit|debit|master)?_?card|cc|pan|visa|amex|maestro|(?:kredit)?karten?|carte|tarjeta")
)
SSN_WORD = after_word(_whole("ssn|ss#|itin|social[ _]?security"))
PHONE_WORD = after_word(
    either(
        _whole(
            "(?:home|work|cell|mobile|tele)?phone|t[eé]l(?:[eé]phone|[eé]fono?|efone|efoon)?|tlf|ph|fax|cell"
            "|mob(?:ile?|iel)?|m[oó]vil|celular|cellulare|handy|portable|whatsapp|sms|hotline|landline"
            "|(?:my|his|her) number|call|dial|ring|text|reach(?:ed)?|contact"
        ),
        "тел(?:ефон)?|电话|手机|電話|携帯|전화",
    ),
    f"{_NUMBER}|me|us|him|her|them|back|on|at",
)
