"""PostgreSQL as an engine. Relations are queries that a session remembers, or temporary tables."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any

from sqlglot import exp

from patternops_core.contracts.backend import (
    Backend,
    Change,
    EnginePlan,
    Snapshot,
    Tuned,
    TypedValues,
)
from patternops_core.contracts.errors import (
    CommitConflictError,
    StageError,
    TerminalError,
)
from patternops_core.contracts.manifest import Manifest, row_types
from patternops_core.contracts.provider import Site
from patternops_core.contracts.relation import Relation, Rows
from patternops_core.providers.postgres.engine import transfer
from patternops_core.providers.postgres.engine.ledger import Layout, PostgresLedger
from patternops_core.providers.postgres.engine.session import Session
from patternops_core.providers.postgres.engine.versions import Revision, stored_rows
from patternops_core.providers.postgres.provider import EngineOptions
from patternops_core.sql.build import value_text
from patternops_core.toolkit.engine.arrow import loaded_type
from patternops_core.toolkit.engine.warehouse import WarehouseBackend
from patternops_core.toolkit.transpiler.dialects.postgres.casts import column_type
from patternops_core.toolkit.transpiler.dialects.postgres.compiler import VALUES_TABLE, PostgresCompiler
from patternops_core.toolkit.transpiler.terms import Table, UnsupportedError

_HAS_STALE_STATISTICS = """
    select reltuples < 0 or pg_relation_size(oid) > 1.1 * relpages * current_setting('block_size')::bigint
    from pg_class where oid = to_regclass(%s)
"""


class PostgresBackend(WarehouseBackend[Session]):
    def __init__(self, connect: Callable[[], Session], layout: Layout) -> None:
        super().__init__(connect)
        self._layout = layout
        self.ledger = PostgresLedger(layout, self._any_session)
        self._datasets: dict[str, str] = {}
        """For each relation of stored rows, its dataset."""
        self._parameters: dict[str, str] = {}

    def bind(self, values: TypedValues) -> None:
        """Send values by COPY, since the server can log a statement's parameters but not what is copied."""
        if not values:
            return
        texts = [
            None if value is None else f"\\x{value.hex()}" if isinstance(value, bytes) else value_text(value)
            for value, _ in values.values()
        ]
        if any("\0" in text for text in texts if text):
            raise UnsupportedError("a value with a NUL character", "remove it")
        self._session.run(f"create table if not exists {VALUES_TABLE} (name text primary key, value text)")
        self._session.run(f"delete from {VALUES_TABLE} where name = any(%s)", [list(values)])
        transfer.copy_texts(self._session, VALUES_TABLE, zip(values, texts, strict=True))
        self._parameters |= {name: type_ for name, (_, type_) in values.items()}

    def read(self, snapshot: Snapshot, since: int = 0) -> Relation:
        rows = stored_rows(self._layout, snapshot, row_types(snapshot.state), since)
        relation = self._register_stored(snapshot, rows, "_came, _place")
        if snapshot.manifest:
            self._datasets[relation.name] = snapshot.dataset
        return relation

    def load(self, rows: Rows) -> Relation:
        columns = tuple((each.name, loaded_type(each)) for each in rows.schema)
        table = Table(self._temporary_name(), columns)
        definitions = (f"c{index} {column_type(type_)}" for index, (_, type_) in enumerate(columns))
        self._session.run(f"create table {table.sql} ({', '.join(definitions)})")
        transfer.copy_in(self._session, table, rows)
        return self._register(table)

    def optimise(self, query: exp.Query, sizes: Mapping[str, int]) -> Tuned:
        """Renew stale statistics before a join. Autovacuum comes a minute too late for the next stage."""
        read = [each.name for each in query.find_all(exp.Table)]
        datasets = sorted({self._datasets[name] for name in read if name in self._datasets})
        steps = []
        for dataset in datasets if len(read) > 1 else ():
            if self._session.one(_HAS_STALE_STATISTICS, [table := self._layout.rows(dataset)]):
                self._session.run(f"analyze (skip_locked) {table}")
                steps.append(f"renewed the statistics of {dataset}, by which joins are ordered")
        return Tuned(query, tuple(steps))

    def explain(self, query: exp.Query) -> EnginePlan:
        sql = self._render(query).sql
        return EnginePlan(sql, "\n".join(line for (line,) in self._session.rows(f"explain {sql}")))

    def stage(self, query: exp.Query) -> Relation:
        rows, name = self._render(query), self._temporary_name()
        self._session.run(f"create table {name} as {rows.sql}")
        return self._register(Table(name, rows.columns))

    def checkpoint(self, dataset: str, name: str, staged: Relation, note: str) -> None:
        self._layout.create(self._session)
        with self._session.transaction():
            self._layout.lock(self._session, dataset)
            self._keep(dataset, name, self._tables[staged.name], note)

    def release(self, staged: Relation) -> None:
        self._session.run(f"drop table {self._tables.pop(staged.name).sql}")

    def fetch(self, query: exp.Query) -> tuple[Any, ...]:
        (row,) = self._session.rows(self._render(query).sql)
        return tuple(row)

    def stream(self, query: exp.Query) -> Rows:
        return transfer.streamed(self._session, self._checked(self._render_ordered(query)))

    def commit(self, head: Snapshot, manifest: Manifest, change: Change) -> None:
        session, layout, dataset = self._session, self._layout, manifest.dataset
        layout.create(session)
        revision, written = Revision(session, layout, head, manifest), False
        revision.add_columns()
        try:
            with session.transaction():
                if layout.lock(session, dataset) != manifest.parent:
                    raise CommitConflictError(f"another run committed to {dataset} first")
                revision.write(change, self._register, self._render)
                for name, query in change.attachments.items():
                    self._keep(dataset, name, self._render(query), None)
                self._record(manifest)
                revision.refresh_view()  # Last, since readers of the view wait from here on.
                written = True
        except StageError as error:
            if not (written and self._has_landed(manifest, error)):
                raise

    def _record(self, manifest: Manifest) -> None:
        schema, dataset = self._layout.schema, manifest.dataset
        keys, at = transfer.array_text(manifest.keys), manifest.committed_at.isoformat()
        # Copied, so that the server does not log the run's parameters with it.
        row = [dataset, str(manifest.version), str(manifest.id), keys, at, manifest.model_dump_json()]
        transfer.copy_texts(self._session, f"{schema}._commits", [row])
        self._session.run(f"update {schema}._datasets set head = %s where name = %s", [manifest.id, dataset])

    def _parts(self, dataset: str, names: Sequence[str]) -> Mapping[str, tuple[str, str]]:
        query = f"select name, columns from {self.ledger.prefix}_parts where dataset = %s and name = any(%s)"
        found = self._session.rows(query, [dataset, list(names)])
        return {name: (self._layout.part(dataset, name), columns) for name, columns in found}

    def _finds_commit(self, session: Session, manifest: Manifest) -> bool:
        with session.transaction():
            session.run("set local lock_timeout = '30s'")
            self._layout.lock(session, manifest.dataset)
            query = f"select 1 from {self._layout.schema}._commits where dataset = %s and id = %s"
            return bool(session.one(query, [manifest.dataset, manifest.id]))

    def _keep(self, dataset: str, name: str, rows: Table, note: str | None) -> None:
        self._session.run(f"create table {self._layout.part(dataset, name)} as select * from {rows.sql} t")
        self._session.run(
            f"insert into {self._layout.schema}._parts values (%s, %s, %s, %s)",
            [dataset, name, json.dumps(rows.columns), note],
        )

    def _checked(self, table: Table) -> Table:
        """Have the server check a query, without reading a row."""
        self._session.run(f"select from {table.sql} t limit 0")
        return table

    def _temporary_name(self) -> str:
        return f"pg_temp.staged_{next(self._numbers)}"

    def _renderer(self, tables: Mapping[str, Table]) -> PostgresCompiler:
        return PostgresCompiler(lambda node: tables[node.name], self._parameters)


_RIGHTS = """
    select current_setting('server_version'), has_database_privilege(current_database(), 'temp'), coalesce(
        (select has_schema_privilege(oid, 'create') and has_schema_privilege(oid, 'usage')
         from pg_namespace where nspname = %s),
        has_database_privilege(current_database(), 'create'))
"""


class PostgresEngine:
    def __init__(self, options: EngineOptions, site: Site) -> None:
        self._options, self._layout = options, Layout(options.schema_)
        self.ledger = PostgresLedger(self._layout, lambda: closing(self._connect("UTC")))

    def open(self, zone: str) -> Backend:
        return PostgresBackend(partial(self._connect, zone), self._layout)

    def check(self) -> str:
        schema = self._layout.name
        with closing(self._connect("UTC")) as session:
            ((version, may_stage, may_store),) = session.rows(_RIGHTS, [schema])
        if not may_stage:
            raise TerminalError(
                "the role may not create temporary tables; grant it TEMPORARY on the database"
            )
        if not may_store:
            raise TerminalError(f"the role may not create tables in `{schema}`; make it that schema's owner")
        datasets = len(self.ledger.datasets())
        return f"PostgreSQL {version.split()[0]}, {datasets} datasets in the schema `{schema}`"

    def _connect(self, zone: str) -> Session:
        return Session(self._options.url, {"TimeZone": zone, "work_mem": self._options.work_mem})
