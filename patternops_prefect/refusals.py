"""Refuses what Prefect cannot do, and data on a disk that ends with its flow run."""

from prefect import get_client
from prefect.client.schemas.objects import FlowRun

from patternops_core.compiler.durability import refuse_containers, refuse_replaced_folders
from patternops_core.compiler.local_data import local_data
from patternops_core.contracts.plan import Plan
from patternops_core.definition.problems import DefinitionError
from patternops_core.definition.reader import read_leniently

_ON_THE_WORKERS_DISK = ("process", "prefect-agent")


def refuse_temporary_disk(plan: Plan, run: FlowRun) -> None:
    """Fail the run if its work pool would lose the pipeline's datasets, state, mask key or outputs."""
    data = local_data(plan)
    if data and run.work_pool_name:
        with get_client(sync_client=True) as client:
            kind = client.read_work_pool(run.work_pool_name).type
        if kind not in _ON_THE_WORKERS_DISK:
            refuse_containers(plan, data, f"a `{kind}` work pool gives each run its own container")
    refuse_replaced_folders(plan, data)


def refuse_unsupported(plan: Plan, *, with_schedule: bool) -> None:
    """Report each such thing at its place in the file."""
    refusals: dict[tuple[str, ...], str] = {}
    if any(stage.placement for stage in plan.stages.values()):
        refusals[("pipeline",)] = (
            "the profile places its stages in zones, but Prefect runs all of a flow's tasks on one worker; "
            "use a profile without `zones`"
        )
    if with_schedule and plan.definition.schedule.on_arrival:
        refusals["schedule", "on_arrival"] = (
            "Prefect cannot watch for arrivals; use `cron`, or `patternops run --follow`"
        )
    if with_schedule and plan.definition.schedule.catch_up == "all":
        refusals["schedule", "catch_up"] = (
            "Prefect makes no runs for past ticks; use `latest`, and `patternops backfill` for the others"
        )
    if refusals:
        document = read_leniently(plan.file).document
        for place, message in refusals.items():
            document.report(place, message)
        raise DefinitionError(document.problems)
