"""What a place that holds files can do. Names are relative to it, with `/` between their steps."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import BinaryIO, Protocol

from patternops_core.contracts.errors import StageError


@dataclass(frozen=True)
class Entry:
    """A file as it was when it was listed."""

    name: str
    size: int
    modified: datetime
    stamp: str
    """Differs whenever the content may."""


class ConnectionFolder(Protocol):
    """What it takes to acquire and publish files.

    A disk's troubles are OSErrors. A server's are StageErrors, but for a FileNotFoundError from `read`.
    """

    @property
    def is_local(self) -> bool: ...

    def locate(self, name: str = "") -> str:
        """Its absolute path, or its URL."""

    def entry(self, name: str) -> Entry | None:
        """None unless it is a file."""

    def is_folder(self, name: str) -> bool: ...

    def files(self, pattern: str) -> list[Entry]:
        """Those that match, as in a shell with `**`."""

    def open(self, entry: Entry) -> BinaryIO:
        """A stream that can seek."""

    def digest(self, entry: Entry) -> str: ...

    def read(self, name: str) -> bytes: ...

    def replace(self, name: str, content: bytes) -> None:
        """In one step, and for good."""

    def replacing(self, name: str) -> AbstractContextManager[Path | BinaryIO]:
        """Yield where to write; on success that takes the file's place in one step."""

    def move(self, entry: Entry, name: str) -> None:
        """Move a file that nothing leads to yet."""

    def remove(self, names: Iterable[str]) -> None:
        """Those that are not there are passed over."""

    def flush(self, *names: str) -> None:
        """Make these files, or these folders' listings, survive a power cut."""

    def remove_folder(self, name: str) -> None: ...

    def remove_if_empty(self, name: str) -> None: ...

    def storage_options(self) -> dict[str, str] | None:
        """Give a server's address and credentials, in the terms of the `object_store` crate."""


class Folder(ConnectionFolder, Protocol):
    """What a store needs besides."""

    def folders(self, pattern: str) -> list[str]:
        """Those that match. Each step of the pattern is a name or `*`."""

    def make(self, *names: str) -> None:
        """Make room for files of our own in these folders."""

    def write(self, name: str, content: bytes) -> None:
        """For a file that nothing leads to yet: a kill may leave half of it."""

    def check_writable(self) -> None: ...

    def uri(self, name: str) -> str:
        """For a library that reaches the folder by itself."""

    def explain(self, error: Exception) -> StageError | None:
        """Such a library's error as one of ours, if it is about a server."""
