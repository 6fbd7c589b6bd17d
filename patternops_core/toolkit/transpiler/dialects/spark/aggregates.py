"""Spark's aggregates and window functions."""

from collections.abc import Sequence

from sqlglot import exp

from patternops_core.sql.build import AMONG_FEW
from patternops_core.toolkit.transpiler.aggregates import AggregateCall, written_share
from patternops_core.toolkit.transpiler.dialects.spark.casts import convert
from patternops_core.toolkit.transpiler.dialects.spark.syntax import filled, typed
from patternops_core.toolkit.transpiler.terms import INT128, INTEGERS, Term, is_number, list_of


class SparkAggregate(AggregateCall):
    frames = ("rows", "range")
    counts_backwards = True
    _is_profiling = False

    def _unwrapped(self, given: Sequence[exp.Expr]) -> list[exp.Expr]:
        self._is_profiling |= any(each.parent and AMONG_FEW in each.parent.meta for each in given)
        return super()._unwrapped(given)

    def _window(self, window: exp.Expr) -> str:
        sql = super()._window(window)
        if self._sorting:
            return sql
        # Spark wants an order where DuckDB needs none. Under this one all rows are peers.
        frame = sql.lower().rfind(f"{self._frame} between") if self._frame else len(sql)
        return f"{sql[:frame]} order by 0 {sql[frame:]}"

    def _meaning(self, name: str, arguments: list[Term]) -> Term | None:
        if self._is_profiling:  # For each DISTINCT of a query, Spark would copy and shuffle every row.
            hashed = filled("if({0} is null, null, xxhash64({0}))", arguments[0].sql)
            return typed(f"size(collect_set({hashed}))", "integer")
        if self._filters and not self._skips_nulls and name in ("first", "last"):
            return self._of_all_rows(name, arguments)
        return super()._meaning(name, arguments)

    def _grouping(self, keys: list[Term]) -> Term:
        bits = [f"grouping({each.sql}) * {2**at}L" for at, each in enumerate(reversed(keys))]
        return Term(f"({' + '.join(bits)})", "integer")

    def _count_if(self, test: Term) -> Term:
        return typed(self._call_sql("sum", f"int({test.sql})"), INT128)

    def _whole_sum(self, value: Term) -> Term:
        return super()._whole_sum(convert(value, INT128) if value.type == "integer" else value)

    def _of_floats(self, name: str, arguments: list[Term]) -> Term | None:
        return None if name == "sum" else super()._of_floats(name, arguments)

    def _of_all_rows(self, name: str, arguments: list[Term]) -> Term | None:
        match name, arguments:
            case ("list", [value]):
                return Term(
                    filled("if(array_size({0}) > 0, {0}, null)", self._listed(value)), list_of(value.type)
                )
            case ("first" | "last", [value]):
                return Term(
                    f"try_element_at({self._listed(value)}, {1 if name == 'first' else -1})", value.type
                )
            case ("string_agg", [value, *rest]) if all(each.constant is not None for each in rest):
                separator = self._renderer.taken_as(rest[0], "text").sql if rest else "','"
                texts = f"array_compact({self._listed(convert(value, 'text'))})"
                return Term(
                    filled("if(array_size({0}) > 0, array_join({0}, {1}), null)", texts, separator), "text"
                )
            case ("quantile_cont", [value, share]) if value.type in (*INTEGERS, "float") and is_number(
                share.type
            ):
                floats = convert(value, "float").sql, f"{written_share(share)}D"
                return Term(self._call_sql("percentile", *floats), "float")
            case ("quantile_disc", [value, share]) if is_number(share.type):
                pick = "try_element_at({0}, greatest(int(ceil(array_size({0}) * {1})), 1))"
                return Term(
                    filled(
                        pick, f"sort_array({self._call_sql('collect_list', value.sql)})", written_share(share)
                    ),
                    value.type,
                )
        return None

    def _listed(self, value: Term) -> str:
        """In the call's order, with NULLs, which `collect_list` would leave out."""
        keys = self._sorted_by if self._order else []
        fields = "".join(f", 'k{index}', {key}" for index, key in enumerate(keys))
        rows = self._call_sql("collect_list", f"named_struct('item', {value.sql}{fields})")
        if keys:
            arms = " ".join(_comparison(f"k{index}", each) for index, each in enumerate(self._sorting))
            rows = f"array_sort({rows}, (one, two) -> case {arms} else 0 end)"
        return f"({rows}).item"


def _comparison(key: str, ordered: exp.Expr) -> str:
    way, nulls = (-1 if ordered.args.get(each) else 1 for each in ("desc", "nulls_first"))
    return (
        f"when not one.{key} <=> two.{key} then case when one.{key} is null then {nulls} "
        f"when two.{key} is null then {-nulls} when one.{key} > two.{key} then {way} else {-way} end"
    )
