"""What the orchestrators are given for Kubernetes. No test has a cluster."""

import json
import sys

import pytest

from patternops_core.compiler.pods import SIZES_FILE, pod_resources
from patternops_core.definition.problems import UsageError

SCALING = "{memory: {min: 16MB, max: 2GB}, threads: {max: 4}, pod_overhead: 1GB}"
FIRST = {"requests": {"memory": "1016M", "cpu": "1"}, "limits": {"memory": "3000M"}}


@pytest.fixture
def path(project):
    project.write("patternops.yaml", f"profiles: {{a: {{scaling: {SCALING}}}}}")
    return project.pipeline(
        "s: {transform: 'select len(list(a * b)) as n from unnest(range(2000)) t(a), unnest(range(1000)) u(b)'}"
    )


def resources(project):
    plan = project.plan()
    return pod_resources(plan, plan.stages["s"])


@pytest.mark.airflow
def test_airflow_says_what_to_install_if_it_has_no_kubernetes_client(path, monkeypatch):
    from patternops_airflow import build_dag

    monkeypatch.setitem(sys.modules, "kubernetes.client", None)
    with pytest.raises(UsageError, match="pip install apache-airflow-providers-cncf-kubernetes"):
        build_dag(path)


@pytest.mark.dagster
def test_dagster_gets_the_tag_of_its_kubernetes_executor(project, path):
    from patternops_dagster.assets import stage_asset

    plan = project.plan()
    tags = stage_asset(plan, plan.stages["s"], None, lambda spec, stage: spec).op.tags

    assert json.loads(tags["dagster-k8s/config"]) == {"container_config": {"resources": FIRST}}


def test_requests_follow_the_saved_sizes_within_the_bounds(project, path):
    project.complete()
    assert resources(project) == FIRST

    decided = project.json("sizes", "--save")["sizes"]["p.s"]["size"]["megabytes"]

    assert decided > 20
    assert resources(project)["requests"]["memory"] == f"{1000 + decided}M"
    project.write("patternops.yaml", f"profiles: {{a: {{scaling: {SCALING.replace('2GB', '20MB')}}}}}")
    assert resources(project)["requests"]["memory"] == "1020M"
    project.write(SIZES_FILE, "<<<<<<< ours")
    with pytest.raises(UsageError, match="is damaged; delete it"):
        resources(project)
