"""What `plan` answers."""

import re
from dataclasses import dataclass, field
from typing import Literal

from patternops_core.contracts.data import Data
from patternops_core.contracts.delivery import Alterations

Change = Literal["refused", "orphaned", "new", "changed", "affected", "none"]
StoredRows = Literal["kept", "migrated", "rebuilt", "mixed"]


class Publication(Data):
    place: str
    """As `connection: object`."""
    alterations: Alterations | None = None
    """For a table."""
    new_classes: dict[str, tuple[str, ...]] = {}
    """By column, the classes that this place has not been sent in it before."""


class DatasetPlan(Data):
    change: Change
    reasons: tuple[str, ...] = ()
    fix: str | None = None
    stored_rows: StoredRows | None = None
    """What becomes of them. `mixed`: some stay as the earlier definition made them."""
    sql_diff: str | None = None
    backfill: tuple[str, ...] = ()
    """The commands that bring earlier windows up to date, in order."""
    publication: Publication | None = None
    unknown: tuple[str, ...] = ()
    """What only a run can tell."""


class ProjectPlan(Data):
    datasets: dict[str, DatasetPlan]
    """Each comes after those that it reads. A `publish` stage counts as one."""

    @property
    def is_refused(self) -> bool:
        return any(each.change == "refused" for each in self.datasets.values())


@dataclass
class Effect:
    """How a dataset will differ, as far as that matters to its readers."""

    rows: bool = False
    """Whether it may have other rows."""
    columns: set[str] = field(default_factory=set)
    """Those that come or go, or whose values, type or classes may differ."""

    def __bool__(self) -> bool:
        return self.rows or bool(self.columns)

    def __or__(self, other: "Effect") -> "Effect":
        return Effect(self.rows or other.rows, self.columns | other.columns)


@dataclass
class Findings:
    """What has been found out about one stage so far."""

    is_new: bool = False
    own: list[str] = field(default_factory=list)
    """The changes to its definition."""
    inherited: list[str] = field(default_factory=list)
    """What its inputs do to it."""
    consequences: list[str] = field(default_factory=list)
    effect: Effect = field(default_factory=Effect)
    refusal: str | None = None
    """The cause, and the fix."""
    fix: str | None = None
    stored_rows: StoredRows | None = None
    sql_diff: str | None = None
    backfill: list[str] = field(default_factory=list)
    publication: Publication | None = None
    unknown: list[str] = field(default_factory=list)

    def refuse(self, error: object) -> None:
        """A run stops at the first refusal, so that one is kept."""
        self.refusal = self.refusal or str(error)

    def as_plan(self) -> DatasetPlan:
        changes = [*self.own, *self.inherited]
        found = DatasetPlan(
            change="new" if self.is_new else "changed" if self.own else "affected" if changes else "none",
            reasons=(*changes, *self.consequences),
            fix=self.fix,
            stored_rows=self.stored_rows,
            sql_diff=self.sql_diff,
            backfill=tuple(self.backfill),
            publication=self.publication,
            unknown=tuple(dict.fromkeys(self.unknown)),
        )
        if not self.refusal:
            return found
        cause, fix = _cause_and_fix(self.refusal)
        refused = {"change": "refused", "reasons": (cause, *changes), "fix": fix}
        return found.model_copy(update={**refused, "stored_rows": None, "backfill": ()})


def _cause_and_fix(message: str) -> tuple[str, str]:
    """A message gives its fix in a sentence of its own, or else after the first semicolon."""
    cause, *fix = re.split(r"\. (?=[A-Z][a-z]+ )", message, maxsplit=1)
    if not fix:
        cause, *fix = message.split("; ", 1)
    return cause, fix[0] if fix else "correct the stage's definition"
