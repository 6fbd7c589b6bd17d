"""What depends on Airflow's executors: a zone's queue, a pod's size, and whether tasks share a disk."""

import re
from collections.abc import Callable
from functools import lru_cache
from json import loads
from pathlib import Path
from tempfile import gettempdir
from typing import Any

from airflow.configuration import conf
from airflow.sdk import get_parsing_context

from patternops_core.compiler.durability import refuse_replaced_folders, refuse_several_machines
from patternops_core.compiler.local_data import LocalData, local_data
from patternops_core.compiler.pods import pod_resources
from patternops_core.contracts.plan import Plan, StagePlan
from patternops_core.definition.problems import UsageError

_ONE_MACHINE = ("LocalExecutor",)
_CONTAINER_PER_TASK = re.compile("Kubernetes|Ecs|Batch|Lambda")


def refuse_unshared_disk(plan: Plan) -> None:
    """Check a plan as its DAG is parsed, when only `${env:...}` references can be followed."""
    _refuse(plan, local_data(plan))


def refuse_unshared_disk_in_task(plan: Plan, stage: str, secret: Callable[[str], str]) -> None:
    """Check it again in a task, which can follow every reference that its own stage needs."""
    from patternops_core.runtime.secrets import Secrets

    _refuse(plan, local_data(plan, Secrets(plan.environment.root, secret).resolve, [stage]))


def executor_classes() -> list[str]:
    """The default comes first. Each may be written as `team=alias:module.Class`."""
    entries = conf.get("core", "executor").replace(";", ",").split(",")
    return [each.rpartition("=")[2].rpartition(":")[2].rpartition(".")[2].strip() for each in entries]


def _refuse(plan: Plan, data: list[LocalData]) -> None:
    name = executor_classes()[0]
    if _CONTAINER_PER_TASK.search(name):
        refuse_several_machines(plan, data, f"{name} runs tasks in separate containers")
    elif name not in _ONE_MACHINE:
        # A worker's disk lasts, so it may be where an output belongs.
        own = [each for each in data if each.kind != "output"]
        refuse_several_machines(plan, own, f"{name} runs tasks on several machines")
    storage = conf.get("dag_processor", "dag_bundle_storage_path", fallback=None)
    bundles = conf.get("dag_processor", "dag_bundle_config_list", fallback=None)
    refuse_replaced_folders(plan, data, _bundle_folders(storage, bundles))


@lru_cache(maxsize=1)
def _bundle_folders(storage: str | None, bundles: str | None) -> dict[Path, str]:
    """Git, S3 and GCS bundles all keep their files in the storage folder, under the bundle's name."""
    root = Path(storage) if storage else Path(gettempdir(), "airflow", "dag_bundles")
    return {
        (root / each["name"]).resolve(): f"Airflow replaces the files of the DAG bundle `{each['name']}`"
        for each in loads(bundles or "[]")
        if not each["classpath"].endswith((".LocalDagBundle", ".PipelineBundle"))
    }


_CELERY, _EDGE = "CeleryExecutor", "EdgeExecutor"
_LISTED_AS = {_CELERY: _CELERY, _EDGE: f"airflow.providers.edge3.executors.{_EDGE}"}


def routing(plan: Plan, stage: StagePlan) -> dict[str, Any]:
    """The operator's arguments. Other executors ignore queues, and would run the stage just anywhere."""
    # A worker has its task already, and need not be told which executors there are.
    if stage.placement is None or get_parsing_context().task_id is not None:
        return {}
    zone = stage.placement.zone
    suitable = (_CELERY, _EDGE) if zone.inbound else (_EDGE,)
    for executor in suitable:
        if executor in executor_classes():
            return {"queue": zone.name, "executor": executor}
    raise UsageError(
        f"{plan.file.name}: `{stage.name}` is placed in the {'' if zone.inbound else 'one-way '}zone "
        f"`{zone.name}`, which none of Airflow's executors serves. Add {_LISTED_AS[suitable[0]]} to "
        "[core] executor, or use a profile without `zones`."
    )


def pod_arguments(plan: Plan, stage: StagePlan) -> dict[str, Any]:
    """Tell the Kubernetes executor the size of a stage's pod. Other executors ignore it."""
    # On a worker the pod exists already, and the client takes long to import.
    if not plan.environment.scaling or get_parsing_context().task_id:
        return {}
    if not (resources := pod_resources(plan, stage)):
        return {}
    try:
        from kubernetes.client import models
    except ImportError:
        raise UsageError(
            "`scaling.pod_overhead` is for the Kubernetes executor; "
            "remove it, or run: pip install apache-airflow-providers-cncf-kubernetes"
        ) from None
    container = models.V1Container(name="base", resources=models.V1ResourceRequirements(**resources))
    return {"executor_config": {"pod_override": models.V1Pod(spec=models.V1PodSpec(containers=[container]))}}
