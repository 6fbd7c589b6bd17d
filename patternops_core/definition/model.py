"""The base of every part of a definition."""

import ast
import inspect
import textwrap
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any, ClassVar, get_args, get_origin

from pydantic import BaseModel, ConfigDict, GetJsonSchemaHandler, model_validator
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import CoreSchema


class Model(BaseModel):
    """Immutable, and strict about keys. Rules that span several keys belong to the compiler."""

    model_config = ConfigDict(extra="forbid", frozen=True, serialize_by_alias=True, defer_build=True)

    shorthand: ClassVar[str | None] = None
    """The key that a bare scalar stands for."""

    @classmethod
    def keys(cls) -> dict[str, Any]:
        """Each key as users write it, with its annotation."""
        return {field.alias or name: field.annotation for name, field in cls.model_fields.items()}

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, given: Any) -> Any:
        if isinstance(given, str) and given and cls.shorthand:
            return {cls.shorthand: given}
        if isinstance(given, dict):
            return {key: value for key, value in given.items() if not cls._stands_for_absent(key, value)}
        return given

    @classmethod
    def _stands_for_absent(cls, key: str, value: Any) -> bool:
        if value not in (None, ""):
            return False
        for name, field in cls.model_fields.items():
            if key == (field.alias or name):
                # An empty `checks:` is harmless. An empty `mask:` is a slip that must not pass.
                return value is None or field.get_default(call_default_factory=True) in ((), {})
        return False

    @classmethod
    def __get_pydantic_json_schema__(cls, core: CoreSchema, handler: GetJsonSchemaHandler) -> JsonSchemaValue:
        reference = handler(core)
        schema = handler.resolve_ref_schema(reference)
        hints = _attribute_docstrings(cls)
        for name, field in cls.model_fields.items():
            if name in hints and (key := field.alias or name) in schema.get("properties", ()):
                schema["properties"][key].setdefault("description", hints[name])
        if cls.shorthand and "properties" in schema:
            long_form = dict(schema)
            schema.clear()
            schema["anyOf"] = [long_form["properties"][cls.shorthand], long_form]
        return reference


def model_at(model: type[Model], place: Sequence[str | int]) -> type[Model]:
    """The innermost model on the way to a place."""
    annotation: Any = model
    for step in place:
        if get_origin(annotation) is tuple:
            break
        annotation = (
            get_args(annotation)[1] if get_origin(annotation) is dict else model.keys().get(str(step))
        )
        for member in (
            (annotation,) if get_origin(annotation) is dict else (annotation, *get_args(annotation))
        ):
            if isinstance(member, type) and issubclass(member, Model):
                annotation = model = member
    return model


def _attribute_docstrings(model: type[Model]) -> dict[str, str]:
    """Pydantic can find these too, but only as each class is made, which doubles the time to import it."""
    found = {}
    for each in reversed(model.__mro__[: model.__mro__.index(Model)]):
        with suppress(OSError, TypeError):  # It has no source.
            source = ast.parse(textwrap.dedent(inspect.getsource(each))).body[0]
            for pair in pairwise(ast.iter_child_nodes(source)):
                match pair:
                    case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                        found[name] = inspect.cleandoc(text)
    return found
