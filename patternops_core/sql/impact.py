"""What a change to a query, or to its inputs, can change in its result.

Lineage follows values. This also follows what picks rows, so that a changed filter reaches every column
and a changed expression only its own. It may find too much, but never too little.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from sqlglot import exp

from patternops_core.sql.analysis import dataset_of, function_name, is_aggregate, sources_of
from patternops_core.sql.dialect import AsWritten, as_written
from patternops_core.sql.lineage import Origins, Scope, Shape, Tracer

_EXPRESSION = ""
"""Stands in the place of a dataset, in an origin that is the text of a selected expression."""


@dataclass(frozen=True)
class Dependencies:
    """Input columns, and the query's own expressions. Where two queries agree in them, so do the results."""

    rows: Origins
    """What decides which rows there are."""
    shape: Shape
    """What decides each column's values."""


def dependencies(query: exp.Expr, datasets: Mapping[str, Shape]) -> Dependencies:
    """Trace a query that has been `normalised`."""
    tracer = _Influences(datasets)
    shape = tracer.query(query, Scope())
    return Dependencies(tracer.rows | {(_EXPRESSION, _without_selected(query))}, shape)


def normalised(
    tree: exp.Expr, datasets: Mapping[str, str] | None = None, columns: Mapping[str, str] | None = None
) -> exp.Expr:
    """Copy a query or a predicate without what has no meaning: case, quotes and spare brackets.

    `datasets` and `columns` give new names, by the old ones.
    """
    tree, datasets, columns = tree.copy(), datasets or {}, columns or {}
    for name in tree.find_all(exp.Identifier):
        # The keys of a struct keep their case in the value.
        if not (isinstance(name.parent, exp.PropertyEQ) and name.arg_key == "this"):
            name.set("this", name.name.lower())
            name.set("quoted", not name.name.isidentifier())
            if isinstance(name.parent, exp.Column | exp.Join | exp.Star) and name.arg_key != "table":
                name.set("this", columns.get(name.name, name.name))
    qualifiers = {}
    for table in tree.find_all(exp.Table):
        if old := dataset_of(table):
            table.meta["dataset"] = new = datasets.get(old, old)
            pipeline, _, stage = new.partition(".")
            if not table.alias:
                qualifiers[table.name] = stage
            table.set("this", exp.to_identifier(stage))
            table.set("db", exp.to_identifier(pipeline))
    for column in tree.find_all(exp.Column):
        if column.table in qualifiers:
            column.set("table", exp.to_identifier(qualifiers[column.table]))
    for node in list(tree.find_all(exp.Join, exp.Ordered, exp.Var, exp.Alias)):
        _drop_defaults(node)
    # Around a whole item, a whole condition or a single value, brackets group nothing.
    for bracket in list(tree.find_all(exp.Paren)):
        is_single = isinstance(bracket.this, exp.Column | exp.Paren) and bracket.arg_key != "expressions"
        if isinstance(bracket.parent, exp.Alias | exp.Where | exp.Having) or (
            is_single and isinstance(bracket.parent, exp.Binary) and not isinstance(bracket.parent, exp.Dot)
        ):
            bracket.replace(bracket.this)
    return tree


def _drop_defaults(node: exp.Expr) -> None:
    """Remove the words that a formatter adds or removes: INNER, OUTER, ASC and `a AS a`."""
    if isinstance(node, exp.Join) and node.kind in ("INNER", "OUTER"):
        node.set("kind", None)
    elif isinstance(node, exp.Ordered) and not node.args.get("desc"):
        node.set("desc", None)
    elif isinstance(node, exp.Var):
        node.set("this", node.name.upper())
    elif isinstance(node, exp.Alias) and isinstance(node.this, exp.Column) and node.this.name == node.alias:
        node.replace(node.this)


def formatted(tree: exp.Expr) -> str:
    """Write a query a clause or an item to the line, so that a diff shows only what has changed."""
    return tree.sql(AsWritten, pretty=True, comments=False, normalize_functions="lower")


class _Influences(Tracer):
    def __init__(self, datasets: Mapping[str, Shape]) -> None:
        super().__init__(datasets)
        self.rows: Origins = frozenset()

    def query(self, node: exp.Expr, outer: Scope) -> Shape:
        shape = super().query(node, outer)
        if not isinstance(node, exp.Select) and (node.args.get("limit") or node.args.get("offset")):
            self.rows |= shape.origins
        return shape

    def clauses(self, node: exp.Select, scope: Scope, shape: Shape) -> Origins:
        found = super().clauses(node, scope, shape)
        sources = Shape(tuple(column for each in scope.shapes for column in each.columns))
        for join in node.find_all(exp.Join):
            for name in join.args.get("using") or []:
                found |= Shape(tuple(sources.matching(name.name))).origins
            if join.method == "NATURAL":
                found |= sources.origins
        names = {each.name for key in ("group", "order") for each in _columns_in(node.args.get(key))}
        names |= {
            each.name for key in ("having", "qualify", "distinct") for each in _columns_in(node.args.get(key))
        }
        # In these clauses an alias may hide an input's column.
        found |= Shape(tuple(each for each in shape.columns if each.name in names)).origins
        distinct = node.args.get("distinct")
        if (distinct and not distinct.args.get("on")) or any(map(_multiplies_rows, node.expressions)):
            found |= shape.origins
        self.rows |= found | _by_position(node, shape)
        return found

    def combine(self, node: exp.SetOperation, left: Shape, right: Shape) -> Shape:
        if not isinstance(node, exp.Union) or node.args.get("distinct"):
            self.rows |= left.origins | right.origins
        return super().combine(node, left, right)

    def source(self, node: exp.Expr, scope: Scope) -> Shape:
        shape = super().source(node, scope)
        if not isinstance(node.this, exp.Identifier | exp.Query):  # Such as UNNEST.
            self.rows |= shape.origins
        return shape

    def unknown(self, node: exp.Expr, scope: Scope) -> Shape:
        shape = super().unknown(node, scope)
        self.rows |= shape.origins | {(_EXPRESSION, as_written(node))}
        return shape

    def item(self, item: exp.Expr, select: exp.Select, scope: Scope) -> Shape:
        shape = super().item(item, select, scope)
        if item.is_star:
            # A star passes columns on as they are, but for those that it replaces.
            star = item.this if isinstance(item, exp.Column) else item
            own = {each.alias: each for each in star.args.get("replace") or []}
        elif _is_plain_copy(item, select):
            own = {}
        else:
            own = {each.name: item for each in shape.columns}
        columns = (
            replace(each, origins=each.origins | {_mark(own[each.name], select, each.name)})
            if each.name in own
            else each
            for each in shape.columns
        )
        rest = shape.rest if shape.complete else shape.rest | {_mark(item, select)}
        return Shape(tuple(columns), shape.complete, rest)

    def origins(self, node: exp.Expr, scope: Scope) -> Origins:
        if isinstance(node, exp.Query):
            # What picks a subquery's rows decides only the value that it gives.
            outer, self.rows = self.rows, frozenset()
            found = self.query(node, scope).origins | self.rows
            self.rows = outer
            return found
        if isinstance(node, exp.Star) and node.parent and function_name(node.parent) == "count":
            return frozenset()
        if isinstance(node, exp.Star | exp.Columns | exp.PositionalColumn | exp.Column | exp.Identifier):
            return super().origins(node, scope)
        parts = list(node.iter_expressions())
        if isinstance(node, exp.Window) and (select := node.parent_select) and node.arg_key != "windows":
            parts += select.args.get("windows") or []
        return frozenset().union(*(self.origins(each, scope) for each in parts))


def _mark(item: exp.Expr, select: exp.Select, name: str = "") -> tuple[str, str]:
    """Name an expression together with the SELECT that has it."""
    steps, node = [], select
    while node.parent:
        steps.append(f"{node.arg_key}{node.index}")
        node = node.parent  # type: ignore[assignment]
    return _EXPRESSION, f"{'/'.join(steps)} {name} {as_written(item.unalias())}"


def _is_plain_copy(item: exp.Expr, select: exp.Select) -> bool:
    """Whether its origins say all. They do not of a struct's field, or in a self-join."""
    sources = [dataset_of(each) for each in sources_of(select)]
    is_outermost = select.parent is None and all(sources) and len(set(sources)) == len(sources)
    is_whole = isinstance(item, exp.Column) and item.table in (
        "",
        *(e.alias_or_name for e in sources_of(select)),
    )
    return is_outermost and is_whole


def _columns_in(clause: exp.Expr | None) -> list[exp.Column]:
    return list(clause.find_all(exp.Column)) if clause else []


def _multiplies_rows(item: exp.Expr) -> bool:
    return item.find(exp.Explode, exp.Unnest) is not None


def _by_position(node: exp.Select, shape: Shape) -> Origins:
    """What `group by 1`, `order by all` and the like stand for."""
    group, order, distinct = (node.args.get(key) for key in ("group", "order", "distinct"))
    on = distinct.args.get("on") if distinct else None
    keys = [*(group.expressions if group else ()), *(on.expressions if on else ())]
    keys += [each.this for each in order.expressions] if order else []
    if any(isinstance(each, exp.Var) or each.name.lower() == "all" for each in keys):
        return shape.origins
    places = {int(each.name) - 1 for each in keys if isinstance(each, exp.Literal) and each.is_int}
    is_all = bool(group and group.args.get("all"))
    if not shape.complete or len(shape.columns) != len(node.expressions):
        return shape.origins if places or is_all else frozenset()
    if is_all:
        places |= {at for at, item in enumerate(node.expressions) if not _aggregates(item)}
    return Shape(tuple(each for at, each in enumerate(shape.columns) if at in places)).origins


def _aggregates(item: exp.Expr) -> bool:
    inside = item.walk(prune=lambda node: isinstance(node, exp.Window | exp.Query))
    return any(map(is_aggregate, inside))


def _without_selected(query: exp.Expr) -> str:
    """Write a query without the items of its SELECTs, but for whether they make one row of many."""
    query = query.copy()
    for select in list(query.find_all(exp.Select)):
        select.set("expressions", [exp.convert(any(map(_aggregates, select.expressions)))])
    return as_written(query)
