"""Column lineage: which input columns each output of a query is derived from.

Where a construct is not understood, its outputs are taken to derive from everything it can see.
So a class may follow too far, but never too short.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from sqlglot import exp

from patternops_core.contracts.relation import HIDDEN_COLUMNS
from patternops_core.definition.problems import advice
from patternops_core.sql.analysis import SqlIssue, dataset_of, function_name, offset_of, sources_of
from patternops_core.sql.binding import output_name

Origins = frozenset[tuple[str, str]]
"""Columns of datasets, each as (dataset, column)."""

_NONE: Origins = frozenset()
_COUNTS = ("count", "count_if", "countif", "approx_count_distinct")
_CLAUSES = ("where", "group", "having", "qualify", "order", "distinct")


@dataclass(frozen=True)
class Output:
    name: str
    origins: Origins = _NONE
    copied: bool = False
    """Its values are those of its origins, unchanged."""


@dataclass(frozen=True)
class Shape:
    """The columns of a dataset or a query."""

    columns: tuple[Output, ...] = ()
    complete: bool = True
    """If False, there may be more columns than these, and positions mean nothing."""
    rest: Origins = _NONE
    """What those further columns may be derived from."""

    @classmethod
    def of(cls, dataset: str, names: Iterable[str], *, complete: bool = True) -> Shape:
        return cls(tuple(Output(name, frozenset({(dataset, name)}), copied=True) for name in names), complete)

    @property
    def origins(self) -> Origins:
        return self.rest.union(*(column.origins for column in self.columns))

    def matching(self, name: str) -> list[Output]:
        return [column for column in self.columns if column.name.lower() == name.lower()]

    def outputs_for(self, names: Sequence[str]) -> list[Output]:
        """The lineage of the columns that the engine reports for this query."""
        if self.complete and len(names) == len(self.columns):
            return list(self.columns)
        guessed = Output("", self.origins if self.complete else self.rest)
        return [_merged(name, self.matching(name) or [guessed]) for name in names]


def trace(query: exp.Expr, datasets: Mapping[str, Shape]) -> tuple[Shape, list[SqlIssue]]:
    """A query's shape, and the columns that it names but that certainly do not exist."""
    tracer = Tracer(datasets)
    try:
        return tracer.query(query, Scope()), list(tracer.issues.values())
    except RecursionError:
        return _opaque(*datasets.values()), []


@dataclass
class Scope:
    outer: Scope | None = None
    ctes: dict[str, Shape] = field(default_factory=dict)
    sources: list[tuple[str, Shape]] = field(default_factory=list)
    aliases: list[Output] = field(default_factory=list)

    def chain(self) -> Iterator[Scope]:
        yield self
        if self.outer:
            yield from self.outer.chain()

    @property
    def shapes(self) -> list[Shape]:
        return [shape for _, shape in self.sources]


def _opaque(*shapes: Shape, also: Origins = _NONE) -> Shape:
    return Shape(complete=False, rest=also.union(*(shape.origins for shape in shapes)))


def _merged(name: str, outputs: Sequence[Output]) -> Output:
    origins = _NONE.union(*(output.origins for output in outputs))
    return Output(name, origins, all(output.copied for output in outputs))


def _renamed(shape: Shape, names: Sequence[str]) -> Shape:
    if not names:
        return shape
    if not shape.complete:
        return replace(_opaque(shape), columns=tuple(Output(name, shape.origins) for name in names))
    renamed = [replace(column, name=name) for column, name in zip(shape.columns, names, strict=False)]
    return Shape((*renamed, *shape.columns[len(names) :]))


class Tracer:
    def __init__(self, datasets: Mapping[str, Shape]) -> None:
        self.datasets = datasets
        self.issues: dict[int, SqlIssue] = {}

    def query(self, node: exp.Expr, outer: Scope) -> Shape:
        scope = Scope(outer)
        ctes = node.args.get("with_")
        for cte in ctes.expressions if ctes else ():
            self._define(cte, scope, recursive=bool(ctes and ctes.args.get("recursive")))
        if isinstance(node, exp.Select):
            return self._select(node, scope)
        if isinstance(node, exp.SetOperation):
            return self.combine(node, self.query(node.left, scope), self.query(node.right, scope))
        if isinstance(node, exp.Subquery) and not node.args.get("pivots"):
            return self.query(node.this, scope)
        return self.unknown(node, scope)

    def _define(self, cte: exp.CTE, scope: Scope, *, recursive: bool) -> None:
        name, body = cte.alias.lower(), cte.this
        if recursive:
            scope.ctes[name] = Shape(complete=False)
            if isinstance(body, exp.SetOperation):
                scope.ctes[name] = _renamed(self.query(body.left, scope), cte.alias_column_names)
        while (shape := _renamed(self.query(body, scope), cte.alias_column_names)) != scope.ctes.get(name):
            grew = not recursive or self._spread(shape) > self._spread(scope.ctes[name])
            scope.ctes[name] = shape
            if not (recursive and grew):
                break

    @staticmethod
    def _spread(shape: Shape) -> int:
        return len(shape.rest) + sum(len(column.origins) for column in shape.columns)

    def combine(self, node: exp.SetOperation, left: Shape, right: Shape) -> Shape:
        if not isinstance(node, exp.Union):
            return left
        if node.args.get("by_name"):
            names = dict.fromkeys(column.name.lower() for column in left.columns + right.columns)
            rest = [Output("", left.rest | right.rest)] if left.rest or right.rest else []
            columns = (_merged(name, left.matching(name) + right.matching(name) + rest) for name in names)
            return Shape(tuple(columns), left.complete and right.complete, left.rest | right.rest)
        if left.complete and right.complete and len(left.columns) == len(right.columns):
            pairs = zip(left.columns, right.columns, strict=True)
            return Shape(tuple(_merged(pair[0].name, pair) for pair in pairs))
        return _opaque(left, right)

    def _select(self, node: exp.Select, scope: Scope) -> Shape:
        for source in sources_of(node):
            scope.sources.append((source.alias_or_name.lower(), self.source(source, scope)))
        shapes = []
        for item in node.expressions:
            shapes.append(self.item(item, node, scope))
            scope.aliases.extend(shapes[-1].columns)
        columns = tuple(column for shape in shapes for column in shape.columns)
        rest = _NONE.union(*(shape.rest for shape in shapes))
        found = Shape(columns, all(shape.complete for shape in shapes), rest)
        self.clauses(node, scope, found)
        return found

    def clauses(self, node: exp.Select, scope: Scope, shape: Shape) -> Origins:
        """What the clauses that pick a SELECT's rows look at."""
        joins = node.args.get("joins") or []
        clauses = [*(node.args.get(key) for key in _CLAUSES), *(join.args.get("on") for join in joins)]
        return _NONE.union(*(self.origins(clause, scope) for clause in clauses if clause))

    def source(self, node: exp.Expr, scope: Scope) -> Shape:
        if node.args.get("pivots") or (node.parent and node.parent.args.get("pivots")):
            return self.unknown(node, scope)
        if dataset := dataset_of(node):
            shape = self.datasets.get(dataset, Shape(complete=False))
        elif isinstance(node, exp.Table) and (cte := self._cte(node, scope)):
            shape = cte
        elif isinstance(node, exp.Subquery | exp.Lateral) and isinstance(node.this, exp.Query):
            shape = self.query(node.this, scope)
        elif node.find(exp.Join):
            shape = self.unknown(node, scope)
        else:
            shape = _opaque(also=self.origins(node, scope))
        return _renamed(shape, node.alias_column_names)

    def _cte(self, node: exp.Table, scope: Scope) -> Shape | None:
        name = node.name.lower()
        return next((each.ctes[name] for each in scope.chain() if name in each.ctes), None)

    def unknown(self, node: exp.Expr, scope: Scope) -> Shape:
        tables = node.find_all(exp.Table)
        shapes = [self.datasets.get(dataset_of(table) or "") or self._cte(table, scope) for table in tables]
        return _opaque(*filter(None, shapes), *(shape for each in scope.chain() for shape in each.shapes))

    def item(self, item: exp.Expr, select: exp.Select, scope: Scope) -> Shape:
        if isinstance(item, exp.Star) or (isinstance(item, exp.Column) and item.is_star):
            return self._star(item, select, scope)
        name, value = output_name(item), item.unalias().unnest()
        if name and isinstance(value, exp.Column) and not value.is_star:
            return Shape((replace(self.resolve(value, scope), name=name),))
        origins = self.origins(item, scope)
        if name is None:
            return _opaque(also=origins)
        if isinstance(value, exp.Explode | exp.Unnest):
            # Unnesting a struct gives a column for each field, whatever the alias says.
            return Shape((Output(name, origins),) if item.alias else (), complete=False, rest=origins)
        return Shape((Output(name, origins),))

    def _star(self, item: exp.Expr, select: exp.Select, scope: Scope) -> Shape:
        star, qualifier = (item.this, item.table.lower()) if isinstance(item, exp.Column) else (item, "")
        joins = list(select.args.get("joins") or [])
        filters = {join.this.alias_or_name.lower() for join in joins if join.kind in ("SEMI", "ANTI")}
        shapes = [
            shape for alias, shape in scope.sources if qualifier in (alias, "") and alias not in filters
        ]
        excluded = star.args.get("except_") or []
        if not shapes or star.args.get("rename") or any(each.args.get("table") for each in excluded):
            return _opaque(*scope.shapes, also=self.origins(star, scope))
        dropped = {each.name.lower() for each in excluded}
        columns = [
            column for shape in shapes for column in shape.columns if column.name.lower() not in dropped
        ]
        if not qualifier:
            columns = _without_join_duplicates(columns, select)
        for new in star.args.get("replace") or []:
            output = Output(new.alias, self.origins(new, scope))
            columns = [output if old.name.lower() == new.alias.lower() else old for old in columns]
            columns += [] if output in columns else [output]
        complete = all(shape.complete for shape in shapes)
        return Shape(tuple(columns), complete, _NONE.union(*(shape.rest for shape in shapes)))

    def origins(self, node: exp.Expr, scope: Scope) -> Origins:
        """What an expression's value is derived from. Also checks every column that it names."""
        if isinstance(node, exp.Star | exp.Columns | exp.PositionalColumn):
            found = _opaque(*scope.shapes).rest
        elif isinstance(node, exp.Column) and not node.is_star:
            return self.resolve(node, scope).origins
        elif isinstance(node, exp.Identifier) and isinstance(node.parent, exp.Dot):
            return (self._lookup([node.name], scope) or Output("")).origins
        elif isinstance(node, exp.Query):
            return self.query(node, scope).origins
        else:
            found = _NONE
        parts = [(child, self.origins(child, scope)) for child in node.iter_expressions()]
        if isinstance(node, exp.Exists) or function_name(node) in _COUNTS:
            return _NONE
        if isinstance(node, exp.Window | exp.Filter):  # Partitions and filters pick rows, as WHERE does.
            parts = [part for part in parts if part[0] is node.this]
        return found.union(*(origins for _, origins in parts))

    def resolve(self, node: exp.Column, scope: Scope) -> Output:
        parts = [part.name for part in node.parts]
        found = self._lookup(parts, scope) or (self._lookup(parts[1:], scope) if len(parts) > 2 else None)
        if found is None and not node.find_ancestor(exp.Lambda, exp.Comprehension):
            known = [
                column.name for each in scope.chain() for shape in each.shapes for column in shape.columns
            ]
            message = f"unknown column `{'.'.join(parts)}`; {advice(node.name, dict.fromkeys(known))}"
            self.issues[offset_of(node)] = SqlIssue(offset_of(node), message)
            # The engine may know it all the same, as under the name that it gives the second of two alike.
            return Output(
                node.name, _opaque(*(shape for each in scope.chain() for shape in each.shapes)).rest
            )
        return found or Output(node.name)

    def _lookup(self, parts: list[str], scope: Scope) -> Output | None:
        """None only if no such column can exist."""
        possible: list[Shape] = []
        for each in scope.chain():
            aliased = [shape for alias, shape in each.sources if alias == parts[0].lower()]
            shapes, path = (aliased, parts[1:]) if aliased and len(parts) > 1 else (each.shapes, parts)
            found = [column for shape in shapes for column in shape.matching(path[0])]
            possible += [shape for shape in shapes if not shape.complete and not shape.matching(path[0])]
            if not found and path is parts:
                found = Shape(tuple(each.aliases)).matching(path[0]) or [
                    Output("", s.origins) for s in aliased
                ]
            if found or path[0].lower() in HIDDEN_COLUMNS:
                guesses = [Output("", shape.rest) for shape in possible if shape.rest]
                output = _merged(path[0], found + guesses)
                return replace(output, copied=output.copied and len(path) == 1)
        return Output(parts[-1], _NONE.union(*(shape.rest for shape in possible))) if possible else None


def _without_join_duplicates(columns: list[Output], select: exp.Select) -> list[Output]:
    """USING and NATURAL show each shared column once."""
    joins = [join for join in select.find_all(exp.Join) if join.parent_select is select]
    shared = {name.name.lower() for join in joins for name in join.args.get("using") or []}
    natural = any(join.method == "NATURAL" for join in joins)
    kept: dict[str | int, Output] = {}
    for index, column in enumerate(columns):
        key = column.name.lower() if natural or column.name.lower() in shared else index
        kept[key] = _merged(column.name, [kept[key], column]) if key in kept else column
    return list(kept.values())


def may_read(query: exp.Expr, column: str) -> bool:
    """It errs towards yes: a star counts, and so does the same name in another table."""
    stars = (
        each
        for each in query.find_all(exp.Star)
        if not (each.parent and function_name(each.parent) == "count")
    )
    names = (each.name.lower() for each in query.find_all(exp.Identifier))
    tables = {each.alias_or_name.lower() for each in query.find_all(exp.Table)}
    takes_unnamed = (
        query.find(exp.Columns, exp.PositionalColumn)
        or any(each.method == "NATURAL" for each in query.find_all(exp.Join))
        or any(not each.table and each.name.lower() in tables for each in query.find_all(exp.Column))
        or any(each.args.get("pivots") or each.alias_column_names for each in query.find_all(exp.Table))
    )
    return column.lower() in names or next(stars, None) is not None or bool(takes_unnamed)


def classes_in_reach(query: exp.Expr, columns: Iterable[tuple[str, Iterable[str]]]) -> frozenset[str]:
    """Of columns, each with its classes. A `dataframe` function could put any of them anywhere."""
    return frozenset(
        each for name, classes in columns if classes and may_read(query, name) for each in classes
    )
