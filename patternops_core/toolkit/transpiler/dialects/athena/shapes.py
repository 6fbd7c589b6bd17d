"""The shapes of query that Athena cannot plan."""

from sqlglot import exp

from patternops_core.toolkit.transpiler.shapes import (
    AS_A_JOIN,
    GROUPING_SETS,
    conjuncts,
    is_grouped,
    recursive_ctes,
    require_written_limits,
)
from patternops_core.toolkit.transpiler.terms import UnsupportedError


def admit(query: exp.Expr) -> None:
    require_written_limits(query)
    for cte, _ in recursive_ctes(query):
        raise UnsupportedError("a recursive CTE, which Athena ends after ten steps,").at(cte)
    if isinstance(query, exp.Select) and (group := query.args.get("group")):
        computed = {
            each.alias.lower()
            for each in query.selects
            if not isinstance(each.unalias(), exp.Column)
            # A name that its own expression reads is a column, and a key then means that column.
            and all(read.name.lower() != each.alias.lower() for read in each.find_all(exp.Column))
        }
        for key in (key for keys in group.find_all(*GROUPING_SETS) for key in keys.expressions):
            plain = key.unnest()
            if not isinstance(plain, (*GROUPING_SETS, exp.Column)) or plain.name.lower() in computed - {""}:
                raise UnsupportedError("a computed key of ROLLUP or its kin", "compute it in a CTE").at(key)


def admit_outer_column(column: exp.Expr, queries_up: int) -> None:
    """Athena turns a correlated subquery into a join, and has rules for doing so only for some."""
    query = column.parent_select
    where = query and query.args.get("where")
    tests = conjuncts(where.this) if where else []
    test = next((each for each in tests if any(node is column for node in each.walk())), None)
    if not (query and test) or queries_up > 1 or isinstance(query.parent, exp.SetOperation):
        what = "an outer query's column anywhere but in the WHERE of a subquery right within it"
        raise UnsupportedError(what, AS_A_JOIN)
    is_equality = isinstance(test, exp.EQ) and all(
        isinstance(each, exp.Column) for each in test.iter_expressions()
    )
    picks = any(map(query.args.get, ("limit", "distinct", "group")))
    if (picks and not is_equality) or query.args.get("offset") or query.find(exp.Window):
        raise UnsupportedError("a correlated subquery that picks among its rows in this way", AS_A_JOIN)
    around = query.find_ancestor(exp.Select, exp.Join, exp.Any, exp.All)
    in_a_join = isinstance(around, exp.Join) and (around.side or around.args.get("on"))
    beside_groups = (
        isinstance(around, exp.Select) and not query.find_ancestor(exp.Where) and is_grouped(around)
    )
    if in_a_join or beside_groups or isinstance(around, exp.Any | exp.All):
        what = "a correlated subquery in a join, beside an aggregate, or under ANY or ALL"
        raise UnsupportedError(what, AS_A_JOIN)
