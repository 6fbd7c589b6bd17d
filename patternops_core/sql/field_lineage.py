"""Follows the classes of JSON fields through a query, so that extracting another field inherits none.

It is column lineage with other origins: each is a class, with the path at which the value holds it.
Wherever a construct is not understood, the path becomes empty, and the whole value has the class.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from sqlglot import exp

from patternops_core.definition.fields import ANY
from patternops_core.sql.analysis import function_name
from patternops_core.sql.lineage import Origins, Output, Scope, Shape, Tracer
from patternops_core.sql.naming import loose_name

ANY_ITEM = -1


_Step = str | int | None
_EXTRACTS = (
    "json_extract",
    "json_extract_string",
    "json_extract_path",
    "json_extract_path_text",
    "json_value",
)
_STEP = re.compile(r'\.(?P<key>[^.\["*]+)|\."(?P<quoted>[^"\\]*)"|\[(?P<place>\d+)\]|(?P<item>\[\*\])|\.\*')


def remaining(path: str, step: str | int | None) -> set[str]:
    """Give what may be left of a path below a key, a place in a list, or with None any key.

    The empty path is the whole value. It errs towards a match: keys match as column names do, and a list may
    be one object, or the reverse.
    """
    if not path:
        return {""}
    first, _, rest = path.partition(".")
    if isinstance(step, int):
        if first == ANY or first.isdigit():
            return {rest} if first == ANY or step in (int(first), ANY_ITEM) else set()
        return {path}
    if first == ANY or (first.isdigit() and step != first):
        as_item = remaining(rest, step) if rest else set()
        return as_item | {rest} if first == ANY else as_item
    if step is None:
        return {rest}
    # A flattened record has keys like `gift.to`.
    own, steps = loose_name(step).split("."), path.split(".")
    return {".".join(steps[len(own) :])} if own == [*map(loose_name, steps[: len(own)])] else set()


def overlaps(path: str, steps: list[str]) -> bool:
    """Say whether the value at these steps holds a field, or lies within it."""
    paths = {path}
    for step in steps:
        paths = {left for each in paths for left in remaining(each, int(step) if step.isdigit() else step)}
    return bool(paths)


def placed_classes(classes: Iterable[str], fields: Iterable[tuple[str, str]]) -> Origins:
    """Give each of a column's classes with its path. One that no field accounts for is the whole value's."""
    placed = frozenset(fields)
    return placed | {(name, "") for name in set(classes) - {name for name, _ in placed}}


def trace_classes(
    query: exp.Expr, datasets: Mapping[str, Mapping[str, Origins]], known: Mapping[str, Shape]
) -> Shape:
    """Give a query's shape, with placed classes as origins. `datasets` has those of each input column."""
    shapes = {
        dataset: replace(
            shape,
            columns=tuple(replace(each, origins=datasets[dataset][each.name]) for each in shape.columns),
        )
        for dataset, shape in known.items()
    }
    try:
        return _FieldTracer(shapes).query(query, Scope())
    except RecursionError:
        return Shape(complete=False, rest=frozenset().union(*(shape.origins for shape in shapes.values())))


def classes_of(output: Output) -> Origins:
    """Paths count only if the output is known to be the very value that they lead into."""
    return output.origins if output.copied else _whole(output.origins)


def _whole(origins: Origins) -> Origins:
    return frozenset((name, "") for name, _ in origins)


def _below(origins: Origins, steps: Sequence[_Step]) -> Origins:
    for step in steps:
        origins = frozenset((name, left) for name, path in origins for left in remaining(path, step))
    return origins


class _FieldTracer(Tracer):
    def item(self, item: exp.Expr, select: exp.Select, scope: Scope) -> Shape:
        shape = super().item(item, select, scope)
        if len(shape.columns) != 1 or item.is_star or isinstance(item.unalias().unnest(), exp.Column):
            return shape
        placed = self._placed(item.unalias(), scope)
        return (
            shape
            if placed is None
            else replace(shape, columns=(Output(shape.columns[0].name, placed, True),))
        )

    def source(self, node: exp.Expr, scope: Scope) -> Shape:
        call = node if isinstance(node, exp.Unnest) else node.this
        names, is_plain = node.alias_column_names, not (node.args.get("pivots") or node.args.get("joins"))
        if is_plain and len(names) == 1 and isinstance(call, exp.Unnest):
            if (placed := self._placed(call, scope)) is not None:
                return Shape((Output(names[0], placed, True),))
        elif is_plain and not names and isinstance(call, exp.Func) and function_name(call) == "json_each":
            document, *path = call.expressions or [exp.null()]
            placed = self._extracted(document, path[0], scope) if path else self._placed(document, scope)
            if placed is not None:
                whole = frozenset(each for each in placed if not each[1])
                items = _below(placed, [ANY_ITEM]) | _below(
                    frozenset(each for each in placed if each[1][:1] != ANY), [None]
                )
                others = (Output(name, whole) for name in ("id", "parent", "fullkey", "path", "rowid"))
                values = [Output("value", items, True), Output("type"), Output("atom", items)]
                return Shape((Output("key", whole), *values, *others))
        return super().source(node, scope)

    def origins(self, node: exp.Expr, scope: Scope) -> Origins:
        placed = self._placed(node, scope)
        if isinstance(node, exp.Func) and function_name(node) == "json_array_length":
            return frozenset(each for each in self._placed(node.expressions[0], scope) or () if not each[1])
        return _whole(super().origins(node, scope) if placed is None else placed)

    def _placed(self, node: exp.Expr, scope: Scope) -> Origins | None:
        """Give the classes of a value that is a column or a part of one, and None for any other."""
        if isinstance(node, exp.Column) and not node.is_star:
            return classes_of(self.resolve(node, scope))
        if isinstance(node, exp.Paren):
            return self._placed(node.this, scope)
        if isinstance(node, exp.Cast) and node.to.sql("duckdb") in ("JSON", "JSON[]"):
            return self._placed(node.this, scope)
        if isinstance(node, exp.JSONExtract | exp.JSONExtractScalar) and not node.expressions:
            return self._extracted(node.this, node.expression, scope)
        if (
            isinstance(node, exp.Anonymous)
            and function_name(node) in _EXTRACTS
            and len(node.expressions) == 2
        ):
            return self._extracted(node.expressions[0], node.expressions[1], scope)
        if isinstance(node, exp.Explode | exp.Unnest):
            only, *others = node.iter_expressions()
            is_plain = all(isinstance(each, exp.TableAlias) for each in others) and not node.args.get(
                "offset"
            )
            placed = self._placed(only, scope) if is_plain else None
            return None if placed is None else _below(placed, [ANY_ITEM])
        return None

    def _extracted(self, document: exp.Expr, path: exp.Expr, scope: Scope) -> Origins | None:
        placed, steps = self._placed(document, scope), _steps(path)
        if placed is None or steps is None:
            return None
        found = _below(placed, steps)
        if None in steps or ANY_ITEM in steps:  # A wildcard gives a list of all that it matches.
            return frozenset((name, f"{ANY}.{path}".rstrip(".")) for name, path in found)
        return found


def _steps(path: exp.Expr) -> list[_Step] | None:
    if isinstance(path, exp.JSONPath):
        text = path.sql("duckdb")[1:-1]
    elif isinstance(path, exp.Literal):
        text = f"$[{path.name}]" if path.is_int else path.name
    else:
        return None
    if text.startswith("/"):
        steps = text[1:].split("/")
        return None if "~" in text or any(step.isdigit() for step in steps) else [*steps]
    if not text.startswith("$"):
        return [text] if text else None
    found = list(_STEP.finditer(text, 1))
    if "".join(each[0] for each in found) != text[1:]:
        return None
    return [
        int(each["place"]) if each["place"] else ANY_ITEM if each["item"] else each["key"] or each["quoted"]
        for each in found
    ]
