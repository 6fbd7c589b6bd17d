"""Makes a flow of a Plan."""

import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from prefect import Flow, get_client
from prefect.client.schemas.objects import FlowRun
from prefect.context import FlowRunContext
from prefect.states import AwaitingRetry, Completed, State
from prefect.utilities.urls import url_for

from patternops_core.compiler.cache.folder import CacheFolder
from patternops_core.compiler.project import Projects
from patternops_core.contracts.plan import Plan
from patternops_core.definition.discovery import absolute
from patternops_core.definition.parameters import WINDOW_PARAMETER
from patternops_core.policy.recovery import retry_delay
from patternops_core.policy.windows import last_complete_window, named_window
from patternops_prefect.automation import events_of, reason_to_pass_over
from patternops_prefect.parameters import force_argument, from_arguments, signature, update_argument
from patternops_prefect.refusals import refuse_temporary_disk, refuse_unsupported


def build_flow(path: str | os.PathLike[str], *, profile: str | None = None) -> Flow[..., Any]:
    """The flow of a pipeline file, to call by itself or inside another flow. No schedule comes with it."""
    return flow_of(Projects(profile, CacheFolder.configured()).compile(absolute(path)))


def flow_of(plan: Plan) -> Flow[..., Any]:
    refuse_unsupported(plan, with_schedule=False)

    def pipeline(**arguments: Any) -> Any:
        return _run(plan, arguments)

    def retry_if_killed(flow: Any, flow_run: FlowRun, state: State[Any]) -> None:
        _reschedule(plan, flow_run)

    pipeline.__signature__ = signature(plan)  # type: ignore[attr-defined]
    return Flow(
        pipeline,
        name=plan.name,
        description=plan.definition.description,
        retries=0,  # Its tasks retry, and attempts must not multiply.
        validate_parameters=False,  # The core does. Prefect would log the values of all if one were wrong.
        persist_result=False,
        log_prints=False,
        on_crashed=[retry_if_killed],
    )


def lateness_flow(pipeline: str, file: Path, profile: str | None) -> Flow[..., Any]:
    """Make the flow that checks `late_after`. It reads the file as it runs, which may be broken by then."""

    def check() -> Any:
        from patternops_core.runtime.lateness import check_file
        from patternops_prefect.tasks import block_secret

        with get_client(sync_client=True) as client:
            link = url_for("flow", obj_id=client.create_flow_from_name(pipeline))
        return Completed(message=check_file(file, profile, block_secret, link))

    description = f"Tells the profile's sinks if {pipeline} is late."
    return Flow(check, name=f"{pipeline}.late", description=description, persist_result=False)


def _run(plan: Plan, arguments: dict[str, Any]) -> Any:
    from patternops_core.runtime.launches import Launch  # Both import the runtime.
    from patternops_prefect.tasks import run_tasks

    context, schedule = FlowRunContext.get(), plan.definition.schedule
    assert context
    assert context.flow_run
    run = context.flow_run
    assert run.expected_start_time
    due = datetime.fromisoformat(run.expected_start_time.isoformat()).astimezone(UTC)
    if reason := reason_to_pass_over(schedule, run, due):
        return Completed(name="Skipped", message=reason)
    refuse_temporary_disk(plan, run)
    asked, update = arguments.get(WINDOW_PARAMETER), arguments.get(update_argument(plan))
    window = named_window(plan.windows, str(asked)) if asked else last_complete_window(plan.windows, due)
    launch = Launch(events=events_of(plan, update, due)) if update and not asked else Launch(windows=[window])
    force = arguments.get(force_argument(plan)) is True
    report = run_tasks(plan, run, launch, from_arguments(plan, arguments), force=force)
    return report or Completed(name="Skipped", message="no window is due, since another dataset is awaited")


def _reschedule(plan: Plan, run: FlowRun) -> None:
    """Prefect retries no run whose process has died. All stages run again, so the strictest policy holds."""
    if not (run.deployment_id and plan.stages):
        return
    policy = min((stage.policy for stage in plan.stages.values()), key=lambda each: each.max_retries)
    with get_client(sync_client=True) as client:
        crashes = sum(state.is_crashed() for state in client.read_flow_run_states(run.id))
        if crashes <= policy.max_retries:
            retry = AwaitingRetry(
                scheduled_time=datetime.now(UTC) + retry_delay(policy, crashes),
                message=f"its process died; retry {crashes} of {policy.max_retries}",
            )
            client.set_flow_run_state(run.id, retry)
