"""Finds a dataset's earlier versions, by a run or by a time."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from itertools import takewhile

from patternops_core.contracts.backend import Ledger, Snapshot
from patternops_core.contracts.manifest import Manifest
from patternops_core.contracts.plan import StagePlan
from patternops_core.definition.problems import UsageError
from patternops_core.definition.types import parse_value
from patternops_core.versions.commits import batches_of, commits


def versions_of(ledger: Ledger, head: Snapshot) -> Iterator[tuple[Manifest, str | None]]:
    """Give each commit, newest first, with the reason why its rows must not be shown, if there is one.

    An erasure or a new mask removes the older versions only after its commit, and may have been killed since.
    """
    barred, later = None, head.state
    for manifest in commits(ledger, head.manifest):
        # Format 1 kept its versions when a column gained a mask, and did not record its masks.
        masks, state = {each.name: each.mask for each in later.columns}, manifest.state
        if state.masks is None and any(masks.get(each.name, "drop") != each.mask for each in state.columns):
            barred = barred or "a column has been masked or dropped since"
        later = state if state.has_data else later
        yield manifest, barred
        purge = manifest.state.purge
        if manifest.action == "erasure":
            barred = "a person has been erased since"
        elif manifest.action == "remask" or (purge and purge.version == manifest.version):
            barred = "values in it have been masked or erased since"
        elif manifest.continues or manifest.state.removed:
            barred = "the dataset has been renamed or dropped since"


def opened(ledger: Ledger, manifest: Manifest, barred: str | None) -> Snapshot:
    """Open one of `versions_of`, or say why it is gone."""
    found = None if barred else ledger.at(manifest.dataset, manifest.id)
    if not (found and found.state.has_data) or found.state.in_place:
        reason = barred or (
            "`maintain`, or an erasure upstream, has removed it" if not found else "no rows were stored then"
        )
        raise UsageError(
            f"version {manifest.version} of {manifest.dataset} is not available, as {reason}; "
            f"`patternops history {manifest.dataset}` shows those that are"
        )
    return found


def version_as_of(ledger: Ledger, head: Snapshot, run_or_time: str) -> Snapshot:
    """Give the version that a run has left, or that was the latest at a time or when that run ended."""
    for manifest, barred in versions_of(ledger, head):
        if manifest.run_id == run_or_time and (manifest.mode or manifest.action == "rejection"):
            return opened(ledger, manifest, barred)
    time = _end_of_run(ledger, run_or_time) or _time(run_or_time)
    for manifest, barred in versions_of(ledger, head):
        if manifest.committed_at <= time:
            return opened(ledger, manifest, barred)
    raise UsageError(
        f"{head.dataset} did not exist yet at {time:%Y-%m-%d %H:%M:%S} UTC; give a later run or time"
    )


def first_undone_batch(ledger: Ledger, head: Snapshot, inputs: Mapping[str, Snapshot]) -> Manifest | None:
    """Find the dataset's first batch that was made from what an input has undone since it was last read."""
    read = head.manifest.inputs if head.manifest and head.state.has_data else {}
    undone = {
        name: min(firsts)
        for name, each in inputs.items()
        if name in read
        and (firsts := [first for first, end in each.state.undone if first <= read[name] < end])
    }
    batches = batches_of(ledger, head) if undone else ()
    made = takewhile(lambda each: any(each.inputs.get(name, 0) >= undone[name] for name in undone), batches)
    return next(reversed(list(made)), None)


def follows_restores(stage: StagePlan) -> bool:
    """Say whether a stage's next batch takes the place of all that it has made from its inputs."""
    definition = stage.definition
    if definition.changes:
        return stage.can_rebuild
    if stage.sent_columns and definition.incremental:
        return definition.write.missing != "keep"
    mirrors = definition.write.missing == "delete" and not definition.write.order_by
    return definition.write_mode == "replace" or mirrors


def undone_refusal(
    ledger: Ledger, stage: StagePlan, head: Snapshot, inputs: Mapping[str, Snapshot]
) -> str | None:
    """Say why a stage must not go on from rows that it made of what a restore upstream has undone."""
    sources = {name: each for name, each in inputs.items() if name in stage.inputs}
    if follows_restores(stage) or not (first := first_undone_batch(ledger, head, sources)):
        return None
    return (
        f"it keeps rows that were made from what a restore upstream has undone; take them back with "
        f"`patternops restore {stage.dataset} --before-run {first.run_id}`, or keep them by running once "
        "with `--yes`"
    )


def _end_of_run(ledger: Ledger, run_id: str) -> datetime | None:
    found = (ledger.find(dataset, run_id) for dataset in ledger.datasets())
    return max((each.manifest.committed_at for each in found if each and each.manifest), default=None)


def _time(text: str) -> datetime:
    try:
        time = parse_value(text, "timestamp", "UTC")
    except ValueError:
        raise UsageError(
            f"`{text}` is neither a run that has committed here nor a time like 2026-01-31T08:00; "
            "`patternops history DATASET` lists both"
        ) from None
    assert isinstance(time, datetime)
    return time
