"""What `make test-airflow-3.1` and `make test-airflow-3.2` run. Its name keeps it out of `make test`."""

from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from patternops_airflow.release import is_before
from patternops_core.services.setup.sandbox import start_sandbox
from tests.orchestrators.airflow.test_scheduler_live import (  # noqa: F401
    test_a_killed_task_is_retried,
    test_a_terminal_error_is_not_retried,
    test_a_transient_error_is_retried_by_airflow_with_the_policys_delays,
    test_fail_soft_behaves_as_it_does_locally,
    test_max_concurrent_is_a_pool_that_comes_into_being_holds_and_follows_the_profile,
)
from tests.support import scenarios
from tests.support.airflow import Airflow
from tests.support.arriving import arriving_project
from tests.support.project import eventually


@pytest.fixture(scope="module")
def airflow(tmp_path_factory):
    project = scenarios.scenario_project(tmp_path_factory.mktemp("dags"))
    arriving_project(project.root / "arriving")
    project.write("broken.yaml", "pipeline: broken\nstages:\n  s: {acquire: {object: a.csv}, colums: {}}\n")
    header = 'schedule: {cron: "0 2 * * *", catch_up: latest}'
    project.pipeline("s: {transform: select 1 as n}", name="nightly", header=header)
    with start_sandbox("airflow", project.root, port=0) as sandbox:
        airflow = Airflow(sandbox, project)
        for dag in ("killed", "terminal", "transient", "soft"):
            airflow.trigger(dag, dag)
        yield airflow


def import_error(airflow, file):
    """Under the bundle, Airflow names the file's stub."""
    name = f"{file}.py" if is_before(3, 2) else file

    def errors():
        return {
            each["filename"]: each["stack_trace"] for each in airflow.call("importErrors")["import_errors"]
        }

    return eventually(lambda: errors().get(name))


def test_a_pipeline_file_is_scheduled_and_a_broken_one_is_its_own_import_error(airflow):
    assert airflow.ended("nightly", run_type="scheduled")["state"] == "success"
    assert airflow.project.column("from nightly.s") == [1]
    assert "broken.yaml:3:33: unknown key `colums`" in import_error(airflow, "broken.yaml")


def test_airflows_own_backoff_stands_in(airflow):
    backoff = airflow.call("dags/transient/tasks/wobbly")["retry_exponential_backoff"]

    assert (backoff is True) if is_before(3, 2) else backoff == 2  # A factor of 1 would equal True.


def test_running_on_arrival_is_refused(airflow):
    assert "needs the asset state store of Airflow 3.3" in import_error(airflow, "arriving/arriving.yaml")


def test_the_tab_shows_a_run_to_those_who_are_logged_in(airflow):
    airflow.ended("terminal")
    address, opener = f"{airflow.sandbox.url}/patternops/dags/terminal", build_opener(ProxyHandler({}))

    with opener.open(Request(address, headers={"Authorization": f"Bearer {airflow.token}"})) as page:
        assert "the error is terminal" in page.read().decode()
    with pytest.raises(HTTPError, match="401"):
        opener.open(address)


def test_the_kubernetes_provider_merges_a_stages_size_into_its_pod(project):
    from airflow.providers.cncf.kubernetes.pod_generator import PodGenerator
    from airflow.serialization.serialized_objects import BaseSerialization
    from kubernetes.client import models

    from patternops_airflow import build_dag

    scaling = "{memory: {min: 500MB, max: 2GB}, threads: {min: 2, max: 4}, pod_overhead: 1GB}"
    project.write("patternops.yaml", f"profiles: {{a: {{scaling: {scaling}}}}}")
    config = build_dag(project.pipeline("s: {transform: select 1 as n}")).get_task("s").executor_config
    template = models.V1Pod(spec=models.V1PodSpec(containers=[models.V1Container(name="base", image="ours")]))

    stored = BaseSerialization.deserialize(BaseSerialization.serialize(config))
    (container,) = PodGenerator.reconcile_pods(template, PodGenerator.from_obj(stored)).spec.containers

    assert container.image == "ours"
    assert container.resources.requests == {"memory": "1500M", "cpu": "2"}
    assert container.resources.limits == {"memory": "3000M"}
    assert not (project.root / ".patternops").exists()
