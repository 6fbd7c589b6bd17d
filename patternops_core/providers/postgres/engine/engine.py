"""Opens sessions, and the ledger, on the server that the profile names."""

from contextlib import closing
from functools import partial

from patternops_core.contracts.backend import Backend, Ledger
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.provider import Site
from patternops_core.providers.postgres.engine.backend import PostgresBackend
from patternops_core.providers.postgres.engine.layout import Layout
from patternops_core.providers.postgres.engine.ledger import PostgresLedger
from patternops_core.providers.postgres.engine.session import Session
from patternops_core.providers.postgres.provider import EngineOptions

_RIGHTS = """
    select current_setting('server_version'), has_database_privilege(current_database(), 'temp'), coalesce(
        (select has_schema_privilege(oid, 'create') and has_schema_privilege(oid, 'usage')
         from pg_namespace where nspname = %s),
        has_database_privilege(current_database(), 'create'))
"""


class PostgresEngine:
    def __init__(self, options: EngineOptions, site: Site) -> None:
        self._options, self._layout = options, Layout(options.schema_)
        self._ledger = PostgresLedger(self._layout, lambda: closing(self._connect("UTC")))

    @property
    def ledger(self) -> Ledger:
        return self._ledger

    def open(self, zone: str) -> Backend:
        return PostgresBackend(partial(self._connect, zone), self._layout)

    def check(self) -> str:
        schema = self._layout.name
        with closing(self._connect("UTC")) as session:
            ((version, may_stage, may_store),) = session.run(_RIGHTS, [schema]).fetchall()
        if not may_stage:
            raise TerminalError(
                "the role may not create temporary tables; grant it TEMPORARY on the database"
            )
        if not may_store:
            raise TerminalError(f"the role may not create tables in `{schema}`; make it that schema's owner")
        datasets = len(self._ledger.datasets())
        return f"PostgreSQL {version.split()[0]}, {datasets} datasets in the schema `{schema}`"

    def _connect(self, zone: str) -> Session:
        return Session(self._options.url, {"TimeZone": zone, "work_mem": self._options.work_mem})
