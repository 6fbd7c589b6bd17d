"""Picks the reader for a file."""

from pathlib import Path

from patternops_core.contracts.connection import Part
from patternops_core.contracts.errors import TerminalError
from patternops_core.definition.pipeline import Read
from patternops_core.providers.files.delimited import DelimitedFile
from patternops_core.providers.files.json_lines import JsonLinesFile
from patternops_core.providers.files.parquet import ParquetFile
from patternops_core.providers.files.provider import FORMATS, suffixes
from patternops_core.providers.files.text import TextFile


def open_file(path: Path, name: str, read: Read) -> Part:
    """Nothing is read until the part is asked for its columns."""
    suffix, compression = suffixes(name)
    format_ = read.format or FORMATS.get(suffix)
    if format_ is None:
        raise TerminalError(f"the format of `{name}` is unknown; narrow the pattern, or set `read.format`")
    if format_ == "parquet":
        return ParquetFile(path, name)
    text = TextFile(path, name, read.encoding, compression)
    if format_ == "jsonl":
        return JsonLinesFile(text)
    return DelimitedFile(text, read.delimiter or ("\t" if format_ == "tsv" else None))
