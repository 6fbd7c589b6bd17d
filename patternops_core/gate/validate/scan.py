"""Step 1 of the commit: scan the source once to type, check and mask it, into private staging.

Masks are applied in that same scan, which sorts, joins and groups nothing. So a value that is to be
masked is never held by an operator that could spill to disk. Rules that compare rows run afterwards, on
keyed digests.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from sqlglot import exp

from patternops_core.contracts.attempt import Attempt, Increment
from patternops_core.contracts.backend import DirectWrite, WritesDirectly
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.relation import SOURCE, Batch
from patternops_core.contracts.results import StoredColumn
from patternops_core.definition.fields import uses_key
from patternops_core.gate.governance.suppression import ErasedRows
from patternops_core.gate.incremental.row_digests import row_digests
from patternops_core.gate.types.casting import Typed, apply_types
from patternops_core.gate.types.columns import GateColumn, LocalFormat, resolve_columns
from patternops_core.gate.types.local_types import with_local_types
from patternops_core.gate.types.locale import any_in_another_format, infer_formats, with_currencies
from patternops_core.gate.types.text_order import refuse_text_order
from patternops_core.gate.types.widening import refuse_retyped, widened_columns
from patternops_core.gate.validate import expectations, write_rules
from patternops_core.gate.validate.masking import masked_value, review_unmatched_fields, with_masked_fields
from patternops_core.gate.validate.rules import Rule, row_condition, row_rules
from patternops_core.gate.validate.source_key import source_key
from patternops_core.gate.validate.staged import DELETES, Staged, any_quarantining, flag, key_of
from patternops_core.gate.validate.write_rules import stored_duplicates
from patternops_core.sql.build import any_of, column, fill, named, select
from patternops_core.sql.conversion import trimmed
from patternops_core.sql.filters import conjuncts
from patternops_core.sql.json_fields import FieldMasker
from patternops_core.sql.local_formats import is_number
from patternops_core.sql.measures import count_rows
from patternops_core.sql.sources import is_change, is_deletion

_Columns = Mapping[str, GateColumn]


def scan_batch(attempt: Attempt, batch: Batch, *, whole_load: bool = False, digests: bool = True) -> Staged:
    """Stage every row that was read, judged by the rules that need only the row itself.

    Without `digests`, the rows lack what a cursor remembers them by.
    """
    columns = resolve_columns(attempt, batch)
    erased = ErasedRows(attempt, columns)
    stage = partial(_stage, attempt, batch, erased, whole_load, digests)
    staged = _stage_with_formats(attempt, batch, columns, stage)
    if wider := widened_columns(attempt, staged):
        staged = stage({**staged.columns, **wider})
    staged = erased.left_out(staged)
    if attempt.stage.definition.mirrors_table:
        refuse_retyped(attempt, batch, staged)
    refuse_text_order(attempt, staged.relation, _undeclared_order(attempt, staged))
    return staged


def compare_rows(attempt: Attempt, staged: Staged, increment: Increment | None = None) -> Staged:
    """Apply the rules that compare a row with others. An increment's rows meet the stored ones too."""
    comparisons = {
        rule.name: rule.compare(key_of(rule.name), staged.relation) for rule in staged.rules if rule.compare
    }
    for name, is_stored in stored_duplicates(attempt, staged, increment).items() if increment else ():
        comparisons[name] = exp.or_(comparisons[name], is_stored)
    found = select([exp.convert(1)], staged.relation, "staged").where(any_of(comparisons.values()))
    # Flagging stages every row again, which a valid batch is spared.
    if comparisons and count_rows(attempt.backend, found):
        staged = staged.flagged(attempt.backend, comparisons)
    return write_rules.with_ties_quarantined(attempt, staged)


def _undeclared_order(attempt: Attempt, staged: Staged) -> list[StoredColumn]:
    stage = attempt.stage.definition
    return [each for each in staged.stored if each.name in stage.ordering and each.name not in stage.columns]


def _stage(
    attempt: Attempt,
    batch: Batch,
    erased: ErasedRows,
    whole_load: bool,
    digests: bool,
    columns: Mapping[str, GateColumn],
) -> Staged:
    stage = attempt.stage.definition
    key_id = _mask_key_id(attempt, hashes=any(uses_key(each.mask) for each in columns.values()))
    maskers = {name: FieldMasker(each.fields) for name, each in columns.items() if each.fields}
    typed, of_fields = with_masked_fields(
        attempt, apply_types(attempt, batch, columns, personal=erased.applies), maskers
    )
    expected, extras = expectations.to_stage(attempt, typed)
    own_rules = {rule.name: rule for rule in [*row_rules(attempt, typed), *of_fields, *expected]}
    rules = list(
        (own_rules | {rule.name: rule for rule in write_rules.rules_of_mode(attempt, typed)}).values()
    )
    wanted, deletes = _wanted_and_deletions(attempt, typed)
    extras |= {**erased.digests(typed), DELETES: deletes}
    if stage.applies_changes or (stage.reads_log and not whole_load):
        rules = [write_rules.sparing_deletions(rule, stage, deletes) for rule in rules]
    if stage.mirrors_table:
        extras |= source_key(attempt, batch, typed)
    if stage.cursor and digests:
        extras |= row_digests(attempt, typed)
    query, backend = _scan(attempt, typed, rules, extras, wanted), attempt.backend
    # A row's fate is known at once unless it depends on other rows.
    # Most first loads of a `merge` repeat no key, and are then plain inserts.
    inserts = stage.write_mode == "merge" and not (attempt.head.state.total_rows or stage.write.delete_when)
    row_by_row = (inserts or not stage.write.key) and not (
        stage.in_place or any(rule.compare for rule in rules)
    )
    if whole_load and row_by_row and extras.keys() == {DELETES} and isinstance(backend, WritesDirectly):
        relation = backend.write_directly(query, _direct_write(attempt, columns, rules))
        # Rows that tie are quarantined with their source's text, which was not written out.
        accepted = select([exp.Star()], relation).where(exp.not_(any_quarantining(rules)))
        if inserts and write_rules.has_repeats(backend, accepted, write_rules.tie_key(stage)):
            relation = backend.stage(query)
    else:
        relation = backend.stage(query)
    review_unmatched_fields(attempt, maskers)
    return Staged(relation, columns, rules, batch.acquired, key_id, coverage=batch.coverage)


def _wanted_and_deletions(attempt: Attempt, typed: Typed) -> tuple[exp.Expr, exp.Expr]:
    """Give the conditions under which a row is read at all, and under which it deletes its key."""
    stage = attempt.stage.definition
    wanted: exp.Expr = exp.true()
    deletes: exp.Expr = exp.false()
    if stage.write.delete_when:
        deletes = row_condition(attempt, typed, "write.delete_when", stage.write.delete_when, False)
    if stage.acquire and stage.acquire.where:
        # A row that cannot be judged is not filtered away unseen: it goes on, to quarantine.
        wanted = exp.and_(
            *(row_condition(attempt, typed, "where", each, True) for each in conjuncts(stage.acquire.where))
        )
    if stage.reads_log:  # A row that an update takes out of `where` is deleted here.
        has_left = exp.and_(is_change(), exp.not_(wanted))
        return exp.or_(wanted, is_change()), any_of([deletes, is_deletion(), has_left])
    return wanted, deletes


def _direct_write(attempt: Attempt, columns: Mapping[str, GateColumn], rules: Sequence[Rule]) -> DirectWrite:
    flags = [flag(rule.name) for rule in rules]
    stored = {name: each.stored.type for name, each in columns.items() if each.stored and each.stored.settled}
    head = attempt.backend.ledger.head(attempt.stage.dataset).manifest
    return DirectWrite(
        valid=fill("not coalesce($broken, true)", broken=any_of(flags)),
        columns=stored | {SOURCE: "text"},
        others={name: exp.false() for name in (DELETES, *(each.name for each in flags))},
        run_id=attempt.run.id,
        version=(head.version if head else 0) + 1,
    )


def _mask_key_id(attempt: Attempt, *, hashes: bool) -> str | None:
    """Hashes made under two keys never match, so a join of them would come out empty in silence."""
    users = {each.mask_key_id: name for name, each in attempt.inputs.items() if each.mask_key_id}
    if hashes:
        users.setdefault(attempt.bind_mask_key(), "this stage")
    if len(users) > 1:
        first, second, *_ = users.values()
        raise TerminalError(f"{first} and {second} hash under different mask keys; load both under one key")
    return next(iter(users), None)


def _scan(
    attempt: Attempt, typed: Typed, rules: Sequence[Rule], extras: Mapping[str, exp.Expr], wanted: exp.Expr
) -> exp.Query:
    values = [column(SOURCE), *(named(value, name) for name, value in extras.items())]
    texts = {}
    for name, each in typed.columns.items():
        if each.stored:
            values.append(masked_value(attempt, typed, name))
        if each.converted and not each.mask:
            texts[f"_quarantined_{name}"] = typed.source_text(name)
    values += [named(rule.broken, flag(rule.name).name) for rule in rules]
    values += [named(rule.key, key_of(rule.name).name) for rule in rules if rule.key]
    judged = select([*values, *(text.copy() for text in texts.values())], typed.relation).where(
        wanted, copy=False
    )
    # The source's text is kept only for rows that can still end in quarantine.
    judged_later = any(rule.compare or rule.name == write_rules.TIE for rule in rules)
    marked = select(
        [exp.Star(), named(exp.true() if judged_later else any_quarantining(rules), "_may_be_quarantined")],
        judged,
        copy=False,
    )
    kept = [
        named(fill("case when _may_be_quarantined then $text end", text=texts[name]), name) for name in texts
    ]
    return select([*(value.alias_or_name for value in values), *kept], marked, copy=False)


def _stage_with_formats(
    attempt: Attempt, batch: Batch, columns: _Columns, stage: Callable[[_Columns], Staged]
) -> Staged:
    """Stage a batch strictly, and look at its values' format only if that could explain a cast failure.

    So a source is scanned once, also if it has values like `n/a`. One with other formats is surveyed, and
    `stage`, which types, checks and stages the batch, is called again.
    """
    columns = with_currencies(attempt, batch, with_local_types(attempt, batch, columns))
    open_ = {name: each for name, each in columns.items() if each.lenient and not each.local_format}
    if not open_:
        return stage(columns)
    # After decimal commas, 1.500 would pass the strict reading with the wrong value.
    if any(each.earlier == "," and not each.stated for each in open_.values()):
        return stage(_in_formats(attempt, batch, columns, _formats(attempt, batch, open_, set(open_))))
    staged = stage(columns)
    failing, with_points = _failures_and_points(attempt, staged, open_)
    formats = _formats(attempt, batch, open_, _explicable(attempt, staged, open_, failing))
    remembered = {
        name: each.remembering(".") if name in with_points else each for name, each in columns.items()
    }
    return (
        stage(_in_formats(attempt, batch, remembered, formats))
        if formats
        else replace(staged, columns=remembered)
    )


def _failures_and_points(attempt: Attempt, staged: Staged, columns: _Columns) -> tuple[set[str], set[str]]:
    """The columns in which a value fails its cast, and those in which a point was read as a decimal mark."""
    cast_failures = {name: flag(f"{name}.type") for name in columns}
    fractions = {
        name: fill("$value <> floor($value)", value=column(name))
        for name, each in columns.items()
        if is_number(each.type) and each.type != "integer" and not each.mask
    }
    tests = [fill("bool_or($test)", test=test) for test in (*cast_failures.values(), *fractions.values())]
    found = iter(attempt.backend.fetch(select(tests, staged.relation)))
    return {name for name in cast_failures if next(found)}, {name for name in fractions if next(found)}


def _explicable(attempt: Attempt, staged: Staged, columns: _Columns, failing: set[str]) -> set[str]:
    """Those in which a cast failure may be in another format. A masked column has left no text to tell by."""
    shown = [name for name in columns if name in failing and not columns[name].mask]
    found = set()
    for name in shown:
        cast_failures = select([named(trimmed(staged.quarantined_text(name)), "_text")], staged.relation)
        cast_failures = cast_failures.where(flag(f"{name}.type"), copy=False)
        if any_in_another_format(attempt.backend, cast_failures, columns[name].type):
            found.add(name)
    return found | failing.difference(shown)


def _formats(attempt: Attempt, batch: Batch, columns: _Columns, names: set[str]) -> dict[str, LocalFormat]:
    stated = {name: LocalFormat(columns[name].stated) for name in names if columns[name].stated}
    unknown = names - set(stated)
    # Decimal commas in one column cast doubt on the points in the others.
    if any(is_number(columns[name].type) for name in unknown):
        unknown |= {name for name, each in columns.items() if is_number(each.type)}
    surveyed = {name: each for name, each in columns.items() if name in unknown}
    return stated | (infer_formats(attempt, batch, surveyed) if surveyed else {})


def _in_formats(
    attempt: Attempt, batch: Batch, columns: _Columns, formats: Mapping[str, LocalFormat]
) -> _Columns:
    in_formats = {name: columns[name].with_format(local_format) for name, local_format in formats.items()}
    return {**columns, **with_currencies(attempt, batch, in_formats)}
