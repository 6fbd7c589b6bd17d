from typing import Any

from pydantic import Field

from patternops_core.contracts.provider import PlatformProvider, Preset
from patternops_core.providers.platforms.lake import OverALake, store_of


class Options(OverALake):
    host: str
    """The workspace, like `dbc-1234.cloud.databricks.com`."""
    token: str = Field(repr=False)
    """A personal access token, or an OAuth one that outlasts the attempt."""
    cluster: str | None = None
    """The id of an all-purpose cluster in dedicated access mode that can read and write the store."""
    warehouse: str | None = None
    """The id of a SQL warehouse, for a profile with no `cluster`."""


def preset(options: dict[str, Any]) -> Preset:
    if options.get("cluster"):
        engine, key, reason = "databricks_cluster", "cluster", "it has a `cluster`, so Spark runs there"
    elif options.get("warehouse"):
        engine, key, reason = "databricks", "warehouse", "it has no `cluster`, so SQL runs in its warehouse"
    else:
        raise ValueError("nothing here runs stages; add `cluster` for Spark, or `warehouse` for SQL")
    given = {each: options[each] for each in ("host", "token", key)}
    return Preset(engine={"type": engine, **given}, store=store_of(options, {}), reason=reason)


PROVIDER = PlatformProvider(
    name="databricks",
    summary="The engine `databricks_cluster`, else `databricks`. Neither has ever run against Databricks",
    factory=f"{__name__}:preset",
    options=Options,
)
