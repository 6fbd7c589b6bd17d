"""Casts. Athena's own read other formats than DuckDB's, and their errors quote the value."""

from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta
from functools import partial

from patternops_core.definition.types import MAX_PRECISION, Value, parse_value
from patternops_core.sql.build import value_text
from patternops_core.toolkit.transpiler.casts import (
    Casts,
    always_fits,
    checked_as,
    is_fraction,
    read_boolean,
    scale_of,
    strict_json,
)
from patternops_core.toolkit.transpiler.datetimes import SECOND
from patternops_core.toolkit.transpiler.dialects.athena import epoch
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
from patternops_core.toolkit.transpiler.faults import conversion_to
from patternops_core.toolkit.transpiler.terms import DATETIMES, INT32, INT128, INTEGERS, Term, element_of

_DATETIME_FORMAT = "%Y-%m-%d %H:%i:%s"
_BLANKS = r"[ \t-\r]*"
_NUMBER = rf"{_BLANKS}[+-]?([0-9]+(_[0-9]+)*\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{{1,4}})?{_BLANKS}"
_TIME = r"((?!24)[0-9]{1,2}:[0-9]{2}(?::[0-9]{2})?)(?:(?<=:..:..)\.([0-9]+))?"
_OFFSET = r"(Z| UTC|([+-])(0[0-9]|1[0-5])(?::?([0-5][0-9]))?)"
_DATETIME = rf" *((?!0000)[0-9]{{4}}-[0-9]{{1,2}}-[0-9]{{1,2}})(?:[T ]{_TIME}{_OFFSET}?)? *"
# DuckDB reads some of these, and we none. It reads no offset after a blank.
_ODD_DATETIME = r"(?!.*:[0-9.]+( [Z+-]|UTC))\s*-?([0-9]{2,}([-/\\ ][0-9]{1,2}){2}|(?i:inf|epoch))[\s\S]*"
_ODD_NUMBER = r"\s*0[xXbB][0-9a-fA-F_]+\s*"


class AthenaCasts(Casts):
    holds_intervals = False

    quoted = staticmethod(quoted)
    typed = staticmethod(typed)
    to_local = staticmethod(epoch.to_local)
    to_instant = staticmethod(epoch.to_instant)

    def literal(self, text: str, target: str) -> Term:
        return constant(parse_value(text, checked_as(target), self.zone), target)

    def bytes_literal(self, text: str) -> str:
        return constant(text.encode(), "binary").sql

    def from_boolean(self, term: Term, target: str, lenient: bool) -> Term:
        return typed(term.sql, target)

    def local_cast(self, sql: str, target: str) -> str:
        if target == "time":
            return epoch.rest(sql, epoch.DAY)
        return epoch.day_of(sql) if target == "date" else epoch.start_of(sql)

    def as_text(self, term: Term, target: str) -> str | None:
        type_, sql = term.type, term.sql
        if type_ == "float":
            return once(_float_text, sql)
        if element := element_of(type_):
            return f"json_format(cast({sql} as json))" if element in ("text", INT32, "integer") else None
        if type_ == "timestamp":
            return once(lambda instant: once(_with_offset, instant, epoch.offset(instant, self.zone)), sql)
        if type_ in IN_MICROSECONDS:
            format_string = "%H:%i:%s" if type_ == "time" else _DATETIME_FORMAT
            return once(partial(epoch.text_of, format_string=format_string), sql)
        if is_fraction(type_):
            return f"replace(cast({sql} as varchar), '0.', '.')"
        return sql if type_ == "json" else f"cast({sql} as varchar)"

    def from_text(self, term: Term, target: str, lenient: bool) -> Term:
        readers: dict[str, Callable[[str], str]] = {
            "float": _read_float,
            "boolean": read_boolean,
            "time": _read_time,
            "json": _read_json,
            **dict.fromkeys(DATETIMES, partial(_read_datetime, type_=target, zone=self.zone)),
        }
        return _or_failure(readers.get(target) or partial(_exact_number, type_=target), term, target, lenient)

    def between_numbers(self, term: Term, target: str, lenient: bool) -> Term:
        if isinstance(term.constant, int) and always_fits(term, target):
            return typed(str(term.constant) if term.type != INT128 else term.sql, target)
        if always_fits(term, target):
            return typed(term.sql, target)

        def attempt(value: str) -> str:
            if term.type == "float" and target == INT128:
                value = once(_every_digit, half_to_even(value))
            elif term.type == "float" and target in INTEGERS:
                value = f"try_cast({half_to_even(value)} as bigint)"
            elif term.type == "float":
                digits = once(_every_digit, f"round({value} * 1e{scale_of(target)})")
                value = f"cast({digits} as varchar) || 'e-{scale_of(target)}'"
            return f"try_cast({value} as {native(target)})"

        return _or_failure(attempt, term, target, lenient)


def constant(value: Value, type_: str) -> Term:
    if isinstance(value, bytes):
        return Term(f"from_hex('{value.hex()}')", type_)
    if type_ in IN_MICROSECONDS:
        local = datetime.combine(date(1970, 1, 1), value) if isinstance(value, time) else value
        assert isinstance(local, datetime)
        since = local.replace(tzinfo=local.tzinfo or UTC) - datetime(1970, 1, 1, tzinfo=UTC)
        return typed(str(since // timedelta(microseconds=1)), type_)
    return typed(quoted(value_text(value)), type_)


def _with_offset(instant: str, offset: str) -> str:
    hours = without(epoch.shown(f"abs({offset})", "%H:%i:%s"), r"(:00)+\z")
    return (
        f"{epoch.text_of(f'{instant} + {offset}', _DATETIME_FORMAT)} || if({offset} < 0, '-', '+') || {hours}"
    )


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


def _or_failure(attempt: Callable[[str], str], given: Term, target: str, lenient: bool) -> Term:
    if lenient:
        return Term(once(attempt, given.sql), target)
    return or_fault(conversion_to(target), target, attempt, given.sql)


# Values read from text, where what cannot be read gives NULL. These write their argument several times.


def _exact_number(text: str, type_: str) -> str:
    """Reads a number, which it rounds half away from zero."""
    rounded = f"try_cast(trim(replace({text}, '_')) as decimal(38,{scale_of(type_)}))"
    value = f"try_cast({rounded} as {native(type_)})"
    return f"if({matching(text, _NUMBER)}, {value}, {fault('ambiguous', matching(text, _ODD_NUMBER), type_)})"


def _read_float(text: str) -> str:
    word = f"lower(trim({text}))"
    return (
        f"case when {matching(text, _NUMBER)} then try_cast(replace({text}, '_') as double) "
        f"when {matching(word, '[+]?inf(inity)?')} then infinity() "
        f"when {matching(word, '-inf(inity)?')} then -infinity() "
        f"when {matching(word, '[+-]?nan')} then nan() end"
    )


def _micros(day: str, of_day: str, fraction: str) -> str:
    seconds = epoch.micros_of(f"try_cast(rtrim({day} || ' ' || {of_day}) as timestamp)")
    return f"{seconds} + cast(rpad({fraction}, 6, '0') as bigint)"


def _read_datetime(text: str, type_: str, zone: str) -> str:
    """A date and a datetime drop an offset."""

    def read(parts: str) -> str:
        day, of_day, fraction, zoned, sign, hours, minutes = (f"{parts}[{at}]" for at in range(1, 8))
        value = _micros(day, of_day, fraction)
        if type_ == "date":
            value = epoch.day_of(value)
        elif type_ == "datetime":  # Without seconds, DuckDB takes none.
            value = f"if({zoned} = '' or length({of_day}) > 5, {value})"
        else:
            east = " + ".join(
                f"cast({sign} || '0' || {part} as bigint) * {seconds * SECOND}"
                for part, seconds in ((hours, 3600), (minutes, 60))
            )
            value = (
                f"{value} - ({east})"
                if zone == "UTC"
                else once(
                    lambda own: f"if({zoned} = '', {epoch.to_instant(own, zone)}, {own} - ({east}))", value
                )
            )
        return f"if({day} <> '', {value}, {fault('ambiguous', matching(text, _ODD_DATETIME), type_)})"

    return once(read, f"split({rearranged(text, _DATETIME, '$1|$2|$3|$4|$5|$6|$7')}, '|')")


def _read_time(text: str) -> str:
    def read(parts: str) -> str:
        odd = fault("ambiguous", f"regexp_like({text}, '[0-9]:')", "time")
        return f"if({parts}[1] <> '', {_micros(repr('1970-01-01'), f'{parts}[1]', f'{parts}[2]')}, {odd})"

    return once(read, f"split({rearranged(text, f' *{_TIME} *', '$1|$2')}, '|')")


def _read_json(text: str) -> str:
    strict = strict_json(text, without)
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
