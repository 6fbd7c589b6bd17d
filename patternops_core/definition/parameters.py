"""Parameter values as orchestrators hold them."""

import json
from collections.abc import Mapping
from typing import Any

from patternops_core.definition.pipeline import Pipeline

WINDOW_PARAMETER = "window_start"
"""Beside a pipeline's own parameters: names a run's window, as `run --window` does."""


def given_parameters(pipeline: Pipeline, values: Mapping[str, Any]) -> dict[str, str]:
    """Those of the values that are this pipeline's parameters, as text."""
    given = {name: values[name] for name in pipeline.parameters if values.get(name) is not None}
    return {
        name: json.dumps(value) if isinstance(value, bool | dict | list) else str(value)
        for name, value in given.items()
    }
