"""Takes the sample of a batch's quarantined rows that pages and orchestrators show."""

from collections.abc import Callable

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.relation import REASONS, SOURCE
from patternops_core.contracts.sample import QuarantinedRow, QuarantinedRows, Sample
from patternops_core.definition.problems import printable, shortened
from patternops_core.gate.validate.candidate import Candidate
from patternops_core.gate.validate.staged import Staged
from patternops_core.sql.build import column, fill, named, select
from patternops_core.sql.measures import records

_LISTED_ROWS = 20
_LONGEST_CELL = 100
_LONGEST_SOURCE = 500
_MOST_COLUMNS = 50
_LONGEST_FETCHED = 10_000  # A cell is cut only after redaction, or half of a secret would be left.


def shown_columns(attempt: Attempt, staged: Staged) -> list[str]:
    """Name the columns that may be shown. An undeclared one may hold anything, unless SQL traces it."""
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
