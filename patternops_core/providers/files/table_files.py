"""Refuses the files of a Delta, Iceberg or Hudi table."""

from collections.abc import Iterable
from pathlib import PurePosixPath

from patternops_core.contracts.errors import TerminalError
from patternops_core.toolkit.storage.folder import ConnectionFolder

_LOGS = {"_delta_log": "Delta", ".hoodie": "Hudi"}


def refuse_table_files(folder: ConnectionFolder, names: Iterable[str]) -> None:
    """Refuse the Parquet files of a table, among which are those that it has replaced or deleted."""
    roots = set()
    for parent in {PurePosixPath(name).parent for name in names}:
        steps = list(parent.parts)
        while steps and ("=" in steps[-1] or steps[-1] in ("_delta_log", "_change_data")):
            steps.pop()
        roots.add(PurePosixPath(*steps))
        if steps and len(steps[-1]) == 2:  # Delta may spread its files over folders with random names.
            roots.add(PurePosixPath(*steps[:-1]))
    for root in sorted(roots):
        for log, kind in _LOGS.items():
            if folder.is_folder(str(root / log)):
                raise _table_error(root, kind)
        if root.name == "data" and folder.files(str(root.parent / "metadata/*.metadata.json")):
            raise _table_error(root.parent, "Iceberg")


def _table_error(root: PurePosixPath, kind: str) -> TerminalError:
    return TerminalError(
        f"the folder `{root}` holds a table in the {kind} format, whose files include rows that it has since "
        "changed or deleted; export it to Parquet, or read it in a `use` stage"
    )
