"""Replaces the files of a split dataset. No storage can change several files in one step.

So all are written out of sight first, and a flag stands in place of `_SUCCESS` while they move. Before that,
each attempt records the names that it will take, which tells a later one exactly what it may remove.
"""

import fnmatch
import glob
import hashlib
import json
import secrets
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import PurePosixPath
from posixpath import basename, dirname, join

from patternops_core.contracts.connection import Split
from patternops_core.contracts.errors import SAYING, StageError, TerminalError, TransientError
from patternops_core.definition.placeholders import PLACEHOLDER
from patternops_core.toolkit.storage.folder import ConnectionFolder, Entry

_MARKER = "_SUCCESS"
_RECORDS = ".patternops-split"
_DRAFTS_IN_A_FOLDER = 100
"""Each write looks through its folder for what a kill has left."""


def finished_files(folder: ConnectionFolder, pattern: str) -> list[Entry]:
    """List the files that match, unless they are split files that are partly old and partly new."""
    listed, steps = folder.files(pattern), pattern.split("/")
    # A split may start in any folder on the way to the files.
    tops = ["/".join(steps[:depth]) for depth in range(len(steps) + (steps[-1] == "**"))]
    found: dict[str, Entry] = {}
    for top in tops:
        # A reader may be allowed to list only the keys that its pattern names.
        with suppress(TerminalError, PermissionError):
            found |= {each.name: each for each in folder.files(join(top, _RECORDS, "*-*-*-*.*"))}
    for flag in (name for name in found if name.endswith(".moving")):
        records = (each for each in found if each.endswith(".json") and dirname(each) == dirname(flag))
        if any(_may_match(folder, record, pattern) for record in records):
            raise TransientError(
                f"the files are being replaced, or that was cut short, as {folder.locate(flag)} shows; "
                "wait for the stage that publishes them, or run it again"
            )
    # A move may have ended between the listing and the look at the flags.
    if found and _data_stamps(folder.files(pattern)) != _data_stamps(listed):
        raise TransientError("the files were replaced while they were listed; run again")
    return listed


def _may_match(folder: ConnectionFolder, record: str, pattern: str) -> bool:
    """Say whether a record names a file of this pattern. Others must not hold a pipeline's own source up."""
    with suppress(FileNotFoundError, TerminalError, ValueError, TypeError):
        return bool(fnmatch.filter(json.loads(folder.read(record)), pattern.replace("**/", "*")))
    return True


def _data_stamps(entries: list[Entry]) -> dict[str, str]:
    return {each.name: each.stamp for each in entries if basename(each.name) != _MARKER}


def has_record(folder: ConnectionFolder, top: str, stage: str) -> bool:
    with suppress(TerminalError):  # One file can be published with no right to list.
        return bool(folder.files(join(glob.escape(top), _RECORDS, f"*-{_digest(stage)}-*-*.json")))
    return False


class SplitFiles:
    """One attempt. The name of its record is made of digests: of the place, the stage and its `object`."""

    def __init__(self, folder: ConnectionFolder, place: str, split: Split) -> None:
        self._folder, self._split = folder, split
        self._top = dirname(PLACEHOLDER.split(place)[0])
        self._key = [_digest(each) for each in (place, split.stage, split.template)]
        self._own = join(self._top, _RECORDS, "-".join([*self._key, secrets.token_hex(5)]))

    def replace(self, files: Collection[str], write: Callable[[str, str], int]) -> int:
        """Put these files in place of the earlier ones. `write` takes a name and its draft's place."""
        folder, record = self._folder, json.dumps(list(files)).encode()
        drafts = {name: f"{self._own}/{at // _DRAFTS_IN_A_FOLDER}/{at}" for at, name in enumerate(files)}
        earlier = self._earlier_attempts()
        folder.replace(f"{self._own}.json", record)
        try:
            written = sum(write(name, draft) for name, draft in drafts.items())
            folder.replace(f"{self._own}.moving", b"")
            folder.remove([join(self._top, _MARKER)])
            earlier |= self._earlier_attempts()
            # First, since on some disks an old name and a new one that differ in letter case are one file.
            with self._naming_files():
                self._remove({name for names in earlier.values() for name in names} - drafts.keys())
                for name, draft in drafts.items():
                    if not (entry := folder.entry(draft)):
                        raise TransientError("another run has published there meanwhile")
                    folder.move(entry, name)
                folder.flush(*{dirname(name) for name in files})
        finally:
            with suppress(StageError):  # The next attempt removes what is left.
                folder.remove_folder(self._own)
        folder.replace(f"{self._own}.json", record)  # A run beside this one may have removed it.
        for attempt in earlier:
            folder.remove_folder(attempt)
            folder.remove([f"{attempt}.moving", f"{attempt}.json"])
        folder.remove([f"{self._own}.moving"])
        if not _flags(folder, self._top):  # Other stages and windows may share the folder.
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

    def _earlier_attempts(self) -> dict[str, list[str]]:
        found = {}
        for entry in self._folder.files(join(glob.escape(self._top), _RECORDS, "*-*-*-*.json")):
            attempt = entry.name.removesuffix(".json")
            place, stage, template, *_ = basename(attempt).split("-")
            is_outdated = place != self._key[0] and stage == self._key[1] and template != self._key[2]
            if is_outdated and not self._split.full_refresh:
                raise TerminalError(
                    f"{self._folder.locate(self._top)} holds the files of this stage's earlier `object`, so "
                    "a reader would get rows twice; choose another folder, or remove them by running with "
                    f"`--stage {self._split.stage.partition('.')[2]} --full-refresh`"
                )
            if attempt != self._own and (is_outdated or place == self._key[0]):
                with suppress(FileNotFoundError):
                    found[attempt] = self._names_in(entry.name)
        return found

    def _names_in(self, record: str) -> list[str]:
        """Read a record. Others may write to the folder, so no name in it may lead out."""
        with suppress(ValueError, TypeError):
            names: list[str] = json.loads(self._folder.read(record))
            if isinstance(names, list) and all(map(self._is_inside, map(PurePosixPath, names))):
                return names
        fix = "remove it, and the files that were published beside it"
        raise TerminalError(f"the record {self._folder.locate(record)} is damaged; {fix}")

    def _is_inside(self, path: PurePosixPath) -> bool:
        return PurePosixPath(self._top) in path.parents and ".." not in path.parts

    def _remove(self, names: set[str]) -> None:
        self._folder.remove(names)
        parents = {parent for name in names for parent in PurePosixPath(name).parents}
        for parent in sorted(filter(self._is_inside, parents), reverse=True):
            self._folder.remove_if_empty(str(parent))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:10]


def _flags(folder: ConnectionFolder, top: str) -> list[Entry]:
    return folder.files(join(glob.escape(top), _RECORDS, "*.moving"))
