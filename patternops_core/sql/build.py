"""Small helpers for composing SQL as trees. Names and values go in as nodes, never as text."""

from collections.abc import Iterable
from functools import cache

import sqlglot
from sqlglot import exp

from patternops_core.contracts.relation import Relation
from patternops_core.definition.types import Value, family

DIALECT = "duckdb"
AMONG_FEW = "among_few"
OPERATION, _OPERAND = "operation", "operand"

# The names of operations. See `operation`.
CAST_MATCHED, WITHOUT_NULLS, COUNT_WITH_PREFIX = "cast_matched", "without_nulls", "count_with_prefix"
READ_DAY_FIRST, READ_MONTH_FIRST, READ_12_HOURS = "read_day_first", "read_month_first", "read_12_hours"

_SQL_TYPES = {
    "text": "TEXT",
    "integer": "BIGINT",
    "float": "DOUBLE",
    "boolean": "BOOLEAN",
    "date": "DATE",
    "timestamp": "TIMESTAMPTZ",
    "datetime": "TIMESTAMP",
    "time": "TIME",
    "binary": "BLOB",
    "json": "JSON",
}


def fill(template: str, **parts: exp.Expr | str | int) -> exp.Expr:
    """An expression of ours with its `$name` holes filled. Text and numbers become literals."""
    tree = exp.Paren(this=_parse(template).copy())
    for hole in list(tree.find_all(exp.Placeholder)):
        if (part := parts.get(hole.name)) is not None:
            node = exp.convert(part, copy=True)
            hole.replace(
                exp.Paren(this=node) if isinstance(node, exp.Binary | exp.Unary | exp.Predicate) else node
            )
    filled: exp.Expr = tree.this.pop()
    return filled


def operation(name: str, template: str, **parts: exp.Expr | str | int) -> exp.Expr:
    """Fill a template, and name it, so that a dialect that lacks its SQL can write the whole another way."""
    operands = {key: exp.convert(part, copy=True) for key, part in parts.items()}
    for key, node in operands.items():
        node.meta[_OPERAND] = key
    filled = fill(template, **operands)
    filled.meta[OPERATION] = name
    return filled


def operands_of(node: exp.Expr) -> dict[str, exp.Expr]:
    """Find the parts with which an `operation` was filled."""

    def is_operand(each: exp.Expr) -> bool:
        return each is not node and _OPERAND in each.meta

    return {each.meta[_OPERAND]: each for each in filter(is_operand, node.walk(prune=is_operand))}


def column(name: str, of: str | None = None) -> exp.Column:
    owner = None if of is None else exp.Identifier(this=of, quoted=True)
    return exp.Column(this=exp.Identifier(this=name, quoted=True), table=owner)


def named(expression: exp.Expr, name: str) -> exp.Expr:
    return exp.Alias(this=expression, alias=exp.Identifier(this=name, quoted=True))


def table(relation: Relation, alias: str = "") -> exp.Table:
    return exp.table_(relation.name, quoted=True, alias=alias or None)


def select(
    columns: Iterable[exp.Expr | str], source: Relation | exp.Query, alias: str = "", *, copy: bool = True
) -> exp.Select:
    """Without `copy`, a query becomes part of the result. Copying that of a wide table takes seconds."""
    items = [column(item) if isinstance(item, str) else item for item in columns]
    origin = (
        table(source, alias) if isinstance(source, Relation) else source.subquery(alias or "t", copy=copy)
    )
    return exp.Select(expressions=items).from_(origin, copy=False)


def select_values(values: Iterable[exp.Expr]) -> exp.Select:
    return exp.Select(expressions=[value.copy() for value in values])


def exists(source: Relation | exp.Query, alias: str, *conditions: exp.Expr) -> exp.Expr:
    return exp.Exists(this=select([exp.convert(1)], source, alias).where(*conditions))


def same(names: Iterable[str], left: str, right: str) -> exp.Expr:
    """Whether two rows agree in these columns, where NULL equals NULL."""
    pairs = [exp.NullSafeEQ(this=column(name, left), expression=column(name, right)) for name in names]
    return exp.and_(*map(exp.paren, pairs), wrap=False)


def equal(names: Iterable[str], left: str, right: str) -> exp.Expr:
    """As `same`, if one side has no NULL in them. An engine can then pass over most of the other side."""
    return exp.and_(*(exp.EQ(this=column(name, left), expression=column(name, right)) for name in names))


def joined_text(texts: Iterable[exp.Expr]) -> exp.Expr:
    """One text that differs whenever any of these does. Lengths keep ("ab", "c") apart from ("a", "bc")."""
    parts = [fill("coalesce(cast(length($text) as text) || ':' || $text, '-')", text=text) for text in texts]
    return exp.Concat(expressions=[exp.Literal.string(""), *parts], coalesce=True)


def sql_type(type_: str) -> exp.DataType:
    return _parse_type(type_).copy()


def cast(expression: exp.Expr, type_: str) -> exp.Expr:
    return exp.Cast(this=expression.copy(), to=sql_type(type_))


def as_type(name: str, own: str | None, wanted: str) -> exp.Expr:
    """Cast a column to a wider type. One that is missing, or text for want of a value, becomes NULL."""
    if own == wanted:
        return column(name)
    return named(cast(column(name) if own and own != "text" else exp.null(), wanted), name)


def try_cast(expression: exp.Expr, type_: str) -> exp.Expr:
    return exp.TryCast(this=expression.copy(), to=sql_type(type_))


def cast_matched(text: exp.Expr, type_: str) -> exp.Expr:
    """Build a TRY_CAST whose result is used only where the text has matched a pattern of the type."""
    node = try_cast(text, type_)
    node.meta[OPERATION] = CAST_MATCHED
    return node


def without_nulls(texts: Iterable[exp.Expr]) -> exp.Expr:
    """List those of the texts that are not NULL."""
    template = "list_filter($texts, lambda item: item is not null)"
    return operation(WITHOUT_NULLS, template, texts=exp.Array(expressions=list(texts)))


def count_with_prefix(texts: exp.Expr, prefix: str) -> exp.Expr:
    template = "len(list_filter($texts, lambda item: starts_with(item, $prefix)))"
    return operation(COUNT_WITH_PREFIX, template, texts=texts, prefix=prefix)


def literal(value: Value, type_: str) -> exp.Expr:
    if isinstance(value, bytes):
        return fill("unhex($digits)", digits=value.hex())
    return cast(exp.Literal.string(value_text(value)), type_)


def value_text(value: Value) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def any_of(conditions: Iterable[exp.Expr]) -> exp.Expr:
    """OR, as a balanced tree: hundreds of checks must not make it hundreds of levels deep."""
    terms = list(conditions)
    if len(terms) <= 1:
        return terms[0].copy() if terms else exp.false()
    half = len(terms) // 2
    return exp.Or(this=exp.Paren(this=any_of(terms[:half])), expression=exp.Paren(this=any_of(terms[half:])))


def count_distinct(value: exp.Expr, *, among_few: bool) -> exp.Expr:
    """A plain aggregate. `among_few` rows, an engine may have a way that takes less setting up."""
    count = exp.Count(this=exp.Distinct(expressions=[value.copy()]))
    count.meta[AMONG_FEW] = among_few
    return count


def count_where(condition: exp.Expr) -> exp.Expr:
    return fill("count(case when $condition then 1 end)", condition=condition)


@cache
def _parse(template: str) -> exp.Expr:
    return sqlglot.parse_one(template, dialect=DIALECT)


@cache
def _parse_type(type_: str) -> exp.DataType:
    return exp.DataType.build(type_ if family(type_) == "decimal" else _SQL_TYPES[type_], dialect=DIALECT)
