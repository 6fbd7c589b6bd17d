"""Questions about a query's shape, by which a dialect refuses or rewrites what its engine cannot plan."""

import re
from collections.abc import Iterator

from sqlglot import exp

from patternops_core.sql.analysis import is_aggregate
from patternops_core.toolkit.transpiler.scope import Scope
from patternops_core.toolkit.transpiler.terms import Table, UnsupportedError

AS_A_JOIN = "write a join, or compute it in a CTE"
COLUMNS = re.compile(r"'[^']*'|\b(t[0-9]+\.c[0-9]+)")
"""Finds the columns in rendered SQL. It also matches texts, so that it passes over what they hold."""
GROUPING_SETS = (exp.Rollup, exp.Cube, exp.GroupingSets, exp.Tuple)
OPPOSITES = {"=": "<>", "<>": "=", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}


def require_written_limits(query: exp.Expr) -> None:
    for clause in filter(None, map(query.args.get, ("limit", "offset"))):
        if not (clause.expression and clause.expression.is_int):
            raise UnsupportedError(f"a computed {clause.key.upper()}", "write the number").at(clause)


def recursive_ctes(query: exp.Expr) -> Iterator[tuple[exp.CTE, list[exp.Table]]]:
    """Gives each CTE that reads itself, with the places where it does."""
    ctes = query.args.get("with_")
    for cte in ctes.expressions if ctes and ctes.args.get("recursive") else ():
        if references := [each for each in cte.find_all(exp.Table) if each.name.lower() == cte.alias.lower()]:
            yield cte, references


def has_only_empty_sets(group: exp.Expr) -> bool:
    shells = (exp.Group, exp.GroupingSets, exp.Tuple)
    return not group.args.get("all") and all(isinstance(each, shells) for each in group.walk())


def conjuncts(test: exp.Expr) -> list[exp.Expr]:
    test = test.unnest() if isinstance(test, exp.Paren) else test
    return [*conjuncts(test.this), *conjuncts(test.expression)] if isinstance(test, exp.And) else [test]


def is_plain_aggregate(node: exp.Expr) -> bool:
    call = node.parent if isinstance(node.parent, exp.Filter) else node
    return is_aggregate(node) and not (isinstance(call.parent, exp.Window) and call.arg_key == "this")


def has_aggregate(item: exp.Expr) -> bool:
    return any(map(is_plain_aggregate, item.walk(prune=lambda each: isinstance(each, exp.Query))))


def is_grouped(query: exp.Expr) -> bool:
    return any(map(query.args.get, ("group", "having"))) or any(map(has_aggregate, query.expressions))


def path_to_clause(node: exp.Expr) -> list[exp.Expr]:
    """Lists the nodes from this one up to the clause of its SELECT that holds it."""
    path = [node]
    while (parent := path[-1].parent) and not isinstance(parent, exp.Select):
        path.append(parent)
    return path


def is_read_before_grouping(node: exp.Expr) -> bool:
    around = path_to_clause(node)[1:]
    return any(isinstance(each, exp.Where | exp.Join) or is_plain_aggregate(each) for each in around)


def null_counts_as_false(test: exp.Expr) -> bool:
    around = test.parent
    while isinstance(around, exp.Paren | exp.And | exp.Or):
        around = around.parent
    if isinstance(around, exp.Coalesce):
        return around.expressions == [exp.false()]
    return isinstance(around, exp.Where)


def as_any(test: str) -> tuple[str, bool]:
    """Reads `in` or a test like `>= all` as an ANY. Gives its operator, and whether it is then negated."""
    operator, _, quantifier = test.replace("in", "= any").partition(" ")
    return (OPPOSITES[operator], True) if quantifier == "all" else (operator, False)


def deciding_ends(operator: str) -> list[str]:
    """Names the aggregates that decide whether an inequality holds for any of a subquery's values."""
    return {"<": ["max"], "<=": ["max"], "<>": ["min", "max"]}.get(operator, ["min"])


def outer_columns(sql: str, scope: Scope | None) -> list[str]:
    """Lists the columns that the SQL reads of this scope's query, and of the queries around it."""
    known: set[str] = set()
    while scope:
        known |= {each.term.sql for each in (*scope.qualified, *scope.fields)}
        scope = scope.outer
    return [each for each in dict.fromkeys(COLUMNS.findall(sql)) if each and each in known]


def names_an_outer_source(query: exp.Expr) -> bool:
    """At validation, a dataset's columns may be unknown, and then only this shows a correlation."""
    sources = query.find_all(exp.Table, exp.Subquery, exp.Lateral, exp.Values)
    own = {"", *(each.alias_or_name.lower() for each in sources)}
    return any(each.table.lower() not in own for each in query.find_all(exp.Column))


def is_correlated(query: exp.Expr, rows: Table, scope: Scope) -> bool:
    return bool(outer_columns(rows.sql, scope)) or names_an_outer_source(query)
