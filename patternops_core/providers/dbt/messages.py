"""What passes between a stage and its dbt process.

Each way it is one line of JSON and then Arrow streams: a Job and its inputs, an Answer and the model's rows.
"""

from pathlib import Path
from typing import Any

from patternops_core.contracts.data import Data
from patternops_core.contracts.results import CheckResult, ProjectBuild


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


class Answer(Data):
    failure: Failure | None = None
    build: ProjectBuild | None = None
    checks: tuple[CheckResult, ...] = ()
    warnings: tuple[str, ...] = ()


class BuildError(Exception):
    def __init__(self, what: str, said: str = "", *, saw_rows: bool = False) -> None:
        super().__init__(what)
        self.failure = Failure(what=what, said=said, saw_rows=saw_rows)
