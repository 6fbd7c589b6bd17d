"""Keeps rows apart whose keys differ in their table, and are equal as they are stored."""

from dataclasses import replace

from sqlglot import exp

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.relation import Relation
from patternops_core.definition.problems import listed
from patternops_core.gate.validate.source_key import SOURCE_KEY
from patternops_core.gate.validate.staged import DELETES, Staged
from patternops_core.sql.build import column, exists, fill, same, select
from patternops_core.sql.measures import count_rows


def may_collide(staged: Staged) -> bool:
    return SOURCE_KEY in staged.relation.columns


def refuse_null_keys(attempt: Attempt, staged: Staged) -> None:
    """The gate never sees which of several `read.nulls` a key was."""
    stage = attempt.stage.definition
    if not (stage.acquire and len(set(stage.acquire.read.nulls)) > 1):
        return
    for name in (name for name in stage.write.key if staged.columns[name].arrives_as == "text"):
        keyless = select([name], staged.relation).where(
            column(name).is_(exp.null()), exp.not_(staged.is_quarantined), exp.not_(column(DELETES))
        )
        if count_rows(attempt.backend, keyless):
            raise TerminalError(
                f"the key `{name}` is NULL in a row, and `read.nulls` could make different keys equal; list "
                "only one value there, and turn the others into NULL in a transform"
            )


def refuse_collisions(attempt: Attempt, table: Staged) -> None:
    """`table` has the table's rows, or their keys, at one moment."""
    stage = attempt.stage.definition
    if not (stage.acquire and may_collide(table)):
        return
    if count := count_rows(attempt.backend, _collisions(attempt, _keys(attempt, table.relation))):
        changed = [table.columns[name] for name in stage.write.key if table.columns[name].converted]
        fix = " and ".join(f"`{each.name}` as {each.arrives_as}" for each in changed)
        raise TerminalError(
            f"`{stage.acquire.object}` has different keys that are equal as "
            f"{listed([each.type for each in changed])} ({count:,} in all), so one row would overwrite or "
            f"delete another; correct them in the table, or declare {fix}, and run this `--stage` with "
            "`--full-refresh` if it has rows"
        )


def without_namesakes(attempt: Attempt, batch: Staged, table: Staged) -> Staged:
    """Skip the changes of rows that have gone from the table, if another row there is stored as their key."""
    backend, stage = attempt.backend, attempt.stage.definition
    if not (stage.acquire and may_collide(batch) and may_collide(table)):
        return batch
    present = _keys(attempt, table.relation)
    if stage.write_mode == "history" and not attempt.consent.yes:
        both = _keys(attempt, batch.relation).union(present, distinct=False)
        if count := count_rows(backend, _collisions(attempt, both)):
            raise TerminalError(
                f"`{stage.acquire.object}` has had different keys that are equal as they are stored "
                f"({count:,} in all), so a history would mix their rows; run once with `--yes` to take only "
                "the changes of the rows that it has now"
            )
    differs = exp.not_(same([SOURCE_KEY], "own", "staged"))
    is_namesake = exp.and_(
        fill("$key is not null or $deletes", key=column(SOURCE_KEY), deletes=column(DELETES)),
        exists(present, "own", same(stage.write.key, "own", "staged"), differs),
    )
    kept = select([exp.Star()], batch.relation, "staged").where(exp.not_(is_namesake))
    if not (skipped := count_rows(backend, batch.relation) - count_rows(backend, kept)):
        return batch
    return replace(batch, relation=backend.stage(kept), seen_before=batch.seen_before + skipped)


def _keys(attempt: Attempt, rows: Relation) -> exp.Select:
    names = [*attempt.stage.definition.write.key, SOURCE_KEY]
    return select(names, rows).where(fill("$key is not null", key=column(SOURCE_KEY)))


def _collisions(attempt: Attempt, keys: exp.Query) -> exp.Select:
    key = attempt.stage.definition.write.key
    differ = fill("min($key) <> max($key)", key=column(SOURCE_KEY))
    return select(key, keys).group_by(*map(column, key)).having(differ)
