"""What Airflow makes of pipeline files, through a real DagBag."""

import logging
import os
import subprocess
import sys
from contextlib import contextmanager
from types import ModuleType
from unittest import mock

import pendulum
import pytest
from airflow.dag_processing.dagbag import DagBag
from airflow.sdk.definitions._internal.dag_parsing_context import _airflow_parsing_context_manager
from airflow.timetables.base import TimeRestriction

from patternops_airflow import PipelineBundle, build_dag, internals
from patternops_core import disk
from tests.support import telemetry
from tests.support.arriving import arriving_project
from tests.support.project import REPOSITORY

pytestmark = pytest.mark.airflow


def test_the_examples_become_dags_with_assets_owner_tags_docs_and_parameters():
    bag = DagBag(REPOSITORY / "example_dags")

    assert (bag.import_errors, set(bag.dags)) == ({}, {"first", "payments"})
    dag = bag.dags["payments"]
    daily = dag.get_task("daily")
    assert (dag.owner, dag.tags, dag.timetable.summary) == ("finance", {"daily", "example"}, "0 2 * * *")
    assert (daily.upstream_task_ids, daily.retries) == ({"received", "merchants"}, 3)
    assert [asset.name for asset in daily.inlets + daily.outlets] == [
        "payments.received",
        "payments.merchants",
        "payments.daily",
    ]
    assert dag.get_task("report").outlets == []
    assert dag.params.dump() == {"min_amount": "0", "window_start": None, "_force": False}
    assert "Card payments" in dag.doc_md
    assert "group by all" in daily.doc_md


def test_a_broken_file_is_its_own_import_error_and_others_are_left_alone(project):
    project.pipeline(
        "s: {transform: select $n as n}", header="description: see notes.md\nparameters: {n: integer}"
    )
    project.pipeline("s: {transform: select nope()), }", name="broken")
    project.write(".airflowignore", "ignored*")
    for name in ("ignored.yaml", ".hidden/p.yaml"):
        project.write(name, "pipeline: [")
    project.write("data.json", "{}")

    bag = DagBag(project.root, bundle_path=project.root)

    assert (list(bag.dags), list(bag.import_errors)) == (["p"], ["broken.yaml"])


@pytest.mark.parametrize("syntax", ["glob", "regexp"])
def test_airflow_does_not_scan_the_home_folder(project, monkeypatch, syntax):
    monkeypatch.setenv("AIRFLOW__CORE__DAG_IGNORE_FILE_SYNTAX", syntax)
    disk.make_folder(project.root / "home")
    for name in ("dag.py", "home/a/dag.py", "home/.up/dag.py"):
        project.write(name, "raise ValueError('an airflow dag')")

    assert list(DagBag(project.root, bundle_path=project.root).import_errors) == ["dag.py"]


@pytest.mark.parametrize("executor", ["CeleryExecutor", "far:my.module.KubernetesExecutor,LocalExecutor"])
def test_local_disk_under_a_multi_machine_executor_is_refused_unless_shared(project, monkeypatch, executor):
    path = project.pipeline("s: {transform: select 1}")
    monkeypatch.setenv("AIRFLOW__CORE__EXECUTOR", executor)

    assert "`shared_disk: true`" in next(iter(DagBag(project.root).import_errors.values()))
    project.write("patternops.yaml", "profiles: {prod: {shared_disk: true}}")
    assert build_dag(path).dag_id == "p"


def test_the_timetable_fires_at_the_cores_ticks_from_the_first_whole_window(project):
    header = 'schedule: {cron: "30 2,3 * * *", timezone: Europe/Berlin, start: 2024-03-30}'
    dag = build_dag(project.pipeline("s: {transform: select 1}", header=header))

    fired, last = [], None
    for _ in range(4):
        info = dag.timetable.next_dagrun_info(
            last_automated_data_interval=last, restriction=TimeRestriction(dag.start_date, None, True)
        )
        fired.append(f"{info.run_after.in_timezone(pendulum.UTC):%d %H:%M}")
        last = info.data_interval

    assert fired == ["30 02:30", "31 01:00", "31 01:30", "01 00:30"]


def test_an_airflow_that_is_not_as_expected_gets_advice_and_is_left_alone(caplog):
    with caplog.at_level(logging.WARNING, "patternops"):
        internals.patch(ModuleType("airflow.sdk.importers"))
        internals.patch(ModuleType("airflow.dag_processing.manager"))

    assert "patternops_airflow.PipelineBundle" in caplog.text
    assert "airflow pools set" in caplog.text


def test_parsing_imports_no_engine_and_no_runtime_and_once_cached_no_sql_parser(tmp_path, tmp_path_factory):
    arriving = arriving_project(tmp_path_factory.mktemp("arriving"))
    script = f"""
import os, sys
from airflow.dag_processing.dagbag import DagBag
from airflow.plugins_manager import get_timetables_plugins

def refuse(*heavy):
    assert not [name for name in heavy if name in sys.modules], heavy & sys.modules.keys()

assert any("PipelineTimetable" in name for name in get_timetables_plugins())
refuse("patternops_core.definition", "patternops_core.compiler")
engines = ("duckdb", "deltalake", "pyarrow", "dagster", "patternops_core.runtime", "patternops_core.echo")
for heavy in (engines, (*engines, "patternops_core.sql")):
    if os.fork() == 0:
        assert len(DagBag({str(REPOSITORY / "example_dags")!r}).dags) == 2
        assert len(DagBag({str(arriving.root)!r}).dags) == 2
        refuse(*heavy)
        os._exit(0)
    assert os.wait()[1] == 0

from patternops_airflow.preloading import preload
preload()
assert "patternops_core.sql" in sys.modules
refuse(*engines)
"""
    environment = os.environ | {"PATTERNOPS_CACHE": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=environment)

    assert done.returncode == 0, done.stderr


@contextmanager
def on_worker(dag):
    with mock.patch.dict(os.environ), _airflow_parsing_context_manager(dag, "s"):  # It leaves variables set.
        yield


@pytest.fixture
def several(project):
    for name in ("up", "other", "another"):
        project.pipeline("s: {transform: select 1 as n}", name=name)
    project.pipeline("s: {transform: from up.s}", name="reader")
    return project


def test_a_worker_reads_its_own_file_and_those_that_it_depends_on(several, opened, compiled, monkeypatch):
    assert len(DagBag(several.root).dags) == len(compiled) == 4
    monkeypatch.setattr("patternops_core.compiler.names.named_files", None)  # No scan.

    for name, needed in {"other": {"other"}, "reader": {"reader", "up"}}.items():
        opened.clear()
        with on_worker(name):
            assert list(DagBag(several.root / f"{name}.yaml").dags) == [name]
        assert opened == needed
    assert len(compiled) == 4


def test_a_worker_with_no_cache_still_finds_what_it_reads(several, monkeypatch):
    monkeypatch.setenv("PATTERNOPS_CACHE", "off")

    with on_worker("reader"):
        assert list(DagBag(several.root / "reader.yaml").dags) == ["reader"]


def test_a_parse_of_one_file_sees_what_has_changed_since_the_folder_was_loaded(several):
    DagBag(several.root)
    several.write("another.yaml", "pipeline: other\nstages: {s: {transform: select 2}}")

    (error,) = DagBag(several.root / "other.yaml").import_errors.values()

    assert "duplicate pipeline name" in error


def test_on_a_worker_the_bundle_writes_only_the_stub_that_it_needs(several):
    bundle = PipelineBundle(name="pipelines", path=str(several.root))

    with on_worker("reader"):
        bundle.initialize()
        assert list(DagBag(bundle.path).dags) == ["reader"]


def test_the_bundle_keeps_one_stub_for_each_pipeline_file(project):
    gone = project.pipeline("s: {transform: select 1}", name="gone")
    bundle = PipelineBundle(name="pipelines", path=str(project.root))
    bundle.initialize()
    gone.unlink()
    project.write("deep/it's.yaml", "pipeline: new\nstages: {s: {transform: select 1}}")
    project.write("broken.yaml", "pipeline: [")

    bundle.refresh()

    bag = DagBag(bundle.path, bundle_path=bundle.path)
    assert (list(bag.dags), list(bag.import_errors)) == (["new"], ["broken.yaml.py"])


def test_a_dag_of_its_own_finds_a_pipeline_late_that_never_ran(project, monkeypatch):
    telemetry.late_project(project)
    monkeypatch.setenv("AIRFLOW__API__BASE_URL", "https://airflow.example/prod/")
    bundle = PipelineBundle(name="pipelines", path=str(project.root))
    with on_worker("p.late"):
        bundle.initialize()

    assert set(DagBag(project.root).dags) == {"p", "p.late"}
    dag = DagBag(bundle.path).dags["p.late"]
    assert (dag.timetable.summary, dag.is_paused_upon_creation) == ("15 * * * *", False)
    with telemetry.backend() as backend:
        monkeypatch.setenv("HOOK", backend.settings["HOOK"])
        assert dag.get_task("check").execute({}).startswith("late: it was due at")
    assert [(each["event"], each["link"]) for each in backend.messages] == [
        ("late", "https://airflow.example/prod/dags/p")
    ]
