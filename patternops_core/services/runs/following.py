"""Running pipelines in micro-batches, as files and messages arrive."""

import logging
import threading
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from patternops_core.contracts.errors import StageError
from patternops_core.contracts.plan import Plan
from patternops_core.definition.problems import UsageError
from patternops_core.policy.arrival import Started, starts_run
from patternops_core.runtime.arrivals import Arrivals
from patternops_core.runtime.local import RunReport, new_run_id, run_in
from patternops_core.runtime.request import RunRequest, proposed_run
from patternops_core.runtime.workspace import shared_workspace
from patternops_core.services.runs.running import RunOptions, requests_for

log = logging.getLogger("patternops")

PATIENCE = timedelta(minutes=1)
"""How long a failed run waits to be tried again, if nothing more arrives."""
_UNFINISHED = "unfinished"


@dataclass
class _Followed:
    plan: Plan
    request: RunRequest
    arrivals: Arrivals
    owed: bool = True
    """Whether to run though nothing has arrived: at first, after a failure, and after a pipeline upstream."""
    last: Started | None = None
    trouble: str | None = None

    def is_due(self) -> bool:
        try:
            waiting, self.trouble = self.arrivals.waiting(), None
        except StageError as error:
            if str(error) != self.trouble:
                log.warning("%s", error)
            waiting, self.trouble = None, str(error)
        waiting, now = waiting or (_UNFINISHED if self.owed else None), datetime.now(UTC)
        if due := starts_run(waiting, self.last, now, PATIENCE):
            self.last = Started(waiting or "", now)
        return due


def follow_pipelines(
    plans: list[Plan], options: RunOptions, poll: timedelta, stop: threading.Event
) -> Iterator[RunReport]:
    """Runs until `stop` is set, and then ends the run in hand. Only a bad request is raised."""
    followed = _followed(plans, options)
    with ExitStack() as keep_alive:
        workspaces = [
            keep_alive.enter_context(shared_workspace(each.plan.environment, None)) for each in followed
        ]
        while not stop.is_set():
            idle = True
            for each, workspace in zip(followed, workspaces, strict=True):
                if stop.is_set() or not each.is_due():
                    continue
                request = replace(each.request, run_id=new_run_id("follow__"))
                report = run_in(workspace, each.plan, request, jobs=options.jobs, on_start=options.on_start)
                each.owed, idle = report.status == "failed", False
                for later in followed if not each.owed else ():
                    if each.plan.name in later.plan.upstream_pipelines:
                        later.owed, later.last = True, None
                yield report
            if idle:
                stop.wait(poll.total_seconds())


def _followed(plans: list[Plan], options: RunOptions) -> list[_Followed]:
    """Those for which something can arrive, and those that come after them and have no `cron`."""
    found: dict[str, _Followed] = {}
    for plan, request in requests_for(plans, options, "follow"):
        own = {
            name: each for name, each in plan.stages.items() if not request.stages or name in request.stages
        }
        comes_after = not plan.definition.schedule.cron and plan.upstream_pipelines & found.keys()
        if comes_after or any(each.watchable for each in own.values()):
            proposed_run(plan, request)
            found[plan.name] = _Followed(plan, request, Arrivals(plan.model_copy(update={"stages": own})))
        else:
            log.info("%s: not followed, since nothing arrives for it", plan.name)
    if not found:
        raise UsageError(
            "no stage takes messages, a `log`, or files with no `partition`, so there is nothing to follow"
        )
    return list(found.values())
