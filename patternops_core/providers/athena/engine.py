"""Opens sessions of Athena over a store in S3."""

from patternops_core.contracts.backend import FileStore, RemoteQueries
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.provider import Site
from patternops_core.providers.athena.backend import AthenaBackend
from patternops_core.providers.athena.catalog import Catalog
from patternops_core.providers.athena.provider import Options
from patternops_core.providers.athena.service import Athena
from patternops_core.providers.athena.session import Session
from patternops_core.toolkit.aws.clients import open_client


class AthenaEngine:
    def __init__(self, options: Options, site: Site) -> None:
        self._options, self._site = options, site

    def open(self, store: FileStore, zone: str) -> RemoteQueries:
        if store.is_local:
            raise TerminalError("Athena reaches only a store in S3; give the store an `s3://` path")
        athena, catalog = self.connect()
        athena.require_fitting_workgroup()
        return AthenaBackend(Session(athena, catalog, store), store, zone)

    def check(self) -> str:
        athena, catalog = self.connect()
        version = athena.require_fitting_workgroup()
        catalog.require_database()
        return f"{version}, in the workgroup {self._options.workgroup} and the database {catalog.database}"

    def connect(self) -> tuple[Athena, Catalog]:
        options, site = self._options, self._site
        return (
            Athena(open_client("athena", options.endpoint, options, site), options.workgroup),
            Catalog(open_client("glue", options.glue_endpoint, options, site), options.database),
        )
