"""Casts. Athena's own read other formats than DuckDB's, and their errors quote the value."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from functools import partial

from patternops_core.definition.types import MAX_PRECISION, Value, family, parse_value, precision_and_scale
from patternops_core.sql.build import value_text
from patternops_core.toolkit.transpiler.casts import (
    cast_kind,
    checked_as,
    is_fraction,
    is_plain_ascii,
    scale_of,
)
from patternops_core.toolkit.transpiler.datetimes import SECOND
from patternops_core.toolkit.transpiler.dialects.athena import clocks
from patternops_core.toolkit.transpiler.dialects.athena.syntax import (
    IN_MICROSECONDS,
    fault,
    matching,
    native,
    once,
    or_fault,
    quoted,
    rearranged,
    typed,
    without,
)
from patternops_core.toolkit.transpiler.terms import (
    DATETIMES,
    DIGITS,
    INT32,
    INT128,
    INTEGERS,
    INTERVAL,
    NULL,
    Term,
    UnsupportedError,
    element_of,
    is_number,
    shown,
)

_DAY_AND_CLOCK = "%Y-%m-%d %H:%i:%s"
_BLANKS = r"[ \t-\r]*"
_NUMBER = rf"{_BLANKS}[+-]?([0-9]+(_[0-9]+)*\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{{1,4}})?{_BLANKS}"
_CLOCK = r"((?!24)[0-9]{1,2}:[0-9]{2}(?::[0-9]{2})?)(?:(?<=:..:..)\.([0-9]+))?"
_OFFSET = r"(Z| UTC|([+-])(0[0-9]|1[0-5])(?::?([0-5][0-9]))?)"
_DATETIME = rf" *((?!0000)[0-9]{{4}}-[0-9]{{1,2}}-[0-9]{{1,2}})(?:[T ]{_CLOCK}{_OFFSET}?)? *"
# DuckDB reads some of these, and we none. It reads no offset after a blank.
_ODD_DATETIME = r"(?!.*:[0-9.]+( [Z+-]|UTC))\s*-?([0-9]{2,}([-/\\ ][0-9]{1,2}){2}|(?i:inf|epoch))[\s\S]*"
_ODD_NUMBER = r"\s*0[xXbB][0-9a-fA-F_]+\s*"
_JSON_STRING = r'"(?:[^"\\\x00-\x1f]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+"'


def convert(term: Term, target: str, zone: str, *, lenient: bool = False) -> Term:
    sql = term.sql
    if INTERVAL in (term.type, target):
        raise UnsupportedError("an interval in this place", "add it to a date or a timestamp")
    match cast_kind(term.type, target):
        case "none":
            return term
        case "unknown":
            return Term(sql, target)
        case "null":
            null = typed("null", target)
            is_plain = sql in ("null", typed("null", NULL).sql)
            return null if is_plain else Term(f"if({sql} is null, {null.sql})", target)
        case "to text":
            return Term(_as_text(term, zone), target)
        case "from text":
            return _from_text(term, target, zone, lenient)
        case "number":
            return _number(term, target, lenient)
        case "datetime":
            return Term(_datetime(term, target, zone), target)
        case "from boolean":
            return typed(sql, target)
        case "to boolean":
            return Term(f"({sql} <> 0)", target)


def constant(value: Value, type_: str) -> Term:
    if isinstance(value, bytes):
        return Term(f"from_hex('{value.hex()}')", type_)
    if type_ in IN_MICROSECONDS:
        clock = datetime.combine(date(1970, 1, 1), value) if isinstance(value, time) else value
        assert isinstance(clock, datetime)
        since = clock.replace(tzinfo=clock.tzinfo or UTC) - datetime(1970, 1, 1, tzinfo=UTC)
        return typed(str(since // timedelta(microseconds=1)), type_)
    return typed(quoted(value_text(value)), type_)


def _datetime(term: Term, target: str, zone: str) -> str:
    clock = clocks.wall_clock(term.sql, zone) if term.type == "timestamp" else term.sql
    clock = clocks.start_of(clock) if term.type == "date" else clock
    if target == "timestamp":
        return clocks.instant_of(clock, zone)
    return {"date": clocks.day_of(clock), "time": clocks.rest(clock, clocks.DAY)}.get(target, clock)


def _as_text(term: Term, zone: str) -> str:
    type_, sql = term.type, term.sql
    if type_ == "float":
        return once(_float_text, sql)
    if element_of(type_) in ("text", INT32, "integer"):
        return f"json_format(cast({sql} as json))"
    if element_of(type_) or type_ == "binary":
        raise UnsupportedError(f"{type_} as text")
    if type_ == "timestamp":
        return once(lambda instant: once(_with_offset, instant, clocks.offset(instant, zone)), sql)
    if type_ in IN_MICROSECONDS:
        return once(
            partial(clocks.text_of, format_string="%H:%i:%s" if type_ == "time" else _DAY_AND_CLOCK), sql
        )
    if is_fraction(type_):
        return f"replace(cast({sql} as varchar), '0.', '.')"
    return sql if type_ == "json" else f"cast({sql} as varchar)"


def _with_offset(instant: str, offset: str) -> str:
    hours = without(clocks.shown(f"abs({offset})", "%H:%i:%s"), r"(:00)+\z")
    return (
        f"{clocks.text_of(f'{instant} + {offset}', _DAY_AND_CLOCK)} || if({offset} < 0, '-', '+') || {hours}"
    )


def _from_text(term: Term, target: str, zone: str, lenient: bool) -> Term:
    if isinstance(term.constant, str) and (known := _written(term.constant, target, zone)):
        return known
    readers: dict[str, Callable[[str], str]] = {
        "float": _read_float,
        "boolean": _read_boolean,
        "time": _read_time,
        "json": _read_json,
        **dict.fromkeys(DATETIMES, partial(_read_datetime, type_=target, zone=zone)),
    }
    if target in readers:
        return _or_failure(readers[target], term, target, lenient)
    if not is_number(target):
        raise UnsupportedError(f"a cast from text to {target}")
    return _or_failure(partial(_exact_number, scale=scale_of(target), type_=target), term, target, lenient)


def _written(text: str, target: str, zone: str) -> Term | None:
    if target == "binary":
        return constant(text.encode(), target) if is_plain_ascii(text) else None
    if not element_of(target) and text == text.strip():
        with suppress(ValueError):
            value = parse_value(text, checked_as(target), zone)
            return constant(value, target)
    return None


def _number(term: Term, target: str, lenient: bool) -> Term:
    if isinstance(term.constant, int) and _always_fits(term, target):
        return typed(str(term.constant) if term.type != INT128 else term.sql, target)
    if _always_fits(term, target):
        return typed(term.sql, target)

    def attempt(value: str) -> str:
        # To a whole number DuckDB rounds a float half to even, and to a decimal away from zero.
        if term.type == "float" and target == INT128:
            value = once(_every_digit, half_to_even(value))
        elif term.type == "float" and target in INTEGERS:
            value = f"try_cast({half_to_even(value)} as bigint)"
        elif term.type == "float":
            digits = once(_every_digit, f"round({value} * 1e{scale_of(target)})")
            value = f"cast({digits} as varchar) || 'e-{scale_of(target)}'"
        return f"try_cast({value} as {native(target)})"

    return _or_failure(attempt, term, target, lenient)


def _every_digit(whole: str) -> str:
    """A whole float as a decimal. Athena's cast keeps only the digits that tell it from other floats."""
    pieces = (
        f"cast(truncate({whole} % power(2e0, {bits + 48}) / power(2e0, {bits})) as bigint)"
        f" * decimal '{2**bits}'"
        for bits in (96, 48, 0)
    )
    return f"if(abs({whole}) < 1e{MAX_PRECISION}, {' + '.join(pieces)})"


def half_to_even(value: str) -> str:
    return f"if(abs({value} % 1) = 0.5e0, 2 * round({value} / 2), round({value}))"


def _always_fits(term: Term, target: str) -> bool:
    source = term.type
    if "float" in (source, target):
        return target == "float"
    if source in INTEGERS and target in INTEGERS and DIGITS[source] < DIGITS[target]:
        return True
    needed = len(str(abs(term.constant))) if isinstance(term.constant, int) else _whole_digits(source)
    room = _whole_digits(target) - (target in (INT32, "integer"))
    return needed + (scale_of(target) < scale_of(source)) <= room


def _whole_digits(type_: str) -> int:
    return DIGITS.get(type_) or precision_and_scale(type_)[0] - scale_of(type_)


def _or_failure(attempt: Callable[[str], str], given: Term, target: str, lenient: bool) -> Term:
    if lenient:
        return Term(once(attempt, given.sql), target)
    return or_fault(f"conversion {family(shown(target))}", target, attempt, given.sql)


# Values read from text, where what cannot be read gives NULL. These write their argument several times.


def _exact_number(text: str, scale: int, type_: str) -> str:
    """Rounded half away from zero."""
    value = f"try_cast(try_cast(trim(replace({text}, '_')) as decimal(38,{scale})) as {native(type_)})"
    return f"if({matching(text, _NUMBER)}, {value}, {fault('format', matching(text, _ODD_NUMBER), type_)})"


def _read_float(text: str) -> str:
    word = f"lower(trim({text}))"
    return (
        f"case when {matching(text, _NUMBER)} then try_cast(replace({text}, '_') as double) "
        f"when {matching(word, '[+]?inf(inity)?')} then infinity() "
        f"when {matching(word, '-inf(inity)?')} then -infinity() "
        f"when {matching(word, '[+-]?nan')} then nan() end"
    )


def _read_boolean(text: str) -> str:
    return (
        f"case when lower({text}) in ('true', 't', 'yes', 'y', '1') then true "
        f"when lower({text}) in ('false', 'f', 'no', 'n', '0') then false end"
    )


def _micros(day: str, clock: str, fraction: str) -> str:
    seconds = clocks.micros_of(f"try_cast(rtrim({day} || ' ' || {clock}) as timestamp)")
    return f"{seconds} + cast(rpad({fraction}, 6, '0') as bigint)"


def _read_datetime(text: str, type_: str, zone: str) -> str:
    """A date and a datetime drop an offset."""

    def read(parts: str) -> str:
        day, clock, fraction, zoned, sign, hours, minutes = (f"{parts}[{at}]" for at in range(1, 8))
        value = _micros(day, clock, fraction)
        if type_ == "date":
            value = clocks.day_of(value)
        elif type_ == "datetime":  # Without seconds, DuckDB takes none.
            value = f"if({zoned} = '' or length({clock}) > 5, {value})"
        else:
            east = " + ".join(
                f"cast({sign} || '0' || {part} as bigint) * {seconds * SECOND}"
                for part, seconds in ((hours, 3600), (minutes, 60))
            )
            value = (
                f"{value} - ({east})"
                if zone == "UTC"
                else once(
                    lambda own: f"if({zoned} = '', {clocks.instant_of(own, zone)}, {own} - ({east}))", value
                )
            )
        return f"if({day} <> '', {value}, {fault('format', matching(text, _ODD_DATETIME), type_)})"

    return once(read, f"split({rearranged(text, _DATETIME, '$1|$2|$3|$4|$5|$6|$7')}, '|')")


def _read_time(text: str) -> str:
    def read(parts: str) -> str:
        odd = fault("format", f"regexp_like({text}, '[0-9]:')", "time")
        return f"if({parts}[1] <> '', {_micros(repr('1970-01-01'), f'{parts}[1]', f'{parts}[2]')}, {odd})"

    return once(read, f"split({rearranged(text, f' *{_CLOCK} *', '$1|$2')}, '|')")


def _read_json(text: str) -> str:
    # DuckDB also takes a trailing comma, NaN and Infinity.
    bare = without(without(text, _JSON_STRING, '""'), r"(?i)\b(nan|inf|infinity)\b", "0")
    strict = without(bare, r"([^\[{,\s])\s*,\s*(?=[\]}])", "$1")
    return f"if(try(json_parse({strict})) is not null, {text})"


def _float_text(value: str) -> str:
    """The shortest digits that read back as the same float."""
    candidates = f"transform(array['%.14e', '%.15e', '%.16e'], style -> format(style, {value}))"
    shortest = f"filter({candidates}, digits -> cast(digits as double) = {value})[1]"

    def laid_out(digits: str) -> str:
        plain = without(f"cast(cast({digits} as decimal(38,21)) as varchar)", r"(\.[0-9]+?)0*\z", "$1")
        short = without(digits, r"\.?0*e", "e")
        return f"if(cast(split_part({digits}, 'e', 2) as integer) between -4 and 15, {plain}, {short})"

    return (
        f"case when {value} = 0 or not is_finite({value}) "
        f"then replace(lower(format('%.1f', {value})), 'inity') "
        f"when {value} is not null then {once(laid_out, shortest)} end"
    )
