"""Where a step runs: on its zone's Celery queue, and with a disk that lasts and that other steps see."""

from contextlib import suppress
from importlib import import_module

import dagster as dg

from patternops_core.compiler.durability import (
    refuse_containers,
    refuse_replaced_folders,
    refuse_several_machines,
)
from patternops_core.compiler.local_data import local_data
from patternops_core.contracts.plan import Plan, StagePlan
from patternops_core.definition.problems import UsageError
from patternops_dagster import internals

_CONTAINER_PACKAGES = (
    "dagster_aws",
    "dagster_celery_docker",
    "dagster_celery_k8s",
    "dagster_docker",
    "dagster_k8s",
)
_WORKER_PACKAGE = "dagster_celery"
_QUEUE_TAG = "dagster-celery/queue"


def queue_tags(stage: StagePlan) -> dict[str, str]:
    return {_QUEUE_TAG: stage.placement.zone.name} if stage.placement else {}


def refuse_wrong_place(plan: Plan, stage: StagePlan, context: dg.AssetExecutionContext) -> None:
    """Fail a step that would run outside its zone, or keep data on a disk that does not last."""
    _refuse_temporary_disk(plan, context)
    # Other executors ignore queues, and would bring the stage's rows to wherever the run was launched.
    if stage.placement and not _executor_package(context).startswith(_WORKER_PACKAGE):
        raise dg.Failure(
            f"{stage.dataset} is placed in the zone `{stage.placement.zone.name}`, which this run's executor "
            "does not serve. Give the code location `celery_executor`, or use a profile without `zones`.",
            allow_retries=False,
        )


def _refuse_temporary_disk(plan: Plan, context: dg.AssetExecutionContext) -> None:
    """Fail the step if its deployment would lose the pipeline's datasets, state, mask key or outputs."""
    from patternops_core.runtime.secrets import Secrets

    data = local_data(plan, Secrets(plan.environment.root).resolve)
    if not data:
        return
    executor, launcher = _executor_package(context), _launcher_package(context.instance)
    try:
        if _is_in_dagster_plus_container(context.instance):
            refuse_containers(plan, data, "Dagster+ runs code in containers that it replaces")
        elif executor in _CONTAINER_PACKAGES:
            refuse_containers(plan, data, f"the executor of `{executor}` gives each step its own container")
        elif launcher in _CONTAINER_PACKAGES:
            refuse_containers(
                plan, data, f"the run launcher of `{launcher}` gives each run its own container"
            )
        elif _WORKER_PACKAGE in (executor, launcher):
            own = [each for each in data if each.kind != "output"]
            refuse_several_machines(plan, own, "Celery's workers are on several machines")
        elif launcher != "dagster":
            refuse_several_machines(plan, data, f"the run launcher of `{launcher}` may use several machines")
        refuse_replaced_folders(plan, data)
    except UsageError as error:
        raise dg.Failure(str(error), allow_retries=False) from None


def _executor_package(context: dg.AssetExecutionContext) -> str:
    """Name the package of the run's executor. One that has been configured may have any name itself."""
    return _package(getattr(context.job_def.executor_def.executor_creation_fn, "__module__", ""))


def _launcher_package(instance: dg.DagsterInstance) -> str:
    module, name = internals.launcher_class(instance) or ("dagster", "DefaultRunLauncher")
    package = _package(module)
    if package not in ("dagster", _WORKER_PACKAGE, *_CONTAINER_PACKAGES):
        with suppress(Exception):  # Then it stays unknown, which is refused too.
            for base in getattr(import_module(module), name).__mro__:
                if base is dg.DefaultRunLauncher or _package(base.__module__) in _CONTAINER_PACKAGES:
                    return _package(base.__module__)
    return package


def _is_in_dagster_plus_container(instance: dg.DagsterInstance) -> bool:
    """Its variables prove nothing, since developers set them on their own machines."""
    module, config = internals.custom_instance(instance)
    if _package(module) != "dagster_cloud":
        return False
    agent = config.get("user_code_launcher") or {}
    return bool(agent.get("class") != "ProcessUserCodeLauncher")  # That is the local agent.


def _package(module: str) -> str:
    return module.partition(".")[0]
