"""Snowflake's aggregates and window functions."""

from collections.abc import Sequence

from sqlglot import exp

from patternops_core.toolkit.transpiler.aggregates import (
    AGGREGATES,
    BY_PLACE,
    OF_PAIRS,
    SAMPLE_NAMES,
    AggregateCall,
    written_share,
)
from patternops_core.toolkit.transpiler.dialects.snowflake.syntax import native, typed
from patternops_core.toolkit.transpiler.terms import (
    INT32,
    INTEGERS,
    Term,
    UnsupportedError,
    element_of,
    is_number,
    list_of,
    widens,
)

_OF_GROUPS = {"grouping", "bit_or", "bit_and", "min_by", "max_by"}
_OF_ALL_ROWS = {"string_agg", "list", "quantile_cont", "quantile_disc"}
"""Neither kind takes a window or DISTINCT."""


class SnowflakeAggregate(AggregateCall):
    names = AGGREGATES - {*OF_PAIRS, "first", "last", "array_agg"}
    null_treatments = (exp.IgnoreNulls,)
    frames = ("rows", "range")
    frames_need_order = counts_backwards = True

    def _unwrapped(self, given: Sequence[exp.Expr]) -> list[exp.Expr]:
        if any(
            isinstance(each, exp.IgnoreNulls) and isinstance(each.parent, exp.Order | exp.Distinct)
            for each in given
        ):
            raise UnsupportedError("IGNORE NULLS beside DISTINCT or ORDER BY")
        return super()._unwrapped(given)

    def _distance(self, term: Term) -> str:
        if self._frame == "range" and not widens(Term("", self._sort_types[0]), "float"):
            raise UnsupportedError("a RANGE of days", "order by date_diff() from a fixed day")
        return super()._distance(term)

    def _meaning(self, name: str, arguments: list[Term]) -> Term | None:
        if (self._over or self._distinct) and name in _OF_GROUPS | _OF_ALL_ROWS:
            return None
        return super()._meaning(SAMPLE_NAMES.get(name, name), arguments)

    def _call(self, name: str, *values: Term) -> str:
        (value,) = values
        given = f"cast({self._kept(value.sql)} as {native(value.type)})"
        return f"{name}({'distinct ' * self._distinct}{given}){self._over}"

    def _count(self, value: Term | None = None) -> Term:
        return typed(super()._count(value).sql, "integer")

    def _extreme(self, name: str, value: Term) -> Term | None:
        return self._of_truths(name, value) if value.type == "boolean" else super()._extreme(name, value)

    def _of_truths(self, name: str, truth: Term) -> Term:
        number = self._renderer.convert(truth, INT32)
        return Term(f"({self._call('min' if name in ('min', 'bool_and') else 'max', number)} = 1)", "boolean")

    def _of_bits(self, name: str, value: Term) -> Term:
        return typed(self._call(f"{name.replace('_', '')}_agg", value), value.type)

    def _at_extreme(self, name: str, value: Term, key: Term) -> Term:
        self._filters.append(f"{value.sql} is not null")
        return Term(f"{name}({self._kept(value.sql)}, {self._kept(key.sql)})", value.type)

    def _of_neighbours(self, name: str, arguments: list[Term]) -> Term | None:
        # Snowflake insists on an order, and by default gives FIRST_VALUE and its kin the whole partition.
        order = " order by null" * (not self._sorting)
        frame = " range between unbounded preceding and current row" * (not (self._frame or name in BY_PLACE))
        self._over = f"{self._over[:-1]}{order}{frame})"
        return super()._of_neighbours(name, arguments)

    def _of_all_rows(self, name: str, arguments: list[Term]) -> Term | None:
        match name, arguments:
            case ("string_agg", [value, *rest]) if all(isinstance(each.constant, str) for each in rest):
                return self._joined(self._renderer.convert(value, "text"), rest[0].sql if rest else "','")
            case ("list", [value]):  # Only the gate's, which holds no NULL.
                item = (
                    value.sql
                    if element_of(value.type)
                    else f"cast(to_json(to_variant({value.sql})) as varchar)"
                )
                joined = self._joined(Term(item, "text"), "','").sql
                return Term(f"('[' || {joined} || ']')", list_of(value.type))
        return self._quantile(name, arguments)

    def _joined(self, text: Term, separator: str) -> Term:
        """Of no values, LISTAGG gives an empty text."""
        order = f" within group ({self._order.strip()})" if self._order else ""
        joined = f"listagg({self._kept(text.sql)}, {separator}){order}"
        return Term(f"case when {self._call('count', text)} > 0 then {joined} end", "text")

    def _quantile(self, name: str, arguments: list[Term]) -> Term | None:
        match name, arguments:
            case ("quantile_cont", [value, share]) if value.type in (*INTEGERS, "float") and is_number(
                share.type
            ):
                value = self._renderer.convert(value, "float")
            case ("quantile_disc", [value, share]) if is_number(value.type) and is_number(share.type):
                pass
            case _:
                return None
        function = name.replace("quantile", "percentile")
        return typed(
            f"{function}({written_share(share)}) within group (order by {self._kept(value.sql)})", value.type
        )
