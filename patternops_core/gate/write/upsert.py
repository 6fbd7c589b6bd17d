"""The write mode `merge`: an upsert by key."""

from collections.abc import Sequence

import pyarrow as pa
from sqlglot import exp

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.backend import STORED
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.manifest import KEYED_STATE
from patternops_core.contracts.relation import RUN_ID, SOURCE, Relation, Rows
from patternops_core.gate.validate.staged import DELETES, Staged
from patternops_core.gate.validate.write_rules import (
    has_deletions,
    has_repeats,
    key_match,
    keys_are_known,
    order_column,
)
from patternops_core.gate.write.lacking_columns import arrivals_with_kept_values
from patternops_core.gate.write.long_values import LONG_DIGEST, LongValues
from patternops_core.gate.write.modes import PlannedWrite, add_all, newest_of
from patternops_core.gate.write.targets import Target
from patternops_core.sql.build import cast, column, equal, exists, fill, named, same, select, table
from patternops_core.sql.measures import count_rows
from patternops_core.versions.commits import batches_of

_WINDOW_END = "_window_end"


def merge(attempt: Attempt, staged: Staged, target: Target) -> PlannedWrite:
    backend, stage, increment = attempt.backend, attempt.stage.definition, target.candidate.increment
    key, order = stage.write.key, order_column(stage)
    if _is_plain_insert(staged, target):
        return add_all(attempt, staged, target, target.candidate.measured.counts.written)
    long_values = LongValues(target.types, [*key, order])
    arriving = long_values.set_aside(
        backend, arrivals_with_kept_values(attempt, staged, target, target.stored)
    )
    agree = key_match(backend, staged.accepted(), key)
    same_key = agree(key, "other", "batch")
    # The one pass over all of the dataset's columns. What follows needs only the rows that the batch names.
    names = [each.name for each in target.columns]
    in_batch = select(names, target.rows, "other").where(exists(staged.accepted(), "batch", same_key))
    rivals = backend.stage(long_values.shortened(in_batch))
    deleted = None if increment.rebuilds else target.memory("deletions")
    deletions = target.without_taken_back(with_run_id(deleted)) if deleted else None
    windows = _windows_of_keys(target)
    best = select([exp.Star()], newest_of(arriving.query, key, order), "batch")
    if stage.write.missing == "delete" and target.is_of_older_window:
        best = best.where(exp.false())  # A later window has said what all the keys are.
    if newer := target.newer:
        tied = [same([order], "other", "batch")] if order else []
        best = best.where(exp.not_(exists(newer, "other", same_key, *tied)))
    if windows:
        best = best.where(
            exp.not_(exists(windows, "other", same_key, column(_WINDOW_END, "other") > _window_end(target)))
        )
    for outranked in _outranked(target, best, [select([exp.Star()], rivals), deletions], same_key):
        best = best.where(exp.not_(outranked))
    winners = backend.stage(best)
    # A row that wins with the values already stored is left as it is, so that it does not count as changed.
    same_values = same([*names, LONG_DIGEST], "other", "batch")
    unchanged = exists(rivals, "other", same_values, exp.not_(column(DELETES, "batch")))
    changed = select([exp.Star()], winners, "batch").where(exp.not_(unchanged))
    # Stored in the key's order, rows that change together tend to lie in the same file.
    sortable = [column(name) for name in key if winners.columns[name] != "json"]
    changes = backend.stage(changed.order_by(*sortable, copy=False) if sortable else changed)
    remove = exists(changes, "batch", agree(key, "batch", STORED))
    removed = count_rows(backend, select([exp.Star()], rivals, STORED).where(remove))
    gone = _keys_gone(staged, target, winners)
    absent = count_rows(backend, gone) if gone else 0
    is_slice = attempt.stage.per_window and stage.write.missing == "delete" and not stage.incremental
    if is_slice and 0 < absent == target.kept.total_rows and not stage.write.allow_empty:
        raise TerminalError(not_the_whole_source(attempt.stage.dataset))
    memories = {}
    if order and stage.write.delete_when:
        # Each deleted key's order is remembered, so that a late, older row cannot bring it back.
        remembered = list(dict.fromkeys([*key, order, SOURCE]))
        run = named(exp.Literal.string(attempt.run.id), RUN_ID)
        memories["deletions"] = _updated(
            select([*remembered, run], winners).where(column(DELETES)), deletions, winners, key
        )
    if _tracks_windows(target):
        memories["windows"] = _updated(
            select([*key, named(_window_end(target), _WINDOW_END)], winners), windows, winners, key
        )
    return PlannedWrite(
        add=arriving.restored(changes).where(exp.not_(column(DELETES))),
        written=count_rows(backend, winners),
        remove=exp.or_(remove, exists(gone, "gone", same(key, "gone", STORED)))
        if gone and absent
        else remove,
        removed=removed + absent,
        deletes_keys=bool(absent or (removed and has_deletions(attempt, staged))),
        memories=memories,
    )


def _outranked(
    target: Target, best: exp.Select, known: Sequence[exp.Query | None], same_key: exp.Expr
) -> list[exp.Expr]:
    """Give the conditions under which a row of the batch loses to one that is known."""
    stage, increment = target.attempt.stage.definition, target.candidate.increment
    # Rows that were made from what the input has lost outrank nothing.
    if not (order := order_column(stage)) or increment.rebuilds or increment.retracted:
        return []
    higher = fill(
        "$other > $own or ($other is not null and $own is null)",
        other=column(order, "other"),
        own=column(order, "batch"),
    )
    outranked = [exists(others, "other", same_key, higher) for others in known if others]
    # A table's row is right though its time has gone back, as when an older transaction commits last.
    if increment.is_current:
        losers = sum(count_rows(target.attempt.backend, best.where(each)) for each in outranked)
        if not losers or increment.is_current():
            return []
    return outranked


def _is_plain_insert(staged: Staged, target: Target) -> bool:
    """Say whether every row is a new key with nothing to remember, as in most first loads."""
    write, kept = target.attempt.stage.definition.write, target.kept
    remembers = write.delete_when or _tracks_windows(target) or kept.progress.memories.keys() & KEYED_STATE
    return not (
        kept.total_rows
        or remembers
        or target.is_of_older_window
        or has_deletions(target.attempt, staged)
        or has_repeats(target.attempt.backend, staged.accepted(), write.key)
    )


def not_the_whole_source(place: str) -> str:
    return (
        f"this window's batch has none of the keys in {place}, so `missing: delete` would delete them all; "
        "it is for batches that hold the whole source, so remove it, or write by `window`; if all keys "
        "have changed, set `write.allow_empty: true`"
    )


def _keys_gone(staged: Staged, target: Target, winners: Relation) -> Relation | None:
    """The stored keys that the source no longer has."""
    attempt, increment = target.attempt, target.candidate.increment
    stage = attempt.stage.definition
    if not target.kept.total_rows or target.candidate.replayed:
        return None
    stored = select(stage.write.key, target.rows, STORED)
    if increment.rebuilds or increment.retracted:
        stored, present = stored.where(increment.retracted), winners
    elif increment.source_keys:
        # A key of this batch that has gone since stays until the next run, so that it is removed only once.
        stored = stored.where(exp.not_(exists(winners, "won", same(stage.write.key, "won", STORED))))
        present = increment.source_keys
    elif (
        stage.write.missing == "delete"
        and not (stage.incremental or target.is_of_older_window)
        and keys_are_known(attempt, staged)
    ):
        present = staged.relation
    else:
        return None
    return attempt.backend.stage(
        stored.where(exp.not_(exists(present, "batch", same(stage.write.key, "batch", STORED))))
    )


def with_run_id(deleted: Relation) -> exp.Query:
    """Format 1 does not say which run deleted a key."""
    unknown = [] if RUN_ID in deleted.columns else [named(exp.Literal.string(""), RUN_ID)]
    return select([*deleted.columns, *unknown], deleted)


def _updated(new: exp.Query, earlier: exp.Query | None, winners: Relation, key: Sequence[str]) -> exp.Query:
    if earlier is None:
        return new
    outlived = exists(winners, "batch", same(key, "batch", "other"))
    return new.union(select(new.named_selects, earlier, "other").where(exp.not_(outlived)), distinct=False)


def _tracks_windows(target: Target) -> bool:
    """Windows may be run in any order. Unless a column orders the rows, each key's window must."""
    plan = target.attempt.stage
    stage = plan.definition
    partition = stage.acquire and stage.acquire.partition
    is_dated = partition and "%H" not in partition.format
    is_ordered = stage.write.order_by or stage.cursor or is_dated or stage.write.missing == "delete"
    return plan.per_window and not (is_ordered or target.candidate.increment.rebuilds)


def _window_end(target: Target) -> exp.Expr:
    replayed = target.candidate.replayed
    window = replayed.batch.window if replayed else target.attempt.run.window
    return cast(exp.convert(int(window.end.timestamp())), "integer")


def _windows_of_keys(target: Target) -> exp.Query | None:
    """The latest window that has had each key."""
    if not _tracks_windows(target):
        return None
    backend, key = target.attempt.backend, target.attempt.stage.definition.write.key
    if memory := target.memory("windows"):
        return select([*key, _WINDOW_END], memory)
    if not target.kept.total_rows:
        return None
    # Until there is such a memory, a row's run tells its window.
    ends = {each.run_id: int(each.window.end.timestamp()) for each in batches_of(backend.ledger, target.head)}
    runs = pa.table(
        {RUN_ID: pa.array(list(ends), pa.string()), _WINDOW_END: pa.array(list(ends.values()), pa.int64())}
    )
    loaded = backend.stage(select(runs.column_names, backend.load(Rows(runs.schema, runs.to_batches))))
    values = [*(column(name, STORED) for name in key), column(_WINDOW_END, "run")]
    return select(values, target.rows, STORED).join(table(loaded, "run"), on=equal([RUN_ID], "run", STORED))
