"""Numbers, dates and times as people write them, rewritten into the formats that `from_text` takes.

What is in none of these formats stays unreadable, so it is quarantined like any other cast failure.
"""

import re

from sqlglot import exp

from patternops_core.definition import types
from patternops_core.definition.types import family
from patternops_core.sql.build import (
    CAST_MATCHED,
    READ_12_HOURS,
    READ_DAY_FIRST,
    READ_MONTH_FIRST,
    fill,
    operation,
)

NUMBER_FAMILIES = ("integer", "decimal", "float")
DATETIME_FAMILIES = ("date", "datetime", "timestamp", "time")

_CODES = "EUR|USD|GBP|CHF|JPY|CNY|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|BRL|MXN|ZAR|kr\\.?|zł|Kč"
# Not every sign of the class: a cent sign would change the amount.
_SIGN = r"[A-Z]{0,2}\$|[£¥\x{20a0}-\x{20bf}\x{ffe5}]"
_CURRENCY = f"(?:{_SIGN}|{_CODES})"
_CURRENCY_CODES = {
    "$": "USD", "US$": "USD", "€": "EUR", "£": "GBP", "¥": "JPY", "₹": "INR", "R$": "BRL", "zł": "PLN",
    "Kč": "CZK", "kr.": "kr",
}  # fmt: skip
_TYPOGRAPHIC = "\u2212\u2019\u00a0\u2009\u202f\uff0e\uff0c\uff0d" + "".join(map(chr, range(0xFF10, 0xFF1A)))
_TYPED = "-'   .,-0123456789"
_GROUPED = (
    r"[+-]?([1-9][0-9]{0,2}((,[0-9]{3})+|( [0-9]{3})+|('[0-9]{3})+)|[1-9][0-9]?(,[0-9]{2})+,[0-9]{3})"
    r"(\.[0-9]+)?"
)
_THREE_DIGITS_AFTER = r"[+-]?[1-9][0-9]{0,2}[%s][0-9]{3}"

_NUMERIC_DAY = r"[0-9]{1,2}[/-][0-9]{1,2}[/-][0-9]{4}"
_DOTTED_DAY = r"[0-9]{1,2}\. ?[0-9]{1,2}\. ?[0-9]{4}"
_DAY = "|".join(
    (
        _NUMERIC_DAY,
        _DOTTED_DAY,
        r"[0-9]{4}[/.-][0-9]{1,2}[/.-][0-9]{1,2}",
        r"(?:19|20)[0-9]{6}",
        r"[0-9]{1,2}(?:ST|ND|RD|TH|\.)?[ /-][A-Z]{3,9}[.,]?[ /-][0-9]{4}",
        r"[A-Z]{3,9}\.? [0-9]{1,2}(?:ST|ND|RD|TH)?,? [0-9]{4}",
    )
)
_CLOCK = r"[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:[.,][0-9]+)?)?(?: ?[AP]M)?"
_WEEKDAY = r"(?:(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*,? )?"
_DATETIME = rf"^{_WEEKDAY}({_DAY})(?:(?:T|,? +)({_CLOCK})( ?(?:Z|UTC|GMT|[+-][0-9:]+))?)?$"
_MINUS = "\u2212"
# A code needs a space, or a course like CAD101 would be an amount.
LOOKS_LIKE_NUMBER = (
    rf"[(+{_MINUS}-]? ?(?:(?:{_SIGN}) *|(?:{_CODES}) +)?[{_MINUS}-]?"
    rf"[0-9{_TYPOGRAPHIC}][0-9.,' {_TYPOGRAPHIC}]*"
    rf"(?:{_SIGN}| (?:{_CODES}))?[)-]?"
)
LOOKS_LIKE_CODE = r"[(+]?[0-9 ]+[)-]?|[0-9]{1,3}(\.[0-9]{1,3}){3}"
"""Phone numbers, footnote marks and IP addresses. They are numbers only beside values that plainly are."""
LOOKS_LIKE_DATE = rf"(?i){_WEEKDAY}(?:{_DAY}|[0-9]{{1,2}}[./-]\w{{1,3}}[./-][0-9]{{2}})(?:[T, ]+[0-9].*)?"
_PLAIN_FORMATS = ("%Y %m %d", "%Y%m%d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")


def is_number(type_: str | None) -> bool:
    return family(type_ or "") in NUMBER_FAMILIES


def matches(text: exp.Expr, pattern: str) -> exp.Expr:
    return fill("regexp_full_match($text, $pattern)", text=text, pattern=pattern)


def tidied(text: exp.Expr, type_: str) -> exp.Expr:
    """The first step, which is the same whatever the decimal mark or the order of day and month."""
    plain = fill(
        "case when strlen($text) = length($text) then $text else trim(translate($text, $odd, $usual)) end",
        text=text,
        odd=_TYPOGRAPHIC,
        usual=_TYPED,
    )
    if not is_number(type_):
        return fill("upper($text)", text=plain)
    return fill(
        r"""case when regexp_full_match($text, '-?[0-9.,]+') then $text else
            regexp_replace(regexp_replace($plain, $currency, '\1\2'), $negative, '-\1\2') end""",
        text=text,
        plain=plain,
        currency=rf"^([(+-]?) ?{_CURRENCY} *| ?{_CURRENCY}(\)?)$",
        negative=r"^\((.*)\)$|^(.*[0-9])-$",
    )


def currency_of(text: exp.Expr) -> exp.Expr:
    """The currency sign or code beside a number, or NULL."""
    template = """case when not regexp_full_match($text, '-?[0-9.,]+')
        then nullif(regexp_extract($text, $sign), '') end"""
    return fill(template, text=text, sign=_CURRENCY)


def currency_code(sign: str) -> str:
    return _CURRENCY_CODES.get(sign, sign)


def standardised(tidy: exp.Expr, type_: str, mark_or_order: str | None, *, stated: bool = False) -> exp.Expr:
    """Rewrite tidied text in the standard format. `stated` says that the user gave the mark or order."""
    if is_number(type_):
        return fill(
            "case when $grouped then translate($text, ', ''', '') else $text end",
            grouped=matches(_with_point(tidy, mark_or_order), _GROUPED),
            text=_with_point(tidy, mark_or_order),
        )
    if type_ == "time":
        return fill("case when $spelt then $clock end", spelt=matches(tidy, _CLOCK), clock=_clock(tidy))
    day, clock, offset = (
        fill("regexp_extract($text, $pattern, $group)", text=tidy, pattern=_DATETIME, group=group)
        for group in (1, 2, 3)
    )
    iso_day = _day(day, mark_or_order)
    if mark_or_order == "mdy" and not stated:
        template = "case when regexp_matches($text, $dotted) then $day_first else $other end"
        iso_day = fill(template, text=tidy, dotted=_DOTTED_DAY, day_first=_day(day, "dmy"), other=iso_day)
    return fill(
        """case when regexp_full_match($text, $iso) then $text
                when not contains($text, ':') then $day
                else $day || ' ' || $clock || replace($offset, 'GMT', 'Z') end""",
        text=tidy,
        iso=f"{types.DATETIME}|{types.INSTANT}",
        day=iso_day,
        clock=_clock(clock),
        offset=offset,
    )


def is_number_text(tidy: exp.Expr, mark: str) -> exp.Expr:
    return matches(_with_point(tidy, mark), f"{types.NUMBER}|{_GROUPED}")


def is_ambiguous_number(tidy: exp.Expr, sign: str) -> exp.Expr:
    """As 1,234 does: its one sign may be a decimal mark, or part thousands."""
    return matches(tidy, _THREE_DIGITS_AFTER % sign)


def is_datetime_text(tidy: exp.Expr, type_: str) -> exp.Expr:
    return matches(tidy, _CLOCK if type_ == "time" else _DATETIME)


def has_valid_day(tidy: exp.Expr) -> exp.Expr:
    """Whether it starts with a day of the calendar, in either order of day and month. NULL for NULL."""
    day = fill("regexp_extract($text, $pattern, 1)", text=tidy, pattern=_DATETIME)
    template = "case when $text is not null then coalesce($first, $second) is not null end"
    return fill(template, text=tidy, first=_day(day, "dmy"), second=_day(day, "mdy"))


def day_or_month(tidy: exp.Expr, place: int) -> exp.Expr:
    """The first or second number of a date whose order is open. NULL for any other text."""
    pattern = rf"^{_WEEKDAY}([0-9]{{1,2}})[/-]([0-9]{{1,2}})[/-][0-9]{{4}}"
    template = "try_cast(regexp_extract($text, $pattern, $place) as int)"
    return operation(CAST_MATCHED, template, text=tidy, pattern=pattern, place=place)


def unmistakable(number: exp.Expr, mark: str | None) -> exp.Expr:
    """The text of what the source holds as a number, spelt so that its point cannot part thousands."""
    if mark == ",":
        return fill("replace($number, '.', ',')", number=number)
    template = "case when $doubtful then $number || '0' else $number end"
    return fill(template, doubtful=is_ambiguous_number(number, "."), number=number)


def unmistakable_text(number: str, mark: str | None) -> str:
    """As `unmistakable`, for one value."""
    if mark == ",":
        return number.replace(".", ",")
    return f"{number}0" if re.fullmatch(_THREE_DIGITS_AFTER % ".", number) else number


def _with_point(tidy: exp.Expr, mark: str | None) -> exp.Expr:
    return fill("translate($text, ',.', '.,')", text=tidy) if mark == "," else tidy


def _day(day: exp.Expr, order: str | None) -> exp.Expr:
    formats = ["%m %d %Y" if order == "mdy" else "%d %m %Y", *_PLAIN_FORMATS]
    words = fill(
        r"regexp_replace(replace($day, 'SEPT ', 'SEP '), '(?:([0-9])(?:ST|ND|RD|TH))?[ ,./-]+', '\1 ', 'g')",
        day=day,
    )
    read = _by_formats(READ_MONTH_FIRST if order == "mdy" else READ_DAY_FIRST, words, formats)
    return fill("cast(cast($read as date) as text)", read=read)


def _clock(clock: exp.Expr) -> exp.Expr:
    bare = fill("replace($text, ' ', '')", text=clock)
    return fill(
        """case when ends_with($text, 'M') then cast(cast($read as time) as text)
                else regexp_replace(replace($text, ',', '.'), '^([0-9]:)', '0\\1') end""",
        text=clock,
        read=_by_formats(READ_12_HOURS, bare, ["%I:%M%p", "%I:%M:%S%p", "%I:%M:%S.%f%p"]),
    )


def _by_formats(name: str, text: exp.Expr, formats: list[str]) -> exp.Expr:
    listed = exp.Array(expressions=[exp.Literal.string(each) for each in formats])
    return operation(name, "try_strptime($text, $formats)", text=text, formats=listed)
