"""A file in `.airflowignore` gives way to another of the same pipeline name."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from airflow.dag_processing.dagbag import DagBag

from patternops_airflow import PipelineBundle, build_dag
from patternops_core.compiler.cache.folder import CacheFolder
from patternops_core.compiler.project import Projects, compile_file
from patternops_core.definition.ignore_files import is_ignored
from patternops_core.definition.problems import DefinitionError
from tests.orchestrators.airflow.test_dags import on_worker

pytestmark = pytest.mark.airflow

OLD = "pipeline: up\nstages: {old: {transform: select 1 as n}}"


@pytest.fixture
def duplicates(project):
    project.write("patternops.yaml", "profiles: {dev: {}}")
    project.write(".airflowignore", "archive/\n")
    project.write("archive/up.yaml", OLD)
    project.write("live/up.yaml", "pipeline: up\nstages: {s: {transform: select 2 as n}}")
    project.pipeline("s: {transform: from up.s}", name="reader", header="schedule: {after: [up.s]}")
    return project


def test_the_dag_and_its_readers_come_from_the_file_that_is_not_ignored(duplicates):
    bag = DagBag(duplicates.root)

    assert (bag.import_errors, set(bag.dags)) == ({}, {"up", "reader"})
    assert bag.dags["up"].task_ids == ["s"]


@pytest.mark.parametrize("cache", ["off", "on"])
def test_a_worker_a_trigger_and_the_tab_choose_the_same_file(duplicates, monkeypatch, cache):
    if cache == "off":
        monkeypatch.setenv("PATTERNOPS_CACHE", "off")
    reader = duplicates.root / "reader.yaml"

    assert compile_file(duplicates.root / "live/up.yaml").name == "up"
    assert compile_file(reader).stages["s"].inputs == ("up.s",)
    assert Projects(None, CacheFolder.configured(), accepted=True).compile(reader).name == "reader"
    with on_worker("reader"):
        assert list(DagBag(reader).dags) == ["reader"]


def test_a_worker_does_not_stay_with_an_ignored_file_that_it_saw_first(duplicates, monkeypatch):
    monkeypatch.setattr("patternops_core.definition.discovery._UNCHANGED_FOR_NS", 0)
    live = duplicates.root / "live/up.yaml"
    text = live.read_text()
    live.unlink()
    assert "reader" not in DagBag(duplicates.root).dags
    live.write_text(text)

    with on_worker("reader"):
        assert list(DagBag(duplicates.root / "reader.yaml").dags) == ["reader"]


def test_the_bundle_leaves_out_only_the_duplicate(duplicates):
    duplicates.write("archive/alone.yaml", "pipeline: alone\nstages: {s: {transform: select 1}}")
    bundle = PipelineBundle(name="pipelines", path=str(duplicates.root))
    bundle.initialize()

    bag = DagBag(bundle.path)

    assert (bag.import_errors, set(bag.dags)) == ({}, {"up", "reader", "alone"})


def test_the_command_line_agrees_with_airflow(duplicates):
    duplicates.cli("run", ".")

    assert duplicates.column("from reader.s") == [2]


def test_an_ignored_file_can_be_loaded_from_python_and_read_by_others(duplicates):
    duplicates.write(".airflowignore", "live/\n")
    (duplicates.root / "archive/up.yaml").unlink()

    assert build_dag(duplicates.root / "live/up.yaml").dag_id == "up"
    assert list(DagBag(duplicates.root).dags) == ["reader"]


@pytest.mark.parametrize(("rules", "fix"), [("archive/", "rename one$"), ("archive/\nlive/", "with a dot")])
def test_python_cannot_load_a_duplicate_that_would_share_the_datasets(duplicates, rules, fix):
    duplicates.write(".airflowignore", rules)

    with pytest.raises(DefinitionError, match=f"(?m)duplicate pipeline name.*{fix}"):
        build_dag(duplicates.root / "archive/up.yaml")


@pytest.mark.parametrize(
    ("syntax", "rules"),
    [
        *(
            ("glob", rules)
            for rules in (
                "old", "old/", "/old", "old/*", "old/**", "**/old/a.yaml", "x/**/a.yaml", "*.yaml\n!a.yaml",
                "a.yaml/", "*_v[0-9].yaml  # Drafts.", "# old\n\n", "old\n!old/a.yaml", "x/old", "?.yaml",
            )
        ),
        *(("regexp", rules) for rules in ("old", "^old", r"_v\d", "x/old/a", "(", r"\.yaml$")),
    ],
)  # fmt: skip
def test_rules_are_read_as_airflow_reads_them(project, monkeypatch, syntax, rules):
    monkeypatch.setenv("AIRFLOW__CORE__DAG_IGNORE_FILE_SYNTAX", syntax)
    folders, names = ("", "old/", "sold/", "x/", "x/old/", "x/old/y/"), ("a.yaml", "b_v2.yaml", "own.yaml")
    files = [project.write(folder + name, OLD) for folder in folders for name in names]
    project.write(".airflowignore", rules)
    project.write("x/.airflowignore", "own.yaml")

    listed = set(map(Path, DagBag(project.root).file_last_changed))

    assert {file for file in files if not is_ignored(file)} == listed


def test_the_syntax_in_airflows_own_file_is_followed(duplicates, tmp_path):
    duplicates.write(".airflowignore", "^arch")
    (tmp_path / "airflow.cfg").write_text("[core]\ndag_ignore_file_syntax = regexp\n")
    script = "import airflow, sys, patternops_core.compiler.project as p; p.compile_file(sys.argv[1])"

    subprocess.run(
        [sys.executable, "-c", script, duplicates.root / "live/up.yaml"],
        env=os.environ | {"AIRFLOW_HOME": str(tmp_path)},
        check=True,
    )
