"""A folder as a source and a destination."""

import glob
import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from patternops_core import disk
from patternops_core.contracts.connection import Part, Reading
from patternops_core.contracts.errors import TerminalError, classify_os_error
from patternops_core.contracts.provider import Site
from patternops_core.contracts.relation import Rows
from patternops_core.definition.pipeline import Publish
from patternops_core.providers.files.provider import FORMATS, Options, suffixes
from patternops_core.providers.files.readers import open_file
from patternops_core.providers.formats.writer import write_file


class FilesConnection:
    def __init__(self, options: Options, site: Site) -> None:
        self._folder = site.folder(options.path)
        self._home = site.home
        self._default_format = options.format

    def parts(self, reading: Reading) -> Sequence[Part]:
        acquire, exact, pattern = reading.acquire, reading.exact, reading.acquire.object
        if (self._folder / pattern).is_dir():
            raise TerminalError(
                f"`{pattern}` is a folder; name its files, like `{pattern.rstrip('/')}/*.csv`"
            )
        if (self._folder / pattern).is_file():
            return [open_file(self._folder / pattern, pattern, acquire.read, exact)]
        matches = glob.glob(pattern, root_dir=self._folder, recursive=True)  # noqa: PTH207 - skips hidden files
        wanted = {name for name in matches if Path(name).name != acquire.ready}
        names = sorted(name for name in wanted if self._holds_data(self._folder / name))
        return [open_file(self._folder / name, name, acquire.read, exact) for name in names]

    def exists(self, name: str) -> bool:
        return (self._folder / name).exists()

    def size(self, name: str) -> int:
        return (self._folder / name).stat().st_size

    def stamp(self, name: str) -> str:
        status = (self._folder / name).stat()
        return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"

    def digest(self, name: str) -> str:
        with (self._folder / name).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def publish(self, publish: Publish, rows: Rows, types: Mapping[str, str]) -> int:
        suffix, compression = suffixes(publish.object)
        name = publish.object if suffix in FORMATS else f"{publish.object}.{self._default_format}"
        try:
            with disk.replacing(self._folder / name) as draft:
                return write_file(draft, FORMATS.get(suffix, self._default_format), compression, rows, types)
        except OSError as error:
            raise classify_os_error(error, f"write `{name}` in the connection `{publish.to}`") from None

    def check(self) -> str:
        if not self._folder.exists():
            return f"{self._folder} does not exist yet"
        return f"{self._folder}, {sum(1 for _ in self._folder.iterdir())} entries"

    def _holds_data(self, path: Path) -> bool:
        marker = path.name.startswith("_") and suffixes(path.name)[0] not in FORMATS
        ours = path.is_relative_to(self._home) and not self._folder.is_relative_to(self._home)
        return path.is_file() and not marker and not ours
