"""For `acquire.per`: the columns of a parent that come along with its children, as `parent_<column>`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, repeat

import pyarrow as pa

from patternops_core.contracts.attempt import Attempt, Input
from patternops_core.contracts.relation import Inheritance
from patternops_core.contracts.results import StoredColumn
from patternops_core.definition.pipeline import PARENT_PREFIX, Stage
from patternops_core.intake.added_columns import WithAddedColumns


def parent_of(attempt: Attempt) -> Input:
    return attempt.inputs[attempt.stage.inputs[0]]


def parent_columns(attempt: Attempt) -> dict[str, StoredColumn]:
    """Give the parent's columns that come along, by their names in the stage's own dataset."""
    stage = attempt.stage
    if not stage.sent_columns:
        return {}
    stored = {each.name: each for each in parent_of(attempt).columns}
    names = stage.definition.parent_columns(stage.sent_columns)
    return {f"{PARENT_PREFIX}{name}": stored[name] for name in names if name in stored}


def without_parent_columns(attempt: Attempt) -> Stage:
    """Give the stage with only the columns that the source itself must have."""
    stage, brought = attempt.stage.definition, parent_columns(attempt)
    own = {name: each for name, each in stage.columns.items() if name not in brought}
    return stage.model_copy(update={"columns": own}) if brought else stage


def inherited_from_parent(attempt: Attempt) -> dict[str, Inheritance]:
    """They are copies, so classes, masks and erasures follow them."""
    return {
        name: Inheritance(
            classes=frozenset(each.classes),
            mask=each.mask,
            settled=each.settled,
            origins=(f"{attempt.stage.inputs[0]}.{each.name}",),
            copied=True,
            detected=frozenset(each.detected),
            field_classes=frozenset(each.field_classes),
        )
        for name, each in parent_columns(attempt).items()
    }


@dataclass(frozen=True)
class WithParents(WithAddedColumns):
    """A part whose last columns are those of each row's parent."""

    parents: pa.Table
    rows: Sequence[int] | None
    """How many rows each parent has. None if all are of one."""

    @cached_property
    def columns(self) -> Sequence[tuple[str, pa.DataType | str]]:
        added = [(f"{PARENT_PREFIX}{each.name}", each.type) for each in self.parents.schema]
        return [*self.part.columns, *added] if self.part.columns else []

    def read(self, wanted: Mapping[int, str | None], warn: Callable[[str], None]) -> Iterator[pa.RecordBatch]:
        own = len(self.part.columns)
        owners = (
            chain.from_iterable(map(repeat, range(len(self.rows)), self.rows)) if self.rows else repeat(0)
        )

        def added(rows: int) -> dict[int, pa.Array]:
            parents = self.parents.take(pa.array([next(owners) for _ in range(rows)], pa.int64()))
            return {index: parents[index - own].combine_chunks() for index in wanted if index >= own}

        return self._read_with(wanted, warn, added)
