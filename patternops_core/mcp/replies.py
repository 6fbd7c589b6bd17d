"""The shape of replies, their bound in size, and the secrets and values that are kept out of them."""

import json
import os
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Generic, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict

from patternops_core.compiler.environment import load_settings
from patternops_core.contracts.errors import StageError
from patternops_core.definition.problems import DefinitionError, Problem, UsageError
from patternops_core.definition.profile import PROFILE_FILE, REFERENCE
from patternops_core.runtime.workspace import Workspace

MAX_REPLY_BYTES = 40_000
_LONGEST_TEXT = 16_000
_TEXT_PER_ITEM = 16
"""Texts and lists are cut in step: where a text keeps 1,600 characters, a list keeps 100 items."""
_SHORTEST_TEXT = 100
_MOST_NOTES = 10

Document = dict[str, Any]
ItemT = TypeVar("ItemT")


class Part(BaseModel):
    """Parts name each field that they take from a record, so that one added there does not reach agents."""

    model_config = ConfigDict(
        frozen=True, use_attribute_docstrings=True, json_schema_serialization_defaults_required=True
    )

    @classmethod
    def of(cls, record: object, **own: Any) -> Self:
        taken = {name: getattr(record, name) for name in cls.model_fields.keys() - own.keys()}
        return cls(**taken, **own)


class Reply(Part):
    format: Literal[1] = 1
    cut: list[str] = []
    """What was shortened to keep the reply small, and by how much."""

    @property
    def outcome(self) -> str:
        """How the call ended, for the audit log."""
        return "completed"


class Page(Reply, Generic[ItemT]):
    items: list[ItemT]
    next_offset: int | None = None
    """If set, there are more items: call again with it as `offset`."""


def as_text(document: Document) -> str:
    return json.dumps(document, ensure_ascii=False, separators=(",", ":"))


def bounded(reply: Reply, offset: int = 0, limit: int | None = None) -> Document:
    """Fit a reply into the size limit. A page first leaves items to the next; then texts are cut."""
    document = reply.model_dump(mode="json")
    if isinstance(reply, Page):
        document = _longest_page(document, offset, limit)
    shortened, longest = document, _LONGEST_TEXT
    while not _fits(shortened) and longest >= _TEXT_PER_ITEM:
        notes: list[str] = []
        shortened = _shortened(document, "", longest, notes)
        more = [f"and {len(notes) - _MOST_NOTES:,} more places"] if len(notes) > _MOST_NOTES else []
        shortened["cut"] = [*notes[:_MOST_NOTES], *more]
        longest //= 2
    return shortened


def _longest_page(document: Document, offset: int, limit: int | None) -> Document:
    items: Sequence[Any] = document["items"]
    room = MAX_REPLY_BYTES - _size(document | {"items": [], "next_offset": offset + len(items)})
    kept = 0
    for item in items[:limit]:
        room -= _size(item) + len(",")
        if room < 0 and kept:
            break
        kept += 1
    return document | {"items": items[:kept], "next_offset": offset + kept if kept < len(items) else None}


def _shortened(value: Any, place: str, longest: int, notes: list[str]) -> Any:
    if isinstance(value, dict):
        return {key: _shortened(each, f"{place}/{key}", longest, notes) for key, each in value.items()}
    if isinstance(value, list):
        if len(value) > (most := longest // _TEXT_PER_ITEM):
            notes.append(f"{place}: the first {most:,} of {len(value):,} items")
        return [_shortened(each, f"{place}/{n}", longest, notes) for n, each in enumerate(value[:most])]
    if isinstance(value, str) and len(value) > (most := max(longest, _SHORTEST_TEXT)):
        notes.append(f"{place}: the first {most:,} of {len(value):,} characters")
        return f"{value[:most]}…"
    return value


def _fits(document: Document) -> bool:
    return _size(document) <= MAX_REPLY_BYTES


def _size(value: Any) -> int:
    return len(as_text(value).encode(errors="replace"))


_SHORTEST_HIDDEN = 4  # Unless it stands in quotes, hiding "1" would only garble a message.


class DefinitionProblem(Part):
    file: str
    line: int
    column: int
    message: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}: {self.message}"


def without_values(text: str, values: Collection[str]) -> str:
    forms = {form for value in values for form in (value, value.strip()) if form}
    patterns = [
        re.escape(form) if len(form) >= _SHORTEST_HIDDEN else f"(?<=`){re.escape(form)}(?=`)"
        for form in sorted(forms, key=len, reverse=True)
    ]
    return re.sub("|".join(patterns), "[value]", text, flags=re.IGNORECASE) if patterns else text


def learn_secrets(workspace: Workspace) -> None:
    """Resolve every secret, so that all are redacted. User code can read any of them as it is imported."""
    workspace.secrets.hide(os.environ.get("PATTERNOPS_MASK_KEY", ""), "[mask key]")
    environment = workspace.environment
    named = environment.model_dump_json()
    with suppress(DefinitionError, UsageError, OSError):
        named += str(load_settings(environment.root, environment.profile).stage_options)
    for reference in REFERENCE.finditer(named):
        with suppress(StageError):
            workspace.secrets.resolve(reference[0])


def problems_in(error: DefinitionError, workspace: Workspace) -> list[DefinitionProblem]:
    if error.problems:
        learn_secrets(workspace)
    return [_problem(each, workspace) for each in error.problems]


def within_project(file: Path, workspace: Workspace) -> str:
    return os.path.relpath(file, workspace.environment.root)


def _problem(problem: Problem, workspace: Workspace) -> DefinitionProblem:
    file, message = Path(problem.file), workspace.secrets.redact(problem.message)
    if file.name == PROFILE_FILE:  # Its messages may quote a password that was written into it.
        message = "the profile file is wrong here; `patternops validate` tells a person why"
    return DefinitionProblem.of(problem, file=within_project(file, workspace), message=message)
