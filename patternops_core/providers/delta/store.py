"""Delta Lake tables as the store: one a dataset, with no catalog."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import accumulate
from pathlib import Path, PurePosixPath
from typing import BinaryIO
from urllib.parse import unquote

import deltalake
from deltalake import CommitProperties, DeltaTable, Transaction
from deltalake.exceptions import CommitFailedError
from deltalake.transaction import AddAction, RemoveAction

from patternops_core.contracts.backend import ROWS_IN_A_FILE, Snapshot
from patternops_core.contracts.errors import (
    CommitConflictError,
    StageError,
    TerminalError,
    TransientError,
    UnknownOutcomeError,
)
from patternops_core.contracts.manifest import Manifest, version_of
from patternops_core.contracts.provider import Site
from patternops_core.providers.delta import damage
from patternops_core.providers.delta.heads import Heads
from patternops_core.providers.delta.layout import AUDIT_ANCHOR, DamagedFileError, DatasetFolder
from patternops_core.providers.delta.provider import Options
from patternops_core.providers.delta.pruning import prune, prune_unfinished
from patternops_core.providers.delta.staging_area import DeltaStagingArea
from patternops_core.providers.delta.table import (
    KEEP_LOG,
    TRANSACTION,
    RowsFile,
    create_table,
    file_rows,
    file_sizes,
    find_table,
    load_table,
    make_room,
    summary,
    translated_errors,
    written_rows,
)
from patternops_core.providers.delta.verification import damaged_files
from patternops_core.toolkit.storage.folder import Entry
from patternops_core.toolkit.storage.local import LocalFolder
from patternops_core.toolkit.storage.opening import open_folder

_FULL_BYTES = 128 << 20


class DeltaStore:
    def __init__(self, options: Options, site: Site) -> None:
        self._root = (
            open_folder(options.path, options, site) if options.path else LocalFolder(site.home / "store")
        )
        self._heads = Heads()
        self._opened: dict[str, Entry] = {}
        if unquote(self.location) != self.location:
            raise TerminalError(
                f"deltalake misreads the `%` in {self.location}; set `home` to a path without one"
            )

    @property
    def location(self) -> str:
        return self._root.locate()

    @property
    def is_local(self) -> bool:
        return self._root.is_local

    @property
    def staging_area(self) -> DeltaStagingArea:
        return DeltaStagingArea(self._root, self._name_of)

    def stored_type(self, type_: str) -> str:
        return "text" if type_ in ("time", "json") else type_

    def datasets(self, *, unfinished: bool = False) -> list[str]:
        signs = ("_delta_log", "_patternops") if unfinished else ("_delta_log",)
        return sorted(
            {".".join(each.split("/")[:2]) for sign in signs for each in self._root.folders(f"*/*/{sign}")}
        )

    def head(self, dataset: str) -> Snapshot:
        with self._using(dataset) as folder:
            head = self._heads.current(folder)
            return Snapshot(dataset, head.manifest, head.version) if head else Snapshot(dataset, None)

    def find(self, dataset: str, key: str) -> Snapshot | None:
        with self._using(dataset) as folder:
            tried = folder.tried_by(key)
            head = self.head(dataset) if tried else None
            manifest_id = head.manifest.id if head and head.manifest else None
            if manifest_id in tried:
                return head
            while manifest_id and version_of(manifest_id) >= version_of(min(tried)):
                manifest, table_version = folder.read_manifest(manifest_id)
                if manifest_id in tried:
                    return Snapshot(dataset, manifest, table_version)
                manifest_id = manifest.parent
        return None

    def at(self, dataset: str, manifest_id: int) -> Snapshot | None:
        with self._using(dataset) as folder:
            if version_of(manifest_id) < folder.oldest_version():
                return None
            if self._root.entry(folder.manifest_file(manifest_id)):
                return Snapshot(dataset, *folder.read_manifest(manifest_id))
            # It is another store's, unless a later commit leads to it: then reading it names the lost file.
            later = self.head(dataset).manifest
            while later and later.parent and later.version > version_of(manifest_id):
                later = folder.read_manifest(later.parent)[0]
            return None

    def history(self, latest: Manifest) -> Iterator[Manifest]:
        yield latest
        while latest.parent:
            with self._using(latest.dataset) as folder:
                latest = folder.read_manifest(latest.parent)[0]
            yield latest

    def audit_anchor(self) -> str | None:
        with suppress(FileNotFoundError):
            return self._root.read(AUDIT_ANCHOR).decode(errors="replace")
        return None

    def set_audit_anchor(self, text: str) -> None:
        self._root.make()
        self._root.replace(AUDIT_ANCHOR, text.encode())

    def checkpoints(self, dataset: str) -> dict[str, str]:
        with self._using(dataset) as folder:
            notes = (PurePosixPath(note.name) for note in self._root.files(f"{folder.checkpoints}/*.json"))
            # The source still has the rows of a damaged one, so they are staged again.
            return {
                note.stem: self._root.read(str(note)).decode(errors="replace")
                for note in notes
                if not damage.parquet_problem(self._root, self._root.entry(str(note.with_suffix(".parquet"))))
            }

    def checkpoint_file(self, dataset: str, name: str) -> str:
        folder = self._folder(dataset)
        self._root.make(folder.checkpoints)
        return self._root.locate(f"{folder.checkpoints}/{name}.parquet")

    def finish_checkpoint(self, dataset: str, name: str, note: str) -> None:
        with self._using(dataset) as folder:
            self._root.flush(f"{folder.checkpoints}/{name}.parquet")
            self._root.replace(f"{folder.checkpoints}/{name}.json", note.encode())

    def drop_checkpoints(self, dataset: str) -> None:
        with self._using(dataset) as folder:
            # First, so that a kill leaves no note without its rows.
            self._root.remove(note.name for note in self._root.files(f"{folder.checkpoints}/*.json"))
            self._root.remove_folder(folder.checkpoints)

    def data_files(self, snapshot: Snapshot) -> list[str]:
        return list(self._checked_sizes(snapshot))

    def small_files(self, snapshot: Snapshot) -> list[str]:
        sizes = self._checked_sizes(snapshot)
        with self._using(snapshot.dataset) as folder:
            counts = file_rows(folder, self._heads.at(folder, snapshot.handle))
        fullness = {
            file: max(size / _FULL_BYTES, counts[self._name_of(file)] / ROWS_IN_A_FILE)
            for file, size in sizes.items()
        }
        small = {file: share for file, share in fullness.items() if share < 0.5}
        return [file for file, total in zip(small, accumulate(small.values()), strict=True) if total <= 1]

    def is_fragmented(self, snapshot: Snapshot) -> bool:
        return len(self.small_files(snapshot)) > 1

    def prune(self, dataset: str, before: datetime) -> int:
        def files_at(table_version: int) -> list[str]:
            return list(self._sizes(Snapshot(dataset, None, table_version)))

        snapshot = self.head(dataset)
        if head := snapshot.manifest:
            self.data_files(
                snapshot
            )  # If one is damaged, older versions may be all that is left of its rows.
        with self._using(dataset) as folder:
            freed = prune(folder, head, before, files_at) if head else prune_unfinished(folder)
            return freed + self.staging_area.sweep()

    def attachment_file(self, dataset: str, name: str) -> str:
        return self._root.locate(self._folder(dataset).attachment_file(name))

    def verify(self, files: Sequence[str], *, pages: bool = False) -> None:
        for file in files:
            name = self._name_of(file)
            dataset = ".".join(name.split("/")[:2])
            with self._using(dataset) as folder:
                entry = self._root.entry(name)
                problem = damage.parquet_problem(self._root, entry, pages=pages)
                if entry is None and not self._is_current(folder, name):
                    raise TransientError(f"{file} was removed from the store while it was being read")
                if problem or entry is None:
                    raise folder.damaged(name, problem or "is missing")
                self._opened[file] = entry

    def damage(self, dataset: str) -> list[str]:
        with self._using(dataset) as folder:
            return damaged_files(folder)

    def open_file(self, file: str) -> BinaryIO:
        # An engine opens a file many times, and must find the same one each time.
        entry = self._opened.get(file) or self._root.entry(self._name_of(file))
        if entry is None:
            raise TransientError(f"{file} is missing from the store")
        self._opened[file] = entry
        return self._root.open(entry)

    @contextmanager
    def creating_file(self, file: str) -> Iterator[BinaryIO]:
        self._opened.pop(file, None)
        with self._root.replacing(self._name_of(file)) as stream:
            assert not isinstance(stream, Path)
            yield stream

    def reserve(self, manifest: Manifest) -> str:
        folder = self._folder(manifest.dataset)
        self._root.make(folder.attached, folder.manifests)
        return self._root.locate(folder.rows_file(manifest.id))

    def commit(self, manifest: Manifest, removed: Sequence[str] | None) -> None:
        try:
            with self._using(manifest.dataset) as folder:
                written = written_rows(folder, manifest)
                taken = self._heads.take(folder)
                table = taken.table if taken else find_table(folder) or create_table(folder)
                self._fence(table, manifest, written[0] if written and removed is not None else None)
                version = table.version() + 1
                kept = {} if removed is None else self._kept_files(folder, table, manifest, removed)
                folder.write_manifest(
                    manifest, version, [*kept, *(each.name for each in written if each.rows)]
                )
                self._root.remove(f"{folder.name}/{each.name}" for each in written if not each.rows)
        except BaseException:
            self.discard(manifest)
            raise
        inside = f"{self._root.locate(folder.name)}/"
        try:
            _write_log_entry(
                table, written, manifest, removed and [file.removeprefix(inside) for file in removed]
            )
            self._root.flush(folder.log_entry(version), folder.log)
        except Exception as error:
            self._resolve_outcome(manifest, version, error)
        else:
            folder.confirm(version)
        if taken:
            self._heads.give_back(folder, taken)

    def discard(self, manifest: Manifest) -> None:
        # A server that fails once is not waited for again: `prune` removes what is left.
        with suppress(StageError):
            for file in self._folder(manifest.dataset).files_of(manifest):
                with suppress(OSError):
                    self._root.remove([file])

    def check(self) -> str:
        self._root.check_writable()
        return f"deltalake {deltalake.__version__}, {len(self.datasets())} datasets in {self.location}"

    def _folder(self, dataset: str) -> DatasetFolder:
        return DatasetFolder(self._root, dataset.replace(".", "/"))

    @contextmanager
    def _using(self, dataset: str) -> Iterator[DatasetFolder]:
        with translated_errors(self._root, dataset):
            yield self._folder(dataset)

    def _name_of(self, file: str) -> str:
        name = file.removeprefix(f"{self.location}/")
        if name == file or ".." in name.split("/"):
            raise TerminalError(f"{file} is not in the store")
        return name

    def _sizes(self, snapshot: Snapshot) -> dict[str, int]:
        """Of its data files, oldest first, by their names within the store."""
        with self._using(snapshot.dataset) as folder:
            _require_kept(folder, snapshot)
            return file_sizes(folder, self._heads.at(folder, snapshot.handle))

    def _checked_sizes(self, snapshot: Snapshot) -> dict[str, int]:
        """As `_sizes`, by their paths, once each has been found to have that size."""
        sizes = self._sizes(snapshot)
        with self._using(snapshot.dataset) as folder:
            try:
                self._require_sizes(folder, sizes)
            except DamagedFileError:
                _require_kept(folder, snapshot)  # It may have been pruned meanwhile.
                raise
        return {self._root.locate(name): size for name, size in sizes.items()}

    def _require_sizes(self, folder: DatasetFolder, sizes: Mapping[str, int]) -> None:
        entries = damage.entries_of(folder, sizes)
        damage.first(damage.in_sizes(folder, sizes, entries))
        self._opened |= {self._root.locate(name): entry for name, entry in entries.items() if entry}

    def _kept_files(
        self, folder: DatasetFolder, table: DeltaTable, manifest: Manifest, removed: Sequence[str]
    ) -> dict[str, int]:
        """Check the data files that a commit leaves in place, since its manifest counts their rows."""
        gone = set(map(self._name_of, removed))
        kept = {name: size for name, size in file_sizes(folder, table).items() if name not in gone}
        try:
            self._require_sizes(folder, kept)
        except DamagedFileError:
            if self._root.entry(folder.log_entry(table.version() + 1)):  # They may have been pruned since.
                raise _conflict(manifest) from None
            raise
        return kept

    def _is_current(self, folder: DatasetFolder, name: str) -> bool:
        """Say whether the latest commit needs this file."""
        head = self._heads.current(folder)
        if not (head and head.manifest):
            return False
        attached = map(folder.attachment_file, head.manifest.state.attachments)
        return name in attached or name in file_sizes(folder, head.table)

    def _fence(self, table: DeltaTable, manifest: Manifest, joining: RowsFile | None) -> None:
        """The handle must be at the manifest's parent: a write through it fails if anything came since."""
        if table.transaction_version(TRANSACTION) == manifest.parent:
            try:
                make_room(table, manifest, joining)
            except CommitFailedError as error:
                raise self._root.explain(error) or _conflict(manifest) from None
        # Asked again, since a handle moves to the head whenever it changes the table.
        if table.transaction_version(TRANSACTION) != manifest.parent:
            raise _conflict(manifest)

    def _resolve_outcome(self, manifest: Manifest, version: int, error: Exception) -> None:
        """Returns if the commit has landed for all that: the clean-up that follows one can fail too."""
        refusal = self._root.explain(error)
        if isinstance(error, CommitFailedError) or isinstance(refusal, TerminalError):
            try:
                table = load_table(self._folder(manifest.dataset))
                if table.version() > version:
                    table.load_as_version(version)
                taken, holder = table.version() == version, table.transaction_version(TRANSACTION)
            except Exception as second:
                cause = summary(self._root, second)
                raise UnknownOutcomeError(f"a commit could not be looked up: {cause}") from None
            if holder == manifest.id:
                return
            # While its place in the log is free, a request that got no answer may still land: its files stay.
            if taken:
                self.discard(manifest)
                raise _conflict(manifest) from None
            if isinstance(refusal, TerminalError):
                raise refusal from None
        cause = summary(self._root, error)
        raise UnknownOutcomeError(f"the commit to {manifest.dataset} may not have landed: {cause}") from None


def _require_kept(folder: DatasetFolder, snapshot: Snapshot) -> None:
    if snapshot.manifest and snapshot.manifest.version < folder.oldest_version():
        raise TerminalError(f"this run's version of {snapshot.dataset} is no longer kept; start a new run")


def _write_log_entry(
    table: DeltaTable, written: Sequence[RowsFile], manifest: Manifest, removed: Sequence[str] | None
) -> None:
    now = int(time.time() * 1000)
    mode = "overwrite" if removed is None else "append"
    schema = written[0].schema if written and removed is None else table.schema()
    actions: list[AddAction | RemoveAction] = [RemoveAction(name, True, now) for name in removed or ()]
    actions += [
        AddAction(each.name, each.size, {}, now, True, f'{{"numRecords": {each.rows}}}')
        for each in written
        if each.rows
    ]
    fence = CommitProperties(app_transactions=[Transaction(TRANSACTION, manifest.id)], max_commit_retries=0)
    table.create_write_transaction(
        actions, mode, schema, commit_properties=fence, post_commithook_properties=KEEP_LOG
    )


def _conflict(manifest: Manifest) -> CommitConflictError:
    return CommitConflictError(f"another run committed to {manifest.dataset} first")
