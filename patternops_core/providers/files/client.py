"""A folder as a `use` stage's function sees it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from patternops_core.contracts.clients import Opening
from patternops_core.contracts.errors import TerminalError, TransientError, classify_os_error
from patternops_core.toolkit.storage.folder import ConnectionFolder


class FilesClient:
    """No error names a file, since the function may have made the name from a row."""

    def __init__(self, folder: ConnectionFolder, opening: Opening) -> None:
        self._folder, self._opening = folder, opening

    def list(self, pattern: str = "**/*") -> list[str]:
        with self._acting("list files", pattern):
            return sorted(each.name for each in self._folder.files(pattern))

    def read(self, name: str) -> bytes:
        with self._acting("read a file", name):
            return self._folder.read(name)

    def write(self, name: str, content: bytes | str) -> None:
        """Create or replace a file, in one step."""
        data = content.encode() if isinstance(content, str) else content
        with self._acting("write a file", name), self._folder.replacing(name) as draft:
            (draft.write_bytes if isinstance(draft, Path) else draft.write)(data)

    def remove(self, name: str) -> None:
        """Remove a file, if it is there."""
        with self._acting("remove a file", name):
            self._folder.remove([name])

    def close(self) -> None:
        pass

    @contextmanager
    def _acting(self, doing: str, name: str) -> Iterator[None]:
        self._opening.check_deadline()
        doing = f"{doing} in `{self._opening.name}`"
        if not name or name.startswith("/") or ".." in name.split("/"):
            raise TerminalError(
                f"cannot {doing}: the name leads out of it; name only what lies below its `path`"
            )
        try:
            yield
        except OSError as error:
            self._opening.quote(str(error))
            raise classify_os_error(error, doing) from None
        except (TerminalError, TransientError) as error:
            kind = TransientError if isinstance(error, TransientError) else TerminalError
            raise kind(str(error).replace(name, "…")) from None
