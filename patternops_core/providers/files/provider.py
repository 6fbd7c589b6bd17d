from collections.abc import Iterator
from typing import Literal

from pydantic import Field

from patternops_core.contracts.provider import ConnectionProvider
from patternops_core.definition.document import Place
from patternops_core.definition.model import Model
from patternops_core.definition.pipeline import Acquire, Publish
from patternops_core.definition.profile import FolderPath
from patternops_core.toolkit.formats.endings import READABLE, UNREADABLE, ZIP, review_reading, suffixes
from patternops_core.toolkit.storage.options import S3Options, local_folder

FORMATS = {".csv": "csv", ".tsv": "tsv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".parquet": "parquet"}
"""Those that can be published."""


class Options(Model):
    path: FolderPath
    format: Literal["csv", "tsv", "jsonl", "parquet"] = "parquet"
    """For a published `object` whose name ends in no format, such as a table's name."""
    s3: S3Options = Field(default_factory=S3Options)
    """How to reach an `s3://` path."""


def _review(use: Acquire | Publish) -> Iterator[tuple[Place, str]]:
    if isinstance(use, Acquire):
        yield from review_reading(use)
        return
    suffix, compression = suffixes(use.object)
    unwritable = suffix in (*UNREADABLE, *READABLE, ZIP) and suffix not in FORMATS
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
    if unwritable or (compression and FORMATS.get(suffix, "parquet") == "parquet"):
        yield ("object",), "this format is not supported; end the name in .csv, .tsv, .jsonl or .parquet"
    if any(sign in use.object for sign in "*?") or use.object.endswith("/"):
        yield ("object",), "a published object is one file; name it, without a pattern"


PROVIDER = ConnectionProvider(
    name="files",
    summary="CSV, TSV, JSON, JSON Lines, Parquet and xlsx files in a folder, or in S3",
    tested_on="A disk, MinIO",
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
