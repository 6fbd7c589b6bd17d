"""Athena's tables and overrides."""

from collections.abc import Sequence
from functools import partial

from sqlglot import exp

from patternops_core.sql.analysis import is_aggregate
from patternops_core.toolkit.transpiler.catalogue import STANDARD_TEMPLATES
from patternops_core.toolkit.transpiler.compiler import Compiler, Visitors
from patternops_core.toolkit.transpiler.dialects.athena import patterns, shapes
from patternops_core.toolkit.transpiler.dialects.athena.aggregates import AthenaAggregate
from patternops_core.toolkit.transpiler.dialects.athena.casts import AthenaCasts
from patternops_core.toolkit.transpiler.dialects.athena.datetimes import AthenaDatetimes
from patternops_core.toolkit.transpiler.dialects.athena.syntax import (
    fault,
    filled,
    listed,
    native,
    once,
    or_fault,
    present,
    typed,
    without,
)
from patternops_core.toolkit.transpiler.functions import rounded_float
from patternops_core.toolkit.transpiler.patterns import escaped_by_backslash
from patternops_core.toolkit.transpiler.renderer import Rules
from patternops_core.toolkit.transpiler.review import review_query
from patternops_core.toolkit.transpiler.scope import Scope, only
from patternops_core.toolkit.transpiler.terms import (
    INT32,
    INT128,
    INTEGERS,
    UNKNOWN,
    Table,
    Term,
    UnsupportedError,
    common_type,
    element_of,
    element_type,
    list_of,
    only_type,
    written,
)

_SPACES = " \xa0\u1680\u2000-\u200a\u202f\u205f\u3000"  # Unicode's category Zs
_UTF8 = "if(to_utf8(from_utf8({0})) = {0}, from_utf8({0}))"
_FIRST = "if({1} < 0, length({0}) + {1} + 1, {1})"
_START = f"greatest({_FIRST} + least({{2}}, 0), 1)"
# To DuckDB, NaN equals itself and is greater than any other float.
_OF_FLOATS = {
    "=": "{0} = {1} or is_nan({0}) and is_nan({1})",
    "<>": "{0} <> {1} and not (is_nan({0}) and is_nan({1}))",
    "<": "{0} < {1} or is_nan({1}) and not is_nan({0})",
    ">": "{0} > {1} or is_nan({0}) and not is_nan({1})",
    "<=": "{0} <= {1} or is_nan({1}) and {0} is not null",
    ">=": "{0} >= {1} or is_nan({0}) and {1} is not null",
}
_WITH_LAMBDAS = {"list_transform": "transform", "list_filter": "filter"}

_TEMPLATES = STANDARD_TEMPLATES | {
    "length list(text)": "cardinality({0})",
    "strlen text": "length(to_utf8({0}))",
    "octet_length binary": "length({0})",
    "lower text": "lower({0})",
    "upper text": "upper(replace({0}, 'ß', 'ẞ'))",
    "left text integer": "substr({0}, 1, if({1} < 0, length({0}) + {1}, {1}))",
    "right text integer": "substr({0}, greatest(if({1} < 0, -{1}, length({0}) - {1}), 0) + 1)",
    "lpad text integer text": "lpad({0}, greatest({1}, 0), {2})",
    "rpad text integer text": "rpad({0}, greatest({1}, 0), {2})",
    "repeat text integer": "rpad('', greatest({1}, 0) * length({0}), if({0} = '', ' ', {0}))",
    "substring text integer": f"substr({{0}}, greatest({_FIRST}, 1))",
    "substring text integer integer": f"substr({{0}}, {_START}, {_FIRST} + greatest({{2}}, 0) - {_START})",
    "replace text text text": "if({1} = '' and {2} is not null, {0}, replace({0}, {1}, {2}))",
    "split_part text text integer": "coalesce(if({1} = '', substr({0}, {2}, 1), "
    "element_at(split({0}, {1}), nullif({2}, 0))), substr({0} || {1}, {2}, 0))",
    "string_split text text": "case when {0} is null then null "
    "when {1} is null then array[{0}] when {1} = '' then regexp_extract_all({0}, '[\\s\\S]') "
    "else split({0}, {1}) end",
    "contains text text": "strpos({0}, {1}) > 0",
    "strpos text text": "strpos({0}, {1})",
    "starts_with text text": "starts_with({0}, {1})",
    "ends_with text text": "starts_with(reverse({0}), reverse({1}))",
    "ascii text": "if({0} = '', 0, codepoint(cast(substr({0}, 1, 1) as varchar(1))))",
    "md5 text": "lower(to_hex(md5(to_utf8({0}))))",
    "md5 binary": "lower(to_hex(md5({0})))",
    "sha256 text": "lower(to_hex(sha256(to_utf8({0}))))",
    "sha256 binary": "lower(to_hex(sha256({0})))",
    "encode text": "to_utf8({0})",
    "decode binary": f"coalesce({_UTF8}, {fault('conversion text', '{0} is not null', 'text')})",
    "hex text": "to_hex(to_utf8({0}))",
    "hex binary": "to_hex({0})",
    "unhex text": "coalesce(try(from_hex(if(length({0}) % 2 = 1, '0', '') || {0})), "
    f"{fault('conversion binary', '{0} is not null', 'binary')})",
    "list_contains list(text) text": f"contains({present('{0}')}, {{1}})",
    "isfinite float": "is_finite({0})",
    "isnan float": "is_nan({0})",
    "isinf float": "is_infinite({0})",
    "sign float": "cast(if(is_nan({0}), 0, sign({0})) as integer)",
    **{f"{name} float": f"{name}({{0}})" for name in ("ln", "log10", "log2")},
}


class AthenaCompiler(AthenaCasts, AthenaDatetimes, Compiler):
    templates = _TEMPLATES
    not_in_values = r"\(select |\(with |\bt[0-9]+\.c"
    aggregate = AthenaAggregate
    sorts_by_anything = False
    last_clauses = ("offset", "limit")
    has_unique_aliases = True

    filled = staticmethod(filled)
    listed = staticmethod(listed)
    admit = staticmethod(shapes.admit)
    regexp = staticmethod(patterns.regexp)

    def visitors(self) -> Visitors:
        return super().visitors() | {exp.Explode: self._unnested}

    def rules(self) -> Rules:
        return super().rules() | {
            "trim": partial(self._trimmed, r"\A{0}|{0}\z"),
            "ltrim": partial(self._trimmed, r"\A{0}"),
            "rtrim": partial(self._trimmed, r"{0}\z"),
            "chr": self.character,
            "list_extract": self._item,
        }

    def admit_column(self, node: exp.Column, term: Term, scope: Scope) -> None:
        if not node.find_ancestor(exp.Lambda) and (queries_up := _distance(node.table.lower(), term, scope)):
            shapes.admit_outer_column(node, queries_up)

    def comparison(self, operator: str, left: Term, right: Term) -> str:
        one, other = self.comparable(left, right)
        if common_type([left, right]) == "float" and operator in _OF_FLOATS:
            return filled(_OF_FLOATS[operator], one, other)
        return f"({one} {operator} {other})"

    def visit_between(self, node: exp.Between, scope: Scope) -> Term:
        value, *ends = (self.term(node.args[key], scope) for key in ("this", "low", "high"))
        if common_type([value, *ends]) != "float":
            return super().visit_between(node, scope)
        only(node, "this", "low", "high")
        tests = (self.comparison(*each) for each in zip((">=", "<="), [value] * 2, ends, strict=True))
        return Term(f"({' and '.join(tests)})", "boolean")

    def among(self, node: exp.In, value: str, others: Sequence[str]) -> str:
        if any(each.find(exp.Column, exp.Query, exp.Window) for each in node.expressions):
            # With a constant on its left, IN would overlook a NULL among these.
            return f"contains(array[{', '.join(others)}], {value})"
        return super().among(node, value, others)

    def like(self, node: exp.Expr, negation: str, text: Term, pattern: Term, escape: Term | None) -> str:
        sign = written(escape, "an escape character") if escape else ""
        if sign:  # Athena lets it stand only before a character that needs it.
            pattern = self.text(escaped_by_backslash(written(pattern, "a pattern"), sign))
        sides = (
            f"lower({each.sql})" if isinstance(node, exp.ILike) else each.sql for each in (text, pattern)
        )
        test = " like ".join(sides) + " escape '\\'" * bool(sign)
        return f"{negation}({test})"

    def quantified(self, node: exp.Expr, test: str, value: Term, rows: Table) -> Term:
        if only_type(rows) == value.type:
            return Term(f"({value.sql} {test} {rows.sql})", "boolean")
        return super().quantified(node, test, value, rows)

    def float_arithmetic(self, operator: str, one: str, other: str) -> str:
        if operator == "//":
            return or_fault("division", "float", "{} / nullif({}, 0)".format, one, other).sql
        return super().float_arithmetic(operator, one, other)

    def exact_arithmetic(self, operator: str, one: str, other: str, type_: str) -> Term:
        if operator == "//":  # Athena rounds the quotient of decimals.
            template = "({0} - {0} % {1}) / {1}" if type_ == INT128 else "{0} / {1}"
            return typed(filled(template, one, other), type_)
        may_overflow = type_ in INTEGERS or type_.startswith(("decimal(18,", "decimal(38,"))
        if operator == "%" or not may_overflow:
            return typed(f"{one} {operator} {other}", type_)
        attempt = f"try(cast({{}} {operator} {{}} as {native(type_)}))"
        return or_fault("overflow", type_, attempt.format, one, other)

    def scalar_call(self, node: exp.Expr, name: str, given: list[exp.Expr], scope: Scope) -> Term:
        if name in _WITH_LAMBDAS:
            return self._with_lambda(name, given, scope)
        return super().scalar_call(node, name, given, scope)

    def choice(self, name: str, values: Sequence[Term]) -> Term:
        if name == "coalesce":
            return super().choice(name, values)
        # Athena's own `greatest` and `least` give NULL if any value is.
        ordered = f"array_sort({present(listed([each.sql for each in values]))})"
        return Term(f"element_at({ordered}, {1 if name == 'least' else -1})", values[0].type)

    def nullif(self, value: Term, other: Term) -> Term:
        def unless_equal(one: str, two: str) -> str:
            terms = Term(one, value.type, value.constant), Term(two, other.type, other.constant)
            return f"if({self.comparison('=', *terms)}, null, {one})"

        if value.type == other.type == "text":
            return Term(f"nullif({value.sql}, {other.sql})", "text")
        return Term(once(unless_equal, value.sql, other.sql), value.type)

    def concat_ws(self, *parts: Term) -> Term:
        separator, *texts = self.texts(parts)
        return Term(f"array_join({present(listed(texts))}, {separator})", "text")

    def _trimmed(self, ends: str, text: Term, characters: Term | None = None) -> Term:
        members = patterns.literally(written(characters, "a set of characters")) if characters else _SPACES
        sql = self.taken_as(text, "text").sql
        return Term(without(sql, ends.format(f"[{members}]+")) if members else sql, "text")

    def whole(self, name: str, value: str, result: str) -> Term:
        return super().whole("truncate" if name == "trunc" else name, value, result)

    def rounded(self, value: Term, places: int, result: str) -> Term:
        if result == "float":
            return Term(once(lambda name: rounded_float(name, places, "{:.17e}".format), value.sql), result)
        if places >= 0 or result == UNKNOWN:
            return typed(f"round({value.sql}, {places})", result)
        # As a decimal, since older engines leave a whole number as it is.
        exact = f"cast({value.sql} as decimal(38,0))" if value.type in (INT32, "integer") else value.sql
        return or_fault(
            "overflow", result, lambda own: f"try({typed(f'round({own}, {places})', result).sql})", exact
        )

    def _unnested(self, node: exp.Explode, scope: Scope) -> Term:
        """It becomes a join, which comes before any grouping or window, where DuckDB's comes after."""
        items, element, query = self.unnested_list(node, scope)
        own = (each for each in query.walk() if each.parent_select is query)
        if node.find(exp.Query, exp.Placeholder) or any(
            is_aggregate(each) or isinstance(each, exp.Window | exp.Group) for each in own
        ):
            raise UnsupportedError("`unnest()` of a subquery, or beside a grouping or a window,", "use a CTE")
        handle = self.fresh_name()
        scope.origin += f"{' cross join ' * bool(scope.origin)}unnest({items.sql}) {handle} (c0)"
        return Term(f"{handle}.c0", element)

    def _with_lambda(self, name: str, given: Sequence[exp.Expr], scope: Scope) -> Term:
        if len(given) != 2 or not isinstance(function := given[1], exp.Lambda) or function.expressions[1:]:
            raise UnsupportedError(f"this call of `{name}()`", "give it a list and a lambda of one parameter")
        if function.find(exp.Placeholder, exp.Query, exp.Window) or any(map(is_aggregate, function.walk())):
            raise UnsupportedError(
                "a parameter, subquery or aggregate in a lambda", "select it as a column first"
            )
        items = self.term(given[0], scope)
        item = Term(
            f"x{sum(isinstance(each, exp.Lambda) for each in function.walk())}",
            element_of(items.type) or UNKNOWN,
        )
        body = self.term(function.this, scope.of_lambda(function, item))
        if name == "list_filter":
            body = self.taken_as(body, "boolean")
        sql = f"{_WITH_LAMBDAS[name]}({items.sql}, {item.sql} -> {body.sql})"
        return Term(sql, items.type if name == "list_filter" else list_of(body.type))

    def _item(self, items: Term, place: Term) -> Term:
        element = element_type(items)
        if not element:
            raise UnsupportedError(f"an index into {items.type}")
        return Term(f"element_at({items.sql}, nullif({self.taken_as(place, 'integer').sql}, 0))", element)


def _distance(source: str, term: Term, scope: Scope | None) -> int:
    """Through how many queries with sources a column is reached. 0 if it is a query's own, or unknown."""
    passed, own = 0, scope
    while scope:
        if any(
            each.source.lower() == source if source else each.term.sql == term.sql for each in scope.qualified
        ):
            return passed
        passed, scope = passed + (scope is own or bool(scope.qualified)), scope.outer
    return 0


review_sql = partial(review_query, AthenaCompiler)
