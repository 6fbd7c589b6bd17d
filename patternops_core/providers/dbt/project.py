"""A dbt project as a stage sees it. dbt itself is imported only by the process that runs it."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from importlib.metadata import PackageNotFoundError, version
from typing import Literal

from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.model_project import (
    BuilderSettings,
    BuildRequest,
    BuildSettings,
    Built,
    ProjectGraph,
    ProjectView,
)
from patternops_core.contracts.provider import Site
from patternops_core.definition.problems import shown_path
from patternops_core.providers.dbt.files import missing_model, model_folders
from patternops_core.providers.dbt.messages import fields_of
from patternops_core.providers.dbt.one_model.messages import Job
from patternops_core.providers.dbt.provider import DEFAULT_TARGET, PROVIDER, TESTED_RELEASES, Options
from patternops_core.providers.dbt.variables import inert_variables, typed_variables
from patternops_core.providers.dbt.warehouse.builder import DbtBuilder
from patternops_core.providers.dbt.warehouse.manifests import Manifests
from patternops_core.providers.dbt.warehouse.setup import setup_of


class DbtProject:
    def __init__(self, options: Options, site: Site) -> None:
        self._options, self._site = options, site
        self._folder = site.folder(options.path)
        self.connection = options.connection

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
        has_warehouse = self._options.connection or self._options.profiles_dir
        if has_warehouse:
            _refuse_untested_release()
        return (
            f"{shown_path(self._folder)}; {_versions('dbt-core', *([] if has_warehouse else ['dbt-duckdb']))}"
        )

    def stamp(self, view: ProjectView) -> str:
        return self._manifests(view).stamp()

    def graph(self, view: ProjectView) -> tuple[ProjectGraph, str]:
        return self._manifests(view).graph(lambda: None)

    def builder(self, settings: BuilderSettings, check_deadline: Callable[[], None]) -> DbtBuilder:
        return DbtBuilder(self._manifests(settings.view), settings, check_deadline)

    def _manifests(self, view: ProjectView) -> Manifests:
        _refuse_untested_release()
        return Manifests(setup_of(self._options, self._site, view), view)

    def build(self, request: BuildRequest) -> AbstractContextManager[Built]:
        from patternops_core.providers.dbt.one_model.builder import build_model  # It imports Arrow.

        model_folders(self._folder)
        _versions("dbt-core", "dbt-duckdb")
        options = self._options
        variables = typed_variables(options.vars) | inert_variables(request.variables)
        job = Job(
            **fields_of(BuildSettings, request) | {"variables": variables},
            project=self._folder,
            inputs={dataset: dict(each.types) for dataset, each in request.inputs.items()},
            sources=options.sources,
            target=options.target or DEFAULT_TARGET,
            rebuild_incremental=options.incremental == "rebuild",
            memory_limit=options.memory_limit,
        )
        return build_model(job, request)


def _refuse_untested_release() -> None:
    found = _versions("dbt-core")
    if not found.startswith(tuple(f"dbt-core {each}." for each in TESTED_RELEASES)):
        raise TerminalError(
            f"`models` uses dbt's internals, and is tested on dbt-core {' and '.join(TESTED_RELEASES)}, "
            f"not on {found}; run: pip install 'dbt-core=={TESTED_RELEASES[-1]}.*'"
        )


def _versions(*packages: str) -> str:
    try:
        return ", ".join(f"{name} {version(name)}" for name in packages)
    except PackageNotFoundError as error:
        raise TerminalError(f"{error.name} is missing; run: {PROVIDER.install}") from None
