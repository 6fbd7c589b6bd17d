"""Finds and compiles a stored DAG's pipeline, outside the dag-processor and the workers."""

import logging
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from patternops_airflow.internals import bundle_folder
from patternops_airflow.stored_runs import Source
from patternops_core.compiler.project import compile_file
from patternops_core.contracts.plan import Plan
from patternops_core.definition.discovery import project_root
from patternops_core.definition.problems import DefinitionError, Problem, UsageError
from patternops_core.definition.profile import PROFILE_FILE
from patternops_core.services.runs.run_history import plan_without_stages

log = logging.getLogger("patternops")

_MOST_PROBLEMS = 20


@dataclass(frozen=True)
class Opened:
    plan: Plan | None
    """It has no stages if the file cannot be used, and is None if the profile cannot be used either."""
    problem: str | None = None
    """What is wrong with the definition."""
    note: str | None = None
    """What may be wrong with the deployment."""


def open_source(source: Source) -> Opened:
    file, problem, note = _find(source), source.import_error, None
    try:
        if file.is_file():
            return Opened(compile_file(file, source.profile), problem)
    except DefinitionError as error:
        problem = _described(error)
    except UsageError as error:
        problem = str(error)
    except OSError:
        problem = source.import_error
    if not problem:
        note = (
            f"The API server cannot use `{source.file}`. Unless the file has been removed, it needs the "
            "pipeline's files, at the path where the dag-processor has them."
        )
    elif not source.import_error:
        note = (
            "If Airflow lists no such import error after its next parse, give the API server the same "
            "packages and variables as the dag-processor."
        )
    with suppress(DefinitionError, UsageError, OSError):
        if project_root(file.parent).is_dir():
            return Opened(plan_without_stages(file, source.profile, source.name), problem, note)
    return Opened(None, problem, note)


def _find(source: Source) -> Path:
    """A versioned bundle's folders come and go, and this machine may never have had one."""
    if source.file.parent.is_dir() or not (source.bundle and source.in_bundle):
        return source.file
    try:
        return bundle_folder(source.bundle, source.bundle_version) / source.in_bundle
    except Exception as error:  # A bundle may raise anything, and its message may hold credentials.
        log.warning("The DAG bundle `%s` cannot be opened: %s", source.bundle, type(error).__name__)
        return source.file


def _described(error: DefinitionError) -> str:
    shown = [str(_discreet(each)) for each in error.problems[:_MOST_PROBLEMS]]
    more = len(error.problems) - len(shown)
    return "\n".join([*shown, f"and {more:,} more"] if more else shown)


def _discreet(problem: Problem) -> Problem:
    """A message about the profile may quote a password that was written into it."""
    if Path(problem.file).name != PROFILE_FILE:
        return problem
    return replace(problem, message="the profile is wrong here; `patternops validate` says why", excerpt="")
