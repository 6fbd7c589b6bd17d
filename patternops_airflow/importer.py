"""Airflow's importer for pipeline files. It is registered in every Airflow process, so it imports little."""

import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from airflow.dag_processing.importers import AbstractDagImporter, DagImportError, DagImportResult

if TYPE_CHECKING:
    from patternops_core.compiler.project import Projects

_LONGEST_PAUSE_SECONDS = 1


class PipelineImporter(AbstractDagImporter):
    """A DagBag lists a folder and then imports each file. Those imports share one look at their project."""

    def __init__(self) -> None:
        self._listed: set[tuple[int, str]] = set()
        self._shared: Projects | None = None
        self._last_shared = 0.0

    @classmethod
    def supported_extensions(cls) -> list[str]:
        return [".yaml", ".yml", ".json"]

    def list_dag_files(self, directory: str | os.PathLike[str], safe_mode: bool = True) -> Iterator[str]:
        from patternops_core.definition.discovery import pipeline_name

        self._listed, self._shared = set(), None
        # Airflow's own walk honours .airflowignore. Its safe mode looks for Python, so it is off.
        for found in super().list_dag_files(directory, safe_mode=False) if Path(directory).is_dir() else ():
            hidden = any(part.startswith(".") for part in Path(found).relative_to(directory).parts)
            if not hidden and pipeline_name(Path(found)) is not None:
                self._listed.add((os.getpid(), found))
                yield found

    def import_file(
        self,
        file_path: str | Path,
        *,
        bundle_path: Path | None = None,
        bundle_name: str | None = None,
        safe_mode: bool = True,
    ) -> DagImportResult:
        from patternops_airflow.dags import dag_of, lateness_dag
        from patternops_core.definition.discovery import absolute, pipeline_name
        from patternops_core.definition.problems import DefinitionError, UsageError

        result = DagImportResult(file_path=str(file_path))
        relative = self.get_relative_path(file_path, bundle_path)
        if pipeline_name(Path(file_path)) is None:
            result.skipped_files.append(str(file_path))
            return result
        try:
            plan = self._projects(str(file_path)).compile(absolute(file_path))
            dag = dag_of(plan, auto_register=False)
            dags = [dag, dag and lateness_dag(plan, dag)]
        except Exception as error:  # Whatever it is, it is this file's import error and no other's.
            expected = isinstance(error, DefinitionError | UsageError)
            result.errors.append(DagImportError(relative, str(error) if expected else repr(error)))
            return result
        for each in filter(None, dags):
            each.fileloc, each.relative_fileloc = str(file_path), relative
            result.dags.append(each)
        return result

    def _projects(self, file: str) -> "Projects":
        from patternops_airflow.dags import projects

        if (listed := (os.getpid(), file)) not in self._listed:  # It is imported again, or in a fork.
            return projects()
        self._listed.remove(listed)
        # A DagBag passes over files that it has already, and may come back to one much later.
        paused = time.monotonic() - self._last_shared > _LONGEST_PAUSE_SECONDS
        shared = projects() if paused or not self._shared else self._shared
        self._shared, self._last_shared = shared if self._listed else None, time.monotonic()
        return shared
