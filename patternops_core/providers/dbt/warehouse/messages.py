"""What passes between a stage of `models` and its dbt process.

A Parse is answered by Parsed. An Opening is followed by any number of Orders, and each is answered by a
Report with its number, in any order.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from patternops_core.contracts.context import Window
from patternops_core.contracts.data import Data
from patternops_core.contracts.model_project import ModelFindings, ModelSettings, ProjectGraph, RunSettings
from patternops_core.contracts.plan import ModelPlan, Table
from patternops_core.contracts.results import CheckResult
from patternops_core.definition.pipeline import Models
from patternops_core.providers.dbt.messages import Failure

NOT_EVALUATED = "it could not be evaluated"


class Setup(Data):
    """How dbt is started for a project in its warehouse."""

    project: Path
    profiles_dir: Path | None
    target: str | None
    output: dict[str, Any] | None
    """A target that was made from a connection. It names variables of `environment` for its texts."""
    environment: dict[str, str]
    threads: int | None
    variables: dict[str, Any]
    defaults: dict[str, Any]
    """Of the pipeline's parameters."""
    manifest: Path | None
    freshness: bool


class Parse(Data):
    setup: Setup
    scratch: Path
    models: Models
    parsed: Path | None
    """The manifest, if it is cached already. Otherwise it is written to the scratch folder."""


class Parsed(Data):
    failure: Failure | None = None
    graph: ProjectGraph | None = None
    environment: tuple[str, ...] = ()
    """The variables of the environment that parsing has read."""


@dataclass(frozen=True, kw_only=True)
class Opening(RunSettings):
    setup: Setup
    parsed: Path | None
    """None if the project must be parsed with this run's variables."""


class Ending(Data):
    """How a node ended, for the hooks at the end of a build."""

    status: str
    seconds: float = 0
    rows: int | None = None
    failures: int | None = None
    message: str | None = None


def ending_of(check: CheckResult, error: str | None) -> Ending:
    if check.detail == NOT_EVALUATED:
        return Ending(status="error", message=error)
    if check.passed:
        return Ending(status="pass", failures=0)
    status = "fail" if check.on_fail == "halt" else "warn"
    return Ending(status=status, failures=check.failed_rows, message=check.detail)


@dataclass(frozen=True, kw_only=True)
class Order(ModelSettings):
    action: Literal["build", "test", "describe", "cancel", "cancel_all"]
    number: int = 0
    """For `cancel`, that of the order to stop."""
    model: ModelPlan | None = None
    protected: bool = False
    window: Window | None = None
    endings: dict[str, Ending] = field(default_factory=dict)
    table: Table | None = None


@dataclass(frozen=True, kw_only=True)
class Report(ModelFindings):
    number: int = 0
    failure: Failure | None = None
    tool: str = ""
    dialect: str = ""
    columns: dict[str, str] = field(default_factory=dict)
