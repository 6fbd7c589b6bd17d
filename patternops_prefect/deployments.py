"""Makes Prefect deployments of a file or a folder of pipelines."""

import logging
import os

from prefect.deployments.runner import RunnerDeployment
from prefect.schedules import Cron
from prefect.types.entrypoint import EntrypointType

from patternops_core.compiler.cache.folder import CacheFolder
from patternops_core.compiler.project import Projects, files_at
from patternops_core.contracts.plan import Plan
from patternops_core.definition.discovery import absolute
from patternops_core.definition.problems import DefinitionError
from patternops_core.policy.lateness import check_cron
from patternops_prefect.automation import deployment_name, schedules, triggers
from patternops_prefect.entrypoint import entrypoint_of
from patternops_prefect.flows import flow_of, lateness_flow
from patternops_prefect.refusals import refuse_unsupported

log = logging.getLogger("patternops")


def load_deployments(
    path: str | os.PathLike[str], *, profile: str | None = None, skip_broken: bool = False
) -> list[RunnerDeployment]:
    """A deployment for each pipeline at `path`, to serve or to apply to a work pool.

    A file that is broken, or asks for what Prefect cannot do, is an error. `skip_broken` only logs it.
    """
    compiled = Projects(profile, CacheFolder.configured()).compile_all(files_at(absolute(path)))
    deployments = []
    for plan in filter(lambda each: each.stages, compiled.plans):
        try:
            deployments.append(_deployment(plan))
            if plan.definition.schedule.late_after:
                deployments.append(_lateness_deployment(plan))
        except DefinitionError as error:
            compiled.errors[plan.file] = error
    if compiled.errors and not skip_broken:
        raise compiled.error
    for file, problem in compiled.errors.items():
        log.error("PatternOps cannot deploy %s:\n%s", file, problem)
    if not (deployments or compiled.errors):
        log.warning("PatternOps found no pipelines in %s", path)
    return deployments


def _lateness_deployment(plan: Plan) -> RunnerDeployment:
    schedule = plan.definition.schedule
    deployment = RunnerDeployment.from_flow(
        lateness_flow(plan.name, plan.file, plan.environment.profile),
        name=deployment_name(plan),
        schedules=[Cron(check_cron(schedule), timezone=schedule.timezone)],
        entrypoint_type=EntrypointType.MODULE_PATH,
    )
    deployment.entrypoint = entrypoint_of(plan, late=plan.name)
    return deployment


def _deployment(plan: Plan) -> RunnerDeployment:
    refuse_unsupported(plan, with_schedule=True)
    pipeline = plan.definition
    deployment = RunnerDeployment.from_flow(
        flow_of(plan),
        name=deployment_name(plan),
        schedules=schedules(pipeline.schedule),
        triggers=triggers(plan),
        tags=[*pipeline.tags, *([f"owner:{pipeline.owner}"] if pipeline.owner else [])],
        # Runs may safely overlap, but the last to commit wins a `replace`, and that should be the latest.
        concurrency_limit=1,
        entrypoint_type=EntrypointType.MODULE_PATH,
    )
    deployment.entrypoint = entrypoint_of(plan)
    return deployment
