"""Resolves the type, mask and classes of every column of a batch."""

from dataclasses import dataclass, field, replace

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.relation import QUOTED, UNTYPED, Batch, Inheritance
from patternops_core.contracts.results import StoredColumn
from patternops_core.definition.columns import Column
from patternops_core.definition.fields import field_masks, mask_of_fields
from patternops_core.definition.reading import Read
from patternops_core.definition.types import family
from patternops_core.gate.types.inference import infer_types
from patternops_core.gate.types.text_order import type_of_dates
from patternops_core.policy.governance import class_keys, classes_after_mask, detected_after_declaration
from patternops_core.sql.field_lineage import placed_classes
from patternops_core.sql.local_formats import DATETIME_FAMILIES, is_number


@dataclass(frozen=True)
class LocalFormat:
    """How a column that is not in the standard format is read."""

    convention: str | None
    """Its decimal mark or date order. None if no value depends on it."""
    others: tuple[str, ...] = ()
    """The parts that follow the other decimal mark or date order."""


@dataclass(frozen=True)
class GateColumn:
    name: str
    arrives_as: str
    type: str
    """The type that checks see."""
    declared: Column | None
    stored: StoredColumn | None
    """None if it is dropped."""
    lenient: bool = False
    """Whether it is acquired text that may be in a local format."""
    stated: str | None = None
    """The decimal mark or date order that `read` gives for it."""
    local_format: LocalFormat | None = None
    """None while it is read strictly."""
    candidate: str | None = None
    """For new, undeclared text: the type that it may hold in a local format."""
    hashed_before: bool = False
    """It is a copy of a hashed column. Hashing it again would change the hash of every stored key."""
    fields: dict[str, str] = field(default_factory=dict)
    """The masks that its fields have still to get, by their paths."""

    @property
    def earlier(self) -> str | None:
        return self.stored.convention if self.stored else None

    def remembering(self, convention: str | None) -> "GateColumn":
        return replace(self, stored=self.stored and self.stored.model_copy(update={"convention": convention}))

    def with_detected(self, *origins: str) -> "GateColumn":
        if not (self.stored and origins):
            return self
        detected = tuple(sorted({*self.stored.detected, *origins}))
        return replace(self, stored=self.stored.model_copy(update={"detected": detected}))

    def with_format(self, local_format: LocalFormat) -> "GateColumn":
        # Files that disagree decide nothing for later batches.
        convention = None if local_format.others else local_format.convention or self.earlier
        return replace(self.remembering(convention), local_format=local_format)

    @property
    def mask(self) -> str | None:
        return self.declared.masking if self.declared else None

    @property
    def converted(self) -> bool:
        return self.arrives_as != self.type


def resolve_columns(attempt: Attempt, batch: Batch) -> dict[str, GateColumn]:
    stage = attempt.stage.definition
    types = {name: column.type for name, column in stage.columns.items()}
    earlier = {each.name: each for each in attempt.head.state.columns}
    if batch.acquired:
        types = {name: each.type for name, each in earlier.items() if each.settled} | types
    open_ = {
        name: kind for name, kind in batch.types.items() if name not in types and kind in (UNTYPED, QUOTED)
    }
    read = stage.acquire.read if stage.acquire and batch.acquired else Read()
    inferred = infer_types(attempt, batch, open_, read.decimal)
    types |= {name: each.type for name, each in inferred.items()}
    for name in stage.ordering & batch.types.keys() - stage.columns.keys() if batch.acquired else ():
        is_new = not (name in earlier and earlier[name].settled)
        if is_new and types.get(name, batch.types[name]) == "text":
            types[name] = type_of_dates(attempt, batch, name, typed_as_text=name not in open_) or "text"
    columns = {}
    for name, source_type in batch.types.items():
        declared, inherited = stage.columns.get(name), batch.inherited.get(name, Inheritance())
        mask = declared.mask if declared else None
        type_ = types.get(name, "text" if name in open_ else source_type)
        traced = inherited.copied or not (stage.acquire or stage.runs_outside_code)
        classes = placed_classes(inherited.classes, inherited.field_classes)
        fields = field_masks(declared.masking if declared else None)
        stored = StoredColumn(
            name=name,
            type="text" if mask else type_,
            **class_keys(classes_after_mask(declared, classes, copied=inherited.copied)),
            detected=detected_after_declaration(declared, inherited.detected, traced=traced),
            mask=mask or mask_of_fields(field_masks(inherited.mask) | fields) or inherited.mask,
            settled=name in types or (name not in open_ and inherited.settled),
            convention=_still_meant(earlier.get(name), type_, is_declared=bool(declared)),
            currency=earlier[name].currency if name in earlier and is_number(type_) else None,
            masked_type=type_ if mask else None,
            source=(declared.source or (declared.path or "").rpartition(".")[2] or None)
            if declared
            else None,
            origins=inherited.origins,
            copied=inherited.copied,
        )
        each = GateColumn(
            name, batch.relation.columns[name], type_, declared, None if mask == "drop" else stored
        )
        each = replace(each, hashed_before=mask == inherited.mask == "hash")
        each = replace(each, fields=dict(fields.items() - field_masks(inherited.mask).items()))
        is_text = batch.acquired and each.arrives_as == "text"
        if is_text and name in inferred and type_ == "text":
            each = replace(each, candidate=inferred[name].candidate)
        columns[name] = with_leniency(each, read) if is_text else each
    return columns


def _still_meant(earlier: StoredColumn | None, type_: str, *, is_declared: bool) -> str | None:
    """A decimal mark says nothing once the column is declared as a date, nor the reverse."""
    convention = earlier.convention if earlier else None
    if earlier and not is_declared and family(earlier.type) in ("decimal", "float"):
        convention = convention or "."  # It was inferred from fractions.
    return convention if (convention in (".", ",")) == is_number(type_) else None


def with_leniency(each: GateColumn, read: Read) -> GateColumn:
    """Let acquired text be read in local formats, if the column's type has any."""
    if is_number(each.type) and read.decimal == ",":
        return replace(each, lenient=True, stated=",").with_format(LocalFormat(","))
    if is_number(each.type):
        return replace(each, lenient=True, stated=read.decimal)
    if family(each.type) in DATETIME_FAMILIES:
        return replace(each, lenient=True, stated=read.date_order)
    return each
