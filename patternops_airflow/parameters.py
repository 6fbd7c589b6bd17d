"""A pipeline's parameters as fields of Airflow's trigger form, and back."""

from typing import Any

from airflow.sdk import Param

from patternops_core.contracts.plan import Plan
from patternops_core.definition.parameters import FORCE_DESCRIPTION, FORCE_PARAMETER, WINDOW_PARAMETER
from patternops_core.definition.pipeline import Parameter
from patternops_core.definition.types import (
    DATETIME,
    INTEGER,
    NUMBER,
    OFFSET,
    TIME,
    family,
    parse_value,
    precision_and_scale,
)

_NATIVE = ("integer", "float", "boolean")
_PATTERNS = {"time": TIME, "datetime": DATETIME, "timestamp": rf"{DATETIME}({OFFSET})?"}
_LARGEST_EXACT = 2**53 - 1


def form_fields(plan: Plan) -> dict[str, Param]:
    fields = {name: _field(parameter) for name, parameter in plan.definition.parameters.items()}
    if plan.sees_window:
        fields[WINDOW_PARAMETER] = Param(
            None,
            type=["null", "string"],
            pattern=_whole(f"|{_PATTERNS['timestamp']}"),
            title="window",
            description="A date on which the window starts, or a time within it. "
            "Empty: the last complete window before the logical date.",
        )
    fields[FORCE_PARAMETER] = Param(False, type="boolean", title="force", description=FORCE_DESCRIPTION)
    return fields


def _field(parameter: Parameter) -> Param:
    kind, schema = family(parameter.type), _schema(parameter.type)
    description = parameter.description or f"Type: {parameter.type}"
    if parameter.default is None:
        return Param(description=description, **schema)
    default = parse_value(parameter.default, kind) if kind in _NATIVE else parameter.default
    if isinstance(default, int) and abs(default) > _LARGEST_EXACT:
        default = str(default)
    return Param(default, description=description, **schema)


def _schema(type_: str) -> dict[str, Any]:
    """Describe a type to the form. It lets through all that the core would take, and little else."""
    match kind := family(type_):
        case "float":
            return {"type": "number"}
        case "boolean":
            return {"type": "boolean"}
        case "date":
            return {"type": "string", "format": "date"}
        case "integer":
            return _digits("integer", INTEGER, "42") | {"minimum": -(2**63), "maximum": 2**63 - 1}
        case "decimal":
            precision, scale = precision_and_scale(type_)
            whole = precision - scale
            plain = rf"[+-]?(?=\.?[0-9])0*[0-9]{{0,{whole}}}(\.[0-9]{{0,{scale}}}0*)?"
            schema = _digits("number", rf"{plain}|(?=.*[eE]){NUMBER}", f"{0:.{scale}f}")
            if 10**whole <= _LARGEST_EXACT:
                schema |= {"exclusiveMinimum": -(10**whole), "exclusiveMaximum": 10**whole}
            return schema
    # The form's own pickers of times would apply the browser's zone, not the schedule's.
    return {"type": "string"} | ({"pattern": _whole(_PATTERNS[kind])} if kind in _PATTERNS else {})


def _digits(number_type: str, pattern: str, example: str) -> dict[str, Any]:
    """Take text from the form, where JavaScript would round a long number, and a number from `--conf` too.

    With `examples`, the form shows a text field for the first type, and does not read it as JSON.
    """
    return {"type": ["string", number_type], "pattern": _whole(pattern), "examples": [example]}


def _whole(pattern: str) -> str:
    return rf"^\s*({pattern})\s*$"
