import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from patternops_core.contracts.provider import EngineProvider, deferred
from patternops_core.definition.model import Model
from patternops_core.providers.spark.settings import FIXED, ZONE, sizing


def _master(text: str) -> str:
    if not re.fullmatch(r"local(\[(\*|[1-9][0-9]*)(, ?[0-9]+)?\])?|yarn|(spark|k8s)://\S+", text):
        raise ValueError(
            "write `local[4]`, `spark://host:7077`, `yarn` or `k8s://…`; Spark Connect is `remote`"
        )
    return text


def _remote(text: str) -> str:
    if not text.startswith("sc://"):
        raise ValueError("write it like `sc://host:15002`; a cluster's own address is `master`")
    return text


def _config(settings: dict[str, str]) -> dict[str, str]:
    for key in settings:
        if key in ("spark.master", "spark.remote"):
            raise ValueError(f"write `{key.removeprefix('spark.')}` beside `config`, not `{key}` in it")
        if key in (*FIXED, ZONE):
            raise ValueError(f"`{key}` is set by PatternOps, so that SQL keeps its meaning; remove it")
    return settings


Config = Annotated[dict[str, str], AfterValidator(_config)]


class Options(Model):
    master: Annotated[str, AfterValidator(_master)] | None = None
    """The cluster, with this process as its driver. Default: `local[*]`."""
    remote: Annotated[str, AfterValidator(_remote)] | None = Field(default=None, repr=False)
    """A Spark Connect server, like `sc://host:15002`."""
    config: Config = Field(default={}, repr=False)
    """Spark's own settings. With `remote`, only those that a session can set."""

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if self.master and self.remote:
            raise ValueError("give either `master` or `remote`, not both")
        return self


def _on_one_machine(options: dict[str, Any]) -> dict[str, Any]:
    """A cluster's `config` would not fit either."""
    return (
        options if str(options.get("master", "local")).startswith("local") and "remote" not in options else {}
    )


PROVIDER = EngineProvider(
    name="spark",
    summary="Apache Spark: local, on a cluster, or through Spark Connect",
    tested_on="Spark 4.3: local, standalone, Connect; once on 4.1",
    factory="patternops_core.providers.spark.engine:SparkEngine",
    options=Options,
    runs_scrub=False,  # It does, but plans it for longer than the embedded engine takes over a sample.
    runs_dataframes=True,
    sizing=sizing,
    on_one_machine=_on_one_machine,
    review_sql=deferred("patternops_core.toolkit.transpiler.dialects.spark.compiler:review_sql"),
    review_stage=deferred("patternops_core.toolkit.transpiler.dialects.spark.compiler:review_stage"),
    requires=("pyspark", "cryptography"),
    install="pip install 'patternops[spark]'",
)
