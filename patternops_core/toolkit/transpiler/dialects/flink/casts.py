"""Casts. Flink's own cut, wrap around and read other formats, and their errors quote the value."""

from patternops_core.toolkit.transpiler.casts import Casts, is_fraction
from patternops_core.toolkit.transpiler.dialects.flink.syntax import TEXTS, native, po, quoted, sizes, typed
from patternops_core.toolkit.transpiler.terms import DATETIMES, INT32, INT128, Term, element_of, is_number

_LOCAL_CASTS = {"datetime": "start_of", "date": "day_of", "time": "time_of"}


class FlinkCasts(Casts):
    holds_intervals = False

    quoted = staticmethod(quoted)
    typed = staticmethod(typed)

    def literal(self, text: str, target: str) -> None:
        """Leaves every text to our functions."""

    def bytes_literal(self, text: str) -> str:
        return po("encode", typed(quoted(text), "text").sql)

    def against_zero(self, number: Term) -> str:
        return po("to_float", number.sql, "false")

    def local_cast(self, sql: str, target: str) -> str:
        return po(_LOCAL_CASTS[target], sql)

    def to_local(self, instant: str, zone: str) -> str:
        return po("wall_clock", instant, quoted(zone))

    def to_instant(self, local: str, zone: str) -> str:
        return po("instant", local, quoted(zone))

    def as_text(self, term: Term, target: str) -> str | None:
        type_, sql = term.type, term.sql
        if element_of(type_):
            return po("list_text", sql) if (type_, target) == (TEXTS, "json") else None
        if type_ == "timestamp":
            return po("timestamp_text", sql, quoted(self.zone))
        if type_ in ("float", "date", "time", "datetime"):
            return po(f"{type_}_text", sql)
        return sql if type_ == "json" else po("fraction_text" if is_fraction(type_) else "text", sql)

    def from_text(self, term: Term, target: str, lenient: bool) -> Term:
        if is_number(target):
            return self.between_numbers(term, target, lenient)
        if target in DATETIMES:
            return Term(po("to_moment", term.sql, quoted(target), quoted(self.zone), lenient), target)
        return Term(po(f"to_{target}", term.sql, lenient), target)

    def between_numbers(self, term: Term, target: str, lenient: bool) -> Term:
        """Also takes a text or a boolean, as our functions do."""
        if (term.type, target) == (INT32, "integer"):
            return Term(term.sql, target)
        if target == "float":
            return Term(po("to_float", term.sql, lenient), target)
        if native(target) == "bigint":
            return Term(po("to_whole", term.sql, 32 if target == INT32 else 64, lenient), target)
        value = po("of_float", "'even'", term.sql) if (term.type, target) == ("float", INT128) else term.sql
        return Term(po("to_decimal", value, lenient, *sizes(target)), target)

    from_boolean = between_numbers
