"""Gives values to dbt as its vars."""

import json
import re
from collections.abc import Mapping
from typing import Any

_NUMBER_OR_BOOLEAN = re.compile(r"(?i)true|false|-?(0|[1-9][0-9]*)(\.[0-9]+)?")


def typed_variables(value: Any) -> Any:
    """Parse numbers and booleans, which the profile gives as text. To a template, `"false"` is true."""
    if isinstance(value, dict):
        return {key: typed_variables(item) for key, item in value.items()}
    if isinstance(value, list):
        return [typed_variables(item) for item in value]
    if isinstance(value, str) and _NUMBER_OR_BOOLEAN.fullmatch(value):
        return json.loads(value.lower())
    return value


def inert_variables(variables: Mapping[str, object]) -> dict[str, object]:
    """Escape text that looks like a template, since dbt renders each var as one."""
    return {
        name: '{{ "' + "".join(f"\\U{ord(each):08x}" for each in value) + '" }}'
        if isinstance(value, str) and re.search(r"\{[{%#]|[}%#]\}", value)
        else value
        for name, value in variables.items()
    }
