"""Which rows an `append` sends to a table, so that none arrives twice."""

import hashlib
from collections.abc import Iterable, Iterator

from sqlglot import exp

from patternops_core.contracts.attempt import Attempt, Input
from patternops_core.contracts.delivery import TableDestination, TableState
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.manifest import LastBatch, Manifest
from patternops_core.contracts.relation import Relation
from patternops_core.gate.publish.missing_keys import table_rows
from patternops_core.gate.publish.receipts import Note, note_of
from patternops_core.gate.write.repeated_window import difference, refuse_shared_rows
from patternops_core.sql.build import select
from patternops_core.sql.measures import count_rows
from patternops_core.versions.change_feed import ChangeFeed, rows_of
from patternops_core.versions.window_batches import last_of_window, overlapping_commits

_START_ANEW = "publish by `merge` or `replace`, or empty the table to have all rows sent again"


class Appending:
    def __init__(self, attempt: Attempt, table: str, source: Input, destination: TableDestination) -> None:
        self._attempt, self._table, self._source, self._destination = attempt, table, source, destination
        self._state = source.snapshot.state
        self._types = {each.name: each.type for each in source.columns}

    def receipt_keys(self, *, whole: bool) -> list[str]:
        """Give what a later delivery can find this batch's receipt by."""
        # A dataset that is replaced holds one run's batch. Any other grows, and is known by its version.
        return [_key_of(self._state.batch, whole=whole)] if self._state.batch else []

    def unsent(self, table: TableState, note: Note | None) -> Relation | None:
        """Give the rows to append. None if the table must not be sent more."""
        if (appended := self._appended_so_far(table, note)) is None:
            return None
        if note and not appended and (unsent := self._unsent_of_window(note)):
            return unsent if count_rows(self._attempt.backend, unsent) else None
        return ChangeFeed(self._attempt.backend, self._source, appended).changed

    def _appended_so_far(self, table: TableState, note: Note | None) -> int | None:
        """The version up to which the table has the dataset's rows. None if it must not be sent more."""
        dataset, batch = self._source.snapshot.dataset, self._state.batch
        if note is None:
            return 0
        if batch:
            if (delivered := self._delivery(_key_of(batch), note)) is None:
                return 0
            # A run that is done again does not append again. Rows that a replay has released since do go.
            replayed = batch.version <= delivered.version < self._source.version
            return delivered.version if replayed and delivered.origin == self._state.origin else None
        if note.origin != self._state.origin or not note.whole:
            if table.rows:
                raise TerminalError(f"`{self._table}` has rows that {dataset} may double; {_START_ANEW}")
            return 0
        if not table.rows:
            return 0
        if self._state.rows_taken_back > note.version:
            raise TerminalError(
                f"{dataset} has replaced rows since they were appended to `{self._table}`; {_START_ANEW}"
            )
        if note.rows and note.table not in (None, table.identity) and not self._attempt.consent.keep_progress:
            rows = self._destination.state(self._table, self._attempt.check_deadline, count=True).rows
            if rows < note.rows:
                raise TerminalError(
                    f"`{self._table}` was made again, and has {rows:,} rows where {note.rows:,} were "
                    "appended; empty it to have them all sent again, or run this stage alone once, with "
                    "`--stage` and `--keep-progress`"
                )
        return note.version

    def _unsent_of_window(self, note: Note) -> Relation | None:
        """Give the batch's new rows, if another run has sent the same window."""
        attempt, source, backend = self._attempt, self._source, self._attempt.backend
        batch, earlier = select(self._types, source.relation), self._earlier_commits(note)
        same = (each for each in earlier if each.window == attempt.run.window)
        if not (sent := next(self._sent(same, note), None)):
            for each in filter(None, map(self._rows_of, self._sent(earlier, note))):
                refuse_shared_rows(backend, batch, each, source.columns)
            return None
        if had := self._rows_of(sent):
            new, lost = difference(backend, batch, had, source.columns)
            if not (lost and count_rows(backend, new)):
                return new
        # That batch may be gone, or have other names or masks, so the table itself is asked.
        there = table_rows(attempt, self._table, source, self._destination, list(self._types))
        new, _ = difference(backend, batch, select(self._types, there), source.columns)
        if not count_rows(backend, new):
            return new
        if attempt.consent.yes:
            return None
        raise TerminalError(
            f"this window was appended to `{self._table}` before, and its new batch may double those rows; "
            "publish by `window` or `merge`; if these are other rows, or you have deleted those, run this "
            "stage alone once, with `--stage` and `--yes`"
        )

    def _earlier_commits(self, note: Note) -> list[Manifest]:
        attempt, own = self._attempt, self._source.snapshot
        if not (
            attempt.stage.appends_every_run and own.dataset in attempt.stage.window_batches and own.manifest
        ):
            return []
        head = attempt.backend.ledger.head(own.dataset)
        last = last_of_window(attempt.backend.ledger, head, attempt.run.window)
        is_repeat = bool(last and (last.repeats_window or last.id != own.manifest.id))
        return overlapping_commits(attempt, head, is_repeat=is_repeat, until=note.until)

    def _sent(self, earlier: Iterable[Manifest], note: Note) -> Iterator[Manifest]:
        """Pick the commits whose rows the table was given."""
        own = self._state.batch
        for each in earlier:
            if (batch := each.state.batch) and own and batch.run_id != own.run_id:
                notes = (self._delivery(_key_of(batch, whole=whole), note) for whole in (True, False))
                if any(one and one.manifest >= each.id for one in notes):
                    yield each

    def _rows_of(self, commit: Manifest) -> exp.Query | None:
        found = self._attempt.backend.ledger.at(commit.dataset, commit.id)
        return rows_of(self._attempt.backend, self._source, found, list(self._types)) if found else None

    def _delivery(self, key: str, latest: Note) -> Note | None:
        """Find the note of a batch's delivery, unless the table has been emptied since."""
        source, attempt = self._source, self._attempt
        receipt = self._destination.receipt(self._table, source.dataset_id, key, attempt.check_deadline)
        return note_of(receipt) if receipt and receipt.number >= latest.began else None


def _key_of(batch: LastBatch, *, whole: bool = True) -> str:
    """A `window` write may send only a part of a batch. No run id has a line end in it."""
    return hashlib.sha256((batch.run_id + ("" if whole else "\n")).encode()).hexdigest()
