"""Small entries in a private folder, each whole or absent."""

import hashlib
import os
import secrets
import stat
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

FORMAT = 1
MAX_SHARD_BYTES = 1_000_000
"""There are 256 shards. A write trims only its own, so it never lists more than a few entries."""


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="surrogatepass")).hexdigest()


class CacheFolder:
    def __init__(self, parent: Path) -> None:
        self._path = parent / f"format{FORMAT}-user{os.geteuid()}"

    @classmethod
    def configured(cls) -> "CacheFolder | None":
        chosen = os.environ.get("PATTERNOPS_CACHE")
        if chosen == "off":
            return None
        try:
            usual = f"{os.environ.get('XDG_CACHE_HOME') or '~/.cache'}/patternops"
            return cls(Path(chosen or usual).expanduser().absolute())
        except RuntimeError:  # A user with no home.
            return None

    def read(self, key: str) -> str | None:
        with suppress(OSError, ValueError):
            if self._is_private():
                with open(f"{self._path}/{key[:2]}/{key}", "rb") as file:  # noqa: PTH123 - it is quicker
                    if os.fstat(file.fileno()).st_uid != os.geteuid():
                        return None
                    checksum, _, text = file.read(MAX_SHARD_BYTES).decode().partition("\n")
                return text if checksum == digest(key, text) else None
        return None

    def write(self, key: str, text: str) -> None:
        """Nothing is flushed: the checksum finds what a power cut leaves."""
        content = f"{digest(key, text)}\n{text}".encode()
        if len(content) > MAX_SHARD_BYTES:
            return
        with suppress(OSError):
            self._path.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not self._is_private():
                return
            shard = self._path / key[:2]
            shard.mkdir(exist_ok=True)
            _trim(shard, MAX_SHARD_BYTES - len(content))
            draft = shard / f"draft-{secrets.token_hex(8)}"
            draft.write_bytes(content)
            draft.replace(shard / key)

    def folder(self, name: str) -> Path | None:
        """Give a folder for large entries, which its user keeps small. None if it cannot be had."""
        with suppress(OSError):
            self._path.mkdir(mode=0o700, parents=True, exist_ok=True)
            if self._is_private():
                (self._path / name).mkdir(exist_ok=True)
                return self._path / name if os.access(self._path / name, os.W_OK) else None
        return None

    def _is_private(self) -> bool:
        """Whoever can write a plan can take its masks off."""
        status = self._path.lstat()
        return stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid() and not status.st_mode & 0o077


def private_folder(within: CacheFolder | None, name: str) -> Path:
    """Give a folder in the cache or, without one, a folder that lasts as long as this process."""
    return (within and within.folder(name)) or Path(_temporary_folder(name).name)


@cache
def _temporary_folder(name: str) -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix=f"patternops-{name}-")


def _trim(shard: Path, room: int) -> None:
    """The oldest go first, and in time so do the drafts of writers that were killed."""
    entries = []
    for entry in shard.iterdir():
        with suppress(FileNotFoundError):
            entries.append((entry.stat(), entry))
    for status, entry in sorted(entries, key=lambda each: -each[0].st_mtime_ns):
        room -= status.st_size
        if room < 0:
            entry.unlink(missing_ok=True)
