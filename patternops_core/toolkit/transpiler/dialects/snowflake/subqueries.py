"""Subqueries, in the places where Snowflake documents them. Elsewhere they become joins, or are refused."""

from sqlglot import exp

from patternops_core.sql.analysis import is_aggregate
from patternops_core.toolkit.transpiler.queries import converted, render_query
from patternops_core.toolkit.transpiler.renderer import Renderer
from patternops_core.toolkit.transpiler.scope import Scope
from patternops_core.toolkit.transpiler.selects import listing
from patternops_core.toolkit.transpiler.shapes import is_correlated, outer_columns, path_to_clause
from patternops_core.toolkit.transpiler.terms import Table, Term, UnsupportedError, common_type, only_type

_FIX = "move it into WHERE, outside any OR, or write a join"


def scalar(renderer: Renderer, node: exp.Query, scope: Scope) -> Term:
    rows = _rows(renderer, node, scope)
    if is_correlated(node, rows, scope) and not _has_one_row(node.unnest()):
        raise UnsupportedError("a correlated subquery that is no aggregate", "wrap its column in max()")
    return Term(rows.sql, only_type(rows))


def exists(renderer: Renderer, node: exp.Exists, scope: Scope) -> Term:
    rows = _rows(renderer, node.this, scope)
    test, columns = f"(exists {rows.sql})", outer_columns(rows.sql, scope)
    if not columns or _filters_rows(node):
        return Term(test, "boolean")
    _require_place_for_a_join(node, scope)
    if outer_columns(rows.sql, scope.outer):
        raise UnsupportedError("this correlated subquery", _FIX)
    # The values for which it holds are found in a WHERE, and joined back.
    handle = renderer.fresh_name()
    found = f"(select distinct {listing([*columns, 'true'])} from {scope.origin} where {test})"
    same = " and ".join(f"({each} is not distinct from {handle}.c{at})" for at, each in enumerate(columns))
    scope.origin += f" left join {found} {handle} on {same}"
    return Term(f"({handle}.c{len(columns)} is not null)", "boolean")


def against_rows(renderer: Renderer, node: exp.Expr, test: str, query: exp.Expr, scope: Scope) -> Term:
    before = scope.aggregates
    value, rows = renderer.term(node.this, scope), _rows(renderer, query, scope)
    in_place = _filters_rows(node)
    if not in_place:
        if test not in ("in", "= any") or is_correlated(query, rows, scope):
            raise UnsupportedError("this comparison with a subquery", _FIX)
        if scope.aggregates > before:
            raise UnsupportedError("seeking an aggregate or a window in a subquery", "compute it in a CTE")
        _require_place_for_a_join(node, scope)
    if rows.is_open:
        return Term("", "boolean")
    type_ = common_type([value, Term("", only_type(rows))])
    left, right = renderer.convert(value, type_).sql, f"({converted(renderer, rows, [(0, type_)])})"
    if in_place:
        return Term(f"({left} {test} {right})", "boolean")
    handle = renderer.fresh_name()
    scope.origin += f" left join (select distinct t.c0 from {right} t) {handle} on {left} = {handle}.c0"
    unsure = f"({left} is null and exists {right}) or exists (select 1 from {right} t where t.c0 is null)"
    return Term(f"case when {handle}.c0 is not null then true when not ({unsure}) then false end", "boolean")


def _rows(renderer: Renderer, query: exp.Expr, scope: Scope) -> Table:
    rows = render_query(renderer, query, scope)
    if query.find(exp.Limit, exp.Window, exp.SetOperation) and is_correlated(query, rows, scope):
        raise UnsupportedError(
            "a correlated subquery with LIMIT, a window or a set operation", "write a join"
        )
    return rows


def _has_one_row(query: exp.Expr) -> bool:
    aggregates = any(is_aggregate(node) for item in query.expressions for node in item.walk())
    return aggregates and not query.args.get("group")


def _filters_rows(node: exp.Expr) -> bool:
    """Whether it, or its negation, is one of the conditions that WHERE joins by AND."""
    parent = node.parent
    while isinstance(parent, exp.Paren | exp.Not):
        parent = parent.parent
    while isinstance(parent, exp.Paren | exp.And):
        parent = parent.parent
    return isinstance(parent, exp.Where) and isinstance(parent.parent, exp.Select)


def _require_place_for_a_join(node: exp.Expr, scope: Scope) -> None:
    """A joined column can be read only before grouping, and after all of the query's own joins."""
    query, path = node.parent_select, path_to_clause(node)
    grouped = query and (query.args.get("group") or query.args.get("having"))
    early = isinstance(path[-1], exp.Where) or any(map(is_aggregate, path))
    if isinstance(path[-1], exp.Join) or not (scope.origin or scope.is_open) or (grouped and not early):
        raise UnsupportedError("a subquery in this place", _FIX)
