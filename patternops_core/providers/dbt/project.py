"""A dbt project as a stage sees it. dbt itself is imported only by the process that runs it."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import PackageNotFoundError, version
from typing import Any, Literal

from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.model_project import BuildRequest, Built
from patternops_core.contracts.provider import Site
from patternops_core.contracts.relation import Rows
from patternops_core.definition.problems import printable, shown_path
from patternops_core.providers.dbt.files import missing_model, model_folders
from patternops_core.providers.dbt.messages import Failure, Job
from patternops_core.providers.dbt.process import dbt_process
from patternops_core.providers.dbt.provider import PROVIDER, Options

_NUMBER_OR_BOOLEAN = re.compile(r"(?i)true|false|-?(0|[1-9][0-9]*)(\.[0-9]+)?")
_ABOUT_THE_CODE = re.compile(r"\b(Compilation|Parser|Binder|Catalog|Permission) Error\b")


class DbtProject:
    def __init__(self, options: Options, site: Site) -> None:
        self._options = options
        self._folder = site.folder(options.path)

    def review(self, model: str) -> Iterator[tuple[Literal["project", "select"], str]]:
        try:
            folders = model_folders(self._folder)
        except TerminalError as error:
            yield "project", str(error)
            return
        if folders and (message := missing_model(folders, model)):
            yield "select", message

    def check(self) -> str:
        model_folders(self._folder)
        try:
            versions = ", ".join(f"{name} {version(name)}" for name in ("dbt-core", "dbt-duckdb"))
        except PackageNotFoundError as error:
            raise TerminalError(f"{error.name} is missing; run: {PROVIDER.install}") from None
        return f"{shown_path(self._folder)}; {versions}"

    @contextmanager
    def build(self, request: BuildRequest) -> Iterator[Built]:
        self.check()
        job = self._job(request)
        with dbt_process(job.scratch, request.check_deadline) as process:
            answer = process.ask(job, [each.rows for each in request.inputs.values()])
            if answer.build:
                yield Built(process.rows(), answer.checks, answer.build, answer.warnings)
                return
        assert answer.failure
        raise TerminalError(_told(answer.failure, job, request))

    def _job(self, request: BuildRequest) -> Job:
        options = self._options
        return Job(
            project=self._folder,
            scratch=request.scratch,
            model=request.model,
            inputs={dataset: dict(each.types) for dataset, each in request.inputs.items()},
            sources=options.sources,
            variables=_typed(options.vars)
            | {name: _inert(value) for name, value in request.variables.items()},
            target=options.target,
            zone=request.zone,
            rebuild_incremental=options.incremental == "rebuild",
            memory_limit=options.memory_limit,
            may_spill=not request.masked,
            protected=request.protected,
        )


def _typed(value: Any) -> Any:
    """Parse numbers and booleans, which the profile gives as text. To a template, `"false"` is true."""
    if isinstance(value, dict):
        return {key: _typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_typed(item) for item in value]
    if isinstance(value, str) and _NUMBER_OR_BOOLEAN.fullmatch(value):
        return json.loads(value.lower())
    return value


def _inert(value: object) -> object:
    """Escape text that looks like a template, since dbt renders each var as one."""
    if isinstance(value, str) and re.search(r"\{[{%#]|[}%#]\}", value):
        return '{{ "' + "".join(f"\\U{ord(each):08x}" for each in value) + '" }}'
    return value


def _told(failure: Failure, job: Job, request: BuildRequest) -> str:
    if "Out of Memory Error" in failure.said:
        why = "" if job.may_spill else " (a stage that masks cannot spill to disk)"
        return f"{failure.what}: it ran out of memory{why}; raise the project's `memory_limit` in the profile"
    if request.protected and failure.saw_rows and not _is_in_the_code(failure, job, request):
        return f"{failure.what} (the message is withheld, since it may quote a value that must not be shown)"
    said = printable(failure.said.strip(), keep="\n")
    return f"{failure.what}: {said}" if said else failure.what


def _is_in_the_code(failure: Failure, job: Job, request: BuildRequest) -> bool:
    """Tell whether a compile error recurs with no rows. Otherwise a macro may have put a row into it."""
    if not _ABOUT_THE_CODE.search(failure.said):
        return False
    with dbt_process(job.scratch, request.check_deadline) as process:
        empty = [Rows(each.rows.schema, tuple) for each in request.inputs.values()]
        return process.ask(job, empty).failure == failure
