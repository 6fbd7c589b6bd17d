"""Each technology's datasets, by OpenLineage's naming convention. No name holds a user or a password."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from sqlalchemy import make_url
from sqlalchemy.exc import ArgumentError

from patternops_core.contracts.database_urls import driver_url
from patternops_core.contracts.provider import Site
from patternops_core.contracts.telemetry import Location
from patternops_core.toolkit.storage.options import azure_address, split_url

Options = Mapping[str, Any]

_SCHEMES = {"postgresql": "postgres"}
_PORTS = {"postgres": 5432, "mysql": 3306, "mssql": 1433, "oracle": 1521}
_USUAL_SCHEMAS = {"postgres": "public", "mssql": "dbo"}


def of_file(options: Options, site: Site, name: str) -> Location:
    """A pattern stays a pattern: the stage reads one dataset, in however many files."""
    path: str = options["path"]
    kind, root, prefix = split_url(path)
    if not kind:
        return Location("file", str(site.folder(path) / name))
    name = f"{prefix.strip('/')}/{name}".lstrip("/")
    if kind == "azure":
        given = options.get("azure") or {}
        container, account, _ = azure_address(root, given.get("account"), given.get("connection_string"))
        root = f"abfss://{container}@{account}.dfs.core.windows.net" if account else f"az://{container}"
    if kind == "sftp":  # The convention has no name for it. This follows HDFS's.
        server = urlsplit(root).netloc.rpartition("@")[2]
        root = f"sftp://{server}" if re.search(r":\d+$", server) else f"sftp://{server}:22"
    return Location(root, name)


def of_delta_table(options: Options, site: Site, dataset: str) -> Location:
    path = options.get("path") or str(site.home / "store")
    return of_file({**options, "path": path}, site, dataset.replace(".", "/"))


def of_table(options: Options, site: Site, name: str) -> Location:
    try:
        url = make_url(driver_url(options["url"]))
    except ArgumentError:
        raise ValueError from None
    scheme = _SCHEMES.get(url.get_backend_name(), url.get_backend_name())
    if scheme == "sqlite":
        return Location(f"sqlite://{site.folder(url.database or '')}", name)
    if not url.host or "@" in url.host + (url.database or ""):  # Part of a password, if it is there.
        raise ValueError
    host = f"[{url.host}]" if ":" in url.host else url.host
    port = url.port or _PORTS.get(scheme)
    if scheme in _USUAL_SCHEMAS and "." not in name:
        name = f"{_USUAL_SCHEMAS[scheme]}.{name}"
    qualified = url.database and not (scheme == "mysql" and "." in name)
    return Location(
        f"{scheme}://{host}:{port}" if port else f"{scheme}://{host}",
        f"{url.database}.{name}" if qualified else name,
    )


def of_engine_table(options: Options, site: Site, dataset: str) -> Location:
    return of_table(options, site, f'{options.get("schema", "patternops")}."{dataset}"')


def of_snowflake_table(options: Options, site: Site, name: str) -> Location:
    table = name if "." in name else f"{options.get('schema', 'public')}.{name}"
    return Location(_snowflake(options["account"]), f"{options['database']}.{table}".upper())


def of_snowflake_dataset(options: Options, site: Site, dataset: str) -> Location:
    schema = f"{options['database']}.{options.get('schema', 'patternops')}".upper()
    return Location(_snowflake(options["account"]), f'{schema}."{dataset}"')


def of_iceberg_table(options: Options, site: Site, name: str) -> Location:
    """The convention has no row for Iceberg. These are the names or symlinks that its Spark agent gives."""
    namespace, _, table = name.partition(".")
    if options["catalog"] == "rest":
        return Location("".join(_server_and_path(options["url"])), name)
    if options["catalog"] == "glue":
        region = (options.get("glue") or {}).get("region")
        if region and (account := options.get("properties", {}).get("glue.id")):
            return Location(f"arn:aws:glue:{region}:{account}", f"table/{namespace}/{table}")
        namespace += ".db"
    warehouse = (options.get("warehouse") or "").removeprefix("file://")
    if not warehouse or "://" in warehouse.removeprefix("s3://"):
        raise ValueError
    return of_file({"path": warehouse}, site, f"{namespace}/{table}")


def of_kafka_topic(options: Options, site: Site, name: str) -> Location:
    return Location(f"kafka://{options['servers'].split(',')[0].strip()}", name)


def of_pulsar_topic(options: Options, site: Site, name: str) -> Location:
    """The convention has no name for Pulsar. This follows Kafka's."""
    server = options["url"].partition("://")[2].split(",")[0].rstrip("/")
    return Location(f"pulsar://{server}", f"{options.get('namespace', 'public/default')}/{name}")


def of_sqs_queue(options: Options, site: Site, name: str) -> Location:
    """The convention has no name for SQS. This follows a queue's URL."""
    endpoint, region = options.get("endpoint"), options.get("region")
    host = endpoint or ".".join(filter(None, ("sqs", region, "amazonaws.com")))
    account = f"{options['account']}/" if options.get("account") else ""
    return Location(f"sqs://{host.rpartition('://')[2].rstrip('/')}", account + name)


def of_endpoint(options: Options, site: Site, name: str) -> Location:
    server, path = _server_and_path(options["url"])
    return Location(server, f"{path}/{name.lstrip('/')}")


def _snowflake(account: str) -> str:
    """As OpenLineage's own integrations spell it: a locator with its region and cloud, a name without."""
    first, *rest = account.split(".")
    place = [] if "-" in first else [*rest, *("us-west-1", "aws")[len(rest) :]]
    return f"snowflake://{'.'.join([first, *place])}"


def _server_and_path(address: str) -> tuple[str, str]:
    url = urlsplit(address)
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}", url.path.rstrip("/")
