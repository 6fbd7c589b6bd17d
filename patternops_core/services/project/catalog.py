"""One project's pipelines by name, for callers who may name no file."""

from contextlib import suppress
from functools import cached_property
from pathlib import Path

from patternops_core.compiler.project import Compiled, Project, Projects
from patternops_core.contracts.environment import Environment
from patternops_core.contracts.plan import Plan
from patternops_core.definition.problems import DefinitionError, Problem, UsageError, advice, shown_path
from patternops_core.definition.reader import read_leniently


class Catalog:
    """Projects within this one are not in it, and files that link out of it count as broken."""

    def __init__(self, environment: Environment) -> None:
        self._root, self._profile = environment.root, environment.profile
        self._compiler = Projects(environment.profile)

    @cached_property
    def files(self) -> dict[str, list[Path]]:
        """By name, in order. Files whose name cannot be read come under the empty one."""
        return dict(sorted(Project(self._root, self._profile).files_by_name.items()))

    def require(self, name: str) -> None:
        if name not in self.files:
            raise UsageError(f"there is no pipeline `{name}`; {advice(name, filter(None, self.files))}")

    def compiled(self, name: str | None = None) -> Compiled:
        """One pipeline, or all."""
        if name is not None:
            self.require(name)
        files = [file for key, each in self.files.items() if name in (None, key) for file in each]
        barred = {file: DefinitionError(found) for file in files if (found := self._links_out(file))}
        compiled = self._compiler.compile_all(file for file in files if file not in barred)
        compiled.errors |= barred
        return compiled

    def plan(self, name: str) -> Plan:
        return valid(self.compiled(name))

    def _links_out(self, file: Path) -> list[Problem]:
        outside = [file] if self._is_outside(file) else list(filter(self._is_outside, _sql_files(file)))
        message = "this is a link to a file outside the project, which tools do not follow; copy it in"
        return [Problem(shown_path(each), 1, 1, message) for each in outside]

    def _is_outside(self, file: Path) -> bool:
        return not file.resolve().is_relative_to(self._root.resolve())


def valid(compiled: Compiled) -> Plan:
    """The plan of one pipeline."""
    if compiled.errors:
        raise compiled.error
    return compiled.plans[0]


def _sql_files(file: Path) -> list[Path]:
    with suppress(DefinitionError):  # Compiling reports it.
        reading = read_leniently(file)
        transforms = {name: stage.transform for name, stage in reading.pipeline.stages.items()}
        return [
            reading.document.named_file(("stages", name, "transform", "sql_file"))
            for name, each in transforms.items()
            if each and each.sql_file
        ]
    return []
