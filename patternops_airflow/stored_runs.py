"""What Airflow's database says of a DAG and its runs."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Source:
    """Where one of a DAG's pipelines is defined."""

    group: str
    """What comes before a stage's name in its task's id."""
    name: str
    file: Path
    profile: str | None
    bundle: str | None
    bundle_version: str | None
    in_bundle: Path | None
    """The file's path from the bundle's root, if it lies there."""
    import_error: str | None
    """What the dag-processor has against this very file."""


@dataclass(frozen=True)
class StoredTask:
    task_id: str
    is_stage: bool
    state: str | None
    tries: int
    began_at: datetime | None
    ended_at: datetime | None


@dataclass(frozen=True)
class StoredRun:
    dag_id: str
    run_id: str
    state: str
    run_type: str
    conf: dict[str, Any]
    born_at: datetime
    """Nothing that was recorded earlier is this run's."""
    began_at: datetime
    ended_at: datetime | None
    timed_out: bool
    tasks: list[StoredTask]
    read_at: datetime

    def stages_of(self, source: Source) -> dict[str, StoredTask]:
        split = ((*each.task_id.rpartition("."), each) for each in self.tasks if each.is_stage)
        return {stage: task for group, _, stage, task in split if group == source.group}
