from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Literal

from pydantic import Field

from patternops_core.contracts.provider import ConnectionProvider
from patternops_core.definition.document import Place
from patternops_core.definition.model import Model
from patternops_core.definition.pipeline import Acquire, Publish
from patternops_core.definition.profile import FolderPath
from patternops_core.toolkit.storage.options import S3Options, local_folder

FORMATS = {".csv": "csv", ".tsv": "tsv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".parquet": "parquet"}
"""Those that can be published."""
READABLE = FORMATS | {".json": "json", ".xlsx": "xlsx"}
ZIP = ".zip"
COMPRESSIONS = {".gz": "gzip", ".zst": "zstd"}
_UNREADABLE = (".xls", ".ods", ".xml", ".avro", ".orc", ".txt", ".yaml", ".yml")
_TEXT_FORMATS = ("csv", "tsv", "json", "jsonl", "debezium")
_FORMATS_THAT_TAKE = {
    "encoding": _TEXT_FORMATS,
    "delimiter": ("csv", "tsv"),
    "quote": ("csv", "tsv"),
    "escape": ("csv", "tsv"),
    "header_row": ("csv", "tsv", "xlsx"),
    "first_data_row": ("csv", "tsv", "xlsx"),
    "footer_rows": ("csv", "tsv", "xlsx"),
    "subtotals": ("csv", "tsv", "xlsx"),
    "merged_numbers": ("xlsx",),
    "sheet": ("xlsx",),
    "records": ("json",),
}


class Options(Model):
    path: FolderPath
    format: Literal["csv", "tsv", "jsonl", "parquet"] = "parquet"
    """For a published `object` whose name ends in no format, such as a table's name."""
    s3: S3Options = Field(default_factory=S3Options)
    """How to reach an `s3://` path."""


def suffixes(name: str) -> tuple[str, str | None]:
    """A file name's ending, and its compression."""
    path = PurePosixPath(name.lower())
    compression = COMPRESSIONS.get(path.suffix)
    return (PurePosixPath(path.stem) if compression else path).suffix, compression


def _review_reading(use: Acquire) -> Iterator[tuple[Place, str]]:
    suffix, compression = suffixes(use.object)
    format_ = use.read.format or READABLE.get(suffix)
    if suffix in _UNREADABLE and not format_:
        fix = "if it holds CSV or JSON, say so with `read: {format: csv}` or `json`"
        yield ("object",), f"`{suffix}` files are not supported in this release; {fix}"
    if compression and format_ and format_ not in _TEXT_FORMATS:
        yield ("object",), f"a compressed {format_} file cannot be read; unpack it"
    for key, formats in _FORMATS_THAT_TAKE.items():
        if format_ and format_ not in formats and getattr(use.read, key) is not None:
            yield ("read", key), f"`{key}` is for {', '.join(formats)} files, not {format_}; remove it"
    if use.read.delimiter and use.read.delimiter in (use.read.quote, use.read.escape):
        yield ("read", "delimiter"), "the delimiter cannot also be the quote or the escape; change one"
    if use.read.records is not None and not all(use.read.records.split(".")):
        yield ("read", "records"), "this path has an empty step; write it like `data.items`"


def _review(use: Acquire | Publish) -> Iterator[tuple[Place, str]]:
    if isinstance(use, Acquire):
        yield from _review_reading(use)
        return
    suffix, compression = suffixes(use.object)
    unwritable = suffix in (*_UNREADABLE, *READABLE, ZIP) and suffix not in FORMATS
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
