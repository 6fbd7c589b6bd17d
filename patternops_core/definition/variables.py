"""`vars` and `for_each`: replaces variables and copies stages, so that the compiler sees ordinary ones."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

from patternops_core.definition import limits
from patternops_core.definition.bases import VARIABLE, merge
from patternops_core.definition.document import Document, Node, Substituted
from patternops_core.definition.pipeline import VERBS
from patternops_core.definition.problems import SourceText, advice, shortened

_Report = Callable[[int, str], None]


@dataclass(frozen=True)
class _Scope:
    variables: Mapping[str, Node]
    copy: str = ""
    resolving: tuple[str, ...] = ()


def expand(document: Document) -> None:
    top = document.root.value
    if not isinstance(top, dict):
        return
    given = top.pop("vars", None)
    variables = given.value if given and isinstance(given.value, dict) else {}
    if given and not (isinstance(given.value, dict) or given.is_null or given.value == ""):
        document.report_at(given, "`vars` must be a mapping of names to values")
    expansion, scope, known = _Expansion(document), _Scope(variables), len(document.problems)
    for key, node in top.items():
        if key == "stages" and isinstance(node.value, dict):
            top[key] = expansion.stages(node, scope)
        # A pipeline is found by its name without being read, and an `x-` key is used only through aliases.
        elif key != "pipeline" and not key.startswith("x-"):
            top[key] = expansion.node(node, scope, 2)
    if document.problems[known:]:  # What is left of an unknown variable would only add false problems.
        document.raise_problems()


class _Expansion:
    def __init__(self, document: Document) -> None:
        self._document = document
        self._values = self._characters = 0

    def stages(self, stages: Node, outer: _Scope) -> Node:
        """A stage that is written out adds to the copy of its name, which is how one table gets its masks."""
        assert isinstance(stages.value, dict)
        made: dict[str, tuple[Node, Node, _Scope]] = {}
        is_copied = {
            name: isinstance(each.value, dict) and "for_each" in each.value
            for name, each in stages.value.items()
        }
        places, order = {name: at for at, name in enumerate(stages.value)}, {}
        for written in sorted(stages.value, key=lambda name: not is_copied[name]):
            stage = stages.value[written]
            for scope in self._copies(stage, outer) if is_copied[written] else [outer]:
                key = self._key(stages.keys[written], scope)
                name = str(key.value)
                if name not in made:
                    made[name] = key, self.node(_without(stage, "for_each"), scope, 3), scope
                    order[name] = places[written]
                    continue
                first, copy, its_scope = made[name]
                if (
                    scope.copy
                    or not its_scope.copy
                    or (key.source is first.source and _is_whole_stage(stage, copy))
                ):
                    fix = "put a variable that differs into its name" if scope.copy else "rename one"
                    self._document.report_at(key, f"there is already a stage `{name}`; {fix}")
                elif stage.is_null:
                    del made[name]
                else:
                    own = self.node(stage, replace(its_scope, copy=""), 3)
                    made[name] = first, merge(self._document, copy, own, ("stages", name)), its_scope
        names = sorted(made, key=order.__getitem__)
        self._document.substitute = {name: partial(self._in_file, made[name][2]) for name in names}
        return replace(
            stages,
            value={name: made[name][1] for name in names},
            keys={name: made[name][0] for name in names},
        )

    def node(self, node: Node, scope: _Scope, depth: int) -> Node:
        self._count(node, depth, len(node.value) if isinstance(node.value, str) else 0)
        if isinstance(node.value, list):
            return replace(
                node, value=[self.node(each, scope, depth + 1) for each in node.value], copy=scope.copy
            )
        if isinstance(node.value, dict):
            values, keys = {}, {}
            for written, child in node.value.items():
                key = self._key(node.keys[written], scope, written)
                if (name := str(key.value)) in values:
                    self._document.report_at(key, f"duplicate key `{name}`; keep one")
                values[name], keys[name] = self.node(child, scope, depth + 1), key
            return replace(node, value=values, keys=keys, copy=scope.copy)
        node = replace(node, copy=scope.copy)
        if whole := VARIABLE.fullmatch(str(node.value)):
            return self._value(whole[1], scope, depth, partial(self._document.report_inside, node, 0)) or node
        return self._with_text(node, scope)

    def _key(self, key: Node, scope: _Scope, written: str | None = None) -> Node:
        return self._with_text(replace(key, value=written or key.value, copy=scope.copy), scope)

    def _with_text(self, node: Node, scope: _Scope) -> Node:
        done = self._substitute(str(node.value), scope, node, partial(self._document.report_inside, node))
        return (
            replace(node, value=done.text, substituted=done, style=node.style or '"') if done.spans else node
        )

    def _in_file(self, scope: _Scope, source: SourceText) -> Substituted:
        def report(offset: int, message: str) -> None:
            said = f"{message} ({scope.copy})" if scope.copy else message
            self._document.problems.append(source.problem_at(offset, said))

        return self._substitute(source.text, scope, self._document.root, report)

    def _substitute(self, text: str, scope: _Scope, at: Node, report: _Report) -> Substituted:
        spans = []

        def replacement(found: re.Match[str]) -> str:
            value = self._value(found[1], scope, 1, partial(report, found.start()))
            if value and (value.is_null or not isinstance(value.value, str)):
                report(
                    found.start(), f"`{found[1]}` is no text, so it can only be a whole value; give it one"
                )
            inserted = value.value if value and isinstance(value.value, str) else ""
            self._count(at, 1, len(inserted))
            spans.append((found.start(), found.end(), len(inserted)))
            return inserted

        return Substituted(text, VARIABLE.sub(replacement, text), tuple(spans))

    def _value(self, name: str, scope: _Scope, depth: int, report: Callable[[str], None]) -> Node | None:
        if name in scope.resolving or len(scope.resolving) >= limits.MAX_DEPTH:
            ring = " -> ".join((*scope.resolving, name))
            report(f"variables refer to each other without end: {ring}; remove one")
        elif name not in scope.variables:
            report(f"unknown variable `{name}`; {advice(name, scope.variables, 'give it under `vars`')}")
        else:
            return self.node(scope.variables[name], replace(scope, resolving=(*scope.resolving, name)), depth)
        return None

    def _copies(self, stage: Node, outer: _Scope) -> Iterator[_Scope]:
        assert isinstance(stage.value, dict)
        known = len(self._document.problems)
        given = self.node(stage.value["for_each"], outer, 4)
        items: list[dict[str, Node]] | None = None
        if isinstance(given.value, list) and all(isinstance(each.value, dict) for each in given.value):
            items = [each.value for each in given.value if isinstance(each.value, dict)]
        elif isinstance(given.value, dict) and len(given.value) == 1:
            ((name, values),) = given.value.items()
            items = [{name: each} for each in values.value] if isinstance(values.value, list) else None
        if items is None and not self._document.problems[known:]:
            self._document.report_at(
                stage.keys["for_each"],
                "`for_each` is one name with a list, like `{table: [a, b]}`, or a list of mappings, one "
                "for each copy",
            )
        if len(items or ()) > limits.MAX_STAGES:
            self._document.report_at(
                given, f"that is over the limit of {limits.MAX_STAGES} stages; split the file"
            )
            self._document.raise_problems()
        for number, item in enumerate(items or (), 1):
            named = (
                f"{name}: {shortened(each.value, 40)}"
                for name, each in item.items()
                if isinstance(each.value, str)
            )
            yield _Scope({**outer.variables, **item}, f"in the copy for {next(named, f'item {number}')}")

    def _count(self, at: Node, depth: int, characters: int) -> None:
        self._values += 1
        self._characters += characters
        if (
            depth > limits.MAX_DEPTH
            or self._values > limits.MAX_VALUES
            or self._characters > limits.MAX_EXPANDED_CHARACTERS
        ):
            self._document.report_at(
                at,
                "with its bases, variables and copies, the pipeline is over the limit of "
                f"{limits.MAX_VALUES:,} values, {limits.MAX_EXPANDED_CHARACTERS:,} characters or "
                f"{limits.MAX_DEPTH} levels; split "
                "it",
            )
            self._document.raise_problems()


def _is_whole_stage(stage: Node, copy: Node) -> bool:
    """Tell a stage that took a copy's name by mistake from one that changes some keys of the copy's verb."""
    own = stage.value if isinstance(stage.value, dict) else {}
    return any(verb not in copy.keys or isinstance(own[verb].value, str) for verb in own.keys() & set(VERBS))


def _without(node: Node, key: str) -> Node:
    if not isinstance(node.value, dict):
        return node
    return replace(node, value={name: each for name, each in node.value.items() if name != key})
