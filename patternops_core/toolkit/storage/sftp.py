"""A folder on an SFTP server."""

import glob
import hashlib
import io
import posixpath
import re
import secrets
import stat
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from functools import partial
from typing import BinaryIO, cast

from paramiko import SFTPAttributes, SFTPClient, SFTPFile

from patternops_core.contracts.errors import StageError, TerminalError, TransientError
from patternops_core.toolkit.storage.folder import Entry
from patternops_core.toolkit.storage.ssh import SshServer
from patternops_core.toolkit.storage.streams import Downloads, Upload

_BLOCK_BYTES = 2 << 20
_DEEPEST = 64
_DRAFT = ".patternops-draft-"


class SftpFolder:
    is_local = False

    def __init__(self, server: SshServer, prefix: str) -> None:
        self._server, self._prefix = server, prefix
        # As in curl, `/~/` stands for the folder in which the session starts.
        self._root = f".{prefix[1:]}" if prefix.split("/")[0] == "~" else f"/{prefix}"
        self._downloads = Downloads(self._fetch)

    def locate(self, name: str = "") -> str:
        return "/".join(filter(None, (self._server.url, self._prefix.strip("/"), name)))

    def entry(self, name: str) -> Entry | None:
        return _entry(name, self._status(name))

    def is_folder(self, name: str) -> bool:
        return _is(stat.S_ISDIR, self._status(name))

    def files(self, pattern: str) -> list[Entry]:
        found = self._matching("", re.split("/+", pattern), _DEEPEST)
        return list({each.name: each for each in found}.values())

    def open(self, entry: Entry) -> BinaryIO:
        return self._downloads.open(entry)

    def digest(self, entry: Entry) -> str:
        digest = hashlib.sha256()
        with self.open(entry) as stream:
            while block := stream.read(_BLOCK_BYTES):
                digest.update(block)
        return digest.hexdigest()

    def read(self, name: str) -> bytes:
        with self._session("read", name) as sftp, suppress(FileNotFoundError):
            sftp.getfo(self._path(name), content := io.BytesIO())
            return content.getvalue()
        raise FileNotFoundError(name)

    def replace(self, name: str, content: bytes) -> None:
        with self.replacing(name) as stream:
            stream.write(content)

    @contextmanager
    def replacing(self, name: str) -> Iterator[BinaryIO]:
        session = partial(self._session, "write", name)
        drafts = posixpath.join(
            posixpath.dirname(name), _DRAFT + hashlib.sha256(name.encode()).hexdigest()[:12]
        )
        draft = f"{drafts}-{secrets.token_hex(6)}"
        with session() as sftp:
            self._make(sftp, posixpath.dirname(self._path(name)))
            file = sftp.open(self._path(draft), "wb", bufsize=0)
        try:
            writer = _Writer(file)
            upload = Upload(writer.write, session)
            yield cast(BinaryIO, upload)
            upload.raise_if_failed()
            with session():
                writer.flush()
                file.close()  # This swallows errors, so the size is checked.
            if not (written := self.entry(draft)) or written.size != upload.tell():
                raise TransientError(f"cannot write {self.locate(name)}: the server kept only a part of it")
            self.move(written, name)
        except BaseException:
            with suppress(StageError), session():
                file.close()
                self.remove([draft])
            raise
        with suppress(StageError):  # Killed attempts leave theirs, and a drop box may forbid listing.
            self.remove(each.name for each in self.files(f"{glob.escape(drafts)}-*"))

    def move(self, entry: Entry, name: str) -> None:
        source, target = self._path(entry.name), self._path(name)
        with self._session("write", name) as sftp:
            self._make(sftp, posixpath.dirname(target))
            try:
                sftp.posix_rename(source, target)
            except OSError as error:
                if type(error) not in (OSError, PermissionError):
                    raise
                # Without OpenSSH's extension a rename cannot replace, so the old file steps aside first.
                aside = f"{source}-old" if self.entry(name) else None
                if aside:
                    sftp.rename(target, aside)
                try:
                    sftp.rename(source, target)
                except OSError:
                    if aside:
                        sftp.rename(aside, target)
                    raise
                if aside:
                    sftp.remove(aside)

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            with self._session("remove", name) as sftp, suppress(FileNotFoundError):
                sftp.remove(self._path(name))

    def remove_if_empty(self, name: str) -> None:
        with self._session("remove", name) as sftp, suppress(OSError):
            sftp.rmdir(self._path(name))

    def remove_folder(self, name: str) -> None:
        listed = []
        with self._session("remove", name) as sftp, suppress(FileNotFoundError):
            listed = sftp.listdir_attr(self._path(name))
        for each in listed:
            if _is(stat.S_ISDIR, each):
                self.remove_folder(f"{name}/{each.filename}")
            else:
                self.remove([f"{name}/{each.filename}"])
        self.remove_if_empty(name)

    def flush(self, *names: str) -> None:
        """When its disk is written is up to the server."""

    def storage_options(self) -> dict[str, str] | None:
        return {}

    def _session(self, verb: str, name: str) -> AbstractContextManager[SFTPClient]:
        return self._server.session(f"{verb} {self.locate(name)}")

    def _path(self, name: str) -> str:
        return posixpath.normpath(f"{self._root.rstrip('/')}/{name}")

    def _status(self, name: str) -> SFTPAttributes | None:
        with self._session("read", name) as sftp, suppress(FileNotFoundError):
            return sftp.stat(self._path(name))
        return None

    def _make(self, sftp: SFTPClient, path: str) -> None:
        try:
            sftp.stat(path or ".")
        except FileNotFoundError:
            if path not in ("", "/"):
                self._make(sftp, posixpath.dirname(path))
            try:
                sftp.mkdir(path)
            except OSError as error:
                if type(error) is not OSError:  # A bare one may mean that another run has just made it.
                    raise

    def _matching(self, folder: str, steps: Sequence[str], depth: int) -> Iterator[Entry]:
        """List only the folders that the pattern leads into."""
        step, rest = steps[0], steps[1:]
        if not depth:
            fix = "remove the link that leads in a circle, or narrow the pattern"
            raise TerminalError(f"the folders in {self.locate()} are over {_DEEPEST} deep; {fix}")
        if step == "**":
            yield from self._matching(folder, rest or ["*"], depth)
            step, rest = "*", steps
        for name, status in self._children(folder, step):
            if rest and _is(stat.S_ISDIR, status):
                yield from self._matching(f"{name}/", rest, depth - 1)
            elif not rest and (entry := _entry(name, status)):
                yield entry

    def _children(self, folder: str, step: str) -> Iterator[tuple[str, SFTPAttributes | None]]:
        if not re.search(r"[*?[]", step):
            yield folder + step, self._status(folder + step)
            return
        listed = []
        with self._session("list", folder) as sftp, suppress(FileNotFoundError):
            try:
                listed = sftp.listdir_attr(self._path(folder))
            except UnicodeError:
                raise TerminalError(f"a name in {self.locate(folder)} is not UTF-8; rename it") from None
        for each in listed:
            is_hidden = each.filename.startswith(".") and not step.startswith(".")
            if not is_hidden and "/" not in each.filename and fnmatchcase(each.filename, step):
                name = folder + each.filename
                yield name, self._status(name) if _is(stat.S_ISLNK, each) else each

    def _fetch(self, entry: Entry, start: int, stop: int) -> bytes:
        # Times are whole seconds. A change later in this one would look like none, so it has to pass.
        if 0 < (rest := entry.modified.timestamp() + 1 - time.time()) <= 1:
            time.sleep(rest)
        content = None
        blocks = [(at, min(_BLOCK_BYTES, stop - at)) for at in range(start, stop, _BLOCK_BYTES)]
        session = self._session("read", entry.name)
        with session as sftp, sftp.open(self._path(entry.name), "rb") as file, suppress(EOFError):
            content = b"".join(next(file.readv([block])) for block in blocks)
        if content is None or len(content) != stop - start or self.entry(entry.name) != entry:
            raise TransientError(f"cannot read {self.locate(entry.name)}: it changed while it was being read")
        return content


class _Writer:
    """Sends a block without waiting, then reads every answer. paramiko alone would drop late errors."""

    def __init__(self, file: SFTPFile) -> None:
        self._file, self._block = file, bytearray()

    def write(self, content: bytes) -> None:
        self._block += content
        if len(self._block) >= _BLOCK_BYTES:
            self.flush()

    def flush(self) -> None:
        block, self._block = bytes(self._block), bytearray()
        self._file.set_pipelined(True)
        self._file.write(block[:-1])
        self._file.set_pipelined(False)
        self._file.write(block[-1:])


def _is(kind: Callable[[int], bool], status: SFTPAttributes | None) -> bool:
    return status is not None and kind(status.st_mode or 0)


def _entry(name: str, status: SFTPAttributes | None) -> Entry | None:
    if status is None or not _is(stat.S_ISREG, status):
        return None
    size, modified = status.st_size or 0, status.st_mtime or 0
    return Entry(name, size, datetime.fromtimestamp(modified, UTC), f"{size}:{modified}:")
