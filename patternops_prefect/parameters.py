"""A pipeline's parameters as the signature of its flow, from which Prefect makes the form, and back."""

import inspect
import keyword
from collections.abc import Collection, Mapping
from typing import Annotated, Any

from pydantic import WithJsonSchema

from patternops_core.contracts.plan import Plan
from patternops_core.definition.parameters import (
    FORCE_DESCRIPTION,
    WINDOW_PARAMETER,
    given_parameters,
)
from patternops_core.definition.pipeline import Parameter
from patternops_core.definition.types import family, parse_value
from patternops_core.policy.after import follows_windows

_NATIVE = {"integer": "integer", "float": "number", "boolean": "boolean"}
_RESERVED = frozenset({"cls", "return_state", "self", "wait_for", *keyword.kwlist})


def signature(plan: Plan) -> inspect.Signature:
    declared = plan.definition.parameters
    fields = [_field(_argument(name, declared), parameter) for name, parameter in declared.items()]
    if plan.sees_window:
        description = "A date on which the window starts, or a time within it. Empty: the last complete one."
        fields.append(_typed(WINDOW_PARAMETER, ["string", "null"], None, description))
    fields.append(_typed(force_argument(plan), ["boolean"], False, FORCE_DESCRIPTION))
    if follows_windows(plan):
        description = "The upstream run that has started this one. Leave it empty."
        fields.append(_typed(update_argument(plan), ["string", "null"], None, description))
    return inspect.Signature(fields)


def from_arguments(plan: Plan, arguments: Mapping[str, Any]) -> dict[str, str]:
    declared = plan.definition.parameters
    values = {name: arguments.get(_argument(name, declared)) for name in declared}
    return given_parameters(plan.definition, values)


def force_argument(plan: Plan) -> str:
    """Name the switch for `run --force`. Prefect takes no name that begins with `_`."""
    return _unused("force", plan.definition.parameters)


def update_argument(plan: Plan) -> str:
    """Name what the automation of `schedule.after` sets."""
    return _unused("upstream_run", plan.definition.parameters)


def _argument(name: str, declared: Collection[str]) -> str:
    return _unused(name, declared) if name in _RESERVED else name


def _unused(name: str, declared: Collection[str]) -> str:
    while name in declared:
        name += "_"
    return name


def _field(name: str, parameter: Parameter) -> inspect.Parameter:
    kind = family(parameter.type)
    # A decimal is text in the form, so that it never becomes a float; `--param` may still give a number.
    types = [_NATIVE[kind]] if kind in _NATIVE else ["string", "number"] if kind == "decimal" else ["string"]
    default: Any = inspect.Parameter.empty
    if parameter.default is not None:
        default = parse_value(parameter.default, kind) if kind in _NATIVE else parameter.default
    return _typed(name, types, default, parameter.description or f"Type: {parameter.type}")


def _typed(name: str, types: list[str], default: Any, description: str) -> inspect.Parameter:
    schema: dict[str, Any] = (
        {"anyOf": [{"type": each} for each in types]} if types[1:] else {"type": types[0]}
    )
    annotation = Annotated[Any, WithJsonSchema(schema | {"description": description})]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
