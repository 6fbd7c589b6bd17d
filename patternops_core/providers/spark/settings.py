"""The settings that PatternOps gives Spark."""

import os
from collections.abc import Mapping
from typing import Any

from patternops_core.contracts.scaling import Size, Sizing

_LEAST_MEGABYTES = 512  # Spark refuses a heap under 450 MiB.


def sizing(options: Mapping[str, Any]) -> Sizing | None:
    if options.get("remote"):  # A session cannot change its server's resources.
        return None
    if str(options.get("master") or "local").startswith("local"):
        return Sizing(
            resources=("memory", "threads"), apply=_on_one_machine, least_megabytes=_LEAST_MEGABYTES
        )
    return Sizing(
        resources=("memory", "threads", "executors"),
        apply=_on_a_cluster,
        in_worker=False,
        least_megabytes=_LEAST_MEGABYTES,
    )


def _on_one_machine(options: dict[str, Any], size: Size) -> dict[str, Any]:
    _, comma, failures = str(options.get("master") or "").rstrip("]").partition(",")
    master = {"master": f"local[{size.threads}{comma}{failures}]"} if size.threads else {}
    return _configured(options | master, {"spark.driver.memory": _heap(size)})


def _on_a_cluster(options: dict[str, Any], size: Size) -> dict[str, Any]:
    settings = {"spark.executor.memory": _heap(size), "spark.executor.cores": size.threads}
    if size.executors and options["master"].startswith("spark://"):
        # A standalone cluster counts cores, not executors.
        cores = size.threads or int((options.get("config") or {}).get("spark.executor.cores", 1))
        settings |= {"spark.executor.cores": cores, "spark.cores.max": cores * size.executors}
    else:
        settings["spark.executor.instances"] = size.executors
        settings["spark.dynamicAllocation.maxExecutors"] = size.executors  # Else that is only the start.
    return _configured(options, settings)


def _heap(size: Size) -> str | None:
    return f"{size.megabytes * 10**6 // 2**20}m" if size.megabytes else None


def _configured(options: dict[str, Any], settings: Mapping[str, object]) -> dict[str, Any]:
    given = {key: str(value) for key, value in settings.items() if value}
    return options | {"config": {**(options.get("config") or {}), **given}}


ZONE = "spark.sql.session.timeZone"
PARTITIONS = "spark.sql.shuffle.partitions"

FIXED = {
    # Ours are only ever the argument of one, where they are safe.
    "spark.sql.analyzer.allowSubqueryExpressionsInLambdasOrHigherOrderFunctions": "true",
    "spark.sql.ansi.enabled": "true",
    "spark.sql.ansi.doubleQuotedIdentifiers": "false",
    "spark.sql.caseSensitive": "false",
    "spark.sql.decimalOperations.allowPrecisionLoss": "false",
    "spark.sql.files.ignoreCorruptFiles": "false",
    "spark.sql.files.ignoreMissingFiles": "false",
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
    "spark.sql.parquet.writeLegacyFormat": "false",
    "spark.sql.timeType.enabled": "true",
    "spark.sql.variable.substitute": "false",  # Else `${…}` in a user's text would be replaced.
    "spark.sql.variant.allowDuplicateKeys": "true",
}
"""A session's, on which the meaning of the rendered SQL rests."""

OF_A_SESSION = {
    "spark.sql.analyzer.maxIterations": "1000",  # Each nested lambda takes a few.
    "spark.sql.cteRecursionLevelLimit": "10000",
    "spark.sql.cteRecursionRowLimit": "-1",
}
"""The profile's `config` goes before these and the next."""

ONE_JOB = {"spark.sql.adaptive.enabled": "false"}
"""Adaptive execution makes a job of each shuffle, and plans the query again after it."""

FOR_FEW_ROWS = {
    **ONE_JOB,
    PARTITIONS: "1",
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
}
"""For a query that would take longer to compile than to interpret."""

FOR_MANY_ROWS = {"spark.sql.codegen.hugeMethodLimit": "8000"}
"""Java only interprets a longer method, and Spark would make one of the checks of a few columns."""

PROTECTIVE = {
    "spark.log.level": "OFF",  # The error of a task may quote a row.
    "spark.io.encryption.enabled": "true",  # What spills cannot be read once the driver is gone.
}
"""Of any driver that is started for PatternOps."""

_DEEP_STACK = "-Xss64m"  # Java matches a repeated group by recursion.


def of_a_driver(master: str) -> dict[str, str]:
    local = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        PARTITIONS: str(2 * (os.cpu_count() or 1)),
    }
    return {
        "spark.master": master,
        "spark.app.name": "patternops",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        **PROTECTIVE,
        "spark.sql.artifact.isolation.enabled": "false",  # Sessions then share the code that was compiled.
        "spark.driver.defaultJavaOptions": _DEEP_STACK,
        "spark.executor.defaultJavaOptions": _DEEP_STACK,
        **(local if master.startswith("local") else {}),
    }


def for_bucket(bucket: str, access: Mapping[str, str]) -> dict[str, str]:
    """The store's own server and identity. Spark hides settings with such names from its UI and event log."""
    endpoint, token = access.get("aws_endpoint_url"), access.get("aws_session_token")
    kind = "Temporary" if token else "Simple"
    settings = {
        "aws.credentials.provider": f"org.apache.hadoop.fs.s3a.{kind}AWSCredentialsProvider",
        "access.key": access["aws_access_key_id"],
        "secret.key": access["aws_secret_access_key"],
        "endpoint.region": access["aws_region"],
        **({"session.token": token} if token else {}),
        **({"endpoint": endpoint, "path.style.access": "true"} if endpoint else {}),
    }
    # Hadoop keeps one client for each bucket, which would outlive a token.
    uncached = {"fs.s3a.impl.disable.cache": "true"} if token else {}
    return {f"fs.s3a.bucket.{bucket}.{key}": value for key, value in settings.items()} | uncached
