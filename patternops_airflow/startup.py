"""Runs as Airflow starts, and patches some of its modules once they are imported. `internals` says why."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

_PATCHED = ("airflow.dag_processing.importers", "airflow.sdk.importers", "airflow.dag_processing.manager")


class _AfterImport:
    """Importing those modules here would be circular, and would slow every Airflow command."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in _PATCHED else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_then_patch(module: ModuleType) -> None:
                execute(module)
                from patternops_airflow.internals import patch

                patch(module)

            spec.loader.exec_module = execute_then_patch  # type: ignore[method-assign]
        return spec


def _share_ignore_syntax() -> None:
    """The core reads `.airflowignore` too, and cannot see airflow.cfg."""
    with suppress(Exception):  # Without it, an ignored duplicate is only reported.
        from airflow.configuration import conf

        if conf.get("core", "dag_ignore_file_syntax", fallback="glob") == "regexp":
            os.environ["AIRFLOW__CORE__DAG_IGNORE_FILE_SYNTAX"] = "regexp"


sys.meta_path.insert(0, _AfterImport())
_share_ignore_syntax()
