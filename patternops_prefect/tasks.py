"""The tasks of a flow run. They translate; the core does the work and makes the decisions."""

import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import httpx
from prefect import Task, get_client, get_run_logger
from prefect.blocks.system import Secret
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.actions import GlobalConcurrencyLimitCreate
from prefect.client.schemas.objects import FlowRun
from prefect.concurrency.sync import concurrency
from prefect.context import FlowRunContext, TaskRunContext
from prefect.exceptions import ObjectAlreadyExists
from prefect.logging.handlers import APILogHandler
from prefect.states import Completed, State
from prefect.utilities.urls import url_for

from patternops_core.contracts.environment import Pool
from patternops_core.contracts.errors import TransientError
from patternops_core.contracts.plan import Plan, StagePlan
from patternops_core.contracts.results import StageResult, Status
from patternops_core.contracts.sample import Sample
from patternops_core.runtime import logs
from patternops_core.runtime.launches import Launch, attempts_cut_short, requests_of
from patternops_core.runtime.local import run_in
from patternops_core.runtime.request import RunRequest
from patternops_core.runtime.stage import run_stage
from patternops_core.runtime.workspace import Workspace, shared_workspace
from patternops_prefect.automation import announce

_LEASE_SECONDS = 60  # The least that Prefect allows. A killed process holds its slot that long.


@contextmanager
def slot_in(pool: Pool | None) -> Iterator[None]:
    if pool is None:
        yield
        return
    # One that exists is left alone, so an administrator can change it for a while.
    with get_client(sync_client=True) as client, suppress(ObjectAlreadyExists):
        client.create_global_concurrency_limit(GlobalConcurrencyLimitCreate(name=pool.name, limit=pool.slots))
    with concurrency(pool.name, lease_duration=_LEASE_SECONDS):
        yield


def block_secret(reference: str) -> str:
    """`name` is a block's value; `name:field` is a key of the JSON object that it holds."""
    name, _, field = reference.partition(":")
    name = name.lower().replace("_", "-")  # As Prefect names blocks.
    try:
        block: Any = Secret.load(name)
    except ValueError:
        raise LookupError(f"Prefect has no Secret block `{name}`; add it") from None
    except httpx.HTTPError as error:
        raise TransientError(f"Prefect did not give the block `{name}` ({type(error).__name__})") from None
    value = block.value.get_secret_value()  # `get` would turn the password 1.10 into 1.1.
    if field:
        with suppress(TypeError, ValueError):
            value = json.loads(value)
        value = value.get(field) if isinstance(value, dict) else None
        if value is None:
            raise LookupError(
                f"the Secret block `{name}` has no `{field}`; make it a JSON object with that key"
            )
    return value if isinstance(value, str) else json.dumps(value)


class StageFailedError(Exception):
    """Prefect stores and logs it, so it holds only the core's cleaned message."""


def run_tasks(
    plan: Plan, run: FlowRun, launch: Launch, parameters: Mapping[str, str], *, force: bool
) -> dict[str, Any] | None:
    """Run each window of the launch, and report the last. None if it has none.

    All tasks of a flow share its process, and the core knows which stages may do so at once.
    """
    request = RunRequest(
        run_id=str(run.id),  # A retried flow run keeps it.
        orchestrator="prefect",
        link=url_for(run),
        parameters=parameters,
        repeats_all=True,
        force=force,
        secret=block_secret,
        show_sample=_log_sample,
    )
    _send_logs_to_prefect()
    requests, report = [replace(request, window=each) for each in launch.windows], None
    if launch.events is not None:
        requests = requests_of(Workspace(plan.environment, request.secret), plan, request, launch)
    for own in requests:
        tasks = _Tasks(plan, attempts_cut_short(plan, own) if run.run_count > 1 else {})
        with shared_workspace(plan.environment, own.secret, plan.protects_values) as workspace:
            report = run_in(workspace, plan, own, jobs=None, on_start=lambda _: None, runner=tasks.carry_out)
        if halted := [f"{name}: {each.error}" for name, each in report.stages.items() if each.halts_run]:
            raise StageFailedError("\n".join(halted))
    return report.model_dump(mode="json") if report else None


class _Tasks:
    def __init__(self, plan: Plan, attempts_before: Mapping[str, int]) -> None:
        self._plan, self._attempts_before = plan, attempts_before
        self._ends: dict[str, State[Any]] = {}

    def carry_out(self, stage: StagePlan, request: RunRequest, workspace: Workspace | None) -> StageResult:
        result: StageResult | None = None

        def attempt() -> State[Any]:
            nonlocal result
            result, context = None, TaskRunContext.get()
            assert context
            tries = context.task_run.run_count
            own = replace(request, attempt=self._attempts_before.get(stage.name, 0) + tries)
            with slot_in(stage.pool):
                # A retry starts afresh: a secret may have been rotated.
                result = run_stage(self._plan, stage.name, own, workspace if tries == 1 else None)
            if result.delivered and stage.verb != "publish":
                announce(self._plan, stage.dataset, result)
            return _as_prefect_outcome(result)

        def should_retry(task: Task[..., Any], task_run: Any, state: State[Any]) -> bool:
            if not (result and result.decision and result.decision.delay is not None):
                return False
            task.retry_delay_seconds = result.decision.delay.total_seconds()  # Prefect reads it next.
            return True

        task = Task(
            attempt,
            name=stage.dataset,
            task_run_name=stage.name,
            description=stage.definition.description or stage.summary,
            version=stage.fingerprint,
            retries=stage.policy.max_retries,
            retry_condition_fn=should_retry,
            cache_policy=NO_CACHE,
            persist_result=False,
            log_prints=False,
        )
        earlier = [self._ends[name] for name in stage.waits_for if name in self._ends]
        self._ends[stage.name] = end = task(wait_for=earlier, return_state=True)
        if result is None:
            raise StageFailedError(f"{stage.name}: {end.message}")
        return result


def _as_prefect_outcome(result: StageResult) -> State[Any]:
    if result.decision is None or result.status is Status.COMPLETED:
        return Completed(message=result.tally)
    message = " | ".join(filter(None, [result.error, result.decision.reason]))
    if result.halts_run or result.status is Status.RETRYING:
        raise StageFailedError(message)
    return Completed(name="Skipped" if result.status is Status.SKIPPED else "FailedSoft", message=message)


def _log_sample(sample: Sample) -> None:
    for record in sample.records:
        get_run_logger().info("A failing row: %s", json.dumps(record, ensure_ascii=False))


class _RunLog(APILogHandler):  # type: ignore[misc]
    def filter(self, record: logging.LogRecord) -> bool:
        return FlowRunContext.get() is not None

    def format(self, record: logging.LogRecord) -> str:
        """With no traceback, which may quote a row."""
        return logs.as_json(record) if logs.wanted_as_json() else record.getMessage()


_RUN_LOG = _RunLog()


def _send_logs_to_prefect() -> None:
    logs.wanted_as_json()  # A wrong setting fails the run, and not each line.
    logger = logging.getLogger("patternops")
    logger.setLevel(logger.level or logging.INFO)
    logger.addHandler(_RUN_LOG)
