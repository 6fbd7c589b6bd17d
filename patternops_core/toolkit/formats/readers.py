"""Picks the reader for a file, wherever it comes from."""

import re
from functools import partial
from pathlib import PurePosixPath

from patternops_core.contracts.connection import Part, Reading
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.relation import SeeksHeader
from patternops_core.definition.problems import listed
from patternops_core.toolkit.formats.bundle import Bundle, members_of
from patternops_core.toolkit.formats.delimited import DelimitedFile
from patternops_core.toolkit.formats.endings import READABLE, ZIP, suffixes
from patternops_core.toolkit.formats.header import HeaderTest
from patternops_core.toolkit.formats.json_records import JsonFile
from patternops_core.toolkit.formats.parquet import ParquetFile
from patternops_core.toolkit.formats.sheet import chosen_sheets
from patternops_core.toolkit.formats.text import Opener, TextFile
from patternops_core.toolkit.formats.workbook import Workbook

# Where Spark and Hive write before they commit, their logs, macOS's extras, and Office's lock files.
_TEMPORARY = re.compile(r"_temporary|_tmp\..*|_task_tmp\..*|__magic.*|_spark_metadata|__MACOSX|~\$.*")


def is_temporary(name: str, pattern: str = "") -> bool:
    """Whether a step of its path marks it so. A step that the pattern spells out is meant."""
    return any(_TEMPORARY.fullmatch(step) and step not in pattern.split("/") for step in name.split("/"))


_DOCUMENT = re.compile(
    r"(?i)(read[ _-]?me|licen[cs]e|notes?)\b.*|.*\.(md|pdf|html?|docx?|rtf|png|jpe?g)|thumbs.db"
)


def open_file(open_: Opener, name: str, reading: Reading) -> Part:
    """Nothing is read until the part is asked for its columns."""
    read, (suffix, compression) = reading.acquire.read, suffixes(name)
    if suffix == ZIP and not compression:
        fix = "acquire each table in a stage of its own, and name its file as `read.member`"
        return Bundle(name, partial(_zipped, open_, name, reading), fix)
    format_ = read.format or READABLE.get(suffix)
    if format_ is None:
        raise TerminalError(
            f"the format of `{name}` is unknown; leave it out, give it an ending like `.csv`, "
            "or set `read.format`"
        )
    if format_ == "parquet":
        return ParquetFile(open_, name, read.decimal)
    if format_ == "xlsx":
        fix = "make their headers alike, or narrow `read.sheet`"
        return Bundle(name, partial(chosen_sheets, Workbook(open_, name, read.merged_numbers), reading), fix)
    text = TextFile(open_, name, read.encoding, compression)
    if format_ in ("json", "jsonl", "debezium"):
        return JsonFile(text, read, format_, only=reading.declared if reading.drops_others else None)
    return DelimitedFile(text, reading, read.delimiter or ("\t" if format_ == "tsv" else None))


def _zipped(open_: Opener, name: str, reading: Reading, is_header: HeaderTest | None) -> list[Part]:
    """The files that may hold data. With `read.format`, not those that end in another format."""
    format_ = reading.acquire.read.format
    members = {
        member: opener for member, opener in members_of(open_, name).items() if not is_temporary(member)
    }
    if (pattern := reading.acquire.read.member) is not None:
        named = {
            key: each for key, each in members.items() if key == pattern or PurePosixPath(key).match(pattern)
        }
        if not named:
            raise TerminalError(f"`{name}` has no `{pattern}`; it has {listed(members)}. Fix `read.member`")
        members = named
    if any(suffixes(member)[0] == ZIP for member in members):
        raise TerminalError(f"`{name}` holds another zip file; unpack it")
    chosen = [
        member
        for member in members
        if not _DOCUMENT.fullmatch(member.rpartition("/")[2])
        if format_ is None or READABLE.get(suffixes(member)[0], format_) == format_
    ] or list(members)
    parts = [open_file(members[member], f"{name}/{member}", reading) for member in chosen]
    for part in parts:
        if is_header and isinstance(part, SeeksHeader):
            part.expect(is_header)
    return parts
