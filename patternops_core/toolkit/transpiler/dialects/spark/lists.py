"""Lists, and the functions that take a lambda."""

from collections.abc import Sequence

from sqlglot import exp

from patternops_core.toolkit.transpiler.compiler import Compiler
from patternops_core.toolkit.transpiler.dialects.spark.casts import convert
from patternops_core.toolkit.transpiler.dialects.spark.syntax import filled, native, typed
from patternops_core.toolkit.transpiler.renderer import Renderer
from patternops_core.toolkit.transpiler.scope import Scope
from patternops_core.toolkit.transpiler.terms import (
    INTEGERS,
    UNKNOWN,
    Term,
    UnsupportedError,
    element_of,
    element_type,
    list_of,
    widens,
)

WITH_LAMBDAS = ("list_transform", "list_filter", "list_reduce")


def unnested(compiler: Compiler, node: exp.Explode, scope: Scope) -> Term:
    items, element, query = compiler.unnested_list(node, scope)
    if _reads_unnested(query, node, scope):
        what = "`unnest()` beside QUALIFY or DISTINCT ON, or used again by its name,"
        raise UnsupportedError(what, "move it into a CTE")
    return Term(f"explode({items.sql})", element)


def _reads_unnested(query: exp.Select, node: exp.Expr, scope: Scope) -> bool:
    """These would be computed before the rows multiply."""
    name = node.parent.alias.lower() if isinstance(node.parent, exp.Alias) else ""
    again = not any(each.is_called(name) for each in scope.fields) and any(
        each.name.lower() == name and each.parent_select is query and not isinstance(each.parent, exp.Ordered)
        for each in query.find_all(exp.Column)
        if not (each.table or scope.is_open)
    )
    distinct = query.args.get("distinct")
    return bool(again or query.args.get("qualify") or (distinct and distinct.args.get("on")))


def with_lambda(renderer: Renderer, name: str, given: Sequence[exp.Expr], scope: Scope) -> Term:
    if len(given) != 2 or not isinstance(function := given[1], exp.Lambda):
        raise UnsupportedError(f"this call of `{name}()`", "give it a list and a lambda")
    if function.find(exp.Placeholder, exp.Query):
        raise UnsupportedError("a parameter or a subquery within a lambda", "select it as a column first")
    items = renderer.term(given[0], scope)
    element = element_of(items.type) or UNKNOWN
    one, two = (f"{letter}{_depth(scope)}" for letter in "xy")
    second = Term(two, element) if name == "list_reduce" else Term(f"({two} + 1L)", "integer")
    inner = scope.of_lambda(function, Term(one, element), second)
    body, head = renderer.term(function.this, inner), f"({one}, {two}) ->"
    if name == "list_filter":
        return Term(f"filter({items.sql}, {head} {renderer.taken_as(body, 'boolean').sql})", items.type)
    if name == "list_transform":
        return Term(f"transform({items.sql}, {head} {body.sql})", list_of(body.type))
    step = f"{head} cast({renderer.convert(body, element).sql} as {native(element)})"
    if function.find(exp.Column):
        raise UnsupportedError("a column within the lambda of `list_reduce()`")
    escaped = step.replace("{", "{{").replace("}", "}}")
    return Term(
        filled(f"aggregate(slice({{0}}, 2, array_size({{0}})), {{0}}[0], {escaped})", items.sql), element
    )


def _depth(scope: Scope) -> int:
    return 1 + _depth(scope.outer) if scope.outer else 0


def item(items: Term, place: Term) -> Term:
    element = element_type(items)
    if not (element and widens(place, "integer")):
        raise UnsupportedError(f"an index into {items.type}")
    return Term(f"try_element_at({items.sql}, nullif(int({convert(place, 'integer').sql}), 0))", element)


def list_sum(items: Term) -> Term:
    if element_of(items.type) not in INTEGERS:
        raise UnsupportedError("`list_sum()` of anything but whole numbers")
    add = "(total, item) -> coalesce(total + item, total, item)"
    return typed(f"aggregate(cast({items.sql} as array<bigint>), bigint(null), {add})", INTEGERS[-1])


def list_aggregate(items: Term, name: Term, separator: Term) -> Term:
    if name.constant != "string_agg" or element_of(items.type) != "text":
        raise UnsupportedError("`list_aggregate()` other than `string_agg` of texts")
    template = "if(array_size(array_compact({0})) > 0, array_join({0}, {1}), null)"
    return Term(filled(template, items.sql, convert(separator, "text").sql), "text")
