"""A pipeline's parameters as run config. They are a resource, so that one value serves every step.

The launchpad reads config as YAML 1.2, holds each number as a float, and writes it out again for a server
that reads YAML 1.1. Not every value comes through that unchanged.
"""

import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

import dagster as dg
from yaml import ScalarNode
from yaml.resolver import Resolver

from patternops_core.contracts.plan import Plan
from patternops_core.definition.parameters import (
    FORCE_DESCRIPTION,
    FORCE_PARAMETER,
    WINDOW_PARAMETER,
    given_parameters,
)
from patternops_core.definition.pipeline import Parameter
from patternops_core.definition.problems import UsageError
from patternops_core.definition.types import family, parse_value

_EXACT = "exact"
_LARGEST_SAFE_INTEGER = 2**53 - 1
_SAFE_FLOAT_DIGITS = 15
_SCHEMAS: dict[str, Any] = {
    "integer": dg.ScalarUnion(int, {_EXACT: dg.Field(str, description="A long integer, in quotes.")}),
    "float": float,
    "boolean": bool,
    # No Dagster type takes both a number and text, so the core checks these two.
    "decimal": Any,
    "json": Any,
}
_NOT_TEXT_IN_YAML_1_2 = re.compile(
    r"~|null|true|false|0o[0-7]+|0x[0-9a-f]+|[-+]?(\.inf|\.nan|(\.[0-9]+|[0-9]+(\.[0-9]*)?)(e[-+]?[0-9]+)?)|",
    re.IGNORECASE,
)


class Parameters(dg.ResourceDefinition):
    """One pipeline's. No other's job needs it."""


def resource_key(plan: Plan) -> str:
    return f"{plan.name}_parameters"


def parameter_resources(plan: Plan) -> dict[str, dg.ResourceDefinition]:
    fields = {name: _field(parameter) for name, parameter in plan.definition.parameters.items()}
    if plan.sees_window:
        description = "For a run with no partition: a date on which the window starts, or a time within it."
        fields[WINDOW_PARAMETER] = dg.Field(str, is_required=False, description=description)
    fields[FORCE_PARAMETER] = dg.Field(bool, is_required=False, description=FORCE_DESCRIPTION)
    return {resource_key(plan): Parameters(lambda context: context.resource_config, config_schema=fields)}


def run_parameters(plan: Plan, config: Mapping[str, Any]) -> dict[str, str]:
    """Return a run's parameters as text. Raise UsageError for a number that the browser may have rounded."""
    values = dict(config)
    for name, parameter in plan.definition.parameters.items():
        value, kind = values.get(name), family(parameter.type)
        if kind == "integer" and isinstance(value, Mapping):
            values[name] = value[_EXACT]
        elif kind != "float" and any(_may_be_rounded(each, kind) for each in _scalars(value)):
            fix = f'write it as {{{_EXACT}: "123"}}' if kind == "integer" else "put the whole value in quotes"
            raise UsageError(f"the parameter `{name}` has a long number, which may have been rounded; {fix}")
    return given_parameters(plan.definition, values)


def _field(parameter: Parameter) -> dg.Field:
    schema = _SCHEMAS.get(family(parameter.type), str)
    about = [parameter.description, f"Type: {parameter.type}."]
    if parameter.default is None:
        return dg.Field(schema, description=" ".join(filter(None, about)))
    default = _shown_default(parameter.default, parameter.type)
    if default is None:  # The core knows the default, and applies it to a run that gives no value.
        about.append(f"Default: {parameter.default}")
        return dg.Field(schema, is_required=False, description=" ".join(filter(None, about)))
    return dg.Field(schema, default_value=default, description=" ".join(filter(None, about)))


def _shown_default(text: str, type_: str) -> object:
    """Return the default in a form that the launchpad leaves unchanged, or None if it has no such form."""
    if type_ not in ("integer", "float", "boolean"):
        return text if _stays_text(text) else None
    value = parse_value(text, type_)
    if isinstance(value, int) and abs(value) > _LARGEST_SAFE_INTEGER:
        return {_EXACT: str(value)}
    # The browser writes `1e-7`, which is text in YAML 1.1.
    return None if isinstance(value, float) and "e" in repr(value) else value


def _stays_text(text: str) -> bool:
    """Tell whether both versions of YAML agree on the need for quotes, as they do not for `NO` or `12:30`."""
    tag = Resolver().resolve(ScalarNode, text, (True, False))  # type: ignore[no-untyped-call]
    quoted_by_server = not tag.endswith((":str", ":timestamp"))
    return text.isprintable() and quoted_by_server == bool(_NOT_TEXT_IN_YAML_1_2.fullmatch(text))


def _scalars(value: object) -> Iterator[object]:
    if isinstance(value, Mapping | list):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _scalars(each)
    else:
        yield value


def _may_be_rounded(value: object, kind: str) -> bool:
    if isinstance(value, int):
        # The browser writes a float's shortest digits, so no other long integer has been through one.
        return abs(value) > _LARGEST_SAFE_INTEGER and Decimal(repr(float(Decimal(value)))) == value
    # The core judges a float that is given for a decimal, by the decimal's scale.
    if isinstance(value, float) and kind == "json":
        return len(Decimal(repr(value)).normalize().as_tuple().digits) > _SAFE_FLOAT_DIGITS
    return False
