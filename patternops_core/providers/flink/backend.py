"""Flink over a file store. Relations are queries that it remembers."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import pyarrow as pa
from sqlglot import exp

from patternops_core.contracts.backend import EnginePlan, FileStore, Snapshot
from patternops_core.contracts.relation import Rows
from patternops_core.providers.flink.session import Session
from patternops_core.toolkit.engine.remote import RemoteSession
from patternops_core.toolkit.transpiler.dialects.flink.compiler import FlinkCompiler
from patternops_core.toolkit.transpiler.dialects.flink.keys import by_ranks
from patternops_core.toolkit.transpiler.terms import Table

_PLAN = "== Optimized Execution Plan =="


class FlinkBackend(RemoteSession):
    def __init__(self, session: Session, store: FileStore, zone: str) -> None:
        super().__init__(store, zone)
        self._session = session

    def explain(self, query: exp.Query) -> EnginePlan:
        rows = self._render(query)
        return EnginePlan(rows.sql, self._session.explain(rows).rpartition(_PLAN)[2].strip())

    def interrupt(self) -> None:
        self._session.interrupt()

    def close(self) -> None:
        self._session.close()

    def _render(self, query: exp.Query) -> Table:
        rows = super()._render(query)
        return replace(rows, sql=by_ranks(rows.sql))

    def _renderer(self, tables: Mapping[str, Table]) -> FlinkCompiler:
        return FlinkCompiler(lambda node: tables[node.name], {}, self._zone)

    def _stored_rows(self, snapshot: Snapshot, types: Mapping[str, str]) -> Table:
        columns = tuple(types.items())
        return Table(self._session.over_files(self._store.data_files(snapshot), columns), columns)

    def _compute(self, rows: Table, schema: pa.Schema) -> Rows:
        files = self._session.write(rows)

        def batches() -> Iterator[pa.RecordBatch]:
            for batch in self._batches_in(files):
                yield pa.record_batch(batch.columns, schema=schema)

        return Rows(schema, batches)
