"""Refuses to publish on top of values that a table was given in the clear, and that are masked now."""

from patternops_core.contracts.errors import TerminalError
from patternops_core.definition.fields import added_mask
from patternops_core.definition.problems import listed
from patternops_core.gate.publish.missing_keys import PublishedKeys
from patternops_core.gate.publish.outgoing import renamed_columns
from patternops_core.sql.build import exists, same, select
from patternops_core.sql.measures import count_rows
from patternops_core.versions.change_feed import ChangeFeed


def must_send_anew(keys: PublishedKeys) -> bool:
    """Say whether a full refresh is to replace the table's rows. Without one, refuse to leave them."""
    attempt, source, name = keys.attempt, keys.source, keys.publish.object
    if keys.publish.write.mode == "replace" or not keys.table.rows or attempt.consent.keep_progress:
        return False
    if not (clear := _sent_in_the_clear(keys)) or _is_overwritten(keys, clear):
        return False
    said = f"`{name}` holds {listed(clear)} in the clear, though that is masked now"
    by_hand = "fix those rows yourself, and run this stage alone once, with `--stage` and `--keep-progress`"
    if keys.table.receipts.keys() - {source.dataset_id}:
        raise TerminalError(f"{said}, and other stages publish to it too; empty the table, or {by_hand}")
    rows = keys.destination.state(name, attempt.check_deadline, count=True).rows
    state = source.snapshot.state
    sent = count_rows(attempt.backend, source.relation) if state.in_place else state.total_rows
    # Rows that the dataset lacks, such as earlier batches, may exist nowhere else.
    loses_rows = rows > sent or bool(state.batch)
    if attempt.full_refresh and (attempt.consent.yes or not loses_rows):
        return True
    flags = "--full-refresh --yes" if loses_rows else "--full-refresh"
    raise TerminalError(
        f"{said}; replace its {rows:,} rows with the {sent:,} of {source.snapshot.dataset} by running with "
        f"`--stage {attempt.stage.dataset.partition('.')[2]} {flags}`, or {by_hand}"
    )


def _sent_in_the_clear(keys: PublishedKeys) -> list[str]:
    """Give the columns that have gained a mask since the table's last delivery."""
    source, state = keys.source, keys.source.snapshot.state
    masks = {**(state.masks or {}), **{each.name: each.mask for each in source.columns if each.mask}}
    if not (masks and keys.note):
        return []
    seen = ChangeFeed.after(keys.attempt.backend, source, keys.note.manifest).seen
    before = {each.name: each.mask for each in seen.state.columns if each.settled} if seen else {}
    renamed = renamed_columns(keys.attempt, source)
    return [
        name
        for name, mask in masks.items()
        if any(added_mask(before[old], mask) for old in (name, *renamed.get(name, ())) if old in before)
    ]


def _is_overwritten(keys: PublishedKeys, clear: list[str]) -> bool:
    """Say whether a merge of the whole dataset updates or deletes each of the table's rows."""
    write, source = keys.publish.write, keys.source
    if write.mode != "merge" or not source.relation.columns.keys() >= set(clear):
        return False
    deletes = write.missing == "delete" and keys.table.receipts.keys() <= {source.dataset_id}
    # The key of a quarantined row is not deleted.
    if deletes and not any(each.replayable for each in source.snapshot.state.quarantine):
        return True
    is_sent = exists(source.relation, "now", same(write.key, "now", "old"))
    return not count_rows(keys.attempt.backend, select(write.key, keys.in_table, "old").where(is_sent.not_()))
