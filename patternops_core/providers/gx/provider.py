from typing import Annotated

from pydantic import AfterValidator

from patternops_core.contracts.provider import SuiteProvider
from patternops_core.definition.model import Model
from patternops_core.definition.profile import DiskPath


class Options(Model):
    file: DiskPath
    """The suite's JSON, as Great Expectations 1.x or 0.18 saves it."""
    leave_out: tuple[Annotated[str, AfterValidator(str.lower)], ...] = ()
    """Expectations not to run: a type, or `type:column`."""


PROVIDER = SuiteProvider(
    name="gx",
    summary="A Great Expectations suite, run as checks inside the engine",
    tested_on="Compared with Great Expectations 1.25",
    factory="patternops_core.providers.gx.suite:GxSuite",
    options=Options,
)
