"""PostgreSQL's tables and overrides. The functions in `pg_temp` are the provider's helpers."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import ClassVar

from sqlglot import exp

from patternops_core.contracts.provider import ColumnTypes
from patternops_core.sql.analysis import offset_of
from patternops_core.sql.build import (
    READ_12_HOURS,
    READ_DAY_FIRST,
    READ_MONTH_FIRST,
    operands_of,
)
from patternops_core.toolkit.transpiler.catalogue import ARITIES, STANDARD_TEMPLATES, Overload
from patternops_core.toolkit.transpiler.compiler import NULL_SAFE, Compiler, Operations, Visitors
from patternops_core.toolkit.transpiler.dialects.postgres import datetimes, nested, patterns
from patternops_core.toolkit.transpiler.dialects.postgres.aggregates import PostgresAggregate
from patternops_core.toolkit.transpiler.dialects.postgres.casts import (
    PostgresCasts,
    convert,
    native,
    quoted,
    typed,
)
from patternops_core.toolkit.transpiler.dialects.postgres.datetimes import PostgresDatetimes
from patternops_core.toolkit.transpiler.functions import SPACES
from patternops_core.toolkit.transpiler.json_paths import JSON_ARROWS
from patternops_core.toolkit.transpiler.renderer import Rules
from patternops_core.toolkit.transpiler.review import review_columns, review_query
from patternops_core.toolkit.transpiler.scope import Scope, only
from patternops_core.toolkit.transpiler.terms import (
    INT128,
    INTEGERS,
    NULL,
    Term,
    UnsupportedError,
    compared_type,
    element_of,
)

VALUES_TABLE = "pg_temp.bound_values"
_SPACES = quoted(SPACES)

_TEMPLATES = STANDARD_TEMPLATES | {
    "length list(text)": "cardinality({0})",
    "lower text": "pg_temp.lower_case({0})",
    "upper text": "pg_temp.upper_case({0})",
    "trim text": f"btrim({{0}}, {_SPACES})",
    "ltrim text": f"ltrim({{0}}, {_SPACES})",
    "rtrim text": f"rtrim({{0}}, {_SPACES})",
    "trim text text": "btrim({0}, {1})",
    "ltrim text text": "ltrim({0}, {1})",
    "rtrim text text": "rtrim({0}, {1})",
    "left text integer": "left({0}, {1}::int)",
    "right text integer": "right({0}, {1}::int)",
    "lpad text integer text": "lpad({0}, {1}::int, {2})",
    "rpad text integer text": "rpad({0}, {1}::int, {2})",
    "repeat text integer": "repeat({0}, {1}::int)",
    "substring text integer": "pg_temp.part_of({0}, {1}, 1000000000)",
    "substring text integer integer": "pg_temp.part_of({0}, {1}, {2})",
    "split_part text text integer": "pg_temp.piece({0}, {1}, {2}::int)",
    "contains text text": "strpos({0}, {1}) > 0",
    "strpos text text": "strpos({0}, {1})",
    "starts_with text text": "starts_with({0}, {1})",
    "ends_with text text": "starts_with(reverse({0}), reverse({1}))",
    "ascii text": "ascii({0})",
    "chr int32": "chr({0})",
    "md5 binary": "md5({0})",
    "sha256 text": "encode(sha256(convert_to({0}, 'UTF8')), 'hex')",
    "sha256 binary": "encode(sha256({0}), 'hex')",
    "encode text": "convert_to({0}, 'UTF8')",
    "decode binary": "pg_temp.converted(pg_temp.read_utf8({0}), {0} is null, 'TEXT')",
    "try_decode binary": "pg_temp.read_utf8({0})",
    "lower_hex binary": "encode({0}, 'hex')",
    "hex text": "upper(encode(convert_to({0}, 'UTF8'), 'hex'))",
    "hex binary": "upper(encode({0}, 'hex'))",
    "unhex text": "pg_temp.converted(pg_temp.read_hex({0}), {0} is null, 'BINARY')",
    "string_split text text": "case when {0} is null then null "
    "when {1} is null or ({0} = '' and {1} <> '') then array[{0}] "
    "else string_to_array({0}, nullif({1}, '')) end",
    "list_contains list(text) text": "case when {1} is not null then {1} = any(array_remove({0}, null)) end",
    "isfinite float": "abs({0}) < 'Infinity'",
    "isnan float": "{0} = 'NaN'",
    "isinf float": "abs({0}) = 'Infinity'",
    "sign float": "case when {0} = 'NaN' then 0 else sign({0}) end",
    "sqrt float": "case when {0} < 0 then 'NaN' else sqrt(abs({0})) end",
    "ln float": "pg_temp.logarithm({0}, false)",
    "log10 float": "pg_temp.logarithm({0}, true)",
    "log2 float": "pg_temp.logarithm({0}, false) / ln(2::float8)",
    **datetimes.TEMPLATES,
}


class PostgresCompiler(PostgresCasts, PostgresDatetimes, Compiler):
    templates = _TEMPLATES
    aggregate = PostgresAggregate
    arities = ARITIES | {
        "concat_ws": range(2, 101),
        **dict.fromkeys(("json_type", "json_keys"), (1, 2)),
    }
    call_classes = JSON_ARROWS
    null_treatments = ()
    bare_numbers = INTEGERS
    pattern_flags = "gi"
    float_operators: ClassVar = {
        **dict.fromkeys(("/", "//"), "pg_temp.divide({0}, {1})"),
        "%": "pg_temp.remainder({0}, {1})",
    }
    gate_only = (*Compiler.gate_only, "json_merge_patch")
    joins_literals = False
    can_read_paths = True

    regexp = staticmethod(patterns.regexp)

    def visitors(self) -> Visitors:
        return super().visitors() | {
            exp.Explode: partial(nested.unnested, self),
            exp.ArrayFilter: partial(nested.filtered_list, self),
            exp.Transform: partial(nested.transformed_list, self),
            exp.Bracket: partial(nested.item, self),
        }

    def operations(self) -> Operations:
        return dict.fromkeys((READ_DAY_FIRST, READ_MONTH_FIRST, READ_12_HOURS), self._local_datetime)

    def rules(self) -> Rules:
        return super().rules() | {
            "date": lambda value: convert(value, "date"),
            **nested.RULES,
        }

    def fenced(self, query: str) -> str:
        return f"{query} offset 0"

    def text(self, text: str) -> Term:
        return replace(typed(quoted(text), "text"), constant=text)

    def visit_placeholder(self, node: exp.Placeholder, scope: Scope) -> Term:
        type_ = self.parameters.get(node.name, NULL)
        value = (
            f"(select cast(value as {native(type_)}) from {VALUES_TABLE} where name = {quoted(node.name)})"
        )
        return typed(value, type_)

    def visit_is(self, node: exp.Is, scope: Scope) -> Term:
        only(node, "this", "expression", "negate")
        test = "is not" if node.args.get("negate") else "is"
        if isinstance(node.expression, exp.Null):
            return Term(f"({self.term(node.this, scope).sql} {test} null)", "boolean")
        truth = self.condition(node.expression, scope)
        return Term(f"({self.condition(node.this, scope)} {test} {truth})", "boolean")

    def comparison(self, operator: str, left: Term, right: Term) -> str:
        if operator not in NULL_SAFE.values():
            return super().comparison(operator, left, right)
        one, other = (convert(each, compared_type([left, right])) for each in (left, right))
        if element_of(one.type):
            same = f"({one.sql} is not distinct from {other.sql})"
        else:
            # Arrays take NULL for equal to NULL, and unlike IS NOT DISTINCT FROM can be joined by hashing.
            same = f"(array[{one.sql}] = array[{other.sql}])"
        return same if operator == NULL_SAFE[exp.NullSafeEQ] else f"(not {same})"

    def like(self, node: exp.Expr, negation: str, text: Term, pattern: Term, escape: Term | None) -> str:
        if isinstance(node, exp.ILike):
            text, pattern = self.call("lower", [text]), self.call("lower", [pattern])
        return f"{text.sql} {negation}like {pattern.sql} escape {escape.sql if escape else quoted('')}"

    def exact_arithmetic(self, operator: str, one: str, other: str, type_: str) -> Term:
        is_wide = operator == "//" and type_ == INT128
        return typed(f"div({one}, {other})" if is_wide else f"{one} {operator[0]} {other}", type_)

    def concatenated(self, values: Sequence[str], type_: str) -> Term:
        return typed(" || ".join(values), type_)

    def read_call(self, node: exp.Expr) -> tuple[str, list[exp.Expr]]:
        if not isinstance(node, exp.WithinGroup):
            return super().read_call(node)
        (name, shares), (key, *others) = super().read_call(node.this), node.expression.expressions
        if name not in ("percentile_cont", "percentile_disc") or others or key.args.get("desc"):
            raise UnsupportedError("WITHIN GROUP, other than for a percentile in ascending order,")
        return name.replace("percentile", "quantile"), [key.this, *shares]

    def _local_datetime(self, node: exp.Expr, scope: Scope) -> Term:
        text, formats = (self.term(operands_of(node)[key], scope).sql for key in ("text", "formats"))
        return Term(f"pg_temp.read_local({text}, {formats})", "datetime")

    def is_ambiguous(self, overloads: Sequence[Overload], fitting: Sequence[Overload]) -> bool:
        return len(overloads) > 1

    def from_template(self, overload: Overload, values: Sequence[Term]) -> Term:
        return typed(self.templates[overload.key].format(*(each.sql for each in values)), overload.result)

    def choice(self, name: str, values: Sequence[Term]) -> Term:
        return typed(f"{name}({', '.join(each.sql for each in values)})", values[0].type)

    def nullif(self, value: Term, other: Term) -> Term:
        one, two = self.comparable(value, other)
        if value.type == other.type:
            return Term(f"nullif({one}, {two})", value.type)
        return typed(f"case when {one} = {two} then null else {value.sql} end", value.type)

    def concat(self, *parts: Term) -> Term:
        """Joins an array, since a function takes only 100 arguments."""
        return typed(f"array_to_string(array[{', '.join(self.texts(parts))}], '')", "text")

    def concat_ws(self, *parts: Term) -> Term:
        return typed(super().concat_ws(*parts).sql, "text")

    def absolute(self, value: Term) -> Term:
        return typed(f"abs({value.sql})", value.type)

    def rounded(self, value: Term, places: int, result: str) -> Term:
        if result == "float":
            return Term(f"pg_temp.round_float({value.sql}, {places})", result)
        return typed(f"round(cast({value.sql} as numeric), {places})", result)


def review_sql(
    tree: exp.Expr, tables: Mapping[str, ColumnTypes], parameters: ColumnTypes
) -> Iterator[tuple[int, str]]:
    yield from review_query(PostgresCompiler, tree, tables, parameters)
    for join in tree.find_all(exp.Join):
        if join.side == "FULL" and (on := join.args.get("on")) and not _equates_columns(on):
            error = UnsupportedError(
                "a FULL JOIN with no equality", "add an ANTI JOIN's rows to a LEFT JOIN's"
            )
            yield offset_of(on), str(error)


def _equates_columns(condition: exp.Expr) -> bool:
    """The server can make a full join only by hashing or merging."""
    node = condition.unnest()
    if isinstance(node, exp.And):
        return _equates_columns(node.left) or _equates_columns(node.right)
    if isinstance(node, exp.EQ | exp.NullSafeEQ):
        return bool(node.left.find(exp.Column)) == bool(node.right.find(exp.Column))
    return isinstance(node, exp.Boolean)


review_stage = partial(review_columns, PostgresCompiler, patterns.translated)
