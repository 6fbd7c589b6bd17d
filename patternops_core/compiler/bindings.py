"""Checks one of the profile's choices against the provider that it names."""

from typing import Any

from pydantic import ValidationError

from patternops_core.contracts.environment import Binding
from patternops_core.contracts.provider import Kind
from patternops_core.definition.document import Document, Place
from patternops_core.definition.profile import REFERENCE, Connection, ProviderChoice, check_references
from patternops_core.definition.reader import report_invalid
from patternops_core.registry import providers

EMBEDDED_STORE = Binding(name="store", type="delta", options={}, reason="the embedded default")
EMBEDDED_ENGINE = EMBEDDED_STORE.model_copy(update={"name": "engine", "type": "duckdb"})
_EMBEDDED = {
    "store": EMBEDDED_STORE,
    "engine": EMBEDDED_ENGINE,
    "scrubber": EMBEDDED_STORE.model_copy(update={"name": "scrubber", "type": "builtin"}),
}


def bind(kind: Kind, name: str, choice: ProviderChoice | None, document: Document, place: Place) -> Binding:
    if choice is None:
        return _EMBEDDED[kind]
    options = choice.options
    review_references(options, document, place)
    try:
        provider = providers.resolve(kind, choice.type)
        provider.options.model_validate(options)
    except providers.ProviderUnavailableError as error:
        document.report((*place, "type"), str(error))
    except ValidationError as error:
        # What a reference stands for is checked when it is resolved.
        details = [
            detail
            for detail in error.errors()
            if detail["type"] == "extra_forbidden"
            or not (isinstance(detail["input"], str) and REFERENCE.search(detail["input"]))
        ]
        report_invalid(document, provider.options, details, place)
    connection = choice if isinstance(choice, Connection) else None
    return Binding(
        name=name,
        type=choice.type,
        options=options,
        reason=f"set in the profile `{place[1]}`",
        cleared=connection.cleared if connection else (),
        max_concurrent=connection.max_concurrent if connection else None,
    )


def review_references(value: Any, document: Document, place: Place) -> None:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            review_references(item, document, (*place, key))
    elif isinstance(value, str):
        try:
            check_references(value)
        except ValueError as error:
            document.report(place, str(error))
