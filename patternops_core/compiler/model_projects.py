"""Reviews a transform that runs a model of an outside project, and finds that project in the profile."""

import re

from patternops_core.compiler.engines import gate_engine
from patternops_core.compiler.scope import Scope
from patternops_core.contracts.environment import Binding
from patternops_core.definition.problems import advice, listed
from patternops_core.registry import providers

_ONE_MODEL = re.compile(r"\w[\w-]*(\.v[\w.]+)?")


def may_inherit_classes(scope: Scope, source: Binding | None) -> bool:
    has_tables = source and "tables" in providers.described("connection", source.type).can
    environment = scope.settings.environment
    # A class reaches a table only through a connection that is cleared for it.
    is_cleared = any(each.cleared for each in environment.connections.values())
    return bool(has_tables and (environment.projects or is_cleared))


def bound_project(scope: Scope, name: str) -> Binding | None:
    transform, environment = scope.pipeline.stages[name].transform, scope.settings.environment

    def report(key: str, message: str) -> None:
        scope.document.report(("stages", name, "transform", key), message)

    if transform is None or transform.project is None:
        if transform and transform.select is not None:
            report("select", "`select` names a model of a `project`; give both, or neither")
        return None
    for key in sorted(transform.model_fields_set - {"project", "select"}):
        report(key, f"a transform with a `project` takes only `select`; remove `{key}`")
    if transform.select is None:
        report("project", "add `select`, with the model whose rows become the dataset")
    elif not _ONE_MODEL.fullmatch(transform.select):
        report("select", "`select` is the name of one model; all that it reads is built with it")
    if scope.leaves_out(name):
        return None
    if (binding := environment.projects.get(transform.project)) is None:
        fix = "add it under `projects` in the profile (patternops.yaml)"
        report(
            "project",
            f"unknown project `{transform.project}`; {advice(transform.project, environment.projects, fix)}",
        )
        return None
    engines = providers.resolve("project", binding.type).engines
    if gate_engine(environment).type not in engines:
        report(
            "project",
            f"a `{binding.type}` project would pull its rows out of the engine `{environment.engine.type}`; "
            f"use a profile with the engine {listed(engines)}, or write the stage in SQL",
        )
    return binding
