"""The local runner: one stage after another, in this process. Only this runner waits for a retry."""

import secrets
import time
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime

from patternops_core.contracts.context import Window
from patternops_core.contracts.data import Data
from patternops_core.contracts.plan import Plan
from patternops_core.contracts.results import StageResult, Status
from patternops_core.echo.states import RunStatus, run_status
from patternops_core.policy.recovery import decide_downstream
from patternops_core.runtime.request import RunRequest
from patternops_core.runtime.stage import run_stage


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
    on_start: Callable[[str], None] = lambda dataset: None,
    sleep: Callable[[float], None] = time.sleep,
) -> RunReport:
    results: dict[str, StageResult] = {}
    names = [name for name in plan.stages if request.stages is None or name in request.stages]
    for name in names:
        if name in results:
            continue
        on_start(plan.stages[name].dataset)
        result = run_stage(plan, name, replace(request, attempt=1))
        while result.status is Status.RETRYING and result.decision and result.decision.delay is not None:
            sleep(result.decision.delay.total_seconds())
            result = run_stage(plan, name, replace(request, attempt=result.attempts + 1))
        results[name] = result
        for later, skip in decide_downstream(plan, result):
            skipped = StageResult(
                pipeline=plan.name, stage=later, run_id=request.run_id, status=Status.SKIPPED, decision=skip
            )
            results.setdefault(later, skipped)
    stages = {name: results[name] for name in names}
    window = next(filter(None, (result.window for result in stages.values())), None)
    return RunReport(
        pipeline=plan.name,
        run_id=request.run_id,
        status=run_status(stages.values()),
        window=window,
        stages=stages,
    )
