"""What names mean at one place in a query."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from sqlglot import exp

from patternops_core.contracts.errors import TerminalError
from patternops_core.definition.problems import advice
from patternops_core.toolkit.transpiler.terms import UNKNOWN, Table, Term, UnsupportedError


@dataclass(frozen=True)
class Field:
    source: str
    name: str
    term: Term
    aggregated: bool = False

    def is_called(self, name: str, source: str = "") -> bool:
        return self.name.lower() == name.lower() and source.lower() in ("", self.source.lower())


@dataclass
class Scope:
    outer: Scope | None = None
    tables: Mapping[str, Table] = field(default_factory=dict)
    """The common table expressions in sight."""
    fields: list[Field] = field(default_factory=list)
    """What `*` stands for. A column that USING joins is there once."""
    qualified: list[Field] = field(default_factory=list)
    aliases: list[Field] = field(default_factory=list)
    windows: dict[str, exp.Expr] = field(default_factory=dict)
    grouped: set[str] | None = None
    """After grouping, the SQL of its keys. An alias then hides a column that is none of them."""
    is_open: bool = False
    aggregates: int = 0
    """How many aggregates and windows have been met, so that GROUP BY ALL can tell its keys."""
    origin: str = ""
    """The SQL after FROM. A dialect that has to turn a subquery into a join adds to it."""
    filters: list[str] = field(default_factory=list)
    """The conditions of WHERE."""

    def inner(self) -> Scope:
        return Scope(self, self.tables)

    def of_lambda(self, function: exp.Expr, *parameters: Term) -> Scope:
        """Gives the scope of a lambda's body."""
        pairs = zip(function.expressions, parameters, strict=False)
        return Scope(self, self.tables, [Field("", each.name, term) for each, term in pairs])

    def resolve(self, name: str, source: str) -> Term:
        if name == "*" and not any(each.is_called(name) for each in self.fields):
            raise UnsupportedError(f"`{source}.*` within an expression", "name a column")
        found = [each for each in (self.qualified if source else self.fields) if each.is_called(name, source)]
        if len({each.source for each in found}) > 1:
            raise TerminalError(f"the column `{name}` is ambiguous; put its table in front of it")
        alias = None if source else self.alias(name)
        if alias and (not found or (self.grouped is not None and found[0].term.sql not in self.grouped)):
            self.aggregates += alias.aggregated
            return Term("", UNKNOWN) if self.is_open else Term(alias.term.sql, alias.term.type)
        if found:
            return found[0].term
        if self.is_open:
            return Term("", UNKNOWN)
        if source and any(each.is_called(source) for each in self.fields):
            raise UnsupportedError("a field of a nested value")
        if self.outer and (self.outer.fields or self.outer.outer or self.outer.is_open):
            return self.outer.resolve(name, source)
        raise TerminalError(
            f"there is no column `{name}`; {advice(name, [each.name for each in self.fields])}"
        )

    def alias(self, name: str) -> Field | None:
        return next((each for each in reversed(self.aliases) if each.is_called(name)), None)

    @contextmanager
    def aggregating(self) -> Iterator[None]:
        """An aggregate's arguments are read before grouping."""
        grouped, self.grouped = self.grouped, None
        self.aggregates += 1
        yield
        self.grouped = grouped


def only(node: exp.Expr, *understood: str) -> None:
    """Refuses a node that has any other part, so that none is dropped in silence."""
    for key, value in node.args.items():
        if key not in understood and value not in (None, False, [], ""):
            error = UnsupportedError(f"{key.strip('_').replace('_', ' ').upper()} in {node.key.upper()}")
            raise error.at(value if isinstance(value, exp.Expr) else node)
