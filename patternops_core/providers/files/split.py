"""Replaces the files of a split dataset. No storage can change several files in one step.

So all are written out of sight first, and a flag stands in place of `_SUCCESS` while they move. Before that,
each attempt records the names that it will take, which tells a later one exactly what it may remove. Its flag
lists those that it changes. Both give names from the split's own folder, which connections may reach by
different paths.
"""

import fnmatch
import glob
import hashlib
import json
import secrets
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import PurePosixPath
from posixpath import basename, dirname, join, normpath, splitext
from typing import BinaryIO

from patternops_core.contracts.connection import Split
from patternops_core.contracts.errors import SAYING, StageError, TerminalError, TransientError
from patternops_core.definition.placeholders import PLACEHOLDER
from patternops_core.toolkit.storage.folder import ConnectionFolder, Entry

_MARKER = "_SUCCESS"
_RECORDS = ".patternops-split"
_FLAG = ".moving"
_DRAFTS_IN_A_FOLDER = 100
"""Each write looks through its folder for what a kill has left."""
_MOST_COMPARED = 50
"""Of other stages' records, the newest. A stage has one for each window, and each costs a request."""


def finished_files(folder: ConnectionFolder, pattern: str) -> list[Entry]:
    """List the files that match, unless they are split files that are partly old and partly new."""
    listed = folder.files(pattern)
    records = _records_above(folder, pattern)
    for flag in records:
        if flag.endswith(_FLAG) and _may_match(folder, flag, pattern):
            raise TransientError(
                f"the files are being replaced, or that was cut short, as {folder.locate(flag)} shows; "
                "wait for the stage that publishes them, or run it again"
            )
    # A move may have ended between the listing and the look at the flags.
    if records and _data_stamps(folder.files(pattern)) != _data_stamps(listed):
        raise TransientError("the files were replaced while they were listed; run again")
    return listed


def open_listed(folder: ConnectionFolder, entry: Entry, pattern: str) -> BinaryIO:
    """Open a file, unless a split has replaced it since it was listed. A server's folder checks that."""
    stream = folder.open(entry)
    if folder.is_local and folder.entry(entry.name) != entry and _records_above(folder, pattern):
        stream.close()
        raise TransientError("the files were replaced while they were read; run again")
    return stream


def has_record(folder: ConnectionFolder, top: str, stages: Iterable[str]) -> bool:
    with suppress(TerminalError):  # One file can be published with no right to list.
        owners = {_key(each.name)[1] for each in _records(folder, glob.escape(top))}
        return not owners.isdisjoint(map(_digest, stages))
    return False


class SplitFiles:
    """One attempt. The name of its record is made of digests: of the place, the stage and its `object`."""

    def __init__(self, folder: ConnectionFolder, place: str, split: Split) -> None:
        self._folder, self._split = folder, split
        self._top = dirname(PLACEHOLDER.split(place)[0])
        self._key = [_digest(each) for each in (self._from_top(place), split.stage, split.template)]
        self._own = join(self._top, _RECORDS, "-".join([*self._key, secrets.token_hex(5)]))

    def replace(self, files: Collection[str], write: Callable[[str, str], int]) -> int:
        """Put these files in place of the earlier ones. `write` takes a name and its draft's place."""
        folder, names = self._folder, set(map(self._from_top, files))
        drafts = {name: f"{self._own}/{at // _DRAFTS_IN_A_FOLDER}/{at}" for at, name in enumerate(files)}
        earlier = self._earlier_records()
        self._record(".json", names)
        self._refuse_shared(names)
        try:
            written = sum(write(name, draft) for name, draft in drafts.items())
            entries = {name: entry for name, draft in drafts.items() if (entry := folder.entry(draft))}
            if len(entries) < len(drafts):
                raise TransientError("another run has published there meanwhile")
            self._record(_FLAG, names.union(*earlier.values()))
            folder.remove([join(self._top, _MARKER)])
            earlier |= self._earlier_records()
            for attempt in {splitext(each)[0] for each in earlier}:  # One that still runs can move no more.
                folder.remove_folder(attempt)
            with self._naming_files():
                # First, since on some disks two names that differ only in letter case are one file.
                self._remove(set[str]().union(*earlier.values()) - names)
                for name, entry in entries.items():
                    folder.move(entry, name)
                folder.flush(*{dirname(name) for name in files})
        finally:
            with suppress(StageError):  # The next attempt removes what is left.
                folder.remove_folder(self._own)
        self._record(".json", names)  # A run beside this one may have removed it.
        folder.remove([*earlier, self._own + _FLAG])
        # Other stages and windows may share the folder.
        if not any(each.name.endswith(_FLAG) for each in self._records()):
            folder.replace(join(self._top, _MARKER), b"")
        return written

    @contextmanager
    def _naming_files(self) -> Iterator[None]:
        """Keep the block's errors out of alerts, since the name of a file is made of a row's values."""
        try:
            yield
        except StageError as error:
            error.args = (f"replacing the files in {self._folder.locate(self._top)} failed{SAYING}{error}",)
            raise

    def _earlier_records(self) -> dict[str, set[str]]:
        """Give the records and flags of the attempts that this one follows, each with its names."""
        found = {}
        for record in (each.name for each in self._records()):
            place, _, template = _key(record)
            is_outdated = place != self._key[0] and self._is_this_stages(record) and template != self._key[2]
            if is_outdated and not self._split.full_refresh:
                raise TerminalError(
                    f"{self._folder.locate(self._top)} holds the files of this stage's earlier `object`, so "
                    "a reader would get rows twice; choose another folder, or remove them by running with "
                    f"`--stage {self._split.stage.partition('.')[2]} --full-refresh`"
                )
            if not record.startswith(self._own) and (is_outdated or place == self._key[0]):
                found[record] = self._names_in(record)
        return found

    def _refuse_shared(self, names: set[str]) -> None:
        """Refuse another stage's names. Of two stages that start at once, one sees the other's record."""
        folded = set(map(str.casefold, names))
        others = [
            each.name
            for each in sorted(self._records(), key=lambda each: each.modified)
            if _key(each.name)[0] != self._key[0] and not self._is_this_stages(each.name)
        ]
        for record in others[-_MOST_COMPARED:]:
            if shared := [each for each in self._names_in(record) if each.casefold() in folded]:
                self._folder.remove([f"{self._own}.json"])
                raise TerminalError(
                    "another stage publishes a file of the same name, so one would remove the other's rows; "
                    "give each its own folder or prefix in `object`; if that stage no longer publishes "
                    f"there, remove its record {self._folder.locate(record)}{SAYING}`{min(shared)}` is taken"
                )

    def _is_this_stages(self, record: str) -> bool:
        return _key(record)[1] in map(_digest, (self._split.stage, *self._split.former_stages))

    def _records(self) -> list[Entry]:
        return _records(self._folder, glob.escape(self._top))

    def _record(self, ending: str, names: set[str]) -> None:
        self._folder.replace(self._own + ending, json.dumps(sorted(names)).encode())

    def _names_in(self, record: str) -> set[str]:
        """Read a record. Others may write to the folder, so no name in it may lead out."""
        with suppress(ValueError, TypeError):
            try:
                names = json.loads(self._folder.read(record))
            except FileNotFoundError:  # A run beside this one has removed it.
                return set()
            if isinstance(names, list) and all(map(_is_inside, map(PurePosixPath, names))):
                return set(names)
        fix = "remove it, and the files that were published beside it"
        raise TerminalError(f"the record {self._folder.locate(record)} is damaged; {fix}")

    def _from_top(self, name: str) -> str:
        return name.removeprefix(self._top).lstrip("/")

    def _remove(self, names: set[str]) -> None:
        self._folder.remove(join(self._top, name) for name in names)
        parents = {parent for name in names for parent in PurePosixPath(name).parents}
        for parent in sorted(filter(_is_inside, parents), reverse=True):
            self._folder.remove_if_empty(join(self._top, parent))


def _records(folder: ConnectionFolder, tops: str) -> list[Entry]:
    """List the records and flags of the folders that match `tops`."""
    listed = folder.files(join(tops, _RECORDS, "*-*-*-*.*"))
    return [each for each in listed if each.name.endswith((".json", _FLAG))]


def _records_above(folder: ConnectionFolder, pattern: str) -> set[str]:
    """List the records and flags in each folder on the way to a pattern's files."""
    steps, found = pattern.split("/"), set[str]()
    for depth in range(len(steps) + (steps[-1] == "**")):
        # A reader may be allowed to list only the keys that its pattern names.
        with suppress(TerminalError, PermissionError):
            found |= {each.name for each in _records(folder, "/".join(steps[:depth]))}
    return found


def _may_match(folder: ConnectionFolder, flag: str, pattern: str) -> bool:
    """Say whether a flag names a file of this pattern. Others must not hold a pipeline's own source up."""
    with suppress(FileNotFoundError, TerminalError, ValueError, TypeError):
        names = (normpath(join(dirname(dirname(flag)), each)) for each in json.loads(folder.read(flag)))
        return bool(fnmatch.filter(names, normpath(pattern).replace("**/", "*")))
    return True


def _data_stamps(entries: list[Entry]) -> dict[str, str]:
    return {each.name: each.stamp for each in entries if basename(each.name) != _MARKER}


def _is_inside(path: PurePosixPath) -> bool:
    return bool(path.parts) and not path.is_absolute() and ".." not in path.parts


def _key(record: str) -> list[str]:
    return basename(record).split("-")[:3]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:10]
