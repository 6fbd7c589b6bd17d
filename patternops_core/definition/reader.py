"""Reads pipeline and profile files into their models, and words what is wrong with them.

`extends`, `vars` and `for_each` are expanded first, so the models and the compiler see ordinary stages.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from patternops_core.definition.bases import merge_bases
from patternops_core.definition.discovery import mistyped_key, project_root
from patternops_core.definition.document import Document, Place, parse_document, read_source
from patternops_core.definition.limits import MAX_STAGES
from patternops_core.definition.model import Model, model_at
from patternops_core.definition.pipeline import FORMAT_VERSION, Pipeline, Stage
from patternops_core.definition.problems import advice
from patternops_core.definition.profile import ProfileFile
from patternops_core.definition.technology import (
    storage_location_message,
    technology_in,
    technology_key_message,
)
from patternops_core.definition.variables import expand

_NEEDS_EXPANDING = re.compile(r"extends|vars|for_each|\$\{var:")
# What is left of `decimal(12,2)` once YAML has split it. The first half gets the message.
_DECIMAL_TAIL = re.compile(r"[0-9]+\s*\)")

_EXPECTED = {
    "string_type": "text; quote it if it starts with a bracket",
    "int_parsing": "a whole number",
    "int_parsing_size": "a smaller number",
    "int_type": "a whole number",
    "float_parsing": "a number",
    "bool_parsing": "`true` or `false`",
    "bool_type": "`true` or `false`",
    "tuple_type": "a list, like [a, b]",
    "dict_type": "a mapping of names to their definitions",
    "too_short": "at least one entry",
}
_KNOWN_ELSEWHERE_AS = {
    **dict.fromkeys(("depends_on", "needs", "deps", "upstream"), "after"),
    **dict.fromkeys(("sql", "select", "query"), "transform"),
    **dict.fromkeys(("nullable", "not_null"), "required"),
    **dict.fromkeys(("path", "file", "table"), "object"),
    **dict.fromkeys(("tasks", "steps"), "stages"),
    "retries": "policy.retry.max",
    "enum": "values",
}


@dataclass(frozen=True)
class Reading:
    """As much of a pipeline as could be read, so that the compiler can add its problems to ours."""

    document: Document
    pipeline: Pipeline
    damaged_keys: frozenset[str] = frozenset()
    damaged_stages: frozenset[str] = frozenset()
    """Stages that lost keys in the reading. Nothing is concluded from what they lack."""


def read_pipeline(path: Path) -> Pipeline:
    """Read a file's form alone. The compiler checks what it means."""
    reading = read_leniently(path)
    reading.document.raise_problems()
    return reading.pipeline


def read_leniently(path: Path) -> Reading:
    document = parse_document(read_source(path))
    if _NEEDS_EXPANDING.search(document.source.text):
        merge_bases(document, project_root(path.parent))
        expand(document)
    content = _content(document)
    if "pipeline" not in content and (key := mistyped_key(content)):
        document.report((key,), f"unknown key `{key}`; did you mean `pipeline`?", at_key=True)
        content["pipeline"] = content.pop(key)
    stages = content.get("stages")
    if isinstance(stages, dict) and len(stages) > MAX_STAGES:
        document.report(
            ("stages",), f"{len(stages)} stages are over the limit of {MAX_STAGES}; split the file"
        )
        document.raise_problems()
    try:
        reading = Reading(document, Pipeline.model_validate(content))
    except ValidationError as error:
        report_invalid(document, Pipeline, error.errors())
        reading = _salvage(document, content, error)
    _refuse_technology(reading)
    return reading


def read_profiles(path: Path) -> tuple[ProfileFile, Document]:
    document = parse_document(read_source(path, may_hold_secrets=True))
    content = _content(document)
    if isinstance(profiles := content.get("profiles"), dict):
        content["profiles"] = {name: profile or {} for name, profile in profiles.items()}
    try:
        file = ProfileFile.model_validate(content)
    except ValidationError as error:
        report_invalid(document, ProfileFile, error.errors())
    document.raise_problems()
    return file, document


def _content(document: Document) -> dict[str, Any]:
    content = document.root.plain() or {}
    if not isinstance(content, dict):
        document.report((), "the file must be a mapping of keys to values")
        document.raise_problems()
    version = content.get("version")
    if isinstance(version, str) and version.isdecimal() and float(version) > FORMAT_VERSION:
        # A newer format's keys mean nothing to us, so this is the only problem worth reporting.
        message = f"version {version} is newer than this release reads ({FORMAT_VERSION}); upgrade PatternOps"
        document.report(("version",), message)
        document.raise_problems()
    return {key: value for key, value in content.items() if not key.startswith("x-")}


def _salvage(document: Document, content: dict[str, Any], error: ValidationError) -> Reading:
    places = [detail["loc"] for detail in error.errors()]
    damaged_keys = {str(place[0]) for place in places if place[0] != "stages" or len(place) == 1}
    if "stages" in damaged_keys:
        document.raise_problems()
    stages = {}
    for name, stage in content["stages"].items():
        bad_keys = {place[2] for place in places if place[:2] == ("stages", name) and len(place) > 2}
        entries = stage.items() if isinstance(stage, dict) else ()
        stages[name] = Stage.model_validate({key: value for key, value in entries if key not in bad_keys})
    valid = {key: value for key, value in content.items() if key not in damaged_keys}
    header = Pipeline.model_validate({"pipeline": "unnamed", **valid, "stages": {"placeholder": {}}})
    return Reading(
        document,
        header.model_copy(update={"stages": stages}),
        frozenset(damaged_keys),
        frozenset(str(place[1]) for place in places if place[0] == "stages"),
    )


def _refuse_technology(reading: Reading) -> None:
    for name, stage in reading.pipeline.stages.items():
        for place, message, at_key in technology_in(stage.with_, ("stages", name, "with")):
            reading.document.report(place, message, at_key=at_key)
    for name, parameter in reading.pipeline.parameters.items():
        if found := storage_location_message(parameter.default or ""):
            reading.document.report(("parameters", name, "default"), found)


def report_invalid(
    document: Document, model: type[Model], details: list[ErrorDetails], base: Place = ()
) -> None:
    split_decimal = any("splits `decimal" in detail["msg"] for detail in details)
    for detail in details:
        steps = detail["loc"]
        if split_decimal and any(_DECIMAL_TAIL.fullmatch(str(step)) for step in steps):
            continue
        place = tuple(step for step in steps if step != "[key]")
        at_key = steps[-1:] == ("[key]",) or detail["type"] == "extra_forbidden"
        message = _message(detail, model, place, in_pipeline=not document.source.may_hold_secrets)
        document.report((*base, *place), message, at_key=at_key)


def _message(detail: ErrorDetails, model: type[Model], place: Place, in_pipeline: bool) -> str:
    key = next((step for step in reversed(place) if isinstance(step, str)), "the file")
    kind, given, context = detail["type"], detail["input"], detail.get("ctx", {})
    owner = model_at(model, place[:-1])
    if kind == "extra_forbidden":
        return _unknown_key(key, given, owner, in_pipeline)
    if kind == "missing":
        return f"`{key}` is missing here; add it"
    if given in ("", None) and detail["loc"][-1:] != ("[key]",):
        return f"`{key}` has no value; give it one, or remove it"
    if kind == "value_error" and key in ("from", "to") and re.search(r"^\w[\w/-]*\.\w+$", given):
        return f"`{key}` names a connection in the profile; put the file's name under `object`"
    if kind == "value_error":
        return str(context["error"])
    if kind == "literal_error":
        choices = re.findall("'(.*?)'", context["expected"])
        return f"`{key}` cannot be `{given}`; {advice(str(given), choices)}"
    if kind == "less_than_equal":
        return f"`{key}` is at most {context['le']}; lower it"
    if kind == "greater_than_equal":
        return f"`{key}` is at least {context['ge']}; raise it"
    if kind == "model_type":
        keys = ", ".join(model_at(model, place).keys())
        return f"`{key}` must be a mapping, with keys such as: {keys}"
    return f"`{key}` must be {_EXPECTED[kind]}" if kind in _EXPECTED else f"`{key}`: {detail['msg']}"


def _unknown_key(key: str, value: Any, owner: type[Model], in_pipeline: bool) -> str:
    if in_pipeline and (message := technology_key_message(key)):
        return message
    if (ours := _KNOWN_ELSEWHERE_AS.get(key)) and ours.partition(".")[0] in owner.keys():  # noqa: SIM118
        return f"unknown key `{key}`; did you mean `{ours}`?"
    if value == "" and not key.isidentifier():
        return "this is read as a key; inside braces, quote text with a comma and put a space after a colon"
    expanded = {Pipeline: ("extends", "vars"), Stage: ("for_each",)}.get(owner, ())
    return f"unknown key `{key}`; {advice(key, [*owner.keys(), *expanded])}"
