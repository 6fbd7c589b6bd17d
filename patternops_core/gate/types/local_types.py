"""Infers the types of undeclared columns in a local format, like `1.234,5` or `31/01/2026`."""

from collections.abc import Mapping
from dataclasses import replace

from sqlglot import exp

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.relation import MALFORMED, SOURCE, Batch
from patternops_core.gate.types.casting import standard_text
from patternops_core.gate.types.columns import GateColumn, LocalFormat, with_leniency
from patternops_core.gate.types.inference import infer_from
from patternops_core.gate.types.locale import currencies_in, infer_formats
from patternops_core.sql import local_formats
from patternops_core.sql.build import column, count_where, named, select
from patternops_core.sql.conversion import trimmed
from patternops_core.sql.local_formats import is_number


def with_local_types(
    attempt: Attempt, batch: Batch, columns: Mapping[str, GateColumn]
) -> dict[str, GateColumn]:
    """Give each candidate the type that it would have in the standard format. An ambiguous one is refused."""
    acquire, found = attempt.stage.definition.acquire, dict(columns)
    candidates = {
        name: with_leniency(replace(each, type=each.candidate), acquire.read)
        for name, each in columns.items()
        if each.candidate and acquire
    }
    if not candidates:
        return found
    readable = {name: candidates[name] for name in _readable(attempt, batch, candidates)}
    # Decimal commas in one column cast doubt on the points in the others.
    numbers = {name: each for name, each in columns.items() if each.lenient and is_number(each.type)}
    surveyed = {name: each for name, each in (numbers | readable).items() if not each.stated}
    formats = infer_formats(attempt, batch, surveyed) if readable and surveyed else {}
    local = {
        name: each.with_format(formats.get(name, LocalFormat(each.stated))) for name, each in readable.items()
    }
    texts = [named(standard_text(each, column(name)), name) for name, each in local.items()]
    inferred = infer_from(attempt, select(texts, _tidied(batch, local)))
    for name, each in candidates.items():
        if name in inferred and (type_ := inferred[name].type) != "text" and (stored := local[name].stored):
            found[name] = replace(local[name], type=type_, stored=stored.model_copy(update={"type": type_}))
            if local[name].earlier == "," and not each.stated:
                attempt.warn(
                    f"`{name}` was read as numbers with decimal commas; if it holds lists, declare it as text"
                )
        else:
            cause = (
                "numbers, but not all in one format and currency"
                if is_number(each.type)
                else "dates, but not all valid ones with four-digit years"
            )
            attempt.warn(f"`{name}` looks like {cause}, so it is kept as text; declare its type to be sure")
    return found


def _tidied(batch: Batch, columns: Mapping[str, GateColumn]) -> exp.Select:
    """Each step is a query of its own, since the next one repeats its input many times."""
    texts = [
        named(local_formats.tidied(trimmed(column(name)), each.type), name) for name, each in columns.items()
    ]
    return select([*texts, SOURCE], batch.relation).where(exp.not_(column(MALFORMED)), copy=False)


def _readable(attempt: Attempt, batch: Batch, candidates: Mapping[str, GateColumn]) -> list[str]:
    """The columns in which every value has some reading, and no two amounts differ in currency."""
    counts = []
    for name, each in candidates.items():
        text = column(name)
        if is_number(each.type):
            readings = [local_formats.is_number_text(text, mark) for mark in ".,"]
            counts.append(count_where(exp.not_(exp.or_(*readings))))
        else:
            counts.append(count_where(exp.not_(local_formats.has_valid_day(text))))
    failures = attempt.backend.fetch(select(counts, _tidied(batch, candidates)))
    names = [name for name, count in zip(candidates, failures, strict=True) if not count]
    currencies = currencies_in(attempt, batch, [name for name in names if is_number(candidates[name].type)])
    return [name for name in names if len(currencies.get(name, ())) < 2]
