"""Tools that read what runs have done. They give counts and reasons: no sample, range or parameter value."""

from datetime import datetime

from patternops_core.contracts.context import Window
from patternops_core.contracts.errors import ErrorKind
from patternops_core.contracts.results import Action, CheckResult, Counts, Decision, StageResult, Status
from patternops_core.definition.problems import UsageError
from patternops_core.echo.states import RunStatus
from patternops_core.mcp.definition_tools import OfAnyPipeline, OfStages
from patternops_core.mcp.replies import Page, Part
from patternops_core.mcp.tool import Call, Name, Paged, RunId
from patternops_core.services.data import quarantine
from patternops_core.services.runs.run_history import recorded_failures, recorded_runs, run_history

_RUNS_SEARCHED = 25
_BATCHES_SHOWN = 10


class StageOutcome(Part):
    stage: str
    status: Status
    reused: bool
    attempts: int
    counts: Counts
    error: str | None
    error_kind: ErrorKind | None
    decision: Decision | None
    """What the policy engine decided about a failure or a skip."""
    failed_checks: list[CheckResult]
    warnings: tuple[str, ...]
    seconds: float


def failed_checks(result: StageResult) -> list[CheckResult]:
    return [each for each in result.checks if not each.passed]


def failed_stages(stages: dict[str, StageResult]) -> list[str]:
    return [name for name, each in stages.items() if each.status is Status.FAILED]


class RunEntry(Part):
    pipeline: str
    run_id: str
    status: RunStatus
    orchestrator: str
    started_at: datetime
    window: Window
    failed_stages: list[str]


class Runs(Page[RunEntry]):
    pass


def list_runs(call: Call, asked: OfAnyPipeline) -> Runs:
    """List the runs of every orchestrator, the newest first."""
    runs = recorded_runs(call.workspace, asked.limit + 1, _only(asked.pipeline), offset=asked.offset)
    return Runs(items=[RunEntry.of(each, failed_stages=failed_stages(each.stages)) for each in runs])


class OfRun(Paged):
    pipeline: Name
    run_id: RunId


class StageEvent(Part):
    at: datetime
    attempt: int
    kind: str
    action: Action | None
    message: str


class StageStory(StageOutcome):
    events: list[StageEvent]


class RunDetail(Page[StageStory]):
    run: RunEntry
    parameters: list[str]
    """Their names. The values are withheld."""


def get_run(call: Call, asked: OfRun) -> RunDetail:
    """Show one run stage by stage: counts, errors, failed checks, and each event and decision."""
    (run,) = recorded_runs(call.workspace, 1, [asked.pipeline], asked.run_id)
    stories = [
        StageStory.of(
            result,
            failed_checks=failed_checks(result),
            events=[StageEvent.of(each) for each in run.events if each.stage == result.stage],
        )
        for result in list(run.stages.values())[asked.span]
    ]
    entry = RunEntry.of(run, failed_stages=failed_stages(run.stages))
    return RunDetail(run=entry, parameters=list(run.parameters), items=stories)


class Failure(StageOutcome):
    pipeline: str
    run_id: str
    run_started_at: datetime


class Failures(Page[Failure]):
    pass


def list_failures(call: Call, asked: OfAnyPipeline) -> Failures:
    """List the stages that stand failed, those of the newest run first, each with its cause and what the
    policy engine decided. Stages that failed softly, in a run that completed, are among them.
    """
    found = recorded_failures(call.workspace, asked.limit + 1, _only(asked.pipeline), offset=asked.offset)
    return Failures(
        items=[Failure.of(each, run_started_at=at, failed_checks=failed_checks(each)) for at, each in found]
    )


class OfBatch(Paged):
    pipeline: Name
    stage: Name
    run_id: RunId | None = None
    """Default: the newest run that has a profile of this stage."""


class ColumnFigures(Part):
    name: str
    type: str
    nulls: int
    distinct: int | None
    shortest: int | None
    """With `longest`, the length of a text column in characters."""
    longest: int | None


class BatchFigures(Page[ColumnFigures]):
    run_id: str
    rows: int
    estimated: bool
    """The batch was large, so the columns' figures come from its first rows."""


def get_profile(call: Call, asked: OfBatch) -> BatchFigures:
    """Show the profile of a stage's batch: for each column its nulls, distinct values and lengths.
    Lowest and highest values are withheld.
    """
    plan = call.catalog.plan(asked.pipeline)
    dataset = plan.stages[asked.stage].dataset
    history = run_history(call.workspace, plan, _RUNS_SEARCHED, _only(asked.run_id))
    for run in history.runs:
        if profile := history.profiles.get((dataset, run.run_id)):
            return BatchFigures(
                run_id=run.run_id,
                rows=profile.rows,
                estimated=profile.estimated_from is not None,
                items=[ColumnFigures.of(each) for each in profile.columns[asked.span]],
            )
    where = "that run" if asked.run_id else f"the last {_RUNS_SEARCHED} runs"
    raise UsageError(f"{dataset} has no profile in {where}; name a run in which it judged a batch")


class OfQuarantine(OfStages):
    run_id: RunId | None = None
    """Count only the rows that this run quarantined."""


class QuarantineReason(Part):
    reason: str
    rows: int


class QuarantinedBatch(Part):
    run_id: str
    held_at: datetime
    rows: int
    replayable: bool


class Quarantine(Part):
    stage: str
    rows: int
    replayable_rows: int
    """The others are of a batch that was rejected, or has been replaced."""
    reasons: list[QuarantineReason]
    """Most first. A row can have several."""
    batches: int
    newest_batches: list[QuarantinedBatch]


class Quarantines(Page[Quarantine]):
    pass


def summarise_quarantine(call: Call, asked: OfQuarantine) -> Quarantines:
    """Count the rows that each stage holds in quarantine, by reason and by run, and say how many can be
    replayed. No row is shown.
    """
    found = quarantine.quarantined_rows(
        call.catalog.plan(asked.pipeline), asked.stage, asked.run_id, sample=0
    )
    summaries = [
        Quarantine(
            stage=one.dataset.partition(".")[2],
            rows=one.rows,
            replayable_rows=sum(each.rows for each in one.batches if each.replayable),
            reasons=[QuarantineReason(reason=reason, rows=rows) for reason, rows in one.reasons.items()],
            batches=len(one.batches),
            newest_batches=[QuarantinedBatch.of(each) for each in one.batches[::-1][:_BATCHES_SHOWN]],
        )
        for one in found
        if one.rows or asked.stage
    ]
    return Quarantines(items=summaries[asked.span])


def _only(name: str | None) -> list[str] | None:
    return [name] if name else None
