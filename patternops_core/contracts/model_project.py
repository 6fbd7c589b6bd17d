"""An outside project of models, such as dbt's.

A transform feeds it datasets and takes one model's rows. `models` has it build its tables in a warehouse.
"""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Literal, Protocol, runtime_checkable
from zoneinfo import ZoneInfo

from patternops_core.contracts.context import Window
from patternops_core.contracts.data import Data
from patternops_core.contracts.environment import Binding
from patternops_core.contracts.errors import StageError
from patternops_core.contracts.plan import ModelPlan, PlannedColumn, Table
from patternops_core.contracts.relation import Rows
from patternops_core.contracts.results import CheckResult, ProjectBuild, StageResult
from patternops_core.definition.pipeline import Models

Variable = str | int | float | bool | None
TIME_VARIABLES = ("window_start", "window_end", "run_time")


def as_variables(values: Mapping[str, object], zone: str) -> dict[str, Variable]:
    """Give a run's times and parameters as a project's templates see them."""
    variables: dict[str, Variable] = {}
    for name, value in values.items():
        if isinstance(value, datetime) and value.tzinfo:
            value = value.astimezone(ZoneInfo(zone))  # So that its date is the schedule's.
        if isinstance(value, bytes):
            value = value.decode(errors="backslashreplace")
        variables[name] = value if value is None or isinstance(value, int | float) else str(value)
    return variables


def run_variables(
    window: Window, now: datetime, parameters: Mapping[str, object], zone: str
) -> dict[str, Variable]:
    times = dict(zip(TIME_VARIABLES, (window.start, window.end, now), strict=True))
    return as_variables({**times, **parameters}, zone)


@dataclass(frozen=True)
class ProjectInput:
    rows: Rows
    types: Mapping[str, str]
    """Each column's neutral type."""


@dataclass(frozen=True, kw_only=True)
class BuildSettings:
    model: str
    variables: Mapping[str, Variable]
    zone: str
    protected: bool
    """No error may quote a value."""
    masked: bool
    """The model's rows are still to be masked, so no value may reach a disk."""
    scratch: Path
    """Private, and removed afterwards."""


@dataclass(frozen=True, kw_only=True)
class BuildRequest(BuildSettings):
    inputs: Mapping[str, ProjectInput]
    """By dataset."""
    check_deadline: Callable[[], None]


@dataclass(frozen=True)
class Built:
    rows: Rows
    """They can be read once."""
    checks: tuple[CheckResult, ...]
    """The verdicts of the project's own tests. One that fails is no error: the gate decides."""
    build: ProjectBuild
    warnings: tuple[str, ...] = ()


class ProjectNode(Data):
    """Something that a project builds, reads or tests."""

    name: str
    package: str
    kind: Literal["model", "seed", "snapshot", "function", "source", "test", "unit_test"]
    parents: tuple[str, ...] = ()
    selected: bool = False
    """Never true of a source, or of a model that is only pasted into its readers."""
    table: Table | None = None
    materialized: str = ""
    appends: bool = False
    uses_window: bool = False
    full_refresh: bool | None = None
    description: str = ""
    columns: tuple[PlannedColumn, ...] = ()
    tags: tuple[str, ...] = ()
    owner: str | None = None
    code: str = ""
    checksum: str = ""
    """Changes with its code, its settings and the macros that it calls."""
    tested: str | None = None
    """For a test: the node that it was written for."""
    only_warns: bool = False
    """For a test: no failure of it halts."""
    failures_table: Table | None = None
    """For a test: where it stores the rows that fail it."""
    freshness: str | None = None
    """For a source: how fresh it must be, in words."""


class ProjectGraph(Data):
    nodes: dict[str, ProjectNode]
    """By id, each after its parents."""
    start_hooks: tuple[str, ...] = ()
    end_hooks: tuple[str, ...] = ()
    outline: str
    """A digest of all nodes' ids, parents and tables."""
    threads: int
    fixed_variables: tuple[str, ...] = ()
    """The run's variables that reading the project takes in, so that another value needs another reading."""


@dataclass(frozen=True, kw_only=True)
class ProjectView:
    """How one pipeline's stage sees a project."""

    models: Models
    defaults: Mapping[str, Variable]
    """Of the pipeline's parameters."""
    connection: Binding | None
    """With its references resolved, as far as they can be."""
    cache: Path
    """A private folder, which may be emptied at any time."""


@dataclass(frozen=True, kw_only=True)
class RunSettings:
    outline: str
    variables: Mapping[str, Variable]
    identity: str
    """The same for all stages of a run, and for no other run."""
    started_at: datetime
    full_refresh: bool
    selected: tuple[str, ...]
    scratch: Path


@dataclass(frozen=True, kw_only=True)
class BuilderSettings(RunSettings):
    view: ProjectView


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    protected: bool
    """No error may quote a value."""
    window: Window | None
    """It bounds a model that is built in batches of time."""
    from_begin: bool = False
    """Such a model is built from its first batch, although its table may exist."""
    is_stale: bool = False
    """Its table may have changed since the builder listed the warehouse's."""


@dataclass(frozen=True, kw_only=True)
class ModelRequest(ModelSettings):
    model: ModelPlan
    earlier: Iterable[tuple[ModelPlan, StageResult]] = ()
    """For the hooks at the end: what the run has built."""
    check_deadline: Callable[[], None]


@dataclass(frozen=True, kw_only=True)
class ModelFindings:
    checks: tuple[CheckResult, ...] = ()
    built: bool = False
    may_have_written: bool = False
    """The build has failed, and it is not sure that the warehouse has rolled it back."""
    refreshed: bool = False
    """Whether a full refresh has dropped the rows of earlier builds."""
    rows: int | None = None
    """Those written, if the warehouse says."""
    sql: str | None = None
    """A query that gives the table's columns. None if more than that query fills them."""


@dataclass(frozen=True, kw_only=True)
class ModelOutcome(ModelFindings):
    tool: str
    dialect: str = ""
    error: StageError | None = None


class ModelBuilder(Protocol):
    """Builds a project's models for one run, from any number of threads."""

    @property
    def is_alive(self) -> bool: ...

    def build(self, request: ModelRequest) -> ModelOutcome:
        """Run the checks that come before it, and then the model unless one of them halts."""

    def test(self, request: ModelRequest) -> ModelOutcome:
        """Run the checks that come after it."""

    def columns(self, table: Table, check_deadline: Callable[[], None]) -> dict[str, str]:
        """Ask the warehouse for a table's columns and their types."""

    def close(self) -> None: ...


class ModelProject(Protocol):
    """What a provider of the kind `project` makes."""

    def review(self, model: str) -> Iterable[tuple[Literal["project", "select"], str]]:
        """What a quick look at its files shows to be wrong: the key at fault, and why."""

    def build(self, request: BuildRequest) -> AbstractContextManager[Built]:
        """Nothing that it started is still running after the block."""

    def check(self) -> str: ...


@runtime_checkable
class WarehouseProject(Protocol):
    """A project that can also build its tables in a warehouse, for `models`."""

    @property
    def connection(self) -> str | None:
        """The profile's connection to its warehouse."""

    def stamp(self, view: ProjectView) -> str:
        """Digest all that its graph is made from. It is called at each parse of a DAG, so it is quick."""

    def graph(self, view: ProjectView) -> tuple[ProjectGraph, str]:
        """Give its graph and its stamp. It opens no connection."""

    def builder(self, settings: BuilderSettings, check_deadline: Callable[[], None]) -> ModelBuilder: ...
