"""DuckDB's casts. None lets Snowflake raise an error of its own, which would quote the value."""

import re
from datetime import UTC, datetime

from patternops_core.definition.types import parse_value, precision_and_scale
from patternops_core.sql.build import value_text
from patternops_core.toolkit.transpiler.casts import Casts, always_fits, is_fraction, read_boolean, scale_of
from patternops_core.toolkit.transpiler.dialects.snowflake.syntax import (
    INFINITY,
    matches,
    quoted,
    replaced,
    to_instant,
    to_local,
    typed,
    unless,
)
from patternops_core.toolkit.transpiler.faults import conversion_to
from patternops_core.toolkit.transpiler.terms import (
    INT32,
    INT128,
    INTEGERS,
    Term,
    element_of,
    is_number,
    widens,
)

_LIMITS = {INT32: 2**31, "integer": 2**63, INT128: 10**37}
_WIDEST = "decimal(37,0)"
"""The whole numbers that `_LIMITS` allows."""
_NO_TRAILING_ZEROS = ((r"(\.[0-9]*[1-9])0+$", r"\1"), (r"\.0+$", ""))
_NUMBER = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,3})?"
DAY = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
_TIME = r"([01][0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9](\.[0-9]+)?)?"
_TO_SECONDS = r"([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](\.[0-9]+)?"
_OFFSET = "(Z| UTC|[+-](0[0-9]|1[0-5])(:?[0-5][0-9])?)"
_LIKE_A_DAY = r"\s*-?([0-9]{2,}[^0-9][0-9]{1,2}[^0-9][0-9]|[iI][nN][fF]|[eE][pP][oO][cC][hH]).*"
# What is read as DuckDB reads it, and what else DuckDB may take.
_FORMATS = {
    "number": (_NUMBER, r"\s*[+-]?(0[xXbB].*|\.?[0-9][0-9_.eE+-]*_.*|[0-9.]+[eE][+-]?[0-9]{4,})"),
    "float": (f"{_NUMBER}|[+-]?(inf|Infinity)|nan|NaN", r"\s*[+-]?([0-9.]+[_eE][0-9_.eE+-]+|[iI][nN][fF].*)"),
    "date": (f"{DAY}([T ]{_TIME}{_OFFSET}?)?", _LIKE_A_DAY),
    "datetime": (f"{DAY}([T ]({_TIME}|{_TO_SECONDS}{_OFFSET}))?", _LIKE_A_DAY),
    "timestamp": (f"{DAY}([T ]{_TIME}{_OFFSET}?)?", _LIKE_A_DAY),
    "time": (_TIME, ".*[0-9]:.*"),
}
_JSON_STRING = '"([^"\x01\x02-\x1f]|\x01["\x01/bfnrtu])*"'
_JSON_REST = r'([]{}:,"[]|\s|-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?|true|false|null)*'


class SnowflakeCasts(Casts):
    quoted = staticmethod(quoted)
    typed = staticmethod(typed)
    to_local = staticmethod(to_local)
    to_instant = staticmethod(to_instant)

    def literal(self, text: str, target: str) -> Term | None:
        if target == INT128:
            return typed(quoted(value_text(parse_value(text, _WIDEST))), target)
        if target != "timestamp":
            return super().literal(text, target)
        instant = parse_value(text, target, self.zone)
        if isinstance(instant, datetime) and re.search(r":.*[Z+-]|UTC", text):
            return typed(quoted(str(instant.astimezone(UTC).replace(tzinfo=None))), target)
        local = typed(quoted(value_text(parse_value(text, "datetime"))), "datetime")
        return Term(to_instant(local.sql, self.zone), target)

    def bytes_literal(self, text: str) -> str:
        return f"hex_decode_binary('{text.encode().hex()}')"

    def as_text(self, term: Term, target: str) -> str | None:
        text = f"cast({term.sql} as varchar)"
        if term.type == "json" or element_of(term.type):
            return term.sql
        if term.type == "float":
            return _float_text(term.sql)
        if term.type in ("datetime", "time"):  # The session's formats have six places.
            return replaced(text, *_NO_TRAILING_ZEROS)
        if is_fraction(term.type):
            return f"replace({text}, '0.', '.')"
        return None if term.type == "timestamp" else text

    def from_text(self, term: Term, target: str, lenient: bool) -> Term:
        if not (formats := _FORMATS.get("number" if is_number(target) and target != "float" else target)):
            return _or_failure(_read(term.sql, target, self.zone), term, target, lenient)
        usual, odd = formats
        text = replaced(term.sql, (r"^\s+|\s+$", ""))
        local = replaced(text, (f"(:[0-9.]+){_OFFSET}$", r"\1")) if target == "datetime" else text
        value = f"case when {matches(text, usual)} then {_read(local, target, self.zone)} end"
        doubtful = f"not {matches(text, usual)} and {matches(text, odd)}"
        return _or_failure(unless(doubtful, "ambiguous", value), term, target, lenient)

    def from_matched_text(self, text: str, target: str) -> Term:
        """Reads a text that the gate has matched with a pattern of its own, so that its format is known."""
        value = _read_instant(text) if target == "timestamp" else _read(text, target, self.zone)
        return typed(value, target) if target in INTEGERS else Term(value, target)

    def between_numbers(self, term: Term, target: str, lenient: bool) -> Term:
        sql = term.sql
        if target == "float" or (term.type in INTEGERS and target in INTEGERS and widens(term, target)):
            return typed(sql, target) if target == "float" else Term(sql, target)
        own = Term(sql, _WIDEST) if term.type == INT128 else term
        if target not in INTEGERS and always_fits(own, target) and scale_of(own.type) <= scale_of(target):
            return typed(sql, target)
        if term.type == "float" and target in INTEGERS:
            sql = f"case when abs({sql} - trunc({sql})) = 0.5 then 2 * round({sql} / 2) else round({sql}) end"
        elif term.type not in INTEGERS:
            sql = _rounded(term, scale_of(target))
        return _or_failure(_fitted(sql, target), term, target, lenient)


def _float_text(value: str) -> str:
    """A plain cast drops digits. This reads back as the same float, but may be longer than DuckDB's."""
    short, full = f"to_char({value}, 'TM9')", f"to_char({value}, 'FM9.9999999999999999EEEE')"
    text = f"lower(case when try_cast({short} as double) = {value} then {short} else {full} end)"
    return replaced(text, (r"^(-?)\.", r"\1~."), ("~", "0"), ("^(-?[0-9]+)$", r"\1.0"))


def _rounded(term: Term, places: int) -> str:
    """Half away from zero. Unlike its `round()`, a cast in DuckDB trusts the product."""
    if term.type != "float":
        return f"round({term.sql}, {places})"
    if not places:
        return f"round({term.sql})"
    factor = f"cast(1e{places} as double)"
    return f"(round({term.sql} * {factor}) / {factor})"


def _fitted(number: str, target: str) -> str:
    if target in INTEGERS:
        within = f"{number} between {-_LIMITS[target]} and {_LIMITS[target] - 1}"
    else:
        precision, scale = precision_and_scale(target)
        within = f"abs({number}) < {10 ** (precision - scale) if precision - scale < 38 else INFINITY}"
    return f"case when {within} then {number} end"


def _or_failure(sql: str, given: Term, target: str, lenient: bool) -> Term:
    if not lenient:
        sql = unless(f"{given.sql} is not null and {sql} is null", conversion_to(target), sql)
    return typed(sql, target)


# Snowflake guesses at formats, so a text is first brought into one that it documents.


def _read(text: str, target: str, zone: str) -> str:
    """Gives NULL if there is no such value. Where the type has `_FORMATS`, the text must be in the first."""
    match target:
        case "boolean":
            return read_boolean(text)
        case "float":
            return f"try_cast({text} as double)"
        case "date":
            return f"try_cast(left({text}, 10) as date)"
        case "time":
            return f"try_cast(left({text}, 15) as time)"
        case "datetime":
            return f"try_cast(left({text}, 26) as datetime)"
        case "timestamp":
            local = to_instant(_read(text, "datetime", zone), zone)
            return f"case when {matches(text, f'.*:.*{_OFFSET}')} then {_read_instant(text)} else {local} end"
        case "json":
            return _json(text)
    precision, scale = (37, 0) if target in INTEGERS else precision_and_scale(target)
    number = f"try_cast({text} as number({precision},{scale}))"
    return _fitted(number, target) if target in INTEGERS else number


def _read_instant(text: str) -> str:
    """Of a text that ends in an offset. Like DuckDB, it takes `UTC` only after a space, and nothing else."""
    iso = replaced(
        text,
        ("(Z| UTC)$", "+00"),
        ("([+-][0-9]{2})([0-9]{2})$", r"\1:\2"),
        ("([+-][0-9]{2})$", r"\1:00"),
        ("^(.{16})([+-])", r"\1:00\2"),
        (r"(\.[0-9]{6})[0-9]+", r"\1"),
        ("^.*(C| [+-].*)$", "none"),
    )
    return f"cast(try_cast({iso} as timestamp_tz) as timestamp_ltz)"


def _json(text: str) -> str:
    """Snowflake's parser also takes single quotes, bare names and `undefined`."""
    bare = replaced(f"replace({text}, chr(92), chr(1))", (_JSON_STRING, '"'))
    return f"case when {matches(bare, _JSON_REST)} and try_parse_json({text}) is not null then {text} end"
