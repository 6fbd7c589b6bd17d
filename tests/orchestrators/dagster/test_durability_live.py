"""A Dagster step refuses to keep data on a disk that ends with its container.

The instances are real, and so is their configuration. No container is started.
"""

import sys
from types import ModuleType

import dagster as dg
import pytest
from dagster._core.definitions.job_base import InMemoryJob
from dagster._core.execution.api import execute_run
from dagster._core.instance import InstanceRef

from patternops_dagster import load_definitions
from tests.support.advice import advised_profiles, follow_advice

pytestmark = pytest.mark.dagster

K8S = {"run_launcher": {"module": "dagster_k8s", "class": "K8sRunLauncher"}}


class LoggingLauncher(dg.DefaultRunLauncher):
    pass


@pytest.fixture(autouse=True)
def pipeline(project):
    project.pipeline("s: {transform: select 1 as n, write: {mode: append}}")


def failure(project, overrides=None, executor=None):
    """Run the pipeline's job, and return the reason if it fails."""
    job = load_definitions(project.root).resolve_job_def("p")
    job = job.with_executor_def(executor or dg.in_process_executor)
    with dg.instance_for_test(overrides) as instance:
        result = execute_run(InMemoryJob(job), instance.create_run_for_job(job), instance)
    failures = [each.step_failure_data.error.message for each in result.all_events if each.is_step_failure]
    assert result.success == (not failures)
    return failures[0] if failures else None


@pytest.mark.parametrize(
    ("module", "name", "reason"),
    [
        ("dagster_k8s.launcher", "K8sRunLauncher", "each run its own container"),
        ("dagster_docker", "DockerRunLauncher", "each run its own container"),
        ("dagster_aws.ecs", "EcsRunLauncher", "each run its own container"),
        ("dagster_celery_k8s", "CeleryK8sRunLauncher", "each run its own container"),
        ("dagster_celery.launcher", "CeleryRunLauncher", "several machines"),
        ("company.launchers", "CloudRunLauncher", "may use several machines"),
    ],
)
def test_a_launcher_that_leaves_this_machine_is_refused_before_anything_is_written(
    project, module, name, reason
):
    assert reason in failure(project, {"run_launcher": {"module": module, "class": name}})
    assert not (project.root / ".patternops").exists()


@pytest.mark.parametrize("package", ["k8s", "docker", "aws.ecs", "celery_k8s", "celery_docker", "celery"])
def test_an_executor_that_leaves_this_machine_is_refused(project, package):
    def stand_in(context):
        return dg.in_process_executor.executor_creation_fn(context)

    stand_in.__module__ = f"dagster_{package}.executor"
    executor = dg.executor(config_schema=dg.in_process_executor.config_schema.as_field())(stand_in)

    assert "the datasets and the state database" in failure(
        project, executor=executor.configured({}, "renamed")
    )


@pytest.mark.parametrize(
    ("agent", "refused"),
    [("K8sUserCodeLauncher", True), ("ServerlessUserCodeLauncher", True), ("ProcessUserCodeLauncher", False)],
)
def test_dagster_plus_is_refused_unless_its_agent_is_local(project, monkeypatch, agent, refused):
    class StandIn(dg.DagsterInstance):
        def __init__(self, *arguments, user_code_launcher, **keywords):
            super().__init__(*arguments, **keywords)

        config_defaults = staticmethod(InstanceRef.config_defaults)

        @classmethod
        def config_schema(cls):
            return {"user_code_launcher": dg.Field(dg.Permissive())}

    module = ModuleType("dagster_cloud")
    module.DagsterCloudAgentInstance = StandIn
    monkeypatch.setitem(sys.modules, "dagster_cloud", module)
    overrides = {
        "instance_class": {"module": "dagster_cloud", "class": "DagsterCloudAgentInstance"},
        "user_code_launcher": {"class": agent},
    }

    assert ("Dagster+" in (failure(project, overrides) or "")) == refused


@pytest.mark.parametrize("launcher", [None, {"module": __name__, "class": "LoggingLauncher"}])
def test_a_local_instance_keeps_its_data_in_the_project(project, monkeypatch, launcher):
    monkeypatch.setenv("DAGSTER_CLOUD_DEPLOYMENT_NAME", "local")

    assert failure(project, launcher and {"run_launcher": launcher}) is None
    assert project.column("from p.s") == [1]


def test_with_the_advised_lines_runs_share_their_store(project, tmp_path):
    message = failure(project, K8S)
    servers, disk = (each["profiles"]["prod"] for each in advised_profiles(message))
    assert (list(servers), disk) == (["store", "state"], {"home": "/mnt/patternops", "shared_disk": True})

    follow_advice(project, message, tmp_path)

    assert [failure(project, K8S), failure(project, K8S)] == [None, None]
    assert project.column("from p.s") == [1, 1]


@pytest.mark.parametrize(
    ("settings", "lost"),
    [
        ("shared_disk: true", "the datasets and the state database"),
        ("home: DISK", "the datasets and the state database"),
        ("home: DISK, shared_disk: true, state: {url: '${orchestrator:state}'}", "the state database"),
    ],
)
def test_a_disk_lasts_only_if_it_is_shared_and_outside_the_image(
    project, tmp_path, monkeypatch, settings, lost
):
    monkeypatch.setenv("PATTERNOPS_CONNECTION_STATE", "sqlite:///state.db")
    project.write("patternops.yaml", f"profiles: {{a: {{{settings.replace('DISK', str(tmp_path))}}}}}")

    assert f"so {lost} would be lost" in failure(project, K8S)


def test_a_file_published_into_the_image_is_refused(project, tmp_path):
    project.write("patternops.yaml", f"profiles: {{a: {{home: {tmp_path}, shared_disk: true}}}}")
    project.pipeline("s: {transform: select 1 as n}\nout: {publish: {dataset: s, object: a.csv}}")

    assert "so what `out` publishes would be lost" in failure(project, K8S)


@pytest.mark.postgres
@pytest.mark.s3
def test_containers_need_no_disk_when_servers_keep_everything(project, postgres_state, bucket):
    store = bucket.place("delta", "store")
    project.write("patternops.yaml", f"profiles: {{a: {{store: {store}, state: {{url: '${{env:STATE}}'}}}}}}")

    assert failure(project, K8S) is None
    assert project.column("from p.s") == [1]
