"""What the rendering of queries, aggregates and datetimes asks of a dialect. `Compiler` implements it."""

import itertools
import re
from abc import abstractmethod
from collections.abc import Callable, Mapping

from sqlglot import exp

from patternops_core.definition.types import family
from patternops_core.toolkit.transpiler.casts import Casts
from patternops_core.toolkit.transpiler.scope import Scope
from patternops_core.toolkit.transpiler.terms import (
    INTEGERS,
    Table,
    Term,
    UnsupportedError,
    common_type,
    compared_type,
    shown,
    widens,
)

Rules = dict[str, Callable[..., Term]]

_PROCESS_NUMBERS = itertools.count()


class Renderer(Casts):
    sorts_by_anything = True
    """Else what ORDER BY reads is selected first."""
    rolls_up_alike = True
    """Whether ROLLUP and its kin give a grand total even of no rows, and let HAVING read their keys."""
    last_clauses = ("limit", "offset")
    """In the order in which it wants them."""
    not_in_values = ""
    """A pattern for the SQL that the engine takes in no cell of VALUES."""
    has_unique_aliases = False
    """Whether no alias is used twice in a process, so that a column's SQL tells which query it belongs to."""

    def __init__(
        self,
        find_table: Callable[[exp.Table], Table],
        parameters: Mapping[str, str],
        zone: str = "UTC",
        bound: Callable[[str], str] = lambda name: "null",
    ) -> None:
        """Takes the parameters' types, and `bound`, which gives the SQL that stands for one."""
        super().__init__(zone)
        self.find_table, self.parameters, self.bound = find_table, parameters, bound
        self._numbers = _PROCESS_NUMBERS if self.has_unique_aliases else itertools.count()

    def fresh_name(self) -> str:
        return f"t{next(self._numbers)}"

    @abstractmethod
    def term(self, node: exp.Expr, scope: Scope) -> Term:
        """Raises UnsupportedError for whatever it does not know."""

    @abstractmethod
    def comparison(self, operator: str, left: Term, right: Term) -> str:
        """Compares two values as DuckDB does."""

    @abstractmethod
    def arithmetic(self, operator: str, left: Term, right: Term) -> Term:
        """Computes with DuckDB's result type."""

    def fenced(self, query: str) -> str:
        """Keeps the query from being merged into its reader, if that would copy its costly values."""
        return query

    def admit(self, query: exp.Expr) -> None:
        """Raises UnsupportedError for a form of query that the engine lacks."""
        return

    def sortable(self, term: Term) -> str:
        """What ORDER BY and USING compare in its place."""
        return term.sql

    def starred(self, term: Term, star: exp.Expr) -> Term:
        """A column that a star selects, for which `term` is not called."""
        return term

    def fits_in_values(self, sql: str) -> bool:
        """Tells whether it may be a cell of VALUES."""
        return not (self.not_in_values and re.search(self.not_in_values, sql))

    def lateral(self, node: exp.Expr, subquery: Table, scope: Scope) -> str:
        """Writes LATERAL only where it may be needed, since some engines have no such right or full join."""
        is_needed = any(each.term.sql in subquery.sql for each in scope.qualified)
        return "lateral " * (is_needed or not self.has_unique_aliases)

    def semi_join(self, join: exp.Join, exists: str, scope: Scope) -> str:
        return f" join (select 1) {self.fresh_name()} on {exists}"

    def operands(self, node: exp.Expr, scope: Scope) -> tuple[Term, Term]:
        return self.term(node.this, scope), self.term(node.expression, scope)

    def alike(self, *terms: Term) -> list[Term]:
        type_ = common_type(terms)
        return [self.convert(each, type_) for each in terms]

    def comparable(self, *terms: Term) -> list[str]:
        """Brings values to one type. Exact numbers stay as they are, which cannot round or overflow."""
        if all(family(each.type) in (*INTEGERS, "decimal") for each in terms):
            return [each.sql for each in terms]
        type_ = compared_type(terms)
        return [self.convert(each, type_).sql for each in terms]

    def taken_as(self, term: Term, target: str) -> Term:
        if not widens(term, target):
            raise UnsupportedError(f"{shown(term.type)} in the place of {shown(target)}", "cast it")
        return self.convert(term, target)

    def condition(self, node: exp.Expr, scope: Scope) -> str:
        return self.taken_as(self.term(node, scope), "boolean").sql
