"""Dagster's default executor, with steps that fork from a process which has done the slow imports."""

import os
from functools import cache
from typing import Any

import dagster as dg

from patternops_dagster.internals import DEFAULT_EXECUTOR_CONFIG, STEP_IMPORTS

# Never the user's own module: a step builds less of it than a whole load does.
_PRELOADED = [
    "patternops_dagster.definitions",
    "patternops_core.compiler.pipeline",
    "patternops_core.gate.publish.dataset",
    "patternops_core.runtime.handlers.acquire",
    "patternops_core.runtime.stage",
    "patternops_core.services.data.datasets",
    *STEP_IMPORTS,
    "deltalake",
    "duckdb",
]


@cache
def _first_environment() -> dict[str, str]:
    return dict(os.environ)


def _forking_unless_told(config: dict[str, Any]) -> dict[str, Any]:
    # A process has one fork server, which keeps the environment that it started with.
    if "multiprocess" not in config or _first_environment() != os.environ:
        return config
    forking = {"start_method": {"forkserver": {"preload_modules": _PRELOADED}}}
    return {"multiprocess": forking | config["multiprocess"]}


stage_executor: dg.ExecutorDefinition = dg.multi_or_in_process_executor.configured(
    _forking_unless_told,
    name="patternops_executor",
    config_schema=DEFAULT_EXECUTOR_CONFIG,
)
