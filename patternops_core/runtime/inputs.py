"""Which version of a dataset a stage reads."""

from patternops_core.contracts.attempt import Run
from patternops_core.contracts.backend import Ledger, Snapshot
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.manifest import window_key
from patternops_core.contracts.plan import Plan, StagePlan
from patternops_core.definition.pipeline import Schedule
from patternops_core.policy.windows import (
    last_complete_window,
    other_windows,
    same_windows,
    shown,
    window_name,
)
from patternops_core.versions.commits import newer_batches


def version_to_read(ledger: Ledger, plan: Plan, stage: StagePlan, run: Run, dataset: str) -> Snapshot:
    """Choose this run's version; else its window's, if the dataset holds one window; else the latest.

    An old run's version is of use only to a stage that adds it to what it keeps, or passes it on to one.
    """
    head, (pipeline, _, name) = ledger.head(dataset), dataset.partition(".")
    if pipeline != plan.name and dataset not in plan.upstream and head.state.newest_window:
        raise TerminalError(
            f"{dataset} is per-window, and the definition that says what its windows are has errors; "
            f"fix the pipeline `{pipeline}` first"
        )
    # Airflow gives every DAG's scheduled runs the same ids.
    own = ledger.find(dataset, run.id) if pipeline == plan.name else None
    if own and own.manifest and own.manifest.mode != "replace":
        return head  # It has this run's rows, and those of every run since.
    if dataset in stage.window_batches:
        return own or _of_window(ledger, plan, run, head, stage.window_batches[dataset])
    batch = head.state.batch
    if not own and stage.per_window and pipeline == plan.name and batch and batch.used_window:
        advice = f", and add `per_window: true` to the `use` stage that `{name}` takes the window from"
        return _of_window(ledger, plan, run, head, plan.windows, advice)
    if not (own and batch and own.state.batch) or own.state.origin != head.state.origin:
        return head
    if own.state.batch.used_window:
        return own
    is_latest = own.state.batch.version == batch.version
    if is_latest or not _needs_own_batch(ledger, stage, dataset, own):
        return head
    if head.state.has_undone(own.state.batch.version):
        raise TerminalError(
            f"this run's batch of {dataset} was undone by a restore; run `{name}` again first"
        )
    return own


def _needs_own_batch(ledger: Ledger, stage: StagePlan, dataset: str, own: Snapshot) -> bool:
    definition = stage.definition
    if stage.sent_columns and definition.incremental:
        return False  # Its children follow the parents as they are now.
    if definition.changes:
        return definition.write.missing == "keep" and not _has_taken_later(ledger, stage, dataset, own)
    if definition.write_mode == "history":  # It takes whole snapshots, in their order.
        return not _has_taken_later(ledger, stage, dataset, own)
    return stage.accumulates_batches or stage.feeds_accumulator


def _has_taken_later(ledger: Ledger, stage: StagePlan, dataset: str, own: Snapshot) -> bool:
    last = ledger.head(stage.dataset).manifest
    return bool(last and any(each.version == last.inputs.get(dataset) for each in newer_batches(ledger, own)))


def _of_window(
    ledger: Ledger, plan: Plan, run: Run, head: Snapshot, theirs: Schedule, advice: str = ""
) -> Snapshot:
    dataset, own = head.dataset, plan.windows
    lacking = f"{dataset} has no batch for the window {shown(own, run.window)}"
    if not same_windows(own, theirs):
        raise TerminalError(f"{lacking}: {other_windows(dataset, own, theirs)}")
    window = run.window if theirs == own else last_complete_window(theirs, run.window.end)
    # The head is preferred, since a replay, an erasure or a new mask may have amended its batch.
    batches = (each for each in ledger.history(head.manifest) if each.mode) if head.manifest else iter(())
    if (latest := next(batches, None)) and latest.window == window:
        return head
    found = ledger.find(dataset, window_key(window))
    if found and found.manifest and found.state.origin == head.state.origin:
        if ledger.at(dataset, found.manifest.id):
            return found
        lacking = f"the batch of {dataset} for the window {shown(own, run.window)} is no longer kept"
    raise TerminalError(f"{lacking}; run that stage for {window_name(theirs, window)} first{advice}")
