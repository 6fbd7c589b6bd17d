"""DuckDB's casts. None lets Snowflake raise an error of its own, which would quote the value."""

import re
from contextlib import suppress
from datetime import UTC, datetime

from patternops_core.definition.types import family, parse_value, precision_and_scale
from patternops_core.sql.build import value_text
from patternops_core.toolkit.transpiler.casts import cast_kind, is_fraction, scale_of
from patternops_core.toolkit.transpiler.dialects.snowflake import reading
from patternops_core.toolkit.transpiler.dialects.snowflake.syntax import (
    INFINITY,
    instant_at,
    matches,
    quoted,
    replaced,
    typed,
    unless,
    wall_clock,
)
from patternops_core.toolkit.transpiler.terms import (
    INT32,
    INT128,
    INTEGERS,
    Term,
    UnsupportedError,
    element_of,
    is_number,
    shown,
    widens,
)

_LIMITS = {INT32: 2**31, "integer": 2**63, INT128: 10**37}
_NO_TRAILING_ZEROS = ((r"(\.[0-9]*[1-9])0+$", r"\1"), (r"\.0+$", ""))


def convert(term: Term, target: str, zone: str, *, lenient: bool = False) -> Term:
    sql = term.sql
    match cast_kind(term.type, target):
        case "none":
            return term
        case "unknown":
            return Term(sql, target)
        case "null":
            return typed("null", target)
        case "to text":
            return Term(_as_text(term), target)
        case "from text":
            return _from_text(term, target, zone, lenient)
        case "number":
            return _number(term, target, lenient)
        case "datetime":
            wall = wall_clock(sql, zone) if term.type == "timestamp" else typed(sql, "datetime").sql
            return Term(instant_at(wall, zone), target) if target == "timestamp" else typed(wall, target)
        case "from boolean":
            return typed(f"cast({sql} as bigint)", target)
        case "to boolean":
            return Term(f"({sql} <> 0)", target)


def read_matched(text: str, target: str, zone: str) -> Term:
    """TRY_CAST of a text that the gate has matched with a pattern of its own."""
    if target == "timestamp":
        return Term(reading.read_instant(text), target)
    value = reading.read(text, target, zone)
    return typed(_fitted(value, target), target) if target in INTEGERS else Term(value, target)


def _as_text(term: Term) -> str:
    text = f"cast({term.sql} as varchar)"
    if term.type == "json" or element_of(term.type):
        return term.sql
    if term.type == "float":
        return _float_text(term.sql)
    if term.type in ("datetime", "time"):  # The session's formats have six places.
        return replaced(text, *_NO_TRAILING_ZEROS)
    if is_fraction(term.type):
        return f"replace({text}, '0.', '.')"
    if is_number(term.type) or term.type in ("boolean", "date"):
        return text
    raise UnsupportedError(f"{term.type} as text", "use strftime() for a time, and hex() for bytes")


def _float_text(value: str) -> str:
    """A plain cast drops digits. This reads back as the same float, but may be longer than DuckDB's."""
    short, full = f"to_char({value}, 'TM9')", f"to_char({value}, 'FM9.9999999999999999EEEE')"
    text = f"lower(case when try_cast({short} as double) = {value} then {short} else {full} end)"
    return replaced(text, (r"^(-?)\.", r"\1~."), ("~", "0"), ("^(-?[0-9]+)$", r"\1.0"))


def _from_text(term: Term, target: str, zone: str, lenient: bool) -> Term:
    if isinstance(term.constant, str) and (known := _written_out(term.constant, target, zone)):
        return known
    if not (formats := reading.formats_of(target)):
        return _or_failure(reading.read(term.sql, target, zone), term, target, lenient)
    usual, odd = formats
    text = replaced(term.sql, (r"^\s+|\s+$", ""))
    value = reading.read(reading.without_offset(text) if target == "datetime" else text, target, zone)
    value = _fitted(value, target) if target in INTEGERS else value
    doubtful = f"not {matches(text, usual)} and {matches(text, odd)}"
    value = unless(doubtful, "format", f"case when {matches(text, usual)} then {value} end")
    return _or_failure(value, term, target, lenient)


def _written_out(text: str, target: str, zone: str) -> Term | None:
    if target == "binary":  # Beyond plain ASCII, DuckDB reads escapes.
        plain = re.fullmatch(r"[ -\[\]-~]*", text)
        return Term(f"hex_decode_binary('{text.encode().hex()}')", target) if plain else None
    if text != text.strip():
        return None
    with suppress(ValueError):
        value = parse_value(text, {INT32: "decimal(9,0)", INT128: "decimal(37,0)"}.get(target, target), zone)
        if isinstance(value, datetime) and value.tzinfo:
            if re.search(r":.*[Z+-]|UTC", text):
                return typed(quoted(str(value.astimezone(UTC).replace(tzinfo=None))), target)
            wall = typed(quoted(value_text(parse_value(text, "datetime"))), "datetime")
            return Term(instant_at(wall.sql, zone), target)
        return typed(quoted(value_text(value)), target)
    return None


def _number(term: Term, target: str, lenient: bool) -> Term:
    sql = term.sql
    if target == "float" or (term.type in INTEGERS and target in INTEGERS and widens(term, target)):
        return typed(sql, target) if target == "float" else Term(sql, target)
    if _always_fits(term.type, target):
        return typed(sql, target)
    if term.type == "float" and target in INTEGERS:  # DuckDB rounds these half to even.
        sql = f"case when abs({sql} - trunc({sql})) = 0.5 then 2 * round({sql} / 2) else round({sql}) end"
    elif term.type not in INTEGERS:
        sql = _rounded(term, scale_of(target))
    return _or_failure(_fitted(sql, target), term, target, lenient)


def _rounded(term: Term, places: int) -> str:
    """Half away from zero. Unlike its `round()`, a cast in DuckDB trusts the product."""
    if term.type != "float":
        return f"round({term.sql}, {places})"
    if not places:
        return f"round({term.sql})"
    factor = f"cast(1e{places} as double)"
    return f"(round({term.sql} * {factor}) / {factor})"


def _always_fits(source: str, target: str) -> bool:
    if source == "float" or family(target) != "decimal":
        return False
    precision, scale = precision_and_scale(target)
    if source in INTEGERS:
        return len(str(_LIMITS[source] - 1)) <= precision - scale
    own_precision, own_scale = precision_and_scale(source)
    return own_scale <= scale and own_precision - own_scale <= precision - scale


def _fitted(number: str, target: str) -> str:
    if target in INTEGERS:
        within = f"{number} between {-_LIMITS[target]} and {_LIMITS[target] - 1}"
    else:
        precision, scale = precision_and_scale(target)
        within = f"abs({number}) < {10 ** (precision - scale) if precision - scale < 38 else INFINITY}"
    return f"case when {within} then {number} end"


def _or_failure(sql: str, given: Term, target: str, lenient: bool) -> Term:
    if not lenient:
        sql = unless(f"{given.sql} is not null and {sql} is null", f"cast {shown(family(target))}", sql)
    return typed(sql, target)
