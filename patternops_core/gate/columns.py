"""Settles the type, mask and classes of every column of a batch."""

from dataclasses import dataclass

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.relation import QUOTED, UNTYPED, Batch, Inheritance
from patternops_core.contracts.results import StoredColumn
from patternops_core.definition.pipeline import Column
from patternops_core.gate.inference import infer_types
from patternops_core.policy.governance import classes_after_mask


@dataclass(frozen=True)
class GateColumn:
    name: str
    arrives_as: str
    type: str
    """The type that checks see."""
    declared: Column | None
    stored: StoredColumn | None
    """None if it is dropped."""

    @property
    def mask(self) -> str | None:
        return self.declared.mask if self.declared else None

    @property
    def converted(self) -> bool:
        return self.arrives_as != self.type


def settle_columns(attempt: Attempt, batch: Batch) -> dict[str, GateColumn]:
    stage = attempt.stage.definition
    types = {name: column.type for name, column in stage.columns.items()}
    if batch.acquired and (head := attempt.head.state):
        # A column that never showed a value can still change its type, unless rows are added to it.
        fixed = stage.write_mode != "replace" and head.total_rows
        types = {each.name: each.type for each in head.columns if each.settled or fixed} | types
    open_ = {
        name: kind for name, kind in batch.types.items() if name not in types and kind in (UNTYPED, QUOTED)
    }
    types |= infer_types(attempt, batch, open_)
    columns = {}
    for name, source_type in batch.types.items():
        declared, inherited = stage.columns.get(name), batch.inherited.get(name, Inheritance())
        mask = declared.mask if declared else None
        type_ = types.get(name, "text" if name in open_ else source_type)
        stored = StoredColumn(
            name=name,
            type="text" if mask else type_,
            classes=classes_after_mask(declared, inherited.classes),
            mask=mask or inherited.mask,
            settled=name in types or name not in open_,
        )
        columns[name] = GateColumn(
            name, batch.relation.columns[name], type_, declared, None if mask == "drop" else stored
        )
    return columns
