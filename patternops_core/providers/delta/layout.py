"""Where a dataset's files lie, and how its manifests are stored.

    _audit_witness.json                   the number and hash of the audit log's last entry
    _work/<session>/                      what such an engine is still reading or writing
    <pipeline>/<stage>/
        _delta_log/                       its transaction `patternops` holds the head manifest's id
        part-<id>.parquet                 and part-<id>-1.parquet and so on, if there are many rows
        _patternops/manifests/<id>.json
        _patternops/pages/<digest>.json   a hundred quarantine batches, which many manifests list
        _patternops/attached/<id>-<purpose>.parquet    quarantined rows, and what increments remember
        _patternops/keys/<key>/<id>       says that a run, or a window, tried that commit
        _patternops/checkpoints/<name>.parquet, .json  staged rows of a load that has not ended
        _patternops/oldest                the oldest version whose files have not been pruned
        _patternops/confirmed             a version that the log is known to have reached

Delta readers pass over `_patternops`. A file there counts only if the head manifest leads to it.
"""

import hashlib
import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from posixpath import basename, dirname

from patternops_core.contracts.data import Data
from patternops_core.contracts.errors import StageError, TerminalError
from patternops_core.contracts.manifest import MANIFEST_FORMAT, Manifest, QuarantineBatch
from patternops_core.toolkit.storage.folder import Entry, Folder

AUDIT_ANCHOR = "_audit_witness.json"
_PAGE = 100


def numbered(file: str, number: int) -> str:
    return f"{file.removesuffix('.parquet')}-{number}.parquet" if number else file


def digest_of(files: Iterable[str]) -> str:
    """Digest the names of a version's data files, wherever the dataset's folder lies."""
    return hashlib.sha256("\n".join(sorted(map(basename, files))).encode()).hexdigest()[:32]


class DamagedFileError(TerminalError):
    """A file of the store is not as it was written."""


@dataclass(frozen=True)
class Commit:
    manifest: Manifest
    table_version: int
    files_digest: str | None
    """Of the data files that the table had afterwards."""


@dataclass(frozen=True)
class DatasetFolder:
    """Its files are given by their names within the store."""

    store: Folder
    name: str

    @property
    def log(self) -> str:
        return f"{self.name}/_delta_log"

    def log_entry(self, version: int) -> str:
        return f"{self.log}/{version:020}.json"

    @property
    def last_checkpoint(self) -> str:
        return f"{self.log}/_last_checkpoint"

    def damaged(self, file: str, problem: str, fix: str | None = None) -> DamagedFileError:
        fix = fix or (
            f"restore it from a backup, or start the dataset anew: move {self.store.locate(self.name)} "
            "out of the store, and the next run loads what its source still has"
        )
        dataset = self.name.replace("/", ".")
        return DamagedFileError(f"{dataset} is damaged: {self.store.locate(file)} {problem}; {fix}")

    def confirmed_version(self) -> int:
        """Give a version that the log has reached, or -1.

        Without it, the loss of the newest entry would look like a crash just before that commit.
        """
        try:
            return int(self.store.read(f"{self.name}/_patternops/confirmed"))
        except (FileNotFoundError, ValueError):
            return -1

    def confirm(self, version: int) -> None:
        """Record that a log entry is durable. A lost, torn or overtaken write only leaves a lower number."""
        with suppress(StageError, OSError):
            self.store.write(f"{self.name}/_patternops/confirmed", f"{version:020}".encode())

    def rows_file(self, manifest_id: int) -> str:
        return f"{self.name}/part-{manifest_id}.parquet"

    def rows_files(self, manifest_id: int) -> list[Entry]:
        """Those that have been written."""
        found: list[Entry] = []
        while entry := self.store.entry(numbered(self.rows_file(manifest_id), len(found))):
            found.append(entry)
        return found

    @property
    def attached(self) -> str:
        return f"{self.name}/_patternops/attached"

    def attachment_file(self, name: str) -> str:
        return f"{self.attached}/{name}.parquet"

    @property
    def checkpoints(self) -> str:
        return f"{self.name}/_patternops/checkpoints"

    @property
    def manifests(self) -> str:
        return f"{self.name}/_patternops/manifests"

    def manifest_file(self, manifest_id: int) -> str:
        return f"{self.manifests}/{manifest_id}.json"

    @property
    def keys(self) -> str:
        return f"{self.name}/_patternops/keys"

    def key_folder(self, key: str) -> str:
        return f"{self.keys}/{hashlib.sha256(key.encode()).hexdigest()[:32]}"

    def marker_files(self, manifest: Manifest) -> list[str]:
        return [f"{self.key_folder(key)}/{manifest.id}" for key in manifest.keys]

    def files_of(self, manifest: Manifest) -> list[str]:
        """Those that this commit brings."""
        attached = [
            self.attachment_file(name)
            for name in manifest.state.attachments
            if name.startswith(f"{manifest.id}-")
        ]
        return [
            *(each.name for each in self.rows_files(manifest.id)),
            *attached,
            self.manifest_file(manifest.id),
            *self.marker_files(manifest),
        ]

    def oldest_version(self) -> int:
        file = f"{self.name}/_patternops/oldest"
        try:
            return int(self.store.read(file))
        except FileNotFoundError:
            return 0
        except ValueError:
            raise self.damaged(file, "is empty or corrupt", "delete it") from None

    def set_oldest_version(self, version: int) -> None:
        self.store.replace(f"{self.name}/_patternops/oldest", str(version).encode())

    def tried_by(self, key: str) -> set[int]:
        return {int(basename(marker.name)) for marker in self.store.files(f"{self.key_folder(key)}/[0-9]*")}

    def write_manifest(self, manifest: Manifest, table_version: int, files: Iterable[str]) -> None:
        """Flushes the commit's other files too: the log must never name a file that a power cut lost."""
        quarantined = manifest.state.quarantine
        paged = len(quarantined) - len(quarantined) % _PAGE
        pages = [self._keep_page(quarantined[start : start + _PAGE]) for start in range(0, paged, _PAGE)]
        rest = _with_quarantine(manifest, quarantined[paged:]).model_dump(mode="json")
        stored = {"table_version": table_version, "files_digest": digest_of(files), "pages": pages, **rest}
        self.store.write(self.manifest_file(manifest.id), json.dumps(stored).encode())
        for marker in self.marker_files(manifest):
            self.store.write(marker, b"")
            self.store.flush(self.keys)
        for file in self.files_of(manifest):
            with suppress(FileNotFoundError):
                self.store.flush(file, dirname(file))

    def read_manifest(self, manifest_id: int) -> tuple[Manifest, int]:
        """A manifest, and the version of the Delta table that it was committed as."""
        commit = self.read_commit(manifest_id)
        return commit.manifest, commit.table_version

    def read_commit(self, manifest_id: int) -> Commit:
        file = self.manifest_file(manifest_id)
        try:
            stored = json.loads(self.store.read(file))
            if stored["format"] > MANIFEST_FORMAT:
                raise TerminalError(
                    f"{self.store.locate(self.name)} was written by a newer PatternOps; upgrade to read it"
                )
            manifest, table_version = Manifest.model_validate(stored), stored["table_version"]
            paged: list[QuarantineBatch] = []
            for page in stored["pages"]:
                file = self._page_file(page)
                paged += _parsed(self.store.read(file))
        except FileNotFoundError:
            raise self.damaged(file, "is missing") from None
        except (KeyError, TypeError, ValueError):
            raise self.damaged(file, "is truncated or corrupt") from None
        whole = _with_quarantine(manifest, (*paged, *manifest.state.quarantine))
        return Commit(whole, table_version, stored.get("files_digest"))

    def _page_file(self, digest: str) -> str:
        return f"{self.name}/_patternops/pages/{digest}.json"

    def _keep_page(self, batches: tuple[QuarantineBatch, ...]) -> str:
        """Else every manifest would repeat every batch, and the folder grow with the square of the runs."""
        content = _Page(batches=batches).model_dump_json().encode()
        digest = hashlib.sha256(content).hexdigest()[:32]
        if not self.store.entry(self._page_file(digest)):
            self.store.replace(self._page_file(digest), content)
        return digest


class _Page(Data):
    batches: tuple[QuarantineBatch, ...]


@lru_cache(maxsize=64)
def _parsed(page: bytes) -> tuple[QuarantineBatch, ...]:
    return _Page.model_validate_json(page).batches


def _with_quarantine(manifest: Manifest, batches: tuple[QuarantineBatch, ...]) -> Manifest:
    return manifest.model_copy(update={"state": manifest.state.model_copy(update={"quarantine": batches})})
