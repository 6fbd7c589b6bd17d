"""Within the dbt process: finds what a parse takes in besides the files, and so freezes in its manifest."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import dbt.cli.main
from dbt.clients.yaml_helper import load_yaml_text
from dbt.context.base import Var
from dbt.context.configured import ConfiguredVar
from dbt_common.clients.jinja import parse
from dbt_common.context import InvocationContext
from jinja2 import nodes

from patternops_core.providers.dbt.files import PROJECT_FILE

_CLOCK = (
    "run_started_at",
    "invocation_id",
    "datetime.now",
    "datetime.utcnow",
    "datetime.today",
    "date.today",
)
_CONFIG_CALL = re.compile(r"\bconfig(\.set)?\s*\(")
_STEADY_NAMES = {"config", "var", "env_var", "target", "this", "ref", "source"}
# dbt renders these keys anew for each run, or they are not about rows.
_LATE_KEYS = re.compile(
    r"(pre|post)[-_]hook|on-run-(start|end)|query-comment|vars|description|loaded_at_query"
)


def noting_variables() -> set[str]:
    """Give a set that gains the name of each var that a template asks for."""
    read: set[str] = set()

    def noting(original: Any) -> Any:
        def call(self: Any, var_name: str, *arguments: Any, **keywords: Any) -> Any:
            read.add(var_name)
            return original(self, var_name, *arguments, **keywords)

        return call

    for kind in (Var, ConfiguredVar):
        kind.__call__ = noting(kind.__call__)
    return read


def noting_environment() -> set[str]:
    """Give a set that gains each name that `env_var` asks for. dbt's own lists leave out a package's."""
    read: set[str] = set()

    class Noting(dict[str, str]):
        def __contains__(self, name: object) -> bool:
            read.add(str(name))
            return super().__contains__(name)

    InvocationContext.env = property(lambda self: Noting(self._env))
    return read


def only_in_dotenv(names: set[str], project: Path) -> list[str]:
    """List the variables that dbt's own command would take from the project's `.env`, and that we lack."""
    if not hasattr(dbt.cli.main, "load_dotenv"):  # It came with dbt 1.12.
        return []
    from dotenv import dotenv_values

    return sorted(names.intersection(dotenv_values(project / ".env")).difference(os.environ))


def variable_finder(names: Iterable[str], config: Any) -> Callable[[str], set[str]]:
    """Give a function that finds these vars in a template. The clock counts as `run_time`."""
    words = {f"{quote}{name}{quote}": name for name in names for quote in "'\""}
    words |= dict.fromkeys(_CLOCK, "run_time")

    def named_in(text: str) -> set[str]:
        return {name for word, name in words.items() if word in text}

    # A var's value may be a template that reads another.
    for values in (config.cli_vars, *(each.vars.to_dict() for each in config.load_dependencies().values())):
        for path, text in _texts(values):
            for name in named_in(text) if path and "{{" in text else ():
                words |= {f"{quote}{path[-1]}{quote}": name for quote in "'\""}
    return named_in


def config_variables(names: set[str], manifest: Any, files: Any, config: Any) -> set[str]:
    """Give those of these vars that a config may be made from.

    Most models only paste a var into their SQL, which is rendered anew for each run.
    """
    projects, named_in = config.load_dependencies().values(), variable_finder(names, config)
    found: set[str] = set()
    for node in manifest.nodes.values():
        macros = "\n".join(macro_texts(node, manifest))
        if not (named := named_in(node.raw_code + macros) - found) or node.language != "sql":
            continue
        if _CONFIG_CALL.search(macros) or (calls := _plain_config_calls(node.raw_code)) is None:
            found |= named
            continue
        # A hook that is plain text is rendered anew, so only the arguments of calls count.
        for var in (each for call in calls for each in call.find_all(nodes.Call)):
            found |= named_in(" ".join(repr(each.value) for each in var.find_all(nodes.Const)))
    settings = [Path(each.project_root, PROJECT_FILE) for each in projects]
    settings += [Path(each.path.full_path) for each in files.values() if each.parse_file_type == "schema"]
    for text in filter(named_in, (each.read_text("utf-8") for each in settings)):
        for path, value in _texts(load_yaml_text(text)):
            found |= named_in(value) if "{" in value and _is_config(path) else set()
    return found


def macro_texts(node: Any, manifest: Any) -> list[str]:
    keys = list(dict.fromkeys(node.depends_on.macros))
    for key in (each for each in keys if each in manifest.macros):
        keys += [each for each in manifest.macros[key].depends_on.macros if each not in keys]
    return [manifest.macros[key].macro_sql for key in keys if key in manifest.macros]


def _plain_config_calls(code: str) -> list[nodes.Node] | None:
    """Give a template's calls of `config`. None if one is conditional, or uses a macro or a local name."""
    outputs = (each for each in parse(code).body if isinstance(each, nodes.Output))
    calls: list[nodes.Node] = [
        each
        for output in outputs
        for each in output.nodes
        if isinstance(each, nodes.Call) and getattr(each.node, "name", None) == "config"
    ]
    names = {each.name for call in calls for each in call.find_all(nodes.Name)}
    return calls if len(calls) == len(_CONFIG_CALL.findall(code)) and names <= _STEADY_NAMES else None


def _is_config(path: tuple[str, ...]) -> bool:
    is_argument = bool({"tests", "data_tests"} & set(path[1:])) and not {"config", "where"} & set(path)
    return not is_argument and not any(map(_LATE_KEYS.fullmatch, path))


def _texts(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], str]]:
    """Give each text in a YAML document, with the keys that lead to it."""
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item, path)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _texts(item, (*path, str(key).removeprefix("+")))
