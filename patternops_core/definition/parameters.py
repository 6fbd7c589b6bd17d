"""Parameter values as orchestrators hold them."""

import json
import math
from collections.abc import Mapping
from decimal import Context, Decimal
from typing import Any

from patternops_core.definition.pipeline import Pipeline
from patternops_core.definition.types import MAX_PRECISION, Value, family, parse_value, precision_and_scale

WINDOW_PARAMETER = "window_start"
"""Beside a pipeline's own parameters: names a run's window, as `run --window` does."""
FORCE_PARAMETER = "_force"
"""Stands for `run --force`. No parameter of a pipeline begins with `_`."""
FORCE_DESCRIPTION = "Recompute the stages that would be reused as unchanged."

# With this prefix the text is no decimal, so nothing can use it, and the run is refused where it is recorded.
_MAYBE_ROUNDED = "float:"


def given_parameters(pipeline: Pipeline, values: Mapping[str, Any]) -> dict[str, str]:
    """Pick out this pipeline's parameters, as text. `parameter_value` refuses one that may be rounded."""
    return {
        name: _as_text(values[name], parameter.type)
        for name, parameter in pipeline.parameters.items()
        if values.get(name) is not None
    }


def parameter_value(text: str, type_: str, zone: str) -> Value:
    """Read a parameter's text as its type, or raise a ValueError that names the fix."""
    if family(type_) == "decimal" and text.startswith(_MAYBE_ROUNDED):
        raise ValueError(
            f"it came as a floating-point number, which may have lost digits of a {type_}; "
            'put the value in quotes, like "1.5"'
        )
    return parse_value(text, type_, zone)


def _as_text(value: Any, type_: str) -> str:
    if isinstance(value, bool | dict | list):
        return json.dumps(value)
    if isinstance(value, float) and family(type_) == "decimal" and _may_be_rounded(value, type_):
        return f"{_MAYBE_ROUNDED}{value}"
    return str(value)


def _may_be_rounded(value: float, type_: str) -> bool:
    """Tell whether another value of the type becomes the same float, so that nobody knows which was meant."""
    if not math.isfinite(value):
        return False  # It is no value of the type, and is refused as such.
    exact, shown = Context(prec=2 * MAX_PRECISION), Decimal(str(value))
    step = Decimal(1).scaleb(-precision_and_scale(type_)[1])
    return value in (float(exact.add(shown, step)), float(exact.subtract(shown, step)))
