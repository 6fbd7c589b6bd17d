"""The columns of a dataset that keeps its rows when a batch arrives."""

from collections.abc import Iterator

from patternops_core.contracts.attempt import Attempt
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.manifest import DatasetState
from patternops_core.contracts.results import StoredColumn
from patternops_core.definition.pipeline import HISTORY_COLUMNS
from patternops_core.gate.staged import Staged


def evolved_columns(attempt: Attempt, staged: Staged, stored: DatasetState) -> tuple[StoredColumn, ...]:
    """New columns are added, and one that the batch lacks stays. What else has changed is refused."""
    arriving = {each.name: each for each in staged.stored}
    write = attempt.stage.definition.write
    if attempt.stage.definition.write_mode == "history":
        classes = arriving[write.order_by].classes if write.order_by else ()
        arriving |= {
            name: StoredColumn(name=name, type="timestamp", classes=classes) for name in HISTORY_COLUMNS
        }
    if not stored.total_rows:
        return tuple(arriving.values())
    if clash := next(_clashes(attempt, arriving, staged.mask_key_id, stored), None):
        raise TerminalError(f"{clash}, or start the dataset anew with `patternops run --full-refresh`")
    columns = {each.name: each for each in stored.columns}
    for name, new in arriving.items():
        classes = tuple(sorted({*columns.get(name, new).classes, *new.classes}))
        columns[name] = new.model_copy(update={"classes": classes})
    return tuple(columns.values())


def _clashes(
    attempt: Attempt, arriving: dict[str, StoredColumn], key_id: str | None, stored: DatasetState
) -> Iterator[str]:
    """Why these rows cannot lie beside the stored ones, each with one way to mend it."""
    stage = attempt.stage.definition
    if stage.write_mode == "history" and HISTORY_COLUMNS[0] not in {each.name for each in stored.columns}:
        yield "the stored rows were not written as `history`; change the mode back"
    for old in stored.columns:
        if old.name in stage.columns and stage.columns[old.name].mask == "drop":
            yield f"`{old.name}` is now dropped, but stored rows hold it; keep it"
        if (new := arriving.get(old.name)) is None:
            continue
        if old.mask != new.mask and old.settled:
            before, after = (f"`mask: {each.mask}`" if each.mask else "no mask" for each in (old, new))
            yield f"`{new.name}` now has {after}, but stored rows have {before}; change it back"
        if old.mask == "hash" and key_id not in (None, stored.mask_key_id):
            yield f"stored values of `{new.name}` were hashed under another mask key; use that key"
        if old.type != new.type and old.settled:
            yield f"`{new.name}` is now {new.type}, but is stored as {old.type}; declare it as {old.type}"
