"""A column's constraints: their names, and the condition under which a value breaks each."""

from sqlglot import exp

from patternops_core.definition.columns import Column
from patternops_core.definition.types import parse_value
from patternops_core.sql.build import fill, literal
from patternops_core.sql.conversion import as_text

CONSTRAINTS = ("required", "unique", "values", "min", "max", "pattern", "min_length", "max_length")

_BROKEN_WHEN = {
    "min": "$value < $bound",
    "max": "$value > $bound",
    "pattern": "not regexp_matches($value, $bound)",
    "min_length": "length($value) < $bound",
    "max_length": "length($value) > $bound",
}


def constraints_of(column: Column) -> list[str]:
    return [
        name
        for name in CONSTRAINTS
        if getattr(column, name) is not None and getattr(column, name) is not False
    ]


def broken_when(constraint: str, column: Column, value: exp.Expr, zone: str) -> exp.Expr:
    """For the constraints on a single value other than `required`. NULL gives NULL, and so passes."""

    def typed(text: str) -> exp.Expr:
        return literal(parse_value(text, column.type, zone), column.type)

    bound = getattr(column, constraint)
    if constraint == "values":
        return exp.not_(value.isin(*map(typed, bound)))
    if constraint in ("min", "max"):
        return fill(_BROKEN_WHEN[constraint], value=value, bound=typed(bound))
    return fill(_BROKEN_WHEN[constraint], value=as_text(value, column.type), bound=bound)
