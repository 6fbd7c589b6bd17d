"""Opens the project of a `models` stage. A cached parse needs it, so it imports no SQL parser."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from patternops_core.compiler.cache.folder import CacheFolder, private_folder
from patternops_core.contracts.environment import Environment
from patternops_core.contracts.errors import StageError, TerminalError
from patternops_core.contracts.model_project import ProjectView, WarehouseProject, as_variables
from patternops_core.contracts.plan import Plan
from patternops_core.contracts.provider import Site
from patternops_core.definition.parameters import parameter_value
from patternops_core.definition.pipeline import Models, Pipeline
from patternops_core.definition.problems import advice
from patternops_core.definition.profile import REFERENCE
from patternops_core.registry import providers


def open_view(
    environment: Environment, pipeline: Pipeline, models: Models, resolve: Callable[[Any], Any] | None = None
) -> tuple[WarehouseProject, ProjectView]:
    """Open a project as a pipeline sees it. Without `resolve`, only what is at hand is resolved."""
    resolve = resolve or partial(resolved_at_hand, environment.root)
    binding, site = environment.projects[models.project], Site(environment.root, environment.root)
    project = providers.create("project", binding.type, resolve(binding.options), site)
    if not isinstance(project, WarehouseProject):
        raise TerminalError(f"a `{binding.type}` project builds only one model at a time; use a transform")
    connection, known = None, environment.connections
    if name := project.connection:
        if name not in known:
            fix = advice(name, known, "add it under `connections` in the profile")
            raise TerminalError(f"the project's connection `{name}` is unknown; {fix}")
        connection = known[name].model_copy(update={"options": resolve(known[name].options)})
    zone, defaults = pipeline.schedule.timezone, dict[str, object].fromkeys(pipeline.parameters)
    for key, parameter in pipeline.parameters.items():
        with suppress(ValueError):  # The compiler reports it.
            if parameter.default is not None:
                defaults[key] = parameter_value(parameter.default, parameter.type, zone)
    cache = private_folder(CacheFolder.configured(), f"projects-{binding.type}")
    view = ProjectView(
        models=models, defaults=as_variables(defaults, zone), connection=connection, cache=cache
    )
    return project, view


def resolved_at_hand(root: Path, value: Any) -> Any:
    """Replace the references to variables and files that exist here. An orchestrator is never asked."""

    def look_up(reference: re.Match[str]) -> str:
        kind, name = reference[1], reference[2].strip()
        with suppress(OSError, UnicodeError):
            if kind == "file":
                return (root / Path(name).expanduser()).read_text(encoding="utf-8").rstrip("\r\n")
        return (kind == "env" and os.environ.get(name)) or reference[0]

    if isinstance(value, dict):
        return {key: resolved_at_hand(root, item) for key, item in value.items()}
    if isinstance(value, list):
        return [resolved_at_hand(root, item) for item in value]
    return REFERENCE.sub(look_up, value) if isinstance(value, str) else value


def has_current_models(plan: Plan) -> bool:
    """Say whether the projects that a plan was made from are still as they were."""
    for name, stamp in plan.project_stamps.items():
        models = plan.definition.stages[name].models
        assert models
        try:
            project, view = open_view(plan.environment, plan.definition, models)
            if project.stamp(view) != stamp:
                return False
        except (StageError, OSError):
            return False
    return True
