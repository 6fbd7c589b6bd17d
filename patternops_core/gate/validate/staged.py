"""A batch in private staging: masked, and with a flag for each rule that a row may break."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from sqlglot import exp

from patternops_core.contracts.backend import Backend
from patternops_core.contracts.relation import REASONS, SOURCE, Coverage, Relation
from patternops_core.contracts.results import StoredColumn
from patternops_core.definition.fields import field_masks
from patternops_core.gate.types.columns import GateColumn
from patternops_core.gate.validate.rules import Rule
from patternops_core.sql.build import any_of, cast, column, fill, named, select, without_nulls
from patternops_core.sql.conversion import as_text

DELETES = "_deletes"


@dataclass(frozen=True)
class Staged:
    relation: Relation
    columns: Mapping[str, GateColumn]
    rules: Sequence[Rule]
    acquired: bool
    mask_key_id: str | None
    seen_before: int = 0
    """Rows that were read, but that an earlier run took. They are not in the relation."""
    erased: int = 0
    """Rows that were read, but that belong to erased people. They are not in the relation either."""
    coverage: Coverage = field(default_factory=Coverage)

    @property
    def stored(self) -> tuple[StoredColumn, ...]:
        return tuple(each.stored for each in self.columns.values() if each.stored)

    @property
    def is_quarantined(self) -> exp.Expr:
        return any_quarantining(self.rules)

    def accepted(self) -> exp.Query:
        names = [each.name for each in self.stored]
        return select([*names, SOURCE, DELETES], self.relation).where(exp.not_(self.is_quarantined))

    def quarantined(self) -> exp.Query:
        texts = [named(self.quarantined_text(each.name), each.name) for each in self.stored]
        names = sorted(rule.name for rule in self.rules if rule.on_fail == "quarantine")
        reasons = [fill("case when $broken then $name end", broken=flag(name), name=name) for name in names]
        listed = without_nulls(reasons)
        return select([*texts, named(listed, REASONS), column(SOURCE)], self.relation).where(
            self.is_quarantined
        )

    def quarantined_text(self, name: str) -> exp.Expr:
        """A column as the quarantine shows it."""
        each = self.columns[name]
        if each.mask:
            return cast(column(name), "text") if field_masks(each.mask) else column(name)
        return (
            column(f"_quarantined_{name}")
            if each.converted and each.type != "binary"
            else as_text(column(name), each.type)
        )

    def flagged(self, backend: Backend, conditions: Mapping[str, exp.Expr]) -> Staged:
        """Staged again, with these rules also broken where a condition on the staged rows holds."""
        items: dict[str, exp.Expr] = {name: column(name) for name in self.relation.columns}
        for name, condition in conditions.items():
            items[flag(name).name] = fill("$alone or $compared", alone=flag(name), compared=condition)
        query = select((named(item, name) for name, item in items.items()), self.relation, "staged")
        return replace(self, relation=backend.stage(query))


def flag(rule: str) -> exp.Column:
    return column(f"_broken_{rule}")


def key_of(rule: str) -> exp.Column:
    return column(f"_key_{rule}")


def any_quarantining(rules: Sequence[Rule]) -> exp.Expr:
    return any_of(flag(rule.name) for rule in rules if rule.on_fail == "quarantine")
