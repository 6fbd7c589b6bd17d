"""The state machine of a stage within a run, and the status of a run as derived from its stages."""

from collections.abc import Collection, Iterable
from typing import Literal

from patternops_core.contracts.errors import ErrorKind
from patternops_core.contracts.results import StageResult, Status
from patternops_core.policy.recovery import decide_lost_attempt, decide_overtaken_attempt

RunStatus = Literal["running", "waiting", "completed", "failed"]
UNHEARD = "its process ended without a word"

_MOVES = {
    Status.PENDING: {Status.RUNNING, Status.SKIPPED},
    # Running again supersedes an attempt that was killed before its lease ran out.
    Status.RUNNING: {Status.RUNNING, Status.RETRYING, Status.COMPLETED, Status.FAILED},
    Status.RETRYING: {Status.RUNNING, Status.FAILED, Status.SKIPPED},
    # A stage that has ended can be cleared and run again.
    Status.COMPLETED: {Status.RUNNING, Status.SKIPPED},
    # A stopped attempt may turn out to have committed, or only to have been slow.
    Status.FAILED: {Status.RUNNING, Status.SKIPPED, Status.COMPLETED, Status.RETRYING, Status.FAILED},
    Status.SKIPPED: {Status.RUNNING, Status.SKIPPED, Status.PENDING},
}


class IllegalMoveError(Exception):
    """A bug: the runtime asked for a change of state that cannot happen."""


def can_move(old: Status, new: Status) -> bool:
    return new in _MOVES[old]


def check_move(stage: str, old: Status, new: Status) -> None:
    if not can_move(old, new):
        raise IllegalMoveError(f"the stage `{stage}` cannot go from {old} to {new}")


def stopped(state: StageResult, error: str, *, retried: bool = False) -> StageResult:
    """Make the result of an attempt that could not record its own end."""
    return state.model_copy(
        update={
            "status": Status.RETRYING if retried else Status.FAILED,
            "error": error,
            "error_kind": ErrorKind.STOPPED,
            "decision": decide_overtaken_attempt() if retried else decide_lost_attempt(),
        }
    )


def numbered_on(attempts: Iterable[int]) -> list[int]:
    """Number a stage's tries through the whole run. Attempts count from 1 again when it is cleared."""
    numbers, offset, previous = [], 0, 0
    for attempt in attempts:
        if attempt <= previous:
            offset += previous
        numbers.append(offset + attempt)
        previous = attempt
    return numbers


def run_status(stages: Collection[StageResult], *, failed: bool = False) -> RunStatus:
    """Derive a run's status from its stages. `failed` says that its orchestrator has failed it."""
    statuses = {stage.status for stage in stages}
    if statuses & {Status.RUNNING, Status.RETRYING}:
        return "running"
    if failed or any(stage.halts_run for stage in stages):
        return "failed"
    return "waiting" if Status.PENDING in statuses else "completed"
