"""Flink's aggregates and window functions."""

from collections.abc import Callable

from patternops_core.definition.types import family
from patternops_core.toolkit.transpiler.aggregates import (
    AGGREGATES,
    OF_PAIRS,
    RANKS,
    SAMPLE_NAMES,
    SPREADS,
    AggregateCall,
    written_share,
)
from patternops_core.toolkit.transpiler.dialects.flink.keys import float_key
from patternops_core.toolkit.transpiler.dialects.flink.syntax import native, po, quoted, sizes, typed
from patternops_core.toolkit.transpiler.selects import direction
from patternops_core.toolkit.transpiler.terms import (
    INT128,
    INTEGERS,
    UNKNOWN,
    Term,
    UnsupportedError,
    element_of,
    is_number,
    written,
)

_DIGITS_THAT_ADD_UP = 24
"""With no more than these, it takes 10^14 rows to overflow a sum."""
_LACKING = {*OF_PAIRS, "arg_min", "arg_max", "min_by", "max_by", "list", "array_agg"}


class FlinkAggregate(AggregateCall):
    names = AGGREGATES - _LACKING - {"bit_and", "first", "last", "nth_value"}
    frames = ("rows", "range")
    frames_need_order = True

    def _sort_keys(self, terms: list[Term]) -> list[str]:
        return [self._renderer.comparable(each)[0] for each in terms]

    def _distance(self, term: Term) -> str:
        if self._frame == "range":
            raise UnsupportedError("a RANGE with a distance", "use ROWS, or a join")
        return super()._distance(term)

    def _written_count(self, term: Term, least: int) -> str:
        if isinstance(term.constant, int) and term.constant >= 2**31:
            raise UnsupportedError("this distance or number of rows", "write a smaller one")
        return super()._written_count(term, least)

    def _meaning(self, name: str, arguments: list[Term]) -> Term | None:
        if any(element_of(each.type) for each in arguments) and name != "count":
            return None
        return super()._meaning(SAMPLE_NAMES.get(name, name), arguments)

    def _count(self, value: Term | None = None) -> Term:
        if self._distinct and not value:
            raise UnsupportedError("`count(distinct *)`", "name a column")
        if value and self._distinct and value.type == "float":
            value = Term(po("float_rank", value.sql), "integer")
        return super()._count(value)

    def _grouping(self, keys: list[Term]) -> Term:
        """Writes one call for each key, since the grand total of no rows knows only that form."""
        values = [float_key(each.sql) if each.type == "float" else each.sql for each in keys]
        bits = (f"grouping({key}) * {2**at}" for at, key in enumerate(reversed(values)))
        return typed(" + ".join(bits), "integer")

    def _exact_sum(self, value: Term) -> Term:
        precision, scale = sizes(value.type) if native(value.type).startswith("decimal") else (0, 0)
        result = f"decimal(38,{scale})" if family(value.type) == "decimal" else INT128
        total = self._call_sql("sum", self._renderer.convert(value, result).sql)
        if precision > _DIGITS_THAT_ADD_UP:
            size = po("of_float", "'abs'", self._renderer.convert(value, "float").sql)
            total = po("checked_sum", total, self._call_sql("sum", size), 38 - scale)
        return Term(total, result)

    def _exact_mean(self, value: Term) -> Term:
        return Term(po("mean", self._exact_sum(value).sql, self._count(value).sql), "float")

    def _of_floats(self, name: str, arguments: list[Term]) -> Term | None:
        (value,) = arguments
        if name not in SPREADS or not is_number(value.type) or self._over or self._distinct:
            return None
        number = self._renderer.convert(value, "float").sql
        sql = self._call_sql("po_variance", number, str(int(name.endswith("samp"))))
        return Term(sql if name.startswith("var") else po("of_float", "'sqrt'", sql), "float")

    def _extreme(self, name: str, value: Term) -> Term:
        return extreme(name, value, self._call_sql)

    def _of_truths(self, name: str, truth: Term) -> Term:
        return super()._of_truths("min" if name == "bool_and" else "max", truth)

    def _of_bits(self, name: str, value: Term) -> Term | None:
        return None if self._over else super()._of_bits("po_bit_or", value)

    def _of_neighbours(self, name: str, arguments: list[Term]) -> Term | None:
        self._require_no_frame(name)
        if name == "row_number" and not (arguments or self._sorting):
            return Term(f"count(*){self._over[:-1]} order by po_once(0) rows unbounded preceding)", "integer")
        self._require_order(name)
        # Flink drops the keys that it finds to be constant, and then refuses a rank that has none.
        ranking = f"{self._over[:-1]}, po_once(0))"
        match name, arguments:
            case ("first_value" | "last_value", [value]) if value.type != "binary":
                return self._at_an_end(name, value)
            case _ if self._skips_nulls:
                return None
            case (_, []) if name in RANKS:
                return Term(f"{name}(){ranking}", RANKS[name])
            case ("ntile", [count]):
                return typed(f"ntile({self._written_count(count, least=1)}){ranking}", "integer")
            case ("lag" | "lead", [value, *rest]) if len(rest) <= 2 and value.type != "binary":
                return self._neighbour("preceding" if name == "lag" else "following", value, *rest)
        return None

    def _neighbour(
        self, side: str, value: Term, distance: Term | None = None, default: Term | None = None
    ) -> Term:
        """By a frame of one row. Among several windows, Flink's `lag` misreads its distance."""
        edge = f"{self._written_count(distance, least=1) if distance else 1} {side}"
        over = f"{self._over[:-1]} rows between {edge} and {edge})"
        found = f"max({value.sql}){over}"
        if default:
            otherwise = self._renderer.convert(default, value.type).sql
            found = f"(case when count(*){over} = 0 then {otherwise} else {found} end)"
        return Term(found, value.type)

    def _at_an_end(self, name: str, value: Term) -> Term:
        """Flink's own pass over NULLs, so a second one tells whether the row at that end has one."""
        found = f"{name}({value.sql}){self._over}"
        if self._skips_nulls:
            return Term(found, value.type)
        is_there = f"{name}(case when {value.sql} is null then 0 else 1 end){self._over} = 1"
        return Term(f"(case when {is_there} then {found} end)", value.type)

    def _of_all_rows(self, name: str, arguments: list[Term]) -> Term | None:
        if self._over:
            return None
        convert = self._renderer.convert
        match name, arguments:
            case ("string_agg", [value, *rest]) if len(rest) <= 1 and value.type != UNKNOWN:
                separator = quoted(written(rest[0], "a separator") if rest else ",")
                rows = self._call_sql(
                    "array_agg", f"row({', '.join([convert(value, 'text').sql, *self._sorted_by])})"
                )
                return Term(
                    po("join_in_order", rows, separator, quoted(",".join(map(direction, self._sorting)))),
                    "text",
                )
            case ("quantile_cont", [value, share]) if value.type in (*INTEGERS, "float"):
                values = self._call_sql("array_agg", convert(value, "float").sql)
                return Term(po("quantile_between", values, quoted(written_share(share))), "float")
            case ("quantile_disc", [value, share]) if native(value.type) == "bigint":
                values = self._call_sql("array_agg", value.sql)
                return Term(po("quantile_among", values, quoted(written_share(share))), value.type)
        return None


def extreme(name: str, value: Term, call: Callable[[str, str], str]) -> Term:
    """`min` or `max`, of a form of the value that Flink orders as DuckDB does."""
    if value.type == "float":
        return Term(po("float_of_rank", call(name, po("float_rank", value.sql))), "float")
    if value.type == "binary":
        return Term(po("unhex", call(name, po("lower_hex", value.sql))), "binary")
    return Term(
        call(name, po("utf8", value.sql) if native(value.type) == "string" else value.sql), value.type
    )
