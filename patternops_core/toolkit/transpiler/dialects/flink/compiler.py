"""Flink's tables and overrides."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from sqlglot import exp

from patternops_core.definition.types import MAX_PRECISION, family
from patternops_core.sql.analysis import is_aggregate
from patternops_core.toolkit.transpiler.catalogue import ARITIES, Overload
from patternops_core.toolkit.transpiler.compiler import Compiler, Visitors
from patternops_core.toolkit.transpiler.dialects.flink import keys, shapes, subqueries
from patternops_core.toolkit.transpiler.dialects.flink.aggregates import FlinkAggregate
from patternops_core.toolkit.transpiler.dialects.flink.casts import FlinkCasts
from patternops_core.toolkit.transpiler.dialects.flink.datetimes import FlinkDatetimes
from patternops_core.toolkit.transpiler.dialects.flink.syntax import (
    TEXTS,
    po,
    quoted,
    sizes,
    typed,
    whole_arithmetic,
)
from patternops_core.toolkit.transpiler.functions import MOST_PLACES
from patternops_core.toolkit.transpiler.patterns import TOKEN, PatternCall
from patternops_core.toolkit.transpiler.renderer import Rules
from patternops_core.toolkit.transpiler.review import review_query
from patternops_core.toolkit.transpiler.scope import Scope, only
from patternops_core.toolkit.transpiler.shapes import outer_columns
from patternops_core.toolkit.transpiler.terms import (
    INT32,
    INT128,
    INTEGERS,
    INTERVAL,
    NULL,
    UNKNOWN,
    Table,
    Term,
    UnsupportedError,
    common_type,
    compared_type,
    digits_for,
    element_of,
    written,
)

_LONG_SQL = 120
_ENDS = {"trim": "true, true", "ltrim": "true, false", "rtrim": "false, true"}
_ROUNDING_MODES = {"floor": "FLOOR", "ceil": "CEILING", "trunc": "DOWN"}

# Each is a call of one of our functions, and `{}` stands for all the arguments.
_TEMPLATES = {
    "length text": "length({})",
    "length list(text)": "size({})",
    "strlen text": "byte_length({})",
    "octet_length binary": "byte_length({})",
    "lower text": "lower({})",
    "upper text": "upper({})",
    "left text integer": "left({})",
    "right text integer": "right({})",
    "substring text integer": f"substring({{}}, {2**32})",
    "substring text integer integer": "substring({})",
    "lpad text integer text": "pad({}, true)",
    "rpad text integer text": "pad({}, false)",
    **{f"{name} text": f"trim_spaces({{}}, {ends})" for name, ends in _ENDS.items()},
    **{f"{name} text text": f"trim({{}}, {ends})" for name, ends in _ENDS.items()},
    "repeat text integer": "repeat({})",
    "replace text text text": "replace({})",
    "translate text text text": "translate({})",
    "split_part text text integer": "split_part({})",
    "string_split text text": "split({})",
    "contains text text": "contains({})",
    "strpos text text": "position({})",
    "starts_with text text": "starts_with({})",
    "ends_with text text": "ends_with({})",
    **{f"md5 {type_}": "digest('MD5', {})" for type_ in ("text", "binary")},
    **{f"sha256 {type_}": "digest('SHA-256', {})" for type_ in ("text", "binary")},
    **{f"hex {type_}": "upper(po_lower_hex({}))" for type_ in ("text", "binary")},
    "unhex text": "unhex({})",
    "encode text": "encode({})",
    "decode binary": "decode({}, false)",
    "list_contains list(text) text": "holds({})",
    "list_extract list(text) integer": "item({})",
    "isfinite float": "is_finite({})",
    "isnan float": "is_nan({})",
    "sign float": "sign({})",
    **{f"{name} float": f"of_float('{name}', {{}})" for name in ("sqrt", "exp", "ln", "log10")},
    "make_date integer integer integer": "make_date({})",
}


class FlinkCompiler(FlinkCasts, FlinkDatetimes, Compiler):
    templates = _TEMPLATES
    aggregate = FlinkAggregate
    arities = ARITIES | dict.fromkeys(("strptime", "try_strptime"), range(2, 100))
    bare_numbers = (INT32, "integer")
    sorts_by_anything = rolls_up_alike = False
    has_unique_aliases = True

    admit = staticmethod(shapes.admit)
    visit_subquery = subqueries.scalar
    visit_exists = subqueries.exists
    against_rows = subqueries.against_rows

    def visitors(self) -> Visitors:
        return super().visitors() | {exp.Explode: self._unnested}

    def rules(self) -> Rules:
        return super().rules() | {"chr": self.character, "power": self._power}

    def term(self, node: exp.Expr, scope: Scope) -> Term:
        if not scope.origin and (query := node.parent_select) and not query.args.get("from_"):
            scope.origin = f"(values (1)) {self.fresh_name()} (c0)"  # Flink takes no WHERE without a FROM.
        if scope.grouped:  # A key is still its column, and hides an alias of that name.
            scope.grouped |= set(map(keys.plain, scope.grouped))
        term = keys.as_a_key(super().term(node, scope), node)
        # Flink would copy it to wherever its column is read, and the gate's layers would multiply that.
        if len(term.sql) > _LONG_SQL and term.type != INTERVAL and _is_a_plain_output(node):
            return Term(po("once", term.sql), term.type)
        return term

    def sortable(self, term: Term) -> str:
        return po("float_rank", term.sql) if term.type == "float" else term.sql

    def starred(self, term: Term, star: exp.Expr) -> Term:
        return keys.as_a_key(term, star)

    def fits_in_values(self, sql: str) -> bool:
        return bool(re.fullmatch(r"cast\(('[^']*'|[\w.-]+) as [\w(),]+\)|true|false", sql))

    def lateral(self, node: exp.Expr, subquery: Table, scope: Scope) -> str:
        if outer_columns(subquery.sql, scope):
            raise UnsupportedError(*shapes.LATERAL).at(node)
        return ""

    def semi_join(self, join: exp.Join, exists: str, scope: Scope) -> str:
        scope.filters.append(exists)
        return ""

    def text(self, text: str) -> Term:
        """Writes a cast, since a bare literal has a fixed length, to which Flink would pad others."""
        return replace(typed(quoted(text), "text"), constant=text)

    def number(self, digits: str, type_: str) -> Term:
        if type_ == "float":
            return Term(po("to_float", quoted(digits), "false"), type_)
        return super().number(digits, type_)

    def index(self, digits: str) -> Term:
        return typed(digits, INT32)

    def comparable(self, *terms: Term) -> list[str]:
        type_ = common_type(terms)
        if element_of(type_):
            raise UnsupportedError("comparing lists")
        if _are_too_wide(terms):
            return [po("exact_rank", each.sql) for each in terms]
        values = super().comparable(*terms)
        return [po("float_rank", each) for each in values] if type_ == "float" else values

    def comparison(self, operator: str, left: Term, right: Term) -> str:
        one, other = self.comparable(left, right)
        if operator in ("<", "<=", ">", ">=") and common_type([left, right]) in ("text", "json"):
            one, other = po("utf8", one), po("utf8", other)
        return f"({one} {operator} {other})"

    def visit_between(self, node: exp.Between, scope: Scope) -> Term:
        only(node, "this", "low", "high")
        terms = [self.term(node.args[key], scope) for key in ("this", "low", "high")]
        value, low, high = (self.convert(each, compared_type(terms)) for each in terms)
        return Term(
            f"({self.comparison('>=', value, low)} and {self.comparison('<=', value, high)})", "boolean"
        )

    def among(self, node: exp.In, value: str, others: Sequence[str]) -> str:
        return po("among", value, *others)

    def like(self, node: exp.Expr, negation: str, text: Term, pattern: Term, escape: Term | None) -> str:
        sign = written(escape, "an escape character") if escape else ""
        if sign[1:] or sign.isalpha():
            raise UnsupportedError("this ESCAPE", "write it after LIKE, with one sign")
        sides = (
            po("lower", each.sql) if isinstance(node, exp.ILike) else each.sql for each in (text, pattern)
        )
        return negation + po("like", *sides, quoted(sign))

    def negative(self, value: Term) -> Term:
        if isinstance(value.constant, int) and value.type != INT128:
            return replace(typed(str(-value.constant), value.type), constant=-value.constant)
        if value.type == "float":
            return Term(po("of_float", "'negative'", value.sql), "float")
        if value.type in (INT32, "integer", INTERVAL):
            return replace(value, sql=whole_arithmetic(0, "-", value.sql, value.type))
        return Term(super().negative(value).sql, value.type)

    def operand_as(self, term: Term, type_: str) -> Term:
        """Casts only a NULL, since our functions take every kind of exact number."""
        return self.convert(term, type_) if term.type == NULL else term

    def float_arithmetic(self, operator: str, one: str, other: str) -> str:
        return po("floating", one, quoted(operator), other)

    def exact_arithmetic(self, operator: str, one: str, other: str, type_: str) -> Term:
        if type_ in (INT32, "integer"):
            return Term(whole_arithmetic(one, operator, other, type_), type_)
        return Term(po("decimal", one, quoted(operator), other, *sizes(type_)), type_)

    def concatenated(self, values: Sequence[str], type_: str) -> Term:
        return Term(po("join" if type_ == "text" else "join_bytes", *values), type_)

    def scalar_call(self, node: exp.Expr, name: str, given: list[exp.Expr], scope: Scope) -> Term:
        if name == "if" and node.find(exp.Query):
            raise UnsupportedError("`if()`")
        return super().scalar_call(node, name, given, scope)

    def visit_array(self, node: exp.Array, scope: Scope) -> Term:
        items = [self.term(each, scope) for each in node.expressions]
        if any(each.type not in ("text", NULL, UNKNOWN) for each in items):
            raise UnsupportedError("a list of anything but texts")
        return Term(po("list", *(each.sql for each in items)), TEXTS)

    def _unnested(self, node: exp.Explode, scope: Scope) -> Term:
        """Makes it a join, which comes before any grouping or window, where DuckDB's comes after."""
        only(node, "this")
        items, query = self.taken_as(self.term(node.this, scope), TEXTS), node.parent_select
        chosen = [each.unalias() for each in query.expressions] if query else []
        if not query or [each for each in chosen if isinstance(each, exp.Explode)] != [node]:
            raise UnsupportedError("`unnest()` twice, or within an expression,")
        for each in query.walk():
            is_subquery = isinstance(each, exp.Query) and not each.find_ancestor(exp.From, exp.With)
            if each.parent_select is query and (
                is_subquery or is_aggregate(each) or isinstance(each, exp.Window | exp.Group | exp.Join)
            ):
                raise UnsupportedError("`unnest()` beside a join, grouping, window or subquery", "use a CTE")
        handle = self.fresh_name()
        scope.origin += f" cross join unnest({items.sql}) {handle} (c0)"
        return Term(f"{handle}.c0", "text")

    def is_ambiguous(self, overloads: Sequence[Overload], fitting: Sequence[Overload]) -> bool:
        return False

    def from_template(self, overload: Overload, values: Sequence[Term]) -> Term:
        sql = self.templates[overload.key].format(", ".join(each.sql for each in values))
        return Term(f"po_{sql}", overload.result)

    def regexp(self, call: PatternCall) -> Term:
        """Leaves the pattern to RE2/J, which reads all but `\\C` as DuckDB's RE2 does."""
        if r"\C" in TOKEN.findall(call.source):
            raise UnsupportedError(r"`\C` in a pattern", "write `.`")
        pattern = "".join(f"(?{each})" for each in call.flags.replace("g", "")) + call.source
        function = partial(po, f"regexp_{call.kind}", call.text, quoted(pattern))
        if call.is_a_test:
            return Term(function(), "boolean")
        if call.kind == "extract":
            if not re.fullmatch("[0-9]", call.existing_group()):
                raise UnsupportedError("a group beyond the ninth")
            return Term(function(call.group), "text")
        call.replacement_pieces()  # It refuses one that RE2/J would read otherwise.
        return Term(function(quoted(call.replacement), str("g" in call.flags)), "text")

    def choice(self, name: str, values: Sequence[Term]) -> Term:
        first, *rest = values
        if name != "coalesce":
            if element_of(first.type):
                raise UnsupportedError("comparing lists")
            return Term(po(name, *(each.sql for each in values)), first.type)
        if first.type == "boolean" and [each.sql for each in rest] in (["false"], ["true"]):
            return Term(f"({first.sql} is {'true' if rest[0].sql == 'false' else 'not false'})", "boolean")
        if any("po_" in each.sql for each in rest):  # Flink's own would compute them all, and one may fail.
            arms = " ".join(f"when {each.sql} is not null then {each.sql}" for each in values[:-1])
            return Term(f"(case {arms} else {rest[-1].sql} end)", first.type)
        return super().choice(name, values)

    def nullif(self, value: Term, other: Term) -> Term:
        if value.type == other.type and not element_of(value.type):
            return Term(po("unless_equal", value.sql, other.sql), value.type)
        return Term(
            f"(case when {self.comparison('=', value, other)} then null else {value.sql} end)", value.type
        )

    def concat_ws(self, *parts: Term) -> Term:
        return Term(po("join_present", *self.texts(parts)), "text")

    def numeric(self, term: Term, name: str) -> Term:
        return replace(super().numeric(term, name), constant=None)

    def absolute(self, value: Term) -> Term:
        sql = po("of_float", "'abs'", value.sql) if value.type == "float" else po("absolute", value.sql)
        return self.convert(Term(sql, "integer"), INT32) if value.type == INT32 else Term(sql, value.type)

    def whole(self, name: str, value: str, result: str) -> Term:
        name = name.removesuffix("ing")
        if result == "float":
            return Term(po("of_float", quoted(name), value), result)
        return Term(po("rounded", value, 0, quoted(_ROUNDING_MODES[name]), *sizes(result)), result)

    def rounded(self, value: Term, places: int, result: str) -> Term:
        if abs(places) > MOST_PLACES:
            raise UnsupportedError("rounding to these places", f"write a number, of at most {MOST_PLACES}")
        if result == UNKNOWN or (result in INTEGERS and places >= 0):
            return value
        if result == "float":
            return Term(po("rounded_float", value.sql, places), result)
        exact = "decimal(38,0)" if result in INTEGERS else result
        return self.convert(Term(po("rounded", value.sql, places, "'HALF_UP'", *sizes(exact)), exact), result)

    def _power(self, *given: Term) -> Term:
        base, exponent = (self.taken_as(each, "float").sql for each in given)
        return Term(po("floating", base, "'^'", exponent), "float")


def _is_a_plain_output(node: exp.Expr) -> bool:
    """Of a SELECT that has no clause which must write it alike."""
    query = node.parent.parent if isinstance(node.parent, exp.Alias) else None
    return isinstance(query, exp.Select) and not any(map(query.args.get, ("group", "distinct", "order")))


def _are_too_wide(terms: Sequence[Term]) -> bool:
    """Whether they are exact numbers that no one decimal holds. To compare those, Flink rounds them."""
    types = [each.type.replace(INT32, "integer") for each in terms]
    return (
        all(family(each) in (*INTEGERS, "decimal") for each in types) and digits_for(*types) > MAX_PRECISION
    )


review_sql = partial(review_query, FlinkCompiler)
