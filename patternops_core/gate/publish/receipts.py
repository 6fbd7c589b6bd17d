"""What a table's receipts say of the datasets that were sent to it, and which of them would clash."""

from datetime import datetime

from patternops_core.contracts.attempt import Attempt, Input
from patternops_core.contracts.data import Data
from patternops_core.contracts.delivery import Receipt, TableState
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.manifest import version_of
from patternops_core.definition.pipeline import HISTORY_COLUMNS, Publish

NOTE_FORMAT = 2


class Note(Data):
    """Stored in users' databases, so its format is versioned. Format 1 ends with `definition`."""

    format: int = NOTE_FORMAT
    origin: int | None
    manifest: int
    whole: bool
    """Whether the table now has all of that version, and not just a window of it."""
    definition: str
    dataset: str | None = None
    """Its name then."""
    rows: int | None = None
    """How many rows of it the table should have, where that is known."""
    shared: bool = False
    """Whether the table had more rows than that."""
    mask_key_id: str | None = None
    table: str | None = None
    """The table's identity."""
    began: int = 0
    """The number of the last receipt that found the table empty. Earlier ones count no more."""
    until: datetime | None = None
    """The end of the latest window that was sent."""
    key: tuple[str, ...] | None = None
    """What it was merged by. Empty for another mode, and None where that is not known."""

    @property
    def version(self) -> int:
        return version_of(self.manifest)


def note_of(receipt: Receipt | None) -> Note | None:
    note = Note.model_validate_json(receipt.note) if receipt else None
    if note and note.format > NOTE_FORMAT:
        raise TerminalError("the table was last published to by a newer PatternOps; upgrade")
    return note


def refuse_rivals(attempt: Attempt) -> None:
    """Refuse a place that another stage publishes to, where one of the two removes the other's rows."""
    stage = attempt.stage
    for rival in attempt.definitions.rivals_of(stage):
        if stage.removes_others_rows or rival.removes_others_rows:
            raise TerminalError(
                f"{rival.dataset} publishes to `{stage.place}` too, so one would remove the other's rows; "
                "give each its own `object`, or publish one dataset that unites them"
            )


def former_publishers(attempt: Attempt, table: TableState) -> list[str]:
    """Name the datasets that a table has receipts of, and that no other stage here sends to it."""
    others = {note.dataset or id_ for id_, each in table.receipts.items() if (note := note_of(each))}
    if not others:
        return []
    sent = {name for each in attempt.definitions.rivals_of(attempt.stage) for name in each.inputs}
    heads = (attempt.backend.ledger.head(name).state for name in sent)
    return sorted(others - sent - {name for each in heads for name in each.former_names})


def refuse_resending(attempt: Attempt, publish: Publish, source: Input, table: TableState) -> None:
    """Refuse a first delivery to a table that has the rows of a dataset which no stage sends any more."""
    write, state = publish.write, source.snapshot.state
    doubles = (write.mode == "append" and not state.batch) or (
        write.mode == "merge" and HISTORY_COLUMNS[0] in write.key
    )
    if not doubles or attempt.consent.yes:
        return
    for orphan in former_publishers(attempt, table):
        dataset = source.snapshot.dataset
        fix = f"if it was renamed, run `patternops drop {dataset} --yes` and give its stage `was: {orphan}`"
        if attempt.definitions.has_stage(orphan):
            fix = "empty the table to have all rows sent again"
        raise TerminalError(
            f"`{publish.object}` has the rows of {orphan}, which no stage here publishes now, and {dataset} "
            f"may double them; {fix}; if these are other rows, run this stage alone once, with `--stage` "
            "and `--yes`"
        )
