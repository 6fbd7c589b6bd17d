"""Recent runs and failures, and the profiles of their batches."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from patternops_core.compiler.environment import load_settings
from patternops_core.contracts.context import Window
from patternops_core.contracts.errors import StageError
from patternops_core.contracts.plan import Plan, StagePlan
from patternops_core.contracts.profiles import BatchProfile
from patternops_core.contracts.results import StageResult
from patternops_core.contracts.sample import QuarantinedRow, Sample
from patternops_core.definition.discovery import project_root
from patternops_core.definition.pipeline import Pipeline, Schedule
from patternops_core.definition.problems import DefinitionError
from patternops_core.definition.reader import read_leniently
from patternops_core.echo import profiles, samples
from patternops_core.echo.history import (
    Event,
    RunRecord,
    decisions,
    expired_attempts,
    recent_failures,
    recent_runs,
)
from patternops_core.runtime.outcomes import resolve_lost_attempts
from patternops_core.runtime.workspace import Workspace

_RUNS_SEARCHED = 200


@dataclass(frozen=True)
class RunHistory:
    runs: list[RunRecord] = field(default_factory=list)
    """The newest first."""
    profiles: Mapping[tuple[str, str], BatchProfile] = field(default_factory=dict)
    """By dataset and run id."""
    silent: Collection[tuple[str, str]] = ()
    """The run id and stage of each attempt whose lease has ended."""
    in_quarantine: Mapping[str, Collection[str]] = field(default_factory=dict)
    """By stage, the runs whose rows are still there. A stage is missing if the store could not be asked."""


@dataclass(frozen=True)
class QuarantineExcerpt:
    """A few of the rows that one stage quarantined in one run."""

    columns: tuple[str, ...]
    """The sampled columns."""
    rows: list[tuple[QuarantinedRow, tuple[str | None, ...] | None]]
    """Each with its values, if it is in the sample."""


def plan_without_stages(file: Path, profile: str | None, name: str) -> Plan:
    """Make enough of a plan to read the past runs of a pipeline whose file is broken or gone."""
    environment, schedule = load_settings(project_root(file.parent), profile).environment, Schedule()
    with suppress(DefinitionError, OSError, ValueError):
        schedule = Schedule(timezone=read_leniently(file).pipeline.schedule.timezone)
    definition = Pipeline.model_construct(pipeline=name, schedule=schedule, stages={})
    return Plan.model_construct(
        file=file, definition=definition, environment=environment, stages={}, windows=schedule
    )


def recorded_runs(
    workspace: Workspace,
    limit: int,
    pipelines: Collection[str] | None,
    run_id: str | None = None,
    *,
    offset: int = 0,
) -> list[RunRecord]:
    """The newest first. Attempts that ended without a word are resolved before."""
    if not workspace.has_state:
        return []
    resolve_lost_attempts(workspace)
    return recent_runs(workspace.state, limit, pipelines, run_id, offset=offset)


def recorded_failures(
    workspace: Workspace, limit: int, pipelines: Collection[str] | None, *, offset: int = 0
) -> list[tuple[datetime, StageResult]]:
    if not workspace.has_state:
        return []
    resolve_lost_attempts(workspace)
    return recent_failures(workspace.state, limit, pipelines, offset=offset)


def run_history(
    workspace: Workspace, plan: Plan, limit: int, among: Collection[str] | None = None
) -> RunHistory:
    """`among` are the only run ids to look at."""
    if not workspace.has_state:
        return RunHistory()
    runs = recent_runs(workspace.state, limit, [plan.name], among=among)
    if not runs:
        return RunHistory()
    stages = {each.dataset: each for each in plan.stages.values()}
    found = profiles.of_runs(workspace.state, list(stages), [each.run_id for each in runs])
    # A class or a mask may have been declared since.
    protected = {dataset: _classified(stage) | _masked(stage) for dataset, stage in stages.items()}
    expired = (state for _, state in expired_attempts(workspace.state) if state.pipeline == plan.name)
    return RunHistory(
        runs,
        {key: _hiding(profile, protected[key[0]]) for key, profile in found.items()},
        {(each.run_id, each.stage) for each in expired},
        _in_quarantine(workspace, plan, runs),
    )


def quarantine_excerpts(workspace: Workspace, plan: Plan, record: RunRecord) -> dict[str, QuarantineExcerpt]:
    """List some of a run's quarantined rows by stage, with the values that may still be shown."""
    with workspace.state.transaction() as connection:
        lists = samples.lists_of_run(connection, plan.name, record.run_id)
        taken = samples.of_run(connection, plan.name, record.run_id) if plan.environment.samples else {}
    excerpts = {}
    for name in lists.keys() | taken.keys():
        sample, listed = taken.get(name, Sample(columns=(), rows=())), lists.get(name)
        shown = {}
        if stage := plan.stages.get(name):
            hidden = _classified(stage) | _masked(stage).difference(listed.masked if listed else ())
            shown = {at: column for at, column in enumerate(sample.columns[:-1]) if column not in hidden}
        rows = (
            listed.rows
            if listed
            else [QuarantinedRow(source=None, reasons=each[-1] or "") for each in sample.rows]
        )
        values = [tuple(each[at] for at in shown) for each in sample.rows]
        excerpts[name] = QuarantineExcerpt(
            tuple(shown.values()),
            [(row, values[at] if at < len(values) else None) for at, row in enumerate(rows)],
        )
    return excerpts


def decisions_on(workspace: Workspace, result: StageResult) -> list[Event]:
    """All that the policy engine has decided about a stage in its run."""
    return decisions(workspace.state, result.pipeline, result.run_id, result.stage)


def last_build(plan: Plan, stage: StagePlan, window: Window | None) -> StageResult | None:
    """Find the latest attempt that ran a model's checks, for this window if one is given."""
    workspace = Workspace(plan.environment)
    runs = recent_runs(workspace.state, _RUNS_SEARCHED, [plan.name]) if workspace.has_state else []
    results = (run.stages.get(stage.name) for run in runs if window in (None, run.window))
    latest = next((each for each in results if each and (each.checks or each.build)), None)
    return None if latest and latest.build and latest.build.files != stage.fingerprint else latest


def stored_columns(workspace: Workspace, dataset: str) -> list[str]:
    return [each.name for each in workspace.store.head(dataset).state.columns]


def _in_quarantine(workspace: Workspace, plan: Plan, runs: Collection[RunRecord]) -> dict[str, set[str]]:
    found = {}
    names = {name for run in runs for name, each in run.stages.items() if each.rows_quarantined}
    # With zones, the store may be out of reach from here.
    for name in () if plan.environment.zones else names & plan.stages.keys():
        with suppress(StageError, OSError):
            batches = workspace.store.head(plan.stages[name].dataset).state.quarantine
            found[name] = {each.run_id for each in batches}
    return found


def _classified(stage: StagePlan) -> set[str]:
    return {each.name for each in stage.columns if each.classes}


def _masked(stage: StagePlan) -> set[str]:
    declared = {name for name, each in stage.definition.columns.items() if each.masking}
    return declared | {each.name for each in stage.columns if each.mask}


def _hiding(profile: BatchProfile, names: Collection[str]) -> BatchProfile:
    columns = tuple(each.without_range() if each.name in names else each for each in profile.columns)
    return profile.model_copy(update={"columns": columns})
