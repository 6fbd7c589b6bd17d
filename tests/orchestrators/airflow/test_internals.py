"""Airflow's private API is still as `internals.py` takes it to be. The live tests show that it works."""

import ast
import inspect
import subprocess
import sys
from pathlib import Path

import pytest

from patternops_airflow import internals
from patternops_airflow.release import is_before

pytestmark = pytest.mark.airflow

PUBLIC = (
    *("airflow", "airflow.sdk", "airflow.sdk.exceptions", "airflow.exceptions", "airflow.configuration"),
    *("airflow.listeners", "airflow.plugins_manager", "airflow.triggers.base", "airflow.timetables.base"),
    *("airflow.timetables.trigger", "airflow.dag_processing.bundles.base"),
    *("airflow.providers.openlineage", "airflow.providers.openlineage.extractors"),
)


def test_only_the_importer_imports_anything_else_that_is_private():
    private = {
        file.name
        for file in Path(internals.__file__).parent.glob("*.py")
        for each in ast.walk(ast.parse(file.read_text()))
        if isinstance(each, ast.ImportFrom)
        and each.module.startswith("airflow")
        and each.module not in PUBLIC
    }

    assert private == {"internals.py", "importer.py"}


def test_the_dag_processor_is_patched_as_airflow_starts():
    script = """
from airflow.dag_processing import dagbag, manager
assert type(dagbag.get_importer_registry().get_importer("a.yaml")).__name__ == "PipelineImporter"
for name in {"list_py_file_paths", "update_dag_parsing_results_in_db"} & vars(manager).keys():
    assert getattr(manager, name).__code__.co_filename.endswith("internals.py")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)

    assert done.returncode == 0, done.stderr


def test_the_dag_processor_calls_what_is_patched_and_names_the_dags_and_the_session():
    from airflow.dag_processing import manager

    calls = {
        each.func.id: {keyword.arg for keyword in each.keywords}
        for each in ast.walk(ast.parse(inspect.getsource(manager)))
        if isinstance(each, ast.Call) and isinstance(each.func, ast.Name)
    }

    assert ("list_py_file_paths" if is_before(3, 4) else "get_importer_registry") in calls
    assert {"dags", "session"} <= calls["update_dag_parsing_results_in_db"]


def test_the_models_and_functions_have_what_is_asked_of_them():
    from airflow.dag_processing.bundles.manager import DagBundlesManager
    from airflow.models import DagModel, DagRun, Pool, TaskInstance
    from airflow.models.dagbag import DBDagBag
    from airflow.models.errors import ParseImportError
    from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

    used = {
        DagModel: "bundle_name bundle_version",
        DagRun: "run_after queued_at start_date end_date updated_at run_type conf created_dag_version",
        Pool: "get_pool pool slots description include_deferred",
        TaskInstance: "operator state try_number queued_dttm start_date end_date",
        ParseImportError: "bundle_name filename stacktrace",
    }

    assert [name for model, names in used.items() for name in names.split() if not hasattr(model, name)] == []
    inspect.signature(DBDagBag(load_op_links=False).get_latest_version_of_dag).bind("dag", session=None)
    inspect.signature(DagBundlesManager.get_bundle).bind(None, "name", "version")
    inspect.signature(RuntimeTaskInstance.get_dr_count).bind("dag", states=None)
    assert all(map(callable, internals.access_checks()))
