"""Loads `use` stages, reads their options, and checks that what they need is there.

They are named in the profile file, or added through the entry point group `patternops.stages`.
"""

import hashlib
import importlib
import inspect
import os
import shutil
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from types import GenericAlias
from typing import Any, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError

from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.plan import StageMetadata, StagePlan
from patternops_core.definition.problems import advice
from patternops_core.registry.providers import advertised

StageFunction = Callable[..., Any]

_ANY_CLASS = ConfigDict(arbitrary_types_allowed=True)


def installed_stages() -> dict[str, str]:
    """Give each installed stage's `module:function` by name, without importing it."""
    return {name: entry.value for name, entry in advertised("patternops.stages").items()}


def load_stage(code: str, root: Path) -> StageFunction:
    module, _, name = code.partition(":")
    try:
        function = getattr(importlib.import_module(_importable_name(module, root)), name)
    except Exception as error:
        raise TerminalError(f"cannot load `{code}` ({type(error).__name__}: {error})") from None
    if not callable(function) or not inspect.signature(function).parameters:
        raise TerminalError(f"`{code}` must be a function whose first argument is the stage's context")
    loaded: StageFunction = function
    return loaded


def is_own_module(module: str, root: Path) -> bool:
    top = root / module.partition(".")[0]
    return top.with_suffix(".py").is_file() or (top.is_dir() and any(top.rglob("*.py")))


def read_options(
    function: StageFunction, given: Mapping[str, Any], fixed: int = 1
) -> tuple[dict[str, Any], dict[str, str]]:
    """Type a `with` by the arguments after the `fixed` ones. Returns the values, and what is wrong."""
    arguments = list(inspect.signature(function).parameters.values())[fixed:]
    named = {
        each.name: each for each in arguments if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
    }
    takes_any = any(each.kind is each.VAR_KEYWORD for each in arguments)
    values = {key: value for key, value in given.items() if key not in named}
    wrong = {} if takes_any else {key: f"unknown option `{key}`; {advice(key, named)}" for key in values}
    for key, argument in named.items():
        if key in given:
            # In a tuple, since pydantic takes no config for a type that has its own.
            wrapped: Any = GenericAlias(tuple, _type_of(argument, function))
            try:
                (values[key],) = TypeAdapter(wrapped, config=_ANY_CLASS).validate_python((given[key],))
            except ValidationError as error:
                wrong[key] = f"the option `{key}` is wrong: {error.errors()[0]['msg'].lower()}"
        elif argument.default is argument.empty:
            wrong[key] = f"the option `{key}` is missing; add it under `with`"
    return values, wrong


def _type_of(argument: inspect.Parameter, function: StageFunction) -> Any:
    if argument.annotation is argument.empty:
        return type(argument.default) if isinstance(argument.default, int | float) else Any
    # One annotation at a time, since others may name types that are imported for type checkers only.
    holder = type("Option", (), {"__annotations__": {"value": argument.annotation}})
    names = getattr(inspect.unwrap(function), "__globals__", {})
    try:
        return get_type_hints(holder, names, include_extras=True)["value"]
    except NameError as error:
        raise TerminalError(f"the type of the option `{argument.name}` cannot be resolved: {error}") from None


def _importable_name(module: str, root: Path) -> str:
    """Put a project's own module under a package of the project's, so that two can use one name."""
    if not is_own_module(module, root):
        return module
    package = f"patternops_project_{hashlib.sha256(bytes(root)).hexdigest()[:12]}"
    if package not in sys.modules:
        spec = ModuleSpec(package, None, is_package=True)
        spec.submodule_search_locations = [str(root)]
        sys.modules[package] = module_from_spec(spec)
        sys.path.append(str(root))  # So that they can import each other by their plain names.
    return f"{package}.{module}"


def unmet_by_machine(stage: StagePlan, root: Path, *, variables: bool = True) -> Iterator[str]:
    """Say what a stage needs that this machine lacks. Validation skips `variables`, a worker's secrets."""
    metadata, who = stage.metadata or StageMetadata(), f"`{stage.definition.use}` needs"
    for name in metadata.needed("module"):
        if not (is_own_module(name, root) or _is_installed(name)):
            yield f"{who} the Python module `{name}`, which is missing; install its package"
    for name in metadata.needed("program"):
        if shutil.which(name) is None:
            yield f"{who} the program `{name}`, which is not on the PATH; install it"
    for name in metadata.needed("env") if variables else ():
        if not os.environ.get(name):
            yield f"{who} the environment variable {name}, which is not set; set it where the stage runs"


def unmet_by_inputs(use: str, metadata: StageMetadata | None, columns: Collection[str]) -> Iterator[str]:
    for name in metadata.needed("column") if metadata else ():
        if name not in columns:
            fix = advice(name, columns, "give it an input that has one, under `inputs`")
            yield f"`{use}` needs a column `{name}`, which no input has; {fix}"


def _is_installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except Exception:  # Its parent package is missing, or broken.
        return False
