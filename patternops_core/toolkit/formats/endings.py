"""What a file's ending says of its format, and which `read` keys that takes. Validation imports it."""

from collections.abc import Iterator
from pathlib import PurePosixPath

from patternops_core.definition.document import Place
from patternops_core.definition.pipeline import Acquire

READABLE = {f".{each}": each for each in ("csv", "tsv", "json", "jsonl", "parquet", "xlsx")} | {
    ".ndjson": "jsonl"
}
ZIP = ".zip"
COMPRESSIONS = {".gz": "gzip", ".zst": "zstd"}
UNREADABLE = (".xls", ".ods", ".xml", ".avro", ".orc", ".txt", ".yaml", ".yml")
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


def suffixes(name: str) -> tuple[str, str | None]:
    """A file name's ending, and its compression."""
    path = PurePosixPath(name.lower())
    compression = COMPRESSIONS.get(path.suffix)
    return (PurePosixPath(path.stem) if compression else path).suffix, compression


def review_reading(use: Acquire) -> Iterator[tuple[Place, str]]:
    suffix, compression = suffixes(use.object)
    format_ = use.read.format or READABLE.get(suffix)
    if suffix in UNREADABLE and not format_:
        fix = "if it holds CSV or JSON, say so with `read: {format: csv}` or `json`"
        yield ("object",), f"`{suffix}` files are not supported in this release; {fix}"
    if compression and format_ and format_ not in _TEXT_FORMATS:
        yield ("object",), f"a compressed {format_} file cannot be read; unpack it"
    for key, formats in _FORMATS_THAT_TAKE.items():
        if format_ and format_ not in formats and getattr(use.read, key) is not None:
            yield ("read", key), f"`{key}` is for {', '.join(formats)} files, not {format_}; remove it"
    if use.read.member and suffix in READABLE:
        yield ("read", "member"), "`member` is for zip files; remove it"
    if use.read.delimiter and use.read.delimiter in (use.read.quote, use.read.escape):
        yield ("read", "delimiter"), "the delimiter cannot also be the quote or the escape; change one"
    if use.read.records is not None and not all(use.read.records.split(".")):
        yield ("read", "records"), "this path has an empty step; write it like `data.items`"
