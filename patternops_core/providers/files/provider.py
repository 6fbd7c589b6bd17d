from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Literal

from patternops_core.contracts.provider import Provider
from patternops_core.definition.document import Place
from patternops_core.definition.model import Model
from patternops_core.definition.pipeline import Acquire, Publish
from patternops_core.definition.profile import FolderPath

FORMATS = {".csv": "csv", ".tsv": "tsv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".parquet": "parquet"}
COMPRESSIONS = {".gz": "gzip", ".zst": "zstd"}
_UNSUPPORTED = (".json", ".xlsx", ".xls", ".xml", ".avro", ".orc", ".zip", ".txt", ".yaml", ".yml")


class Options(Model):
    path: FolderPath
    format: Literal["csv", "tsv", "jsonl", "parquet"] = "parquet"
    """For a published `object` whose name ends in no format, such as a table's name."""


def suffixes(name: str) -> tuple[str, str | None]:
    """A file name's ending, and its compression."""
    path = PurePosixPath(name.lower())
    compression = COMPRESSIONS.get(path.suffix)
    return (PurePosixPath(path.stem) if compression else path).suffix, compression


def _review(use: Acquire | Publish) -> Iterator[tuple[Place, str]]:
    suffix, compression = suffixes(use.object)
    if isinstance(use, Acquire):
        if suffix in _UNSUPPORTED and not use.read.format:
            mend = "if it holds CSV or JSON Lines, say so with `read: {format: csv}` or `jsonl`"
            yield ("object",), f"`{suffix}` files are not supported in this release; {mend}"
        return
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
    if suffix in _UNSUPPORTED or (compression and FORMATS.get(suffix, "parquet") == "parquet"):
        yield ("object",), "this format is not supported; end the name in .csv, .tsv, .jsonl or .parquet"
    if any(sign in use.object for sign in "*?") or use.object.endswith("/"):
        yield ("object",), "a published object is one file; name it, without a pattern"


PROVIDER = Provider(
    kind="connection",
    name="files",
    summary="CSV, TSV, JSON Lines and Parquet files in a folder",
    factory="patternops_core.providers.files.connection:FilesConnection",
    options=Options,
    verbs=("acquire", "publish"),
    review=_review,
)
