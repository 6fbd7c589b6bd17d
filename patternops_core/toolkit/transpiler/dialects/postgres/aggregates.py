"""PostgreSQL's aggregates and window functions."""

from sqlglot import exp

from patternops_core.definition.types import family
from patternops_core.toolkit.transpiler.aggregates import (
    AGGREGATES,
    NEIGHBOURS,
    OF_PAIRS,
    RANKS,
    AggregateCall,
)
from patternops_core.toolkit.transpiler.dialects.postgres.casts import convert, typed
from patternops_core.toolkit.transpiler.scope import only
from patternops_core.toolkit.transpiler.terms import (
    INT32,
    INTEGERS,
    NULL,
    UNKNOWN,
    Term,
    UnsupportedError,
    common_type,
    compared_type,
    is_number,
    list_of,
    widens,
)

_PICKS = {"first": "[1]", "last": "[{count}]"}
_BESIDE = {
    "lag": ("last", "unbounded preceding and 1 preceding"),
    "lead": ("first", "1 following and unbounded following"),
}


class PostgresAggregate(AggregateCall):
    names = AGGREGATES | {"any_value"}

    def _admit_frame(self, spec: exp.Expr) -> None:
        """Takes every frame that DuckDB has."""
        only(spec, "kind", "start", "start_side", "end", "end_side", "exclude")

    def _distance(self, term: Term) -> str:
        key = self._sort_types[0] if self._frame == "range" and self._sort_types else UNKNOWN
        if key == "date" and term.type == INT32:
            return f"{term.sql} * interval '1 day'"
        both = Term("", key), term
        if is_number(key) and (
            not widens(term, "integer" if key == INT32 else key) or common_type(both) != compared_type(both)
        ):
            raise UnsupportedError("a RANGE that is finer than what it is ordered by", "cast that to double")
        return term.sql

    def _meaning(self, name: str, arguments: list[Term]) -> Term | None:
        if self._skips_nulls or name == "any_value":
            return self._of_known(name, arguments)
        meanings = (self._of_numbers, self._of_any, self._of_neighbours, self._of_all_rows)
        return next(filter(None, (each(name, arguments) for each in meanings)), None)

    def _call_sql(self, name: str, *values: str) -> str:
        listed = ", ".join(values) or "*" * (name == "count")
        return (
            f"{name}({'distinct ' * self._distinct}{listed}{self._order}){self._filter_clause()}{self._over}"
        )

    def _count(self, value: Term | None = None) -> Term:
        return typed(self._call("count", value) if value else self._call("count"), "integer")

    def _grouping(self, keys: list[Term]) -> Term:
        return typed(self._call("grouping", *keys), "integer")

    def _float_total(self, name: str, value: Term) -> Term:
        return typed(self._call(name, value), "float") if name == "avg" else super()._float_total(name, value)

    def _exact_mean(self, value: Term) -> Term:
        """Rounds only once, as DuckDB does. Else `round()` of it would often differ."""
        total, count = self._call("sum", value), self._call("count", value)
        return typed(f"round(cast({total} as numeric), 60) / {count}", "float")

    def _of_floats(self, name: str, arguments: list[Term]) -> Term | None:
        if name == "sum" or (name == "avg" and not widens(arguments[0], "float")):
            return None
        values = [self._renderer.taken_as(each, "float") for each in arguments]
        if name == "avg":
            return self._float_total(name, *values)
        if name in OF_PAIRS:
            self._filters += [f"{each.sql} is not null" for each in arguments]
        # Of equal values PostgreSQL's is a rounding error, which `nullif(…, 0)` would let through.
        vary = " and ".join(f"{self._call('min', each)} <> {self._call('max', each)}" for each in values)
        return Term(f"({self._call(name, *values)} * cast({vary} as integer) + 0)", "float")

    def _extreme(self, name: str, value: Term) -> Term | None:
        if value.type == "boolean":
            return self._of_truths("bool_and" if name == "min" else "bool_or", value)
        return None if value.type == "binary" else typed(self._call(name, value), value.type)

    def _at_extreme(self, name: str, value: Term, key: Term) -> Term | None:
        self._filters += [f"{value.sql} is not null", f"{key.sql} is not null"]
        self._order = f" order by {key.sql} {'asc' if name == 'min_by' else 'desc'}"
        return self._by_sorting("first", [value])

    def _of_neighbours(self, name: str, arguments: list[Term]) -> Term | None:
        match name, arguments:
            case (_, []) if name in RANKS:
                return Term(self._call(name), RANKS[name])
            case ("ntile", [count]):
                return typed(self._call(name, convert(count, INT32)), "integer")
            case (_, [value, *rest]) if len(rest) in NEIGHBOURS.get(name, ()):
                others = map(convert, rest, (INT32, value.type))
                return typed(self._call(name, value, *others), value.type)
            case ("first" | "last", [value]) if self._over:
                return typed(self._call(f"{name}_value", value), value.type)
        return None

    def _of_known(self, name: str, arguments: list[Term]) -> Term:
        """With IGNORE NULLS."""
        match name, arguments:
            case ("first_value" | "first" | "any_value", [value]):
                return typed(self._call("pg_temp.first_known", value), value.type)
            case ("last_value" | "last", [value]):
                return typed(self._call("pg_temp.last_known", value), value.type)
            case ("lag" | "lead", [value] | [value, Term(constant=1)]) if self._over and not self._frame:
                end, frame = _BESIDE[name]
                self._over = f"{self._over[:-1]} rows between {frame})"
                return self._of_known(end, [value])
        raise UnsupportedError(f"this form of `{name}()` that ignores NULLs")

    def _of_all_rows(self, name: str, arguments: list[Term]) -> Term | None:
        match name, arguments:
            case ("string_agg", [value, *rest]) if len(rest) <= 1:
                separator = self._renderer.taken_as(rest[0], "text") if rest else Term("','", "text")
                if rest and rest[0].type == NULL:
                    return None
                if not (self._distinct and self._order) or value.type == "text":
                    return typed(self._call(name, convert(value, "text"), separator), "text")
            case ("list", [value]):
                return Term(self._call("array_agg", value), list_of(value.type))
        return self._by_sorting(name, arguments)

    def _by_sorting(self, name: str, arguments: list[Term]) -> Term | None:
        if self._over or self._distinct:
            return None
        match name, arguments:
            case ("quantile_disc", [value, share]) if is_number(share.type):
                within = f"within group (order by {value.sql})"
                # A hair less, since as floats 0.28 of 25 rows are more than 7.
                return typed(
                    f"percentile_disc({share.sql} * (1 - 1e-14)) {within}{self._filter_clause()}", value.type
                )
            case ("first" | "last", [value]):
                pick = _PICKS[name].format(count=f"count(*){self._filter_clause()}")
                return typed(f"({self._call('array_agg', value)}){pick}", value.type)
            case ("median" | "quantile_cont", [value, *_]) if family(value.type) == "decimal":
                raise UnsupportedError("a median or a percentile between decimals", "cast them to double")
            case ("quantile_cont", [value, share]) if value.type in (*INTEGERS, "float") and is_number(
                share.type
            ):
                within = f"within group (order by {convert(value, 'float').sql})"
                return Term(f"percentile_cont({share.sql}) {within}{self._filter_clause()}", "float")
        return None
