"""dbt's private database, in memory. dbt-duckdb opens it, and hands it over through this plugin."""

from pathlib import Path
from typing import Any, BinaryIO

import duckdb
import pyarrow as pa
from dbt.adapters.duckdb.plugins import BasePlugin

from patternops_core.providers.dbt.messages import Job
from patternops_core.providers.dbt.selection import Selection
from patternops_core.sql.build import cast, column, named
from patternops_core.sql.dialect import as_written

_BATCH_ROWS = 100_000


class Database:
    _connection: duckdb.DuckDBPyConnection
    _failure: Exception | None = None

    def expect(self, job: Job, selection: Selection, inputs: BinaryIO) -> None:
        self._job, self._selection, self._inputs = job, selection, inputs

    def fill(self, connection: duckdb.DuckDBPyConnection) -> None:
        """dbt connects again after an error, but the inputs can be read only once."""
        if self._failure is None:
            try:
                self._fill(connection)
            except Exception as error:
                self._failure = error
        if self._failure:
            raise self._failure

    def _fill(self, connection: duckdb.DuckDBPyConnection) -> None:
        self._connection = connection
        nodes = [*self._selection.nodes, *self._selection.sources.values()]
        for name in sorted({_quoted(node.database).lower() for node in nodes} - {'"memory"'}):
            connection.execute(f"attach ':memory:' as {name}")
        self._confine()
        for dataset, types in self._job.inputs.items():
            reader = pa.ipc.open_stream(self._inputs)
            if source := self._selection.sources.get(dataset):
                self._load(source, reader, types)
            for _ in reader:  # The next input follows in the same pipe.
                pass

    def rows_of(self, model: Any) -> pa.RecordBatchReader:
        # Else a sum of integers, a UUID or JSON would arrive as another type than it does from SQL.
        self._connection.execute("set arrow_lossless_conversion = true")
        return self._connection.sql(f"from {_table(model)}").to_arrow_reader(_BATCH_ROWS)

    def _confine(self) -> None:
        job = self._job
        seeds = [node for node in self._selection.nodes if node.resource_type == "seed"]
        settings = {
            "TimeZone": job.zone,
            "Calendar": "gregorian",
            "memory_limit": job.memory_limit,
            "temp_directory": str(job.scratch / "spill") if job.may_spill else "",
            "allowed_paths": [str(Path(seed.root_path, seed.original_file_path)) for seed in seeds],
            "enable_external_access": False,  # Last, since it locks those on files.
        }
        for name, value in settings.items():
            self._connection.execute(f"set global {name} = ?", [value])

    def _load(self, source: Any, reader: pa.RecordBatchReader, types: dict[str, str]) -> None:
        items = ", ".join(as_written(named(cast(column(name), type_), name)) for name, type_ in types.items())
        self._connection.execute(f"create schema if not exists {_quoted(source.database, source.schema)}")
        self._connection.register("_input", _Stream(reader))
        self._connection.execute(f"create table {_table(source)} as select {items} from _input")
        self._connection.unregister("_input")


class _Stream:
    """Rows that DuckDB pulls a batch at a time, with no read-ahead."""

    def __init__(self, reader: pa.RecordBatchReader) -> None:
        self._reader = reader

    def __arrow_c_schema__(self) -> object:
        return self._reader.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        batches = (batch for batch in self._reader)
        return pa.RecordBatchReader.from_batches(self._reader.schema, batches).__arrow_c_stream__()


DATABASE = Database()


class Plugin(BasePlugin):  # type: ignore[misc]
    def configure_connection(self, conn: duckdb.DuckDBPyConnection) -> None:
        DATABASE.fill(conn)


def _table(node: Any) -> str:
    return _quoted(node.database, node.schema, node.identifier)


def _quoted(*names: str) -> str:
    return ".".join('"' + name.strip('"').replace('"', '""') + '"' for name in names)
