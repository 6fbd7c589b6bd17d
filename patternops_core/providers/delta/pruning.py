"""Removes the files that only old versions need, and those of commits that never landed."""

import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

from patternops_core.contracts.manifest import Manifest, version_of
from patternops_core.providers.delta.layout import DatasetFolder

# A commit that could still land is in flight, unless its files are older than this.
_LONGEST_COMMIT = timedelta(days=1)


def prune(
    folder: DatasetFolder, head: Manifest, before: datetime, files_at: Callable[[int], list[str]]
) -> int:
    """Every version that was the head at `before`, or later, stays readable. Returns the bytes freed.

    Manifests stay too: they are small, and they are how a run is known to have committed.
    """
    chain = [folder.read_manifest(head.id)]
    while parent := chain[-1][0].parent:
        chain.append(folder.read_manifest(parent))
    kept = chain[: 1 + sum(manifest.committed_at > before for manifest, _ in chain)]
    kept = [each for each in kept if each[0].version >= folder.oldest_version()]
    oldest, table_version = kept[-1]
    needed = {Path(file) for file in files_at(table_version)}
    for manifest, _ in kept:
        needed |= {folder.rows_file(manifest.id), *map(folder.attachment_file, manifest.state.attachments)}
    landed = {manifest.id for manifest, _ in chain}
    folder.set_oldest_version(oldest.version)  # First, so that a reader is told why a file is gone.
    freed = 0
    for manifest_id, file in _files_by_commit(folder):
        try:
            status = file.stat()
            old = datetime.fromtimestamp(status.st_mtime, UTC) < datetime.now(UTC) - _LONGEST_COMMIT
            lost = manifest_id not in landed and (version_of(manifest_id) <= head.version or old)
            if lost or (manifest_id in landed and file.suffix == ".parquet" and file not in needed):
                file.unlink()
                freed += status.st_size
        except FileNotFoundError:  # Its own writer has just removed it.
            continue
    return freed


def _files_by_commit(folder: DatasetFolder) -> Iterator[tuple[int, Path]]:
    for file in [
        *folder.path.glob("part-*"),
        *folder.path.glob("_patternops/*/*"),
        *folder.path.glob("_patternops/keys/*/*"),
    ]:
        if file.is_file() and (
            named := re.fullmatch(r"(?:part-)?([0-9]{10,})(?:-\w+)?(?:\.parquet|\.json)?", file.name)
        ):
            yield int(named[1]), file
