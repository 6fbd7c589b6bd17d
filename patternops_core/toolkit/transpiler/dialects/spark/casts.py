"""Casts. Spark's own truncate where DuckDB's round, read other formats, and quote values in errors."""

from collections.abc import Callable
from functools import partial

from patternops_core.definition.types import MAX_PRECISION, parse_value
from patternops_core.toolkit.transpiler.casts import Casts, always_fits, is_fraction, scale_of, strict_json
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
from patternops_core.toolkit.transpiler.faults import conversion_to
from patternops_core.toolkit.transpiler.terms import INTEGERS, Term, element_of

_WRITTEN_OFFSET = "regexp_replace(date_format({0}, 'xxxxx'), '^(...):00$', '$1')"
_NUMBER = r"\s*[+-]?([0-9]+(_[0-9]+)*\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,4})?\s*"
_DAY = r"(?!0000)[0-9]{4}-[0-9]{1,2}-[0-9]{1,2}"
_TIME = r"(?!24)[0-9]{1,2}:[0-9]{2}(:[0-9]{2}(\.[0-9]+)?)?"
_OFFSET = r"(Z| UTC|[+-](0[0-9]|1[0-5])(:?[0-5][0-9])?)"
_LOCAL = rf" *{_DAY}([T ]{_TIME})? *"
_ZONED = rf" *{_DAY}[T ]{_TIME}{_OFFSET} *"
_ZONED_TO_SECONDS = rf"(?=.*[T ][0-9]+:[0-9]+:){_ZONED}"
_MISPLACED_OFFSET = rf" *{_DAY}[T ]{_TIME}( [Z+-].*|UTC) *"
# DuckDB reads some of these, and Spark none.
_ODD_DATETIME = r"(?is)\s*-?([0-9]{2,}[-/\\ ][0-9]{1,2}[-/\\ ][0-9]{1,2}([^0-9]|$)|inf|epoch).*"
_ODD_NUMBER = r"(?i)\s*0(x[0-9a-f_]+|b[01_]+)\s*"
_SENTINEL = "4f1c9d0b7e52a836"


class SparkCasts(Casts):
    """Leaves the zone to `zones`, which takes the session's where there is one."""

    quoted = staticmethod(quoted)
    typed = staticmethod(typed)

    def literal(self, text: str, target: str) -> Term | None:
        if target == "timestamp" and parse_value(text, target) != parse_value(text, target, "Asia/Tokyo"):
            return None  # It has no offset, so only the session can tell its instant.
        known = super().literal(text, target)
        return typed(quoted(text), target) if target == "json" else known

    def from_null(self, sql: str, target: str) -> Term:
        return typed(sql, target)

    def between_datetimes(self, term: Term, target: str) -> str:
        if target == "timestamp":
            return zones.to_instant(self.convert(term, "datetime").sql)
        sql = zones.local(term.sql) if term.type == "timestamp" else term.sql
        return typed(time_text(sql) if target == "time" else sql, target).sql

    def to_local(self, instant: str, zone: str) -> str:
        return zones.to_local(instant, quoted(zone))

    def to_instant(self, local: str, zone: str) -> str:
        return zones.to_instant(local, quoted(zone))

    def as_text(self, term: Term, target: str) -> str | None:
        if term.type == "float":
            return float_text(term.sql)
        if element := element_of(term.type):
            return f"to_json({term.sql})" if element in ("text", *INTEGERS) else None
        if term.type == "timestamp" and sessionless.is_on():
            return once(_with_offset, term.sql)
        if term.type == "timestamp":
            return filled(f"string({{0}}) || {_WRITTEN_OFFSET}", term.sql)
        if is_fraction(term.type):
            return f"replace(string({term.sql}), '0.', '.')"
        return term.sql if term.type == "json" else f"string({term.sql})"

    def from_text(self, term: Term, target: str, lenient: bool) -> Term:
        return _or_failure(READERS.get(target) or partial(_exact_number, type_=target), term, target, lenient)

    def between_numbers(self, term: Term, target: str, lenient: bool) -> Term:
        if always_fits(term, target) and not (target in INTEGERS and scale_of(term.type)):
            return typed(term.sql, target)
        scale = scale_of(target)

        def rounded(value: str) -> str:
            if term.type != "float":  # Only a cast to a decimal rounds.
                return f"try_cast({value} as decimal({MAX_PRECISION},{scale}))"
            if target in INTEGERS:
                return f"rint({value})"
            whole = f"try_cast(round({value} * 1e{scale}) as decimal({MAX_PRECISION},0))"
            return f"concat(string({whole}), 'e-{scale}')"

        return _or_failure(
            lambda value: f"try_cast({rounded(value)} as {native(target)})", term, target, lenient
        )


convert = SparkCasts().convert


def _with_offset(instant: str) -> str:
    naive = zones.local(instant)
    ahead = f"({zones.micros_of(naive)} - unix_micros({instant}))"
    size = f"regexp_replace({time_text(zones.datetime_at(f'abs({ahead})'))}, '(:00){{1,2}}$', '')"
    return f"concat(string({naive}), if({ahead} < 0, '-', '+'), {size})"


def _or_failure(attempt: Callable[[str], str], given: Term, target: str, lenient: bool) -> Term:
    if lenient:
        return Term(once(attempt, given.sql), target)
    return Term(or_fault(conversion_to(target), attempt, given.sql), target)


# Values read from text, where what cannot be read gives NULL


def _cases(text: str, *arms: tuple[str, str]) -> str:
    return f"case {' '.join(f'when {matching(text, pattern)} then {value}' for pattern, value in arms)} end"


def _exact_number(text: str, type_: str) -> str:
    """Reads a number, which it rounds half away from zero."""
    value = f"try_cast(replace({text}, '_', '') as decimal(38,{scale_of(type_)}))"
    return f"try_cast({_cases(text, (_NUMBER, value), (_ODD_NUMBER, fault('ambiguous')))} as {native(type_)})"


def _float(text: str) -> str:
    return _cases(
        text,
        (rf"{_NUMBER}|(?i:\s*[+-]?(inf|infinity|nan)\s*)", f"try_cast(replace({text}, '_', '') as double)"),
    )


def _boolean(text: str) -> str:
    return _cases(text, ("(?i)true|t|yes|y|1", "true"), ("(?i)false|f|no|n|0", "false"))


def _datetime(text: str) -> str:
    """An offset is dropped."""
    naive = f"try_cast({text} as timestamp_ntz)"
    return _cases(text, (f"{_LOCAL}|{_ZONED_TO_SECONDS}", naive), (_ODD_DATETIME, fault("ambiguous")))


def _date(text: str) -> str:
    day = f"cast(try_cast({text} as timestamp_ntz) as date)"
    return _cases(text, (f"{_LOCAL}|{_ZONED}", day), (_ODD_DATETIME, fault("ambiguous")))


def _timestamp(text: str) -> str:
    with_seconds = without(text, "([T ][0-9]+:[0-9]+)(?=[Z +-])", "$1:00")
    return _cases(
        text,
        (_ZONED, f"try_cast({with_seconds} as timestamp_ltz)"),
        (_LOCAL, zones.to_instant(f"try_cast({text} as timestamp_ntz)")),
        (_MISPLACED_OFFSET, "null"),
        (_ODD_DATETIME, fault("ambiguous")),
    )


def _time(text: str) -> str:
    as_text = time_text(f"try_cast({on_a_day(f'trim({text})')} as timestamp_ntz)")
    value = as_text if sessionless.is_on() else f"try_cast({text} as time)"
    return _cases(text, (f" *{_TIME} *", value), ("(?s).*[0-9]:.*", fault("ambiguous")))


def _json(text: str) -> str:
    def parses(document: str) -> str:
        # Spark stops reading after one value, so it is given a second that it must reach.
        listed = f"try_parse_json(concat('[', {document}, ',\"{_SENTINEL}\"]'))"
        return f"try_variant_get({listed}, '$[1]', 'string') <=> '{_SENTINEL}'"

    strict = strict_json(text, without)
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
