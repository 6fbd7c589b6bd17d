"""The `query` and `body` of a request: their `$name` values, and where a cursor goes in them."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Annotated, Any

from pydantic import BeforeValidator, WithJsonSchema

from patternops_core.definition.document import Place

Query = Mapping[str, str | Sequence[str]]
Body = Mapping[str, Any]

_REFERENCE = re.compile(r"\$[a-z][a-z0-9_]*")
_SCALAR = {"type": ["string", "number", "boolean"]}


def _query_value(value: object) -> object:
    items = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(each, str) for each in items):
        raise ValueError("a parameter is one value, or a list of values that repeats it; JSON goes in `body`")
    return value


QueryValue = Annotated[
    str | tuple[str, ...],
    BeforeValidator(_query_value),
    WithJsonSchema({"anyOf": [_SCALAR, {"type": "array", "items": _SCALAR}]}),
]


def references(value: Any, place: Place = ()) -> Iterator[tuple[Place, str]]:
    """Yield the name in each value that is `$name`, at any depth, with its place."""
    if isinstance(value, str) and _REFERENCE.fullmatch(value):
        yield place, value[1:]
    elif isinstance(value, dict | list | tuple):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from references(item, (*place, step))


def substituted(value: Any, look_up: Callable[[str], Any], *, escapes: bool = False) -> Any:
    """Replace each value that is `$name`. With `escapes`, `$$name` stands for the text `$name`."""
    if isinstance(value, dict):
        return {key: substituted(item, look_up, escapes=escapes) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [substituted(item, look_up, escapes=escapes) for item in value]
    if not (isinstance(value, str) and value.startswith("$")):
        return value
    if _REFERENCE.fullmatch(value):
        return look_up(value[1:])
    return value[1:] if escapes and _REFERENCE.fullmatch(value[1:]) else value


def query_key(parameter: str, body: Body | None) -> str | None:
    """Give the key in the URL that a parameter stands for. None if it is a path in the body."""
    if body is None or parameter.startswith("?"):
        return parameter.removeprefix("?")
    return None


def with_value(holder: Any, path: str, value: Any) -> Any:
    """Copy a body, with a value at a dotted path. Raises a ValueError if something else is in the way."""
    step, _, rest = path.partition(".")
    if isinstance(holder, list) and step.isdecimal() and (at := int(step)) < len(holder):
        return [*holder[:at], with_value(holder[at], rest, value) if rest else value, *holder[at + 1 :]]
    if not (step and isinstance(holder := {} if holder is None else holder, dict)):
        raise ValueError("`body` has no mapping there")
    return {**holder, step: with_value(holder.get(step), rest, value) if rest else value}
