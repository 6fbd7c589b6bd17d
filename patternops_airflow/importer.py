"""Airflow's importer for pipeline files. It is registered in every Airflow process, so it imports little."""

import os
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from patternops_airflow.release import is_before

if TYPE_CHECKING:
    from airflow.sdk import DAG

    from patternops_core.compiler.project import Projects

_ENDINGS = [".yaml", ".yml", ".json"]
_LONGEST_PAUSE_SECONDS = 1


class _PipelineFiles:
    """A DagBag lists a folder and then imports each file. Those imports share one look at their project."""

    def __init__(self) -> None:
        self._listed: set[tuple[int, Path]] = set()
        self._shared: Projects | None = None
        self._last_shared = 0.0

    @classmethod
    def supported_extensions(cls) -> list[str]:
        return _ENDINGS

    def _pipelines_among(self, files: Iterable[Path], folder: Path) -> list[Path]:
        """Choose from what Airflow's own walk has found, which honours `.airflowignore`."""
        from patternops_core.definition.discovery import pipeline_name

        shown = (each for each in files if not any(p.startswith(".") for p in each.relative_to(folder).parts))
        found = [each for each in shown if pipeline_name(each) is not None]
        self._listed, self._shared = {(os.getpid(), each) for each in found}, None
        return found

    def _dags_of(self, file: Path) -> tuple[list["DAG"], list[str]]:
        """Give a pipeline's DAGs, or else its import error."""
        from patternops_airflow.dags import dag_of, lateness_dag
        from patternops_core.definition.discovery import absolute
        from patternops_core.definition.problems import DefinitionError, UsageError

        try:
            plan = self._projects(file).compile(absolute(file))
            dag = dag_of(plan, auto_register=False)
            return list(filter(None, [dag, dag and lateness_dag(plan, dag)])), []
        except Exception as error:  # Whatever it is, it is this file's import error and no other's.
            return [], [str(error) if isinstance(error, DefinitionError | UsageError) else repr(error)]

    def _projects(self, file: Path) -> "Projects":
        from patternops_airflow.dags import projects

        if (listed := (os.getpid(), file)) not in self._listed:  # It is imported again, or in a fork.
            return projects()
        self._listed.remove(listed)
        # A DagBag passes over files that it has already, and may come back to one much later.
        paused = time.monotonic() - self._last_shared > _LONGEST_PAUSE_SECONDS
        shared = projects() if paused or not self._shared else self._shared
        self._shared, self._last_shared = shared if self._listed else None, time.monotonic()
        return shared


if is_before(3, 4):  # Importers moved into the task SDK then, with another interface.
    from airflow.dag_processing.importers import AbstractDagImporter, DagImportError, DagImportResult

    class PipelineImporter(_PipelineFiles, AbstractDagImporter):
        def list_dag_files(self, directory: str | os.PathLike[str], safe_mode: bool = True) -> Iterator[str]:
            # Airflow's safe mode looks for Python, so it is off.
            files = super().list_dag_files(directory, safe_mode=False) if Path(directory).is_dir() else ()
            return map(str, self._pipelines_among(map(Path, files), Path(directory)))

        def import_file(
            self, file_path: str | Path, *, bundle_path: Path | None = None, **_: Any
        ) -> DagImportResult:
            from patternops_core.definition.discovery import pipeline_name

            path, relative = str(file_path), self.get_relative_path(file_path, bundle_path)
            if pipeline_name(Path(path)) is None:
                return DagImportResult(path, skipped_files=[path])
            dags, errors = self._dags_of(Path(path))
            for each in dags:
                each.fileloc, each.relative_fileloc = path, relative
            return DagImportResult(
                path, dags=dags, errors=[DagImportError(relative, each) for each in errors]
            )

else:
    from airflow.sdk import importers  # type: ignore[attr-defined]

    class PipelineImporter(_PipelineFiles, importers.AbstractDagImporter):  # type: ignore[no-redef, misc]
        def can_handle(self, definition: Any) -> bool:
            return importers.get_file_suffix(definition) in _ENDINGS

        def list_dag_definitions(self, bundle: Any, *, safe_mode: bool = True) -> Iterator[Any]:
            """List a folder for the dag-processor or a DagBag, or the one file that a process is to parse."""
            root = Path(bundle.path)
            files = (each.path for each in importers.find_file_dag_definitions(root, _ENDINGS))
            found = self._pipelines_among(files, root)
            if found and root.is_dir() and "airflow.dag_processing.manager" in sys.modules:
                from patternops_airflow.preloading import preload

                preload()
            return map(importers.FilesystemDagDefinition, found)

        def import_definition(self, definition: Any, bundle: Any) -> Any:
            dags, messages = self._dags_of(definition.path)
            errors = [importers.DagImportError(str(definition.path), each) for each in messages]
            return importers.DagImportResult(definition, dags=dags, errors=errors)

        def get_source_code(self, definition: Any, dag_id: str | None = None) -> Any:
            return importers.DagSourceCode(definition.read_bytes().decode(errors="replace"), "yaml")
