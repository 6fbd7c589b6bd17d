"""Puts quarantined rows through today's definition.

A masked column's source value is gone, so it keeps its stored value and its earlier verdict.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from sqlglot import exp

from patternops_core.contracts.attempt import Attempt, Increment
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.manifest import QUARANTINE_ROW, QuarantineBatch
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
from patternops_core.definition.columns import Check, Column
from patternops_core.definition.pipeline import Stage
from patternops_core.gate.incremental.row_digests import COPIES, beyond
from patternops_core.gate.quarantine.store import (
    REPLACED,
    has_reason,
    own_columns,
    read_quarantine,
    was_replayed,
)
from patternops_core.gate.validate.candidate import Candidate, Replayed
from patternops_core.gate.validate.expectations import stored_clashes
from patternops_core.gate.validate.measure import measure
from patternops_core.gate.validate.rules import columns_of, conditions_of, masked_rules
from patternops_core.gate.validate.scan import compare_rows, scan_batch
from patternops_core.gate.validate.staged import Staged
from patternops_core.gate.validate.write_rules import content, unique_keys
from patternops_core.policy.stored_state import declared_masks
from patternops_core.sql.analysis import columns_in
from patternops_core.sql.build import (
    any_of,
    as_type,
    cast,
    column,
    count_with_prefix,
    exists,
    fill,
    named,
    same,
    select,
    table,
)
from patternops_core.sql.measures import count_rows

_CONTENT = "_content"
_CORRECTED = "_corrected"
_LISTED = "_listed"


def replay_candidate(
    attempt: Attempt, batch: QuarantineBatch, corrections: Relation | None
) -> tuple[Attempt, Candidate]:
    """`corrections` has `_row` and text columns. If it is given, only the rows that it lists are tried."""
    backend, stage = attempt.backend, attempt.stage.definition
    quarantined = read_quarantine(backend, attempt.head, [batch])
    conditions = [(name, check) for name, check in conditions_of(stage).items() if not check.judges_batch]
    unjudgeable = {name: check for name, check in conditions if not _can_be_judged(attempt, check, batch)}
    if obstacle := next(_obstacles(attempt, batch, unjudgeable), None):
        raise TerminalError(
            f"the rows of the run `{batch.run_id}` cannot be replayed: {obstacle}; load them again"
        )
    rows = backend.stage(_corrected(quarantined, batch, corrections))
    stays = exp.or_(exp.not_(column(_LISTED)), any_of(_earlier_verdicts(stage, batch, unjudgeable)))
    for_replay = _without_masked(stage, batch, unjudgeable)
    attempt = replace(attempt, stage=attempt.stage.model_copy(update={"definition": for_replay}))
    tried = _as_batch(attempt, select([exp.Star()], rows).where(exp.not_(stays)), own_columns(quarantined))
    staged = compare_rows(
        attempt, _unique_among_stored(attempt, _scan_in_original_formats(attempt, tried, batch), batch)
    )
    remaining = (
        select(quarantined.columns, rows)
        .where(stays)
        .union(_quarantined_again(staged, rows, quarantined), distinct=False)
    )
    appends_by_cursor = bool(stage.cursor) and stage.write_mode == "append"
    if appends_by_cursor and corrections:
        staged = _without_loaded(attempt, staged, rows, batch)
    staged = replace(
        staged, relation=backend.stage(_with_sources(staged, rows)), mask_key_id=batch.mask_key_id
    )
    increment = Increment({"has_replays": True} if appends_by_cursor else {})
    return attempt, Candidate(
        staged, measure(attempt, staged), increment, replayed=Replayed(batch, remaining)
    )


def _without_loaded(attempt: Attempt, staged: Staged, rows: Relation, batch: QuarantineBatch) -> Staged:
    """Skip the corrected rows that the cursor has taken since, as the source was corrected too."""
    backend, names = attempt.backend, list(staged.relation.columns)
    since = backend.read(attempt.head, batch.version)
    shared = [each for each in staged.stored if each.name in since.columns]
    values = (as_type(each.name, since.columns[each.name], each.type) for each in shared)
    loaded = select(values, since).where(exp.not_(was_replayed()))
    copies = select([named(content(shared), _CONTENT), named(fill("count(*)"), COPIES)], loaded).group_by("1")
    is_corrected = exists(
        rows,
        "quarantined",
        column(QUARANTINE_ROW, "quarantined").eq(column(SOURCE, "staged")),
        column(_CORRECTED),
    )
    may_be_loaded = exp.and_(is_corrected, exp.not_(staged.is_quarantined))
    corrected = select([*names, named(content(shared), _CONTENT)], staged.relation, "staged").where(
        may_be_loaded
    )
    others = select(names, staged.relation, "staged").where(exp.not_(may_be_loaded))
    new = beyond(backend, corrected, staged.relation.columns, {_CONTENT: copies})
    relation = backend.stage(others.union(new, distinct=False))
    skipped = count_rows(backend, staged.relation) - count_rows(backend, relation)
    return replace(staged, relation=relation, seen_before=skipped)


def _obstacles(attempt: Attempt, batch: QuarantineBatch, unjudgeable: Mapping[str, Check]) -> Iterator[str]:
    stage = attempt.stage.definition
    today = declared_masks(stage)
    for name in sorted(today.keys() | batch.masks.keys()):
        if today.get(name) != batch.masks.get(name):
            yield f"the mask of `{name}` has changed"
    if len({batch.mask_key_id, attempt.head.state.mask_key_id} - {None}) > 1:
        yield "they were hashed under another mask key"
    for name in (name for name, format_ in batch.conventions.items() if format_ == "mixed"):
        yield f"their files wrote `{name}` in different ways"
    for name, digest in masked_rules(stage).items():
        judged_again = name in stage.checks and name not in unjudgeable
        if batch.masked_rules.get(name) != digest and not judged_again:
            yield f"`{name}` is new or changed, and the masked values that it would judge are gone"


def _scan_in_original_formats(attempt: Attempt, tried: Batch, batch: QuarantineBatch) -> Staged:
    """Later batches may have changed what 01/02/2026 means. These rows still mean what they did."""
    head, state = attempt.head.manifest, attempt.head.state
    assert head
    then = tuple(
        each.model_copy(update={"convention": batch.conventions.get(each.name)}) for each in state.columns
    )
    manifest = head.model_copy(update={"state": state.model_copy(update={"columns": then})})
    staged = scan_batch(replace(attempt, head=replace(attempt.head, manifest=manifest)), tried)
    now = {each.name: each.convention for each in state.columns}
    return replace(
        staged, columns={name: each.remembering(now.get(name)) for name, each in staged.columns.items()}
    )


def _quarantined_again(staged: Staged, rows: Relation, quarantined: Relation) -> exp.Query:
    """With their corrections and today's reasons. Ids travel through the gate as `_source`."""
    judged = select([named(column(SOURCE), QUARANTINE_ROW), REASONS], staged.quarantined()).subquery("judged")
    values = [column(name, "judged" if name == REASONS else "quarantined") for name in quarantined.columns]
    return select(values, rows, "quarantined").join(
        judged, on=same([QUARANTINE_ROW], "quarantined", "judged")
    )


def _with_sources(staged: Staged, rows: Relation) -> exp.Query:
    values = [column(name, "quarantined" if name == SOURCE else "staged") for name in staged.relation.columns]
    its_own = column(QUARANTINE_ROW, "quarantined").eq(column(SOURCE, "staged"))
    return select(values, staged.relation, "staged").join(table(rows, "quarantined"), on=its_own)


def _corrected(quarantined: Relation, batch: QuarantineBatch, corrections: Relation | None) -> exp.Query:
    marks = [column(name, "quarantined") for name in (REASONS, SOURCE, RUN_ID, QUARANTINE_ROW)]
    if corrections is None:
        return select(
            [*own_columns(quarantined), *marks, named(exp.true(), _LISTED), named(exp.false(), _CORRECTED)],
            quarantined,
            "quarantined",
        )
    listed = fill("$row is not null", row=column(QUARANTINE_ROW, "fixed"))
    values, differs = [], []
    for name in own_columns(quarantined):
        old: exp.Expr = column(name, "quarantined")
        if name in corrections.columns and name not in batch.masks:
            new = fill(
                "case when $listed then $new else $old end",
                listed=listed,
                new=column(name, "fixed"),
                old=old,
            )
            differs.append(fill("$new is distinct from $old", new=new, old=old))
            old = new
        values.append(named(old, name))
    query = select(
        [*values, *marks, named(listed, _LISTED), named(any_of(differs), _CORRECTED)],
        quarantined,
        "quarantined",
    )
    return query.join(
        table(corrections, "fixed"),
        on=column(QUARANTINE_ROW, "quarantined").eq(column(QUARANTINE_ROW, "fixed")),
        join_type="left",
    )


def _can_be_judged(attempt: Attempt, check: Check, batch: QuarantineBatch) -> bool:
    if check.references and batch.masks.get(check.references.column) == "hash":
        stage, _, name = check.references.in_.rpartition(".")
        target = attempt.inputs[dataset_name(stage, attempt.stage.pipeline)]
        return any(each.name == name and each.mask == "hash" for each in target.columns)
    return batch.masks.keys().isdisjoint(columns_of(check))


def _earlier_verdicts(
    stage: Stage, batch: QuarantineBatch, unjudgeable: Mapping[str, Check]
) -> Iterator[exp.Expr]:
    """The conditions under which a row stays quarantined, whatever today's definition says."""
    yield has_reason(REPLACED)
    # Only a person can say which cells of a malformed row belong where, and a protected one has none.
    yield (
        has_reason("malformed")
        if stage.protects_values
        else exp.and_(has_reason("malformed"), exp.not_(column(_CORRECTED)))
    )
    for name in batch.masks:
        yield fill("$count > 0", count=count_with_prefix(column(REASONS), f"{name}."))
    for name, check in unjudgeable.items():
        others = columns_of(check) - batch.masks.keys()
        # Its verdict is void if it was never reached, or was reached on other values.
        void = [*(has_reason(f"{other}.type") for other in others), *([column(_CORRECTED)] if others else [])]
        yield any_of([has_reason(name), *void]) if check.action != "warn" else exp.false()
    if not batch.masks.keys().isdisjoint(columns_in(stage.write.delete_when)):
        yield exp.true()


def _without_masked(stage: Stage, batch: QuarantineBatch, unjudgeable: Mapping[str, Check]) -> Stage:
    columns = {
        name: Column(type=each.type if each.fields else "text") if name in batch.masks else each
        for name, each in stage.columns.items()
        if each.mask != "drop"
    }
    checks = {
        name: check if check.action == "warn" else check.model_copy(update={"on_fail": "quarantine"})
        for name, check in stage.checks.items()
        if name not in unjudgeable and not check.judges_batch
    }
    acquire = stage.acquire
    if acquire and "acquire.where" in unjudgeable:
        acquire = acquire.model_copy(update={"where": None})
    return stage.model_copy(update={"columns": columns, "checks": checks, "acquire": acquire})


def _as_batch(attempt: Attempt, rows: exp.Query, names: list[str]) -> Batch:
    stage, stored = attempt.stage.definition, attempt.head.state.columns
    kept = [name for name in names if name in stage.columns or stage.other_columns == "keep"]
    lacking = [name for name in stage.columns if name not in kept]
    types = {each.name: each.type for each in stored} | {
        name: each.type for name, each in stage.columns.items()
    }
    # The quarantine shows bytes as hex.
    texts = [
        fill("unhex($text)", text=column(name)) if types.get(name) == "binary" else column(name)
        for name in kept
    ]
    values = [*texts, *(cast(exp.null(), "text") for _ in lacking), column(QUARANTINE_ROW), exp.false()]
    relation = attempt.backend.view(select(values, rows), [*kept, *lacking, SOURCE, MALFORMED])
    inherited = {
        each.name: Inheritance(
            frozenset(each.classes),
            each.mask,
            True,
            each.origins,
            each.copied,
            frozenset(each.detected),
            frozenset(each.field_classes),
        )
        for each in stored
    }
    return Batch(
        relation, stage.acquire.read.timezone if stage.acquire else attempt.zone, inherited=inherited
    )


def _unique_among_stored(attempt: Attempt, staged: Staged, batch: QuarantineBatch) -> Staged:
    """A corrected row must not repeat a key of the batch that it joins, or of any increment."""
    stage = attempt.stage.definition
    stored = attempt.backend.read(attempt.head)
    joined = exp.or_(column(RUN_ID, "other").eq(batch.run_id), was_replayed("other"))
    peers = [] if stage.write_mode == "replace" or stage.incremental else [joined]
    if stage.write_mode == "history":
        peers.append(column("valid_to", "other").is_(exp.null()))
    if stage.write.key:  # The row that it would replace is no rival.
        peers.append(exp.not_(same(stage.write.key, "other", "staged")))
    clashes = {
        rule: exists(
            stored, "other", *peers, *(column(name, "other").eq(column(name, "staged")) for name in key)
        )
        for rule, key in unique_keys(stage).items()
        if stored.columns.keys() >= {*key, *stage.write.key}
    }
    clashes |= stored_clashes(stage, stored, peers)
    return staged.flagged(attempt.backend, clashes) if clashes else staged
