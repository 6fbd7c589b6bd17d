from typing import Annotated

from pydantic import Field

from patternops_core.contracts.provider import EngineProvider, deferred
from patternops_core.toolkit.aws.options import AwsOptions
from patternops_core.toolkit.storage.options import Endpoint


class Options(AwsOptions):
    """Athena's options. Credentials default to AWS's standard ones, and not to the store's keys."""

    database: Annotated[str, Field(pattern=r"^[a-z0-9_-]{1,255}$")]
    """A Glue database of its own, for tables that last as long as an attempt. Datasets are not registered."""
    workgroup: Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,128}$")] = "primary"
    """It must not enforce a location for results, manage them itself, or use client-side encryption."""
    glue_endpoint: Endpoint | None = None
    """The address of a private endpoint for Glue."""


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
