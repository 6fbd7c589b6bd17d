"""DuckDB's dialect, with function calls kept as they are written.

sqlglot reads a call as the function of that name in any dialect, and writes it back its own way:
`to_char(d, 'MM')` loses its format, and `date_add(d, 1)` becomes a timestamp.
"""

import inspect
import re
from typing import Any

from sqlglot import exp
from sqlglot.dialects.duckdb import DuckDB
from sqlglot.errors import ErrorLevel
from sqlglot.generator import Generator as PlainGenerator
from sqlglot.tokenizer_core import Token, TokenType

if not inspect.getfile(PlainGenerator).endswith(".py"):
    raise RuntimeError(
        "sqlglot's compiled build is installed, and PatternOps cannot extend its classes; run "
        "`pip uninstall sqlglotc`, after which other packages use sqlglot as plain Python"
    )

_UNDERSTOOD = (
    "COLUMNS",
    "UNNEST",
)  # They change how many columns or rows there are, so lineage must know them.
_WITH_KEYWORDS = ("CAST", "TRY_CAST", "EXTRACT", "OVERLAY", "POSITION", "SUBSTRING", "TRIM")
_INTERVAL_KEYWORD = re.compile(
    r"(YEAR|QUARTER|MONTH|WEEK|DAY|HOUR|MINUTE|(MILLI|MICRO)?SECOND|DECADE)S?|CENTUR(Y|IES)|MILLENNI(UM|A)"
)
_TYPE_SIZE = re.compile(r"\([0-9,]+\)")
_SINGLE_PRECISION_BITS = 24

AGGREGATES = frozenset(
    name.lower()
    for function in exp.ALL_FUNCTIONS
    if issubclass(function, exp.AggFunc)
    for name in function.sql_names()
) | {
    "list",
    "mean",
    "product",
    "string_agg",
    "bool_and",
    "bool_or",
    "arg_min",
    "arg_max",
    "approx_count_distinct",
}


def _float_of_precision(type_: exp.DataType) -> exp.DataType:
    is_double = any(
        not bits.this.is_int or bits.this.to_py() > _SINGLE_PRECISION_BITS for bits in type_.expressions
    )
    return exp.DataType(this=exp.DType.DOUBLE if is_double else exp.DType.FLOAT, nested=False)


class AsWritten(DuckDB):
    def to_json_path(self, path: exp.Expr | None) -> exp.Expr | None:
        # sqlglot loses an escape in a path, and cannot write `..` back.
        if isinstance(path, exp.Literal) and re.match(r"\$.*(\.\.|\\)", path.name):
            return path
        return super().to_json_path(path)

    class Parser(DuckDB.Parser):  # type: ignore[misc, valid-type]
        FUNCTIONS = {name: DuckDB.Parser.FUNCTIONS[name] for name in _UNDERSTOOD}
        FUNCTION_PARSERS = {name: DuckDB.Parser.FUNCTION_PARSERS[name] for name in _WITH_KEYWORDS}
        TYPE_CONVERTERS = {**DuckDB.Parser.TYPE_CONVERTERS, exp.DType.FLOAT: _float_of_precision}

        def _parse_type(self, *args: Any, **kwargs: Any) -> Any:
            """Read `date '…'::text` as a date that becomes text. sqlglot casts in the other order."""
            start, kind = self._index, self._curr.token_type
            if kind not in self.TYPE_TOKENS or kind == TokenType.INTERVAL:
                return super()._parse_type(*args, **kwargs)
            ahead = "".join(token.text for token in self._tokens[start + 1 : start + 6])
            is_call = self._next.token_type == TokenType.L_PAREN and not _TYPE_SIZE.match(ahead)
            is_list = (kind, self._next.token_type) == (TokenType.ARRAY, TokenType.L_BRACKET)
            # sqlglot would try `date(…)` as a type first, which doubles the time with each level.
            if (is_call or is_list) and not (args or kwargs):
                return self._parse_column()
            type_ = self._parse_types(check_func=True, allow_identifiers=False)
            if type_ and self._curr.token_type == TokenType.STRING:
                return self._parse_column_ops(exp.Cast(this=self._parse_primary(), to=type_))
            self._retreat(start)
            return super()._parse_type(*args, **kwargs)

        def _parse_in(self, *args: Any, **kwargs: Any) -> Any:
            """Keep the list of `x in [a, b]`, in which a NULL does not make the answer NULL."""
            is_list = self._curr.token_type == TokenType.L_BRACKET
            test = super()._parse_in(*args, **kwargs)
            items = [test.args["query"]] if test.args.get("query") else test.expressions
            if is_list and not (items and all(each.is_number or each.is_string for each in items)):
                return exp.In(this=test.this, field=exp.Array(expressions=items))
            return test

        def _parse_paren(self) -> Any:
            """Keep `(1,)` a row, which would be written back as `(1)`."""
            inner = super()._parse_paren()
            if isinstance(inner, exp.Tuple) and len(inner.expressions) == 1:
                return exp.Anonymous(this="row", expressions=inner.expressions)
            return inner

    class Generator(DuckDB.Generator):  # type: ignore[misc, valid-type]
        MULTI_ARG_DISTINCT = True  # In `string_agg(distinct s, '|')` the comma parts arguments.

        # DuckDB's own rewrite these by the kind of function, and drop them from one that they do not know.
        def ignorenulls_sql(self, expression: exp.IgnoreNulls) -> str:
            return PlainGenerator.ignorenulls_sql(self, expression)

        def respectnulls_sql(self, expression: exp.RespectNulls) -> str:
            return PlainGenerator.respectnulls_sql(self, expression)

        def withingroup_sql(self, expression: exp.WithinGroup) -> str:
            return PlainGenerator.withingroup_sql(self, expression)

        def not_sql(self, expression: exp.Not) -> str:
            """Bracket `a not in (…)` as an operand, since it is written with NOT in front."""
            sql, parent = PlainGenerator.not_sql(self, expression), expression.parent
            is_operand = isinstance(parent, exp.Binary | exp.Between) or (
                isinstance(parent, exp.In) and expression.arg_key == "this"
            )
            return (
                f"({sql})" if is_operand and not isinstance(parent, exp.Connector | exp.PropertyEQ) else sql
            )

        def join_sql(self, expression: exp.Join, *args: Any, **kwargs: Any) -> str:
            """Keep a comma before UNNEST, which binds less tightly than the JOIN that it would become."""
            if not any(value for name, value in expression.args.items() if name != "this"):
                return PlainGenerator.join_sql(self, expression)
            return str(super().join_sql(expression, *args, **kwargs))

        def interval_sql(self, expression: exp.Interval) -> str:
            """Keep a unit such as `mon` inside the quotes. Outside them it would be an alias."""
            amount, unit = expression.this, expression.unit
            if (
                amount
                and amount.is_string
                and isinstance(unit, exp.Var)
                and not _INTERVAL_KEYWORD.fullmatch(unit.name.upper())
            ):
                return f"INTERVAL {self.sql(exp.Literal.string(f'{amount.name} {unit.name}'))}"
            return str(super().interval_sql(expression))

        def extract_sql(self, expression: exp.Extract) -> str:
            # sqlglot refuses an instant, for fear that it comes from another dialect.
            if expression.expression.is_type(exp.DType.TIMESTAMPTZ):
                return PlainGenerator.extract_sql(self, expression)
            return str(super().extract_sql(expression))


_DIALECT = AsWritten()


def parse(tokens: list[Token], text: str) -> list[exp.Expr]:
    statements = AsWritten.Parser(dialect=_DIALECT).parse(tokens, text)
    return [each for each in statements if each is not None and not isinstance(each, exp.Semicolon)]


def as_written(tree: exp.Expr, generator: type[PlainGenerator] = AsWritten.Generator) -> str:
    """Raises UnsupportedError where sqlglot would otherwise leave something out with a warning."""
    return generator(dialect=_DIALECT, comments=False, unsupported_level=ErrorLevel.RAISE).generate(tree)
