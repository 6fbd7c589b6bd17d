"""Refuses data on one machine's disk when tasks may run on several."""

from airflow.configuration import conf

from patternops_core.contracts.plan import Plan
from patternops_core.definition.problems import UsageError

_ONE_MACHINE = ("LocalExecutor",)


def refuse_unshared_disk(plan: Plan) -> None:
    # The first executor listed is the default, and it may be written as `team=alias:module.Class`.
    default = conf.get("core", "executor").split(";")[0].split(",")[0].strip()
    name = default.rpartition("=")[2].rpartition(":")[2].rpartition(".")[2]
    if name not in _ONE_MACHINE and not plan.environment.shared_disk:
        raise UsageError(
            f"{plan.file.name}: {name} runs tasks on several machines, but the store and the state are "
            "on local disk, so one stage would not see another's rows. Put `home` on a disk that every "
            "worker mounts, and say so with `shared_disk: true` in the profile (patternops.yaml)."
        )
