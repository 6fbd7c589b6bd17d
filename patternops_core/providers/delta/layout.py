"""Where a dataset's files lie, and how its manifests are stored.

    <pipeline>/<stage>/
        _delta_log/                       its transaction `patternops` holds the head manifest's id
        part-<id>.parquet
        _patternops/manifests/<id>.json
        _patternops/attached/<id>-<purpose>.parquet    quarantined rows, and what increments remember
        _patternops/keys/<key>/<id>       says that a run, or a window, tried that commit
        _patternops/checkpoints/<name>.parquet, .json  staged rows of a load that has not ended
        _patternops/oldest                the oldest version whose files have not been pruned

Delta readers pass over `_patternops`. A file there counts only if the head manifest leads to it.
"""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

from patternops_core import disk
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.manifest import MANIFEST_FORMAT, Manifest


@dataclass(frozen=True)
class DatasetFolder:
    path: Path

    def rows_file(self, manifest_id: int) -> Path:
        return self.path / f"part-{manifest_id}.parquet"

    def attachment_file(self, name: str) -> Path:
        return self.path / "_patternops" / "attached" / f"{name}.parquet"

    @property
    def checkpoints(self) -> Path:
        return self.path / "_patternops" / "checkpoints"

    def manifest_file(self, manifest_id: int) -> Path:
        return self.path / "_patternops" / "manifests" / f"{manifest_id}.json"

    def key_folder(self, key: str) -> Path:
        return self.path / "_patternops" / "keys" / hashlib.sha256(key.encode()).hexdigest()[:32]

    def marker_files(self, manifest: Manifest) -> list[Path]:
        return [self.key_folder(key) / str(manifest.id) for key in manifest.keys]

    def files_of(self, manifest: Manifest) -> list[Path]:
        """Those that this commit brings."""
        attached = [
            self.attachment_file(name)
            for name in manifest.state.attachments
            if name.startswith(f"{manifest.id}-")
        ]
        return [
            self.rows_file(manifest.id),
            *attached,
            self.manifest_file(manifest.id),
            *self.marker_files(manifest),
        ]

    def oldest_version(self) -> int:
        file = self.path / "_patternops" / "oldest"
        return int(file.read_text()) if file.exists() else 0

    def set_oldest_version(self, version: int) -> None:
        with disk.replacing(self.path / "_patternops" / "oldest") as draft:
            draft.write_text(str(version))

    def tried_by(self, key: str) -> set[int]:
        return {int(marker.name) for marker in self.key_folder(key).glob("[0-9]*")}

    def write_manifest(self, manifest: Manifest, table_version: int) -> None:
        """Flushes the commit's other files too: the log must never name a file that a power cut lost."""
        file = self.manifest_file(manifest.id)
        file.write_text(json.dumps({"table_version": table_version, **manifest.model_dump(mode="json")}))
        for marker in self.marker_files(manifest):
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.touch()
            disk.flush(marker.parent.parent)
        for path in filter(Path.exists, self.files_of(manifest)):
            disk.flush(path)
            disk.flush(path.parent)

    def read_manifest(self, manifest_id: int) -> tuple[Manifest, int]:
        """A manifest, and the version of the Delta table that it was committed as."""
        file = self.manifest_file(manifest_id)
        try:
            stored = json.loads(file.read_bytes())
            if stored["format"] > MANIFEST_FORMAT:
                raise TerminalError(f"{self.path} was written by a newer PatternOps; upgrade to read it")
            return Manifest.model_validate(stored), stored["table_version"]
        except (FileNotFoundError, KeyError, ValueError):
            raise TerminalError(
                f"the manifest {file} is missing or damaged; restore it from a backup"
            ) from None
