"""Our names, as Dagster accepts them."""

import keyword
import os
import re

import dagster as dg

_RESERVED = frozenset(
    {"context", "conf", "config", "meta", "arg_dict", "dict", "input_arg_dict", "output_arg_dict"}
    | {"int", "str", "float", "bool", "input", "output", "type"}
)


def page(path: str) -> str:
    """Give the address of a page of the UI. A run's process is not told where that is served."""
    return f"{(os.environ.get('PATTERNOPS_DAGSTER_URL') or 'http://localhost:3000').rstrip('/')}/{path}"


def asset_key(dataset: str) -> dg.AssetKey:
    return dg.AssetKey(dataset.split("."))


def op_name(dataset: str) -> str:
    return dataset.replace(".", "__")


def definition_name(pipeline: str) -> str:
    """For the pipeline's job and group."""
    return f"{pipeline}_pipeline" if pipeline in _RESERVED or keyword.iskeyword(pipeline) else pipeline


def check_name(name: str) -> str:
    """`amount.min` and a check called `amount_min` must stay apart, and Dagster reads the dot as `_`."""
    return name.replace(".", "__")


def tag(label: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", label)


def owners(owner: str | None) -> list[str]:
    """An e-mail address as it is, anything else as a team."""
    if not owner:
        return []
    return [
        owner
        if re.fullmatch(r"[\w.%+-]+@[\w.-]+\.[A-Za-z]{2,}", owner)
        else f"team:{tag(owner.removeprefix('team:'))}"
    ]
