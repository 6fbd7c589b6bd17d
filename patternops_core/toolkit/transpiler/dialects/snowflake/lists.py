"""The few lists that the gate makes: of counts, and of the names of rules. They are kept as JSON text."""

import json

from sqlglot import exp

from patternops_core.sql.build import (
    operands_of,
)
from patternops_core.toolkit.transpiler.dialects.snowflake.syntax import quoted
from patternops_core.toolkit.transpiler.renderer import Renderer
from patternops_core.toolkit.transpiler.scope import Scope
from patternops_core.toolkit.transpiler.terms import Term, UnsupportedError, list_of


def of_counts(renderer: Renderer, node: exp.Array, scope: Scope) -> Term:
    if not (node.expressions and all(isinstance(each, exp.Count) for each in node.expressions)):
        raise UnsupportedError("a list")
    texts = (f"cast({renderer.term(each, scope).sql} as varchar)" for each in node.expressions)
    return Term(f"""('[' || concat_ws(',', {", ".join(texts)}) || ']')""", list_of("integer"))


def without_nulls(renderer: Renderer, node: exp.Expr, scope: Scope) -> Term:
    given = operands_of(node)["texts"].expressions
    items = (renderer.taken_as(renderer.term(each, scope), "text").sql for each in given)
    texts = "".join(f", coalesce(',' || to_json(to_variant({each})), '')" for each in items)
    return Term(f"('[' || substr(concat(''{texts}), 2) || ']')", list_of("text"))


def count_with_prefix(renderer: Renderer, node: exp.Expr, scope: Scope) -> Term:
    operands = operands_of(node)
    items = f"',' || substr({renderer.term(operands['texts'], scope).sql}, 2)"
    start = "," + json.dumps(operands["prefix"].name, ensure_ascii=False).removesuffix('"')
    return Term(
        f"(length({items}) - length(replace({items}, {quoted(start)}, {quoted(start[1:])})))", "integer"
    )
