from typing import Annotated

from pydantic import Field

from patternops_core.contracts.provider import EngineProvider, deferred
from patternops_core.toolkit.aws.options import AwsOptions
from patternops_core.toolkit.storage.options import Endpoint


class Options(AwsOptions):
    """What is left out comes from AWS's standard variables, files and roles. `endpoint` is Athena's."""

    database: Annotated[str, Field(pattern=r"^[a-z0-9_-]{1,255}$")]
    """A Glue database for the tables that last as long as an attempt."""
    workgroup: Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,128}$")] = "primary"
    glue_endpoint: Endpoint | None = None


PROVIDER = EngineProvider(
    name="athena",
    summary="Amazon Athena, over a Delta store in S3. It has never run against AWS",
    emulated="Athena (its SQL on Trino 434; its API on moto and a server of the tests' own); Glue (moto)",
    factory="patternops_core.providers.athena.engine:AthenaEngine",
    options=Options,
    is_a_service=True,
    queries_only=True,
    review_sql=deferred("patternops_core.toolkit.transpiler.dialects.athena.compiler:review_sql"),
    requires=("botocore", "fsspec"),
    install="pip install 'patternops[athena]'",
)
