"""Takes a few of a batch's quarantined rows, without anything that may be protected."""

from collections.abc import Callable

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.relation import REASONS
from patternops_core.contracts.sample import Sample
from patternops_core.definition.problems import shortened
from patternops_core.gate.candidate import Candidate
from patternops_core.gate.staged import Staged
from patternops_core.sql.build import column, fill, named, select
from patternops_core.sql.measures import records

_LONGEST_CELL = 100
_MOST_COLUMNS = 50
_LONGEST_FETCHED = 10_000  # A cell is cut only after redaction, or half of a secret would be left.


def shown_columns(attempt: Attempt, staged: Staged) -> list[str]:
    """An undeclared column may hold anything. Only through SQL do classes follow it."""
    traced = attempt.stage.verb == "transform" and not attempt.stage.project
    return [
        name
        for name, each in staged.columns.items()
        if each.stored and not each.stored.classes and (each.declared or traced)
    ]


def take_sample(
    attempt: Attempt, candidate: Candidate, rows: int, redact: Callable[[str], str]
) -> Sample | None:
    if not candidate.measured.counts.quarantined or attempt.stage.definition.in_place:
        return None
    names = shown_columns(attempt, candidate.staged)[:_MOST_COLUMNS]
    cells = [
        named(fill("left($text, $most)", text=column(name), most=_LONGEST_FETCHED), name) for name in names
    ]
    query = select([*cells, REASONS], candidate.staged.quarantined()).limit(rows)

    def shown(text: str | None) -> str | None:
        return text and shortened(redact(text), _LONGEST_CELL)

    taken = []
    for record in records(attempt.backend, query):
        # A malformed row's cells may have shifted, out of columns that are never sampled.
        values = [None if "malformed" in record[REASONS] else record[name] for name in names]
        taken.append(tuple(map(shown, [*values, ", ".join(record[REASONS])])))
    return Sample(columns=(*names, REASONS), rows=tuple(taken))
