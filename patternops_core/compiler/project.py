"""A project: the pipelines under one root, compiled against one profile."""

import os
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from patternops_core.compiler.environment import Settings, load_settings
from patternops_core.compiler.pipeline import compile_pipeline
from patternops_core.contracts.plan import Plan
from patternops_core.definition.discovery import (
    SUFFIXES,
    absolute,
    pipeline_files,
    pipeline_name,
    project_root,
)
from patternops_core.definition.problems import DefinitionError, UsageError, advice, shown_path
from patternops_core.definition.profile import PROFILE_FILE
from patternops_core.definition.reader import read_leniently


class Project:
    """Compiles a file against only the pipelines that it reads. Make a new one to see changed files."""

    def __init__(self, root: Path, profile: str | None = None) -> None:
        self.root = root
        self._profile = profile
        self._compiled: dict[Path, Plan | DefinitionError] = {}
        self._in_progress: list[str] = []
        self._cycles: dict[tuple[str, str], list[str]] = {}

    @cached_property
    def settings(self) -> Settings:
        return load_settings(self.root, self._profile)

    @cached_property
    def files_by_name(self) -> dict[str, list[Path]]:
        found = defaultdict(list)
        # Without a profile file, each folder is a project of its own.
        for path in pipeline_files(self.root, recursive=(self.root / PROFILE_FILE).is_file()):
            if project_root(path.parent) == self.root:
                found[pipeline_name(path) or ""].append(path)
        return dict(found)

    def compile(self, path: Path) -> Plan:
        if path not in self._compiled:
            try:
                self._compiled[path] = self._compile(path)
            except DefinitionError as error:
                self._compiled[path] = error
        outcome = self._compiled[path]
        if isinstance(outcome, DefinitionError):
            raise outcome
        return outcome

    def upstream(self, name: str) -> Plan | None:
        """Another pipeline's plan, or None if it is broken: that is reported against its own file."""
        if name not in self.files_by_name:
            raise LookupError(f"unknown pipeline `{name}`; {advice(name, filter(None, self.files_by_name))}")
        reader = self._in_progress[-1]
        if name in self._in_progress:
            ring = [*self._in_progress[self._in_progress.index(name) :], name]
            self._cycles.update(dict.fromkeys(zip(ring, ring[1:], strict=False), ring))  # noqa: RUF007
            plan = None
        else:
            try:
                plan = self.compile(self.files_by_name[name][0])
            except DefinitionError:
                plan = None
        if cycle := self._cycles.get((reader, name)):
            raise LookupError(f"pipelines read each other in a cycle: {' -> '.join(cycle)}; remove one link")
        return plan

    def _compile(self, path: Path) -> Plan:
        reading = read_leniently(path)
        name = reading.pipeline.pipeline
        for twin in self.files_by_name.get(name, []):
            if twin != path and "pipeline" not in reading.damaged_keys:
                reading.document.report(("pipeline",), _duplicate(name, twin))
        try:
            settings = self.settings
        except DefinitionError as error:
            raise DefinitionError([*error.problems, *reading.document.problems]) from None
        self._in_progress.append(name)
        try:
            return compile_pipeline(reading, settings, self.upstream)
        finally:
            self._in_progress.pop()


@dataclass
class Compiled:
    """What a file or a folder holds. A broken pipeline hides no other."""

    plans: list[Plan] = field(default_factory=list)
    errors: dict[Path, DefinitionError] = field(default_factory=dict)

    @property
    def error(self) -> DefinitionError:
        """Every problem, once: files that share a broken profile share its problems."""
        return DefinitionError(problem for error in self.errors.values() for problem in error.problems)


def compile_file(path: str | os.PathLike[str], profile: str | None = None) -> Plan:
    file = absolute(path)
    return Project(project_root(file.parent), profile).compile(file)


def compile_path(path: str | os.PathLike[str], profile: str | None = None) -> Compiled:
    projects: dict[Path, Project] = {}
    compiled = Compiled()
    for file in files_at(absolute(path)):
        root = project_root(file.parent)
        try:
            compiled.plans.append(projects.setdefault(root, Project(root, profile)).compile(file))
        except DefinitionError as error:
            compiled.errors[file] = error
    _refuse_duplicates_across_projects(compiled)
    return compiled


def files_at(path: Path) -> list[Path]:
    if path.is_dir():
        return list(pipeline_files(path))
    if not path.exists():
        raise UsageError(f"{shown_path(path)} does not exist; give a pipeline file or a folder")
    if path.suffix.lower() not in SUFFIXES or path.name == PROFILE_FILE:
        raise UsageError(f"{shown_path(path)} is not a pipeline file; give one, or its folder")
    return [path]


def _refuse_duplicates_across_projects(compiled: Compiled) -> None:
    by_name = defaultdict(list)
    for plan in compiled.plans:
        by_name[plan.name].append(plan)
    compiled.plans = [plans[0] for plans in by_name.values() if len(plans) == 1]
    for name, plans in by_name.items():
        for index, plan in enumerate(plans if len(plans) > 1 else ()):
            document = read_leniently(plan.file).document
            document.report(("pipeline",), _duplicate(name, plans[index - 1].file))
            compiled.errors[plan.file] = DefinitionError(document.problems)


def _duplicate(name: str, other: Path) -> str:
    return f"duplicate pipeline name: `{name}` is also in {shown_path(other)}; rename one"
