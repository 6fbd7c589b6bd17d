"""A folder on a local or mounted disk."""

import errno
import glob
import hashlib
import os
import shutil
import stat
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO

from patternops_core import disk
from patternops_core.contracts.errors import StageError, TerminalError
from patternops_core.toolkit.storage.folder import Entry

_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


@dataclass(frozen=True)
class LocalFolder:
    path: Path
    is_local = True

    def locate(self, name: str = "") -> str:
        return str(self.path / name)

    def entry(self, name: str) -> Entry | None:
        try:
            status = os.stat(f"{self.path}/{name}")  # noqa: PTH116 - a Path costs more than the call
        except OSError as error:
            if error.errno in _ABSENT:
                return None
            raise
        if not stat.S_ISREG(status.st_mode):
            return None
        stamp = f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
        return Entry(name, status.st_size, datetime.fromtimestamp(status.st_mtime, UTC), stamp)

    def is_folder(self, name: str) -> bool:
        return (self.path / name).is_dir()

    def files(self, pattern: str) -> list[Entry]:
        names = glob.glob(pattern, root_dir=self.path, recursive=True)  # noqa: PTH207 - skips hidden files
        return list(filter(None, map(self.entry, set(names))))

    def folders(self, pattern: str) -> list[str]:
        return [str(path.relative_to(self.path)) for path in self.path.glob(pattern) if path.is_dir()]

    def open(self, entry: Entry) -> BinaryIO:
        return (self.path / entry.name).open("rb")

    def digest(self, entry: Entry) -> str:
        with (self.path / entry.name).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def read(self, name: str) -> bytes:
        return (self.path / name).read_bytes()

    def make(self, *names: str) -> None:
        disk.make_folder(self.path)
        for name in names:
            (self.path / name).mkdir(parents=True, exist_ok=True)

    def write(self, name: str, content: bytes) -> None:
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_bytes(content)

    def replace(self, name: str, content: bytes) -> None:
        with self.replacing(name) as draft:
            draft.write_bytes(content)

    def replacing(self, name: str) -> AbstractContextManager[Path]:
        return disk.replacing(self.path / name)

    def flush(self, *names: str) -> None:
        for name in names:
            disk.flush(self.path / name)

    def move(self, entry: Entry, name: str) -> None:
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / entry.name).replace(self.path / name)

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            (self.path / name).unlink(missing_ok=True)

    def remove_if_empty(self, name: str) -> None:
        with suppress(OSError):
            (self.path / name).rmdir()

    def remove_folder(self, name: str) -> None:
        shutil.rmtree(self.path / name, ignore_errors=True)

    def check_writable(self) -> None:
        existing = next(folder for folder in (self.path, *self.path.parents) if folder.exists())
        if not (existing.is_dir() and os.access(existing, os.W_OK)):
            raise TerminalError(f"{existing} is not a folder that can be written to")

    def uri(self, name: str) -> str:
        return (self.path / name).as_uri()

    def storage_options(self) -> dict[str, str] | None:
        return None

    def explain(self, error: Exception) -> StageError | None:
        return None
