"""A folder as a source and a destination."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from posixpath import basename, dirname, normpath

from patternops_core.contracts.clients import Opening
from patternops_core.contracts.connection import Part, Reading, Split
from patternops_core.contracts.errors import TerminalError, TransientError, classify_os_error
from patternops_core.contracts.provider import Site
from patternops_core.contracts.relation import Rows
from patternops_core.definition.pipeline import Publish
from patternops_core.definition.placeholders import with_any_case_ending
from patternops_core.providers.files.client import FilesClient
from patternops_core.providers.files.pieces import DivisibleFile
from patternops_core.providers.files.provider import FORMATS, Options, published_form
from patternops_core.providers.files.split import SplitFiles, finished_files, has_record, open_listed
from patternops_core.providers.files.table_files import refuse_table_files
from patternops_core.toolkit.formats.endings import READABLE, ZIP, suffixes
from patternops_core.toolkit.formats.readers import is_temporary, open_file
from patternops_core.toolkit.formats.writer import write_file, write_packed
from patternops_core.toolkit.storage.folder import Entry
from patternops_core.toolkit.storage.opening import open_connection_folder


class FilesConnection:
    def __init__(self, options: Options, site: Site) -> None:
        self._folder = open_connection_folder(options.path, options, site)
        self._home = site.home
        self._default_format = options.format
        self._listed: dict[str, Entry] = {}

    def parts(self, reading: Reading) -> Sequence[Part]:
        acquire, pattern = reading.acquire, reading.acquire.object
        if named := self._folder.entry(pattern):
            entries = [named]
        elif self._folder.is_folder(pattern):
            raise TerminalError(
                f"`{pattern}` is a folder; name its files, like `{pattern.rstrip('/')}/*.csv`"
            )
        else:
            found = finished_files(self._folder, with_any_case_ending(pattern))
            entries = list(self._data_among(found, pattern, acquire.ready))
            is_parquet = acquire.read.format == "parquet"
            names = (each.name for each in entries if is_parquet or each.name.endswith(".parquet"))
            refuse_table_files(self._folder, names)
        self._listed = {entry.name: entry for entry in entries}
        listed = [entry for _, entry in sorted(self._listed.items())]
        if listed and reading.executors_reach and reading.executors_reach(self._folder.storage_options()):
            return [DivisibleFile(self._folder, entry, reading) for entry in listed]
        return [
            open_file(partial(open_listed, self._folder, entry, pattern), entry.name, reading)
            for entry in listed
        ]

    def client(self, opening: Opening) -> FilesClient:
        return FilesClient(self._folder, opening)

    def objects(self, pattern: str | None) -> list[str]:
        named = self._folder.entry(pattern) if pattern else None
        entries = [named] if named else self._folder.files(with_any_case_ending(pattern or "**/*"))
        return sorted(
            each.name
            for each in self._data_among(entries, pattern or "", None)
            if suffixes(each.name)[0] in (*READABLE, ZIP)
        )

    def exists(self, name: str) -> bool:
        return bool(self._folder.entry(name)) or self._folder.is_folder(name)

    def size(self, name: str) -> int:
        return self._entry(name).size

    def stamp(self, name: str) -> str:
        return self._entry(name).stamp

    def digest(self, name: str) -> str:
        return self._folder.digest(self._entry(name))

    def publish(self, publish: Publish, rows: Rows, types: Mapping[str, str]) -> int:
        name = publish.object + self._added_ending(publish)
        with _writing(publish):
            return self._write(name, name, rows, types)

    def publish_split(self, publish: Publish, split: Split, types: Mapping[str, str]) -> int:
        ending = self._added_ending(publish)
        split = replace(split, template=split.template + ending)
        named = {name + ending: rows for name, rows in split.files.items()}
        with _writing(publish):
            return SplitFiles(self._folder, publish.object + ending, split).replace(
                named, lambda name, draft: self._write(name, draft, named[name], types)
            )

    def has_split(self, publish: Publish, stages: Sequence[str]) -> bool:
        with _writing(publish):
            return has_record(self._folder, dirname(publish.object), stages)

    def check(self) -> str:
        location = self._folder.locate()
        if not self._folder.is_local:  # Counting could take thousands of requests.
            absent = "does not exist yet" if location.startswith("sftp://") else "holds nothing yet"
            return f"{location} {'can be listed' if self._folder.is_folder('') else absent}"
        if not Path(location).exists():
            return f"{location} does not exist yet"
        return f"{location}, entries: {sum(1 for _ in Path(location).iterdir())}"

    def _added_ending(self, publish: Publish) -> str:
        return "" if published_form(publish.object)[0] in FORMATS else f".{self._default_format}"

    def _write(self, name: str, place: str, rows: Rows, types: Mapping[str, str]) -> int:
        """Write the file `name` at `place`, which differs for a draft."""
        suffix, compression = published_form(name)
        member = basename(name)[: -len(ZIP)] if compression == "zip" else None
        with self._folder.replacing(place) as target:
            if member or FORMATS[suffix] == "xlsx":
                return write_packed(target, FORMATS[suffix], member, rows, types, self._home / "scratch")
            return write_file(target, FORMATS[suffix], compression, rows, types)

    def _entry(self, name: str) -> Entry:
        if entry := self._listed.get(name) or self._folder.entry(name):
            return entry
        raise TransientError(f"`{name}` is no longer there")

    def _data_among(self, entries: list[Entry], pattern: str, ready: str | None) -> Iterator[Entry]:
        """Leave out markers, temporary files and our own, by plain text, since there may be very many."""
        folder, home = (f"{place}/".replace("//", "/") for place in (self._folder.locate(), self._home))
        for entry in entries:
            name = entry.name.rpartition("/")[2]
            marker = name == ready or (name.startswith("_") and suffixes(name)[0] not in FORMATS)
            ours = normpath(folder + entry.name).startswith(home) and not folder.startswith(home)
            if not (marker or ours or is_temporary(entry.name, pattern)):
                yield entry


@contextmanager
def _writing(publish: Publish) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise classify_os_error(error, f"write `{publish.object}` in the connection `{publish.to}`") from None
