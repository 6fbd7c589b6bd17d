"""Puts quarantined rows through today's definition.

A masked column's source value is gone, so it keeps its stored value and its earlier verdict.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from sqlglot import exp

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.manifest import HELD_ROW, QuarantineBatch
from patternops_core.contracts.plan import dataset_name
from patternops_core.contracts.relation import (
    MALFORMED,
    REASONS,
    RUN_ID,
    SOURCE,
    Batch,
    Inheritance,
    Relation,
)
from patternops_core.definition.pipeline import Check, Column, Stage
from patternops_core.gate.describing import Candidate, Replayed
from patternops_core.gate.judging import measure
from patternops_core.gate.quarantine import own_columns, read_quarantine
from patternops_core.gate.staged import Staged
from patternops_core.gate.staging import compare_rows, scan_batch
from patternops_core.sql.analysis import columns_in
from patternops_core.sql.build import any_of, cast, column, exists, fill, named, select, table

REPLAY_PREFIX = "replay__"

_CORRECTED = "_corrected"
_LISTED = "_listed"


def replay_candidate(
    attempt: Attempt, batch: QuarantineBatch, corrections: Relation | None
) -> tuple[Attempt, Candidate]:
    """`corrections` has `_row` and text columns. If it is given, only the rows that it lists are tried."""
    backend, stage = attempt.backend, attempt.stage.definition
    _refuse_other_masks(stage, batch)
    held = read_quarantine(backend, attempt.head, [batch])
    names = own_columns(held)
    rows = backend.stage(_corrected(held, batch, corrections))
    unjudgeable = {
        name: check for name, check in stage.checks.items() if not _can_be_judged(attempt, check, batch)
    }
    stays = exp.or_(exp.not_(column(_LISTED)), any_of(_earlier_verdicts(stage, batch, unjudgeable)))
    for_replay = _without_masked(stage, batch, unjudgeable)
    attempt = replace(attempt, stage=attempt.stage.model_copy(update={"definition": for_replay}))
    staged = scan_batch(attempt, _as_batch(attempt, select([exp.Star()], rows).where(exp.not_(stays)), names))
    staged = compare_rows(attempt, _unique_among_stored(attempt, staged, batch))
    # The gate carries only `_source` along, so the row's id travels in it.
    reasons = select([named(column(SOURCE), HELD_ROW), REASONS], staged.quarantined())
    again = select(
        [
            *(column(name, "held") for name in names),
            column(REASONS, "judged"),
            SOURCE,
            RUN_ID,
            column(HELD_ROW, "held"),
        ],
        rows,
        "held",
    )
    again = again.join(reasons.subquery("judged"), on=column(HELD_ROW, "held").eq(column(HELD_ROW, "judged")))
    remaining = (
        select([*names, REASONS, SOURCE, RUN_ID, HELD_ROW], rows).where(stays).union(again, distinct=False)
    )
    source = select([column(SOURCE, "held")], rows, "held").where(
        column(HELD_ROW, "held").eq(column(SOURCE, "staged"))
    )
    values = [
        named(source.subquery(), name) if name == SOURCE else column(name) for name in staged.relation.columns
    ]
    staged = replace(staged, relation=backend.stage(select(values, staged.relation, "staged")))
    return attempt, Candidate(staged, measure(attempt, staged), replayed=Replayed(batch, remaining))


def _refuse_other_masks(stage: Stage, batch: QuarantineBatch) -> None:
    today = {name: each.mask for name, each in stage.columns.items() if each.mask}
    for name in sorted(today.keys() | batch.masks.keys()):
        if today.get(name) != batch.masks.get(name):
            raise TerminalError(
                f"the mask of `{name}` has changed since the run `{batch.run_id}`; load its rows again"
            )


def _corrected(held: Relation, batch: QuarantineBatch, corrections: Relation | None) -> exp.Query:
    marks = [column(name, "held") for name in (REASONS, SOURCE, RUN_ID, HELD_ROW)]
    if corrections is None:
        return select(
            [*own_columns(held), *marks, named(exp.true(), _LISTED), named(exp.false(), _CORRECTED)],
            held,
            "held",
        )
    listed = fill("$row is not null", row=column(HELD_ROW, "mended"))
    values, differs = [], []
    for name in own_columns(held):
        old: exp.Expr = column(name, "held")
        if name in corrections.columns and name not in batch.masks:
            new = fill(
                "case when $listed then $new else $old end",
                listed=listed,
                new=column(name, "mended"),
                old=old,
            )
            differs.append(fill("$new is distinct from $old", new=new, old=old))
            old = new
        values.append(named(old, name))
    query = select(
        [*values, *marks, named(listed, _LISTED), named(any_of(differs), _CORRECTED)], held, "held"
    )
    return query.join(
        table(corrections, "mended"),
        on=column(HELD_ROW, "held").eq(column(HELD_ROW, "mended")),
        join_type="left",
    )


def _columns_of(check: Check) -> set[str]:
    return {
        *check.unique,
        *columns_in(check.expect),
        *([check.references.column] if check.references else []),
    }


def _can_be_judged(attempt: Attempt, check: Check, batch: QuarantineBatch) -> bool:
    if check.references and batch.masks.get(check.references.column) == "hash":
        stage, _, name = check.references.in_.rpartition(".")
        target = attempt.inputs[dataset_name(stage, attempt.stage.pipeline)]
        return any(each.name == name and each.mask == "hash" for each in target.columns)
    return batch.masks.keys().isdisjoint(_columns_of(check))


def _earlier_verdicts(
    stage: Stage, batch: QuarantineBatch, unjudgeable: Mapping[str, Check]
) -> Iterator[exp.Expr]:
    """The conditions under which a row stays held, whatever today's definition says."""

    def gave(reason: str) -> exp.Expr:
        return fill("list_contains($reasons, $reason)", reasons=column(REASONS), reason=reason)

    # Only a person can say which cells of a malformed row belong where, and a protected one has none.
    yield (
        gave("malformed")
        if stage.protects_values
        else exp.and_(gave("malformed"), exp.not_(column(_CORRECTED)))
    )
    for name in batch.masks:
        yield fill(
            "len(list_filter($reasons, lambda r: starts_with(r, $prefix))) > 0",
            reasons=column(REASONS),
            prefix=f"{name}.",
        )
    for name, check in unjudgeable.items():
        others = _columns_of(check) - batch.masks.keys()
        # Its verdict is void if it was never reached, or was reached on other values.
        void = [*(gave(f"{other}.type") for other in others), *([column(_CORRECTED)] if others else [])]
        yield any_of([gave(name), *void]) if check.action != "warn" else exp.false()
    if not batch.masks.keys().isdisjoint(columns_in(stage.write.delete_when)):
        yield exp.true()


def _without_masked(stage: Stage, batch: QuarantineBatch, unjudgeable: Mapping[str, Check]) -> Stage:
    columns = {
        name: Column(type="text") if name in batch.masks else each
        for name, each in stage.columns.items()
        if each.mask != "drop"
    }
    checks = {
        name: check if check.action == "warn" else check.model_copy(update={"on_fail": "quarantine"})
        for name, check in stage.checks.items()
        if name not in unjudgeable and not check.judges_batch
    }
    acquire = stage.acquire and stage.acquire.model_copy(update={"where": None})
    return stage.model_copy(update={"columns": columns, "checks": checks, "acquire": acquire})


def _as_batch(attempt: Attempt, rows: exp.Query, names: list[str]) -> Batch:
    stage, stored = attempt.stage.definition, attempt.head.state.columns
    kept = [name for name in names if name in stage.columns or stage.other_columns == "keep"]
    lacking = [name for name in stage.columns if name not in kept]
    values: list[exp.Expr | str] = [
        *kept,
        *(cast(exp.null(), "text") for _ in lacking),
        HELD_ROW,
        exp.false(),
    ]
    relation = attempt.backend.view(select(values, rows), [*kept, *lacking, SOURCE, MALFORMED])
    inherited = {each.name: Inheritance(frozenset(each.classes), each.mask) for each in stored}
    return Batch(
        relation, stage.acquire.read.timezone if stage.acquire else attempt.zone, inherited=inherited
    )


def _unique_among_stored(attempt: Attempt, staged: Staged, batch: QuarantineBatch) -> Staged:
    """A corrected row must not repeat a key of the batch that it joins."""
    stage = attempt.stage.definition
    keys: dict[str, tuple[str, ...]] = {
        f"{name}.unique": (name,) for name, each in stage.columns.items() if each.unique
    }
    keys |= {name: check.unique for name, check in stage.checks.items() if check.unique}
    stored = attempt.backend.read(attempt.head)
    released = column(RUN_ID, "other").like(f"{REPLAY_PREFIX}%")
    joined = (
        exp.true()
        if stage.write_mode == "replace"
        else exp.or_(column(RUN_ID, "other").eq(batch.run_id), released)
    )
    clashes = {
        rule: exists(
            stored, "other", joined, *(column(name, "other").eq(column(name, "staged")) for name in key)
        )
        for rule, key in keys.items()
        if stored.columns.keys() >= set(key) and not stage.write.key
    }
    return staged.flagged(attempt.backend, clashes) if clashes else staged
