import math
import re
from dataclasses import replace
from typing import Annotated

from pydantic import AfterValidator, Field

from patternops_core.contracts.provider import Provider
from patternops_core.definition.model import Model
from patternops_core.definition.profile import DiskPath
from patternops_core.definition.scalars import Duration, matching, parse_duration
from patternops_core.providers.spark.provider import PROVIDER as SPARK
from patternops_core.providers.spark.provider import Config
from patternops_core.toolkit.aws.options import AwsOptions

_LAST_PORT = 65535
_MOST_GLUE_CHARACTERS = 3500
"""An argument has at most 4,096, and some settings are PatternOps' own."""


def _fit_for_glue(settings: dict[str, str]) -> dict[str, str]:
    """Glue takes them as one text, which it splits again."""
    for key, value in settings.items():
        if "--conf" in f"{key} {value}" or not value.isprintable() or len(key.replace("=", " ").split()) != 1:
            raise ValueError(f"Glue would misread `{key}`; give each setting a key of its own, on one line")
    if sum(len(f" --conf {key}={value}") for key, value in settings.items()) > _MOST_GLUE_CHARACTERS:
        raise ValueError(f"Glue takes at most {_MOST_GLUE_CHARACTERS:,} characters of settings; give fewer")
    return settings


def _workspace(text: str) -> str:
    found = re.fullmatch(r"(?:https://)?[\w.-]+(?::([0-9]{1,5}))?/?", text)
    if not found or int(found[1] or 0) > _LAST_PORT:
        raise ValueError("write it like `dbc-1234.cloud.databricks.com`")
    return text


class _OnAws(AwsOptions):
    role: Annotated[
        str, matching(r"arn:aws[\w-]*:iam::[0-9]{12}:role/\S+", "arn:aws:iam::123456789012:role/name")
    ]
    """The ARN of the role that Spark runs as. It must list, read, write and delete in the store."""
    idle_timeout: Duration = "30m"
    """Ends a killed attempt's session. It must outlast the reading of a source, while Spark is idle."""

    @property
    def idle_minutes(self) -> int:
        return max(1, math.ceil(parse_duration(self.idle_timeout).total_seconds() / 60))


class EmrOptions(_OnAws):
    application: Annotated[str, matching("[0-9a-z]{1,64}", "00fq1r2s3t4u5v6w")]
    """The id of an EMR Serverless application with sessions enabled, which is started or auto-starts."""
    config: Config = Field(default={}, repr=False)
    """Spark's settings at the session's start. By default its log is off and its spills are encrypted."""


class GlueOptions(_OnAws):
    version: Annotated[str, matching(r"([6-9]|[1-9][0-9])\.[0-9]+", "6.0")] = "6.0"
    """Glue's version. Those before 6.0 have too old a Spark."""
    worker_type: Annotated[str, matching(r"[A-Z][A-Z0-9.]+", "G.1X")] = "G.1X"
    """The size of each Glue worker."""
    workers: Annotated[int, Field(ge=2)] = 2
    """The number of Glue workers. One of them is the driver."""
    config: Annotated[Config, AfterValidator(_fit_for_glue)] = Field(default={}, repr=False)
    """Spark's settings at the session's start. By default its log is off and its spills are encrypted."""


class ClusterOptions(Model):
    host: Annotated[str, AfterValidator(_workspace)]
    """The workspace, like `dbc-1234.cloud.databricks.com`."""
    token: Annotated[str, matching("[!-~]+", "${env:DATABRICKS_TOKEN}")] = Field(repr=False)
    """A personal access token, or an OAuth one that outlasts the attempt."""
    cluster: Annotated[str, matching("[0-9a-z-]{1,64}", "0123-456789-abcdefgh")]
    """The id of an all-purpose cluster in dedicated access mode that can read and write the store."""
    config: Config = Field(default={}, repr=False)
    """Spark's settings, of those that a session can set."""
    ca_file: DiskPath | None = None
    """A PEM file with the authorities that sign the workspace's certificate."""


def _hosted(name: str, what: str, engine: str, options: type[Model]) -> Provider:
    return replace(
        SPARK,
        name=name,
        summary=f"{what}, over a Delta store in S3. It has never run against the vendor",
        tested_on="",
        emulated="Its API and gateway (servers of the tests' own), before real Spark",
        factory=f"patternops_core.providers.spark.hosted.{engine}",
        options=options,
        is_a_service=True,
        sizing=lambda options: None,
        requires=(*SPARK.requires, "botocore", "fsspec"),
        install="pip install 'patternops[s3,spark]'",
    )


EMR = _hosted("emr", "Spark on Amazon EMR Serverless", "emr:EmrEngine", EmrOptions)
GLUE = _hosted("glue", "Spark in an AWS Glue session", "glue:GlueEngine", GlueOptions)
DATABRICKS = _hosted("databricks_cluster", "A Databricks cluster", "databricks:ClusterEngine", ClusterOptions)
