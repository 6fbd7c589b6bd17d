"""E-mail and IP addresses."""

from patternops_core.sql.build import fill
from patternops_core.sql.scrub.context import VERSION_WORD
from patternops_core.sql.scrub.rewriting import FENCE, Detector, either

# Scripts that put no spaces between words are kept apart, or a find would take the sentence around it.
_UNSPACED = r"[\x{e00}-\x{eff}\x{3040}-\x{9fff}\x{ac00}-\x{d7af}]"
_LETTER = either(
    r"[A-Za-z\x{c0}-\x{d6}\x{d8}-\x{f6}\x{f8}-\x{dff}\x{1000}-\x{1fff}]",
    rf"\\u0(?:0[c-fC-F]|[1-9][[:xdigit:]])[[:xdigit:]]{FENCE}",
)
_LOCAL_PART = either(rf"(?:{_LETTER}|[\d_])(?:{_LETTER}|[\d_.%+'\x{{2019}}-])*", f"{_UNSPACED}+", r'"\w[\w. ]*"')
_DOMAIN_PART = either(rf"(?:{_LETTER}|[\d_-])+", f"{_UNSPACED}+")
_TOP_LEVEL = either(r"xn--[a-z\d-]+", f"{_LETTER}{{2,}}", f"{_UNSPACED}{{2,}}")
_AT = either("@", "%40", r"\x{ff20}", rf"\\u0040{FENCE}")

EMAIL = Detector(
    _AT,
    rf"{_LOCAL_PART}{_AT}(?:{_DOMAIN_PART}\.)+{_TOP_LEVEL}",
    fill(
        "case when regexp_matches(_match, $image) then _match else '[EMAIL]' end",
        image=r"@\dx\.(?:png|jpe?g|gif|webp|svg)$",
    ),
)

_OCTET = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_V4 = either(rf"{_OCTET}(?:\.{_OCTET}){{3}}", r"(?:010|172|192)(?:\.[0-2]\d\d){3}")

IPV4 = Detector(
    r"\d\.\d+\.\d+\.\d",
    # What comes before the dotted number makes it a version or an amount.
    rf"(?:{VERSION_WORD}|(?:Chrome|Edg|OPR)/|==|[$€£] ?|\b[A-Za-z]+|\b)\d+(?:\.\d+){{3,}}\w*",
    fill("case when regexp_full_match(_match, $address) then '[IP]' else _match end", address=_V4),
)

_HEX = "[[:xdigit:]]{1,4}"
_GROUPS = f"{_HEX}(?::{_HEX})*"
_V6 = either(
    f"{_HEX}(?::{_HEX}){{7}}",
    f"{_HEX}(?::{_HEX}){{5}}:{_V4}",
    f"(?:{_HEX}(?::{_HEX}){{0,6}})?::(?:(?:{_HEX}:){{0,6}}(?:{_V4}|{_HEX}))?",
)
# Valid, but more likely a slice, a name in code or a hardware address.
_NOT_V6 = either(r"\w{0,2}::(?:[^1]|\w\w)?", r"\w{1,2}::1", r"\D*", r"\w\w(?::\w\w){7}")

IPV6 = Detector(
    f"::|(?::{_HEX}){{6}}",
    either(
        rf"(?:\b{_GROUPS})?::(?:{_GROUPS}(?:(?:\.\d+){{3}})?)?\w*",
        rf"\b{_HEX}(?::{_HEX}){{6,}}(?:(?:\.\d+){{3}})?\w*",
        r"\b\w+::\w*",
    ),
    fill(
        """case when regexp_full_match(_match, $address) and not regexp_full_match(_match, $other)
                then '[IP]' else _match end""",
        address=_V6,
        other=_NOT_V6,
    ),
)
