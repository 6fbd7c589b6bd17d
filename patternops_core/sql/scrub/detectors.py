"""Detectors of e-mail and IP addresses, and of phone, card and identity numbers."""

from sqlglot import exp

from patternops_core.sql.scrub.accounts import IBAN_LIKE
from patternops_core.sql.scrub.rewriting import (
    AS_PHONE,
    AS_SSN,
    CURRENCY,
    DASH,
    DATE,
    FENCE,
    PHONE_WORD,
    SPACE,
    SSN_WORD,
    either,
    labelled,
    marked,
    substituted,
)

# Scripts that put no spaces between words are kept apart, or a find would take the sentence around it.
_UNSPACED = r"[\x{e00}-\x{eff}\x{3040}-\x{9fff}\x{ac00}-\x{d7af}]"
_LETTER = either(
    r"[A-Za-z\x{c0}-\x{d6}\x{d8}-\x{f6}\x{f8}-\x{dff}\x{1000}-\x{1fff}]",
    rf"\\u0(?:0[c-fC-F]|[1-9][[:xdigit:]])[[:xdigit:]]{FENCE}",
)
_LOCAL_PART = either(
    rf"(?:{_LETTER}|[\d_])(?:{_LETTER}|[\d_.%+'\x{{2019}}-])*", f"{_UNSPACED}+", r'"\w[\w. ]*"'
)
_DOMAIN_PART = either(rf"(?:{_LETTER}|[\d_-])+", f"{_UNSPACED}+")
_TOP_LEVEL = either(r"xn--[a-z\d-]+", f"{_LETTER}{{2,}}", f"{_UNSPACED}{{2,}}")
AT = either("@", "%40", r"\x{ff20}", rf"\\u0040{FENCE}")

_OCTET = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_V4 = either(rf"{_OCTET}(?:\.{_OCTET}){{3}}", r"(?:010|172|192)(?:\.[0-2]\d\d){3}")

_HEX = "[[:xdigit:]]{1,4}"
_GROUPS = f"{_HEX}(?::{_HEX})*"
_V6 = either(
    f"{_HEX}(?::{_HEX}){{7}}",
    f"{_HEX}(?::{_HEX}){{5}}:{_V4}",
    f"(?:{_HEX}(?::{_HEX}){{0,6}})?::(?:(?:{_HEX}:){{0,6}}(?:{_V4}|{_HEX}))?",
)
# Valid, but more likely a slice, a name in code or a hardware address.
_NOT_V6 = either(r"\w{0,2}::(?:[^1]|\w\w)?", r"\w{1,2}::1", "[A-Fa-f:]*", r"\w\w(?::\w\w){7}")

IP_SIGN = either(r"\d\.\d+\.\d+\.\d", "::", f"(?::{_HEX}){{6}}")


def without_emails(text: exp.Expr) -> exp.Expr:
    text = marked(text, r"@\dx\.(?:png|jpe?g|gif|webp|svg)\b", before=FENCE)
    return substituted(text, rf"{_LOCAL_PART}{AT}(?:{_DOMAIN_PART}\.)+{_TOP_LEVEL}", "[EMAIL]")


def without_ips(text: exp.Expr) -> exp.Expr:
    among = either(
        rf"(?:\b{_GROUPS})?::(?:{_GROUPS}(?:(?:\.\d+){{3}})?)?\w*",
        rf"\b{_HEX}(?::{_HEX}){{6,}}(?:(?:\.\d+){{3}})?\w*",
        r"\b\w+::\w*",
        # A dotted number that is joined to one of these is part of a version or an amount.
        r"(?:(?:Chrome|Edg|OPR)/|==|[$€£] ?|\b[A-Za-z]+|\b)\d+(?:\.\d+){3,}\w*",
    )
    return labelled(text, "ip", among=among, shape=either(_V4, _V6), unless=_NOT_V6)


_SEPARATOR = either(SPACE, DASH, r"\.")
_AFTER_AREA = either(" [-/] ", _SEPARATOR, "/")


def _layout(*groups: str) -> str:
    """Groups of digits, with one kind of separator throughout."""
    return either(*(separator.join(groups) for separator in (SPACE, DASH, r"\.")))


def _digits(fewest: int, most: int) -> str:
    """In any groups, except that a lone digit at the end is taken to start what follows."""
    return rf"\d(?:{_SEPARATOR}?\d){{{fewest - 2},{most - 2}}}\d"


_SSN = _layout(r"\d{3}", r"\d\d", r"\d{4}")
_NEVER_ISSUED = either(
    _layout("(?:000|666|9..)", "..", "...."), _layout("...", "00", "...."), _layout("...", "..", "0000")
)
_NAMED_SSN = rf"\d{{3}}{_SEPARATOR}?\d\d{_SEPARATOR}?\d{{4}}"

_PLUS = either(r"\+ ?", r"\x{ff0b}")
_TRUNK = rf"{_AFTER_AREA}?(?:\(0\){_SEPARATOR}?)?"
# Where a country's numbers have one length, a number that follows is not drawn into the find.
_INTERNATIONAL = either(
    rf"{_PLUS}(?:1|7|44|52|90|91){_TRUNK}{_digits(10, 10)}",
    rf"{_PLUS}(?:27|31|33|34|41|48|61|351){_TRUNK}{_digits(9, 9)}",
    rf"{_PLUS}(?:45|47|65){_TRUNK}{_digits(8, 8)}",
    rf"(?:{_PLUS}|\b00)[1-9]\d{{0,2}}{_SEPARATOR}?\(\d{{1,5}}\){_SEPARATOR}?(?:\d{{2,4}} ?/ ?)?"
    + _digits(5, 11),
    rf"\((?:\+|00)[1-9]\d{{0,2}}\){_SEPARATOR}?{_digits(7, 11)}",
    rf"{_PLUS}[1-9]\d{{0,2}}{_SEPARATOR}?\d{{1,4}}(?:/| [-/] ){_digits(6, 8)}",
    rf"{_PLUS}[1-9]{_SEPARATOR}?{_digits(7, 12)}",
    rf"{_PLUS}[1-9]\d{{1,2}}{_SEPARATOR}?{_digits(11, 12)}",
    rf"\b(?:00|011 )[1-9]\d{{0,2}}{_SEPARATOR}{_digits(8, 11)}",
)
_NATIONAL = either(
    rf"(?:\b[18]{_SEPARATOR}?)?\(\d{{3}}\){_SEPARATOR}?{_digits(7, 7)}",
    rf"\(\d{{2,5}}\){_SEPARATOR}?(?:\d{{3,5}}{_SEPARATOR}\d{{4}}|{_digits(6, 9)})",
    rf"\(0\d{{2,4}}\){_SEPARATOR}?\d{{5}}",
    rf"\b(?:1{_SEPARATOR})?\d{{3}}{_AFTER_AREA}\d{{3}}{_SEPARATOR}\d{{4}}",  # North America
    r"\b" + _layout(r"0[1-9]", *[r"\d\d"] * 4),  # France
    # A trunk 0 and an area code: most of Europe, Africa, Asia and Oceania
    rf"\b0[1-9]{_AFTER_AREA}{_digits(7, 9)}",
    rf"\b0[1-9]\d{_AFTER_AREA}(?:15{_SEPARATOR}\d{{4}}-\d{{4}}|{_digits(6, 8)})",
    rf"\b0[1-9]\d\d{_AFTER_AREA}{_digits(5, 8)}",
    rf"\b0[1-9]\d{{3,4}}{_AFTER_AREA}{_digits(5, 7)}",
    r"\b(?:0[6-9]\d{8,9}|01[5-7]\d{8,9}|04\d{8})",  # Mobiles, in one piece
    rf"\b(?:8{_SEPARATOR})?[3-9]\d\d{_SEPARATOR}\d{{3}}{_SEPARATOR}\d\d{_SEPARATOR}\d\d",  # Russia
    r"\b" + _layout(r"1[3-9]\d", r"\d{4}", r"\d{4}"),  # China
    r"\b" + _layout(r"[1-9]\d", r"\d{4}", r"\d{4}"),  # Mexico
    rf"\b[1-9]\d{SPACE}9?\d{{4}}-\d{{4}}",  # Brazil
    rf"\b[6-9]\d{{4}}(?:{SPACE}|-)\d{{5}}",  # India
    r"\b" + _layout(r"[6-9]\d\d", *[r"\d\d"] * 3),  # Spain
    r"\b" + _layout(r"[1-9]\d", r"\d{3}", r"\d\d", r"\d\d"),  # Spain, Poland
    rf"\b[5-9]\d\d(?:{SPACE}\d{{3}}{SPACE}|-\d{{3}}-)\d{{3}}",  # Spain, Poland, Portugal
    r"\b" + _layout(r"[2-9]\d", *[r"\d\d"] * 3),  # Denmark, Norway
    rf"\b1[38]00{SPACE}\d{{3}}{SPACE}\d{{3}}",  # Australia
    rf"\b0\d-\d\d{SPACE}\d\d{SPACE}\d\d",  # Sweden
    rf"\b[49]\d\d{SPACE}\d\d{SPACE}\d{{3}}",  # Norway
)
_END = r"(?:x\d{1,6})?\b"
_AMOUNT_ENDS = either(r",\d\d?\b", f"{SPACE}?{CURRENCY}")
# Makes the match too long to be a find: it was the start of a longer code, or an amount.
_GOES_ON = either(r"(?:[-.]\d\w*)+", _AMOUNT_ENDS, "")
_SIGNED_NUMBER = either(
    r"\+\d{1,3}\.\d{1,7}|\+\d+\.\d\d?|\+\d{1,9}",
    rf"\+\d(?:(?:{SPACE}|\.)\d{{3}})+",
    rf"\+\d{{1,3}}(?:(?:{SPACE}|\.)\d{{3}}){{2}}",
)
NUMBER_SIGN = r"\d(?:[^\dA-Za-z:,]{0,3}\d){6}"

# Whole, so that no phone number is found inside one.
_OTHER_NUMBERS = either(
    IBAN_LIKE,
    rf"\b{DATE}\b",
    rf"\b[0-3]\d[-./][0-3]\d[-./]\d\d{SPACE}",
    r"\b[0-3]\d [01]\d (?:19|20)\d\d\b",
    rf"\b\d{{4}}(?:{SPACE}\d{{4}}){{2,}}(?:{SPACE}\d{{1,3}})?\b",
    rf"\b\d{{4}}{SPACE}\d{{6}}{SPACE}\d{{4,5}}\b",
)
_ANY_NUMBER = either(
    rf"\b\d{{1,3}}(?:(?:{SPACE}|[,'])\d{{3}}){{2,}}(?:[.,]\d\d)?\b",
    r"\b\d\d?(?::\d\d)+(?:\.\d+)?\b",
    r"\b\d+,\d\d\b",
    r"\b[A-Za-z]*\d\w*(?:[-.]\w+)*",
)
_IN_THOUSANDS = rf"\d{{3}}(?:{SPACE}\d{{3}}){{2}}"

_NAMING_WORDS = {AS_PHONE: PHONE_WORD, AS_SSN: rf"{SSN_WORD}\(?"}


def without_numbers(text: exp.Expr) -> exp.Expr:
    # These could be one pattern, but it would outgrow RE2's fast automaton and run a hundred times slower.
    for mark, words in _NAMING_WORDS.items():
        text = marked(text, words, after=mark)
    return _without_national(_without_named(_without_ssns(_without_international(text))))


def _without_international(text: exp.Expr) -> exp.Expr:
    among = either(
        rf"(?:{AS_PHONE})?{_INTERNATIONAL}{_END}{_AMOUNT_ENDS}?",
        rf"(?:\d{_SEPARATOR}|\w[-/])(?:00|011 )",
    )
    return labelled(
        text, "phone", among=among, shape=f"(?:{AS_PHONE})?{_INTERNATIONAL}{_END}", unless=_SIGNED_NUMBER
    )


def _without_ssns(text: exp.Expr) -> exp.Expr:
    named = rf"{AS_SSN}{_NAMED_SSN}\b"
    text = substituted(text, r"([A-Za-z_]|\d[-.])(\d{3}-\d\d-\d{4}\b)", rf"\1{FENCE}\2")
    among = either(named, rf"(?:\d[-.]|\b){_SSN}\b{_GOES_ON}")
    return labelled(text, "ssn", among=among, shape=either(named, _SSN), unless=_NEVER_ISSUED)


def _without_named(text: exp.Expr) -> exp.Expr:
    shape = AS_PHONE + either(_NATIONAL, _digits(7, 13)) + _END
    unless = AS_PHONE + either(r"\d+\.\d\d", r"(?:19|20)\d\d[01]\d[0-3]\d", DATE)
    return labelled(text, "phone", among=shape + _GOES_ON, shape=shape, unless=unless)


def _without_national(text: exp.Expr) -> exp.Expr:
    among = either(
        _OTHER_NUMBERS,
        rf"[-+]{_IN_THOUSANDS}\b",
        rf"(?:[$€£¥₹] ?)?{_NATIONAL}{_END}{_GOES_ON}",
        _ANY_NUMBER,
    )
    unless = either(
        rf"\d{{3}}{SPACE}\d{{3}}{SPACE}000", r"0\d{4}-\d{4}", r"[0-3]\d [01]\d (?:19|20)\d\d", DATE
    )
    return labelled(text, "phone", among=among, shape=_NATIONAL + _END, unless=unless)
