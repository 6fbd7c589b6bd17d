"""A Job is followed by its inputs, and an Answer by the model's rows, each as an Arrow stream."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from patternops_core.contracts.data import Data
from patternops_core.contracts.model_project import BuildSettings
from patternops_core.contracts.results import CheckResult, ProjectBuild
from patternops_core.providers.dbt.messages import Failure


@dataclass(frozen=True, kw_only=True)
class Job(BuildSettings):
    project: Path
    inputs: dict[str, dict[str, str]]
    """The datasets in the order of their streams, each with its columns' neutral types."""
    sources: dict[str, str]
    variables: Mapping[str, Any]
    """With the profile's, which may be nested."""
    target: str
    rebuild_incremental: bool
    memory_limit: str


class Answer(Data):
    failure: Failure | None = None
    build: ProjectBuild | None = None
    checks: tuple[CheckResult, ...] = ()
    warnings: tuple[str, ...] = ()
