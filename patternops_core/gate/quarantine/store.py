"""Reads and samples a dataset's quarantine."""

from collections.abc import Callable, Sequence

import pyarrow as pa
from sqlglot import exp

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.backend import Backend, Snapshot
from patternops_core.contracts.manifest import QUARANTINE_ROW, QuarantineBatch
from patternops_core.contracts.relation import REASONS, RUN_ID, SOURCE, Relation, Rows
from patternops_core.contracts.sample import QuarantinedRow, QuarantinedRows, Sample
from patternops_core.definition.problems import printable, shortened
from patternops_core.gate.validate.candidate import Candidate
from patternops_core.gate.validate.staged import Staged
from patternops_core.sql.build import any_of, column, fill, named, select
from patternops_core.sql.measures import count_rows, records

_LISTED_ROWS = 20
_LONGEST_CELL = 100
_LONGEST_SOURCE = 500
_MOST_COLUMNS = 50
_LONGEST_FETCHED = 10_000  # A cell is cut only after redaction, or half of a secret would be left.


def shown_columns(attempt: Attempt, staged: Staged) -> list[str]:
    """An undeclared column may hold anything. Only through SQL do classes follow it."""
    traced = attempt.stage.verb == "transform" and not attempt.stage.project
    return [
        name
        for name, each in staged.columns.items()
        if each.stored and not (each.stored.classes or each.stored.detected) and (each.declared or traced)
    ]


def take_sample(
    attempt: Attempt, candidate: Candidate, rows: int, redact: Callable[[str], str]
) -> tuple[QuarantinedRows | None, Sample | None]:
    """List the places and reasons of some quarantined rows, and sample the values of the first `rows`."""
    if not candidate.measured.counts.quarantined or attempt.stage.definition.in_place:
        return None, None
    staged = candidate.staged
    names = shown_columns(attempt, staged)[:_MOST_COLUMNS] if rows else []
    cells = [
        named(fill("left($text, $most)", text=column(name), most=_LONGEST_FETCHED), name) for name in names
    ]
    query = select([*cells, REASONS, SOURCE], staged.quarantined()).limit(max(rows, _LISTED_ROWS))

    def shown(text: str | None, longest: int = _LONGEST_CELL) -> str | None:
        return text and shortened(redact(text), longest)

    listed, taken = [], []
    for record in sorted(records(attempt.backend, query), key=lambda each: _line_order(each[SOURCE] or "")):
        reasons = _reasons([redact(each) for each in record[REASONS]])
        listed.append(QuarantinedRow(source=shown(record[SOURCE], _LONGEST_SOURCE), reasons=reasons))
        # A malformed row's cells may have shifted, out of columns that are never sampled.
        values = [None if "malformed" in record[REASONS] else record[name] for name in names]
        taken.append((*map(shown, values), reasons))
    masked = tuple(each.name for each in staged.stored if each.mask)
    sample = Sample(columns=(*names, REASONS), rows=tuple(taken[:rows])) if rows else None
    return QuarantinedRows(rows=tuple(listed), masked=masked), sample


def _line_order(source: str) -> tuple[str, int, str]:
    file, _, line = source.rpartition(":")
    return file, len(line), line


def _reasons(names: list[str]) -> str:
    """As many as fit into a cell, and the number of the others."""
    for kept in range(len(names), 0, -1):
        text = ", ".join(names[:kept]) + (f" and {len(names) - kept:,} more" if names[kept:] else "")
        if len(text) <= _LONGEST_CELL or kept == 1:
            return printable(text)
    return ""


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
