from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Literal

from patternops_core.contracts.provider import ConnectionProvider
from patternops_core.definition.document import Place
from patternops_core.definition.pipeline import Acquire, Publish
from patternops_core.definition.profile import FolderPath
from patternops_core.toolkit.formats.endings import READABLE, UNREADABLE, ZIP, review_reading, suffixes
from patternops_core.toolkit.storage.options import RemoteOptions, local_folder

FORMATS = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
    ".xlsx": "xlsx",
}
"""Those that can be published."""
_COMPRESSED = ("csv", "tsv", "jsonl")


class Options(RemoteOptions):
    path: FolderPath
    """The folder: a path on disk, or a URL in object storage or on an SFTP server."""
    format: Literal["csv", "tsv", "jsonl", "parquet", "xlsx"] = "parquet"
    """For a published `object` whose name ends in no format, such as a table's name."""


def published_form(name: str) -> tuple[str, str | None]:
    """As `suffixes`, but a name like `a.csv.zip` has the compression `zip`."""
    if not name.lower().endswith(ZIP):
        return suffixes(name)
    return PurePosixPath(name.lower().removesuffix(ZIP)).suffix, "zip"


def _review(use: Acquire | Publish) -> Iterator[tuple[Place, str]]:
    if isinstance(use, Acquire):
        yield from review_reading(use)
        return
    suffix, compression = published_form(use.object)
    if use.write.mode != "replace":
        yield (
            ("write", "mode"),
            f"`{use.write.mode}` is not supported for a file, which is replaced whole; use `replace`",
        )
    if "allow_empty" in use.write.model_fields_set:
        yield (
            ("write", "allow_empty"),
            "a file always mirrors its dataset; guard that with a `row_count` check",
        )
    if compression and FORMATS.get(suffix) not in _COMPRESSED:
        yield ("object",), "this is not supported; only .csv, .tsv and .jsonl are compressed, like `a.csv.gz`"
    elif suffix in (*UNREADABLE, *READABLE) and suffix not in FORMATS:
        yield (
            ("object",),
            "this format is not supported; end the name in .csv, .tsv, .jsonl, .parquet or .xlsx",
        )
    if any(sign in use.object for sign in "*?") or use.object.endswith("/"):
        yield ("object",), "a published object is one file; name it, without a pattern, or use `split_by`"


PROVIDER = ConnectionProvider(
    name="files",
    summary="CSV, TSV, JSON, JSON Lines, Parquet and xlsx files on a disk, S3, GCS, Azure or SFTP",
    tested_on="A disk, MinIO, OpenSSH",
    emulated="Azure on Azurite; GCS on the tests' own server over MinIO",
    factory="patternops_core.providers.files.connection:FilesConnection",
    options=Options,
    locator="patternops_core.toolkit.locations:of_file",
    verbs=("acquire", "publish"),
    review=_review,
    local_paths=local_folder,
    can=(
        "client",
        "files",
    ),
)
