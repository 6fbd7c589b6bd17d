"""Opens a catalog from the profile alone. PyIceberg's own configuration files name none of ours."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from pyiceberg.catalog import Catalog
from sqlalchemy import make_url

from patternops_core.contracts import database_urls
from patternops_core.contracts.database_urls import driver_url
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.provider import Site
from patternops_core.providers.iceberg.internals import ImpatientCatalog
from patternops_core.providers.iceberg.provider import Options
from patternops_core.toolkit.storage.options import S3Options


@contextmanager
def open_catalog(options: Options, site: Site) -> Iterator[Catalog]:
    given = {"uri": options.url, "token": options.token, "credential": options.credential}
    given |= {"warehouse": _warehouse(options, site), "py-io-impl": "pyiceberg.io.pyarrow.PyArrowFileIO"}
    given |= _aws("s3", options.s3) | _aws("glue", options.glue or S3Options())
    if options.catalog == "sql" and options.url:
        given["uri"] = _database_url(options.url, site)
    properties = {key: value for key, value in given.items() if value} | options.properties
    with closing(_catalog_class(options.catalog)(options.name, **properties)) as catalog:
        yield catalog


def _catalog_class(kind: str) -> Any:
    if kind == "sql":
        from pyiceberg.catalog.sql import SqlCatalog

        return SqlCatalog
    if kind == "glue":
        from pyiceberg.catalog.glue import GlueCatalog

        return GlueCatalog
    return ImpatientCatalog


def _warehouse(options: Options, site: Site) -> str | None:
    place = options.warehouse
    if place is None or options.catalog == "rest":
        return place
    address = place if "://" in place else f"file://{site.folder(place)}"
    if "#" in address or "?" in address:  # PyIceberg would cut it there, and write outside the warehouse.
        raise TerminalError("the full path of an Iceberg `warehouse` cannot have `#` or `?`; choose another")
    return address


def _database_url(text: str, site: Site) -> str:
    url = make_url(driver_url(text))
    if url.drivername in ("postgres", "postgresql"):
        url = url.set(drivername="postgresql+psycopg")
    elif url.get_backend_name() == "sqlite" and url.database:
        path = site.folder(url.database)
        path.parent.mkdir(parents=True, exist_ok=True)
        url = url.set(database=str(path))
    return database_urls.verified_url(url).render_as_string(hide_password=False)


def _aws(service: str, options: S3Options) -> dict[str, str | None]:
    return {
        f"{service}.endpoint": options.endpoint,
        # With no region, AWS would be asked for the bucket's, though the bucket is elsewhere.
        f"{service}.region": options.region or (options.endpoint and "us-east-1"),
        f"{service}.access-key-id": options.access_key,
        f"{service}.secret-access-key": options.secret_key,
        f"{service}.session-token": options.session_token,
    }
