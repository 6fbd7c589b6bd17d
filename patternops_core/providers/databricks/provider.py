from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from patternops_core.contracts.provider import EngineProvider, deferred
from patternops_core.definition.model import Model
from patternops_core.definition.profile import DiskPath
from patternops_core.toolkit.storage.options import Endpoint


def _under_tls(host: str) -> str:
    if host.startswith("http://") and urlsplit(host).hostname not in ("localhost", "127.0.0.1", "::1"):
        raise ValueError("the token would travel unencrypted; write `https://`, or only the host's name")
    return host


class Options(Model):
    host: Annotated[Endpoint, AfterValidator(_under_tls)]
    """The workspace, like `dbc-a1b2c3d4-e5f6.cloud.databricks.com`. `HTTPS_PROXY` is honoured."""
    # One with a line end would be refused as a header, in a message that quotes it.
    token: Annotated[str, Field(pattern=r"^[!-~]+$", repr=False)]
    """A personal access token, or an OAuth one that outlasts the attempt."""
    warehouse: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")]
    """The SQL warehouse's id, which ends its HTTP path."""
    ca_file: DiskPath | None = None
    """A PEM file with the authorities that sign the certificates of the workspace and of its storage."""


PROVIDER = EngineProvider(
    name="databricks",
    summary="A Databricks SQL warehouse, over a Delta store in S3. It has never run against Databricks",
    emulated="Databricks (its SQL on Spark 4.3; its API on a server of the tests' own)",
    factory="patternops_core.providers.databricks.engine:DatabricksEngine",
    options=Options,
    is_a_service=True,
    queries_only=True,
    review_sql=deferred("patternops_core.toolkit.transpiler.dialects.databricks:review_sql"),
    requires=("httpx", "botocore", "fsspec"),
    install="pip install 'patternops[databricks]'",
)
