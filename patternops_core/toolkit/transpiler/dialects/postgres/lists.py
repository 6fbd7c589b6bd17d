"""Lists, which are PostgreSQL's arrays."""

from sqlglot import exp

from patternops_core.toolkit.transpiler.dialects.postgres.casts import typed
from patternops_core.toolkit.transpiler.renderer import Renderer
from patternops_core.toolkit.transpiler.scope import Field, Scope, only
from patternops_core.toolkit.transpiler.terms import (
    NULL,
    Term,
    UnsupportedError,
    element_of,
    element_type,
    list_of,
)


def array(renderer: Renderer, node: exp.Array, scope: Scope) -> Term:
    items = renderer.alike(*(renderer.term(each, scope) for each in node.expressions))
    if not items and isinstance(node.parent, exp.In) and node.parent.this.find(exp.JSONKeys):
        return Term("array[]::text[]", list_of("text"))
    if not items or element_of(items[0].type):
        raise UnsupportedError("an empty or nested list")
    return Term(f"(array[{', '.join(each.sql for each in items)}])", list_of(items[0].type))


def item(renderer: Renderer, node: exp.Bracket, scope: Scope) -> Term:
    items, (place, *others) = renderer.term(node.this, scope), node.expressions
    element = element_type(items)
    at = renderer.term(place, scope).constant if element else None
    if not element or others or not isinstance(at, int):
        raise UnsupportedError("`[]` with anything but a list and a written number")
    return typed(f"({items.sql})[{at if at >= 0 else f'cardinality({items.sql}) - {-at - 1}'}]", element)


def filtered_list(renderer: Renderer, node: exp.ArrayFilter, scope: Scope) -> Term:
    items, rows, kept = _for_each(renderer, node, scope)
    return Term(f"array(select item from {rows} where {kept.sql} order by place)", items.type)


def transformed_list(renderer: Renderer, node: exp.Transform, scope: Scope) -> Term:
    _, rows, value = _for_each(renderer, node, scope)
    return Term(f"array(select {value.sql} from {rows} order by place)", list_of(value.type))


def _for_each(renderer: Renderer, node: exp.Func, scope: Scope) -> tuple[Term, str, Term]:
    """The gate's lambdas: the list, its items as rows, and what the lambda makes of one."""
    items, function, handle = renderer.term(node.this, scope), node.expression, renderer.fresh_name()
    inner = scope.inner()
    inner.fields = [
        Field("", function.expressions[0].name, Term(f"{handle}.item", element_of(items.type) or NULL))
    ]
    rows = f"unnest({items.sql}) with ordinality {handle} (item, place)"
    return items, rows, renderer.term(function.this, inner)


def unnested(renderer: Renderer, node: exp.Explode, scope: Scope) -> Term:
    only(node, "this")
    items = renderer.term(node.this, scope)
    element = element_type(items)
    if not element or not isinstance(node.parent, exp.Alias | exp.Select):
        raise UnsupportedError("`unnest()` of anything but a list, or within an expression,")
    return Term(f"unnest({items.sql})", element)
