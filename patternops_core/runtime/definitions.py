"""Looks at the project's other pipelines, when stored state points to one."""

from contextlib import suppress
from functools import cached_property

from patternops_core.compiler.places import destination_of
from patternops_core.compiler.project import Projects, files_at
from patternops_core.contracts.environment import Environment
from patternops_core.contracts.plan import StagePlan
from patternops_core.definition.problems import DefinitionError, UsageError


class ProjectDefinitions:
    def __init__(self, environment: Environment) -> None:
        self._environment = environment

    def has_stage(self, dataset: str) -> bool:
        return any(each.dataset == dataset for each in self._stages)

    def rivals_of(self, stage: StagePlan) -> list[StagePlan]:
        root = self._environment.root
        place = destination_of(stage, root)
        return [
            each
            for each in self._stages
            if each.dataset != stage.dataset and destination_of(each, root) == place
        ]

    @cached_property
    def _stages(self) -> list[StagePlan]:
        projects = Projects(self._environment.profile)
        found: list[StagePlan] = []
        for file in files_at(self._environment.root):
            with suppress(DefinitionError, UsageError):
                plan = projects.compile(file)
                found += plan.stages.values() if plan.environment.root == self._environment.root else ()
        return found
