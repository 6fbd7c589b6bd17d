"""Airflow refuses a pipeline that keeps data where the deployment would lose it."""

import json
import subprocess

import pytest
from airflow.dag_processing.dagbag import DagBag
from airflow.sdk import DAG

from patternops_airflow import build_dag, build_task_group
from patternops_airflow.executors import refuse_unshared_disk_in_task
from patternops_core.definition.problems import UsageError
from tests.support.advice import advised_profiles, follow_advice
from tests.support.project import Project

pytestmark = pytest.mark.airflow

MASKED = "s: {transform: select 'a' as email, columns: {email: {type: text, mask: hash}}}\n"
SERVERS = "store: {type: delta, path: 's3://lake/a'}, state: {url: 'postgresql://db/a'}"
BUNDLES = {
    "git": "airflow.providers.git.bundles.git.GitDagBundle",
    "s3": "airflow.providers.amazon.aws.bundles.s3.S3DagBundle",
    "dags": "airflow.dag_processing.bundles.local.LocalDagBundle",
}


@pytest.fixture
def storage(tmp_path, monkeypatch):
    bundles = [{"name": name, "classpath": classpath, "kwargs": {}} for name, classpath in BUNDLES.items()]
    monkeypatch.setenv("AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST", json.dumps(bundles))
    monkeypatch.setenv("AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_STORAGE_PATH", str(tmp_path))
    monkeypatch.delenv("PATTERNOPS_MASK_KEY")
    return tmp_path


@pytest.fixture
def bundled(storage):
    return Project(storage / "git/versions/abc")


def write(project, settings, to=None):
    project.write("patternops.yaml", f"profiles: {{live: {{{settings}}}}}")
    published = (
        f"out: {{publish: {{dataset: s, to: {to}, object: t, write: {{mode: replace}}}}}}" if to else ""
    )
    return project.pipeline(MASKED + published)


def refusal(path):
    with pytest.raises(UsageError) as caught:
        build_dag(path)
    return str(caught.value)


@pytest.mark.parametrize("folder", ["git/versions/abc/dags", "git/tracking_repo", "s3"])
def test_the_default_home_is_refused_in_a_bundle_however_the_pipeline_is_loaded(storage, folder):
    project = Project(storage / folder)
    path = project.pipeline(MASKED)

    (error,) = DagBag(project.root).import_errors.values()

    assert "the datasets, the state database and the generated mask key would be lost" in error
    assert advised_profiles(error) == [{"profiles": {"prod": {"home": "/mnt/patternops"}}}]
    assert refusal(path) in error
    with pytest.raises(UsageError, match="DAG bundle"), DAG("own"):
        build_task_group(path)


@pytest.mark.parametrize(
    ("settings", "to", "lost"),
    [
        ("home: data", None, "the datasets, the state database and the generated mask key"),
        ("home: ../shared, shared_disk: true", None, "the datasets, the state database and the generated mask key"),
        ("home: '${env:HERE}'", None, "the datasets, the state database and the generated mask key"),
        ("home: /var/a, store: {type: delta, path: lake}", None, "the datasets"),
        ("home: /var/a, store: {type: delta, path: 'a/${file:b}'}", None, "the datasets"),
        ("home: /var/a, state: {url: 'sqlite:///a.db'}", None, "the state database"),
        ("home: /var/a, state: {url: 'sqlite:///${env:HERE}/a.db'}", None, "the state database"),
        (SERVERS, None, "the generated mask key"),
        ("home: /var/a, connections: {c: {type: files, path: out}}", "c", "what `out` publishes"),
        ("home: /var/a, connections: {c: {type: sql, url: 'sqlite:///a.db'}}", "c", "what `out` publishes"),
    ],
)  # fmt: skip
def test_each_thing_kept_in_a_bundle_is_refused_until_the_advice_is_followed(
    bundled, storage, monkeypatch, settings, to, lost
):
    monkeypatch.setenv("HERE", str(bundled.root / "private-name"))
    path = write(bundled, settings, to)

    message = refusal(path)

    assert f"DAG bundle `git`, so {lost} would be lost" in message
    assert "private-name" not in message
    follow_advice(bundled, message, storage / "disk")
    assert build_dag(path).dag_id == "p"


def test_a_file_published_beside_the_pipeline_is_refused(bundled):
    message = refusal(write(bundled, "home: /var/a", "local"))

    connections = {"exports": {"type": "files", "path": "/mnt/patternops-exports"}}
    assert advised_profiles(message) == [{"profiles": {"live": {"connections": connections}}}]
    assert "In `out`, publish with `to: exports`" in message


def test_an_iceberg_catalog_and_warehouse_are_outputs():
    from patternops_core.providers.iceberg.provider import PROVIDER

    local = {"catalog": "sql", "url": "sqlite:///c.db", "warehouse": "file:///w"}

    assert PROVIDER.local_paths(local) == {"url": "c.db", "warehouse": "/w"}
    assert PROVIDER.local_paths(local | {"url": "postgresql://db/c", "warehouse": "s3://w"}) == {}


@pytest.mark.parametrize(
    ("settings", "to"),
    [
        ("home: /var/a", None),
        ("home: ~/a", None),
        ("home: linked", None),
        ("home: '${env:ONLY_ON_WORKERS}'", None),
        (SERVERS + ", mask_key: '${env:KEY}'", None),
        ("home: /var/a, connections: {c: {type: files, path: 's3://out'}}", "c"),
        ("home: /var/a, connections: {read_only: {type: sql, url: 'sqlite:///a.db'}}", None),
    ],
)
def test_a_bundle_may_keep_its_data_elsewhere(bundled, storage, settings, to):
    (bundled.root / "linked").symlink_to(storage / "disk")

    assert build_dag(write(bundled, settings, to)).dag_id == "p"


@pytest.mark.parametrize("folder", ["dags", "elsewhere", "0" * 40])
def test_an_ordinary_folder_keeps_its_data(storage, folder):
    assert build_dag(write(Project(storage / folder), "", "local")).dag_id == "p"


def test_a_task_follows_the_references_that_parsing_cannot(bundled):
    write(bundled, "home: '${orchestrator:disk:path}'")
    assert build_dag(bundled.root / "p.yaml")

    refuse_unshared_disk_in_task(bundled.plan(), "s", lambda name: "/var/a")
    with pytest.raises(UsageError, match="would be lost"):
        refuse_unshared_disk_in_task(bundled.plan(), "s", lambda name: "data")


def test_a_worktree_named_after_its_commit_is_refused_but_a_developers_is_not(project, tmp_path):
    def git(*arguments):
        command = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com", *arguments]
        return subprocess.check_output(command, cwd=project.root, text=True).strip()

    project.pipeline(MASKED)
    git("init", "-q"), git("add", "."), git("commit", "-qm", "First")
    for link, name in (("synced", git("rev-parse", "HEAD")), ("own", "feature")):
        git("worktree", "add", "-q", "--detach", f".worktrees/{name}")
        (tmp_path / link).symlink_to(project.root / ".worktrees" / name)

    assert "git-sync gives each commit a folder of its own" in refusal(tmp_path / "synced/p.yaml")
    assert build_dag(tmp_path / "own/p.yaml")


def test_several_machines_cannot_keep_state_in_sqlite_behind_a_reference(project, monkeypatch):
    monkeypatch.setenv("AIRFLOW__CORE__EXECUTOR", "CeleryExecutor")
    monkeypatch.setenv("STATE", "sqlite:////var/state.db")
    path = write(project, "store: {type: delta, path: 's3://lake/a'}, state: {url: '${env:STATE}'}")

    assert "own copy of the state database" in refusal(path)


def test_a_pod_cannot_publish_to_its_own_disk_though_a_celery_worker_can(project, monkeypatch):
    path = write(project, SERVERS + ", connections: {c: {type: files, path: /var/out}}", "c")

    monkeypatch.setenv("AIRFLOW__CORE__EXECUTOR", "CeleryExecutor")
    assert build_dag(path)
    monkeypatch.setenv("AIRFLOW__CORE__EXECUTOR", "KubernetesExecutor")
    follow_advice(project, refusal(path), "/mnt")
    assert build_dag(path)
