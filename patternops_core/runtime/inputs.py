"""Which version of a dataset a stage reads."""

from collections.abc import Callable

from patternops_core.contracts.attempt import Run
from patternops_core.contracts.backend import Ledger, Snapshot
from patternops_core.contracts.manifest import window_key
from patternops_core.contracts.plan import Plan, StagePlan


def version_to_read(
    ledger: Ledger, plan: Plan, stage: StagePlan, run: Run, dataset: str, warn: Callable[[str], None]
) -> Snapshot:
    head = ledger.head(dataset)
    own = _of_this_run(ledger, plan, stage, run, dataset)
    newer = (
        own and own.manifest and head.manifest and head.manifest.mode and head.manifest.id > own.manifest.id
    )
    if newer and stage.definition.write_mode == "replace":
        warn(f"it reads this run's version of {dataset}, not the latest; a new run brings it up to date")
    return own or head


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
