"""Tools that read a dataset's versions. They give counts and names, and no row."""

from datetime import datetime

from patternops_core.contracts.audit import Act
from patternops_core.contracts.results import Counts
from patternops_core.mcp.replies import Page, Part
from patternops_core.mcp.tool import Call, Name, Paged, RunId
from patternops_core.services.data import diff, history


class OfDataset(Paged):
    pipeline: Name
    stage: Name

    @property
    def dataset(self) -> str:
        return f"{self.pipeline}.{self.stage}"


class Version(Part):
    version: int
    action: Act
    run_id: str | None
    committed_at: datetime
    counts: Counts
    total_rows: int
    definition: str
    available: bool
    """Whether its rows can still be read."""


class Versions(Page[Version]):
    pass


def list_versions(call: Call, asked: OfDataset) -> Versions:
    """List a dataset's versions, the newest first: the run, time, counts and definition of each."""
    found = history.history(call.workspace, asked.dataset, asked.limit + 1, asked.offset)
    return Versions(items=[Version.of(each) for each in found])


class OfDiff(OfDataset):
    as_of: RunId
    """The run, or the time in UTC, whose version the dataset is compared with."""
    key: list[Name] = []
    """Default: the dataset's own."""


class ColumnDifference(Part):
    column: str
    type_before: str | None = None
    type_now: str | None = None
    changed_cells: int = 0


class Differences(Page[ColumnDifference]):
    key: list[str]
    added: int
    removed: int
    changed: int
    same: int
    not_compared: dict[str, str]


def diff_dataset(call: Call, asked: OfDiff) -> Differences:
    """Compare a dataset with an earlier version: count the rows that were added, removed and changed, and
    list the columns that differ. No row is shown.
    """
    found = diff.diff(call.workspace, asked.dataset, as_of=asked.as_of, key=asked.key)
    schema = found.schema_changes
    types: dict[str, tuple[str | None, str | None]] = {
        **{name: (None, type_) for name, type_ in schema.added.items()},
        **{name: (type_, None) for name, type_ in schema.removed.items()},
        **schema.retyped,
    }
    columns = [
        ColumnDifference(
            column=name, type_before=before, type_now=now, changed_cells=found.columns.get(name, 0)
        )
        for name, (before, now) in (dict.fromkeys(found.columns, (None, None)) | types).items()
    ]
    counts = found.model_dump(include={"key", "added", "removed", "changed", "same", "not_compared"})
    return Differences(**counts, items=columns[asked.span])
