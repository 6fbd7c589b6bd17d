from typing import Annotated, Literal

from pydantic import Field

from patternops_core.contracts.provider import ScrubberProvider
from patternops_core.definition.model import Model
from patternops_core.definition.profile import Setting


class Options(Model):
    model: Setting = "en_core_web_sm"
    """An installed spaCy model, or the folder of one. It is never downloaded."""
    kinds: Annotated[tuple[Literal["person", "location"], ...], Field(min_length=1)] = ("person", "location")
    """What the model looks for besides the built-in kinds: `person`, `location` or both."""


PROVIDER = ScrubberProvider(
    name="presidio",
    summary="The built-in kinds, and names and places by Presidio",
    tested_on="Presidio, with spaCy's small English model",
    factory="patternops_core.providers.presidio.scrubber:PresidioScrubber",
    options=Options,
    engines=("duckdb",),
    requires=("presidio_analyzer",),
    install="pip install 'patternops[presidio]'",
)
