"""Lists of texts, and the lists of counts by which the gate measures."""

from sqlglot import exp

from patternops_core.sql.analysis import is_aggregate
from patternops_core.sql.build import (
    operands_of,
)
from patternops_core.toolkit.transpiler.dialects.flink.syntax import TEXTS, po
from patternops_core.toolkit.transpiler.renderer import Renderer
from patternops_core.toolkit.transpiler.scope import Scope, only
from patternops_core.toolkit.transpiler.terms import NULL, UNKNOWN, Term, UnsupportedError, list_of


def array(renderer: Renderer, node: exp.Array, scope: Scope) -> Term:
    items = [renderer.term(each, scope) for each in node.expressions]
    if items and all(isinstance(each, exp.Count) for each in node.expressions):
        return Term(f"array[{', '.join(each.sql for each in items)}]", list_of("integer"))
    if any(each.type not in ("text", NULL, UNKNOWN) for each in items):
        raise UnsupportedError("a list of anything but texts")
    return Term(po("list", *(each.sql for each in items)), TEXTS)


def gathered(renderer: Renderer, node: exp.ArrayAgg, scope: Scope) -> Term:
    """Only the gate's, which asks for no order."""
    with scope.aggregating():
        item = renderer.term(node.this, scope)
    return Term(f"array_agg({item.sql})", list_of(item.type))


def without_nulls(renderer: Renderer, node: exp.Expr, scope: Scope) -> Term:
    return Term(po("present", renderer.term(operands_of(node)["texts"], scope).sql), TEXTS)


def count_with_prefix(renderer: Renderer, node: exp.Expr, scope: Scope) -> Term:
    texts, prefix = (renderer.term(operands_of(node)[key], scope) for key in ("texts", "prefix"))
    return Term(po("size", po("starting_with", renderer.taken_as(texts, TEXTS).sql, prefix.sql)), "integer")


def unnested(renderer: Renderer, node: exp.Explode, scope: Scope) -> Term:
    """It becomes a join, which comes before any grouping or window, where DuckDB's comes after."""
    only(node, "this")
    items, query = renderer.taken_as(renderer.term(node.this, scope), TEXTS), node.parent_select
    chosen = [each.unalias() for each in query.expressions] if query else []
    if not query or [each for each in chosen if isinstance(each, exp.Explode)] != [node]:
        raise UnsupportedError("`unnest()` twice, or within an expression,")
    for each in query.walk():
        is_subquery = isinstance(each, exp.Query) and not each.find_ancestor(exp.From, exp.With)
        if each.parent_select is query and (
            is_subquery or is_aggregate(each) or isinstance(each, exp.Window | exp.Group | exp.Join)
        ):
            raise UnsupportedError("`unnest()` beside a join, grouping, window or subquery", "use a CTE")
    handle = renderer.fresh_name()
    scope.origin += f" cross join unnest({items.sql}) {handle} (c0)"
    return Term(f"{handle}.c0", "text")
