"""Tells pipeline files from whatever else shares their folder, and finds a project's root."""

import os
import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from patternops_core.definition.document import decode, parse_document
from patternops_core.definition.limits import MAX_FILE_BYTES
from patternops_core.definition.problems import DefinitionError, SourceText
from patternops_core.definition.profile import PROFILE_FILE
from patternops_core.definition.scalars import NAME_PATTERN

SUFFIXES = (".yaml", ".yml", ".json")

_MENTION = re.compile(r"""pipeline["']?[ \t]*:""")
_VALUE = rf"""pipeline["']?[ \t]*:[ \t]*["']?({NAME_PATTERN})?"""
_USUAL_START = re.compile(rf"(?:(?:#.*|---|version:.*|[ \t]*)\n)*pipeline: +({NAME_PATTERN})[ \t]*\n")
_YAML_LINE = re.compile(rf"""^(?:\{{[ \t]*)?["']?{_VALUE}""", re.MULTILINE)
_JSON_KEY = re.compile(f'"{_VALUE}')


def pipeline_name(path: Path) -> str | None:
    """The name that a file gives its pipeline: empty if it is unreadable, None if it is no pipeline."""
    if path.suffix.lower() not in SUFFIXES or path.name == PROFILE_FILE:
        return None
    try:
        status = path.stat()
        return _cached_name(path, status.st_mtime_ns, status.st_ctime_ns, status.st_size)
    except OSError:
        return None


def pipeline_files(folder: Path, *, recursive: bool = True) -> Iterator[Path]:
    """Every pipeline file under a folder, broken ones included. Hidden files and folders are left alone."""
    seen = {folder.resolve()}
    for parent, folders, files in os.walk(folder, followlinks=True):
        below = {
            Path(parent, name).resolve(): name for name in sorted(folders, reverse=True) if name[0] != "."
        }
        folders[:] = sorted(name for real, name in below.items() if recursive and real not in seen)
        seen.update(below)
        for name in sorted(files):
            if (
                name[0] != "."
                and name.lower().endswith(SUFFIXES)
                and pipeline_name(Path(parent, name)) is not None
            ):
                yield Path(parent, name)


def project_root(folder: Path) -> Path:
    """The nearest folder at or above this one with a profile file, else this one."""
    return next((each for each in (folder, *folder.parents) if (each / PROFILE_FILE).is_file()), folder)


def absolute(path: str | os.PathLike[str]) -> Path:
    """Links are kept, since a linked pipeline belongs to the project that it was linked into."""
    return Path(os.path.normpath(Path(path).expanduser().absolute()))


@lru_cache(maxsize=20_000)
def _cached_name(path: Path, *_version: int) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        text = decode(file.read(MAX_FILE_BYTES), "replace")
    if usual := _USUAL_START.match(text):
        return usual[1]
    if not _MENTION.search(text):
        return None
    try:
        top = parse_document(SourceText(path, text)).root.value
    except DefinitionError:
        line = (_JSON_KEY if text.lstrip().startswith("{") else _YAML_LINE).search(text) or _YAML_LINE.search(
            text
        )
        return (line[1] or "") if line else None
    if not isinstance(top, dict) or "pipeline" not in top:
        return None
    name = top["pipeline"].value
    return name if isinstance(name, str) else ""
