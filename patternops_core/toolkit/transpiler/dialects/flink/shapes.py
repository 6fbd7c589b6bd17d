"""The shapes of query that Flink cannot plan."""

from sqlglot import exp

from patternops_core.toolkit.transpiler.compiler import ARITHMETIC, COMPARISONS
from patternops_core.toolkit.transpiler.shapes import (
    conjuncts,
    has_only_empty_sets,
    names_an_outer_source,
    require_written_limits,
)
from patternops_core.toolkit.transpiler.terms import UnsupportedError

LATERAL = ("a subquery in FROM that reads another source", "rank the rows in a CTE, and join that")
_STRICT = (
    *(*COMPARISONS, *ARITHMETIC, exp.Neg, exp.Paren, exp.Cast, exp.DataType, exp.DataTypeParam),
    *(exp.Column, exp.Identifier, exp.Literal, exp.Placeholder),
)
"""Each of these makes NULL of a NULL."""
_MOST_ROWS = 10**7
"""Flink makes room at once for all the rows up to a LIMIT's end."""


def admit(query: exp.Expr) -> None:
    require_written_limits(query)
    for clause in filter(None, map(query.args.get, ("limit", "offset"))):
        if not (query.args.get("limit") and 0 <= clause.expression.to_py() <= _MOST_ROWS):
            what = f"OFFSET without LIMIT, or either beyond {_MOST_ROWS:,} rows,"
            raise UnsupportedError(what, "filter by row_number()").at(clause)
    if (ctes := query.args.get("with_")) and ctes.args.get("recursive"):
        raise UnsupportedError("a recursive CTE").at(ctes)
    joins = query.args.get("joins") or []
    for at, join in enumerate(joins):
        if join.kind in ("SEMI", "ANTI"):
            _admit_semi_join(join, joins[at:])
        if isinstance(join.this.this, exp.Query) and names_an_outer_source(join.this.this):
            raise UnsupportedError(*LATERAL).at(join)
    group = query.args.get("group")
    if group and group.find(exp.Rollup, exp.Cube, exp.GroupingSets) and query.find(exp.Window):
        raise UnsupportedError("a window beside ROLLUP or its kin", "use a CTE").at(group)
    if group and has_only_empty_sets(group):
        raise UnsupportedError("GROUP BY with only empty sets", "leave it out").at(group)


def _admit_semi_join(join: exp.Expr, following: list[exp.Join]) -> None:
    """It becomes Flink's own EXISTS, which finds no match for a row that has a NULL in the condition."""
    if any(each.side in ("RIGHT", "FULL") for each in following):
        raise UnsupportedError(f"{join.text('kind')} JOIN before an outer join", "use a CTE").at(join)
    own = join.this.alias_or_name.lower()
    for test in conjuncts(join.args["on"]) if join.args.get("on") else ():
        reads_others = any(each.table.lower() != own for each in test.find_all(exp.Column))
        if test.find(exp.Query) or (
            reads_others and not all(isinstance(each, _STRICT) for each in test.walk())
        ):
            raise UnsupportedError(f"this condition of {join.text('kind')} JOIN", "use EXISTS").at(test)
