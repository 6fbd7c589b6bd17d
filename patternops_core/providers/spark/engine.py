"""Opens Spark sessions that can reach the store."""

from contextlib import ExitStack
from pathlib import Path

from patternops_core.contracts.backend import Backend, FileStore
from patternops_core.contracts.provider import Site
from patternops_core.providers.spark import settings
from patternops_core.providers.spark.backend import SparkBackend
from patternops_core.providers.spark.errors import translated_errors
from patternops_core.providers.spark.provider import Options
from patternops_core.providers.spark.session import Session
from patternops_core.providers.spark.starting import open_session


class SparkEngine:
    def __init__(self, options: Options, site: Site) -> None:
        self._options = options

    def open(self, store: FileStore, scratch: Path, zone: str) -> Backend:
        access = _access_to(store)
        with ExitStack() as opened:
            folder = opened.enter_context(store.staging_area.folder())
            spark = opened.enter_context(open_session(self._options, zone, access))

            def renew_keys() -> None:
                """Hand over a role's keys once they have been renewed. Each query reads them as it starts."""
                for key, value in _access_to(store).items():
                    if access.get(key) != value and key not in self._options.config:
                        spark.conf.set(key, value)
                        access[key] = value

            session = Session(spark, store, folder, opened.pop_all(), renew_keys)
        sets_partitions = settings.PARTITIONS not in self._options.config
        return SparkBackend(session, store, sets_partitions=sets_partitions, has_keys=True)

    def check(self) -> str:
        with open_session(self._options, "UTC", {}) as spark, translated_errors():
            spark.range(1).count()
            where = (
                "through Spark Connect"
                if self._options.remote
                else f"on {self._options.master or 'local[*]'}"
            )
            return f"Spark {spark.version}, {where}"


def _access_to(store: FileStore) -> dict[str, str]:
    remote = store.staging_area.storage_options()
    return settings.for_bucket(store.location.split("/")[2], remote) if remote else {}
