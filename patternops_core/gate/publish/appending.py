"""Which rows an `append` sends to a table, so that none arrives twice."""

import hashlib

from patternops_core.contracts.attempt import Attempt, Input
from patternops_core.contracts.delivery import Receipt, TableDestination, TableState
from patternops_core.contracts.errors import TerminalError
from patternops_core.contracts.manifest import window_key
from patternops_core.contracts.relation import Relation
from patternops_core.gate.publish.receipts import Note, note_of
from patternops_core.gate.write.repeated_window import difference, refuse_shared_rows
from patternops_core.sql.build import select
from patternops_core.sql.measures import count_rows
from patternops_core.versions.change_feed import ChangeFeed, rows_of

_START_ANEW = "publish by `merge` or `replace`, or empty the table to have all rows sent again"


class Appending:
    def __init__(self, attempt: Attempt, table: str, source: Input, destination: TableDestination) -> None:
        self._attempt, self._table, self._source, self._destination = attempt, table, source, destination
        self._state = source.snapshot.state
        self._types = {each.name: each.type for each in source.columns}
        # A dataset that is replaced holds one run's batch. Any other grows, and is known by its version.
        batch = self._state.batch
        self._batch_key = hashlib.sha256(batch.run_id.encode()).hexdigest() if batch else None
        self._window_key = None
        if attempt.stage.appends_every_run and source.snapshot.dataset in attempt.stage.window_batches:
            place = [window_key(attempt.run.window), sorted(attempt.run.parameters.items())]
            self._window_key = hashlib.sha256(ascii(place).encode()).hexdigest()

    @property
    def receipt_keys(self) -> list[str]:
        """What a later delivery can find this batch's receipt by."""
        return list(filter(None, [self._batch_key, self._window_key]))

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
            receipt = self._receipt(self._batch_key)
            delivered = note_of(receipt) if receipt and receipt.number >= note.began else None
            if delivered is None:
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
        """Give the batch's new rows, if another run has appended the same window."""
        attempt, source = self._attempt, self._source
        receipt = self._receipt(self._window_key) if self._window_key else None
        if not (receipt and receipt.number >= note.began and (sent := note_of(receipt))):
            self._refuse_overlap(note)
            return None
        if earlier := attempt.backend.ledger.at(source.snapshot.dataset, sent.manifest):
            had = rows_of(attempt.backend, source, earlier, list(self._types))
            new, lost = difference(attempt.backend, select(self._types, source.relation), had, source.columns)
            if not (lost and count_rows(attempt.backend, new)):
                return new
        if attempt.consent.yes:
            return None
        raise TerminalError(
            f"this window was appended to `{self._table}` before, and its new batch may double those rows; "
            "publish by `window` or `merge`; if these are other rows, or you have deleted those, run this "
            "stage alone once, with `--stage` and `--yes`"
        )

    def _refuse_overlap(self, note: Note) -> None:
        backend, source, window = self._attempt.backend, self._source, self._attempt.run.window
        last = backend.ledger.at(source.snapshot.dataset, note.manifest) if self._window_key else None
        if (
            last
            and last.manifest
            and last.manifest.window != window
            and last.manifest.window.overlaps(window)
        ):
            had = rows_of(backend, source, last, list(self._types))
            refuse_shared_rows(backend, select(self._types, source.relation), had, source.columns)

    def _receipt(self, key: str | None) -> Receipt | None:
        return self._destination.receipt(
            self._table, self._source.dataset_id, key, self._attempt.check_deadline
        )
