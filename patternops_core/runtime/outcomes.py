"""Records what came of an attempt: its result, audit entries, profile and samples, also after a crash."""

from collections.abc import Mapping

from patternops_core.contracts.attempt import Attempt, Run
from patternops_core.contracts.audit import Act, AuditEvent, Identity
from patternops_core.contracts.errors import StageError
from patternops_core.contracts.manifest import Manifest
from patternops_core.contracts.plan import StagePlan
from patternops_core.contracts.results import Counts, StageResult, Status
from patternops_core.echo import profiles, samples
from patternops_core.echo.history import expired_attempts
from patternops_core.echo.states import UNHEARD, stopped
from patternops_core.gate.quarantine.sample import shown_columns, take_sample
from patternops_core.gate.validate.candidate import Candidate
from patternops_core.gate.validate.profiling import is_protected, profile_batch
from patternops_core.runtime.request import RunRequest
from patternops_core.runtime.telemetry import Telemetry
from patternops_core.runtime.workspace import Workspace


def stage_event(
    action: Act,
    stage: StagePlan,
    run: Run,
    identity: Identity,
    inputs: Mapping[str, int],
    counts: Counts | None = None,
    detail: str | None = None,
) -> AuditEvent:
    dataset = stage.inputs[0] if stage.verb == "publish" else stage.dataset
    return AuditEvent(
        action=action,
        identity=identity,
        dataset=dataset,
        version=inputs.get(dataset),
        stage=stage.dataset,
        run_id=run.id,
        window=run.window,
        definition=stage.fingerprint,
        inputs=dict(inputs),
        counts=counts,
        place=stage.place,
        detail=detail,
    )


def keep_profile(workspace: Workspace, attempt: Attempt, candidate: Candidate) -> None:
    """For a batch that governance has allowed. Trouble here does not change what became of the batch."""
    if candidate.replayed:
        return
    columns = candidate.staged.columns
    protected = [name for name, each in columns.items() if not each.stored or is_protected(each.stored)]
    try:
        profile = profile_batch(attempt.backend, candidate.staged, candidate.measured.counts.written)
        if workspace.environment.confines_rows:  # A range is two row values.
            bare = tuple(each.without_range() for each in profile.columns)
            profile = profile.model_copy(update={"columns": bare})
        profiles.keep(workspace.state, attempt.stage.dataset, attempt.run.id, profile, protected)
    except Exception as error:
        # Only a StageError's message is known to hold no value.
        cause = error if isinstance(error, StageError) else f"unexpected {type(error).__name__}"
        attempt.warn(f"no profile of the batch was kept: {cause}")


def share_sample(workspace: Workspace, request: RunRequest, attempt: Attempt, candidate: Candidate) -> None:
    """For a batch that governance has allowed. Trouble here does not change what became of the batch."""
    rows = workspace.environment.samples
    if candidate.replayed:
        return
    try:
        listed, sample = take_sample(attempt, candidate, rows, workspace.secrets.redact)
        if listed:
            samples.keep_list(workspace.state, attempt.stage.dataset, attempt.run.id, listed)
        # After a pass-through with no sample, the rows that made the stage fail stay on show.
        if rows and (sample or not candidate.passed_through):
            shown = shown_columns(attempt, candidate.staged)
            samples.keep(workspace.state, attempt.stage.dataset, attempt.run.id, sample, shown)
    except StageError as error:
        attempt.warn(f"no sample of failing rows was kept: {error}")
        return
    if sample:
        request.show_sample(sample)


def repeat_records(workspace: Workspace, attempt: Attempt, earlier_run: str) -> None:
    """Give a reused batch the profile and the list of quarantined rows that it had in the run before."""
    state, stage, run_id = workspace.state, attempt.stage, attempt.run.id
    for profile in profiles.of_runs(state, [stage.dataset], [earlier_run]).values():
        profiles.keep(state, stage.dataset, run_id, profile, ())
    with state.transaction() as connection:
        listed = samples.lists_of_run(connection, stage.pipeline, earlier_run).get(stage.name)
        sample = samples.of_run(connection, stage.pipeline, earlier_run).get(stage.name)
    if listed:
        samples.keep_list(state, stage.dataset, run_id, listed)
    if workspace.environment.samples and sample:
        samples.keep(state, stage.dataset, run_id, sample, sample.columns)


def with_counts(result: StageResult, counts: Counts) -> StageResult:
    return result.model_copy(update={f"rows_{name}": count for name, count in counts})


def with_commit(result: StageResult, manifest: Manifest) -> StageResult:
    facts = {key: getattr(manifest, key) for key in ("version", "inputs", "checks", "build")}
    total_rows = manifest.counts.written if manifest.state.in_place else manifest.state.total_rows
    facts |= {"total_rows": total_rows, "columns": manifest.state.columns, "reused": bool(manifest.reuses)}
    return with_counts(result, manifest.counts).model_copy(update=facts)


def resolve_lost_attempts(workspace: Workspace) -> None:
    """Catch up outside any stage."""
    with Telemetry(workspace) as telemetry:
        catch_up(workspace, telemetry)


def catch_up(workspace: Workspace, telemetry: Telemetry, retry: StageResult | None = None) -> None:
    """Resolve each attempt whose lease ran out. The store, not Echo, knows whether it committed.

    `retry` is about to start, so the end of the attempt before it does not fail its run.
    """
    for attempt_id, state in expired_attempts(workspace.state):
        found = workspace.store.find(f"{state.pipeline}.{state.stage}", state.run_id)
        manifest = (
            found.manifest if found and found.manifest and found.manifest.attempt_id == attempt_id else None
        )
        if manifest and state.status is Status.RUNNING and not manifest.passed_through:
            result = with_commit(state, manifest).model_copy(update={"status": Status.COMPLETED})
        else:
            error = "the retry never came" if state.status is Status.RETRYING else UNHEARD
            retried = retry is not None and state.status is Status.RUNNING and _task(retry) == _task(state)
            result = stopped(with_commit(state, manifest) if manifest else state, error, retried=retried)
        if manifest:
            workspace.audit.catch_up(manifest)
        notes = manifest.notes if manifest else {}
        telemetry.journal(state.pipeline, state.run_id).finish(attempt_id, result, notes, if_expired=True)


def _task(result: StageResult) -> tuple[str, str, str]:
    return result.pipeline, result.run_id, result.stage
