"""Classifies Spark's errors. A message about data is never passed on: it is recognised, and ours is given."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

from pyspark.errors import AnalysisException, PySparkException
from pyspark.logger import PySparkLogger

from patternops_core.contracts.errors import (
    OutOfMemoryError,
    StageError,
    StageTimeoutError,
    TerminalError,
    TransientError,
)
from patternops_core.toolkit.transpiler.dialects.spark.syntax import cause_of


class _KilledForMemoryError(TransientError):
    lacked_memory = True


PYTHON_FAILED = "a function in Python failed on an executor"
_ABOUT_VALUES = {
    "RECURSION_LEVEL_LIMIT": "a recursive query went deeper than `spark.sql.cteRecursionLevelLimit`",
    "StackOverflowError": "a text is too long for a pattern; raise `-Xss` in Spark's Java options",
    "PythonException|PYTHON_EXCEPTION": PYTHON_FAILED,
}
_ABOUT_SPARK: dict[str, tuple[type[StageError], str]] = {
    "OPERATION_CANCELED|SPARK_JOB_CANCELLED": (
        StageTimeoutError,
        "the query was interrupted",
    ),
    "S3AFileSystem not found|NoClassDefFoundError: software/amazon": (
        TerminalError,
        "Spark lacks the classes for S3; add hadoop-aws and the AWS SDK to `spark.jars` or its class path",
    ),
    "AccessDeniedException|Permission denied|Mkdirs failed": (
        TerminalError,
        "Spark may not use the store; give its driver and executors the rights that PatternOps has",
    ),
    "OutOfMemory|UNABLE_TO_ACQUIRE_MEMORY": (
        OutOfMemoryError,
        "Spark ran out of memory; raise `spark.driver.memory` or `spark.executor.memory`",
    ),
    "PATH_NOT_FOUND|FILE_NOT_EXIST|FileNotFoundException": (
        TransientError,
        "Spark cannot find a file of the store; its driver and executors must see the store at the same path",
    ),
    "UNAUTHENTICATED|PERMISSION_DENIED": (
        TerminalError,
        "the Spark Connect server refused the token; check the credentials of the engine",
    ),
    "message larger than max|message exceeds maximum size": (
        TerminalError,
        "a query or a row is too large for one message of Spark Connect; split the stage",
    ),
    "RESOURCE_EXHAUSTED": (TransientError, "the Spark Connect server has too many sessions or requests"),
    "UNAVAILABLE|RETRIES_EXCEEDED|RetriesExceeded|INVALID_HANDLE": (
        TransientError,
        "the Spark Connect server cannot be reached, or has lost the session",
    ),
    # As Kubernetes and YARN put it. An executor's container grows with its heap.
    "OOMKilled|exceeding (physical )?memory limits": (
        _KilledForMemoryError,
        "Spark lost an executor that went over its container's memory",
    ),
    "ExecutorLostFailure|FetchFailed|CHECKPOINT_RDD_BLOCK": (TransientError, "Spark lost an executor"),
    "stopped SparkContext|SparkContext was shut down|masters are unresponsive|Master removed|Py4JNetworkError"
    "|Py4JError|ConnectionRefusedError": (
        TransientError,
        "Spark's driver has stopped, or cannot reach its cluster",
    ),
    r"IOException|SocketTimeoutException|ConnectException:|fs\.s3a\.\w+Exception": (
        TransientError,
        "Spark could not use the store or its own disk",
    ),
}

# These log each error whole, with the value that it quotes.
for _name in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):
    PySparkLogger.getLogger(_name).disabled = True
logging.getLogger("py4j").setLevel(logging.CRITICAL)


@contextmanager
def translated_errors(*, binding: bool = False) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not (is_sparks(error) or isinstance(error, ConnectionError)):
            raise
        raise translate(error, binding=binding) from None


def is_sparks(error: BaseException) -> bool:
    return isinstance(error, PySparkException) or type(error).__module__.startswith(
        ("py4j", "grpc", "pyspark")
    )


def translate(error: BaseException, *, binding: bool = False) -> StageError:
    """While a query is only being bound, Spark can quote nothing but the query."""
    text = f"{type(error).__name__} {_text(error)}"
    if binding and isinstance(error, AnalysisException) and "PATH_NOT_FOUND" not in text:
        summary = re.split(r" SQLSTATE|\n", str(error).strip())[0]
        return TerminalError(f"Spark refuses the query: {summary[:400]}")
    if known := cause_of(text):
        return _about_a_value(known)
    for signs, cause in _ABOUT_VALUES.items():
        if re.search(signs, text):
            return _about_a_value(cause)
    for signs, (kind, message) in _ABOUT_SPARK.items():
        if re.search(signs, text):
            return kind(message)
    condition = error.getCondition() if isinstance(error, PySparkException) else None
    return _about_a_value(f"Spark failed with {condition or type(error).__name__}")


def _about_a_value(cause: str) -> StageError:
    return TerminalError(f"{cause} (values are never shown)")


def _text(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:  # It is fetched from a JVM, which may be gone.
        return "Py4JNetworkError"
