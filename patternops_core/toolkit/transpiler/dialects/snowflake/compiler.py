"""Snowflake's tables and overrides."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import ClassVar

from sqlglot import exp

from patternops_core.definition.document import Place
from patternops_core.definition.pipeline import Stage
from patternops_core.definition.types import family
from patternops_core.sql.analysis import function_name, is_users
from patternops_core.sql.build import (
    CAST_MATCHED,
    COUNT_WITH_PREFIX,
    READ_12_HOURS,
    READ_DAY_FIRST,
    READ_MONTH_FIRST,
    WITHOUT_NULLS,
    operands_of,
)
from patternops_core.toolkit.transpiler.casts import cast_target, scale_of
from patternops_core.toolkit.transpiler.catalogue import ARITIES, STANDARD_TEMPLATES, Overload
from patternops_core.toolkit.transpiler.compiler import Compiler, Operations, Visitors
from patternops_core.toolkit.transpiler.dialects.snowflake import datetimes, lists, patterns, subqueries
from patternops_core.toolkit.transpiler.dialects.snowflake.aggregates import SnowflakeAggregate
from patternops_core.toolkit.transpiler.dialects.snowflake.casts import SnowflakeCasts
from patternops_core.toolkit.transpiler.dialects.snowflake.datetimes import SnowflakeDatetimes
from patternops_core.toolkit.transpiler.dialects.snowflake.syntax import INFINITY, quoted, typed, unless
from patternops_core.toolkit.transpiler.functions import SPACES, rounded_float
from patternops_core.toolkit.transpiler.renderer import Rules
from patternops_core.toolkit.transpiler.review import review_columns, review_query
from patternops_core.toolkit.transpiler.scope import Scope
from patternops_core.toolkit.transpiler.shapes import is_correlated
from patternops_core.toolkit.transpiler.terms import (
    INTEGERS,
    INTERVAL,
    NULL,
    Table,
    Term,
    UnsupportedError,
    compared_type,
    written,
)

_JOINING = ("concat", "concat_ws", "string_agg", "listagg")
_KEPT_SCALE = 12
"""Snowflake rounds a product to this many places, unless one of its factors has more."""
_SPACES = quoted(SPACES)
_NAN = "cast('NaN' as double)"
_KEPT = "case when {1} < 0 then greatest(length({0}) + {1}, 0) else {1} end"
_UTF8 = "try_hex_decode_string(hex_encode({0}))"


def _logarithm(sql: str) -> str:
    return f"case when {{0}} > 0 then {sql} when {{0}} = 0 then -{INFINITY} when {{0}} < 0 then {_NAN} end"


_TEMPLATES = STANDARD_TEMPLATES | {
    "length list(text)": "array_size(parse_json({0}))",
    "strlen text": "octet_length(to_binary({0}, 'UTF-8'))",
    # DuckDB changes case letter by letter, and Snowflake by Unicode's full rules.
    "lower text": "lower(translate({0}, '\u0130\u03a3', 'i\u03c3'))",
    "upper text": "upper(replace({0}, '\u00df', '\u1e9e'))",
    **{
        f"{name} text{' text' * given}": f"{name}(cast({{0}} as varchar), {'{1}' if given else _SPACES})"
        for name in ("trim", "ltrim", "rtrim")
        for given in (False, True)
    },
    "left text integer": f"left({{0}}, {_KEPT})",
    "right text integer": f"right({{0}}, {_KEPT})",
    "repeat text integer": "repeat({0}, greatest({1}, 0))",
    "contains text text": "contains({0}, {1})",
    "strpos text text": "position({1}, {0})",
    "starts_with text text": "startswith({0}, {1})",
    "ends_with text text": "endswith({0}, {1})",
    "sha256 text": "sha2({0}, 256)",
    "sha256 binary": "sha2({0}, 256)",
    "encode text": "to_binary({0}, 'UTF-8')",
    "decode binary": unless(f"{{0}} is not null and {_UTF8} is null", "conversion text", _UTF8),
    "try_decode binary": _UTF8,
    "unhex text": "hex_decode_binary({0})",
    "lower_hex binary": "lower(hex_encode({0}))",
    "hex text": "hex_encode({0})",
    "hex binary": "hex_encode({0})",
    "list_contains list(text) text": "contains(',' || substr({0}, 2), ',' || to_json(to_variant({1})))",
    # NaN is the greatest float, and equals itself.
    "isfinite float": f"abs({{0}}) < {INFINITY}",
    "isnan float": f"{{0}} = {_NAN}",
    "isinf float": f"abs({{0}}) = {INFINITY}",
    "sign float": f"cast(case when {{0}} = {_NAN} then 0 else sign({{0}}) end as bigint)",
    "sqrt float": f"case when {{0}} < 0 then {_NAN} else sqrt(abs({{0}})) end",
    "ln float": _logarithm("ln(abs(nullif({0}, 0)))"),
    "log10 float": _logarithm("log(10, abs(nullif({0}, 0)))"),
    "log2 float": _logarithm("log(2, abs(nullif({0}, 0)))"),
}


class SnowflakeCompiler(SnowflakeCasts, SnowflakeDatetimes, Compiler):
    templates = _TEMPLATES
    not_in_values = "select "
    aggregate = SnowflakeAggregate
    arities = ARITIES | {"ifnull": ARITIES["coalesce"]}
    null_treatments = (exp.IgnoreNulls,)
    bare_numbers = (*INTEGERS, "decimal")
    pattern_flags = "gi"
    float_operators: ClassVar = {
        "/": f"coalesce({{0}} / nullif({{1}}, 0), {{0}} * ({INFINITY} + {{1}}))",
        "//": "{0} / {1}",
    }
    gate_only = (*Compiler.gate_only, "list", "unhex")
    joins_literals = False

    regexp = staticmethod(patterns.regexp)
    visit_subquery = subqueries.scalar
    visit_exists = subqueries.exists
    against_rows = subqueries.against_rows

    def __init__(
        self,
        find_table: Callable[[exp.Table], Table],
        parameters: Mapping[str, str],
        zone: str = "UTC",
        bound: Callable[[str], str] = lambda name: "null",
        numbers: "itertools.count[int] | None" = None,
    ) -> None:
        """A session shares its `numbers`, so that an alias within a view never passes for an outer one."""
        super().__init__(find_table, parameters, zone, bound)
        self._numbers = numbers or self._numbers

    def visitors(self) -> Visitors:
        return super().visitors() | {
            exp.Null: lambda node, scope: Term("null", NULL),
            exp.Array: partial(lists.of_counts, self),
            exp.Bracket: self.visit_call,
        }

    def operations(self) -> Operations:
        return {
            CAST_MATCHED: self._matched_cast,
            READ_DAY_FIRST: partial(self._local_datetime, partial(datetimes.read_day, month_first=False)),
            READ_MONTH_FIRST: partial(self._local_datetime, partial(datetimes.read_day, month_first=True)),
            READ_12_HOURS: partial(self._local_datetime, datetimes.read_time),
            WITHOUT_NULLS: partial(lists.without_nulls, self),
            COUNT_WITH_PREFIX: partial(lists.count_with_prefix, self),
        }

    def _matched_cast(self, node: exp.TryCast, scope: Scope) -> Term:
        text = self.term(node.this, scope)
        if text.type != "text":
            return self.convert(text, cast_target(node), lenient=True)
        return self.from_matched_text(text.sql, cast_target(node))

    def _local_datetime(self, read: Callable[[str], str], node: exp.Expr, scope: Scope) -> Term:
        return Term(read(self.term(operands_of(node)["text"], scope).sql), "datetime")

    def rules(self) -> Rules:
        return super().rules() | {
            **{name: partial(self._padded, name) for name in ("lpad", "rpad")},
            "substring": self._substring,
            "translate": self._translate,
            "split_part": self._split_part,
        }

    def term(self, node: exp.Expr, scope: Scope) -> Term:
        term = super().term(node, scope)
        if term.type == INTERVAL and not _takes_an_interval(node.parent):
            raise UnsupportedError("an interval that is not added to a date or a time").at(node)
        if term.type == "float" and _is_text_for_a_user(node):
            raise UnsupportedError("a float as text", "cast it to a decimal first").at(node)
        return term

    def admit(self, query: exp.Expr) -> None:
        if isinstance(query, exp.Except | exp.Intersect) and not query.args.get("distinct"):
            raise UnsupportedError(f"{query.key.upper()} ALL", "number the duplicates first")
        if (ctes := query.args.get("with_")) and ctes.args.get("recursive"):
            raise UnsupportedError("a recursive CTE")
        counts = [each.expression for key in ("limit", "offset") if (each := query.args.get(key))]
        if counts and not (query.args.get("limit") and all(each and each.is_int for each in counts)):
            raise UnsupportedError("a LIMIT that is not a plain number, or OFFSET without LIMIT,")

    def lateral(self, node: exp.Expr, subquery: Table, scope: Scope) -> str:
        if is_correlated(node.this, subquery, scope):
            raise UnsupportedError("a lateral join", "join first, and then use QUALIFY").at(node)
        return ""

    def semi_join(self, join: exp.Join, exists: str, scope: Scope) -> str:
        if any(each.side in ("RIGHT", "FULL") for each in (join.parent or join).args.get("joins") or ()):
            raise UnsupportedError(f"{join.kind} JOIN beside a RIGHT or FULL one", "use a CTE").at(join)
        scope.filters.append(exists)
        return ""

    def like(self, node: exp.Expr, negation: str, text: Term, pattern: Term, escape: Term | None) -> str:
        """Always names an escape character, so that a backslash is plain, as it is in DuckDB."""
        sign = escape.constant if escape else None
        if escape and len(str(sign)) != 1:
            raise UnsupportedError("this ESCAPE", "write one character, after LIKE")
        if isinstance(node, exp.ILike):
            if escape and str(sign).isalpha():
                raise UnsupportedError("a letter as the ESCAPE of ILIKE", "use a sign such as `!`")
            text, pattern = self.call("lower", [text]), self.call("lower", [pattern])
        if sign:
            return f"{negation}({text.sql} like {pattern.sql} escape {quoted(str(sign))})"
        return f"{negation}({text.sql} like replace({pattern.sql}, '!', '!!') escape '!')"

    def number_arithmetic(self, operator: str, left: Term, right: Term, type_: str) -> Term:
        if operator == "%" and type_ == "float":
            what = "the remainder of floats, or of numbers that no one decimal holds,"
            raise UnsupportedError(what, "cast them to narrow decimals")
        if operator == "*" and family(type_) == "decimal":
            scales = [scale_of(each.type) for each in (left, right)]
            if sum(scales) > max(_KEPT_SCALE, *scales):
                raise UnsupportedError(f"a product with {sum(scales)} decimal places", "round its factors")
        if operator == "/" and isinstance(right.constant, int) and right.constant:
            operator, type_ = "//", "float"  # That needs no care for a zero.
        return super().number_arithmetic(operator, left, right, type_)

    def exact_arithmetic(self, operator: str, one: str, other: str, type_: str) -> Term:
        if operator == "//":  # Snowflake rounds a quotient of exact numbers.
            return typed(f"({one} - {one} % {other}) / {other}", type_)
        sql = f"{one} {operator} {other}"
        return Term(f"({sql})", type_) if type_ in INTEGERS else typed(sql, type_)

    def concatenated(self, values: Sequence[str], type_: str) -> Term:
        return Term(f"({' || '.join(values)})", type_)

    def is_ambiguous(self, overloads: Sequence[Overload], fitting: Sequence[Overload]) -> bool:
        return False

    def choice(self, name: str, values: Sequence[Term]) -> Term:
        return super().choice(name if name == "coalesce" else f"{name}_ignore_nulls", values)

    def nullif(self, value: Term, other: Term) -> Term:
        one, two = (self.convert(each, compared_type([value, other])).sql for each in (value, other))
        if one == value.sql:
            return Term(f"nullif({one}, {two})", value.type)
        return Term(f"case when {one} = {two} then null else {value.sql} end", value.type)

    def concat(self, *parts: Term) -> Term:
        """Snowflake's own is NULL if any part is."""
        texts = (f"coalesce({self.convert(each, 'text').sql}, '')" for each in parts)
        return Term(f"concat({', '.join(texts)})", "text")

    def concat_ws(self, *given: Term) -> Term:
        separator, *parts = given
        mark = self._as(separator, "text")
        marked = (Term(f"({mark} || {self.convert(each, 'text').sql})", "text") for each in parts)
        return Term(f"substr({self.concat(*marked).sql}, length({mark}) + 1)", "text")

    def _substring(self, given: Term, first: Term, count: Term | None = None) -> Term:
        text, start = self._as(given, "text"), self._as(first, "integer")
        if not all(isinstance(each.constant, int) and each.constant > 0 for each in (first, count or first)):
            # DuckDB counts places before the first character, and goes backwards by a negative length.
            start = f"case when {start} < 0 then length({text}) + {start} + 1 else {start} end"
            ends = f"{start}, {start} + {self._as(count, 'integer')}" if count else f"{start}, 1000000000"
            start = f"greatest(least({ends}), 1)"
            return Term(f"substr({text}, {start}, greatest(greatest({ends}) - {start}, 0))", "text")
        return Term(f"substr({text}, {start}{f', {count.constant}' if count else ''})", "text")

    def _padded(self, name: str, given: Term, width: Term, filling: Term) -> Term:
        count = (
            max(width.constant, 0)
            if isinstance(width.constant, int)
            else f"greatest({self._as(width, 'integer')}, 0)"
        )
        return Term(f"{name}({self._as(given, 'text')}, {count}, {self._as(filling, 'text')})", "text")

    def _translate(self, given: Term, old: Term, new: Term) -> Term:
        source, target = written(old, "an alphabet"), written(new, "an alphabet")
        return Term(
            f"translate({self._as(given, 'text')}, {quoted(source)}, {quoted(target[: len(source)])})", "text"
        )

    def _split_part(self, given: Term, separator: Term, place: Term) -> Term:
        if not (separator.constant and isinstance(place.constant, int) and place.constant):
            raise UnsupportedError("`split_part()` by a separator or a place that is computed, empty or 0")
        return Term(
            f"split_part({self._as(given, 'text')}, {self._as(separator, 'text')}, {place.constant})", "text"
        )

    def _as(self, term: Term, type_: str) -> str:
        return self.taken_as(term, type_).sql

    def whole(self, name: str, value: str, result: str) -> Term:
        return super().whole(name.removesuffix("ing"), value, result)

    def rounded(self, value: Term, places: int, result: str) -> Term:
        if result == "float" and places:
            return Term(rounded_float(value.sql, places, "cast('{!r}' as double)".format), result)
        return typed(f"round({value.sql}{f', {places}' * bool(places)})", result)


def _takes_an_interval(node: exp.Expr | None) -> bool:
    return isinstance(node, exp.Add | exp.Sub | exp.Paren) or (
        isinstance(node, exp.Anonymous) and node.name.lower() == "date_add"
    )


def _is_text_for_a_user(node: exp.Expr) -> bool:
    """The gate's text of a float need only read back, and may have more digits than DuckDB's."""
    reader = node.parent
    while isinstance(reader, exp.Paren | exp.Distinct | exp.Order):
        reader = reader.parent
    if reader is None or not is_users(reader):
        return False
    if isinstance(reader, exp.Cast):
        return cast_target(reader) == "text"
    return isinstance(reader, exp.DPipe) or function_name(reader) in _JOINING


review_sql = partial(review_query, SnowflakeCompiler)


def review_stage(stage: Stage) -> Iterator[tuple[Place, str]]:
    yield from review_columns(SnowflakeCompiler, patterns.translated, stage)
    for name, column in stage.columns.items():
        if column.type == "float" and column.mask in ("hash", "partial"):
            what = f"`{column.mask}` of a float"
            yield ("columns", name, "mask"), str(UnsupportedError(what, "declare it as a decimal"))
