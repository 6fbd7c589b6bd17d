"""One build, within the dbt process: parse, choose, load, run, and answer."""

import hashlib
from pathlib import Path
from typing import Any, BinaryIO

import duckdb
import pyarrow as pa
from dbt.adapters.duckdb.plugins import BasePlugin
from dbt.cli.main import dbtRunner
from dbt.task.build import BuildTask

from patternops_core.contracts.results import ProjectBuild
from patternops_core.providers.dbt.files import PROJECT_FILE
from patternops_core.providers.dbt.invocation import (
    TOOL,
    label,
    own_profile,
    prepare,
    test_verdict,
    with_variables,
)
from patternops_core.providers.dbt.messages import BuildError, Failure, decode, encode
from patternops_core.providers.dbt.one_model.messages import Answer, Job
from patternops_core.providers.dbt.one_model.selection import Selection
from patternops_core.sql.build import cast, column, named
from patternops_core.sql.dialect import as_written

_BATCH_ROWS = 100_000


class Database:
    """dbt's private database, in memory. dbt-duckdb opens it, and hands it over through this plugin."""

    _connection: duckdb.DuckDBPyConnection
    _failure: Exception | None = None

    def expect(self, job: Job, selection: Selection, inputs: BinaryIO) -> None:
        self._job, self._selection, self._inputs = job, selection, inputs

    def fill(self, connection: duckdb.DuckDBPyConnection) -> None:
        """Load the inputs.

        A failure is raised again when dbt reconnects, since they can be read only once.
        """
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
            "temp_directory": "" if job.masked else str(job.scratch / "spill"),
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


_OURS = "patternops_selected"


class Dbt:
    def __init__(self, job: Job) -> None:
        # The gate rejects a batch for a failed test, and then reports every other check with it.
        BuildTask.MARK_DEPENDENT_ERRORS_STATUSES = [
            status for status in BuildTask.MARK_DEPENDENT_ERRORS_STATUSES if status != "fail"
        ]
        output = {
            "type": "duckdb",
            "path": ":memory:",
            "threads": 1,  # DuckDB uses every core for each model.
            "config_options": {"autoinstall_known_extensions": False},
            "plugins": [{"module": __name__}],
        }
        profile = own_profile(job.scratch, job.target, output)
        self._arguments = [*prepare(job.project, job.scratch), *profile, with_variables(job.variables)]

    def parse(self) -> Any:
        """Parse the project, and return its manifest."""
        done = dbtRunner().invoke(["parse", *self._arguments])
        if not done.success:
            raise BuildError("dbt cannot read the project", str(done.exception))
        return done.result

    def build(self, manifest: Any, selection: Selection) -> list[Any]:
        """Run the selected nodes, and return a result for each node and hook."""
        for node in selection.nodes:
            node.tags = [*node.tags, _OURS]  # No other selector matches exactly these.
        if selection.model.config.materialized in ("view", "ephemeral"):
            selection.model.config.materialized = "table"  # The rows that are tested are those that leave.
        chosen = [f"--select=tag:{_OURS}", "--indirect-selection=empty", "--no-fail-fast"]
        done = dbtRunner(manifest).invoke(["build", *chosen, *self._arguments])
        if done.exception or done.result is None:
            raise BuildError("dbt failed", str(done.exception), saw_rows=True)
        return list(done.result.results)


_BUILT_IN_PACKAGES = ("dbt", "dbt_duckdb")


def serve(asked: BinaryIO, answers: BinaryIO) -> None:
    job, rows = decode(Job, asked.readline()), None
    try:
        answer, rows = _build(job, asked)
    except BuildError as error:
        answer = Answer(failure=error.failure)
    except Exception as error:
        what = f"running dbt raised {type(error).__name__}"
        answer = Answer(failure=Failure(what=what, said=str(error), saw_rows=True))
    asked.close()  # The parent may still be writing, and reads only afterwards.
    answers.write(encode(answer))
    if rows is not None:
        with pa.ipc.new_stream(answers, rows.schema) as writer:
            for batch in rows:
                writer.write_batch(batch)


def _build(job: Job, inputs: BinaryIO) -> tuple[Answer, pa.RecordBatchReader]:
    dbt = Dbt(job)
    manifest = dbt.parse()
    selection = Selection(manifest, job)
    build = ProjectBuild(
        tool=TOOL,
        model=label(selection.model),
        files=_digest(manifest),
        lineage=selection.lineage,
    )
    DATABASE.expect(job, selection, inputs)
    results = dbt.build(manifest, selection)
    _refuse_errors(results, selection)
    tests = [each for each in results if each.node.resource_type == "test"]
    checks = [test_verdict(f"dbt.{each.node.name}", each, protected=job.protected) for each in tests]
    checks.sort(key=lambda check: check.name)
    answer = Answer(build=build, checks=tuple(checks), warnings=tuple(selection.warnings))
    return answer, DATABASE.rows_of(selection.model)


def _refuse_errors(results: list[Any], selection: Selection) -> None:
    for result in sorted(results, key=lambda each: each.node.unique_id):
        if result.status in ("error", "runtime error", "partial success"):
            raise BuildError(f"dbt failed in {label(result.node)}", result.message or "", saw_rows=True)
    ran = {result.node.unique_id for result in results if result.status != "skipped"}
    for node in selection.nodes:
        if node.unique_id not in ran and node.config.materialized != "ephemeral":
            raise BuildError(f"dbt did not run {label(node)}")


def _digest(manifest: Any) -> str:
    """Hash each file that dbt has read, by its place in its package, so that the folder does not matter."""
    files = {}
    for file in manifest.files.values():
        if file.project_name not in _BUILT_IN_PACKAGES:
            for name in (file.path.original_file_path, PROJECT_FILE):
                files[f"{file.project_name}/{name}"] = Path(file.path.project_root, name)
    digest = hashlib.sha256()
    for name, path in sorted(files.items()):
        with path.open("rb") as opened:
            digest.update(f"{name}\0".encode() + hashlib.file_digest(opened, "sha256").digest())
    return digest.hexdigest()[:32]
