"""The half of a back end that only renders. Relations are queries that it remembers, or tables."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence

import pyarrow as pa
from sqlglot import exp

from patternops_core.contracts.relation import Relation
from patternops_core.toolkit.transpiler.queries import converted, render_query
from patternops_core.toolkit.transpiler.renderer import Renderer
from patternops_core.toolkit.transpiler.scope import Scope
from patternops_core.toolkit.transpiler.terms import (
    NULL,
    Table,
    Term,
    UnsupportedError,
    common_type,
    neutral,
)


class RenderingBackend(ABC):
    def __init__(self) -> None:
        self._tables: dict[str, Table] = {}
        self._numbers = itertools.count()

    def define(self, function: Callable[[pa.Array], pa.Array]) -> str:
        raise UnsupportedError("a function in Python, such as a scrubber's,", "use the embedded engine")

    def describe(self, query: exp.Query) -> list[tuple[str, str]]:
        return [(name, neutral(type_)) for name, type_ in self._checked(self._render(query)).columns]

    def view(self, query: exp.Query, names: Sequence[str | None]) -> Relation:
        table = self._render(query)
        kept = [
            (index, name, neutral(type_))
            for index, (name, (_, type_)) in enumerate(zip(names, table.columns, strict=True))
            if name is not None
        ]
        sql = converted(self._renderer(self._tables), table, [(index, type_) for index, _, type_ in kept])
        return self._register(Table(f"({sql})", tuple((name, type_) for _, name, type_ in kept)))

    def _register(self, table: Table) -> Relation:
        name = f"_relation_{next(self._numbers)}"
        self._tables[name] = table
        return Relation(name, {column: neutral(type_) for column, type_ in table.columns})

    def _render(self, query: exp.Query) -> Table:
        return render_query(self._renderer(self._tables), query, Scope())

    def _united(self, parts: Sequence[Table]) -> Relation:
        """Register the union of these tables, with columns matched by name."""
        types: dict[str, str] = {}
        for name, type_ in itertools.chain.from_iterable(part.columns for part in parts):
            types[name] = common_type([Term("", types.get(name, NULL)), Term("", type_)])
        renderer, selects = self._renderer(self._tables), []
        for part in parts:
            places = {name: index for index, (name, _) in enumerate(part.columns)}
            selects.append(
                converted(renderer, part, [(places.get(name), type_) for name, type_ in types.items()])
            )
        return self._register(Table(f"({' union all '.join(selects)})", tuple(types.items())))

    def _checked(self, table: Table) -> Table:
        """Have the engine check a query now, where that is cheap."""
        return table

    @abstractmethod
    def _renderer(self, tables: Mapping[str, Table]) -> Renderer: ...
