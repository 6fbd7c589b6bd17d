"""PatternOps. This exports what `use` stages and notebooks need; docs/reference/extending.md has the rest."""

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from patternops_core.contracts.context import FrameContext, StageContext, StageInput, Window
from patternops_core.contracts.errors import TerminalError, TransientError
from patternops_core.contracts.stage_metadata import stage

if TYPE_CHECKING:
    import pyarrow as pa

__all__ = [
    "FrameContext",
    "StageContext",
    "StageInput",
    "TerminalError",
    "TransientError",
    "Window",
    "read_dataset",
    "stage",
]


def read_dataset(
    name: str, *, project: str | Path = ".", profile: str | None = None, as_of: str | datetime | None = None
) -> "pa.Table":
    """Read the dataset `pipeline.stage`, without `_run_id` and `_source`. `as_of` is a run's id or a time."""
    # Every DAG parse imports this package, and must not load an engine.
    from patternops_core.services.data.datasets import read_table
    from patternops_core.services.project.definitions import open_project

    return read_table(open_project(Path(project), profile), name, None if as_of is None else str(as_of))
