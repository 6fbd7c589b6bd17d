"""Refuses data on one machine's disk when tasks may run on several."""

import os

from airflow.configuration import conf

from patternops_core.contracts.plan import Plan
from patternops_core.definition.problems import UsageError, listed
from patternops_core.registry import providers

_ONE_MACHINE = ("LocalExecutor",)


def refuse_unshared_disk(plan: Plan) -> None:
    # The first executor listed is the default, and it may be written as `team=alias:module.Class`.
    default = conf.get("core", "executor").split(";")[0].split(",")[0].strip()
    name = default.rpartition("=")[2].rpartition(":")[2].rpartition(".")[2]
    environment = plan.environment
    if name in _ONE_MACHINE or environment.shared_disk:
        return
    if local := _on_local_disk(plan):
        raise UsageError(
            f"{plan.file.name}: {name} runs tasks on several machines, but local disk holds {listed(local)}, "
            "so one stage would not see another's work. In the profile (patternops.yaml), use S3 for "
            "`store`, PostgreSQL for `state` and a reference for `mask_key`; or put `home` on a disk that "
            "every worker mounts, and say so with `shared_disk: true`."
        )


def _on_local_disk(plan: Plan) -> list[str]:
    environment, (kind, store) = plan.environment, plan.environment.keeper
    masks = any(column.mask for stage in plan.stages.values() for column in stage.definition.columns.values())
    shared = {
        "store": providers.resolve(kind, store.type).is_shared(store.options),
        "state": not (environment.state_url or "sqlite:").startswith("sqlite:"),
        "mask_key": not masks or environment.mask_key or os.environ.get("PATTERNOPS_MASK_KEY"),
    }
    return [name for name, is_shared in shared.items() if not is_shared]
