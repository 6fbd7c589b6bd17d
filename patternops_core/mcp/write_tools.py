"""Tools that change data."""

import time
from typing import Annotated, Literal

from pydantic import Field

from patternops_core.contracts.context import Window
from patternops_core.contracts.governance import CallTarget
from patternops_core.contracts.plan import Plan
from patternops_core.definition.problems import UsageError
from patternops_core.echo.states import RunStatus
from patternops_core.mcp.history_tools import StageOutcome, failed_checks, failed_stages
from patternops_core.mcp.replies import Part, Reply, without_values
from patternops_core.mcp.tool import Arguments, Call, Name, RunId
from patternops_core.policy.windows import windows_between
from patternops_core.services.data import quarantine
from patternops_core.services.privacy import erasure
from patternops_core.services.project.catalog import valid
from patternops_core.services.project.definitions import reviewed
from patternops_core.services.runs import running

_SECONDS_BETWEEN_COUNTS = 1

WindowTime = Annotated[str, Field(max_length=64)]


class ToRun(Arguments):
    pipeline: Name
    stage: Name | None = None
    """Default: all."""
    parameters: Annotated[dict[Name, Annotated[str, Field(max_length=10_000)]], Field(max_length=100)] = {}
    """Values by name, each as text."""

    def target(self, call: Call) -> CallTarget:
        return super().target(call).model_copy(update={"parameters": tuple(sorted(self.parameters))})

    @property
    def protected(self) -> list[str]:
        return list(self.parameters.values())


class ToRunOnce(ToRun):
    window: WindowTime | None = None
    """The window that starts on this date, or holds this time. Default: the last complete one."""
    run_id: RunId | None = None
    """An earlier run to run again, with its own window and parameters. Default: a new run."""


class RunOutcome(Reply):
    run_id: str
    status: RunStatus
    window: Window | None
    failed_stages: list[str]
    stages: list[StageOutcome]
    """If these are cut, `get_run` has them all."""

    @property
    def outcome(self) -> str:
        return f"the run {self.run_id} is {self.status}"


def run_pipeline(call: Call, asked: ToRunOnce) -> RunOutcome:
    """Run a pipeline, or one stage of it, and wait for its end. It reads its sources, commits its datasets
    and publishes, as its definition says. A run that fails is a reply, not an error.
    """
    (report,) = running.run_pipelines(
        [_runnable(call, asked)],
        _options(call, asked),
        run_id=asked.run_id,
        window=asked.window,
        full_refresh=False,
    )
    return RunOutcome(
        run_id=report.run_id,
        status=report.status,
        window=report.window,
        failed_stages=failed_stages(report.stages),
        stages=[StageOutcome.of(each, failed_checks=failed_checks(each)) for each in report.stages.values()],
    )


class ToBackfill(ToRun):
    first: WindowTime
    """The first window: the date that it starts on, or a time that it holds."""
    last: WindowTime
    """The last window, which is run too."""

    def target(self, call: Call) -> CallTarget:
        target, schedule = super().target(call), call.catalog.plan(self.pipeline).windows
        return target.model_copy(update={"windows": len(windows_between(schedule, self.first, self.last))})


class WindowRun(Part):
    run_id: str
    status: RunStatus
    window: Window | None


class BackfillOutcome(Reply):
    status: Literal["completed", "failed"]
    windows: int
    failed_windows: int
    runs: list[WindowRun]
    """Those that failed come first. If these are cut, `list_runs` has them all."""

    @property
    def outcome(self) -> str:
        return f"{self.failed_windows:,} of {self.windows:,} windows failed"


def backfill_pipeline(call: Call, asked: ToBackfill) -> BackfillOutcome:
    """Run a pipeline once for each window of a span, oldest first, leaving its cursors where they are.
    A window that fails does not stop the later ones.
    """
    done: list[WindowRun] = []
    plans = [_runnable(call, asked)]
    for report in running.backfill_pipelines(plans, _options(call, asked), asked.first, asked.last):
        done.append(WindowRun.of(report))
        call.report(f"window {len(done):,} is {report.status}")
    failed = sum(each.status == "failed" for each in done)
    return BackfillOutcome(
        status="failed" if failed else "completed",
        windows=len(done),
        failed_windows=failed,
        runs=sorted(done, key=lambda each: each.status != "failed"),
    )


class ToReplay(Arguments):
    pipeline: Name
    stage: Name


class ReplayOutcome(Reply):
    released: int
    held: int
    not_replayable: int
    """Of those still quarantined: rows of a batch that was rejected, or has been replaced."""

    @property
    def outcome(self) -> str:
        return f"{self.released:,} released, {self.held:,} still quarantined"


def replay_quarantine(call: Call, asked: ToReplay) -> ReplayOutcome:
    """Put a stage's quarantined rows through today's definition, and release those that now pass.
    Later stages see them in their next run.
    """
    done = quarantine.replay(call.catalog.plan(asked.pipeline), asked.stage)
    return ReplayOutcome(released=done.released, held=done.held, not_replayable=done.not_replayable)


class ToErase(Arguments):
    column: Annotated[str, Field(pattern=r"^(\w+\.\w+\.)?\w+$", max_length=400)]
    """A name such as `email`, for every column so called, or `pipeline.stage.column`."""
    values: Annotated[
        list[Annotated[str, Field(max_length=1000)]], Field(min_length=1, max_length=erasure.MAX_VALUES)
    ]
    """The person's values in that column. They are neither recorded nor given back."""
    reason: Annotated[str, Field(max_length=200)] = ""
    """For the audit log, such as a request's number. It must not hold a value."""
    dry_run: bool = True
    """Only count. Set it to false to erase, which cannot be undone."""

    def target(self, call: Call) -> CallTarget:
        return CallTarget(column=self.column, dry_run=self.dry_run)

    @property
    def protected(self) -> list[str]:
        return self.values


class ErasureOutcome(Reply):
    dry_run: bool
    datasets: list[erasure.Erased]
    """Each loses its old versions too."""
    unreached: list[erasure.Unreached]
    """Places that may still hold the person's data."""
    exact_columns: list[str]
    """Hashed columns, in which an e-mail address matches only as it was given, or in lower case."""

    @property
    def outcome(self) -> str:
        return f"{sum(each.rows + each.held_rows for each in self.datasets):,} rows matched"


def erase_subject(call: Call, asked: ToErase) -> ErasureOutcome:
    """Remove one person's rows from every dataset, quarantine and old version, for good.
    It only counts them unless `dry_run` is false.
    """
    report = erasure.erase(
        call.workspace, asked.column, asked.values, reason=asked.reason, dry_run=asked.dry_run
    )
    unreached = [  # A file may be named after the person.
        each.model_copy(update={"place": without_values(each.place, asked.values)})
        for each in report.unreached
    ]
    return ErasureOutcome(
        dry_run=report.dry_run,
        datasets=report.datasets,
        unreached=unreached,
        exact_columns=report.exact_columns,
    )


def _runnable(call: Call, asked: ToRun) -> Plan:
    plan = valid(reviewed(call.catalog.compiled(asked.pipeline)))
    if not plan.stages:
        raise UsageError(f"the profile leaves out every stage of `{plan.name}`, so there is nothing to run")
    return plan


def _options(call: Call, asked: ToRun) -> running.RunOptions:
    last_told = time.monotonic()

    def count(rows: int) -> None:
        nonlocal last_told
        if time.monotonic() - last_told >= _SECONDS_BETWEEN_COUNTS:
            last_told = time.monotonic()
            call.report(f"{rows:,} rows read")

    return running.RunOptions(
        stages=[asked.stage] if asked.stage else (),
        parameters=asked.parameters,
        on_start=lambda dataset: call.report(f"{dataset} has started"),
        progress=count,
    )
