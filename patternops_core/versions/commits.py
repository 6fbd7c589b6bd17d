"""Looks a dataset's commits up, through its renames."""

from collections.abc import Iterator
from itertools import dropwhile, takewhile

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.backend import Ledger, Snapshot
from patternops_core.contracts.manifest import DatasetState, LastBatch, Manifest, NewestWindow, SourceId


def commits(ledger: Ledger, latest: Manifest | None) -> Iterator[Manifest]:
    """A commit and all that led to it, newest first, under whichever name they were made."""
    chain: Iterator[Manifest] = ledger.history(latest) if latest else iter(())
    while manifest := next(chain, None):
        yield manifest
        if manifest.continues:
            chain = _from(ledger, *manifest.continues)


def standing_commits(ledger: Ledger, latest: Manifest | None) -> Iterator[Manifest]:
    """As `commits`, without those that a restore has undone."""
    wanted = None
    for manifest in commits(ledger, latest):
        if wanted in (None, manifest.id):
            yield manifest
            wanted = manifest.restores


def commit_of_run(ledger: Ledger, head: Snapshot, run_id: str) -> Manifest | None:
    """A run's last commit, unless its rows have since been dropped, or it was undone."""
    for name in (head.dataset, *head.state.former_names):
        found = ledger.find(name, run_id)
        # With no data and no removal, the head was read before the dataset's first commit.
        is_kept = found and (
            head.state.origin == found.state.origin or not (head.state.has_data or head.state.removed)
        )
        if found and found.manifest and found.manifest.version < head.state.restored:
            own = (each for each in batches_of(ledger, head) if each.run_id == run_id)
            return next(own, None)
        if found and is_kept:
            return found.manifest
    return None


def recorded_state(ledger: Ledger, head: Snapshot) -> DatasetState:
    """The head's state, with what format 1 kept only in the commit of the last batch."""
    state = head.state
    if state.mode or not state.has_data:
        return state
    last = next(each for each in commits(ledger, head.manifest) if each.mode)
    return state.model_copy(
        update={"mode": last.mode, "source": SourceId(place=last.place) if last.place else None}
    )


def newest_window(ledger: Ledger, head: Snapshot) -> NewestWindow | None:
    """The latest window that a per-window stage has committed. For format 1, its commits tell."""
    if head.state.newest_window or not head.state.has_data:
        return head.state.newest_window
    batches = (
        NewestWindow(end=each.window.end, committed_at=each.committed_at) for each in batches_of(ledger, head)
    )
    return max(batches, key=lambda each: each.end, default=None)


def batches_of(ledger: Ledger, head: Snapshot) -> Iterator[Manifest]:
    """The commits of the batches that make up a dataset, newest first."""
    own = takewhile(
        lambda each: each.state.origin == head.state.origin, standing_commits(ledger, head.manifest)
    )
    return (each for each in own if each.action == "commit")


def newer_batches(ledger: Ledger, own: Snapshot) -> list[Manifest]:
    """For a dataset that each run replaces: the commits that have a newer batch than this one."""
    manifest, batch = own.manifest, own.state.batch
    if not (manifest and batch):
        return []

    def is_newer(other: LastBatch) -> bool:
        # A batch that an old run has made from old inputs is as old as that run, whenever it was committed.
        if (other.fresher or batch.fresher) and other.now and batch.now:
            return other.now > batch.now
        return other.version > batch.version

    since = min(manifest.committed_at, batch.now or manifest.committed_at)
    recent = takewhile(
        lambda each: each.committed_at >= since, commits(ledger, ledger.head(own.dataset).manifest)
    )
    return [each for each in recent if each.state.batch and is_newer(each.state.batch)]


def fresher_commits(attempt: Attempt, head: Snapshot) -> list[Manifest]:
    """The stage's batches that were made from newer inputs than an old run reads."""
    ledger, stage = attempt.backend.ledger, attempt.stage
    newer = {
        (name, each.version): each.committed_at
        for name, source in attempt.inputs.items()
        if name not in stage.window_batches and (stage.accumulates_batches or stage.feeds_accumulator)
        for each in newer_batches(ledger, source.snapshot)
    }
    if not newer:
        return []
    began = min(newer.values())
    since = takewhile(lambda each: each.committed_at >= began, batches_of(ledger, head))
    return [each for each in since if not newer.keys().isdisjoint(each.inputs.items())]


def is_superseded(attempt: Attempt, dataset: str) -> bool:
    """Whether the attempt has read an input's latest version, and that is no longer the latest."""
    stage, source = attempt.stage, attempt.inputs[dataset]
    reads_own_batch = source.snapshot.state.batch and (stage.accumulates_batches or stage.feeds_accumulator)
    if reads_own_batch or dataset in stage.window_batches:
        return False
    latest = attempt.backend.ledger.head(dataset).manifest
    return bool(latest and latest.version > source.version)


def _from(ledger: Ledger, dataset: str, manifest_id: int) -> Iterator[Manifest]:
    head = ledger.head(dataset).manifest
    return dropwhile(lambda each: each.id != manifest_id, ledger.history(head) if head else ())
