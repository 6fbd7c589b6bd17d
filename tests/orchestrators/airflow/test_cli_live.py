"""Pipeline files under Airflow's own command line."""

import json
import os
import subprocess
import sys
from datetime import UTC, datetime

import pytest

from tests.support import scenarios
from tests.support.project import Project

pytestmark = [pytest.mark.airflow, pytest.mark.xdist_group("airflow_cli")]


@pytest.fixture(scope="module")
def airflow(tmp_path_factory):
    home = tmp_path_factory.mktemp("airflow")

    def command(*arguments, **environment):
        done = subprocess.run(
            [sys.executable, "-m", "airflow", *arguments],
            env=os.environ | {"AIRFLOW_HOME": str(home)} | environment,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr

    command("db", "migrate")
    return command


def test_dags_test_runs_a_bare_yaml(airflow, tmp_path):
    project = scenarios.scenario_project(tmp_path)
    conf = json.dumps({"factor": "2", "window_start": scenarios.PARITY_DAY})

    airflow("dags", "test", "parity", "--conf", conf, AIRFLOW__CORE__DAGS_FOLDER=str(tmp_path))

    assert project.column("select spent from parity.in_window order by id") == [5, 8]


def test_the_bundle_runs_pipelines_from_any_folder(airflow, project):
    project.pipeline("s: {transform: select $window_end as closes}", name="bundled")
    project.write("broken.yaml", "pipeline: [")
    bundle = {
        "name": "pipelines",
        "classpath": "patternops_airflow.PipelineBundle",
        "kwargs": {"path": str(project.root)},
    }

    airflow(
        "dags",
        "test",
        "bundled",
        "2024-05-05",
        AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST=json.dumps([bundle]),
    )

    assert project.column("from bundled.s") == [datetime(2024, 5, 5, tzinfo=UTC)]


def test_a_task_group_runs_inside_a_dag_of_ones_own(airflow, tmp_path):
    project = Project(tmp_path)
    project.pipeline(
        "s: {transform: select $n as n}\nt: {transform: from s}",
        header="parameters: {n: {type: integer, default: 1}}",
    )
    project.write(".airflowignore", "p.yaml")
    project.write(
        "host.py",
        """
        from airflow.sdk import DAG
        from patternops_airflow import build_task_group

        with DAG("host"):
            build_task_group("p.yaml")
        """,
    )

    airflow("dags", "test", "host", "--conf", '{"n": 7}', AIRFLOW__CORE__DAGS_FOLDER=str(tmp_path))

    assert project.rows("select n, starts_with(_run_id, 'host/') from p.t") == [(7, True)]
