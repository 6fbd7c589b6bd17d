"""Athena's aggregates and window functions."""

from collections.abc import Sequence

from patternops_core.toolkit.transpiler.aggregates import NEIGHBOURS, AggregateCall, written_share
from patternops_core.toolkit.transpiler.dialects.athena.syntax import filled, present, typed
from patternops_core.toolkit.transpiler.terms import (
    INT128,
    INTEGERS,
    UNKNOWN,
    Term,
    UnsupportedError,
    is_number,
    list_of,
)

_PLACE = "(cardinality({0}) - 1) * {1}"
_BETWEEN = (
    f"{{0}}[cast(floor({_PLACE}) as bigint) + 1] * (1 - {_PLACE} % 1) "
    f"+ {{0}}[cast(ceil({_PLACE}) as bigint) + 1] * ({_PLACE} % 1)"
)


class AthenaAggregate(AggregateCall):
    skip_nulls = (*NEIGHBOURS, "first", "last")

    def _distance(self, term: Term) -> str:
        if self._frame == "range" and not all(
            is_number(each) or each == UNKNOWN for each in self._sort_types
        ):
            raise UnsupportedError("a RANGE over anything but numbers", "order by date_diff() or epoch()")
        return super()._distance(term)

    def _when(self, conditions: Sequence[str], value: str) -> str:
        return f"if({' and '.join(conditions)}, {value})"

    def _whole_sum(self, value: Term) -> Term:
        return Term(self._call("sum", self._renderer.convert(value, INT128)), INT128)

    def _of_floats(self, name: str, arguments: list[Term]) -> Term | None:
        return (
            None if any(each.type == UNKNOWN for each in arguments) else super()._of_floats(name, arguments)
        )

    def _extreme(self, name: str, value: Term) -> Term | None:
        if (name, value.type) != ("max", "float"):
            return super()._extreme(name, value)
        has_nan = self._call_sql("bool_or", f"is_nan({value.sql})")  # Athena's `max` passes over NaN.
        return Term(f"if({has_nan}, nan(), {self._call(name, value)})", "float")

    def _of_bits(self, name: str, value: Term) -> Term:
        return typed(self._call(f"bitwise_{name.removeprefix('bit_')}_agg", value), value.type)

    def _of_neighbours(self, name: str, arguments: list[Term]) -> Term | None:
        if name in ("ntile", "lag", "lead"):
            self._require_order(name)
        return super()._of_neighbours(name, arguments)

    def _rank(self, call: str, type_: str) -> Term:
        return Term(f"{call}{self._over}", type_)

    def _of_all_rows(self, name: str, arguments: list[Term]) -> Term | None:
        if self._over and self._filters:
            return None
        match name, arguments:
            case ("list", [value]):
                return Term(self._listed(value), list_of(value.type))
            case ("first" | "last", [value]):
                return Term(f"element_at({self._listed(value)}, {1 if name == 'first' else -1})", value.type)
            case ("string_agg", [value, *rest]) if all(each.constant is not None for each in rest):
                separator = self._renderer.taken_as(rest[0], "text").sql if rest else "','"
                if self._distinct and self._order and value.type != "text":
                    raise UnsupportedError("joining distinct values in order, unless they are text,")
                texts = present(self._listed(self._renderer.convert(value, "text")))
                return Term(
                    filled("if(cardinality({0}) > 0, array_join({0}, {1}))", texts, separator), "text"
                )
            case ("quantile_cont", [value, share]) if value.type in (*INTEGERS, "float"):
                return self._quantile(
                    _BETWEEN, self._renderer.convert(value, "float"), f"{written_share(share)}e0"
                )
            case ("quantile_disc", [value, share]) if is_number(share.type):
                pick = "{0}[greatest(cast(ceil(cardinality({0}) * {1}) as bigint), 1)]"
                return self._quantile(pick, value, f"decimal '{written_share(share)}'")
        return None

    def _quantile(self, pick: str, value: Term, share: str) -> Term:
        ordered = f"array_sort({present(self._listed(value))})"
        return Term(filled(f"if(cardinality({{0}}) > 0, {pick})", ordered, share), value.type)

    def _listed(self, value: Term) -> str:
        """In the call's order, with NULLs."""
        listed = f"array_agg({'distinct ' * self._distinct}{value.sql}{self._order})"
        return f"{listed}{self._filter_clause()}{self._over}"
