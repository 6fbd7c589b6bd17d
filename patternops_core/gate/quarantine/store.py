"""Reads a dataset's quarantine, and gives each of its rows an id."""

from collections.abc import Sequence

import pyarrow as pa
from sqlglot import exp

from patternops_core.contracts.backend import Backend, Snapshot
from patternops_core.contracts.manifest import QUARANTINE_ROW, QuarantineBatch
from patternops_core.contracts.relation import REASONS, RUN_ID, SOURCE, Relation, Rows
from patternops_core.sql.build import any_of, column, fill, named, select
from patternops_core.sql.measures import count_rows

REPLAY_PREFIX = "replay__"

_MARKS = {
    REASONS: pa.list_(pa.string()),
    RUN_ID: pa.string(),
    SOURCE: pa.string(),
    QUARANTINE_ROW: pa.string(),
}


def read_quarantine(
    backend: Backend, snapshot: Snapshot, batches: Sequence[QuarantineBatch] | None = None
) -> Relation:
    """The quarantined rows' columns as text, then `_reasons`, `_run_id`, `_source` and `_row`."""
    names = [batch.attachment for batch in (snapshot.state.quarantine if batches is None else batches)]
    if names:
        return backend.read_attachments(snapshot.dataset, names)
    schema = pa.schema({each.name: pa.string() for each in snapshot.state.columns} | _MARKS)
    return backend.stage(select(schema.names, backend.load(Rows(schema, list))))


def own_columns(quarantined: Relation) -> list[str]:
    return [name for name in quarantined.columns if name not in _MARKS]


def numbered(rows: exp.Query, run_id: str, version: int) -> exp.Query:
    """Newly quarantined rows, with their run and an id for each."""
    row_id = fill("$prefix || cast(row_number() over () as text)", prefix=f"v{version}r")
    return select(
        [exp.Star(), named(exp.Literal.string(run_id), RUN_ID), named(row_id, QUARANTINE_ROW)], rows
    )


def was_replayed(of: str | None = None) -> exp.Expr:
    return fill("starts_with($run, $prefix)", run=column(RUN_ID, of), prefix=REPLAY_PREFIX)


def is_malformed() -> exp.Expr:
    return fill("list_contains($reasons, 'malformed')", reasons=column(REASONS))


def may_hold_messages(head: Snapshot) -> bool:
    """While every batch has been rejected, nothing says where they came from."""
    return head.state.terms.get("incremental") == "messages" or not head.state.has_data


def holds_bodies(backend: Backend, head: Snapshot, batch: QuarantineBatch) -> bool:
    """Whether it has whole messages, in which the value of any column may lie, even one that it lacks."""
    if batch.masks or not may_hold_messages(head):
        return False
    quarantined = read_quarantine(backend, head, [batch])
    filled = any_of(exp.not_(column(name).is_(exp.null())) for name in own_columns(quarantined))
    return bool(count_rows(backend, select([REASONS], quarantined).where(is_malformed(), filled)))
