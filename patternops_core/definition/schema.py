"""The JSON Schema that editors use, made from the same models as the reader."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from patternops_core.definition.model import Model
from patternops_core.definition.pipeline import Pipeline


class _ForEditors(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: Any) -> dict[str, Any]:
        # A nested model's default is all of its own defaults again, which is only noise.
        if isinstance(schema.get("default"), Model | None):
            return self.generate_inner(schema["schema"])
        return super().default_schema(schema)


_VARIABLE = {"type": "string", "pattern": r"\$\{var:[^{}]*\}"}
_OWN_KEYS: dict[str, Any] = {"patternProperties": {"^x-": {}}}
_TEXT = {"type": "string"}
_TOP_KEYS = {
    "extends": {
        "description": "The bases that this file is laid over, named from the project's root.",
        "anyOf": [_TEXT, {"type": "array", "items": _TEXT}],
    },
    "vars": {"description": "Values for `${var:name}`.", "type": "object"},
}
_FOR_EACH = {
    "description": "Makes a copy of the stage for each item: one name with a list, or a list of mappings.",
    "anyOf": [
        {"type": "object", "maxProperties": 1},
        {"type": "array", "items": {"type": "object"}},
        _VARIABLE,
    ],
}


def json_schema(model: type[Model]) -> dict[str, Any]:
    schema = model.model_json_schema(schema_generator=_ForEditors)
    schema = _with_reuse(schema) if model is Pipeline else schema | _OWN_KEYS
    return {"$schema": GenerateJsonSchema.schema_dialect, **schema}


def _with_reuse(whole: dict[str, Any]) -> dict[str, Any]:
    """A file with `extends` or `vars` may hold variables, nulls, and only a part of a definition."""
    whole["properties"] |= _TOP_KEYS
    whole["$defs"]["Stage"]["properties"]["for_each"] = _FOR_EACH
    partial = _loosened(whole)
    definitions = {
        **whole.pop("$defs"),
        **{f"Partial{name}": each for name, each in partial.pop("$defs").items()},
    }
    reuses = {
        "anyOf": [{"required": ["extends"]}, {"required": ["vars"]}, {"not": {"required": ["pipeline"]}}]
    }
    copies = {
        "required": ["stages"],
        "properties": {"stages": {"not": {"additionalProperties": {"not": {"required": ["for_each"]}}}}},
    }
    reuses["anyOf"].append(copies)
    return {**partial, **_OWN_KEYS, "$defs": definitions, "if": reuses, "else": whole | _OWN_KEYS}


def _loosened(schema: dict[str, Any]) -> dict[str, Any]:
    def or_variable(inner: Any) -> Any:
        if not isinstance(inner, dict):
            return inner
        said = {key: inner[key] for key in inner.keys() & {"description", "default"}}
        return {**said, "anyOf": [_loosened(inner), _VARIABLE, {"type": "null"}]}

    loose: dict[str, Any] = {}
    for key, value in schema.items():
        if key == "$ref":
            loose[key] = value.replace("$defs/", "$defs/Partial")
        elif key == "$defs":
            loose[key] = {name: _loosened(each) for name, each in value.items()}
        elif key == "properties":
            loose[key] = {name: or_variable(each) for name, each in value.items()}
        elif key == "patternProperties":  # A name may hold a variable too.
            loose["additionalProperties"] = or_variable(next(iter(value.values())))
        elif key in ("items", "additionalProperties"):
            loose.setdefault(key, or_variable(value))
        elif key == "anyOf":
            loose[key] = list(map(_loosened, value))
        elif key not in ("required", "propertyNames", "minProperties"):
            loose[key] = value
    return loose
