"""Athena over a file store. Relations are queries that it remembers."""

from collections.abc import Iterator, Mapping

import pyarrow as pa
from sqlglot import exp

from patternops_core.contracts.backend import EnginePlan, FileStore, Snapshot
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.relation import Rows
from patternops_core.providers.athena.session import Session
from patternops_core.toolkit.engine.remote import RemoteSession
from patternops_core.toolkit.transpiler.dialects.athena.compiler import AthenaCompiler
from patternops_core.toolkit.transpiler.dialects.athena.syntax import typed
from patternops_core.toolkit.transpiler.selects import listing
from patternops_core.toolkit.transpiler.terms import Table


class AthenaBackend(RemoteSession):
    def __init__(self, session: Session, store: FileStore, zone: str) -> None:
        super().__init__(store, zone)
        self._session = session

    def explain(self, query: exp.Query) -> EnginePlan:
        sql = self._render(query).sql
        return EnginePlan(sql, self._session.plan(sql))

    def interrupt(self) -> None:
        self._session.interrupt()

    def close(self) -> None:
        self._session.close()

    def _renderer(self, tables: Mapping[str, Table]) -> AthenaCompiler:
        return AthenaCompiler(lambda node: tables[node.name], {}, self._zone)

    def _stored_rows(self, snapshot: Snapshot, types: Mapping[str, str]) -> Table:
        if not (files := self._store.data_files(snapshot)):
            nulls = [typed("null", type_).sql for type_ in types.values()]
            return Table(f"(select {listing(nulls)} where false)", tuple(types.items()))
        sql = self._session.over_files(files, types)
        # Athena skips archived files without a word.
        ((count,),) = self._session.select(f"(select count(*) from {sql} t)")
        if (found := int(count or 0)) != (stored := snapshot.state.total_rows):
            raise TerminalError(
                f"Athena finds {found:,} of the {stored:,} rows of {snapshot.dataset}; if its files were "
                "archived, copy them back to a storage class that needs no restoring"
            )
        return Table(sql, tuple(types.items()))

    def _compute(self, rows: Table, schema: pa.Schema) -> Rows:
        """The rows come through files, since the API gives a thousand at a time."""
        files = self._session.write(rows)

        def batches() -> Iterator[pa.RecordBatch]:
            for batch in self._batches_in(files):
                yield pa.record_batch([*map(_converted, batch.columns, schema)], schema=schema)

        return Rows(schema, batches)


def _converted(values: pa.Array, field: pa.Field) -> pa.Array:
    """Timestamps and times are whole microseconds in Athena's SQL, and Arrow casts those exactly."""
    try:
        return values.cast(field.type)
    except pa.ArrowInvalid:
        raise TerminalError(
            f"a value of `{field.name}` does not fit its type (values are never shown)"
        ) from None
