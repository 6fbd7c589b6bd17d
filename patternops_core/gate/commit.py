"""Step 4 of the commit: ask the policy engine, then commit against the dataset's head."""

from collections.abc import Mapping
from contextlib import suppress
from itertools import takewhile
from typing import Any

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.backend import Change, Snapshot
from patternops_core.contracts.errors import CommitConflictError, QualityBreachError, UnknownOutcomeError
from patternops_core.contracts.manifest import Manifest, window_key
from patternops_core.contracts.results import Action, Decision
from patternops_core.gate.governance.enforce import Proposal, govern
from patternops_core.gate.validate.candidate import Candidate
from patternops_core.gate.write.manifest import Description, repetition
from patternops_core.policy.quality import BatchFacts, decide_batch
from patternops_core.versions.commits import commit_of_run, commits, fresher_commits, is_superseded

_MAX_ROUNDS = 20


def earlier_commit(attempt: Attempt, head: Snapshot) -> Manifest | None:
    """This run's commit, if it has one and must not make another."""
    if attempt.full_refresh:
        return None
    # An old run that is done again must not put back what later runs have replaced.
    if attempt.stage.definition.write_mode in ("append", "history") or fresher_commits(attempt, head):
        return commit_of_run(attempt.backend.ledger, head, attempt.run.id)
    return None


def commit(attempt: Attempt, candidate: Candidate, head: Snapshot) -> Manifest:
    """The manifest that holds this run's rows. Raises QualityBreachError if the batch is rejected."""
    for _ in range(_MAX_ROUNDS):
        _refuse_overtaken(attempt, head)
        try:
            return _commit_after(attempt, candidate, head)
        except CommitConflictError:
            # The head is read first: a concurrent attempt that commits after that is caught by the fence.
            seen, head = head, attempt.backend.ledger.head(attempt.stage.dataset)
            if concurrent := earlier_commit(attempt, head):
                return concurrent
            if _must_be_recomputed(attempt, candidate, head) or _has_removed_values(attempt, seen, head):
                raise
    raise CommitConflictError(
        f"other runs committed to {attempt.stage.dataset} first, {_MAX_ROUNDS} times over"
    )


def commit_again(attempt: Attempt, last: Manifest, progress: Mapping[str, Any]) -> Manifest | None:
    """Commit the head's batch for this run too. None if another commit has come in between."""
    _refuse_overtaken(attempt, attempt.head)
    manifest = repetition(attempt, last, progress)
    govern(attempt, Proposal("write", last.state.columns, lambda: manifest.counts, last.checks))
    try:
        _land(attempt, attempt.head, manifest, Change())
    except CommitConflictError:
        return None
    attempt.record(Decision(action=Action.COMMIT, reason=f"nothing has changed, so it {manifest.detail}"))
    return manifest


def _refuse_overtaken(attempt: Attempt, head: Snapshot) -> None:
    """Of two runs at once, the one with older inputs must not have the last word."""
    stage, read = attempt.stage, head.manifest.inputs if head.manifest else {}
    if stage.per_window or stage.definition.write_mode == "append":
        return
    for name in (each for each in stage.inputs if each in attempt.inputs):
        if read.get(name, 0) > attempt.inputs[name].version and is_superseded(attempt, name):
            raise CommitConflictError(f"another run has made {stage.dataset} from a later version of {name}")


def _must_be_recomputed(attempt: Attempt, candidate: Candidate, head: Snapshot) -> bool:
    """Most batches do not depend on the head, and need only be judged and described again."""
    if candidate.replayed:
        return candidate.replayed.batch not in head.state.quarantine
    if head.state.removed != attempt.head.state.removed and not attempt.full_refresh:
        return True
    known = {(each.name, each.type) for each in head.state.columns if each.settled}
    arriving = {each.name: each.type for each in candidate.staged.stored}
    if head.state.columns != attempt.head.state.columns and any(arriving.get(n, t) != t for n, t in known):
        return True  # The other run fixed a type first.
    moved = head.state.progress != attempt.head.state.progress
    overwrites = attempt.full_refresh and not candidate.increment.irreplaceable
    return attempt.stage.definition.incremental and moved and not overwrites


def _has_removed_values(attempt: Attempt, seen: Snapshot, head: Snapshot) -> bool:
    """Say whether an erasure or a new mask has come in between, since the batch may still have its values."""
    version = seen.manifest.version if seen.manifest else 0
    later = takewhile(lambda each: each.version > version, commits(attempt.backend.ledger, head.manifest))
    return any(each.action in ("erasure", "remask") for each in later)


def _commit_after(attempt: Attempt, candidate: Candidate, head: Snapshot) -> Manifest:
    measured, replaced = candidate.measured, head
    if (
        attempt.stage.holds_one_window and not measured.counts.written
    ):  # Other windows' batches stay readable.
        replaced = attempt.backend.ledger.find(head.dataset, window_key(attempt.run.window)) or Snapshot(
            head.dataset, None
        )
    facts = BatchFacts(
        measured.counts, measured.checks, replaced.state.total_rows, replay=bool(candidate.replayed)
    )
    decision = decide_batch(attempt.stage, facts)
    accepted = decision.action is Action.COMMIT
    description = Description(attempt, candidate, head)
    manifest, change = description.accepted() if accepted else description.rejected()
    proposal = Proposal(
        "replay" if candidate.replayed else "write",
        candidate.staged.stored,
        lambda: manifest.counts,
        measured.checks,
        rejected=not accepted,
        passed_through=candidate.passed_through,
    )
    govern(attempt, proposal)
    attempt.check_deadline()
    attempt.record(decision)
    if accepted:
        _land(attempt, head, manifest, change)
        return manifest
    if manifest.state != head.state:
        with suppress(UnknownOutcomeError):
            attempt.backend.commit(head, manifest, change)
    raise QualityBreachError(decision.reason)


def _land(attempt: Attempt, head: Snapshot, manifest: Manifest, change: Change) -> None:
    try:
        attempt.backend.commit(head, manifest, change)
    except UnknownOutcomeError:
        found = attempt.backend.ledger.find(manifest.dataset, manifest.run_id)
        if not (found and found.manifest and found.manifest.id == manifest.id):
            raise
