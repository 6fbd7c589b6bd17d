"""Takes a predicate apart, into the pieces that a source could apply by itself."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from sqlglot import exp

from patternops_core.sql.analysis import parse_predicate
from patternops_core.sql.dialect import as_written

Operator = Literal["<", "<=", ">", ">=", "in"]

_OPERATORS: dict[type[exp.Expr], tuple[Operator, Operator]] = {
    exp.EQ: ("in", "in"),
    exp.LT: ("<", ">"),
    exp.LTE: ("<=", ">="),
    exp.GT: (">", "<"),
    exp.GTE: (">=", "<="),
}


@dataclass(frozen=True)
class Comparison:
    column: str
    operator: Operator
    constants: tuple[exp.Expr, ...]


def conjuncts(predicate: str) -> list[str]:
    """The conditions that it joins with AND."""
    return [as_written(term) for term in _terms(predicate)]


def comparisons(predicate: str) -> Iterator[Comparison]:
    """Those of its conjuncts that compare a plain column with constants."""
    for term in _terms(predicate):
        readings: list[tuple[exp.Expr, Operator, list[exp.Expr]]] = []
        if operators := _OPERATORS.get(type(term)):
            readings = [
                (term.this, operators[0], [term.expression]),
                (term.expression, operators[1], [term.this]),
            ]
        elif isinstance(term, exp.In) and term.expressions:
            readings = [(term.this, "in", term.expressions)]
        elif isinstance(term, exp.Between) and not term.args.get("symmetric"):
            readings = [(term.this, ">=", [term.args["low"]]), (term.this, "<=", [term.args["high"]])]
        for subject, operator, others in readings:
            constant = not any(other.find(exp.Column, exp.Collate) for other in others)
            if constant and isinstance(subject, exp.Column) and not subject.table:
                yield Comparison(subject.name.lower(), operator, tuple(other.copy() for other in others))


def _terms(predicate: str) -> Iterator[exp.Expr]:
    pending = list(filter(None, [parse_predicate(predicate).tree]))
    while pending:
        term = pending.pop().unnest()
        if isinstance(term, exp.And):
            pending += [term.expression, term.this]
        else:
            yield term
