from typing import Annotated, Any

from pydantic import Field

from patternops_core.contracts.provider import PlatformProvider, Preset
from patternops_core.providers.athena.provider import Options as AthenaOptions
from patternops_core.providers.platforms.lake import OverALake, store_of
from patternops_core.providers.spark.hosted.provider import EmrOptions, GlueOptions

_WAYS = {
    "emr": "it has `emr`, so Spark runs there",
    "glue": "it has `glue`, so Spark runs there",
    "athena": "it has neither `emr` nor `glue`, so SQL runs in Athena",
}


class Options(OverALake):
    region: Annotated[str, Field(pattern=r"^[A-Za-z0-9-]+$")] | None = None
    """The AWS region of the engine and of the store."""
    emr: EmrOptions | None = None
    """Runs the stages on Spark in EMR Serverless."""
    glue: GlueOptions | None = None
    """Runs the stages on Spark in a Glue session."""
    athena: AthenaOptions | None = None
    """Runs transforms in Athena, if there is neither `emr` nor `glue`."""


def preset(options: dict[str, Any]) -> Preset:
    if options.get("emr") and options.get("glue"):
        raise ValueError("give `emr` or `glue`, not both")
    if not (way := next(filter(options.get, _WAYS), None)):
        raise ValueError("nothing here runs stages; add `emr` or `glue` for Spark, or `athena` for SQL")
    if not isinstance(options[way], dict):
        raise ValueError(f"a reference cannot stand for all of `{way}`; write its keys, each with its own")
    region = {"region": options["region"]} if options.get("region") else {}
    own = {key: value for key, value in options[way].items() if value is not None}
    return Preset(engine={"type": way, **region, **own}, store=store_of(options, region), reason=_WAYS[way])


PROVIDER = PlatformProvider(
    name="aws",
    summary="The engine `emr` or `glue`, else `athena`. None has ever run against AWS",
    factory=f"{__name__}:preset",
    options=Options,
)
