"""`missing: delete` under a cursor: compares a table's keys with the stored ones."""

from collections.abc import Callable
from dataclasses import replace

from sqlglot import exp

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.connection import Source
from patternops_core.contracts.errors import TerminalError, TransientError
from patternops_core.contracts.relation import Relation
from patternops_core.definition.columns import Column
from patternops_core.definition.pipeline import Acquire, Stage
from patternops_core.gate.quarantine.store import read_quarantine
from patternops_core.gate.stage import stage
from patternops_core.gate.validate.scan import scan_batch
from patternops_core.gate.validate.staged import Staged
from patternops_core.gate.validate.write_rules import keys_are_known, quarantined_key
from patternops_core.intake.acquire import acquire_batch
from patternops_core.intake.selection import reading_of, select_parts
from patternops_core.sql.analysis import columns_in
from patternops_core.sql.build import exists, same, select
from patternops_core.sql.measures import count_rows


def source_keys(attempt: Attempt, acquire: Acquire, reconnect: Callable[[], Source]) -> Relation | None:
    """Stage a table's keys and cursor, reading no other column that `where` does not need.

    They are read after the increment, so a key that is missing has been deleted, and is not still to come.
    """
    own, state = attempt.stage.definition, attempt.head.state
    if own.write.missing != "delete" or attempt.backfill or not state.total_rows:
        return None
    stored = {each.name: each for each in state.columns}
    columns = {
        name: own.columns.get(name) or Column(type=stored[name].type, source=state.source_names.get(name))
        for name in (*own.write.key, own.cursor or "", *sorted(columns_in(acquire.where)))
        if name in own.columns or name in stored
    }
    whole = acquire.model_copy(update={"incremental": None})
    definition = Stage(acquire=whole, columns=columns, other_columns="drop")
    plan = attempt.stage.model_copy(update={"definition": definition})
    reading = replace(attempt, stage=plan, warn=lambda message: None, progress=lambda rows: None)
    keys = scan_batch(reading, acquire_batch(reading, whole, select_parts(reading, whole, reconnect())[0]))
    if not (count_rows(attempt.backend, keys.relation) or own.write.allow_empty):
        raise TerminalError(
            f"`{acquire.object}` has no rows, and would remove {state.total_rows:,} stored rows; restore the "
            "source or, if that is meant, set `write.allow_empty: true`"
        )
    return keys.relation if keys_are_known(attempt, keys) else None


def with_returned_rows(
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
