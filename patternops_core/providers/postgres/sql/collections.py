"""Expressions over several values: subqueries and lists."""

from sqlglot import exp

from patternops_core.contracts.errors import TerminalError
from patternops_core.providers.postgres.sql import casts, operators
from patternops_core.providers.warehouse.queries import converted, render_query
from patternops_core.providers.warehouse.renderer import Renderer
from patternops_core.providers.warehouse.scope import Field, Scope, only
from patternops_core.providers.warehouse.terms import (
    NULL,
    UNKNOWN,
    Table,
    Term,
    UnsupportedError,
    common_type,
    element_of,
    list_of,
)


def against_rows(renderer: Renderer, left: exp.Expr, operator: str, query: exp.Expr, scope: Scope) -> Term:
    value, rows = renderer.term(left, scope), render_query(renderer, query, scope)
    if rows.is_open:
        return Term("", "boolean")
    type_ = common_type([value, Term("", _only_type(rows))])
    return Term(
        f"({casts.convert(value, type_).sql} {operator} ({converted(renderer, rows, [(0, type_)])}))",
        "boolean",
    )


def _only_type(rows: Table) -> str:
    if len(rows.columns) != 1 and not rows.is_open:
        raise TerminalError("a subquery gives several columns where one is needed; select one")
    return UNKNOWN if rows.is_open else rows.columns[0][1]


def subquery(renderer: Renderer, node: exp.Query, scope: Scope) -> Term:
    rows = render_query(renderer, node, scope)
    return Term(rows.sql, _only_type(rows))


def exists(renderer: Renderer, node: exp.Exists, scope: Scope) -> Term:
    return Term(f"(exists {render_query(renderer, node.this, scope).sql})", "boolean")


def array(renderer: Renderer, node: exp.Array, scope: Scope) -> Term:
    items = operators.alike(*(renderer.term(each, scope) for each in node.expressions))
    if not items or element_of(items[0].type):
        raise UnsupportedError("an empty or nested list")
    return Term(f"(array[{', '.join(each.sql for each in items)}])", list_of(items[0].type))


def filtered_list(renderer: Renderer, node: exp.ArrayFilter, scope: Scope) -> Term:
    items, test, handle = renderer.term(node.this, scope), node.expression, renderer.fresh_name()
    inner = scope.inner()
    inner.fields = [
        Field("", test.expressions[0].name, Term(f"{handle}.item", element_of(items.type) or NULL))
    ]
    rows = f"unnest({items.sql}) with ordinality {handle} (item, place)"
    kept = renderer.condition(test.this, inner)
    return Term(f"array(select item from {rows} where {kept} order by place)", items.type)


def unnested(renderer: Renderer, node: exp.Explode, scope: Scope) -> Term:
    only(node, "this")
    items = renderer.term(node.this, scope)
    element = UNKNOWN if items.type == UNKNOWN else element_of(items.type)
    if not element or not isinstance(node.parent, exp.Alias | exp.Select):
        raise UnsupportedError("`unnest()` of anything but a list, or within an expression,")
    return Term(f"unnest({items.sql})", element)
