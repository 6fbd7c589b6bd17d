"""The `query` and `body` of a request: their `$name` values, and where a cursor goes in them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Annotated, Any

from pydantic import BeforeValidator, WithJsonSchema

from patternops_core.definition.document import Place
from patternops_core.definition.placeholders import DATE_PLACEHOLDER, as_text, formatted
from patternops_core.definition.types import Value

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


def texts_in(value: Any, place: Place = ()) -> Iterator[tuple[Place, str]]:
    if isinstance(value, str):
        yield place, value
    elif isinstance(value, dict | list | tuple):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from texts_in(item, (*place, step))


def names_in_text(text: str) -> list[str]:
    """Give the name if the whole text is `$name`, or else those of the dates in braces within it."""
    return [text[1:]] if _REFERENCE.fullmatch(text) else [name for name, _ in DATE_PLACEHOLDER.findall(text)]


def substituted(value: Any, values: Mapping[str, Value], zone: str, *, in_json: bool) -> Any:
    """Fill in a query or a body. In JSON, numbers keep their type, and `$$name` is the text `$name`."""
    if isinstance(value, dict):
        return {key: substituted(item, values, zone, in_json=in_json) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [substituted(item, values, zone, in_json=in_json) for item in value]
    if not isinstance(value, str):
        return value
    if _REFERENCE.fullmatch(value):
        return (as_json_value if in_json else as_text)(values[value[1:]])
    if in_json and value.startswith("$") and _REFERENCE.fullmatch(value[1:]):
        return value[1:]
    return DATE_PLACEHOLDER.sub(lambda found: formatted(values[found[1]], found[2], zone), value)


def as_json_value(value: Value) -> Value:
    return value if isinstance(value, int | float | Decimal) else as_text(value)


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
