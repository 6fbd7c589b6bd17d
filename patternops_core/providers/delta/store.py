"""Delta Lake tables as the store: one a dataset, with no catalog."""

import os
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import accumulate
from pathlib import Path
from urllib.parse import unquote

import deltalake
import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import CommitProperties, DeltaTable, PostCommitHookProperties, Transaction
from deltalake.exceptions import CommitFailedError, DeltaError, TableNotFoundError
from deltalake.transaction import AddAction, RemoveAction

from patternops_core import disk
from patternops_core.contracts.backend import Snapshot
from patternops_core.contracts.errors import (
    CommitConflictError,
    TerminalError,
    TransientError,
    UnknownOutcomeError,
    classify_os_error,
)
from patternops_core.contracts.manifest import Manifest, version_of
from patternops_core.contracts.provider import Site
from patternops_core.contracts.relation import RUN_ID
from patternops_core.providers.delta.layout import DatasetFolder
from patternops_core.providers.delta.provider import Options
from patternops_core.providers.delta.pruning import prune

_SMALL_BYTES = 32 << 20
_TRANSACTION = "patternops"
# The log outlives deleted rows, so it gets no column minima or maxima.
_CONFIGURATION = {"delta.dataSkippingNumIndexedCols": "0"}
# Old log entries stay, since a run that is cleared months later reads its own versions again.
_KEEP_LOG = PostCommitHookProperties(cleanup_expired_logs=False)


class DeltaStore:
    def __init__(self, options: Options, site: Site) -> None:
        self._root = site.folder(options.path) if options.path else site.home / "store"
        if unquote(str(self._root)) != str(self._root):
            raise TerminalError(
                f"deltalake misreads the `%` in {self._root}; set `home` to a path without one"
            )

    @property
    def location(self) -> str:
        return str(self._root)

    def stored_type(self, type_: str) -> str:
        return "text" if type_ in ("time", "json") else type_

    def datasets(self) -> list[str]:
        return sorted(".".join(log.parts[-3:-1]) for log in self._root.glob("*/*/_delta_log"))

    def head(self, dataset: str) -> Snapshot:
        folder = self._folder(dataset)
        with _reading(dataset):
            table = _open(folder.path)
            manifest_id = table.transaction_version(_TRANSACTION) if table else None
            return Snapshot(dataset, folder.read_manifest(manifest_id)[0] if manifest_id else None, table)

    def find(self, dataset: str, key: str) -> Snapshot | None:
        folder = self._folder(dataset)
        with _reading(dataset):
            tried = folder.tried_by(key)
            head = self.head(dataset) if tried else None
            manifest_id = head.manifest.id if head and head.manifest else None
            while head and manifest_id and version_of(manifest_id) >= version_of(min(tried)):
                manifest, table_version = folder.read_manifest(manifest_id)
                if manifest_id in tried:
                    return head if manifest == head.manifest else Snapshot(dataset, manifest, table_version)
                manifest_id = manifest.parent
        return None

    def at(self, dataset: str, manifest_id: int) -> Snapshot | None:
        folder = self._folder(dataset)
        with _reading(dataset):
            pruned = version_of(manifest_id) < folder.oldest_version()
            return None if pruned else Snapshot(dataset, *folder.read_manifest(manifest_id))

    def checkpoints(self, dataset: str) -> dict[str, str]:
        with _reading(dataset):
            return {file.stem: file.read_text() for file in self._folder(dataset).checkpoints.glob("*.json")}

    def checkpoint_file(self, dataset: str, name: str) -> str:
        disk.make_folder(self._root)
        folder = self._folder(dataset).checkpoints
        folder.mkdir(parents=True, exist_ok=True)
        return str(folder / f"{name}.parquet")

    def seal_checkpoint(self, dataset: str, name: str, note: str) -> None:
        folder = self._folder(dataset).checkpoints
        with _reading(dataset), disk.replacing(folder / f"{name}.json") as draft:
            disk.flush(folder / f"{name}.parquet")
            draft.write_text(note)

    def drop_checkpoints(self, dataset: str) -> None:
        folder = self._folder(dataset).checkpoints
        with _reading(dataset):
            for note in folder.glob("*.json"):  # First, so that a kill leaves no note without its rows.
                note.unlink(missing_ok=True)
        shutil.rmtree(folder, ignore_errors=True)

    def data_files(self, snapshot: Snapshot) -> list[str]:
        folder = self._folder(snapshot.dataset)
        if snapshot.manifest and snapshot.manifest.version < folder.oldest_version():
            raise TerminalError(
                f"this run's version of {snapshot.dataset} was removed by `maintain`; start a new run"
            )
        path = folder.path
        with _reading(snapshot.dataset):
            table = snapshot.handle
            if isinstance(table, int):
                table = DeltaTable(path.as_uri(), version=table)
            files = pa.table(table.get_add_actions()).select(["modification_time", "path"]).to_pylist()
        return [
            str(path / unquote(file["path"])) for file in sorted(files, key=lambda file: [*file.values()])
        ]

    def small_files(self, snapshot: Snapshot) -> list[str]:
        sizes = {
            file: size
            for file in self.data_files(snapshot)
            if (size := Path(file).stat().st_size) < _SMALL_BYTES
        }
        totals = accumulate(sizes.values())
        return [file for file, total in zip(sizes, totals, strict=True) if total < 8 * _SMALL_BYTES]

    def is_fragmented(self, snapshot: Snapshot) -> bool:
        return len(self.small_files(snapshot)) > 1

    def prune(self, dataset: str, before: datetime) -> int:
        head = self.head(dataset).manifest
        if head is None:
            return 0
        with _reading(dataset):
            return prune(
                self._folder(dataset), head, before, lambda at: self.data_files(Snapshot(dataset, None, at))
            )

    def attachment_file(self, dataset: str, name: str) -> str:
        return str(self._folder(dataset).attachment_file(name))

    def reserve(self, manifest: Manifest) -> str:
        folder = self._folder(manifest.dataset)
        disk.make_folder(self._root)
        for file in (folder.attachment_file("any"), folder.manifest_file(manifest.id)):
            file.parent.mkdir(parents=True, exist_ok=True)
        return str(folder.rows_file(manifest.id))

    def commit(self, manifest: Manifest, removed: Sequence[str] | None) -> None:
        folder = self._folder(manifest.dataset)
        try:
            with _reading(manifest.dataset):
                table = self._fenced_table(folder, manifest, whole=removed is None)
                folder.write_manifest(manifest, table.version() + 1)
        except BaseException:
            self.discard(manifest)
            raise
        version = table.version() + 1
        try:
            _write_log_entry(table, folder.rows_file(manifest.id), manifest, removed)
            disk.flush(folder.path / "_delta_log" / f"{version:020}.json")
            disk.flush(folder.path / "_delta_log")
        except CommitFailedError:
            # Also raised by the clean-up that follows a commit, so look before removing anything.
            if _manifest_at(folder, version) != manifest.id:
                self.discard(manifest)
                raise _conflict(manifest) from None
        except Exception as error:
            raise UnknownOutcomeError(
                f"the commit to {manifest.dataset} ended in {_summary(error)}"
            ) from None

    def discard(self, manifest: Manifest) -> None:
        for file in self._folder(manifest.dataset).files_of(manifest):
            with suppress(OSError):
                file.unlink()

    def check(self) -> str:
        existing = next(folder for folder in (self._root, *self._root.parents) if folder.exists())
        if not (existing.is_dir() and os.access(existing, os.W_OK)):
            raise TerminalError(f"{existing} is not a folder that can be written to")
        return f"deltalake {deltalake.__version__}, {len(self.datasets())} datasets in {self._root}"

    def _folder(self, dataset: str) -> DatasetFolder:
        return DatasetFolder(self._root.joinpath(*dataset.split(".")))

    def _fenced_table(self, folder: DatasetFolder, manifest: Manifest, *, whole: bool) -> DeltaTable:
        """A handle at the manifest's parent. A write through it fails if anything was committed since."""
        table = _open(folder.path)
        if table is None:
            with suppress(DeltaError):  # A racing writer may create it first.
                DeltaTable.create(
                    folder.path.as_uri(), pa.schema({RUN_ID: pa.string()}), configuration=_CONFIGURATION
                )
            table = DeltaTable(folder.path.as_uri())
        if table.transaction_version(_TRANSACTION) == manifest.parent:
            try:
                _make_room(table, folder.rows_file(manifest.id), manifest, whole=whole)
            except CommitFailedError:
                raise _conflict(manifest) from None
        # Asked again, since a handle moves to the head whenever it changes the table.
        if table.transaction_version(_TRANSACTION) != manifest.parent:
            raise _conflict(manifest)
        return table


def _make_room(table: DeltaTable, rows_file: Path, manifest: Manifest, *, whole: bool) -> None:
    """Changes to the table's form come first, in log entries of their own. They show no rows."""
    # Committing such a column without the feature succeeds, and leaves a table that nothing can open.
    zoneless = any(column.type == "datetime" for column in manifest.state.columns)
    if zoneless and "timestampNtz" not in (table.protocol().reader_features or ()):
        feature = deltalake.TableFeatures.TimestampWithoutTimezone
        table.alter.add_feature(
            feature, allow_protocol_versions_increase=True, post_commithook_properties=_KEEP_LOG
        )
    if whole or not rows_file.exists():
        return
    stored = {field.name: field.type for field in table.schema().fields}
    arriving = _schema_of(rows_file).fields
    if other := [field.name for field in arriving if stored.get(field.name, field.type) != field.type]:
        raise TerminalError(
            f"an attempt that did not finish added `{other[0]}` to {manifest.dataset} with another type; "
            "declare it as that type, or run with `--full-refresh`"
        )
    if new := [field for field in arriving if field.name not in stored]:
        table.alter.add_columns(new, post_commithook_properties=_KEEP_LOG)


def _write_log_entry(
    table: DeltaTable, rows_file: Path, manifest: Manifest, removed: Sequence[str] | None
) -> None:
    now = int(time.time() * 1000)
    mode, schema = ("overwrite", _schema_of(rows_file)) if removed is None else ("append", table.schema())
    actions: list[AddAction | RemoveAction] = [
        RemoveAction(str(Path(file).relative_to(rows_file.parent)), True, now) for file in removed or ()
    ]
    if rows := pq.read_metadata(rows_file).num_rows if rows_file.exists() else 0:
        statistics = f'{{"numRecords": {rows}}}'
        actions.append(AddAction(rows_file.name, rows_file.stat().st_size, {}, now, True, statistics))
    else:
        rows_file.unlink(missing_ok=True)
    fence = CommitProperties(app_transactions=[Transaction(_TRANSACTION, manifest.id)], max_commit_retries=0)
    table.create_write_transaction(
        actions, mode, schema, commit_properties=fence, post_commithook_properties=_KEEP_LOG
    )


def _schema_of(rows_file: Path) -> deltalake.Schema:
    # An engine may mark a column as required because this batch happens to have no NULL in it.
    return deltalake.Schema.from_arrow(
        pa.schema(field.with_nullable(True) for field in pq.read_schema(rows_file))
    )


def _open(path: Path) -> DeltaTable | None:
    if not (path / "_delta_log").is_dir():
        return None
    try:
        return DeltaTable(path.as_uri())
    except TableNotFoundError:
        return None


def _manifest_at(folder: DatasetFolder, version: int) -> int | None:
    try:
        table = DeltaTable(folder.path.as_uri())
        if table.version() > version:
            table.load_as_version(version)
        return table.transaction_version(_TRANSACTION)
    except (DeltaError, OSError) as error:
        raise UnknownOutcomeError(f"a commit could not be looked up: {_summary(error)}") from None


def _conflict(manifest: Manifest) -> CommitConflictError:
    return CommitConflictError(f"another run committed to {manifest.dataset} first")


def _summary(error: Exception) -> str:
    # A message about storage names files; any other might quote data.
    return " ".join(str(error).split())[:300] if isinstance(error, OSError) else type(error).__name__


@contextmanager
def _reading(dataset: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise TransientError(f"cannot reach the table of {dataset}: {_summary(error)}") from None
        raise classify_os_error(error, f"use the table of {dataset}") from None
    except DeltaError as error:
        raise TerminalError(f"the table of {dataset} cannot be used: {str(error).splitlines()[0]}") from None
