"""Reads a table's keys, to find deleted rows under a cursor, and keys that collide."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from sqlglot import exp

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.connection import Part, Source
from patternops_core.contracts.errors import TerminalError, TransientError
from patternops_core.contracts.relation import MALFORMED, Relation
from patternops_core.definition.columns import Column
from patternops_core.definition.pipeline import Acquire, Stage, Write
from patternops_core.gate.incremental.key_collisions import (
    may_collide,
    refuse_collisions,
    refuse_null_keys,
    without_namesakes,
)
from patternops_core.gate.quarantine.store import quarantined_key, read_quarantine
from patternops_core.gate.stage import stage
from patternops_core.gate.validate.scan import scan_batch
from patternops_core.gate.validate.staged import Staged, flag
from patternops_core.gate.validate.write_rules import keys_are_known
from patternops_core.intake.acquire import acquire_batch
from patternops_core.intake.selection import reading_of, select_parts
from patternops_core.sql.analysis import columns_in
from patternops_core.sql.build import any_of, column, exists, named, same, select
from patternops_core.sql.measures import count_rows


def scan_keys(
    attempt: Attempt, acquire: Acquire, batch: Staged, parts: Callable[[Attempt, Acquire], Sequence[Part]]
) -> Staged:
    """Stage a table's keys and cursor, reading no other column that `where` does not need.

    Keys that would be stored as one are refused.
    """
    own, source_names = attempt.stage.definition, attempt.head.state.source_names
    columns = {
        name: own.columns.get(name) or Column(type=batch.columns[name].type, source=source_names.get(name))
        for name in (*own.write.key, own.cursor or "", *sorted(columns_in(acquire.where)))
        if name in batch.columns
    }

    def under(definition: Stage) -> Attempt:
        plan = attempt.stage.model_copy(update={"definition": definition})
        return replace(attempt, stage=plan, warn=lambda message: None, progress=lambda rows: None)

    whole = acquire.model_copy(update={"incremental": None})
    reading = under(Stage(acquire=whole, columns=columns, other_columns="drop"))
    rows = acquire_batch(reading, whole, parts(reading, whole))
    # A cursor like `infinity` or `0000-00-00` makes a row malformed, and leaves its key known.
    needed = [name for name in columns if name in (*own.write.key, *columns_in(acquire.where))]
    is_malformed = exp.and_(column(MALFORMED), any_of(column(name).is_(exp.null()) for name in needed))
    names = list(rows.relation.columns)
    values = (named(is_malformed, name) if name == MALFORMED else column(name) for name in names)
    rows = replace(rows, relation=attempt.backend.view(select(values, rows.relation), names))
    # A declared type accepts more than an inferred one, and a key must be typed as in the batch.
    declared = {
        name: each for name, each in columns.items() if name in own.columns or name not in own.write.key
    }
    write = Write(mode="merge", key=own.write.key, missing="delete")
    keys = scan_batch(under(Stage(acquire=acquire, columns=declared, write=write)), rows, digests=False)
    refuse_collisions(attempt, keys)
    return keys


def with_source_keys(
    attempt: Attempt, acquire: Acquire, batch: Staged, is_passed: exp.Expr, reconnect: Callable[[], Source]
) -> tuple[Staged, Relation | None]:
    """Give the batch as the table's keys correct it, and those keys if stored ones are to be compared.

    They are read after the increment, so a key that is missing has been deleted, and is not still to come.
    """
    backend, own, stored = attempt.backend, attempt.stage.definition, attempt.head.state.total_rows
    if not own.mirrors_table:
        return batch, None
    refuse_null_keys(attempt, batch)
    if not stored:
        refuse_collisions(attempt, batch)
    if not stored or (attempt.backfill and not may_collide(batch)):
        return batch, None
    keys = scan_keys(attempt, acquire, batch, lambda its, whole: select_parts(its, whole, reconnect())[0])
    batch = without_namesakes(attempt, batch, keys)
    if attempt.backfill:
        return batch, None
    # A table's key that is invalid is no stored key.
    failures = {f"{name}.{rule}" for name in own.write.key for rule in ("type", "required")}
    fails = any_of(flag(rule.name) for rule in keys.rules if rule.name in failures)
    names = list(keys.relation.columns)
    present = backend.view(select(names, keys.relation).where(exp.not_(fails)), names)
    if not (count_rows(backend, present) or own.write.allow_empty):
        lacking = "no key of the stored type" if count_rows(backend, keys.relation) else "no rows"
        raise TerminalError(
            f"`{acquire.object}` has {lacking}, and would remove {stored:,} stored rows; restore the "
            "source or, if that is meant, set `write.allow_empty: true`"
        )
    if not keys_are_known(attempt, replace(keys, relation=present)):
        return batch, None
    return _with_returned_rows(attempt, batch, present, is_passed, reconnect), present


def _with_returned_rows(
    attempt: Attempt, batch: Staged, keys: Relation, is_passed: exp.Expr, reconnect: Callable[[], Source]
) -> Staged:
    """Add the rows that have come back with a cursor value that was passed, as after a restore of the source.

    That is rare, so the whole table is read for them.
    """
    backend, own = attempt.backend, attempt.stage.definition
    key, quarantined = own.write.key, read_quarantine(backend, attempt.head)
    if own.write.delete_when or not own.acquire:  # A key that the source has may then be meant to be absent.
        return batch
    known = [
        exists(rows, "known", same(key, "known", "own"))
        for rows in (backend.read(attempt.head), batch.relation)
    ]
    if quarantined.columns.keys() >= set(key):
        known.append(exists(quarantined, "known", quarantined_key(key, keys, "known", "own")))
    returned = backend.stage(select(key, keys, "own").where(is_passed, *map(exp.not_, known)))
    if not count_rows(backend, returned):
        return batch
    parts = reconnect().parts(reading_of(attempt, own.acquire))
    whole = stage(attempt, acquire_batch(attempt, own.acquire, parts)).relation
    if whole.columns != batch.relation.columns:
        raise TransientError(f"the columns of `{own.acquire.object}` changed while it was being read")
    rows = select(whole.columns, whole, "own").where(
        is_passed, exists(returned, "back", same(key, "back", "own"))
    )
    return replace(
        batch, relation=backend.stage(select(whole.columns, batch.relation).union(rows, distinct=False))
    )
