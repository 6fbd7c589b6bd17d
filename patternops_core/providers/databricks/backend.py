"""A SQL warehouse over a Delta store. Relations are queries that it remembers. It writes nothing."""

from collections.abc import Iterator, Mapping
from posixpath import dirname

import pyarrow as pa
import pyarrow.parquet as pq
from sqlglot import exp

from patternops_core.contracts.backend import EnginePlan, FileStore, Snapshot
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.relation import Rows
from patternops_core.providers.databricks.meaning import require_meaning
from patternops_core.providers.databricks.service import Result, Warehouse
from patternops_core.toolkit.engine.remote import RemoteSession
from patternops_core.toolkit.transpiler.dialects.databricks import (
    DatabricksCompiler,
    identifier,
    without_variables,
)
from patternops_core.toolkit.transpiler.dialects.spark import sessionless, zones
from patternops_core.toolkit.transpiler.dialects.spark.syntax import no_rows, on_a_day
from patternops_core.toolkit.transpiler.selects import listing
from patternops_core.toolkit.transpiler.terms import Table

_PLAIN_FORMS = {
    "date": "unix_date({})",
    "timestamp": "unix_micros({})",
    "datetime": zones.micros_of("{}"),
    "time": zones.micros_of(f"cast({on_a_day('{}')} as timestamp_ntz)"),
    "binary": "hex({})",
}
"""The forms in which values leave the warehouse. They depend on no zone, calendar or encoding."""


class DatabricksBackend(RemoteSession):
    def __init__(self, warehouse: Warehouse, store: FileStore, zone: str) -> None:
        super().__init__(store, zone)
        self._warehouse = warehouse

    def explain(self, query: exp.Query) -> EnginePlan:
        sql = self._render(query).sql
        tables = self._warehouse.tables(self._run(f"explain select * from {sql} t"))
        lines = (line or "" for table in tables for line in table[0].to_pylist())
        return EnginePlan(sql, "\n".join(lines).strip())

    def interrupt(self) -> None:
        self._warehouse.interrupt()

    def close(self) -> None:
        self._warehouse.close()

    def _renderer(self, tables: Mapping[str, Table]) -> DatabricksCompiler:
        return DatabricksCompiler(lambda node: tables[node.name], {}, self._zone)

    def _stored_rows(self, snapshot: Snapshot, types: Mapping[str, str]) -> Table:
        if not (files := self._store.data_files(snapshot)):
            with sessionless.rendering(self._zone):
                return no_rows(types)
        if not isinstance(version := snapshot.handle, int):
            raise TerminalError("a SQL warehouse reads only a store of the type `delta`")
        table, names = f"delta.{identifier(dirname(files[0]))} version as of {version}", list(types)
        with self._store.open_file(files[-1]) as stream:
            in_last_file = pq.read_schema(stream).names
        if not set(names) <= set(in_last_file):  # Some are new, or that file is old.
            present = {each.lower() for each in self._run(f"select * from {table} limit 0").columns}
            names = [name for name in names if name.lower() in present]
        columns = tuple((name, types[name]) for name in names)
        return Table(f"(select {listing([*map(identifier, names)])} from {table})", columns)

    def _compute(self, rows: Table, schema: pa.Schema) -> Rows:
        values = [
            _PLAIN_FORMS.get(type_, "{}").format(f"c{at}") for at, (_, type_) in enumerate(rows.columns)
        ]
        sql = f"select {listing(values)} from {rows.sql} t"
        result, is_read = self._run(sql, large=True), False

        def batches() -> Iterator[pa.RecordBatch]:
            nonlocal result, is_read
            if is_read:  # Fetching its last chunk may have closed it.
                result = self._warehouse.reopened(result) or self._run(sql, large=True)
            is_read = True
            for table in self._warehouse.tables(result):
                for batch in table.to_batches():
                    yield pa.record_batch([*map(_converted, batch.columns, schema)], schema=schema)

        return Rows(schema, batches)

    def _run(self, sql: str, *, large: bool = False) -> Result:
        require_meaning(self._warehouse)
        return self._warehouse.run(without_variables(sql), large=large)


def _converted(values: pa.Array, field: pa.Field) -> pa.Array:
    type_ = field.type
    try:
        if pa.types.is_binary(type_):
            return pa.array(
                [None if each is None else bytes.fromhex(each) for each in values.to_pylist()], type_
            )
        if pa.types.is_temporal(type_):
            values = values.cast(pa.int32() if pa.types.is_date(type_) else pa.int64())
        return values.cast(type_)
    except ValueError:
        raise TerminalError(
            f"a value of `{field.name}` does not fit its type (values are never shown)"
        ) from None
