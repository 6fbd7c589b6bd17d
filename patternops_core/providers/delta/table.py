"""A dataset's Delta table: opening it, readying it for a commit, and what delta-rs's errors mean."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from posixpath import basename
from urllib.parse import unquote

import deltalake
import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable, PostCommitHookProperties
from deltalake.exceptions import DeltaError, TableNotFoundError

from patternops_core.contracts.errors import StageError, TerminalError, TransientError, classify_os_error
from patternops_core.contracts.manifest import Manifest
from patternops_core.contracts.relation import RUN_ID
from patternops_core.providers.delta.layout import DatasetFolder
from patternops_core.toolkit.storage.folder import Entry, Folder


@contextmanager
def translated_errors(store: Folder, dataset: str) -> Iterator[None]:
    try:
        yield
    except StageError:
        raise
    except Exception as error:
        if explained := store.explain(error):
            raise explained from None
        if isinstance(error, OSError) and error.errno is None:
            raise TransientError(f"cannot reach the table of {dataset}: {summary(store, error)}") from None
        if isinstance(error, OSError):
            raise classify_os_error(error, f"use the table of {dataset}") from None
        if isinstance(error, DeltaError):
            cause = str(error).splitlines()[0]
            raise TerminalError(f"the table of {dataset} cannot be used: {cause}") from None
        raise


def summary(store: Folder, error: Exception) -> str:
    if ours := error if isinstance(error, StageError) else store.explain(error):
        return str(ours)
    # A message about a disk names files; any other might quote data.
    return " ".join(str(error).split())[:300] if isinstance(error, OSError) else type(error).__name__


TRANSACTION = "patternops"
# Old log entries stay, since a run that is cleared months later reads its own versions again.
KEEP_LOG = PostCommitHookProperties(cleanup_expired_logs=False)
# The log outlives deleted rows, so it gets no column minima or maxima.
_CONFIGURATION = {"delta.dataSkippingNumIndexedCols": "0", "delta.checkpointInterval": "25"}


@dataclass(frozen=True)
class RowsFile:
    """What an engine wrote for a commit."""

    name: str
    size: int
    rows: int
    schema: deltalake.Schema


def written_rows(folder: DatasetFolder, manifest: Manifest) -> list[RowsFile]:
    """They all have one schema."""
    return [_described(folder, entry) for entry in folder.rows_files(manifest.id)]


def _described(folder: DatasetFolder, entry: Entry) -> RowsFile:
    with folder.store.open(entry) as stream, pq.ParquetFile(stream) as file:
        # An engine may mark a column as required because this batch happens to have no NULL in it.
        schema = pa.schema(field.with_nullable(True) for field in file.schema_arrow)
        rows = file.metadata.num_rows
    return RowsFile(basename(entry.name), entry.size, rows, deltalake.Schema.from_arrow(schema))


def load_table(folder: DatasetFolder, version: int | None = None) -> DeltaTable:
    store = folder.store
    return DeltaTable(store.uri(folder.name), version=version, storage_options=store.storage_options())


def find_table(folder: DatasetFolder) -> DeltaTable | None:
    if not folder.store.is_folder(folder.log):
        return None
    try:
        return load_table(folder)
    except TableNotFoundError:
        return None


def file_sizes(folder: DatasetFolder, table: DeltaTable) -> dict[str, int]:
    """Give the data files that the log lists, oldest first, by their names within the store."""
    files = table.get_add_actions()
    if not files.num_rows:
        return {}
    facts = (files[name].to_pylist() for name in ("modification_time", "path", "size_bytes"))
    ordered = sorted((time, len(path), path, size) for time, path, size in zip(*facts, strict=True))
    return {f"{folder.name}/{unquote(path)}": size for *_, path, size in ordered}


def file_rows(folder: DatasetFolder, table: DeltaTable) -> dict[str, int]:
    """Count the rows of each data file. Another tool may have left the number out of the log."""
    files = table.get_add_actions()
    facts = (files[name].to_pylist() for name in ("path", "num_records")) if files.num_rows else ()
    return {f"{folder.name}/{unquote(path)}": rows or 0 for path, rows in zip(*facts, strict=True)}


def create_table(folder: DatasetFolder) -> DeltaTable:
    if not folder.store.is_local:  # No table is begun on a server that would let a commit overwrite another.
        folder.store.check_writable()
    try:
        DeltaTable.create(
            folder.store.uri(folder.name),
            pa.schema({RUN_ID: pa.string()}),
            configuration=_CONFIGURATION,
            storage_options=folder.store.storage_options(),
        )
    except DeltaError:
        if theirs := find_table(folder):  # A racing writer created it first.
            return theirs
        raise
    return load_table(folder)


def make_room(table: DeltaTable, manifest: Manifest, joining: RowsFile | None) -> None:
    """Changes to the table's form come first, in log entries of their own. They show no rows."""
    # Committing such a column without the feature succeeds, and leaves a table that nothing can open.
    zoneless = any(column.type == "datetime" for column in manifest.state.columns)
    if zoneless and "timestampNtz" not in (table.protocol().reader_features or ()):
        feature = deltalake.TableFeatures.TimestampWithoutTimezone
        table.alter.add_feature(
            feature, allow_protocol_versions_increase=True, post_commithook_properties=KEEP_LOG
        )
    if joining is None:
        return
    stored = {field.name: field.type for field in table.schema().fields}
    arriving = joining.schema.fields
    if other := [field.name for field in arriving if stored.get(field.name, field.type) != field.type]:
        raise TerminalError(
            f"an attempt that did not finish added `{other[0]}` to {manifest.dataset} with another type; "
            "declare it as that type, or run with `--full-refresh`"
        )
    if new := [field for field in arriving if field.name not in stored]:
        table.alter.add_columns(new, post_commithook_properties=KEEP_LOG)
