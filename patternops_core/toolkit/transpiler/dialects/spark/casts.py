"""Casts. Spark's own truncate where DuckDB's round, read other formats, and quote values in errors."""

from collections.abc import Callable
from contextlib import suppress

from patternops_core.definition.types import MAX_PRECISION, family, parse_value, precision_and_scale
from patternops_core.sql.build import value_text
from patternops_core.toolkit.transpiler.casts import (
    cast_kind,
    checked_as,
    is_fraction,
    is_plain_ascii,
    scale_of,
)
from patternops_core.toolkit.transpiler.dialects.spark import sessionless, zones
from patternops_core.toolkit.transpiler.dialects.spark.syntax import (
    fault,
    filled,
    matching,
    native,
    on_a_day,
    once,
    or_fault,
    quoted,
    time_text,
    typed,
    without,
)
from patternops_core.toolkit.transpiler.terms import (
    INT32,
    INT128,
    INTEGERS,
    INTERVAL,
    Term,
    UnsupportedError,
    element_of,
    is_number,
    shown,
)

_WHOLE_DIGITS = {INT32: (9, 10), "integer": (18, 19), INT128: (38, 38)}
"""How many digits always fit, and how many a value may have."""
_WRITTEN_OFFSET = "regexp_replace(date_format({0}, 'xxxxx'), '^(...):00$', '$1')"
_NUMBER = r"\s*[+-]?([0-9]+(_[0-9]+)*\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,4})?\s*"
_DAY = r"(?!0000)[0-9]{4}-[0-9]{1,2}-[0-9]{1,2}"
_CLOCK = r"(?!24)[0-9]{1,2}:[0-9]{2}(:[0-9]{2}(\.[0-9]+)?)?"
_OFFSET = r"(Z| UTC|[+-](0[0-9]|1[0-5])(:?[0-5][0-9])?)"
_LOCAL = rf" *{_DAY}([T ]{_CLOCK})? *"
_ZONED = rf" *{_DAY}[T ]{_CLOCK}{_OFFSET} *"
_ZONED_TO_SECONDS = rf"(?=.*[T ][0-9]+:[0-9]+:){_ZONED}"
_MISPLACED_OFFSET = rf" *{_DAY}[T ]{_CLOCK}( [Z+-].*|UTC) *"
# DuckDB reads some of these, and Spark none.
_ODD_DATETIME = r"(?is)\s*-?([0-9]{2,}[-/\\ ][0-9]{1,2}[-/\\ ][0-9]{1,2}([^0-9]|$)|inf|epoch).*"
_ODD_NUMBER = r"(?i)\s*0(x[0-9a-f_]+|b[01_]+)\s*"
_JSON_STRING = r'"(?:[^"\\\x00-\x1f]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+"'
_SENTINEL = "4f1c9d0b7e52a836"


def convert(term: Term, target: str, *, lenient: bool = False) -> Term:
    sql = term.sql
    match cast_kind(term.type, target):
        case "none":
            return term
        case "unknown" | "null":
            return typed(sql, target)
        case "to text":
            return Term(_as_text(term), target)
        case "from text":
            return _from_text(term, target, lenient)
        case "number":
            return _number(term, target, lenient)
        case "datetime" if target == "timestamp":
            return Term(zones.instant_of(convert(term, "datetime").sql), target)
        case "datetime" if target == "time":
            return typed(time_text(sql), target)
        case "datetime":
            return typed(zones.local(sql) if term.type == "timestamp" else sql, target)
        case "from boolean":
            return typed(f"int({sql})", target)
        case "to boolean":
            return Term(f"({sql} <> 0)", target)


def _as_text(term: Term) -> str:
    if term.type == "float":
        return float_text(term.sql)
    if element_of(term.type) in ("text", *INTEGERS):
        return f"to_json({term.sql})"
    if element_of(term.type) or term.type in ("binary", INTERVAL):
        raise UnsupportedError(f"{term.type} as text")
    if term.type == "timestamp" and sessionless.is_on():
        return once(_with_offset, term.sql)
    if term.type == "timestamp":
        return filled(f"string({{0}}) || {_WRITTEN_OFFSET}", term.sql)
    if is_fraction(term.type):
        return f"replace(string({term.sql}), '0.', '.')"
    return term.sql if term.type == "json" else f"string({term.sql})"


def _with_offset(instant: str) -> str:
    clock = zones.local(instant)
    ahead = f"({zones.micros_of(clock)} - unix_micros({instant}))"
    size = f"regexp_replace({time_text(zones.clock_at(f'abs({ahead})'))}, '(:00){{1,2}}$', '')"
    return f"concat(string({clock}), if({ahead} < 0, '-', '+'), {size})"


def _from_text(term: Term, target: str, lenient: bool) -> Term:
    if isinstance(term.constant, str) and (known := _constant(term.constant, target)):
        return known
    if target in READERS:
        return _or_failure(READERS[target], term, target, lenient)
    if not is_number(target):
        raise UnsupportedError(f"a cast from text to {target}")
    return _or_failure(
        lambda text: f"try_cast({_exact_number(text, scale_of(target))} as {native(target)})",
        term,
        target,
        lenient,
    )


def _constant(text: str, target: str) -> Term | None:
    if target == "binary":
        return typed(quoted(text), target) if is_plain_ascii(text) else None
    if target == INTERVAL or element_of(target) or text != text.strip():
        return None
    with suppress(ValueError):
        value = parse_value(text, checked_as(target))
        if target != "timestamp" or value == parse_value(text, target, "Asia/Tokyo"):
            return typed(quoted(text if target == "json" else value_text(value)), target)
    return None


def _number(term: Term, target: str, lenient: bool) -> Term:
    if target == "float" or _always_fits(term, target):
        return typed(term.sql, target)
    scale = scale_of(target)

    def rounded(value: str) -> str:
        if term.type != "float":  # Only a cast to a decimal rounds.
            return f"try_cast({value} as decimal({MAX_PRECISION},{scale}))"
        # To a whole number DuckDB rounds half to even, and to a decimal away from zero.
        if target in INTEGERS:
            return f"rint({value})"
        whole = f"try_cast(round({value} * 1e{scale}) as decimal({MAX_PRECISION},0))"
        return f"concat(string({whole}), 'e-{scale}')"

    return _or_failure(lambda value: f"try_cast({rounded(value)} as {native(target)})", term, target, lenient)


def _always_fits(term: Term, target: str) -> bool:
    source = term.type
    if source == "float" or (target in INTEGERS and scale_of(source)):
        return False
    if source in INTEGERS and target in INTEGERS and INTEGERS.index(source) < INTEGERS.index(target):
        return True
    needed = len(str(abs(term.constant))) if isinstance(term.constant, int) else _whole_digits(source)[1]
    return needed + (scale_of(target) < scale_of(source)) <= _whole_digits(target)[0]


def _whole_digits(type_: str) -> tuple[int, int]:
    if type_ in INTEGERS:
        return _WHOLE_DIGITS[type_]
    precision, scale = precision_and_scale(type_)
    return precision - scale, precision - scale


def _or_failure(attempt: Callable[[str], str], given: Term, target: str, lenient: bool) -> Term:
    if lenient:
        return Term(once(attempt, given.sql), target)
    return Term(or_fault(f"conversion {family(shown(target))}", attempt, given.sql), target)


# Values read from text, where what cannot be read gives NULL


def _cases(text: str, *arms: tuple[str, str]) -> str:
    return f"case {' '.join(f'when {matching(text, pattern)} then {value}' for pattern, value in arms)} end"


def _exact_number(text: str, scale: int) -> str:
    """Rounded half away from zero."""
    value = f"try_cast(replace({text}, '_', '') as decimal(38,{scale}))"
    return _cases(text, (_NUMBER, value), (_ODD_NUMBER, fault("format")))


def _float(text: str) -> str:
    return _cases(
        text,
        (rf"{_NUMBER}|(?i:\s*[+-]?(inf|infinity|nan)\s*)", f"try_cast(replace({text}, '_', '') as double)"),
    )


def _boolean(text: str) -> str:
    return _cases(text, ("(?i)true|t|yes|y|1", "true"), ("(?i)false|f|no|n|0", "false"))


def _datetime(text: str) -> str:
    """An offset is dropped."""
    clock = f"try_cast({text} as timestamp_ntz)"
    return _cases(text, (f"{_LOCAL}|{_ZONED_TO_SECONDS}", clock), (_ODD_DATETIME, fault("format")))


def _date(text: str) -> str:
    day = f"cast(try_cast({text} as timestamp_ntz) as date)"
    return _cases(text, (f"{_LOCAL}|{_ZONED}", day), (_ODD_DATETIME, fault("format")))


def _timestamp(text: str) -> str:
    with_seconds = without(text, "([T ][0-9]+:[0-9]+)(?=[Z +-])", "$1:00")
    return _cases(
        text,
        (_ZONED, f"try_cast({with_seconds} as timestamp_ltz)"),
        (_LOCAL, zones.instant_of(f"try_cast({text} as timestamp_ntz)")),
        (_MISPLACED_OFFSET, "null"),
        (_ODD_DATETIME, fault("format")),
    )


def _time(text: str) -> str:
    as_text = time_text(f"try_cast({on_a_day(f'trim({text})')} as timestamp_ntz)")
    value = as_text if sessionless.is_on() else f"try_cast({text} as time)"
    return _cases(text, (f" *{_CLOCK} *", value), ("(?s).*[0-9]:.*", fault("format")))


def _json(text: str) -> str:
    def parses(document: str) -> str:
        # Spark stops reading after one value, so it is given a second that it must reach.
        listed = f"try_parse_json(concat('[', {document}, ',\"{_SENTINEL}\"]'))"
        return f"try_variant_get({listed}, '$[1]', 'string') <=> '{_SENTINEL}'"

    # DuckDB also takes a trailing comma, NaN and Infinity.
    bare = without(without(text, _JSON_STRING, '""'), r"(?i)\b(nan|inf|infinity)\b", "0")
    strict = without(bare, r"([^\[{,\s])\s*,\s*(?=[\]}])", "$1")
    if sessionless.is_on():  # A repeated key would be refused, so each member gets an object of its own.
        listed = f"replace(replace({strict}, '{{', '[{{'), '}}', '}}]')"
        strict = without(listed, r'([^{\s])\s*,\s*(?=""\s*:)', "$1},{")
    return f"case when {parses(text)} or {parses(strict)} then {text} end"


READERS: dict[str, Callable[[str], str]] = {
    "float": _float,
    "boolean": _boolean,
    "date": _date,
    "datetime": _datetime,
    "timestamp": _timestamp,
    "time": _time,
    "json": _json,
}
"""Each writes its argument several times."""


def float_text(value: str, *, in_json: bool = False) -> str:
    """The shortest digits that read back as the same float, which Java 17 does not always give."""
    lowest, highest = (-6, 20) if in_json else (-4, 15)

    def shortest(number: str) -> str:
        candidates = [f"format_string('%.{places}e', {number})" for places in (14, 15, 16)]
        arms = " ".join(f"when try_cast({each} as double) = {number} then {each}" for each in candidates[:-1])
        return (
            f"case when isnan({number}) or abs({number}) = double('inf') "
            f"then replace(lower(string({number})), 'inity', '') when {number} = 0 then string({number}) "
            f"when {number} is not null then {once(laid_out, f'case {arms} else {candidates[-1]} end')} end"
        )

    def laid_out(scientific: str) -> str:
        power = f"try_cast(substring_index({scientific}, 'e', -1) as int)"
        plain = (
            f"case when {power} < 0 then string(cast({scientific} as decimal(38,30))) "
            f"else string(cast({scientific} as decimal(38,17))) end"
        )
        short = without(scientific, r"\.?0*e", "e")
        short = without(short, r"e\+?(-?)0*", "e$1") if in_json else short
        trimmed = without(plain, r"(\.[0-9]+?)0*$", "$1")
        return f"case when {power} between {lowest} and {highest} then {trimmed} else {short} end"

    return once(shortest, value)
