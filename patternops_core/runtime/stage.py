"""`run_stage`: the one function that every runner calls."""

import logging
import secrets
import time
import traceback
from contextlib import suppress
from pathlib import Path

from patternops_core.contracts.errors import (
    ErrorKind,
    StageError,
    TerminalError,
    ThrottledError,
    classify_os_error,
)
from patternops_core.contracts.plan import Plan, StagePlan
from patternops_core.contracts.results import Action, Decision, StageResult, Status
from patternops_core.contracts.telemetry import labelled
from patternops_core.definition.problems import UsageError
from patternops_core.echo.journal import LEASE, Journal
from patternops_core.echo.marks import EchoMarks
from patternops_core.echo.states import stopped
from patternops_core.policy import recovery
from patternops_core.runtime import logs
from patternops_core.runtime.clocks import repeating
from patternops_core.runtime.end_hooks import OwedHooks
from patternops_core.runtime.lateness import tell_recovery
from patternops_core.runtime.lifecycle import Findings, Lifecycle
from patternops_core.runtime.outcomes import catch_up, with_commit, with_counts
from patternops_core.runtime.request import RunRequest, bare_run, overruled, proposed_run, without_parameters
from patternops_core.runtime.sizing import Sizer
from patternops_core.runtime.telemetry import Telemetry
from patternops_core.runtime.workspace import Workspace

log = logging.getLogger("patternops")
log.addHandler(logging.NullHandler())  # A front end that wants these messages asks for them.

_LONGEST_ERROR = 2000  # Cut only after redaction, or half of a secret would be left.


def run_stage(plan: Plan, stage: str, request: RunRequest, workspace: Workspace | None = None) -> StageResult:
    """Make one attempt. It never waits or retries: the result's decision tells the runner what to do.

    Failures are returned, not raised, so no exception chain can carry a value into a runner's logs.
    """
    workspace = workspace or Workspace(plan.environment, request.secret, protects_values=plan.protects_values)
    result = StageResult(
        pipeline=plan.name,
        stage=stage,
        run_id=request.run_id,
        status=Status.RUNNING,
        attempts=request.attempt,
    )
    with (
        logs.marked(plan.name, stage, request.run_id, request.attempt),
        labelled(pipeline=plan.name, stage=stage, run=request.run_id),
        Telemetry(workspace, plan, request.own_sinks) as telemetry,
    ):
        try:
            with workspace.state.kept_open():
                result = _recorded_attempt(plan, request, workspace, telemetry, result)
        except Exception as error:
            # Later stages learn of fail-soft through Echo, so a failure that Echo lacks cannot be soft.
            result = _failed_hard(plan, request, workspace, result, error)
            telemetry.tell_unrecorded(result, request.orchestrator, request.link)
        _log(result)
        if plan.project_stamps and not request.builders:
            with suppress(StageError, OSError):  # This stage has ended, whatever becomes of the hooks.
                for end in _owed_hooks(plan, request, workspace).take():
                    run_hooks(plan, end, request, workspace)
    if result.delivered and telemetry.routes:
        tell_recovery(workspace, plan, request.link)
    return result


def run_hooks(plan: Plan, end: StagePlan, request: RunRequest, workspace: Workspace | None) -> None:
    """Run the hooks of a stage that was skipped. It stays so, and its record gains how they ended."""
    workspace = workspace or Workspace(plan.environment, request.secret, protects_values=plan.protects_values)
    journal = Journal(workspace.state, plan.name, request.run_id)
    run = journal.join(bare_run(plan, request), request.orchestrator, {}, fix=False)
    sizer = Sizer(workspace, plan, end)
    lifecycle = Lifecycle(
        plan, end, run, request, secrets.token_hex(8), workspace, journal, Findings(), sizer
    )
    reason = "its hooks have run, as they do after any build"
    if failure := _failure_of(lifecycle):
        error = without_parameters(workspace.secrets.redact(str(failure)), plan, run.parameters)
        reason = f"its hooks have failed too: {error[:_LONGEST_ERROR]}"
    log.log(logging.ERROR if failure else logging.INFO, "%s: %s", end.dataset, reason)
    journal.decided(end.name, 0, Decision(action=Action.SKIP, reason=reason))


def _owed_hooks(plan: Plan, request: RunRequest, workspace: Workspace) -> OwedHooks:
    journal = Journal(workspace.state, plan.name, request.run_id)
    return OwedHooks(plan, request.run_id, journal, EchoMarks(workspace.state))


def _recorded_attempt(
    plan: Plan, request: RunRequest, workspace: Workspace, telemetry: Telemetry, started: StageResult
) -> StageResult:
    stage = plan.stages[started.stage]
    wanted = {stage.name, *(plan.stages if request.stages is None else request.stages)}
    positions = {name: position for position, name in enumerate(plan.stages) if name in wanted}
    # Not every runner is sure to run again what an earlier round has run.
    awaited = positions if request.repeats_all or request.orchestrator == "local" else ()
    bare = bare_run(plan, request)
    journal = telemetry.journal(plan.name, request.run_id, request.link)
    with suppress(StageError):  # Another stage's trouble is no reason for this one to fail.
        catch_up(workspace, telemetry, started if request.attempt > 1 else None)
    findings = Findings(columns_read=telemetry.columns_read)
    try:
        run = journal.join(proposed_run(plan, request), request.orchestrator, positions)
        for name in overruled(plan, request, run):
            if name in request.insisted:
                raise UsageError(f"the run `{run.id}` has already fixed another `{name}`; use a new run id")
            findings.warn(f"`{name}` stays as it was when this run first started")
    except UsageError as refusal:
        # The fault is the run's and not this stage's, so `on_failure` does not apply.
        refused, attempt_id = _failed_hard(plan, request, workspace, started, refusal), secrets.token_hex(8)
        journal.join(bare, request.orchestrator, positions, fix=False)
        notes = journal.notes()[stage.name]  # What an earlier attempt committed still stands.
        journal.start(stage.name, request.attempt, attempt_id, awaited, list(request.own_sinks))
        journal.finish(attempt_id, refused, notes, recovery.decide_downstream(plan, refused))
        return refused
    if skip := recovery.decide_start(plan, stage.name, failed := journal.results(Status.FAILED)):
        return journal.skip(stage.name, skip)
    # If a stage that has completed runs again, the failed one is likely to as well.
    follows_failure = bool(failed) and stage.name not in journal.results(Status.COMPLETED)
    sizer = Sizer(workspace, plan, stage)
    lifecycle = Lifecycle(
        plan, stage, run, request, secrets.token_hex(8), workspace, journal, findings, sizer
    )
    started = started.model_copy(update={"window": run.window})
    start = journal.start(stage.name, request.attempt, lifecycle.attempt_id, awaited, list(request.own_sinks))
    request.mark_logs(**logs.enter_span(start.round.trace_id, start.span_id))
    heartbeat = LEASE.total_seconds() / 3
    try:
        with repeating(lambda: journal.renew(lifecycle.attempt_id), first=heartbeat, every=heartbeat):
            result = _attempt(lifecycle, started)
    except BaseException:  # A signal. The attempt need not wait for its lease to be seen as over.
        sizer.end(None, None)
        with suppress(StageError):
            journal.finish(lifecycle.attempt_id, stopped(started, "the attempt was interrupted"), {})
        raise
    notes = findings.manifest.notes if findings.manifest else {}
    if not request.builders and (follows_failure or result.status is Status.FAILED):
        _owed_hooks(plan, request, workspace).note(stage.name)
    journal.finish(lifecycle.attempt_id, result, notes, recovery.decide_downstream(plan, result))
    return result


def _attempt(lifecycle: Lifecycle, started: StageResult) -> StageResult:
    policy, number, began = lifecycle.stage.policy, started.attempts, time.monotonic()

    def redact(text: str) -> str:
        parameters = {**lifecycle.request.parameters, **lifecycle.run.parameters}
        return without_parameters(lifecycle.workspace.secrets.redact(text), lifecycle.plan, parameters)

    result = started.model_copy(update={"status": Status.COMPLETED})
    failure = _failure_of(lifecycle)
    lifecycle.sizer.end(failure, _rows_worked_on(lifecycle))
    if failure:
        message, decision = _judged(lifecycle, failure, number)
        if decision.action is Action.PASS_THROUGH and (second := _failure_of(lifecycle, pass_through=True)):
            message += f". Passing its input through failed too: {second}"
            decision = recovery.decide_failed_pass_through(second.kind, number, policy)
        result = _failed(started, redact(message), failure.kind, decision)
    findings = lifecycle.findings
    result = with_counts(result, findings.counts).model_copy(
        update={
            "checks": findings.checks,
            "inputs": findings.inputs,
            "columns": findings.columns,
            "build": findings.build,
            "already_committed": findings.delivered_before,
        }
    )
    if manifest := findings.manifest:
        earlier = manifest.attempt_id != lifecycle.attempt_id
        result = with_commit(result, manifest).model_copy(update={"already_committed": earlier})
        if earlier and manifest.definition != lifecycle.stage.fingerprint:
            findings.warn("the definition has changed since this run committed; use a new run id to apply it")
        if earlier and manifest.passed_through:
            findings.warn("what this run appended is the stage's input, which passed through when it failed")
    warnings = tuple(map(redact, findings.warnings))
    return result.model_copy(update={"warnings": warnings, "seconds": round(time.monotonic() - began, 3)})


def _rows_worked_on(lifecycle: Lifecycle) -> int | None:
    findings, manifest = lifecycle.findings, lifecycle.findings.manifest
    if findings.delivered_before or (
        manifest and (manifest.reuses or manifest.attempt_id != lifecycle.attempt_id)
    ):
        return None
    return (manifest.counts if manifest else findings.counts).read


def _judged(lifecycle: Lifecycle, failure: StageError, number: int) -> tuple[str, Decision]:
    policy, sizer = lifecycle.stage.policy, lifecycle.sizer
    if not (failure.lacked_memory and sizer.size):
        pause = failure.pause if isinstance(failure, ThrottledError) else None
        return str(failure), recovery.decide_failure(failure.kind, number, policy, pause)
    remedy = sizer.remedy(number)
    message = f"the engine ran out of memory with {sizer.size}"
    if not remedy:
        message = (
            f"{message}; raise `scaling.memory.max` in the profile" if sizer.size.megabytes else str(failure)
        )
    return message, recovery.decide_out_of_memory(failure.kind, number, policy, remedy)


def _failure_of(lifecycle: Lifecycle, *, pass_through: bool = False) -> StageError | None:
    try:
        lifecycle.carry_out(pass_through=pass_through)
    except Exception as error:
        # Once the commit has landed, trouble in tidying up does not undo it.
        return None if lifecycle.findings.manifest else _as_stage_error(error)
    return None


def _as_stage_error(error: Exception) -> StageError:
    if isinstance(error, StageError):
        return error
    if isinstance(error, UsageError):
        return TerminalError(str(error))
    if isinstance(error, OSError):
        return classify_os_error(error, f"use {error.filename}" if error.filename else "go on")
    # Nobody classified it, so nobody cleaned its message either.
    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = "/".join(Path(frame.filename).parts[-2:])
    return TerminalError(
        f"unexpected {type(error).__name__} at {place}:{frame.lineno} (its message is withheld)"
    )


def _failed_hard(
    plan: Plan, request: RunRequest, workspace: Workspace, started: StageResult, error: Exception
) -> StageResult:
    """Fail an attempt before the stage's own work, whatever `on_failure` says."""
    policy = plan.stages[started.stage].policy.model_copy(update={"on_failure": "halt"})
    failure = _as_stage_error(error)
    decision = recovery.decide_failure(failure.kind, request.attempt, policy)
    message = without_parameters(workspace.secrets.redact(str(failure)), plan, request.parameters)
    return _failed(started, message, failure.kind, decision)


def _failed(result: StageResult, message: str, kind: ErrorKind, decision: Decision) -> StageResult:
    status = Status.RETRYING if decision.action is Action.RETRY else Status.FAILED
    return result.model_copy(
        update={"status": status, "error": message[:_LONGEST_ERROR], "error_kind": kind, "decision": decision}
    )


def _log(result: StageResult) -> None:
    name = f"{result.pipeline}.{result.stage}"
    outcome = {
        "status": str(result.status),
        "rows": result.counts.model_dump(),
        "cause": result.error_kind and str(result.error_kind),
        "failure_mode": result.error and result.decision and str(result.decision.action),
        "reason": result.decision and result.decision.reason,
    }
    for warning in result.warnings:
        log.warning("%s: %s", name, warning)
    if result.error:
        log.log(
            logging.ERROR if result.halts_run else logging.WARNING,
            "%s: %s",
            name,
            result.error,
            extra=outcome,
        )
    if result.decision:
        log.info("%s: %s: %s", name, result.decision.action, result.decision.reason, extra=outcome)
    if result.delivered:
        log.info("%s: %s", name, result.tally, extra=outcome)
