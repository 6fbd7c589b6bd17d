"""`extends`: lays a pipeline file over the bases that it names."""

import os
import re
from dataclasses import replace
from pathlib import Path

from patternops_core.definition.document import Document, Node, Place, parse_document, read_source
from patternops_core.definition.limits import MAX_BASES
from patternops_core.definition.model import model_at
from patternops_core.definition.pipeline import Pipeline
from patternops_core.definition.problems import DefinitionError, SourceText, shown_path

VARIABLE = re.compile(r"\$\{var:([^{}]*)\}")
_PROTECTIONS = ("mask", "class", "fields")


def base_paths(top: Node, root: Path) -> list[tuple[Node, Path]]:
    """Give the bases that a file names, in order."""
    named = top.value.get("extends") if isinstance(top.value, dict) else None
    nodes = (
        [] if named is None or named.is_null else named.value if isinstance(named.value, list) else [named]
    )
    return [(node, Path(os.path.normpath(root / str(node.value)))) for node in nodes]


def merge_bases(document: Document, root: Path) -> None:
    """Each file comes once, after the bases that it extends, and the last has the last word."""
    layers: dict[Path, Node] = {}

    def visit(top: Node, chain: list[Path]) -> None:
        for node, path in base_paths(top, root):
            if problem := _problem(node, path, root, chain, len(document.included)):
                document.report_at(node, problem)
                document.raise_problems()
            if path not in layers:
                visit(base := _read_base(document, path), [*chain, path])
                layers[path] = base

    visit(document.root, [document.source.path])
    merged, *later = [*layers.values(), document.root]
    for layer in later:
        merged = merge(document, merged, layer, ())
    if isinstance(merged.value, dict):
        merged.value.pop("extends", None)
    document.root = merged


def merge(document: Document, base: Node, own: Node, place: Place) -> Node:
    """Mappings merge key by key. Anything else replaces, and `null` removes."""
    if _may_hide_masks(base, own, place):
        document.report_at(
            own,
            "a variable stands for these columns here or in a base, so they could lose a mask; spell it out",
        )
    if isinstance(own.value, dict) and isinstance(base.value, str) and base.value and place[:1] != ("vars",):
        base = _long_form(base, place)
    if not (isinstance(base.value, dict) and isinstance(own.value, dict)):
        is_column = place[:1] + place[2:3] == ("stages", "columns") and len(place) == 4
        if is_column and (lost := [key for key in _PROTECTIONS if key in base.keys]):
            document.report_at(
                own,
                f"this would take `{lost[0]}` away from the column; write `{{type: …}}` to keep it, "
                f"or add `{lost[0]}: null`",
            )
        return own
    values, keys = dict(base.value), {**base.keys, **own.keys}
    for key, node in own.value.items():
        if key not in values:
            values[key] = node
        elif node.is_null:
            del values[key]
        else:
            values[key] = merge(document, values[key], node, (*place, key))
    return replace(own, value=values, keys=keys)


def _may_hide_masks(base: Node, own: Node, place: Place) -> bool:
    """Files are merged before variables are replaced, so a whole variable would replace or be replaced."""
    steps = place[:1] + place[2:3] + place[4:5]
    if not place or steps != ("stages", "columns", "fields")[: len(steps)] or len(place) > 6:
        return False
    is_variable = [
        bool(VARIABLE.fullmatch(str(each.value))) for each in (base, own) if isinstance(each.value, str)
    ]
    return any(is_variable) and (isinstance(base.value, dict) or is_variable[0]) and base.value != own.value


def _long_form(scalar: Node, place: Place) -> Node:
    """`write: merge` stands for `write: {mode: merge}`, to which keys can be added."""
    model = model_at(Pipeline, place)
    if not model.shorthand or model is model_at(Pipeline, place[:-1]):
        return scalar
    return replace(scalar, value={model.shorthand: scalar}, keys={model.shorthand: scalar})


def _problem(node: Node, path: Path, root: Path, chain: list[Path], count: int) -> str | None:
    if not (isinstance(node.value, str) and node.value):
        return "`extends` is a file, or a list of files"
    if "${var:" in node.value:
        return "`extends` cannot use a variable; name the file"
    if not path.resolve().is_relative_to(root.resolve()):
        return f"`{node.value}` lies outside the project; copy it in, and name it from the project's root"
    if path in chain:
        ring = " -> ".join(each.name for each in (*chain[chain.index(path) :], path))
        return f"files extend each other in a cycle: {ring}; remove one link"
    if count >= MAX_BASES:
        return f"that is over the limit of {MAX_BASES} bases; join some of them"
    if not path.is_file():
        return f"there is no file {shown_path(path)}; name a base from the project's root"
    return None


def _read_base(document: Document, path: Path) -> Node:
    try:
        base = parse_document(read_source(path))
    except DefinitionError as error:
        raise DefinitionError([*document.problems, *error.problems]) from None
    document.included.append(base.source)
    document.problems += base.problems
    _mark(base.root, base.source)
    if not isinstance(base.root.value, dict) or "pipeline" in base.root.value:
        document.report_at(
            base.root.keys.get("pipeline", base.root),
            "a base is a mapping with no `pipeline` key; move what is shared into a file of its own",
        )
        document.raise_problems()
    return base.root


def _mark(node: Node, source: SourceText) -> None:
    node.source = source
    children = [*node.value.values(), *node.keys.values()] if isinstance(node.value, dict) else node.value
    for child in () if isinstance(children, str) else children:
        _mark(child, source)
