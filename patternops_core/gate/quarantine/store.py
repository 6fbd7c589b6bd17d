"""Reads a dataset's quarantine, and gives each of its rows an id."""

from collections.abc import Sequence

import pyarrow as pa
from sqlglot import exp

from patternops_core.contracts.backend import STORED, Backend, Snapshot
from patternops_core.contracts.manifest import QUARANTINE_ROW, QuarantineBatch
from patternops_core.contracts.relation import REASONS, RUN_ID, SOURCE, Relation, Rows
from patternops_core.sql.build import any_of, column, fill, named, select, without_nulls
from patternops_core.sql.conversion import as_text, from_text, trimmed
from patternops_core.sql.local_formats import is_ambiguous_number, is_number
from patternops_core.sql.measures import count_rows, records

REPLAY_PREFIX = "replay__"
REPLACED = "write.replaced"
"""The reason that keeps a history's version from being replayed, since none can be put between two others."""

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


def has_reason(reason: str, of: str | None = None) -> exp.Expr:
    return fill("list_contains($reasons, $reason)", reasons=column(REASONS, of), reason=reason)


def quarantined_key(key: Sequence[str], rows: Relation, quarantined: str, typed: str) -> exp.Expr:
    """Whether a quarantined row, which is all text, has the key of one of these rows.

    It has the source's text, so `007` must be found by `7`. A text that failed its cast equals only itself.
    """

    def agrees(name: str) -> exp.Expr:
        type_, own, text = rows.columns[name], column(name, typed), column(name, quarantined)
        if type_ in ("text", "binary"):
            return text.eq(as_text(own, type_))

        def standard(text: exp.Expr, failed: exp.Expr) -> exp.Expr:
            if is_number(type_):  # 1.000 may be a thousand.
                failed = exp.or_(failed, is_ambiguous_number(text, "."))
            value = as_text(from_text(trimmed(text), type_, "UTC"), type_)
            template = "coalesce(case when not $failed then $value end, $text)"
            return fill(template, failed=failed, value=value, text=text)

        source, other = f"_quarantined_{name}", as_text(own, type_)
        if source in rows.columns:
            other = standard(column(source, typed), own.is_(exp.null()))
        return standard(text, has_reason(f"{name}.type", quarantined)).eq(other)

    return exp.and_(*map(agrees, key))


def is_malformed() -> exp.Expr:
    return has_reason("malformed")


def with_reason(backend: Backend, rows: Relation, reason: str, condition: exp.Expr) -> exp.Query:
    """Add a reason to the rows, called `stored`, that meet a condition."""
    lists = records(backend, select([REASONS], rows).group_by(REASONS))
    # Not every engine can append to a list, so it is built anew.
    tests = {name: has_reason(name) for name in sorted({name for each in lists for name in each[REASONS]})}
    tests[reason] = exp.or_(has_reason(reason), column("_meets"))
    reasons = without_nulls(
        fill("case when $test then $name end", test=test, name=name) for name, test in tests.items()
    )
    values = (named(reasons, name) if name == REASONS else column(name) for name in rows.columns)
    return select(values, select([exp.Star(), named(condition, "_meets")], rows, STORED))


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
