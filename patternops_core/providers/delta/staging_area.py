"""`_work`, where an engine on many machines exchanges files with the store. No reader looks there."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from posixpath import basename
from typing import BinaryIO

import pyarrow.parquet as pq

from patternops_core.contracts.errors import StageError, TerminalError, TransientError
from patternops_core.providers.delta.layout import numbered
from patternops_core.toolkit.storage.folder import Entry, Folder

_WORK = "_work"
_WHOLE = "whole"
"""An empty file that goes before any other, so that a folder's owner can tell that it was cleared."""
_LONGEST_PAUSE = timedelta(days=1)
"""A folder in which nothing was written for so long was left by a killed attempt."""


class DeltaStagingArea:
    def __init__(self, root: Folder, name_of: Callable[[str], str]) -> None:
        self._root, self._name_of = root, name_of

    def storage_options(self) -> dict[str, str] | None:
        self._require_reachable()
        return self._root.storage_options()

    @contextmanager
    def folder(self) -> Iterator[str]:
        self._require_reachable()
        name = f"{_WORK}/{secrets.token_hex(8)}"
        try:
            self._root.write(f"{name}/{_WHOLE}", b"")
            yield self._root.locate(name)
        finally:
            with suppress(StageError):  # `sweep` removes what is left.
                self._root.remove_folder(name)

    @contextmanager
    def creating(self, file: str) -> Iterator[BinaryIO]:
        name = self._name_of(file)
        self._root.make(name.rpartition("/")[0])
        if self._root.is_local:
            with Path(file).open("wb") as stream:
                yield stream
        else:
            with self._root.replacing(name) as upload:
                assert not isinstance(upload, Path)
                yield upload

    def parquet_files(self, folder: str) -> list[str]:
        return [self._root.locate(each.name) for each in self._written(folder)]

    def adopt(self, folder: str, file: str) -> int:
        written = self._written(folder)
        counts = list(map(self._count, written))
        # With no rows, one file still says what the columns are.
        kept = [each for each, rows in zip(written, counts, strict=True) if rows] or written[:1]
        for number, each in enumerate(kept):
            self._root.move(each, numbered(self._name_of(file), number))
        return sum(counts)

    def is_empty(self) -> bool:
        return not self._folders_with_rows()

    def clear(self) -> None:
        for name in self._folders_with_rows():
            self._remove(name)

    def sweep(self) -> int:
        """Returns the bytes freed."""
        freed = 0
        for name in self._root.folders(f"{_WORK}/*"):
            files = self._root.files(f"{name}/**")
            if files and max(each.modified for each in files) < datetime.now(UTC) - _LONGEST_PAUSE:
                self._remove(name)
                freed += sum(each.size for each in files)
        return freed

    def _require_reachable(self) -> None:
        """Refuse what validation could not see, since the store's path is a reference."""
        if not (self._root.is_local or self._root.locate().startswith("s3://")):
            raise TerminalError(
                "this engine reaches no object storage but S3; give the store an `s3://` path"
            )

    def _folders_with_rows(self) -> set[str]:
        names = (each.name for each in self._root.files(f"{_WORK}/*/**"))
        return {_owner(name) for name in names if name != f"{_owner(name)}/{_WHOLE}"}

    def _remove(self, name: str) -> None:
        self._root.remove([f"{name}/{_WHOLE}"])
        self._root.remove_folder(name)

    def _written(self, folder: str) -> list[Entry]:
        """In the order of their writers, whose numbers may outgrow their padding."""
        name = self._name_of(folder)
        # Athena's have no suffix, and Spark leaves hidden files beside its own.
        files = [each for each in self._root.files(f"{name}/*") if basename(each.name)[0] not in "._"]
        if not self._root.entry(f"{_owner(name)}/{_WHOLE}"):
            raise TransientError("the store's work folder was cleared, as by `erase`, while it was in use")
        return sorted(files, key=lambda each: (len(each.name), each.name))

    def _count(self, entry: Entry) -> int:
        with self._root.open(entry) as stream:
            return int(pq.read_metadata(stream).num_rows)


def _owner(name: str) -> str:
    """The private folder in which it lies."""
    return "/".join(name.split("/")[:2])
