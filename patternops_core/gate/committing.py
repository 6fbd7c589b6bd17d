"""Step 4 of the commit: ask the policy engine, then commit against the dataset's head."""

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.errors import CommitConflictError, QualityBreachError, UnknownOutcomeError
from patternops_core.contracts.manifest import Manifest
from patternops_core.contracts.results import Action
from patternops_core.gate.describing import Candidate, describe
from patternops_core.policy.quality import BatchFacts, decide_batch

_MAX_ROUNDS = 20


def earlier_append(attempt: Attempt) -> Manifest | None:
    """This run's commit, if it has one and must not make another."""
    if attempt.stage.definition.write.mode != "append":
        return None
    found = attempt.backend.ledger.find(attempt.stage.dataset, attempt.run.id)
    return found.manifest if found else None


def commit(attempt: Attempt, candidate: Candidate) -> Manifest:
    """The manifest that holds this run's rows. Raises QualityBreachError if the batch is rejected."""
    head = attempt.head.manifest
    for _ in range(_MAX_ROUNDS):
        try:
            return _commit_after(attempt, candidate, head)
        except CommitConflictError:
            # These rows do not depend on the stored ones, so they need only be judged again, not recomputed.
            # The head is read first: a twin that commits after that is caught by the fence.
            head = attempt.backend.ledger.head(attempt.stage.dataset).manifest
            if twin := earlier_append(attempt):
                return twin
    raise CommitConflictError(
        f"other runs committed to {attempt.stage.dataset} first, {_MAX_ROUNDS} times over"
    )


def _commit_after(attempt: Attempt, candidate: Candidate, head: Manifest | None) -> Manifest:
    measured, staged, run_id = candidate.measured, candidate.staged, attempt.run.id
    decision = decide_batch(
        attempt.stage, BatchFacts(measured.counts, measured.checks, (head and head.total_rows) or 0)
    )
    accepted = decision.action is Action.COMMIT
    manifest = describe(attempt, candidate, head, accepted=accepted)
    attempt.check_deadline()
    attempt.record(decision)
    if accepted or manifest.quarantine != (head.quarantine if head else ()):
        quarantined = staged.quarantined(run_id) if measured.counts.quarantined else None
        try:
            attempt.backend.commit(manifest, staged.accepted(run_id) if accepted else None, quarantined)
        except UnknownOutcomeError:
            if accepted and not _landed(attempt, manifest):
                raise
    if not accepted:
        raise QualityBreachError(decision.reason)
    return manifest


def _landed(attempt: Attempt, manifest: Manifest) -> bool:
    found = attempt.backend.ledger.find(manifest.dataset, manifest.run_id)
    return bool(found and found.manifest and found.manifest.id == manifest.id)
