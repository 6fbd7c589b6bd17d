"""Writes the reference pages that come from the code: keys, commands, and the table of providers."""

import json
import re
from collections.abc import Iterator
from enum import Enum
from functools import cache
from pathlib import Path
from typing import Any, get_args

import typer

from patternops_core.cli.main import app
from patternops_core.contracts.provider import ConnectionProvider, Kind, Provider
from patternops_core.definition.pipeline import Pipeline
from patternops_core.definition.profile import ProfileFile
from patternops_core.definition.schema import json_schema
from patternops_core.registry import providers

FOLDER = Path(__file__).parents[1] / "docs" / "reference"
_GENERATED = "<!-- `make reference` writes this page from the code. -->"
_PROVIDER_TABLE = re.compile(r"(?m)^\| Kind \|.*\n(\|.*\n)*")
_WORDS = {
    "string": "text",
    "integer": "integer",
    "number": "number",
    "boolean": "boolean",
    "object": "mapping",
}
_TITLES = {"ProviderChoice": "provider", "AmountRange": "amounts", "CountRange": "counts", "Stage": "stage"}
_TITLES |= {"Column": "column", "Check": "check", "Parameter": "parameter", "Profile": "profile"}
_COMMON_OPTIONS = ("--profile", "--project", "--json")
_NO_LIMIT = 10**9

Schema = dict[str, Any]


@cache
def pages() -> dict[Path, str]:
    support = FOLDER / "providers.md"
    return {
        FOLDER / "pipeline-keys.md": _page("Pipeline keys", _pipeline_keys()),
        FOLDER / "profile-keys.md": _page("Profile keys", _profile_keys()),
        FOLDER / "commands.md": _page("Commands", _commands()),
        support: _PROVIDER_TABLE.sub(lambda _: "\n".join(_support()) + "\n", support.read_text(), count=1),
    }


def _page(title: str, lines: Iterator[str]) -> str:
    return re.sub(r"\n{3,}", "\n\n", "\n".join([f"# {title}", "", _GENERATED, "", *lines])).rstrip() + "\n"


def _pipeline_keys() -> Iterator[str]:
    yield "These are a pipeline file's keys. [Pipelines](pipelines.md) has the rules that span several.\n"
    schema = json_schema(Pipeline)
    yield from _Keys().sections("The file", schema["else"], schema["$defs"])


def _profile_keys() -> Iterator[str]:
    yield "These are all the keys of `patternops.yaml`, and then the options that go beside each `type`."
    yield "[Profiles](profiles.md) has the rules that span several.\n"
    keys, schema = _Keys(), json_schema(ProfileFile)
    yield from keys.sections("The file", schema, schema["$defs"])
    # A provider that builds on others comes after them, so that it can refer to their keys.
    for provider in sorted(_providers(), key=lambda each: (each.kind == "platform", each.kind == "engine")):
        if (schema := json_schema(provider.options))["properties"]:
            own = schema | {"description": ""}
            yield from keys.sections(f"The {provider.kind} {provider.name}", own, schema.get("$defs", {}))


class _Keys:
    """Gives each mapping one section, where it first occurs. A key that several share is described once."""

    def __init__(self) -> None:
        self._titles: dict[str, str] = {}
        self._described: dict[tuple[str, str], str] = {}
        self._keys: dict[str, list[str]] = {}

    def sections(self, title: str, schema: Schema, definitions: Schema) -> Iterator[str]:
        short, mapping = schema.get("anyOf", (None, schema))
        rows, shared, inner = [], {}, []
        if (twin := self._titles.setdefault(_identity(schema), title)) != title:
            yield f"## {title}\n\nIt takes the keys of {_link(twin)}.\n"
            return
        self._keys[title] = [f"`{key}`" for key in mapping["properties"]]
        for key, own in mapping["properties"].items():
            target = definitions.get(_reference(own), {})
            described = target["anyOf"][1] if "anyOf" in target else target
            meaning = _one_line(own.get("description") or described.get("description", ""))
            assert meaning, f"`{key}` of {mapping['title']} has no description; give it a docstring"
            if (first := self._described.setdefault((key, meaning), title)) != title:
                shared.setdefault(first, []).append(f"`{key}`")
                continue
            if target and (name := _identity(target)) not in self._titles:
                self._titles[name] = self._title_for(_TITLES.get(described["title"], key), title)
                inner.append((self._titles[name], target))
            required = "; required" if key in mapping.get("required", ()) else ""
            rows.append(f"| `{key}` | {self._value(own, definitions)}{required}{_default(own)} | {meaning} |")
        yield f"## {title}\n"
        if short:
            key = next(key for key, each in mapping["properties"].items() if each == short)
            yield f"A bare value stands for `{key}`.\n"
        if shared:
            yield f"It takes {', and '.join(self._borrowed(*each) for each in shared.items())}.\n"
        yield from ("| Key | Value | Meaning |", "|---|---|---|", *rows, "") if rows else ()
        for name, target in inner:
            yield from self.sections(name, target, definitions)

    def _borrowed(self, section: str, keys: list[str]) -> str:
        is_whole = len(keys) > 1 and {*keys} == {*self._keys[section]}
        return f"the keys of {_link(section)}" if is_whole else f"{', '.join(keys)} as in {_link(section)}"

    def _title_for(self, key: str, parent: str) -> str:
        return f"{key} of {parent.lower()}" if key in self._titles.values() else key

    def _value(self, schema: Schema, definitions: Schema) -> str:
        if "$ref" in schema:
            return _link(self._titles[_identity(definitions[_reference(schema)])])
        if "anyOf" in schema:
            forms = [self._value(each, definitions) for each in schema["anyOf"] if each.get("type") != "null"]
            widest = [each for each in forms if each.startswith(("list", "mapping"))] or {"text"} & {*forms}
            return " or ".join(dict.fromkeys(widest or forms))
        if "enum" in schema or "const" in schema:
            return ", ".join(f"`{each}`" for each in schema.get("enum") or [schema["const"]])
        if schema.get("type") == "array":
            return f"list of {self._value(schema['items'], definitions)}" if _reference(schema) else "list"
        if schema.get("type") == "object" and (name := _reference(schema)):
            return f"{self._value({'$ref': name}, definitions)} by name"
        if schema.get("maximum", _NO_LIMIT) < _NO_LIMIT and "minimum" in schema:
            return f"{schema['minimum']:,} to {schema['maximum']:,}"
        kind = schema.get("type")
        return _WORDS.get(kind[0] if isinstance(kind, list) else kind, "any")


def _identity(schema: Schema) -> str:
    """Mappings with the same keys share a section, even if their classes differ."""
    return json.dumps(schema.get("anyOf", [schema])[-1]["properties"])


def _reference(schema: Schema) -> str:
    """Name the mapping that a key holds, alone or in a list or by name."""
    found = re.search(r'"\$ref": "([^"]*)"', json.dumps(schema))
    return found[1].rpartition("/")[2] if found else ""


def _default(schema: Schema) -> str:
    value = schema.get("default")
    is_plain = value in (None, False, "", [], {}) or "Default" in schema.get("description", "")
    return "" if is_plain else f"; default `{value if isinstance(value, str) else json.dumps(value)}`"


def _link(title: str) -> str:
    return f"[{title}](#{title.lower().replace(' ', '-')})"


def _one_line(text: str) -> str:
    return " ".join(text.split()).replace("|", r"\|")


def _commands() -> Iterator[str]:
    yield "[The command line](cli.md) has what all commands share: exit statuses, `--profile`, `--project`"
    yield "and `--json`.\n"
    described: dict[tuple[str, str], str] = {}
    for name, command in _leaves("", typer.main.get_command(app)):
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        words = [(each.metavar or each.name.upper(), each.required) for each in arguments]
        usage = " ".join(["patternops", name, *(word if needed else f"[{word}]" for word, needed in words)])
        yield f"## {name}\n\n`{usage}`: {_one_line(command.help)}\n"
        shared: dict[str, list[str]] = {}
        for each in command.params:
            if each in arguments or each.hidden or each.opts[0] in _COMMON_OPTIONS:
                continue
            assert each.help, f"`{each.opts[0]}` of `{name}` has no help"
            if (first := described.setdefault((each.opts[0], each.help), name)) != name:
                shared.setdefault(first, []).append(f"`{each.opts[0]}`")
                continue
            choices = "|".join(type(each.default)) if isinstance(each.default, Enum) else ""
            value = "" if each.is_flag else f" {each.metavar or choices or each.name.upper().strip('_')}"
            has_default = each.default not in (None, False, "", [], ()) and "Default" not in each.help
            default = f" Default `{getattr(each.default, 'value', each.default)}`." if has_default else ""
            yield f"- `{each.opts[0]}{value}`: {_one_line(each.help)}{default}"
        yield from (f"- {', '.join(options)}: as for {_link(first)}." for first, options in shared.items())
        yield ""


def _leaves(name: str, command: Any) -> Iterator[tuple[str, Any]]:
    if not hasattr(command, "commands"):
        yield name.strip(), command
    for inner, each in getattr(command, "commands", {}).items():
        yield from _leaves(f"{name} {inner}", each)


def _providers() -> list[Provider]:
    found = (providers.described(kind, name) for kind in get_args(Kind) for name in providers.names(kind))
    return [each for each in found if each.factory.startswith("patternops_")]


def _support() -> Iterator[str]:
    yield "| Kind | `type` | What it is | Extra | Tested on the real system | Only on an emulator |"
    yield "|---|---|---|---|---|---|"
    for each in _providers():
        extra = re.search(r"patternops\[([\w,]+)\]", each.install)
        verbs = f" ({', '.join(each.verbs)})" if isinstance(each, ConnectionProvider) else ""
        cells = [each.kind, f"`{each.name}`", each.summary + verbs, f"`{extra[1]}`" if extra else ""]
        yield f"| {' | '.join([*cells, each.tested_on, each.emulated])} |"


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
