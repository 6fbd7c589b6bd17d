"""The JSON Schema that editors use, made from the same models as the reader."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from patternops_core.definition.model import Model


class _ForEditors(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: Any) -> dict[str, Any]:
        # A nested model's default is all of its own defaults again, which is only noise.
        if isinstance(schema.get("default"), Model | None):
            return self.generate_inner(schema["schema"])
        return super().default_schema(schema)


def json_schema(model: type[Model]) -> dict[str, Any]:
    schema = model.model_json_schema(schema_generator=_ForEditors)
    return {"$schema": GenerateJsonSchema.schema_dialect, **schema, "patternProperties": {"^x-": {}}}
