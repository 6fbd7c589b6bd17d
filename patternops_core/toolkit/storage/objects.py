"""The objects under a prefix, as a folder. It works on any store that `obstore` opens."""

import errno
import re
import secrets
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from functools import partial
from itertools import chain, takewhile
from typing import TYPE_CHECKING, BinaryIO, Protocol, cast

import obstore
from obstore.exceptions import AlreadyExistsError, BaseError
from obstore.store import ObjectStore

from patternops_core.contracts.errors import StageError, TerminalError, TransientError
from patternops_core.toolkit.storage.folder import Entry
from patternops_core.toolkit.storage.streams import Downloads, Upload

if TYPE_CHECKING:
    from obstore import ObjectMeta

PART_BYTES = 16 << 20
"""An upload has at most 10,000 parts."""
_LISTINGS_AT_ONCE = 8
_WILDCARD = re.compile(r"[*?[]")


class Bucket(Protocol):
    """What differs between S3 and other object stores."""

    url: str
    largest_copy: int
    """The server copies a smaller object in one request."""

    def store(self) -> ObjectStore: ...

    def storage_options(self) -> dict[str, str]: ...

    def explain(self, doing: str, message: str) -> StageError | None:
        """Classify an error of the `object_store` crate, which reaches Python only as text."""

    def is_absent(self, message: str) -> bool:
        """Tell whether a "not found" is about the object, and not the bucket."""

    def remove_marker(self, key: str) -> None:
        """Remove the empty object `key/`, which `obstore` cannot name."""


class ObjectFolder:
    is_local = False

    def __init__(self, bucket: Bucket, prefix: str) -> None:
        self._bucket = bucket
        self._prefix = prefix
        self._downloads = Downloads(self._fetch)

    def locate(self, name: str = "") -> str:
        return f"{self._bucket.url}/{self._key(name)}".rstrip("/")

    def entry(self, name: str) -> Entry | None:
        key = self._key(name)
        try:
            with self._request("read", name) as store, suppress(FileNotFoundError):
                return _entry(name, store.head(key)) if key else None
        except TerminalError:
            # A HEAD does not say why it was refused, and may be refused only because the key is absent.
            with self._request("list", name) as store:
                listed = store.list_with_delimiter(key.rpartition("/")[0])["objects"]
            return next((_entry(name, each) for each in listed if each["path"] == key), None)
        return None

    def is_folder(self, name: str) -> bool:
        return next(self._below(name), None) is not None

    def files(self, pattern: str) -> list[Entry]:
        fixed = _WILDCARD.split(pattern, maxsplit=1)[0]
        cut = fixed.rfind("/") + 1
        folder, start, steps = pattern[:cut], fixed[cut:], re.split("/+", pattern[cut:])
        inside, found = f"{self._key(folder)}/".lstrip("/"), list[Entry | None]()
        listed: Iterable[ObjectMeta]
        if start.strip("."):
            # A listing's prefix is a whole folder, so this one begins after `start`, and is broken off.
            later = self._below(folder, after=inside + start)
            listed = takewhile(lambda each: each["path"].startswith(inside + start), later)
            found += [self.entry(fixed)] if _matches([start], steps) else []
        elif len(steps) == 1 and steps != ["**"]:
            with self._request("list", folder) as store:
                listed = store.list_with_delimiter(self._key(folder))["objects"]
        else:
            listed = self._below(folder)
        for each in listed:
            rest = each["path"].removeprefix(inside)
            if each["path"].startswith(inside) and _matches(rest.split("/"), steps):
                # A folder's marker is listed without its `/`, just as an empty file is.
                found.append(_entry(folder + rest, each) if each["size"] else self.entry(folder + rest))
        return list({each.name: each for each in found if each}.values())

    def folders(self, pattern: str) -> list[str]:
        found = [""]
        with ThreadPoolExecutor(_LISTINGS_AT_ONCE) as pool:
            for step in pattern.split("/"):
                found = list(chain.from_iterable(pool.map(partial(self._subfolders, step), found)))
        return [name.rstrip("/") for name in found]

    def open(self, entry: Entry) -> BinaryIO:
        return self._downloads.open(entry)

    def digest(self, entry: Entry) -> str:
        return entry.stamp

    def read(self, name: str) -> bytes:
        with self._request("read", name, may_be_absent=True) as store:
            return bytes(store.get(self._key(name)).bytes())

    def make(self, *names: str) -> None:
        """A key needs no folder."""

    def write(self, name: str, content: bytes) -> None:
        with self._request("write", name) as store:
            store.put(self._key(name), content, use_multipart=False)

    replace = write

    @contextmanager
    def replacing(self, name: str) -> Iterator[BinaryIO]:
        request = partial(self._request, "write", name)
        with request() as store:
            writer = obstore.open_writer(store, self._key(name), buffer_size=PART_BYTES, max_concurrency=1)
        upload = Upload(writer.write, request)
        try:
            yield cast(BinaryIO, upload)
            upload.raise_if_failed()
        except BaseException as error:
            with suppress(StageError), request():  # This aborts it. Parts that stay are seen by no reader.
                writer.__exit__(type(error), error, None)
            raise
        with request():
            writer.close()

    def flush(self, *names: str) -> None:
        """An object is durable once the server has answered."""

    def move(self, entry: Entry, name: str) -> None:
        if entry.size < self._bucket.largest_copy:
            with self._request("write", name) as store:
                store.copy(self._key(entry.name), self._key(name))
        else:
            with self.replacing(name) as upload:
                for start in range(0, entry.size, PART_BYTES):
                    upload.write(self._fetch(entry, start, min(start + PART_BYTES, entry.size)))
        self.remove([entry.name])

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            # GCS and Azure answer that it is not there, where S3 says nothing.
            with self._request("remove", name) as store, suppress(FileNotFoundError):
                store.delete(self._key(name))

    def remove_if_empty(self, name: str) -> None:
        """A folder is gone with its last object."""

    def remove_folder(self, name: str) -> None:
        listed = list(self._below(name))
        keys = [each["path"] for each in listed if each["path"] != self._key(name)]
        with self._request("remove", name) as store:
            try:
                store.delete(keys)
            except FileNotFoundError:  # Another run is removing them too.
                self.remove(key.removeprefix(self._key("")) for key in keys)
        if any(not each["size"] for each in listed):
            for each in list(self._below(name)):
                self._bucket.remove_marker(each["path"])

    def check_writable(self) -> None:
        """Try what a store needs. Without the condition, racing commits would overwrite each other."""
        name = f".patternops-check-{secrets.token_hex(6)}"
        self.write(name, b"")
        try:
            with self._request("list", "") as store:
                later = next(store.list(self._key(""), offset=f"{self._key(name)}z"), [])
            if any(each["path"] == self._key(name) for each in later):
                cause = "cannot start a listing at a name, as deltalake needs"
                raise TerminalError(f"the server of {self.locate()} {cause}; upgrade it")
            with self._request("write", name) as store, suppress(AlreadyExistsError):
                store.put(self._key(name), b"", mode="create")
                raise TerminalError(
                    f"the server of {self.locate()} ignores the conditions that fence commits; "
                    "upgrade it, or keep the store elsewhere"
                )
        finally:
            try:
                self.remove([name])
            except TransientError:  # MinIO drops the connection after a refused write, without saying so.
                self.remove([name])

    def uri(self, name: str) -> str:
        return self.locate(name)

    def storage_options(self) -> dict[str, str] | None:
        return self._bucket.storage_options()

    def explain(self, error: Exception) -> StageError | None:
        return self._bucket.explain(f"use {self.locate()}", str(error))

    @contextmanager
    def _request(self, verb: str, name: str, *, may_be_absent: bool = False) -> Iterator[ObjectStore]:
        """Yield the store, and classify its errors. Their text may quote a secret, so it is dropped."""
        try:
            yield self._bucket.store()
        except (BaseError, OSError, ValueError) as error:
            doing, message = f"{verb} {self.locate(name)}", str(error)
            if may_be_absent and isinstance(error, FileNotFoundError) and self._bucket.is_absent(message):
                raise FileNotFoundError(errno.ENOENT, "No such object") from None
            if re.match("Could not parse path|Encountered object with invalid path", message):
                cause = "a key there has `//`, a step that is `.` or `..`, or a control character; rename it"
                raise TerminalError(f"cannot {doing}: {cause}") from None
            unknown = TerminalError(f"cannot {doing} ({type(error).__name__}); check its options")
            raise self._bucket.explain(doing, message) or unknown from None

    def _key(self, name: str) -> str:
        return "/".join(step for step in f"{self._prefix}/{name}".split("/") if step not in ("", "."))

    def _below(self, name: str, after: str | None = None) -> Iterator["ObjectMeta"]:
        """List all that a folder holds, in the order of the keys, asking for each page when it is reached."""
        with self._request("list", name) as store:
            listed = chain.from_iterable(store.list(self._key(name), offset=after))
            # A server may ignore the offset, as Azurite did before 3.37.
            yield from (each for each in listed if each["path"] > (after or ""))

    def _subfolders(self, step: str, parent: str) -> list[str]:
        if step != "*":
            return [f"{parent}{step}/"] if self.is_folder(parent + step) else []
        with self._request("list", parent) as store:
            keys = store.list_with_delimiter(self._key(parent))["common_prefixes"]
        return [f"{parent}{key.rpartition('/')[2]}/" for key in keys]

    def _fetch(self, entry: Entry, start: int, stop: int) -> bytes:
        with self._request("read", entry.name) as store:
            got = store.get(self._key(entry.name), options={"if_match": entry.stamp, "range": (start, stop)})
            return bytes(got.bytes())


def _entry(name: str, listed: "ObjectMeta") -> Entry:
    tag = listed["e_tag"] or ""
    # Azure quotes an ETag in a header, but not in a listing.
    return Entry(name, listed["size"], listed["last_modified"], f'"{tag}"' if tag.startswith("0x") else tag)


def _matches(names: Sequence[str], steps: Sequence[str]) -> bool:
    """Tell whether the steps of a file's name match those of a pattern, as they would on a disk."""
    if not (names and steps):
        return not (names or steps)
    name, step = names[0], steps[0]
    if step == "**":
        below = not name.startswith(".") and (_matches(names[1:], steps) or len(names) == len(steps) == 1)
        return below or _matches(names, steps[1:])
    hidden = name.startswith(".") and not step.startswith(".")
    return not hidden and fnmatchcase(name, step) and _matches(names[1:], steps[1:])
