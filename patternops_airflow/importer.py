"""Airflow's importer for pipeline files. It is registered in every Airflow process, so it imports little."""

import os
from collections.abc import Iterator
from pathlib import Path

from airflow.dag_processing.importers import AbstractDagImporter, DagImportError, DagImportResult


class PipelineImporter(AbstractDagImporter):
    @classmethod
    def supported_extensions(cls) -> list[str]:
        return [".yaml", ".yml", ".json"]

    def list_dag_files(self, directory: str | os.PathLike[str], safe_mode: bool = True) -> Iterator[str]:
        from patternops_core.definition.discovery import pipeline_name

        # Airflow's own walk honours .airflowignore. Its safe mode looks for Python, so it is off.
        for found in super().list_dag_files(directory, safe_mode=False) if Path(directory).is_dir() else ():
            hidden = any(part.startswith(".") for part in Path(found).relative_to(directory).parts)
            if not hidden and pipeline_name(Path(found)) is not None:
                yield found

    def import_file(
        self,
        file_path: str | Path,
        *,
        bundle_path: Path | None = None,
        bundle_name: str | None = None,
        safe_mode: bool = True,
    ) -> DagImportResult:
        from patternops_airflow.dags import build_dag
        from patternops_core.definition.discovery import pipeline_name
        from patternops_core.definition.problems import DefinitionError, UsageError

        result = DagImportResult(file_path=str(file_path))
        relative = self.get_relative_path(file_path, bundle_path)
        if pipeline_name(Path(file_path)) is None:
            result.skipped_files.append(str(file_path))
            return result
        try:
            dag = build_dag(Path(file_path).absolute(), auto_register=False)
        except Exception as error:  # Whatever it is, it is this file's import error and no other's.
            expected = isinstance(error, DefinitionError | UsageError)
            result.errors.append(DagImportError(relative, str(error) if expected else repr(error)))
            return result
        if dag is not None:
            dag.fileloc, dag.relative_fileloc = str(file_path), relative
            result.dags.append(dag)
        return result
