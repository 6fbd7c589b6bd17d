"""Which version of a dataset a stage reads."""

from collections.abc import Callable
from dataclasses import replace

from patternops_core.contracts.attempt import Input, Run
from patternops_core.contracts.backend import Backend, Ledger, Snapshot
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.manifest import window_key
from patternops_core.contracts.plan import Plan, StagePlan


def open_input(
    backend: Backend, plan: Plan, stage: StagePlan, run: Run, dataset: str, warn: Callable[[str], None]
) -> Input:
    head = backend.ledger.head(dataset)
    snapshot = _of_this_run(backend.ledger, plan, stage, run, dataset) or head
    if snapshot.manifest is None or not snapshot.state.has_data:
        raise TerminalError(f"it reads {dataset}, which has no data yet; run that stage first")
    newer = head.manifest and head.manifest.mode and head.manifest.version > snapshot.manifest.version
    if newer and stage.definition.write_mode == "replace":
        warn(f"it reads this run's version of {dataset}, not the latest; a new run brings it up to date")
    untyped = frozenset(each.name for each in snapshot.state.columns if not each.settled)
    return Input(snapshot, replace(backend.read(snapshot), untyped=untyped), snapshot.manifest.version)


def _of_this_run(ledger: Ledger, plan: Plan, stage: StagePlan, run: Run, dataset: str) -> Snapshot | None:
    pipeline, _, name = dataset.partition(".")
    if pipeline != plan.name:  # Airflow gives every DAG's scheduled runs the same ids.
        return None
    if own := ledger.find(dataset, run.id):
        return own
    # Such an input holds one window at a time. The latest may be another's, if partitions run singly.
    source = plan.stages[name]
    one_window = source.uses_window and source.definition.write_mode == "replace"
    return ledger.find(dataset, window_key(run.window)) if one_window and stage.uses_window else None
