"""Writes a pipeline back as YAML or JSON that reads equal."""

import json
import re
from typing import Any

import yaml

from patternops_core.definition.model import Model
from patternops_core.definition.pipeline import Pipeline

_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")
# JSON allows these raw, but YAML, which reads our JSON, refuses them or takes them for line ends.
_NOT_RAW = re.compile("[\x7f-\xa0\u2028\u2029\ufeff\ufffe\uffff]")


def to_json(pipeline: Pipeline) -> str:
    text = json.dumps(_plain(pipeline), indent=2, ensure_ascii=False)
    return _NOT_RAW.sub(lambda match: f"\\u{ord(match[0]):04x}", text) + "\n"


def to_yaml(pipeline: Pipeline) -> str:
    return yaml.dump(_plain(pipeline), Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000)


def _plain(value: Any) -> Any:
    if isinstance(value, Model):
        given = {
            field.alias or name: (_quoted if name == "body" else _plain)(getattr(value, name))
            for name, field in type(value).model_fields.items()
            if name in value.model_fields_set
        }
        short = given.get(value.shorthand or "")
        return short if short and len(given) == 1 else given
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value]
    return value


class _Quoted(str):
    """Text in a request's body, which would be read back as a number without its quotes."""

    __slots__ = ()


def _quoted(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _quoted(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_quoted(item) for item in value]
    return _Quoted(value) if isinstance(value, str) and _PLAIN_NUMBER.fullmatch(value) else value


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_text(dumper: _Dumper, text: str) -> yaml.Node:
    if number := _PLAIN_NUMBER.fullmatch(text):
        return dumper.represent_scalar(f"tag:yaml.org,2002:{'float' if number[2] else 'int'}", text)
    style = '"' if _NOT_RAW.search(text) else "|" if "\n" in text else None
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


def _represent_list(dumper: _Dumper, items: list[Any]) -> yaml.Node:
    flat = all(isinstance(item, str) for item in items)
    return dumper.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=flat)


_Dumper.add_representer(str, _represent_text)
_Dumper.add_representer(
    _Quoted, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", str(text), '"')
)
_Dumper.add_representer(list, _represent_list)
