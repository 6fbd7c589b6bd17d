"""The local runner: all stages in this process, independent ones side by side. Only it waits for a retry."""

import contextvars
import os
import secrets
import threading
from collections.abc import Callable, Collection
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from patternops_core.contracts.context import Window
from patternops_core.contracts.data import Data
from patternops_core.contracts.errors import StageError
from patternops_core.contracts.plan import Plan, StagePlan
from patternops_core.contracts.results import StageResult, Status
from patternops_core.echo.states import RunStatus, run_status
from patternops_core.policy.recovery import decide_downstream
from patternops_core.runtime.builders import Builders
from patternops_core.runtime.end_hooks import skipped_hooks
from patternops_core.runtime.request import RunRequest
from patternops_core.runtime.stage import run_hooks, run_stage
from patternops_core.runtime.workspace import Workspace, shared_workspace

_DEFAULT_JOBS = min(4, os.cpu_count() or 1)


class RunReport(Data):
    pipeline: str
    run_id: str
    status: RunStatus
    window: Window | None
    stages: dict[str, StageResult]


def new_run_id(prefix: str = "local__") -> str:
    return f"{prefix}{datetime.now(UTC):%Y%m%dT%H%M%S}_{secrets.token_hex(3)}"


def run_locally(
    plan: Plan,
    request: RunRequest,
    *,
    jobs: int | None = None,
    on_start: Callable[[str], None] = lambda dataset: None,
    sleep: Callable[[float], None] | None = None,
) -> RunReport:
    with shared_workspace(plan.environment, request.secret, plan.protects_values) as workspace:
        return run_in(workspace, plan, request, jobs=jobs, on_start=on_start, sleep=sleep)


def run_in(
    workspace: Workspace | None,
    plan: Plan,
    request: RunRequest,
    *,
    jobs: int | None,
    on_start: Callable[[str], None],
    sleep: Callable[[float], None] | None = None,
    runner: Callable[[StagePlan, RunRequest, Workspace | None], StageResult] | None = None,
) -> RunReport:
    """In a `shared_workspace`, which may serve one run after another.

    `runner` makes a stage's attempts, for an orchestrator whose tasks share a process and retry natively.
    """
    names = [name for name in plan.stages if request.stages is None or name in request.stages]
    stop, builders = threading.Event(), Builders()
    request = replace(request, builders=builders)

    def carry_out(stage: StagePlan, own: RunRequest, workspace: Workspace | None) -> StageResult:
        on_start(stage.dataset)
        if runner:
            return runner(stage, own, workspace)
        result = run_stage(plan, stage.name, replace(own, attempt=1), workspace)
        while result.status is Status.RETRYING and result.decision and result.decision.delay is not None:
            (sleep or stop.wait)(result.decision.delay.total_seconds())
            if stop.is_set():
                break
            # A retry starts afresh: a secret may have been rotated, or a neighbour have taken the memory.
            result = run_stage(plan, stage.name, replace(own, attempt=result.attempts + 1))
        return result

    agenda = _Agenda(plan, request.run_id, names, (jobs or _DEFAULT_JOBS) if workspace else 1, jobs)
    running: dict[Future[StageResult], StagePlan] = {}
    with closing(builders), ThreadPoolExecutor(max(1, len(names)), "patternops-stage") as threads:
        try:
            while (starting := agenda.next_beside(running.values())) or running:
                if len(starting) == 1 and not running:  # Here, where signals and debuggers reach it.
                    agenda.record(carry_out(starting[0], request, workspace))
                    continue
                for stage in starting:
                    work = partial(carry_out, stage, replace(request, stop=stop), workspace)
                    running[threads.submit(contextvars.copy_context().run, work)] = stage
                # Once Polars has been imported, Ctrl-C ends only a wait that has a time limit.
                for done in wait(running, 1, FIRST_COMPLETED).done:
                    del running[done]
                    agenda.record(done.result())
            for end in skipped_hooks(plan, agenda.results):
                with suppress(StageError, OSError):  # The state database may be what failed.
                    run_hooks(plan, end, request, workspace)
        finally:
            stop.set()
    stages = {name: agenda.results[name] for name in names}
    return RunReport(
        pipeline=plan.name,
        run_id=request.run_id,
        status=run_status(stages.values()),
        window=next(filter(None, (result.window for result in stages.values())), None),
        stages=stages,
    )


class _Agenda:
    """Which stages have ended, and which may start."""

    def __init__(self, plan: Plan, run_id: str, names: Collection[str], jobs: int, asked: int | None) -> None:
        """`jobs` bounds the stages that work here. Models work elsewhere, and have their own bound."""
        self._plan, self._run_id, self._jobs, self._asked = plan, run_id, jobs, asked
        self._open = {name: plan.stages[name] for name in names}
        self.results: dict[str, StageResult] = {}

    def next_beside(self, running: Collection[StagePlan]) -> list[StagePlan]:
        busy = list(running)
        for stage in self._open.values():
            if any(stage is each for each in busy) or self._open.keys() & stage.waits_for:
                continue
            # Outside code may not be safe in threads, so it has the process to itself.
            alone = any(each.definition.runs_outside_code for each in (stage, *busy))
            if len(busy) == self._asked or (busy and alone):
                break
            alike = sum(bool(each.model) == bool(stage.model) for each in busy)
            if alike >= (self._asked or stage.model.threads if stage.model else self._jobs):
                continue
            if not stage.pool or sum(each.pool == stage.pool for each in busy) < stage.pool.slots:
                busy.append(stage)
        return busy[len(running) :]

    def record(self, result: StageResult) -> None:
        self.results[result.stage] = result
        for later, skip in decide_downstream(self._plan, result):
            skipped = StageResult(
                pipeline=result.pipeline,
                stage=later,
                run_id=self._run_id,
                status=Status.SKIPPED,
                decision=skip,
            )
            self.results.setdefault(later, skipped)
        self._open = {name: stage for name, stage in self._open.items() if name not in self.results}
