"""What passes between a stage and its dbt process.

Each message is one line of JSON. For one model in a private database, Arrow streams follow: a Job and its
inputs, an Answer and the model's rows. A Parse is answered by Parsed. An Opening is followed by any number of
Orders, and each is answered by a Report with its number, in any order.
"""

from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from patternops_core.contracts.data import Data
from patternops_core.contracts.errors import SAYING, StageError, TerminalError, TransientError
from patternops_core.contracts.model_project import ProjectGraph
from patternops_core.contracts.plan import ModelPlan, Table
from patternops_core.contracts.results import CheckResult, ProjectBuild
from patternops_core.definition.pipeline import Models
from patternops_core.definition.problems import printable


class Job(Data):
    project: Path
    scratch: Path
    model: str
    inputs: dict[str, dict[str, str]]
    """The datasets in the order of their streams, each with its columns' neutral types."""
    sources: dict[str, str]
    variables: dict[str, Any]
    target: str
    zone: str
    rebuild_incremental: bool
    memory_limit: str
    may_spill: bool
    protected: bool


class Failure(Data):
    what: str
    """It holds no value."""
    said: str = ""
    """dbt's or DuckDB's own words."""
    saw_rows: bool = False
    """If so, those words may quote a value."""
    transient: bool = False

    def as_error(self, *, withheld: bool = False) -> StageError:
        said = printable(self.said.strip(), keep="\n")
        message = f"{self.what}{SAYING if self.saw_rows else ': '}{said}" if said else self.what
        if withheld:
            message = (
                f"{self.what} (the message is withheld, since it may quote a value that must not be shown)"
            )
        return TransientError(message) if self.transient else TerminalError(message)


class Answer(Data):
    failure: Failure | None = None
    build: ProjectBuild | None = None
    checks: tuple[CheckResult, ...] = ()
    warnings: tuple[str, ...] = ()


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


class Opening(Data):
    setup: Setup
    scratch: Path
    parsed: Path | None
    """None if the project must be parsed with this run's variables."""
    outline: str
    variables: dict[str, Any]
    identity: str
    started_at: datetime
    full_refresh: bool
    selected: tuple[str, ...]


class Ending(Data):
    """How a node ended, for the hooks at the end of a build."""

    status: str
    seconds: float = 0
    rows: int | None = None


class Order(Data):
    action: Literal["build", "test", "describe", "cancel", "cancel_all"]
    number: int = 0
    """For `cancel`, that of the order to stop."""
    model: ModelPlan | None = None
    protected: bool = False
    window: tuple[datetime, datetime] | None = None
    from_begin: bool = False
    is_stale: bool = False
    endings: dict[str, Ending] = {}
    table: Table | None = None


class Report(Data):
    number: int = 0
    failure: Failure | None = None
    tool: str = ""
    dialect: str = ""
    checks: tuple[CheckResult, ...] = ()
    built: bool = False
    may_have_written: bool = False
    refreshed: bool = False
    rows: int | None = None
    sql: str | None = None
    columns: dict[str, str] = {}


class BuildError(Exception):
    def __init__(self, what: str, said: str = "", *, saw_rows: bool = False, transient: bool = False) -> None:
        super().__init__(what)
        self.failure = Failure(what=what, said=said, saw_rows=saw_rows, transient=transient)
