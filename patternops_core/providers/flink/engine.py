"""Opens sessions of Flink over a file store."""

from contextlib import closing

from patternops_core.contracts.backend import FileStore, RemoteQueries
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.provider import Site
from patternops_core.providers.flink.backend import FlinkBackend
from patternops_core.providers.flink.provider import Options
from patternops_core.providers.flink.service import Flink
from patternops_core.providers.flink.session import Session, open_session


class FlinkEngine:
    def __init__(self, options: Options, site: Site) -> None:
        self._options = options

    def open(self, store: FileStore, zone: str) -> RemoteQueries:
        settings = {"parallelism.default": str(self._options.parallelism)}
        return FlinkBackend(Session(self._connect(), store, settings), store, zone)

    def check(self) -> str:
        with closing(self._connect()) as flink:
            flink.close_session(open_session(flink, {}))
            cluster = flink.overview()
        if (slots := cluster["slots-total"]) < self._options.parallelism:
            raise TerminalError(f"Flink has {slots} slots in all; add TaskManagers, or lower `parallelism`")
        return f"Flink {cluster['flink-version']}, with {slots} slots and this release's library"

    def _connect(self) -> Flink:
        return Flink(self._options.gateway, self._options.cluster)
