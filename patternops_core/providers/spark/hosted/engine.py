"""What is the same at every vendor: reach Spark, wait for it, and work as on any other."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from patternops_core.contracts.backend import Backend, FileStore
from patternops_core.contracts.errors import TerminalError, ThrottledError, TransientError
from patternops_core.contracts.provider import Site
from patternops_core.providers.spark import settings
from patternops_core.providers.spark.backend import SparkBackend
from patternops_core.providers.spark.errors import translated_errors
from patternops_core.providers.spark.hosted.gateway import Channel, Gateway
from patternops_core.providers.spark.session import Session
from patternops_core.providers.spark.starting import CONNECTIONS, configure
from patternops_core.toolkit.aws.clients import PAUSE

START_SECONDS = 600
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 10.0


class HostedEngine(ABC):
    def __init__(self, what: str, config: Mapping[str, str], ca_file: str | None, site: Site) -> None:
        self._what, self._config = what, config
        self._ca_file = site.folder(ca_file) if ca_file else None

    def open(self, store: FileStore, scratch: Path, zone: str) -> Backend:
        """Spark reaches the store under the vendor's own identity, so it is given no keys."""
        if store.is_local:
            raise TerminalError(f"{self._what} reaches only a store in S3; give the store an `s3://` path")
        with ExitStack() as opened:
            folder = opened.enter_context(store.staging_area.folder())
            spark = opened.enter_context(self._spark(zone))
            session = Session(spark, store, folder, opened.pop_all())
        sets_partitions = settings.PARTITIONS not in self._config
        return SparkBackend(session, store, sets_partitions=sets_partitions, has_keys=False)

    def check(self) -> str:
        with self._spark("UTC") as spark, translated_errors():
            spark.range(1).count()
            return f"Spark {spark.version}, on {self._what}"

    @abstractmethod
    def gateway(self) -> AbstractContextManager[Gateway]:
        """Whatever is started for it is ended on the way out."""

    def _session_settings(self) -> Mapping[str, str]:
        """Those that the driver was not started with."""
        return {key: self._config.get(key, value) for key, value in settings.OF_A_SESSION.items()}

    def _is_starting(self, words: str) -> bool:
        """By the refusal of the first call, before any row is sent. It may raise a better error."""
        return False

    def _answers(self, spark: SparkSession) -> bool:
        with translated_errors():
            try:
                return bool(spark.version)
            except PySparkException as error:
                words = str(error)
                if "CERTIFICATE_VERIFY_FAILED" in words:
                    fix = "for a private authority set `ca_file`"
                    raise TerminalError(f"the certificate of {self._what} is not trusted; {fix}") from None
                if self._is_starting(words):
                    return False
                if "RESOURCE_EXHAUSTED" in words:
                    raise ThrottledError(f"{self._what} has too many sessions or requests", PAUSE) from None
                if "UNAUTHENTICATED" in words or "PERMISSION_DENIED" in words:  # Its words may quote it.
                    fix = "check the worker's permissions for sessions"
                    raise TerminalError(f"{self._what} refuses the session's token; {fix}") from None
                raise

    @contextmanager
    def _spark(self, zone: str) -> Iterator[SparkSession]:
        with self.gateway() as gateway, CONNECTIONS.session(Channel(gateway, self._ca_file)) as spark:
            self._wait_until(lambda: self._answers(spark))
            configure(spark, self._session_settings(), zone)
            yield spark

    def _wait_until(self, is_ready: Callable[[], bool]) -> None:
        deadline, pause = time.monotonic() + START_SECONDS, _FIRST_PAUSE
        while not is_ready():
            if time.monotonic() > deadline:
                raise TransientError(f"Spark on {self._what} did not start in {START_SECONDS} seconds")
            time.sleep(pause)
            pause = min(pause * 1.5, _LONGEST_PAUSE)
