"""Opens sessions of a SQL warehouse over a store in S3."""

from contextlib import closing

from patternops_core.contracts.backend import FileStore, RemoteQueries
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.provider import Site
from patternops_core.providers.databricks.backend import DatabricksBackend
from patternops_core.providers.databricks.meaning import require_meaning
from patternops_core.providers.databricks.provider import Options
from patternops_core.providers.databricks.service import Warehouse
from patternops_core.providers.databricks.transport import Transport


class DatabricksEngine:
    def __init__(self, options: Options, site: Site) -> None:
        self._options, self._site = options, site

    def open(self, store: FileStore, zone: str) -> RemoteQueries:
        if store.is_local:
            raise TerminalError("a SQL warehouse reaches only a store in S3; give the store an `s3://` path")
        return DatabricksBackend(self.connect(), store, zone)

    def check(self) -> str:
        """A stopped warehouse is left so, since starting one is billed."""
        with closing(self.connect()) as warehouse:
            found = warehouse.description()
            name, state = (
                f"the SQL warehouse {found.get('name') or self._options.warehouse}",
                found.get("state"),
            )
            if state in ("DELETED", "DELETING"):
                raise TerminalError(f"{name} has been deleted; fix `warehouse`")
            if state != "RUNNING":
                return f"{name}, which is not running, so its settings were not checked"
            require_meaning(warehouse)
            return f"{name}, running in ANSI mode"

    def connect(self) -> Warehouse:
        ca_file = self._site.folder(self._options.ca_file) if self._options.ca_file else None
        return Warehouse(self._options, Transport(ca_file))
