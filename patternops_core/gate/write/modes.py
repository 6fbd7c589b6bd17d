"""The write modes without a key, each as the rows that it adds and the condition under which rows go."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from sqlglot import exp

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.backend import STORED
from patternops_core.contracts.relation import RUN_ID, SOURCE, Relation
from patternops_core.contracts.results import StoredColumn
from patternops_core.gate.validate.staged import DELETES, Staged
from patternops_core.gate.validate.write_rules import content, in_window
from patternops_core.gate.write.long_values import LongValues
from patternops_core.gate.write.targets import Target
from patternops_core.sql.build import as_type, column, equal, exists, fill, named, select
from patternops_core.sql.measures import count_rows


@dataclass(frozen=True)
class PlannedWrite:
    add: exp.Query
    written: int
    """How many of the batch's rows take effect. The others are superseded."""
    remove: exp.Expr | None = None
    added: int | None = None
    """The number of rows in `add`, if it is known."""
    as_staged: Relation | None = None
    removed: int | None = None
    """The number of the target's rows that `remove` holds for, if it is known."""
    deletes_keys: bool = False
    memories: Mapping[str, exp.Query] = field(default_factory=dict)


def arrivals(attempt: Attempt, staged: Staged, columns: Sequence[StoredColumn]) -> exp.Query:
    """The accepted rows with the dataset's columns, `_run_id`, `_source` and `_deletes`."""
    own = {each.name: each.type for each in staged.stored}
    values = [as_type(each.name, own.get(each.name), each.type) for each in columns]
    return select(
        [*values, named(exp.Literal.string(attempt.run.id), RUN_ID), SOURCE, DELETES], staged.accepted()
    )


def add_all(attempt: Attempt, staged: Staged, target: Target, accepted: int) -> PlannedWrite:
    types = target.types
    as_staged = (
        staged.relation
        if all(each.type == types[each.name] or not each.settled for each in staged.stored)
        else None
    )
    return PlannedWrite(
        arrivals(attempt, staged, target.columns), accepted, added=accepted, as_staged=as_staged
    )


def rebuild(attempt: Attempt, staged: Staged, target: Target) -> PlannedWrite:
    """Make the dataset equal to the batch. Rows that both have stay, so that they do not count as changed."""
    backend, digest, copies = attempt.backend, column("_digest"), named(fill("count(*)"), "_copies")
    digested = [exp.Star(), named(content(target.columns), digest.name)]
    batch = backend.stage(select(digested, arrivals(attempt, staged, target.columns)))
    had, has = (
        select([digest.name, copies.copy()], each).group_by("1")
        for each in (select(digested, target.rows), batch)
    )
    enough = exists(has, "has", equal([digest.name], "has", "had"), fill("has._copies >= had._copies"))
    stored = backend.stage(select([exp.Star(), named(enough, "_stays")], had, "had"))
    copy = named(fill("row_number() over (partition by _digest)"), "_copy")
    is_there = exists(
        stored, "had", equal([digest.name], "had", "batch"), fill("had._stays and had._copies >= batch._copy")
    )

    def lacked(rows: exp.Query) -> exp.Query:
        return select([exp.Star()], select([exp.Star(), copy], rows), "batch").where(exp.not_(is_there))

    new = backend.stage(LongValues(target.types).picked(backend, select(batch.columns, batch), lacked))
    goes = exists(
        stored, "had", fill("not had._stays"), column(digest.name, "had").eq(content(target.columns, STORED))
    )
    return PlannedWrite(select([exp.Star()], new), count_rows(backend, new), remove=goes)


def replace_window(attempt: Attempt, staged: Staged, target: Target, accepted: int) -> PlannedWrite:
    stored_time = column(attempt.stage.definition.write.column or "", STORED)
    return replace(
        add_all(attempt, staged, target, accepted), remove=in_window(stored_time, attempt.run.window)
    )


def newest_of(rows: exp.Query, key: Sequence[str], *order: str | None) -> exp.Query:
    ordering = [exp.Ordered(this=column(name), desc=True, nulls_first=False) for name in order if name]
    rank = exp.Window(
        this=exp.RowNumber(),
        partition_by=[column(name) for name in key],
        order=exp.Order(expressions=ordering) if ordering else None,
    )
    return select([exp.Star()], select([exp.Star(), named(rank, "_rank")], rows)).where(column("_rank").eq(1))
