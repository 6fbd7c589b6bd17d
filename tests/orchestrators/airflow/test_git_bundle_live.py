"""A real scheduler that runs each task from the folder of a commit, in a real Git DAG bundle."""

import json
import socket
import sqlite3
import subprocess
from contextlib import closing

import pytest

from patternops_core.services.setup.sandbox import start_sandbox
from tests.support.advice import follow_advice
from tests.support.airflow import Airflow
from tests.support.project import Project, eventually, hashed

pytestmark = [pytest.mark.airflow, pytest.mark.xdist_group("airflow_git")]

STAGES = """
people:
  acquire: {object: in/*.csv, incremental: files}
  columns: {id: integer, email: {type: text, mask: hash}}
orders:
  acquire: {from: shop, object: orders, incremental: {cursor: id}}
  columns: {id: integer}
  write: {mode: append}
"""


def commit(repository, number):
    """Commit one more file and one more order, and return the commit's hash."""
    repository.write(f"in/{number}.csv", f"id,email\n{number},ann@example.com\n")
    with closing(sqlite3.connect(repository.root / "shop.db")) as shop:
        shop.executescript(
            f"create table if not exists orders (id integer); insert into orders values ({number})"
        )
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com"]
    for command in ("init -q -b main", "add .", "commit -qm More", "rev-parse HEAD"):
        output = subprocess.check_output([*git, *command.split()], cwd=repository.root, text=True)
    return output.strip()


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    repository = Project(tmp_path_factory.mktemp("repository"))
    repository.write(
        "patternops.yaml", "profiles: {live: {connections: {shop: {type: sql, url: 'sqlite:///shop.db'}}}}"
    )
    repository.pipeline(STAGES)
    commit(repository, 1)
    return repository


@pytest.fixture(scope="module")
def listening():
    """Whether the API server was listening when each of Airflow's commands was started."""
    return {}


@pytest.fixture(scope="module")
def airflow(tmp_path_factory, repository, listening):
    def start(command, popen=subprocess.Popen, **options):
        with socket.socket() as probe:
            port = int(options["env"]["AIRFLOW__API__PORT"])
            listening[command[3]] = probe.connect_ex(("127.0.0.1", port)) == 0
        return popen(command, **options)

    project = Project(tmp_path_factory.mktemp("airflow"))
    bundle = {
        "name": "repo",
        "classpath": "airflow.providers.git.bundles.git.GitDagBundle",
        "kwargs": {"repo_url": str(repository.root), "tracking_ref": "main", "refresh_interval": 1},
    }
    project.write(
        ".patternops/.up/airflow/airflow.cfg",
        f"[dag_processor]\ndag_bundle_config_list = {json.dumps([bundle])}\nmin_file_process_interval = 3\n",
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("PATTERNOPS_MASK_KEY")
        patch.setattr(subprocess, "Popen", start)
        with start_sandbox("airflow", project.root, port=0) as sandbox:
            patch.undo()
            yield Airflow(sandbox, project)


def test_nothing_that_runs_tasks_starts_before_the_api_server_listens(airflow, listening):
    assert (listening["api-server"], listening["scheduler"], listening["triggerer"]) == (False, True, True)


def test_the_default_home_is_refused_and_with_the_advised_lines_commits_share_a_store(
    airflow, repository, tmp_path
):
    (error,) = eventually(lambda: airflow.call("importErrors")["import_errors"])
    assert "Airflow replaces the files of the DAG bundle `repo`" in error["stack_trace"]
    assert airflow.find("dags/p") is None
    follow_advice(repository, error["stack_trace"], tmp_path)

    for number in (2, 3):
        version = commit(repository, number)
        eventually(lambda: (airflow.find("dags/p") or {}).get("bundle_version") == version)  # noqa: B023
        assert airflow.run("p", f"commit_{number}")["state"] == "success"
        assert (airflow.sandbox.folder / "bundles/repo/versions" / version / "p.yaml").exists()

    for stage in ("people", "orders"):
        result = airflow.call(f"dags/p/dagRuns/commit_3/taskInstances/{stage}/xcomEntries/return_value")
        assert result["value"]["rows_written"] == 1
    email = hashed("ann@example.com", (tmp_path / "patternops/mask.key").read_text().strip())
    assert repository.rows("select id, email from p.people order by id") == [
        (1, email),
        (2, email),
        (3, email),
    ]
    assert repository.column("select id from p.orders order by id") == [1, 2, 3]
    assert len(repository.history()) == 2
    assert not list(airflow.sandbox.folder.glob("bundles/**/.patternops"))
