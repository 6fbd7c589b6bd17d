"""Remote files as the streams that readers and writers expect."""

import io
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, BinaryIO, cast

from patternops_core.toolkit.storage.folder import Entry

_SMALL_BYTES = 1 << 20
_KEPT_BYTES = 32 << 20


class Downloads:
    """Opens files by a function that fetches a range of the listed version."""

    def __init__(self, fetch: Callable[[Entry, int, int], bytes]) -> None:
        self._fetch = fetch
        self._kept: dict[tuple[Entry, int, int], bytes] = {}
        self._kept_bytes = 0
        self._keeping = threading.Lock()

    def open(self, entry: Entry) -> BinaryIO:
        return cast(BinaryIO, _Download(partial(self._piece, entry), entry.size))

    def _piece(self, entry: Entry, start: int, stop: int) -> bytes:
        """Fetch a piece. Readers come back to small ones, so the latest are kept."""
        piece = (entry, start, stop)
        if (content := self._kept.get(piece)) is None:
            content = self._fetch(*piece)
        with self._keeping:
            if len(content) <= _SMALL_BYTES and piece not in self._kept:
                self._kept[piece] = content
                self._kept_bytes += len(content)
            while self._kept_bytes > _KEPT_BYTES:
                self._kept_bytes -= len(self._kept.pop(next(iter(self._kept))))
        return content


class _Download(io.RawIOBase):
    """Reads one version of an object. `obstore`'s reader would go on into one that has replaced it."""

    def __init__(self, fetch: Callable[[int, int], bytes], size: int) -> None:
        self._fetch, self._size, self._position = fetch, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        start = self._position
        stop = self._size if size is None or size < 0 else min(start + size, self._size)
        if start >= stop:
            return b""
        is_small = self._size <= _SMALL_BYTES
        content = self._fetch(0, self._size)[start:stop] if is_small else self._fetch(start, stop)
        self._position = stop
        return content


class Upload(io.RawIOBase):
    """Passes bytes to a writer. Closing this, as libraries do after a failure, stores nothing."""

    def __init__(
        self, write: Callable[[bytes], object], request: Callable[[], AbstractContextManager[object]]
    ) -> None:
        self._write, self._request, self._written = write, request, 0
        self._failure: BaseException | None = None

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._written

    def write(self, data: Any) -> int:
        self.raise_if_failed()
        content = bytes(data)  # The writer may hold on to it, and the caller may use its buffer again.
        try:
            with self._request():
                self._write(content)
        except BaseException as error:
            self._failure = error
            raise
        self._written += len(content)
        return len(content)

    def raise_if_failed(self) -> None:
        """A writer that tidies up must neither wait again nor paper over the gap."""
        if self._failure:
            raise self._failure
