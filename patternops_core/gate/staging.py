"""Step 1 of the commit: scan the source once to type, check and mask it, into private staging.

Masks are applied in that same scan, which sorts, joins and groups nothing. So a value that is to be
masked is never held by anything that could spill to disk. Rules that compare rows run afterwards, on
keyed digests.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from sqlglot import exp

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.relation import REASONS, RUN_ID, SOURCE, Batch, Relation
from patternops_core.contracts.results import StoredColumn
from patternops_core.gate.columns import GateColumn, settle_columns
from patternops_core.gate.respelling import stage_as_spelt
from patternops_core.gate.rules import Rule, row_rules
from patternops_core.gate.typed import Typed, apply_types
from patternops_core.sql.build import any_of, column, fill, named, select
from patternops_core.sql.conversion import as_text
from patternops_core.sql.masks import masked


@dataclass(frozen=True)
class Staged:
    relation: Relation
    columns: Mapping[str, GateColumn]
    rules: Sequence[Rule]
    acquired: bool
    mask_key_id: str | None

    @property
    def stored(self) -> tuple[StoredColumn, ...]:
        return tuple(each.stored for each in self.columns.values() if each.stored)

    @property
    def held(self) -> exp.Expr:
        return _any_quarantining(self.rules)

    def broken(self, rule: Rule) -> exp.Expr:
        return _flag(rule)

    def accepted(self, run_id: str) -> exp.Query:
        items = [*(column(each.name) for each in self.stored), named(exp.Literal.string(run_id), RUN_ID)]
        return select([*items, *([column(SOURCE)] if self.acquired else [])], self.relation).where(
            exp.not_(self.held)
        )

    def quarantined(self, run_id: str) -> exp.Query:
        texts = [named(self._held_text(each.name), each.name) for each in self.stored]
        rules = sorted(
            (rule for rule in self.rules if rule.on_fail == "quarantine"), key=lambda rule: rule.name
        )
        reasons = [
            fill("case when $broken then $name end", broken=_flag(rule), name=rule.name) for rule in rules
        ]
        listed = fill(
            "list_filter($reasons, lambda reason: reason is not null)", reasons=exp.Array(expressions=reasons)
        )
        items = [*texts, named(listed, REASONS), named(exp.Literal.string(run_id), RUN_ID), column(SOURCE)]
        return select(items, self.relation).where(self.held)

    def _held_text(self, name: str) -> exp.Expr:
        each = self.columns[name]
        if each.mask:
            return column(name)
        return column(f"_held_{name}") if each.converted else as_text(column(name), each.type)


def stage_batch(attempt: Attempt, batch: Batch) -> Staged:
    return stage_as_spelt(attempt, batch, settle_columns(attempt, batch), partial(_stage, attempt, batch))


def _stage(attempt: Attempt, batch: Batch, columns: Mapping[str, GateColumn]) -> Staged:
    typed = apply_types(attempt, batch, columns)
    rules = list(row_rules(attempt, typed))
    if any(each.mask == "hash" for each in columns.values()):
        key_id: str | None = attempt.bind_mask_key()
    else:
        key_id = next(filter(None, (attempt.inputs[name].mask_key_id for name in attempt.stage.inputs)), None)
    relation = attempt.backend.stage(_scan(typed, rules))
    if any(rule.compare for rule in rules):
        relation = _with_comparisons(attempt, relation, rules)
    return Staged(relation, columns, rules, batch.acquired, key_id)


def _scan(typed: Typed, rules: Sequence[Rule]) -> exp.Query:
    values: list[exp.Expr] = [column(SOURCE)]
    texts = {}
    for name, each in typed.columns.items():
        if each.stored:
            values.append(named(masked(typed.text(name), each.mask), name) if each.mask else column(name))
        if each.converted and not each.mask:
            texts[f"_held_{name}"] = typed.source_text(name)
    values += [named(rule.broken, _flag(rule).name) for rule in rules]
    values += [named(rule.key, _key(rule).name) for rule in rules if rule.key]
    judged = select([*values, *(text.copy() for text in texts.values())], typed.relation)
    # The source's spelling is kept only for rows that can still end in quarantine.
    may_be_held = exp.true() if any(rule.compare for rule in rules) else _any_quarantining(rules)
    marked = select([exp.Star(), named(may_be_held, "_may_be_held")], judged)
    kept = [named(fill("case when _may_be_held then $text end", text=texts[name]), name) for name in texts]
    return select([*(value.alias_or_name for value in values), *kept], marked)


def _with_comparisons(attempt: Attempt, staged: Relation, rules: Sequence[Rule]) -> Relation:
    items: dict[str, exp.Expr] = {name: column(name) for name in staged.columns}
    for rule in rules:
        if rule.compare:
            broken = fill("$alone or $compared", alone=_flag(rule), compared=rule.compare(_key(rule), staged))
            items[_flag(rule).name] = broken
            del items[_key(rule).name]
    return attempt.backend.stage(select((named(item, name) for name, item in items.items()), staged))


def _flag(rule: Rule) -> exp.Column:
    return column(f"_broken_{rule.name}")


def _key(rule: Rule) -> exp.Column:
    return column(f"_key_{rule.name}")


def _any_quarantining(rules: Sequence[Rule]) -> exp.Expr:
    return any_of(_flag(rule) for rule in rules if rule.on_fail == "quarantine")
