"""The fallback that uses Airflow's public API alone: a bundle with a Python stub for each pipeline file."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from airflow.configuration import conf
from airflow.dag_processing.bundles.base import BaseDagBundle
from airflow.sdk import get_parsing_context

from patternops_core import disk
from patternops_core.compiler.cache.folder import CacheFolder
from patternops_core.compiler.names import NameIndex
from patternops_core.definition.discovery import absolute, pipeline_files

_STUB = """\
# An Airflow DAG, written by PatternOps. Edit the pipeline file instead.
from patternops_airflow import build_dag

dag = build_dag({path!r}, profile={profile!r})
"""


class PipelineBundle(BaseDagBundle):
    """The pipelines under `path` (default: the dags folder), and nothing else that lies there."""

    supports_versioning = False

    def __init__(self, *, path: str | None = None, profile: str | None = None, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._source = absolute(path or conf.get("core", "dags_folder"))
        self._profile = profile

    @property
    def path(self) -> Path:
        # Airflows that share a machine share this folder, so the name tells their sources apart.
        return (
            self.base_dir
            / f"stubs-{hashlib.sha256(f'{self._source}{self._profile}'.encode()).hexdigest()[:12]}"
        )

    def get_current_version(self) -> None:
        return None

    def initialize(self) -> None:
        # A worker only initialises, and needs the stub of its own DAG.
        if files := self._files_of_task():
            self._write_stubs(files, remove_others=False)
        else:
            self.refresh()
        super().initialize()

    def refresh(self) -> None:
        self._write_stubs(pipeline_files(self._source), remove_others=True)

    def _files_of_task(self) -> list[Path]:
        task = get_parsing_context()
        if not (task.dag_id and task.task_id):
            return []
        return NameIndex(self._source, CacheFolder.configured()).find(task.dag_id.removesuffix(".late"))

    def _write_stubs(self, files: Iterable[Path], *, remove_others: bool) -> None:
        stubs = {
            self.path / f"{file.relative_to(self._source)}.py": _STUB.format(
                path=str(file), profile=self._profile
            )
            for file in files
        }
        with self.lock():
            self.path.mkdir(parents=True, exist_ok=True)
            for stale in set(self.path.rglob("*.py")) - stubs.keys() if remove_others else ():
                stale.unlink()
            for stub, text in stubs.items():
                if not stub.exists() or stub.read_text(encoding="utf-8") != text:
                    with disk.replacing(stub) as draft:
                        draft.write_text(text, encoding="utf-8")
