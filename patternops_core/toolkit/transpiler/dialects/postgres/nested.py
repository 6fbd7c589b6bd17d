"""Nested values: JSON, and lists, which are PostgreSQL's arrays."""

from functools import partial

from sqlglot import exp

from patternops_core.toolkit.transpiler.dialects.postgres.casts import quoted, typed
from patternops_core.toolkit.transpiler.json_paths import steps_of
from patternops_core.toolkit.transpiler.renderer import Renderer, Rules
from patternops_core.toolkit.transpiler.scope import Scope, only
from patternops_core.toolkit.transpiler.terms import (
    NULL,
    UNKNOWN,
    Term,
    UnsupportedError,
    element_of,
    element_type,
    list_of,
    shown,
)


def _extracted(document: Term, path: Term, *, bare: bool) -> Term:
    """Gives the value at the path. With `bare` a string has no quotes, and JSON's null is NULL."""
    steps = steps_of(path)
    keys = ", ".join("null" if key is None else quoted(key) for key, _ in steps)
    places = ", ".join("null" if place is None else str(place) for _, place in steps)
    sql = f"pg_temp.json_at({_text(document)}, array[{keys}]::text[], array[{places}]::int[], {bare})"
    return typed(sql, "text" if bare else "json")


def _patched(document: Term, patch: Term) -> Term:
    """Renders only the gate's `json_merge_patch`, which takes out a value that is there."""
    return typed(f"pg_temp.json_patched({_text(document)}, cast({patch.sql} as json))", "json")


def _text(document: Term) -> str:
    if document.type not in ("json", "text", NULL, UNKNOWN):
        raise UnsupportedError(f"{shown(document.type)} in the place of JSON", "cast it")
    return document.sql


def _of_value(template: str, result: str, document: Term, path: Term | None = None) -> Term:
    return typed(template.format(_text(_extracted(document, path, bare=False) if path else document)), result)


RULES: Rules = {
    "json_extract": partial(_extracted, bare=False),
    "json_extract_string": partial(_extracted, bare=True),
    "json_type": partial(_of_value, "pg_temp.json_kind({0})", "text"),
    "json_keys": partial(_of_value, "pg_temp.json_names({0})", "list(text)"),
    "json_merge_patch": _patched,
    "json_valid": partial(_of_value, "pg_temp.is_json({0})", "boolean"),
}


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
    inner = scope.of_lambda(function, Term(f"{handle}.item", element_of(items.type) or NULL))
    rows = f"unnest({items.sql}) with ordinality {handle} (item, place)"
    return items, rows, renderer.term(function.this, inner)


def unnested(renderer: Renderer, node: exp.Explode, scope: Scope) -> Term:
    only(node, "this")
    items = renderer.term(node.this, scope)
    element = element_type(items)
    if not element or not isinstance(node.parent, exp.Alias | exp.Select):
        raise UnsupportedError("`unnest()` of anything but a list, or within an expression,")
    return Term(f"unnest({items.sql})", element)
