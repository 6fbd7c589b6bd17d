"""Reads each `@stage(...)` from its source, so that parsing DAGs imports nobody's code."""

import ast
import sys
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.plan import StageMetadata
from patternops_core.contracts.stage_metadata import METADATA
from patternops_core.definition.problems import advice
from patternops_core.registry.stages import StageFunction, is_own_module

_PACKAGE = "patternops_core"


def read_metadata(stage_code: Mapping[str, str], root: Path) -> dict[str, StageMetadata | str]:
    """Read each registered stage's `@stage`, if it has one. A text in its place says what is wrong."""
    by_module = defaultdict(list)
    for name, code in stage_code.items():
        module, _, function = code.partition(":")
        by_module[module].append((name, function))
    found: dict[str, StageMetadata | str] = {}
    for module, functions in by_module.items():
        calls = _decorators(module, root)
        found |= {name: _evaluated(calls[function]) for name, function in functions if function in calls}
    return found


def confirm_metadata(function: StageFunction, code: str, planned: StageMetadata | None) -> None:
    """Refuse a function whose metadata the compiler did not see."""
    given = getattr(function, METADATA, None)
    if given is not None and _checked(given) != planned:
        raise TerminalError(
            f"the `@stage` of `{code}` is not the one that was read from its source; register the function "
            "by the module that defines it, with `@stage(...)` right above its `def`"
        )


def _decorators(module: str, root: Path) -> dict[str, ast.Call]:
    """Find each function's `@stage(...)`. An unreadable module has none: loading it says what is wrong."""
    with suppress(ImportError, OSError, SyntaxError, ValueError, RecursionError):
        file = _source_file(module, root)
        source = file.read_bytes() if file else b""
        if b"@" in source and _PACKAGE.encode() in source:
            tree = ast.parse(source)
            variants = _variants(tree)
            return {
                node.name: call
                for node in tree.body
                if isinstance(node, ast.FunctionDef)
                for call in node.decorator_list
                if isinstance(call, ast.Call) and ast.unparse(call.func) in variants
            }
    return {}


def _variants(tree: ast.Module) -> set[str]:
    found = set()
    for node in tree.body:
        if isinstance(node, ast.ImportFrom) and node.module == _PACKAGE:
            found |= {each.asname or "stage" for each in node.names if each.name in ("stage", "*")}
        elif isinstance(node, ast.Import):
            found |= {f"{each.asname or _PACKAGE}.stage" for each in node.names if each.name == _PACKAGE}
    return found


def _source_file(module: str, root: Path) -> Path | None:
    """Find a module's file. Only the top name is looked up, since a submodule would import its package."""
    top, *inner = module.split(".")
    if is_own_module(module, root):
        bases = [root / top]
    else:
        spec = getattr(sys.modules.get(top), "__spec__", None) or find_spec(top)
        if spec and spec.origin and not inner:
            return Path(spec.origin)
        bases = [Path(each) for each in (spec and spec.submodule_search_locations) or ()]
    places = [base.joinpath(*inner) for base in bases]
    files = (file for place in places for file in (place / "__init__.py", place.with_suffix(".py")))
    return next(filter(Path.is_file, files), None)


def _evaluated(call: ast.Call) -> StageMetadata | str:
    if call.args or not all(each.arg for each in call.keywords):
        return "write each of its arguments as `name=value`"
    given = {}
    for each in call.keywords:
        try:
            given[str(each.arg)] = ast.literal_eval(each.value)
        except (ValueError, TypeError):
            return f"`{each.arg}` is read without running any code, so write its value out"
    return _checked(given)


def _checked(given: dict[str, Any]) -> StageMetadata | str:
    for key in given.keys() - StageMetadata.model_fields.keys():
        return f"unknown argument `{key}`; {advice(key, StageMetadata.model_fields)}"
    try:
        return StageMetadata.model_validate(given)
    except ValidationError as error:
        first = error.errors()[0]
        return f"`{first['loc'][0]}` is wrong: {first.get('ctx', {}).get('error') or first['msg'].lower()}"
