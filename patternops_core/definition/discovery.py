"""Tells pipeline files from whatever else shares their folder, and finds a project's root.

A file whose `pipeline` key is mistyped or missing is still told from another tool's. Many tools have `stages`
or `pipelines`, but only ours has a mapping of stages that each hold a verb.
"""

import os
import re
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from difflib import SequenceMatcher
from functools import lru_cache
from pathlib import Path
from typing import Any

from patternops_core.definition.bases import base_paths
from patternops_core.definition.document import decode, parse_document, read_source
from patternops_core.definition.ignore_files import prefer_not_ignored
from patternops_core.definition.limits import MAX_FILE_BYTES
from patternops_core.definition.problems import DefinitionError, SourceText
from patternops_core.definition.profile import PROFILE_FILE
from patternops_core.definition.scalars import NAME_PATTERN

OTHER_KEYS = frozenset(
    {
        "version",
        "was",
        "description",
        "owner",
        "tags",
        "schedule",
        "parameters",
        "policy",
        "stages",
        "extends",
        "vars",
    }
)
"""The top-level keys of a pipeline besides its name."""
_VERB_VALUES: dict[str, tuple[type, ...]] = {
    "acquire": (dict, str),
    "transform": (dict, str),
    "publish": (dict,),
    "use": (str,),
    "models": (dict,),
}
_NAME_KEYS = ("name", "id", "dag", "dag_id", "job", "pipeline_name", "pipeline_id")

_COLON = r"""["']?[ \t]*:"""
_VERB = rf"""["']?(?:{"|".join(_VERB_VALUES)}){_COLON}"""
_STAGES = re.compile(rf"[sS]tages?{_COLON}|STAGES{_COLON}")
_SIGN = re.compile(rf"{_VERB}|\b[pP]\w{{5,8}}{_COLON}")
_FIRST_ENTRY = re.compile(
    rf"""(?:(?:[ \t]*#.*|---|version:.*|[ \t{{]*)\n)*[ \t{{]*["']?(\w+){_COLON}[ \t]*["']?({NAME_PATTERN})"""
)
# The verb lies within a stage, in braces or further in, since other tools may call a stage `transform`.
_STAGE_WITH_VERB = re.compile(
    rf"^stages:[ \t]*(?:#.*)?\n(?:[ \t]*(?:#.*)?\n)*([ \t]+)(?=\w)"
    rf"(?:.*\n(?:(?:[ \t#].*)?\n)*?\1)??(?:[ \t]+|\w+:[ \t]*\{{(?:.*,)?[ \t]*){_VERB}",
    re.MULTILINE,
)


SUFFIXES = (".yaml", ".yml", ".json")

KnownNames = dict[str, list[Any]]
"""By file: a version that changes whenever it is written, and its name then."""
_UNCHANGED_FOR_NS = 2_000_000_000  # Within one tick of a file system's clock, two writes can get one version.

_MENTION = re.compile(r"""pipeline["']?[ \t]*:""")
_VALUE = rf"""pipeline["']?[ \t]*:[ \t]*["']?({NAME_PATTERN})?"""
_USUAL_START = re.compile(rf"(?:(?:#.*|---|version:.*|[ \t]*)\n)*pipeline: +({NAME_PATTERN})[ \t]*\n")
_YAML_LINE = re.compile(rf"""^(?:\{{[ \t]*)?["']?{_VALUE}""", re.MULTILINE)
_JSON_KEY = re.compile(f'"{_VALUE}')
_NESTED_BLOCK = re.compile(r"(?<=:)[ \t]*\n+[ \t]+\S")
_TOP_STAGES = re.compile(r"^stages:", re.MULTILINE)


def pipeline_name(path: Path) -> str | None:
    """The name that a file gives its pipeline: empty if it is unreadable, None if it is no pipeline.

    A file whose `pipeline` key is mistyped or missing is a broken pipeline, so that it does not vanish.
    """
    if path.suffix.lower() not in SUFFIXES or path.name == PROFILE_FILE:
        return None
    name = _name(str(path), {}, {})
    return None if name == "" and path in _bases([path], project_root(path.parent)) else name


def pipeline_files(folder: Path, *, recursive: bool = True) -> Iterator[Path]:
    """List every pipeline file under a folder, broken ones included.

    Hidden files and folders are left alone, and so is a file in `.airflowignore` whose name another has.
    """
    found = [(Path(file), name) for file, name in named_files(folder, {}, recursive=recursive)]
    by_name = defaultdict(list)
    for file, name in found:
        by_name[name or file].append(file)
    kept = {file for files in by_name.values() for file in prefer_not_ignored(files)}
    return (file for file, _ in found if file in kept)


def named_files(folder: Path, known: KnownNames, *, recursive: bool = True) -> Iterator[tuple[str, str]]:
    """List them all with their names. `known` spares reading unchanged ones, and is brought up to date."""
    before = dict(known)
    known.clear()
    found = {file: _name(file, before, known) for file in _candidates(folder, recursive=recursive)}
    nameless = [Path(file) for file, name in found.items() if name == ""]
    bases = {str(each) for each in _bases(nameless, project_root(folder))} if nameless else ()
    return ((file, name) for file, name in found.items() if name is not None and file not in bases)


def _bases(nameless: Collection[Path], root: Path) -> set[Path]:
    """Tell bases from pipelines that have lost their name: a base lies in `bases`, or is extended."""
    found = {path for path in nameless if "bases" in Path(os.path.relpath(path, root)).parts[:-1]}
    for file in map(Path, _candidates(root, recursive=True) if len(found) < len(nameless) else ()):
        with suppress(DefinitionError):
            if "extends" in (source := read_source(file)).text:
                named = base_paths(parse_document(source).root, project_root(file.parent))
                found.update(path for _, path in named if path != file and path in nameless)
    return found


def _candidates(folder: Path, *, recursive: bool) -> Iterator[str]:
    seen = {folder.resolve()}
    for parent, folders, files in os.walk(folder, followlinks=True):
        below = {
            Path(parent, name).resolve(): name for name in sorted(folders, reverse=True) if name[0] != "."
        }
        folders[:] = sorted(name for real, name in below.items() if recursive and real not in seen)
        seen.update(below)
        for each in sorted(files):
            if each[0] != "." and each.lower().endswith(SUFFIXES) and each != PROFILE_FILE:
                yield f"{parent.rstrip('/')}/{each}"


def project_root(folder: Path) -> Path:
    """The nearest folder at or above this one with a profile file, else this one."""
    return next((each for each in (folder, *folder.parents) if (each / PROFILE_FILE).is_file()), folder)


def absolute(path: str | os.PathLike[str]) -> Path:
    """Links are kept, since a linked pipeline belongs to the project that it was linked into."""
    return Path(os.path.normpath(Path(path).expanduser().absolute()))


def _name(file: str, before: KnownNames, now: KnownNames) -> str | None:
    """Paths are text here, since every parse of one file in a thousand asks about them all."""
    try:
        status = os.stat(file)  # noqa: PTH116
        version = f"{status.st_mtime_ns} {status.st_ctime_ns} {status.st_size} {status.st_ino}"
        known = before.get(file)
        if not known or known[0] != version:
            if time.time_ns() - status.st_ctime_ns < _UNCHANGED_FOR_NS:
                return _read_name(Path(file))
            known = [version, _remembered_name(file, version)]
    except OSError:
        return None
    now[file] = known
    name: str | None = known[1]
    return name


@lru_cache(maxsize=20_000)
def _remembered_name(file: str, version: str) -> str | None:
    return _read_name(Path(file))


def _read_name(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        text = decode(file.read(MAX_FILE_BYTES), "replace")
    if usual := _USUAL_START.match(text):
        return usual[1]
    if not (_MENTION.search(text) or is_worth_parsing(text)):
        return None
    try:
        root = parse_document(SourceText(path, text)).root
    except DefinitionError:
        return _name_in_broken(text)
    top = root.value if isinstance(root.value, dict) else {}
    if "pipeline" in top and isinstance(name := top["pipeline"].value, str):
        return name
    # Harness, Logstash and others keep their settings under `pipeline`, and have no `stages` beside it.
    if "pipeline" in top and "stages" in top:
        return ""
    return name_in_content(root.plain())


def _name_in_broken(text: str) -> str | None:
    line = (_JSON_KEY if text.lstrip().startswith("{") else _YAML_LINE).search(text) or _YAML_LINE.search(
        text
    )
    if line and not (_NESTED_BLOCK.match(text, line.end()) and not _TOP_STAGES.search(text)):
        return line[1] or ""
    return name_in_text(text)


def is_worth_parsing(text: str) -> bool:
    """Rule out most files without parsing them."""
    return bool(_STAGES.search(text) and _SIGN.search(text))


def mistyped_key(top: Mapping[str, Any]) -> str | None:
    """Find the key that was meant to be `pipeline`, in a file that has none."""
    named = [key for key, value in top.items() if isinstance(value, str)]
    return next((key for key in named if _resembles(key, "pipeline")), None) or next(
        (key for key in named if key.lower() in _NAME_KEYS), None
    )


def name_in_content(top: Any) -> str | None:
    """Return the name that a parsed file meant to give: empty if it gives none, None if it is not ours."""
    if not isinstance(top, dict):
        return "" if _holds_stages(top, depth=1) else None
    key = mistyped_key(top)
    name = top[key] if key and re.fullmatch(NAME_PATTERN, top[key]) else ""
    if key and _resembles(key, "pipeline") and any(_resembles(each, "stages") for each in top):
        return name
    unknown = [each for each in top if each not in OTHER_KEYS and not each.startswith("x-")]
    # One key may stand for the name, and one more may be mistyped. A file with more is another tool's.
    if _holds_stages(top, depth=0) and len(unknown) <= 2:
        return name
    nested = any(_resembles(each, "pipeline") and _holds_stages(top[each], depth=1) for each in top)
    return "" if nested else None


def name_in_text(text: str) -> str | None:
    """Do as `name_in_content` for a file that cannot be parsed."""
    first = _FIRST_ENTRY.match(text)
    if first and _resembles(first[1], "pipeline") and _STAGES.search(text):
        return first[2]
    return "" if _STAGE_WITH_VERB.search(text) else None


def _holds_stages(value: Any, depth: int) -> bool:
    """Say whether this value, or one up to `depth` levels inside it, has stages like ours."""
    stages = value.get("stages") if isinstance(value, dict) else None
    if isinstance(stages, dict) and any(map(_has_verb, stages.values())):
        return True
    inside = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return depth > 0 and any(_holds_stages(each, depth - 1) for each in inside)


def _has_verb(stage: Any) -> bool:
    return isinstance(stage, dict) and any(
        isinstance(stage.get(verb), kinds) for verb, kinds in _VERB_VALUES.items()
    )


def _resembles(key: str, word: str) -> bool:
    return SequenceMatcher(None, key.strip().lower(), word).ratio() >= 0.85
