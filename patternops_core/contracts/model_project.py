"""An outside project of models, such as dbt's: datasets go in, and one model's rows come out."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from patternops_core.contracts.relation import Rows
from patternops_core.contracts.results import CheckResult, ProjectBuild

Variable = str | int | float | bool | None


@dataclass(frozen=True)
class ProjectInput:
    rows: Rows
    types: Mapping[str, str]
    """Each column's neutral type."""


@dataclass(frozen=True, kw_only=True)
class BuildRequest:
    model: str
    inputs: Mapping[str, ProjectInput]
    """By dataset."""
    variables: Mapping[str, Variable]
    zone: str
    protected: bool
    """No error may quote a value."""
    masked: bool
    """The model's rows are still to be masked, so no value may reach a disk."""
    scratch: Path
    """Private, and removed afterwards."""
    check_deadline: Callable[[], None]


@dataclass(frozen=True)
class Built:
    rows: Rows
    """They can be read once."""
    checks: tuple[CheckResult, ...]
    """The verdicts of the project's own tests. One that fails is no error: the gate decides."""
    build: ProjectBuild
    warnings: tuple[str, ...] = ()


class ModelProject(Protocol):
    """What a provider of the kind `project` makes."""

    def review(self, model: str) -> Iterable[tuple[Literal["project", "select"], str]]:
        """What a quick look at its files shows to be wrong: the key at fault, and why."""

    def build(self, request: BuildRequest) -> AbstractContextManager[Built]:
        """Nothing that it started is still running after the block."""

    def check(self) -> str: ...
