"""Types, literals and casts. PostgreSQL's own casts from text are not used: their errors quote the value."""

from patternops_core.definition.types import precision_and_scale
from patternops_core.toolkit.transpiler.casts import Casts, is_fraction, read_boolean, scale_of
from patternops_core.toolkit.transpiler.terms import (
    INT32,
    INT128,
    INTEGERS,
    NULL,
    Term,
    UnsupportedError,
    element_of,
    shown,
    widens,
)

_NATIVE = {
    "integer": "bigint",
    INT32: "integer",
    INT128: "numeric(38,0)",
    "float": "double precision",
    "timestamp": "timestamptz",
    "datetime": "timestamp",
    "binary": "bytea",
    # JSON is kept as it was written, and can be compared.
    **dict.fromkeys(("json", NULL), "text"),
}
_LIMITS = {INT32: 2**31, "integer": 2**63, INT128: 10**38 - 1}
# PostgreSQL takes these for abbreviations, which have no summer time.
_ZONES = {"CET": "Europe/Brussels", "MET": "Europe/Brussels", "EET": "Europe/Athens", "WET": "Europe/Lisbon"}
_FROM_TEXT = {
    "float": "pg_temp.read_float({0})",
    "boolean": read_boolean("{0}"),
    "date": "cast(pg_temp.read_datetime({0}, true) as date)",
    "datetime": "pg_temp.read_datetime({0}, false)",
    "timestamp": "pg_temp.read_timestamp({0})",
    "time": "pg_temp.read_time({0})",
    "json": "pg_temp.read_json({0})",
}


def native(type_: str) -> str:
    if element := element_of(type_):
        return f"{native(element)}[]"
    return _NATIVE.get(type_, type_.replace("decimal", "numeric"))


def column_type(type_: str) -> str:
    return native(type_) + ' collate "C"' * native(type_).startswith("text")


def quoted(text: str) -> str:
    if "\0" in text:
        raise UnsupportedError("a NUL character")
    return "'" + text.replace("'", "''") + "'"


def typed(sql: str, type_: str) -> Term:
    """With just this type, so that a decimal has its scale and text sorts by its bytes."""
    collation = ' collate "C"' * native(type_).startswith("text")
    return Term(f"(cast({sql} as {native(type_)}){collation})", type_)


class PostgresCasts(Casts):
    """Leaves the zone to the session."""

    quoted = staticmethod(quoted)
    typed = staticmethod(typed)

    def literal(self, text: str, target: str) -> Term | None:
        known = super().literal(text, target)
        return typed(quoted(text), target) if target == "timestamp" else known

    def from_null(self, sql: str, target: str) -> Term:
        return typed(sql, target)

    def between_datetimes(self, term: Term, target: str) -> str:
        return typed(term.sql, target).sql

    def to_local(self, instant: str, zone: str) -> str:
        return f"({instant} at time zone {quoted(_ZONES.get(zone, zone))})"

    def to_instant(self, local: str, zone: str) -> str:
        return self.to_local(local, zone)

    def as_text(self, term: Term, target: str) -> str | None:
        sql = term.sql
        if term.type == "float":
            sql = f"pg_temp.float_text({sql})"
        elif element := element_of(term.type):
            if element not in ("text", "boolean", "date", *INTEGERS):
                return None
            sql = f"to_json({sql})"
        elif is_fraction(term.type):
            sql = f"replace(cast({sql} as text), '0.', '.')"
        return typed(sql, target).sql

    def from_text(self, term: Term, target: str, lenient: bool) -> Term:
        template = _FROM_TEXT.get(target) or _fitted("pg_temp.read_number({0})", target)
        return _or_failure(template.format(term.sql), term, target, lenient)

    def between_numbers(self, term: Term, target: str, lenient: bool) -> Term:
        sql = term.sql
        if target == "float" or (widens(term, target) and not lenient):
            return typed(sql, target)
        if term.type == "float":
            scale = scale_of(target)
            whole = (
                f"round({sql})" if target in INTEGERS else f"pg_temp.round_away({sql} * 1e{scale}::float8)"
            )
            sql = f"pg_temp.exactly({whole}) * 1e-{scale}"
        return _or_failure(_fitted(sql, target), term, target, lenient)


convert = PostgresCasts().convert


def _fitted(number: str, target: str) -> str:
    if target in INTEGERS:
        return f"pg_temp.fit({number}, 0, {-_LIMITS[target]}, {_LIMITS[target] - 1})"
    precision, scale = precision_and_scale(target)
    most = f"{'9' * precision}e-{scale}"
    return f"pg_temp.fit({number}, {scale}, -{most}, {most})"


def _or_failure(sql: str, given: Term, target: str, lenient: bool) -> Term:
    if not lenient:
        sql = f"pg_temp.converted({sql}, {given.sql} is null, '{shown(target).upper()}')"
    return typed(sql, target)
