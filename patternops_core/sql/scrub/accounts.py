"""IBANs and payment cards: the kinds that have a checksum."""

from sqlglot import exp

from patternops_core.sql.build import fill
from patternops_core.sql.scrub.rewriting import (
    AS_CARD,
    CARD_WORD,
    DASH,
    FENCE,
    SPACE,
    either,
    judged,
    let,
    substituted,
)

_IBAN_COUNTRIES = {
    15: "NO",
    16: "BE",
    18: "DK|FI|FK|FO|GL|NL|SD",
    19: "MK|SI",
    20: "AT|BA|EE|KZ|LT|LU|MN|XK",
    21: "CH|HR|LI|LV",
    22: "BG|BH|CR|DE|GB|GE|IE|ME|RS|VA",
    23: "AE|GI|IL|IQ|OM|SO|TL",
    24: "AD|CZ|ES|MD|PK|RO|SA|SE|SK|TN|VG",
    25: "LY|PT|ST",
    26: "IS|TR",
    27: "BI|DJ|FR|GR|IT|MC|MR|SM",
    28: "AL|AZ|BY|CY|DO|GT|HN|HU|LB|NI|PL|SV",
    29: "BR|EG|PS|QA|UA",
    30: "JO|KW|MU|YE",
    31: "MT|SC",
    32: "LC",
    33: "RU",
}
_BLANK = either(SPACE, r"\t", r"\r?\n", "  ")
_SEPARATORS = (_BLANK, either(DASH, " - "), r"\.")
_SEPARATOR = either(*_SEPARATORS)
_IBAN_START = rf"\b(?i:{'|'.join(_IBAN_COUNTRIES.values())})\d\d"
IBAN_LIKE = (
    rf"{_IBAN_START}(?:{_SEPARATOR}?[[:alnum:]]{{4}})(?:{_SEPARATOR}\d{{4}})+(?:{_SEPARATOR}\d{{1,3}})?\b"
)
"""The digits of a mistyped IBAN are neither a card nor a phone number."""


def _without_separators(others: str) -> exp.Expr:
    return fill("regexp_replace(_match, $others, '', 'g')", others=rf"\\u\w{{4}}|{others}")


IBAN_SIGN = r"(?:\b[A-Za-z]{2}|\b[A-Z]{2} |[A-Z]{2})\d\d[^,;]{11}"


def without_ibans(text: exp.Expr) -> exp.Expr:
    # The country fixes the length, so the word after an IBAN is never taken for its last group.
    shapes = (
        rf"(?:(?i:{countries})|(?:{countries}) )\d\d(?:{_SEPARATOR}?[[:alnum:]]){{{length - 4}}}"
        for length, countries in _IBAN_COUNTRIES.items()
    )
    verdict = fill(
        """case when list_reduce(
               list_transform(string_split(substring(_iban, 5) || left(_iban, 4), ''),
                              lambda _c: ascii(_c) - case when _c < 'A' then 48 else 55 end),
               lambda _rest, _value: (_rest * case when _value < 10 then 10 else 100 end + _value) % 97
           ) = 1 then '[IBAN]' else _match end"""
    )
    plain = fill("upper($plain)", plain=_without_separators("[^[:alnum:]]"))
    text = substituted(text, r"(_|\b[A-Za-z]{2,}?)([A-Z]{2}\d\d ?[A-Z\d]{4} ?\d{4})", rf"\1{FENCE}\2")
    return judged(text, let("_iban", plain, verdict), among=rf"\b{either(*shapes)}\b")


_ISSUED = either(
    r"[456]\d{12,18}",  # Visa, Mastercard, Maestro, Discover, UnionPay
    r"(?:5018|5020|5038|5893|6304|6759|676[1-3])\d{8}",  # Maestro's shortest
    r"2[2-7]\d{14}|220[0-4]\d{13,15}",  # Mastercard, Mir
    r"3[47]\d{13}",  # American Express
    r"3[0689]\d{12,17}",  # Diners Club
    r"3[1357]\d{14}|35\d{15,17}|(?:1800|2131)\d{11}",  # JCB
    r"(?:8[12]\d\d|9792)\d{12}",  # RuPay, Troy
)
_DIGITS = exp.column("_digits")


def _grouped(*lengths: str) -> str:
    """With one kind of separator throughout, which keeps the end of another number out of it."""
    return either(*(separator.join(rf"\d{{{length}}}" for length in lengths) for separator in _SEPARATORS))


_SIXTEEN_OR_MORE = either(_grouped("4", "4", "4", "4", "1,3"), _grouped("4", "4", "4", "4"))
GROUPED_CARD = either(
    _SIXTEEN_OR_MORE,
    _grouped("4", "6", "4,5"),
    _grouped("4", "4", "4", "1,7"),
    _grouped("4", "4", "4,5"),
    _grouped("4", "3", "3", "3"),
    rf"62\d{{4}}{SPACE}\d{{13}}",
)
_CARD = either(r"\d{12,19}", GROUPED_CARD)
_LONGER_NUMBER = r"\b\d+(?:[-.]\w+)+"  # A fraction, a date or a code
_IN_GROUPS = either(_grouped("4", "6", "4,5"), _grouped("4", "4", "4", "4"))
_LONG_CARD = either(r"\d{13,19}", _IN_GROUPS)
_HEX_ID = r"\b(?:[[:xdigit:]]{8}(?:-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}|[[:xdigit:]]{32,})\b"
"""The digits within a UUID or a hash are no card."""
_USPS_TRACKING = rf"\b9[2-5]\d\d(?:{SPACE}\d{{4}}){{4,}}"


def _is_card(digits: exp.Expr) -> exp.Expr:
    """After the word card, the checksum is enough."""
    return fill(
        """case when regexp_full_match($digits, $issued) or starts_with(_match, $named)
                then list_sum(list_transform(string_split(reverse($digits), ''), lambda _c, _i:
                    case when _i % 2 = 1 then ascii(_c) - 48
                         else 2 * (ascii(_c) - 48) - case when _c > '4' then 9 else 0 end end)) % 10 = 0
                else false end""",
        digits=digits,
        issued=_ISSUED,
        named=AS_CARD,
    )


def without_cards(text: exp.Expr) -> exp.Expr:
    among = either(
        IBAN_LIKE,
        _USPS_TRACKING,
        r"\b\d{12,19}\.\d\d\b",
        rf"(?:{AS_CARD}|\b){_CARD}\b",
        r"\+\d{1,14}\b",
        _LONGER_NUMBER,
    )
    # What touches a card is fenced off, unless it makes the digits a fraction.
    joined = rf"({_HEX_ID})|([A-Za-z_])({_LONG_CARD}\b)|(\d-)(\d{{13,19}}\b)"
    text = substituted(text, joined, rf"\2\4{FENCE}\1\3\5")
    text = substituted(text, rf"({CARD_WORD})(?:{FENCE})?(\d{{4}})", rf"\1{AS_CARD}\2")
    return judged(text, _card_verdict(), among=among, shape=f"(?:{AS_CARD})?{_CARD}")


def without_untidy_cards(text: exp.Expr) -> exp.Expr:
    """Those with mixed separators, and those after a number whose end was taken for their first group."""
    shape = either(rf"[0-8]\d{{3}}{SPACE}{_SIXTEEN_OR_MORE}", GROUPED_CARD, _SEPARATOR.join([r"\d{4}"] * 4))
    before = fill(
        "case when length($digits) > 19 then regexp_extract(_match, $group) else '' end",
        digits=_without_separators(r"\D"),
        group=rf"^\d+{SPACE}",
    )
    rest = let("_match", fill("substring(_match, length(_before) + 1)"), _card_verdict())
    verdict = let("_before", before, fill("_before || $rest", rest=rest))
    # Only now is a joined number fenced off, since it might have been the start of another find.
    text = substituted(text, rf"({_HEX_ID}|{IBAN_LIKE})|(\d[-.])({_IN_GROUPS}\b)", rf"\2{FENCE}\1\3")
    among = either(IBAN_LIKE, _USPS_TRACKING, rf"\b{shape}\b", _LONGER_NUMBER)
    return judged(text, verdict, among=among, shape=shape)


def _card_verdict() -> exp.Expr:
    """A short group after sixteen digits is the end of the card, or else what follows it."""
    verdict = fill(
        """case when length(_digits) > 16 and regexp_matches(_match, $sixteen) and $first_sixteen
                 and not (length(_digits) = 19 and $whole) then regexp_replace(_match, $sixteen, '[CARD]')
                when $whole then regexp_replace(_match, $all, '[CARD]')
                else _match end""",
        whole=_is_card(_DIGITS),
        first_sixteen=_is_card(fill("left(_digits, 16)")),
        all=r"(?s)\d{4}.*",
        sixteen=r"(?s)\d{4}(?:\D.*?\d{4}){3}\b",
    )
    return let("_digits", _without_separators(r"\D"), verdict)
