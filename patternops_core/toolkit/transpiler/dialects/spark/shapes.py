"""The shapes of query that Spark cannot plan."""

from sqlglot import exp

from patternops_core.sql.analysis import is_aggregate, sources_of
from patternops_core.toolkit.transpiler.shapes import (
    AS_A_JOIN,
    GROUPING_SETS,
    has_only_empty_sets,
    is_grouped,
    path_to_clause,
    recursive_ctes,
    require_written_limits,
)
from patternops_core.toolkit.transpiler.terms import UnsupportedError


def admit(query: exp.Expr) -> None:
    require_written_limits(query)
    distinct, order = query.args.get("distinct"), query.args.get("order")
    if isinstance(distinct, exp.Distinct) and order and (window := order.find(exp.Window)):
        what = "a window function in the ORDER BY of a DISTINCT"
        raise UnsupportedError(what, "compute it in a CTE").at(window)
    if (group := query.args.get("group")) and (
        has_only_empty_sets(group) or any(map(_is_empty, group.expressions))
    ):
        raise UnsupportedError("`()` as a key of GROUP BY", "leave it out").at(group)
    has_sets = group and group.find(*GROUPING_SETS)
    if has_sets and (having := query.args.get("having")):
        windows = (each for each in query.find_all(exp.Window) if each.parent_select is query)
        if any(windows) or query.args.get("qualify") or (distinct and distinct.args.get("on")):
            what = "HAVING of a ROLLUP or its kin, beside a window or DISTINCT ON,"
            raise UnsupportedError(what, "group in a CTE").at(having)
    for cte, references in recursive_ctes(query):
        if isinstance(cte.this, exp.Union):
            _admit_recursion(cte, references)


def admit_reference(column: exp.Expr, source: str) -> None:
    """Of a column of `source`, which may be one of a query around its own."""
    crossed, owner = [], column.parent_select
    while owner and all(each.alias_or_name.lower() != source.lower() for each in sources_of(owner)):
        crossed.append(owner)
        owner = owner.parent_select
    if not (owner and crossed):
        return
    if any(map(_is_a_value, crossed[:-1])):
        raise UnsupportedError("a subquery that reads a column from two queries up", AS_A_JOIN)
    inner = path_to_clause(column)
    if any(map(is_aggregate, inner)) or (
        is_grouped(crossed[0]) and inner[-1].arg_key not in ("where", "having", "joins")
    ):
        raise UnsupportedError("an outer query's column in or beside a subquery's aggregate", AS_A_JOIN)
    outer = path_to_clause(crossed[-1])
    if any(each.arg_key == "on" and isinstance(each.parent, exp.Join) for each in outer):
        raise UnsupportedError("a correlated subquery in a join's condition", AS_A_JOIN)
    after_grouping = is_grouped(owner) and outer[-1].arg_key in ("expressions", "order", "qualify")
    if after_grouping and not any(map(is_aggregate, outer)):
        raise UnsupportedError("a correlated subquery beside an aggregate", AS_A_JOIN)


def _is_empty(key: exp.Expr) -> bool:
    return isinstance(key, exp.Tuple) and not key.expressions


def _admit_recursion(cte: exp.CTE, references: list[exp.Table]) -> None:
    if cte.this.args.get("distinct"):
        raise UnsupportedError("a recursive UNION", "write UNION ALL").at(cte)
    step = references[0].parent_select
    joins = (step and step.args.get("joins")) or []
    may_be_null = any(
        each.side == "FULL" or each.side == ("LEFT" if each.this is references[0] else "RIGHT")
        for each in joins
    )
    if references[1:] or may_be_null or (step and (is_grouped(step) or _is_a_value(step))):
        what = "a recursive CTE that reads itself twice, or by an aggregate, a subquery or an outer join,"
        raise UnsupportedError(what).at(references[-1])


def _is_a_value(query: exp.Expr) -> bool:
    """And not a source of rows."""
    while isinstance(query.parent, exp.Subquery | exp.SetOperation | exp.Lateral):
        query = query.parent
    return not (isinstance(query.parent, exp.From | exp.Join | exp.CTE) and query.arg_key == "this")
