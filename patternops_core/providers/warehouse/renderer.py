"""What the rendering of queries asks of an engine's own dialect."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping

from sqlglot import exp

from patternops_core.providers.warehouse.scope import Scope
from patternops_core.providers.warehouse.terms import Table, Term, UnsupportedError, shown, widens


class Renderer(ABC):
    def __init__(self, find_table: Callable[[exp.Table], Table], parameters: Mapping[str, str]) -> None:
        self.find_table = find_table
        self.parameters = parameters
        self._numbers = itertools.count()

    def fresh_name(self) -> str:
        return f"t{next(self._numbers)}"

    @abstractmethod
    def term(self, node: exp.Expr, scope: Scope) -> Term:
        """Raises UnsupportedError for whatever it does not know."""

    @abstractmethod
    def convert(self, term: Term, target: str) -> Term:
        """As DuckDB's CAST."""

    @abstractmethod
    def fenced(self, query: str) -> str:
        """The query, kept from being merged into the one that reads it."""

    def taken_as(self, term: Term, target: str) -> Term:
        if not widens(term, target):
            raise UnsupportedError(f"{shown(term.type)} in the place of {shown(target)}", "cast it")
        return self.convert(term, target)

    def condition(self, node: exp.Expr, scope: Scope) -> str:
        return self.taken_as(self.term(node, scope), "boolean").sql
