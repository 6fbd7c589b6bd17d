"""A pipeline's parameters as fields of Airflow's trigger form, and back."""

from typing import Any

from airflow.sdk import Param

from patternops_core.contracts.plan import Plan
from patternops_core.definition.parameters import WINDOW_PARAMETER
from patternops_core.definition.pipeline import Parameter
from patternops_core.definition.types import family, parse_value

_NATIVE = {"integer": "integer", "float": "number", "boolean": "boolean"}


def form_fields(plan: Plan) -> dict[str, Param]:
    fields = {name: _field(parameter) for name, parameter in plan.definition.parameters.items()}
    if plan.sees_window:
        fields[WINDOW_PARAMETER] = Param(
            None,
            type=["null", "string"],
            title="window",
            description="A date on which the window starts, or a time within it. "
            "Empty: the last complete window before the logical date.",
        )
    return fields


def _field(parameter: Parameter) -> Param:
    kind = family(parameter.type)
    # A decimal is text in the form, so that it never becomes a float; `--conf` may still give a number.
    schema: dict[str, Any] = {
        "type": _NATIVE.get(kind) or (["string", "number"] if kind == "decimal" else "string")
    }
    if kind == "date":
        schema["format"] = "date"
    description = parameter.description or f"Type: {parameter.type}"
    if parameter.default is None:
        return Param(description=description, **schema)
    default = parse_value(parameter.default, kind) if kind in _NATIVE else parameter.default
    return Param(default, description=description, **schema)
