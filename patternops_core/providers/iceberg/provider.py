from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from patternops_core.contracts.database_urls import sqlite_file
from patternops_core.contracts.provider import ConnectionProvider
from patternops_core.definition.model import Model
from patternops_core.definition.pipeline import Acquire, Publish
from patternops_core.definition.profile import Setting
from patternops_core.toolkit.database.review import Problems, review
from patternops_core.toolkit.storage.options import S3Options

_NEEDS = {"sql": ("url", "warehouse"), "rest": ("url",), "glue": ()}
_ONLY_FOR = {"url": ("sql", "rest"), "token": ("rest",), "credential": ("rest",), "glue": ("glue",)}


class Options(Model):
    catalog: Literal["sql", "rest", "glue"]
    """The kind of catalog."""
    url: Setting | None = Field(default=None, repr=False)
    """For `sql` a SQLAlchemy URL, and for `rest` the server's address."""
    warehouse: Setting | None = None
    """Where new tables go: a folder, or `s3://bucket/prefix`. For `rest`, what the server calls it."""
    name: Setting = "default"
    """The name under which a `sql` catalog files its tables. Other clients must use the same."""
    token: Setting | None = Field(default=None, repr=False)
    """A bearer token for a `rest` catalog."""
    credential: Setting | None = Field(default=None, repr=False)
    """`client_id:client_secret`, for a `rest` catalog's OAuth."""
    s3: S3Options = S3Options()
    """How to reach a `warehouse` in S3. It takes no `ca_file`."""
    glue: S3Options | None = None
    """Glue's endpoint, region and keys."""
    properties: dict[str, Setting] = Field(default={}, repr=False)
    """Further catalog properties, as PyIceberg names them."""

    @model_validator(mode="after")
    def _suits_the_catalog(self) -> Self:
        for key in _NEEDS[self.catalog]:
            if getattr(self, key) is None:
                raise ValueError(f"a `{self.catalog}` catalog needs `{key}`; add it")
        for key, catalogs in _ONLY_FOR.items():
            if getattr(self, key) is not None and self.catalog not in catalogs:
                raise ValueError(f"a `{self.catalog}` catalog takes no `{key}`; remove it")
        if self.s3.ca_file or (self.glue and self.glue.ca_file):
            raise ValueError("`ca_file` is not supported here; add the authority to the system's")
        return self


def _review(use: Acquire | Publish) -> Problems:
    if any(sign in use.object for sign in "#/\\"):
        yield ("object",), "an Iceberg table's name becomes a folder's, so it cannot have `#` or a slash"
    elif use.object.count(".") == 1:
        yield from review(use)
    else:
        yield ("object",), "an Iceberg table lies in a namespace; write `namespace.table`"


def _local_paths(options: Mapping[str, Any]) -> dict[str, str]:
    if options["catalog"] == "rest":
        return {}
    warehouse = (options.get("warehouse") or "").removeprefix("file://")
    paths = {"url": sqlite_file(options.get("url") or ""), "warehouse": "://" not in warehouse and warehouse}
    return {key: path for key, path in paths.items() if path}


PROVIDER = ConnectionProvider(
    name="iceberg",
    summary="Iceberg tables in a SQL, REST or Glue catalog",
    tested_on="PyIceberg's SQL catalog, on a disk and MinIO",
    emulated="Glue (moto); REST (a server of the tests' own)",
    factory="patternops_core.providers.iceberg.connection:IcebergConnection",
    options=Options,
    locator="patternops_core.toolkit.locations:of_iceberg_table",
    verbs=("publish",),
    review=_review,
    local_paths=_local_paths,
    requires=("pyiceberg",),
    install="pip install 'patternops[iceberg]'",
)
