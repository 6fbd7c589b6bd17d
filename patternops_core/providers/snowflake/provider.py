import re
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from patternops_core.contracts.provider import ConnectionProvider, EngineProvider, deferred
from patternops_core.definition.model import Model
from patternops_core.definition.profile import REFERENCE, Setting
from patternops_core.toolkit.database.review import review

_LOOPBACK = ("localhost", "127.0.0.1", "::1")


def _check_url(url: str) -> str:
    if REFERENCE.search(url):
        return url
    if not re.fullmatch(r"https?://([\w.-]+|\[[0-9a-f:]+\])(:[0-9]{1,5})?/?", url):
        raise ValueError("write only the address, like `https://myorg-myaccount.snowflakecomputing.com`")
    if url.startswith("http:") and urlsplit(url).hostname not in _LOOPBACK:
        raise ValueError("`http` would send the credentials and the rows in the clear; use `https`")
    return url


class Options(Model):
    account: Setting
    """The account's identifier, like `myorg-myaccount`."""
    user: Setting
    """The user's login name."""
    private_key: Setting | None = None
    """The key itself, in PEM or that in base64: `${file:PATH}` or `${env:NAME}`."""
    private_key_passphrase: Setting | None = None
    """The passphrase of an encrypted `private_key`."""
    password: Setting | None = None
    """A password or a programmatic access token, in place of `private_key`."""
    role: Setting | None = None
    """The session's role. Default: the user's own."""
    warehouse: Setting | None = None
    """The warehouse that runs the queries. Default: the user's own."""
    database: Setting
    """The database that holds `schema`."""
    schema_: Annotated[Setting, Field(alias="schema")] = "public"
    """An existing schema, for tables that name none and for temporary ones."""
    url: Annotated[Setting, AfterValidator(_check_url)] | None = None
    """Only if the account's address is not the usual one, as with private connectivity."""

    @model_validator(mode="after")
    def _one_way_in(self) -> Self:
        if (self.private_key is None) == (self.password is None):
            raise ValueError("give either `private_key` or `password`")
        if self.private_key_passphrase and not self.private_key:
            raise ValueError("`private_key_passphrase` is for a `private_key`; remove it")
        return self


class EngineOptions(Options):
    schema_: Annotated[Setting, Field(alias="schema")] = "patternops"
    """An existing schema in which the datasets are kept. Give each project its own."""


PROVIDER = ConnectionProvider(
    name="snowflake",
    summary="Tables and views in Snowflake",
    factory="patternops_core.providers.snowflake.connection:SnowflakeConnection",
    options=Options,
    locator="patternops_core.toolkit.locations:of_snowflake_table",
    verbs=("acquire", "publish"),
    can=("client", "tables"),
    review=review,
    emulated="Snowflake (fakesnow)",
    requires=("snowflake",),
    install="pip install 'patternops[snowflake]'",
)

ENGINE = EngineProvider(
    name="snowflake",
    summary="Snowflake, with the datasets in a schema of its own. It has never run against Snowflake",
    factory="patternops_core.providers.snowflake.engine.backend:SnowflakeEngine",
    options=EngineOptions,
    locator="patternops_core.toolkit.locations:of_snowflake_dataset",
    keeps_datasets=True,
    is_shared=lambda options: True,
    runs_scrub=False,
    review_sql=deferred("patternops_core.toolkit.transpiler.dialects.snowflake.compiler:review_sql"),
    review_stage=deferred("patternops_core.toolkit.transpiler.dialects.snowflake.compiler:review_stage"),
    emulated="Snowflake (fakesnow)",
    requires=("snowflake",),
    install="pip install 'patternops[snowflake]'",
)
