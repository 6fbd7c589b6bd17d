"""Keeps the batch of an old run or window from overwriting what newer ones have published."""

from sqlglot import exp

from patternops_core.contracts.attempt import Attempt, Input
from patternops_core.contracts.context import Window
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.manifest import Manifest
from patternops_core.contracts.relation import Relation
from patternops_core.definition.types import TEMPORAL
from patternops_core.gate.publish.missing_keys import PublishedKeys
from patternops_core.gate.validate.write_rules import in_window
from patternops_core.policy.windows import window_containing
from patternops_core.sql.build import column, exists, fill, same, select
from patternops_core.sql.measures import count_rows
from patternops_core.versions.commits import batches_of, newer_batches, newest_window

_MOST_COMPARED = 100


def is_outdated(attempt: Attempt, source: Input) -> bool:
    """Whether a backfill, or a run that is done again, has a batch that a later window's has replaced.

    A new run for an old window is not: that is how a person asks for that window's rows.
    """
    dataset, ledger = source.snapshot.dataset, attempt.backend.ledger
    newest = newest_window(ledger, ledger.head(dataset)) if dataset in attempt.stage.window_batches else None
    if not (newest and source.snapshot.manifest and source.snapshot.manifest.window.end < newest.end):
        return False
    is_late = attempt.backfill or attempt.run.now < newest.committed_at
    return is_late and _shares_name_with_later_batch(attempt, dataset)


def refuse_rewriting_the_past(attempt: Attempt, source: Input, published_version: int) -> None:
    """A dated file of a dataset that is not per-window is the only record of what that held then."""
    dataset, stage = source.snapshot.dataset, attempt.stage
    is_dated = stage.uses_window and dataset not in stage.window_batches
    if attempt.backfill and is_dated and 0 < published_version < source.version and not attempt.force:
        raise TerminalError(
            f"`{attempt.object_name()}` has the rows that {dataset} had then, and a backfill would give it "
            "today's; publish a per-window dataset or, if that is meant, add `--force`"
        )


def _shares_name_with_later_batch(attempt: Attempt, dataset: str) -> bool:
    """Placeholders may give each window a file of its own, or one for several windows."""
    if not attempt.stage.definition.placeholders:
        return True
    ledger, own = attempt.backend.ledger, attempt.run.window

    def has_same_name(window: Window) -> bool:
        return attempt.object_name(attempt.named_values(window)) == attempt.object_name()

    return has_same_name(window_containing(attempt.stage.window_batches[dataset], own.end)) and any(
        each.window.end > own.end and has_same_name(each.window)
        for each in batches_of(ledger, ledger.head(dataset))
    )


def rows_still_current(keys: PublishedKeys) -> Relation:
    """For a `merge`: the late batch's rows whose keys no newer batch has."""
    attempt, source, write = keys.attempt, keys.source, keys.publish.write
    backend, rows = attempt.backend, source.relation
    if write.order_by or not keys.table.rows or _key_names_the_window(keys):
        return rows
    newer = _newer_batches(keys)
    kept = (
        [backend.ledger.at(each.dataset, each.id) for each in newer]
        if len(newer) <= _MOST_COMPARED
        else [None]
    )
    others = [backend.read(each) for each in kept if each]
    if all(kept) and all(each.columns.keys() >= set(write.key) for each in others):
        untouched = (exp.not_(exists(each, "newer", same(write.key, "newer", "late"))) for each in others)
        return backend.stage(select(rows.columns, rows, "late").where(*untouched))
    shared = select(write.key, rows, "late").where(
        exists(keys.in_table, "there", same(write.key, "there", "late"))
    )
    if count := count_rows(backend, shared):
        raise TerminalError(
            f"newer batches were merged into `{keys.publish.object}`, and may have written {count:,} of this "
            "one's keys; add an `order_by` that tells which row is newer"
        )
    return rows


def _key_names_the_window(keys: PublishedKeys) -> bool:
    attempt, rows = keys.attempt, keys.source.relation
    dated = [name for name in keys.publish.write.key if rows.columns[name] in TEMPORAL]
    outside = (
        fill("not coalesce($inside, false)", inside=in_window(column(name), attempt.run.window))
        for name in dated
    )
    is_per_window = keys.source.snapshot.dataset in attempt.stage.window_batches
    return is_per_window and any(
        not count_rows(attempt.backend, select(dated, rows).where(each)) for each in outside
    )


def _newer_batches(keys: PublishedKeys) -> list[Manifest]:
    attempt, source = keys.attempt, keys.source
    ledger, dataset = attempt.backend.ledger, source.snapshot.dataset
    if dataset not in attempt.stage.window_batches:
        return [each for each in newer_batches(ledger, source.snapshot) if each.mode]
    latest: dict[object, Manifest] = {}
    for each in batches_of(ledger, ledger.head(dataset)):
        if each.window.end > attempt.run.window.end:
            latest.setdefault(each.window, each)
        if len(latest) > _MOST_COMPARED:
            break
    return list(latest.values())
