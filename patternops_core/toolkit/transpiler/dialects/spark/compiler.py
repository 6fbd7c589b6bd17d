"""Spark's tables and overrides."""

from collections.abc import Sequence
from functools import partial
from typing import ClassVar

from sqlglot import exp

from patternops_core.definition.types import MAX_PRECISION
from patternops_core.toolkit.transpiler.catalogue import STANDARD_TEMPLATES, Overload
from patternops_core.toolkit.transpiler.compiler import NULL_SAFE, Compiler, Visitors
from patternops_core.toolkit.transpiler.dialects.spark import (
    datetimes,
    documents,
    lists,
    patterns,
    shapes,
    zones,
)
from patternops_core.toolkit.transpiler.dialects.spark.aggregates import SparkAggregate
from patternops_core.toolkit.transpiler.dialects.spark.casts import SparkCasts
from patternops_core.toolkit.transpiler.dialects.spark.datetimes import SparkDatetimes
from patternops_core.toolkit.transpiler.dialects.spark.syntax import (
    fault,
    filled,
    native,
    once,
    or_fault,
    quoted,
    typed,
)
from patternops_core.toolkit.transpiler.functions import SPACES, rounded_float
from patternops_core.toolkit.transpiler.json_paths import JSON_ARROWS
from patternops_core.toolkit.transpiler.patterns import escaped_by_backslash
from patternops_core.toolkit.transpiler.queries import converted
from patternops_core.toolkit.transpiler.renderer import Rules
from patternops_core.toolkit.transpiler.review import review_columns, review_query
from patternops_core.toolkit.transpiler.scope import Scope
from patternops_core.toolkit.transpiler.shapes import as_any, deciding_ends, null_counts_as_false
from patternops_core.toolkit.transpiler.terms import (
    INT32,
    INT128,
    INTERVAL,
    NULL,
    Table,
    Term,
    UnsupportedError,
    compared_type,
    written,
)

_UTF8 = "case when is_valid_utf8(string({0})) then string({0}) end"
_START = "if({1} < 0, length({0}) + {1} + 1, {1})"
_FIRST = f"greatest({_START} + least({{2}}, 0), 1)"
_LOGARITHM = "case when {{0}} < 0 then double('nan') when {{0}} = 0 then double('-inf') else {0}({{0}}) end"
_UNLESS_NULL = "case when {0} is not null then "
_LITERALLY = quoted(r"([^\p{Alnum}])") + ", " + quoted(r"\\$1")
_SPACES = quoted(SPACES)
_ATTEMPTS = {"+": "try_add", "-": "try_subtract", "*": "try_multiply"}


def _simple_uppers() -> tuple[str, str]:
    """The letters whose upper case is several, with the one letter that DuckDB gives instead."""
    greek = {each: each.title() for each in map(chr, range(0x1F80, 0x2000)) if len(each.upper()) > 1}
    pairs = {"ß": "ẞ"} | {each: one for each, one in greek.items() if len(one) == 1}
    return quoted("".join(pairs)), quoted("".join(pairs.values()))


_UPPER = (
    "case when length(upper({0})) = length({0}) then upper({0}) else array_join(transform(split({0}, ''), "
    "letter -> case when length(upper(letter)) = 1 then upper(letter) "
    f"else translate(letter, {', '.join(_simple_uppers())}) end), '') end"
)
_LOWER = "lower(translate({0}, '\u0130\u03a3', 'i\u03c3'))"

_TEMPLATES = STANDARD_TEMPLATES | {
    "length list(text)": "array_size({0})",
    "lower text": _LOWER,
    "upper text": _UPPER,
    "trim text": f"btrim({{0}}, {_SPACES})",
    "ltrim text": f"trim(leading {_SPACES} from {{0}})",
    "rtrim text": f"trim(trailing {_SPACES} from {{0}})",
    "trim text text": "btrim({0}, {1})",
    "ltrim text text": "trim(leading {1} from {0})",
    "rtrim text text": "trim(trailing {1} from {0})",
    "left text integer": "substr({0}, 1, int(if({1} < 0, length({0}) + {1}, {1})))",
    "right text integer": "right({0}, int(if({1} < 0, length({0}) + {1}, {1})))",
    "lpad text integer text": "lpad({0}, int({1}), {2})",
    "rpad text integer text": "rpad({0}, int({1}), {2})",
    "repeat text integer": "repeat({0}, int({1}))",
    "substring text integer": "substr({0}, int({1}))",
    "substring text integer integer": f"substr({{0}}, int({_FIRST}), "
    f"int({_START} + if({{2}} < 0, 0, {{2}}) - {_FIRST}))",
    "split_part text text integer": "case when {2} = 0 then left({0} || {1}, 0) "
    "when {1} = '' then substr({0}, int({2}), 1) else split_part({0}, {1}, int({2})) end",
    "contains text text": "contains({0}, {1})",
    "strpos text text": "instr({0}, {1})",
    "starts_with text text": "startswith({0}, {1})",
    "ends_with text text": "endswith({0}, {1})",
    "ascii text": "ascii({0})",
    "md5 binary": "md5({0})",
    "sha256 text": "sha2({0}, 256)",
    "sha256 binary": "sha2({0}, 256)",
    "encode text": "{0}",
    "decode binary": f"coalesce({_UTF8}, {_UNLESS_NULL}{fault('conversion text')} end)",
    "try_decode binary": _UTF8,
    "lower_hex binary": "lower(hex({0}))",
    "hex text": "hex({0})",
    "hex binary": "hex({0})",
    "unhex text": f"coalesce(unhex({{0}}), {_UNLESS_NULL}{fault('conversion binary')} end)",
    "string_split text text": "case when {0} = '' and {1} = '' then array() "
    "when {1} is null and {0} is not null then array({0}) else split({0}, regexp_replace({1}, "
    + _LITERALLY.replace("{", "{{").replace("}", "}}")
    + ")) end",
    "list_contains list(text) text": "array_contains(array_compact({0}), {1})",
    "isfinite float": "abs({0}) < double('inf')",
    "isnan float": "{0} = double('nan')",
    "isinf float": "abs({0}) = double('inf')",
    "sign float": "nanvl(sign({0}), 0)",
    "ln float": _LOGARITHM.format("ln"),
    "log10 float": _LOGARITHM.format("log10"),
    "log2 float": _LOGARITHM.format("log2"),
    **datetimes.TEMPLATES,
}
_BY_CLASS: dict[type[exp.Expr], str] = {
    exp.ArrayFilter: "list_filter this expression",
    exp.ArraySum: "list_sum this",
    exp.Ascii: "ascii this",
    **JSON_ARROWS,
    exp.JSONKeys: "json_keys this expression",
    exp.JSONType: "json_type this expression",
    exp.Split: "string_split this expression",
    exp.Transform: "list_transform this expression",
    exp.Unicode: "ascii this",
}


def bound_view(name: str) -> str:
    """Each bound value is the one cell of a view, so that no SQL text or plan holds it."""
    return f"bound_{name.encode().hex()}"


class SparkCompiler(SparkCasts, SparkDatetimes, Compiler):
    templates = _TEMPLATES
    not_in_values = r"\(select |\(with | -> |raise_error\(|\bt[0-9]+\.c"
    aggregate = SparkAggregate
    call_classes = _BY_CLASS
    float_operators: ClassVar = {
        "/": "coalesce(try_divide({0}, {1}), {0} * double(replace(string({1}), '0.0', 'Infinity')))",
        "//": "{0} / {1}",
        "%": "coalesce(try_mod({0}, {1}), ({0} + {1}) * double('nan'))",
    }
    sorts_by_anything = rolls_up_alike = False
    has_unique_aliases = True
    can_scrub = can_read_paths = True

    filled = staticmethod(filled)
    admit = staticmethod(shapes.admit)
    regexp = staticmethod(patterns.regexp)

    def visitors(self) -> Visitors:
        return super().visitors() | {
            exp.Explode: partial(lists.unnested, self),
            # Only the scrubber's, of digits. DuckDB's keeps a letter with its accents, so users have none.
            exp.Reverse: lambda node, scope: Term(f"reverse({self.term(node.this, scope).sql})", "text"),
        }

    def rules(self) -> Rules:
        return super().rules() | {
            "chr": self.character,
            "list_extract": lists.item,
            "list_sum": lists.list_sum,
            "list_aggregate": lists.list_aggregate,
            **documents.RULES,
        }

    def admit_column(self, node: exp.Column, term: Term, scope: Scope) -> None:
        if source := node.table or _source_of(term, scope):
            shapes.admit_reference(node, source)

    def visit_placeholder(self, node: exp.Placeholder, scope: Scope) -> Term:
        if node.name not in self.parameters:
            return Term("null", NULL)
        return Term(f"(select c0 from {bound_view(node.name)})", self.parameters[node.name])

    def comparable(self, *terms: Term) -> list[str]:
        if any(each.type == INTERVAL for each in terms):
            raise UnsupportedError("comparing intervals", "add them to a date first")
        # Where no decimal holds both sides, as with a sum and 2.4, Spark would round the places away.
        if (type_ := compared_type(terms)).startswith(f"decimal({MAX_PRECISION},"):
            return [self.convert(each, type_).sql for each in terms]
        return super().comparable(*terms)

    def comparison(self, operator: str, left: Term, right: Term) -> str:
        if operator not in NULL_SAFE.values():
            return super().comparison(operator, left, right)
        same = " <=> ".join(self.comparable(left, right))
        return f"({same})" if operator == NULL_SAFE[exp.NullSafeEQ] else f"(not {same})"

    def like(self, node: exp.Expr, negation: str, text: Term, pattern: Term, escape: Term | None) -> str:
        """Makes the backslash the escape character, which it always is in Spark."""
        sign = written(escape, "an escape character") if escape else ""
        if sign or pattern.constant is not None:
            sql = quoted(escaped_by_backslash(written(pattern, "a pattern"), sign))
        else:
            sql = f"replace({pattern.sql}, {quoted(chr(92))}, {quoted(chr(92) * 2)})"
        sides = (_LOWER.format(each) if isinstance(node, exp.ILike) else each for each in (text.sql, sql))
        return f"{negation}({' like '.join(sides)})"

    def quantified(self, node: exp.Expr, test: str, value: Term, rows: Table) -> Term:
        """Builds ANY and ALL from aggregates. Spark has only IN, which gives false in the place of NULL."""
        own, others = value.sql, f"({converted(self, rows, [(0, value.type)])})"
        operator, every = as_any(test)
        if operator == "=" and not every and null_counts_as_false(node):
            return Term(f"({own} in {others})", "boolean")

        def summary(aggregate: str) -> str:
            return f"(select {aggregate} from {others} {self.fresh_name()})"

        found = " or ".join(f"{own} {operator} {summary(f'{end}(c0)')}" for end in deciding_ends(operator))
        found = f"{own} in {others}" if operator == "=" else found
        unsure = f"{summary('count(1) > count(c0)')} or ({own} is null and {summary('count(1) > 0')})"
        return Term(
            f"(case when {found} then {not every} when {unsure} then null else {every} end)", "boolean"
        )

    def exact_arithmetic(self, operator: str, one: str, other: str, type_: str) -> Term:
        if operator == "//":  # Spark's `div` gives 64 bits.
            wide = filled("({0} - {0} % {1}) / {1}", one, other)
            return typed(wide if type_ == INT128 else f"{one} div {other}", type_)
        if type_ in (INT32, "integer"):
            return Term(f"({one} {operator} {other})", type_)
        # Only a result that was cut to 18 or 38 digits can overflow.
        if operator == "%" or not native(type_).startswith(("decimal(18,", "decimal(38,")):
            return typed(f"{one} {operator} {other}", type_)
        attempt = f"try_cast({_ATTEMPTS[operator]}({{}}, {{}}) as {native(type_)})"
        return Term(or_fault("overflow", attempt.format, one, other), type_)

    def listed(self, items: Sequence[str]) -> str:
        return f"array({', '.join(items)})"

    def empty_list(self) -> Term:
        """Gives a list that passes for one of any type."""
        return Term("array()", NULL)

    def scalar_call(self, node: exp.Expr, name: str, given: list[exp.Expr], scope: Scope) -> Term:
        if name in lists.WITH_LAMBDAS:
            return lists.with_lambda(self, name, given, scope)
        return super().scalar_call(node, name, given, scope)

    def from_template(self, overload: Overload, values: Sequence[Term]) -> Term:
        template, result = self.templates[overload.key], overload.result
        sql = filled(
            template, *(zones.local(each.sql) if each.type == "timestamp" else each.sql for each in values)
        )
        return Term(sql, result) if result in ("text", "boolean") else typed(sql, result)

    def nullif(self, value: Term, other: Term) -> Term:
        type_ = compared_type([value, other])
        if type_ == value.type:
            return Term(filled("if({0} = {1}, null, {0})", value.sql, self.convert(other, type_).sql), type_)
        equal = " = ".join(self.convert(each, type_).sql for each in (value, other))
        return Term(f"if({equal}, null, {value.sql})", value.type)

    def whole(self, name: str, value: str, result: str) -> Term:
        whole = "if({0} < 0, ceil({0}), floor({0}))" if name == "trunc" else f"{name}({{0}})"
        if result != "float":
            return typed(filled(whole, value), result)
        # Spark's gives 64 bits. A float beyond this has no fraction, and the sign of a zero stays.
        return Term(
            filled(f"if(abs({{0}}) < 5e15, abs(double({whole})) * sign({{0}}), {{0}})", value), result
        )

    def rounded(self, value: Term, places: int, result: str) -> Term:
        if result == "float":
            return Term(once(lambda name: rounded_float(name, places, "{!r}D".format), value.sql), result)
        return typed(f"round({value.sql}, {places})", result)


def _source_of(term: Term, scope: Scope | None) -> str:
    if scope is None:
        return ""
    own = (each.source for each in scope.qualified if each.term.sql == term.sql)
    return next(own, "") or _source_of(term, scope.outer)


review_sql = partial(review_query, SparkCompiler)
review_stage = partial(review_columns, SparkCompiler, patterns.translated)
