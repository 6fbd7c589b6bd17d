"""For a `merge` of files: brings back the rows that a file had superseded before it was corrected."""

from collections.abc import Callable
from dataclasses import replace

from sqlglot import exp

from patternops_core.contracts.attempt import Attempt, Increment
from patternops_core.contracts.backend import STORED
from patternops_core.contracts.relation import Relation
from patternops_core.gate.incremental.slice_union import StagedSlice, unite
from patternops_core.gate.types.casting import part_name
from patternops_core.gate.validate.staged import Staged
from patternops_core.gate.validate.write_rules import order_column
from patternops_core.gate.write.long_values import LongValues
from patternops_core.gate.write.modes import newest_of
from patternops_core.gate.write.upsert import with_run_id
from patternops_core.sql.build import column, exists, fill, named, same, select
from patternops_core.sql.measures import count_rows
from patternops_core.sql.sources import from_loaded_files


def with_superseded_rows(
    attempt: Attempt, staged: Staged, increment: Increment, scan_others: Callable[[], Staged]
) -> Staged:
    """Add the newest row in the other files for each key that the changed files no longer stand for."""
    stage, backend = attempt.stage.definition, attempt.backend
    if stage.write_mode != "merge" or not (increment.replaced_files and increment.other_files):
        return staged
    lost = _lost_keys(attempt, staged, increment)
    if not count_rows(backend, lost):
        return staged
    others, key = scan_others(), stage.write.key
    wanted = select([exp.Star(), named(part_name(), "_part")], others.relation, "other").where(
        exp.not_(others.is_quarantined), exists(lost, "lost", same(key, "lost", "other"))
    )
    order = order_column(stage)
    newest = LongValues(others.relation.columns, [*key, order]).picked(
        backend, wanted, lambda rows: newest_of(rows, key, order, "_part")
    )
    rows = backend.stage(select(others.relation.columns, newest))
    both = [StagedSlice(each, attempt.id) for each in (staged, replace(others, relation=rows, erased=0))]
    united = unite(attempt, both)
    return replace(united, coverage=replace(united.coverage, empty=staged.coverage.empty))


def _lost_keys(attempt: Attempt, staged: Staged, increment: Increment) -> Relation:
    stage, backend, head = attempt.stage.definition, attempt.backend, attempt.head
    key, order = stage.write.key, order_column(stage)
    earlier: list[Relation | exp.Query] = [backend.read(head)]
    if memory := head.state.progress.memories.get("deletions"):
        earlier.append(with_run_id(backend.read_attachments(head.dataset, [memory])))
    as_new = []
    if order and any(each.name == order and each.settled for each in head.state.columns):
        template = "$old is null or $new >= $old"
        as_new = [fill(template, old=column(order, STORED), new=column(order, "batch"))]
    is_given = exists(staged.accepted(), "batch", same(key, "batch", STORED), *as_new)
    first, *rest = (
        select(key, each, STORED).where(
            from_loaded_files(increment.replaced_files, STORED), exp.not_(is_given)
        )
        for each in earlier
    )
    return backend.stage(first.union(rest[0]) if rest else first)
