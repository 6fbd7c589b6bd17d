"""Aggregates and window functions, as most engines write them. A dialect overrides the rest."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence

from sqlglot import exp

from patternops_core.definition.types import family
from patternops_core.toolkit.transpiler.casts import scale_of
from patternops_core.toolkit.transpiler.renderer import Renderer
from patternops_core.toolkit.transpiler.scope import Scope, only
from patternops_core.toolkit.transpiler.selects import direction
from patternops_core.toolkit.transpiler.terms import (
    INT32,
    INT128,
    NULL,
    UNKNOWN,
    Term,
    UnsupportedError,
    is_number,
    shown,
    widens,
)

RANKS = {
    **dict.fromkeys(("row_number", "rank", "dense_rank"), "integer"),
    **dict.fromkeys(("percent_rank", "cume_dist"), "float"),
}
BY_PLACE = (*RANKS, "ntile", "lag", "lead")
"""These take no frame."""
NEIGHBOURS = {"lag": (0, 1, 2), "lead": (0, 1, 2), "first_value": (0,), "last_value": (0,), "nth_value": (1,)}
"""With how many arguments each takes after its value."""
SPREADS = ("stddev", "stddev_samp", "stddev_pop", "variance", "var_samp", "var_pop")
OF_PAIRS = ("covar_pop", "covar_samp")
SAMPLE_NAMES = {"stddev": "stddev_samp", "variance": "var_samp"}
_SYNONYMS = {
    "mean": "avg",
    "countif": "count_if",
    "arg_min": "min_by",
    "arg_max": "max_by",
    "listagg": "string_agg",
    "array_agg": "list",
}
AGGREGATES = frozenset(
    {*BY_PLACE, *NEIGHBOURS, *SPREADS, *OF_PAIRS, *_SYNONYMS, *_SYNONYMS.values()}
    | {"count", "sum", "min", "max", "bool_and", "bool_or", "bit_or", "bit_and", "grouping", "first", "last"}
    | {"median", "quantile_cont", "quantile_disc"}
)


class AggregateCall(ABC):
    """Renders one call, with its DISTINCT, ORDER BY, FILTER and OVER.

    A method that gives None has no meaning for the call, which is then refused.
    """

    names = AGGREGATES
    null_treatments: tuple[type[exp.Expr], ...] = (exp.IgnoreNulls, exp.RespectNulls)
    frames: Collection[str] = ("rows", "range", "groups")
    frames_need_order = False
    skip_nulls: Collection[str] = NEIGHBOURS
    """The functions that take IGNORE NULLS."""
    counts_backwards = False
    """Whether a distance or a number of rows may be negative."""

    def __init__(self, renderer: Renderer, scope: Scope, skips_nulls: bool) -> None:
        self._renderer, self._scope, self._skips_nulls = renderer, scope, skips_nulls
        self._distinct = False
        self._order = self._over = ""
        self._frame = ""
        """`rows`, `range` or `groups`, if its window has a frame."""
        self._filters: list[str] = []
        self._sorting: Sequence[exp.Expr] = ()
        """The items of the ORDER BY that was read last, be it the window's or the call's."""
        self._sorted_by: list[str] = []
        self._sort_types: list[str] = []

    def render(
        self, name: str, given: Sequence[exp.Expr], where: exp.Expr | None, window: exp.Expr | None
    ) -> Term:
        grouped = self._scope.grouped
        with self._scope.aggregating():
            if window:  # It sees the rows after grouping.
                self._scope.grouped = grouped
                self._over = f" over ({self._window(window)})"
            self._filters = [self._renderer.condition(where, self._scope)] if where else []
            arguments = [self._renderer.term(each, self._scope) for each in self._unwrapped(given)]
        if self._over and (self._distinct or self._order):
            raise UnsupportedError("DISTINCT or ORDER BY within a window function's brackets")
        if self._distinct and self._order and {each.sql for each in arguments}.isdisjoint(self._sorted_by):
            raise UnsupportedError("an aggregate of distinct values, ordered by something else")
        if name in ("lag", "lead") and arguments[2:] and arguments[0].type == NULL:
            raise UnsupportedError(f"`{name}()` of null with a default", "cast the null")
        meant = _SYNONYMS.get(name, name), arguments
        if name == "median" and len(arguments) == 1:
            meant = "quantile_cont", [*arguments, Term("0.5", "float")]
        if term := self._meaning(*meant):
            return term
        if any(each.type == UNKNOWN for each in arguments):
            return Term("", UNKNOWN)
        what = f"`{name}({', '.join(shown(each.type) for each in arguments)})`"
        raise UnsupportedError(what + " over a window" * bool(self._over))

    def _unwrapped(self, given: Sequence[exp.Expr]) -> list[exp.Expr]:
        arguments = []
        for node in given:
            if isinstance(node, exp.Order):
                self._order = self._ordering(node)
                arguments += self._unwrapped([node.this] if node.this else [])
            elif isinstance(node, exp.Distinct):
                self._distinct = True
                arguments += self._unwrapped(node.expressions)
            elif isinstance(node, self.null_treatments):
                self._skips_nulls |= isinstance(node, exp.IgnoreNulls)
                arguments += self._unwrapped([node.this])
            elif not isinstance(node, exp.Star):
                arguments.append(node)
        return arguments

    def _ordering(self, order: exp.Expr) -> str:
        self._sorting = order.expressions
        terms = [self._renderer.term(each.this, self._scope) for each in self._sorting]
        self._sorted_by, self._sort_types = self._sort_keys(terms), [each.type for each in terms]
        keys = zip(self._sorted_by, map(direction, self._sorting), strict=True)
        return f" order by {', '.join(map(' '.join, keys))}"

    def _sort_keys(self, terms: list[Term]) -> list[str]:
        return [each.sql for each in terms]

    def _window(self, window: exp.Expr) -> str:
        only(window, "this", "partition_by", "order", "spec", "alias", "over")
        parts: dict[str, exp.Expr] = {}
        each: exp.Expr | None = window
        for _ in range(len(self._scope.windows) + 1):
            if each is not None:
                parts = {key: value for key, value in each.args.items() if value} | parts
                each = self._scope.windows.get(each.alias.lower())
        keys = [self._renderer.term(key, self._scope).sql for key in parts.get("partition_by", ())]
        sql = f"partition by {', '.join(keys)}" if keys else ""
        sql += self._ordering(parts["order"]) if "order" in parts else ""
        if spec := parts.get("spec"):
            self._frame = spec.text("kind").lower()
            self._admit_frame(spec)
            sql += f" {spec.text('kind')} between {self._edge(spec, 'start')} and {self._edge(spec, 'end')}"
            sql += f" exclude {spec.text('exclude')}" if spec.args.get("exclude") else ""
        return sql

    def _admit_frame(self, spec: exp.Expr) -> None:
        only(spec, "kind", "start", "start_side", "end", "end_side")
        _require_forward_frame(spec)
        if self._frame not in self.frames:
            raise UnsupportedError(f"a frame of {self._frame.upper()}", "use ROWS")
        if self.frames_need_order and not self._sorting:
            raise UnsupportedError("a window frame in no order", "give its window an ORDER BY")

    def _edge(self, spec: exp.Expr, key: str) -> str:
        edge = spec.args.get(key) or "current row"
        if isinstance(edge, exp.Expr):
            if edge.find(exp.Column):
                raise UnsupportedError("a window frame that depends on the row")
            edge = self._distance(self._renderer.term(edge, self._scope))
        return f"{edge} {spec.text(f'{key}_side')}"

    def _distance(self, term: Term) -> str:
        return self._written_count(term, least=0)

    def _written_count(self, term: Term, least: int) -> str:
        if not isinstance(term.constant, int) or (term.constant < least and not self.counts_backwards):
            fix = "write a whole number" + f" from {least:d} up" * (not self.counts_backwards)
            raise UnsupportedError("this distance or number of rows", fix)
        return str(term.constant)

    def _meaning(self, name: str, arguments: list[Term]) -> Term | None:
        if self._skips_nulls and name not in self.skip_nulls:
            raise UnsupportedError(f"IGNORE NULLS in `{name}()`")
        if self._over and name in (*BY_PLACE, *NEIGHBOURS, "first", "last"):
            return None if self._filters else self._of_neighbours(name, arguments)
        if self._skips_nulls:
            return None
        return (
            self._of_numbers(name, arguments)
            or self._of_any(name, arguments)
            or self._of_all_rows(name, arguments)
        )

    def _call(self, name: str, *values: Term) -> str:
        return self._call_sql(name, *(each.sql for each in values))

    def _call_sql(self, name: str, *values: str) -> str:
        first, *rest = values
        return f"{name}({'distinct ' * self._distinct}{', '.join([self._kept(first), *rest])}){self._over}"

    def _kept(self, value: str) -> str:
        """Writes FILTER as NULLs, which aggregates pass over, since few engines take one over a window."""
        return self._when(self._filters, value) if self._filters else value

    def _when(self, conditions: Sequence[str], value: str) -> str:
        return f"case when {' and '.join(conditions)} then {value} end"

    def _filter_clause(self) -> str:
        return f" filter (where {' and '.join(self._filters)})" if self._filters else ""

    def _of_numbers(self, name: str, arguments: list[Term]) -> Term | None:
        match name, arguments:
            case ("count", [] | [_]):
                return self._count(*arguments)
            case ("grouping", [_, *_]):
                return self._grouping(arguments)
            case ("count_if", [test]):
                return self._count_if(self._renderer.convert(test, "boolean"))
            case ("sum" | "avg", [Term(type="float") as value]):
                return self._float_total(name, value)
            case ("sum", [value]) if is_number(value.type) or value.type in ("boolean", NULL):
                return self._exact_sum(value)
            case ("avg", [value]) if is_number(value.type):
                return self._exact_mean(value)
        counts = {**dict.fromkeys(("sum", "avg", *SPREADS), 1), **dict.fromkeys(OF_PAIRS, 2)}
        return self._of_floats(name, arguments) if counts.get(name) == len(arguments) else None

    def _count(self, value: Term | None = None) -> Term:
        return Term(self._call("count", value or Term("1", INT32)), "integer")

    def _grouping(self, keys: list[Term]) -> Term:
        return self._renderer.typed(f"grouping({', '.join(each.sql for each in keys)})", "integer")

    def _count_if(self, test: Term) -> Term:
        return self._exact_sum(test)

    def _float_total(self, name: str, value: Term) -> Term:
        return Term(self._call(name, value), "float")

    def _exact_sum(self, value: Term) -> Term:
        if family(value.type) == "decimal":
            return self._renderer.typed(self._call("sum", value), f"decimal(38,{scale_of(value.type)})")
        return self._whole_sum(value)

    def _whole_sum(self, value: Term) -> Term:
        number = value if is_number(value.type) else self._renderer.convert(value, INT32)
        return self._renderer.typed(self._call("sum", number), INT128)

    def _exact_mean(self, value: Term) -> Term:
        """Rounds only the quotient, as DuckDB does, which shows where `round()` of it meets a tie."""
        total, count = self._exact_sum(value), self._count(value)
        sql, rows = (f"cast({each} as double)" for each in (total.sql, f"nullif({count.sql}, 0)"))
        if scale := scale_of(total.type):
            unit = f"cast(1e{scale} as double)"
            sql, rows = f"round({sql} * {unit})", f"({rows} * {unit})"
        return Term(f"({sql} / {rows})", "float")

    def _of_floats(self, name: str, arguments: list[Term]) -> Term | None:
        if not all(widens(each, "float") for each in arguments):
            return None
        return Term(self._call(name, *(self._renderer.convert(each, "float") for each in arguments)), "float")

    def _of_any(self, name: str, arguments: list[Term]) -> Term | None:
        match name, arguments:
            case ("min" | "max", [value]):
                return self._extreme(name, value)
            case ("bool_and" | "bool_or", [value]):
                return self._of_truths(name, self._renderer.taken_as(value, "boolean"))
            case ("bit_or" | "bit_and", [value]) if value.type in (INT32, "integer"):
                return self._of_bits(name, value)
            case ("min_by" | "max_by", [value, key]) if not (self._order or self._distinct):
                return self._at_extreme(name, value, key)
        return None

    def _extreme(self, name: str, value: Term) -> Term | None:
        return Term(self._call(name, value), value.type)

    def _of_truths(self, name: str, truth: Term) -> Term:
        return Term(self._call(name, truth), "boolean")

    def _of_bits(self, name: str, value: Term) -> Term | None:
        return Term(self._call(name, value), value.type)

    def _at_extreme(self, name: str, value: Term, key: Term) -> Term | None:
        counted = self._when([f"{value.sql} is not null", *self._filters], key.sql)
        return Term(f"{name}({value.sql}, {counted}){self._over}", value.type)

    def _of_neighbours(self, name: str, arguments: list[Term]) -> Term | None:
        self._require_no_frame(name)
        match name, arguments:
            case (_, []) if name in RANKS:
                return self._rank(f"{name}()", RANKS[name])
            case ("ntile", [count]):
                return self._rank(f"ntile({self._written_count(count, least=1)})", "integer")
            case ("first" | "last", [_]):
                return self._of_neighbours(f"{name}_value", arguments)
            case ("nth_value", [_, Term(constant=int(place))]) if place < 1:
                raise UnsupportedError("a place before the first", "count from 1")
            case (_, [value, *rest]) if len(rest) in NEIGHBOURS.get(name, ()):
                others = [
                    *(self._written_count(each, least=0) for each in rest[:1]),
                    *(self._renderer.convert(each, value.type).sql for each in rest[1:]),
                ]
                nulls = " ignore nulls" * self._skips_nulls
                return Term(f"{name}({', '.join([value.sql, *others])}){nulls}{self._over}", value.type)
        return None

    def _rank(self, call: str, type_: str) -> Term:
        return self._renderer.typed(f"{call}{self._over}", type_)

    def _require_order(self, name: str) -> None:
        if not self._sorting:
            raise UnsupportedError(f"`{name}()` in no order", "give its window an ORDER BY")

    def _require_no_frame(self, name: str) -> None:
        if self._frame and name in BY_PLACE:
            raise UnsupportedError(f"a window frame for `{name}()`", "leave it out")

    @abstractmethod
    def _of_all_rows(self, name: str, arguments: list[Term]) -> Term | None:
        """Renders lists, joined texts and quantiles, which hold a group's values in one worker's memory."""


def written_share(share: Term) -> str:
    """Of a quantile. DuckDB counts a negative one from the top."""
    if not (written := re.fullmatch(r"(?:cast\()?'?([0-9.]+)'?(?: as [\w(),]+)?", share.sql)):
        raise UnsupportedError("a quantile that is computed or negative", "write a number from 0 to 1")
    return written[1]


def _require_forward_frame(spec: exp.Expr) -> None:
    """DuckDB takes a frame that ends before it starts for an empty one."""
    start, end = (
        int(edge.name) * (-1 if spec.text(f"{key}_side").lower() == "preceding" else 1)
        if isinstance(edge := spec.args.get(key), exp.Literal) and edge.is_int
        else None
        for key in ("start", "end")
    )
    if start is not None and end is not None and start > end:
        raise UnsupportedError("a window frame that ends before it starts", "swap its ends")
