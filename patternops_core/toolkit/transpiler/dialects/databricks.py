"""Spark's SQL, less what has DuckDB's meaning only under a setting that a warehouse does not offer."""

import re
from functools import partial

from sqlglot import exp

from patternops_core.definition.types import MAX_PRECISION, family, precision_and_scale
from patternops_core.toolkit.transpiler.compiler import Compiler
from patternops_core.toolkit.transpiler.dialects.spark import sessionless
from patternops_core.toolkit.transpiler.dialects.spark.compiler import SparkCompiler
from patternops_core.toolkit.transpiler.review import review_query
from patternops_core.toolkit.transpiler.scope import Scope
from patternops_core.toolkit.transpiler.terms import INT32, INT128, Term, UnsupportedError

_DIGITS = {INT32: 10, "integer": 20, INT128: MAX_PRECISION}
_KEPT_PLACES = 6
_QUOTED = re.compile(r"'(?:[^'\\]++|\\.)*+'|`[^`]*+`", re.DOTALL)
_NESTING = re.compile(r"\((?:select|with) |[()]| -> ")
_VARIABLE = "${"


class DatabricksCompiler(SparkCompiler):
    # A parameter is written into the SQL, and needs no view.
    visit_placeholder = Compiler.visit_placeholder

    def term(self, node: exp.Expr, scope: Scope) -> Term:
        with sessionless.rendering(self.zone):
            term = super().term(node, scope)
        if _has_subquery_beside_a_lambda(term.sql):
            raise UnsupportedError("this use of a subquery", "select it as a column in a CTE first").at(node)
        return term

    def convert(self, term: Term, target: str, *, lenient: bool = False) -> Term:
        with sessionless.rendering(self.zone):
            return super().convert(term, target, lenient=lenient)

    def operands(self, node: exp.Expr, scope: Scope) -> tuple[Term, Term]:
        left, right = super().operands(node, scope)
        if isinstance(node, exp.Add | exp.Sub | exp.Mul) and _loses_places(node, left.type, right.type):
            what = f"decimal arithmetic that needs over {MAX_PRECISION} digits and over {_KEPT_PLACES} places"
            raise UnsupportedError(what, "cast its parts to narrower decimals")
        return left, right


def _loses_places(node: exp.Expr, *types: str) -> bool:
    """Where a result might not fit, a warehouse rounds places away, and DuckDB keeps them."""
    if not all(family(each) == "decimal" or each in _DIGITS for each in types):
        return False
    sizes = [(_DIGITS[each], 0) if each in _DIGITS else precision_and_scale(each) for each in types]
    combined = sum if isinstance(node, exp.Mul) else max
    places = combined([scale for _, scale in sizes])
    whole = combined([width - scale for width, scale in sizes]) + 1
    return whole + places > MAX_PRECISION and places > _KEPT_PLACES


def identifier(name: str) -> str:
    if _VARIABLE in name:
        raise UnsupportedError(f"a column with `{_VARIABLE}` in its name", "rename it")
    return f"`{name.replace('`', '``')}`"


def without_variables(sql: str) -> str:
    """Spark would replace `${…}` even within a text, and a warehouse cannot be told not to."""
    return sql.replace(_VARIABLE, r"$\u007b")


def _has_subquery_beside_a_lambda(sql: str) -> bool:
    """Anywhere among the arguments of a function that takes one."""
    if " -> " not in sql:
        return False
    open_brackets: list[set[str]] = [set()]
    for sign in _NESTING.findall(_QUOTED.sub("", sql)):
        if sign == " -> ":
            open_brackets[-1].add("lambda")
        elif sign != ")":
            open_brackets.append(set() if sign == "(" else {"subquery"})
        elif (within := open_brackets.pop()) == {"lambda", "subquery"}:
            return True
        else:
            open_brackets[-1] |= within - {"lambda"}
    return False


review_sql = partial(review_query, DatabricksCompiler)
