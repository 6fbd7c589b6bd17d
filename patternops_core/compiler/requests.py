"""Reviews what a stage puts into its `object`, `query` and `body`, and what it takes from a parent."""

import re
from collections.abc import Iterator, Mapping

from patternops_core.compiler.scope import Scope
from patternops_core.contracts.environment import Binding
from patternops_core.contracts.plan import StagePlan
from patternops_core.definition.document import Place
from patternops_core.definition.pipeline import PARENT_PREFIX, Acquire, Publish, Stage
from patternops_core.definition.placeholders import (
    DATE_PLACEHOLDER,
    PLACEHOLDER,
    format_problem,
    names_in,
    near_misses,
)
from patternops_core.definition.problems import advice, listed
from patternops_core.definition.requests import names_in_text, query_key, with_value
from patternops_core.policy.governance import refusals_to_send
from patternops_core.sql.analysis import WINDOW_PARAMETERS

_Problems = Iterator[tuple[Place, str]]
_Types = Mapping[str, str | None]
_HAS_OWN_SYNTAX = re.compile(r'\s*(query\b|\{\s*("|\w+\s*[({]))')
"""GraphQL or JSON, whose braces and dollar signs are not ours."""


def sent_columns(scope: Scope, name: str) -> tuple[str, ...]:
    """Give the columns of its parent that a stage with `per` puts into its requests."""
    acquire, known = scope.pipeline.stages[name].acquire, (*scope.pipeline.parameters, *WINDOW_PARAMETERS)
    return tuple(each for each in acquire.names if each not in known) if acquire and acquire.per else ()


def review_requests(scope: Scope, name: str, inputs: list[str], connection: Binding | None) -> None:
    stage = scope.pipeline.stages[name]
    use = stage.acquire or stage.publish
    if use is None or "parameters" in scope.reading.damaged_keys:
        return
    types: dict[str, str | None] = {key: each.type for key, each in scope.pipeline.parameters.items()}
    types |= dict.fromkeys(WINDOW_PARAMETERS, "timestamp")
    problems: list[tuple[Place, str]] = []
    if stage.acquire and stage.acquire.per:
        parent = scope.planned.get(inputs[0]) if inputs else None
        sent = sent_columns(scope, name)
        problems += _parent_problems(stage, stage.acquire, sent, parent, connection)
        # Only a run can tell whether an open parent has a column.
        possible = {} if parent and parent.columns_complete else dict.fromkeys(sent)
        types = possible | {each.name: each.type for each in (parent.columns if parent else ())} | types
    if stage.publish:
        types |= dict.fromkeys(stage.publish.split_by)  # `splitting` reviews these.
    problems += ((("object",), each) for each in _object_problems(scope, use, types))
    if stage.acquire:
        problems += _value_problems(stage.acquire, types)
    for place, message in problems:
        scope.document.report(("stages", name, "acquire" if stage.acquire else "publish", *place), message)


def _has(parent: StagePlan | None, name: str) -> bool:
    return bool(parent and any(each.name == name for each in parent.columns))


def _object_problems(scope: Scope, use: Acquire | Publish, types: _Types) -> Iterator[str]:
    fix = "declare it under `parameters`"
    if isinstance(use, Publish):
        fix += ", or list a column in `split_by`"
    for text, name in near_misses(use.object, types):
        example = f"{name}:%Y-%m-%d" if types[name] == "timestamp" else name
        yield f"`{text}` is not replaced in `object`; write it in braces, like `{{{example}}}`"
    for found in PLACEHOLDER.finditer(use.object):
        name, format_ = found[1], found[2]
        if name not in types:
            yield f"unknown placeholder `{{{name}}}`; {advice(name, types, fix)}"
        elif format_ is not None and (type_ := types[name]) and (problem := format_problem(format_, type_)):
            yield f"in `{found[0]}`, {problem}"
    edges = set(names_in(use.object)).intersection(WINDOW_PARAMETERS)
    if len(edges) == 1 and scope.pipeline.schedule.lookback and isinstance(use, Acquire):
        yield (
            "with a `lookback` a run covers several periods, and this would read only one; "
            "use `partition` for files or `query` for an endpoint, or remove `lookback`"
        )


def _value_problems(acquire: Acquire, types: _Types) -> _Problems:
    for place, text in acquire.texts:
        for name in (each for each in names_in_text(text) if each not in types):
            fix = advice(name, types, "declare it under `parameters`")
            as_text = f", or write `${text}` for that very text" * (place[0] == "body" and text[0] == "$")
            yield place, f"unknown parameter `${name}`; {fix}{as_text}"
        for name, format_ in DATE_PLACEHOLDER.findall(text):
            if (type_ := types.get(name)) and format_problem(format_, type_):
                yield place, f"`{name}` is {type_}, so it has no date format; write `${name}`"
        # It would be sent as it stands, and most APIs answer that with no rows.
        if (found := PLACEHOLDER.fullmatch(text)) and found[1] in types and not names_in_text(text):
            yield (
                place,
                f"here braces take a date with a format like `%Y-%m-%d`; for all else, write `${found[1]}`",
            )
        elif place[0] == "query" and not (names_in_text(text) or _HAS_OWN_SYNTAX.match(text)):
            for miss, name in near_misses(text, WINDOW_PARAMETERS):
                yield place, f"`{miss}` is not replaced within a text; write `{{{name}:%Y-%m-%d}}`"
    parameter = acquire.incremental.parameter if acquire.incremental else None
    try:
        if parameter and not query_key(parameter, acquire.body):
            with_value(acquire.body, parameter, None)
    except ValueError as error:
        yield ("incremental", "parameter"), f"{error}; write a path like `variables.since`"


def _parent_problems(
    stage: Stage,
    acquire: Acquire,
    sent: tuple[str, ...],
    parent: StagePlan | None,
    connection: Binding | None,
) -> _Problems:
    if not sent:
        yield (
            ("per",),
            "no column of the parent is used, so every request would be the same; put one in `object`, "
            "like `orders/{id}/items`, or in `query` or `body`, like `$id`",
        )
    if not acquire.copy_:
        yield ("copy",), "every reader would send all these requests again; remove this"
    for name in (each for each in acquire.names if each not in sent and _has(parent, each)):
        yield ("per",), f"`{name}` is both a parameter and a column of the parent; rename the parameter"
    if parent and connection:
        columns = [each for each in parent.columns if each.name in sent]
        yield from ((("per",), each) for each in refusals_to_send(parent.dataset, columns, connection))
    if not (incremental := acquire.incremental):
        return
    place: Place = ("incremental",)
    if not incremental.changes:
        yield (
            place,
            "one cursor for all parents would miss the older children of a new one; "
            f"use `incremental: {{changes: {acquire.per}}}`",
        )
        return
    if not set(acquire.names).isdisjoint(WINDOW_PARAMETERS):
        yield place, "each window has other children, even of an unchanged parent; remove `incremental`"
    if stage.write.mode == "history":
        yield place, "a history must see all children, to close those that have gone; remove `incremental`"
    if parent and parent.definition.in_place:
        yield (*place, "changes"), "a `copy: false` dataset keeps no changes; copy it"
    yield from ((place, each) for each in _child_problems(stage, sent))


def _child_problems(stage: Stage, sent: tuple[str, ...]) -> Iterator[str]:
    """Say what would keep stored children from being traced to their parents."""
    own, write = [f"{PARENT_PREFIX}{each}" for each in sent], stage.write
    if write.mode == "merge" and write.missing != "keep" and not set(own) <= set(write.key):
        yield (
            "a child of two parents would be stored under one, and removed with it; "
            f"add {listed([each for each in own if each not in write.key])} to `write.key`, "
            "or set `missing: keep`"
        )
    for name in own:
        if name in stage.columns and stage.columns[name].mask:
            yield f"`{name}` is masked, so a changed parent's children cannot be found; remove the mask"
